"""Which files go with a model's weights, and which stay private."""

import json

import numpy as np
import pytest

from support import assert_fails, gguf_file, hf_folder, run, safetensors_file
from support.hf_folder import write_json
from support.lora import write_adapter


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    safetensors_file.write(tmp_path / "in/model.safetensors", {"w": np.ones(2, "f4")})
    write_json(tmp_path / "in/config.json", {})
    return tmp_path / "in"


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def copied(folder):
    """The side files in the output, and what the run said."""
    out = folder.with_name("out")
    said = run("convert", folder, out, "--strict").stderr
    found = {str(path.relative_to(out)) for path in out.rglob("*") if path.is_file()}
    return found - {"model.safetensors", "config.json"}, said


def test_only_known_files_are_copied_and_the_rest_is_listed(folder):
    known = {"tokenizer.json", "spiece.model", "generation_config.json", "README.md", "LICENSE.txt"}
    private = {"secrets.yaml", "train.json", "notes.txt", "wandb_config.json", "train.py", "word2vec.model"}
    put(folder, dict.fromkeys(known | private | {"1_runs/log.txt"}, "{}"))
    found, said = copied(folder)
    assert found == known
    assert all(name in said for name in [*private, "1_runs"])
    assert not any(name in said for name in [*known, "model.safetensors"])


def test_what_the_configs_name_is_copied(folder):
    write_json(
        folder / "config.json", {"auto_map": {"AutoModel": "modeling_x.X", "A": "other/repo--train.Y"}}
    )
    write_json(folder / "tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["words.Slow", None]}})
    write_json(folder / "modules.json", [{"path": "dense", "type": "Dense"}, {"path": "../outside"}])
    named = {
        "modeling_x.py": "import torch\nfrom .parts.layer import Layer\n",
        "parts/layer.py": "    from .rope import turn\n",
        "parts/rope.py": "from .layer import Layer\n",
        "words.py": 'VOCAB_FILES_NAMES = {"vocab_file": "pieces.bin"}\n',
        "pieces.bin": "",
        "dense/config.json": "{}",
        "dense/pytorch_model.bin": "",
    }
    put(folder, named | {"train.py": "", "dense/notes.txt": "", "../outside/config.json": "{}"})
    assert copied(folder)[0] == {*named, "tokenizer_config.json", "modules.json"}


def test_local_paths_and_tokens_are_taken_out_of_configs(folder):
    write_json(folder / "config.json", {"_name_or_path": "/home/me/run", "hidden_size": 2})
    private = {"tokenizer_file": "C:\\me\\tokenizer.json", "use_auth_token": "hf_a", "hf_token": "hf_b"}
    write_json(folder / "tokenizer_config.json", private | {"name_or_path": "owner/name"})
    copied(folder)
    out = folder.with_name("out")
    assert json.loads((out / "config.json").read_text()) == {"hidden_size": 2}
    assert json.loads((out / "tokenizer_config.json").read_text()) == {"name_or_path": "owner/name"}


@pytest.mark.parametrize("target", ["base/tokenizer.json", "cache/blobs/0123"])
def test_a_linked_side_file_is_followed(tmp_path, folder, target):
    put(tmp_path, {target: "tokens"})
    (folder / "tokenizer.json").symlink_to(tmp_path / target)
    assert copied(folder)[0] == {"tokenizer.json"}
    assert (tmp_path / "out/tokenizer.json").read_text() == "tokens"
    assert not (tmp_path / "out/tokenizer.json").is_symlink()


def test_a_link_to_anything_else_is_never_copied(tmp_path, folder):
    put(tmp_path, {"private/diary": "secret"})
    (folder / "README.md").symlink_to(tmp_path / "private/diary")
    assert copied(folder)[0] == set()
    (folder / "vocab.txt").symlink_to(tmp_path / "private/diary")
    assert_fails("convert", folder, tmp_path / "again", says=["vocab.txt", "link"], untouched=tmp_path)
    (tmp_path / "private/diary").unlink()
    assert_fails("convert", folder, tmp_path / "again", says=["vocab.txt", "link to nothing"])


def test_an_adapters_named_chat_templates_come_along(tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    weights = hf_folder.write_llama(base, eos_token_id=4)
    write_adapter(adapter, {name: weight.shape for name, weight in weights.items()})
    for home in base, adapter:
        hf_folder.write_tokenizer(home)
    put(adapter, {"tokenizer_config.json": "{}", "additional_chat_templates/rag.jinja": "tuned"})
    run("convert", base, f"{tmp_path}/out/", "--lora", adapter)
    assert (tmp_path / "out/additional_chat_templates/rag.jinja").read_text() == "tuned"
    run("convert", base, tmp_path / "out.gguf", "--lora", adapter)
    assert gguf_file.read(tmp_path / "out.gguf").metadata["tokenizer.chat_template.rag"] == "tuned"
