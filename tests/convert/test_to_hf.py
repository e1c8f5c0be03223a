"""`convert --to hf`: the files that it writes, and what it refuses."""

import json

import numpy as np
import pytest

from support import assert_fails, gguf_file, run, safetensors_file
from support.hf_folder import to_gguf, to_hf, write_llama, write_tokenizer


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / "model"
    tensors = write_llama(folder)
    write_tokenizer(folder)
    return tensors, gguf_file.read(to_gguf(folder)[0])


@pytest.fixture
def write(original, tmp_path):
    """Writes the GGUF with changes; None removes a key or a tensor."""

    def changed(keys=None, tensors=None):
        parts = original[1].metadata | (keys or {}), original[1].tensors | (tensors or {})
        kept = ({name: value for name, value in part.items() if value is not None} for part in parts)
        return gguf_file.write(tmp_path / "model.gguf", *kept)

    return changed


def read(folder, name):
    return json.loads((folder / name).read_text())


def test_weights_and_config_come_back(original, write):
    folder = to_hf(write())
    weights = safetensors_file.read(folder / "model.safetensors")
    assert weights.keys() == original[0].keys()
    for name, values in original[0].items():
        np.testing.assert_array_equal(weights[name], values)
    config = read(folder, "config.json")
    assert (config["model_type"], config["num_key_value_heads"], config["vocab_size"]) == ("llama", 2, 8)
    assert (config["rms_norm_eps"], config["tie_word_embeddings"]) == (1e-6, False)
    assert list(read(folder, "tokenizer.json")["model"]["vocab"]) == ["a", "b", "Ġ", "ab", "<|endoftext|>"]


def test_keys_as_llama_cpps_converter_writes_them(write):
    absent = ["attention.key_length", "attention.value_length", "rope.freq_base"]
    keys = dict.fromkeys(f"llama.{name}" for name in absent) | {
        "llama.vocab_size": 8,
        "llama.rope.scaling.type": "none",
        "tokenizer.ggml.pre": "llama3",
        "tokenizer.ggml.add_bos_token": None,
    }
    folder = to_hf(write(keys))
    config, tokenizer = read(folder, "config.json"), read(folder, "tokenizer.json")
    assert (config["head_dim"], config["rope_theta"], config.get("rope_scaling")) == (8, 10000, None)
    assert tokenizer["model"]["ignore_merges"]
    assert tokenizer["post_processor"]["single"][0]["SpecialToken"]["id"] == "<|endoftext|>"


def test_templates_stop_tokens_sampling_and_pooling(write):
    keys = {
        "tokenizer.chat_template": "{{ messages }}\n",
        "tokenizer.chat_template.tool_use": "{{ tools }}",
        "tokenizer.ggml.eot_token_id": 3,
        "general.sampling.temp": 0.6,
        "general.sampling.top_k": np.int32(20),
        "llama.pooling_type": 3,
    }
    folder = to_hf(write(keys))
    assert (folder / "chat_template.jinja").read_text() == "{{ messages }}\n"
    assert (folder / "additional_chat_templates/tool_use.jinja").read_text() == "{{ tools }}"
    expected = {"bos_token_id": 4, "eos_token_id": [4, 3], "temperature": 0.6, "top_k": 20, "do_sample": True}
    assert read(folder, "generation_config.json") == expected
    assert read(folder, "1_Pooling/config.json")["pooling_mode_lasttoken"]
    assert read(folder, "modules.json")[1]["path"] == "1_Pooling"


def test_dtype_and_shards(write):
    folder = to_hf(write(), "--dtype", "bf16", "--max-shard-size", "10KB")
    assert read(folder, "config.json")["torch_dtype"] == "bfloat16"
    assert len(set(read(folder, "model.safetensors.index.json")["weight_map"].values())) > 2


def test_a_tensor_that_stays_wide_keeps_the_config_wide(write):
    path = write(tensors={"output_norm.weight": np.full(32, 1e6, np.float32)})
    assert read(to_hf(path, "--dtype", "f16"), "config.json")["torch_dtype"] == "float32"


def test_a_second_run_replaces_the_first(write):
    to_hf(write())
    assert read(to_hf(write({"llama.rope.freq_base": 5.0})), "config.json")["rope_theta"] == 5


@pytest.mark.parametrize(
    ("keys", "tensors", "says"),
    [
        ({"general.architecture": "rwkv7", "rwkv7.block_count": 2}, {}, ["no recipe", "rwkv7"]),
        ({"general.architecture": "clip"}, {}, "no language model"),
        ({"general.architecture": None}, {}, "--to safetensors"),
        ({"llama.attention.clamp_kqv": 8.0}, {}, ["llama.attention.clamp_kqv", "--allow-mismatch"]),
        ({"llama.rope.dimension_count": 4}, {}, "llama.rope.dimension_count"),
        ({"llama.feed_forward_length": 7}, {}, "blk.0.ffn_gate.weight"),
        ({}, {"rope_freqs.weight": np.float32([4, 1, 8, 2])}, "rope_freqs.weight"),
        ({}, {"blk.0.extra.weight": np.float32([1])}, "blk.0.extra.weight"),
        ({}, {"blk.1.attn_k.weight": None}, ["blk.1.attn_k.weight", "missing"]),
        ({"tokenizer.ggml.model": "rwkv"}, {}, "tokenizer.ggml.model"),
        ({"tokenizer.ggml.pre": "default"}, {}, "tokenizer.ggml.pre"),
        ({"tokenizer.ggml.merges": ["a c"]}, {}, "merge 0"),
        ({"tokenizer.ggml.merges": ["b a"]}, {}, "merge 0"),
        ({"tokenizer.ggml.tokens": ["a", "a"]}, {}, "same text"),
        ({"tokenizer.chat_template.../../x": "text"}, {}, "chat template"),
    ],
)
def test_what_cannot_go_back_is_refused(keys, tensors, says, write, tmp_path):
    assert_fails(
        "convert",
        write(keys, tensors),
        tmp_path / "out",
        "--to",
        "hf",
        says=says,
        untouched=tmp_path,
        status=2 if keys == {"general.architecture": None} else 1,
    )


def test_allow_mismatch_lets_a_lost_key_through(write, tmp_path):
    path = write({"llama.attention.clamp_kqv": 8.0})
    assert "clamp_kqv" in run("convert", path, tmp_path / "out", "--to", "hf", "--allow-mismatch").stderr
    assert (tmp_path / "out/config.json").exists()


def test_another_models_template_is_not_left_to_rule(write, tmp_path):
    folder = to_hf(write({"tokenizer.chat_template": "old"}))
    assert_fails("convert", write(), folder, "--to", "hf", says="chat_template.jinja", untouched=tmp_path)
