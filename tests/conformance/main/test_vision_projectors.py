"""Small random vision towers: libmtmd on our projector against transformers' processor and image features."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from libllama import Model
from libmtmd import image_features
from model_zoo import CASES, GELU, build, save
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from support import ROOT, assert_fails, gguf_file, run
from support.hf_folder import write_json

NORMALIZATION = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.25, 0.2]}
BREAK = "[IMG_BREAK]"
TOWER = {
    "hidden_size": 32, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2,
    "image_size": 48, "patch_size": 8,
}  # fmt: skip
QWEN = {"depth": 4, "hidden_size": 32, "intermediate_size": 96, "num_heads": 2, "out_hidden_size": 64}
QWEN3 = QWEN | {"patch_size": 4, "num_position_embeddings": 64, "deepstack_visual_indexes": [1, 3]}
TILES = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 48}}


def seeing(case, processor, size, settings, tower, **outer):
    """`size` is the height and width of an image that neither side resizes."""
    case = replace(CASES[case], outer=CASES[case].outer | {"vision_config": tower} | outer)
    return case, getattr(transformers, f"{processor}ImageProcessor")(**NORMALIZATION | settings), size


def pixtral(case, tower, settings=None, **outer):
    settings = {"patch_size": 8} | (settings or {})
    return seeing(case, "Pixtral", (48, 64), settings, TOWER | {"model_type": "pixtral"} | tower, **outer)


def qwen3(case):
    return seeing(case, "Qwen2VL", (32, 32), {"patch_size": 4, "min_pixels": 64, "max_pixels": 4096}, QWEN3)


SQUARE = {"size": {"height": 48, "width": 48}}
TOWERS = {
    "gemma3": seeing("gemma3-vision", "Gemma3", (48, 48), SQUARE, TOWER, mm_tokens_per_image=4),
    "gemma3-unnormalized": seeing(
        "gemma3-vision", "Gemma3", (48, 48), SQUARE | {"do_normalize": False, "rescale_factor": 0.01},
        TOWER | {"vision_use_head": False}, mm_tokens_per_image=9,
    ),
    "idefics3": seeing("idefics3", "Idefics3", (96, 96), TILES, TOWER),
    "smolvlm": seeing("smolvlm", "SmolVLM", (96, 96), TILES, TOWER, scale_factor=3),
    "qwen2-vl": seeing("qwen2-vl", "Qwen2VL", (84, 112), {}, QWEN | {"embed_dim": 32, "hidden_size": 64}),
    "qwen2.5-vl": seeing("qwen2.5-vl", "Qwen2VL", (140, 168), {}, QWEN | {"fullatt_block_indexes": [1, 3]}),
    "qwen2.5-vl-no-windows": seeing(
        "qwen2.5-vl", "Qwen2VL", (140, 168), {}, QWEN | {"fullatt_block_indexes": [0, 1, 2, 3]}
    ),
    "qwen3-vl": qwen3("qwen3-vl"),
    "qwen3-vl-moe": qwen3("qwen3-vl-moe"),
    "qwen3.5": qwen3("qwen3.5"),
    "qwen3.5-moe": qwen3("qwen3.5-moe"),
    "mistral3": pixtral("mistral3", {"hidden_act": "silu"}),
    "mistral4": pixtral("mistral4-vision", {}, multimodal_projector_bias=True),
    "pixtral": pixtral("llava", {}, vision_feature_layer=-1, vision_feature_select_strategy="full"),
}  # fmt: skip


def prepare(case, processor, folder, **options):
    model = build(case)
    # A patch has hundreds of inputs, and would drown what the layers add to it.
    for name, parameter in model.named_parameters():
        if parameter.dim() >= 4 and "patch" in name:
            parameter.data *= 2 / parameter[0].numel() ** 0.5
    save(model, folder, **options)
    processor.save_pretrained(folder)
    if model.config.vision_config.model_type == "pixtral":
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.add_special_tokens([BREAK])
        tokenizer.save(str(folder / "tokenizer.json"))
    return model


def with_breaks(model, folder, features, width):
    """Each row of the image but the last is followed by the embedding of a token."""
    token = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id(BREAK)
    rows = features.split(width // 8 // getattr(model.config, "spatial_merge_size", 1))
    separator = model.get_input_embeddings().weight[token][None]
    return torch.cat([part for row in rows for part in (row, separator)][:-1])


@torch.no_grad()
def expected_features(model, processor, folder, image):
    inputs = dict(processor(images=[image], return_tensors="pt"))
    output = model.model.get_image_features(**inputs)
    features = output.pooler_output[0]
    if model.config.vision_config.model_type == "pixtral":
        features = with_breaks(model, folder, features, image.shape[1])
    deep = [layer[0] for layer in getattr(output, "deepstack_features", None) or []]
    return torch.cat([features, *deep], dim=-1).numpy()


def measure(model, processor, folder, size, *flags):
    """The largest difference over the largest feature, and the projector."""
    text, projector = folder.with_name("text.gguf"), folder.with_name("mmproj.gguf")
    said = run("quantize", folder, text, "F32", "--mmproj", projector, "--no-sync", *flags).stderr
    assert "vision tower is left out" not in said
    image = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    with Model(text) as ours:
        pieces = image_features(ours, projector, image)
    actual, expected = np.concatenate(pieces), expected_features(model, processor, folder, image)
    assert actual.shape == expected.shape
    # After its tiles comes the whole image, which each side shrinks in its own way.
    kept = len(actual) - (len(pieces[-1]) if len(pieces) > 1 else 0)
    error = np.abs(actual - expected)[:kept].max() / np.abs(expected).max()
    print(f"relative error {error:.1e}")
    return error, gguf_file.read(projector)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("name", TOWERS)
def test_image_features(name, folder):
    case, processor, size = TOWERS[name]
    model = prepare(case, processor, folder)
    assert measure(model, processor, folder, size)[0] <= GELU
    for kind, tolerance in (("F16", 4e-3), ("BF16", 3e-2), ("Q8_0", 5e-2)):
        error, projector = measure(model, processor, folder, size, "--mmproj-type", kind)
        assert projector.tensors["v.blk.1.ffn_up.weight"].type == kind
        assert error <= tolerance


def test_every_model_type_has_a_tower():
    served = json.loads((ROOT / "recipes/gguf/parts/towers.json").read_text())["vars"]["projectors"]
    assert {case.model_type for case, _, _ in TOWERS.values()} == {*served, "llava"}


def test_names_of_the_published_gemma3(folder):
    case, processor, size = TOWERS["gemma3"]
    model, path = prepare(case, processor, folder), folder / "model.safetensors"
    tensors = load_file(path).items()
    save_file({name.replace("_tower.", "_tower.vision_model."): t.clone() for name, t in tensors}, path)
    assert measure(model, processor, folder, size)[0] <= GELU


def test_qwen3_at_another_size_than_its_positions(folder):
    """llama.cpp stretches the learned positions without aligning their corners, and no key changes that."""
    case, processor, _ = TOWERS["qwen3-vl"]
    assert GELU < measure(prepare(case, processor, folder), processor, folder, (48, 64))[0] < 0.1


@pytest.mark.parametrize("name", ["gemma3", "qwen2.5-vl", "mistral3"])
def test_names_and_processor_as_transformers_holds_them(name, folder):
    case, processor, size = TOWERS[name]
    model = prepare(case, processor, folder, save_original_format=False)
    old = folder / "preprocessor_config.json"
    write_json(folder / "processor_config.json", {"image_processor": json.loads(old.read_text())})
    write_json(old, {"image_mean": [0, 0, 0]})
    assert transformers.image_processing_base.ImageProcessingMixin.get_image_processor_dict(folder)[0][
        "image_mean"
    ] == list(processor.image_mean)
    assert measure(model, processor, folder, size)[0] <= GELU


@pytest.mark.parametrize(
    ("name", "tower", "outer", "says"),
    [
        ("gemma3", {"intermediate_size": 32}, {}, "intermediate_size"),
        ("qwen2.5-vl", {"window_size": 56}, {}, "window_size"),
        ("qwen2.5-vl", {"fullatt_block_indexes": [1, 2]}, {}, "fullatt_block_indexes"),
        ("mistral3", {"rope_parameters": {"rope_type": "axial", "rope_theta": 10.0}}, {}, "rope_theta"),
        ("mistral3", {}, {"projector_hidden_act": "relu"}, "projector_hidden_act"),
        ("pixtral", {}, {"vision_feature_layer": -2}, "vision_feature_layer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused_would_load_and_differ(name, tower, outer, says, folder):
    case, processor, size = TOWERS[name]
    case = replace(case, outer=case.outer | outer | {"vision_config": case.outer["vision_config"] | tower})
    model = prepare(case, processor, folder)
    flags = ["F32", "--mmproj", folder.with_name("mmproj.gguf")]
    assert_fails("quantize", folder, folder.with_name("out.gguf"), *flags, says=[says, "--allow-mismatch"])
    assert measure(model, processor, folder, size, "--allow-mismatch")[0] > 5 * GELU
