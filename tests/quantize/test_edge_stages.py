"""The rules of ONE's stages, each on the smallest graph that shows it."""

import json

import numpy as np
import pytest

from support import assert_fails, inspect, run
from support.circle_file import Graph, dump, save_samples
from support.edge_operators import Case
from support.program import PROGRAM, run_tool

F = np.float32
ROUND, FINISH, ALONE = "--quantize_dequantize_weights", "--quantize_with_minmax", "--quantize_weights"


def away(x):
    return np.sign(x) * np.floor(np.abs(np.float64(x)) + 0.5)


def grid(low, high, dtype="uint8"):
    low, high = min(float(low), 0), max(float(high), 0)
    if dtype == "int16":
        return F(max(max(-low, high) / 32767, 1e-8)), 0
    scale = max((high - low) / 255, 1e-5)
    return F(scale), away(-low / scale)


def grid_of(tensor):
    return tensor["scale"].item(), tensor["zero_point"].item()


def calibrated(folder, graph, *samples):
    """Each sample is an array for each input."""
    data = save_samples(folder / "data.h5", [[np.asarray(x, F) for x in sample] for sample in samples])
    model, out = graph.save(folder / "m.circle"), folder / "ranges.circle"
    run("calibrate", "--input_model", model, "--output_model", out, "--input_data", data, "--no-sync")
    return out


def quantized(folder, graph, sample, *options, words=("uint8", "channel"), layers=None):
    if layers:
        (folder / "config.json").write_text(json.dumps({"layers": layers}))
        options += ("--config", folder / "config.json")
    run(
        "quantize",
        FINISH,
        "float32",
        *words,
        calibrated(folder, graph, sample),
        folder / "q.circle",
        *options,
        "--no-sync",
    )
    return dump(folder / "q.circle")


def chain(*operators):
    """x[4], then t0, t1 and so on."""
    graph = Graph()
    last = graph.input("x", [4])
    for number, name in enumerate(operators):
        options = {"RESHAPE": {"new_shape": [4]}, "SOFTMAX": {"beta": 1.0}}.get(name, {})
        last = graph.add(name, [last], {f"t{number}": [4]}, **options)
    return graph


def dense(weights, bias=None):
    graph = Graph()
    units, depth = np.shape(weights)
    inputs = [graph.input("x", [1, depth]), graph.constant("w", weights)]
    graph.add(
        "FULLY_CONNECTED", [*inputs, None if bias is None else graph.constant("b", bias)], {"y": [1, units]}
    )
    return graph


X = [[-7, 8, 0.3, 2]]


@pytest.mark.parametrize(
    ("low", "high", "scale", "zero"),
    [(-7, 8, 0.05882353, 119), (2, 5, 0.019607844, 0), (-5, -2, 0.019607844, 255), (0, 0, 1e-5, 0),
     (-1e-4, 1e-4, 1e-5, 10), (-8, 8, 0.0627451, 128)],
)  # fmt: skip
def test_uint8_grids(tmp_path, low, high, scale, zero):
    assert grid_of(quantized(tmp_path, chain("NEG"), [[low, high, low, high]])["x"]) == (F(scale), zero)


