"""Hugging Face checkpoints to GGUF: tensors, keys and refusals. tests/conformance has llama.cpp run them."""

import json
import sys

import numpy as np
import pytest

from support import ROOT, assert_fails, gguf_file, run
from support.hf_folder import (
    HEADS,
    WIDTH,
    converted,
    edit_json,
    write_json,
    write_llama,
    write_tokenizer,
    write_weights,
)
from support.program import run_tool
from support.safetensors_file import Raw

DOWN = "model.layers.1.mlp.down_proj.weight"
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8,
    "low_freq_factor": 1,
    "high_freq_factor": 4,
    "original_max_position_embeddings": 128,
}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tiny"


@pytest.fixture
def tensors(folder):
    write_tokenizer(folder)
    return write_llama(folder)


def refused(folder, *says):
    return assert_fails(
        "quantize", folder, folder.parent / "out.gguf", "Q8_0", says=says, untouched=folder.parent
    )


def test_names_and_rope_order(folder, tensors):
    model = converted(folder)
    assert len(model.tensors) == len(tensors)
    np.testing.assert_array_equal(model.tensors["blk.1.ffn_down.weight"].array(), tensors[DOWN])
    halves = tensors["model.layers.0.self_attn.q_proj.weight"].reshape(HEADS, 2, -1, WIDTH)
    np.testing.assert_array_equal(
        model.tensors["blk.0.attn_q.weight"].array(), halves.swapaxes(1, 2).reshape(WIDTH, WIDTH)
    )


def test_keys_have_the_types_that_llama_cpp_checks(folder, tensors):
    metadata = converted(folder).metadata
    expected = {
        "general.architecture": "llama",
        "general.name": "tiny",
        "llama.block_count": np.uint32(2),
        "llama.attention.head_count_kv": np.uint32(2),
        "llama.rope.dimension_count": np.uint32(8),
        "llama.rope.freq_base": np.float32(10000),
        "llama.attention.layer_norm_rms_epsilon": np.float32(1e-6),
    }
    assert {key: repr(metadata[key]) for key in expected} == {
        key: repr(value) for key, value in expected.items()
    }


def test_llama3_rope_factors(folder, tensors):
    edit_json(folder / "config.json", rope_scaling=LLAMA3, rope_theta=500)
    blend = np.clip((128 / (2 * np.pi * 500 ** (np.arange(4) / 4)) - 1) / 3, 0, 1)
    np.testing.assert_allclose(
        converted(folder).tensors["rope_freqs.weight"].array(), 1 / ((1 - blend) / 8 + blend), rtol=1e-6
    )


def test_rope_scaling_added_by_hand_to_a_new_config(folder, tensors):
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    edit_json(
        folder / "config.json", rope_parameters={"rope_type": "default", "rope_theta": 777}, rope_scaling=yarn
    )
    metadata = converted(folder).metadata
    assert (metadata["llama.rope.freq_base"], metadata["llama.rope.scaling.type"]) == (777, "yarn")


def test_rope_buffers_are_dropped(folder, tensors):
    buffers = {
        f"model.{owner}rotary_emb.inv_freq": np.ones(4, np.float32) for owner in ("", "layers.0.self_attn.")
    }
    write_weights(folder, tensors | buffers)
    assert len(converted(folder).tensors) == len(tensors)


def noted(folder, *words):
    """The converted model. There is a note with these words, and no warning."""
    out = folder.parent / "out.gguf"
    said = run("quantize", folder, out, "F32", "--no-sync", "--strict").stderr
    assert all(word in said for word in ["note: ", *words]), said
    return gguf_file.read(out)


def mismatched(folder, *says):
    """Refused, unless the user insists."""
    refused(folder, "--allow-mismatch", *says)
    converted(folder, "--allow-mismatch", warns=says[0])


def make_gemma2(folder, tensors, **config):
    """Returns the tensors, which have no head."""
    edit_json(folder / "config.json", model_type="gemma2", head_dim=8)
    write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | config)
    norms = [
        f"model.layers.{i}.{side}_feedforward_layernorm.weight" for i in (0, 1) for side in ("pre", "post")
    ]
    tensors = tensors | dict.fromkeys(norms, np.ones(WIDTH, np.float32))
    del tensors["lm_head.weight"]
    write_weights(folder, tensors)
    return tensors


