"""Awkward graphs, quantized: each passes the checker, and gives ONNX Runtime nearly the float answer."""

import shutil
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnx.reference import ReferenceEvaluator

from support import assert_fails, run
from support.onnx_models import check, distance, interface, session
from support.program import run_tool

BOUNDS = {"int8": 0.03, "int8 --weights-only": 0.02, "int4": 0.2, "int4 --asymmetric": 0.2, "fp16": 0.003}
each_mode = pytest.mark.parametrize("mode", BOUNDS)


def random(*shape, seed=0):
    return np.random.default_rng([*shape, seed]).standard_normal(shape, "f4")


X = random(5, 70)
W = random(70, 37)


def port(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def graph(nodes, inputs, outputs, weights=()):
    """`outputs` maps names to ranks, or to example arrays."""
    declared = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * kind)
        if isinstance(kind, int)
        else port(name, kind)
        for name, kind in outputs.items()
    ]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in dict(weights).items()]
    return helper.make_graph(nodes, "g", [port(*item) for item in inputs.items()], declared, tensors)


def constant(name, array):
    return node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(array)))


def floats_left(model):
    """The shapes of the float32 matrices in a graph and its subgraphs."""
    attributes = [attribute for item in model.node for attribute in item.attribute]
    tensors = [*model.initializer, *(attribute.t for attribute in attributes)]
    shapes = [tuple(t.dims) for t in tensors if t.data_type == TensorProto.FLOAT and np.prod(t.dims) > 1000]
    return shapes + [shape for attribute in attributes for shape in floats_left(attribute.g)]


@pytest.fixture
def convert(tmp_path):
    """Quantizes a graph, checks the result against it, and returns the new model."""

    def convert(made, mode, feeds=None, opset=17, ir=8, left=(), bound=None, **fields):
        source, out = tmp_path / "m.onnx", tmp_path / "out.onnx"
        opsets = [helper.make_opsetid("", opset), *fields.pop("opsets", [])]
        onnx.save(helper.make_model(made, opset_imports=opsets, ir_version=ir, **fields), source)
        run("quantize", source, out, *mode.split(), "--no-sync")
        check(out)
        before, after = session(source), session(out)
        assert interface(after) == interface(before)
        feeds = feeds or {"x": X}
        for exact, approximate in zip(before.run(None, feeds), after.run(None, feeds)):
            assert exact.shape == approximate.shape
            assert distance(exact, approximate) <= (bound or BOUNDS[mode])
        model = onnx.load(out)
        assert floats_left(model.graph) == list(left)
        assert model.opset_import[0].version == opset
        return model

    return convert


def product(weight=W, x=X):
    return graph([node("MatMul", ["x", "w"], ["y"])], {"x": x}, {"y": x.ndim}, {"w": weight})


@pytest.mark.parametrize("block", [16, 32, 64, 128, 256])
@pytest.mark.parametrize("options", ["", "--asymmetric", "--float-inputs"])
def test_block_sizes_that_do_not_divide_k(convert, block, options):
    x = random(2, 3, 301)
    made = convert(product(random(301, 9), x), f"int4 --block-size {block} {options}", {"x": x}, bound=0.17)
    attributes = {attribute.name: attribute.i for attribute in made.graph.node[0].attribute}
    assert attributes["block_size"] == block
    assert attributes.get("accuracy_level") == (None if options == "--float-inputs" else 4)


@each_mode
def test_channels_of_zeros_and_of_every_size(convert, tmp_path, mode):
    sizes = np.ones(37, "f4")
    sizes[[0, 16, 36]] = 0
    if mode != "fp16":
        sizes[1:3] = 1e-20, 1e15
    convert(product(W * sizes), mode, bound=0.5)
    y = session(tmp_path / "out.onnx").run(None, {"x": X})[0]
    assert np.abs(y[:, sizes == 0]).max() < 1e-30  # ONNX Runtime's fused kernels leave a trace of the scale
    assert distance((X @ W)[:, sizes > 0], y[:, sizes > 0] / sizes[sizes > 0]) < BOUNDS[mode]


@each_mode
@pytest.mark.parametrize(
    "attributes", [{}, {"transB": 1}, {"transA": 1, "alpha": 0.5}, {"beta": -3.0}, {"beta": 0.0}]
)
def test_gemm(convert, mode, attributes):
    x = X.T.copy() if "transA" in attributes else X
    weights = {"w": W.T if "transB" in attributes else W, "b": 5 * random(37)}
    convert(
        graph([node("Gemm", ["x", "w", "b"], ["y"], **attributes)], {"x": x}, {"y": 2}, weights),
        mode,
        {"x": x},
    )


