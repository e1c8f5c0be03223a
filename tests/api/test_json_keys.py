"""Programs read our JSON, so its keys are held to tests/api/json_keys.txt. They may only be added."""

import json

import numpy as np

from support import ROOT, inspect, onnx_file, run, safetensors_file, savedmodel_file
from support.circle_file import Graph
from support.synthetic import llama_gguf
from support.tiny_language import CHUNK, as_embedder, result_of, tiny_llama, write_text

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
    return graph.save(path)


def other_results(top):
    """The name and the parsed output of every command that no other line here runs."""
    edge_model(top / "m.circle")
    np.save(top / "x.npy", np.arange(12, dtype="f4").reshape(3, 1, 4))
    np.save(top / "rows.npy", np.ones((2, 4), "f4"))
    (top / "7B").mkdir()
    llama_gguf(top / "7B/ggml-model-f16.gguf")
    (top / "golden").mkdir()
    (top / "golden/y.json").write_text('{"scale": 5}')
    for line in (
        "convert a.safetensors a.npz",
        "quantize m.circle q.circle uint8 --input_data x.npy",
        "quantize --quantize_weights float32 int8 channel m.circle w.circle",
        "calibrate --input_model m.circle --output_model r.circle --input_data x.npy",
        "dump q.circle",
        "edit m.gguf e.gguf --set general.name=e",
        "dump q.circle --tensors_to_hdf5 q.h5",
        "verify --input_h5 q.h5 --expect_dir golden --mode quantization",
        "quantize-dir 7B -m .",
        "evaluate m.onnx m.onnx --input_data rows.npy --html page.html",
        "optimize -I saved -O fast",
        "package m.onnx -o repository",
        "package --check repository",
        "generate fish",
    ):
        result = run(*line.split(), "--json", cwd=top, status=int(line.startswith("verify")))
        yield line.split()[0], json.loads(result.stdout)


def test_the_keys_are_the_listed_ones(tmp_path):
    w = np.arange(6, dtype="f4").reshape(2, 3)
    a = safetensors_file.write(
        tmp_path / "a.safetensors", {"w": w, "t": w, "old": w + 9, "a": w[0]}, {"k": "1"}
    )
    b = safetensors_file.write(tmp_path / "b.safetensors", {"w": w + 1, "t": w.T, "new": w + 9}, {"k": "2"})
    savedmodel_file.recommender(tmp_path / "saved")
    models = [a, llama_gguf(tmp_path / "m.gguf"), onnx_file.linear(tmp_path / "m.onnx"), tmp_path / "saved"]
    found = keys_of(json.loads(run("compare", a, b, "--json", status=1).stdout), "compare ")
    for command, result in other_results(tmp_path):
        found |= keys_of(result, f"{command} ")
    for model in [*models, tmp_path / "q.circle"]:
        found |= keys_of(inspect(model, "--stats"), "inspect ")
    text = "--text", write_text(tmp_path / "t.txt"), "--tokens", CHUNK
    for change in (None, as_embedder):
        model = tiny_llama(tmp_path / "tiny.gguf", change)
        found |= keys_of(result_of("evaluate", model, model, *text), "evaluate ")
    found |= keys_of(result_of("calibrate", model, tmp_path / "s.gguf", *text), "calibrate ")
    model, types = tiny_llama(tmp_path / "tiny.gguf"), ("--types", "Q8_0", "--only-text")
    found |= keys_of(result_of("release", model, tmp_path / "release", *types, *text), "release ")
    assert sorted(found) == (ROOT / "tests/api/json_keys.txt").read_text().splitlines()
