"""ggml's own block encoders and decoders, from llama.cpp's library. Needs the main environment."""

import ctypes
import functools
import sys
from pathlib import Path

import numpy as np

from . import gguf_file


@functools.cache
def _library():
    return ctypes.CDLL(next(Path(sys.prefix).glob("lib/libggml-base.*")))


def _address(array):
    return ctypes.c_void_p(array.ctypes.data)


def decode(tensor):
    blocks, values = np.frombuffer(tensor.data, np.uint8), np.empty(tensor.shape, np.float32)
    function = getattr(_library(), "dequantize_row_" + tensor.type.lower().replace("_k", "_K"))
    function(_address(blocks), _address(values), ctypes.c_int64(values.size))
    return values


def encode(kind, matrix, importance):
    """The first use of a grid takes up to 13 seconds."""
    matrix, importance = (np.ascontiguousarray(array, np.float32) for array in (matrix, importance))
    tensor = gguf_file.Tensor(kind, matrix.shape, b"")
    tensor.data = np.empty(tensor.nbytes, np.uint8)
    extent = map(ctypes.c_int64, (0, *matrix.shape))
    _library().ggml_quantize_chunk(
        gguf_file.TYPES[kind][0], _address(matrix), _address(tensor.data), *extent, _address(importance)
    )
    return tensor
