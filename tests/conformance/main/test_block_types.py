"""ggml's block types against llama.cpp: the same bytes, or no more error."""

import sys
from pathlib import Path

import numpy as np
import pytest

from support import THREADS, ggml, gguf_file, llamacpp, real, run, safetensors_file
from support.program import run_tool

ROUNDED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4", "TQ1_0", "TQ2_0", "Q1_0"]
SEARCHED = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "NVFP4"]
GRIDS = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
SEARCHED_WITH_IMPORTANCE = [*SEARCHED, "Q4_0", "Q4_1", "Q5_0", "Q5_1"]

SAMPLE_ROWS = 48


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("blocks")


@pytest.fixture(scope="module")
def gpt2(folder):
    run("quantize", real.fetch(real.GPT2), folder / "gpt2.gguf", "F16", "--no-sync")
    return folder / "gpt2.gguf"


@pytest.fixture(scope="module")
def imatrix(folder, gpt2):
    return llamacpp.imatrix(gpt2, folder / "imatrix.gguf", chunks=4, context=128)


def awkward_rows(random, shape):
    """Rows on which rounding rules show: ties, equal extremes, zeros, and scales with no inverse."""
    rows = random.standard_normal(shape)
    rows[0::8] = np.round(rows[0::8] * 4) / 2
    rows[1::8] = random.integers(-254, 255, rows[1::8].shape) / 2
    rows[2::8] *= random.random(rows[2::8].shape) < 0.02
    rows[3::8] = random.choice([-0.0, 0.0], rows[3::8].shape)
    rows[4::8] = np.sign(rows[4::8]) * 1.2e-37
    rows[5::8] *= 10.0 ** random.integers(-12, 4, (len(rows[5::8]), 1))
    rows[6::8] = np.abs(rows[6::8]) + 1
    return rows


@pytest.fixture(scope="module")
def samples(folder, gpt2):
    """Small files that quantize as gpt2 does: some real rows of each matrix, or stand-ins for them."""
    model, random = gguf_file.read(gpt2), np.random.default_rng(0)
    fillers = {
        "real": lambda rows: rows,
        "gaussian": lambda rows: 0.02 * random.standard_normal(rows.shape),
        "awkward": lambda rows: awkward_rows(random, rows.shape),
    }
    metadata = {key: value for key, value in model.metadata.items() if not key.startswith("tokenizer.")}
    paths = {}
    for kind, fill in fillers.items():
        tensors = {}
        for name, tensor in model.tensors.items():
            if tensor.type == "F16":
                rows = random.choice(tensor.shape[0], SAMPLE_ROWS, replace=False)
                tensors[name] = fill(tensor.array()[rows]).astype(np.float32)
        paths[kind] = gguf_file.write(folder / f"{kind}.gguf", metadata, tensors)
    return paths


def quantize_both(folder, source, preset, *flags):
    ours = folder / "ours.gguf"
    run("quantize", *flags, source, ours, preset, THREADS, "--no-sync", "--allow-mismatch")
    return ours, llamacpp.quantize(source, folder / "theirs.gguf", preset, *flags)


def quantized_pairs(folder, source, kind, *flags):
    """{name: (our tensor, theirs)} for the layers' matrices, all as `kind`."""
    has_preset = kind not in ("MXFP4", "NVFP4")
    choice = [kind, "--pure"] if has_preset else ["Q8_0", "--tensor-type", f"blk={kind}"]
    ours, theirs = (gguf_file.read(path).tensors for path in quantize_both(folder, source, *choice, *flags))
    pairs = {name: (ours[name], tensor) for name, tensor in theirs.items() if tensor.type == kind}
    assert len(pairs) >= 48 and all(tensor.type == kind for tensor, _ in pairs.values())
    return pairs


