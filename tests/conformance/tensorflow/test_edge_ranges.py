"""Masks and unequal joins, quantized with no options and run by LiteRT."""

import numpy as np
import pytest

from support import edge_hazards as hazards
from support import litert, run
from support.edge_hazards import LOWEST

CONVERSIONS = {"QUANTIZE", "DEQUANTIZE"}


def quantized(graph, folder, scheme="int8"):
    """The worst error of any channel of the output, and the operators that stayed float."""
    model, out = folder / "m.tflite", folder / "out.tflite"
    samples, (_, *options) = hazards.save(graph, model)
    run("quantize", model, out, scheme, *options)
    wanted = litert.predict(model, samples[:, 0])
    errors = [
        litert.relative_error(got[..., channel], wanted[..., channel])
        for got in (litert.predict(out, samples[:, 0], xnnpack) for xnnpack in (True, False))
        for channel in range(wanted.shape[-1])
    ]
    return max(errors), set(litert.float_operators(out)) - CONVERSIONS


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("size", [-1e5, -1e9, LOWEST, -np.inf])
def test_an_added_mask(tmp_path, size, scaled):
    error, floats = quantized(hazards.added_mask(size, scaled), tmp_path)
    assert error < 0.03 and {"ADD", "SOFTMAX"} <= floats


@pytest.mark.parametrize("size", [-1e5, -3.39e38, LOWEST])
@pytest.mark.parametrize("reader", ["SOFTMAX", "REDUCE_MAX", "MAX_POOL_2D"])
def test_a_constant_in_place_of_values_saturates(tmp_path, size, reader):
    graph = hazards.padded_pool(size) if reader == "MAX_POOL_2D" else hazards.selected_mask(size, reader)
    error, floats = quantized(graph, tmp_path)
    assert error < 0.04 and not floats


def test_a_mask_before_a_minimum(tmp_path):
    assert quantized(hazards.selected_mask(1e9, "REDUCE_MIN"), tmp_path)[0] < 0.03


@pytest.mark.parametrize(
    ("ratio", "reader", "floats"),
    [
        (640, None, set()),
        (100, "FULLY_CONNECTED", set()),
        (100, "MUL", set()),
        (100, "CONV_2D", {"CONV_2D"}),
        (1e5, None, {"CONCATENATION", "RESHAPE"}),
    ],
)
def test_a_join_leaves_its_narrow_part_enough_levels(tmp_path, ratio, reader, floats):
    error, found = quantized(hazards.unequal_join(ratio, reader), tmp_path)
    assert error < 0.04 and found == floats
