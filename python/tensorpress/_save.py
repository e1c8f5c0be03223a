"""Writing arrays from memory as a model."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ._context import Context
from ._errors import ArgumentError
from ._handle import Handle
from ._library import Text, argument_to_c, call, from_c, library, to_c, tp_save_options
from ._metadata import to_value
from ._progress import Progress
from ._tensor import Tensor

if TYPE_CHECKING:
    import torch


class Stored(NamedTuple):
    type: int
    shape: tuple[int, ...]
    data: npt.NDArray[Any]  # contiguous


def type_of(name: str, dtype: str, item_bytes: int) -> int:
    """The library knows the names that numpy, ml_dtypes and torch give their types."""
    found: int = library.tp_type_from_name(to_c(dtype))
    if library.tp_type_block_length(found) != 1 or library.tp_type_block_bytes(found) != item_bytes:
        raise TypeError(f"tensor {name!r} has the type {dtype}, which cannot be saved")
    return found


def of_numpy(name: str, array: npt.NDArray[Any]) -> Stored:
    data = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    return Stored(type_of(name, array.dtype.name, array.itemsize), array.shape, data)


def of_torch(name: str, tensor: torch.Tensor) -> Stored:
    stored = type_of(name, str(tensor.dtype).removeprefix("torch."), tensor.element_size())
    flat = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg().contiguous().flatten()
    # A single value counts as contiguous with any stride, which view() would refuse.
    data = flat.as_strided(flat.shape, (1,)).view(sys.modules["torch"].uint8).numpy()
    return Stored(stored, tuple(tensor.shape), data)


def stored_form(name: str, values: object) -> Stored:
    if isinstance(values, Tensor):
        return Stored(library.tp_type_from_name(to_c(values.type)), values.shape, values.raw())
    if "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor):
        return of_torch(name, values)
    return of_numpy(name, np.asarray(values))


def check_room_for(metadata: Mapping[str, object], path: bytes, to: str | None) -> None:
    """The library leaves out what a format has no place for, as a conversion must."""
    known = library.tp_format_of_name(to_c(f"model.{to}") if to else path)
    format = from_c(known) if known else to or "safetensors"
    for key, item in metadata.items():
        if format == "safetensors" and not isinstance(item, str):
            raise ArgumentError(f"metadata {key!r}: safetensors holds only text")
        if format not in ("gguf", "hdf5", "safetensors"):
            raise ArgumentError(f"metadata {key!r}: only gguf, hdf5 and safetensors hold any, not {format}")


def model_of(tensors: Mapping[str, object], metadata: Mapping[str, object]) -> Handle:
    handle = Handle()
    call(library.tp_model_create, handle.pointer)
    for name, values in tensors.items():
        stored, shape, data = stored_form(name, values)
        handle.borrowed.append(data)
        sizes = (ctypes.c_uint64 * len(shape))(*shape)
        call(
            library.tp_model_add_data, handle.pointer, to_c(name), stored, len(shape), sizes, data.ctypes.data
        )
    for key, item in metadata.items():
        call(library.tp_model_set_metadata, handle.pointer, to_c(key), to_value(key, item))
    return handle


def save(
    out: Text,
    tensors: Mapping[str, npt.ArrayLike | torch.Tensor | Tensor],
    *,
    metadata: Mapping[str, object] | None = None,
    to: str | None = None,
    max_shard_size: int | None = None,
    crc: bool = False,
    progress: Progress = None,
) -> None:
    """Write tensors as a model. `out` is replaced whole, or stays as it was.

    Args:
        out: a file or a folder
        tensors: numpy arrays, torch tensors on any device, or tensors of an open model, by name
        metadata: by key: text, and for GGUF and HDF5 also numbers, bools and flat lists
        to: the format (default: by the extension, and safetensors for a folder)
        max_shard_size: split the output into files of at most this many bytes
        crc: append MindSpore's checksum
        progress: as for the jobs
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save() takes the path, then a dict of tensors, not a {type(tensors).__name__}")
    if max_shard_size is not None and not 0 < max_shard_size < 1 << 64:
        raise ArgumentError(f"max_shard_size must be a number of bytes above 0, not {max_shard_size}")
    path = argument_to_c(out)
    check_room_for(metadata or {}, path, to)
    handle, context = model_of(tensors, metadata or {}), Context()
    options = tp_save_options(None if to is None else to_c(to), int(max_shard_size or 0), crc)
    context.run(lambda: call(library.tp_model_save, handle.pointer, path, options, context.struct), progress)
