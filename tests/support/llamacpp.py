"""llama.cpp's programs as oracles. Needs the main environment."""

import json
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from .program import THREADS, run_tool
from .real import calibration_text, evaluation_text


class Estimate(NamedTuple):
    value: float
    uncertainty: float  # one standard error, as llama-perplexity states it


def tool(name, *arguments, **options):
    """Runs llama-NAME, which must succeed unless `status` says otherwise."""
    return run_tool([f"llama-{name}", *arguments], **options)


def quantize(source, out, kind, *flags):
    tool("quantize", *flags, source, out, kind, THREADS)
    return Path(out)


def tokenize(model, text, *flags):
    """The token ids of `text`, with no BOS added."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(text.encode())
        file.flush()
        result = tool(
            "tokenize",
            "-m",
            model,
            "-f",
            file.name,
            "--ids",
            "--no-bos",
            "--no-escape",
            "--log-disable",
            *flags,
        )
    return json.loads(result.stdout.splitlines()[-1])


def complete(model, prompt, tokens=16):
    """The greedy continuation of `prompt`."""
    flags = [
        "-n",
        tokens,
        "-c",
        256,
        "-t",
        THREADS,
        "--temp",
        0,
        "-no-cnv",
        "--no-display-prompt",
        "--no-warmup",
    ]
    return tool("completion", "-m", model, "-p", prompt, *flags).stdout


def _over_text(name, model, context, *flags):
    result = tool(name, "-m", model, "-c", context, "-b", context, "-t", THREADS, *flags)
    return result.stdout + result.stderr


def _estimate(label, output):
    found = re.search(label + r"\s*(\S+)\s*(?:±|\+/-)\s*(\S+)", output)
    assert found, f"no {label!r} in: {output[-3000:]}"
    return Estimate(float(found[1]), float(found[2]))


def imatrix(model, out, *flags, chunks=8, context=512, text=None):
    _over_text(
        "imatrix",
        model,
        context,
        "-f",
        text or calibration_text(),
        "--chunks",
        chunks,
        "--no-ppl",
        "-o",
        out,
        *flags,
    )
    return Path(out)


def perplexity(model, *flags, chunks=4, context=512, text=None):
    """The perplexity over the second half of each chunk."""
    output = _over_text(
        "perplexity", model, context, "-f", text or evaluation_text(), "--chunks", chunks, *flags
    )
    return _estimate("Final estimate: PPL =", output)


def save_logits(model, out, **extent):
    """Records the baseline for kl_divergence: for each chunk, `context` bytes per vocabulary entry."""
    perplexity(model, "--kl-divergence-base", out, **extent)
    return Path(out)


def kl_divergence(model, logits):
    """The mean KL divergence of `model` from the baseline that save_logits wrote."""
    with open(logits, "rb") as file:
        context = int.from_bytes(file.read(12)[8:], "little")
    output = _over_text("perplexity", model, context, "--kl-divergence-base", logits, "--kl-divergence")
    return _estimate(r"Mean\s+KLD:", output)