@pytest.mark.parametrize("words", [("uint8", "layer"), ("uint8", "channel"), ("int16", "channel")])
def test_weights_and_bias_to_the_bit(tmp_path, words):
    rng = np.random.default_rng(0)
    w, b, x = (rng.normal(size=shape).astype(F) for shape in ([1, 37, 41, 13], [13], [1, 37, 41, 13]))
    graph = Graph()
    inputs = [graph.input("x", x.shape), graph.constant("w", w), graph.constant("b", b)]
    graph.add("DEPTHWISE_CONV_2D", inputs, {"y": [1, 1, 1, 13]}, padding="VALID", stride_w=1, stride_h=1)
    model, one, two, three = graph.save(tmp_path / "m.circle"), *(tmp_path / f"{n}.circle" for n in "123")
    run("quantize", ROUND, "float32", *words, model, one)
    run(
        "calibrate",
        "--input_model",
        one,
        "--output_model",
        two,
        "--input_data",
        save_samples(tmp_path / "d.h5", [[x]]),
    )
    run("quantize", two, three, FINISH, "float32", *words)
    first, last = dump(one)["w"], dump(three)

    channels = w.reshape(-1, 13).T if words[1] == "channel" else [w]
    scale, zero = (np.array(side) for side in zip(*(grid(c.min(), c.max(), words[0]) for c in channels)))
    origin = first["min"] if words[0] == "uint8" else F(0)
    integers = away((np.clip(w, first["min"], first["max"]) - origin) * F(1 / np.float64(scale)))
    bias_scale = grid(x.min(), x.max(), words[0])[0] * scale
    np.testing.assert_array_equal(first["weights"], F(integers) * scale + origin)
    np.testing.assert_array_equal(last["w"]["weights"], integers)
    np.testing.assert_array_equal([last["w"]["scale"], last["w"]["zero_point"]], [scale, zero])
    np.testing.assert_array_equal(last["b"]["scale"], bias_scale)
    np.testing.assert_array_equal(last["b"]["weights"], away(b * F(1 / np.float64(bias_scale))))
    assert (first["quantized_dimension"], last["w"]["quantized_dimension"]) == (
        0,
        3 * (words[1] == "channel"),
    )
    assert last["b"]["weights"].dtype == ("int32" if words[0] == "uint8" else "int64")
    assert not any("min" in tensor for tensor in last.values())


@pytest.mark.parametrize(("dtype", "top"), [("int4", 7), ("int8", 127), ("int16", 32767)])
@pytest.mark.parametrize("shape", [(3, 5), (4, 9001)])
def test_weights_alone(tmp_path, dtype, top, shape):
    w = np.random.default_rng(0).normal(size=shape).astype(F)
    model, out = dense(w, np.ones(shape[0])).save(tmp_path / "m.circle"), tmp_path / "w.circle"
    run("quantize", ALONE, "float32", dtype, "channel", model, out)
    tensors, scale = dump(out), np.abs(w).max(1) / F(top)
    np.testing.assert_array_equal(tensors["w"]["scale"], scale)
    np.testing.assert_array_equal(tensors["w"]["weights"], away(w * F(1 / np.float64(scale))[:, None]))
    assert tensors["b"]["weights"].dtype == F and not tensors["y"]
    assert run("compare", model, out, "--atol", 0.51 * scale.max(), "--rtol", 0).returncode == 0


@pytest.mark.parametrize(
    ("operator", "narrow", "wide"),
    [("LOGISTIC", (1 / 256, 0), 1 / 32768), ("TANH", (1 / 128, 128), 1 / 32768),
     ("SOFTMAX", (1 / 255, 0), 1 / 32767), ("FLOOR", (1, 119), 1), ("CEIL", (1, 119), 1)],
)  # fmt: skip
def test_fixed_outputs_travel_forward(tmp_path, operator, narrow, wide):
    tensors = quantized(tmp_path, chain(operator, "RESHAPE"), X, "--output_type", "int16")
    assert grid_of(tensors["t0"]) == grid_of(tensors["t1"]) == (F(narrow[0]), narrow[1])
    assert grid_of(tensors["t1_Quantize"]) == (F(wide), 0)


def test_concatenation_lends_its_grid_to_inputs_that_nothing_else_reads(tmp_path):
    graph = chain("RELU", "RESHAPE")
    shared, constant = graph.add("ABS", ["x"], {"shared": [4]}), graph.constant("c", [-20.0, 1])
    graph.outputs = [graph.add("CONCATENATION", ["t1", shared, constant], {"y": [10]}), shared]
    tensors = quantized(tmp_path, graph, X)
    assert {grid_of(tensors[name]) for name in ("y", "t1", "t0", "c")} == {grid(-20, 8)}
    assert grid_of(tensors["shared"]) == grid(0, 8)
    assert tensors["c"]["weights"].tolist() == [0, 191]


def test_fused_concatenation_lends_nothing(tmp_path):
    graph = chain()
    graph.add(
        "CONCATENATION", ["x", graph.constant("c", [-20.0, 1])], {"y": [6]}, fused_activation_function="RELU"
    )
    tensors = quantized(tmp_path, graph, X)
    assert [grid_of(tensors[name]) for name in "xcy"] == [grid(-7, 8), grid(-20, 1), grid(0, 8)]


