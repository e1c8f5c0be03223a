"""IQ1 to IQ3: our whole process, beside llama-quantize less the time that it takes on a tiny model.

Run it by hand to choose presets: scripts/env main python bench/main/bench_quantize_grids.py IQ2_M IQ3_S
"""

import sys
from statistics import geometric_mean

from bench_quantize import MEMORY_MB, Case, sampled_error

from support.bench import Report

PRESETS = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "IQ3_XXS", "IQ3_XS", "IQ3_S", "IQ3_M"]

# How many times as fast as llama-quantize: each preset, and their geometric mean.
EACH_TARGET, MEAN_TARGET = 10, 20


def errors(case: Case) -> list[float]:
    return [sampled_error(case.model, case.out, imatrix) for imatrix in (case.imatrix, None)]


def compare(report: Report, preset: str) -> float:
    set_up = Case(report.scratch, f"{preset}+imatrix", "tiny").time_peer()
    case = Case(report.scratch, f"{preset}+imatrix", "63 MB")
    whole, peer_errors = case.time_peer(), errors(case)
    peer, ours = whole._replace(seconds=whole.seconds - set_up.seconds), case.time_ours(3)
    report.speed(f"{preset}, less {set_up.seconds:.1f} s of set-up", ours, peer, at_least=EACH_TARGET)
    report.memory(preset, ours, peer, at_most=MEMORY_MB)
    for kind, *pair in zip(("weighted", "plain"), errors(case), peer_errors):
        report.cost(f"{preset}: {kind} squared error", *pair, at_most=1)
    report.speed(f"{preset}, ours with AVX2", case.time_ours(1, env={"TENSORPRESS_CPU": "avx2"}), peer)
    return peer.seconds / ours.seconds


def main() -> None:
    with Report("Quantize 63 MB to IQ1 to IQ3, beside llama-quantize") as report:
        mean = geometric_mean(compare(report, preset) for preset in sys.argv[1:] or PRESETS)
        report.row("Geometric mean", "", "", f"{mean:.1f}x as fast", f"≥ {MEAN_TARGET}x", mean >= MEAN_TARGET)


if __name__ == "__main__":
    main()
