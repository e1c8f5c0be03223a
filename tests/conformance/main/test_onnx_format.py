"""ONNX as a format, against the onnx package and ONNX Runtime."""

import filecmp
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from support import assert_fails, inspect, run
from support.measure import measure
from support.program import command

RANDOM = np.random.default_rng(0)


def value(name, shape, element=T.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def model_of(nodes=(), inputs=(), outputs=(), functions=(), **weights):
    graph = helper.make_graph(nodes, "graph", inputs, outputs, **weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def extract(tmp_path, model, *options):
    """The weights that convert finds, after checking that the model is copied byte for byte."""
    onnx.save(model, tmp_path / "m.onnx")
    run("convert", tmp_path / "m.onnx", tmp_path / "copy.onnx")
    assert filecmp.cmp(tmp_path / "m.onnx", tmp_path / "copy.onnx", shallow=False)
    run("convert", tmp_path / "m.onnx", tmp_path / "m.safetensors", *options)
    return load_file(tmp_path / "m.safetensors")


def test_raw_and_typed_storage_of_every_plain_type(tmp_path):
    arrays, tensors = {}, []
    for dtype in ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "c8"]:
        array = RANDOM.integers(-(2**62), 2**62, (7, 20_001)).astype("i8")
        array = (array / 2**55 if dtype[0] in "fc" else array % 2 if dtype == "?" else array).astype(dtype)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        arrays |= {f"raw {dtype}": array, f"typed {dtype}": array}
        tensors += [
            numpy_helper.from_array(array, f"raw {dtype}"),
            helper.make_tensor(f"typed {dtype}", element, array.shape, array.ravel()),
        ]
    found = extract(tmp_path, model_of(initializer=tensors))
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize("count", [6, 7])
def test_narrow_types(tmp_path, count):
    signed, unsigned = [1, -2, 0, -1, 1, 1, -2][:count], [3, 2, 0, 1, 1, 3, 2][:count]
    floats = [0.5, -6, 1.5, 0, 4, -1, 3][:count]
    cases = {T.INT4: signed, T.UINT4: unsigned, T.INT2: signed, T.UINT2: unsigned}
    cases |= dict.fromkeys([T.FLOAT4E2M1, T.BFLOAT16, T.FLOAT8E4M3FN, T.FLOAT8E5M2], floats)
    for element, numbers in cases.items():
        typed = helper.make_tensor("typed", element, [count], numbers)
        raw = numpy_helper.from_array(numpy_helper.to_array(typed), "raw")
        onnx.save(model_of(initializer=[typed, raw]), tmp_path / "narrow.onnx")
        plain = [helper.make_tensor(name, T.FLOAT, [count], numbers) for name in ("typed", "raw")]
        onnx.save(model_of(initializer=plain), tmp_path / "plain.onnx")
        run("compare", tmp_path / "narrow.onnx", tmp_path / "plain.onnx", "--rtol", 0, "--atol", 0)


def test_weights_in_constants_subgraphs_functions_and_sparse_form(tmp_path):
    def constant(name, number):
        return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.float32([number])))

    def branch(number):
        weight = numpy_helper.from_array(np.float32([number]), "w")
        copy = helper.make_node("Identity", ["w"], ["z"])
        return helper.make_graph([copy], "branch", [], [value("z", [1])], [weight])

    dense = (RANDOM.random((600, 500)) * (RANDOM.random((600, 500)) < 0.01)).astype("f4")
    sparse = [
        helper.make_sparse_tensor(
            numpy_helper.from_array(dense[dense != 0], name), numpy_helper.from_array(indices), dense.shape
        )
        for name, indices in [("flat", np.flatnonzero(dense)), ("pairs", np.argwhere(dense))]
    ]
    function = helper.make_function(
        "local", "F", [], ["k"], [constant("k", 4)], [helper.make_opsetid("", 21)]
    )
    nodes = [
        constant("c", 1),
        helper.make_node("If", ["b"], ["y"], then_branch=branch(2), else_branch=branch(3)),
    ]
    found = extract(tmp_path, model_of(nodes, functions=[function], sparse_initializer=sparse))
    np.testing.assert_array_equal(found.pop("flat"), dense)
    np.testing.assert_array_equal(found.pop("pairs"), dense)
    assert {name: array.item() for name, array in found.items()} == {"c": 1, "w": 3, "w#4": 2, "k": 4}
    assert inspect(tmp_path / "m.onnx")["operators"] == {"Constant": 2, "Identity": 2, "If": 1}


