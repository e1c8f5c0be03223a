"""Calibration: the forms of samples, the range rules, and what is refused."""

import h5py
import numpy as np
import pytest

from support import assert_fails, run
from support.circle_file import Graph, recorded_ranges, save_samples

F = np.float32
SAMPLES = [[F([[n, -n, 0]]), np.int64([n, 2 * n])] for n in (3, 1, 5, 2, 4)]


@pytest.fixture
def model(tmp_path):
    graph = Graph()
    graph.add("NEG", [graph.input("x", [1, 3])], {"y": [1, 3]})
    graph.outputs = ["y", graph.add("CAST", [graph.input("ids", [2], "int64")], {"z": [2]})]
    return graph.save(tmp_path / "m.circle")


def words(model, data):
    return [
        "calibrate",
        "--input_model",
        model,
        "--output_model",
        model.with_name("out.circle"),
        "--input_data",
        data,
    ]


def ranges(model, data, *options, **settings):
    run(*words(model, data), *options, "--no-sync", **settings)
    return recorded_ranges(model.with_name("out.circle"))


def write(form, folder, samples):
    path = folder / f"données.{form}"
    if form in ("h5", "big-endian"):
        order = ">" if form == "big-endian" else "<"
        return save_samples(path, [[x.astype(x.dtype.newbyteorder(order)) for x in s] for s in samples])
    if form == "raw":
        save_samples(path, [[np.frombuffer(x.tobytes(), np.uint8) for x in sample] for sample in samples])
        with h5py.File(path, "a") as file:
            file["value"].attrs["rawData"] = "1"
    elif form == "npz":
        np.savez_compressed(path, ids=[s[1] for s in samples], x=np.concatenate([s[0] for s in samples]))
    elif form == "dir":
        (path / "nested").mkdir(parents=True)
        for n, sample in enumerate(samples):
            (path / f"{n}.bin").write_bytes(b"".join(x.tobytes() for x in sample))
    else:
        lines = []
        for n, sample in enumerate(samples):
            parts = [x.tobytes() for x in sample]
            files = (
                {f"{n}.{i}": p for i, p in enumerate(parts)}
                if form == "list"
                else {f"all {n}": b"".join(parts)}
            )
            for name, content in files.items():
                (folder / name).write_bytes(content)
            lines.append(" ".join(files) + " \r\n")
        path.write_text("".join(lines), encoding="utf-16" if form == "filelist" else "utf-8-sig")
    return path


@pytest.mark.parametrize("form", ["h5", "big-endian", "raw", "npz", "dir", "list", "filelist"])
def test_forms_of_samples(tmp_path, model, form):
    data = write(form, tmp_path, SAMPLES)
    for options in ([], ["--input_data_format", "hdf5" if form in ("raw", "big-endian") else form]):
        got = ranges(model, data, *options, cwd=tmp_path)
        assert set(got) == {"x", "y", "z"}
        assert [*got["y"], *got["z"]] == pytest.approx([-4.96, 4.96, 1.04, 9.92], rel=1e-6)


@pytest.fixture
def many(tmp_path):
    graph = Graph()
    graph.add("NEG", [graph.input("x", [1, 5])], {"y": [1, 5]})
    samples = np.random.default_rng(0).normal(size=[1001, 5]).astype(F)
    np.save(tmp_path / "x.npy", samples)
    return graph.save(tmp_path / "m.circle"), tmp_path / "x.npy", samples


@pytest.mark.parametrize(("low", "high"), [(0, 100), (1, 99), (12.34, 50), (77.7, 99.99), (100, 0)])
def test_percentiles(many, low, high):
    model, data, samples = many
    got = ranges(model, data, "--min_percentile", low, "--max_percentile", high)["x"]
    assert got == pytest.approx(
        [np.percentile(samples.min(1), low), np.percentile(samples.max(1), high)], rel=1e-4
    )


@pytest.mark.parametrize("batch", [16, 300])
@pytest.mark.parametrize("threads", [1, 3])
def test_moving_average(many, batch, threads):
    model, data, samples = many
    runs = [(part.min(), part.max()) for part in np.split(samples, range(batch, len(samples), batch))]
    average = np.array(runs[0])
    for extremes in runs[1:]:
        average = 0.8 * average + 0.2 * np.array(extremes)
    options = ["--moving_avg_batch", batch, "--moving_avg_const", 0.2, "--num_threads", threads]
    assert ranges(model, data, "--mode", "moving_average", *options)["x"] == pytest.approx(average, rel=1e-5)


def test_nan_and_the_lowest_float_are_left_out(tmp_path, model):
    data = save_samples(tmp_path / "d.h5", [[F([[np.nan, np.finfo(F).min, 2]]), np.int64([1, 2])]])
    assert ranges(model, data)["x"] == (2, 2)


