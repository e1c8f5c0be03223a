"""KL divergence of gpt2 in IQ1 to IQ3 beside llama-quantize: with the same matrix, and with covariances.

The method and the subjects are those of bench_rounding.py, but the grids' first guesses of a scale were
fitted on rows of gpt2. Each preset takes a minute, so only four run by default.
To choose: scripts/env main python bench/main/bench_grid_divergence.py IQ1_M IQ3_S
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

from bench_rounding import Model

from support.bench import Report

PRESETS = ["IQ1_S", "IQ2_XXS", "IQ2_M", "IQ3_XXS"]

# Shares of the peer's divergence: for each preset with the same matrix, and in the mean with covariances.
SAME_MATRIX, WITH_COVARIANCES = 1, 0.75


def mean_divergence(result: dict) -> float:
    return geometric_mean(result["kl"].values())


def compare(report: Report, model: Model, preset: str) -> float:
    """Returns our share with covariances."""
    peer = mean_divergence(model.peer(preset))
    alike, fed_back = (
        mean_divergence(model.ours(preset, "--imatrix", file))
        for file in (model.imatrix(), model.statistics())
    )
    report.cost(f"{preset}, the same matrix", alike, peer, at_most=SAME_MATRIX)
    report.cost(f"{preset}, covariances", fed_back, peer)
    return fed_back / peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("presets", nargs="*", metavar="PRESET", default=PRESETS)
    parser.add_argument("--keep", type=Path, help="a folder, which bench_rounding.py may share")
    options = parser.parse_args()
    with Report("KL divergence of gpt2 in IQ1 to IQ3, beside llama-quantize") as report:
        folder = options.keep or report.scratch
        folder.mkdir(parents=True, exist_ok=True)
        model = Model("gpt2", folder, report.scratch)
        mean = geometric_mean(compare(report, model, preset) for preset in options.presets)
        met = mean <= WITH_COVARIANCES
        report.row("All, covariances", "", "", f"{mean:.3f} of peer", f"≤ {WITH_COVARIANCES}", met)


if __name__ == "__main__":
    main()
