"""`calibrate` beside llama-imatrix and `evaluate` beside llama-perplexity, on the same text and engine.

Run it by hand to choose the size: scripts/env main python bench/main/bench_calibrate.py --help
"""

import argparse
import os
from pathlib import Path

from support import command, real, run
from support.bench import Report, best_of
from support.measure import Usage
from support.tiny_language import peak_of_family

CHUNK = 512
THREADS = os.cpu_count()
CANDIDATES = ("Q4_0", "Q4_K_M", "Q8_0")


def excerpt(text: Path, folder: Path, chunks: int) -> Path:
    """Little more than is used, since llama.cpp's programs tokenize all that they are given."""
    (folder / text.name).write_text(text.read_text()[: 6 * CHUNK * chunks])
    return folder / text.name


def peer(tool: str, model: Path, *flags: object) -> Usage:
    return best_of(1, [f"llama-{tool}", "-m", model, "-c", CHUNK, "-t", THREADS, *flags], warm=[model])


def memory_row(report: Report, case: str, megabytes: int, *job: object) -> None:
    peak = peak_of_family(*job, "--memory", f"{megabytes}MB") / 1e6
    report.row(f"{case}: peak memory", f"{peak:.0f} MB", target=f"≤ {megabytes} MB", met=peak <= megabytes)


def calibrate(report: Report, model: Path, chunks: int, megabytes: int) -> None:
    text, out = excerpt(real.calibration_text(), report.scratch, chunks), report.scratch / "out.gguf"
    theirs = peer("imatrix", model, "-f", text, "--chunks", chunks, "--no-ppl", "-o", out)
    job = "calibrate", model, out, "--text", text, "--only-text", "--no-sync"
    for case, flags, limit in (("calibrate --diagonal", ["--diagonal"], 1.1), ("calibrate", [], 2)):
        ours = best_of(1, command(*job, "--tokens", CHUNK * chunks, *flags), outputs=[out])
        report.cost(f"{case}: time", ours.seconds, theirs.seconds, at_most=limit, unit="s")
    memory_row(report, "calibrate --memory", megabytes, *job, "--tokens", 2 * CHUNK)


def evaluate(report: Report, model: Path, chunks: int, megabytes: int) -> None:
    text, logits = excerpt(real.evaluation_text(), report.scratch, chunks), report.scratch / "logits"
    run("quantize", model, report.scratch / "candidates", ",".join(CANDIDATES), "--no-sync")
    candidates = sorted((report.scratch / "candidates").iterdir())
    runs = [peer("perplexity", model, "-f", text, "--chunks", chunks, "--kl-divergence-base", logits)]
    runs += [
        peer("perplexity", each, "--kl-divergence-base", logits, "--kl-divergence") for each in candidates
    ]
    job = "--text", text, "--tokens", CHUNK * chunks
    ours = best_of(1, command("evaluate", model, *candidates, *job))
    report.cost(
        "evaluate, 3 candidates: time", ours.seconds, sum(each.seconds for each in runs), at_most=1, unit="s"
    )
    memory_row(report, "evaluate --memory", megabytes, "evaluate", model, candidates[0], *job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=real.SMOLLM2)
    parser.add_argument("--chunks", type=int, default=8, help="to calibrate on; half as many are evaluated")
    parser.add_argument(
        "--megabytes", type=int, default=500 + 15 * THREADS, help="for --memory; evaluate gets 90 more"
    )
    arguments = parser.parse_args()
    with Report(f"Running {arguments.model} in llama.cpp") as report:
        model = report.scratch / "model.gguf"
        run("quantize", real.fetch(arguments.model), model, "F16", "--no-sync")
        calibrate(report, model, arguments.chunks, arguments.megabytes)
        evaluate(report, model, max(2, arguments.chunks // 2), arguments.megabytes + 90)


if __name__ == "__main__":
    main()
