"""torch's tensors through the Python package, judged by torch and safetensors."""

import pytest
import safetensors.torch
import torch

from support.binding import tp

TYPES = [
    "bfloat16",
    "float16",
    "float32",
    "float64",
    "float8_e4m3fn",
    "float8_e5m2",
    "int8",
    "int64",
    "uint8",
    "bool",
    "complex64",
]


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert torch.equal(found.to(torch.complex128), expected.to(torch.complex128))


@pytest.mark.parametrize("name, load", [("m.safetensors", safetensors.torch.load_file), ("m.pt", torch.load)])
def test_every_type_and_layout(tmp_path, name, load):
    grid = torch.linspace(0, 9, 24).reshape(4, 6)
    tensors = {dtype: grid.to(getattr(torch, dtype)).T for dtype in TYPES}
    tensors |= {
        "trained": torch.nn.Parameter(grid.bfloat16()),
        "scalar": torch.tensor(1.5, dtype=torch.bfloat16),
        "single": grid[1:2, 3],
        "repeated": grid[0].expand(3, 6),
        "empty": grid.bfloat16()[:0],
        "conjugate": (grid * 1j).conj(),
        "sparse": grid.to_sparse(),
    }
    tp.save(tmp_path / name, tensors)
    loaded, ours = load(tmp_path / name), tp.open(tmp_path / name)
    assert set(loaded) == set(tensors)
    for key, tensor in tensors.items():
        assert_same(loaded[key], tensor.to_dense())
        assert_same(ours[key].torch(), tensor.to_dense())


def test_a_training_checkpoint(tmp_path):
    weight = torch.rand(3, 5).bfloat16()
    torch.save({"ema": {"w": weight.T}, "model": {"w": weight}}, tmp_path / "m.pt")
    assert_same(torch.from_numpy(tp.open(tmp_path / "m.pt", key="ema")["w"].numpy()), weight.T.float())


def test_a_tensor_without_values(tmp_path):
    with pytest.raises(NotImplementedError, match="meta"):
        tp.save(tmp_path / "m.safetensors", {"w": torch.empty(3, device="meta")})
