"""LoRA adapters as PEFT saves them: our merges against its own, and GGUF adapters in llama.cpp."""

import numpy as np
import peft
import pytest
import torch
import transformers
from libllama import Model
from model_zoo import CASES, Case, build, outputs, save

from support import assert_fails, run
from support.hf_folder import to_gguf

IDS = list(range(3, 40))
TIED, UNTIED = (Case("llama", {"tie_word_embeddings": tied}) for tied in (True, False))
LINEAR = {"target_modules": "all-linear"}
EXPERTS = {
    "target_modules": ["q_proj"],
    "target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
}
PATTERNS = {
    "use_rslora": True,
    "rank_pattern": {"layers.0.self_attn.q_proj": 2},
    "alpha_pattern": {r"1\.mlp\..*": 3},
}
ENDS = {"target_modules": ["embed_tokens", "lm_head", "k_proj"]}

# These can be GGUF adapters too.
FACTORS = {
    "every linear layer": (UNTIED, LINEAR),
    "rsLoRA and patterns": (TIED, LINEAR | PATTERNS),
    "embedding and output": (UNTIED, ENDS),
    "transposed weights": (CASES["gpt2"], LINEAR | {"fan_in_fan_out": True}),
    "experts, saved apart": (CASES["qwen3-moe"], EXPERTS),
    "experts under other names": (CASES["mixtral"], EXPERTS),
    "reordered rows and columns": (CASES["qwen3.5-text"], LINEAR),
    "folded multipliers": (CASES["falcon-h1"], {"target_modules": ["k_proj", "down_proj", "in_proj"]}),
}
MERGES = FACTORS | {
    "experts, saved fused": (CASES["gpt-oss"], EXPERTS),
    "one parameter of experts": (CASES["qwen3-moe"], EXPERTS | {"target_parameters": ["experts.down_proj"]}),
    "DoRA": (UNTIED, ENDS | {"use_dora": True}),
    "DoRA, transposed": (CASES["gpt2"], LINEAR | {"use_dora": True, "fan_in_fan_out": True}),
    "biases": (CASES["qwen2"], LINEAR | {"bias": "all"}),
    "a tied embedding alone": (TIED, {"target_modules": ["embed_tokens"]}),
    "a tied output alone": (TIED, {"target_modules": ["lm_head"]}),
    "saved modules": (TIED, LINEAR | {"modules_to_save": ["embed_tokens", "input_layernorm"]}),
    "trainable tokens": (TIED, LINEAR | {"trainable_token_indices": [5, 9]}),
}


def train(model, folder, settings):
    """Saves an adapter in which every trained value matters, and returns the adapted model's logits."""
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.1
    adapted.save_pretrained(folder)
    return outputs(adapted.eval(), IDS)


def error_of(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


def logits_of(folder, like):
    return outputs(type(like).from_pretrained(folder, attn_implementation="eager"), IDS)


@pytest.fixture
def folders(tmp_path):
    return tmp_path / "base", tmp_path / "adapter", tmp_path / "merged"


@pytest.mark.parametrize("name", MERGES)
def test_a_merge_runs_as_the_adapted_model(name, folders):
    (case, settings), (base, adapter, merged) = MERGES[name], folders
    model = build(case)
    save(model, base)
    before = outputs(model, IDS)
    expected = train(model, adapter, settings)
    assert error_of(before, expected) > 0.02
    run("convert", base, f"{merged}/", "--lora", adapter)
    assert error_of(logits_of(merged, model), expected) < 2e-5
    with Model(to_gguf(base, "--lora", adapter)[0]) as ours:
        assert error_of(ours.logits(IDS), expected) < case.tolerance


@pytest.mark.parametrize("name", FACTORS)
def test_a_gguf_adapter_runs_as_the_adapted_model(name, folders, tmp_path):
    (case, settings), (base, adapter, _) = FACTORS[name], folders
    model = build(case)
    save(model, base)
    expected = train(model, adapter, settings)
    run("convert", adapter, tmp_path / "lora.gguf", "--base", base)
    with Model(to_gguf(base)[0]) as ours:
        assert error_of(ours.logits(IDS, adapter=tmp_path / "lora.gguf"), expected) < case.tolerance


@pytest.mark.parametrize(
    "name", ["DoRA", "biases", "a tied embedding alone", "a tied output alone", "trainable tokens"]
)
def test_what_needs_a_merge_is_no_gguf_adapter(name, folders, tmp_path):
    (case, settings), (base, adapter, _) = MERGES[name], folders
    model = build(case)
    save(model, base)
    train(model, adapter, settings)
    assert_fails(
        "convert", adapter, tmp_path / "lora.gguf", "--base", base, says="merge it", untouched=tmp_path
    )


def test_a_grown_vocabulary_comes_with_its_tokenizer(folders):
    base, adapter, merged = folders
    model = build(TIED)
    save(model, base)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(base)
    tokenizer.add_tokens(["<tool>"], special_tokens=True)
    tokenizer.chat_template = "{{ messages }}"
    tokenizer.save_pretrained(adapter)
    model.resize_token_embeddings(model.config.vocab_size + 8)
    expected = train(model, adapter, LINEAR | {"modules_to_save": ["embed_tokens", "lm_head"]})

    run("convert", adapter, f"{merged}/", "--base", base)
    assert error_of(logits_of(merged, model), expected) < 2e-5
    assert transformers.PreTrainedTokenizerFast.from_pretrained(merged).chat_template == "{{ messages }}"
    with Model(to_gguf(base, "--lora", adapter)[0]) as ours:
        assert tokenizer.convert_tokens_to_ids("<tool>") in ours.tokenize("a<tool>")
        assert error_of(ours.logits(IDS), expected) < TIED.tolerance


def test_the_weights_are_those_of_peft_in_bfloat16(folders):
    base, adapter, merged = folders
    model = build(UNTIED).bfloat16()
    save(model, base)
    peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False, **LINEAR)).save_pretrained(adapter)
    original = transformers.AutoModelForCausalLM.from_pretrained(base, dtype="float32")
    theirs = peft.PeftModel.from_pretrained(original, adapter).merge_and_unload().bfloat16().state_dict()
    run("convert", base, f"{merged}/", "--lora", adapter)
    for name, ours in transformers.AutoModelForCausalLM.from_pretrained(merged).state_dict().items():
        assert ours.dtype == torch.bfloat16 and (ours != theirs[name]).float().mean() < 0.002
