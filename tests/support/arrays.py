"""Comparing checkpoints that are held as {name: array}."""

import numpy as np


def assert_identical(actual, expected):
    """The same names, and for each the same type, shape and bits."""
    assert sorted(actual) == sorted(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        assert np.asarray(actual[name]).tobytes() == wanted.tobytes(), name
