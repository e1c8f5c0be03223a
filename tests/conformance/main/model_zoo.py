"""A small random model of every model type, built by transformers."""

import copy
from dataclasses import dataclass, field, replace

import torch
import transformers
from tokenizer_zoo import VOCABULARY, train_byte_level, train_sentencepiece, train_wordpiece

from support import THREADS

torch.set_num_threads(THREADS)
transformers.utils.logging.disable_progress_bar()

# Relative to the largest output. ggml computes GELU through a table of half floats, and a recurrence sums in
# another order than transformers' chunks.
EXACT, RECURRENT, GELU = 2e-5, 1e-4, 2e-3
UNTRUNCATED = 4e-3  # llama.cpp rounds the ends of YaRN's ramp, and gpt-oss does not

SMALL = {
    "vocab_size": VOCABULARY + 24, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256,
    "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0,
}  # fmt: skip


@dataclass
class Case:
    model_type: str
    settings: dict = field(default_factory=dict)  # over SMALL; of a multimodal model, the text model's
    tolerance: float = EXACT
    outer: dict | None = None  # the rest of a multimodal model's config
    kind: str = "AutoModelForCausalLM"

    def but(self, **settings):
        return replace(self, settings=self.settings | settings)


def rope(**parameters):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0} | parameters}


def multimodal(model_type, settings, tolerance=EXACT, **outer):
    return Case(model_type, settings, tolerance, outer, "AutoModelForImageTextToText")


def encoder(model_type, settings, tolerance=GELU, kind="AutoModel"):
    return Case(model_type, settings, tolerance, kind=kind)


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
MISTRAL_YARN = {
    "rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16,
    "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1,
}  # fmt: skip
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + i / 8 for i in range(8)],
    "long_factor": [2.0 + i for i in range(8)],
}
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"

EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
ROUTED = {
    "n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "n_shared_experts": 2,
    "n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.5, "first_k_dense_replace": 1,
    "num_hidden_layers": 3,
}  # fmt: skip
ONE_GROUP = {"n_group": 1, "topk_group": 1}
MLA = ROUTED | {
    "num_key_value_heads": 4, "q_lora_rank": 32, "kv_lora_rank": 96, "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 8, "v_head_dim": 24,
}  # fmt: skip
INDEXER = {"index_head_dim": 32, "index_n_heads": 2, "index_topk": 48}

GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
GEMMA3 = GEMMA | {"num_hidden_layers": 7}
GEMMA3_ROPE = {
    FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 50000.0},
    SLIDING: {"rope_type": "default", "rope_theta": 300.0},
}
GEMMA4 = {
    "head_dim": 16, "global_head_dim": 32, "sliding_window": 8, "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL] * 2, "vocab_size_per_layer_input": SMALL["vocab_size"],
    "hidden_size_per_layer_input": 0,
}  # fmt: skip
# Wide, as llama.cpp picks activations by the deviation of a sample, and transformers of a population.
GEMMA3N = {
    "head_dim": 16, "sliding_window": 8, "num_hidden_layers": 25, "num_kv_shared_layers": 5,
    "intermediate_size": 4096, "vocab_size_per_layer_input": SMALL["vocab_size"] - 8,
}  # fmt: skip

DELTA = {
    "head_dim": 32, "num_hidden_layers": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
    "linear_num_key_heads": 2, "linear_num_value_heads": 6,
}  # fmt: skip
DELTA_EXPERTS = DELTA | EXPERTS | {"shared_expert_intermediate_size": 160}
DELTA_MROPE = rope(mrope_section=[2, 1, 1], mrope_interleaved=True, partial_rotary_factor=0.25)
QWEN3_VL = {"head_dim": 32} | rope(mrope_section=[6, 5, 5], mrope_interleaved=True)
QWEN2_VL = {"rms_norm_eps": 1e-12} | rope(mrope_section=[2, 3, 3])  # llama.cpp reads no epsilon here
QWEN_TOWER = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 64}
QWEN3_TOWER = QWEN_TOWER | {"num_position_embeddings": 16, "deepstack_visual_indexes": [0], "patch_size": 4}
TOWER = {
    "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2,
    "image_size": 28, "patch_size": 14,
}  # fmt: skip

