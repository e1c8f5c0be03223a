"""The time and memory of rounding with covariances, beside llama-quantize with their diagonals.

The covariances are made up: the time does not depend on their values. Run it by hand to choose cases:
scripts/env main python bench/main/bench_rounding_speed.py --help
"""

import argparse
import math
import os
from pathlib import Path

from support import command, gguf_file, statistics_file
from support.bench import Report, best_of
from support.measure import Usage
from support.synthetic import ONE_GIGABYTE, llama_gguf

THREADS = os.cpu_count()
TIMES_PEER, MEMORY_MB = 2, 256

LAYER_OF_8B = {"layers": 1, "width": 4096, "hidden": 14336, "heads": 32, "kv_heads": 8, "vocabulary": 288}
LAYERS_OF_8B, OUTPUT_OF_8B, MEMORY_MB_OF_8B = 32, (128256, 4096), 1100


def product_work(shape: tuple[int, ...]) -> float:
    return math.prod(shape) * shape[-1] / 2


def time_ours(report: Report, model: Path, preset: str, statistics: Path, memory_mb: int) -> Usage:
    out = report.scratch / "out.gguf"
    flags = ["--imatrix", statistics, "--memory", f"{memory_mb}MB", "--no-sync"]
    return best_of(
        1, command("quantize", model, out, preset, THREADS, *flags), [out], warm=[model, statistics]
    )


def beside_peer(report: Report, presets: list[str], layers: int) -> None:
    model = llama_gguf(report.scratch / "model.gguf", **ONE_GIGABYTE | {"layers": layers})
    covariances, out = statistics_file.covariances_for(model), report.scratch / "out.gguf"
    statistics = statistics_file.write(report.scratch / "statistics.gguf", covariances)
    diagonals = statistics_file.write(report.scratch / "diagonals.gguf", covariances, diagonal=covariances)
    for preset in presets:
        case = f"{preset}, {model.stat().st_size / 1e9:.1f} GB"
        ours = time_ours(report, model, preset, statistics, MEMORY_MB)
        peer = best_of(
            1, ["llama-quantize", "--imatrix", diagonals, model, out, preset, THREADS], [out], warm=[model]
        )
        report.cost(f"{case}: time", ours.seconds, peer.seconds, at_most=TIMES_PEER, unit="s")
        report.cost(f"{case}: CPU time", ours.cpu_seconds, peer.cpu_seconds, at_most=TIMES_PEER, unit="s")
        report.memory(case, ours, peer, at_most=MEMORY_MB)


def layer_of_8b(report: Report) -> None:
    """Counts only the multiply-adds of the factors and the products, but the time of the whole job."""
    model = llama_gguf(report.scratch / "model.gguf", **LAYER_OF_8B)
    covariances = statistics_file.covariances_for(model)
    statistics = statistics_file.write(report.scratch / "statistics.gguf", covariances)
    tensors = gguf_file.read(model).tensors
    work = sum(product_work(tensors[name].shape) for name in covariances)
    work += sum(tensors[name].shape[-1] ** 3 / 6 for name in set(map(statistics_file.owner_of, covariances)))
    ours = time_ours(report, model, "Q4_K_S", statistics, MEMORY_MB_OF_8B)
    layers = LAYERS_OF_8B + product_work(OUTPUT_OF_8B) / work
    report.row("Q4_K_S, a layer of 8B: time", f"{ours.seconds:.1f} s")
    report.row("  multiply-adds a second, on each core", f"{work / ours.cpu_seconds / 1e9:.1f} G")
    report.row("  so all of an 8B model", f"{layers * ours.cpu_seconds / 60:.0f} minutes of one core")
    report.memory("Q4_K_S, a layer of 8B", ours, at_most=MEMORY_MB_OF_8B)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="PRESET|8B", default=["Q4_K_M", "Q4_0", "8B"])
    parser.add_argument(
        "--layers", type=int, default=ONE_GIGABYTE["layers"], help="of the model for the presets"
    )
    options = parser.parse_args()
    with Report(f"Rounding with covariances, beside llama-quantize, on {THREADS} threads") as report:
        if presets := [case for case in options.cases if case != "8B"]:
            beside_peer(report, presets, options.layers)
        if "8B" in options.cases:
            layer_of_8b(report)


if __name__ == "__main__":
    main()
