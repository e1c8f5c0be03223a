"""`calibrate` beside llama-imatrix, and `evaluate` beside llama-perplexity."""

import json
import shutil

import model_zoo
import numpy as np
import pytest

from support import THREADS, gguf_file, llamacpp, real, run, statistics_file
from support.llama_variants import edit
from support.tiny_language import arrays_of, peak_of_family, tiny_llama

DISTILGPT2 = "distilbert/distilgpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TWO_CHUNKS = "--tokens", 1024, "--threads", THREADS, "--no-sync"


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def convert(name):
        path = folder / f"{name.rpartition('/')[2]}.gguf"
        if name == "experts":
            return tiny_llama(path, experts=8, chunk=512, width=256, hidden=256)
        if not path.exists():
            run("quantize", real.fetch(name), path, "F16", "--no-sync")
        return path

    return convert


def excerpt(folder, text):
    """llama.cpp's programs tokenize all that they are given."""
    (folder / text.name).write_text(text.read_text()[:12000])
    return folder / text.name


def means(path):
    arrays = arrays_of(path)
    names = [name.removesuffix(".counts") for name in arrays if name.endswith(".counts")]
    counts = {name: arrays[f"{name}.counts"].reshape(-1, 1) for name in names}
    return {name: arrays[f"{name}.in_sum2"] / np.maximum(counts[name], 1) for name in names}


@pytest.mark.parametrize(
    "name", [DISTILGPT2, pytest.param(real.SMOLLM2, marks=pytest.mark.thorough), "experts"]
)
def test_the_diagonal_is_llama_imatrixs_and_llama_quantize_takes_it(tmp_path, model_of, name):
    model, text = model_of(name), excerpt(tmp_path, real.calibration_text())
    run("calibrate", model, tmp_path / "ours.gguf", "--diagonal", "--text", text, *TWO_CHUNKS)
    ours = means(tmp_path / "ours.gguf")
    theirs = means(llamacpp.imatrix(model, tmp_path / "theirs.gguf", chunks=2, text=text))
    assert all("ffn_gate_inp" in weight for weight in theirs.keys() - ours.keys())  # routers stay in F32
    assert ours.keys() & {"output.weight", "token_embd.weight"}
    worst = min(np.corrcoef(ours[w].ravel(), theirs[w].ravel())[0, 1] for w in ours.keys() & theirs.keys())
    print(f"{name}: the worst correlation is {worst:.7f}")
    assert worst > 0.95
    out = llamacpp.quantize(model, tmp_path / "q.gguf", "Q4_0", "--imatrix", tmp_path / "ours.gguf")
    assert gguf_file.read(out).metadata["quantize.imatrix.entries_count"] == len(ours)


def test_llama_quantize_reads_past_the_covariances(tmp_path, model_of):
    model, job = model_of("experts"), ("--text", real.calibration_text(), "--tokens", 2048, "--no-sync")
    written = []
    for flag in ("--diagonal", "--only-text"):
        run("calibrate", model, tmp_path / "s.gguf", flag, *job)
        out = llamacpp.quantize(model, tmp_path / "q.gguf", "Q3_K_S", "--imatrix", tmp_path / "s.gguf")
        written.append(out.read_bytes())
    assert written[0] == written[1]


def test_the_figures_are_llama_perplexitys(tmp_path, model_of):
    model, text = model_of(DISTILGPT2), excerpt(tmp_path, real.evaluation_text())
    run("quantize", model, tmp_path / "q.gguf", "Q4_K_M", "--no-sync")
    result = json.loads(
        run("evaluate", model, tmp_path / "q.gguf", "--text", text, "--json", *TWO_CHUNKS).stdout
    )
    perplexity = llamacpp.perplexity(model, "--kl-divergence-base", tmp_path / "logits", chunks=2, text=text)
    divergence = llamacpp.kl_divergence(tmp_path / "q.gguf", tmp_path / "logits")
    original, (candidate,) = result["original"], result["candidates"]
    print(f"KL divergence {candidate['kl']:.5f} ± {candidate['kl_error']:.5f} beside {divergence}")
    assert (candidate["kl"], candidate["kl_error"]) == pytest.approx(divergence, rel=0.05)
    assert (original["perplexity"], original["perplexity_error"]) == pytest.approx(perplexity, rel=1e-3)


