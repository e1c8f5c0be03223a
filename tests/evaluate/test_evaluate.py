"""`evaluate` on tiny models, against numpy."""

import re

import numpy as np
import pytest

from support import assert_fails, hf_folder, run, savedmodel_file
from support.odd_system import environment, paused
from support.tiny_language import (
    CHUNK,
    arrays_of,
    as_embedder,
    chunks_of,
    normalized,
    result_of,
    tiny_llama,
    write_text,
)


def bigram(noise):
    """A model whose layers do nothing, so that numpy can tell its logits."""

    def change(_, tensors):
        for name in ("blk.0.attn_output.weight", "blk.0.ffn_down.weight"):
            tensors[name][:] = 0
        output = tensors["output.weight"].astype("f4")
        tensors["output.weight"] = output + np.random.default_rng(0).normal(0, noise, output.shape).astype(
            "f4"
        )

    return change


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [tiny_llama(folder / f"{noise}.gguf", bigram(noise), layers=1) for noise in (0, 0.01, 0.05)]


@pytest.fixture
def text(tmp_path):
    return write_text(tmp_path / "text.txt", 3 * CHUNK)


def log_probabilities(model, tokens):
    w = arrays_of(model)
    logits = normalized(w["token_embd.weight"][tokens], w["output_norm.weight"]) @ w["output.weight"].T
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def test_the_figures_are_numpys(models, text):
    result = result_of("evaluate", models[0], *models, "--text", text)
    chunks = chunks_of(text.read_text(), 3)
    scored, following = chunks[:, CHUNK // 2 : -1].ravel(), chunks[:, CHUNK // 2 + 1 :].ravel()
    assert (result["tokens"], result["scored"], result["own_text"]) == (3 * CHUNK, len(scored), False)
    assert "ggml" in result["engine"] and "CPU" in result["backend"]

    p = log_probabilities(models[0], scored)
    for model, found in zip(models, result["candidates"], strict=True):
        q = log_probabilities(model, scored)
        kl, surprise = (np.exp(p) * (p - q)).sum(-1), -q[np.arange(len(q)), following]
        expected = {
            "kl": kl.mean(),
            "kl_error": kl.std() / np.sqrt(len(kl) - 1),
            "kl_99": np.percentile(kl, 99),
            "top1": (p.argmax(-1) == q.argmax(-1)).mean(),
            "perplexity": np.exp(surprise.mean()),
            "perplexity_error": np.exp(surprise.mean()) * surprise.std() / np.sqrt(len(kl) - 1),
            "bytes": model.stat().st_size,
        }
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    itself = result["candidates"][0]
    assert (itself["kl"], itself["top1"], itself["perplexity"]) == (0, 1, result["original"]["perplexity"])


def test_a_missed_threshold_is_status_1_and_still_gives_the_page(tmp_path, models):
    page = tmp_path / "page.html"
    flags = "--tokens", 2 * CHUNK, "--max-kl", 0.02, "--html", page, "--threads", 1
    said = run("evaluate", *models, *flags, status=1).stdout
    assert re.findall(r"(\S+) misses --max-kl 0.02", said) == [str(models[2])]
    assert "the original's own text" in said
    assert models[2].name in page.read_text() and str(models[2].parent) not in page.read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]


def test_less_memory_takes_rounds_to_the_same_figures(tmp_path, text):
    models = [tiny_llama(tmp_path / f"{n}.gguf", bigram(n), layers=1, vocabulary=8000) for n in (0, 0.05)]
    job = "evaluate", *models, "--text", text
    refusal = assert_fails(*job, "--memory", "1MB", "--threads", 1, says="too little", status=2)
    assert result_of(*job, "--memory", re.search(r"takes (\d+MB)", refusal)[1]) == result_of(*job)


def test_the_memory_is_that_of_the_most_demanding_model(tmp_path, text):
    """A BLAS needs a copy of the largest matrix as floats, unless it is in floats."""
    half, full = tiny_llama(tmp_path / "f16.gguf", layers=1, vocabulary=8000), tmp_path / "f32.gguf"
    run("quantize", half, full, "F32")
    flags = "--text", text, "--memory", "1MB", "--threads", 1
    one, other = (
        re.search(r"takes (\d+MB)", assert_fails("evaluate", *pair, *flags, says="too little", status=2))[1]
        for pair in ((half, full), (full, half))
    )
    assert one == other


