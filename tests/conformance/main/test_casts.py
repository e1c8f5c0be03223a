"""Float casts give torch's bits, on every level of the kernels."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import run

TYPES = {
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
}
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}

pytestmark = [
    pytest.mark.parametrize("level", ["c", "avx2", "avx512"]),
    pytest.mark.parametrize("name", TYPES),
]


def assert_casts_as_torch(folder, values, name, dtype, level):
    source, out = folder / "in.safetensors", folder / "out.safetensors"
    save_file({"x": values}, source)
    run(
        "convert",
        source,
        out,
        "--dtype",
        name,
        "--allow-mismatch",
        "--no-sync",
        env={"TENSORPRESS_CPU": level},
    )
    ours, theirs = load_file(out)["x"], values.to(dtype)
    assert ours.dtype == dtype
    # torch's own scalar and vector code disagree on the bits of a NaN.
    is_nan = theirs.float().isnan()
    assert torch.equal(ours.float().isnan(), is_nan)
    bits = BITS[dtype.itemsize]
    assert torch.equal(ours.view(bits)[~is_nan], theirs.view(bits)[~is_nan])


def test_rounding(tmp_path, name, level):
    """Every pattern of the top 20 bits holds the ties of all six types; the low bits straddle them."""
    top = torch.arange(-(1 << 19), 1 << 19, dtype=torch.int32) << 12
    values = torch.stack([top, top + 1, top + 0xFFF]).view(torch.float32)
    assert_casts_as_torch(tmp_path, values, name, TYPES[name], level)


def test_widening(tmp_path, name, level):
    size = TYPES[name].itemsize
    every_code = torch.arange(256**size).to(BITS[size]).view(TYPES[name]).reshape(16, -1)
    assert_casts_as_torch(tmp_path, every_code, "F32", torch.float32, level)
