"""Folders that the serving formats' own libraries write: we decode them to those libraries' values."""

import copy

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from support import run, serving_models
from support.hf_folder import edit_json, write_tokenizer

SMALL = {
    "vocab_size": 64, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1,
    "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 32, "eos_token_id": 4,
    "tie_word_embeddings": False,
}  # fmt: skip
EXPERTS = {
    "qwen3_moe": {
        "num_experts": 2,
        "num_experts_per_tok": 1,
        "moe_intermediate_size": 128,
        "norm_topk_prob": True,
    },
    "mixtral": {"num_local_experts": 2, "num_experts_per_tok": 1},
}


def save_model(folder, model_type="llama", dtype=torch.bfloat16):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SMALL, **EXPERTS.get(model_type, {}))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.save_pretrained(folder)
    write_tokenizer(folder, added_tokens=[])
    return model


def load(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", **options)


def decoded(folder, *flags):
    out = folder.with_name("decoded")
    run("convert", folder, f"{out}/", "--dtype", "f32", *flags)
    assert "quantization" not in (out / "config.json").read_text()
    return load_file(out / "model.safetensors")


def assert_same(ours, theirs, rtol):
    """Theirs may be rounded to 16 bits, where ours are exact."""
    assert theirs
    for name, weight in theirs.items():
        np.testing.assert_allclose(ours[name], weight.detach().float(), rtol=rtol, atol=1e-7, err_msg=name)


def linear_weights(model):
    return {f"{name}.weight": layer.weight for name, layer in model.named_modules() if name.endswith("_proj")}


@pytest.mark.parametrize(
    "scheme", ["FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W8A16", "W4A16", "W4A16_ASYM", "NVFP4A16", "MXFP4A16"]
)
def test_llm_compressor(scheme, tmp_path):
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    save_model(tmp_path / "m")
    model = load(tmp_path / "m")
    oneshot(model=model, recipe=QuantizationModifier(targets="Linear", scheme=scheme, ignore=["lm_head"]))
    model.save_pretrained(tmp_path / "q", save_compressed=True)
    theirs = load(tmp_path / "q")
    theirs(torch.tensor([[1, 2]]))  # which decompresses it
    ours = decoded(tmp_path / "q")
    assert_same(ours, linear_weights(theirs), rtol=2**-7)
    assert ours.keys() == load_file(tmp_path / "m/model.safetensors").keys()


@pytest.mark.parametrize(
    ("layout", "bits", "symmetric"),
    [("auto_gptq", 4, True), ("auto_gptq", 2, True), ("auto_gptq", 3, True), ("auto_gptq", 8, True),
     ("auto_round:auto_gptq", 4, True), ("auto_awq", 4, False)],
)  # fmt: skip
def test_auto_round(layout, bits, symmetric, tmp_path):
    from auto_round import AutoRound

    model = save_model(tmp_path / "m", dtype=torch.float16)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "m")
    rounder = AutoRound(
        model,
        tokenizer,
        bits=bits,
        group_size=32,
        sym=symmetric,
        iters=0,
        disable_opt_rtn=True,
        device_map="cpu",
        low_cpu_mem_usage=False,
    )
    theirs = copy.deepcopy(linear_weights(rounder.quantize()[0]))
    rounder.save_quantized(tmp_path / "q", format=layout)
    assert_same(decoded(next((tmp_path / "q").rglob("config.json")).parent), theirs, rtol=2**-7)


@pytest.mark.parametrize("kind", ["gpt_oss", "granitemoe"])
def test_experts_that_llm_compressor_cut_apart_are_joined(kind, tmp_path):
    from llmcompressor import oneshot
    from llmcompressor.modeling.moe.linearize import linearize_moe
    from llmcompressor.modifiers.quantization import QuantizationModifier

    serving_models.save(tmp_path / "m", kind)
    model = linearize_moe(load(tmp_path / "m"))
    oneshot(model=model, recipe=QuantizationModifier(targets="Linear", scheme="W8A8", ignore=["lm_head"]))
    model.save_pretrained(tmp_path / "q", save_compressed=True)
    assert any(".experts.1." in name for name in load_file(tmp_path / "q/model.safetensors"))
    decoded(tmp_path / "q")
    ours = load(tmp_path / "decoded").state_dict()
    for name, exact in load(tmp_path / "m").state_dict().items():
        assert (ours[name] - exact).norm() <= 0.02 * exact.norm(), name