@pytest.mark.parametrize(
    ("form", "bad", "says"),
    [
        ("h5", [np.zeros([1, 3]), SAMPLES[0][1]], ["sample 2", "'x'", "float64", "float32"]),
        ("h5", [SAMPLES[0][0], np.int64([1, 2, 3])], ["sample 2", "'ids'", "[3]", "[2]"]),
        ("h5", SAMPLES[0][:1], ["sample 2", "'ids'", "missing"]),
        ("h5", SAMPLES[0] * 2, ["sample 2", "more inputs"]),
        ("h5", [np.full([1, 3], np.nan, F), SAMPLES[0][1]], ["sample 2", "'x'", "NaN"]),
        ("raw", [F([1, 2]), SAMPLES[0][1]], ["sample 2", "'x'", "8 bytes", "12"]),
        ("list", [SAMPLES[0][0], np.int32([1, 2])], ["sample 2", "'ids'", "8 bytes", "16"]),
        ("dir", SAMPLES[0][:1], ["sample 2", "2.bin", "12 bytes", "28"]),
        ("npz", [np.zeros([1, 3]), SAMPLES[0][1]], ["'x'", "float64"]),
        ("npz", [np.zeros([2, 3], F), SAMPLES[0][1]], ["'ids'", "3 samples", "4"]),
    ],
)
def test_bad_samples(tmp_path, model, form, bad, says):
    data = write(form, tmp_path, [*SAMPLES[:2], bad])
    assert_fails(*words(model, data), says=[data.name, *says], untouched=tmp_path, cwd=tmp_path)


@pytest.mark.parametrize("form", ["h5", "dir", "list"])
def test_no_samples(tmp_path, model, form):
    assert_fails(*words(model, write(form, tmp_path, [])), says="no samples", untouched=tmp_path)


def test_unsupported_operators_are_all_listed(tmp_path):
    graph = Graph()
    graph.add("LSTM", [graph.input("x", [4])], {"a": [4]})
    graph.add("CUSTOM", ["a"], {"b": [4]})
    model = graph.save(tmp_path / "m.circle")
    assert_fails(
        *words(model, tmp_path / "absent.h5"), says=["LSTM", "'a'", "CUSTOM", "'b'"], untouched=tmp_path
    )


def test_half_precision_weights_are_widened(tmp_path):
    graph = Graph()
    graph.add("DEQUANTIZE", [graph.constant("half", [[1.0, 2], [3, 4]], "float16")], {"w": [2, 2]})
    graph.add("FULLY_CONNECTED", [graph.input("x", [1, 2]), "w"], {"y": [1, 2]})
    np.save(tmp_path / "x.npy", F([[1, 1]]))
    assert ranges(graph.save(tmp_path / "m.circle"), tmp_path / "x.npy")["y"] == (3, 7)


def test_the_output_does_not_depend_on_the_threads(many):
    model, data, _ = many
    graph = Graph()
    graph.add(
        "FULLY_CONNECTED",
        [graph.input("x", [1, 5]), graph.constant("w", np.sin(np.arange(35)).reshape(7, 5))],
        {"y": [1, 7]},
    )
    outputs = [model.with_name(f"{threads}.tflite") for threads in (1, 3)]
    for out in outputs:
        run("quantize", graph.save(model), out, "int8", "--input_data", data, "--threads", out.stem)
    assert outputs[0].read_bytes() == outputs[1].read_bytes()


def test_a_listed_sample_is_not_replaced(model, tmp_path):
    listed = write("list", tmp_path, SAMPLES)
    sample = listed.read_text(encoding="utf-8-sig").split()[0]
    arguments = ["calibrate", "--input_model", model, "--output_model", sample, "--input_data", listed]
    assert_fails(*arguments, says="overwrite an input", untouched=tmp_path, cwd=tmp_path)


def test_an_inverted_range_is_refused(tmp_path):
    graph = Graph()
    graph.add("NEG", [graph.input("x", [1])], {"y": [1]})
    np.save(tmp_path / "x.npy", F([[1], [5]]))
    options = ["--input_data", tmp_path / "x.npy", "--min_percentile", 99, "--max_percentile", 1]
    model = graph.save(tmp_path / "m.circle")
    assert_fails("quantize", model, "uint8", *options, says="inverted", untouched=tmp_path)


def test_the_output_is_named_after_the_type_and_must_be_one_that_litert_runs(tmp_path):
    graph = Graph()
    graph.add("ADD", [graph.input("x", [1]), "x"], {"y": [1]})
    model = graph.save(tmp_path / "m.tflite")
    assert_fails("quantize", model, "int16x8", "--output_type", "uint8", says="int8", untouched=tmp_path)
    run("quantize", model, "int8", 2, "--weights-only")
    assert (tmp_path / "m-int8.tflite").exists()


def test_a_folder_of_samples_may_hold_links(tmp_path, model):
    data = write("dir", tmp_path, SAMPLES)
    plain = ranges(model, data)
    for sample in sorted(data.iterdir())[1:]:
        sample.symlink_to(sample.rename(tmp_path / f"blob {sample.name}"))
    assert ranges(model, data) == plain
