"""Quantizing for servers without data, beside llm-compressor and mlx-lm."""

import argparse
import sys
from pathlib import Path

from support import command, hf_folder, real, safetensors_file
from support.bench import Report, best_of
from support.measure import remove
from support.synthetic import weights

PEER = Path(__file__).with_name("serving_peer.py")
# mlx needs the newer libstdc++ that numpy brings in.
MLX = "import sys, numpy, mlx_lm; mlx_lm.convert(sys.argv[1], sys.argv[2], quantize=True, q_bits=4)"
# Ours, and llm-compressor's name for the same numbers.
CASES = [
    ("compressed-tensors", "FP8_DYNAMIC", "FP8_DYNAMIC"),
    ("compressed-tensors", "W4A16", "W4A16"),
    ("compressed-tensors", "NVFP4A16", "NVFP4A16"),
    ("gptq", "W4A16", "W4A16"),
    ("awq", "W4A16", "W4A16_ASYM"),
    ("mlx", "W4A16", None),
]
WIDTH, FF = 4096, 14336

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--layers", type=int, default=23, help="of 436 MB each, for the test of memory")
layers = parser.parse_args().layers


def write_large(folder: Path) -> Path:
    """Blocks of an 8B model, a file each."""
    block = {
        "self_attn.q_proj": (WIDTH, WIDTH), "self_attn.o_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (WIDTH // 4, WIDTH), "self_attn.v_proj": (WIDTH // 4, WIDTH),
        "mlp.gate_proj": (FF, WIDTH), "mlp.up_proj": (FF, WIDTH), "mlp.down_proj": (WIDTH, FF),
    }  # fmt: skip
    arrays = {name: weights(name, shape) for name, shape in block.items()}
    tensors = {
        f"model.layers.{i}.{name}.weight": array for i in range(layers) for name, array in arrays.items()
    }
    hf_folder.write_json(folder / "config.json", {"model_type": "llama"})
    return safetensors_file.write_shards(folder, tensors, layers)


with Report("Quantize for servers: SmolLM2-135M beside the peers, then a large model") as report:
    model, out = real.fetch(real.SMOLLM2), report.scratch / "out"
    peers = {}
    for layout, scheme, theirs in CASES:
        ours = best_of(
            3, command("quantize", model, out, scheme, "--to", layout, "--no-sync"), [out], [model]
        )
        words = (
            [PEER, "round", model, out, theirs, 64 * theirs.startswith("W4")]
            if theirs
            else ["-c", MLX, model, out]
        )
        if theirs not in peers:
            peers[theirs] = best_of(1, [sys.executable, *words], [out], [model])
        report.speed(f"{layout} {scheme}", ours, peers[theirs], at_least=15 if theirs else 5)
        modules = "llmcompressor" if theirs else "numpy, mlx_lm"
        report.speed_without_imports(f"{layout} {scheme}", ours, peers[theirs], modules)
        report.memory(f"{layout} {scheme}", ours, peers[theirs], at_most=256)
    model = write_large(report.scratch / "large")
    for layout, scheme in ("compressed-tensors", "FP8_BLOCK"), ("awq", "W4A16"), ("mlx", "W4A16"):
        ours = best_of(1, command("quantize", model, out, scheme, "--to", layout, "--no-sync"), [out])
        case = f"{layout} {scheme}, {0.436 * layers:.1f} GB"
        report.row(f"{case}: time", f"{ours.seconds:.1f} s")
        report.memory(case, ours, at_most=256)
        remove(out)
