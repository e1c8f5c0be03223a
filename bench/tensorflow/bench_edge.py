"""Calibrating and quantizing a TFLite model, beside TensorFlow's calibrator and quantizer."""

import sys

import numpy as np

from support import command, keras_edge, litert
from support.bench import Report, best_of

# The two steps that TFLiteConverter takes after it has made the float model.
PEER = """
import pathlib, sys, time
import numpy as np
from tensorflow.lite.python import convert
from tensorflow.lite.python.optimize import calibrator
start = time.perf_counter()
model, data, out = map(pathlib.Path, sys.argv[1:])
samples = np.load(data, mmap_mode="r")
ranges = calibrator.Calibrator(model.read_bytes()).calibrate(lambda: ([np.array(x[None])] for x in samples))
out.write_bytes(convert.mlir_quantize(ranges))
print(time.perf_counter() - start)
"""


def compare(report, name, count, at_least=None):
    model, data = report.scratch / "m.tflite", report.scratch / "x.npy"
    mine, theirs = report.scratch / "ours.tflite", report.scratch / "peer.tflite"
    model.write_bytes(keras_edge.float_model(keras_edge.application(name, 224)))
    np.save(data, keras_edge.pictures(count, 224))
    words = command("quantize", model, mine, "int8", "--input_data", data, "--no-sync", "--threads", 2)
    ours = best_of(3, words, outputs=[mine])
    peer = best_of(2, [sys.executable, "-c", PEER, model, data, theirs], outputs=[theirs])
    case = f"{name}, {count} samples"
    report.speed(case, ours, peer, at_least)
    report.speed(f"{case}, without the peer's imports", ours, peer._replace(seconds=float(peer.stdout)))
    report.cost(f"{case}: CPU time", ours.cpu_seconds, peer.cpu_seconds, unit="s")
    report.memory(case, ours, peer, at_most=256)
    report.beside_copy(case, ours, report.copy_of(model, data))

    unseen = keras_edge.pictures(16, 224, seed=2)
    wanted = litert.predict(model, unseen)
    errors = (100 * litert.relative_error(litert.predict(path, unseen), wanted) for path in (mine, theirs))
    report.cost(f"{case}: output error", *errors, at_most=1, unit="%")


if __name__ == "__main__":
    with Report("Quantize TFLite models to int8") as report:
        compare(report, "MobileNetV2", 100, at_least=3)
        compare(report, "ResNet50", 20)
