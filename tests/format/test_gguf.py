"""The GGUF container: reading, writing, splits, and damaged files."""

import struct

import numpy as np
import pytest

from support import assert_fails, gguf_file, inspect, run, safetensors_file
from support.llama_variants import edit, types_of
from support.synthetic import llama_gguf

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1000000\n"
MATRIX = np.arange(64, dtype=np.float32).reshape(2, 32)


def payloads(*paths):
    tensors = [item for path in paths for item in gguf_file.read(path).tensors.items()]
    return {name: (tensor.type, tensor.shape, bytes(tensor.data)) for name, tensor in tensors}


def blocks(kind):
    tensor = gguf_file.Tensor(kind, (3, 256), b"")
    tensor.data = np.random.default_rng(0).bytes(tensor.nbytes)
    return tensor


@pytest.mark.parametrize("version", [2, 3])
def test_every_value_type_and_tensor_type_survives(tmp_path, version):
    numbers = {code: np.array([1, 0, 1], code) for code in gguf_file.SCALARS.values()}
    metadata = {f"array.{code}": array for code, array in numbers.items()}
    metadata |= {f"scalar.{code}": array[0] for code, array in numbers.items()}
    metadata |= {"text": "naïve\0\x1b", "texts": ["", "a\0b", b"\xff"], "none": []}
    tensors = {kind: blocks(kind) for kind in gguf_file.TYPES}
    tensors |= {"empty": np.zeros((0, 4), np.float32), "four": np.ones((2, 1, 3, 5), np.float16)}
    source = gguf_file.write(tmp_path / "in.gguf", metadata, tensors, version)

    listed = inspect(source)
    assert [tensor["type"] for tensor in listed["tensors"]] == [*gguf_file.TYPES, "F32", "F16"]
    assert listed["tensors"][-1]["shape"] == [2, 1, 3, 5]
    assert listed["metadata"]["array.<i8"] == [1, 0, 1]
    run("convert", source, tmp_path / "out.gguf")
    expected = gguf_file.write(tmp_path / "expected.gguf", metadata, tensors)
    assert (tmp_path / "out.gguf").read_bytes() == expected.read_bytes()


def test_another_alignment_is_read_and_not_carried_over(tmp_path):
    tensors = {"a": MATRIX[0, :5], "b.weight": MATRIX}
    source = gguf_file.write(tmp_path / "in.gguf", {"general.alignment": 256}, tensors)
    run("quantize", source, tmp_path / "out.gguf", "COPY")
    assert "general.alignment" not in gguf_file.read(tmp_path / "out.gguf").metadata
    assert payloads(tmp_path / "out.gguf") == payloads(source)


@pytest.mark.parametrize(("number", "says"), [(42, "upgrade tensorpress"), (31, "retired")])
def test_a_type_that_we_do_not_know_is_named(tmp_path, monkeypatch, number, says):
    monkeypatch.setitem(gguf_file.TYPES, "other", (number, 32, 18))
    source = gguf_file.write(tmp_path / "in.gguf", {}, {"blk.0.ffn_up.weight": blocks("other")})
    assert_fails("inspect", source, says=["blk.0.ffn_up.weight", f"type number {number}", says])


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    whole = gguf_file.write(tmp_path / "m.gguf", {"k": ["ab", "c"], "n": 7}, {"w": MATRIX}).read_bytes()
    for length in [*range(4, 160, 3), len(whole) - 1]:
        (tmp_path / "m.gguf").write_bytes(whole[:length])
        message = assert_fails("inspect", tmp_path / "m.gguf", says="truncated")
        assert message.count("m.gguf") == 1


# Offsets in a file with the key "k" = [u32] and the tensors "a" and "b".
DAMAGE = [
    (4, "I", 1, "version 1"),
    (4, "I", 4, "version 4"),
    (4, "I", 3 << 24, "big-endian"),
    (8, "Q", 1 << 60, "tensors cannot fit"),
    (16, "Q", 1 << 60, "keys cannot fit"),
    (24, "Q", (1 << 64) - 1, "cannot fit"),
    (32, "B", 0, "NUL"),
    (33, "I", 13, "unknown value type 13"),
    (37, "I", 9, "nested"),
    (41, "Q", 1 << 62, "elements cannot fit"),
    (62, "I", 5, "5 dimensions"),
    (66, "Q", 1 << 63, "limit of 2^48"),
    (82, "I", 4, "type number 4"),
    (82, "I", 12, "not whole Q4_K blocks"),
    (86, "Q", 4, "misaligned"),
    (102, "B", ord("a"), "duplicate"),
    (127, "Q", 0, "overlaps"),
    (127, "Q", (1 << 64) - 32, "out of range"),
    (127, "Q", 1 << 40, "truncated"),
]


