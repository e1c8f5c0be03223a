"""Every operator against LiteRT: our float interpreter, and the integer models that we write."""

import numpy as np
import pytest

from support import litert, run
from support.circle_file import Graph, recorded_ranges
from support.edge_operators import RECIPES, Case, expose
from support.edge_weighted import WEIGHTED, weighted_graph

HAVE_WINDOWS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "AVERAGE_POOL_2D", "MAX_POOL_2D"}
INTEGER = [
    "ADD",
    "SUB",
    "MUL",
    "MAXIMUM",
    "MINIMUM",
    "BATCH_MATMUL",
    "FULLY_CONNECTED",
    "CONCATENATION",
    "PACK",
    "UNPACK",
    "SPLIT",
    "SPLIT_V",
    "RESHAPE",
    "SQUEEZE",
    "TRANSPOSE",
    "SLICE",
    "STRIDED_SLICE",
    "GATHER",
    "PAD",
    "PADV2",
    "MEAN",
    "SUM",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "SOFTMAX",
    "RELU",
    "RELU6",
    "LOGISTIC",
    "TANH",
    "LEAKY_RELU",
    "FILL",
]
JUMPY = {"ARG_MAX", "ARG_MIN", "ONE_HOT", "EMBEDDING_LOOKUP"}  # a rounded input may pick another index


@pytest.fixture(
    params=[range(2), pytest.param(range(2, 15), marks=pytest.mark.thorough)], ids=["few", "many"]
)
def seeds(request, name):
    factor = 3 if name in HAVE_WINDOWS or name in ("STRIDED_SLICE", "GATHER") else 1
    return range(factor * request.param.start, factor * request.param.stop)


def all_outputs(path, samples, xnnpack):
    runner = litert.interpreter(path, xnnpack)
    return np.concatenate([y.ravel() for sample in samples for y in litert.invoke(runner, sample)])


@pytest.mark.parametrize("name", RECIPES)
def test_interpreter_agrees(name, seeds, tmp_path):
    for seed in seeds:
        case = Case(name, seed)
        sample, outputs = case.sample(), case.graph.operators[-1][2]
        wanted = litert.invoke(litert.interpreter(case.graph.save(tmp_path / "m.tflite"), False), sample)
        places = [expose(case.graph, output, 48) for output in outputs]
        model, out = case.graph.save(tmp_path / "m.tflite"), tmp_path / "out.tflite"
        np.savez(tmp_path / "x.npz", *(values[None] for values in sample))
        run(
            "calibrate",
            "--input_model",
            model,
            "--output_model",
            out,
            "--input_data",
            tmp_path / "x.npz",
            "--no-sync",
        )
        ranges = recorded_ranges(out)
        for output, chosen, values in zip(outputs, places, wanted, strict=True):
            got = [*ranges[output], *(ranges[f"{output}@{i}"][0] for i in chosen)]
            expected = [values.min(), values.max(), *values.ravel()[chosen]]
            np.testing.assert_allclose(got, expected, rtol=2e-5, atol=2e-5, err_msg=f"seed {seed}")


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize("name", RECIPES)
def test_integer_model_runs(name, scheme, seeds, tmp_path):
    for seed in seeds:
        case = Case(name, seed)
        samples = [case.sample() for _ in range(6)]
        model, out = case.graph.save(tmp_path / "m.tflite"), tmp_path / "out.tflite"
        np.savez(tmp_path / "x.npz", *map(np.stack, zip(*samples)))
        said = run("quantize", model, out, scheme, "--input_data", tmp_path / "x.npz", "--no-sync").stderr
        floats = set(litert.float_operators(out))
        assert (name in floats) == (f"{name} stays float32" in said)
        if name in INTEGER or name in HAVE_WINDOWS:
            assert floats == {"QUANTIZE", "DEQUANTIZE"}
        wanted = all_outputs(model, samples, False)
        for xnnpack in (True, False):
            error = np.abs(all_outputs(out, samples, xnnpack) - wanted)
            typical = np.median(error) if name in JUMPY else np.sqrt(np.mean(error**2))
            assert typical <= 0.03 * np.abs(wanted).max(), f"seed {seed}, XNNPACK {xnnpack}"


def check_weights_alone(graph, samples, folder):
    model, out = graph.save(folder / "m.tflite"), folder / "out.tflite"
    run("quantize", model, out, "int8", "--weights-only", "--no-sync")
    assert litert.schema.TensorType.INT8 in [t.type for t in litert.read(out).subgraphs[0].tensors]
    wanted = all_outputs(model, samples, False)
    for xnnpack in (True, False):
        assert litert.relative_error(all_outputs(out, samples, xnnpack), wanted) < 0.02, xnnpack


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"])
def test_weights_alone_run(name, tmp_path):
    for seed in range(8):
        case = Case(name, seed)
        # An activation that clips would shrink the signal that the error is set against, but not the error.
        case.graph.operators[-1][3]["fused_activation_function"] = "NONE"
        check_weights_alone(case.graph, [case.sample() for _ in range(6)], tmp_path)


@pytest.mark.parametrize("name", WEIGHTED)
def test_other_weights_alone_run(name, tmp_path):
    graph, rng = weighted_graph(name), np.random.default_rng(0)
    shape, dtype, _ = graph.tensors["x"]
    low, high = (0, 32) if dtype == "i4" else (-1, 1)
    check_weights_alone(graph, [[rng.uniform(low, high, shape).astype(dtype)] for _ in range(6)], tmp_path)


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize(
    ("masking", "floats"), [("SELECT_V2", set()), ("ADD", {"ADD", "RESHAPE", "SOFTMAX"})]
)
def test_a_mask_leaves_the_scores_their_levels(masking, floats, scheme, tmp_path):
    graph, visible = Graph(), np.tri(8, dtype=bool)
    scores = graph.input("x", [8, 8])
    if masking == "ADD":
        inputs = [scores, graph.constant("mask", np.where(visible, 0, -1e9))]
    else:
        inputs = [graph.constant("visible", visible), scores, graph.constant("mask", -2e38)]
    graph.add(
        "RESHAPE", [graph.add(masking, inputs, {"masked": [8, 8]})], {"r": [1, 8, 8]}, new_shape=[1, 8, 8]
    )
    graph.add("SOFTMAX", ["r"], {"y": [1, 8, 8]}, beta=1.0)
    model, out = graph.save(tmp_path / "m.tflite"), tmp_path / "out.tflite"
    samples = 2 * np.random.default_rng(0).normal(size=(20, 1, 8, 8)).astype("f")
    np.save(tmp_path / "x.npy", samples[:, 0])
    run("quantize", model, out, scheme, "--input_data", tmp_path / "x.npy")
    assert set(litert.float_operators(out)) - {"QUANTIZE", "DEQUANTIZE"} == floats
    wanted = all_outputs(model, samples, False)
    for xnnpack in (True, False):
        assert litert.relative_error(all_outputs(out, samples, xnnpack), wanted) < 0.03
