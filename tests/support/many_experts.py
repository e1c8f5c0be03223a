"""A Qwen3 mixture of experts with as many tensors as the largest real ones, each tiny."""

import numpy as np

from . import hf_folder, safetensors_file
from .hf_folder import HEADS, KV_HEADS, WIDTH


def write(folder, layers, experts=384, fp8=False, shards=61):
    """122 layers make 141,645 tensors, and so do about 61 with `fp8`, which adds a scale to each expert."""
    vector, matrix = np.ones(WIDTH, "f2"), np.linspace(-1, 1, WIDTH * WIDTH, dtype="f2").reshape(WIDTH, WIDTH)
    head, keys = vector[: WIDTH // HEADS], matrix[: WIDTH // HEADS * KV_HEADS]
    expert = {"weight": matrix}
    if fp8:
        codes = (np.arange(matrix.size) % 100).astype("u1").reshape(matrix.shape)
        expert = {"weight": safetensors_file.Raw("F8_E4M3", codes), "weight_scale_inv": np.ones((1, 1), "f4")}
    layer = {
        "input_layernorm": vector, "post_attention_layernorm": vector,
        "mlp.gate": np.resize(matrix, (experts, WIDTH)),
        "self_attn.q_proj": matrix, "self_attn.k_proj": keys, "self_attn.v_proj": keys,
        "self_attn.o_proj": matrix, "self_attn.q_norm": head, "self_attn.k_norm": head,
    }  # fmt: skip
    layer = {f"{name}.weight": value for name, value in layer.items()} | {
        f"mlp.experts.{number}.{part}_proj.{name}": value
        for number in range(experts)
        for part in ("gate", "up", "down")
        for name, value in expert.items()
    }
    tensors = {
        "model.embed_tokens.weight": matrix[:8],
        "model.norm.weight": vector,
        "lm_head.weight": matrix[:8],
    }
    tensors |= {f"model.layers.{i}.{name}": value for i in range(layers) for name, value in layer.items()}
    config = {
        "model_type": "qwen3_moe", "num_hidden_layers": layers, "num_experts": experts,
        "num_experts_per_tok": 8, "moe_intermediate_size": WIDTH, "head_dim": len(head),
        "norm_topk_prob": True, "eos_token_id": 4,
    }  # fmt: skip
    if fp8:
        config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    hf_folder.write_llama(folder, **config)
    (folder / "model.safetensors").unlink()
    hf_folder.write_tokenizer(folder)
    return safetensors_file.write_shards(folder, tensors, shards, {"format": "pt"})
