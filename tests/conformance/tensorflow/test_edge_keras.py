"""Converted Keras models: our integer versions in LiteRT, beside those of TensorFlow's converter."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import inspect, keras_edge, litert, run


class Trial:
    """A float model on disk, samples to calibrate it with, and others that no quantizer has seen."""

    def __init__(self, folder, model, samples, unseen):
        self.folder, self.keras, self.samples, self.unseen = folder, model, samples, unseen
        self.model = folder / "float.tflite"
        self.model.write_bytes(keras_edge.float_model(model))
        np.save(folder / "x.npy", samples)

    def ours(self, *words):
        out = self.folder / "ours.tflite"
        data = [] if "--weights-only" in words else ["--input_data", self.folder / "x.npy"]
        self.said = run("quantize", self.model, out, *words, *data, "--no-sync").stdout
        return out

    def error(self, path, xnnpack=True, samples=None):
        samples = self.unseen if samples is None else samples
        return litert.relative_error(
            litert.predict(path, samples, xnnpack), litert.predict(self.model, samples)
        )

    def check_against_tensorflow(self, tie=0.0):
        ours, theirs = self.ours("int8"), self.folder / "theirs.tflite"
        theirs.write_bytes(keras_edge.int8_model(self.keras, self.samples))
        assert litert.float_operators(ours) == ["QUANTIZE", "DEQUANTIZE"]
        assert ours.stat().st_size <= 1.05 * theirs.stat().st_size
        for xnnpack in (True, False):
            for samples in (self.samples, self.unseen):
                errors = [self.error(path, xnnpack, samples) for path in (ours, theirs)]
                print(f"XNNPACK {xnnpack}: ours {errors[0]:.5f}, TensorFlow's {errors[1]:.5f}")
                assert errors[0] <= errors[1] * (1 + tie) < 0.2


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("MobileNetV2", 96),
        ("ResNet50", 64),
        pytest.param("MobileNetV3Small", 96, marks=pytest.mark.thorough),
        pytest.param("DenseNet121", 96, marks=pytest.mark.thorough),
    ],
)
def test_applications(tmp_path, name, size):
    options = {"include_preprocessing": False} if "V3" in name else {}
    samples, unseen = (keras_edge.pictures(16, size, seed) for seed in (0, 2))
    Trial(tmp_path, keras_edge.application(name, size, **options), samples, unseen).check_against_tensorflow()


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    samples, unseen = np.random.default_rng(0).normal(size=(2, 64, 16, 32)).astype("f")
    return Trial(tmp_path_factory.mktemp("transformer"), keras_edge.transformer_block(), samples, unseen)


def test_transformer_block(transformer):
    transformer.check_against_tensorflow()


def test_the_report_names_the_layers_worth_keeping_in_int16(transformer, tmp_path):
    before = transformer.error(transformer.ours("int8"))
    layers = re.findall(r"^ +\S+ dB +I8 +\w+ +(.*)$", transformer.said, re.M)
    errors = []
    for names in (layers[:15], layers[-15:]):
        (tmp_path / "config.json").write_text(json.dumps({"layers": [{"names": names, "dtype": "int16"}]}))
        mixed = transformer.ours("int8", "--config", tmp_path / "config.json")
        assert set() < set(re.findall(r"^ +\S+ dB +I16 +\w+ +(.*)$", transformer.said, re.M)) <= set(names)
        errors.append(max(transformer.error(mixed, xnnpack) for xnnpack in (True, False)))
    assert errors[0] < min(before, errors[1])


def test_a_faint_signal_survives(tmp_path):
    """As in an untrained network. LiteRT refuses RELU6 on so fine a grid, and TensorFlow's grid erases it."""
    keras.utils.set_random_seed(4)
    faint = {"activation": "relu6", "kernel_initializer": keras.initializers.RandomNormal(stddev=1e-4)}
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), *(keras.layers.Conv2D(8, 3, **faint) for _ in range(3))]
    )
    samples = keras_edge.pictures(16, 8)
    trial = Trial(tmp_path, model, samples, samples)
    assert max(trial.error(trial.ours("int8"), xnnpack) for xnnpack in (True, False)) < 0.05


def stripes(count, seed):
    """Noisy gratings, and which of six directions each has."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 6, count)
    angle, pitch, phase = labels * np.pi / 6, rng.uniform(0.6, 1.4, count), rng.uniform(0, 6.3, count)
    y, x = np.mgrid[:16, :16][..., None]
    waves = np.sin(pitch * (x * np.cos(angle) + y * np.sin(angle)) + phase).transpose(2, 0, 1)
    return (waves + rng.normal(size=waves.shape))[..., None].astype("f"), labels


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    keras.utils.set_random_seed(3)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((16, 16, 1)),
            layers.Conv2D(12, 3, activation="relu"),
            layers.MaxPool2D(),
            layers.SeparableConv2D(24, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(32, activation="relu"),
            layers.Dense(6, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    model.fit(*stripes(3000, 0), batch_size=50, epochs=4, verbose=0)
    return Trial(tmp_path_factory.mktemp("classifier"), model, stripes(500, 1)[0], stripes(2000, 2)[0])


def test_trained_classifier(classifier):
    # Where correcting the biases does not help, the two files differ only in the last bits of their scales.
    classifier.check_against_tensorflow(tie=0.001)
    images, labels = stripes(2000, 2)
    exact, ours = (
        np.mean(litert.predict(path, images).argmax(1) == labels)
        for path in (classifier.model, classifier.ours("int8"))
    )
    assert exact > 0.85 and ours > exact - 0.005


@pytest.mark.parametrize("xnnpack", [True, False])
def test_wider_activations_lose_less(classifier, xnnpack):
    schemes = (["int8"], ["int16x8"], ["int8", "--weights-only"])
    narrow, wide, alone = (classifier.error(classifier.ours(*words), xnnpack) for words in schemes)
    assert wide < narrow and alone < narrow < 0.05


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("xnnpack", [True, False])
def test_integer_inputs_and_outputs(classifier, dtype, xnnpack):
    path = classifier.ours("int8", "--input_type", dtype, "--output_type", dtype)
    assert litert.float_operators(path) == []
    runner, images, limits = litert.interpreter(path, xnnpack), classifier.unseen[:200], np.iinfo(dtype)
    scale, zero = runner.get_input_details()[0]["quantization"]
    stored = np.clip(np.round(images / scale) + zero, limits.min, limits.max).astype(dtype)
    scale, zero = runner.get_output_details()[0]["quantization"]
    got = (litert.predict(path, stored, xnnpack).astype("f") - zero) * scale
    assert litert.relative_error(got, litert.predict(classifier.model, images)) < 0.05


@pytest.mark.parametrize("halves", [False, True])
def test_signature_and_open_batch_survive(classifier, tmp_path, halves):
    """The usual way to convert leaves the batch open, so that the graph computes shapes."""
    converter = tf.lite.TFLiteConverter.from_keras_model(classifier.keras)
    if halves:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    model, out, images = tmp_path / "m.tflite", tmp_path / "out.tflite", classifier.unseen[:50]
    model.write_bytes(converter.convert())
    assert "SHAPE" in json.dumps(inspect(model))
    run("quantize", model, out, "int8", "--input_data", classifier.folder / "x.npy")
    ((key, signature),) = litert.interpreter(model).get_signature_list().items()
    (name,), (result,) = signature["inputs"], signature["outputs"]
    for xnnpack in (True, False):
        got = litert.interpreter(out, xnnpack).get_signature_runner(key)(**{name: images})[result]
        assert litert.relative_error(got, classifier.keras(images)) < 0.05
