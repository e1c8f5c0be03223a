"""Models whose checkpoints are not one matrix for each linear layer, in their real readers."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np  # before mlx, which otherwise loads a libstdc++ that is too old for torch
import pytest
import torch
import transformers
from safetensors.torch import load_file

from support import inspect, run
from support.serving_folder import decode, distance, quantize, settings_of
from support.serving_models import IDS, class_of, drop_prefix, outputs_of, save

CT = "compressed-tensors"


@pytest.mark.parametrize(
    "kind",
    ["gemma4", "gemma4_text", "gpt_oss", "granitemoe", "granitemoehybrid", "llama4", "qwen3_5_moe",
     "qwen3_vl_moe", "qwen3_moe", "gpt2"],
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
        *((kind, "W8A16") for kind in ("qwen3_moe", "gpt_oss", "mellum")),  # the last two keep float experts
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


MISSED = ["gemma4", "granitemoe", "granitemoehybrid", "granitemoeshared", "qwen3_vl_moe"]


def in_fork(function, *arguments):
    """For loaders that change transformers for good."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def _with_linear_experts(kind, folder, experts_class):
    from llmcompressor.modeling.moe.linear_experts import LinearExperts2D
    from transformers.monkey_patching import register_patch_mapping

    torch.set_num_threads(1)
    register_patch_mapping({experts_class.__name__: LinearExperts2D.get_linear_experts_cls(experts_class)})
    model, problems = class_of(kind).from_pretrained(
        folder, output_loading_info=True, transformers_weights=None
    )
    return outputs_of(model), problems


@pytest.mark.parametrize("kind", MISSED)
def test_experts_that_transformers_misses_load_into_llm_compressors_modules(tmp_path, kind):
    original = save(tmp_path / "m", kind)
    quantize(tmp_path / "m", tmp_path / "q", CT, "W8A16")
    assert sum(".experts." in name for name in decode(tmp_path / "q")) == 18
    with pytest.raises(ValueError, match="random weights in place of the experts"):
        class_of(kind).from_pretrained(tmp_path / "q")
    _, problems = class_of(kind).from_pretrained(
        tmp_path / "q", output_loading_info=True, transformers_weights=None
    )
    assert any(".experts." in name for name in problems["missing_keys"]), "it need not be stopped any more"

    importlib.import_module("llmcompressor.modeling.moe.linear_experts")
    experts = next(module for name, module in original.named_modules() if name.endswith(".experts"))
    logits, problems = in_fork(_with_linear_experts, kind, tmp_path / "q", type(experts))
    assert not any(problems.values())
    assert distance(logits, outputs_of(original)) < 0.03


@pytest.mark.parametrize("kind", [*MISSED, "qwen3_5_moe_text"])
def test_excluded_experts_load_in_transformers(tmp_path, kind):
    exact = outputs_of(save(tmp_path / "m", kind))
    quantize(tmp_path / "m", tmp_path / "q", CT, "W8A16", "--exclude", "experts")
    model, problems = class_of(kind).from_pretrained(tmp_path / "q", output_loading_info=True)
    assert not any(problems.values())
    assert distance(outputs_of(model), exact) < 0.03


def test_transformers_stops_for_the_language_model_alone_too(tmp_path):
    save(tmp_path / "m", "qwen3_5_moe")
    quantize(tmp_path / "m", tmp_path / "q", "gptq", "W8A16")
    with pytest.raises(ValueError, match="random weights in place of the experts"):
        transformers.AutoModelForCausalLM.from_pretrained(
            tmp_path / "q", quantization_config=transformers.AutoRoundConfig(backend="torch")
        )


def _in_auto_round(kind, folder):
    torch.set_num_threads(1)
    model, problems = class_of(kind).from_pretrained(
        folder,
        dtype=torch.float32,
        output_loading_info=True,
        quantization_config=transformers.AutoRoundConfig(backend="torch"),
        **({} if kind == "gpt2" else {"transformers_weights": None}),
    )
    return outputs_of(model), problems["missing_keys"]


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        *((kind, ()) for kind in [*MISSED, "llama4", "qwen3_5_moe", "gpt2"]),
        ("granitemoe", ("--exclude", r"0\.block_sparse_moe")),
        ("gpt2", ("--exclude", r"1\.attn")),
    ],
)
def test_auto_round_loads_gptq(tmp_path, kind, flags):
    exact = outputs_of(save(tmp_path / "m", kind))
    if kind == "gpt2":
        drop_prefix(tmp_path / "m")
    quantize(tmp_path / "m", tmp_path / "q", "gptq", "W8A16", *flags)
    assert any(".experts." in name or ".c_" in name for name in decode(tmp_path / "q"))
    importlib.import_module("auto_round.inference.convert_model")
    logits, missing = in_fork(_in_auto_round, kind, tmp_path / "q")
    assert not missing
    assert distance(logits, exact) < 0.03


