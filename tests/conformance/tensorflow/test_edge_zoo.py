"""What Keras users export, quantized by us and by TensorFlow's converter, and run by LiteRT."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.lite.python import convert

from support import keras_edge, keras_zoo, litert, run

SCHEMES = {"int8": ["int8"], "weights": ["int8", "--weights-only"], "fp16": ["fp16"], "int16": ["int16x8"]}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """A folder for each model, with TensorFlow's files, and ours as ours-KIND.tflite."""
    top = tmp_path_factory.mktemp("zoo")
    for name, build in keras_zoo.BUILDERS.items():
        keras.utils.set_random_seed(11)
        keras_zoo.export(build(40), top / name, seed=11)
        for kind, words in SCHEMES.items():
            options = "--input_data", "samples.npy", "--no-sync", "--json"
            said = run("quantize", "float.tflite", f"ours-{kind}.tflite", *words, *options, cwd=top / name)
            (top / name / f"{kind}.json").write_text(said.stdout)
    return sorted(top.iterdir())


def error_of(path, xnnpack=True, samples="unseen.npy"):
    inputs = np.load(path.with_name(samples))
    wanted = litert.predict(path.with_name("float.tflite"), inputs)
    return litert.relative_error(litert.predict(path, inputs, xnnpack), wanted)


def constant_bytes(path):
    model = litert.read(path)
    floats = litert.schema.TensorType.FLOAT32, litert.schema.TensorType.FLOAT16
    buffers = {t.buffer for t in model.subgraphs[0].tensors if t.type in floats}
    return sum(model.buffers[i].data.size for i in buffers if model.buffers[i].data is not None)


def runtime_version(model):
    entry = next(entry for entry in model.metadata if entry.name == b"min_runtime_version")
    return [int(part) for part in bytes(model.buffers[entry.buffer].data).rstrip(b"\0").split(b".")]


def check_beside_tensorflow(zoo, kind, xnnpack):
    ratios = {}
    for folder in zoo:
        ours, theirs = folder / f"ours-{kind}.tflite", folder / f"{kind}.tflite"
        size = ours.stat().st_size / theirs.stat().st_size
        ratios[folder.name] = error_of(ours, xnnpack) / error_of(theirs, xnnpack)
        print(f"{kind} {folder.name}: size {size:.3f}, error {ratios[folder.name]:.3f}")
        assert size <= 1.1 and ratios[folder.name] < 2, folder.name
    # TensorFlow's int8 attention is ruined by its mask, which must not carry the others.
    for names in (ratios, set(ratios) - {"masked_attention"}):
        assert np.mean([np.log(ratios[name]) for name in names]) <= 0


def check_halves(zoo):
    for folder in zoo:
        ours = folder / "ours-fp16.tflite"
        saved, error = 1 - constant_bytes(ours) / constant_bytes(folder / "float.tflite"), error_of(ours)
        print(f"fp16 {folder.name}: saves {saved:.3f}, error {error:.5f}")
        assert saved >= 0.47 and max(error, error_of(ours, xnnpack=False)) <= 0.005, folder.name


def check_our_figures(folder, kind):
    ours = folder / f"ours-{kind}.tflite"
    told = json.loads((folder / f"{kind}.json").read_text())["outputs"][0]
    real = -20 * np.log10(error_of(ours, samples="samples.npy"))
    print(f"{kind} {folder.name}: we say {told['snr_db']:.2f} dB, LiteRT gives {real:.2f}")
    assert told["snr_db"] == pytest.approx(real, abs=0.5), (folder.name, kind)

    comparison = json.loads(run("compare", folder / "float.tflite", ours, "--json", status=1).stdout)
    assert not comparison["only_in_a"] and not comparison["only_in_b"], (folder.name, kind)

    # Exporting a model again makes TensorFlow work out the version.
    again = litert.schema.ModelT.InitFromPackedBuf(convert.mlir_sparsify(ours.read_bytes()), 0)
    assert runtime_version(litert.read(ours)) >= runtime_version(again), (folder.name, kind)


def test_the_zoo(zoo):
    """One test, since each worker would otherwise build the zoo for itself."""
    for kind in ("int8", "weights"):
        for xnnpack in (True, False):
            check_beside_tensorflow(zoo, kind, xnnpack)
    check_halves(zoo)
    for folder in zoo:
        for kind in SCHEMES:
            check_our_figures(folder, kind)


@pytest.mark.parametrize("halves", [False, True])
def test_a_pruned_model(tmp_path, halves):
    keras.utils.set_random_seed(5)
    layers, rng = keras.layers, np.random.default_rng(5)
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), layers.Conv2D(64, 1), layers.Conv2D(32, 1), layers.Flatten()]
    )
    model.add(layers.Dense(32))
    for kernel, block in ((model.layers[1].kernel, 1), (model.layers[3].kernel, 4)):
        rows, columns = kernel.shape[-2:]
        kernel.assign(kernel * np.repeat(rng.random((rows // block, columns)) < 0.15, block, 0).astype("f"))
    keras_zoo.export(model, tmp_path, kinds=["float"])
    peer = keras_edge.converter(model)
    peer.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY] + [tf.lite.Optimize.DEFAULT] * halves
    peer.target_spec.supported_types = [tf.float16] * halves
    sparse, out = tmp_path / "sparse.tflite", tmp_path / "out.tflite"
    sparse.write_bytes(peer.convert())
    assert "DENSIFY" in run("inspect", sparse).stdout
    run("compare", tmp_path / "float.tflite", sparse, "--atol", 1e-3 * halves)
    for words in SCHEMES.values():
        run("quantize", sparse, out, *words, "--input_data", tmp_path / "samples.npy", "--no-sync")
        assert words != ["fp16"] or out.stat().st_size < (1.05 if halves else 0.7) * sparse.stat().st_size
        assert max(error_of(out, xnnpack) for xnnpack in (True, False)) < 0.04, words
