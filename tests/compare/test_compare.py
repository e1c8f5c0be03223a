"""compare and inspect --stats, against numpy in double precision."""

import json
import os

import h5py
import numpy as np
import pytest

from support import assert_fails, command, gguf_file, inspect, onnx_file, run, safetensors_file
from support.checkpoint_files import put, torch_bytes
from support.checkpoint_files import tensor as view_of
from support.measure import measure
from support.synthetic import ONE_GIGABYTE, llama_gguf


def noise(*shape, seed=0, dtype="f4"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def compare(a, b, *options, status=1, **settings):
    result = json.loads(run("compare", a, b, "--json", *options, status=status, **settings).stdout)
    assert result["equal"] == (status == 0)
    return result


def by_name(result):
    return {tensor["name"]: tensor for tensor in result["tensors"]}


@pytest.fixture
def pair(tmp_path):
    def write(a, b):
        return [safetensors_file.write(tmp_path / f"{n}.safetensors", t) for n, t in (("a", a), ("b", b))]

    return write


def assert_figures(tensor, a, b):
    a, b = a.astype("f8").ravel(), b.astype("f8").ravel()
    error = np.abs(a - b)
    expected = {
        "max_abs": error.max(),
        "max_rel": (error[a != 0] / np.abs(a[a != 0])).max(),
        "rmse": np.sqrt(np.mean(error**2)),
        "snr_db": 10 * np.log10(np.sum(a**2) / np.sum(error**2)),
        "cosine": a @ b / np.linalg.norm(a) / np.linalg.norm(b),
        "changed": np.count_nonzero(error),
    }
    assert {key: tensor[key] for key in expected} == pytest.approx(expected, rel=1e-11, abs=0)
    assert np.ravel_multi_index(tensor["worst_index"], tensor["shape_b"]) == error.argmax()


def test_figures_match_numpy_whatever_the_threads_and_kernels(pair):
    a = {f"n{n}": noise(n, seed=n) for n in (1, 15, 16, 4097, 1_000_003)}
    b = {name: values.astype("f2") for name, values in a.items()}
    a |= {"huge": noise(99) * 1e30, "tiny": noise(99) * 1e-30, "f64": noise(7, 9, dtype="f8")}
    b |= {"huge": a["huge"] * 1.01, "tiny": a["tiny"] * 1.5, "f64": a["f64"].astype("f4")}
    a["integers"], b["integers"] = np.arange(2**30, 2**30 + 50, dtype="i4"), np.full(50, 2**30, "i8")
    files = pair(a, b)
    result = compare(*files)
    for name in a:
        assert_figures(by_name(result)[name], a[name], b[name])
    ratios = [tensor["snr_db"] for tensor in result["tensors"]]
    assert ratios == sorted(ratios)
    for threads, level in [(1, "c"), (5, "avx2")]:
        assert compare(*files, "--threads", threads, env={"TENSORPRESS_CPU": level}) == result


def test_there_is_no_total_without_the_tensors_that_cannot_be_decoded(tmp_path):
    def save(name, six_bits, value):
        header = {
            "six": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
            "w": {"dtype": "U8", "shape": [1], "data_offsets": [3, 4]},
        }
        text = json.dumps(header).encode()
        (tmp_path / name).write_bytes(len(text).to_bytes(8, "little") + text + six_bits + bytes([value]))
        return tmp_path / name

    a, b, c = (
        save("a.safetensors", b"abc", 100),
        save("b.safetensors", b"abc", 101),
        save("c.safetensors", b"abd", 101),
    )
    assert compare(a, b)["snr_db"] == pytest.approx(40)
    assert compare(a, c)["snr_db"] is None
    verdict = run("compare", a, c, status=1).stdout.splitlines()[-1]
    assert "1 could not be decoded" in verdict and "dB" not in verdict


def test_quantized_tensors_are_decoded(tmp_path):
    original, quantized = llama_gguf(tmp_path / "f16.gguf"), tmp_path / "q8.gguf"
    run("quantize", original, quantized, "Q8_0")
    name = "blk.1.ffn_up.weight"
    blocks = gguf_file.read(quantized).tensors[name].data.view([("scale", "f2"), ("q", "i1", 32)])
    decoded = blocks["scale"].astype("f4")[:, None] * blocks["q"]
    result = compare(original, quantized)
    assert_figures(by_name(result)[name], gguf_file.read(original).tensors[name].data.view("f2"), decoded)
    assert (by_name(result)[name]["type_a"], by_name(result)[name]["type_b"]) == ("F16", "Q8_0")
    assert {"key": "general.file_type", "change": "1 -> 7", "a": 1, "b": 7} in result["metadata"]
    compare(original, quantized, "--min-snr", 40, status=0)


def test_the_same_values_are_equal_in_any_format_and_type(tmp_path):
    tensors = {"w": noise(4, 8, dtype="f2"), "scalar": np.array(3, "f2"), "none": np.zeros((0, 3), "f2")}
    a = safetensors_file.write(tmp_path / "a.safetensors", tensors)
    np.savez(tmp_path / "b.npz", **{name: values.astype("f8") for name, values in tensors.items()})
    tensor = by_name(compare(a, tmp_path / "b.npz", status=0))["w"]
    assert (tensor["max_abs"], tensor["rmse"], tensor["cosine"]) == (0, 0, 1)
    compare(a, tmp_path / "b.npz", "--strict")
    assert run("compare", a, a, "--strict").stdout == "equal: 3 tensors with the same values\n"


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        (1, 1 + 2**-23, "f4"),
        (0, 1e-45, "f4"),
        (1, 1 + 2**-52, "f8"),
        (1e-300, 2e-300, "f8"),
        (1e300, -1e300, "f8"),
        (2**24, 2**24 + 1, "i4"),
        (2**63 - 1, 2**63 - 2, "i8"),
        (2**64 - 1, 2**64 - 2, "u8"),
        (1 + 1j, 1 + 2j, "c8"),
        (True, False, "?"),
    ],
)
def test_equality_is_exact(pair, a, b, dtype):
    files = pair({"t": np.array([a] * 32, dtype)}, {"t": np.array([a] * 31 + [b], dtype)})
    tensor = by_name(compare(*files))["t"]
    assert (tensor["changed"], tensor["worst_index"]) == (1, [31])
    if dtype[0] in "iu":
        assert f"{a} -> {b}" in run("compare", *files, status=1).stdout


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--atol 1", 0),
        ("--atol 0.999", 1),
        ("--rtol 0.125", 0),
        ("--rtol 0.124", 1),
        ("--rtol 0.0625 --atol 0.5", 0),
        ("--min-snr 20", 0),
        ("--min-snr 20.1", 1),
        ("--min-snr 20 --atol 0.5", 1),
    ],
)
def test_tolerances(pair, options, status):
    files = pair({"t": np.array([8, 6, 0.5], "f4")}, {"t": np.array([9, 6, 0.5], "f4")})
    compare(*files, *options.split(), status=status)


