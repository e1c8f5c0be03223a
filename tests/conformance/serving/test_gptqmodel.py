"""GPTQModel as the reader of our GPTQ and AWQ folders, and as the writer of those that we read.

Its backends are named, as it would otherwise compile kernels."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support import run
from support.hf_folder import write_tokenizer
from support.serving_folder import decode, distance, quantize, settings_of, write_model
from support.serving_models import class_of, drop_prefix, outputs_of, save

BACKENDS = {"gptq": "torch", "awq": "torch_awq"}


def _prepare(folder):
    os.environ |= {"TORCHDYNAMO_DISABLE": "1", "GPTQMODEL_CPU_WORKERS": "2"}  # it fails with one
    os.chdir(folder)  # it leaves logs there
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    """Calls a function in another process: GPTQModel starts threads, and changes transformers for good."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _prepare, [tmp_path_factory.mktemp("logs")]) as pool:
        yield lambda *call: pool.submit(*call).result()


def _load(folder, layout):
    from gptqmodel import GPTQModel

    return GPTQModel.load(str(folder), device="cpu", backend=BACKENDS[layout], dtype=torch.float16).model


def _in_gptqmodel(folder, layout):
    """The logits, and what each quantized layer multiplies by."""
    from gptqmodel.nn_modules.qlinear import BaseQuantLinear

    model, weights = _load(folder, layout), {}
    logits = outputs_of(model)
    for name, layer in model.named_modules():
        if isinstance(layer, BaseQuantLinear):
            layer.bias = None
            weights[f"{name}.weight"] = layer(torch.eye(layer.in_features).half()).T.float().detach().numpy()
    return logits, weights


def _in_transformers(kind, folder, layout):
    config = transformers.AutoConfig.from_pretrained(folder)
    config.quantization_config["backend"] = BACKENDS[layout]
    config.transformers_weights = None
    model, problems = class_of(kind).from_pretrained(
        folder, config=config, device_map="cpu", dtype=torch.float16, output_loading_info=True
    )
    return outputs_of(model), problems["missing_keys"]


def as_floats(folder):
    out = folder.with_name(f"{folder.name}-floats")
    run("convert", folder, f"{out}/", "--dtype", "f32", "--no-sync")
    return out


def logits_as_floats(kind, folder):
    return outputs_of(class_of(kind).from_pretrained(as_floats(folder)))


@pytest.mark.parametrize(
    ("kind", "layout"), [("gpt_oss", "gptq"), ("gpt_oss", "awq"), ("mellum", "gptq"), ("openai-gpt", "gptq")]
)
def test_transformers_loads_what_it_is_not_stopped_from(tmp_path, apart, kind, layout):
    save(tmp_path / "m", kind)
    quantize(tmp_path / "m", tmp_path / "q", layout, "W4A16")
    assert "transformers_weights" not in (tmp_path / "q/config.json").read_text()
    logits, missing = apart(_in_transformers, kind, tmp_path / "q", layout)
    assert not missing
    assert distance(logits, logits_as_floats(kind, tmp_path / "q")) < 0.01


@pytest.mark.parametrize(("kind", "layout"), [("granitemoe", "gptq"), ("llama4", "awq")])
def test_transformers_has_to_be_stopped(tmp_path, apart, kind, layout):
    save(tmp_path / "m", kind)
    quantize(tmp_path / "m", tmp_path / "q", layout, "W4A16")
    assert "random weights" in (tmp_path / "q/config.json").read_text()
    assert apart(_in_transformers, kind, tmp_path / "q", layout)[1]


@pytest.mark.parametrize("layout", BACKENDS)
@pytest.mark.parametrize("kind", ["qwen3_moe", "qwen3_5_moe_text", "llama4", "gpt2"])
def test_gptqmodel_loads_our_folders(tmp_path, apart, kind, layout):
    save(tmp_path / "m", kind)
    if kind == "gpt2":
        drop_prefix(tmp_path / "m")
    quantize(tmp_path / "m", tmp_path / "q", layout, "W4A16")
    logits, theirs = apart(_in_gptqmodel, tmp_path / "q", layout)
    ours = decode(tmp_path / "q")
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        np.testing.assert_allclose(theirs[name], values, rtol=2**-9, atol=1e-6, err_msg=name)
    assert distance(logits, logits_as_floats(kind, tmp_path / "q")) < 0.01


def _write(model, out, settings):
    from gptqmodel import GPTQModel, QuantizeConfig

    config = QuantizeConfig(
        group_size=32, device="cpu", pack_impl="original", offload_to_disk=False, **settings
    )
    quantizer = GPTQModel.load(str(model), config, dtype=torch.float16)
    ids = torch.randint(72, (4, 64), generator=torch.Generator().manual_seed(0))
    samples = [{"input_ids": row.tolist(), "attention_mask": [1] * len(row)} for row in ids]
    quantizer.quantize(samples, backend="torch")
    quantizer.save(str(out))


@pytest.mark.parametrize(("version", "bits"), [("gptq_v2", 4), ("gptq", 4), ("gptq_v2", 3)])
def test_both_versions_with_groups_in_any_order(tmp_path, apart, version, bits):
    def with_zero_points_of_0(arrays):  # which the first version has no room for
        arrays["model.layers.0.mlp.up_proj.weight"][::3] = abs(
            arrays["model.layers.0.mlp.up_proj.weight"][::3]
        )

    write_model(tmp_path / "m", width=64, ff=96, layers=1, change=with_zero_points_of_0)
    write_tokenizer(tmp_path / "m", added_tokens=[])
    settings = {"format": version, "bits": bits, "sym": False, "desc_act": True, "act_group_aware": False}
    apart(_write, tmp_path / "m", tmp_path / "q", settings)
    assert settings_of(tmp_path / "q")["checkpoint_format"] == version
    groups = load_file(tmp_path / "q/model.safetensors")["model.layers.0.mlp.down_proj.g_idx"]
    assert (groups.diff() < 0).any()
    _, theirs = apart(_in_gptqmodel, tmp_path / "q", "gptq")
    ours = load_file(as_floats(tmp_path / "q") / "model.safetensors")
    assert len(theirs) == 7
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=2**-9, atol=1e-6, err_msg=name)


def test_the_experts_of_gpt_oss_are_joined_as_it_cut_them(tmp_path, apart):
    """Only the weights can be held against the original's, as it loses some of the biases."""
    save(tmp_path / "m", "gpt_oss")
    apart(_write, tmp_path / "m", tmp_path / "q", {"bits": 8})
    stored = load_file(tmp_path / "q/model.safetensors")
    assert "model.layers.0.mlp.experts.1.up_proj.qweight" in stored
    save_file({k: v for k, v in stored.items() if "_proj.bias" not in k}, tmp_path / "q/model.safetensors")
    ours, exact = (
        load_file(folder / "model.safetensors") for folder in (as_floats(tmp_path / "q"), tmp_path / "m")
    )
    for name in "model.layers.1.mlp.experts.gate_up_proj", "model.layers.1.mlp.experts.down_proj":
        assert distance(ours[name].numpy(), exact[name].numpy()) < 0.02
