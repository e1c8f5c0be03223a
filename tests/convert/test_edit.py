"""`edit`, and the same checks behind --override-kv."""

import json

import numpy as np
import pytest

from support import assert_fails, gguf_file, inspect, run, tree_state
from support.synthetic import llama_gguf


@pytest.fixture
def model(tmp_path):
    return llama_gguf(tmp_path / "m.gguf")


def keys(path):
    return inspect(path)["metadata"]


def test_keys_change_and_tensors_do_not(model, tmp_path):
    before, out = keys(model), tmp_path / "out.gguf"
    settings = {
        "llama.rope.freq_base=500000": 500000.0,
        "tokenizer.ggml.eot_token_id=5": 5,
        "tokenizer.ggml.add_bos_token=False": False,
        "general.version=2": "2",
        "general.description=a=b: é": "a=b: é",
        'general.tags=["a", "b"]': ["a", "b"],
        "mine.text=str:7": "7",
        "mine.number=-7": -7,
    }
    run("edit", model, out, *(f"--set={word}" for word in settings), "--delete", "llama.rope.dimension_count")
    del before["llama.rope.dimension_count"]
    assert keys(out) == before | {word.split("=")[0]: value for word, value in settings.items()}
    assert isinstance(gguf_file.read(out).metadata["llama.rope.freq_base"], np.float32)
    run("compare", model, out)


def test_without_an_output_the_model_is_replaced(model):
    model.chmod(0o600)
    run("edit", model, "--set", "general.name=mine")
    assert keys(model)["general.name"] == "mine"
    assert [path.name for path in model.parent.iterdir()] == [model.name]


def test_of_a_split_model_only_the_first_file_is_rewritten(model, tmp_path):
    run("quantize", model, tmp_path / "split/s.gguf", "Q8_0", "--max-shard-size", "500kB")
    before = tree_state(tmp_path / "split")
    first, second, *_ = sorted((tmp_path / "split").iterdir())
    run("edit", second, "--set", "general.name=mine")
    assert [name for name, state in tree_state(tmp_path / "split").items() if state != before[name]] == [
        first.name
    ]
    assert keys(first)["general.name"] == "mine"
    run("edit", first, tmp_path / "copy/c.gguf", "--set", "general.name=copy")
    assert len(list((tmp_path / "copy").iterdir())) == len(before)
    run("compare", first, tmp_path / "copy")


def test_a_split_output_replaces_the_earlier_forms_of_its_name(model, tmp_path):
    out = tmp_path / "out/o.gguf"
    run("quantize", model, tmp_path / "split/s.gguf", "Q8_0", "--max-shard-size", "500kB")
    run("quantize", model, out, "Q4_0", "--max-shard-size", "100kB")
    run("quantize", model, out, "Q4_0")
    run("edit", tmp_path / "split", out, "--set", "general.name=mine")
    expected = {"o" + path.name[1:] for path in (tmp_path / "split").iterdir()}
    assert {path.name for path in out.parent.iterdir()} == expected


@pytest.mark.parametrize("name", ["new/", "new/.", "new/deeper/.."])
def test_a_folders_name_never_becomes_a_file(model, tmp_path, name):
    out = f"{tmp_path}/{name}"
    assert_fails("edit", model, out, "--set", "general.name=mine", says="names a folder", untouched=tmp_path)
    assert_fails("quantize", model, "Q8_0", "--html", out, says="names a folder", untouched=tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_chat_template_comes_from_a_file(model, tmp_path, encoding):
    template = "{% for m in messages %}«{{ m.content }}»\n{% endfor %}"
    (tmp_path / "t.jinja").write_text(template, encoding)
    (tmp_path / "t.json").write_text(json.dumps({"chat_template": template[::-1]}), encoding)
    run("edit", model, "--chat-template", tmp_path / "t.jinja")
    assert keys(model)["tokenizer.chat_template"] == template
    run("edit", model, "--chat-template", tmp_path / "t.json")
    assert keys(model)["tokenizer.chat_template"] == template[::-1]
    listed = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    (tmp_path / "t.json").write_text(json.dumps({"chat_template": listed}), encoding)
    run("edit", model, "--chat-template", tmp_path / "t.json")
    assert keys(model)["tokenizer.chat_template"] == "plain"


@pytest.mark.parametrize(
    ("word", "says", "status"),
    [
        ("tokenizer.ggml.eos_token_id=int:100000", "past the vocabulary", 1),
        ("tokenizer.ggml.eot_token_id=int:-1", "a whole number from 0", 2),
        ("llama.context_length=float:4096", "is int, not float", 2),
        ("llama.context_length=int:0", "above 0", 1),
        ("llama.rope.freq_base=str:high", "is float, not str", 2),
        ("llama.rope.freq_base=1e60", "fits 32 bits", 2),
        ("tokenizer.ggml.add_eos_token=int:1", "is bool, not int", 2),
        ("llama.block_count=int:99", "describes the tensors", 1),
        ("llama.expert_used_count=int:2", "0 experts", 1),
        ("tokenizer.ggml.pre=str:no-such", "no-such", 1),
        ("general.name=str:Phi-3 mini", "tokenizes differently", 1),
        ('tokenizer.ggml.tokens=["a"]', "must keep its", 1),
        ("general.tags=a,b", "JSON list", 2),
        ("general.name = x", "no space", 2),
    ],
)
def test_a_value_that_would_break_the_file_is_refused(model, tmp_path, word, says, status):
    assert_fails("edit", model, "--set", word, says=says, status=status, untouched=tmp_path)
    if ":" in word:
        assert_fails(
            "quantize", model, "Q8_0", "--override-kv", word, says=says, status=status, untouched=tmp_path
        )


def test_other_mistakes(model, tmp_path):
    (tmp_path / "empty.jinja").write_text("\n")
    for words, says in [
        (["--delete", "llama.block_count"], "llama.cpp needs"),
        (["--delete", "llama.context_lenght"], "did you mean 'llama.context_length'"),
        (["--chat-template", tmp_path / "empty.jinja"], "holds no chat template"),
    ]:
        assert_fails("edit", model, *words, says=says, untouched=tmp_path)
    assert_fails("edit", model, says="--set", status=2)
    run("edit", model, "--delete", "llama.block_count", "--allow-mismatch")
    assert "llama.block_count" not in keys(model)


def test_a_download_is_not_edited_in_place(model, tmp_path):
    blob = tmp_path / "models--a--b/blobs/0123"
    blob.parent.mkdir(parents=True)
    model.symlink_to(model.rename(blob))
    assert_fails(
        "edit", model, "--set", "general.name=x", says="name an output", status=2, untouched=tmp_path
    )
