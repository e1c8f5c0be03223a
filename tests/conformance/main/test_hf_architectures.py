"""Small random models of every architecture: llama.cpp on our F32 file against transformers."""

import copy

import numpy as np
import pytest
import torch
import transformers
from libllama import Model
from mixed_text import MIXED
from safetensors.torch import load_file, save_file
from tokenizer_zoo import VOCABULARY, train_byte_level, train_sentencepiece, train_wordpiece
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

from support import THREADS, gguf_file
from support.hf_folder import edit_json, to_gguf

torch.set_num_threads(THREADS)
transformers.utils.logging.disable_progress_bar()

# Relative to the largest logit. ggml computes GELU through a table of half floats.
EXACT, GELU = 2e-5, 2e-3

SMALL = {
    "vocab_size": VOCABULARY + 24, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256,
    "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0,
}  # fmt: skip
EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
GEMMA3 = GEMMA | {"num_hidden_layers": 7}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + i / 8 for i in range(8)],
    "long_factor": [2.0 + i for i in range(8)],
}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 50000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
}


def rope(**parameters):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0} | parameters}


# Name: (model type, settings)
CASES = {
    "llama": ("llama", rope()),
    "llama-tied": ("llama", {"tie_word_embeddings": True}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
    "llama-linear": ("llama", rope(rope_type="linear", factor=4.0)),
    "llama-yarn": ("llama", rope(**YARN)),
    "llama-yarn-attention": ("llama", rope(**YARN, attention_factor=1.4)),
    "llama-yarn-mscale": ("llama", rope(**YARN, mscale=2.0, mscale_all_dim=0.5)),
    "llama3": ("llama", rope(**LLAMA3, original_max_position_embeddings=64)),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 32}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "qwen2": ("qwen2", rope()),
    "qwen2-yarn": ("qwen2", rope(**YARN)),
    "qwen3": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "qwen2-moe": ("qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 80}),
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True, "head_dim": 32}),
    "gpt2": ("gpt2", {}),
    "gpt2-untied": ("gpt2", {"tie_word_embeddings": False, "n_inner": 80}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 3.0}),
    "gemma2-query-scale": ("gemma2", GEMMA | {"query_pre_attn_scalar": 9}),
    "gemma2-as-deep-as-27b": ("gemma2", GEMMA | {"num_hidden_layers": 46, "query_pre_attn_scalar": 16}),
    "gemma2-period": (
        "gemma2",
        GEMMA | {"num_hidden_layers": 4, "layer_types": ["sliding_attention"] * 3 + ["full_attention"]},
    ),
    "gemma3-all-sliding": ("gemma3_text", GEMMA | {"rope_parameters": GEMMA3_ROPE, "sliding_window": 256}),
    "gemma3-all-full": ("gemma3_text", GEMMA | {"rope_parameters": GEMMA3_ROPE, "sliding_window_pattern": 1}),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma3-rope": ("gemma3_text", GEMMA3 | {"rope_parameters": GEMMA3_ROPE, "query_pre_attn_scalar": 9}),
    "gemma3-period": ("gemma3_text", GEMMA3 | {"sliding_window_pattern": 3, "final_logit_softcapping": 3.0}),
    "gemma3-as-deep-as-27b": ("gemma3_text", GEMMA | {"num_hidden_layers": 62, "query_pre_attn_scalar": 16}),
    "phi3": ("phi3", rope()),
    "phi3-partial": ("phi3", rope(partial_rotary_factor=0.75)),
    "phi3-short": (
        "phi3",
        {"max_position_embeddings": 2048, "original_max_position_embeddings": 256} | rope(**LONGROPE),
    ),
    "phi3-long": ("phi3", {"original_max_position_embeddings": 32} | rope(**LONGROPE)),
}
SENTENCEPIECE_TYPES = {"mistral", "mixtral", "gemma2", "gemma3", "gemma3_text", "phi3"}


