"""Recommenders of Keras 3's preprocessing layers (`tensorflow` only)."""

import keras


def hashed_recommender(count=40, buckets=10_000, width=16, layers=(64,)):
    """The string inputs c0, c1, ... are hashed, embedded and concatenated, and give the probability `y`."""
    keras.utils.set_random_seed(0)
    inputs = {f"c{i}": keras.Input((), dtype="string", name=f"c{i}") for i in range(count)}
    rows = [keras.layers.Embedding(buckets, width)(keras.layers.Hashing(buckets)(x)) for x in inputs.values()]
    x = keras.layers.Concatenate()(rows)
    for size in layers:
        x = keras.layers.Dense(size, "relu")(x)
    return keras.Model(inputs, {"y": keras.layers.Dense(1, "sigmoid")(x)})
