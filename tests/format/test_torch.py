"""Reading torch.save files: views, containers, the choice of weights, and bad pickles."""

import collections
import io
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import assert_fails, inspect, run
from support.checkpoint_files import (
    Raw,
    View,
    assert_equal,
    call,
    opcodes,
    put,
    tensor,
    torch_bytes,
    torch_members,
    values,
    zip_bytes,
)

FORMS = ["stored", "deflated", "legacy"]
STORAGE = np.arange(12, dtype="f4")
W = tensor(STORAGE)
WEIGHTS = {"fc.weight": W, "fc.bias": W}


def strided(view):
    steps = [step * view.storage.itemsize for step in view.strides]
    return np.lib.stride_tricks.as_strided(view.storage[view.offset :], view.shape, steps)


def names(path, *options):
    return [entry["name"] for entry in inspect(path, *options)["tensors"]]


@st.composite
def views(draw):
    axes = draw(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 12) | st.integers(0, 3000)), max_size=5))
    shape, strides = tuple(axis[0] for axis in axes), tuple(axis[1] for axis in axes)
    offset = draw(st.integers(0, 100))
    size = offset + sum(max(length - 1, 0) * step for length, step in axes) + draw(st.integers(1, 3))
    storage = (
        np.random.default_rng(size)
        .integers(0, 250, size)
        .astype(draw(st.sampled_from(["u1", "f2", "f4", "i8"])))
    )
    return View(storage, offset, shape, strides)


@settings(max_examples=60, deadline=None)
@given(st.lists(views(), min_size=1, max_size=4), st.sampled_from(FORMS))
def test_any_strides(tmp_path_factory, drawn, form):
    tensors = {f"t{i}": view for i, view in enumerate(drawn)}
    path = put(tmp_path_factory.mktemp("views") / "m.pt", torch_bytes(tensors, form))
    assert_equal(values(path), {name: strided(view) for name, view in tensors.items()})


@pytest.mark.parametrize("threads", [1, 7])
def test_large_deflated_storage_in_any_order(tmp_path, threads):
    storage = np.random.default_rng(0).integers(0, 1 << 14, 3000 * 5000, "i2")
    tensors = {f"part{i}": View(storage, i * 2_500_000, (2_500_000,), (1,)) for i in (5, 0, 3)}
    tensors["transposed"] = View(storage, 0, (5000, 3000), (1, 5000))
    path = put(tmp_path / "m.pt", zip_bytes(torch_members(tensors), zipfile.ZIP_DEFLATED))
    scratch = tmp_path / "scratch"
    assert_fails(
        "convert",
        path,
        tmp_path / "o.npz",
        says=["TMPDIR", scratch],
        env={"TMPDIR": scratch},
        untouched=tmp_path,
    )
    scratch.mkdir()
    actual = values(path, "--threads", threads, env={"TMPDIR": scratch})
    assert_equal(actual, {name: strided(view) for name, view in tensors.items()})
    assert not list(scratch.iterdir())


def test_deflated_storage_read_in_order_needs_no_temporary_file(tmp_path):
    array = np.arange(4_000_000) % 1000
    path = put(tmp_path / "m.pt", torch_bytes({"w": tensor(array)}, "deflated"))
    assert_equal(values(path, "--threads", 1, env={"TMPDIR": tmp_path / "absent"}), {"w": array})


def test_python_2_ordered_dict_and_window_on_a_storage(tmp_path):
    data = torch_bytes(collections.OrderedDict(w=View(STORAGE, 1, (2,), (1,))), "legacy")
    windowed = data.replace(b"NtQ", opcodes(("window", 4, 3), {}) + b"tQ")
    assert_equal(values(put(tmp_path / "m.pth", windowed)), {"w": STORAGE[5:7]})
    put(tmp_path / "m.pth", data.replace(b"NtQ", opcodes(("window", 11, 3), {}) + b"tQ"))
    assert_fails("inspect", tmp_path / "m.pth", says=["'w'", "outside its storage"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (W, ["tensor"]),
        ([W, W], ["0", "1"]),
        ({}, []),
        ({"epoch": 1, "state_dict": WEIGHTS, "loss": W}, WEIGHTS),
        ({"mine": WEIGHTS, "optimizer": {"state": {0: WEIGHTS}}, "rng_state": W}, WEIGHTS),
        ((WEIGHTS, {"state": {0: WEIGHTS}, "param_groups": []}), WEIGHTS),
        ({"model": WEIGHTS, "ema": None, "metrics": {"best": W}}, WEIGHTS),
        ({"checkpoint": {"model": {"state_dict": WEIGHTS}}}, WEIGHTS),
        ({"model": {"encoder": {"w": W}, "decoder": {"w": W}}}, ["encoder.w", "decoder.w"]),
        ({"fc.weight": W, "model": {"scale": W}}, ["fc.weight", "model.scale"]),
        ({"weight": W, "extra": {"scale": W}}, ["weight", "extra.scale"]),
    ],
)
def test_weights_are_found(tmp_path, value, expected):
    assert names(put(tmp_path / "m.ckpt", torch_bytes(value))) == list(expected)


def test_a_note_says_what_was_chosen(tmp_path):
    path = put(tmp_path / "m.pt", torch_bytes({"model": WEIGHTS, "optimizer": {"step": W}}))
    assert (
        "under 'model', leaving aside 'optimizer' (1 tensor)"
        in run("convert", path, tmp_path / "o.npz").stderr
    )


