"""Keys from the model card and from generation_config.json."""

import pytest

from support import hf_folder, inspect, run

CARD = """---
license: other
license_name: own-1.0
license_link: https://example.org/licence
language: [en, no]
base_model:
- Owner/Base-7B
- /home/someone/checkpoints/run-3
datasets: Owner/texts
tags:
\t- chat
\t- "a: b"
pipeline_tag: text-generation
model-index:
- name: x
  tags: [nested]
widget: {license: wrong}
---
# Title
license: wrong
"""
KEYS = {
    "general.license": "other",
    "general.license.name": "own-1.0",
    "general.license.link": "https://example.org/licence",
    "general.base_model.count": 1,
    "general.base_model.0.name": "Base-7B",
    "general.base_model.0.organization": "Owner",
    "general.base_model.0.repo_url": "https://huggingface.co/Owner/Base-7B",
    "general.dataset.count": 1,
    "general.dataset.0.name": "texts",
    "general.dataset.0.organization": "Owner",
    "general.dataset.0.repo_url": "https://huggingface.co/datasets/Owner/texts",
    "general.tags": ["chat", "a: b", "text-generation"],
    "general.languages": ["en", "no"],
}
ALWAYS = {"general.architecture", "general.name", "general.file_type", "general.quantization_version"}


@pytest.fixture
def folder(tmp_path):
    hf_folder.write_llama(tmp_path / "m", eos_token_id=4)
    hf_folder.write_tokenizer(tmp_path / "m")
    return tmp_path / "m"


def general_keys(folder):
    keys = inspect(hf_folder.to_gguf(folder)[0])["metadata"]
    return {key: value for key, value in keys.items() if key.startswith("general.") and key not in ALWAYS}


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_the_header_gives_keys(folder, encoding, newline):
    (folder / "README.md").write_text(CARD, encoding, newline=newline)
    assert general_keys(folder) == KEYS


@pytest.mark.parametrize(
    "text", ["", "# Title\n---\nlicense: mit\n---\n", "---\nlicense: mit\n", "---\nlicense:\n---\n"]
)
def test_a_card_without_a_header_gives_none(folder, text):
    (folder / "README.md").write_text(text)
    assert general_keys(folder) == {}


@pytest.mark.parametrize(
    ("header", "says"),
    [("license: mit\ntags: [a\n", "line 4"), ("a: " + "[" * 500_000 + "\n", "nested deeper")],
    ids=["open", "deep"],
)
def test_a_damaged_header_is_named_and_left_out(folder, tmp_path, header, says):
    (folder / "README.md").write_text(f"---\n{header}---\n")
    said = run("quantize", folder, tmp_path / "out.gguf", "F32", "--strict").stderr
    assert "README.md" in said and says in said
    assert general_keys(folder) == {}


def test_sampling_defaults(folder):
    settings = {"temperature": 0.5, "top_p": 0.75, "top_k": 20, "min_p": None, "eos_token_id": 4}
    hf_folder.write_json(folder / "generation_config.json", settings)
    assert general_keys(folder) == {
        "general.sampling.temp": 0.5,
        "general.sampling.top_p": 0.75,
        "general.sampling.top_k": 20,
    }
