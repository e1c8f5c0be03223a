"""Metadata, between tp_value and Python's values."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ._library import VALUE_TYPES, from_c, tp_string, tp_value


def from_value(value: tp_value) -> Any:
    """An array of numbers is numpy's, so that it keeps its type when it is saved again."""
    element = VALUE_TYPES[value.type]
    if element == "string":
        strings = ctypes.cast(value.data, ctypes.POINTER(tp_string))
        texts = [from_c(strings[i].data[: strings[i].size]) for i in range(value.count)]
        return texts if value.is_array else texts[0]
    data = ctypes.string_at(value.data, value.count * np.dtype(element).itemsize)
    array = np.frombuffer(data, element).copy()
    return array if value.is_array else array[0].item()


def narrowed(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """Python's numbers get the 32-bit types that llama.cpp asks for, where they fit."""
    if array.dtype.kind == "f":
        fits = np.all(~np.isfinite(array) | (np.abs(array) <= np.finfo(np.float32).max))
        return array.astype(np.float32) if fits else array
    if array.dtype.kind == "i":
        for dtype in (np.int32,) if array.ndim else (np.uint32, np.int32):
            if np.array_equal(array.astype(dtype), array):
                return array.astype(dtype)
    return array


def to_value(key: str, item: object) -> tp_value:
    is_array = not isinstance(item, str)
    texts: Sequence[Any] = item if isinstance(item, list | tuple) else [item]
    if all(isinstance(text, str) for text in texts):
        encoded = [text.encode(errors="surrogateescape") for text in texts]
        strings = [tp_string(ctypes.create_string_buffer(text), len(text)) for text in encoded]
        data = (tp_string * len(strings))(*strings)
        return tp_value(VALUE_TYPES.index("string"), is_array, len(data), ctypes.cast(data, ctypes.c_void_p))

    array = np.asarray(item) if isinstance(item, np.ndarray | np.generic) else narrowed(np.asarray(item))
    element = f"{array.dtype.kind}{array.dtype.itemsize}"
    if element not in VALUE_TYPES or array.ndim > 1:
        raise TypeError(f"metadata {key!r} must be text, a number or a bool, or a flat list of one of those")
    numbers = ctypes.create_string_buffer(array.astype(element).tobytes())
    return tp_value(VALUE_TYPES.index(element), array.ndim, array.size, ctypes.cast(numbers, ctypes.c_void_p))
