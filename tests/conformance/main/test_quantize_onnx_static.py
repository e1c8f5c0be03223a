"""Static int8: what ONNX Runtime fuses, and that the fused model computes what the file says."""

import json
import platform
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from support import assert_fails, command, onnx_models, onnx_peer, run
from support.onnx_models import check, interface, outputs, session, snr
from support.program import run_tool

IMAGE = (1, 8, 12, 12)
FLOAT_LAYERS = {"Conv", "FusedConv", "NhwcFusedConv", "Gemm", "FusedGemm", "MatMul", "BatchNormalization"}


def random(*shape, seed=0):
    return np.random.default_rng([*shape, seed]).standard_normal(shape, "f4")


def kernel(*shape, seed=0):
    return random(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def fused(path, level="EXTENDED"):
    """A session, and how often each operator occurs in it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level}", levels.ORT_DISABLE_ALL)
    options.optimized_model_filepath = str(path.with_suffix(".fused"))
    opened = onnxruntime.InferenceSession(path, options)
    model = onnx.load(options.optimized_model_filepath, "protobuf")
    return opened, Counter(item.op_type for item in model.graph.node)


def unsaturated(path):
    """A session that is right for full-range weights on any x86: without VNNI, it makes them unsigned."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options)


class Case:
    """A graph from x to y, with samples."""

    def __init__(self, folder, nodes, weights, shape=IMAGE, opset=17, rank=None, draw=random):
        self.source, self.out, self.samples = (folder / name for name in ("m.onnx", "out.onnx", "x.npy"))
        ports = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)
            for name, dims in (("x", shape), ("y", [None] * (rank or len(shape))))
        ]
        tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
        graph = helper.make_graph(nodes, "g", ports[:1], ports[1:], tensors)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
        onnx.save(onnx.shape_inference.infer_shapes(model), self.source)
        sizes = [5 if isinstance(size, str) else size for size in shape]
        np.save(self.samples, draw(64, *sizes))
        self.held_out = draw(8, *sizes, seed=1)

    def results(self, opened):
        return np.stack([opened.run(None, {"x": x})[0] for x in self.held_out])

    def quantize(self, *words, least=25):
        """The operators that ONNX Runtime runs. No search may come to the rescue."""
        run("quantize", self.source, self.out, "int8", "--input_data", self.samples, "--min-snr=off", *words)
        check(self.out)
        original, (opened, operators) = session(self.source), fused(self.out)
        assert interface(opened) == interface(original)
        optimized = [unsaturated(self.out)] if "--full-range" in words else [opened, session(self.out)]
        for variant in (fused(self.out, "NONE")[0], *optimized):
            self.snr = snr(self.results(original), self.results(variant))
            assert self.snr > least
        return operators

    def stored(self):
        return {item.name: numpy_helper.to_array(item) for item in onnx.load(self.out).graph.initializer}


def norm(name, channels):
    """Some gains are negative, and one channel is dead but for its shift."""
    gains = 1 + random(channels) / 4
    gains[::3] *= -1
    gains[1], gains[2] = 1e-12, 0
    parts = gains, random(channels, seed=1) / 2, random(channels, seed=2) / 2, 1 + random(channels) ** 2
    return {f"{name}.{part}": values for part, values in zip("gbmv", parts)}


def residual_network(folder, **options):
    same = {"pads": [1] * 4}
    nodes = [
        node("Conv", ["x", "w1"], ["c1"], **same),
        node("BatchNormalization", ["c1", *norm("n", 16)], ["n1"], epsilon=0.1),
        node("Relu", ["n1"], ["r1"]),
        node("Conv", ["r1", "w2", "b2"], ["c2"], group=16, **same),
        node("Mul", ["gain", "c2"], ["m2"]),
        node("Sub", ["m2", "shift"], ["s2"]),
        node("Add", ["s2", "r1"], ["sum"]),
        node("Relu", ["sum"], ["r2"]),
        node("Conv", ["r2", "w3"], ["c3"], group=2),
        node("GlobalAveragePool", ["c3"], ["mean"]),
        node("Flatten", ["mean"], ["flat"]),
        node("Gemm", ["flat", "w4", "b4"], ["y"], transB=1, alpha=0.5, beta=2.0),
    ]
    weights = {
        "w1": kernel(16, 8, 3, 3),
        "w2": kernel(16, 1, 3, 3),
        "b2": random(16),
        "w3": kernel(24, 8, 1, 1),
    }
    weights |= {
        "gain": random(16, 1, 1),
        "shift": random(1, 16, 1, 1),
        "w4": kernel(10, 24),
        "b4": random(10) / 9,
    }
    return Case(folder, nodes, weights | norm("n", 16), rank=2, **options)


