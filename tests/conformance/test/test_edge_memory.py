"""The memory that calibration takes, with more weights and more samples than it may hold."""

import numpy as np
import pytest

from support.circle_file import Graph, recorded_ranges
from support.measure import measure
from support.program import command


def peak_mb(model):
    words = ["--input_model", model, "--output_model", "out.circle", "--input_data", "x.npy", "--threads", 2]
    return measure(command("calibrate", *words, "--no-sync"), cwd=model.parent).peak_mb


@pytest.mark.thorough
def test_memory_grows_neither_with_the_weights_nor_with_the_samples(tmp_path):
    graph, weights = Graph(), np.eye(1024, dtype="f") * 1.01
    last = graph.input("x", [1, 1024])
    for n in range(80):
        last = graph.add("FULLY_CONNECTED", [last, graph.constant(f"w{n}", weights)], {f"y{n}": [1, 1024]})
    np.save(tmp_path / "x.npy", np.ones([2, 1024], "f"))
    model = graph.save(tmp_path / "m.circle")
    assert peak_mb(model) < 160
    assert recorded_ranges(tmp_path / "out.circle")[last][1] == pytest.approx(1.01**80, rel=1e-4)

    graph = Graph()
    graph.add("NEG", [graph.input("x", [1, 64])], {"y": [1, 64]})
    np.save(tmp_path / "x.npy", np.ones([300_000, 64], "f"))
    assert peak_mb(graph.save(model)) < 40