def test_the_overall_snr_leaves_unchanged_tensors_out(pair):
    steps = {"steps": np.array(10**6)}
    files = pair(steps | {"w": np.array([10.0])}, steps | {"w": np.array([11.0])})
    assert compare(*files)["snr_db"] == pytest.approx(20)


def test_nan_and_infinity(pair):
    odd = np.array([1, np.nan, np.inf, -np.inf] * 8, "f4")
    files = pair({"same": odd, "broken": np.ones(32, "f4")}, {"same": odd, "broken": odd})
    broken, same = compare(*files, "--atol", 1e30)["tensors"]
    assert [broken[key] for key in ("name", "nan_a", "nan_b", "inf_a", "inf_b")] == ["broken", 0, 8, 0, 16]
    assert (same["equal"], same["nan_a"], same["inf_b"]) == (True, 8, 16)
    compare(*files, "--min-snr", -100)
    assert "8 NaN in B" in run("compare", *files, status=1).stdout


def test_rearranged_tensors_are_named_as_such(pair):
    wide, square, kernel = noise(30, 50), noise(40, 40), noise(8, 3, 3, 4)
    a = {"wide": wide, "square": square, "kernel": kernel, "flat": wide, "other": wide, "longer": wide}
    b = {"wide": wide.T.astype("f2"), "square": square.T, "kernel": kernel.transpose(0, 3, 1, 2)}
    b |= {"flat": wide.ravel(), "other": noise(50, 30, seed=1), "longer": noise(31, 50)}
    files = pair(a, b)
    assert {name: tensor["relation"] for name, tensor in by_name(compare(*files)).items()} == {
        **dict.fromkeys(["wide", "square", "kernel"], "transposed"),
        **dict.fromkeys(["other", "longer"], "other_shape"),
        "flat": "reshaped",
    }
    assert "transposed: [30, 50] -> [50, 30]" in run("compare", *files, status=1).stdout


