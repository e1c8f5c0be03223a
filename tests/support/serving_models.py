"""Small random models of many architectures, made by transformers (`serving` only)."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

from .hf_folder import write_tokenizer

IDS = [1, 40, 7, 7, 23, 64, 11, 5]
TEXT = {
    "vocab_size": 72, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 32,
    "num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1,
    "eos_token_id": 2, "tie_word_embeddings": False,
}  # fmt: skip
LOCAL = {"num_local_experts": 3, "num_experts_per_tok": 3}
QWEN = {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 96}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
GEMMA = TEXT | {
    "enable_moe_block": True, "num_experts": 3, "top_k_experts": 3, "moe_intermediate_size": 96,
    "global_head_dim": 32, "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 72,
    "layer_types": ["sliding_attention", "full_attention"], "num_kv_shared_layers": 0,
    "tie_word_embeddings": True,
}  # fmt: skip
QWEN3_5 = TEXT | QWEN | {
    "shared_expert_intermediate_size": 64, "layer_types": ["linear_attention", "full_attention"],
    "full_attention_interval": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 32,
    "linear_num_key_heads": 2, "linear_num_value_heads": 2,
}  # fmt: skip
LLAMA4 = TEXT | LOCAL | {"num_experts_per_tok": 1, "intermediate_size_mlp": 64, "num_hidden_layers": 4}
GRANITE = TEXT | LOCAL | {"attention_multiplier": 0.2}
GPT = {"vocab_size": 72, "n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 16, "n_ctx": 16}
SMALL = {"vocab_size": 72, "hidden_size": 64, "num_hidden_layers": 2, "pad_token_id": 0}
SETTINGS = {
    "gemma4": {"text_config": GEMMA},
    "gemma4_text": GEMMA,
    "gpt_oss": TEXT | LOCAL,
    "granitemoe": GRANITE,
    "granitemoeshared": GRANITE | {"shared_intermediate_size": 64},
    "granitemoehybrid": GRANITE | {
        "layer_types": ["attention"] * 2, "shared_intermediate_size": 64, "mamba_n_heads": 4,
        "position_embedding_type": "nope",
    },
    "llama4": {
        "text_config": LLAMA4,
        "vision_config": {
            "hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2,
            "vision_output_dim": 32, "projector_input_dim": 32, "projector_output_dim": 32, "image_size": 28,
        },
    },
    "llama4_text": LLAMA4 | LOCAL,  # with all experts at work, rounding cannot change the choice
    "qwen3_moe": TEXT | QWEN | {"mlp_only_layers": [], "norm_topk_prob": True},
    "mellum": TEXT | QWEN,
    "qwen3_5_moe": {"text_config": QWEN3_5, "vision_config": QWEN_TOWER},
    "qwen3_5_moe_text": QWEN3_5,
    "qwen3_vl_moe": {
        "text_config": TEXT | QWEN | {"mlp_only_layers": [], "rope_theta": 10000.0},
        "vision_config": QWEN_TOWER | {"deepstack_visual_indexes": []},
    },
    "gpt2": GPT,
    "openai-gpt": GPT,
    "gpt_bigcode": SMALL | {"num_attention_heads": 2},
    "mamba": SMALL,
    "falcon_mamba": SMALL,
    "mamba2": SMALL | {"num_heads": 4, "head_dim": 32, "n_groups": 1, "state_size": 16, "chunk_size": 8},
    "nomic_bert": SMALL | {"num_attention_heads": 2, "intermediate_size": 64},
    "falcon": SMALL | {"num_attention_heads": 2},
    "modernbert": SMALL | {"num_attention_heads": 2, "intermediate_size": 64},
    "t5": {"vocab_size": 72, "d_model": 64, "d_ff": 64, "d_kv": 32, "num_layers": 1, "num_heads": 2},
}  # fmt: skip
PUBLISHED = {
    "gemma4": {"global_head_dim": 32},
    "gemma4_text": {"global_head_dim": 32},
    "granitemoehybrid": {"layer_types": ["attention"] * 2},
    "llama4": {"rope_scaling": None},
    "qwen3_moe": {"num_experts": 3},
    "qwen3_vl_moe": {"num_experts": 3, "norm_topk_prob": True},
}


def class_of(kind):
    if "text_config" in SETTINGS[kind]:
        return transformers.AutoModelForImageTextToText
    others = {"nomic_bert": "AutoModel", "modernbert": "AutoModel", "t5": "AutoModelForSeq2SeqLM"}
    return getattr(transformers, others.get(kind, "AutoModelForCausalLM"))


def outputs_of(model):
    ids = torch.tensor([IDS])
    more = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(input_ids=ids, **more)[0][0].float().numpy()


def save(folder, kind, **changes):
    """A random model in which the experts and their biases count, stored as its makers store it."""
    torch.manual_seed(0)
    model = (
        class_of(kind).from_config(transformers.AutoConfig.for_model(kind, **SETTINGS[kind] | changes)).eval()
    )
    for name, parameter in model.named_parameters():
        if "experts" in name or ".c_" in name or "shared_mlp" in name:
            parameter.data.normal_(std=0.1)
        if kind.startswith("gemma") and "q_norm" in name:  # in place of the scale that its attention lacks
            parameter.data.fill_(0.2)
    if kind == "llama4":  # a token gets one expert, and rounding must not change which
        decoder = model.language_model.model
        decoder.embed_tokens.weight.data.normal_()[:, 0] = 4
        for i, layer in enumerate(decoder.layers):
            layer.feed_forward.router.weight.data.zero_()[i % 3, 0] = 1
    model.save_pretrained(folder, save_original_format=not kind.startswith(("qwen", "mellum")))
    if kind == "qwen3_vl_moe":
        stored = load_file(folder / "model.safetensors")
        turned = {name: tensor.mT.contiguous() for name, tensor in stored.items() if ".experts." in name}
        save_file(stored | turned, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)  # mlx-lm reads the keys of the published configs
    text |= PUBLISHED.get(kind, {})
    rope = text.get("rope_parameters") or {}
    if "rope_theta" in rope:
        text |= {"rope_theta": rope["rope_theta"]}
    if kind == "gemma4":
        config["vocab_size"] = text["vocab_size"]
    if kind == "gpt_oss":
        text |= {"rope_scaling": rope}
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder, added_tokens=[])
    return model


def drop_prefix(folder):
    """As the published GPT-2 is stored, with the masks of its attention."""
    stored = load_file(folder / "model.safetensors") | {"h.0.attn.bias": torch.ones(1, 1, 16, 16).tril()}
    renamed = {name.removeprefix("transformer."): tensor for name, tensor in stored.items()}
    save_file(renamed, folder / "model.safetensors", {"format": "pt"})
