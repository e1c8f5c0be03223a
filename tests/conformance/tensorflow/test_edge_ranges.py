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


def check_discarded(graph, folder, *options):
    """No search may have to step in."""
    model, out = folder / "m.tflite", folder / "out.tflite"
    samples, (_, *data) = hazards.save(graph, model)
    assert "--min-snr" not in run("quantize", model, out, "int8", *data, *options).stdout
    wanted = litert.predict(model, samples[:, 0])
    for xnnpack in (True, False):
        assert litert.relative_error(litert.predict(out, samples[:, 0], xnnpack), wanted) < 0.04


READERS = (
    "SOFTMAX,REDUCE_MAX,REDUCE_MIN,MAXIMUM,MINIMUM,RELU,RELU6,fused RELU,LOGISTIC,TANH,EXP,ELU,SELECT_V2"
)


@pytest.mark.parametrize("reader", READERS.split(","))
@pytest.mark.parametrize("how", ["added", "subtracted", "selected", "joined", "filled", "broadcast"])
def test_any_mask_that_the_next_operator_discards(tmp_path, how, reader):
    for size in (-100.0, -1e3, -1e4, -1e9, LOWEST, -np.inf):
        print(size)
        check_discarded(hazards.discarded_mask(size, how, reader), tmp_path)


@pytest.mark.parametrize("size", [-1e4, -1e9, -np.inf])
def test_a_mask_that_a_fused_activation_discards(tmp_path, size):
    check_discarded(hazards.fused_mask(size), tmp_path)


def test_a_mask_from_a_layer_that_is_told_to_stay_float(tmp_path):
    (tmp_path / "c.json").write_text('{"layers": [{"name": "masked", "dtype": "float32"}]}')
    check_discarded(hazards.padded_pool(-3.39e38), tmp_path, "--config", tmp_path / "c.json")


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
