"""A Hugging Face chat model so small that llama.cpp runs it in a moment."""

from pathlib import Path

from .hf_folder import edit_json, to_hf
from .tiny_language import CHATML, tiny_llama

CARD = """---
license: apache-2.0
language: [en, "no"]
tags: [safetensors, chat]
base_model: some-owner/some-base
---
"""


def write_chat_model(folder, card=CARD, template=CHATML, **sizes):
    folder = Path(folder)
    gguf = tiny_llama(folder.with_name("chat-model.gguf"), **sizes)
    to_hf(gguf).rename(folder)
    gguf.unlink()
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    (folder / "README.md").write_text(card, encoding="utf-8")
    return folder
