"""npy and npz, against numpy itself."""

import zipfile

import numpy as np
import pytest

from support import assert_fails, inspect, run, safetensors_file
from support.checkpoint_files import assert_equal, put, values

CODES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
BASE = np.arange(60).reshape(3, 4, 5) % 7


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "<>")
def test_npz(tmp_path, save, order):
    arrays = {f"c/{code}": (BASE * (1 + 2j) if "c" in code else BASE).astype(code) for code in CODES}
    arrays |= {f"fortran {name}": array.T for name, array in arrays.items()}
    arrays |= {"scalar": np.array(2.5), "empty": np.zeros((2, 0)), "名前": np.ones(1)}
    save(tmp_path / "m.npz", **{name: a.astype(a.dtype.newbyteorder(order)) for name, a in arrays.items()})
    assert_equal(values(tmp_path / "m.npz"), arrays)
    with zipfile.ZipFile(tmp_path / "values.npz") as archive:
        assert archive.testzip() is None


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    "array", [BASE.T, BASE[0, 0], np.array(1, "f2")], ids=["fortran", "vector", "scalar"]
)
def test_npy(tmp_path, version, array):
    with open(tmp_path / "m.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    run("convert", tmp_path / "m.npy", tmp_path / "o.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "o.npy", mmap_mode="r"), array, strict=True)


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


def test_headers_of_other_writers(tmp_path):
    path = put(tmp_path / "m.npy", npy('{"shape":(1L,2L),"fortran_order":False,"descr":"u1"}', b"\1\2"))
    assert_equal(values(path), {"tensor": np.uint8([[1, 2]])})


@pytest.mark.parametrize(
    ("header", "says"),
    [
        ("{'descr': '<f4', 'shape': (1,)}", "header"),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", "header"),
        ("{'descr': [('a', '<f4'), 'fortran_order': False, 'shape': (1,)}", "header"),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", "limit of 2^48"),
    ],
)
def test_bad_headers(tmp_path, header, says):
    assert_fails("inspect", put(tmp_path / "m.npy", npy(header, bytes(4))), says=["m.npy", says])


@pytest.mark.parametrize(
    ("array", "says"),
    [
        (np.array(["text"]), "text"),
        (np.array({"a": 1}), "pickled"),
        (np.zeros(2, [("a]", "f4"), ("b", "i2", 3)]), "records"),
        (np.zeros(2, "V2"), "bfloat16"),
        (np.zeros(2, "M8[ns]"), "not supported"),
    ],
)
def test_arrays_that_are_not_numbers_are_listed_and_refused(tmp_path, array, says):
    np.savez(tmp_path / "m.npz", w=BASE, odd=array)
    assert [entry["name"] for entry in inspect(tmp_path / "m.npz")["tensors"]] == ["w", "odd"]
    assert_fails(
        "convert", tmp_path / "m.npz", tmp_path / "o.pt", says=["m.npz", "'odd'", says], untouched=tmp_path
    )


def test_what_they_cannot_hold(tmp_path):
    path = safetensors_file.write(tmp_path / "m.safetensors", {"a": BASE, "b": safetensors_file.bf16([1, 2])})
    assert_fails("convert", path, tmp_path / "o.npz", says=["'b'", "BF16", "--dtype f32"], untouched=tmp_path)
    assert_fails("convert", path, tmp_path / "o.npy", says=["one tensor", ".npz"], untouched=tmp_path)
    assert_equal(values(path, "--dtype", "f32"), {"a": BASE, "b": np.float32([1, 2])})
