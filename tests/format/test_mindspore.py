"""MindSpore's .ckpt, against its wire format."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import assert_fails, inspect, run, safetensors_file
from support.checkpoint_files import assert_equal, ckpt_entry, field, put, values, with_crc

ARRAY = np.arange(24, dtype="f4").reshape(2, 3, 4)
ENTRY = ckpt_entry("w", ARRAY.shape, "Float32", ARRAY.tobytes())


@pytest.mark.parametrize("threads", [1, 5])
def test_written_bytes(tmp_path, threads):
    large = np.arange(700_001, dtype="i4")
    np.savez(tmp_path / "m.npz", w=ARRAY, step=np.int64(3), large=large)
    expected = ENTRY + ckpt_entry("step", [], "Int64", np.int64(3).tobytes())
    expected += ckpt_entry("large", large.shape, "Int32", large.tobytes())
    for options, data in ([], expected), (["--crc"], with_crc(expected)):
        run("convert", tmp_path / "m.npz", tmp_path / "m.ckpt", "--threads", threads, *options)
        assert (tmp_path / "m.ckpt").read_bytes() == data
        assert_equal(values(tmp_path / "m.ckpt", "--threads", threads), dict(np.load(tmp_path / "m.npz")))


@settings(max_examples=25, deadline=None)
@given(st.lists(st.integers(0, ARRAY.nbytes), max_size=6))
def test_slices_of_any_size(tmp_path_factory, cuts):
    bounds = itertools.pairwise([0, *sorted(cuts), ARRAY.nbytes])
    data = b"".join(ckpt_entry("w", ARRAY.shape, "Float32", ARRAY.tobytes()[a:b]) for a, b in bounds)
    assert_equal(values(put(tmp_path_factory.mktemp("slices") / "m.ckpt", data)), {"w": ARRAY})


def test_special_entries(tmp_path):
    data = [
        ckpt_entry("w", [1], "UInt8", b"\1"),
        ckpt_entry("scalar", [0], "Int8", b"\7"),
        ckpt_entry("wide", [2], "BFloat16", np.float32([1.0078, -2.999]).tobytes()),
        ckpt_entry("random_op", [0], "random_op", b"state"),
        ckpt_entry("note", [0], "str", "hé🙂".encode("utf-32-le")),
        field(1, field(1, b"packed") + field(2, field(1, b"\1\2") + field(2, b"UInt8") + field(3, b"\5\6"))),
        ENTRY,
        ckpt_entry("lookalike", [17], "UInt8", b"crc_num" + bytes(10)),
    ]
    path = put(tmp_path / "m.ckpt", b"".join(data))
    expected = {
        "w": ARRAY,
        "scalar": np.array(7, "i1"),
        "wide": np.float32([1.0, -2.984375]),
        "packed": np.uint8([[5, 6]]),
        "lookalike": np.frombuffer(b"crc_num" + bytes(10), "u1"),
    }
    assert_equal(values(path, "--dtype", "f32"), expected)
    run("convert", path, tmp_path / "copy.ckpt")
    assert inspect(tmp_path / "copy.ckpt")["metadata"] == {"note": "hé🙂"}


def test_a_wrong_crc_stops_a_conversion_but_not_a_listing(tmp_path):
    data = bytearray(with_crc(ENTRY + ckpt_entry("note", [0], "str", bytes(4))))
    data[40] ^= 1
    path = put(tmp_path / "m.ckpt", data)
    assert inspect(path)["format"] == "mindspore"
    assert_fails("convert", path, tmp_path / "o.pt", says=[path, "CRC does not match"], untouched=tmp_path)


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"\xd8\x5e\x3a\x7f" + bytes(range(60)), ["encrypted", "dec_key"]),
        (ckpt_entry("w", [3], "Float32", bytes(8)), ["'w'", "needs 12 bytes", "has 8"]),
        (ckpt_entry("w", [2**64 - 1], "Float32", b""), ["'w'", "limit of 2^48"]),
        (ckpt_entry("w", [1], "Float128", bytes(16)), ["'w'", "Float128"]),
        (field(1, field(1, b"table") + field(3, field(1, b""))), ["'table'", "MapParameter"]),
        (field(1, field(1, b"node") + field(2, b"\x08\x00")), ["strategy"]),
    ],
    ids=lambda item: item[-1] if isinstance(item, list) else "",
)
def test_bad_files(tmp_path, data, says):
    path = put(tmp_path / "m.ckpt", data)
    assert_fails("convert", path, tmp_path / "o.pt", says=[path, *says], untouched=tmp_path)


@pytest.mark.parametrize(
    ("tensor", "says"),
    [
        (safetensors_file.Raw("F8_E4M3", np.ones(2, "u1")), ["F8_E4M3", "--dtype"]),
        (np.ones(2, "c8"), ["C64", ".pt"]),
        (np.ones(0, "f4"), ["[0]", "scalar"]),
        (np.ones((0, 2**31), "u1"), ["2^31"]),
    ],
)
def test_what_it_cannot_hold(tmp_path, tensor, says):
    path = safetensors_file.write(tmp_path / "m.safetensors", {"w": tensor})
    assert_fails("convert", path, tmp_path / "o.ckpt", says=["'w'", *says], untouched=tmp_path)
