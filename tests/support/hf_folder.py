"""A tiny Llama in a Hugging Face folder, made with numpy alone."""

import json
from pathlib import Path

import numpy as np

from . import gguf_file, safetensors_file
from .program import run

WIDTH, FF, HEADS, KV_HEADS, LAYERS = 32, 48, 4, 2, 2
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def write_json(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")


def edit_json(path, **changes):
    """Sets keys of a JSON file; None removes one."""
    value = json.loads(Path(path).read_text(encoding="utf-8")) | changes
    write_json(path, {key: item for key, item in value.items() if item is not None})


def llama_tensors(vocab):
    kv = WIDTH // HEADS * KV_HEADS
    layer = {
        "input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH), "self_attn.k_proj": (kv, WIDTH), "self_attn.v_proj": (kv, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "mlp.gate_proj": (FF, WIDTH), "mlp.up_proj": (FF, WIDTH), "mlp.down_proj": (WIDTH, FF),
    }  # fmt: skip
    shapes = {"model.embed_tokens": (vocab, WIDTH), "model.norm": (WIDTH,), "lm_head": (vocab, WIDTH)}
    shapes |= {f"model.layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    return {f"{name}.weight": random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def write_weights(folder, tensors):
    safetensors_file.write(Path(folder) / "model.safetensors", tensors, {"format": "pt"})


def write_llama(folder, vocab=8, **config):
    """Writes the weights and config.json, but no tokenizer, and returns the tensors."""
    settings = {
        "model_type": "llama", "vocab_size": vocab, "hidden_size": WIDTH, "intermediate_size": FF,
        "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS,
        "max_position_embeddings": 256,
    }  # fmt: skip
    write_json(Path(folder) / "config.json", settings | config)
    tensors = llama_tensors(vocab)
    write_weights(folder, tensors)
    return tensors


def write_tokenizer(folder, **description):
    """A byte-level BPE of five tokens: a, b, Ġ, ab and <|endoftext|>."""
    default = {
        "added_tokens": [{"id": 4, "content": "<|endoftext|>", "special": True}],
        "pre_tokenizer": BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3}, "merges": [["a", "b"]]},
    }
    write_json(Path(folder) / "tokenizer.json", default | description)


def to_gguf(folder, *flags):
    """Converts to F32 beside the folder, and returns the file's path and the warnings."""
    out = Path(folder).with_name(Path(folder).name + ".gguf")
    stderr = run("quantize", folder, out, "F32", "--no-sync", *flags).stderr
    return out, "\n".join(line for line in stderr.splitlines() if "warning" in line)


def to_hf(path, *flags):
    """Converts a GGUF back, beside it, and returns the folder. There must be no warning."""
    out = Path(path).with_suffix(".hf")
    run("convert", path, out, "--to", "hf", "--no-sync", "--strict", *flags)
    return out


def converted(folder, *flags, warns=None):
    """The converted model, read back. There must be no warning but the one that holds `warns`."""
    out, warnings = to_gguf(folder, *flags)
    assert warns in warnings if warns else not warnings, warnings
    return gguf_file.read(out)
