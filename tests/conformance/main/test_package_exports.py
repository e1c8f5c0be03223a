"""Packaging what real exporters write."""

import numpy as np
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.ensemble import AdaBoostRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch import nn

from support import THREADS, assert_fails, run
from support.real import fetch
from support.triton_judge import judge, open_session

torch.set_num_threads(THREADS)
IRIS = load_iris()
FLOWERS = IRIS.data.astype("f4")
MINILM = "Xenova/all-MiniLM-L6-v2"


def package(source, folder, *options):
    """The judged config, and what the user was told."""
    said = run("package", source, "-o", folder.parent, "--name", folder.name, "--no-sync", *options).stdout
    run("package", "--check", folder.parent)
    return judge(folder), said


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "repository" / "m"


def export_sklearn(estimator, targets, path):
    path.write_bytes(to_onnx(estimator.fit(FLOWERS, targets), FLOWERS[:1]).SerializeToString())
    return path


def test_adaboost_regressor(tmp_path, folder):
    source = export_sklearn(
        AdaBoostRegressor(n_estimators=5, random_state=0), IRIS.target, tmp_path / "m.onnx"
    )
    config, _ = package(source, folder)
    assert (config.max_batch_size, config.input[0].dims, config.output[0].dims) == (64, [4], [1])
    assert config.HasField("dynamic_batching")


@pytest.mark.parametrize(
    ("estimator", "targets"),
    [
        (RandomForestClassifier(5, random_state=0), IRIS.target_names[IRIS.target]),
        (LogisticRegression(max_iter=500), (IRIS.target == 1) * 7 - 2),
    ],
)
def test_a_classifier_loses_its_zipmap(tmp_path, folder, estimator, targets):
    source = export_sklearn(estimator, targets, tmp_path / "m.onnx")
    config, said = package(source, folder)
    assert "ZipMap" in said and config.max_batch_size == 64
    assert (folder / config.output[1].label_filename).read_text().split() == list(
        map(str, estimator.classes_)
    )
    labels, scores = open_session(folder / "1" / "model.onnx").run(None, {"X": FLOWERS})
    np.testing.assert_array_equal(labels, estimator.predict(FLOWERS))
    np.testing.assert_allclose(scores, estimator.predict_proba(FLOWERS), atol=1e-5)

    version = [source, "-o", folder.parent, "--model-version"]
    run("package", *version, 2)
    export_sklearn(estimator, np.char.add(targets.astype(str), "?"), source)
    assert_fails("package", *version, 3, says="does not fit", untouched=folder.parent)


class Wrapped(nn.Module):
    def __init__(self, function, module=None):
        super().__init__()
        self.function, self.module = function, module

    def forward(self, x):
        return self.function(self.module(x) if self.module else x)


def encoder():
    """Wrapped, or the exporter would turn the layer's default arguments into tensors."""
    return Wrapped(lambda y: y, nn.TransformerEncoderLayer(32, 2, 32, batch_first=True))


# A module, an input's shape, its dynamic axes, and the max_batch_size that it must get.
TORCH = {
    "cnn": (
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)),
        (2, 3, 16, 16),
        {0: "batch", 2: "height", 3: "width"},
        64,
    ),
    "padding": (
        lambda: nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 4, 3)),
        (2, 3, 32, 32),
        {0: "batch"},
        64,
    ),
    "uneven": (
        lambda: nn.Sequential(nn.ReplicationPad2d((1, 2, 3, 5)), nn.Conv2d(3, 4, (3, 2), 2, (0, 1), 2)),
        (2, 3, 20, 32),
        {0: "batch"},
        64,
    ),
    "padding_1d": (
        lambda: nn.Sequential(nn.ReflectionPad1d(2), nn.MaxPool1d(3)),
        (2, 3, 32),
        {0: "batch"},
        64,
    ),
    "encoder": (encoder, (2, 8, 32), {0: "batch"}, 64),
    "lstm": (
        lambda: Wrapped(lambda y: y[0], nn.LSTM(4, 5, batch_first=True)),
        (1, 6, 4),
        {0: "batch", 1: "t"},
        64,
    ),
    "time_major": (lambda: Wrapped(lambda y: y[0], nn.LSTM(4, 5)), (6, 1, 4), {0: "batch"}, 0),
    "centred": (lambda: Wrapped(lambda x: x - x.mean(0)), (2, 4), {0: "batch"}, 0),
    "similarity": (lambda: Wrapped(lambda x: (x @ x.T).sum(1)), (2, 4), {0: "batch"}, 0),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("names_output", [True, False])
@pytest.mark.parametrize("case", TORCH)
def test_torch_exports_with_dynamic_axes(tmp_path, folder, case, names_output):
    make, shape, axes, batch = TORCH[case]
    names = {"input_names": ["x"], "output_names": ["y"]}
    dynamic = {"x": axes} | ({"y": {0: "batch"}} if names_output else {})
    source = tmp_path / "m.onnx"
    torch.onnx.export(make().eval(), torch.rand(shape), source, dynamo=False, dynamic_axes=dynamic, **names)
    config, _ = package(source, folder)
    assert config.max_batch_size == batch or (not names_output and config.max_batch_size <= 1)


def test_minilm_by_its_hub_name(tmp_path):
    run("package", f"hf:{MINILM}", "-o", tmp_path, "--no-sync")
    config = judge(tmp_path / "all-MiniLM-L6-v2")
    assert (config.max_batch_size, len(config.input), config.output[0].dims) == (64, 3, [-1, 384])


def test_a_dynamically_quantized_model_is_not_batched(folder):
    file = "onnx/model_quantized.onnx"
    config, said = package(fetch(MINILM, file) / file, folder, "--no-zip")
    assert config.max_batch_size == 0 and "DynamicQuantizeLinear" in said


@pytest.mark.thorough
def test_kokoro(folder):
    source = fetch("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx") / "onnx" / "model.onnx"
    config, said = package(source, folder, "--no-zip")
    assert config.max_batch_size == 0 and "--shape waveform=DIMS" in said
    config, _ = package(source, folder, "--no-zip", "--force", "--shape", "waveform=1,-1")
    assert config.output[0].dims == [1, -1]