GRANITE = {
    "embedding_multiplier": 3.0,
    "logits_scaling": 2.0,
    "residual_multiplier": 0.7,
    "attention_multiplier": 0.2,
}
MAMBA_MIXER = {"mamba_n_heads": 8, "mamba_n_groups": 2, "mamba_d_state": 16, "mamba_chunk_size": 16}
GRANITE_HYBRID = (
    GRANITE | MAMBA_MIXER | LOCAL_EXPERTS
    | {"shared_intermediate_size": 160, "num_hidden_layers": 3, "layer_types": [LINEAR, FULL, LINEAR]}
)  # fmt: skip
NEMOTRON = {
    "head_dim": 32, "mamba_num_heads": 6, "mamba_head_dim": 16, "ssm_state_size": 16, "n_groups": 2,
    "chunk_size": 16, "num_hidden_layers": 4,
}  # fmt: skip
NEMOTRON_EXPERTS = (
    ROUTED | NEMOTRON
    | {"hybrid_override_pattern": "ME*E", "n_shared_experts": 1, "moe_shared_expert_intermediate_size": 160}
)  # fmt: skip
FALCON_H1 = MAMBA_MIXER | {
    "mamba_d_ssm": 96, "head_dim": 32, "lm_head_multiplier": 0.5,
    "embedding_multiplier": 3.0, "mlp_multipliers": [0.8, 0.6], "key_multiplier": 0.7,
    "attention_in_multiplier": 1.2, "attention_out_multiplier": 0.9, "ssm_in_multiplier": 1.1,
    "ssm_out_multiplier": 0.4, "ssm_multipliers": [0.5, 0.6, 0.7, 0.8, 0.9],
}  # fmt: skip
LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"]}
LLAMA4 = LOCAL_EXPERTS | {"head_dim": 16, "intermediate_size_mlp": 160, "num_hidden_layers": 4}
GPT_OSS = LOCAL_EXPERTS | {"head_dim": 32, "sliding_window": 8}
HUNYUAN = {"head_dim": 32} | rope(rope_type="dynamic", alpha=1000.0, factor=1.0)
OLMO3 = {"num_hidden_layers": 4, "sliding_window": 8}
T5 = {"d_kv": 24, "d_ff": 96, "num_layers": 3, "num_decoder_layers": 2, "decoder_start_token_id": 0}

