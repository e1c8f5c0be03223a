"""--target-size beside llama-quantize's presets: KL divergence at no more size, on real models.

Both sides get the same F16 file and importance matrix, and are judged on text that the matrix never saw.
"""

from support import llamacpp, real, run
from support.bench import Report

MODELS = {"gpt2": real.GPT2, "SmolLM2": real.SMOLLM2}
PRESETS = ["Q4_K_M", "Q3_K_M"]
CALIBRATION_CHUNKS, EVALUATION_CHUNKS, CONTEXT = 8, 12, 256
AT_MOST = 0.9  # of the peer's divergence


def compare(report, case, model, preset, imatrix, logits):
    theirs = llamacpp.quantize(model, report.scratch / "theirs.gguf", preset, "--imatrix", imatrix)
    ours, limit = report.scratch / "ours.gguf", theirs.stat().st_size
    run("quantize", model, ours, "--target-size", limit, "--imatrix", imatrix, "--no-sync")
    report.cost(f"{case}: size", ours.stat().st_size, limit, at_most=1, unit="bytes")

    estimates = [llamacpp.kl_divergence(path, logits) for path in (ours, theirs)]
    ratio = estimates[0].value / estimates[1].value
    cells = (f"{value:.4f} ± {uncertainty:.4f}" for value, uncertainty in estimates)
    report.row(f"{case}: KL divergence", *cells, f"{ratio:.3f} of peer", f"≤ {AT_MOST}", ratio <= AT_MOST)


def main():
    with Report("--target-size at the size of llama-quantize's presets") as report:
        model, imatrix, logits = (report.scratch / name for name in ("f16.gguf", "imatrix.gguf", "logits"))
        for name, repository in MODELS.items():
            run("quantize", real.fetch(repository), model, "F16", "--no-sync")
            llamacpp.imatrix(model, imatrix, chunks=CALIBRATION_CHUNKS, context=CONTEXT)
            llamacpp.save_logits(model, logits, chunks=EVALUATION_CHUNKS, context=CONTEXT)
            for preset in PRESETS:
                compare(report, f"{name}, {preset}", model, preset, imatrix, logits)


if __name__ == "__main__":
    main()
