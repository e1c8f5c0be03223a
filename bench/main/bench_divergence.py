"""KL divergence of real models from their F16 form: quantized by tensorpress, and by llama-quantize.

Run it by hand to choose cases: scripts/env main python bench/main/bench_divergence.py gpt2:Q3_K_L+imatrix
"""

import functools
import sys

from support import llamacpp, real, run
from support.bench import Report

MODELS = {"gpt2": real.GPT2, "SmolLM2": real.SMOLLM2}

# gpt2 takes the K types. SmolLM2's rows of 576 fall back to Q4_0, Q5_0, Q5_1 and IQ4_NL.
CASES = [
    *(
        f"gpt2:{preset}{suffix}"
        for preset in ("Q4_K_M", "Q2_K", "Q3_K_S", "Q5_K_M", "Q6_K", "IQ4_XS")
        for suffix in ("", "+imatrix")
    ),
    "gpt2:Q3_K_M",
    "SmolLM2:Q4_K_M",
    "SmolLM2:IQ4_NL",
    "SmolLM2:Q3_K_S+imatrix",
    "SmolLM2:Q4_K_M+imatrix",
    "SmolLM2:Q5_K_M+imatrix",
]


@functools.cache
def prepare(scratch, name):
    """The F16 model, its importance matrix, and its logits on another text."""
    model = scratch / f"{name}.gguf"
    run("quantize", real.fetch(MODELS[name]), model, "F16", "--no-sync")
    imatrix = llamacpp.imatrix(model, scratch / f"{name}.imatrix.gguf", chunks=8, context=256)
    return model, imatrix, llamacpp.save_logits(model, scratch / f"{name}.logits", chunks=8, context=128)


def our_quantize(source, out, preset, *flags):
    run("quantize", *flags, source, out, preset, "--no-sync")
    return out


def divergence(scratch, case, quantize):
    name, _, choice = case.partition(":")
    preset, _, weighted = choice.partition("+")
    model, imatrix, logits = prepare(scratch, name)
    out = quantize(model, scratch / "out.gguf", preset, *(["--imatrix", imatrix] if weighted else []))
    return llamacpp.kl_divergence(out, logits)


def main():
    with Report("KL divergence from the F16 model, beside llama-quantize") as report:
        for case in sys.argv[1:] or CASES:
            ours, peer = (divergence(report.scratch, case, way) for way in (our_quantize, llamacpp.quantize))
            cells = (f"{estimate.value:.5f} ± {estimate.uncertainty:.5f}" for estimate in (ours, peer))
            limit = peer.value + peer.uncertainty
            share = f"{ours.value / peer.value:.3f} of peer"
            report.row(case, *cells, share, f"≤ {limit:.5f}", ours.value <= limit)


if __name__ == "__main__":
    main()
