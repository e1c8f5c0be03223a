"""Small ONNX files, written without the onnx package."""

import numpy as np

FLOAT, INT64, STRING, BOOL, FLOAT16, COMPLEX64 = 1, 7, 8, 9, 10, 14


def _varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def message(*fields):
    """Encodes (number, value) pairs. A value is an int, a str, bytes, or a list of those."""
    encoded = bytearray()
    for number, values in fields:
        for item in values if isinstance(values, list) else [values]:
            if isinstance(item, int):
                encoded += _varint(number << 3) + _varint(item)
            else:
                payload = item.encode() if isinstance(item, str) else item
                encoded += _varint(number << 3 | 2) + _varint(len(payload)) + payload
    return bytes(encoded)


def value(name, shape, element=FLOAT):
    """An input or output. A dimension is a size, a name or None; a shape of None has no rank."""
    dims = [b"" if dim is None else message((1 + isinstance(dim, str), dim)) for dim in shape or ()]
    tensor = message((1, element), (2, [] if shape is None else message((1, dims))))
    return message((1, name), (2, message((1, tensor))))


def tensor(name, array):
    """A float32 or int64 initializer."""
    element = {"float32": FLOAT, "int64": INT64}[array.dtype.name]
    return message((1, list(array.shape)), (2, element), (8, name), (9, array.tobytes()))


def external(name, shape, location, **keys):
    """A float32 initializer whose data is in another file."""
    pairs = [message((1, key), (2, str(text))) for key, text in {"location": location, **keys}.items()]
    return message((1, list(shape)), (2, FLOAT), (8, name), (13, pairs), (14, 1))


def node(operator, inputs, outputs, **attributes):
    """Attributes are ints or lists of ints."""
    encoded = [
        message((1, name), *([(8, given), (20, 7)] if isinstance(given, list) else [(3, given), (20, 2)]))
        for name, given in attributes.items()
    ]
    return message((1, list(inputs)), (2, list(outputs)), (4, operator), (5, encoded))


def write(path, nodes, inputs, outputs, initializers=()):
    graph = message((1, nodes), (2, "graph"), (5, list(initializers)), (11, inputs), (12, outputs))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(message((1, 8), (7, graph), (8, message((2, 17)))))
    return path


def linear(path, x=("n", 4), y=("n", 3), weight=None):
    """y = x @ w, with w of [4, 3]."""
    weight = weight or tensor("w", np.ones((4, 3), "f4"))
    return write(path, [node("MatMul", "xw", "y")], [value("x", x)], [value("y", y)], [weight])
