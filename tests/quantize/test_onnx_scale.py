"""ONNX models with many nodes, and jobs with many threads."""

import numpy as np
import pytest

from support import SANITIZED
from support.measure import measure
from support.onnx_file import node, tensor, value, write
from support.program import command

measures_memory = pytest.mark.skipif(SANITIZED, reason="a sanitizer needs memory of its own")


def chain(path, weights, width):
    """One MatMul for each (name, initializer)."""
    names = [f"/model/layers.{i}/mlp/MatMul_output_0" for i in range(len(weights) + 1)]
    nodes = [node("MatMul", [x, name], [y]) for x, y, (name, _) in zip(names, names[1:], weights)]
    ports = [value(names[0], ["n", width])], [value(names[-1], ["n", width])]
    return write(path, nodes, *ports, [initializer for _, initializer in weights])


def square(count, width):
    weight = np.random.default_rng(0).standard_normal((width, width), "f4")
    return [(name, tensor(name, weight)) for name in (f"model.layers.{i}.weight" for i in range(count))]


@measures_memory
def test_int8_of_30000_nodes_stays_under_256_mb(tmp_path):
    model = chain(tmp_path / "m.onnx", square(30_000, 16), 16)
    assert measure(command("quantize", model, "int8", "--threads", 2, "--no-sync")).peak_mb < 256


@measures_memory
def test_threads_do_not_each_hold_a_matrix(tmp_path):
    model = chain(tmp_path / "m.onnx", square(12, 1536), 1536)
    peaks, written = [], set()
    for threads in (2, 12):
        peaks.append(measure(command("quantize", model, "int8", "--threads", threads, "--no-sync")).peak_mb)
        written.add((tmp_path / "m-int8.onnx").read_bytes())
    assert len(written) == 1
    assert peaks[1] - peaks[0] < 3 * 4 * 1536**2 / 1e6
