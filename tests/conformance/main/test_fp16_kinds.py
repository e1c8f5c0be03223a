"""Kinds of graphs that half precision breaks. In fp16 each keeps 45 dB, and still shrinks to 0.6 of its size.

ONNX Runtime's CPU provider computes float16 nodes in float32, so the judge is onnx.reference.
"""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnx.reference import ReferenceEvaluator

from support import external_data, run
from support.onnx_models import check, distance, session
from support.real import fetch

WIDTH = 96
F = np.float32


def random(*shape, seed=0):
    return np.random.default_rng([*shape, seed]).standard_normal(shape, "f4")


def layer(seed, rows=WIDTH, columns=WIDTH):
    return random(rows, columns, seed=seed) / F(rows**0.5)


def save(path, nodes, feeds, weights, rank, opset=17):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    used = {name for item in nodes for name in item.input}
    tensors = [
        numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items() if name in used
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * rank)
    graph = helper.make_graph(nodes, "g", inputs, [output], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return path


def decibels(exact, approximate):
    return -20 * np.log10(max(distance(exact, approximate), 1e-30))


def in_reference(path, feeds):
    return ReferenceEvaluator(str(path)).run(None, feeds)[0]


def evaluate(source, out, feeds, *more, **options):
    np.savez(out.with_suffix(".npz"), **{name: array[None] for name, array in feeds.items()})
    words = "evaluate", source, out, "--input_data", out.with_suffix(".npz"), "--json", "--threads", 1
    return json.loads(run(*words, *more, **options).stdout)["candidates"][0]


def assert_safe(source, out, feeds, *options, most=0.6):
    run("quantize", source, out, "fp16", "--no-sync", *options)
    check(out)
    exact = session(source).run(None, feeds)[0]
    assert decibels(exact, in_reference(out, feeds)) >= 45
    assert decibels(exact, session(out).run(None, feeds)[0]) >= 45
    assert evaluate(source, out, feeds, "--min-snr", 45)["passed"]
    assert out.stat().st_size <= most * source.stat().st_size


def between_layers(path, nodes, weights=(), x=None, **feeds):
    """The nodes make `z` of `h`."""
    feeds["x"] = random(8, WIDTH) if x is None else x
    nodes = [node("MatMul", ["x", "first"], ["h"]), *nodes, node("MatMul", ["z", "last"], ["y"])]
    weights = {"first": layer(1), "last": layer(2), "one": np.array([1]), "two": F(2), **dict(weights)}
    return save(path, nodes, feeds, weights, feeds["x"].ndim), feeds


def rotary(product):
    return [
        node("Cast", ["steps"], ["real"], to=TensorProto.FLOAT),
        node(product, ["real", "frequencies"], ["angles"]),
        node("Sin", ["angles"], ["sines"]),
        node("Mul", ["h", "sines"], ["z"]),
    ]


FREQUENCIES = {"frequencies": 1e4 ** -np.linspace(0, 1, WIDTH, dtype="f4")[None]}
STEPS = 4001 + np.arange(8)[:, None]
LOUD = random(8, WIDTH) * F([[3e3], [1], [1e-2], [300]] * 2)
MASK = np.triu(np.ones((8, WIDTH), "f4"))
ALIBI = [
    node("Cast", ["position_ids"], ["real"], to=TensorProto.FLOAT),
    node("Mul", ["slopes", "real"], ["bias"]),
    node("Add", ["h", "bias"], ["scores"]),
    node("Softmax", ["scores"], ["z"]),
]
SLOPES = {"slopes": np.linspace(0.1, 0.7, 16, dtype="f4")[:, None]}

KINDS = {
    "rotary": (rotary("MatMul"), FREQUENCIES, {"steps": STEPS}),
    "rotary past 65504": (rotary("Mul"), FREQUENCIES, {"steps": 20 * STEPS}),
    "alibi": (ALIBI, SLOPES, {"x": random(16, WIDTH), "position_ids": 4001 + np.arange(WIDTH)[None]}),
    "alibi of a range": (
        [node("Range", ["start", "end", "step"], ["position_ids"]), *ALIBI],
        SLOPES | {"end": np.array(4001 + WIDTH), "step": np.array(1)},
        {"x": random(16, WIDTH), "start": np.array(4001)},
    ),
    "alibi of an input by another name": (
        [node("Identity", ["pos"], ["position_ids"]), *ALIBI],
        SLOPES,
        {"x": random(16, WIDTH), "pos": 4001 + np.arange(WIDTH)[None]},
    ),
    "a mask of float times": (
        [
            node("Transpose", ["times"], ["turned"]),
            node("Greater", ["turned", "times"], ["is_later"]),
            node("Where", ["is_later", "two", "h"], ["z"]),
        ],
        {},
        {"x": random(WIDTH, WIDTH), "times": 30000 + np.arange(WIDTH, dtype=F)[:, None]},
    ),
    "cosine similarity": (
        [
            node("MatMul", ["x", "other"], ["g"]),
            node("Mul", ["h", "g"], ["terms"]),
            node("ReduceSum", ["terms", "one"], ["dot"]),
            node("ReduceL2", ["h"], ["h_norm"], axes=[1]),
            node("ReduceL2", ["g"], ["g_norm"], axes=[1]),
            node("Mul", ["h_norm", "g_norm"], ["norms"]),
            node("Div", ["dot", "norms"], ["cosine"]),
            node("Mul", ["h", "cosine"], ["z"]),
        ],
        {"other": layer(1) + layer(3)},
        {"x": 300 * random(8, WIDTH)},
    ),
    "distances to a codebook": (
        [
            node("ReduceSumSquare", ["h"], ["energy"], axes=[1]),
            node("MatMul", ["h", "codes"], ["dots"]),
            node("Mul", ["dots", "two"], ["twice"]),
            node("Sub", ["energy", "twice"], ["z"]),
        ],
        {"codes": 1000 * layer(3)},
        {"x": 300 * random(8, WIDTH)},
    ),
    "log-mel": (
        [
            node("Pow", ["h", "two"], ["power"]),
            node("MatMul", ["power", "filters"], ["mel"]),
            node("Clip", ["mel", "floor"], ["clipped"]),
            node("Log", ["clipped"], ["z"]),
        ],
        {"filters": np.abs(layer(3)), "floor": F(1e-10)},
        {"x": LOUD},
    ),
    "logarithm of probabilities": (
        [node("Softmax", ["h"], ["p"]), node("Log", ["p"], ["z"])],
        {},
        {"x": 6 * random(8, WIDTH)},
    ),
    "tiny epsilon": (
        [node("Relu", ["h"], ["r"]), node("Add", ["r", "epsilon"], ["p"]), node("Log", ["p"], ["z"])],
        {"epsilon": F(1e-12)},
        {},
    ),
    "tiny divisors among others": (
        [node("Mul", ["h", "scales"], ["small"]), node("Div", ["small", "scales"], ["z"])],
        {"scales": np.logspace(-9, 0, WIDTH, dtype="f4")},
        {},
    ),
    "a variance that is spelled out": (
        [
            node("Add", ["variance", "two"], ["padded"]),
            node("Sqrt", ["padded"], ["spread"]),
            node("Reciprocal", ["spread"], ["factor"]),
            node("Mul", ["h", "factor"], ["z"]),
        ],
        {"variance": np.full(WIDTH, 1e12, F)},
        {"x": 1e6 * random(8, WIDTH)},
    ),
    "sum of squares": (
        [
            node("ReduceSumSquare", ["h"], ["energy"], axes=[1]),
            node("Mul", ["energy", "gains"], ["weighted"]),
            node("Log", ["weighted"], ["z"]),
        ],
        {"gains": 1 + np.abs(random(WIDTH))},
        {"x": LOUD},
    ),
    "gram matrix": (
        [
            node("Transpose", ["h"], ["turned"]),
            node("MatMul", ["turned", "h"], ["gram"]),
            node("LayerNormalization", ["gram", "gains"], ["z"]),
        ],
        {"gains": random(WIDTH)},
        {"x": 300 * random(8, WIDTH)},
    ),
    "unit length": ([node("LpNormalization", ["h"], ["z"])], {}, {"x": LOUD}),
    "instance normalization": (
        [node("InstanceNormalization", ["h", "gains", "gains"], ["z"])],
        {"gains": random(8)},
        {"x": LOUD[None]},
    ),
    "masked rows": (
        [
            node("Mul", ["hidden", "lowest"], ["mask"]),
            node("Add", ["h", "mask"], ["scores"]),
            node("Max", ["scores", "lowest"], ["bounded"]),
            node("Softmax", ["bounded"], ["z"]),
        ],
        {"lowest": np.finfo(F).min},
        {"hidden": MASK, "x": 2 * random(8, WIDTH) + 30 * (np.arange(8) == 0)[:, None].astype("f4")},
    ),
    "transposed batch": (
        [node("Reshape", ["h", "same"], ["kept"]), node("Transpose", ["kept"], ["z"], perm=[1, 0, 2])],
        {"same": np.array([0, 0, -1])},
        {"x": random(2, 4, WIDTH)},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_without_samples(tmp_path, kind):
    nodes, weights, feeds = KINDS[kind]
    source, feeds = between_layers(tmp_path / "m.onnx", nodes, weights, **feeds)
    assert_safe(source, tmp_path / "out.onnx", feeds)


FEATURES = 2000 + 3 * random(8, WIDTH)
UNITS = np.resize(F([1e6, 1]), WIDTH)
STATISTICS = {"mean": np.full(WIDTH, 2000.4, F), "nine": np.full(WIDTH, 9, F), "ones": np.ones(WIDTH, F)}
PREPARATIONS = {
    "a large mean": ([node("Sub", ["x", "mean"], ["d"]), node("Div", ["d", "nine"], ["h"])], FEATURES),
    "a normalization": ([node("BatchNormalization", ["x", "ones", "ones", "mean", "nine"], ["h"])], FEATURES),
    "unlike units": (
        [node("Identity", ["x"], ["same"]), node("Mul", ["same", "inverse_units"], ["h"])],
        random(8, WIDTH) * UNITS,
    ),
    "ids as floats": (
        [
            node("Squeeze", ["x", "one"], ["column"]),
            node("Cast", ["column"], ["ids"], to=TensorProto.INT32),
            node("Gather", ["table", "ids"], ["h"]),
        ],
        2049 + np.arange(8, dtype=F)[:, None],
    ),
}


@pytest.mark.parametrize("kind", PREPARATIONS)
def test_inputs_are_prepared_in_float32(tmp_path, kind):
    nodes, x = PREPARATIONS[kind]
    weights = {"w": layer(1), "inverse_units": 1 / UNITS, "one": np.array([1]), "table": random(2100, WIDTH)}
    nodes = [*nodes, node("MatMul", ["h", "w"], ["y"])]
    source = save(tmp_path / "m.onnx", nodes, {"x": x}, weights | STATISTICS, 2)
    assert_safe(source, tmp_path / "out.onnx", {"x": x})


def test_fourier_features_of_an_input(tmp_path):
    nodes = [node("MatMul", ["x", "b"], ["a"]), node("Sin", ["a"], ["s"]), node("MatMul", ["s", "w"], ["y"])]
    feeds, weights = {"x": random(8, 32)}, {"b": 60 * random(32, 256), "w": layer(1, 256, 256)}
    assert_safe(save(tmp_path / "m.onnx", nodes, feeds, weights, 2), tmp_path / "out.onnx", feeds)


def test_a_wide_layer_before_a_sine_still_shrinks(tmp_path):
    nodes, feeds = [node("MatMul", ["x", "w"], ["a"]), node("Cos", ["a"], ["y"])], {"x": random(8, 300)}
    source = save(tmp_path / "m.onnx", nodes, feeds, {"w": layer(1, 300, 300)}, 2)
    assert_safe(source, tmp_path / "out.onnx", feeds)


def test_the_table_of_integer_features_still_shrinks(tmp_path):
    nodes = [node("Cast", ["counts"], ["x"], to=TensorProto.FLOAT), node("Mul", ["x", "table"], ["y"])]
    feeds = {"counts": np.arange(WIDTH)[:, None]}
    assert_safe(save(tmp_path / "m.onnx", nodes, feeds, {"table": layer(1)}, 2), tmp_path / "out.onnx", feeds)


def test_a_warp_samples_the_same_places(tmp_path):
    nodes = [
        node("Relu", ["x"], ["h"]),
        node("MatMul", ["h", "w"], ["shift"]),
        node("Add", ["shift", "identity"], ["theta"]),
        node("MatMul", ["points", "theta"], ["grid"]),
        node("GridSample", ["image", "grid"], ["warped"]),
        node("MatMul", ["warped", "last"], ["y"]),
    ]
    points = np.stack([np.linspace(-1, 1, 1400), np.zeros(1400), np.ones(1400)], -1, dtype=F)[None, None]
    weights = {"w": layer(1, 2100, 2) / 1000, "identity": np.eye(3, 2, dtype=F), "points": points}
    feeds = {"x": random(3, 2100), "image": random(1, 1, 1, 1400)}
    source = save(tmp_path / "m.onnx", nodes, feeds, weights | {"last": layer(2, 1400, 64)}, 4)
    assert_safe(source, tmp_path / "out.onnx", feeds)


def test_a_warp_by_affine_grid(tmp_path):
    nodes = [
        node("Relu", ["x"], ["h"]),
        node("MatMul", ["h", "w"], ["shift"]),
        node("Add", ["shift", "identity"], ["theta"]),
        node("Shape", ["image"], ["size"]),
        node("AffineGrid", ["theta", "size"], ["grid"]),
        node("GridSample", ["image", "grid"], ["y"]),
    ]
    weights = {"w": layer(1, 2100, 3) / 1000, "identity": np.eye(2, 3, dtype=F)}
    feeds = {"x": random(1, 2, 2100), "image": random(1, 1, 2, 512)}
    assert_safe(save(tmp_path / "m.onnx", nodes, feeds, weights, 4, opset=20), tmp_path / "out.onnx", feeds)


def test_an_output_in_large_units(tmp_path):
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("Mul", ["h", "spread"], ["y"])]
    feeds = {"x": random(8, WIDTH)}
    source = save(tmp_path / "m.onnx", nodes, feeds, {"w": layer(1), "spread": F(5e4)}, 2)
    assert_safe(source, tmp_path / "out.onnx", feeds)


@pytest.mark.parametrize("size", [3e4, 1e-7])
def test_samples_show_what_the_graph_does_not(tmp_path, size):
    """Nothing but their values is out of range, and the search for 20 dB would not mend the small ones."""
    nodes = [node("Relu", ["h"], ["r"]), node("LayerNormalization", ["r", "gains"], ["z"], epsilon=1e-30)]
    source, feeds = between_layers(
        tmp_path / "m.onnx", nodes, {"gains": random(WIDTH)}, random(8, WIDTH) * F(size * 9)
    )
    out, samples = tmp_path / "out.onnx", tmp_path / "x.npy"
    run("quantize", source, out, "fp16", "--no-sync")
    assert not evaluate(source, out, feeds, "--min-snr", 45, status=1)["passed"]
    np.save(samples, feeds["x"][None])
    assert_safe(source, out, feeds, "--input_data", samples)
    (result,) = json.loads(run("quantize", source, out, "fp16", "--input_data", samples, "--json").stdout)[
        "outputs"
    ]
    assert result["float_nodes"] == []
    assert result["snr_db"] == pytest.approx(evaluate(source, out, feeds)["snr_db"], abs=0.01)


def test_min_snr_keeps_the_nodes_in_which_digits_cancel(tmp_path):
    nodes = [node("Add", ["h", "offset"], ["sum"]), node("Sub", ["sum", "offset"], ["z"])]
    source, feeds = between_layers(tmp_path / "m.onnx", nodes, {"offset": np.full(WIDTH, 500, F)})
    np.save(tmp_path / "x.npy", feeds["x"][None])
    assert_safe(source, tmp_path / "out.onnx", feeds, "--input_data", tmp_path / "x.npy", "--min-snr", 45)


def test_a_vocoder_keeps_its_phase(tmp_path):
    """Its pitch is summed into a phase, and the angle of a faint spectrum is read from a quotient."""
    nodes = [
        node("MatMul", ["x", "predictor"], ["pitch"]),
        node("Add", ["pitch", "base"], ["frequency"]),
        node("CumSum", ["frequency", "time"], ["phase"]),
        node("Sin", ["phase"], ["sines"]),
        node("Mul", ["sines", "fading"], ["faint"]),
        node("Split", ["faint"], ["imaginary", "real"], axis=1),
        node("Div", ["imaginary", "real"], ["slope"]),
        node("Atan", ["slope"], ["angle"]),
        node("MatMul", ["angle", "decoder"], ["y"]),
    ]
    weights = {
        "predictor": layer(1),
        "base": F(5),
        "time": np.array(0),
        "decoder": layer(2, WIDTH // 2, 2000),
    }
    feeds = {"x": random(300, WIDTH), "fading": np.logspace(0, -10, 300, dtype="f4")[:, None]}
    assert_safe(save(tmp_path / "m.onnx", nodes, feeds, weights, 2), tmp_path / "out.onnx", feeds)


def normalized_layer(path, operator, gains, size=1.0, epsilon=1e-5):
    """A layer whose channels are `gains` times as large, on inputs of that size, with its statistics."""
    gains = np.resize(F(gains), WIDTH)
    is_conv, spread = operator == "Conv", gains * F(size)
    nodes = [
        node(operator, ["x", "w", "b"], ["h"]),
        node("BatchNormalization", ["h", "gamma", "gamma", "mean", "variance"], ["y"], epsilon=epsilon),
    ]
    weights = {
        "w": np.ascontiguousarray((layer(1) * gains).T[..., None]) if is_conv else layer(1) * gains,
        "b": random(WIDTH) * spread,
        "gamma": random(WIDTH, seed=1),
        "mean": random(WIDTH, seed=2) * spread,
        "variance": spread**2,
    }
    feeds = {"x": F(size) * (random(2, WIDTH, 4) if is_conv else random(8, WIDTH))}
    return save(path, nodes, feeds, weights, feeds["x"].ndim), feeds


@pytest.mark.parametrize("operator", ["Conv", "Gemm"])
@pytest.mark.parametrize(("gains", "epsilon"), [([1e4], 1e-5), ([1e7, 1, 30], 1e-5), ([1e-7, 1], 1e-20)])
def test_variances_out_of_range_are_folded(tmp_path, operator, gains, epsilon):
    source, feeds = normalized_layer(tmp_path / "m.onnx", operator, gains, epsilon=epsilon)
    np.save(tmp_path / "x.npy", feeds["x"][None])
    assert_safe(source, tmp_path / "out.onnx", feeds, "--input_data", tmp_path / "x.npy")
    assert_safe(source, tmp_path / "out.onnx", feeds)
    assert {item.data_type for item in onnx.load(tmp_path / "out.onnx").graph.initializer} == {
        TensorProto.FLOAT16
    }


def test_a_variance_that_comes_from_the_input_stays_float32(tmp_path):
    source, feeds = normalized_layer(tmp_path / "m.onnx", "Conv", [1], size=1e5)
    assert_safe(source, tmp_path / "out.onnx", feeds)


@pytest.mark.parametrize("size", [1, 300])
def test_evaluate_rounds_as_the_reference_does(tmp_path, size):
    """All in float16, the sum drowns the data, or overflows. ONNX Runtime alone shows neither."""
    nodes = [node("Add", ["h", "offset"], ["sum"]), node("Sub", ["sum", "offset"], ["z"])]
    feeds = {"x": size * random(8, WIDTH)}
    source, _ = between_layers(
        tmp_path / "m.onnx", nodes, {"offset": np.full(WIDTH, min(500 * size, 65280), F)}, **feeds
    )
    out = tmp_path / "out.onnx"
    run("quantize", source, out, "fp16", "--no-sync")
    with np.errstate(all="ignore"):
        expected = decibels(in_reference(source, feeds), in_reference(out, feeds))
    figures = evaluate(source, out, feeds, status=int(size > 1))
    if size == 1:
        assert figures["snr_db"] == pytest.approx(expected, abs=0.5)
    else:
        assert not np.isfinite(expected) and "'sum' (Add)" in figures["problem"]
    on_this_cpu = decibels(session(source).run(None, feeds)[0], session(out).run(None, feeds)[0])
    assert figures["widened_snr_db"] == pytest.approx(on_this_cpu, abs=0.1)


@pytest.mark.parametrize(
    ("name", "x", "most"),
    [
        ("rotary", np.arange(3984, 4016)[None], 0.6),
        ("log-mel", None, 0.6),
        (
            "large-variance",
            F([1e4, -3e5]).reshape(1, 2, 1, 1),
            2,
        ),  # its 32 bytes of weights cannot pay for a Cast
    ],
)
def test_the_reference_cases(tmp_path, name, x, most):
    folder = external_data("failing")
    x = np.load(folder / f"{name}.npy").reshape(-1, 64) if x is None else x
    assert_safe(folder / f"{name}.onnx", tmp_path / "out.onnx", {"x": x}, most=most)


@pytest.mark.thorough
def test_kokoro(tmp_path):
    source = fetch("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx") / "onnx" / "model.onnx"
    hello_world = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]])
    feeds = {"input_ids": hello_world, "style": random(1, 256) / 10, "speed": F([1])}
    run("quantize", source, tmp_path / "out.onnx", "fp16", "--no-sync")
    figures = evaluate(source, tmp_path / "out.onnx", feeds)
    print({key: figures[key] for key in ("snr_db", "widened_snr_db", "bytes")})
    assert min(figures["snr_db"], figures["widened_snr_db"]) >= 40
    assert figures["bytes"] <= 0.65 * source.stat().st_size
    words = "quantize", source, tmp_path / "out.onnx", "fp16", "--input_data", tmp_path / "out.npz", "--json"
    (result,) = json.loads(run(*words, "--threads", 1, "--no-sync").stdout)["outputs"]
    print(f"with samples: {result['snr_db']} dB in {result['bytes']} bytes")
    assert result["snr_db"] >= 40 and result["float_nodes"] == []