@pytest.mark.parametrize(
    ("value", "expected", "stored"), [(30, (-7, 30), 255), (np.finfo(F).min, (-7, 8), 0)]
)
def test_pad_value(tmp_path, value, expected, stored):
    graph = chain()
    graph.add("PADV2", ["x", graph.constant("amounts", [[1, 1]]), graph.constant("c", F(value))], {"y": [6]})
    tensors = quantized(tmp_path, graph, X)
    assert {grid_of(tensors[name]) for name in "xcy"} == {grid(*expected)}
    assert tensors["c"]["weights"] == stored and "scale" not in tensors["amounts"]


@pytest.mark.parametrize(("options", "expected"), [((), (2, 8)), (("--TF-style_maxpool",), (-7, 8))])
def test_max_pool(tmp_path, options, expected):
    graph = Graph()
    window = {"padding": "VALID", "stride_w": 2, "stride_h": 1, "filter_width": 2, "filter_height": 1}
    graph.add("MAX_POOL_2D", [graph.input("x", [1, 1, 4, 1])], {"y": [1, 1, 2, 1]}, **window)
    tensors = quantized(tmp_path, graph, [np.reshape(X, [1, 1, 4, 1])], *options, "--save_min_max")
    assert grid_of(tensors["y"]) == grid(*expected)
    assert (tensors["y"]["min"], tensors["y"]["max"]) == expected


@pytest.mark.parametrize(
    ("dtype", "stored", "zeros"), [("uint8", [1, 0, 1], [0, 1, 0]), ("int16", [1, -1, 1], [0, 0, 0])]
)
def test_instance_norm_keeps_its_gains_exactly(tmp_path, dtype, stored, zeros):
    x, gamma, beta = np.random.default_rng(0).normal(size=[2, 3, 4, 3]), F([0.7, -0.2, 0]), F([1, 2, 3])
    graph = Graph()
    inputs = [graph.input("x", x.shape), graph.constant("gamma", gamma), graph.constant("beta", beta)]
    graph.add("INSTANCE_NORM", inputs, {"y": x.shape}, epsilon=0.01)
    tensors = quantized(tmp_path, graph, [x], "--save_min_max", words=(dtype, "channel"))
    y = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 0.01) * gamma + beta
    np.testing.assert_allclose(
        [tensors["y"]["min"][0], tensors["y"]["max"][0]], [y.min(), y.max()], atol=1e-5
    )
    assert [tensors["gamma"][key].tolist() for key in ("weights", "zero_point")] == [stored, zeros]
    np.testing.assert_array_equal(tensors["gamma"]["scale"], np.abs(gamma))


def test_rms_norm(tmp_path):
    x, gamma, graph = np.random.default_rng(0).normal(size=[2, 5, 3]), F([0.7, -0.2, 2]), Graph()
    graph.add(
        "RMS_NORM", [graph.input("x", x.shape), graph.constant("gamma", gamma)], {"y": x.shape}, epsilon=0.01
    )
    tensors = quantized(tmp_path, graph, [x], "--save_min_max")
    y = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 0.01) * gamma
    np.testing.assert_allclose(
        [tensors["y"]["min"][0], tensors["y"]["max"][0]], [y.min(), y.max()], atol=1e-5
    )
    np.testing.assert_array_equal(tensors["gamma"]["scale"], np.abs(gamma))


def test_each_reader_gets_its_own_copy_of_a_constant(tmp_path):
    graph = dense(np.eye(4) * 3, np.ones(4))
    graph.add("FULLY_CONNECTED", ["y", "w", "b"], {"z": [1, 4]})
    tensors = quantized(tmp_path, graph, [X])
    copy = next(name for name in tensors if name.startswith("b_"))
    assert len(tensors) == 7
    for bias, source in (("b", "x"), (copy, "y")):
        np.testing.assert_array_equal(
            tensors[bias]["scale"], tensors[source]["scale"] * tensors["w"]["scale"]
        )


def test_neighbouring_int16_layers_need_no_conversion_between_them(tmp_path):
    layers = [{"names": ["t1", "t2"], "dtype": "int16", "granularity": "channel"}]
    tensors = quantized(tmp_path, chain("NEG", "RELU", "TANH", "NEG"), X, layers=layers)
    assert set(tensors) == {"x", "t0", "t0_Quantize", "t1", "t2", "t2_Quantize", "t3"}
    assert grid_of(tensors["t0_Quantize"]) == grid(-8, 7, "int16")
    assert grid_of(tensors["t2_Quantize"]) == (1 / 128, 128)


