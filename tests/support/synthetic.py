"""A Llama GGUF of any size with random weights, which llama.cpp loads and runs."""

import math
import zlib
from functools import partial

import numpy as np

from . import gguf_file

# Sizes that give an F16 file of 0.97 GB. Each further layer adds 88 MB.
ONE_GIGABYTE = {"layers": 8, "width": 2048, "hidden": 5632, "heads": 32, "kv_heads": 4, "vocabulary": 32000}

# An odd length keeps the repeats from lining up with rows or blocks.
POOL = (1 << 20) + 1


def weights(name, shape, dtype=np.float16):
    """Bell-shaped values with heavy tails, the same for the same name. Big tensors repeat a pool of them."""
    count, random = math.prod(shape), np.random.default_rng(zlib.crc32(name.encode()))
    if len(shape) == 1:
        return (1 + 0.1 * random.standard_normal(count)).astype(dtype)
    pool = (0.02 * random.standard_t(8, min(count, POOL))).astype(dtype)
    return np.resize(pool, shape)


def llama_shapes(layers, width, hidden, heads, kv_heads, vocabulary, tied=False):
    kv_width = width // heads * kv_heads
    layer = {
        "attn_norm": (width,), "attn_q": (width, width), "attn_k": (kv_width, width),
        "attn_v": (kv_width, width), "attn_output": (width, width), "ffn_norm": (width,),
        "ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden),
    }  # fmt: skip
    shapes = {"token_embd.weight": (vocabulary, width)}
    shapes |= {f"blk.{i}.{name}.weight": shape for i in range(layers) for name, shape in layer.items()}
    shapes["output_norm.weight"] = (width,)
    return shapes if tied else shapes | {"output.weight": (vocabulary, width)}


def byte_tokenizer(size):
    """The metadata of a SentencePiece vocabulary that spells all text in bytes."""
    tokens = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    kinds = [2, 3, 3] + [6] * 256 + [1] * (size - len(tokens))
    tokens += [f"word{i}" for i in range(len(tokens), size)]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": np.zeros(size, np.float32),
        "tokenizer.ggml.token_type": np.array(kinds, np.int32),
    }


def llama_gguf(
    path, layers=2, width=256, hidden=512, heads=4, kv_heads=2, vocabulary=320, tied=False, sparse=False
):
    """Writes an F16 model, one tensor at a time, and returns the path. A sparse one is zeros on no disk."""
    metadata = {
        "general.architecture": "llama",
        "general.file_type": 1,
        "llama.block_count": layers,
        "llama.context_length": 2048,
        "llama.embedding_length": width,
        "llama.feed_forward_length": hidden,
        "llama.attention.head_count": heads,
        "llama.attention.head_count_kv": kv_heads,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": width // heads,
        **byte_tokenizer(vocabulary),
    }
    tensors = {}
    for name, shape in llama_shapes(layers, width, hidden, heads, kv_heads, vocabulary, tied).items():
        kind = "F32" if len(shape) == 1 else "F16"
        data = None if sparse else partial(weights, name, shape, gguf_file.PLAIN[kind])
        tensors[name] = gguf_file.Tensor(kind, shape, data)
    return gguf_file.write(path, metadata, tensors)
