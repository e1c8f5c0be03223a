"""Models whose checkpoints are not one matrix for each linear layer, in their real readers."""

import importlib
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np  # before mlx, which otherwise loads a libstdc++ that is too old for torch
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support import assert_fails
from support.serving_folder import decode, distance, quantize

CT = "compressed-tensors"
IDS = [1, 40, 7, 7, 23, 64, 11, 5]
TEXT = {
    "vocab_size": 72, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 32,
    "num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1,
    "eos_token_id": 2, "tie_word_embeddings": False,
}  # fmt: skip
LOCAL = {"num_local_experts": 3, "num_experts_per_tok": 3}
QWEN = {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 96}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
GEMMA = TEXT | {
    "enable_moe_block": True, "num_experts": 3, "top_k_experts": 3, "moe_intermediate_size": 96,
    "global_head_dim": 32, "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 72,
    "layer_types": ["sliding_attention", "full_attention"], "num_kv_shared_layers": 0,
    "tie_word_embeddings": True,
}  # fmt: skip
QWEN3_5 = TEXT | QWEN | {
    "shared_expert_intermediate_size": 64, "layer_types": ["linear_attention", "full_attention"],
    "full_attention_interval": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 32,
    "linear_num_key_heads": 2, "linear_num_value_heads": 2,
}  # fmt: skip
LLAMA4 = TEXT | LOCAL | {"num_experts_per_tok": 1, "intermediate_size_mlp": 64, "num_hidden_layers": 4}
GRANITE = TEXT | LOCAL | {"attention_multiplier": 0.2}
SMALL = {"vocab_size": 72, "hidden_size": 64, "num_hidden_layers": 2, "pad_token_id": 0}
SETTINGS = {
    "gemma4": {"text_config": GEMMA},
    "gemma4_text": GEMMA,
    "gpt_oss": TEXT | LOCAL,
    "granitemoe": GRANITE,
    "granitemoehybrid": GRANITE | {
        "layer_types": ["attention"] * 2, "shared_intermediate_size": 64, "mamba_n_heads": 4,
        "position_embedding_type": "nope",
    },
    "llama4": {
        "text_config": LLAMA4,
        "vision_config": {
            "hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2,
            "vision_output_dim": 32, "projector_input_dim": 32, "projector_output_dim": 32, "image_size": 28,
        },
    },
    "llama4_text": LLAMA4 | LOCAL,  # with all experts at work, rounding cannot change the choice
    "qwen3_5_moe": {"text_config": QWEN3_5, "vision_config": QWEN_TOWER},
    "qwen3_5_moe_text": QWEN3_5,
    "qwen3_vl_moe": {
        "text_config": TEXT | QWEN | {"mlp_only_layers": [], "rope_theta": 10000.0},
        "vision_config": QWEN_TOWER | {"deepstack_visual_indexes": []},
    },
    "gpt2": {"vocab_size": 72, "n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 16, "n_ctx": 16},
    "gpt_bigcode": SMALL | {"num_attention_heads": 2},
    "mamba": SMALL,
    "falcon_mamba": SMALL,
    "mamba2": SMALL | {"num_heads": 4, "head_dim": 32, "n_groups": 1, "state_size": 16, "chunk_size": 8},
    "nomic_bert": SMALL | {"num_attention_heads": 2, "intermediate_size": 64},
    "falcon": SMALL | {"num_attention_heads": 2},
    "modernbert": SMALL | {"num_attention_heads": 2, "intermediate_size": 64},
    "t5": {"vocab_size": 72, "d_model": 64, "d_ff": 64, "d_kv": 32, "num_layers": 1, "num_heads": 2},
}  # fmt: skip
PUBLISHED = {
    "gemma4": {"global_head_dim": 32},
    "gemma4_text": {"global_head_dim": 32},
    "granitemoehybrid": {"layer_types": ["attention"] * 2},
    "llama4": {"rope_scaling": None},
    "qwen3_vl_moe": {"num_experts": 3, "norm_topk_prob": True},
}


def class_of(kind):
    if "text_config" in SETTINGS[kind]:
        return transformers.AutoModelForImageTextToText
    others = {"nomic_bert": "AutoModel", "modernbert": "AutoModel", "t5": "AutoModelForSeq2SeqLM"}
    return getattr(transformers, others.get(kind, "AutoModelForCausalLM"))


def outputs_of(model):
    ids = torch.tensor([IDS])
    more = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(input_ids=ids, **more)[0][0].float().numpy()


def save(folder, kind, **changes):
    """A random model in which the experts and their biases count, stored as its makers store it."""
    torch.manual_seed(0)
    model = (
        class_of(kind).from_config(transformers.AutoConfig.for_model(kind, **SETTINGS[kind] | changes)).eval()
    )
    for name, parameter in model.named_parameters():
        if "experts" in name or ".c_" in name or "shared_mlp" in name:
            parameter.data.normal_(std=0.1)
        if kind.startswith("gemma") and "q_norm" in name:  # in place of the scale that its attention lacks
            parameter.data.fill_(0.2)
    if kind == "llama4":  # a token gets one expert, and rounding must not change which
        decoder = model.language_model.model
        decoder.embed_tokens.weight.data.normal_()[:, 0] = 4
        for i, layer in enumerate(decoder.layers):
            layer.feed_forward.router.weight.data.zero_()[i % 3, 0] = 1
    model.save_pretrained(folder, save_original_format=not kind.startswith("qwen"))
    if kind == "qwen3_vl_moe":
        stored = load_file(folder / "model.safetensors")
        turned = {name: tensor.mT.contiguous() for name, tensor in stored.items() if ".experts." in name}
        save_file(stored | turned, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)  # mlx-lm reads the keys of the published configs
    text |= PUBLISHED.get(kind, {})
    rope = text.get("rope_parameters") or {}
    if "rope_theta" in rope:
        text |= {"rope_theta": rope["rope_theta"]}
    if kind == "gemma4":
        config["vocab_size"] = text["vocab_size"]
    if kind == "gpt_oss":
        text |= {"rope_scaling": rope}
    (folder / "config.json").write_text(json.dumps(config))
    return model


@pytest.mark.parametrize(
    "kind",
    ["gemma4", "gemma4_text", "gpt_oss", "granitemoe", "granitemoehybrid", "llama4", "qwen3_5_moe",
     "qwen3_vl_moe", "gpt2"],
)  # fmt: skip
def test_mlx_gives_the_logits_of_transformers(tmp_path, kind):
    import mlx.core as mx
    from mlx_lm.utils import load_model

    exact = outputs_of(save(tmp_path / "m", kind))
    quantize(tmp_path / "m", tmp_path / "q", "mlx", "W8A16")
    stacks = sum(values.ndim == 3 for values in decode(tmp_path / "q").values())
    assert stacks == {"gpt2": 0, "llama4": 12}.get(kind, 6)
    model, _ = load_model(tmp_path / "q")
    assert distance(np.array(model(mx.array([IDS]))[0]), exact) < 0.03


def test_mlx_loads_a_granite_hybrid_without_experts(tmp_path):
    import mlx.core as mx
    from mlx_lm.utils import load_model

    exact = outputs_of(save(tmp_path / "m", "granitemoehybrid", num_local_experts=0, num_experts_per_tok=0))
    quantize(tmp_path / "m", tmp_path / "q", "mlx", "W8A16")
    assert "model.layers.1.mlp.up_proj.weight" in decode(tmp_path / "q")
    model, _ = load_model(tmp_path / "q")
    assert distance(np.array(model(mx.array([IDS]))[0]), exact) < 0.03


@pytest.mark.parametrize(
    ("kind", "scheme"),
    [
        *((kind, "W8A16") for kind in ("llama4", "llama4_text", "qwen3_5_moe", "qwen3_5_moe_text")),
        ("llama4", "W8A8"),
        *((kind, "W8A16") for kind in ("gpt_bigcode", "mamba", "falcon_mamba", "mamba2", "nomic_bert")),
        *((kind, "W8A8") for kind in ("gpt_bigcode", "mamba", "nomic_bert", "falcon", "modernbert", "t5")),
    ],
)
def test_transformers_loads_compressed_tensors(tmp_path, kind, scheme):
    exact = outputs_of(save(tmp_path / "m", kind))
    quantize(tmp_path / "m", tmp_path / "q", CT, scheme)
    model, problems = class_of(kind).from_pretrained(tmp_path / "q", output_loading_info=True)
    assert not any(problems.values())
    assert distance(outputs_of(model), exact) < 0.03


@pytest.mark.parametrize(
    ("scheme", "flags"), [("NVFP4A16", ()), ("W4A16_ASYM", ()), ("W4A16", ("--exclude", r"0\.feed_forward"))]
)
def test_the_experts_of_llama_4_load_like_any_layer(tmp_path, scheme, flags):
    original = save(tmp_path / "m", "llama4_text")
    quantize(tmp_path / "m", tmp_path / "q", CT, scheme, *flags)
    model = class_of("llama4_text").from_pretrained(tmp_path / "q", dtype=torch.bfloat16)
    outputs_of(model)  # it decodes the weights in its first run
    for ours, theirs in zip(model.model.layers, original.model.layers, strict=True):
        exact = theirs.feed_forward.experts.down_proj[2].T.detach()
        assert distance(ours.feed_forward.experts[2].down_proj.weight.detach().float(), exact) < 0.11


@pytest.mark.parametrize("kind", ["gemma4", "gpt_oss", "granitemoe", "granitemoehybrid", "qwen3_vl_moe"])
def test_experts_that_transformers_misses_are_those_of_llm_compressor(tmp_path, kind):
    from llmcompressor.modeling.moe.linearize import linearize_moe

    model = save(tmp_path / "m", kind)
    assert_fails(
        "quantize", tmp_path / "m", tmp_path / "q", "W8A16", says="random weights", untouched=tmp_path
    )
    quantize(tmp_path / "m", tmp_path / "q", CT, "W8A16", "--allow-mismatch")
    _, problems = class_of(kind).from_pretrained(tmp_path / "q", output_loading_info=True)
    assert any(".experts." in name for name in problems["missing_keys"])

    model.config.dtype = torch.float32  # saving made it a string
    linearize_moe(model)
    theirs = {name: tensor.numpy() for name, tensor in model.state_dict().items() if ".experts." in name}
    ours = decode(tmp_path / "q") | {
        name: tensor.numpy()
        for name, tensor in load_file(tmp_path / "q/model.safetensors").items()
        if name.endswith(".bias")
    }
    assert {name for name in ours if ".experts." in name} == set(theirs)
    assert max(distance(ours[name], values) for name, values in theirs.items()) < 0.007


def _in_auto_round(folder):
    torch.set_num_threads(1)
    model, problems = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        output_loading_info=True,
        quantization_config=transformers.AutoRoundConfig(backend="torch"),
    )
    return outputs_of(model), problems["missing_keys"]


