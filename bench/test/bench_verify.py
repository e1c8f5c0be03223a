"""verify beside a script with h5py and numpy."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np

from support import command
from support.bench import Report, best_of

PEER = Path(__file__).with_name("verify_peer.py")


def write_case(folder, layers, kernel):
    """The dump of a chain of per-channel convolutions, and golden values that match it."""
    folder.mkdir()
    random, channels = np.random.default_rng(0), kernel[0]

    def grid(count):
        return {"scale": random.random(count, "f4"), "zero_point": random.integers(0, 256, count)}

    tensors = {f"activation{i}": grid(1) for i in range(layers + 1)}
    for i in range(layers):
        tensors[f"kernel{i}"] = {"weights": random.integers(0, 256, kernel, "u1"), **grid(channels)}
        tensors[f"bias{i}"] = {"weights": random.integers(-9999, 9999, channels, "i4"), **grid(channels)}
    with h5py.File(folder / "dump.h5", "w") as dump:
        for name, keys in tensors.items():
            dump.create_group(name).update(keys)
            (folder / f"{name}.json").write_text(json.dumps(keys, default=np.ndarray.tolist))
    return folder / "dump.h5", folder


def race(report, case, runs, dump, golden, at_least=None):
    ours = best_of(runs, command("verify", "--input_h5", dump, "--expect_dir", golden, "--mode=quantization"))
    peer = best_of(runs, [sys.executable, PEER, dump, golden])
    assert ours.stdout == peer.stdout
    report.speed(case, ours, peer, at_least)
    if at_least is None:  # in the small case the peer does little else
        report.speed_without_imports(case, ours, peer, "h5py, numpy")
    report.memory(case, ours, peer)


with Report("verify") as table:
    race(table, "One operator, as in ONE's tests", 20, *write_case(table.scratch / "a", 1, (2, 1, 2, 2)), 10)
    race(table, "50 layers, 1.8 million weights", 5, *write_case(table.scratch / "b", 50, (64, 3, 3, 64)))