@pytest.mark.parametrize(("usual", "own"), [("uint8", "int16"), ("int16", "uint8")])
@pytest.mark.parametrize(
    "name",
    [
        "CONV_2D",
        "DEPTHWISE_CONV_2D",
        "FULLY_CONNECTED",
        "TRANSPOSE_CONV",
        "AVERAGE_POOL_2D",
        "MAX_POOL_2D",
        "ADD",
        "MUL",
        "MEAN",
        "RELU",
        "PRELU",
        "PAD",
        "SLICE",
        "SQUEEZE",
        "RESIZE_BILINEAR",
        "BATCH_MATMUL",
        "CONCATENATION",
        "PACK",
        "SPLIT",
        "SPLIT_V",
        "UNPACK",
        "GATHER",
        "STRIDED_SLICE",
    ],
)
def test_a_layer_of_another_type(tmp_path, name, usual, own):
    case, grain = Case(name, 0), {"uint8": "layer", "int16": "channel"}
    layers = [{"name": "y", "dtype": own, "granularity": grain[own]}]
    tensors = quantized(tmp_path, case.graph, case.sample(), words=(usual, grain[usual]), layers=layers)
    floats = dump(tmp_path / "ranges.circle")

    def recorded(tensor, dtype):
        return grid(floats[tensor]["min"][0], floats[tensor]["max"][0], dtype)

    joins, moves = (
        name in ("CONCATENATION", "PACK"),
        name.startswith(("SPLIT", "UNPACK", "GATHER", "STRIDED")),
    )
    assert grid_of(tensors["x0"]) == recorded("x0", usual)
    assert grid_of(tensors["x0_Quantize"]) == recorded("y" if joins else "x0", own)
    assert grid_of(tensors["y"]) == recorded("x0" if moves else "y", own)
    assert grid_of(tensors["y_Quantize"]) == recorded("y", usual)
    for key in filter(None, case.graph.operators[0][1]):
        got, (_, dtype, values) = tensors[key], case.graph.tensors[key]
        if values is not None and dtype == F:
            shape = [-1 if axis == got["quantized_dimension"] else 1 for axis in range(values.ndim)]
            scale, zero = got["scale"].reshape(shape), got["zero_point"].reshape(shape)
            assert got["weights"].dtype in (own, {"uint8": "int32", "int16": "int64"}[own])
            assert np.all(np.abs((got["weights"] - zero) * scale - values) <= 0.51 * scale + 1e-6)
        elif values is not None:
            assert list(got) == ["weights"] and np.array_equal(got["weights"], values)


def test_one_hot_lends_its_grid(tmp_path):
    graph = chain()
    graph.add("CAST", ["x"], {"i": [4]}, "int32", in_data_type=0, out_data_type=2)
    values = [graph.constant(name, value) for name, value in (("depth", 3), ("on", 5.0), ("off", -1.0))]
    graph.add("ONE_HOT", ["i", *values], {"y": [4, 3]}, axis=-1)
    tensors = quantized(tmp_path, graph, X)
    assert {grid_of(tensors[name]) for name in ("y", "on", "off")} == {grid(-1, 5)}
    assert (tensors["on"]["weights"], tensors["off"]["weights"], tensors["i"]) == (255, 0, {})


def test_a_constant_without_a_rule(tmp_path):
    graph = chain()
    graph.add("ADD", ["x", graph.add("SIN", [graph.constant("c", np.ones(4))], {"s": [4]})], {"y": [4]})
    words = [FINISH, "float32", "uint8", "layer", calibrated(tmp_path, graph, X), tmp_path / "q.circle"]
    assert_fails("quantize", *words, says=["SIN", "'c'", "no rule"], untouched=tmp_path)


def test_one_output_stands_for_its_operator(tmp_path):
    graph = chain()
    graph.add("SPLIT", [graph.constant("axis", 0), "x"], {"a": [2], "b": [2]}, num_splits=2)
    layers = [{"name": "old", "alternate": {"new": ["b"]}, "dtype": "int16", "granularity": "channel"}]
    tensors = quantized(tmp_path, graph, X, layers=layers)
    assert {grid_of(tensors[name]) for name in ("x_Quantize", "a", "b")} == {grid(-7, 8, "int16")}
    assert grid_of(tensors["b_Quantize"]) == grid(0, 2)


