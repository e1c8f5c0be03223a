"""What every way of installing tensorpress must be able to do."""

import json
import re
from pathlib import Path

from .program import PROGRAM, run, run_tool
from .tiny_language import CHUNK, tiny_llama, write_text


def build_setting(name):
    """A variable of CMake's cache, in the build under test."""
    return re.search(rf"^{name}:\w+=(.*)", (PROGRAM.parent / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def llama_prefix():
    """The llama.cpp of the build under test."""
    return Path(build_setting("LLAMA_HEADERS")).parent


def calibration(folder):
    """The arguments of a quick `calibrate`."""
    model, text = tiny_llama(folder / "tiny.gguf"), write_text(folder / "text.txt")
    return ["calibrate", model, folder / "s.gguf", "--text", text, "--only-text", "--tokens", 2 * CHUNK]


def assert_calibrates_and_quantizes(program, folder, **options):
    """With the bytes of the program under test. Returns the name of the engine."""
    job = calibration(folder)
    result = json.loads(run_tool([program, *job, "--threads", 1, "--json"], **options).stdout)
    assert result["covariances"] > 0
    rounding = "Q4_0", "--imatrix", result["path"]
    run_tool([program, "quantize", job[1], folder / "installed.gguf", *rounding], **options)
    run("quantize", job[1], folder / "built.gguf", *rounding)
    assert (folder / "installed.gguf").read_bytes() == (folder / "built.gguf").read_bytes()
    return result["engine"]