def save_bitsandbytes(tmp_path, **settings):
    import bitsandbytes.functional as bnb

    save_model(tmp_path / "m", dtype=torch.float32)
    model = load(tmp_path / "m", quantization_config=transformers.BitsAndBytesConfig(**settings))
    model.save_pretrained(tmp_path / "q")
    if "load_in_8bit" in settings:
        return model, {
            name: bnb.int8_vectorwise_dequant(w.data, w.SCB) for name, w in linear_weights(model).items()
        }
    return model, {
        name: bnb.dequantize_4bit(w.data, w.quant_state) for name, w in linear_weights(model).items()
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
        {"load_in_4bit": True, "bnb_4bit_quant_type": "fp4", "bnb_4bit_quant_storage": "bfloat16"},
        {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
        {"load_in_8bit": True},
    ],
)
def test_bitsandbytes(settings, tmp_path):
    _, theirs = save_bitsandbytes(tmp_path, **settings)
    assert_same(decoded(tmp_path / "q"), theirs, rtol=1e-6)


def test_a_qlora_adapter_merges_onto_its_base(tmp_path):
    import peft

    model, _ = save_bitsandbytes(
        tmp_path, load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    ids = torch.arange(12)[None]
    before = model(ids).logits
    adapted = peft.get_peft_model(
        model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    )
    adapted.save_pretrained(tmp_path / "adapter")
    expected = adapted(ids).logits
    decoded(tmp_path / "q", "--lora", tmp_path / "adapter")
    assert (load(tmp_path / "decoded")(ids).logits - expected).norm() < 0.01 * (before - expected).norm()


def mlx_weights(folder):
    """By transformers' names, where the experts are apart."""
    import mlx.core as mx
    from mlx_lm.utils import load_model

    found = {}
    for name, layer in load_model(folder)[0].named_modules():
        if hasattr(layer, "bits"):
            wide = [
                part if part is None or part.dtype == mx.uint8 else part.astype(mx.float32)
                for part in (layer.scales, layer.get("biases"))
            ]
            values = mx.dequantize(
                layer.weight, *wide, group_size=layer.group_size, bits=layer.bits, mode=layer.mode
            )
            values = torch.tensor(np.array(values.astype(mx.float32)))
            if "block_sparse_moe.switch_mlp" in name:
                name = name.replace("gate_proj", "w1").replace("down_proj", "w2").replace("up_proj", "w3")
            for expert, matrix in enumerate(values if values.ndim == 3 else [values]):
                found[f"{name.replace('switch_mlp', f'experts.{expert}')}.weight"] = matrix
    return found


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        *(("llama", {"q_bits": bits, "q_group_size": 32}) for bits in (2, 3, 4, 5, 6, 8)),
        *(("llama", {"q_mode": mode}) for mode in ("mxfp4", "mxfp8", "nvfp4")),
        ("llama", {"quant_predicate": "mixed_3_6"}),
        ("qwen3_moe", {}),
        ("mixtral", {}),
    ],
)
def test_mlx(model_type, settings, tmp_path):
    import mlx_lm

    save_model(tmp_path / "m", model_type)
    edit_json(tmp_path / "m/config.json", rope_theta=1e4, num_experts=2)  # mlx-lm needs the older spelling
    mlx_lm.convert(str(tmp_path / "m"), str(tmp_path / "q"), quantize=True, **settings)
    ours = decoded(tmp_path / "q")
    assert_same(ours, mlx_weights(tmp_path / "q"), rtol=1e-6)
    assert ours.keys() == load_file(tmp_path / "m/model.safetensors").keys()
    run("quantize", tmp_path / "q", tmp_path / "m.gguf", "COPY")
    run("compare", tmp_path / "decoded", tmp_path / "m.gguf", "--atol", 1e-6)