@each_mode
def test_a_shared_weight_is_stored_once(convert, mode):
    nodes = [
        node("Identity", ["w"], ["same"]),
        node("MatMul", ["x", "w"], ["y"]),
        node("Gemm", ["x", "same"], ["z"]),
    ]
    made = convert(graph(nodes, {"x": X}, {"y": 2, "z": 2}, {"w": W}), mode)
    assert sum(np.prod(tensor.dims) > 1000 for tensor in made.graph.initializer) == 1
    assert sum(item.op_type == "DynamicQuantizeLinear" for item in made.graph.node) == (mode == "int8")


@pytest.mark.parametrize("mode", ["int8", "int8 --weights-only", "int4"])
def test_a_weight_stays_for_its_other_readers(convert, mode):
    nodes = [node("MatMul", ["x", "w"], ["y"]), node("Abs", ["w"], ["z"])]
    convert(graph(nodes, {"x": X}, {"y": 2, "z": 2, "w": 2}, {"w": W}), mode, left=[W.shape])


@each_mode
@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize("tie", ["Transpose", "Gemm"])
def test_a_table_tied_to_the_output(convert, mode, tie, opset):
    head = [node("Transpose", ["table"], ["turned"]), node("MatMul", ["x", "turned"], ["y"])]
    if tie == "Gemm":
        head = [node("Gemm", ["x", "table", "b"], ["y"], transB=1)]
    feeds = {"ids": np.array([0, 36, 5, -1])}
    nodes = [node("Gather", ["table", "ids"], ["x"]), *head]
    weights = {"table": W.T, "b": random(37)}
    made = convert(graph(nodes, feeds, {"x": 2, "y": 2}, weights), mode, feeds, opset)
    assert sum(np.prod(tensor.dims) > 1000 for tensor in made.graph.initializer) == 1 + ("int4" in mode)


@each_mode
def test_a_weight_in_a_constant_node(convert, mode):
    convert(graph([constant("w", W), node("MatMul", ["x", "w"], ["y"])], {"x": X}, {"y": 2}), mode)


@each_mode
@pytest.mark.parametrize(("ir", "opset"), [(3, 7), (3, 8), (5, 10), (6, 11), (7, 12), (7, 13), (10, 21)])
def test_weights_listed_as_inputs_in_any_opset(convert, mode, ir, opset):
    weights = {"w": W.T, "b": random(37), "v": random(37, 40)}
    nodes = [node("Gemm", ["x", "w", "b"], ["h"], transB=1), node("MatMul", ["h", "v"], ["y"])]
    made = convert(graph(nodes, {"x": X, **weights}, {"y": 2}, weights), mode, opset=opset, ir=ir)
    assert {item.name for item in made.graph.input} <= ({"x"} if ir == 3 else {"x", "b"})


def test_an_opset_that_onnx_runtime_lacks(tmp_path):
    onnx.save(helper.make_model(product(), opset_imports=[helper.make_opsetid("", 6)]), tmp_path / "m.onnx")
    assert_fails(
        "quantize", tmp_path / "m.onnx", "int8", says=["opset 6", "version_converter"], untouched=tmp_path
    )


@pytest.mark.parametrize("opset", [9, 17])
def test_convolutions_and_batched_weights(convert, opset):
    nodes = [
        node("Conv", ["x", "a"], ["h"], group=2),
        node("ConvTranspose", ["h", "b"], ["i"]),
        node("MatMul", ["i", "c"], ["y"]),
    ]
    feeds = {"x": random(1, 20, 8, 8)}
    weights = {"a": random(22, 10, 3, 3), "b": random(22, 7, 3, 3), "c": random(7, 8, 33)}
    made = convert(graph(nodes, feeds, {"y": 4}, weights), "int8 --weights-only", feeds, opset)
    assert len(made.opset_import) == 1
    assert sum(item.op_type == "DequantizeLinear" for item in made.graph.node) == 3 * (opset >= 13)


@each_mode
@pytest.mark.parametrize("condition", [True, False])
def test_branches_with_outer_weights_and_twin_names(convert, mode, condition):
    def branch(seed):
        nodes = [node("MatMul", ["x", "w"], ["h"]), node("MatMul", ["h", "own"], ["out"])]
        return graph(nodes, {}, {"out": 2}, {"own": random(37, 40, seed=seed)})

    nodes = [
        node("If", ["condition"], ["chosen"], then_branch=branch(1), else_branch=branch(2)),
        node("MatMul", ["x", "w"], ["z"]),
        node("MatMul", ["chosen", "last"], ["y"]),
    ]
    feeds = {"x": X, "condition": np.array(condition)}
    convert(graph(nodes, feeds, {"y": 2, "z": 2}, {"w": W, "last": random(40, 30)}), mode, feeds)


