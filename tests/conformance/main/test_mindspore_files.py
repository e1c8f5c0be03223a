""".ckpt files, against MindSpore itself."""

import filecmp

import mindspore as ms
import numpy as np
import pytest

from support import assert_fails, inspect, run, safetensors_file
from support.real import SMOLLM2, fetch

CODES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
BASE = np.arange(24).reshape(2, 3, 4) % 7
ARRAYS = {np.dtype(code).name: BASE.astype(code) for code in CODES} | {"scalar": np.array(2.5, "f4")}


def save(path, tensors, **options):
    ms.save_checkpoint([{"name": name, "data": data} for name, data in tensors.items()], str(path), **options)
    return path


def assert_loads(path, arrays, **options):
    loaded = ms.load_checkpoint(str(path), **options)
    assert set(loaded) == set(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name].asnumpy(), array, strict=True)


@pytest.mark.parametrize("crc", [False, True])
def test_we_read_what_it_saves(tmp_path, crc):
    tensors = {name: ms.Tensor(array) for name, array in ARRAYS.items()}
    tensors |= {"bf16": ms.Tensor(BASE, ms.bfloat16), "complex": ms.Tensor(BASE.astype("c8"))}
    extras = {"epoch": 3, "rate": 0.5, "done": True, "note": "hé", "blank": ""}
    path = save(tmp_path / "m.ckpt", tensors, crc_check=crc, append_dict=extras)
    run("convert", path, tmp_path / "m.safetensors")
    actual = safetensors_file.read(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(safetensors_file.widen_bf16(actual.pop("bf16").bits), BASE)
    expected = ARRAYS | {
        "complex": BASE.astype("c8"),
        "epoch": np.int64(3),
        "rate": np.float32(0.5),
        "done": np.True_,
    }
    assert set(actual) == set(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)
    assert inspect(path)["metadata"] == {"note": "hé", "blank": ""}


@pytest.mark.parametrize("crc", [False, True])
def test_we_write_the_same_bytes(tmp_path, crc):
    tensors = {name: ms.Tensor(array) for name, array in ARRAYS.items()}
    tensors |= {"bf16": ms.Tensor(BASE, ms.bfloat16), "int4": ms.Tensor(ARRAYS["int8"], dtype=ms.qint4x2)}
    path = save(tmp_path / "m.ckpt", tensors, crc_check=crc, append_dict={"note": "hé", "blank": ""})
    run("convert", path, tmp_path / "ours.ckpt", *["--crc"] * crc)
    assert (tmp_path / "ours.ckpt").read_bytes() == path.read_bytes()


def test_it_loads_what_we_write(tmp_path):
    arrays = ARRAYS | {"empty": np.zeros((0, 3), "f4")}
    source = safetensors_file.write(tmp_path / "m.safetensors", arrays)
    run("convert", source, tmp_path / "m.ckpt", "--crc")
    assert_loads(tmp_path / "m.ckpt", arrays, crc_check=True)


def test_safetensors_both_ways(tmp_path):
    tensors = {name: ms.Tensor(array) for name, array in ARRAYS.items()}
    path = save(tmp_path / "m.safetensors", tensors, format="safetensors", crc_check=True)
    run("convert", path, tmp_path / "ours.safetensors")
    assert_loads(tmp_path / "ours.safetensors", ARRAYS, format="safetensors")


def test_bfloat16_stored_as_float32(tmp_path):
    path = save(tmp_path / "m.ckpt", {"w": ms.Tensor(np.float32([1.0078, -2.999]))})
    data = bytearray(path.read_bytes().replace(b"\x07Float32", b"\x08BFloat16"))
    data[1] += 1  # the lengths of the entry and of its tensor
    data[6] += 1
    (tmp_path / "wide.ckpt").write_bytes(data)
    run("convert", tmp_path / "wide.ckpt", tmp_path / "m.safetensors")
    theirs = ms.load_checkpoint(str(tmp_path / "wide.ckpt"))["w"].get_bytes()
    assert safetensors_file.read(tmp_path / "m.safetensors")["w"].bits.tobytes() == theirs


@pytest.mark.parametrize("mode", ["AES-GCM", "AES-CBC", "SM4-CBC"])
def test_encrypted(tmp_path, mode):
    path = save(tmp_path / "m.ckpt", {"w": ms.Tensor(BASE)}, enc_key=b"0123456789abcdef", enc_mode=mode)
    assert_fails("convert", path, tmp_path / "m.pt", says=[path, "encrypted"], untouched=tmp_path)


def test_a_tensor_past_512_mib(tmp_path):
    array = np.arange(1025 * 65536, dtype="i8").reshape(1025, 65536)
    theirs, ours = (
        save(tmp_path / "m.ckpt", {"w": ms.Tensor.from_numpy(array)}, crc_check=True),
        tmp_path / "o.ckpt",
    )
    run("convert", theirs, tmp_path / "w.npy", "--no-sync")
    assert np.array_equal(np.load(tmp_path / "w.npy", mmap_mode="r"), array)
    (tmp_path / "w.npy").unlink()
    run("convert", theirs, ours, "--crc", "--no-sync")
    assert filecmp.cmp(theirs, ours, shallow=False)
    theirs.unlink()
    ours.unlink()


def test_a_real_model(tmp_path):
    run("convert", fetch(SMOLLM2), tmp_path / "m.ckpt", "--crc", "--no-sync")
    loaded = ms.load_checkpoint(str(tmp_path / "m.ckpt"), crc_check=True)
    (tmp_path / "m.ckpt").unlink()
    expected = safetensors_file.read(fetch(SMOLLM2))
    assert set(loaded) == set(expected)
    for name, tensor in expected.items():
        assert (loaded[name].dtype, loaded[name].shape) == (ms.bfloat16, tensor.bits.shape)
        assert loaded[name].get_bytes() == tensor.bits.tobytes(), name
