"""safetensors with numpy alone. Types that numpy lacks travel as Raw bit patterns."""

import json
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

NATIVE = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "C64": "<c8", "BOOL": "?",
    "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1",
    "U64": "<u8", "U32": "<u4", "U16": "<u2", "U8": "u1",
}  # fmt: skip
NAME_OF = {np.dtype(code): name for name, code in NATIVE.items()}


class Raw(NamedTuple):
    """A tensor of BF16 (uint16 bits) or of an 8-bit float type such as F8_E4M3 (uint8 bits)."""

    dtype: str
    bits: np.ndarray


def bf16(values):
    """Rounds finite or infinite values to bfloat16, ties to even."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    return Raw("BF16", ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("<u2"))


def widen_bf16(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _typed(tensor):
    return tensor if isinstance(tensor, Raw) else Raw(NAME_OF[tensor.dtype], tensor)


def write(path, tensors, metadata=None):
    """Writes {name: array or Raw} and returns the path."""
    header, offset = {"__metadata__": metadata} if metadata else {}, 0
    for name, tensor in tensors.items():
        dtype, array = _typed(tensor)
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [offset, offset + array.nbytes]}
        offset += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            file.write(_typed(tensor).bits.tobytes())
    return Path(path)


def write_shards(folder, tensors, count, metadata=None):
    """Writes `count` shards and their index as transformers names them, and returns the folder."""
    folder, names, weight_map = Path(folder), list(tensors), {}
    folder.mkdir(parents=True, exist_ok=True)
    for i in range(count):
        file = f"model-{i + 1:05}-of-{count:05}.safetensors"
        own = names[i * len(names) // count : (i + 1) * len(names) // count]
        write(folder / file, {name: tensors[name] for name in own}, metadata)
        weight_map |= dict.fromkeys(own, file)
    total = sum(_typed(tensor).bits.nbytes for tensor in tensors.values())
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def read_header(path):
    """The parsed header, and the offset at which the data starts."""
    with open(path, "rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        return json.loads(file.read(length)), 8 + length


def read(path):
    """Reads a file, or a folder of one file or of indexed shards, as {name: array or Raw}."""
    path = Path(path)
    if path.is_dir():
        index = path / "model.safetensors.index.json"
        if not index.exists():
            return read(path / "model.safetensors")
        weight_map = json.loads(index.read_text())["weight_map"]
        shards = {file: read(path / file) for file in set(weight_map.values())}
        assert sum(map(len, shards.values())) == len(weight_map), (
            "the shards hold tensors that the index lacks"
        )
        return {name: shards[file][name] for name, file in weight_map.items()}

    header, start = read_header(path)
    header.pop("__metadata__", None)
    data, tensors = np.memmap(path, np.uint8, "c")[start:], {}
    for name, entry in header.items():
        dtype, (begin, end) = entry["dtype"], entry["data_offsets"]
        code = NATIVE.get(dtype, "<u2" if dtype == "BF16" else "u1")
        array = np.asarray(data[begin:end]).view(code).reshape(entry["shape"])
        tensors[name] = array if dtype in NATIVE else Raw(dtype, array)
    return tensors