def test_a_tied_head_that_differs_in_one_row_is_kept(folder):
    write_tokenizer(folder)
    tensors = write_llama(folder, vocab=40_000, tie_word_embeddings=True)
    head = tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
    head[39_000] += 1
    write_weights(folder, tensors)
    np.testing.assert_array_equal(noted(folder, "values of its own").tensors["output.weight"].array(), head)


def test_gemma2_with_a_head_of_its_own(folder, tensors):
    write_weights(folder, make_gemma2(folder, tensors) | {"lm_head.weight": tensors["lm_head.weight"]})
    mismatched(folder, "lm_head.weight", "gemma2")
    run("compare", folder, f"{folder}.gguf")  # which writes nothing, and so has nothing to refuse


def test_gemma2_without_caps_gets_neutral_ones(folder, tensors):
    make_gemma2(folder, tensors)
    assert not any("softcapping" in key for key in converted(folder).metadata)
    make_gemma2(folder, tensors, attn_logit_softcapping=None, final_logit_softcapping=None)
    metadata = converted(folder).metadata
    for key in ("attn", "final"):
        cap = float(metadata[f"gemma2.{key}_logit_softcapping"])
        assert cap * np.tanh(50 / cap) == pytest.approx(50, rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "says", "context"),
    [
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic rope", 256),
        ({"model_type": "mistral", "sliding_window": 16}, "sliding window", 16),
        ({"model_type": "mistral", "max_position_embeddings": 32768}, "sliding window", 4096),
    ],
)
def test_the_context_ends_where_llama_cpp_would_differ(changes, says, context, folder, tensors):
    edit_json(folder / "config.json", **changes)
    assert noted(folder, says).metadata["llama.context_length"] == context


def test_no_sliding_window_leaves_the_context(folder):
    write_tokenizer(folder)
    write_llama(folder, model_type="mistral", max_position_embeddings=32768, sliding_window=None)
    assert converted(folder).metadata["llama.context_length"] == 32768


@pytest.mark.parametrize(
    ("setting", "says"), [({"beta_fast": 16}, "--yarn-beta-fast"), ({"truncate": False}, "truncate")]
)
def test_yarn_that_llama_cpp_does_not_read(setting, says, folder, tensors):
    edit_json(folder / "config.json", rope_scaling={"type": "yarn", "factor": 2} | setting)
    mismatched(folder, says)


@pytest.mark.parametrize(
    ("module", "pooling", "says"),
    [
        ("LayerNorm", {"pooling_mode": "mean"}, "2_Last"),
        ("Dense", {"pooling_mode": "mean"}, "2_Last"),
        ("Normalize", {"pooling_mode_max_tokens": True}, "pooling"),
        ("Normalize", {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, "pooling"),
        ("Normalize", None, "1_Pooling/config.json is missing"),
    ],
)
def test_modules_that_llama_cpp_lacks(module, pooling, says, folder, tensors):
    stages = {"": "Transformer", "1_Pooling": "Pooling", "2_Last": module}
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in stages.items()
    ]
    write_json(folder / "modules.json", modules)
    if pooling:
        write_json(folder / "1_Pooling" / "config.json", pooling)
    mismatched(folder, says)


def test_a_tasks_head_is_not_dropped(folder, tensors):
    edit_json(folder / "config.json", model_type="bert")
    write_weights(folder, {"qa_outputs.weight": np.ones((2, WIDTH), np.float32)})
    refused(folder, "qa_outputs", "--allow-mismatch")


def test_an_unknown_model_type_names_the_nearest(folder, tensors):
    edit_json(folder / "config.json", model_type="novel", architectures=["NovelForCausalLM"])
    refused(folder, "unsupported", "NovelForCausalLM", "'llama'", "all tensors", "--recipe")
    make_gemma2(folder, tensors | {"model.gadget": tensors[DOWN]}, model_type="novel")
    refused(folder, "'gemma2'", "gguf/gemma2", "some of")


