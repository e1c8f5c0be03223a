"""`quantize --calibrate`, and what `quantize` makes of a statistics file of another model."""

import pytest

from support import assert_fails, gguf_file, run
from support.tiny_language import CHUNK, tiny_llama, write_text


@pytest.fixture
def model(tmp_path):
    return tiny_llama(tmp_path / "m.gguf")


def weights_of(path):
    return {name: tensor.data.tobytes() for name, tensor in gguf_file.read(path).tensors.items()}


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


def test_statistics_of_another_model_of_the_same_shapes_are_refused(tmp_path, model):
    def reverse(_, tensors):
        tensors |= {name: array[::-1].copy() for name, array in tensors.items()}

    other = tiny_llama(tmp_path / "other.gguf", reverse)
    run("calibrate", other, tmp_path / "s.gguf", "--diagonal", "--tokens", CHUNK)
    job = "quantize", model, tmp_path / "q.gguf", "Q4_0", "--imatrix", tmp_path / "s.gguf"
    assert_fails(*job, says="measured on another model", untouched=tmp_path)