def test_missing_extra_and_renamed_tensors(pair):
    w = [noise(20, 30, seed=seed) for seed in range(5)]
    almost = w[3].copy()
    almost[0, 0] += 1
    a = {"old": w[0], "turned": w[1], "rounded": w[2], "edited": w[3]}
    b = {"new": w[0], "t": w[1].T, "r": w[2].astype("f2"), "e": almost, "extra": w[4]}
    files = pair(a, b)
    result = compare(*files)
    assert (sorted(result["only_in_a"]), sorted(result["only_in_b"])) == (sorted(a), sorted(b))
    renamed = {tensor["name"]: tensor["name_b"] for tensor in result["renamed"]}
    assert renamed == {"old": "new", "turned": "t", "rounded": "r"}
    assert "turned -> t, transposed" in run("compare", *files, status=1).stdout


def test_many_tensors_that_are_all_renamed_and_all_alike(pair):
    files = pair(*({f"{side}{i}": np.ones(2, "f4") for i in range(20_000)} for side in "ab"))
    assert "(20000 renamed)" in run("compare", *files, status=1).stdout


def test_a_recipe_pairs_tensors(pair, tmp_path):
    recipe = tmp_path / "recipe.json"
    recipe.write_text('{"rules": [{"a": "h.{i}.w: r c", "b": "layer.{i}.weight: c r"}]}')
    a, b = pair({"h.0.w": noise(3, 5)}, {"layer.0.weight": noise(3, 5).T})
    assert list(by_name(compare(a, b, "--recipe", recipe, status=0))) == ["layer.0.weight"]
    assert list(by_name(compare(b, a, "--recipe", recipe, "--reverse", status=0))) == ["h.0.w"]


def test_a_hugging_face_model_pairs_with_its_gguf(tmp_path):
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 1}
    config |= {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 32}
    config |= {"max_position_embeddings": 64, "rms_norm_eps": 1e-5}
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf" / "config.json").write_text(json.dumps(config))
    query, table = noise(32, 32), noise(32, 32, seed=1)
    tensors = {"model.embed_tokens.weight": table, "model.layers.0.self_attn.q_proj.weight": query}
    tensors |= {f"model.layers.0.self_attn.{name}_proj.weight": table for name in "kvo"}
    tensors |= {f"model.layers.0.mlp.{name}_proj.weight": table for name in ("gate", "up", "down")}
    norms = ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm")
    tensors |= {f"model.{name}.weight": table[0] for name in norms}
    safetensors_file.write(tmp_path / "hf" / "model.safetensors", tensors | {"lm_head.weight": table})
    interleaved = query.reshape(2, 2, 8, 32).swapaxes(1, 2).reshape(32, 32)
    theirs = {"token_embd.weight": table, "blk.0.attn_q.weight": interleaved}
    gguf = gguf_file.write(tmp_path / "m.gguf", {"general.architecture": "llama"}, theirs)
    for files in [(tmp_path / "hf", gguf), (gguf, tmp_path / "hf")]:
        assert {name: t["equal"] for name, t in by_name(compare(*files)).items()} == dict.fromkeys(
            theirs, True
        )
    assert not compare(tmp_path / "hf", gguf, "--raw")["tensors"]


def test_one_changed_value_in_a_gigabyte(tmp_path):
    a, b = (llama_gguf(tmp_path / name, **ONE_GIGABYTE, sparse=True) for name in ("a.gguf", "b.gguf"))
    with open(b, "r+b") as file:
        file.seek(-2 * (2048 * 1000 + 48), os.SEEK_END)
        file.write(np.float16(6e-8).tobytes())
    usage = measure(command("compare", a, b, "--json", "--threads", 2), status=1)
    worst, *others = json.loads(usage.stdout)["tensors"]
    assert (worst["name"], worst["changed"], worst["worst_index"]) == ("output.weight", 1, [30999, 2000])
    assert all(tensor["equal"] for tensor in others)
    assert usage.peak_mb < 256