def test_convert_does_not_pass_bare_tensors_off_as_a_model(folder, tensors):
    out = folder.parent / "out.gguf"
    edit_json(folder / "config.json", model_type="novel")
    assert_fails(
        "convert", folder, out, says=["'novel'", "--recipe", "--allow-mismatch"], untouched=folder.parent
    )
    run("convert", folder, out, "--allow-mismatch")
    assert set(gguf_file.read(out).tensors) == set(tensors)


def test_a_recipe_of_ones_own(folder, tensors):
    keys = {
        "sizes": {"each": "i", "i32": "-ff * i"},
        "labels": {"length": "len(config.id2label)", "text": "config.id2label[index]"},
        "rows": {"count": "down[0]"},
        "rope.freq_base": {"when": False},
    }
    settings = {"architecture": "novel", "keys": keys, "shapes": {"down": "down_proj"}}
    recipe = folder.parent / "novel.json"
    write_json(recipe, {"extends": "gguf/llama", "gguf": settings})
    edit_json(folder / "config.json", model_type="novel", id2label={"1": "yes", "0": "no"})
    metadata = converted(folder, "--recipe", recipe).metadata
    assert (metadata["general.architecture"], metadata["novel.rows"]) == ("novel", WIDTH)
    assert (list(metadata["novel.sizes"]), list(metadata["novel.labels"])) == ([0, -48], ["no", "yes"])
    assert "novel.rope.freq_base" not in metadata
    assert converted(folder, "--recipe", "gguf/llama").metadata["general.architecture"] == "llama"
    recipe = recipe.rename(recipe.with_suffix(".gguf"))
    assert_fails(
        "quantize",
        folder,
        recipe,
        "Q8_0",
        "--recipe",
        recipe,
        says=[recipe, "input"],
        untouched=folder.parent,
        status=None,
    )
    assert_fails(
        "quantize",
        f"{folder}.gguf",
        folder / "q.gguf",
        "Q8_0",
        "--recipe",
        recipe,
        says="Hugging Face",
        status=2,
    )


@pytest.mark.parametrize(
    ("recipe", "says"),
    [
        ({"extends": "gguf/decoder"}, "names no architecture"),
        ({"extends": "gguf/llama", "gguf": {"key": {}}}, "did you mean 'keys'"),
        ({"extends": "gguf/llama", "gguf": {"keys": {"x": {"f23": 1}}}}, "f23"),
        ({"extends": "gguf/llama", "gguf": {"keys": {"x": {"u32": "i"}}}}, "depends on {i}"),
        ({"extends": "gguf/llama", "gguf": {"keys": {"x": {"u32": "widht"}}}}, "did you mean 'width'"),
        ({"extends": "gguf/llama", "gguf": {"keys": {"x": {"u32": 1, "each": "layer"}}}}, "counts"),
        ({"extends": "gguf/llama", "gguf": {"keys": {"x": {"u32": 1, "length": 1e9}}}}, "limit"),
    ],
)
def test_slips_in_ones_own_recipe(recipe, says, folder, tensors):
    path = folder.parent / "mine.json"
    write_json(path, recipe)
    assert_fails(
        "quantize",
        folder,
        folder.parent / "out.gguf",
        "Q8_0",
        "--recipe",
        path,
        says=says,
        untouched=folder.parent,
    )


def test_halves_of_mxfp4_that_do_not_fit(folder, tensors):
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    codes = {"w_blocks": np.zeros((2, 3, 16), np.uint8)}
    write_weights(folder, tensors | codes)
    refused(folder, "w_scales", "missing")
    write_weights(folder, tensors | codes | {"w_scales": np.zeros((2, 4), np.uint8)})
    refused(folder, "w_blocks", "[2, 3, 16]", "[2, 4]")


def test_the_manual_lists_every_recipe():
    run_tool([sys.executable, ROOT / "scripts/architectures", "--check"])


