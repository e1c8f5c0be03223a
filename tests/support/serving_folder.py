"""Small models to quantize for servers, and a decoder of the four layouts in numpy."""

import json
import zlib
from pathlib import Path

import numpy as np

from . import hf_folder, safetensors_file
from .program import run
from .safetensors_file import Raw, bf16, widen_bf16

COMPRESSED = ["FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W8A16", "W4A16", "W4A16_ASYM", "NVFP4A16", "MXFP4A16"]
CASES = [
    *(("compressed-tensors", scheme) for scheme in COMPRESSED),
    *[("gptq", "W4A16"), ("gptq", "W8A16"), ("awq", "W4A16")],
    *(("mlx", f"W{bits}A16") for bits in (2, 3, 4, 5, 6, 8)),
]
VOCABULARY = 72
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def write_model(folder, model_type="llama", width=256, ff=384, layers=2, experts=4, change=None, **config):
    """A decoder in BF16, whose matrices differ in size. `change` may edit the float arrays. Returns them."""
    mlp = {"gate_proj": (ff, width), "up_proj": (ff, width), "down_proj": (width, ff)}
    block = {
        "input_layernorm": (width,), "post_attention_layernorm": (width,),
        "self_attn.q_proj": (width, width), "self_attn.o_proj": (width, width),
        "self_attn.k_proj": (width // 2, width), "self_attn.v_proj": (width // 2, width),
    }  # fmt: skip
    settings = {
        "model_type": model_type, "vocab_size": VOCABULARY, "hidden_size": width, "intermediate_size": ff,
        "num_hidden_layers": layers, "num_attention_heads": 4, "num_key_value_heads": 2,
        "head_dim": width // 4, "max_position_embeddings": 256, "rms_norm_eps": 1e-5, "rope_theta": 10000.0,
        "dtype": "bfloat16", "tie_word_embeddings": False, "eos_token_id": 4,
    }  # fmt: skip
    if model_type == "llama":
        block |= {f"mlp.{name}": shape for name, shape in mlp.items()}
    elif model_type == "mixtral":
        block["block_sparse_moe.gate"] = (experts, width)
        for i in range(experts):
            block |= dict(zip((f"block_sparse_moe.experts.{i}.w{n}" for n in (1, 3, 2)), mlp.values()))
        settings |= {"num_local_experts": experts, "num_experts_per_tok": experts}
    else:
        block |= {
            "mlp.gate": (experts, width),
            "self_attn.q_norm": (width // 4,),
            "self_attn.k_norm": (width // 4,),
        }
        block |= {f"mlp.experts.{i}.{name}": shape for i in range(experts) for name, shape in mlp.items()}
        settings |= {
            "num_experts": experts, "num_experts_per_tok": experts, "moe_intermediate_size": ff,
            "decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": True,
        }  # fmt: skip
    shapes = {
        "model.embed_tokens": (VOCABULARY, width),
        "model.norm": (width,),
        "lm_head": (VOCABULARY, width),
    }
    shapes |= {f"model.layers.{i}.{name}": shape for i in range(layers) for name, shape in block.items()}
    arrays = {}
    for name, shape in shapes.items():
        random = np.random.default_rng(zlib.crc32(name.encode()))
        size = 0.02 * random.uniform(0.5, 2) * random.uniform(0.5, 1.5, (shape[0], 1))
        arrays[f"{name}.weight"] = (
            random.standard_normal(shape, np.float32) * size if shape[1:] else np.ones(shape)
        )
    if change:
        change(arrays)
    hf_folder.write_json(Path(folder) / "config.json", settings | config)
    hf_folder.write_tokenizer(folder)
    tensors = {name: bf16(array) for name, array in arrays.items()}
    hf_folder.write_weights(folder, tensors)
    return {name: floats(tensor) for name, tensor in tensors.items()}


def quantize(model, out, layout, scheme, *flags, **options):
    """Returns what --json says of each tensor, by name."""
    result = run("quantize", model, out, scheme, "--to", layout, "--no-sync", "--json", *flags, **options)
    return {tensor["name"]: tensor for tensor in json.loads(result.stdout)["outputs"][0]["tensors"]}


def settings_of(folder):
    return json.loads((Path(folder) / "config.json").read_text())["quantization_config"]


def floats(tensor):
    if not isinstance(tensor, Raw):
        return tensor.astype(np.float32)
    if tensor.dtype == "BF16":
        return widen_bf16(tensor.bits)
    exponent, mantissa = np.divmod(np.arange(128), 8)
    sizes = np.where(exponent, (8 + mantissa) * 2.0 ** (exponent - 10), mantissa * 2.0**-9)
    return np.float32([*sizes[:-1], np.nan, *-sizes[:-1], np.nan])[tensor.bits]


def _unpack(words, bits):
    """Each row is a stream of bits."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    if bits in (4, 8):
        codes = octets if bits == 8 else np.stack([octets & 15, octets >> 4], -1)
    else:
        stream = np.unpackbits(octets, axis=-1, bitorder="little").reshape(*words.shape[:-1], -1, bits)
        codes = np.packbits(stream, axis=-1, bitorder="little")
    return codes.reshape(*words.shape[:-1], -1).astype(np.int16)


def _spread(numbers, codes):
    return np.repeat(numbers, codes.shape[-1] // numbers.shape[-1], -1)


def _compressed(part, settings):
    (group,) = settings["config_groups"].values()
    weights, scales = group["weights"], floats(part("weight_scale"))
    if weights["strategy"] == "block":
        codes = floats(part("weight"))
        return codes * _spread(np.repeat(scales, 128, 0)[: len(codes)], codes)
    if weights["strategy"] == "channel":
        return floats(part("weight")) * scales
    bits = weights["num_bits"]
    codes = _unpack(part("weight_packed"), bits)
    assert codes.shape[1] == weights["group_size"] * scales.shape[1]
    if weights["type"] == "float":
        is_nvfp4 = weights["strategy"] == "tensor_group"
        return E2M1[codes] * _spread(
            scales / part("weight_global_scale") if is_nvfp4 else 2 ** (scales - 127), codes
        )
    assert tuple(part("weight_shape")) == codes.shape
    zeros = (
        2 ** (bits - 1)
        if weights["symmetric"]
        else _spread(_unpack(part("weight_zero_point").T, bits).T, codes)
    )
    return (codes - zeros) * _spread(scales, codes)


def _gptq(part, settings):
    codes, zeros = _unpack(part("qweight").T, settings["bits"]), _unpack(part("qzeros"), settings["bits"]) + 1
    assert np.array_equal(part("g_idx"), np.arange(codes.shape[1]) // settings["group_size"])
    return (codes - zeros[part("g_idx")].T) * floats(part("scales"))[part("g_idx")].T


def _awq(part, _):
    def in_order(words):
        interleaved = _unpack(words, 4).reshape(len(words), -1, 8)
        return interleaved[..., [0, 4, 1, 5, 2, 6, 3, 7]].reshape(len(words), -1).T

    codes, zeros = in_order(part("qweight")), in_order(part("qzeros"))
    return (codes - _spread(zeros, codes)) * _spread(floats(part("scales")).T, codes)


def _mlx(part, settings):
    codes = _unpack(part("weight"), settings["bits"])
    return codes * _spread(floats(part("scales")), codes) + _spread(floats(part("biases")), codes)


def decode(folder):
    """{MODULE.weight: values} of the quantized layers."""
    settings, tensors = settings_of(folder), safetensors_file.read(folder)
    decoder = {"compressed-tensors": _compressed, "gptq": _gptq, "awq": _awq, None: _mlx}[
        settings.get("quant_method")
    ]
    modules = [name.rpartition(".")[0] for name in tensors if name.endswith((".weight_scale", ".scales"))]
    return {
        f"{module}.weight": decoder(lambda name, module=module: tensors[f"{module}.{name}"], settings)
        for module in modules
    }


def unstacked(weights, names=("gate_proj", "up_proj", "down_proj")):
    """MLX's weights with a matrix for each expert, under these names."""
    result = {name: array for name, array in weights.items() if array.ndim < 3}
    for name, stack in weights.items():
        for stacked, own in zip(("gate_proj", "up_proj", "down_proj"), names):
            if f"switch_mlp.{stacked}" in name:
                result |= {
                    name.replace(f"switch_mlp.{stacked}", f"experts.{i}.{own}"): m
                    for i, m in enumerate(stack)
                }
    return result


def distance(approximate, exact):
    return float(np.linalg.norm(approximate - exact) / np.linalg.norm(exact))
