"""The C API as ctypes sees it. A call through ctypes releases the GIL."""

import ctypes
import os
import sys
from ctypes import POINTER, Structure, c_bool, c_char, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any, TypeAlias

from ._errors import OF_STATUS, ArgumentError, Error

Text: TypeAlias = str | os.PathLike[str]

LOG_WARNING = 0
LogFunction = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)

# The elements of tp_value_type in its order, as numpy names them.
VALUE_TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8", "b1", "string")


class tp_error(Structure):
    _fields_ = (("status", c_int), ("message", c_char * 16384))


class tp_string(Structure):
    _fields_ = (("data", POINTER(c_char)), ("size", c_size_t))


class tp_context(Structure):
    _fields_ = (
        ("threads", c_uint),
        ("no_sync", c_bool),
        ("dry_run", c_bool),
        ("log", LogFunction),
        ("progress", c_void_p),
        ("user", c_void_p),
        ("stream", c_bool),
        ("part", c_uint),
        ("part_count", c_uint),
        ("resume", c_bool),
        ("options_fingerprint", c_uint64),
        ("allow_mismatch", c_bool),
    )


class tp_setting(Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class tp_open_options(Structure):
    _fields_ = (
        ("key", c_char_p),
        ("index_only", c_bool),
        ("with_optimizer", c_bool),
        ("keras_paths", c_bool),
    )


class tp_save_options(Structure):
    _fields_ = (("format", c_char_p), ("max_shard_size", c_uint64), ("crc", c_bool))


class tp_value(Structure):
    _fields_ = (("type", c_int), ("is_array", c_bool), ("count", c_size_t), ("data", c_void_p))


class watch_position(Structure):
    _fields_ = (("stage", c_char * 64), ("done", c_uint64), ("total", c_uint64))


def load(name: str, **functions: tuple[Any, ...]) -> ctypes.CDLL:
    """Each function is given as its result's type, then those of its parameters."""
    loaded = ctypes.CDLL(str(Path(__file__).with_name("lib") / name))
    for function, (result, *parameters) in functions.items():
        getattr(loaded, function).restype = result
        getattr(loaded, function).argtypes = parameters
    return loaded


_context, _error, _out = POINTER(tp_context), POINTER(tp_error), POINTER(c_void_p)

library = load(
    "libtensorpress.dylib" if sys.platform == "darwin" else "libtensorpress.so",
    tp_version=(c_char_p,),
    tp_run=(c_int, c_char_p, POINTER(tp_setting), _context, _out, _error),
    tp_run_free=(None, c_void_p),
    tp_type_name=(c_char_p, c_int),
    tp_type_from_name=(c_int, c_char_p),
    tp_type_block_length=(c_uint, c_int),
    tp_type_block_bytes=(c_uint, c_int),
    tp_format_of_name=(c_char_p, c_char_p),
    tp_model_open=(c_int, _out, c_char_p, POINTER(tp_open_options), _context, _error),
    tp_model_create=(c_int, _out, _error),
    tp_model_free=(None, c_void_p),
    tp_model_format=(c_char_p, c_void_p),
    tp_model_tensor_count=(c_size_t, c_void_p),
    tp_model_tensor=(c_void_p, c_void_p, c_size_t),
    tp_model_metadata_count=(c_size_t, c_void_p),
    tp_model_metadata_key=(c_char_p, c_void_p, c_size_t),
    tp_model_metadata_value=(POINTER(tp_value), c_void_p, c_size_t),
    tp_model_add_data=(c_int, c_void_p, c_char_p, c_int, c_uint, POINTER(c_uint64), c_void_p, _error),
    tp_model_set_metadata=(c_int, c_void_p, c_char_p, POINTER(tp_value), _error),
    tp_model_save=(c_int, c_void_p, c_char_p, POINTER(tp_save_options), _context, _error),
    tp_tensor_name=(c_char_p, c_void_p),
    tp_tensor_type=(c_int, c_void_p),
    tp_tensor_rank=(c_uint, c_void_p),
    tp_tensor_shape=(POINTER(c_uint64), c_void_p),
    tp_tensor_bytes=(c_uint64, c_void_p),
    tp_tensor_get_floats=(c_int, c_void_p, c_uint64, c_size_t, c_void_p, _error),
    tp_tensor_get_raw=(c_int, c_void_p, c_uint64, c_size_t, c_void_p, _error),
)

watcher = load(
    "watch.so",
    watch_new=(c_void_p,),
    watch_free=(None, c_void_p),
    watch_read=(watch_position, c_void_p),
    watch_cancel=(None, c_void_p),
)


def call(function: Any, *arguments: object) -> None:
    """Calls a function whose last parameter is a tp_error, and raises that."""
    error = tp_error()
    status = function(*arguments, error)
    if status < 0:
        raise OF_STATUS.get(status, Error)(error.message.decode(errors="replace"))


def terminated(text: bytes) -> bytes:
    """C would take a NUL for the end."""
    if b"\0" in text:
        raise ArgumentError(f"{from_c(text)!r} holds a NUL character")
    return text


def argument_to_c(word: Text) -> bytes:
    """A path or an option's value, as the command line would pass it."""
    return terminated(os.fsencode(word))


def to_c(name: str) -> bytes:
    return terminated(str.encode(name, errors="surrogateescape"))


def from_c(text: bytes) -> str:
    """Bytes that are not UTF-8 survive the way back."""
    return text.decode(errors="surrogateescape")
