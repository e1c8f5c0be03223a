"""Small random models of every architecture: llama.cpp on our F32 file against transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from libllama import Model
from mixed_text import MIXED
from model_zoo import CASES, LOCAL_EXPERTS, YARN, Case, build, outputs, rope, save
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from way_back import assert_comes_back

from support import ROOT, assert_fails, gguf_file, run
from support.hf_folder import edit_json, to_gguf

WITH_EXPERTS = [name for name, case in CASES.items() if case.settings.get("num_experts_per_tok")]


def prepare(case, folder, **options):
    """The model of a case, saved, and its tokenizer's encoder."""
    model = build(CASES[case])
    return model, save(model, folder, **options)


def run_both(path, model, encode):
    """The outputs of llama.cpp and of transformers."""
    ids = encode(MIXED[0] + MIXED[1])[:48]
    texts = MIXED if model.can_generate() else MIXED[:1]  # WordPiece folds the others otherwise
    with Model(path) as ours:
        assert [ours.tokenize(text) for text in texts] == [encode(text) for text in texts]
        return ours.logits(ids) if model.can_generate() else ours.embeddings(ids), outputs(model, ids)


def assert_matches(case, model, folder, encode, *flags):
    path, warnings = to_gguf(folder, *flags)
    assert not warnings
    actual, expected = run_both(path, model, encode)
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"relative error {error:.1e}")
    assert error <= CASES[case].tolerance
    return gguf_file.read(path)


def assert_quantized_runs(model, folder, encode):
    """Random weights magnify every rounding, so this asks only for outputs that follow the model's."""
    path = folder.with_name("quantized.gguf")
    run("quantize", folder, path, "Q4_K_M", "--no-sync")
    actual, expected = run_both(path, model, encode)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.8
    return path


def rewrite_weights(folder, change):
    path = folder / "model.safetensors"
    save_file(
        {name: tensor.contiguous().clone() for name, tensor in change(load_file(path)).items()},
        path,
        {"format": "pt"},
    )


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("case", CASES)
def test_tokens_and_outputs(case, folder):
    model, encode = prepare(case, folder)
    assert_matches(case, model, folder, encode)
    assert_comes_back(folder.with_suffix(".gguf"), model, encode)
    assert_quantized_runs(model, folder, encode)


def test_every_model_type_has_a_case():
    tested = {case.model_type.removesuffix("_text") for case in CASES.values()}
    recipes = [json.loads(path.read_text()) for path in (ROOT / "recipes/gguf").glob("*.json")]
    served = {name for recipe in recipes for name in recipe.get("gguf", {}).get("model_types", [])}
    assert {name.removesuffix("_text") for name in served} - tested == {"phimoe"}


@pytest.mark.parametrize("case", [*WITH_EXPERTS, "gemma3-vision", "qwen2.5-vl", "mistral3"])
def test_names_and_experts_as_transformers_holds_them(case, folder):
    model, encode = prepare(case, folder, save_original_format=False)
    assert not any("experts.0." in name for name in load_file(folder / "model.safetensors"))
    assert_matches(case, model, folder, encode)


def test_transposed_experts_of_qwen3_vl(folder):
    model, encode = prepare("qwen3-vl-moe", folder)
    rewrite_weights(
        folder, lambda tensors: {name: t.mT if "experts." in name else t for name, t in tensors.items()}
    )
    assert_matches("qwen3-vl-moe", model, folder, encode)


