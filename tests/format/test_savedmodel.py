"""SavedModels and TensorFlow checkpoints as formats."""

import numpy as np
import pytest

from support import assert_fails, inspect, run, safetensors_file
from support import savedmodel_file as sm

ARRAYS = {
    "a": np.arange(6, dtype=np.float32).reshape(2, 3),
    "b/step": np.array(7),
    "c": np.array([0.5, -0.0]),
}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_inspect_shows_signatures_and_operators(tmp_path):
    model = sm.recommender(tmp_path / "m", features=2, in_function=True)
    shown = inspect(model)
    assert shown["format"] == "savedmodel"
    shapes = {tensor["name"]: tensor["shape"] for tensor in shown["tensors"]}
    assert shapes == {"c0_table": [100, 12], "c1_table": [100, 12], "dense": [12, 13]}
    ports = [(port["role"], port["name"], port["shape"]) for port in shown["signatures"]]
    assert ports == [("input", "c0", [-1]), ("input", "c1", [-1]), ("output", "y", None)]
    assert shown["meta_graphs"][0]["functions"] == 1
    text = run("inspect", model).stdout
    assert "serving_default" in text and "SparseFillEmptyRows" in text


@pytest.mark.parametrize("shards", [1, 3])
def test_checkpoint_converts_and_compares(tmp_path, shards):
    index = sm.write_bundle(tmp_path / "ckpt-1", ARRAYS, shards)
    run("convert", index, tmp_path / "m.safetensors")
    converted = safetensors_file.read(tmp_path / "m.safetensors")
    assert {name: (array.shape, array.tobytes()) for name, array in converted.items()} == {
        name: (array.shape, array.tobytes()) for name, array in ARRAYS.items()
    }
    run("compare", index, tmp_path / "m.safetensors")
    run("compare", index, sm.write_bundle(tmp_path / "ckpt-2", {**ARRAYS, "a": ARRAYS["a"] + 1}), status=1)


def test_a_model_with_nothing_to_rewrite_keeps_every_byte(tmp_path):
    model = sm.recommender(tmp_path / "m", features=2, shards=2)
    with (model / "saved_model.pb").open("ab") as file:
        file.write(sm.message((99, "a field of the future")))
    (model / "fingerprint.pb").write_bytes(b"\x08\x01")
    run("optimize", "-I", model, "-O", tmp_path / "out", "linear_sparse")
    assert contents(tmp_path / "out") == contents(model)


def test_text_stays_text(tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/saved_model.pbtxt").write_text("""meta_graphs { graph_def {
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "Softmax" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
        versions { producer: 1234 } } }""")
    run("optimize", "-I", tmp_path / "m", "-O", tmp_path / "out", "--target", "kunpeng")
    text = (tmp_path / "out/saved_model.pbtxt").read_text()
    assert 'op: "KPSoftmax"' in text and "producer: 1234" in text
    assert not (tmp_path / "out/saved_model.pb").exists()


def test_a_bad_checksum_stops_a_conversion(tmp_path):
    index = sm.write_bundle(tmp_path / "ckpt", ARRAYS)
    data = tmp_path / "ckpt.data-00000-of-00001"
    data.write_bytes(b"\1" + data.read_bytes()[1:])
    assert_fails("convert", index, tmp_path / "m.npz", says=["'a'", "checksum"], untouched=tmp_path)


@pytest.mark.parametrize("part", ["saved_model.pb", "variables/variables.index"])
def test_a_cut_file_is_refused(tmp_path, part):
    model = sm.recommender(tmp_path / "m")
    whole = (model / part).read_bytes()
    for size in range(1, len(whole), len(whole) // 12):
        (model / part).write_bytes(whole[:size])
        assert_fails("optimize", "-I", model, "-O", tmp_path / "out", says=part, untouched=tmp_path)


def test_an_index_compressed_with_snappy(tmp_path):
    packed = sm.write_bundle(tmp_path / "packed", ARRAYS, compress=sm.snappy)
    run("compare", packed, sm.write_bundle(tmp_path / "plain", ARRAYS))
    for damage in (
        lambda block: sm.snappy(block)[:-1],
        lambda block: b"\xff\xff\xff\xff\x0f",
        lambda block: b"\0",
    ):
        assert_fails("inspect", sm.write_bundle(tmp_path / "bad", ARRAYS, compress=damage), says="damaged")
