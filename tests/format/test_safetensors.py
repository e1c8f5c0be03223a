"""Reading safetensors files, shards and folders."""

import json
import struct

import numpy as np
import pytest

from support import assert_fails, inspect, run, safetensors_file
from support.arrays import assert_identical

TENSORS = {f"layer.{i}": np.full((2, 3), i, np.float32) for i in range(6)}
ENTRY = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}


def raw_file(path, header, size=8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + bytes(size))
    return path


def test_every_dtype_is_listed_and_copied(tmp_path):
    bits = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "BF16": 16}
    bits |= dict.fromkeys(["F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"], 8)
    bits |= {name: 8 * np.dtype(code).itemsize for name, code in safetensors_file.NATIVE.items()}
    header, end = {}, 0
    for name, width in bits.items():
        header[name] = {"dtype": name, "shape": [2, 4], "data_offsets": [end, end + width]}
        end += width
    run("convert", raw_file(tmp_path / "in.safetensors", header, end), tmp_path / "out.safetensors")
    listed = {
        t["name"]: (t["type"], t["shape"], t["bytes"])
        for t in inspect(tmp_path / "out.safetensors")["tensors"]
    }
    assert listed == {name: (name, [2, 4], width) for name, width in bits.items()}


def test_odd_but_valid_files(tmp_path):
    header = {
        "__metadata__": None,
        "scalar": {"dtype": "F64", "shape": [], "data_offsets": [0, 8], "extra": 1},
        "empty": {"dtype": "F32", "shape": [0, 7], "data_offsets": [0, 0]},
    }
    path = raw_file(tmp_path / "mödel 1.SAFETENSORS", b" \n" + json.dumps(header).encode() + b" ")
    assert [(t["name"], t["shape"]) for t in inspect(path)["tensors"]] == [("empty", [0, 7]), ("scalar", [])]
    assert inspect(raw_file(tmp_path / "none.bin", {}, 0)) == {
        "format": "safetensors",
        "metadata": {},
        "tensors": [],
    }


@pytest.mark.parametrize(
    ("header", "size", "says"),
    [
        ({"w": ENTRY}, 7, ["'w'", "truncated"]),
        ({"w": ENTRY}, 9, "extra bytes"),
        ({"w": ENTRY | {"dtype": "F33"}}, 8, "F33"),
        ({"w": ENTRY | {"shape": [3]}}, 8, "needs 12 bytes"),
        ({"w": ENTRY | {"shape": [-2]}}, 8, "shape"),
        ({"w": ENTRY | {"shape": [2**40, 2**40]}}, 8, "limit of 2^48"),
        ({"w": ENTRY | {"shape": [1] * 17}}, 8, "limit of 16"),
        ({"w": ENTRY | {"data_offsets": [8, 0]}}, 8, "data_offsets"),
        ({"w": ENTRY | {"data_offsets": [2**64 - 9, 2**64 - 1]}}, 8, "data_offsets"),
        ({"w": ENTRY, "v": ENTRY}, 8, "overlap"),
        ({"w": ENTRY | {"data_offsets": [4, 12]}}, 12, "gap"),
        ({"w": 3}, 8, "dtype"),
        ({"w\0": ENTRY}, 8, "NUL"),
        ({"__metadata__": {"k": 1}}, 0, "not a string"),
        (b'{"w": %s, "w": %s}' % ((json.dumps(ENTRY).encode(),) * 2), 8, "duplicate"),
        (b'{"w": ' + b"[" * 1000, 0, "nested"),
        (b'{"w": nope}', 0, "invalid JSON"),
    ],
)
def test_malformed_headers(tmp_path, header, size, says):
    path = raw_file(tmp_path / "bad.safetensors", header, size)
    assert assert_fails("inspect", path, says=says).count(str(path)) == 1


def test_a_file_cut_at_any_length_is_refused(tmp_path):
    whole = raw_file(tmp_path / "cut.safetensors", {"w": ENTRY}).read_bytes()
    for length in range(len(whole)):
        (tmp_path / "cut.safetensors").write_bytes(whole[:length])
        assert_fails("inspect", tmp_path / "cut.safetensors", says="truncated" if length else "empty")


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("version https://git-lfs.github.com/spec/v1\r\noid sha256:ab\r\nsize 5\r\n", "Git LFS pointer"),
        ("\n<!DOCTYPE html><title>404</title>", "HTML page"),
        ("just some words", "not a valid safetensors file"),
    ],
)
def test_a_failed_download_is_named(tmp_path, content, says):
    (tmp_path / "model.safetensors").write_text(content)
    assert_fails("inspect", tmp_path, says=["model.safetensors", says])


@pytest.fixture
def shards(tmp_path):
    return safetensors_file.write_shards(tmp_path / "in", TENSORS, 3)


def merged(source, tmp_path):
    run("convert", source, tmp_path / "merged.safetensors")
    return safetensors_file.read(tmp_path / "merged.safetensors")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_however_it_was_saved(tmp_path, shards, encoding):
    index = shards / "model.safetensors.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()), indent=1), encoding, newline="\r\n")
    for stranger in ("consolidated.safetensors", "adapter_model.safetensors", "pytorch_model.bin"):
        (shards / stranger).write_text("not the model")
    assert_identical(merged(shards, tmp_path), TENSORS)
    assert_identical(merged(index, tmp_path), TENSORS)


def test_missing_shards_with_and_without_the_index(tmp_path, shards):
    shard, index = shards / "model-00002-of-00003.safetensors", shards / "model.safetensors.index.json"
    safetensors_file.write(shard, {"layer.2": TENSORS["layer.2"]})
    assert_fails("inspect", shards, says=["layer.3", "missing", shard.name])
    shard.unlink()
    assert_fails("inspect", shards, says=[shard.name, "missing"])
    index.unlink()
    assert_fails("inspect", shards, says=[shard.name, "missing"])
    safetensors_file.write(shard, {name: TENSORS[name] for name in ("layer.2", "layer.3")})
    assert_identical(merged(shards, tmp_path), TENSORS)


@pytest.mark.parametrize("name", ["../outside.safetensors", "ABSOLUTE", "link.safetensors"])
def test_an_index_cannot_leave_its_folder(tmp_path, shards, name):
    outside = safetensors_file.write(tmp_path / "outside.safetensors", {"w": np.ones(1, "f4")})
    (shards / "link.safetensors").symlink_to(outside)
    index = {"weight_map": {"w": name.replace("ABSOLUTE", str(outside))}}
    (shards / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_fails("inspect", shards, says="outside the model's folder")


def test_links_of_the_hugging_face_cache_are_followed(tmp_path):
    snapshot = safetensors_file.write_shards(tmp_path / "snapshots/abc", TENSORS, 2)
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(list(snapshot.iterdir())):
        path.rename(tmp_path / f"blobs/{number}")
        path.symlink_to(f"../../blobs/{number}")
    assert_identical(merged(snapshot, tmp_path), TENSORS)
