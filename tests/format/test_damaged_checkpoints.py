"""Small valid files, cut at every length and changed at every third byte."""

import io

import numpy as np
import pytest

from support import run
from support.checkpoint_files import View, ckpt_entry, put, torch_bytes, with_crc

ARRAY = np.arange(6, dtype="f4")


def saved(save):
    file = io.BytesIO()
    save(file, ARRAY)
    return file.getvalue()


TENSORS = {"w": View(ARRAY, 0, (2, 3), (1, 2))}
SLICES = b"".join(ckpt_entry("w", [6], "Float32", half.tobytes()) for half in np.split(ARRAY, 2))
FILES = {
    "stored.pt": torch_bytes(TENSORS),
    "legacy.pt": torch_bytes(TENSORS, "legacy"),
    "deflated.npz": saved(np.savez_compressed),
    "array.npy": saved(np.save),
    "sliced.ckpt": with_crc(SLICES),
}


@pytest.mark.parametrize("name", FILES)
def test_every_cut_is_refused(tmp_path, name):
    data = FILES[name]
    for size in range(len(data) + 1):
        whole = size == len(data) or data[:size] == SLICES  # the trailer is optional
        result = run("inspect", put(tmp_path / name, data[:size]), status=0 if whole else 1)
        assert whole or (name in result.stderr and not result.stdout), size


@pytest.mark.parametrize("name", FILES)
def test_a_changed_byte_never_crashes(tmp_path, name):
    output = tmp_path / "out.safetensors"
    for at in range(0, len(FILES[name]), 3):
        data = bytearray(FILES[name])
        data[at] ^= (0xFF, 0x01, 0x20, 0x80)[at % 4]
        result = run("convert", put(tmp_path / name, data), output, "--no-sync", status=None, timeout=20)
        assert result.returncode in (0, 1)
        assert output.exists() == (result.returncode == 0), at
        output.unlink(missing_ok=True)