@pytest.mark.parametrize(("offset", "layout", "value", "cause"), DAMAGE)
def test_damage_is_named(tmp_path, offset, layout, value, cause):
    path = gguf_file.write(tmp_path / "m.gguf", {"k": np.array([1], "<u4")}, {"a": MATRIX, "b": MATRIX})
    data = bytearray(path.read_bytes())
    struct.pack_into("<" + layout, data, offset, value)
    path.write_bytes(data)
    assert_fails("quantize", path, tmp_path / "out.gguf", "Q8_0", says=[path, cause], untouched=tmp_path)


def test_bad_keys_are_refused(tmp_path):
    path = gguf_file.write(tmp_path / "m.gguf", {"key1": 1, "key2": 2}, {"a": MATRIX})
    path.write_bytes(path.read_bytes().replace(b"key2", b"key1"))
    assert_fails("inspect", path, says=["key1", "duplicate"])
    gguf_file.write(path, {"general.alignment": 48}, {"a": MATRIX})
    assert_fails("inspect", path, says="power of two")


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("n" * 64, MATRIX, "63 bytes"),
        ("w", np.zeros((1, 2, 1, 2, 1), np.float32), "4 dimensions"),
        ("w", np.zeros(4, np.uint8), "U8"),
    ],
)
def test_what_gguf_cannot_store_is_refused(tmp_path, name, array, cause):
    source = safetensors_file.write(tmp_path / "in.safetensors", {name: array})
    assert_fails("convert", source, tmp_path / "out.gguf", says=[name, cause], untouched=tmp_path)


@pytest.fixture
def split(tmp_path):
    """A model, and its shards in a folder of their own."""
    whole = llama_gguf(tmp_path / "whole.gguf")
    run("quantize", whole, tmp_path / "split" / "m.gguf", "COPY", "--max-shard-size", "1MB")
    return whole, sorted((tmp_path / "split").iterdir())


def test_shards_fit_the_limit_and_join_again(tmp_path, split):
    whole, shards = split
    assert [shard.name for shard in shards] == [f"m-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
    assert max(shard.stat().st_size for shard in shards) <= 1_000_000
    assert list(gguf_file.read(shards[1]).metadata) == ["split.no", "split.count", "split.tensors.count"]
    run("quantize", whole, tmp_path / "expected.gguf", "Q4_0")
    for source in (shards[0], shards[2], shards[0].parent):
        run("quantize", source, tmp_path / "joined.gguf", "Q4_0")
        assert (tmp_path / "joined.gguf").read_bytes() == (tmp_path / "expected.gguf").read_bytes()


def test_a_tensor_over_the_limit_gets_a_shard_to_itself(tmp_path, split):
    whole, _ = split
    run("quantize", whole, tmp_path / "tiny" / "m.gguf", "COPY", "--max-shard-size", "100")
    shards = sorted((tmp_path / "tiny").iterdir())
    assert [len(types_of(shard)) for shard in shards] == [1] * len(types_of(whole))
    assert payloads(*shards) == payloads(whole)


def test_keep_split_keeps_each_tensor_in_its_file(tmp_path, split):
    whole, shards = split
    run("quantize", "--keep-split", shards[0], tmp_path / "kept" / "q.gguf", "Q4_K_M")
    run("quantize", whole, tmp_path / "one.gguf", "Q4_K_M")
    kept = sorted((tmp_path / "kept").iterdir())
    assert [list(types_of(path)) for path in kept] == [list(types_of(path)) for path in shards]
    assert payloads(*kept) == payloads(tmp_path / "one.gguf")


def test_new_shards_replace_an_older_set(split):
    whole, shards = split
    run("quantize", whole, shards[0].parent / "m.gguf", "Q8_0", "--max-shard-size", "1MB")
    names = sorted(path.name for path in shards[0].parent.iterdir())
    assert names == ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]


def without_a_tensor(path):
    edit(path, lambda _, tensors: tensors.popitem())


def from_another_model(path):
    edit(path, lambda metadata, _: metadata.update({"split.tensors.count": np.int32(99)}))


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda path: path.unlink(), ["m-00002-of-00003.gguf", "missing"]),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), ["m-00002-of-00003.gguf", "truncated"]),
        (lambda path: path.write_text(LFS_POINTER), ["00002", "LFS"]),
        (from_another_model, ["m-00002-of-00003.gguf", "disagree"]),
        (without_a_tensor, ["disagree"]),
    ],
)
def test_a_bad_shard_is_named(tmp_path, split, spoil, says):
    _, shards = split
    spoil(shards[1])
    assert_fails("quantize", shards[0], tmp_path / "out.gguf", "Q8_0", says=says, untouched=tmp_path)


def test_a_renamed_shard_says_what_its_name_must_be(tmp_path, split):
    renamed = split[1][0].rename(tmp_path / "renamed.gguf")
    assert_fails("inspect", renamed, says="-00001-of-00003.gguf")
