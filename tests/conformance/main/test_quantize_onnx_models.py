"""Real models, quantized by us and by ONNX Runtime's own tools at the same settings."""

import functools
import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support import onnx_models, onnx_peer, run
from support.onnx_models import check, distance, interface, outputs, session

# ResNet-18 has one matrix, and no outliers in it: trying every scale for every block gives 0.924.
WEIGHT_ERROR = {"minilm": 0.92, "distilgpt2": 0.92, "resnet18": 0.95}

SLOW = pytest.mark.thorough
CASES = [
    *(("minilm", kind) for kind in ("int8", "int4", "fp16")),
    *(("resnet18", kind) for kind in ("int8", "int4", "fp16")),
    *(pytest.param("distilgpt2", kind, marks=SLOW) for kind in ("int8", "int4", "fp16")),
]


@functools.cache
def reference(name):
    """The float model's path, inputs, interface and first output."""
    path, feeds = getattr(onnx_models, name)()
    opened = session(path)
    return path, feeds, interface(opened), outputs(opened, feeds)


def quantize_both(path, kind, folder):
    ours, theirs = folder / "ours.onnx", folder / "theirs.onnx"
    run("quantize", path, ours, kind, "--no-sync")
    onnx_peer.quantize_alike(path, theirs, kind)
    return ours, theirs


def stem(name):
    return name.lower().removesuffix("_q4").removesuffix("_transposed")


def four_bit_weights(path):
    """{the float weight's name: its decoded values, as [N, K]}, by the operator's own definition."""
    model = onnx.load(path)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    decoded = {}
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            sizes = {attribute.name: attribute.i for attribute in node.attribute}
            packed, scales = (numpy_helper.to_array(stored[name]) for name in node.input[1:3])
            codes = np.stack([packed & 15, packed >> 4], -1).reshape(sizes["N"], -1, sizes["block_size"])
            values = (codes.astype("f4") - 8) * scales.reshape(sizes["N"], -1, 1)
            decoded[stem(node.input[1])] = values.reshape(sizes["N"], -1)[:, : sizes["K"]]
    return decoded


def squared_error_ratio(path, ours, theirs):
    """Over the matrices that both sides packed."""
    exact = {stem(tensor.name): tensor for tensor in onnx_peer.without_gemm(path).graph.initializer}
    sides = [four_bit_weights(side) for side in (ours, theirs)]
    names = sides[0].keys() & sides[1].keys()
    assert len(names) >= len(sides[1]) - 1 and names
    errors = [
        sum(np.square(side[name] - numpy_helper.to_array(exact[name]).T).sum(dtype="f8") for name in names)
        for side in sides
    ]
    return errors[0] / errors[1]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_no_more_error_than_onnx_runtimes_tool(name, kind, tmp_path):
    path, feeds, ports, exact = reference(name)
    ours, theirs = quantize_both(path, kind, tmp_path)
    check(ours)
    opened = session(ours)
    assert interface(opened) == ports
    errors = [distance(exact, outputs(side, feeds)) for side in (opened, session(theirs))]
    print(f"{name} {kind}: output error {errors[0]:.6f} against {errors[1]:.6f}")
    assert errors[0] <= errors[1]
    if kind == "int4":
        ratio = squared_error_ratio(path, ours, theirs)
        print(f"{name} {kind}: squared error of the weights {ratio:.3f} of the tool's")
        assert ratio <= WEIGHT_ERROR[name]


def test_convolutions_shrink_with_weights_only(tmp_path):
    path, feeds, ports, exact = reference("resnet18")
    out = tmp_path / "out.onnx"
    run("quantize", path, out, "int8", "--weights-only", "--no-sync")
    check(out)
    opened = session(out)
    logits = outputs(opened, feeds)
    assert interface(opened) == ports and out.stat().st_size < 0.26 * path.stat().st_size
    assert distance(exact, logits) < 0.03


def test_compare_pairs_every_weight_and_package_writes_the_same_model(tmp_path):
    path, out = reference("minilm")[0], tmp_path / "out.onnx"
    run("quantize", path, out, "int8", "--no-sync")
    found = json.loads(run("compare", path, out, "--json", status=1).stdout)
    assert not found["only_in_a"] and not found["only_in_b"]
    assert min(tensor["snr_db"] for tensor in found["tensors"] if not tensor["equal"]) > 25
    run("package", path, "-o", tmp_path, "--name", "m", "--quantize", "int8", "--no-zip", "--no-sync")
    assert (tmp_path / "m/1/model.onnx").read_bytes() == out.read_bytes()