def layers():
    weights = [numpy_helper.from_array(RANDOM.random((40, 40), "f4"), name) for name in "ab"]
    nodes = [helper.make_node("MatMul", ["x", "a"], ["h"]), helper.make_node("MatMul", ["h", "b"], ["y"])]
    return model_of(nodes, [value("x", ["n", 40])], [value("y", ["n", 40])], initializer=weights)


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_is_read_and_written(tmp_path, one_file):
    source, copy = tmp_path / "m.onnx", tmp_path / "out" / "copy.onnx"
    onnx.save(
        layers(), source, save_as_external_data=True, all_tensors_to_one_file=one_file, location="w.bin"
    )
    run("convert", source, copy)
    assert sorted(os.listdir(copy.parent)) == ["copy.onnx", "copy.onnx.data"]
    assert onnx.load(copy) == onnx.load(source)
    feed = {"x": RANDOM.random((2, 40), "f4")}
    np.testing.assert_array_equal(*(onnxruntime.InferenceSession(p).run(None, feed) for p in (source, copy)))
    run("compare", source, copy)


@pytest.mark.thorough
def test_a_model_past_2_gb_moves_its_weights_outside(tmp_path):
    """No protobuf library writes such a file, so its one large initializer is framed here."""

    def header(number, size):
        digits = [size >> shift & 0x7F for shift in range(0, size.bit_length(), 7)]
        return bytes([number << 3 | 2, *(digit | 0x80 for digit in digits[:-1]), digits[-1]])

    size = 2**31 + 4096
    tensor = T(name="big", data_type=T.UINT8, dims=[size]).SerializeToString() + header(9, size)
    graph = header(5, len(tensor) + size) + tensor
    source, copy = tmp_path / "m.onnx", tmp_path / "copy.onnx"
    with source.open("wb") as file:
        file.write(layers().SerializeToString() + header(7, len(graph) + size) + graph)
        file.seek(size - 4, os.SEEK_CUR)
        file.write(b"last")
    assert measure(command("convert", source, copy, "--no-sync")).peak_mb < 256
    onnx.checker.check_model(copy)
    big = onnx.load(copy, load_external_data=False).graph.initializer[-1]
    place = {pair.key: pair.value for pair in big.external_data}
    with (tmp_path / place["location"]).open("rb") as file:
        file.seek(int(place["offset"]) + size - 4)
        assert (int(place["length"]), file.read()) == (size, b"last")
    (tmp_path / place["location"]).unlink()


def test_inspect_adds_the_interface(tmp_path):
    onnx.save(layers(), tmp_path / "m.onnx")
    found = inspect(tmp_path / "m.onnx")
    assert found["inputs"] == [{"name": "x", "type": "F32", "shape": ["n", 40]}]
    assert found["outputs"] == [{"name": "y", "type": "F32", "shape": ["n", 40]}]
    assert (found["opsets"], found["operators"]) == ({"ai.onnx": 21, "local": 1}, {"MatMul": 2})


def test_data_that_does_not_fit_its_shape_is_refused(tmp_path):
    model = layers()
    model.graph.initializer[1].dims[0] = 41
    onnx.save(model, tmp_path / "m.onnx")
    assert_fails("inspect", tmp_path / "m.onnx", says=["m.onnx", "tensor 'b'", "6400 bytes", "need 6560"])
