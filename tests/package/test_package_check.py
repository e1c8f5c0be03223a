"""package --check on hand-written repositories."""

import pytest

from support import assert_fails, run
from support.onnx_file import linear
from support.triton_configs import BACKEND_FAULTS, CORE_FAULTS, GOOD, SOUND, write_repository

FAULTS = CORE_FAULTS | BACKEND_FAULTS


def test_sound_models_pass(tmp_path):
    write_repository(tmp_path, SOUND | {"python": 'backend: "python"'})
    linear(tmp_path / "no_config" / "3" / "model.onnx" / "model.onnx")
    said = run("package", "--check", tmp_path).stdout
    assert said.count(": ok\n") == len(SOUND) + 2
    assert "only its config was checked" in said and "relies on auto-complete" in said


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_named(tmp_path, name):
    text, words = FAULTS[name]
    said = run("package", "--check", write_repository(tmp_path, {name: text, "good": GOOD}), status=1).stdout
    assert f"{name}: will not load" in said and words in said and "good: ok" in said


def test_only_the_versions_that_load_are_judged(tmp_path):
    write_repository(tmp_path, {"m": GOOD})
    linear(tmp_path / "m/9/model.onnx", x=[1, 4])
    assert "version 9: input 'x'" in run("package", "--check", tmp_path, status=1).stdout
    linear(tmp_path / "m/10/model.onnx")
    run("package", "--check", tmp_path)


def test_a_hidden_folder_counts_as_a_model(tmp_path):
    (write_repository(tmp_path, {"m": GOOD}) / ".ipynb_checkpoints").mkdir()
    assert ".ipynb_checkpoints: will not load" in run("package", "--check", tmp_path, status=1).stdout


def test_what_is_no_repository(tmp_path):
    assert_fails("package", "--check", tmp_path, says="no models")
    assert_fails(
        "package", "--check", write_repository(tmp_path, {"m": GOOD}) / "m", says="one model's folder"
    )
