"""Models with more files than the process may open."""

import json
import resource

import numpy as np
import pytest

from support import onnx_file as ox
from support import run, safetensors_file
from support import savedmodel_file as sm

FILES, DESCRIPTORS = 300, 64
ARRAYS = {f"w{i}": np.random.default_rng(i).standard_normal((16, 16), "f4") for i in range(FILES)}


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))


def onnx(folder):
    for name, array in ARRAYS.items():
        (folder / name).write_bytes(array.tobytes())
    nodes = [ox.node("MatMul", [f"x{i}", name], [f"x{i + 1}"]) for i, name in enumerate(ARRAYS)]
    ports = [ox.value("x0", ["n", 16])], [ox.value(f"x{FILES}", ["n", 16])]
    return ox.write(folder / "m.onnx", nodes, *ports, [ox.external(name, (16, 16), name) for name in ARRAYS])


def safetensors(folder):
    files = {name: f"model-{i:05}-of-{FILES:05}.safetensors" for i, name in enumerate(ARRAYS, 1)}
    for name, file in files.items():
        safetensors_file.write(folder / file, {name: ARRAYS[name]})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def checkpoint(folder):
    return sm.write_bundle(folder / "ckpt", ARRAYS, FILES)


@pytest.mark.parametrize("make", [onnx, safetensors, checkpoint])
def test_converting(tmp_path, make):
    (tmp_path / "in").mkdir()
    out = tmp_path / "out.safetensors"
    run("convert", make(tmp_path / "in"), out, "--threads", 4, preexec_fn=few_descriptors)
    np.testing.assert_equal(dict(safetensors_file.read(out)), ARRAYS)


def test_quantizing_and_packaging(tmp_path):
    model = onnx(tmp_path)
    run("quantize", model, "int8", "--no-sync", preexec_fn=few_descriptors)
    run("package", model, "-o", tmp_path / "r", "--no-sync", preexec_fn=few_descriptors)
    run("package", "--check", tmp_path / "r", preexec_fn=few_descriptors)
    run("compare", model, tmp_path / "r/m/1/model.onnx", preexec_fn=few_descriptors)
