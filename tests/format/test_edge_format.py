"""circle and TFLite files: what `inspect` shows, what `convert` refuses, and damage."""

from itertools import pairwise

import numpy as np
import pytest

from support import assert_fails, inspect, run
from support.circle_file import Graph, flatbuffer


def small():
    graph = Graph()
    inputs = [graph.input("x", [1, 3]), graph.constant("w", np.arange(6.0).reshape(2, 3) - 2)]
    graph.add("FULLY_CONNECTED", [*inputs, graph.constant("b", [1.0, 2])], {"y": [1, 2]})
    graph.add("RELU", ["y"], {"z": [1, 2]})
    return graph


def quantized(folder, name, *words):
    np.save(folder / "x.npy", np.float32([[-1, 0, 1.55]]))
    run(
        "quantize", small().save(folder / "m.circle"), folder / name, *words, "--input_data", folder / "x.npy"
    )
    return folder / name


def test_inspect(tmp_path):
    model = quantized(tmp_path, "q.tflite", "int8", "--input_type", "int8")
    shown = inspect(model)
    details = shown.get("details", shown)
    assert shown["format"] == "tflite"
    assert [(t["name"], t["type"], t["shape"]) for t in shown["tensors"]] == [
        ("w", "I8", [2, 3]),
        ("b", "I32", [2]),
    ]
    assert details["inputs"] == [
        {"name": "x", "type": "I8", "shape": [1, 3], "scale": pytest.approx(0.01), "zero_point": -28}
    ]
    assert details["outputs"] == [{"name": "z", "type": "F32", "shape": [1, 2]}]
    assert details["operators"] == {"FULLY_CONNECTED": 1, "RELU": 1, "DEQUANTIZE": 1}
    assert details["quantization"]["I8 constants, per channel"] == 1
    assert "FULLY_CONNECTED" in run("inspect", model).stdout


def test_compare_sees_real_values(tmp_path):
    model = quantized(tmp_path, "q.circle", "uint8", "--granularity", "channel")
    run("compare", tmp_path / "m.circle", model, "--rtol", 0, "--atol", 0.01)
    run("compare", tmp_path / "m.circle", model, "--rtol", 0, "--atol", 1e-6, status=1)


def test_there_and_back(tmp_path):
    paths = [
        small().save(tmp_path / "0.circle"),
        *(tmp_path / name for name in ("1.tflite", "2.circle", "3.tflite")),
    ]
    for source, target in pairwise(paths):
        run("convert", source, target)
    assert [path.read_bytes()[4:8] for path in paths[2:]] == [b"CIR0", b"TFL3"]
    assert paths[3].read_bytes() == paths[1].read_bytes()
    run("convert", paths[2], tmp_path / "m.npz")
    assert np.load(tmp_path / "m.npz")["w"].tolist() == [[-2, -1, 0], [1, 2, 3]]


def test_what_tflite_cannot_express(tmp_path):
    graph = Graph()
    gains = [graph.constant(name, [1.0, 2]) for name in ("gamma", "beta")]
    graph.add("INSTANCE_NORM", [graph.input("x", [1, 2, 2, 2]), *gains], {"y": [1, 2, 2, 2]})
    for model, says in [
        (graph.save(tmp_path / "norm.circle"), ["INSTANCE_NORM 'y'", "only circle"]),
        (quantized(tmp_path, "u8.circle", "uint8", "--granularity", "channel"), "per-channel uint8"),
        (quantized(tmp_path, "i16.circle", "int16"), "int16 weights"),
    ]:
        assert_fails("convert", model, tmp_path / "out.tflite", says=says, untouched=tmp_path)


def test_weights_alone_make_no_graph(tmp_path):
    np.savez(tmp_path / "m.npz", w=np.ones(3))
    assert_fails("convert", tmp_path / "m.npz", tmp_path / "m.tflite", says="graph", untouched=tmp_path)


@pytest.mark.parametrize(
    ("path", "value", "says"),
    [
        ((2,), [], "no graph"),
        ((2, 0, 0, 1, 2), ("I", 9), ["'w'", "no buffer 9"]),
        ((2, 0, 0, 1, 0), np.int32([2, 4]), ["'w'", "needs 32 bytes"]),
        ((2, 0, 0, 0, 0), np.int32([2**30] * 3), ["'x'", "impossible"]),
        ((2, 0, 3, 1, 0), ("I", 7), ["operator 1", "code 7"]),
        ((2, 0, 3, 0, 1), np.int32([0, 1, 50]), ["operator 0", "no tensor 50"]),
        ((2, 0, 2), np.int32([-1]), "no tensor -1"),
        ((6,), [{0: "key", 1: ("I", 40)}], "metadata"),
        ((7,), [{0: [{0: "x", 1: ("I", 40)}]}], "signature"),
    ],
)
def test_wrong_tables(tmp_path, path, value, says):
    place = root = small().tables(False)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    (tmp_path / "m.tflite").write_bytes(flatbuffer(root, b"TFL3"))
    message = assert_fails(
        "quantize", tmp_path / "m.tflite", tmp_path / "q.tflite", "int8", says=says, untouched=tmp_path
    )
    assert "m.tflite" in message and "damaged" in message


def test_cut_off_files(tmp_path):
    model = small().save(tmp_path / "m.tflite")
    whole = model.read_bytes()
    for size in range(0, len(whole) - 1, 23):
        model.write_bytes(whole[:size])
        assert_fails("quantize", model, "int8", "--allow-mismatch", says="m.tflite", untouched=tmp_path)


def test_changed_bytes_give_a_model_or_an_error(tmp_path):
    model, out, rng = small().save(tmp_path / "m.tflite"), tmp_path / "q.tflite", np.random.default_rng(0)
    whole, refusals = model.read_bytes(), 0
    for place in rng.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)), 100):
        model.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        out.unlink(missing_ok=True)
        result = run("quantize", model, out, "int8", "--no-sync", "--allow-mismatch", status=None)
        assert out.exists() == (result.returncode == 0) == ("error: " not in result.stderr)
        refusals += not out.exists()
    assert refusals > 30