@pytest.mark.parametrize("kind", ROUNDED + SEARCHED + GRIDS)
def test_decoding_random_bytes(tmp_path, kind):
    tensor = gguf_file.Tensor(kind, (64, 1024), b"")
    tensor.data = np.random.default_rng(1).bytes(tensor.nbytes)
    source = gguf_file.write(tmp_path / "in.gguf", {"general.architecture": "none"}, {"x": tensor})
    run("convert", source, tmp_path / "out.safetensors", "--dtype", "F32", "--no-sync")
    with np.errstate(all="ignore"):
        expected = ggml.decode(tensor)
    assert np.isfinite(expected).mean() > 0.8
    np.testing.assert_array_equal(safetensors_file.read(tmp_path / "out.safetensors")["x"], expected)


@pytest.mark.parametrize("sample", ["real", "awkward"])
@pytest.mark.parametrize("kind", ROUNDED)
def test_same_bytes(folder, samples, kind, sample):
    for name, (ours, theirs) in quantized_pairs(folder, samples[sample], kind).items():
        assert np.array_equal(ours.data, theirs.data), name


def assert_no_more_error(source, pairs, importance):
    exact = gguf_file.read(source).tensors
    shares = {}
    for name, pair in pairs.items():
        ours, theirs = (
            np.sum(importance(name) * (ggml.decode(tensor) - exact[name].array()) ** 2, dtype=np.float64)
            for tensor in pair
        )
        shares[name] = ours / theirs
    worst = max(shares, key=shares.get)
    print(
        f"share of llama-quantize's error: mean {np.mean([*shares.values()]):.3f}, worst {shares[worst]:.3f}"
    )
    assert all(share <= 1 for share in shares.values()), worst


@pytest.mark.parametrize("sample", ["real", "gaussian"])
@pytest.mark.parametrize("kind", SEARCHED)
def test_squared_error(folder, samples, kind, sample):
    assert_no_more_error(samples[sample], quantized_pairs(folder, samples[sample], kind), lambda name: 1)


@pytest.mark.parametrize("sample", ["real", "gaussian"])
@pytest.mark.parametrize("kind", SEARCHED_WITH_IMPORTANCE)
def test_weighted_error(folder, samples, imatrix, kind, sample):
    sums = gguf_file.read(imatrix).tensors
    pairs = quantized_pairs(folder, samples[sample], kind, "--imatrix", imatrix)
    pairs.pop("token_embd.weight", None)  # the matrix has nothing for it
    assert_no_more_error(samples[sample], pairs, lambda name: sums[f"{name}.in_sum2"].array())


@pytest.mark.parametrize("kind", GRIDS)
def test_grid_errors(folder, samples, imatrix, kind):
    """Weighted, on each matrix of gpt2, and plain, on all of them. The peer is too slow for every row."""
    run(
        "quantize",
        samples["real"],
        folder / "grid.gguf",
        kind,
        "--imatrix",
        imatrix,
        "--no-sync",
        "--tensor-type",
        f"blk={kind}",
    )
    exact, ours, sums = (
        gguf_file.read(path).tensors for path in (samples["real"], folder / "grid.gguf", imatrix)
    )
    weighted, plain = [], []
    for name in [name for name in exact if name.startswith("blk.")]:
        rows, importance = exact[name].array()[:16], sums[f"{name}.in_sum2"].array().ravel()
        pair = (ggml.decode(ours[name])[: len(rows)], ggml.decode(ggml.encode(kind, rows, importance)))
        squares = np.array([np.sum((decoded - rows) ** 2, axis=0, dtype=np.float64) for decoded in pair])
        weighted.append(np.divide(*squares @ importance))
        plain.append(np.divide(*squares.sum(axis=1)))
    for name, shares in {"weighted": weighted, "plain": plain}.items():
        print(f"share of ggml's {name} error: mean {np.mean(shares):.3f}, worst {max(shares):.3f}")
    assert len(weighted) == 48 and max(weighted) <= 1 and np.mean(plain) <= 1


def test_the_generated_sources_are_up_to_date(tmp_path):
    root = Path(__file__).parents[3]
    run_tool([sys.executable, root / "scripts/grids", tmp_path])
    committed = {path.name: path.read_text() for path in (root / "src/kernel/generated").iterdir()}
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == committed
