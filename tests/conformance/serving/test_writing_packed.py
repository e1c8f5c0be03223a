"""Folders that we quantize, in their real readers and beside the peers' own rounding."""

import functools
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np  # before mlx, which otherwise loads a libstdc++ that is too old for torch
import pytest
import torch
import transformers
from safetensors.torch import load_file

from support import real, run, safetensors_file
from support.serving_folder import (
    CASES,
    COMPRESSED,
    decode,
    distance,
    floats,
    quantize,
    unstacked,
    write_model,
)

CT = "compressed-tensors"
IDS = [1, 40, 7, 7, 23, 64, 11, 5]
NOT_IN_EXPERTS = ["FP8_BLOCK", "W8A8", "W4A16_ASYM", "NVFP4A16"]  # for transformers


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    @functools.cache
    def model(kind):
        if kind == "smol":
            return real.fetch(real.SMOLLM2)
        folder = tmp_path_factory.mktemp(kind)
        write_model(folder, kind, ff=128, experts=2)
        return folder

    return model


def logits_of(model):
    with torch.no_grad():
        return model(torch.tensor([IDS])).logits[0].float().numpy()


def expected_logits(original, weights):
    """Of the float model, in float32, with these weights in place of its own."""
    config = transformers.AutoConfig.from_pretrained(original)
    state = load_file(original / "model.safetensors")
    assert set(weights) <= set(state)
    state |= {name: torch.from_numpy(np.float32(array)) for name, array in weights.items()}
    model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    return logits_of(model_class.from_pretrained(None, config=config, state_dict=state, dtype=torch.float32))


def load(folder, **options):
    model, problems = transformers.AutoModelForCausalLM.from_pretrained(
        folder, device_map="cpu", output_loading_info=True, **options
    )
    assert not problems["missing_keys"]
    assert not problems["mismatched_keys"]
    assert all(key.endswith(".g_idx") for key in problems["unexpected_keys"])
    return model


def in_compressed_tensors(folder, modules):
    """Each reader gives the logits, and the weights of these modules."""
    from compressed_tensors.quantization import disable_quantization

    model = load(folder)
    assert np.isfinite(logits_of(model)).all()  # it decodes the weights in its first run
    # The noise of BF16 and of rounded activations would hide much.
    logits = logits_of(torch.nn.Module.float(model.apply(disable_quantization)))

    def weight(module):
        block, _, rest = module.replace("block_sparse_moe", "mlp").partition(".experts.")
        if not rest:
            return model.get_submodule(module).weight
        experts, (number, part) = model.get_submodule(f"{block}.experts"), rest.split(".")
        gate, up = experts.gate_up_proj[int(number)].chunk(2)
        return {"gate_proj": gate, "w1": gate, "up_proj": up, "w3": up}.get(
            part, experts.down_proj[int(number)]
        )

    return logits, [weight(module).detach().float().numpy() for module in modules]


def _in_auto_round(folder, modules):
    torch.set_num_threads(1)
    config = transformers.AutoConfig.from_pretrained(folder)
    config.transformers_weights = None
    model = load(
        folder,
        config=config,
        dtype=torch.float32,
        quantization_config=transformers.AutoRoundConfig(backend="torch"),
    )
    layers = map(model.get_submodule, modules)
    weights = [layer(torch.eye(layer.infeatures, dtype=model.dtype)).T for layer in layers]
    return logits_of(model), [weight.detach().float().numpy() for weight in weights]


def in_auto_round(folder, modules):
    """In a process of its own, as it changes transformers' experts for good."""
    importlib.import_module("auto_round.inference.convert_model")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_in_auto_round, folder, modules).result()


def in_mlx(folder, modules):
    import mlx.core as mx
    from mlx_lm.utils import load_model

    model, _ = load_model(folder)
    model.set_dtype(mx.float32)
    layers = map(dict(model.named_modules()).get, modules)
    weights = [mx.dequantize(x.weight, x.scales, x.biases, x.group_size, x.bits) for x in layers]
    return np.array(model(mx.array([IDS]))[0]), list(map(np.array, weights))


# With how far each may be from exact weights, as a share of a row's largest, and from exact logits.
READERS = {
    CT: (in_compressed_tensors, 2**-8, 0.02),  # it rounds the weights to BF16
    "gptq": (in_auto_round, 2**-10, 0.01),  # to F16
    "awq": (in_mlx, 2**-10, 0.01),  # it turns zero points into F16 biases
    "mlx": (in_mlx, 1e-6, 0.001),
}


