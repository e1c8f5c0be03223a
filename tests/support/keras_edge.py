"""Keras models as TFLite files, TensorFlow's int8 versions of them, and their errors (`tensorflow` only)."""

import keras
import numpy as np
import tensorflow as tf


def pictures(count, size, seed=0):
    """Smooth random images in [-1, 1], which differ from one another as noise does not."""
    rng = np.random.default_rng(seed)
    layers = (tf.image.resize(rng.normal(size=(count, n, n, 3)), (size, size)) for n in (1, 4, 16, size))
    return np.tanh(0.5 * sum(layers)).astype(np.float32)


def application(name, size, **options):
    """A Keras application with random weights, logits for outputs, and batch norms that fit its activations.

    Fresh statistics would let the signal die out or explode, and leave nothing to compare.
    """
    keras.utils.set_random_seed(1)
    build = getattr(keras.applications, name)
    model = build(weights=None, input_shape=(size, size, 3), classifier_activation=None, **options)
    rng = np.random.default_rng(1)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(rng.uniform(0.2, 0.6, layer.gamma.shape))
            layer.beta.assign(rng.uniform(0, 0.6, layer.beta.shape))
    model(pictures(8, size, seed=1), training=True)
    return model


def transformer_block(length=16, width=32):
    keras.utils.set_random_seed(2)
    x = inputs = keras.Input((length, width))
    y = keras.layers.LayerNormalization()(x)
    x = x + keras.layers.MultiHeadAttention(4, width // 4)(y, y)
    y = keras.layers.Dense(4 * width, activation="gelu")(keras.layers.LayerNormalization()(x))
    return keras.Model(inputs, x + keras.layers.Dense(width)(y))


def converter(model):
    """For a batch of one."""
    function = tf.function(lambda x: model(x, training=False), autograph=False)
    concrete = function.get_concrete_function(
        tf.TensorSpec((1, *model.input_shape[1:]), model.inputs[0].dtype)
    )
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete])


def float_model(model):
    return converter(model).convert()


def int8_model(model, samples):
    """What TensorFlow's converter makes with its defaults."""
    peer = converter(model)
    peer.optimizations = [tf.lite.Optimize.DEFAULT]
    peer.representative_dataset = lambda: ([sample[None]] for sample in samples)
    return peer.convert()