@each_mode
def test_a_loop(convert, mode):
    go = np.array(True)
    nodes = [node("MatMul", ["state", "w"], ["next"]), node("Identity", ["go"], ["again"])]
    body = graph(nodes, {"i": np.array(0), "go": go, "state": X}, {"again": go, "next": X})
    weights = {"w": random(70, 70) / 8, "count": np.array(2), "start": go}
    convert(
        graph([node("Loop", ["count", "start", "x"], ["y"], body=body)], {"x": X}, {"y": 2}, weights), mode
    )


@each_mode
def test_names_that_are_taken(convert, mode):
    taken = ["w_quantized", "w_scale", "w_Q4", "x_fp16", "y/Cast", "y/MatMulNBits"]
    nodes = [*(node("Neg", ["x"], [name], name=name) for name in taken), node("MatMul", ["x", "w"], ["y"])]
    convert(graph(nodes, {"x": X}, dict.fromkeys([*taken, "y"], 2), {"w": W}), mode)


@pytest.mark.parametrize("mode", list(BOUNDS)[:4])
def test_a_float16_model(convert, mode):
    weights = {"table": random(9, 70).astype("f2"), "w": W.astype("f2"), "b": random(37).astype("f2")}
    nodes = [node("Gather", ["table", "ids"], ["x"]), node("Gemm", ["x", "w", "b"], ["y"], alpha=2.0)]
    feeds = {"ids": np.array([1, 8, 3])}
    made = convert(graph(nodes, feeds, {"y": np.zeros((3, 37), "f2")}, weights), mode, feeds)
    assert not {"table", "w"} & {tensor.name for tensor in made.graph.initializer}


@each_mode
def test_a_function_is_left_alone(convert, mode):
    body = [constant("inner", random(37, 40)), node("MatMul", ["a", "inner"], ["b"])]
    function = helper.make_function("local", "Layer", ["a"], ["b"], body, [helper.make_opsetid("", 17)])
    nodes = [
        node("MatMul", ["x", "w"], ["h"]),
        node("Layer", ["h"], ["i"], domain="local"),
        node("MatMul", ["i", "v"], ["y"]),
    ]
    made = graph(nodes, {"x": X}, {"y": 2}, {"w": W, "v": random(40, 30)})
    opsets = [helper.make_opsetid("local", 1)]
    assert convert(made, mode, functions=[function], opsets=opsets).functions[0] == function


def test_int8_does_not_saturate_without_vnni(convert):
    """Products of 255 and 127 overflow in pairs where weights are signed."""
    x = np.ones((5, 70), "f4")
    made = convert(product(np.ones((70, 37), "f4")), "int8", {"x": x})
    assert {t.data_type for t in made.graph.initializer} == {TensorProto.UINT8, TensorProto.FLOAT}


@pytest.mark.thorough
def test_int8_gives_the_same_answer_on_an_older_processor(convert, tmp_path):
    """Valgrind offers AVX2 and no VNNI."""
    assert shutil.which("valgrind"), "this test needs valgrind"
    convert(product(np.abs(W)), "int8", {"x": np.abs(X)})
    np.save(tmp_path / "x.npy", np.abs(X))
    script = (
        "import numpy, onnxruntime; "
        "numpy.save('y', onnxruntime.InferenceSession('out.onnx').run(None, {'x': numpy.load('x.npy')})[0])"
    )
    run_tool(["valgrind", "--tool=none", sys.executable, "-c", script], cwd=tmp_path)
    native = session(tmp_path / "out.onnx").run(None, {"x": np.abs(X)})[0]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), native, rtol=1e-6)


def in_true_float16(convert, nodes, weights, rank=2, x=X, opset=17, left=()):
    """ONNX Runtime widens float16 on a CPU and so hides overflow; the reference evaluator does not."""
    made = graph([node("MatMul", ["x", "w"], ["h"]), *nodes], {"x": x}, {"y": rank}, {"w": W, **weights})
    exact = ReferenceEvaluator(helper.make_model(made, opset_imports=[helper.make_opsetid("", opset)]))
    halved = convert(made, "fp16", {"x": x}, opset, left=left, bound=0.01)
    assert distance(exact.run(None, {"x": x})[0], ReferenceEvaluator(halved).run(None, {"x": x})[0]) < 0.01
    return halved