def randomize(model):
    """Weights large enough for attention to matter; norms and biases unlike their initial values."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.15
    return model.eval()


def configure(model_type, settings):
    return transformers.AutoConfig.for_model(model_type, **copy.deepcopy(SMALL | settings))


def build(case):
    config = configure(*CASES[case])
    model = randomize(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
    # Deep cases are about attention, and GELU's error would pile up over their layers.
    for layer in getattr(model.base_model, "layers", [])[4:]:
        layer.mlp.down_proj.weight.data.zero_()
    return model


def save(model, folder, **options):
    """Saves the model with a tokenizer of its family's kind, and returns that tokenizer's encoder."""
    model.save_pretrained(folder, **options)
    if model.config.model_type in SENTENCEPIECE_TYPES:
        return train_sentencepiece(folder)
    return train_byte_level(folder)


def assert_close(actual, expected, tolerance):
    error = np.abs(actual - expected.numpy()).max() / expected.abs().max().item()
    print(f"relative error {error:.1e}")
    assert error <= tolerance


def assert_matches(model, folder, encode):
    path, warnings = to_gguf(folder)
    assert not warnings
    ids = encode(MIXED[0] + MIXED[1])[:48]
    with Model(path) as ours, torch.no_grad():
        assert [ours.tokenize(text) for text in MIXED] == [encode(text) for text in MIXED]
        uses_gelu = model.config.model_type.startswith(("gpt2", "gemma"))
        assert_close(ours.logits(ids), model(torch.tensor([ids])).logits[0], GELU if uses_gelu else EXACT)
    return gguf_file.read(path)


def rewrite_weights(folder, change):
    path = folder / "model.safetensors"
    save_file(
        {name: tensor.clone() for name, tensor in change(load_file(path)).items()}, path, {"format": "pt"}
    )


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("case", CASES)
def test_tokens_and_logits(case, folder):
    model = build(case)
    assert_matches(model, folder, save(model, folder))


@pytest.mark.parametrize("case", ["mixtral", "qwen2-moe", "qwen3-moe"])
@pytest.mark.parametrize("fused", [False, True])
def test_experts_in_either_form(case, fused, folder):
    model = build(case)
    encode = save(model, folder, save_original_format=not fused)
    assert any("experts.gate_up_proj" in name for name in load_file(folder / "model.safetensors")) == fused
    assert_matches(model, folder, encode)


@pytest.mark.parametrize(
    "case", ["llama", "llama-linear", "llama3", "qwen2-yarn", "phi3-partial", "phi3-long"]
)
def test_rope_settings_of_transformers_4(case, folder):
    model = build(case)
    encode = save(model, folder)
    scaling = dict(model.config.rope_parameters)
    outside = {key: scaling.pop(key, None) for key in ("rope_theta", "partial_rotary_factor")}
    scaling["type"] = scaling.pop("rope_type")
    edit_json(
        folder / "config.json",
        rope_parameters=None,
        rope_scaling=scaling if scaling["type"] != "default" else None,
        **outside,
    )
    assert_matches(model, folder, encode)


def test_gemma3_settings_of_transformers_4(folder):
    model = randomize(
        transformers.Gemma3ForCausalLM(
            configure("gemma3_text", GEMMA3 | {"rope_parameters": GEMMA3_ROPE, "sliding_window_pattern": 3})
        )
    )
    encode = save(model, folder)
    old = {
        "rope_theta": 50000.0,
        "rope_local_base_freq": 300.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    }
    edit_json(folder / "config.json", rope_parameters=None, layer_types=None, sliding_window_pattern=3, **old)
    assert_matches(model, folder, encode)


@pytest.mark.parametrize("original_names", [True, False])
def test_text_model_of_multimodal_gemma3(original_names, folder):
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 28,
        "patch_size": 14,
    }
    config = transformers.Gemma3Config(
        text_config=SMALL | GEMMA3, vision_config=vision, mm_tokens_per_image=4
    )
    model = randomize(transformers.Gemma3ForConditionalGeneration(config))
    assert_matches(model, folder, save(model, folder, save_original_format=original_names))


@pytest.mark.parametrize(("case", "prefix"), [("qwen3", "model."), ("gpt2", "transformer.")])
def test_checkpoint_of_the_bare_model(case, prefix, folder):
    model = build(case)
    encode = save(model, folder)
    rewrite_weights(
        folder, lambda tensors: {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    )
    assert_matches(model, folder, encode)


@pytest.mark.parametrize("case", ["llama-tied", "gemma2"])
@pytest.mark.parametrize("keeps_embedding", [True, False])
def test_tied_model_with_a_stored_head(case, keeps_embedding, folder):
    def store_head(tensors):
        take = tensors.get if keeps_embedding else tensors.pop
        tensors["lm_head.weight"] = take("model.embed_tokens.weight")
        return tensors

    model = build(case)
    encode = save(model, folder)
    rewrite_weights(folder, store_head)
    assert "output.weight" not in assert_matches(model, folder, encode).tensors


def test_bf16_shards(folder):
    model = build("qwen2-moe")
    encode = save(model.bfloat16(), folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert_matches(
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), folder, encode
    )


@pytest.mark.parametrize(("case", "fused"), [("llama", False), ("qwen3-moe", False), ("qwen3-moe", True)])
def test_fp8_blocks(case, fused, folder):
    """The reference has the weights that transformers makes of the FP8 values and their scales."""
    encode = save(build(case), folder, save_original_format=not fused)
    plain, packed = load_file(folder / "model.safetensors"), {}
    for name in [name for name in plain if name.endswith(("_proj.weight", "_proj"))]:
        blocks = plain[name].unflatten(-1, (-1, 32)).unflatten(-3, (-1, 16))
        scale = blocks.abs().amax((-3, -1), keepdim=True) / 448
        weight = packed[name] = (blocks / scale).view_as(plain[name]).to(torch.float8_e4m3fn)
        scale = packed[name + "_scale_inv"] = scale[..., 0, :, 0]
        plain[name] = Fp8Dequantize(None).convert({"weight": weight, "weight_scale_inv": scale})["weight"]
    rewrite_weights(folder, lambda _: plain)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    (folder / "model.safetensors").unlink()  # the model maps it
    save_file(
        {name: tensor.contiguous() for name, tensor in (plain | packed).items()}, folder / "model.safetensors"
    )
    edit_json(
        folder / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [16, 32]}
    )
    assert_matches(model, folder, encode)


@pytest.mark.parametrize("with_head", [False, True])
def test_bert(with_head, folder):
    def use_old_names(tensors):
        return {
            name.replace("LayerNorm.weight", "LayerNorm.gamma").replace(
                "LayerNorm.bias", "LayerNorm.beta"
            ): tensor
            for name, tensor in tensors.items()
        }

    kind = transformers.BertForPreTraining if with_head else transformers.BertModel
    model = randomize(kind(configure("bert", {})))
    model.save_pretrained(folder)
    encode = train_wordpiece(folder)
    if with_head:
        rewrite_weights(folder, use_old_names)
    path, warnings = to_gguf(folder)
    assert not warnings
    ids = encode(MIXED[0])
    with Model(path) as ours, torch.no_grad():
        assert ours.tokenize(MIXED[0]) == ids
        assert_close(ours.embeddings(ids), model.base_model(torch.tensor([ids])).last_hidden_state[0], GELU)
