"""Compares two GGUF files as one would with the gguf package and numpy, and prints the figures as JSON."""

import json
import sys

import numpy as np
from gguf import GGUFReader, dequantize

originals, others = (GGUFReader(path).tensors for path in sys.argv[1:])
twins, figures = {tensor.name: tensor for tensor in others}, {}
for original in originals:
    a, b = (dequantize(t.data, t.tensor_type).ravel().astype("f8") for t in (original, twins[original.name]))
    error, size = np.abs(a - b), np.abs(a)
    signal, noise = a @ a, error @ error
    figures[original.name] = {
        "max_abs": error.max(),
        "max_rel": np.divide(error, size, out=size, where=size > 0).max(),
        "rmse": np.sqrt(noise / a.size),
        "snr_db": 10 * np.log10(signal / noise) if noise else None,
        "cosine": a @ b / np.sqrt(signal * (b @ b)),
        "nan_b": int(np.isnan(b).sum()),
        "inf_b": int(np.isinf(b).sum()),
    }
json.dump(figures, sys.stdout)
