"""Packed checkpoints, written with numpy. tests/conformance/serving has those of their own libraries."""

import numpy as np
import pytest

from support import assert_fails, hf_folder, inspect, run, safetensors_file

GROUP = 32
DOWN = "model.layers.0.mlp.down_proj"


def words(codes, bits):
    """Each row as a bit stream."""
    stream = np.unpackbits(codes.astype("u1")[..., None], axis=-1, count=bits, bitorder="little")
    return np.ascontiguousarray(np.packbits(stream.reshape(len(codes), -1), axis=-1, bitorder="little")).view(
        "<i4"
    )


def pack(name, shape, settings):
    """The tensors of one layer with random codes, and the weight that they mean."""
    (n, k), bits, random = shape, settings["bits"], np.random.default_rng(len(name))
    codes, scales = random.integers(0, 2**bits, (k, n)), random.normal(0, 0.01, (k // GROUP, n)).astype("f2")
    zeros = (
        np.full(scales.shape, 2 ** (bits - 1))
        if settings.get("sym")
        else random.integers(bits == 3, 2**bits, scales.shape)
    )
    groups = random.permutation(k) // GROUP if settings.get("desc_act") else np.arange(k) // GROUP
    weight = ((codes - zeros[groups]) * scales[groups].astype("f4")).T.astype("f4")
    if settings["quant_method"] == "awq":
        order = np.arange(n).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
        parts = {"qweight": words(codes[:, order], 4), "qzeros": words(zeros[:, order], 4)}
    else:
        parts = {
            "qweight": words(codes.T, bits).T.copy(),
            "qzeros": words(zeros, bits),
            "g_idx": groups.astype("i4"),
        }
        if settings.get("checkpoint_format") != "gptq_v2":
            ones = words(np.ones_like(zeros), bits)
            parts["qzeros"] = words(zeros - 1, bits) if bits == 3 else parts["qzeros"] - ones
    return {f"{name}.{part}": tensor for part, tensor in (parts | {"scales": scales}).items()}, weight


def write_packed(folder, **settings):
    """A Llama whose MLPs are packed. Returns its real weights."""
    settings = {"quant_method": "gptq", "bits": 4, "group_size": GROUP} | settings
    real = hf_folder.write_llama(folder, eos_token_id=4, intermediate_size=96, quantization_config=settings)
    hf_folder.write_tokenizer(folder)
    stored = dict(real)
    for name in [name for name in real if ".mlp." in name]:
        del stored[name]
        parts, real[name] = pack(
            name.removesuffix(".weight"), (32, 96) if "down" in name else (96, 32), settings
        )
        stored |= parts
    hf_folder.write_weights(folder, stored)
    return real


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "packed"


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("settings", [{}, {"checkpoint_format": "gptq_v2"}, {"desc_act": True}])
def test_gptq_decodes_exactly(folder, tmp_path, bits, settings):
    real = write_packed(folder, bits=bits, **settings)
    (folder / "quantize_config.json").write_text("{}")
    run("convert", folder, f"{tmp_path}/out/", "--dtype", "f32")
    np.testing.assert_equal(safetensors_file.read(tmp_path / "out/model.safetensors"), real)
    assert not (tmp_path / "out/quantize_config.json").exists()
    run("compare", folder, tmp_path / "out")


@pytest.mark.parametrize("settings", [{"quant_method": "awq"}, {"bits": 3, "desc_act": True}])
def test_tiles_may_cut_rows_and_words(tmp_path, settings):
    settings = {"quant_method": "gptq", "bits": 4} | settings
    parts, weight = pack("a", (1120, 1056), settings)
    hf_folder.write_json(tmp_path / "config.json", {"quantization_config": settings})
    hf_folder.write_weights(tmp_path, parts)
    run("convert", tmp_path / "model.safetensors", tmp_path / "out/a.npz", "--dtype", "f32")
    np.testing.assert_equal(np.load(tmp_path / "out/a.npz")["a.weight"], weight)


@pytest.mark.parametrize(
    ("settings", "holder"),
    [
        ({"sym": True}, "Q4_0"),
        ({"sym": True, "dynamic": {"-:.*router": {}}}, "Q4_0"),
        ({"sym": True, "dynamic": {"+:.*down_proj": {"sym": False}}}, "Q5_0"),
        ({"bits": 3}, "Q4_0"),
        ({"quant_method": "awq"}, "Q5_0"),
        ({"bits": 8, "sym": True}, "Q8_0"),
    ],
)
def test_gguf_takes_the_same_codes(folder, tmp_path, settings, holder):
    write_packed(folder, **settings)
    out = tmp_path / "m.gguf"

    def type_after(*words):
        run("quantize", folder, out, *words)
        return next(t["type"] for t in inspect(out)["tensors"] if t["name"] == "blk.0.ffn_down.weight")

    assert type_after("COPY") == holder
    run("compare", folder, out)
    assert type_after("Q4_1") == holder
    assert type_after("Q4_1", "--allow-requantize") == "Q4_1"
    assert type_after("F32") == "F32"


def test_other_codes_need_leave_to_be_rounded_again(folder, tmp_path):
    write_packed(folder, desc_act=True)
    assert_fails(
        "quantize", folder, tmp_path / "m.gguf", "Q8_0", says="--allow-requantize", untouched=tmp_path
    )
    run("quantize", folder, tmp_path / "m.gguf", "Q8_0", "--allow-requantize")
    run("quantize", folder, tmp_path / "m.gguf", "F16")


def test_inspect_decodes_when_asked(folder):
    real = write_packed(folder)
    assert "--decode" in run("inspect", folder).stderr
    listed = {tensor["name"]: tensor for tensor in inspect(folder, "--decode", "--stats")["tensors"]}
    assert listed.keys() == real.keys()
    assert listed[f"{DOWN}.weight"]["std"] == pytest.approx(real[f"{DOWN}.weight"].std())


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"checkpoint_format": "marlin"}, "marlin"),
        ({"pack_dtype": "int16"}, "int16"),
        ({"bits": 5}, "5-bit"),
        ({"quant_method": "awq", "version": "gemv"}, "gemv"),
        ({"quant_method": "eetq"}, "eetq"),
    ],
)
def test_other_layouts_are_refused_by_name(folder, tmp_path, settings, says):
    write_packed(folder, **settings)
    assert_fails("convert", folder, f"{tmp_path}/out/", "--dtype", "f16", says=says, untouched=tmp_path)