def test_trouble_is_status_2(pair, tmp_path):
    a, b = pair({"t": noise(99)}, {"t": noise(99)})
    refusal = {"status": 2, "untouched": tmp_path}
    assert_fails("compare", a, tmp_path / "absent", says="absent", **refusal)
    assert_fails("compare", a, b, "--rtol", -1, says="negative", **refusal)
    assert_fails("compare", a, b, "--html", b, says="input", **refusal)
    b.write_bytes(b.read_bytes()[:-1])
    assert_fails("compare", a, b, "--html", tmp_path / "page.html", says=b, **refusal)


def test_statistics_match_numpy(tmp_path):
    odd = noise(5000)
    odd[[0, 7, 4500, 4501, 4999]] = np.nan, 0, np.inf, -np.inf, -0.0
    tensors = {"big": noise(700_001, dtype="f2"), "far": noise(999, dtype="f8") + 1e9, "odd": odd}
    tensors |= {"integers": np.arange(-5, 2**40, 2**33), "none": np.zeros(0, "f4")}
    model = safetensors_file.write(tmp_path / "m.safetensors", tensors)
    found = by_name(inspect(model, "--stats"))
    assert found.pop("none")["mean"] is None
    for name, tensor in found.items():
        values = tensors[name].astype("f8")
        finite = values[np.isfinite(values)]
        expected = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "std": finite.std()}
        expected |= {
            "zeros": np.sum(values == 0),
            "nan": np.isnan(values).sum(),
            "inf": np.isinf(values).sum(),
        }
        assert {key: tensor[key] for key in expected} == pytest.approx(expected, rel=1e-9)
    row = next(
        line for line in run("inspect", model, "--stats").stdout.splitlines() if line.startswith("odd")
    )
    assert row.split()[-3:] == ["2", "1", "2"]


def test_a_key_need_fit_only_one_side(tmp_path):
    w = view_of(noise(2, 3))
    train = put(tmp_path / "train.pt", torch_bytes({"model": {"w": w}, "ema": {"w": w}}))
    flat = put(tmp_path / "flat.pt", torch_bytes({"w": w}))
    compare(train, flat, "--key", "model", status=0)
    compare(flat, train, "--key", "model", status=0)
    assert_fails("compare", flat, flat, "--key", "model", says="'model'", status=2)


def test_the_page_does_not_replace_the_recipe(tmp_path, pair):
    recipe, files = tmp_path / "recipe.json", pair({"a": noise(2)}, {"b": noise(2)})
    recipe.write_text('{"rules": [{"a": "a", "b": "b"}]}')
    words = ["compare", *files, "--recipe", recipe, "--html", recipe]
    assert_fails(*words, says="overwrite an input", status=2, untouched=tmp_path)


def save_text(path, words):
    if path.suffix == ".npz":
        np.savez(path, words=np.array(words))
    elif path.suffix == ".onnx":
        strings = [(6, word.encode()) for word in words]
        onnx_file.write(
            path,
            [],
            [],
            [],
            [onnx_file.message((1, len(words)), (2, onnx_file.STRING), *strings, (8, b"words"))],
        )
    else:
        with h5py.File(path, "w") as file:
            file["words"] = words
    return path


@pytest.mark.parametrize("suffix", ["npz", "onnx", "h5"])
def test_text_is_equal_only_if_it_is_seen_to_be(tmp_path, suffix):
    a = save_text(tmp_path / f"a.{suffix}", ["cat", "dog"])
    for words in (["cat", "dot"], ["cut", "dog"], ["cat", "horse"]):
        assert not by_name(compare(a, save_text(tmp_path / f"b.{suffix}", words)))["words"]["equal"]
    same = save_text(tmp_path / f"b.{suffix}", ["cat", "dog"])
    if suffix == "h5":
        assert "cannot be compared" in run("compare", a, same, status=1).stdout
    else:
        compare(a, same, "--strict", status=0)
