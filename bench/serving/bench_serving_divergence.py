"""KL divergence of W4A16 on held-out text, beside llm-compressor's GPTQ with the same calibration text."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import real, run
from support.bench import Report
from support.program import ROOT, run_tool
from support.serving_folder import decode, quantize

CHUNK = 512
READ_TEXTS = "import json, support.subjects as s; print(json.dumps([s.broad_text(), s.held_out()]))"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tokens", type=int, default=4096, help="to calibrate on")
parser.add_argument(
    "--chunks", type=int, default=1, help=f"of {CHUNK} tokens from each held-out text, up to 3"
)
parser.add_argument("--keep", type=Path, help="a folder for the text, the statistics and the peer's weights")
arguments = parser.parse_args()

folder = real.fetch(real.SMOLLM2)
tokenizer = AutoTokenizer.from_pretrained(folder)
broad, held_out = json.loads(run_tool([ROOT / "scripts/env", "main", "python", "-c", READ_TEXTS]).stdout)
model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
batches = {
    subject: torch.tensor(tokenizer(text)["input_ids"][: arguments.chunks * CHUNK]).view(-1, CHUNK)
    for subject, text in held_out.items()
}


@torch.no_grad()
def log_probabilities(subject: str) -> torch.Tensor:
    return model(batches[subject]).logits.log_softmax(-1)


exact = {subject: log_probabilities(subject) for subject in batches}


def divergences(weights: dict[str, np.ndarray] | dict[str, torch.Tensor]) -> dict[str, float]:
    assert len(weights) == 7 * model.config.num_hidden_layers
    model.load_state_dict({name: torch.as_tensor(array) for name, array in weights.items()}, strict=False)
    found = {
        name: (p.exp() * (p - log_probabilities(name))).sum(-1).mean().item() for name, p in exact.items()
    }
    return found | {"all": float(np.mean(list(found.values())))}


with Report(f"W4A16 of SmolLM2-135M, calibrated on {arguments.tokens} tokens, beside GPTQ") as report:
    keep = arguments.keep or report.scratch
    text, statistics, peer = keep / "calibration.txt", keep / "statistics.gguf", keep / "peer.safetensors"
    if not text.exists():
        starts = tokenizer(broad, return_offsets_mapping=True)["offset_mapping"]
        text.write_text(broad[: starts[arguments.tokens + 8][0]])
    if not statistics.exists():
        run("calibrate", folder, statistics, "--text", text, "--only-text", "--tokens", arguments.tokens)
    if not peer.exists():
        script = Path(__file__).with_name("serving_peer.py")
        run_tool([sys.executable, script, "gptq", folder, peer, text], timeout=3600)
    out = report.scratch / "ours"
    quantize(folder, out, "compressed-tensors", "W4A16", "--group-size", 64, "--imatrix", statistics)
    ours, theirs = divergences(decode(out)), divergences(load_file(peer))
    for subject, divergence in ours.items():
        report.cost(f"KL divergence, {subject}", divergence, theirs[subject], at_most=1)