def test_an_embedding_model_gets_its_cosine(tmp_path, text):
    def turned(metadata, tensors):
        as_embedder(metadata, tensors)
        tensors["output_norm.weight"][:8] *= -1

    original, other = tiny_llama(tmp_path / "a.gguf", as_embedder), tiny_llama(tmp_path / "b.gguf", turned)
    result = result_of("evaluate", original, original, other, "--text", text, "--min-cosine", 0.99, status=1)
    same, moved = result["candidates"]
    assert (result["kind"], same["cosine"], same["passed"], moved["passed"]) == ("embedding", 1, True, False)
    assert 0.3 < moved["worst_cosine"] < moved["cosine"] < 0.95
    assert_fails("evaluate", original, other, says="give --text", status=2)
    assert_fails("evaluate", original, other, "--text", text, "--max-kl", 1, says="--min-cosine", status=2)


@pytest.fixture
def job_with_a_copy(tmp_path, monkeypatch):
    """Its original is a Hugging Face model, which runs from a GGUF in tmp/."""
    hf_folder.write_llama(tmp_path / "hf", eos_token_id=4)
    hf_folder.write_tokenizer(tmp_path / "hf")
    (tmp_path / "t.txt").write_text("a b ab ba " * 100)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return "evaluate", tmp_path / "hf", hf_folder.to_gguf(tmp_path / "hf")[0], "--text", tmp_path / "t.txt"


def test_a_hugging_face_original_leaves_no_file(tmp_path, job_with_a_copy):
    assert result_of(*job_with_a_copy)["candidates"][0]["kl"] == 0
    assert not list((tmp_path / "tmp").iterdir())


def test_the_next_run_clears_the_copy_of_a_killed_one_alone(tmp_path, job_with_a_copy):
    with paused(*job_with_a_copy) as living:
        (kept,) = (tmp_path / "tmp").glob("tensorpress-*")
        with paused(*job_with_a_copy) as killed:
            killed.murder()
        assert len(list((tmp_path / "tmp").glob("tensorpress-*"))) == 2
        result_of(*job_with_a_copy, env=environment())
        assert list((tmp_path / "tmp").glob("tensorpress-*")) == [kept]
        assert living.finish()[0] == 0


def test_the_calibrations_text_is_refused(tmp_path, models, text):
    own, statistics, candidate = (tmp_path / name for name in ("own.jsonl", "s.gguf", "q.gguf"))
    result_of("calibrate", models[0], statistics, "--text", text, "--tokens", 2 * CHUNK, "--save-text", own)
    run("quantize", models[0], candidate, "Q4_0", "--imatrix", statistics)
    for seen in (text.rename(tmp_path / "renamed.txt"), own):
        assert_fails(
            "evaluate", models[0], candidate, "--text", seen, says="calibrated on this text", status=2
        )
    run("evaluate", models[0], candidate, "--text", write_text(text, seed=1), "--strict", "--dry-run")


def respell(metadata, _):
    metadata["tokenizer.ggml.tokens"][300] = "other"


def spoil(_, tensors):
    tensors["output.weight"][5, 5] = np.nan


@pytest.mark.parametrize(
    ("candidate", "says"),
    [
        ({"vocabulary": 352}, "different vocabulary: 352 tokens"),
        ({"change": respell}, "token 300 is 'other'"),
        ({"change": as_embedder}, "embedding model"),
        ({"change": spoil}, "c.gguf: NaN or infinity in its logits"),
    ],
)
def test_a_candidate_that_cannot_be_judged_is_refused(tmp_path, models, text, candidate, says):
    job = "evaluate", models[0], tiny_llama(tmp_path / "c.gguf", **candidate), "--text", text
    assert_fails(*job, "--html", tmp_path / "page.html", says=says, status=2, untouched=tmp_path)


def test_what_no_engine_runs_is_refused(tmp_path):
    savedmodel_file.recommender(tmp_path / "saved")
    assert_fails("evaluate", tmp_path / "saved", tmp_path / "saved", says="not savedmodel", status=2)
    model = tiny_llama(tmp_path / "m.gguf")
    assert_fails("evaluate", model, model, "--min-snr", 20, says="is for graphs", status=2)
