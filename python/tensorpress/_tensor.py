"""A tensor of an open model."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from ._handle import Handle
from ._library import call, from_c, library

if TYPE_CHECKING:
    import torch

# Whole blocks of every type, and few enough that Ctrl-C is heard in between.
VALUES_A_READ = 1 << 22

NUMPY_TYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BOOL": "bool",
    "C64": "complex64",
    "C128": "complex128",
}
ONLY_IN_TORCH = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
WIDENED = {"I4": "int8", "U4": "uint8"}


class Tensor:
    """Its values stay in the file until they are asked for. Any thread may read them."""

    __module__ = "tensorpress"

    def __init__(self, model: Handle, address: int) -> None:
        self._model, self._address = model, address

    @property
    def name(self) -> str:
        return from_c(library.tp_tensor_name(self._address))

    @property
    def type(self) -> str:
        """How it is stored, such as "BF16" or "Q4_K"."""
        return from_c(library.tp_type_name(library.tp_tensor_type(self._address)))

    @property
    def shape(self) -> tuple[int, ...]:
        """Outermost first, as in numpy, for every format."""
        return tuple(library.tp_tensor_shape(self._address)[: library.tp_tensor_rank(self._address)])

    @property
    def nbytes(self) -> int:
        """Its size as it is stored."""
        return int(library.tp_tensor_bytes(self._address))

    def raw(self) -> npt.NDArray[np.uint8]:
        """The stored bytes, in row-major order."""
        stored = library.tp_tensor_type(self._address)
        block = library.tp_type_block_length(stored), library.tp_type_block_bytes(stored)
        return self._read(library.tp_tensor_get_raw, *block)

    def numpy(self) -> npt.NDArray[Any]:
        """A new array. Block types, bfloat16 and the other floats that numpy lacks become float32."""
        values: npt.NDArray[Any]
        if self.type in NUMPY_TYPES:
            values = self.raw().view(NUMPY_TYPES[self.type])
        elif self.type == "C32":
            values = self.raw().view(np.float16).astype(np.float32).view(np.complex64)
        else:
            values = self._read(library.tp_tensor_get_floats, 1, 4).view(np.float32)
            values = values.astype(WIDENED.get(self.type, "float32"), copy=False)
        return values.reshape(self.shape)

    def torch(self) -> torch.Tensor:
        """As numpy(), but bfloat16 and the 8-bit floats keep their type."""
        import torch

        if self.type not in ONLY_IN_TORCH:
            return torch.from_numpy(self.numpy())
        bits = self.raw().view(np.int16 if self.type == "BF16" else np.int8).reshape(self.shape)
        return torch.from_numpy(bits).view(getattr(torch, ONLY_IN_TORCH[self.type]))

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor's values cannot be had without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<tensorpress.Tensor {self.name!r} {self.type} {list(self.shape)}>"

    def _read(self, function: Any, block_length: int, block_bytes: int) -> npt.NDArray[np.uint8]:
        count = math.prod(self.shape)
        data = np.empty(-(-count // block_length) * block_bytes, np.uint8)
        for first in range(0, count, VALUES_A_READ):
            place = data.ctypes.data + first // block_length * block_bytes
            call(function, self._address, first, min(VALUES_A_READ, count - first), place)
        return data
