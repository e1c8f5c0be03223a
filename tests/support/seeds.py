"""Turns the files that a test leaves behind into starting inputs for the targets of fuzz/."""

import hashlib
import os
import re
from pathlib import Path

MARK = b"\n@@FILE "  # as in fuzz/folder.c
LARGEST = 100_000

# Targets that take one file, by its name.
BY_NAME = {
    "safetensors": r"\.safetensors$",
    "gguf": r"\.gguf$",
    "ggml": r"^ggml-model.*\.bin$",
    "torch": r"\.pth?$|^pytorch_model.*\.bin$",
    "mindspore": r"\.ckpt$",
    "numpy": r"\.(np[yz]|keras)$",
    "onnx": r"\.onnx$",
    "circle": r"\.(circle|tflite)$",
    "imatrix": r"imatrix|\.dat$",
    "triton": r"^config\.pbtxt$",
    "codecs": r"\.(json|pbtxt|pb|pt|npz|onnx|circle)$",
}

# Targets that take a folder: the file that tells it, and those that go along.
BY_FOLDER = [
    (
        "tokenizer",
        r"^(tokenizer\.(json|model)|vocab\.(json|txt))$",
        r"^(?!config).*\.(json|model|txt|jinja)$",
    ),
    ("huggingface", r"^config\.json$", r"\.(json|safetensors|jinja)$|^README\.md$"),
    ("safetensors", r"^model\.safetensors\.index\.json$", r"^model.*safetensors"),
    ("gguf", r"-00001-of-\d+\.gguf$", r"-of-\d+\.gguf$"),
    ("ggml", r"^ggml-model-f16\.bin\.1$", r"^ggml-model-f16"),
    ("recipe", r"^recipe\.json$", r"^(recipe\.json|config\.json|in\.safetensors)$"),
    ("savedmodel", r"^saved_model\.pb(txt)?$", r"^(saved_model|variables/)"),
]


def small_files(folder):
    """{path below the folder: bytes}"""
    paths = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in paths
        if os.path.isfile(path) and os.access(path, os.R_OK) and path.stat().st_size <= LARGEST
    }


def bundle(files):
    return b"".join(MARK + os.fsencode(name) + b"\n" + data for name, data in sorted(files.items()))


def seeds_of(files):
    for path, data in files.items():
        name = os.path.basename(path)
        yield from ((target, data) for target, pattern in BY_NAME.items() if re.search(pattern, name))
        for target, telling, members in BY_FOLDER:
            if re.search(telling, name):
                top = path.removesuffix(name)
                below = {other[len(top) :]: files[other] for other in files if other.startswith(top)}
                yield target, bundle({key: below[key] for key in below if re.search(members, key)})


def keep(top, target, data):
    path = Path(top, target, hashlib.sha1(data).hexdigest())
    if len(data) <= LARGEST and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def collect(folder, top):
    for target, data in seeds_of(small_files(folder)):
        keep(top, target, data)
