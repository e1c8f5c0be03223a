"""Time at a usual size and at ten times that: anything quadratic would take a hundred times as long."""

import itertools
import os
import sys
from pathlib import Path

import numpy as np

from support import command, hf_folder, onnx_file, run, safetensors_file, savedmodel_file
from support.bench import Report, best_of
from support.circle_file import Graph
from support.synthetic import llama_gguf

AT_MOST = 15  # times as long; the larger case leaves the processor's caches
SMALL = np.ones((2, 32), "f4")


def checkpoint(count):
    tensors = {f"layers.{number}.w": SMALL + number for number in range(count)}
    safetensors_file.write(Path("m.safetensors"), tensors)
    safetensors_file.write(Path("renamed.safetensors"), {f"x{name}": tensors[name] for name in tensors})
    for name in ("m.pt", "m.ckpt", "m.npz", "m.h5"):
        run("convert", "m.safetensors", name, "--no-sync")
    hf_folder.write_json("rename.json", {"rules": [{"a": "layers.{i}.w: r c", "b": "h.{i}: c r"}]})
    hf_folder.write_json("stack.json", {"rules": [{"a": "layers.{i}.w: ...", "b": "all: i ..."}]})


def shards(count):
    safetensors_file.write_shards(Path("shards"), {f"w{number}": SMALL for number in range(count)}, count)


def layers(count):
    llama_gguf(Path("m.gguf"), layers=count, width=32, hidden=32)


def tokens(count):
    words = [
        "".join(letters) for size in range(1, 7) for letters in itertools.product("abcdefgh", repeat=size)
    ]
    words = words[:count]
    model = {
        "type": "BPE",
        "vocab": {word: number for number, word in enumerate(words)},
        "merges": [[word[:-1], word[-1]] for word in words if len(word) > 1],
    }
    added = [{"id": count + n, "content": f"<{n}>", "special": True} for n in range(count // 20)]
    hf_folder.write_llama("hf", vocab=count + len(added))
    hf_folder.write_tokenizer("hf", model=model, added_tokens=added)
    hf_folder.write_json("hf/tokenizer_config.json", {"eos_token": "<0>"})


def onnx_nodes(count):
    nodes = [onnx_file.node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(count)]
    weights = [onnx_file.tensor(f"w{n}", np.eye(32, dtype="f4")) for n in range(count)]
    ends = ([onnx_file.value(name, ["n", 32])] for name in ("x0", f"x{count}"))
    onnx_file.write(Path("m.onnx"), nodes, *ends, weights)


def edge_operators(count):
    graph = Graph()
    last = graph.input("x", [1, 8])
    for n in range(count):
        last = graph.add(
            "FULLY_CONNECTED", [last, graph.constant(f"w{n}", np.eye(8)), None], {f"y{n}": [1, 8]}
        )
    graph.save(Path("m.circle"))
    graph.save(Path("m.tflite"))
    np.save("x.npy", np.ones((2, 1, 8), "f4"))


def features(count):
    savedmodel_file.recommender(Path("saved"), count)


CASES = [
    (features, 40, "features", ["optimize -I saved -O out", "optimize -I saved -O out --target kunpeng"]),
    (checkpoint, 5_000, "tensors", [
        "convert m.safetensors out/m.pt", "convert m.pt out/m.ckpt", "convert m.ckpt out/m.npz",
        "convert m.npz out/m.h5", "convert m.h5 out/m.safetensors",
        "convert m.safetensors out/m.safetensors --recipe rename.json",
        "convert m.safetensors out/m.safetensors --recipe stack.json",
        "compare m.safetensors m.pt --html out/page.html", "compare m.safetensors renamed.safetensors",
    ]),
    (shards, 200, "shards", ["convert shards out/ --max-shard-size 256",
                             "convert shards out/ --max-shard-size 256 --part 1/2"]),
    (layers, 80, "layers", ["quantize m.gguf out/m.gguf Q4_K_M",
                            "quantize m.gguf out/m.gguf --target-bpw 8"]),
    (tokens, 26_000, "tokens", ["quantize hf out/m.gguf F16"]),
    (onnx_nodes, 2_000, "nodes", [
        "package m.onnx -o out --no-run",
        *(f"quantize m.onnx out/m.onnx {kind}" for kind in ("int8", "int4", "fp16")),
    ]),
    (edge_operators, 500, "operators", [
        "quantize m.circle out/m.circle uint8 --input_data x.npy",
        "quantize m.tflite out/m.tflite int8 --input_data x.npy", "dump m.circle --tensors_to_hdf5 out/m.h5",
    ]),
]  # fmt: skip


def time_lines(folder, make, count, lines):
    folder.mkdir()
    os.chdir(folder)
    make(count)
    return [
        best_of(3, command(*line.split(), "--no-sync"), outputs=["out"], status=int("renamed" in line))
        for line in lines
    ]


def main():
    with Report("Ten times the work (the peer is the usual size)") as report:
        for make, usual, unit, lines in CASES:
            if sys.argv[1:] and unit not in sys.argv:
                continue
            small, large = (
                time_lines(report.scratch / f"{n} {unit}", make, n, lines) for n in (usual, 10 * usual)
            )
            for line, one, ten in zip(lines, small, large):
                report.cost(
                    f"{10 * usual:,} {unit}: {line}", ten.seconds, one.seconds, at_most=AT_MOST, unit="s"
                )


if __name__ == "__main__":
    main()
