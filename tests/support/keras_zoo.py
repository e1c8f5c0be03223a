"""Small models of the kinds that Keras users export, and TensorFlow's versions of them (`tensorflow` only).

A builder takes a width, and gives a model with random weights.
"""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from . import keras_edge

WORDS = 2000


def shared_dense(width):
    x = inputs = keras.Input((4 * width,))
    shared = layers.Dense(4 * width, activation="relu", bias_initializer="random_normal")
    for _ in range(4):
        x = shared(x)
    return keras.Model(inputs, layers.Dense(10)(x))


def recurrent(cell):
    def build(width):
        inputs = keras.Input((12, width))
        return keras.Model(inputs, layers.Dense(8)(cell(2 * width, unroll=True)(inputs)))

    return build


def conv_gru(width):
    inputs = keras.Input((24, 6))
    x = layers.MaxPool1D()(layers.Conv1D(width, 5, padding="same", activation="relu")(inputs))
    return keras.Model(inputs, layers.Dense(8)(layers.GRU(width, unroll=True)(x)))


def text(width):
    inputs = keras.Input((32,), dtype="int32")
    x = layers.Conv1D(width, 3, activation="relu")(layers.Embedding(WORDS, width)(inputs))
    x = layers.Dense(width, activation="relu")(layers.GlobalAveragePooling1D()(x))
    return keras.Model(inputs, layers.Dense(8)(x))


def decoder(width):
    inputs = keras.Input((16,))
    x = layers.Reshape((4, 4, 2 * width))(layers.Dense(32 * width, activation="relu")(inputs))
    for filters in (2 * width, width):
        x = layers.Conv2DTranspose(filters, 3, 2, "same", activation="relu")(x)
    return keras.Model(inputs, layers.Conv2DTranspose(3, 3, padding="same", activation="tanh")(x))


def unet(width):
    def block(x, filters):
        return layers.ReLU()(layers.GroupNormalization(4)(layers.Conv2D(filters, 3, padding="same")(x)))

    x = inputs = keras.Input((16, 16, 3))
    skips = []
    for filters in (width // 2, width):
        skips.append(block(x, filters))
        x = layers.MaxPool2D()(skips[-1])
    x = block(x, 2 * width)
    for filters in (width, width // 2):
        x = block(layers.Concatenate()([layers.Conv2DTranspose(filters, 2, 2)(x), skips.pop()]), filters)
    return keras.Model(inputs, layers.Conv2D(2, 1)(x))


def masked_attention(width):
    """Word 0 is padding, and no word sees a later one."""
    inputs = keras.Input((16,), dtype="int32")
    x = layers.Embedding(WORDS, width, keras.initializers.RandomNormal(stddev=1), mask_zero=True)(inputs)
    x = layers.Add()([x, layers.MultiHeadAttention(4, width // 4)(x, x, use_causal_mask=True)])
    return keras.Model(inputs, layers.Dense(8)(layers.LayerNormalization()(x)))


BUILDERS = {
    "shared_dense": shared_dense,
    "gru": recurrent(layers.GRU),
    "lstm": recurrent(layers.LSTM),
    "conv_gru": conv_gru,
    "text": text,
    "decoder": decoder,
    "unet": unet,
    "masked_attention": masked_attention,
}


def inputs_for(model, count, seed):
    rng, shape = np.random.default_rng(seed), model.input_shape[1:]
    if model.inputs[0].dtype == "int32":
        is_word = np.arange(shape[0]) < rng.integers(shape[0] // 2, shape[0] + 1, (count, 1))
        return (rng.integers(1, WORDS, (count, *shape)) * is_word).astype("i4")
    if len(shape) == 3:
        return keras_edge.pictures(count, shape[0], seed)
    return rng.normal(size=(count, *shape)).astype("f")


def export(model, folder, seed=0, converter=keras_edge.converter, kinds=("float", "int8", "weights")):
    """Writes KIND.tflite as TensorFlow makes it, samples.npy that calibrated it, and unseen.npy."""
    folder.mkdir(parents=True, exist_ok=True)
    samples = inputs_for(model, 100, seed)
    np.save(folder / "samples.npy", samples)
    np.save(folder / "unseen.npy", inputs_for(model, 200, seed + 1000))
    for kind in kinds:
        peer = converter(model)
        if kind != "float":
            peer.optimizations = [tf.lite.Optimize.DEFAULT]
        if kind == "int8":
            peer.representative_dataset = lambda: ([sample[None]] for sample in samples)
        if kind == "fp16":
            peer.target_spec.supported_types = [tf.float16]
        (folder / f"{kind}.tflite").write_bytes(peer.convert())
