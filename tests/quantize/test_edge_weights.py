"""How a TFLite model's constants are stored, what is said of them, and the error of its outputs."""

import json

import numpy as np
import pytest

from support import assert_fails, inspect, run
from support.circle_file import Graph, dump

SAMPLED = ["int8", "--input_data", "x.npy"]
ALONE = ["int8", "--weights-only"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def dense(graph, x, weights, name, bias=None):
    return graph.add("FULLY_CONNECTED", [x, weights, bias], {name: [1, graph.tensors[weights][0][0]]})


def quantize(graph, folder, words, out="out.tflite"):
    """What --json says of the output."""
    graph.save(folder / "m.tflite")
    shape, dtype, _ = graph.tensors[graph.inputs[0]]
    np.save(
        folder / "x.npy",
        np.abs(normal(20, *shape) * 9).astype(dtype) if dtype == "i4" else normal(20, *shape),
    )
    said = run("quantize", "m.tflite", out, *words, "--json", "--no-sync", cwd=folder).stdout
    return json.loads(said)["outputs"][0]


def compared(folder, out="out.tflite"):
    return json.loads(run("compare", folder / "m.tflite", folder / out, "--json", status=1).stdout)


def repeated_layer(shares_tensor=True):
    graph, weights = Graph(), normal(128, 128) / 11
    x, bias = graph.input("x", [1, 128]), graph.constant("b", normal(128))
    for i in range(5):
        name = graph.tensor("w" if shares_tensor else f"w{i}", weights.shape, values=weights)
        x = dense(graph, x, name, f"y{i}", bias)
    return graph


@pytest.mark.parametrize("shares_tensor", [True, False])
@pytest.mark.parametrize(
    ("words", "out", "width"),
    [
        (SAMPLED, "out.tflite", 1),
        (["int16x8", *SAMPLED[1:]], "out.tflite", 1),
        (ALONE, "out.tflite", 1),
        (["fp16"], "out.tflite", 2),
        (["uint8", *SAMPLED[1:]], "out.circle", 1),
        (["int4", "--weights-only", *SAMPLED[1:]], "out.circle", 0.5),
    ],
)
def test_shared_weights_are_stored_once_and_paired(tmp_path, words, out, width, shares_tensor):
    result = quantize(repeated_layer(shares_tensor), tmp_path, words, out)
    assert [t["bytes"] for t in result["tensors"] if t["shape"] == [128, 128]] == [128 * 128 * width]
    scales_and_biases = 5 * 128 * (12 + 20)
    assert result["bytes"] < 128 * 128 * width + scales_and_biases + 3000
    comparison = compared(tmp_path, out)
    assert not comparison["only_in_a"] and not comparison["only_in_b"]
    assert comparison["snr_db"] > (15 if width < 1 else 35)


def test_constants_without_names_are_paired(tmp_path):
    graph = repeated_layer(shares_tensor=False)
    graph.more_fields = {name: {3: ""} for name in graph.tensors if name[0] in "wb"}
    quantize(graph, tmp_path, SAMPLED)
    comparison = compared(tmp_path)
    assert not comparison["only_in_a"] and not comparison["only_in_b"] and comparison["snr_db"] > 35


@pytest.mark.parametrize("words", [SAMPLED, [*ALONE, *SAMPLED[1:]]])
def test_a_table_that_is_also_the_last_layer(tmp_path, words):
    graph = Graph()
    table = graph.constant("table", normal(400, 64))
    dense(graph, graph.add("GATHER", [table, graph.input("id", [1], "i4")], {"row": [1, 64]}), table, "y")
    result = quantize(graph, tmp_path, words)
    assert result["bytes"] < 1.1 * 400 * 64 and result["snr_db"] > 30


def test_a_first_state_of_zeros_needs_no_weights_of_its_own(tmp_path):
    graph = Graph()
    x, w, b = (
        graph.input("x", [1, 64]),
        graph.constant("w", normal(64, 64) / 8),
        graph.constant("b", normal(64)),
    )
    state = graph.add("FILL", [graph.constant("size", [1, 64]), graph.constant("zero", 0.0)], {"h0": [1, 64]})
    dense(graph, graph.add("ADD", [x, dense(graph, state, w, "h1", b)], {"sum": [1, 64]}), w, "y", b)
    result = quantize(graph, tmp_path, SAMPLED)
    assert sum(t["shape"] == [64, 64] for t in result["tensors"]) == 1 and result["snr_db"] > 30


def test_what_stays_float_is_reported(tmp_path):
    graph = Graph()
    x = dense(graph, graph.input("x", [1, 2048]), graph.constant("large", normal(8, 2048)), "a")
    x = dense(graph, x, graph.constant("small", normal(1, 8)), "b")
    graph.add("MUL", [x, graph.constant("factors", normal(1, 4096))], {"y": [1, 4096]})
    result = quantize(graph, tmp_path, ALONE)
    tensors = {t["name"]: t for t in result["tensors"]}
    assert {name: t["type"] for name, t in tensors.items()} == {
        "large": "I8",
        "small": "F32",
        "factors": "F32",
    }
    assert "fewer than 1024" in tensors["small"]["note"] and "MUL" in tensors["factors"]["note"]
    assert "int8 and float32 weights" in result.values()

    (tmp_path / "c.json").write_text(json.dumps({"layers": [{"name": "b", "dtype": "int8"}]}))
    quantize(graph, tmp_path, [*ALONE, "--config", "c.json"])
    assert dump(tmp_path / "out.tflite")["small"]["weights"].dtype == "i1"


@pytest.mark.parametrize(
    ("values", "reader", "why"),
    [
        (normal(256), "TANH", None),
        (np.where(normal(256) > 0, 0, -1e9), "SOFTMAX", "65504"),
        (normal(256) * 1e-7, "TANH", "faint"),
        (np.arange(256) * 17.3, "SIN", "angles"),
    ],
)
def test_fp16_keeps_what_it_would_harm(tmp_path, values, reader, why):
    graph = Graph()
    total = graph.add("ADD", [graph.input("x", [1, 256]), graph.constant("c", values)], {"sum": [1, 256]})
    graph.add(reader, [total], {"y": [1, 256]}, **({"beta": 1.0} if reader == "SOFTMAX" else {}))
    result = quantize(graph, tmp_path, ["fp16", *SAMPLED[1:]])
    (tensor,) = result["tensors"]
    assert tensor["type"] == ("F32" if why else "F16") and (not why or why in tensor["note"])
    np.testing.assert_array_equal(
        dump(tmp_path / "out.tflite")["c"]["weights"], values.astype("f" if why else "f2")
    )


def test_fp16_keeps_the_means_of_an_input(tmp_path):
    graph = Graph()
    means = graph.constant("means", np.full(64, 2000.4))
    centred = graph.add("SUB", [graph.input("x", [1, 64]), means], {"centred": [1, 64]})
    dense(graph, centred, graph.constant("w", normal(8, 64)), "y")
    result = quantize(graph, tmp_path, ["fp16"])
    assert {tensor["name"]: tensor["type"] for tensor in result["tensors"]} == {"means": "F32", "w": "F16"}


def test_an_id_among_float_features_keeps_its_digits(tmp_path):
    """Its row of the table is a small part of the output, so no search would step in."""
    graph = Graph()
    x = graph.input("x", [1, 9])
    column = graph.add(
        "SLICE", [x, graph.constant("at", [0, 0]), graph.constant("n", [1, 1])], {"id": [1, 1]}
    )
    index = graph.add("CAST", [column], {"index": [1, 1]}, "int32")
    row = graph.add("GATHER", [graph.constant("table", normal(1000, 8) / 5), index], {"row": [1, 1, 8]})
    graph.add("ADD", [row, graph.constant("rest", normal(1, 1, 8, seed=1) * 2)], {"y": [1, 1, 8]})
    np.save(tmp_path / "ids.npy", np.tile(np.arange(3, 900, 7, dtype="f")[:, None], 9))
    result = quantize(graph, tmp_path, ["int8", "--input_data", "ids.npy"])
    assert result["snr_db"] > 35 and not result["float_nodes"]


def test_labels_beside_scores_start_no_search(tmp_path):
    """The last class, whose label is the only large one, is a close second to the first."""
    graph, weights = Graph(), np.zeros((64, 64), "f")
    weights[[0, 63]] = normal(64)
    weights[63] += normal(64, seed=1) / 1000
    bias = graph.constant("b", np.eye(64)[[0, 63]].sum(0) * 50)
    scores = dense(graph, graph.input("x", [1, 64]), graph.constant("w", weights), "scores", bias)
    label = graph.add("ARG_MAX", [scores, graph.constant("axis", [1])], {"label": [1]}, "int32")
    graph.outputs = [scores, label]
    result = quantize(graph, tmp_path, SAMPLED)
    assert result["snr_db"] < 10 and not result["float_nodes"]


def pruned(block, densify=True):
    graph = Graph()
    matrix = normal(160, 128) * np.repeat(normal(160, 128 // block, seed=1) > 1, block, 1)
    weights = graph.sparse("w", matrix, block)
    if densify:
        weights = graph.add("DENSIFY", [weights], {"dense": matrix.shape})
    dense(graph, graph.input("x", [1, 128]), weights, "y")
    return graph, matrix


@pytest.mark.parametrize("densify", [True, False])
@pytest.mark.parametrize("block", [1, 4])
@pytest.mark.parametrize("words", [SAMPLED, ALONE, ["fp16"]])
def test_sparse_weights_are_read(tmp_path, words, block, densify):
    graph, matrix = pruned(block, densify)
    result = quantize(graph, tmp_path, words)
    np.testing.assert_array_equal(dump(tmp_path / "m.tflite")["w"]["weights"], matrix)
    assert ("DENSIFY" in run("inspect", tmp_path / "out.tflite").stdout) == (words == ["fp16"])
    assert (
        result["bytes"] < matrix.size * (0.75 if words == ["fp16"] else 1.2)
        and compared(tmp_path)["snr_db"] > 40
    )


@pytest.mark.parametrize("damage", ["order", "range", "count"])
def test_a_damaged_sparse_index_is_refused(tmp_path, damage):
    graph, _ = pruned(1)
    level = graph.more_fields["w"][6][2][1]
    if damage == "count":
        level[3][0][-1] += 1
    else:
        level[5][0][0 if damage == "order" else -1] = 200
    assert_fails("quantize", graph.save(tmp_path / "m.tflite"), *ALONE, says="sparsely", untouched=tmp_path)


@pytest.mark.parametrize(
    ("words", "before", "after"),
    [
        (SAMPLED, "1.5.0", "1.14.0"),
        (ALONE, "2.3.0", "2.17.0"),
        (["fp16"], "1.5.0", "1.15.0"),
        (ALONE, "2.20.0", "2.20.0"),
    ],
)
def test_the_runtime_version_is_raised(tmp_path, words, before, after):
    graph = repeated_layer()
    graph.metadata["min_runtime_version"] = before.encode().ljust(16, b"\0")
    quantize(graph, tmp_path, words)
    assert f'"{after}"' in json.dumps(inspect(tmp_path / "out.tflite"))


def frail_middle():
    """The second of three layers has one weight so large that int8 loses much of the rest of each row."""
    graph, frail = Graph(), normal(64, 64, seed=2)
    first = normal(64, 64) / 8
    first[0], frail[:, 0] = 0, 60
    x = graph.input("x", [1, 64])
    for name, weights in {"first": first, "frail": frail, "last": normal(64, 64, seed=3)}.items():
        x = dense(graph, x, graph.constant(f"{name}_weights", weights), name)
    return graph


@pytest.mark.parametrize("words", [SAMPLED, [*ALONE, *SAMPLED[1:]]])
def test_min_snr_keeps_the_frail_layer_float(tmp_path, words):
    plain = quantize(frail_middle(), tmp_path, words)
    assert plain["snr_db"] < 20 and not plain.get("float_nodes")
    result = quantize(frail_middle(), tmp_path, [*words, "--min-snr", 28])
    assert result["float_nodes"] == ["frail"] and result["snr_db"] >= 28
    said = run("evaluate", "m.tflite", "out.tflite", *SAMPLED[1:], "--json", cwd=tmp_path).stdout
    assert json.loads(said)["candidates"][0]["snr_db"] == pytest.approx(result["snr_db"], abs=0.01)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([*SAMPLED, "--min-snr", 90], "cannot be reached"),
        (["uint8", *SAMPLED[1:], "--min-snr", 90], "short of --min-snr 90"),
        ([*ALONE, "--min-snr", 30], "--input_data"),
        (["fp16", "--input_type", "int8"], "leaves the activations float"),
    ],
)
def test_what_cannot_be_had(tmp_path, words, says):
    quantize(frail_middle(), tmp_path, ALONE)
    result = run("quantize", "m.tflite", "q.circle", *words, cwd=tmp_path, status=None)
    assert result.returncode and says in result.stderr and not (tmp_path / "q.circle").exists()


def test_a_ruined_model_is_mended_unasked(tmp_path):
    """A large offset that the next operator takes off again leaves the values between them no levels."""
    graph = Graph()
    offsets = graph.constant("offsets", 1000 * normal(1, 64))
    shifted = graph.add("ADD", [graph.input("x", [1, 64]), offsets], {"shifted": [1, 64]})
    dense(
        graph,
        graph.add("SUB", [shifted, offsets], {"back": [1, 64]}),
        graph.constant("w", normal(8, 64)),
        "y",
    )
    result = quantize(graph, tmp_path, SAMPLED)
    assert result["float_nodes"] == ["shifted", "back"] and result["snr_db"] > 30


def test_few_samples_leave_room_for_unseen_ones(tmp_path):
    graph = Graph()
    dense(graph, graph.input("x", [1, 8]), graph.constant("w", normal(4, 8)), "y")
    np.save(tmp_path / "unseen.npy", normal(500, 1, 8, seed=5))
    quantize(graph, tmp_path, SAMPLED)
    quantize(
        graph, tmp_path, [*SAMPLED, "--min_percentile", 1e-4, "--max_percentile", 99.9999], "tight.tflite"
    )
    said = run(
        "evaluate", "m.tflite", "out.tflite", "tight.tflite", "--input_data", "unseen.npy", cwd=tmp_path
    )
    assert "nan" not in said.stdout
    roomy, tight = (
        float(line.split(" dB")[0].split()[-1]) for line in said.stdout.splitlines() if " dB" in line
    )
    assert roomy > tight + 3


def test_evaluate_shows_where_the_error_enters(tmp_path):
    """The first layer loses its negative values on purpose, and that is no error."""
    graph = frail_middle()
    graph.operators.insert(1, ("RELU", ["first"], [graph.tensor("active", [1, 64])], {}))
    graph.operators[2][1][0] = "active"
    told = quantize(graph, tmp_path, [*SAMPLED, "--input_type", "int8", "--output_type", "uint8"])
    said = run("evaluate", "m.tflite", "out.tflite", *SAMPLED[1:], "--html", "p.html", "--json", cwd=tmp_path)
    (candidate,) = json.loads(said.stdout)["candidates"]
    assert candidate["snr_db"] == pytest.approx(told["snr_db"], abs=0.01) and candidate["latency_ms"] > 0
    snr = {node["name"]: node["snr_db"] for node in candidate["nodes"]}
    assert min(snr["first"], snr["active"]) > 30 > 20 > snr["frail"]
    assert "frail" in (tmp_path / "p.html").read_text()
