"""What each type costs in size and in KL divergence, with and without calibration: docs/choosing.md."""

import argparse
import json
from pathlib import Path

from bench_rounding import Model

from support import real, run, subjects
from support.bench import Report

GGUF_TYPES = ["Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "IQ4_XS", "Q3_K_M", "IQ3_XXS", "IQ2_M"]
NEED_STATISTICS = {"IQ3_XXS", "IQ2_M"}
# Each is a layout, a scheme, and whether to show it calibrated too.
SCHEMES = [
    ("compressed-tensors", "W8A16", False),
    ("compressed-tensors", "FP8_DYNAMIC", False),
    ("compressed-tensors", "NVFP4A16", True),
    ("gptq", "W4A16", True),
    ("mlx", "W4A16", True),
]


def gguf_files(model: Model, folder: Path) -> dict[str, Path]:
    files = {}
    for kind in GGUF_TYPES:
        for calibrated in (False, True)[kind in NEED_STATISTICS :]:
            out = files[f"gpt2 {kind}{', calibrated' * calibrated}"] = folder / f"{kind}-{calibrated}.gguf"
            run("quantize", model.source, out, kind, *(["--imatrix", model.statistics()] * calibrated))
    return files


def serving_folders(model: Model, folder: Path) -> dict[str, Path]:
    folders = {}
    for layout, scheme, calibrates in SCHEMES:
        for calibrated in (False, True)[: 1 + calibrates]:
            name = f"SmolLM2 {layout} {scheme}{', calibrated' * calibrated}"
            out = folders[name] = folder / f"{layout}-{scheme}-{calibrated}"
            flags = ["--to", layout, *(["--imatrix", model.statistics()] * calibrated)]
            run("quantize", real.fetch(real.SMOLLM2), out, scheme, *flags)
    return folders


def evaluate(report: Report, model: Model, candidates: dict[str, Path], texts: Path) -> None:
    flags = ["--text", texts, "--tokens", 512 * len(list(texts.iterdir())), "--json"]
    result = json.loads(run("evaluate", model.source, *candidates.values(), *flags, timeout=3600).stdout)
    for (name, path), found in zip(candidates.items(), result["candidates"], strict=True):
        size = sum(file.stat().st_size for file in ([path] if path.is_file() else path.glob("*.safetensors")))
        share = size / result["original"]["bytes"]
        figures = f"KL {found['kl']:.4f} ± {found['kl_error']:.4f}, top-1 {found['top1']:.1%}"
        report.row(name, f"{share:.2f} of the size, {figures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the statistics, as in bench_rounding.py")
    options = parser.parse_args()
    with Report("Types, on subjects that the calibration did not have") as report:
        texts = report.scratch / "texts"
        texts.mkdir()
        for subject, text in subjects.held_out().items():
            (texts / f"{subject}.txt").write_text(text)
        for name, make in (("gpt2", gguf_files), ("SmolLM2", serving_folders)):
            model = Model(name, options.keep or report.scratch, report.scratch)
            evaluate(report, model, make(model, report.scratch), texts)


if __name__ == "__main__":
    main()