def check(original, out, layout, scheme, *flags):
    quantize(original, out, layout, scheme, *flags)
    ours = decode(out)
    reader, weight_tolerance, logit_tolerance = READERS[layout]
    names = list(ours)[:: 1 + len(ours) // 25]
    logits, weights = reader(out, [name.removesuffix(".weight") for name in names])
    for name, theirs in zip(names, weights, strict=True):
        assert np.all(
            abs(theirs - ours[name]) <= weight_tolerance * abs(ours[name]).max(-1, keepdims=True)
        ), name
    own_names = (("w1", "w3", "w2"),) if any("block_sparse_moe" in name for name in ours) else ()
    difference = distance(logits, expected_logits(original, unstacked(ours, *own_names)))
    print(f"{layout} {scheme}: the logits differ by {difference:.2%}")
    assert difference < logit_tolerance


@pytest.mark.parametrize(("layout", "scheme"), CASES)
def test_every_scheme_loads(tmp_path, models, layout, scheme):
    check(models("llama"), tmp_path, layout, scheme)


@pytest.mark.parametrize(
    ("kind", "layout", "scheme"),
    [
        *(("qwen3_moe", *case) for case in CASES if case[1] not in NOT_IN_EXPERTS and case[0] != "awq"),
        ("mixtral", CT, "W4A16"),
        ("mixtral", "mlx", "W4A16"),
    ],
)
def test_a_mixture_of_experts_loads(tmp_path, models, kind, layout, scheme):
    check(models(kind), tmp_path, layout, scheme)


@pytest.mark.parametrize(
    ("layout", "kind", "pattern"),
    [
        *((layout, "llama", r"1\.self_attn\.v_proj") for layout in READERS),
        *((layout, "qwen3_moe", r"0\.mlp\.experts") for layout in ("gptq", "mlx")),
    ],
)
def test_excluded_layers_load_as_floats(tmp_path, models, layout, kind, pattern):
    check(models(kind), tmp_path, layout, "W4A16", "--exclude", pattern, "--max-shard-size", "200KB")


@pytest.mark.parametrize("scheme", NOT_IN_EXPERTS)
def test_experts_that_transformers_cannot_load_suit_the_librarys_decoder(tmp_path, models, scheme):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationConfig

    quantize(models("qwen3_moe"), tmp_path, CT, scheme, "--allow-mismatch")
    config = QuantizationConfig(**transformers.AutoConfig.from_pretrained(tmp_path).quantization_config)
    compressor, stored = (
        BaseCompressor.get_value_from_registry(config.format),
        load_file(tmp_path / "model.safetensors"),
    )
    for name, ours in decode(tmp_path).items():
        parts = {key.rpartition(".")[2]: tensor for key, tensor in stored.items() if key.startswith(name)}
        theirs = compressor.decompress(parts, config.config_groups["group_0"])["weight"]
        np.testing.assert_allclose(theirs.float(), ours, rtol=2**-8, err_msg=name)


def test_awq_experts_suit_auto_rounds_decoder(tmp_path, models):
    from auto_round.export.export_to_awq.utils import dequantize_gemm

    quantize(models("qwen3_moe"), tmp_path, "awq", "W4A16")
    stored = load_file(tmp_path / "model.safetensors")
    for name, ours in decode(tmp_path).items():
        parts = (stored[name.removesuffix("weight") + part] for part in ("qweight", "qzeros", "scales"))
        np.testing.assert_allclose(dequantize_gemm(*parts, 4, 128).T.float(), ours, rtol=2**-11, err_msg=name)


@pytest.mark.parametrize(
    ("layout", "scheme"),
    [
        pytest.param(*case, marks=() if case[1] == "W4A16" else pytest.mark.thorough)
        for case in CASES
        if case[1] != "FP8_BLOCK"  # its width is 576
    ],
)
def test_a_real_model_loads(tmp_path, models, layout, scheme):
    check(models("smol"), tmp_path, layout, scheme)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """One block of the real model, cut to widths that every scheme takes."""
    source = safetensors_file.read(real.fetch(real.SMOLLM2))
    block = {
        name: floats(tensor)[:384, :512]
        for name, tensor in source.items()
        if ".layers.11." in name and "_proj" in name
    }
    block = {name: array[: len(array) // 128 * 128] for name, array in block.items()}
    folder = tmp_path_factory.mktemp("sample")
    return folder, write_model(folder, layers=0, change=lambda arrays: arrays.update(block))


def assert_no_more_error(label, ours, theirs, exact):
    ratios = [
        (distance(ours[name], exact[name]) / distance(theirs[name], exact[name])) ** 2 for name in theirs
    ]
    print(f"{label}: {np.mean(ratios):.3f} of the peer's squared error, and at most {max(ratios):.3f}")
    assert len(ratios) == 7
    assert max(ratios) <= 1


@pytest.mark.parametrize("scheme", COMPRESSED)
def test_no_more_error_than_llm_compressor(tmp_path, sample, scheme):
    from llmcompressor import model_free_ptq

    folder, exact = sample
    model_free_ptq(
        folder, tmp_path / "peer", scheme=scheme, ignore=["lm_head", "re:.*embed_tokens"], device="cpu"
    )
    theirs = decode(tmp_path / "peer")
    for layout in [CT, *{"W4A16": ["gptq"], "W8A16": ["gptq"], "W4A16_ASYM": ["awq"]}.get(scheme, [])]:
        quantize(folder, tmp_path / layout, layout, "W4A16" if layout == "awq" else scheme)
        assert_no_more_error(f"{layout} {scheme}", decode(tmp_path / layout), theirs, exact)


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_no_more_error_than_mlx(tmp_path, sample, bits):
    import mlx.core as mx

    folder, exact = sample
    theirs = {}
    for name in filter(lambda name: "_proj" in name, exact):
        codes, *rest = mx.quantize(mx.array(exact[name]).astype(mx.bfloat16), 64, bits)
        theirs[name] = np.array(mx.dequantize(codes, *(part.astype(mx.float32) for part in rest), 64, bits))
    quantize(folder, tmp_path, "mlx", f"W{bits}A16")
    assert_no_more_error(f"mlx W{bits}A16", decode(tmp_path), theirs, exact)


@pytest.mark.parametrize(("layout", "scheme"), CASES)
def test_our_own_reader_agrees(tmp_path, models, layout, scheme):
    quantize(models("llama"), tmp_path / "q", layout, scheme)
    run("convert", tmp_path / "q", tmp_path / "f32.safetensors", "--dtype", "f32", "--no-sync")
    read = safetensors_file.read(tmp_path / "f32.safetensors")
    for name, values in decode(tmp_path / "q").items():
        np.testing.assert_allclose(read[name], values, rtol=1e-6, atol=1e-8, err_msg=name)
