"""tensorpress quantize beside llama-quantize, on F16 models with Llama shapes.

Run it by hand to choose cases: scripts/env main python bench/main/bench_quantize.py --help
"""

import argparse
import functools
import os

import gguf
import numpy as np

from support import command, gguf_file, llamacpp
from support.bench import Report, best_of
from support.synthetic import ONE_GIGABYTE, llama_gguf

# At 1 GB llama-quantize needs ten minutes for all the presets. The smaller models have as many layers, but
# narrower: presets choose types by the layer's number, so the mix of types stays.
SIZES = {
    "1 GB": ONE_GIGABYTE,
    "242 MB": ONE_GIGABYTE | {"width": 1024, "hidden": 2816, "heads": 16, "kv_heads": 2, "vocabulary": 16000},
    "63 MB": ONE_GIGABYTE | {"width": 512, "hidden": 1536, "heads": 8, "kv_heads": 1, "vocabulary": 8000},
    "tiny": {"layers": 1, "hidden": 256, "heads": 8, "kv_heads": 1},  # what it takes is set-up
}
TEN_GIGABYTES = {
    "layers": 24,
    "width": 4096,
    "hidden": 14336,
    "heads": 32,
    "kv_heads": 8,
    "vocabulary": 32000,
}

PLAIN = ["Q8_0", "Q4_0"]
SEARCHED = [
    "Q4_K_M", "Q2_K", "Q2_K_S", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q5_K_S", "Q5_K_M", "Q6_K",
    "IQ4_NL", "IQ4_XS",
]  # fmt: skip
CASES = [*PLAIN, *(preset + suffix for preset in SEARCHED for suffix in ("", "+imatrix")), "10GB"]
CASES.remove("Q2_K_S")  # llama-quantize refuses it without a matrix

# Each case gets a model on which llama-quantize needs some seconds, so that neither side's start-up rules.
# The headline cases run on the large one.
QUICK_FOR_PEER = ["Q3_K_S", "Q3_K_S+imatrix", "Q3_K_M", "Q3_K_L", "Q6_K", "Q6_K+imatrix"]
SLOW_FOR_PEER = ["IQ4_NL", "IQ4_NL+imatrix", "IQ4_XS", "IQ4_XS+imatrix"]
SWEEP_SIZES = dict.fromkeys(QUICK_FOR_PEER, "1 GB") | dict.fromkeys(SLOW_FOR_PEER, "63 MB")

# How many times as fast as llama-quantize.
SWEEP_TARGET = 25
HEADLINE_TARGETS = {"Q8_0": 3, "Q4_0": 3, "Q4_K_M": SWEEP_TARGET}
TIMES_CP, TWO_THREADS_TARGET, MEMORY_MB = 1.5, 1.8, 256

THREADS = os.cpu_count()
SAMPLED, SAMPLED_ROWS = "blk.2.ffn_up.weight", 512


@functools.cache
def model_of(scratch, size):
    return llama_gguf(scratch / f"{size}.gguf", **SIZES[size])


@functools.cache
def imatrix_of(model):
    return llamacpp.imatrix(model, model.with_suffix(".imatrix.gguf"), chunks=2, context=128)


def sampled_error(model, out, imatrix):
    """The mean squared error over part of one tensor, weighted by the matrix if there is one."""
    tensor = gguf_file.read(out).tensors[SAMPLED]
    blocks = tensor.data.reshape(tensor.shape[0], -1)[:SAMPLED_ROWS]
    decoded = gguf.dequantize(blocks, gguf.GGMLQuantizationType[tensor.type])
    squares = (decoded - gguf_file.read(model).tensors[SAMPLED].array()[:SAMPLED_ROWS]) ** 2
    weights = gguf_file.read(imatrix).tensors[f"{SAMPLED}.in_sum2"].array().ravel() if imatrix else None
    return float(np.average(squares.mean(axis=0, dtype=np.float64), weights=weights))


class Case:
    """One preset, with or without a matrix, on one model."""

    def __init__(self, scratch, case, size):
        self.preset, _, weighted = case.partition("+")
        self.name, self.model, self.out = f"{case}, {size}", model_of(scratch, size), scratch / "out.gguf"
        self.imatrix = imatrix_of(self.model) if weighted else None
        self.arguments = [
            *(["--imatrix", self.imatrix] if weighted else []),
            self.model,
            self.out,
            self.preset,
        ]

    def time(self, runs, argv, **options):
        return best_of(runs, argv, outputs=[self.out], warm=[self.model], **options)

    def time_ours(self, runs, threads=THREADS, flags=("--no-sync",), **options):
        return self.time(runs, command("quantize", *self.arguments, threads, *flags), **options)

    def time_peer(self):
        return self.time(3 if self.preset in PLAIN else 1, ["llama-quantize", *self.arguments, THREADS])

    def error(self):
        return sampled_error(self.model, self.out, self.imatrix)


def compare(report, case, target):
    peer, peer_error = case.time_peer(), case.error()
    ours = case.time_ours(5)
    report.speed(case.name, ours, peer, at_least=target)
    report.memory(case.name, ours, peer, at_most=MEMORY_MB)
    report.cost(f"{case.name}: squared error", case.error(), peer_error, at_most=1)
    return ours, peer


def compare_headline(report, case):
    name, plain, target = case.name, case.preset in PLAIN, HEADLINE_TARGETS[case.preset]
    ours, peer = compare(report, case, target)
    report.speed(f"{name}, ours synced", case.time_ours(1, flags=()), peer)
    avx2 = case.time_ours(3, env={"TENSORPRESS_CPU": "avx2"})
    report.speed(f"{name}, ours with AVX2", avx2, peer, at_least=None if plain else target)
    report.beside_copy(name, ours, report.copy_of(case.model), at_most=TIMES_CP if plain else None)
    if not plain:
        two, one = ours if THREADS == 2 else case.time_ours(5, 2), case.time_ours(5, 1)
        report.speed(f"{name}, our two threads beside one", two, one, at_least=TWO_THREADS_TARGET)


def large_model(report):
    model, out = report.scratch / "large.gguf", report.scratch / "out.gguf"
    llama_gguf(model, **TEN_GIGABYTES, sparse=True)
    ours = best_of(1, command("quantize", model, out, "Q4_K_M", THREADS, "--no-sync"), outputs=[out])
    report.memory(f"Q4_K_M, {model.stat().st_size / 1e9:.0f} GB of zeros", ours, at_most=MEMORY_MB)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {' '.join(CASES)}; all by default")
    parser.add_argument("--size", choices=SIZES, help="use this model for every case")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {' '.join(unknown)}")
    with Report(f"Quantize an F16 GGUF, beside llama-quantize, on {THREADS} threads") as report:
        for case in options.cases or CASES:
            if case == "10GB":
                large_model(report)
            elif case in HEADLINE_TARGETS:
                compare_headline(report, Case(report.scratch, case, options.size or "1 GB"))
            else:
                size = options.size or SWEEP_SIZES.get(case, "242 MB")
                compare(report, Case(report.scratch, case, size), SWEEP_TARGET)


if __name__ == "__main__":
    main()