@pytest.mark.parametrize(
    ("pooling", "number"),
    [
        ({"pooling_mode_mean_tokens": True}, 1),
        ({"pooling_mode": "cls"}, 2),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}, 3),
    ],
)
def test_pooling(pooling, number, folder, tensors):
    write_json(
        folder / "modules.json", [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
    )
    write_json(folder / "1_Pooling" / "config.json", pooling)
    assert converted(folder).metadata["llama.pooling_type"] == number


def test_pooling_outside_the_folder(folder, tensors):
    write_json(folder / "modules.json", [{"path": "..", "type": "sentence_transformers.models.Pooling"}])
    refused(folder, "../config.json")


@pytest.mark.parametrize("name", [DOWN, "lm_head.weight", "model.embed_tokens.weight", "model.norm.weight"])
def test_missing_tensor(name, folder, tensors):
    del tensors[name]
    write_weights(folder, tensors)
    refused(folder, folder, name, "missing")


def test_a_tensor_that_the_config_rules_out(folder, tensors):
    write_weights(folder, tensors | {"model.layers.0.mlp.up_proj.bias": np.ones(48, np.float32)})
    refused(folder, "config.json", "up_proj.bias", "unexpected", "mlp_bias")


def test_unknown_tensor(folder, tensors):
    write_weights(folder, tensors | {"score.weight": np.ones((2, WIDTH), np.float32)})
    refused(folder, "score.weight")


def test_head_and_embedding_that_disagree(folder, tensors):
    edit_json(folder / "config.json", vocab_size=None)
    write_weights(folder, tensors | {"lm_head.weight": np.ones((9, WIDTH), np.float32)})
    refused(folder, "lm_head.weight", "[9, 32]", "[8, 32]")


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"intermediate_size": 64}, ["config.json", "gate_proj", "[48, 32]", "64"]),
        ({"vocab_size": 9}, ["config.json", "embed_tokens", "[8, 32]"]),
        ({"num_key_value_heads": 4}, ["config.json", "k_proj"]),
        ({"num_hidden_layers": 3}, ["model.layers.2.", "missing"]),
        ({"num_hidden_layers": 4_000_000_000}, ["missing"]),
        ({"num_hidden_layers": 1}, ["model.layers.1.", "unexpected"]),
        ({"attention_bias": True}, ["config.json", "q_proj.bias", "missing"]),
        ({"hidden_size": None}, ["config.json", "hidden_size", "missing"]),
        ({"hidden_size": "wide"}, ["config.json", "wide", "whole number"]),
        ({"num_attention_heads": 0}, ["config.json", "head_count", "above 0"]),
        ({"num_key_value_heads": 3}, ["config.json", "num_key_value_heads"]),
        ({"rms_norm_eps": float("nan")}, ["config.json", "epsilon", "finite"]),
        ({"hidden_act": "relu"}, ["hidden_act"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor"]),
        ({"rope_scaling": {"rope_type": "spiral"}}, ["rope_type"]),
        ({"rope_scaling": {"rope_type": "linear"}}, ["factor", "missing"]),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, ["low_freq_factor", "missing"]),
        ({"model_type": None}, ["config.json", "model_type"]),
        ({"quantization_config": {"quant_method": "hqq", "bits": 4}}, ["already quantized", "hqq"]),
        ({"quantization_config": {"quant_method": "aqlm"}}, ["already quantized", "aqlm"]),
    ],
)
def test_bad_config(changes, says, folder, tensors):
    edit_json(folder / "config.json", **changes)
    refused(folder, *says)


