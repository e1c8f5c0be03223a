"""Programs read our JSON, so its keys are held to tests/api/json_keys.txt. They may only be added."""

import json

import numpy as np

from support import ROOT, inspect, onnx_file, run, safetensors_file, savedmodel_file
from support.circle_file import Graph
from support.synthetic import llama_gguf

NAMED_BY_THE_MODEL = {"metadata", "operators", "opsets", "quantization"}  # as objects, their keys are data


def keys_of(value, path):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, f"{path}[]")}
    if not isinstance(value, dict) or path.rpartition(".")[2] in NAMED_BY_THE_MODEL:
        return set()
    return {
        key for name, item in value.items() for key in (f"{path}.{name}", *keys_of(item, f"{path}.{name}"))
    }


def edge_model(path):
    graph = Graph()
    graph.add(
        "FULLY_CONNECTED", [graph.input("x", [1, 4]), graph.constant("w", np.eye(4)), None], {"y": [1, 4]}
    )
    run("quantize", graph.save(path.with_stem("float")), path, "uint8")
    return path


def test_the_keys_are_the_listed_ones(tmp_path):
    w = np.arange(6, dtype="f4").reshape(2, 3)
    a = safetensors_file.write(
        tmp_path / "a.safetensors", {"w": w, "t": w, "old": w + 9, "a": w[0]}, {"k": "1"}
    )
    b = safetensors_file.write(tmp_path / "b.safetensors", {"w": w + 1, "t": w.T, "new": w + 9}, {"k": "2"})
    savedmodel_file.recommender(tmp_path / "saved")
    models = [a, llama_gguf(tmp_path / "m.gguf"), onnx_file.linear(tmp_path / "m.onnx"), tmp_path / "saved"]
    found = keys_of(json.loads(run("compare", a, b, "--json", status=1).stdout), "compare ")
    for model in [*models, edge_model(tmp_path / "m.circle")]:
        found |= keys_of(inspect(model, "--stats"), "inspect ")
    assert sorted(found) == (ROOT / "tests/api/json_keys.txt").read_text().splitlines()
