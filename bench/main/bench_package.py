"""Packaging for Triton, beside the same steps in Python. Neither side runs the model."""

import shutil
import subprocess
import sys
import zipfile

import numpy as np

from support import command, run
from support import onnx_file as ox
from support.bench import Report, best_of

PEER = """
import pathlib, shutil, sys, zipfile
import onnx
source, folder = map(pathlib.Path, sys.argv[1:])
names = [value.name for value in onnx.load(source).graph.input]
(folder / "1").mkdir(parents=True)
(folder / "config.pbtxt").write_text("".join(f'input {{ name: "{name}" }}' for name in names))
shutil.copy(source, folder / "1" / "model.onnx")
with zipfile.ZipFile(folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
    for name in ["config.pbtxt", "1", "1/model.onnx"]:
        archive.write(folder / name, name)
"""
RANDOM = np.random.default_rng(0)


def is_accepted(path):
    with subprocess.Popen(["unzip", "-tqq", path]) as unzip, zipfile.ZipFile(path) as archive:
        return archive.testzip() is None and unzip.wait() == 0


def compare_with_python(report, layers=24, width=2048):
    weights = [ox.tensor(f"w{i}", RANDOM.standard_normal((width, width), "f4") * 0.02) for i in range(layers)]
    nodes = [ox.node("MatMul", [f"h{i}", f"w{i}"], [f"h{i + 1}"]) for i in range(layers)]
    ends = [[ox.value(f"h{i}", ["n", width])] for i in (0, layers)]
    source = ox.write(report.scratch / "m.onnx", nodes, *ends, weights)
    mine, theirs = report.scratch / "ours", report.scratch / "peer"
    ours = best_of(3, command("package", source, "-o", mine, "--no-sync", "--no-run"), outputs=[mine])
    peer = best_of(1, [sys.executable, "-c", PEER, source, theirs / "m"])
    report.speed("400 MB", ours, peer, at_least=20)
    report.memory("400 MB", ours, peer, at_most=64)
    report.beside_copy("400 MB", ours, report.copy_of(source))
    sizes = ((folder / "m.zip").stat().st_size / 1e6 for folder in (mine, theirs))
    report.cost("400 MB: zip size", *sizes, at_most=1.03, unit="MB")
    report.row("400 MB: unzip and zipfile", "", target="accepted", met=is_accepted(mine / "m.zip"))
    shutil.rmtree(mine)
    shutil.rmtree(theirs)


def pass_4_gib(report, blocks=65, block=1 << 26):
    """Takes 13 GB of disk. The label file comes last, so its offset needs ZIP64 too."""
    noise = RANDOM.bytes(block)
    with (report.scratch / "w.bin").open("wb") as file:
        for _ in range(blocks):
            file.write(noise)
    (report.scratch / "labels").write_text("a\nb\nc\n")
    source = ox.linear(report.scratch / "big.onnx", weight=ox.external("w", [4, 3], "w.bin"))
    run("package", source, "--no-sync", "--labels", report.scratch / "labels")
    size = source.with_suffix(".zip").stat().st_size
    met = size > 2**32 and is_accepted(source.with_suffix(".zip"))
    report.row("Past 4 GiB: unzip and zipfile", f"{size / 1e9:.2f} GB", target="accepted", met=met)


if __name__ == "__main__":
    with Report("Package for Triton") as report:
        compare_with_python(report)
        pass_4_gib(report)
