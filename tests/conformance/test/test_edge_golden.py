"""ONE's published expected values, stage by stage, through `dump` and `verify`."""

import json

import numpy as np
import pytest

from support import external_data, run
from support.circle_file import Graph, save_samples

GOLDEN = external_data("one-golden")
CASES = sorted(path.parent for path in GOLDEN.rglob("model.json"))


def build(description):
    graph = Graph()
    for tensor in description["tensors"]:
        dtype = tensor["type"].lower()
        values = np.array(tensor["values"], dtype) if "values" in tensor else None
        graph.tensor(tensor["name"], tensor["shape"], dtype, values)
    for op in description["operators"]:
        graph.add(op["op"], op["inputs"], op["outputs"], **op["options"])
    graph.inputs, graph.outputs = description["inputs"], description["outputs"]
    return graph


def read_sample(path, graph):
    lines = path.read_text().strip().splitlines()
    return [
        np.array([float(word) for word in line.split(",") if word.strip()], "f").reshape(
            graph.tensors[name][0]
        )
        for line, name in zip(lines, graph.inputs, strict=True)
    ]


def verify(model, expected, mode):
    if expected.exists():
        run("dump", model, "--tensors_to_hdf5", f"{model}.h5")
        said = run("verify", "--input_h5", f"{model}.h5", "--expect_dir", expected, "--mode", mode).stdout
        assert said.count("Compare ") == len(list(expected.glob("*.json")))


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case.relative_to(GOLDEN)))
def test_case(case, tmp_path):
    graph = build(json.loads((case / "model.json").read_text()))
    model = graph.save(tmp_path / "m.circle")
    one, two, three, alone = (tmp_path / f"{name}.circle" for name in "123w")
    words = ["float32", case.name, case.parent.name]
    if (case / "wo_quantization").exists():
        run("quantize", "--quantize_weights", *words, model, alone)
        verify(alone, case / "wo_quantization", "weights_only_quantization")
    if case.name == "int8":
        return

    words += ["--config", case / "qconf.json"] if (case / "qconf.json").exists() else []
    data = save_samples(tmp_path / "data.h5", [read_sample(p, graph) for p in sorted(case.glob("inputs/*"))])
    run("quantize", "--quantize_dequantize_weights", *words, model, one)
    verify(one, case / "fake_quantization", "fake_quantization")
    run("calibrate", "--input_model", one, "--output_model", two, "--input_data", data)
    verify(two, case / "record_minmax", "record_minmax")
    run("quantize", "--quantize_with_minmax", *words, two, three)
    verify(three, case / "quantization", "quantization")

    at_once = tmp_path / "at once.circle"
    run("quantize", model, at_once, case.name, "--granularity", *words[2:], "--input_data", data)
    verify(at_once, case / "quantization", "quantization")
