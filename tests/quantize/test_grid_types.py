"""IQ1 to IQ3, Q1_0 and NVFP4 in every command, and the matrices that must stay in float."""

import json

import numpy as np
import pytest

from support import assert_fails, gguf_file, run, safetensors_file, statistics_file
from support.llama_variants import edit, importance_for, types_of, write_imatrix
from support.synthetic import llama_gguf, weights

UP = "blk.0.ffn_up.weight"

# The least signal-to-noise ratio in dB, for these heavy-tailed weights and uneven importance.
SNR = {
    "Q1_0": 3.8, "IQ1_S": 5.5, "IQ1_M": 6.2, "IQ2_XXS": 7.8, "IQ2_XS": 8.9, "IQ2_S": 10.3,
    "IQ3_XXS": 13, "IQ3_S": 15.3, "NVFP4": 19,
}  # fmt: skip


@pytest.fixture
def model(tmp_path):
    return llama_gguf(tmp_path / "f16.gguf", layers=1, hidden=256)


def quantize(model, *arguments, name="out.gguf", **options):
    run("quantize", model, model.parent / name, *arguments, "--no-sync", **options)
    return model.parent / name


@pytest.mark.parametrize("kind", SNR)
def test_every_command_reads_what_quantize_writes(tmp_path, model, kind):
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", importance_for(model))
    arguments = ["Q8_0", "--tensor-type", f"ffn_up={kind}", "--imatrix", imatrix]
    out = quantize(model, *arguments)
    assert types_of(out)[UP] == kind
    portable = quantize(model, *arguments, 1, name="c.gguf", env={"TENSORPRESS_CPU": "c"})
    assert portable.read_bytes() == out.read_bytes()

    run("convert", out, tmp_path / "values.safetensors", "--dtype", "F32", "--no-sync")
    values = safetensors_file.read(tmp_path / "values.safetensors")[UP]
    exact = gguf_file.read(model).tensors[UP].array().astype(np.float64)
    snr = 10 * np.log10(np.sum(exact**2) / np.sum((values - exact) ** 2))
    assert snr > SNR[kind]

    compared = json.loads(run("compare", model, out, "--json", status=1).stdout)["tensors"]
    assert next(tensor["snr_db"] for tensor in compared if tensor["name"] == UP) == pytest.approx(snr)
    listed = json.loads(run("inspect", out, "--stats", "--json").stdout)["tensors"]
    assert next(tensor["max"] for tensor in listed if tensor["name"] == UP) == pytest.approx(values.max())
    widened = quantize(out, "F32", "--allow-requantize", name="f32.gguf")
    np.testing.assert_array_equal(gguf_file.read(widened).tensors[UP].array(), values)


@pytest.mark.parametrize("kind", ["NVFP4", "Q8_0"])
def test_a_scale_beside_a_weight_multiplies_it(tmp_path, kind):
    exact, stored = {}, {"blk.0.ffn_up.input_scale": np.float32([7])}
    for name, shape in ("blk.0.ffn_down_exps", (2, 4, 256)), ("blk.0.ffn_up", (4, 256)):
        weight = exact[f"{name}.weight"] = weights(name, shape, "f4")
        scale = np.abs(weight).max(axis=(-2, -1), keepdims=True) / 2688
        stored |= {f"{name}.weight": weight / scale, f"{name}.scale": scale.ravel()}
    keys = {"general.architecture": "llama"}
    scaled = quantize(gguf_file.write(tmp_path / "wide.gguf", keys, stored), kind)
    assert types_of(scaled).keys() == stored.keys()

    original = gguf_file.write(tmp_path / "original.gguf", keys, exact)
    assert json.loads(run("compare", original, scaled, "--json", status=1).stdout)["snr_db"] > 18
    listed = json.loads(run("inspect", scaled, "--decode", "--stats", "--json").stdout)["tensors"]
    assert [tensor["max"] for tensor in listed] == pytest.approx([w.max() for w in exact.values()], rel=0.2)
    for flags in (), ("--dtype", "f32"):
        run("convert", scaled, tmp_path / "values.safetensors", *flags, "--no-sync")
        values = safetensors_file.read(tmp_path / "values.safetensors")
        assert values.keys() == exact.keys()
        assert all(np.std(values[name] - exact[name]) < 0.12 * np.std(exact[name]) for name in exact)


def test_bare_tensors_come_back_as_they_were(tmp_path):
    tensors = {"head.weight": weights("head", (4, 32), "f4"), "head.scale": np.float32([30])}
    model = gguf_file.write(tmp_path / "m.gguf", {}, tensors)
    for flags in (), ("--dtype", "f32"):
        run("convert", model, tmp_path / "back.safetensors", *flags, "--no-sync")
        np.testing.assert_equal(dict(safetensors_file.read(tmp_path / "back.safetensors")), tensors)


def test_the_learnt_scales_of_gemma_4_stay_apart(tmp_path):
    tensors = {
        "blk.0.ffn_down_exps.weight": weights("down", (2, 4, 256), "f4"),
        "blk.0.ffn_down_exps.scale": np.float32([2, 3]),
        "blk.0.ffn_gate_inp.weight": weights("router", (2, 256), "f4"),
        "blk.0.ffn_gate_inp.scale": weights("scale", (256,), "f4"),
    }
    model = gguf_file.write(tmp_path / "m.gguf", {"general.architecture": "gemma4"}, tensors)
    run("convert", model, tmp_path / "values.safetensors", "--dtype", "f32", "--no-sync")
    np.testing.assert_equal(dict(safetensors_file.read(tmp_path / "values.safetensors")), tensors)