@pytest.mark.parametrize(
    ("part", "change", "says"),
    [
        ("scales", lambda scales: None, "missing"),
        ("scales", lambda scales: scales[:2], "do not fit"),
        ("qzeros", lambda zeros: zeros[:2], "do not fit"),
        ("g_idx", lambda groups: groups + 1, "a group that the scales lack"),
        ("g_idx", lambda groups: groups[1:], "one number for each input"),
    ],
)
def test_damaged_layers(folder, tmp_path, part, change, says):
    write_packed(folder)
    stored = safetensors_file.read((folder / "model.safetensors").rename(tmp_path / "whole"))
    stored[f"{DOWN}.{part}"] = change(stored[f"{DOWN}.{part}"])
    hf_folder.write_weights(folder, {name: tensor for name, tensor in stored.items() if tensor is not None})
    assert_fails(
        "convert", folder, tmp_path / "m.npz", "--dtype", "f32", says=[DOWN, says], untouched=tmp_path
    )


def add_tensors(folder, tensors):
    stored = safetensors_file.read((folder / "model.safetensors").rename(folder.parent / "whole"))
    hf_folder.write_weights(folder, stored | tensors)


def test_biases_of_zeros_are_autogptqs_own(folder, tmp_path):
    real = write_packed(folder, sym=True)
    biases = {
        name.replace("weight", "bias"): np.zeros(len(real[name]), "f2") for name in real if ".mlp." in name
    }
    add_tensors(folder, biases)
    run("quantize", folder, tmp_path / "m.gguf", "Q4_0")
    add_tensors(folder, {f"{DOWN}.bias": np.eye(32, dtype="f2")[-1]})
    assert {tensor["name"] for tensor in inspect(folder, "--decode")["tensors"]} == {*real, f"{DOWN}.bias"}


def test_scaled_activations_are_refused(folder, tmp_path):
    write_packed(folder, quant_method="awq")
    add_tensors(folder, {"model.layers.0.mlp.act.scales": np.full(96, 2, "f2")})
    assert_fails(
        "convert", folder, f"{tmp_path}/out/", "--dtype", "f16", says="act.scales", untouched=tmp_path
    )


def comfy_note(text):
    return np.frombuffer(f'{{"format": "{text}"}}'.encode(), "u1")


TWOS = safetensors_file.Raw("F8_E4M3", np.full((2, 16), 0x40, "u1"))
THREE = np.array(3, "f4")


@pytest.mark.parametrize(
    "parts",
    [
        {
            "a.scale_weight": THREE,
            "a.scale_input": THREE,
            "scaled_fp8": safetensors_file.Raw("F8_E4M3", np.zeros(2, "u1")),
        },
        {"a.weight_scale": THREE, "a.input_scale": THREE, "a.comfy_quant": comfy_note("float8_e4m3fn")},
    ],
)
def test_fp8_in_both_of_comfyuis_layouts(tmp_path, parts):
    source = safetensors_file.write(tmp_path / "in.safetensors", {"a.weight": TWOS} | parts)
    run("convert", source, tmp_path / "out.safetensors", "--dtype", "f32")
    np.testing.assert_equal(
        safetensors_file.read(tmp_path / "out.safetensors"), {"a.weight": np.full((2, 16), 6)}
    )
    run("compare", source, tmp_path / "out.safetensors")


def test_comfyuis_nvfp4_is_refused(tmp_path):
    parts = {"a.weight": np.zeros((2, 128), "u1"), "a.weight_scale": TWOS, "a.weight_scale_2": THREE}
    source = safetensors_file.write(
        tmp_path / "in.safetensors", parts | {"a.comfy_quant": comfy_note("nvfp4")}
    )
    assert_fails(
        "convert", source, tmp_path / "out.safetensors", "--dtype", "f32", says="NVFP4", untouched=tmp_path
    )
