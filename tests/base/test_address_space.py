"""Under `ulimit -v` a job finishes, or fails with a message."""

import resource

import h5py
import numpy as np
import pytest

from support import SANITIZED, run, synthetic
from support.circle_file import Graph


def calibration(folder):
    graph = Graph()
    weights = graph.constant("w", np.sin(np.arange(256 * 256)).reshape(256, 256))
    graph.add("FULLY_CONNECTED", [graph.input("x", [64, 256]), weights, None], {"y": [64, 256]})
    np.save(folder / "x.npy", np.ones((4, 64, 256), "f4"))
    return [
        "quantize",
        graph.save(folder / "m.tflite"),
        folder / "out",
        "int8",
        "--input_data",
        folder / "x.npy",
    ]


def quantization(folder):
    return ["quantize", synthetic.llama_gguf(folder / "m.gguf"), folder / "out", "Q8_0"]


def hdf5(folder):
    with h5py.File(folder / "m.h5", "w") as file:
        file.create_dataset("w", data=np.ones(1 << 21, "f4"), chunks=1 << 21, compression="gzip")
    return ["convert", folder / "m.h5", folder / "out", "--to", "npy"]


@pytest.mark.skipif(SANITIZED, reason="a sanitizer reserves terabytes")
@pytest.mark.parametrize("job", [calibration, quantization, hdf5])
def test_every_cap_ends_the_job(tmp_path, job):
    words = [*job(tmp_path), "--threads", 4, "--no-sync"]
    for megabytes in (20, 28, 32, 36, 40, 48, 56, 64, 100, 160, 260):

        def cap(size=megabytes << 20):
            resource.setrlimit(resource.RLIMIT_AS, (size, size))
            resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

        result = run(*words, status=None, preexec_fn=cap, timeout=120)
        assert (tmp_path / "out").exists() == (result.returncode == 0)
        assert result.returncode == 0 or ("error" in result.stderr and "damaged" not in result.stderr)
        (tmp_path / "out").unlink(missing_ok=True)
    assert result.returncode == 0