@pytest.mark.parametrize("scheme", ["W8A16", "W8A8", "FP8_DYNAMIC", "NVFP4A16"])
def test_gpt2_in_compressed_tensors_as_the_servers_read_it(tmp_path, scheme):
    """They have linear layers, and transpose each one's `weight` and nothing else."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationConfig

    original = save(tmp_path / "m", "gpt2")
    report = quantize(tmp_path / "m", tmp_path / "q", CT, scheme)
    with pytest.raises(ValueError, match="random weights in place of the Conv1D"):
        class_of("gpt2").from_pretrained(tmp_path / "q")
    config, stored = (
        QuantizationConfig(**settings_of(tmp_path / "q")),
        load_file(tmp_path / "q/model.safetensors"),
    )
    compressor = BaseCompressor.get_value_from_registry(config.format)
    layers = {name: layer for name, layer in original.named_modules() if ".c_" in name}
    assert len(layers) == 8
    for name, layer in layers.items():
        parts = {key.rpartition(".")[2]: tensor for key, tensor in stored.items() if key.startswith(name)}
        parts |= {"weight": parts["weight"].T} if "weight" in parts else {}
        theirs = compressor.decompress(parts, config.config_groups["group_0"])["weight"].float()
        error = distance(theirs.numpy(), layer.weight.detach().T.numpy())
        assert error == pytest.approx(report[f"{name}.weight"]["error"], rel=0.05)
        assert error < 0.1


@pytest.mark.parametrize(
    ("kind", "layout", "scheme", "changes"),
    [
        *(
            (kind, layout, "W8A16", {})
            for kind in ("gemma4_text", "gpt_oss", "granitemoe", "gpt2")
            for layout in (CT, "gptq", "mlx")
        ),
        *((kind, CT, "W8A8", {}) for kind in ("llama4", "qwen3_5_moe", "qwen3_vl_moe", "gpt2")),
        ("granitemoehybrid", "mlx", "W8A16", {"num_local_experts": 0, "num_experts_per_tok": 0}),
    ],
)
def test_back_as_floats_they_are_the_original_checkpoint(tmp_path, kind, layout, scheme, changes):
    exact = outputs_of(save(tmp_path / "m", kind, **changes))
    quantize(tmp_path / "m", tmp_path / "q", layout, scheme)
    run("convert", tmp_path / "q", f"{tmp_path}/f/", "--dtype", "f32", "--no-sync")
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in "mf")
    assert before.keys() == after.keys()
    for name, values in before.items():
        assert (after[name] - values).norm() <= 0.01 * values.norm(), name
    assert distance(outputs_of(class_of(kind).from_pretrained(tmp_path / "f")), exact) < 0.03


@pytest.mark.parametrize("kind", ["gemma4_text", "granitemoe", "llama4_text", "qwen3_vl_moe"])
def test_the_codes_of_experts_that_were_cut_apart_move_to_gguf(tmp_path, kind):
    save(tmp_path / "m", kind)
    quantize(tmp_path / "m", tmp_path / "q", "gptq", "W4A16")
    run("quantize", tmp_path / "q", tmp_path / "q.gguf", "Q4_K_M", "--pre", "gpt-2", "--allow-mismatch")
    tensors = inspect(tmp_path / "q.gguf")["tensors"]
    assert {tensor["type"] for tensor in tensors if tensor["name"].endswith("_exps.weight")} == {"Q4_0"}
    run("convert", tmp_path / "q", f"{tmp_path}/f/", "--dtype", "f32", "--no-sync")
    run("quantize", tmp_path / "f", tmp_path / "f.gguf", "F32", "--pre", "gpt-2", "--allow-mismatch")
    exact, moved = (gguf_floats(tmp_path / name) for name in ("f.gguf", "q.gguf"))
    assert all(np.array_equal(moved[name], exact[name]) for name in exact if name.endswith("_exps.weight"))


def gguf_floats(path):
    run("convert", path, path.with_suffix(".npz"), "--dtype", "f32", "--no-sync")
    return np.load(path.with_suffix(".npz"))


def _write_with_auto_round(folder, out):
    from auto_round import AutoRound

    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float16)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    rounder = AutoRound(
        model, tokenizer, bits=8, group_size=32, iters=0, disable_opt_rtn=True, device_map="cpu",
        low_cpu_mem_usage=False,
    )  # fmt: skip
    rounder.quantize()
    rounder.save_quantized(out, format="auto_gptq")


def test_the_experts_of_gpt_oss_are_joined_as_auto_round_cut_them(tmp_path):
    exact = outputs_of(save(tmp_path / "m", "gpt_oss"))
    in_fork(_write_with_auto_round, tmp_path / "m", tmp_path / "q")
    theirs = next((tmp_path / "q").rglob("config.json")).parent
    assert "model.layers.0.mlp.experts.1.up_proj.qweight" in load_file(theirs / "model.safetensors")
    run("convert", theirs, f"{tmp_path}/f/", "--dtype", "f32", "--no-sync")
    assert distance(outputs_of(class_of("gpt_oss").from_pretrained(tmp_path / "f")), exact) < 0.03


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