@pytest.mark.parametrize("opset", [10, 11, 13, 17, 21])
def test_a_residual_network_runs_in_integers_from_end_to_end(tmp_path, opset):
    case = residual_network(tmp_path, opset=opset)
    operators = case.quantize()
    expected = {"QLinearConv": 3, "QLinearAdd": 1, "QLinearGlobalAveragePool": 1, "QGemm": 1}
    assert {name: operators[name] for name in expected} == expected
    assert operators["QuantizeLinear"] == 1 and not operators.keys() & {*FLOAT_LAYERS, "DequantizeLinear"}
    assert onnx.load(case.out).opset_import[0].version == opset
    assert not case.stored().keys() & {"n.g", "gain", "shift", "w1"}


def test_an_opset_without_quantized_operators_is_refused(tmp_path):
    case = residual_network(tmp_path, opset=9)
    assert_fails(
        "quantize", case.source, "int8", "--input_data", case.samples, says=["opset 9", "10 or more"]
    )


def test_the_operators_between_convolutions_are_fused(tmp_path):
    nodes = [
        node("Conv", ["x", "w1"], ["c1"]),
        node("Clip", ["c1", "zero", "top"], ["clipped"]),
        node("MaxPool", ["clipped"], ["small"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Split", ["small"], ["left", "right"], axis=1),
        node("Conv", ["left", "w2"], ["c2"]),
        node("Sigmoid", ["c2"], ["gate"]),
        node("Mul", ["c2", "gate"], ["silu"]),
        node("LeakyRelu", ["right"], ["leaky"]),
        node("AveragePool", ["leaky"], ["smooth"], kernel_shape=[3, 3], pads=[1] * 4),
        node("Concat", ["silu", "smooth"], ["both"], axis=1),
        node("Shape", ["c2"], ["unused"]),
        node("Resize", ["both", "", "twice"], ["large"]),
        node("Conv", ["large", "w3"], ["y"]),
    ]
    weights = {"w1": kernel(16, 8, 1, 1), "w2": kernel(8, 8, 1, 1), "w3": kernel(4, 16, 3, 3)}
    weights |= {"zero": np.float32(0), "top": np.float32(1.5), "twice": np.array([1, 1, 2, 2], "f4")}
    operators = Case(tmp_path, nodes, weights).quantize()
    assert all(
        operators[f"QLinear{name}"] == 1 for name in ["Sigmoid", "Mul", "LeakyRelu", "AveragePool", "Concat"]
    )
    assert (operators["QuantizeLinear"], operators["QLinearConv"], operators["DequantizeLinear"]) == (1, 3, 1)


@pytest.mark.parametrize(
    ("attributes", "is_fused"),
    [
        ({"ceil_mode": 1}, True),
        ({"count_include_pad": 1, "pads": [1] * 4}, True),
        ({"ceil_mode": 1, "count_include_pad": 1}, False),
        ({"dilations": [1, 1]}, False),
        ({"dilations": [2, 2]}, False),
    ],
)
def test_a_pool_is_fused_only_where_the_kernel_is_right(tmp_path, attributes, is_fused):
    nodes = [
        node("Conv", ["x", "w1"], ["c"]),
        node("Relu", ["c"], ["r"]),
        node("AveragePool", ["r"], ["p"], kernel_shape=[2, 2], strides=[2, 2], **attributes),
        node("Conv", ["p", "w2"], ["y"]),
    ]
    weights = {"w1": kernel(16, 8, 1, 1), "w2": kernel(4, 16, 1, 1)}
    operators = Case(tmp_path, nodes, weights, (1, 8, 7, 7), opset=19).quantize()
    assert (operators["QLinearConv"], operators["QLinearAveragePool"]) == (2, is_fused)


@pytest.mark.parametrize("group", [1, 2])
def test_transposed_convolutions_have_a_scale_for_each_output(tmp_path, group):
    nodes = [
        node("ConvTranspose", ["x", "w", "b"], ["up"], strides=[2, 2], group=group),
        node("BatchNormalization", ["up", *norm("n", 6)], ["normed"]),
        node("Relu", ["normed"], ["r"]),
        node("Conv", ["r", "v"], ["y"]),
    ]
    weights = {"w": kernel(8, 6 // group, 2, 2), "b": random(6), "v": kernel(4, 6, 1, 1)}
    case = Case(tmp_path, nodes, weights | norm("n", 6))
    assert case.quantize()["BatchNormalization"] == (group > 1)
    assert case.stored()["w_scale"].shape == (6 // group,)


@pytest.mark.parametrize("shape", [(5, 32), ("n", 32), (2, 5, 32), ("n", "m", 32)], ids=str)
def test_products_fuse_at_any_rank(tmp_path, shape):
    nodes = [
        node("MatMul", ["x", "up"], ["a"]),
        node("Add", ["bias", "a"], ["b"]),
        node("Relu", ["b"], ["c"]),
        node("Transpose", ["stored"], ["middle"]),
        node("MatMul", ["c", "middle"], ["d"]),
        node("MatMul", ["d", "down"], ["e"]),
        node("Add", ["e", "last"], ["f"]),
        node("Add", ["f", "d"], ["y"]),
    ]
    weights = {"up": kernel(32, 48), "bias": random(48), "stored": kernel(20, 48), "down": kernel(20, 20)}
    operators = Case(tmp_path, nodes, weights | {"last": random(20)}, shape).quantize()
    assert operators["QGemm"] + operators["QLinearMatMul"] + operators["MatMulIntegerToFloat"] == 3


@pytest.mark.parametrize("shape", [(5, 32), (2, 5, 32)], ids=str)
@pytest.mark.parametrize("shifts", [False, True])
@pytest.mark.parametrize(("reader", "others"), [("Relu", ""), ("Clip", "l"), ("Add", "x"), ("Mul", "x")])
def test_a_product_fuses_whatever_reads_its_floats(tmp_path, shape, shifts, reader, others):
    nodes = [
        node("MatMul", "xw", "a"),
        *([node("Add", "ab", "c")] * shifts),
        node(reader, ("c" if shifts else "a") + others, "d"),
        node("Neg", "d", "y"),
    ]
    weights = {"w": kernel(32, 32), "b": random(32), "l": np.float32(-1)}
    operators = Case(tmp_path, nodes, weights, shape).quantize()
    assert operators["QGemm"] + operators["MatMulIntegerToFloat"] == 1


LOUDNESS = np.where(np.arange(200) % 90 == 7, np.float32(100), np.float32(1))


def with_loud_channels(*shape, seed=0):
    return (random(*shape, seed=seed) + 1) * LOUDNESS


def for_loud_channels(outputs, seed=0):
    return random(200, outputs, seed=seed) / LOUDNESS[:, None]


@pytest.mark.parametrize("shape", [(5, 200), ("n", "m", 200)], ids=str)
def test_a_few_loud_channels_do_not_drown_the_others(tmp_path, shape):
    nodes = [
        node("MatMul", "xq", "a"),
        node("Add", "ab", "c"),
        node("Transpose", "k", "t"),
        node("MatMul", "xt", "d"),
        node("Add", "cd", "y"),
    ]
    weights = {"q": for_loud_channels(40), "b": random(40), "k": for_loud_channels(40, seed=1).T}
    case = Case(tmp_path, nodes, weights, shape, draw=with_loud_channels)
    operators = case.quantize(least=27)
    assert operators["QGemm"] + operators["MatMulIntegerToFloat"] == 2
    assert operators["Mul"] == operators["QuantizeLinear"] == 1
    assert "Mul" not in case.quantize("--max_percentile", 99, least=0) and case.snr < 10


def test_a_smoothed_value_is_still_itself_to_its_other_readers(tmp_path):
    nodes = [
        node("MatMul", "xu", "h"),
        node("Relu", "h", "r"),
        node("Gemm", "rw", "a", transB=1),
        node("Add", "ar", "y"),
    ]
    weights = {"u": kernel(200, 200) * LOUDNESS, "w": for_loud_channels(200).T * 10}
    case = Case(tmp_path, nodes, weights, (8, 200))
    assert case.quantize()["QGemm"] == 1 and "r/smoothing" in case.stored()


def test_no_smoothing_stores_a_shared_weight_again(tmp_path):
    nodes = [
        node("MatMul", "xw", "a"),
        node("Neg", "x", "n"),
        node("MatMul", "nw", "b"),
        node("Sub", "ab", "y"),
    ]
    case = Case(tmp_path, nodes, {"w": random(200, 40)}, (5, 200), draw=with_loud_channels)
    case.quantize(least=20)
    assert sum(array.ndim == 2 for array in case.stored().values()) == 1


@pytest.mark.parametrize("mask", [-np.inf, np.finfo("f4").min, -1e4])
def test_masks_decide_no_range(tmp_path, mask):
    nodes = [
        node("Conv", ["x", "wq"], ["q"]),
        node("Add", ["q", "hidden_channel"], ["masked"]),
        node("Softmax", ["masked"], ["shares"], axis=1),
        node("Conv", ["shares", "wk"], ["k"]),
        node("Pad", ["k", "pads", "mask"], ["padded"]),
        node("MaxPool", ["padded"], ["pooled"], kernel_shape=[3, 3]),
        node("Conv", ["pooled", "wv"], ["v"]),
        node("Add", ["v", "causal"], ["scores"]),
        node("Softmax", ["scores"], ["attention"]),
        node("MatMul", ["attention", "wo"], ["y"]),
    ]
    weights = {name: kernel(8, 8, 1, 1, seed=seed) for seed, name in enumerate(("wq", "wk", "wv"))}
    weights |= {"wo": random(12, 12), "pads": np.array([0, 0, 1, 1] * 2), "mask": np.float32(mask)}
    weights["causal"] = np.triu(np.full((12, 12), mask, "f4"), 1)
    weights["hidden_channel"] = np.array([mask, *[0] * 7], "f4")[:, None, None]
    operators = Case(tmp_path, nodes, weights).quantize()
    assert operators["QLinearConv"] == 3 and operators["MatMulIntegerToFloat"] == 1


@pytest.mark.parametrize("between", ["Identity", "Relu", "Transpose"])
def test_a_float_layer_between_integer_ones_stays_float_in_the_runtime(tmp_path, between):
    nodes = [
        node("Conv", ["x", "w1"], ["a"]),
        node(between, ["a"], ["b"], **({"perm": [0, 1, 3, 2]} if between == "Transpose" else {})),
        node("Conv", ["b", "w2", "b2"], ["c"]),
        node("Conv", ["c", "w3"], ["y"]),
    ]
    weights = {f"w{i}": kernel(8, 8, 1, 1, seed=i) for i in (1, 2, 3)} | {"b2": random(8)}
    operators = Case(tmp_path, nodes, weights).quantize("--exclude", "w2")
    assert operators["QLinearConv"] == 2 and operators["Conv"] == 1


def test_a_shared_weight_is_stored_once(tmp_path):
    nodes = [node("Conv", [x, "w", "b"], [y], pads=[1] * 4) for x, y in ("xa", "ac", "cy")]
    case = Case(tmp_path, nodes, {"w": kernel(8, 8, 3, 3), "b": random(8)})
    assert case.quantize()["QLinearConv"] == 3
    assert sum(array.ndim == 4 for array in case.stored().values()) == 1


def test_what_cannot_be_calibrated_is_dynamic(tmp_path):
    def branch(name):
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph([node("MatMul", ["c", "inner"], [name])], name, [], [result])

    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node("If", ["yes"], ["y"], then_branch=branch("then"), else_branch=branch("else")),
    ]
    case = Case(tmp_path, nodes, {"w": kernel(8, 8, 1, 1), "inner": random(12, 30), "yes": np.array(True)})
    assert case.quantize()["QLinearConv"] == 1 and "inner_quantized" in case.stored()


def test_the_bias_takes_the_mean_error_of_the_weights(tmp_path):
    def draw(*shape, seed=0):
        return random(*shape, seed=seed) / 4 + random(8, 1, 1) * 3

    weights = {"w": kernel(16, 4, 3, 3)}
    case = Case(tmp_path, [node("Conv", "xw", "y", group=2)], weights, draw=draw)
    case.quantize("--no-bias-correction")
    plain = case.snr
    case.quantize(least=plain + 1)


def saturating(folder):
    """All inputs and weights are near their largest."""

    def draw(*shape, seed=0):
        return 1 - np.abs(random(*shape, seed=seed)) / 20

    nodes = [node("Conv", "xw", "c", pads=[1] * 4), node("MatMul", "cv", "y")]
    return Case(folder, nodes, {"w": draw(16, 8, 3, 3), "v": -draw(12, 32)}, draw=draw)


def test_two_products_fit_in_16_bits_unless_the_full_range_is_asked_for(tmp_path):
    case = saturating(tmp_path)
    for words, fits in (([], True), (["--full-range"], False)):
        case.quantize(*words)
        largest = max(np.abs(case.stored()[f"{name}_quantized"].astype(int)).max() for name in "wv")
        assert (2 * 255 * largest < 2**15) == fits and largest >= 64


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an older x86 for the native program")
def test_the_default_is_right_on_avx2_without_vnni(tmp_path):
    case, full = saturating(tmp_path), tmp_path / "full.onnx"
    case.quantize("--full-range")
    case.out.rename(full)
    case.quantize()
    np.save(case.samples, case.held_out[:1])
    evaluate = command("evaluate", case.source, case.out, full, "--input_data", case.samples, "--json")
    found = json.loads(run_tool(["qemu-x86_64", "-cpu", "Haswell", *evaluate]).stdout)["candidates"]
    assert found[0]["snr_db"] > 35 and found[1]["snr_db"] < 10


@pytest.mark.parametrize(
    ("name", "count", "words"),
    [
        ("resnet18", 8, []),
        ("minilm", 16, []),
        pytest.param("resnet50", 32, [], marks=pytest.mark.thorough),
        pytest.param("resnet50", 32, ["--full-range"], marks=pytest.mark.thorough),
    ],
)
def test_real_models_beside_quantize_static(tmp_path, name, count, words):
    path, feeds = getattr(onnx_models, name)()
    ours, theirs = tmp_path / "ours.onnx", tmp_path / "theirs.onnx"
    samples = onnx_models.save_samples(name, tmp_path / "samples.npz", count)
    said = run("quantize", path, ours, "int8", "--input_data", samples, *words, "--json", "--no-sync").stdout
    onnx_peer.static(onnx_peer.with_channel_scales(path, tmp_path), theirs, samples, full_range=bool(words))
    assert json.loads(said)["outputs"][0]["float_nodes"] == []
    assert ours.stat().st_size <= 0.28 * path.stat().st_size
    opened, operators = fused(ours)
    left = {operator: operators[operator] for operator in operators.keys() & FLOAT_LAYERS}
    assert left == ({"MatMul": 6} if name == "minilm" else {})  # those of attention have no weights
    exact = outputs(session(path), feeds)
    sides = (unsaturated(ours), unsaturated(theirs)) if words else (opened, session(theirs))
    figures = [snr(exact, outputs(side, feeds)) for side in sides]
    print(f"{name} {words}: {figures[0]:.1f} dB against {figures[1]:.1f} dB")
    assert figures[0] >= figures[1]


@pytest.mark.thorough
def test_a_language_model_keeps_its_predictions(tmp_path):
    path, feeds = onnx_models.distilgpt2()
    out, samples = tmp_path / "out.onnx", onnx_models.save_samples("distilgpt2", tmp_path / "x.npz", 32)
    run("quantize", path, out, "int8", "--input_data", samples, "--min-snr=off", "--no-sync")
    np.savez(samples, input_ids=feeds["input_ids"][:16])
    said = run("evaluate", path, out, "--input_data", samples, "--json").stdout
    (logits,) = json.loads(said)["candidates"][0]["outputs"]
    print(f"distilgpt2: {logits['snr_db']:.1f} dB, top-1 agreement {logits['top1']:.1%}")
    assert logits["snr_db"] > 30 and logits["top1"] > 0.8