def test_a_real_embedding_model(tmp_path):
    model, quantized = real.fetch(MINILM), tmp_path / "q.gguf"
    run("calibrate", model, tmp_path / "s.gguf", "--text", real.calibration_text(), *TWO_CHUNKS)
    run("quantize", model, quantized, "Q4_0", "--imatrix", tmp_path / "s.gguf", "--no-sync")
    result = run("evaluate", model, quantized, "--text", real.evaluation_text(), "--json", *TWO_CHUNKS)
    (candidate,) = json.loads(result.stdout)["candidates"]
    assert 0.95 < candidate["worst_cosine"] < candidate["cosine"] < 0.9999


@pytest.mark.parametrize(
    "name", ["mamba2", "deepseek-v2", pytest.param("gemma3n", marks=pytest.mark.thorough), "t5-encoder"]
)
def test_other_kinds_of_graph(tmp_path, name):
    """A state, a matrix for each head, matrices that never run, and an encoder without a pooling."""
    model, statistics, quantized = (tmp_path / file for file in ("m.gguf", "s.gguf", "q.gguf"))
    model_zoo.save(model_zoo.build(model_zoo.CASES[name]), tmp_path / "hf")
    run("quantize", tmp_path / "hf", model, "F32", "--no-sync")
    run("calibrate", model, statistics, "--text", real.calibration_text(), *TWO_CHUNKS)
    run("quantize", model, quantized, "Q4_0", "--imatrix", statistics, "--strict", "--no-sync")
    result = run("evaluate", model, quantized, "--text", real.evaluation_text(), "--json", *TWO_CHUNKS)
    (candidate,) = json.loads(result.stdout)["candidates"]
    assert 0 < (1 - candidate["cosine"] if name == "t5-encoder" else candidate["kl"]) < 0.5


@pytest.mark.parametrize(
    "name",
    [
        "llama-biases",
        *(
            pytest.param(name, marks=pytest.mark.thorough)
            for name in ("ministral3", "qwen2", "qwen3", "qwen3.5-text", "gemma", "gemma2", "gemma3")
        ),
    ],
)
def test_a_rescaled_model_computes_what_it_did(tmp_path, name):
    model, rescaled, text = (
        tmp_path / "m.gguf",
        tmp_path / "r.gguf",
        excerpt(tmp_path, real.evaluation_text()),
    )
    model_zoo.save(model_zoo.build(model_zoo.CASES[name]), tmp_path / "hf")
    run("quantize", tmp_path / "hf", model, "F32", "--no-sync")
    statistics = statistics_file.write(tmp_path / "s.gguf", statistics_file.covariances_for(model))
    run("quantize", model, rescaled, "F32", "--imatrix", statistics, "--rescale", "--no-sync")
    # As a control: the rescaled model with one ffn_down of the original.
    down = "blk.0.ffn_down.weight"
    broken = edit(
        shutil.copy(rescaled, tmp_path / "b.gguf"), lambda _, t: t.update({down: arrays_of(model)[down]})
    )
    result = run("evaluate", model, rescaled, broken, "--text", text, "--json", *TWO_CHUNKS)
    same, other = (candidate["kl"] for candidate in json.loads(result.stdout)["candidates"])
    assert same < 1e-5 and same < other / 100


@pytest.mark.thorough
def test_the_peak_stays_within_the_memory(tmp_path, model_of):
    model = model_of(real.SMOLLM2)
    job = "--text", real.calibration_text(), "--tokens", 2048, "--threads", THREADS
    assert peak_of_family("calibrate", model, tmp_path / "s.gguf", *job, "--memory", "520MB") <= 520e6
    assert peak_of_family("evaluate", model, model, *job, "--memory", "600MB") <= 600e6