@pytest.mark.parametrize(
    ("model_type", "changes", "says"),
    [
        ("qwen3_moe", {}, "norm_topk_prob"),
        ("qwen2_moe", {"norm_topk_prob": True}, "norm_topk_prob"),
        ("qwen2_moe", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("qwen2", {"rope_scaling": LLAMA3}, "rope_type"),
        ("gemma2", {"tie_word_embeddings": False}, "tie_word_embeddings"),
        ("gemma3_text", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
    ],
)
def test_settings_that_llama_cpp_would_silently_ignore(model_type, changes, says, folder, tensors):
    experts = {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 8,
        "shared_expert_intermediate_size": 8,
    }
    edit_json(folder / "config.json", model_type=model_type, **experts, **changes)
    refused(folder, says)


def test_missing_or_broken_config(folder, tensors):
    config = folder / "config.json"
    config.write_text(config.read_text()[:40])
    refused(folder, config, "JSON")
    config.unlink()
    refused(folder, folder, "config.json is missing")


def test_config_saved_by_notepad(folder, tensors):
    config = folder / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n"
    )
    assert converted(folder).metadata["llama.block_count"] == 2


@pytest.mark.parametrize(("name", "dtype"), [(DOWN.replace("weight", "qweight"), np.int32), (DOWN, np.int8)])
def test_packed_weights_that_the_config_does_not_mention(name, dtype, folder, tensors):
    write_weights(folder, tensors | {name: np.zeros(tensors[DOWN].shape, dtype)})
    refused(folder, name, "already quantized")


def random_fp8(shape):
    """E5M2, which is the upper byte of a half float, and its values."""
    bits = (np.random.default_rng(1).standard_normal(shape).astype(np.float16).view(np.uint16) >> 8).astype(
        np.uint8
    )
    return Raw("F8_E5M2", bits), (bits.astype(np.uint16) << 8).view(np.float16).astype(np.float32)


@pytest.mark.parametrize(
    ("suffix", "scale_shape", "block", "settings"),
    [
        ("_scale", (), (32, 48), {}),
        ("_scale", (1,), (32, 48), {"quant_method": "compressed-tensors"}),
        ("_scale", (32, 1), (1, 48), {"quant_method": "fbgemm_fp8"}),
        ("_scale", (32,), (1, 48), {}),
        ("_scale", (32, 3), (1, 16), {}),
        ("_scale_inv", (2, 3), (16, 16), {}),
        ("_scale_inv", (2, 2), (20, 40), {"weight_block_size": [20, 40]}),
        (
            "_scale",
            (2, 2),
            (20, 40),
            {"config_groups": {"group_0": {"weights": {"block_structure": [20, 40]}}}},
        ),
    ],
)
def test_fp8_scales(suffix, scale_shape, block, settings, folder, tensors):
    stored, values = random_fp8((32, 48))
    scale = np.asarray(np.random.default_rng(2).uniform(0.5, 2, scale_shape), np.float32)
    activations = {DOWN.replace("weight", "input_scale"): np.ones((), np.float32)}
    write_weights(folder, tensors | {DOWN: stored, DOWN + suffix: scale} | activations)
    edit_json(folder / "config.json", quantization_config={"quant_method": "fp8"} | settings)
    spread = np.kron(scale.reshape(-(-32 // block[0]), -1), np.ones(block, np.float32))[:32, :48]
    np.testing.assert_array_equal(converted(folder).tensors["blk.1.ffn_down.weight"].array(), values * spread)


def test_fp8_blocks_across_tiles_and_a_permutation(folder):
    write_tokenizer(folder)
    tensors = write_llama(
        folder, vocab=30_001, quantization_config={"quant_method": "fp8", "weight_block_size": [7, 5]}
    )
    expected = {}
    for name in ("lm_head.weight", "model.layers.0.self_attn.q_proj.weight"):
        rows = len(tensors[name])
        tensors[name], values = random_fp8((rows, WIDTH))
        scale = tensors[name + "_scale_inv"] = np.random.default_rng(3).random((-(-rows // 7), 7), np.float32)
        expected[name] = values * scale.repeat(7, 0).repeat(5, 1)[:rows, :WIDTH]
    write_weights(folder, tensors)
    head, queries = expected.values()
    model = converted(folder)
    np.testing.assert_array_equal(model.tensors["output.weight"].array(), head)
    np.testing.assert_array_equal(
        model.tensors["blk.0.attn_q.weight"].array(),
        queries.reshape(HEADS, 2, -1, WIDTH).swapaxes(1, 2).reshape(WIDTH, WIDTH),
    )


def test_fp8_without_its_scale_or_with_a_wrong_one(folder, tensors):
    tensors[DOWN], _ = random_fp8((32, 48))
    edit_json(
        folder / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]}
    )
    write_weights(folder, tensors)
    refused(folder, DOWN, "scale is missing")
    write_weights(folder, tensors | {DOWN + "_scale_inv": np.ones((4, 3), np.float32)})
    refused(folder, DOWN + "_scale_inv", "[4, 3]", "weight_block_size")
