"""torch and MindSpore files made without either framework, so that they can also be made wrong."""

import collections
import io
import pickle
import struct
import zipfile
import zlib
from typing import NamedTuple

import numpy as np

from .program import run

STORAGE_CLASSES = {"f4": "Float", "f8": "Double", "f2": "Half", "i8": "Long", "i2": "Short", "u1": "Byte"}


class Raw(bytes):
    """Opcodes that go into a pickle as they are."""


class View(NamedTuple):
    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple


def tensor(array):
    array = np.array(array, order="C")
    return View(array.reshape(-1), 0, array.shape, tuple(step // array.itemsize for step in array.strides))


def call(module, name, *arguments):
    return Raw(f"c{module}\n{name}\n(".encode() + b"".join(arguments) + b"tR")


def opcodes(value, storages, legacy=False):
    """Pickles `value` with no memo, and adds its storages to a dict by their keys."""

    def of(*values):
        return b"".join(opcodes(item, storages, legacy) for item in values)

    if isinstance(value, Raw):
        return value
    if isinstance(value, View):
        key = next((key for key, known in storages.items() if known is value.storage), str(len(storages)))
        storages[key] = value.storage
        kind = Raw(f"ctorch\n{STORAGE_CLASSES[value.storage.dtype.str[1:]]}Storage\n".encode())
        reference = of(("storage", kind, key, "cuda:0", value.storage.size, *[None] * legacy)) + b"Q"
        hooks = call("collections", "OrderedDict")
        return call("torch._utils", "_rebuild_tensor_v2", reference, of(*value[1:], False), hooks)
    if isinstance(value, collections.OrderedDict):  # as Python 2 does it
        return call("collections", "OrderedDict", of([list(item) for item in value.items()]))
    if isinstance(value, dict):
        return b"}(" + b"".join(of(*item) for item in value.items()) + b"u"
    if isinstance(value, list):
        return b"](" + of(*value) + b"e"
    if isinstance(value, tuple):
        return b"(" + of(*value) + b"t"
    if isinstance(value, str):
        return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
    return pickle.dumps(value, 2)[2:-1]


def zip_bytes(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def torch_members(value, storages=None):
    storages = {} if storages is None else storages
    members = {"model/data.pkl": b"\x80\x02" + opcodes(value, storages) + b".", "model/version": b"3\n"}
    return members | {f"model/data/{key}": storage.tobytes() for key, storage in storages.items()}


def torch_bytes(value, form="stored"):
    if form != "legacy":
        return zip_bytes(
            torch_members(value), zipfile.ZIP_DEFLATED if form == "deflated" else zipfile.ZIP_STORED
        )
    storages = {}
    body = b"\x80\x02" + opcodes(value, storages, legacy=True) + b"."
    keys = sorted(storages, reverse=True)
    head = b"".join(pickle.dumps(item, 2) for item in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
    data = b"".join(struct.pack("<Q", storages[key].size) + storages[key].tobytes() for key in keys)
    return head + body + pickle.dumps(keys, 2) + data


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def ckpt_entry(name, dims, kind, data):
    described = b"".join(b"\x08" + varint(dim) for dim in dims) + field(2, kind.encode()) + field(3, data)
    return field(1, field(1, name.encode()) + field(2, described))


def with_crc(data):
    return data + b"crc_num" + zlib.crc32(data).to_bytes(10, "big")


def put(path, data):
    path.write_bytes(data)
    return path


def values(path, *options, **settings):
    """What tensorpress reads from a file, by way of npz."""
    output = path.with_name("values.npz")
    run("convert", path, output, "--no-sync", *options, **settings)
    with np.load(output) as arrays:
        return dict(arrays)


def assert_equal(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, err_msg=name, strict=True)
