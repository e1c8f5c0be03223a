"""The aarch64 build, under qemu, writes the bytes that the native one does. scripts/aarch64 runs this."""

import numpy as np
import pytest

from support import gguf_file, run
from support.program import PROGRAM, run_tool
from support.synthetic import llama_gguf

NATIVE, CROSS = PROGRAM.parent, PROGRAM.parent / "aarch64"

# The first list is run with and without an importance matrix.
PRESETS = ["Q4_K_M", "Q2_K", "Q5_K_S", "IQ4_NL", "IQ4_XS", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
UNWEIGHTED = ["Q8_0", "TQ1_0", "TQ2_0", "BF16", "Q1_0", "NVFP4"]
WEIGHTED = ["IQ1_M", "IQ3_XXS"]


def emulate(program, *arguments):
    return run_tool(["qemu-aarch64", CROSS / program, *arguments], env={"TENSORPRESS_CPU": None})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return llama_gguf(tmp_path_factory.mktemp("model") / "f16.gguf", layers=1, hidden=256)


@pytest.fixture(scope="module")
def imatrix(model):
    random, tensors = np.random.default_rng(0), {}
    for name, tensor in gguf_file.read(model).tensors.items():
        if name.startswith("blk.") and len(tensor.shape) == 2:
            tensors[f"{name}.in_sum2"] = random.lognormal(0, 2, tensor.shape[1]).astype(np.float32)
            tensors[f"{name}.counts"] = np.ones(1, np.float32)
    metadata = {
        "general.type": "imatrix",
        "imatrix.datasets": ["random"],
        "imatrix.chunk_count": 1,
        "imatrix.chunk_size": 1,
    }
    return gguf_file.write(model.with_name("imatrix.gguf"), metadata, tensors)


def test_neon_is_chosen():
    assert "neon" in emulate("tensorpress", "--version").stdout


def test_every_kernel_on_awkward_values():
    native = run_tool([NATIVE / "tests/checkasm", "--digests"]).stdout.splitlines()
    assert len(native) > 100
    assert emulate("tests/checkasm", "--digests").stdout.splitlines() == native


@pytest.mark.parametrize(
    ("preset", "weighted"),
    [(preset, False) for preset in PRESETS + UNWEIGHTED] + [(preset, True) for preset in PRESETS + WEIGHTED],
)
def test_quantize(tmp_path, model, imatrix, preset, weighted):
    flags = ["--no-sync", "--allow-mismatch", *(["--imatrix", imatrix] if weighted else [])]
    run("quantize", model, tmp_path / "native.gguf", preset, *flags)
    emulate("tensorpress", "quantize", model, tmp_path / "arm.gguf", preset, *flags)
    assert (tmp_path / "arm.gguf").read_bytes() == (tmp_path / "native.gguf").read_bytes()
