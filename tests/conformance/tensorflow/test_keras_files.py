"""Keras's files convert to the weights that Keras has, under the names that it gives them."""

import functools
import io
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers

from support import inspect, run


def randomize(model):
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(random.integers(1, 100, weight.shape).astype(weight.dtype))
    return model


@functools.cache
def zoo():
    """Names run against the order of the layers, and some are those that Keras stores other layers under."""
    words, image = keras.Input((6,), dtype="int32"), keras.Input((8, 8, 3))
    shared, inner = layers.Dense(4, name="shared"), keras.Input((6, 4))
    tower = keras.Model(inner, layers.Dense(4, name="dense_1")(shared(inner)), name="tower")
    text = [
        layers.Embedding(20, 4, name="wörter"),
        shared,
        layers.Dense(4, name="dense_1"),
        layers.Dense(4, use_bias=False, name="dense"),
        tower,
        keras.Sequential([layers.Dense(4, name="z"), layers.PReLU(name="a")], name="head"),
        shared,
        layers.Bidirectional(layers.LSTM(2, return_sequences=True, name="lstm"), name="both"),
        layers.GRU(4, return_sequences=True, name="gated"),
        layers.RNN([layers.SimpleRNNCell(4, name="low"), layers.GRUCell(4, name="high")], True, name="stack"),
        layers.TimeDistributed(layers.Dense(4, name="step"), name="each"),
        lambda x: layers.MultiHeadAttention(2, 3, name="heads")(x, x),
        lambda x: layers.GroupQueryAttention(3, 2, 1, name="groups")(x, x),
        lambda x: layers.Attention(use_scale=True, score_mode="concat", name="dot")([x, x]),
        layers.LayerNormalization(name="norm"),
        layers.RMSNormalization(name="rms"),
        layers.EinsumDense("abc,cd->abd", (6, 4), bias_axes="d", name="einsum"),
        layers.GlobalAveragePooling1D(),
    ]
    picture = [
        layers.Normalization(name="scaled"),
        layers.Conv2D(4, 3, name="stem"),
        layers.BatchNormalization(name="frozen", trainable=False),
        layers.DepthwiseConv2D(3, name="deep"),
        layers.SeparableConv2D(4, 1, name="apart"),
        layers.Conv2DTranspose(4, 2, name="up"),
        layers.GroupNormalization(2, name="grouped"),
        layers.GlobalAveragePooling2D(),
    ]
    ends = [functools.reduce(lambda x, f: f(x), *branch) for branch in [(text, words), (picture, image)]]
    model = keras.Model([words, image], layers.Add()(ends))
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_weights)
    return randomize(model)


def weights_of(model):
    """Keras leaves a nested Functional model out of its variables' paths."""
    inner = [weight for layer in model.layers if layer.name == "tower" for weight in layer.layers[-1].weights]
    return {"tower/" * any(w is each for each in inner) + w.path: w.numpy() for w in model.weights}


def convert(path, *options):
    run("convert", path, path.with_name("out.npz"), *options)
    return dict(np.load(path.with_name("out.npz")))


def repack(path, compression=zipfile.ZIP_STORED, edit=lambda weights: weights):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["model.weights.h5"] = edit(members["model.weights.h5"])
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def without_names(weights):
    """As the first releases of Keras 3 wrote it."""
    with h5py.File(image := io.BytesIO(weights), "r+") as file:
        file.visititems(lambda _, item: item.attrs.clear())
    return image.getvalue()


def save(model, folder, kind):
    path = folder / {"weights": "m.weights.h5", "shards": "m.weights.json", "folder": "m"}.get(
        kind, "m.keras"
    )
    if kind in ("weights", "shards"):
        model.save_weights(path, max_shard_size=1e-6 if kind == "shards" else None)
    else:
        model.save(path, zipped=kind != "folder")
    if kind == "deflated":
        repack(path, zipfile.ZIP_DEFLATED)
    return path


@pytest.mark.parametrize("kind", ["keras", "deflated", "folder", "weights", "shards"])
def test_names_and_values(kind, tmp_path):
    np.testing.assert_equal(convert(save(zoo(), tmp_path, kind)), weights_of(zoo()))