def test_float_edges(tmp_path):
    layers = [{"name": "t0", "dtype": "int16", "granularity": "channel"}]
    quantized(
        tmp_path, chain("NEG", "ABS"), X, "--input_type", "float32", "--output_type=float32", layers=layers
    )
    details = json.dumps(inspect(tmp_path / "q.circle"))
    assert '{"name": "x", "type": "F32"' in details and '{"name": "t1_Dequantize", "type": "F32"' in details
    assert '"QUANTIZE": 2' in details


@pytest.mark.parametrize("scheme", [["uint8", "--granularity", "channel"], ["int8"]])
def test_a_bias_that_would_overflow_raises_its_scale(tmp_path, scheme):
    model = dense([[1e-4, -1e-4], [1.0, 2]], [500.0, 1]).save(tmp_path / "m.circle")
    np.save(tmp_path / "x.npy", F([[-0.1, 0.1]]))
    result = run("quantize", model, tmp_path / "q.circle", *scheme, "--input_data", tmp_path / "x.npy")
    assert "raised 1 weight scale" in result.stderr
    tensors = dump(tmp_path / "q.circle")
    np.testing.assert_allclose(tensors["b"]["weights"] * tensors["b"]["scale"], [500, 1], rtol=1e-3)
    assert tensors["w"]["scale"][1] == F(2 / (255 if scheme[0] == "uint8" else 127))


@pytest.mark.parametrize("scheme", ["uint8", "int8"])
def test_layers_are_reported_worst_first(tmp_path, scheme):
    graph = chain("RELU")
    graph.add("MUL", ["t0", graph.constant("c", [1e-3, 1, 1, 1])], {"<b>frail": [4]})
    np.save(tmp_path / "x.npy", F([[1000, 1, 2, 1.5]]))
    model, page = graph.save(tmp_path / "m.circle"), tmp_path / "page.html"
    options = "--input_data", tmp_path / "x.npy", "--html", page, "--min-snr", 0
    said = run("quantize", model, tmp_path / "q.circle", scheme, *options).stdout
    rows = [line.split() for line in said.split("worst first:\n")[1].split("  SNR of")[0].splitlines()]
    assert [row[-1] for row in rows] == ["<b>frail", "t0"]
    exact = np.array([1000, 1, 2, 1.5])
    noise = exact - away(exact * 0.255) / 0.255
    assert float(rows[1][0]) == pytest.approx(10 * np.log10(exact @ exact / (noise @ noise)), abs=0.06)
    assert "frail" in page.read_text() and "<b>frail" not in page.read_text()


@pytest.mark.parametrize(
    ("layers", "says"),
    [
        ([{"name": "t9", "dtype": "int16"}], ["config.json", "unknown layer 't9'"]),
        ([{"names": ["t0", "t0"], "dtype": "int16"}], "twice"),
        ([{"name": "t0", "dtype": "int16", "granularity": "layer"}], "channel"),
        ([{"name": "t0", "dtype": "int8"}], "uint8 and int16"),
        ([{"name": "t0", "alternate": {"k": ["t1"]}, "dtype": "int16"}], "more than one"),
        ([{"dtype": "int16"}], "name"),
        ({}, "layers"),
    ],
)
def test_bad_config(tmp_path, layers, says):
    model, config = chain("NEG", "ABS").save(tmp_path / "m.circle"), tmp_path / "config.json"
    config.write_text(json.dumps({"layers": layers}), encoding="utf-8-sig")
    words = [ROUND, "float32", "uint8", "layer", "--config", config]
    assert_fails("quantize", *words, model, tmp_path / "q.circle", says=says, untouched=tmp_path)