def test_key(tmp_path):
    path = put(tmp_path / "m.pt", torch_bytes({"run": {"g.v2": WEIGHTS, "d": {"x": W}}}))
    says = ["more than one", "--key run.g.v2  (2 tensors)", "--key run.d  (1 tensor)"]
    assert_fails("convert", path, tmp_path / "o.npz", says=says, untouched=tmp_path)
    assert names(path, "--key", "run.g.v2") == list(WEIGHTS)
    assert names(path, "--key", "run.g.v2.fc.bias") == ["fc.bias"]
    assert names(path, "--key", ".") == ["run.g.v2.fc.weight", "run.g.v2.fc.bias", "run.d.x"]
    assert_fails("inspect", path, "--key", "run.e", says=["'run.e'", "--key run.d"])


def test_nothing_is_executed(tmp_path):
    marker = tmp_path / "made"
    path = put(tmp_path / "m.pt", torch_bytes({"w": W, "x": call("os", "mkdir", opcodes(str(marker), {}))}))
    assert_equal(values(path), {"w": STORAGE})
    assert not marker.exists()


def doubled(times):
    """A tensor reached by 2^times paths."""
    return Raw(opcodes(W, {}) + b"2\x86" * times)


def long_keys(levels):
    level = b"q\x000}(" + b"".join(opcodes(key * 4000, {}) + b"h\x00" for key in "ab") + b"u"
    return Raw(opcodes(W, {}) + level * levels)


@pytest.mark.parametrize(
    ("value", "says"),
    [
        ({"w": View(STORAGE, 1, (3, 4), (4, 1))}, ["'w'", "outside its storage"]),
        ({"w": View(STORAGE, 0, (3, 3), (2**62, 2**62))}, ["'w'", "outside its storage"]),
        ({"w": View(STORAGE, 3, (2,), (-1,))}, ["'w'", "stride"]),
        ({"w": View(STORAGE, 0, (2, 2), (1,))}, ["'w'", "strides do not match"]),
        ({"w": View(STORAGE, 0, (2**40, 2**40), (0, 0))}, ["'w'", "limit of 2^48"]),
        ({"w": View(STORAGE, 0, (1,) * 17, (1,) * 17)}, ["'w'", "16"]),
        ({"a.b": W, "a": {"b": W}}, ["'a.b'", "duplicate"]),
        ({"a\0b": W}, ["NUL"]),
        ({"epoch": 3}, ["no tensors"]),
        (Raw(b"]q\x00h\x00a"), ["no tensors"]),
        (
            Raw(b"}q\x00(" + opcodes("w", {}) + opcodes(W, {}) + opcodes("me", {}) + b"h\x00u"),
            ["'me'", "cycle"],
        ),
        (doubled(100), ["number of tensors", "limit"]),
        (long_keys(19), ["names", "limit"]),
        (Raw(opcodes(W, {}) + b"\x85" * 100_000), ["nesting", "limit"]),
        (Raw(b"h\x07"), ["damaged pickle", "never stored"]),
        (Raw(b"Nr\xff\xff\xff\x7f"), ["damaged pickle", "memo"]),
        (Raw(b"Nr\xff\xff\xff\x00"), ["damaged pickle", "memo"]),
        (Raw(b"N\x86"), ["damaged pickle", "operand"]),
        (Raw(b"}Na"), ["damaged pickle", "items"]),
        (Raw(b"\x8e" + b"\xff" * 8), ["truncated"]),
        (Raw(b"\xff"), ["damaged pickle", "opcode"]),
    ],
    ids=lambda item: item[-1] if isinstance(item, list) else "",
)
def test_bad_pickles(tmp_path, value, says):
    path = put(tmp_path / "m.pt", zip_bytes(torch_members(value, {"0": W.storage})))
    assert_fails("convert", path, tmp_path / "o.npz", "--key", ".", says=[path, *says], untouched=tmp_path)


@pytest.mark.parametrize(("opcode", "count"), [(b"]", 5_000_000), (b"20", 16_000_000)])
def test_pickles_that_inflate_to_too_much(tmp_path, opcode, count):
    path = put(tmp_path / "m.pt", torch_bytes(Raw(b"N" + opcode * count), "deflated"))
    assert_fails("inspect", path, says=[path, "limit"])


def test_bad_containers(tmp_path):
    def refused(data, *says):
        path = put(tmp_path / "m.pt", data)
        assert_fails("convert", path, tmp_path / "o.npz", says=[path, *says], untouched=tmp_path)

    members = torch_members({"w": W})
    refused(zip_bytes(members | {"model/data/0": b"1234"}), "'w'", "4 of 48 bytes")
    refused(zip_bytes({"model/data.pkl": members["model/data.pkl"]}), "'w'", "missing")
    refused(zip_bytes(members, zipfile.ZIP_BZIP2), "other than deflate")
    deflated = zip_bytes(members, zipfile.ZIP_DEFLATED)
    crc = struct.pack("<I", zipfile.crc32(STORAGE.tobytes()))
    refused(deflated.replace(crc, b"1234"), "model/data/0", "CRC")
    tar = io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("sys_info"))
    refused(tar.getvalue(), "tar format", "save it again")


def test_more_members_than_a_plain_zip_can_count(tmp_path):
    count = 66_000
    shared = Raw(
        opcodes(W, {}) + b"q\x000}(" + b"".join(opcodes(i, {}) + b"h\x00" for i in range(count)) + b"u"
    )
    source = put(tmp_path / "m.pt", zip_bytes(torch_members(shared, {"0": W.storage})))
    run("convert", source, tmp_path / "o.pt", "--no-sync")
    run("convert", tmp_path / "o.pt", tmp_path / "o.npz", "--no-sync")
    with np.load(tmp_path / "o.npz") as arrays:
        assert len(arrays) == count
        np.testing.assert_array_equal(arrays[str(count - 1)], STORAGE)