CASES = {
    "llama": Case("llama", rope()),
    "llama-tied": Case("llama", {"tie_word_embeddings": True}),
    "llama-biases": Case("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
    "llama-linear": Case("llama", rope(rope_type="linear", factor=4.0)),
    "llama-yarn": Case("llama", rope(**YARN)),
    "llama-yarn-attention": Case("llama", rope(**YARN, attention_factor=1.4)),
    "llama-yarn-mscale": Case("llama", rope(**YARN, mscale=2.0, mscale_all_dim=0.5)),
    "llama3": Case("llama", rope(**LLAMA3, original_max_position_embeddings=64)),
    "mistral": Case("mistral", {"sliding_window": None, "head_dim": 32}),
    "mistral-window": Case("mistral", {"sliding_window": 48}),
    "mixtral": Case("mixtral", LOCAL_EXPERTS),
    "mistral3": multimodal(
        "mistral3", {"model_type": "mistral", "sliding_window": None}, vision_config=TOWER
    ),
    "mistral3-ministral": multimodal(
        "mistral3", {"model_type": "ministral3", "head_dim": 32} | rope(**MISTRAL_YARN), vision_config=TOWER
    ),
    "ministral3": Case("ministral3", {"head_dim": 32} | rope(**MISTRAL_YARN)),
    "ministral3-betas": Case(
        "ministral3", {"head_dim": 32} | rope(**MISTRAL_YARN, beta_fast=2.0, beta_slow=0.1)
    ),
    "mistral4": Case("mistral4", MLA | rope(**MISTRAL_YARN), kind="Mistral4ForCausalLM"),
    "mistral4-vision": multimodal(
        "mistral3",
        MLA
        | ONE_GROUP
        | {"model_type": "mistral4"}
        | rope(**MISTRAL_YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}),
        vision_config=TOWER,
    ),
    "llama4": Case("llama4_text", LLAMA4 | {"interleave_moe_layer_step": 2}),
    "llama4-vision": multimodal(
        "llama4",
        LLAMA4 | rope(**LLAMA3, original_max_position_embeddings=64),
        vision_config=TOWER | {"vision_output_dim": 8, "projector_input_dim": 8, "projector_output_dim": 8},
    ),
    "qwen2": Case("qwen2", rope()),
    "qwen2-yarn": Case("qwen2", rope(**YARN)),
    "qwen2-moe": Case("qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 80}),
    "qwen2-vl": multimodal("qwen2_vl", QWEN2_VL, vision_config={"depth": 1, "embed_dim": 16, "num_heads": 2}),
    "qwen2.5-vl": multimodal("qwen2_5_vl", QWEN2_VL, vision_config=QWEN_TOWER),
    "qwen3": Case("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "qwen3-moe": Case("qwen3_moe", EXPERTS | {"norm_topk_prob": True, "head_dim": 32}),
    "qwen3-vl": multimodal("qwen3_vl", QWEN3_VL, vision_config=QWEN3_TOWER, tie_word_embeddings=True),
    "qwen3-vl-moe": multimodal("qwen3_vl_moe", QWEN3_VL | EXPERTS, vision_config=QWEN3_TOWER),
    "qwen3-next": Case("qwen3_next", DELTA_EXPERTS, RECURRENT),
    "qwen3.5": multimodal("qwen3_5", DELTA | DELTA_MROPE, RECURRENT, vision_config=QWEN3_TOWER),
    "qwen3.5-text": Case(
        "qwen3_5_text",
        DELTA | DELTA_MROPE | {"full_attention_interval": 2, "tie_word_embeddings": True},
        RECURRENT,
    ),
    "qwen3.5-moe": multimodal(
        "qwen3_5_moe", DELTA_EXPERTS | DELTA_MROPE, RECURRENT, vision_config=QWEN3_TOWER
    ),
    "gemma": Case("gemma", {"head_dim": 32}, GELU),
    "gemma2": Case("gemma2", GEMMA | {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 3.0}, GELU),
    "gemma2-no-caps": Case(
        "gemma2", GEMMA | {"attn_logit_softcapping": None, "final_logit_softcapping": None}, GELU
    ),
    "gemma2-query-scale": Case("gemma2", GEMMA | {"query_pre_attn_scalar": 9}, GELU),
    "gemma2-as-deep-as-27b": Case(
        "gemma2", GEMMA | {"num_hidden_layers": 46, "query_pre_attn_scalar": 16}, GELU
    ),
    "gemma2-period": Case(
        "gemma2", GEMMA | {"num_hidden_layers": 4, "layer_types": [SLIDING] * 3 + [FULL]}, GELU
    ),
    "gemma2-all-full": Case("gemma2", GEMMA | {"layer_types": [FULL] * 2}, GELU),
    "gemma2-all-sliding": Case("gemma2", GEMMA | {"layer_types": [SLIDING] * 2, "sliding_window": 48}, GELU),
    "gemma3": Case("gemma3_text", GEMMA3, GELU),
    "gemma3-vision": multimodal("gemma3", GEMMA3, GELU, vision_config=TOWER, mm_tokens_per_image=4),
    "gemma3-all-sliding": Case(
        "gemma3_text", GEMMA | {"rope_parameters": GEMMA3_ROPE, "sliding_window": 256}, GELU
    ),
    "gemma3-all-full": Case(
        "gemma3_text", GEMMA | {"rope_parameters": GEMMA3_ROPE, "sliding_window_pattern": 1}, GELU
    ),
    "gemma3-rope": Case(
        "gemma3_text", GEMMA3 | {"rope_parameters": GEMMA3_ROPE, "query_pre_attn_scalar": 9}, GELU
    ),
    "gemma3-period": Case(
        "gemma3_text", GEMMA3 | {"sliding_window_pattern": 3, "final_logit_softcapping": 3.0}, GELU
    ),
    "gemma3-as-deep-as-27b": Case(
        "gemma3_text", GEMMA | {"num_hidden_layers": 62, "query_pre_attn_scalar": 16}, GELU
    ),
    "gemma3n": Case("gemma3n_text", GEMMA3N, GELU),
    "gemma4": multimodal(
        "gemma4",
        GEMMA4,
        GELU,
        vision_config=TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8},
    ),
    "gemma4-edge": Case(
        "gemma4_text",
        GEMMA4
        | {
            "hidden_size_per_layer_input": 32,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "final_logit_softcapping": 3.0,
        },
        GELU,
    ),
    "gemma4-moe": Case(
        "gemma4_text",
        GEMMA4
        | EXPERTS
        | {
            "enable_moe_block": True,
            "top_k_experts": 3,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        },
        GELU,
    ),
    "gpt-oss": Case("gpt_oss", GPT_OSS | rope(**YARN)),
    "gpt-oss-untruncated": Case(
        "gpt_oss", GPT_OSS | {"head_dim": 64, "max_position_embeddings": 131072}, UNTRUNCATED
    ),
    "deepseek-v2": Case(
        "deepseek_v2", MLA | ONE_GROUP | rope(**YARN, mscale=0.707, mscale_all_dim=0.707), RECURRENT
    ),
    "deepseek-v2-lite": Case("deepseek_v2", MLA | ONE_GROUP | {"q_lora_rank": None}, RECURRENT),
    "deepseek-v3": Case("deepseek_v3", MLA | rope(**YARN, mscale=1.0, mscale_all_dim=1.0), RECURRENT),
    "deepseek-v3-halves": Case(
        "deepseek_v3", MLA | {"rope_interleave": False, "norm_topk_prob": False}, RECURRENT
    ),
    "glm4": Case("glm4", {"head_dim": 32}),
    "glm4-moe": Case("glm4_moe", ROUTED | {"head_dim": 32, "attention_bias": True, "use_qk_norm": True}),
    "glm4-moe-plain": Case("glm4_moe", ROUTED | ONE_GROUP | {"head_dim": 32}),
    "glm4-moe-lite": Case("glm4_moe_lite", MLA, RECURRENT),
    "glm-moe-dsa": Case("glm_moe_dsa", MLA | INDEXER, RECURRENT),
    "glm-moe-dsa-shared": Case("glm_moe_dsa", MLA | INDEXER | {"index_topk_pattern": "FSF"}, RECURRENT),
    "minimax-m2": Case("minimax_m2", LOCAL_EXPERTS | {"head_dim": 32, "rotary_dim": 16}),
    "granite": Case("granite", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granitemoe": Case("granitemoe", GRANITE | LOCAL_EXPERTS | {"tie_word_embeddings": True}),
    "granitemoeshared": Case("granitemoeshared", GRANITE | LOCAL_EXPERTS | {"shared_intermediate_size": 160}),
    "granite-hybrid": Case("granitemoehybrid", GRANITE_HYBRID, RECURRENT),
    "granite-hybrid-dense": Case(
        "granitemoehybrid",
        GRANITE_HYBRID
        | {"num_local_experts": 0, "num_experts_per_tok": 0, "position_embedding_type": "rope"},
        RECURRENT,
    ),
    "granite-hybrid-attention": Case(
        "granitemoehybrid",
        GRANITE_HYBRID
        | {
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "position_embedding_type": "rope",
            "layer_types": [FULL] * 3,
        },
    ),
    "nemotron-h": Case("nemotron_h", NEMOTRON | {"hybrid_override_pattern": "M-*-"}, RECURRENT),
    "nemotron-h-moe": Case("nemotron_h", NEMOTRON_EXPERTS, RECURRENT),
    "nemotron-h-latent": Case("nemotron_h", NEMOTRON_EXPERTS | {"moe_latent_size": 96}, RECURRENT),
    "mamba": Case("mamba", {"intermediate_size": 128, "use_conv_bias": False}, RECURRENT),
    "falcon-mamba": Case("falcon_mamba", {"intermediate_size": 128, "tie_word_embeddings": False}, RECURRENT),
    "mamba2": Case(
        "mamba2",
        {"num_heads": 8, "head_dim": 16, "state_size": 16, "n_groups": 2, "chunk_size": 16},
        RECURRENT,
    ),
    "falcon-h1": Case(
        "falcon_h1", FALCON_H1 | {"mamba_rms_norm": True, "mamba_norm_before_gate": False}, RECURRENT
    ),
    "falcon-h1-tied": Case("falcon_h1", FALCON_H1 | {"tie_word_embeddings": True}, RECURRENT),
    "lfm2": Case("lfm2", LFM2 | {"block_multiple_of": 32, "intermediate_size": 130}),
    "lfm2-moe": Case("lfm2_moe", LFM2 | EXPERTS | {"num_dense_layers": 1}),
    "lfm2-moe-no-bias": Case("lfm2_moe", LFM2 | EXPERTS | {"num_dense_layers": 1, "use_expert_bias": False}),
    "olmo2": Case("olmo2"),
    "olmo2-tied": Case("olmo2", {"tie_word_embeddings": True}),
    "olmo3": Case("olmo3", OLMO3),
    "olmo3-yarn": Case("olmo3", OLMO3 | {"rope_scaling": YARN | {"attention_factor": 1.2}}),
    "olmoe": Case("olmoe", EXPERTS | {"num_key_value_heads": 4}),
    "smollm3": Case("smollm3", {"num_hidden_layers": 4}),
    "seed-oss": Case("seed_oss", {"head_dim": 32}),
    "cohere": Case("cohere"),
    "cohere-as-deep-as-plus": Case("cohere", {"num_hidden_layers": 64, "use_qk_norm": True}),
    "cohere2": Case("cohere2", OLMO3),
    "phi": Case("phi", {}, GELU),
    "phi3": Case("phi3", rope()),
    "phi3-partial": Case("phi3", rope(partial_rotary_factor=0.75)),
    "phi3-short": Case(
        "phi3", {"max_position_embeddings": 2048, "original_max_position_embeddings": 256} | rope(**LONGROPE)
    ),
    "phi3-long": Case("phi3", {"original_max_position_embeddings": 32} | rope(**LONGROPE)),
    "ernie4.5": Case("ernie4_5", {"head_dim": 32}),
    "ernie4.5-moe": Case("ernie4_5_moe", EXPERTS | {"num_hidden_layers": 3}),
    "hunyuan": Case("hunyuan_v1_dense", HUNYUAN),
    "hunyuan-moe": Case("hunyuan_v1_moe", HUNYUAN | {"num_experts": 4, "num_experts_per_tok": 2}),
    "exaone4": Case(
        "exaone4",
        {"sliding_window": None, "layer_types": [FULL] * 2}
        | rope(**LLAMA3, original_max_position_embeddings=64),
    ),
    "exaone4-as-deep-as-32b": Case("exaone4", {"num_hidden_layers": 64, "sliding_window": 8}),
    "solar-open": Case("solar_open", ROUTED | {"head_dim": 32, "first_k_dense_replace": 0}),
    "dots1": Case("dots1", ROUTED | {"num_key_value_heads": 4}),
    "youtu": Case("youtu", {key: value for key, value in MLA.items() if key not in ROUTED}, RECURRENT),
    "jamba": Case(
        "jamba",
        {
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "attn_layer_period": 2,
            "attn_layer_offset": 1,
            "num_hidden_layers": 4,
        },
        RECURRENT,
    ),
    "bamba": Case("bamba", MAMBA_MIXER | {"attn_layer_indices": [1]}, RECURRENT),
    "jais2": Case("jais2", {"num_key_value_heads": 4}),
    "nemotron": Case("nemotron"),
    "glm": Case("glm", {"head_dim": 16}),
    "olmo": Case("olmo", {"clip_qkv": 2.0}),
    "stablelm": Case("stablelm", {"use_qkv_bias": True}),
    "stablelm-parallel": Case("stablelm", {"qk_layernorm": True, "use_parallel_residual": True}),
    "falcon": Case("falcon", {}, GELU),
    "falcon-two-norms": Case("falcon", {"new_decoder_architecture": True, "num_kv_heads": 2}, GELU),
    "bloom": Case("bloom", {}, GELU),
    "starcoder": Case("gpt_bigcode", {}, GELU),
    "llava": multimodal(
        "llava",
        {"model_type": "mistral", "sliding_window": None},
        vision_config=TOWER | {"model_type": "pixtral"},
    ),
    "idefics3": multimodal("idefics3", {}, vision_config=TOWER),
    "smolvlm": multimodal("smolvlm", {}, vision_config=TOWER),
    "internvl": multimodal("internvl", {}, vision_config=TOWER),
    "internvl-qwen3": multimodal("internvl", {"model_type": "qwen3"}, vision_config=TOWER),
    "lfm2-vl": multimodal("lfm2_vl", LFM2, vision_config=TOWER, projector_hidden_size=16),
    "camembert": encoder("camembert", {"type_vocab_size": 1, "pad_token_id": 1}),
    "eurobert": encoder("eurobert", {"mask_token_id": 3}, EXACT, kind="AutoModelForMaskedLM"),
    "mt5": Case("mt5", T5, GELU, kind="AutoModelForSeq2SeqLM"),
    "umt5": Case("umt5", T5, GELU, kind="AutoModelForSeq2SeqLM"),
    "starcoder2": Case("starcoder2", {}, GELU),
    "gpt-neox": Case("gpt_neox", {}, GELU),
    "gpt-neox-sequential": Case("gpt_neox", {"use_parallel_residual": False, "rotary_pct": 1.0}, GELU),
    "gpt2": Case("gpt2", {}, GELU),
    "gpt2-untied": Case("gpt2", {"tie_word_embeddings": False, "n_inner": 80}, GELU),
    "bert": encoder("bert", {}),
    "bert-pretraining": encoder("bert", {}, kind="AutoModelForPreTraining"),
    "roberta": encoder("roberta", {"type_vocab_size": 1, "pad_token_id": 1}, kind="AutoModelForMaskedLM"),
    "xlm-roberta": encoder("xlm-roberta", {"type_vocab_size": 1, "pad_token_id": 1}),
    "distilbert": encoder("distilbert", {"hidden_dim": 96}, kind="AutoModelForMaskedLM"),
    "modernbert": encoder(
        "modernbert",
        {"num_hidden_layers": 4, "local_attention": 8, "cls_token_id": 1, "sep_token_id": 2},
        kind="AutoModelForMaskedLM",
    ),
    "nomic-bert": encoder("nomic_bert", {}, EXACT),
    "t5": Case("t5", T5, kind="AutoModelForSeq2SeqLM"),
    "t5-gated": Case(
        "t5",
        T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        GELU,
        kind="AutoModelForSeq2SeqLM",
    ),
    "t5-encoder": encoder("t5", T5, EXACT, kind="AutoModelForTextEncoding"),
}
SENTENCEPIECE_TYPES = {"mistral", "mixtral", "gemma", "gemma2", "gemma3", "gemma3_text", "phi3", "phimoe"}
WORDPIECE_TYPES = {"bert", "distilbert", "nomic_bert"}


def randomize(model):
    """Weights large enough for attention to matter; norms, biases and scales unlike their initial values."""
    for tensor in {tensor.data_ptr(): tensor for tensor in model.state_dict().values()}.values():
        if tensor.is_floating_point():
            tensor += torch.randn_like(tensor) * 0.15
    return model.eval()


def configure(case):
    settings = copy.deepcopy(SMALL | case.settings)
    if case.outer is not None:
        settings = {"text_config": settings} | copy.deepcopy(case.outer)
    return transformers.AutoConfig.for_model(case.model_type, **settings)


def build(case):
    torch.manual_seed(0)
    kind = getattr(transformers, case.kind)
    make = kind.from_config if case.kind.startswith("Auto") else kind._from_config
    model = randomize(make(configure(case), attn_implementation="eager"))
    # Deep cases are about attention, and GELU's error would pile up over their layers.
    if case.model_type.startswith("gemma"):
        for layer in model.get_decoder().layers[4:]:
            layer.mlp.down_proj.weight.data.zero_()
    for name, parameter in model.named_parameters():
        # These do not scale their attention, which would be so sharp as to magnify that error.
        if case.model_type.startswith(("gemma3n", "gemma4", "t5", "mt5", "umt5")) and name.endswith(
            ("q_norm.weight", ".q.weight")
        ):
            parameter.data *= 0.25
        # As initialized, a delta layer forgets everything from one token to the next.
        if name.endswith("linear_attn.A_log"):
            parameter.data -= 5
    return model


def save(model, folder, **options):
    """Saves the model with a tokenizer of its family's kind, and returns that tokenizer's encoder."""
    model.save_pretrained(folder, **options)
    if model.config.model_type in SENTENCEPIECE_TYPES:
        return train_sentencepiece(folder)
    if model.config.model_type in WORDPIECE_TYPES:
        return train_wordpiece(folder)
    return train_byte_level(folder)


def outputs(model, ids):
    """The logits for each token, or an encoder's hidden states. Both halves of a T5 get the ids."""
    tokens = torch.tensor([ids])
    with torch.no_grad():
        if not model.can_generate():
            return model.base_model(tokens).last_hidden_state[0].numpy()
        decoded = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
        return model(input_ids=tokens, use_cache=False, **decoded).logits[0].numpy()