def test_stages_out_of_order(tmp_path):
    model = dense([[1.0, 2], [3, -4]]).save(tmp_path / "m.circle")
    one, two, three, out = (tmp_path / f"{name}.circle" for name in ("1", "2", "3", "out"))
    run("quantize", ROUND, "float32", "uint8", "channel", model, one)
    assert "RANDOM" in run("calibrate", "--input_model", one, "--output_model", two, "--quiet").stderr
    run("quantize", FINISH, "float32", "uint8", "channel", two, three)
    for words, says in [
        ([FINISH, "float32", "uint8", "channel", one, out], ["1.circle", "'x'", "calibrate"]),
        ([FINISH, "float32", "int16", "channel", two, out], ["'y'", "same type"]),
        ([FINISH, "float32", "uint8", "layer", two, out], ["'y'", "same type"]),
        ([ALONE, "float32", "int8", "channel", one, out], "float model"),
        ([ROUND, "float32", "uint8", "channel", three, out], "already quantized"),
        ([FINISH, "float32", "uint8", "channel", three, out], "already quantized"),
        ([three, out, "int8"], "already quantized"),
        ([ROUND, "float32", "uint8", "channel", model, model], "input"),
    ]:
        assert_fails("quantize", *words, says=says, untouched=tmp_path, status=None)
    assert_fails(
        "calibrate", "--input_model", three, "--output_model", out, says="already", untouched=tmp_path
    )


@pytest.mark.parametrize(
    "words",
    [[ROUND, "float32", "int16", "layer"], [ROUND, "float32", "int8", "channel"], [ROUND, "uint8", "layer"],
     [ALONE, "float32", "uint8", "channel"],
     [FINISH, "float32", "uint8", "channel", "--input_type", "uint8,uint8"],
     [FINISH, "float32", ROUND, "float32", "uint8", "layer"]],
)  # fmt: skip
def test_wrong_usage(tmp_path, words):
    model = chain("NEG").save(tmp_path / "m.circle")
    assert_fails(
        "quantize", *words, model, tmp_path / "q.circle", says="--help", status=2, untouched=tmp_path
    )


def test_weights_with_nan(tmp_path):
    model = dense([[1, np.nan]]).save(tmp_path / "m.tflite")
    assert_fails(
        "quantize",
        model,
        tmp_path / "q.tflite",
        "int8",
        "--weights-only",
        says=["'w'", "NaN"],
        untouched=tmp_path,
    )


def test_dump_names(tmp_path):
    graph = chain()
    graph.add("NEG", ["x"], {"a/b": [4]})
    assert dump(graph.save(tmp_path / "m.circle")) == {"x": {}, "a_b": {}}
    graph.add("NEG", ["a/b"], {"a_b": [4]})
    model = graph.save(tmp_path / "m.circle")
    assert_fails(
        "dump", model, "--tensors_to_hdf5", tmp_path / "t.h5", says=["'a/b'", "'a_b'"], untouched=tmp_path
    )


def test_the_programs_of_one_by_their_own_names(tmp_path):
    def call(name, *words):
        (tmp_path / name).unlink(missing_ok=True)
        (tmp_path / name).symlink_to(PROGRAM)
        return run_tool([tmp_path / name, *words], cwd=tmp_path)

    model, data = dense([[1.0, 2], [3, -4]], [1.0, 2]).save(tmp_path / "m.circle"), tmp_path / "d.h5"
    save_samples(data, [[F([[n, -1]])] for n in range(5)])
    words = ["float32", "uint8", "channel"]
    call("circle-quantizer", "--verbose", ROUND, *words, model, "1.circle")
    call("record-minmax", "--input_model", "1.circle", "--output_model", "2.circle", "--input_data", data)
    call("circle-quantizer", FINISH, *words, "2.circle", "3.circle")
    call("circle-tensordump", "3.circle", "--tensors_to_hdf5", "3.h5")
    assert "w: uint8 [2, 2]" in call("circle-tensordump", "--tensors", "3.circle").stdout

    run("quantize", model, tmp_path / "q.circle", "uint8", "--granularity", "channel", "--input_data", data)
    run("dump", tmp_path / "q.circle", "--tensors_to_hdf5", tmp_path / "q.h5")
    run("compare", tmp_path / "3.h5", tmp_path / "q.h5", "--rtol", 0, "--atol", 0)


@pytest.mark.parametrize(
    "words",
    [["--requantize", "int8", "uint8"], ["--force_quantparam", "t0", "2", "0"],
     ["--copy_quantparam", "x", "t0"], ["--fake_quantize"], ["--quantize_onnx_fq_model"]],
)  # fmt: skip
def test_the_other_actions_of_one_are_refused_by_name(tmp_path, words):
    model = chain("NEG").save(tmp_path / "m.circle")
    says = [words[0], "ONE's circle-quantizer"]
    assert_fails("quantize", *words, model, tmp_path / "q.circle", says=says, status=2, untouched=tmp_path)
