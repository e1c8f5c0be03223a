"""`quantize --calibrate`, and what `quantize` makes of a statistics file of another model."""

import pytest

from support import assert_fails, gguf_file, run
from support.tiny_language import CHUNK, result_of, tiny_llama, write_text


@pytest.fixture
def model(tmp_path):
    return tiny_llama(tmp_path / "m.gguf")


def weights_of(path):
    return {name: tensor.data.tobytes() for name, tensor in gguf_file.read(path).tensors.items()}


def types_in(result):
    return [tensor["type"] for tensor in result["outputs"][0]["tensors"]]


def test_it_is_both_steps_in_one_and_leaves_only_the_model(tmp_path, model):
    flags = "--text", write_text(tmp_path / "t.txt"), "--tokens", 4 * CHUNK, "--threads", 1
    run("quantize", model, tmp_path / "new/one.gguf", "Q4_0", "--calibrate", *flags)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["one.gguf"]
    run("calibrate", model, tmp_path / "s.gguf", *flags)
    run("quantize", model, tmp_path / "two.gguf", "Q4_0", "--imatrix", tmp_path / "s.gguf")
    run("quantize", model, tmp_path / "plain.gguf", "Q4_0")
    one, two, plain = (weights_of(tmp_path / name) for name in ("new/one.gguf", "two.gguf", "plain.gguf"))
    assert one == two != plain


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--calibrate", "--part", "1/2", "--max-shard-size", "1MB"], "run 'tensorpress calibrate' once"),
        (["--calibrate", "--resume", "--max-shard-size", "1MB"], "run 'tensorpress calibrate' once"),
        (["--calibrate", "--imatrix", "s.gguf"], "choose one"),
        (["--tokens", 512], "go with --calibrate"),
    ],
)
def test_what_does_not_go_with_it(tmp_path, model, flags, says):
    assert_fails(
        "quantize", model, tmp_path / "q.gguf", "Q4_0", *flags, says=says, status=2, untouched=tmp_path
    )


def test_a_mistake_in_the_quantizing_shows_before_the_calibration(tmp_path, model):
    run("quantize", model, tmp_path / "q8.gguf", "Q8_0")
    job = "quantize", tmp_path / "q8.gguf", tmp_path / "q4.gguf", "Q4_0", "--calibrate"
    assert "calibrating on" not in assert_fails(*job, says="--allow-requantize", untouched=tmp_path)


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--target-size", "1kB"], "cannot be reached"),
        (["Q4_0", "--memory", "1MB"], "with their covariance"),
    ],
)
def test_what_the_statistics_cannot_mend_shows_before_the_calibration(tmp_path, flags, says):
    job = "quantize", tiny_llama(tmp_path / "m.gguf", width=256, hidden=256), tmp_path / "q.gguf"
    said = run(*job, *flags, "--calibrate", "--tokens", CHUNK, status=None)
    assert said.returncode and says in said.stderr and "calibrating on" not in said.stderr


def test_a_dry_run_plans_for_the_statistics_to_come(tmp_path):
    model = tiny_llama(tmp_path / "m.gguf", width=256, hidden=256, layers=1)
    job = "quantize", model, tmp_path / "q.gguf", "--calibrate", "--tokens", CHUNK, "--strict"
    result_of(*job, "--target-bpw", 2.5, "--dry-run")
    planned, done = (result_of(*job, "IQ3_XXS", *flags) for flags in (["--dry-run"], []))
    assert types_in(planned) == types_in(done)


def test_statistics_of_another_model_of_the_same_shapes_are_refused(tmp_path, model):
    def reverse(_, tensors):
        tensors |= {name: array[::-1].copy() for name, array in tensors.items()}

    other = tiny_llama(tmp_path / "other.gguf", reverse)
    run("calibrate", other, tmp_path / "s.gguf", "--diagonal", "--tokens", CHUNK)
    job = "quantize", model, tmp_path / "q.gguf", "Q4_0", "--imatrix", tmp_path / "s.gguf"
    assert_fails(*job, says="measured on another model", untouched=tmp_path)
