"""`evaluate` on a real model and another tool's quantization of it, held against numpy over ONNX Runtime."""

import json

import numpy as np
import pytest

from support import run
from support.onnx_models import MINILM, minilm, session
from support.real import fetch


def test_minilm_on_sentences_of_many_lengths(tmp_path):
    source, feeds = minilm()
    candidate = fetch(MINILM, "onnx/model_quantized.onnx") / "onnx" / "model_quantized.onnx"
    samples = [{name: ids[n : n + 1, : 5 + 3 * n] for name, ids in feeds.items()} for n in range(8)]
    (tmp_path / "samples").mkdir()
    for n, sample in enumerate(samples):
        np.savez(tmp_path / "samples" / f"{n}.npz", **sample)
    exact, approximate = (
        np.concatenate([opened.run(None, sample)[0].ravel() for sample in samples]).astype("f8")
        for opened in map(session, (source, candidate))
    )
    words = "--input_data", tmp_path / "samples", "--threads", 1, "--json", "--html", tmp_path / "page.html"
    (figures,) = json.loads(run("evaluate", source, candidate, *words).stdout)["candidates"]
    expected = 10 * np.log10((exact**2).sum() / ((exact - approximate) ** 2).sum())
    print(f"{figures['snr_db']} dB here, and {expected} dB in numpy")
    assert figures["snr_db"] == pytest.approx(expected, abs=0.1)
    assert len(figures["nodes"]) > 200
    assert figures["nodes"][-1]["snr_db"] == pytest.approx(expected, abs=1)
