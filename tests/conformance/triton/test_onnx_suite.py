"""Every test model of the onnx package, with ONNX Runtime as the judge."""

import filecmp
import re
import shutil
from pathlib import Path

import onnx
import pytest

from support import run
from support.triton_judge import can_serve, judge, open_session

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
MODELS = {f"{path.parts[-3]}-{path.parts[-2]}": path for path in sorted(DATA.glob("*/*/model.onnx"))}
MODELS |= {path.stem: path for path in sorted(DATA.glob("light/*.onnx"))}
REASONS = "only dense tensors|no type for|dimension of 0|rank is unknown"
# An output has a dynamic size that comes out of a sequence, so Triton is left to list it.
AUTO_COMPLETED = {"simple-test_sequence_model1", "simple-test_sequence_model4"}


def try_session(path):
    try:
        return open_session(path)
    except Exception:  # ONNX Runtime's exceptions have no common base
        return None


def package(folder):
    """The error of each refused model."""
    errors = run("package", folder, "--no-zip", "--no-sync", "--no-run", "--quiet", status=None).stderr
    return dict(re.findall(r"([^/\s]+)\.onnx: (.*)", errors))


def test_each_model_is_served_or_refused_with_the_reason(tmp_path):
    for name, path in MODELS.items():
        shutil.copy(path, tmp_path / f"{name}.onnx")
    refused, served, unservable = package(tmp_path), 0, 0
    for name, path in MODELS.items():
        session = try_session(path)
        if session and can_serve(session):
            assert name not in refused, refused[name]
            assert bool(judge(tmp_path / name, session).output) == (name not in AUTO_COMPLETED), name
            assert filecmp.cmp(path, tmp_path / name / "1" / "model.onnx", shallow=False)
            served += 1
        elif session:
            assert re.search(REASONS, refused.get(name, "")), name
            assert not (tmp_path / name).exists()
            unservable += 1
    print(f"of {len(MODELS)} models, {served} are served and {unservable} refused")
    assert served >= 1457 and unservable >= 200
    run("package", "--check", tmp_path)


def test_running_refuses_just_what_does_not_load(tmp_path):
    """Of every 8th model, and those that divide, on whose zeros this engine crashes."""
    names = [name for i, name in enumerate(MODELS) if (i % 8 == 0 or "_div" in name) and "light" not in name]
    for name in names:
        shutil.copy(MODELS[name], tmp_path / f"{name}.onnx")
    result = run("package", tmp_path, "--dry-run", "--threads", 1, status=1)
    refused = dict(re.findall(r"([^/\s]+)\.onnx: (.*)", result.stderr))
    for name in names:
        if not re.search(REASONS, refused.get(name, "")):
            assert (name in refused) == (not try_session(MODELS[name])), name
    assert "crashed (Floating point exception)" in result.stdout


def hide_sizes(model, dynamic_batch):
    """Leaves the sizes of the outputs for inference to find."""
    for number, output in enumerate(model.graph.output):
        for axis, dim in enumerate(output.type.tensor_type.shape.dim):
            dim.dim_param = f"hidden_{number}_{axis}"
    weights = {tensor.name for tensor in model.graph.initializer}
    first = [port for port in model.graph.input if port.name not in weights][:1]
    for dim in [dim for port in first if dynamic_batch for dim in port.type.tensor_type.shape.dim[:1]]:
        dim.dim_param = "batch"
    return model


@pytest.mark.parametrize("dynamic_batch", [False, True])
def test_inferred_shapes_are_those_of_onnx_runtime(tmp_path, dynamic_batch):
    """A shape that a config states with no caveat must be right."""
    for name, path in MODELS.items():
        if not name.startswith("light") and "expanded" not in name:
            onnx.save(hide_sizes(onnx.load(path), dynamic_batch), tmp_path / f"{name}.onnx")
    report = run("package", tmp_path, "--no-zip", "--no-sync", "--no-run", status=None).stdout
    checked, wrong = 0, []
    for folder, notes in re.findall(r"wrote (.*)\n((?:  .*\n)*)", report):
        if "--shape" not in notes and (session := try_session(f"{folder}.onnx")):
            try:
                judge(Path(folder), session)
            except AssertionError:
                wrong.append(Path(folder).name)
            checked += 1
    print(f"{checked} models have inferred shapes")
    assert not wrong
    assert checked >= 400


@pytest.mark.thorough
def test_each_model_is_rewritten_byte_for_byte(tmp_path):
    for name, path in MODELS.items():
        run("convert", path, tmp_path / "copy.onnx", "--no-sync", "--quiet")
        assert (tmp_path / "copy.onnx").read_bytes() == path.read_bytes(), name
