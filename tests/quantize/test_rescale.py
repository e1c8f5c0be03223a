"""`quantize --rescale`."""

import json

import numpy as np
import pytest

from support import assert_fails, gguf_file, run, statistics_file
from support.llama_variants import edit, expert_gguf, types_of
from support.statistics_file import covariances_for
from support.synthetic import llama_gguf
from support.tiny_language import CHUNK, tiny_llama

UP, DOWN = "blk.0.ffn_up.weight", "blk.0.ffn_down.weight"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return llama_gguf(tmp_path_factory.mktemp("rescale") / "m.gguf", layers=1, vocabulary=301)


@pytest.fixture(scope="module")
def statistics(model):
    return statistics_file.write(model.with_name("statistics.gguf"), covariances_for(model))


def floats_of(path):
    run("quantize", path, path.with_suffix(".f32.gguf"), "F32", "--allow-requantize", "--no-sync")
    return {name: t.array() for name, t in gguf_file.read(path.with_suffix(".f32.gguf")).tensors.items()}


def scales_of(exact, rescaled):
    """Of the hidden values, by least squares."""
    return (exact[UP] * exact[UP]).sum(1) / (exact[UP] * rescaled[UP]).sum(1)


def test_what_a_column_gains_its_row_loses(tmp_path, model, statistics):
    out = tmp_path / "out.gguf"
    run("quantize", model, out, "F16", "--imatrix", statistics, "--rescale", "--no-sync")
    exact, rescaled = floats_of(model), floats_of(out)
    scales = scales_of(exact, rescaled)
    np.testing.assert_allclose(rescaled[DOWN], exact[DOWN] * scales, rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(rescaled[UP], exact[UP] / scales[:, None], rtol=1e-3, atol=1e-7)
    assert np.corrcoef(np.log(scales), np.log(np.diag(covariances_for(model)[DOWN][0])))[0, 1] > 0.95
    assert {name for name in exact if (exact[name] != rescaled[name]).any()} == {UP, DOWN}
    assert gguf_file.read(out).metadata["tensorpress.rescaled"]


def test_outputs_lose_less_and_the_result_says_how_much(tmp_path, model, statistics):
    exact, covariance = floats_of(model), covariances_for(model)[DOWN][0]

    def error(out, *flags):
        job = "Q4_0", "--imatrix", statistics, "--tensor-type", "ffn_up=f16", "--json", "--no-sync"
        tensors = json.loads(run("quantize", model, out, *job, *flags).stdout)["outputs"][0]["tensors"]
        rounded, weights = floats_of(out), exact[DOWN]
        change = rounded[DOWN] / scales_of(exact, rounded) - weights
        found = np.sqrt((change @ covariance * change).sum() / (weights @ covariance * weights).sum())
        assert [t["output_error"] for t in tensors if t["name"] == DOWN] == [pytest.approx(found, rel=0.04)]
        return found

    assert error(tmp_path / "a.gguf", "--rescale") < 0.95 * error(tmp_path / "b.gguf")
    assert types_of(tmp_path / "a.gguf") == types_of(tmp_path / "b.gguf")
    assert "tensorpress.rescaled" not in gguf_file.read(tmp_path / "b.gguf").metadata


def test_the_bytes_depend_on_the_inputs_alone(tmp_path, model, statistics):
    job = "Q4_0", "--imatrix", statistics, "--rescale", "--no-sync"
    run("quantize", model, tmp_path / "a.gguf", *job, "--threads", 3)
    run("quantize", model, tmp_path / "b.gguf", *job, "--threads", 1, env={"TENSORPRESS_CPU": "c"})
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()


def test_it_goes_with_calibrating_and_a_target(tmp_path):
    model, out = tiny_llama(tmp_path / "m.gguf"), tmp_path / "out.gguf"
    run("quantize", model, out, "--target-bpw", 6, "--calibrate", "--tokens", CHUNK, "--rescale", "--no-sync")
    assert gguf_file.read(out).metadata["tensorpress.rescaled"]


def test_a_dry_run_with_a_target_chooses_the_real_types(tmp_path, model, statistics):
    def types(bits, *flags):
        job = "--target-bpw", bits, "--imatrix", statistics, "--rescale", "--json", "--no-sync"
        result = json.loads(run("quantize", model, tmp_path / "out.gguf", *job, *flags).stdout)
        return [tensor["type"] for tensor in result["outputs"][0]["tensors"]]

    for bits in (3, 3.5, 4, 4.5):
        assert types(bits, "--dry-run") == types(bits)


def test_statistics_do_not_pass_between_a_model_and_its_rescaled_copy(tmp_path):
    model, rescaled = tiny_llama(tmp_path / "m.gguf"), tmp_path / "rescaled.gguf"
    before, after, out = tmp_path / "before.gguf", tmp_path / "after.gguf", tmp_path / "out.gguf"
    run("calibrate", model, before, "--tokens", CHUNK, "--no-sync")
    run("quantize", model, rescaled, "F16", "--imatrix", before, "--rescale", "--no-sync")
    run("calibrate", rescaled, after, "--tokens", CHUNK, "--no-sync")
    for source, wrong, says in (rescaled, before, "before --rescale"), (model, after, "after --rescale"):
        assert_fails("quantize", source, out, "Q4_0", "--imatrix", wrong, says=says, untouched=tmp_path)
    run("quantize", rescaled, out, "Q4_0", "--imatrix", after, "--no-sync")


def test_what_cannot_be_rescaled_is_refused(tmp_path, model, statistics):
    def refused(source, *flags, says, status=1):
        job = "quantize", source, tmp_path / "out.gguf", "Q4_0", "--rescale", *flags
        assert_fails(*job, says=says, status=status, untouched=tmp_path)

    def rename(metadata, _):
        metadata["general.architecture"] = "bitnet"

    covariances = covariances_for(model)
    diagonals = statistics_file.write(tmp_path / "diagonals.gguf", covariances, diagonal=covariances)
    refused(model, says="needs the covariances", status=2)
    refused(model, "--imatrix", diagonals, says="needs the covariances", status=2)
    refused(expert_gguf(tmp_path / "experts.gguf", 2, layers=1), says="without experts")
    refused(edit(llama_gguf(tmp_path / "other.gguf", layers=1), rename), says="not 'bitnet'")
    run("quantize", model, tmp_path / "q8.gguf", "Q8_0", "--no-sync")
    refused(tmp_path / "q8.gguf", "--imatrix", statistics, "--allow-requantize", says="needs the float model")