def computes_in_float16(model):
    """The operators that do, casts aside."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    halves = {
        item.name for item in graph.value_info if item.type.tensor_type.elem_type == TensorProto.FLOAT16
    }
    return [item.op_type for item in graph.node if item.output[0] in halves and item.op_type != "Cast"]


@pytest.mark.parametrize("size", [1e5, 1e12])
@pytest.mark.parametrize("reached", [[], [node("Identity", ["large"], ["same"])]], ids=["directly", "shared"])
def test_fp16_stays_wide_from_a_large_weight_to_a_normalization(convert, size, reached):
    nodes = [
        *reached,
        node("MatMul", ["h", "same" if reached else "large"], ["a"]),
        node("Relu", ["a"], ["b"]),
        node("MatMul", ["b", "v"], ["c"]),
        node("LayerNormalization", ["c", "gain"], ["n"]),
        node("MatMul", ["n", "v"], ["y"]),
    ]
    weights = {"large": random(37, 40) * np.float32(size), "v": random(40, 40), "gain": random(40)}
    made = in_true_float16(convert, nodes, weights, left=[(37, 40)])
    assert computes_in_float16(made) == ["MatMul", "MatMul"]


@pytest.mark.parametrize(
    ("last", "weights"),
    [
        (node("BatchNormalization", ["big", "g", "b", "b", "c"], ["y"]), {"c": np.full(40, 1e10, "f4")}),
        (node("Div", ["big", "c"], ["y"]), {"c": np.full(40, 1e5, "f4")}),
        (node("Mul", ["big", "c"], ["y"]), {"c": random(40) * np.float32(1e-8)}),
        (node("MatMul", ["big", "c"], ["y"]), {"c": random(40, 9) * np.float32(1e-8)}),
    ],
    ids=lambda given: getattr(given, "op_type", ""),
)
def test_fp16_stays_wide_before_a_constant_that_scales_far_down(convert, last, weights):
    nodes = [node("MatMul", ["h", "v"], ["a"]), node("Relu", ["a"], ["big"]), last]
    in_true_float16(convert, nodes, {"v": 3000 * random(37, 40), "g": random(40), "b": random(40), **weights})


def test_fp16_keeps_a_power_spectrum_wide_until_its_logarithm(convert):
    nodes = [
        node("Pow", ["h", "two"], ["power"]),
        node("MatMul", ["power", "filters"], ["mel"]),
        node("Clip", ["mel", "floor"], ["clipped"]),
        node("Log", ["clipped"], ["log"]),
        node("MatMul", ["log", "filters"], ["y"]),
    ]
    weights = {"two": np.float32(2), "floor": np.float32(1e-10), "filters": np.abs(random(37, 37))}
    made = in_true_float16(convert, nodes, weights, x=X * np.float32([[1e3], [1], [1e-2], [1e-4], [30]]))
    assert computes_in_float16(made) == ["MatMul", "MatMul"]


@pytest.mark.parametrize("product", ["MatMul", "Mul"])
def test_fp16_keeps_positions_and_their_angles_exact(convert, product):
    nodes = [
        node("Cast", ["positions"], ["real"], to=TensorProto.FLOAT),
        node(product, ["real", "frequencies"], ["angles"]),
        node("Cos", ["angles"], ["cosines"]),
        node("Mul", ["h", "cosines"], ["y"]),
    ]
    frequencies = 1e4 ** -np.linspace(0.01, 1, 37, dtype="f4")[None]
    made = in_true_float16(
        convert, nodes, {"positions": 4001 + np.arange(5)[:, None], "frequencies": frequencies}
    )
    assert computes_in_float16(made) == ["MatMul", "Mul"]


@pytest.mark.parametrize("size", [100, 1e-4])
@pytest.mark.parametrize("square", [node("Pow", ["d", "two"], ["s"]), node("Mul", ["d", "d"], ["s"])])
@pytest.mark.parametrize(
    "scale",
    [
        [node("Div", ["d", "root"], ["n"])],
        [node("Div", ["one", "root"], ["inverse"]), node("Mul", ["d", "inverse"], ["n"])],
    ],
)
def test_fp16_keeps_a_spelled_out_normalization_in_float32(convert, square, scale, size):
    nodes = [
        node("ReduceMean", ["h"], ["mean"], axes=[-1]),
        node("Sub", ["h", "mean"], ["d"]),
        square,
        node("ReduceMean", ["s"], ["variance"], axes=[-1]),
        node("Add", ["variance", "epsilon"], ["padded"]),
        node("Sqrt", ["padded"], ["root"]),
        *scale,
        node("MatMul", ["n", "v"], ["y"]),
    ]
    weights = {"two": np.float32(2), "one": np.float32(1), "epsilon": np.float32(1e-12), "v": random(37, 40)}
    in_true_float16(convert, nodes, weights, x=X * np.float32(size))


@pytest.mark.parametrize(
    "mask",
    [
        [constant("mask", np.float32(-3.4e38))],
        [node("Constant", [], ["mask"], value_float=-3.4e38)],
        [node("Constant", [], ["mask"], value_floats=[-3.4e38] * 37)],
        [constant("mask", np.float32(-3.4e38)), node("Max", ["h", "mask"], ["unused"])],
        [
            node("Shape", ["h"], ["shape"]),
            node(
                "ConstantOfShape", ["shape"], ["mask"], value=numpy_helper.from_array(np.float32([-3.4e38]))
            ),
        ],
    ],
)
def test_fp16_keeps_a_mask_as_it_is_until_the_softmax(convert, mask):
    nodes = [*mask, node("IsNaN", ["h"], ["never"]), node("Where", ["never", "h", "mask"], ["masked"])]
    last = [node("Softmax", ["masked"], ["shares"]), node("Neg", ["shares"], ["y"])]
    assert computes_in_float16(in_true_float16(convert, [*nodes, *last], {})) == ["MatMul", "Neg"]


def test_fp16_computes_sizes_in_float32(convert):
    """4099 is no float16."""
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Cast", ["shape"], ["sizes"], to=TensorProto.FLOAT),
        node("Mul", ["sizes", "factors"], ["scaled"]),
        node("Cast", ["scaled"], ["new"], to=TensorProto.INT64),
        node("Resize", ["h", "", "", "new"], ["y"]),
    ]
    in_true_float16(convert, nodes, {"factors": np.float32([1, 0.5])}, x=random(4099, 70))


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ([node("Resize", ["h", "", "scales"], ["y"])], {"scales": np.float32([1.4001, 2])}),
        ([node("Cast", ["h"], ["same"], to=TensorProto.FLOAT), node("Add", ["h", "same"], ["y"])], {}),
        (
            [node("Cast", ["i"], ["f"], to=TensorProto.FLOAT), node("Add", ["h", "f"], ["y"])],
            {"i": np.arange(37)},
        ),
        (
            [
                node("Shape", ["h"], ["s"]),
                node("ConstantOfShape", ["s"], ["z"]),
                node("Add", ["h", "z"], ["y"]),
            ],
            {},
        ),
        ([node("EyeLike", ["h"], ["eye"]), node("Add", ["h", "eye"], ["y"])], {}),
        ([node("RandomNormal", [], ["r"], shape=[37], scale=1e-6), node("Add", ["h", "r"], ["y"])], {}),
        ([node("TopK", ["h", "k"], ["top", "at"]), node("Neg", ["top"], ["y"])], {"k": np.array([3])}),
        ([node("CumSum", ["h", "axis"], ["sums"]), node("Tanh", ["sums"], ["y"])], {"axis": np.array(1)}),
        ([node("Dropout", ["h", "ratio"], ["y", "kept"])], {"ratio": np.float32(0.1)}),
        (
            [node("LayerNormalization", ["h", "g"], ["n", "mean"]), node("Add", ["n", "mean"], ["y"])],
            {"g": random(37)},
        ),
        (
            [
                node("SplitToSequence", ["h"], ["parts"]),
                node("SequenceAt", ["parts", "at"], ["part"]),
                node("Mul", ["part", "h"], ["y"]),
            ],
            {"at": np.array(1)},
        ),
        ([node("Scaler", ["h"], ["y"], domain="ai.onnx.ml", scale=[2.0], offset=[1.0])], {}),
    ],
    ids=lambda given: given[0].op_type if isinstance(given, list) else "",
)
def test_fp16_around_operators_with_types_of_their_own(convert, nodes, weights):
    made = graph([node("MatMul", ["x", "w"], ["h"]), *nodes], {"x": X}, {"y": 2}, {"w": W, **weights})
    opsets = [helper.make_opsetid("ai.onnx.ml", 1)]
    convert(made, "fp16", opsets=opsets)
    declared = onnx.shape_inference.infer_shapes(
        helper.make_model(made, opset_imports=[helper.make_opsetid("", 17), *opsets])
    )
    convert(declared.graph, "fp16", opsets=opsets)
