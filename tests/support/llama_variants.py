"""Variations on the synthetic Llama, and importance matrices for them."""

import struct
import zlib

import numpy as np

from . import gguf_file
from .synthetic import llama_gguf, weights


def edit(path, change):
    """Rewrites a GGUF after `change(metadata, tensors)`, and returns the path."""
    model = gguf_file.read(path)
    for tensor in model.tensors.values():
        tensor.data = tensor.data.copy()
    change(model.metadata, model.tensors)
    return gguf_file.write(path, model.metadata, model.tensors)


def expert_gguf(path, experts, **sizes):
    """A Llama in which each feed-forward block is a stack of experts, as in Mixtral."""

    def stack(metadata, tensors):
        metadata |= {"llama.expert_count": experts, "llama.expert_used_count": 2}
        for name in list(tensors):
            shape = tensors[name].shape
            if name.endswith(("ffn_gate.weight", "ffn_up.weight", "ffn_down.weight")):
                del tensors[name]
                tensors[name.replace(".weight", "_exps.weight")] = weights(name, (experts, *shape))
            elif name.endswith("ffn_norm.weight"):
                tensors[name.replace("norm", "gate_inp")] = weights(name, (experts, *shape), np.float32)

    return edit(llama_gguf(path, **sizes), stack)


def types_of(path):
    return {name: tensor.type for name, tensor in gguf_file.read(path).tensors.items()}


def importance_for(model):
    """{name: [experts, inputs]} for the matrices in a model's layers, uneven as real ones are."""
    entries = {}
    for name, tensor in gguf_file.read(model).tensors.items():
        if name.startswith("blk.") and len(tensor.shape) > 1:
            shape = (tensor.shape[0] if len(tensor.shape) == 3 else 1, tensor.shape[-1])
            random = np.random.default_rng(zlib.crc32(name.encode()))
            entries[name] = random.lognormal(0, 1.5, shape).astype(np.float32)
    return entries


def write_imatrix(path, entries, counts=None):
    """The GGUF form. `counts` gives some entries a number of tokens for each expert."""
    metadata = {
        "general.type": "imatrix",
        "imatrix.datasets": ["text.txt"],
        "imatrix.chunk_count": 4,
        "imatrix.chunk_size": 16,
    }
    tensors = {}
    for name, means in entries.items():
        tokens = np.array((counts or {}).get(name, [64] * len(means)), np.float32)[:, None]
        tensors |= {f"{name}.in_sum2": means * tokens, f"{name}.counts": tokens}
    return gguf_file.write(path, metadata, tensors)


def write_legacy_imatrix(path, entries, trailer=True):
    data = struct.pack("<i", len(entries))
    for name, means in entries.items():
        data += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 4, means.size)
        data += (4 * means).tobytes()
    path.write_bytes(data + (struct.pack("<ii8s", 4, 8, b"text.txt") if trailer else b""))
    return path
