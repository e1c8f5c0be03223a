"""The LLaMA files of 2023 and their quantizer, stated in numpy with nothing shared with the product."""

import struct
from pathlib import Path

import numpy as np

from .synthetic import weights

# Container: (magic, version)
CONTAINERS = {
    "ggml": (0x67676D6C, None),
    "ggmf": (0x67676D66, 1),
    "ggjt1": (0x67676A74, 1),
    "ggjt2": (0x67676A74, 2),
    "ggjt3": (0x67676A74, 3),
}
# Type: (its number on a tensor, its number on a file)
NUMBERS = {
    "F32": (0, 0),
    "F16": (1, 1),
    "Q4_0": (2, 2),
    "Q4_1": (3, 3),
    "Q5_0": (6, 8),
    "Q5_1": (7, 9),
    "Q8_0": (8, 7),
}
CUT_ALONG_ROWS = ("tok_embeddings.weight", "attention.wo.weight", "feed_forward.w2.weight")


def vocabulary(words=(b" ", b"  ", b"t", b"h", b"e", b" t", b"he", b" the", b"\xc3\xa9")):
    """(text, score) pairs as Meta's converter stored them."""
    first = [" ⁇ ".encode(), b"", b""] + [bytes([byte]) for byte in range(256)]
    return [(text, 0.0) for text in first] + [(text, -0.5 * i) for i, text in enumerate(words)]


def tensors(width=128, hidden=256, layers=2, tokens=None, kv_width=None):
    """The weights of a whole model, by Meta's names."""
    tokens, kv_width = tokens or len(vocabulary()), kv_width or width
    layer = {
        "attention.wq": (width, width), "attention.wk": (kv_width, width), "attention.wv": (kv_width, width),
        "attention.wo": (width, width), "feed_forward.w1": (hidden, width),
        "feed_forward.w2": (width, hidden), "feed_forward.w3": (hidden, width), "attention_norm": (width,),
        "ffn_norm": (width,),
    }  # fmt: skip
    shapes = {"tok_embeddings": (tokens, width), "norm": (width,), "output": (tokens, width)}
    shapes |= {f"layers.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    return {
        f"{name}.weight": weights(name, shape, np.float16 if len(shape) == 2 else np.float32)
        for name, shape in shapes.items()
    }


def _round_away(values):
    return np.trunc(values.astype(np.float64) + np.copysign(0.5, values))


def quantize(values, kind):
    """([scales, minimums if any], codes) for blocks of 32. Q4_0 and Q4_1 are as on 28 March 2023."""
    blocks = values.astype(np.float32).reshape(-1, 32)
    top = np.float32(2 ** int(kind[1]) - 1)
    if kind.endswith("_1"):
        least = blocks.min(axis=1, keepdims=True)
        scale, shifted, bias = (blocks.max(axis=1, keepdims=True) - least) / top, blocks - least, 0
        fields = [scale, least]
    else:
        scale, shifted = np.abs(blocks).max(axis=1, keepdims=True) / (top // 2), blocks
        fields, bias = [scale], 0 if kind == "Q8_0" else top // 2 + 1
    inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale != 0)
    return fields, (_round_away(shifted * inverse) + bias).astype(np.int16)


def _field_type(kind, container):
    return np.float16 if kind[1] == "5" or container == "ggjt3" else np.float32


def pack(fields, codes, kind, container):
    """The bytes of blocks as `container` laid them out."""
    columns = [field.astype(_field_type(kind, container)).view(np.uint8) for field in fields]
    codes = codes.astype(np.uint8)
    if kind[1] == "5":
        columns.append(np.packbits(codes >> 4, axis=1, bitorder="little"))
    if kind != "Q8_0":
        halves = container in ("ggjt2", "ggjt3")
        low, high = (codes[:, :16], codes[:, 16:]) if halves else (codes[:, ::2], codes[:, 1::2])
        codes = low & 15 | high << 4
    return np.hstack([*columns, codes]).tobytes()


def dequantize(values, kind, container):
    """What `values` read back as from a file of this type."""
    fields, codes = quantize(values, kind)
    scale, *least = (field.astype(_field_type(kind, container)).astype(np.float32) for field in fields)
    if least:
        return (scale * codes.astype(np.float32) + least[0]).reshape(values.shape)
    bias = {"Q4_0": 8, "Q5_0": 16, "Q8_0": 0}[kind]
    return (scale * (codes - bias).astype(np.float32)).reshape(values.shape)


def _slice(name, values, part, parts):
    return values if values.ndim == 1 else np.split(values, parts, int(name.endswith(CUT_ALONG_ROWS)))[part]


def encode(model, container="ggmf", kind="F16", parts=1, part=0, heads=4, tokens=None):
    """The bytes of one part."""
    magic, version = CONTAINERS[container]
    tokens, width = tokens or vocabulary(), len(model["norm.weight"])
    layers = len({name.split(".")[1] for name in model if name.startswith("layers.")})
    data = bytearray(struct.pack("<I", magic) + (struct.pack("<I", version) if version else b""))
    data += struct.pack("<7i", len(tokens), width, 256, heads, layers, width // heads, NUMBERS[kind][1])
    for text, score in tokens:
        data += struct.pack("<I", len(text)) + text + (struct.pack("<f", score) if version else b"")
    for name, whole in model.items():
        values = _slice(name, whole, part, parts)
        quantized = kind[0] == "Q" and values.ndim == 2 and name.endswith("weight")
        number = NUMBERS[kind if quantized else f"F{8 * values.itemsize}"][0]
        data += struct.pack(f"<{3 + values.ndim}i", values.ndim, len(name), number, *values.shape[::-1])
        data += name.encode()
        data += bytes(-len(data) % 32 if container.startswith("ggjt") else 0)
        data += pack(*quantize(values, kind), kind, container) if quantized else values.tobytes()
    return bytes(data)


def part_path(first, part):
    return Path(f"{first}.{part}" if part else first)


def write(folder, model, container="ggmf", kind="F16", parts=1, **options):
    """Writes ggml-model-KIND.bin and its later parts, and returns the first."""
    first = Path(folder) / f"ggml-model-{kind.lower()}.bin"
    first.parent.mkdir(parents=True, exist_ok=True)
    for part in range(parts):
        part_path(first, part).write_bytes(encode(model, container, kind, parts, part, **options))
    return first
