"""`convert --to hf` on a real model and on quantized files. The tests of each architecture and tokenizer
check their own way back."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from libllama import Model
from mixed_text import MIXED
from model_zoo import CASES, LLAMA3, build, outputs, rope, save
from way_back import assert_comes_back, load

from support import assert_fails, gguf_file, run
from support.hf_folder import to_gguf, to_hf
from support.llama_variants import edit
from support.real import SMOLLM2, evaluation_text, fetch


def test_smollm2_comes_back_bit_for_bit(tmp_path):
    source, path = fetch(SMOLLM2), tmp_path / "model.gguf"
    run("convert", source, path, "--no-sync")
    folder = to_hf(path, "--max-shard-size", "100MB")
    assert len(list(folder.glob("*.safetensors"))) == 3

    # The class that the original names would drop the step of its tokenizer.json that splits digits.
    before = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    after = transformers.AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = before.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    assert after.apply_chat_template(chat, add_generation_prompt=True, tokenize=False) == prompt
    for text in [prompt, *MIXED, *evaluation_text().read_text().splitlines()[:100]]:
        ids = after.encode(text)
        assert ids == before.encode(text)
        assert after.decode(ids) == before.decode(ids)

    original, again = load(source), load(folder)
    assert again.dtype == torch.bfloat16
    assert again.generation_config.eos_token_id[0] == before.eos_token_id
    ids = torch.tensor([before.encode(prompt)])
    with torch.no_grad():
        assert torch.equal(again.float()(ids).logits, original.float()(ids).logits)


@pytest.mark.parametrize("case", ["llama", "mixtral", "gpt2"])
def test_a_quantized_file_gives_the_outputs_of_llama_cpp_on_its_values(case, tmp_path):
    encode = save(build(CASES[case]), tmp_path / "model")
    path, decoded = tmp_path / "small.gguf", tmp_path / "decoded.gguf"
    run("quantize", tmp_path / "model", path, "Q4_K_M", "--no-sync")
    run("quantize", path, decoded, "F32", "--allow-requantize", "--no-sync")
    assert {tensor.type for tensor in gguf_file.read(path).tensors.values()} > {"F32"}
    ids = encode(MIXED[0])[:48]
    with Model(decoded) as engine:
        expected = engine.logits(ids)
    error = np.abs(outputs(load(to_hf(path)), ids) - expected).max()
    assert error <= CASES[case].tolerance * np.abs(expected).max()


@pytest.mark.parametrize("case", ["llama", "mixtral"])
def test_scales_beside_the_weights_count_as_in_llama_cpp(case, tmp_path):
    def add_scales(_, tensors):
        for name in [name for name in tensors if re.search(r"attn_v|ffn_(up|down|gate)(_exps)?\.w", name)]:
            experts = tensors[name].shape[0] if "exps" in name else 1
            tensors[name.replace("weight", "scale")] = np.linspace(0.5, 2, experts, dtype="f4")

    encode = save(build(CASES[case]), tmp_path / "model")
    run("quantize", tmp_path / "model", tmp_path / "m.gguf", "F32", "--no-sync")
    path, ids = edit(tmp_path / "m.gguf", add_scales), encode(MIXED[0])[:48]
    with Model(path) as engine:
        expected = engine.logits(ids)
    error = np.abs(outputs(load(to_hf(path)), ids) - expected).max()
    assert error <= CASES[case].tolerance * np.abs(expected).max()


@pytest.mark.parametrize(
    ("head_size", "factor", "high"), [(128, 8.0, 4.0), (64, 32.0, 4.0), (128, 16.0, 1.0)]
)
def test_metas_rope_settings_are_recovered_from_the_divisors(head_size, factor, high, tmp_path):
    settings = LLAMA3 | {"factor": factor, "high_freq_factor": high, "rope_theta": 500000.0}
    settings["original_max_position_embeddings"] = 8192
    case = CASES["llama"].but(head_dim=head_size, max_position_embeddings=131072, **rope(**settings))
    save(build(case), tmp_path / "model")
    config = transformers.AutoConfig.from_pretrained(to_hf(to_gguf(tmp_path / "model")[0]))
    assert config.rope_parameters == settings


@pytest.mark.parametrize("case", ["bert", "roberta", "modernbert"])
def test_a_classifier_keeps_its_scores_and_labels(case, tmp_path):
    labels = {0: "bad", 1: "fair", 2: "good"}
    settings = CASES[case].but(id2label=labels, classifier_pooling="mean")
    model = build(replace(settings, kind="AutoModelForSequenceClassification"))
    ids = torch.tensor([save(model, tmp_path / "model")(MIXED[0])[:48]])
    again = load(to_hf(to_gguf(tmp_path / "model")[0]))
    assert again.config.id2label == labels
    with torch.no_grad():
        assert torch.equal(again(ids).logits, model(ids).logits)


def test_a_stretched_phi3_without_its_rope_factors_is_refused(tmp_path):
    save(build(CASES["phi3-long"]), tmp_path / "model")
    stored = gguf_file.read(to_gguf(tmp_path / "model")[0])
    tensors = {name: tensor for name, tensor in stored.tensors.items() if not name.startswith("rope_")}
    path = gguf_file.write(tmp_path / "bare.gguf", stored.metadata, tensors)
    assert_fails("convert", path, tmp_path / "out", "--to", "hf", says="original_context_length")


def test_attention_both_ways_stays_so(tmp_path):
    model = build(CASES["llama"].but(is_causal=False))
    encode = save(model, tmp_path / "model")
    assert_comes_back(to_gguf(tmp_path / "model")[0], model, encode)


@pytest.mark.parametrize("case", ["olmo3", "gpt-neox", "nomic-bert", "qwen3.5-text", "ministral3", "lfm2"])
def test_a_rope_base_that_is_no_default_comes_back(case, tmp_path):
    save(build(CASES[case]), tmp_path / "model")
    path = to_gguf(tmp_path / "model")[0]
    stored = gguf_file.read(path)
    bases = {key: 777.0 for key in stored.metadata if ".rope.freq_base" in key}
    gguf_file.write(tmp_path / "other.gguf", stored.metadata | bases, stored.tensors)
    ropes = transformers.AutoConfig.from_pretrained(to_hf(tmp_path / "other.gguf")).rope_parameters
    assert {one["rope_theta"] for one in ([ropes] if "rope_theta" in ropes else ropes.values())} == {777}