def test_mxfp4_experts_move_without_loss(folder):
    """The reference has the weights that transformers makes of the codes and their scales."""
    model, encode = prepare("gpt-oss", folder)
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, columns, rows = tensors.pop(name).shape
        blocks = tensors[name + "_blocks"] = torch.randint(
            256, (experts, rows, columns // 32, 16), dtype=torch.uint8
        )
        scales = tensors[name + "_scales"] = torch.randint(121, 124, blocks.shape[:3], dtype=torch.uint8)
        model.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    rewrite_weights(folder, lambda _: tensors)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    assert_matches("gpt-oss", model, folder, encode, "--allow-requantize")

    quantized, wide = assert_quantized_runs(model, folder, encode), folder.with_name("wide.gguf")
    stored = gguf_file.read(quantized).tensors
    assert {tensor.type for name, tensor in stored.items() if name.endswith("_exps.weight")} == {"MXFP4"}
    run("quantize", quantized, wide, "F32", "--allow-requantize")
    up = gguf_file.read(wide).tensors["blk.1.ffn_up_exps.weight"].array()
    np.testing.assert_array_equal(up, model.model.layers[1].mlp.experts.gate_up_proj.data[..., 1::2].mT)


@pytest.mark.parametrize(
    ("case", "says"),
    [
        (Case("phimoe", LOCAL_EXPERTS | {"attention_bias": True, "lm_head_bias": True}), "SparseMixer"),
        (
            CASES["deepseek-v2"].but(topk_method="group_limited_greedy", n_group=2, topk_group=1),
            "group_limited_greedy",
        ),
        (CASES["llama-yarn"].but(**rope(**YARN, beta_fast=2.0)), "beta_fast"),
        (CASES["llama-yarn"].but(**rope(**YARN, truncate=False)), "truncate"),
        (CASES["deepseek-v3"].but(**rope(**YARN)), "mscale_all_dim"),
        (CASES["llama4"].but(use_qk_norm=False), "use_qk_norm"),
        (CASES["smollm3"].but(no_rope_layer_interval=2), "no_rope_layers"),
        (CASES["falcon-h1"].but(mamba_norm_before_gate=True), "mamba_norm_before_gate"),
        (CASES["mamba2"].but(time_step_limit=(0.0, 0.01)), "time_step_limit"),
        (CASES["lfm2-moe"].but(routed_scaling_factor=2.0), "routed_scaling_factor"),
        (CASES["olmoe"].but(clip_qkv=1.0), "clip_qkv"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.model_type,
)
def test_what_is_refused_would_load_and_differ(case, says, folder):
    model = build(case)
    encode = save(model, folder)
    assert_fails("quantize", folder, folder.with_name("out.gguf"), "F32", says=[says, "--allow-mismatch"])
    actual, expected = run_both(to_gguf(folder, "--allow-mismatch")[0], model, encode)
    assert np.abs(actual - expected).max() > 100 * case.tolerance * np.abs(expected).max()


@pytest.mark.parametrize(
    ("case", "extra"),
    [
        ("deepseek-v3", "model.layers.3.eh_proj"),
        ("glm4-moe", "model.layers.3.input_layernorm"),
        ("qwen3-next", "mtp.fc"),
    ],
)
def test_multi_token_layers_are_dropped(case, extra, folder):
    model, encode = prepare(case, folder)
    rewrite_weights(folder, lambda tensors: tensors | {f"{extra}.weight": torch.ones(64)})
    edit_json(folder / "config.json", num_nextn_predict_layers=1)
    assert_matches(case, model, folder, encode)


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("gemma3-period", {"layer_types": None, "sliding_window_pattern": 3}),
        (
            "gemma3-rope",
            {
                "rope_parameters": None, "rope_theta": 50000.0, "rope_local_base_freq": 300.0,
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            },
        ),
        ("gemma4-moe", {"per_layer_config": None, "global_head_dim": 32, "num_global_key_value_heads": 1}),
        ("nemotron-h-moe", {"layers_block_type": None, "hybrid_override_pattern": "ME*E"}),
        ("granite-hybrid", {"layer_types": ["mamba", "attention", "mamba"]}),
        ("lfm2", {"layer_types": None, "full_attn_idxs": [1], "intermediate_size": 9, "block_ff_dim": 130}),
        ("qwen3-next", {"layer_types": None, "full_attention_interval": 4}),
        ("minimax-m2", {"rope_parameters": None, "partial_rotary_factor": None, "rotary_dim": 16}),
        ("gpt-neox-sequential", {"rope_parameters": None, "rotary_pct": 1.0, "rotary_emb_base": 10000}),
        ("olmo3-yarn", {"rope_parameters": None, "rope_scaling": YARN | {"attention_factor": 1.2}}),
        ("modernbert", {"rope_parameters": None, "layer_types": None, "global_attn_every_n_layers": 3}),
        ("t5", {"scale_decoder_outputs": None, "tie_word_embeddings": None}),
        (
            "nomic-bert",
            {
                "hidden_size": None, "n_embd": 64, "intermediate_size": None, "n_inner": 96,
                "num_hidden_layers": None, "n_layer": 2, "num_attention_heads": None, "n_head": 4,
                "hidden_act": None, "activation_function": "swiglu", "rope_parameters": None,
            },
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_configs_of_older_spelling(case, changes, folder):
    model, encode = prepare(case, folder)
    edit_json(folder / "config.json", **changes)
    assert_matches(case, model, folder, encode)


def test_t5_with_a_head_of_its_own(folder):
    _, encode = prepare("t5-gated", folder)
    rewrite_weights(folder, lambda tensors: tensors | {"lm_head.weight": tensors["shared.weight"].flip(0)})
    edit_json(folder / "config.json", scale_decoder_outputs=None, tie_word_embeddings=False)
    assert_matches("t5-gated", transformers.AutoModelForSeq2SeqLM.from_pretrained(folder), folder, encode)


def test_flat_config_of_qwen2_vl(folder):
    model, encode = prepare("qwen2.5-vl", folder)
    text = json.loads((folder / "config.json").read_text())["text_config"]
    old = {"model_type": "qwen2_5_vl", "rope_parameters": None, "rope_theta": 500.0}
    edit_json(
        folder / "config.json",
        **text | old,
        text_config=None,
        rope_scaling={"type": "mrope", "mrope_section": [2, 3, 3]},
    )
    assert_matches("qwen2.5-vl", model, folder, encode)


def test_the_manuals_own_architecture(folder, tmp_path):
    """The walk-through's recipe, on the model type that it is written for."""
    page = (ROOT / "docs/new-architecture.md").read_text()
    recipe = tmp_path / "arcee.json"
    recipe.write_text(page.split("```json")[1].split("```")[0])
    model = build(Case("arcee"))
    encode = save(model, folder)
    assert_fails("quantize", folder, tmp_path / "out.gguf", "F32", says=["'arcee'", "'llama'", "--recipe"])
    assert_matches("llama", model, folder, encode, "--recipe", recipe)


@pytest.mark.parametrize(
    "case", ["llama", "llama-linear", "llama3", "qwen2-yarn", "phi3-partial", "phi3-long"]
)
def test_rope_settings_of_transformers_4(case, folder):
    model, encode = prepare(case, folder)
    scaling = dict(model.config.rope_parameters)
    outside = {key: scaling.pop(key, None) for key in ("rope_theta", "partial_rotary_factor")}
    scaling["type"] = scaling.pop("rope_type")
    edit_json(
        folder / "config.json",
        rope_parameters=None,
        rope_scaling=scaling if scaling["type"] != "default" else None,
        **outside,
    )
    assert_matches(case, model, folder, encode)


@pytest.mark.parametrize(("case", "prefix"), [("qwen3", "model."), ("gpt2", "transformer.")])
def test_checkpoint_of_the_bare_model(case, prefix, folder):
    model, encode = prepare(case, folder)
    rewrite_weights(
        folder, lambda tensors: {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    )
    assert_matches(case, model, folder, encode)


@pytest.mark.parametrize("case", ["llama-tied", "gemma2", "falcon-h1-tied"])
@pytest.mark.parametrize("keeps_embedding", [True, False])
def test_tied_model_with_a_stored_head(case, keeps_embedding, folder):
    def store_head(tensors):
        take = tensors.get if keeps_embedding else tensors.pop
        tensors["lm_head.weight"] = take("model.embed_tokens.weight")
        return tensors

    model, encode = prepare(case, folder)
    rewrite_weights(folder, store_head)
    assert "output.weight" not in assert_matches(case, model, folder, encode).tensors


def test_bf16_shards(folder):
    model = build(CASES["qwen2-moe"])
    encode = save(model.bfloat16(), folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert_matches(
        "qwen2-moe",
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32),
        folder,
        encode,
    )


@pytest.mark.parametrize(("case", "fused"), [("llama", False), ("qwen3-moe", False), ("qwen3-moe", True)])
def test_fp8_blocks(case, fused, folder):
    """The reference has the weights that transformers makes of the FP8 values and their scales."""
    _, encode = prepare(case, folder, save_original_format=not fused)
    plain, packed = load_file(folder / "model.safetensors"), {}
    for name in [name for name in plain if name.endswith(("_proj.weight", "_proj"))]:
        blocks = plain[name].unflatten(-1, (-1, 32)).unflatten(-3, (-1, 16))
        scale = blocks.abs().amax((-3, -1), keepdim=True) / 448
        weight = packed[name] = (blocks / scale).view_as(plain[name]).to(torch.float8_e4m3fn)
        scale = packed[name + "_scale_inv"] = scale[..., 0, :, 0]
        plain[name] = Fp8Dequantize(None).convert({"weight": weight, "weight_scale_inv": scale})["weight"]
    rewrite_weights(folder, lambda _: plain)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    (folder / "model.safetensors").unlink()  # the model maps it
    save_file(
        {name: tensor.contiguous() for name, tensor in (plain | packed).items()}, folder / "model.safetensors"
    )
    edit_json(
        folder / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [16, 32]}
    )
    assert_matches(case, model, folder, encode)


def test_old_names_of_berts_norms(folder):
    def rename(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    model, encode = prepare("bert-pretraining", folder)
    rewrite_weights(folder, lambda tensors: {rename(name): tensor for name, tensor in tensors.items()})
    assert_matches("bert-pretraining", model, folder, encode)