@pytest.mark.parametrize(
    ("prefix", "flags"), [("transformer.", ()), ("", ()), ("transformer.", ("--exclude", r"1\.attn"))]
)
def test_auto_round_loads_gpt2(tmp_path, prefix, flags):
    exact, weights = outputs_of(save(tmp_path / "m", "gpt2")), tmp_path / "m/model.safetensors"
    renamed = {name.replace("transformer.", prefix): tensor for name, tensor in load_file(weights).items()}
    save_file(renamed, weights, {"format": "pt"})
    quantize(tmp_path / "m", tmp_path / "q", "gptq", "W8A16", *flags)
    assert len(decode(tmp_path / "q")) == (6 if flags else 8)
    importlib.import_module("auto_round.inference.convert_model")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:  # it changes transformers
        logits, missing = pool.submit(_in_auto_round, tmp_path / "q").result()
    assert not missing
    assert distance(logits, exact) < 0.03


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["falcon", "modernbert", "t5"])
def test_where_packed_layers_stop_transformers_llm_compressors_do_too(tmp_path, kind):
    from llmcompressor import model_free_ptq

    save(tmp_path / "m", kind)
    quantize(tmp_path / "m", tmp_path / "ours", CT, "MXFP4A16")
    packed = decode(tmp_path / "ours")
    floats = [name[:-7] for name in load_file(tmp_path / "m/model.safetensors") if name not in packed]
    model_free_ptq(tmp_path / "m", tmp_path / "theirs", "MXFP4A16", ignore=[*floats, "lm_head"], device="cpu")
    for folder in "ours", "theirs":
        with pytest.raises(AttributeError, match="weight"):
            class_of(kind).from_pretrained(tmp_path / folder)