def test_names_from_the_config_alone(tmp_path):
    """It does not list the layers that Keras makes inside others, so those go by their attributes."""
    repack(path := save(zoo(), tmp_path, "keras"), edit=without_names)
    found, expected = convert(path), weights_of(zoo())
    inside = {name for name in expected if name.startswith(("both/", "gated/", "heads/", "groups/"))}
    assert expected.keys() - found.keys() == inside and len(found) == len(expected)
    np.testing.assert_equal(
        *({name: each[name] for name in expected.keys() - inside} for each in (found, expected))
    )
    np.testing.assert_equal(found["heads/key_dense/bias"], expected["heads/key/bias"])
    np.testing.assert_equal(
        found["both/forward_lstm/cell/bias"], expected["both/forward_lstm/lstm_cell/bias"]
    )


def test_the_optimizer_on_request(tmp_path):
    state = {f"optimizer/{i}": variable.numpy() for i, variable in enumerate(zoo().optimizer.variables)}
    found = convert(save(zoo(), tmp_path, "keras"), "--with-optimizer")
    np.testing.assert_equal(found, weights_of(zoo()) | state)


@pytest.mark.parametrize("kind", ["keras", "weights", "shards"])
@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
def test_keras_loads_what_is_written_as_its_weights(kind, tmp_path):
    expected = weights_of(zoo())
    run("convert", save(zoo(), tmp_path, kind), tmp_path / "half.weights.h5", "--dtype", "f16")
    for weight in zoo().weights:
        weight.assign(weight * 0)
    zoo().load_weights(tmp_path / "half.weights.h5")
    np.testing.assert_equal(weights_of(zoo()), expected)


def test_layers_that_lack_a_variable(tmp_path):
    x = keras.Input((4,))
    norms = [
        layers.BatchNormalization,
        layers.LayerNormalization,
        functools.partial(layers.GroupNormalization, 2),
    ]
    ends = [make(**{flag: False})(x) for make in norms for flag in ("center", "scale")]
    ends.append(layers.Attention(use_scale=True)([layers.Reshape((2, 2))(x)] * 2))
    model = randomize(keras.Model(x, ends))
    np.testing.assert_equal(convert(save(model, tmp_path, "keras")), weights_of(model))
    assert model.weights[0].path.rpartition("/")[0] + "/0" in convert(save(model, tmp_path, "weights"))


def test_bfloat16_and_int8(tmp_path):
    x = keras.Input((4,), dtype="int32")
    small = [
        layers.Embedding(9, 4, name="e"),
        layers.Dense(3, name="d"),
        layers.Dense(3, use_bias=False, name="n"),
    ]
    model = keras.Model(x, layers.Dense(2, dtype="bfloat16", name="b")(small[2](small[1](small[0](x)))))
    for layer in small:
        layer.quantize("int8")
    path = save(randomize(model), tmp_path, "keras")
    assert {each["type"] for each in inspect(path)["tensors"]} == {"BF16", "I8", "F32"}
    expected = {f"{layer.name}/{w.name}": w.numpy() for layer in model.layers for w in layer.weights}
    np.testing.assert_equal(convert(path, "--dtype", "f32"), {k: v.astype("f4") for k, v in expected.items()})


class Block(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.attend, self.norm = layers.MultiHeadAttention(1, 2, name="attend"), layers.LayerNormalization()
        self.feed = layers.Dense(4, name="feed")

    def call(self, x):
        return self.norm(self.feed(self.attend(x, x)))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__(name="whole")
        self.blocks = [Block(name="early"), {"key": Block(name="late")}]
        self.out, self.d_optimizer = layers.Dense(2, name="last"), keras.optimizers.SGD()

    def call(self, x):
        return self.out(self.blocks[1]["key"](self.blocks[0](x)))


def test_a_subclassed_model(tmp_path):
    model = Subclassed()
    model(np.ones((1, 3, 4), np.float32))
    expected = {name.removeprefix("whole/"): value for name, value in weights_of(randomize(model)).items()}
    np.testing.assert_equal(convert(save(model, tmp_path, "weights")), expected)
