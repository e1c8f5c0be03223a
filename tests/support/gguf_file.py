"""GGUF with numpy alone. Shapes are outermost first, as in numpy and in `inspect`."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .safetensors_file import widen_bf16

# Name: (id, values in a block, bytes in a block)
TYPES = {
    "F32": (0, 1, 4), "F16": (1, 1, 2), "BF16": (30, 1, 2), "F64": (28, 1, 8),
    "I8": (24, 1, 1), "I16": (25, 1, 2), "I32": (26, 1, 4), "I64": (27, 1, 8),
    "Q4_0": (2, 32, 18), "Q4_1": (3, 32, 20), "Q5_0": (6, 32, 22), "Q5_1": (7, 32, 24), "Q8_0": (8, 32, 34),
    "Q2_K": (10, 256, 84), "Q3_K": (11, 256, 110), "Q4_K": (12, 256, 144), "Q5_K": (13, 256, 176),
    "Q6_K": (14, 256, 210), "IQ4_NL": (20, 32, 18), "IQ4_XS": (23, 256, 136), "MXFP4": (39, 32, 17),
    "TQ1_0": (34, 256, 54), "TQ2_0": (35, 256, 66),
    "IQ1_S": (19, 256, 50), "IQ1_M": (29, 256, 56), "IQ2_XXS": (16, 256, 66), "IQ2_XS": (17, 256, 74),
    "IQ2_S": (22, 256, 82), "IQ3_XXS": (18, 256, 98), "IQ3_S": (21, 256, 110),
    "NVFP4": (40, 64, 36), "Q1_0": (41, 128, 18),
}  # fmt: skip
TYPE_NAMES = {row[0]: name for name, row in TYPES.items()}
PLAIN = {"F32": "<f4", "F16": "<f2", "F64": "<f8", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8"}

SCALARS = {
    0: "u1",
    1: "i1",
    2: "<u2",
    3: "<i2",
    4: "<u4",
    5: "<i4",
    6: "<f4",
    7: "?",
    10: "<u8",
    11: "<i8",
    12: "<f8",
}
SCALAR_IDS = {np.dtype(code): number for number, code in SCALARS.items()}
STRING, ARRAY = 8, 9


@dataclass
class Tensor:
    """`data` holds the stored bytes. For writing it may be a function that makes them, or None for a hole."""

    type: str
    shape: tuple
    data: np.ndarray | bytes | Callable | None

    @property
    def nbytes(self):
        _, values, size = TYPES[self.type]
        return math.prod(self.shape) // values * size

    def array(self):
        """The values of an unquantized tensor; BF16 is widened to float32."""
        if self.type == "BF16":
            return widen_bf16(np.frombuffer(self.data, "<u2")).reshape(self.shape)
        return np.frombuffer(self.data, PLAIN[self.type]).reshape(self.shape)


@dataclass
class Model:
    """Numbers in `metadata` are numpy scalars and arrays, so that they keep their stored type."""

    version: int
    metadata: dict
    tensors: dict


def _string(text):
    data = text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")
    return struct.pack("<Q", len(data)) + data


def _value(value):
    """(type id, encoding). A Python int becomes uint32 and a float float32; numpy values keep their type."""
    if isinstance(value, str | bytes):
        return STRING, _string(value)
    if isinstance(value, list):
        items = [_value(item) for item in value]
        element = items[0][0] if items else STRING
        return ARRAY, struct.pack("<IQ", element, len(items)) + b"".join(data for _, data in items)
    value = np.asarray(value, {int: np.uint32, float: np.float32}.get(type(value)))
    if value.ndim:
        return ARRAY, struct.pack("<IQ", SCALAR_IDS[value.dtype], len(value)) + value.tobytes()
    return SCALAR_IDS[value.dtype], value.tobytes()


def _as_tensor(value):
    if isinstance(value, Tensor):
        return value
    name = next(name for name, code in PLAIN.items() if value.dtype == code)
    return Tensor(name, value.shape, np.ascontiguousarray(value))


def write(path, metadata, tensors, version=3):
    """Writes {name: array or Tensor} and returns the path."""
    tensors = {name: _as_tensor(value) for name, value in tensors.items()}
    alignment, offset = int(metadata.get("general.alignment", 32)), 0
    with open(path, "wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(metadata)))
        for key, value in metadata.items():
            kind, data = _value(value)
            file.write(_string(key) + struct.pack("<I", kind) + data)
        for name, tensor in tensors.items():
            rank, kind = len(tensor.shape), TYPES[tensor.type][0]
            file.write(_string(name) + struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], kind, offset))
            offset += tensor.nbytes + -tensor.nbytes % alignment
        file.write(bytes(-file.tell() % alignment))
        for name, tensor in tensors.items():
            if tensor.data is None:
                file.truncate(file.seek(tensor.nbytes + -tensor.nbytes % alignment, 1))
                continue
            written = file.write(tensor.data() if callable(tensor.data) else tensor.data)
            assert written == tensor.nbytes, (
                f"{name} has {written} bytes where its shape needs {tensor.nbytes}"
            )
            file.write(bytes(-written % alignment))
    return Path(path)


class _Reader:
    def __init__(self, file):
        self.file = file

    def unpack(self, layout):
        return struct.unpack("<" + layout, self.file.read(struct.calcsize("<" + layout)))

    def string(self):
        return self.file.read(*self.unpack("Q")).decode("utf-8", "surrogateescape")

    def numbers(self, kind, count):
        dtype = np.dtype(SCALARS[kind])
        return np.frombuffer(self.file.read(count * dtype.itemsize), dtype)

    def value(self, kind):
        if kind == STRING:
            return self.string()
        if kind != ARRAY:
            return self.numbers(kind, 1)[0]
        element, count = self.unpack("IQ")
        return (
            self.numbers(element, count)
            if element in SCALARS
            else [self.value(element) for _ in range(count)]
        )


def read(path):
    """Reads a file as a Model whose tensors' `data` are uint8 views of it."""
    with open(path, "rb") as file:
        reader = _Reader(file)
        magic, version, tensor_count, key_count = reader.unpack("4sIQQ")
        assert magic == b"GGUF", f"{path} starts with {magic}"
        metadata = {reader.string(): reader.value(*reader.unpack("I")) for _ in range(key_count)}
        entries = {reader.string(): reader.unpack(f"{reader.unpack('I')[0]}QIQ") for _ in range(tensor_count)}
        assert (len(metadata), len(entries)) == (key_count, tensor_count), "a name occurs twice"
        alignment = int(metadata.get("general.alignment", 32))
        start = file.tell() + -file.tell() % alignment

    data, tensors = np.asarray(np.memmap(path, np.uint8, "c"))[start:], {}
    for name, (*sizes, kind, offset) in entries.items():
        tensor = tensors[name] = Tensor(TYPE_NAMES[kind], tuple(sizes[::-1]), b"")
        tensor.data = data[offset : offset + tensor.nbytes]
        assert offset % alignment == 0 and len(tensor.data) == tensor.nbytes, f"{name} is misplaced"
    return Model(version, metadata, tensors)
