"""Models and texts so small that llama.cpp runs them in a moment."""

import json
import os
import random
import subprocess
import time
from pathlib import Path

import numpy as np

from . import gguf_file
from .llama_variants import edit, expert_gguf
from .program import command, run
from .synthetic import llama_gguf

SIZES = {"layers": 2, "width": 64, "hidden": 224, "heads": 2, "kv_heads": 1}
CHUNK = 128
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


def tiny_llama(path, change=None, experts=0, chunk=CHUNK, **sizes):
    """A random Llama whose predictions are far from even. `change(metadata, arrays)` may edit it."""

    def adapt(metadata, tensors):
        metadata["llama.context_length"] = chunk
        for name, tensor in tensors.items():
            tensors[name] = tensor.array().copy() if isinstance(tensor, gguf_file.Tensor) else tensor
        for name in {"output.weight", "token_embd.weight"} & set(tensors):
            tensors[name] *= 10
        if change:
            change(metadata, tensors)

    sizes = SIZES | sizes
    return edit(expert_gguf(path, experts, **sizes) if experts else llama_gguf(path, **sizes), adapt)


def as_embedder(metadata, _):
    metadata["llama.pooling_type"] = 1


def letters(count, seed=0):
    """One token for each letter."""
    return "".join(random.Random(seed).choices("abcdefghijklmnopqrstuvwxyz0123456789", k=count))


def write_text(path, count=8 * CHUNK, seed=0):
    Path(path).write_text(letters(count, seed) + "\n")
    return Path(path)


def chunks_of(text, count, chunk=CHUNK):
    """The tokens of a text without spaces, as llama.cpp's programs cut them."""
    tokens = np.array([1, *(3 + byte for byte in f"▁{text}".encode())])[: count * chunk].reshape(count, chunk)
    tokens[:, 0] = 1
    return tokens


def normalized(x, weight):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight


def arrays_of(path):
    return {name: tensor.array() for name, tensor in gguf_file.read(path).tensors.items()}


def result_of(*arguments, **options):
    return json.loads(run(*arguments, "--json", "--threads", 1, "--no-sync", **options).stdout)


def start_long_job(*arguments):
    """The running program and its runner's process id, once the plan has been announced."""
    job = subprocess.Popen(command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert "calibrating on" in job.stderr.readline()
    return job, children_of(job.pid)[0]


def children_of(pid):
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
    pairs = (map(int, line.split()) for line in listing.stdout.splitlines())
    return [child for child, parent in pairs if parent == pid]


def peak_of_family(*arguments):
    """The most bytes that the program and its runners held at once, beside mapped GGUF files. Linux only."""

    def resident(pid):
        total, counts = 0, True
        try:
            for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
                if not line.split()[0].endswith(":"):
                    counts = ".gguf" not in line
                elif counts and line.startswith("Rss:"):
                    total += 1024 * int(line.split()[1])
        except OSError:  # it has just ended
            pass
        return total

    peak = 0
    with subprocess.Popen(command(*arguments, "--quiet")) as job:
        while job.poll() is None:
            children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
            peak = max(peak, sum(map(resident, [job.pid, *children])))
            time.sleep(0.2)
    assert job.returncode == os.EX_OK
    return peak
