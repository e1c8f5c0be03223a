"""`evaluate` on ONNX models, held against numpy over ONNX Runtime's own Python package."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import pytest

from support import assert_fails, onnx_file, run
from support.onnx_file import BOOL, FLOAT, FLOAT16, INT64, message, node, tensor, value

RANDOM = np.random.default_rng(0)
TABLE, HEAD = RANDOM.normal(size=(50, 16)).astype("f4"), RANDOM.normal(size=(16, 5)).astype("f4")
NO_ENGINE = {"TENSORPRESS_ONNXRUNTIME": "none"}
LIBRARY = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.*[0-9]*"))


def tagger(path, table=TABLE, head=HEAD):
    """Takes integers and bools of any length, and has outputs of three kinds."""
    nodes = [
        node("Gather", ["table", "ids"], ["embedded"]),
        node("Cast", ["keep"], ["kept"], to=FLOAT),
        node("Unsqueeze", ["kept", "last"], ["column"]),
        node("Mul", ["embedded", "column"], ["hidden"]),
        node("ReduceMean", ["hidden"], ["pooled"], axes=[1], keepdims=0),
        node("MatMul", ["pooled", "head"], ["scores"]),
        node("ArgMax", ["scores"], ["label"], axis=1, keepdims=0),
    ]
    inputs = [value("ids", ["n", "t"], INT64), value("keep", ["n", "t"], BOOL)]
    outputs = [value("hidden", ["n", "t", 16]), value("scores", ["n", 5]), value("label", ["n"], INT64)]
    weights = [tensor("table", table), tensor("head", head), tensor("last", np.int64([2]))]
    return onnx_file.write(path, nodes, inputs, outputs, weights)


def sentences(lengths):
    return [{"ids": RANDOM.integers(0, 50, (1, n)), "keep": RANDOM.random((1, n)) < 0.9} for n in lengths]


def save(form, folder, samples):
    path = folder / f"samples.{form}"
    if form == "npz":
        np.savez(path, **{name: np.concatenate([s[name] for s in samples]) for name in samples[0]})
    elif form == "stacked":
        path = folder / "stacked.npz"
        np.savez_compressed(path, *(np.stack([s[name] for s in samples]) for name in samples[0]))
    elif form == "h5":
        with h5py.File(path, "w") as file:
            for n, sample in enumerate(samples):
                for m, array in enumerate(sample.values()):
                    file[f"value/{n}/{m}"] = array
    elif form == "dir":
        path.mkdir()
        for n, sample in enumerate(samples):
            np.savez(path / f"{n}.npz", **sample)
    else:
        lines = [[folder / f"{name}{n}.{form}" for name in sample] for n, sample in enumerate(samples)]
        for files, sample in zip(lines, samples, strict=True):
            for file, array in zip(files, sample.values(), strict=True):
                np.save(file, array) if form == "npy" else array.tofile(file)
        path = folder / "list.txt"
        path.write_text("".join(" ".join(map(str, files)) + "\n" for files in lines))
    return path


def answers(model, samples):
    session = onnxruntime.InferenceSession(model)
    return list(zip(*(session.run(None, sample) for sample in samples), strict=True))


def snr(exact, approximate):
    exact, approximate = (
        np.concatenate([x.ravel() for x in side]).astype("f8") for side in (exact, approximate)
    )
    return 10 * np.log10((exact**2).sum() / ((exact - approximate) ** 2).sum())


def evaluate(*arguments, **options):
    return json.loads(run("evaluate", *arguments, "--json", **options).stdout)


@pytest.fixture
def models(tmp_path):
    return tagger(tmp_path / "a.onnx"), tagger(tmp_path / "b.onnx", TABLE.round(1), HEAD.round())


@pytest.mark.parametrize("form", ["npz", "stacked", "h5", "dir", "npy", "raw"])
def test_the_figures_are_numpy_s(tmp_path, models, form):
    samples = sentences([7] * 40 if form in ("npz", "stacked") else range(3, 43))
    result = evaluate(*models, "--input_data", save(form, tmp_path, samples))
    (candidate,) = result["candidates"]
    exact, approximate = (answers(model, samples) for model in models)
    expected = [snr(a, b) for a, b in zip(exact, approximate, strict=True)]
    agreement = np.mean(np.equal(exact[2], approximate[2]))
    assert agreement < 1
    assert [output["name"] for output in candidate["outputs"]] == ["hidden", "scores", "label"]
    assert [output["snr_db"] for output in candidate["outputs"]] == pytest.approx(expected, abs=0.001)
    assert [output["top1"] for output in candidate["outputs"]] == [None, agreement, agreement]
    assert candidate["snr_db"] == pytest.approx(min(expected), abs=0.001)
    assert (result["samples"], candidate["bytes"]) == (40, models[1].stat().st_size)
    assert candidate["latency_ms"] > 0
    assert result["engine"] == f"ONNX Runtime {onnxruntime.__version__}"


def test_outputs_that_are_too_large_to_keep_are_computed_again(tmp_path):
    def tiled(path, factor):
        nodes = [node("Mul", ["x", "factor"], ["scaled"]), node("Tile", ["scaled", "times"], ["y"])]
        constants = [tensor("factor", np.float32(factor)), tensor("times", np.int64([1, 750_000]))]
        return onnx_file.write(path, nodes, [value("x", [1, 2])], [value("y", [1, None])], constants)

    np.save(tmp_path / "x.npy", np.float32([[1, 0], [2, 0], [3, 0], [0, 4]]))
    models = tiled(tmp_path / "a.onnx", [1, 1]), tiled(tmp_path / "b.onnx", [1, 0.5])
    (candidate,) = evaluate(*models, "--input_data", tmp_path / "x.npy")["candidates"]
    assert candidate["snr_db"] == pytest.approx(10 * np.log10(30 / 4), abs=0.001)


def test_the_threshold_and_the_table(tmp_path, models):
    data = "--input_data", save("npz", tmp_path, sentences([7] * 9))
    result = evaluate(models[0], *models, *data, "--min-snr", 60, status=1)
    assert [candidate["passed"] for candidate in result["candidates"]] == [True, False]
    assert [output["exact"] for output in result["candidates"][0]["outputs"]] == [True] * 3
    worst = result["candidates"][1]["snr_db"]
    run("evaluate", *models, *data, "--min-snr", worst - 0.01)
    text = run("evaluate", *models, *data, "--min-snr", worst + 0.01, status=1).stdout
    assert f"{worst:.1f} dB" in text
    assert "b.onnx misses --min-snr" in text
    assert "would run 9 samples" in run("evaluate", *models, *data, "--dry-run").stdout


def test_the_error_is_traced_to_its_node(tmp_path):
    models = tagger(tmp_path / "a.onnx"), tagger(tmp_path / "b.onnx", head=HEAD.round(1))
    data = save("npz", tmp_path, sentences([7] * 9))
    (candidate,) = evaluate(*models, "--input_data", data, "--html", tmp_path / "page.html")["candidates"]
    assert [item["name"] for item in candidate["nodes"]] == [
        "embedded",
        "kept",
        "column",
        "hidden",
        "pooled",
        "scores",
    ]
    assert [item["name"] for item in candidate["nodes"] if not item["unchanged"]] == ["scores"]
    (inexact,) = [item for item in candidate["nodes"] if item["snr_db"] is not None]
    assert (inexact["operation"], inexact["input_snr_db"]) == ("MatMul", None)
    assert inexact["snr_db"] == pytest.approx(candidate["outputs"][1]["snr_db"])
    assert str(tmp_path) not in (tmp_path / "page.html").read_text()


def test_external_data(tmp_path):
    weight = RANDOM.normal(size=(4, 300)).astype("f4")
    (tmp_path / "w.bin").write_bytes(b"pad" + weight.tobytes() + weight[0].tobytes())
    outside = [
        onnx_file.external("w", (4, 300), "w.bin", offset=3),
        onnx_file.external("b", [1], "w.bin", offset=3),
    ]
    inside = [tensor("w", weight), tensor("b", weight[0, :1])]
    nodes = [node("MatMul", "xw", "p"), node("Add", "pb", "y")]
    models = [
        onnx_file.write(tmp_path / name, nodes, [value("x", ["n", 4])], [value("y", ["n", 300])], weights)
        for name, weights in (("a.onnx", inside), ("b.onnx", outside))
    ]
    np.save(tmp_path / "x.npy", weight.T[:3])
    (candidate,) = evaluate(*models, "--input_data", tmp_path / "x.npy")["candidates"]
    assert candidate["outputs"][0]["exact"]
    assert candidate["bytes"] == models[1].stat().st_size + (tmp_path / "w.bin").stat().st_size


def unary(path, nodes):
    return onnx_file.write(path, nodes, [value("x", ["n", 2])], [value("y", None)])


def ratio_of_squares(path, element):
    """x^2 / x^2, which is infinity over infinity in float16."""
    return unary(
        path,
        [
            node("Cast", "x", "h", to=element),
            node("Mul", "hh", ["square"]),
            node("Div", ["square", "square"], ["ratio"]),
            node("Cast", ["ratio"], "y", to=FLOAT),
        ],
    )


def test_float16_overflows_as_on_a_gpu_and_the_node_is_named(tmp_path):
    models = ratio_of_squares(tmp_path / "a.onnx", FLOAT), ratio_of_squares(tmp_path / "b.onnx", FLOAT16)
    np.save(tmp_path / "x.npy", np.float32([[1, 2], [3, 300]]))
    result = run("evaluate", *models, "--input_data", tmp_path / "x.npy", "--json", status=1)
    (candidate,) = json.loads(result.stdout)["candidates"]
    assert (candidate["passed"], candidate["snr_db"]) == (False, None)
    assert candidate["problem"] == (
        "its output 'y' holds NaN for sample 1; that starts at node 'ratio' (Div), with an infinity from "
        "node 'square' (Mul)"
    )
    assert candidate["problem"] in result.stderr


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (0, ["a.onnx", "sample 1", "original's own", "'ratio' (Div)"]),
        (np.nan, ["x.npy", "sample 1", "'x' holds NaN"]),
    ],
)
def test_nan_in_the_original_is_an_error(tmp_path, bad, says):
    model = ratio_of_squares(tmp_path / "a.onnx", FLOAT)
    np.save(tmp_path / "x.npy", np.float32([[1, 2], [3, bad]]))
    words = "evaluate", model, model, "--input_data", tmp_path / "x.npy", "--html", tmp_path / "p.html"
    assert_fails(*words, says=says, status=2, untouched=tmp_path)


@pytest.mark.parametrize("fill", [-1e4, -1e9, -3e38])
def test_a_mask_is_no_signal(tmp_path, fill):
    models = [
        unary(tmp_path / "a.onnx", [node("Identity", "x", "y")]),
        unary(tmp_path / "b.onnx", [node("Round", "x", "y")]),
    ]
    np.save(tmp_path / "x.npy", np.float32([[fill, 1.25]]))
    (candidate,) = evaluate(*models, "--input_data", tmp_path / "x.npy")["candidates"]
    assert candidate["snr_db"] == pytest.approx(20 * np.log10(5))


def test_infinities_that_both_have_are_no_error(tmp_path):
    models = [
        unary(tmp_path / "a.onnx", [node("Log", "x", "y")]),
        unary(tmp_path / "b.onnx", [node("Log", "x", "l"), node("Add", "ll", "y")]),
    ]
    np.save(tmp_path / "x.npy", np.float32([[0, 2]]))
    assert evaluate(*models, "--input_data", tmp_path / "x.npy")["candidates"][0]["snr_db"] == pytest.approx(
        0
    )


def test_an_output_of_another_shape_fails(tmp_path):
    models = [unary(tmp_path / f"{name}.onnx", [node(name, "x", "y")]) for name in ("Neg", "Transpose")]
    np.save(tmp_path / "x.npy", np.float32([[1, 2]]))
    text = run("evaluate", *models, "--input_data", tmp_path / "x.npy", status=1).stdout
    assert "has the shape [2, 1] for sample 0, and the original's has [1, 2]" in text


@pytest.mark.parametrize(
    ("form", "change", "says"),
    [
        ("npz", {"keep": None, "mask": np.ones((1, 7), bool)}, ["'keep'", "no array has its name", "'mask'"]),
        ("npz", {"ids": np.ones((1, 7), "i4")}, ["'ids'", "int32", "int64", "astype"]),
        ("npz", {"ids": np.ones((1, 1, 1, 7), "i8")}, ["'ids'", "[1, 1, 1, 7]", "[?, ?]"]),
        ("npz", {"ids": np.ones((2, 7), "i8")}, ["'keep'", "1 samples", "has 2"]),
        ("dir", {"ids": np.ones(7, "i8")}, ["sample 0", "0.npz", "'ids'", "[7]", "[?, ?]"]),
        ("raw", {"ids": np.ones(7, "i4")}, ["sample 0", "ids0.raw", "28 bytes", "a multiple of 8"]),
        ("h5", {"ids": np.full((1, 7), 50)}, ["a.onnx", "sample 0", "cannot run", "Gather", "50"]),
    ],
)
def test_bad_samples(tmp_path, models, form, change, says):
    sample = {name: array for name, array in (sentences([7])[0] | change).items() if array is not None}
    assert_fails("evaluate", *models, "--input_data", save(form, tmp_path, [sample]), says=says, status=2)


@pytest.mark.parametrize(
    ("nodes", "says"),
    [
        ([node("Frobnicate", "x", "y")], ["lacks one of its operators", "Frobnicate"]),
        ([node("Plugin", "x", "y") + message((7, "com.example"))], ["ONNX Runtime", "com.example"]),
    ],
)
def test_an_operator_that_the_engine_lacks(tmp_path, nodes, says):
    models = unary(tmp_path / "a.onnx", [node("Neg", "x", "y")]), unary(tmp_path / "b.onnx", nodes)
    np.save(tmp_path / "x.npy", np.float32([[1, 2]]))
    assert_fails("evaluate", *models, "--input_data", tmp_path / "x.npy", says=["b.onnx", *says], status=2)


def test_a_crash_of_the_engine_is_an_error(tmp_path):
    """Its optimizer falls over a Cast between a Transpose of the batch and a MatMul."""
    nodes = [
        node("Transpose", "x", "t", perm=[1, 0, 2]),
        node("Cast", "t", "c", to=FLOAT),
        node("MatMul", "cw", "y"),
    ]
    inputs = [value("x", [2, 3, 16], FLOAT16)]
    model = onnx_file.write(tmp_path / "a.onnx", nodes, inputs, [value("y", None)], [tensor("w", HEAD)])
    np.save(tmp_path / "x.npy", np.ones((2, 3, 16), "f2"))
    words = "evaluate", model, model, "--input_data", tmp_path / "x.npy"
    assert_fails(*words, says=["a.onnx", "crashed while loading"], status=2, untouched=tmp_path)


def test_a_recording_is_not_taken_for_plain_values(tmp_path):
    nodes, port = [node("Neg", "x", "y")], ["n", "t"]
    model = onnx_file.write(tmp_path / "a.onnx", nodes, [value("x", port)], [value("y", port)])
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/0.raw").write_bytes(bytes(64))
    words = "evaluate", model, model, "--input_data", tmp_path / "clips"
    run(*words)
    (tmp_path / "clips/1.WAV").write_bytes(b"RIFF" + bytes(60))
    assert_fails(*words, says=["1.WAV", "numpy.save"], status=2)


def test_wrong_requests(tmp_path, models):
    data = "--input_data", save("npz", tmp_path, sentences([7]))
    other = onnx_file.linear(tmp_path / "other.onnx")
    assert_fails("evaluate", *models, says="--input_data", status=2)
    assert_fails("evaluate", *models, *data, "--max-kl", 1, says=["--max-kl", "--min-snr"], status=2)
    assert_fails("evaluate", models[0], other, *data, says=["other.onnx", "lacks", "'hidden'"], status=2)
    assert_fails("evaluate", models[0], data[1], *data, says=["npz", "onnx"], status=2)
    assert_fails("evaluate", *models, *data, "--html", data[1], says="input", status=2, untouched=tmp_path)


def test_finding_the_engine(tmp_path, models):
    words = "evaluate", *models, "--input_data", save("npz", tmp_path, sentences([7]))
    bare = {"PATH": "", "VIRTUAL_ENV": None, "CONDA_PREFIX": None, "TENSORPRESS_ONNXRUNTIME": None}
    prefix = tmp_path / "an [odd] prefix"
    (prefix / "lib").mkdir(parents=True)
    (prefix / "lib" / LIBRARY.name).symlink_to(LIBRARY)
    for variable, place in [
        ("TENSORPRESS_ONNXRUNTIME", LIBRARY),
        ("TENSORPRESS_ONNXRUNTIME", LIBRARY.parent),
        ("CONDA_PREFIX", prefix),
        ("PATH", prefix / "bin"),
    ]:
        run(*words, "--dry-run", env=bare | {variable: place})
    assert_fails(*words, env=NO_ENGINE, says=["pip install onnxruntime", "conda"], status=2)
    for wrong in (tmp_path / "missing.so", shutil.copy(models[0], tmp_path / "lib.so")):
        assert_fails(
            *words, env={"TENSORPRESS_ONNXRUNTIME": wrong}, says=[wrong, "cannot be loaded"], status=2
        )