@pytest.mark.parametrize("kind", ["IQ1_S", "IQ2_XS", "IQ3_S"])
@pytest.mark.parametrize("has_covariances", [False, True])
def test_weights_near_the_least_scale_of_f16(tmp_path, kind, has_covariances):
    def snr(deviation):
        exact = np.random.default_rng(0).normal(0, deviation, (16, 256)).astype("f4")
        model = gguf_file.write(tmp_path / "m.gguf", {"general.architecture": "llama"}, {UP: exact})
        matrix = tmp_path / "statistics.gguf"
        statistics_file.write(
            matrix, {UP: np.eye(256, dtype="f4")[None]}, diagonal=[] if has_covariances else [UP]
        )
        out = quantize(model, kind, "--pure", "--imatrix", matrix)
        return json.loads(run("compare", model, out, "--json", status=1).stdout)["snr_db"]

    assert snr(1e-12) == 0  # zeros, and nothing larger than they were
    assert snr(1e-5) > snr(1) - 0.7


def test_q1_0_warns_of_weights_that_are_not_binary(tmp_path):
    values = weights(UP, (8, 256), "f4")
    for tensor, is_binary in (values, False), (np.sign(values) / 8, True):
        model = gguf_file.write(tmp_path / "m.gguf", {"general.architecture": "llama"}, {UP: tensor})
        result = run("quantize", model, tmp_path / "out.gguf", "Q1_0", "--no-sync")
        assert ("is not binary" in result.stderr) != is_binary


def test_a_missing_entry_is_refused_and_a_dry_run_only_warns(tmp_path, model):
    entries = importance_for(model)
    del entries[UP]
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", entries)
    result = run("quantize", model, tmp_path / "out.gguf", "IQ2_M", "--imatrix", imatrix, status=1)
    assert UP in result.stderr.splitlines()[-1] and "--tensor-type" in result.stderr
    assert not (tmp_path / "out.gguf").exists()
    assert (
        types_of(quantize(model, "IQ2_M", "--imatrix", imatrix, "--tensor-type", "ffn_up=iq3_s"))[UP]
        == "IQ3_S"
    )
    planned = run("quantize", model, "IQ1_S", "--dry-run")
    assert "IQ1_S" in planned.stdout and planned.stderr.count("will need an importance matrix") == 1


@pytest.mark.parametrize(("kind", "value"), [("NVFP4", 4000), ("IQ3_S", 1e9), ("Q1_0", 1e9)])
def test_a_weight_beyond_the_type_is_refused(tmp_path, model, kind, value):
    def spoil(_, tensors):
        tensors[UP] = tensors[UP].array().astype(np.float32)
        tensors[UP][3, 7] = value

    says = [UP, f"too large for {kind}", "row 3, column 7"]
    assert_fails("quantize", edit(model, spoil), tmp_path / "out.gguf", kind, says=says, untouched=tmp_path)


@pytest.mark.parametrize("tied", [False, True])
def test_wide_presets_change_only_the_embedding_and_output(tmp_path, tied):
    model = llama_gguf(tmp_path / "f16.gguf", layers=1, hidden=256, tied=tied)
    flags = ["--token-embedding-type", "Q8_0", "--output-tensor-type", "Q8_0"]
    by_flags = quantize(model, "Q3_K_L", *flags, name="flags.gguf")
    assert quantize(model, "Q3_K_XL").read_bytes() == by_flags.read_bytes()
    assert types_of(quantize(model, "Q3_K_XL", "--token-embedding-type", "F16"))["token_embd.weight"] == "F16"


def test_only_what_is_plainly_a_linear_layer_is_rounded(tmp_path):
    linear = {"blk.0.ffn_up.3": (4, 256), "blk.0.new_proj": (4, 256), "blk.0.ffn_new_exps": (2, 4, 256)}
    others = {
        "blk.0.engram_gate": (4, 256),
        "blk.0.mixer.conv_proj": (2, 4, 256),
        "blk.0.ffn_gate_bias": (4, 256),
    }
    tensors = {
        f"{name}.weight": weights(name, shape, np.float32) for name, shape in (linear | others).items()
    }
    model = gguf_file.write(tmp_path / "new.gguf", {"general.architecture": "tomorrow"}, tensors)
    expected = {f"{name}.weight": "Q4_K" if name in linear else "F32" for name in linear | others}
    result = run("quantize", model, tmp_path / "out.gguf", "Q4_K_S", "--no-sync")
    assert types_of(tmp_path / "out.gguf") == expected
    assert "not known to be a linear layer's" in result.stdout
    assert types_of(quantize(model, "--target-bpw", 20))["blk.0.engram_gate.weight"] == "F32"
    assert (
        types_of(quantize(model, "Q4_K_S", "--tensor-type", "engram=q8_0"))["blk.0.engram_gate.weight"]
        == "Q8_0"
    )
