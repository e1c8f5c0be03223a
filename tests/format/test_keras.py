"""Keras's files, made up here. tests/conformance/tensorflow has those of Keras itself."""

import json

import h5py
import pytest

from support import assert_fails, inspect, run
from support.keras_file import CONFIG, LAYERS, MATRIX, NAMES, VECTOR, write_archive, write_weights


def write_shards(folder, **changes):
    """The index holds the config too, which makes it a seed for the fuzzer."""
    folder.mkdir()
    shards = [
        write_weights(folder / f"m_0000{i}.weights.h5", dict([*LAYERS.items()][2 * i : 2 * i + 2]))
        for i in (0, 1)
    ]
    listed = {"/layers/dense/vars": shards[0].name, "/layers/dense_1/vars": [shards[1].name]} | changes
    (folder / "m.weights.json").write_text(json.dumps({"weight_map": listed, **CONFIG}))
    return folder / "m.weights.json"


def names(*arguments):
    return [tensor["name"] for tensor in json.loads(run("inspect", "--json", *arguments).stdout)["tensors"]]


def test_every_kind_of_file(tmp_path):
    index, unzipped = write_shards(tmp_path / "shards"), tmp_path / "unzipped"
    unzipped.mkdir()
    write_weights(unzipped / "model.weights.h5", named=False)
    (unzipped / "config.json").write_text(json.dumps(CONFIG))
    renamed = write_archive(tmp_path).rename(tmp_path / "download")
    for path in (
        write_weights(tmp_path / "a.h5"),
        write_archive(tmp_path),
        renamed,
        unzipped,
        index,
        index.parent,
    ):
        assert names(path) == NAMES, path


def test_the_optimizer_is_left_aside_with_a_note(tmp_path):
    path = write_weights(tmp_path / "m.weights.h5")
    assert "(2 tensors); --with-optimizer" in run("convert", path, tmp_path / "m.npz").stderr
    assert names(path, "--with-optimizer") == [*NAMES, "optimizer/0", "optimizer/1"]
    run("compare", path, tmp_path / "m.npz")
    run("compare", path, tmp_path / "m.npz", "--with-optimizer", status=1)
    assert_fails("inspect", tmp_path / "m.npz", "--with-optimizer", says="is for Keras files")


def test_the_stored_paths_on_request_and_for_keras(tmp_path):
    path, stored = write_weights(tmp_path / "m.weights.h5"), ["layers/dense/vars/0", "layers/dense/vars/1"]
    stored += ["layers/dense_1/vars/0", "optimizer/vars/0", "optimizer/vars/1"]
    assert names(path, "--key", ".") == stored
    assert_fails("inspect", path, "--key", "layers", says="takes only --key .")
    for options, kept in [([], stored[:3]), (["--with-optimizer"], stored)]:
        run("convert", path, tmp_path / "copy.weights.h5", *options)
        assert names(tmp_path / "copy.weights.h5", "--key", ".") == kept
        assert names(tmp_path / "copy.weights.h5") == NAMES
    run("convert", path, tmp_path / "plain.h5")
    with h5py.File(tmp_path / "plain.h5") as file:
        assert list(file) == ["hidden", "out"]


def test_what_the_file_does_not_tell_is_not_made_up(tmp_path):
    layers = {
        "": ("model", [VECTOR]),
        "a/dense": ("twin", [MATRIX]),
        "b/dense": ("twin", [MATRIX]),
        "held": ("mine", [MATRIX]),
        "metrics/mean": ("loss", [VECTOR]),
        "layers/custom": ("dense", [MATRIX, VECTOR]),
        "layers/dense": ("odd", [MATRIX] * 3),
    }
    expected = "a/dense/kernel b/dense/kernel mine/0 dense/0 dense/1 odd/0 odd/1 odd/2 vars/0"
    assert names(write_weights(tmp_path / "m.weights.h5", layers)) == expected.split()


def test_a_file_without_names_says_so(tmp_path):
    path = write_weights(tmp_path / "m.weights.h5", named=False)
    assert names(path) == ["dense/kernel", "dense/bias", "dense_1/kernel"]
    assert "no names of layers" in run("inspect", path).stderr


def test_other_hdf5_files_keep_their_paths(tmp_path):
    assert names(write_weights(tmp_path / "data.h5", named=False))[0] == "layers/dense/vars/0"
    with h5py.File(tmp_path / "old.weights.h5", "w") as file:
        file["dense/dense/kernel:0"] = MATRIX
    assert names(tmp_path / "old.weights.h5") == ["dense/dense/kernel:0"]
    assert inspect(write_weights(tmp_path / "m.weights.h5"))["format"] == "hdf5"


@pytest.mark.parametrize(
    "changes, says",
    [
        ({"/vars": "gone.weights.h5"}, "gone.weights.h5 is missing"),
        ({"/vars": "../m_00000.weights.h5"}, "outside"),
        ({"/vars": [1]}, "is not a file name"),
        ({"/layers/lstm/vars": "m_00000.weights.h5"}, "'/layers/lstm/vars' is missing"),
    ],
)
def test_a_damaged_index(tmp_path, changes, says):
    assert_fails("inspect", write_shards(tmp_path / "m", **changes), says=says)


def test_one_shard_is_not_the_model(tmp_path):
    shard = write_shards(tmp_path / "m").with_name("m_00001.weights.h5")
    assert_fails("inspect", shard, says="name m.weights.json")
    assert len(names(shard, "--key", ".")) == 3


def test_a_damaged_archive(tmp_path):
    weights = write_weights(tmp_path / "whole").read_bytes()
    assert_fails("inspect", write_archive(tmp_path, config="{"), says="config.json")
    for part, says in [(b"", "empty"), (b"text", "damaged"), (weights[: len(weights) // 2], "truncated")]:
        assert_fails("inspect", write_archive(tmp_path, weights=part), says=says)
    path = write_archive(tmp_path)
    assert_fails(
        "convert", path, tmp_path / "out.keras", says="read but not written", status=2, untouched=tmp_path
    )
    path.write_bytes(path.read_bytes()[:-100])
    assert_fails("inspect", path, says="truncated")
