"""Keras 3's files, written without Keras."""

import json
import zipfile

import h5py
import numpy as np

MATRIX, VECTOR, STEPS = np.ones((2, 3), np.float32), np.ones(3, np.float32), np.int64(7)
# By path: the name, and the variables.
LAYERS = {
    "": ("model", []),
    "layers/dense": ("hidden", [MATRIX, VECTOR]),
    "layers/dense_1": ("out", [MATRIX]),
    "optimizer": ("adam", [STEPS, VECTOR]),
}
NAMES = ["hidden/kernel", "hidden/bias", "out/kernel"]
CONFIG = {
    "class_name": "Sequential",
    "config": {"layers": [{"class_name": "Dense", "config": {"name": name}} for name in ("hidden", "out")]},
}


def write_weights(path, layers=LAYERS, named=True):
    with h5py.File(path, "w") as file:
        for place, (name, variables) in layers.items():
            group = file.create_group(f"{place}/vars")
            group.attrs.update({"name": name} if named else {})
            group.update({str(i): value for i, value in enumerate(variables)})
    return path


def write_archive(folder, config=CONFIG, weights=None):
    weights = write_weights(folder / "inner", named=False).read_bytes() if weights is None else weights
    with zipfile.ZipFile(folder / "m.keras", "w") as archive:
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
        archive.writestr("config.json", config if isinstance(config, str) else json.dumps(config))
        archive.writestr("model.weights.h5", weights)
    return folder / "m.keras"
