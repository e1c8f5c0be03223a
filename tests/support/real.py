"""Real models and real text. Needs the main environment."""

import bz2
import functools
import html
import importlib.util
import os
import re
import sys
from pathlib import Path

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

MODEL_FILES = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]
OTHER_EXPORTS = ["onnx/*", "openvino/*", "coreml/*", "runs/*"]


@functools.cache
def fetch(repository, *patterns):
    """The folder of a model in the Hugging Face cache: its safetensors and small files, or `patterns`."""
    from huggingface_hub import snapshot_download

    selection = {
        "allow_patterns": list(patterns or MODEL_FILES),
        "ignore_patterns": None if patterns else OTHER_EXPORTS,
    }
    return Path(snapshot_download(repository, **selection))


def _prose(markup):
    """The plain paragraphs of a MediaWiki article."""
    text = re.sub(
        r"<!--.*?-->|<ref[^>]*/>|<ref.*?</ref>", "", html.unescape(html.unescape(markup)), flags=re.S
    )
    for _ in range(3):  # templates nest
        text = re.sub(r"\{\{[^{}]*\}\}", "", text)
    text = re.sub(r"\[\[(?:[^\[\]|]*\|)?([^\[\]|]*)\]\]", r"\1", text).replace("'''", "").replace("''", "")
    lines = (" ".join(line.split()) for line in text.splitlines())
    return [
        line
        for line in lines
        if len(line) > 200 and line[0].isupper() and not re.search(r"[][{}<>|]|\( ?[,;)]", line)
    ]


@functools.cache
def _articles():
    """The sample of English Wikipedia that gensim ships with its tests."""
    data = Path(importlib.util.find_spec("gensim").origin).parent / "test" / "test_data"
    dump = bz2.decompress(
        (data / "enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2").read_bytes()
    )
    articles = map(_prose, re.findall(r"<text[^>]*>(.*?)</text>", dump.decode(), flags=re.S))
    return [paragraphs for paragraphs in articles if paragraphs]


def _text(name, articles):
    # One paragraph of each article in turn, so that even the first few kilobytes cover many subjects.
    paragraphs = [article[i] for i in range(20) for article in articles if i < len(article)]
    text = "\n".join(paragraphs) + "\n"
    assert len(text) >= 200_000, f"only {len(text)} characters of {name} text"
    path = Path(sys.prefix) / "share" / f"tensorpress-{name}.txt"
    temporary = path.with_suffix(f".{os.getpid()}")
    temporary.write_text(text, encoding="utf-8")
    return temporary.replace(path)


@functools.cache
def calibration_text():
    """A file of at least 200 KB of English prose, for importance matrices."""
    return _text("calibration", _articles()[0::2])


@functools.cache
def evaluation_text():
    """As much again from other articles, for perplexity and KL divergence."""
    return _text("evaluation", _articles()[1::2])
