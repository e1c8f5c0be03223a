"""KL divergence with covariances, beside llama-quantize with llama-imatrix's matrix, on unseen subjects.

Both sides calibrate on the same tokens, and keep the embedding and the output in Q8_0. The constants were
tuned on distilgpt2 and on other subjects. Giving a Q8_0 output feedback, as the `size` cases do, was decided
on gpt2. The first token's weight and --rescale were also tried on SmolLM2, with other text.
Run it by hand to choose cases: scripts/env main python bench/main/bench_rounding.py --help
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

from support import llamacpp, real, run, subjects
from support.bench import Report

MODELS = {"gpt2": real.GPT2, "SmolLM2": real.SMOLLM2}
# Of 512 tokens: five tokens for each input of the widest matrix.
CALIBRATION_CHUNKS = {"gpt2": 32, "SmolLM2": 16}
JUDGED = {"chunks": 6, "context": 256}
EMBEDDING = ["--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0"]
LAYERS_ONLY = ["--include-weights", "blk"]  # so that the Q8_0 has the same bytes on both sides

# gpt2 takes the K types, which SmolLM2's rows of 576 would not.
PRESETS = [
    *(f"gpt2:{preset}" for preset in ("Q2_K", "Q3_K_S", "Q3_K_M", "IQ4_XS", "Q4_K_M")),
    *(f"SmolLM2:{preset}" for preset in ("IQ4_NL", "Q4_0")),
]
CASES = [*PRESETS, "gpt2:Q3_K_S:own-text", "gpt2:Q3_K_M:size", "gpt2:Q4_K_M:size", "SmolLM2:Q4_0:rescale"]

# Shares of the other side's divergence.
MEAN_OF_PRESETS, ON_ANY_SUBJECT, MEAN_TARGETS = 0.70, 0.95, {"own-text": 0.75, "size": 0.55}


class Model:
    """A real model, and all that is made from it. What is in `folder` already is not made again."""

    def __init__(self, name: str, folder: Path, scratch: Path) -> None:
        self.name, self.folder, self.out = name, folder, scratch / "out.gguf"
        self.source = self.kept("gguf", lambda out: run("quantize", real.fetch(MODELS[name]), out, "F16"))

    def kept(self, ending: str, make: Callable[[Path], object]) -> Path:
        path = self.folder / f"{self.name}.{ending}"
        if not path.exists():
            unfinished = path.with_name(f"unfinished.{path.name}")
            make(unfinished)
            unfinished.rename(path)
        return path

    def broad_text(self) -> Path:
        return self.kept("broad.txt", lambda out: out.write_text(subjects.broad_text()))

    def statistics(self) -> Path:
        flags = ["--text", self.broad_text(), "--only-text", "--tokens", 512 * CALIBRATION_CHUNKS[self.name]]
        return self.kept("stats.gguf", lambda out: run("calibrate", self.source, out, *flags, timeout=3600))

    def own_statistics(self) -> Path:
        return self.kept("own.stats.gguf", lambda out: run("calibrate", self.source, out, timeout=3600))

    def imatrix(self) -> Path:
        extent = {"chunks": CALIBRATION_CHUNKS[self.name], "text": self.broad_text()}
        return self.kept("imatrix.gguf", lambda out: llamacpp.imatrix(self.source, out, **extent))

    def logits(self, subject: str, text: str) -> Path:
        file = self.kept(f"{subject}.txt", lambda out: out.write_text(text))
        return self.kept(
            f"{subject}.logits", lambda out: llamacpp.save_logits(self.source, out, text=file, **JUDGED)
        )

    def judge(self) -> dict:
        """The size of the last output, and its divergence on each subject."""
        baselines = {subject: self.logits(subject, text) for subject, text in subjects.held_out().items()}
        found = {
            subject: llamacpp.kl_divergence(self.out, logits).value for subject, logits in baselines.items()
        }
        return {"bytes": self.out.stat().st_size, "kl": found}

    def ours(self, *arguments: object) -> dict:
        run("quantize", self.source, self.out, *arguments, *EMBEDDING, "--no-sync")
        return self.judge()

    def peer(self, preset: str) -> dict:
        def measure(out: Path) -> None:
            llamacpp.quantize(self.source, self.out, preset, "--imatrix", self.imatrix(), *EMBEDDING)
            out.write_text(json.dumps(self.judge()))

        return json.loads(self.kept(f"{preset}.peer.json", measure).read_text())


def both_sides(model: Model, preset: str, kind: str) -> tuple[dict, dict]:
    if kind == "own-text":  # beside our own file without any calibration
        return model.ours(preset, *LAYERS_ONLY, "--imatrix", model.own_statistics()), model.ours(preset)
    peer = model.peer(preset)
    goal = ["--target-size", peer["bytes"]] if kind == "size" else [preset, *LAYERS_ONLY]
    goal += ["--rescale"] * (kind == "rescale")
    ours = model.ours(*goal, "--imatrix", model.statistics())
    assert ours["bytes"] <= peer["bytes"] + (0 if kind == "size" else 256), (
        "only the names in the headers may differ"
    )
    return ours, peer


def compare(report: Report, folder: Path, case: str) -> float:
    """Returns the geometric mean of our share over the subjects."""
    name, preset, kind = f"{case}:".split(":")[:3]
    ours, other = (side["kl"] for side in both_sides(Model(name, folder, report.scratch), preset, kind))
    for subject in ours:
        report.cost(f"{case}, {subject}", ours[subject], other[subject], at_most=ON_ANY_SUBJECT)
    means = geometric_mean(ours.values()), geometric_mean(other.values())
    report.cost(f"{case}, geometric mean", *means, at_most=MEAN_TARGETS.get(kind))
    return means[0] / means[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="MODEL:PRESET[:own-text|:size|:rescale]", default=CASES)
    parser.add_argument(
        "--keep", type=Path, help="a folder for the statistics, the logits and the peer's results"
    )
    options = parser.parse_args()
    with Report("KL divergence with covariances, beside llama-quantize with an importance matrix") as report:
        folder = options.keep or report.scratch
        folder.mkdir(parents=True, exist_ok=True)
        shares = {case: compare(report, folder, case) for case in options.cases}
        if set(PRESETS) <= set(shares):
            mean = geometric_mean(shares[case] for case in PRESETS)
            report.row(
                "All presets", "", "", f"{mean:.3f} of peer", f"≤ {MEAN_OF_PRESETS}", mean <= MEAN_OF_PRESETS
            )


if __name__ == "__main__":
    main()
