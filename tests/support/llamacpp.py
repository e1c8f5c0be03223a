"""llama.cpp's programs as oracles. Needs the main environment."""

import contextlib
import json
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from .program import THREADS, run_tool
from .real import calibration_text, evaluation_text

ATTEMPTS = 8
MOST_LETTERS_IN_A_TOKEN = 12  # on average over a text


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


def _estimate(label, *arguments):
    """llama-perplexity may exit before its logging thread has written the last lines, on a busy machine."""
    for _ in range(ATTEMPTS):
        output = _over_text("perplexity", *arguments)
        if found := re.search(label + r"\s*(\S+)\s*(?:±|\+/-)\s*(\S+)", output):
            return Estimate(float(found[1]), float(found[2]))
    raise AssertionError(f"no {label!r} in: {output[-3000:]}")


@contextlib.contextmanager
def _start_of(text, chunks, context):
    """The flags that read these chunks. The programs tokenize all of a file, which can take a minute."""
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder, Path(text).name)
        start.write_text(Path(text).read_text()[: MOST_LETTERS_IN_A_TOKEN * max(chunks, 2) * context])
        yield "-f", start, "--chunks", chunks


def imatrix(model, out, *flags, chunks=8, context=512, text=None):
    with _start_of(text or calibration_text(), chunks, context) as extent:
        _over_text("imatrix", model, context, *extent, "--no-ppl", "-o", out, *flags)
    return Path(out)


def perplexity(model, *flags, chunks=4, context=512, text=None):
    """The perplexity over the second half of each chunk."""
    with _start_of(text or evaluation_text(), chunks, context) as extent:
        return _estimate("Final estimate: PPL =", model, context, *extent, *flags)


def save_logits(model, out, **extent):
    """Records the baseline for kl_divergence: for each chunk, `context` bytes per vocabulary entry."""
    perplexity(model, "--kl-divergence-base", out, **extent)
    return Path(out)


def kl_divergence(model, logits):
    """The mean KL divergence of `model` from the baseline that save_logits wrote."""
    with open(logits, "rb") as file:
        context = int.from_bytes(file.read(12)[8:], "little")
    return _estimate(r"Mean\s+KLD:", model, context, "--kl-divergence-base", logits, "--kl-divergence")
