"""convert beside torch with MindSpore, and beside cp."""

import filecmp
import sys
from pathlib import Path

import torch

from support import command
from support.bench import Report, best_of
from support.measure import remove

PEER = Path(__file__).with_name("convert_peer.py")


def weights(*shape):
    """Random bfloat16 values, from a short period so that making gigabytes is quick."""
    count = torch.Size(shape).numel()
    return torch.randn(1_000_003).bfloat16().repeat(count // 1_000_003 + 1)[:count].clone().view(shape)


def write_52b_layout(folder, hidden=4096, feed_forward=10912, vocabulary=24576, layers=4):
    folder.mkdir()
    outer = {"transformer.wte.weight": (vocabulary, hidden), "lm_head.weight": (vocabulary, hidden)}
    layer = {
        "ln_1": (hidden,),
        "ln_2": (hidden,),
        "attn.c_attn": (hidden, 3 * hidden),
        "attn.c_proj": (hidden, hidden),
        "mlp.c_fc": (hidden, 2 * feed_forward),
        "mlp.c_proj": (feed_forward, hidden),
    }
    shards = [outer | {"transformer.ln_f.weight": (hidden,)}]
    shards += [
        {f"transformer.h.{i}.{name}.weight": shape for name, shape in layer.items()} for i in range(layers)
    ]
    for number, shapes in enumerate(shards, 1):
        path = folder / f"pytorch_model-{number:05}-of-{len(shards):05}.bin"
        torch.save({name: weights(*shape) for name, shape in shapes.items()}, path)
    return folder


def telechat(folder, out, *options):
    return command(
        "convert", "--torch_path", folder, "--mindspore_path", out, "--mp", 4, "--no-sync", *options
    )


def against_python(report, folder):
    ours_out, peer_out = report.scratch / "ours.ckpt", report.scratch / "peer.ckpt"
    ours = best_of(3, telechat(folder, ours_out), outputs=[ours_out], warm=[folder])
    peer = best_of(1, [sys.executable, PEER, folder, peer_out, 4], outputs=[peer_out], warm=[folder])
    report.speed("TeleChat 52B layout, 2 GB to 4 GB", ours, peer, at_least=4)
    report.memory("TeleChat 52B layout", ours, peer, at_most=256)
    report.row("The two files", "", "", "", "identical", filecmp.cmp(ours_out, peer_out, shallow=False))
    remove(peer_out)
    report.beside_copy("TeleChat 52B layout (cp of the output)", ours, report.copy_of(ours_out, runs=2))
    remove(ours_out)


def against_cp(report, folder):
    recipe, out = report.scratch / "rename.json", report.scratch / "renamed"
    recipe.write_text('{"rules": [{"a": "{name:*}", "b": "model.{name:*}"}]}')
    peer = best_of(3, ["cp", "-r", "--reflink=never", folder, out], outputs=[out], warm=[folder])
    for target in ("safetensors", "mindspore", "torch"):
        argv = command("convert", folder, out, "--to", target, "--recipe", recipe, "--no-sync")
        ours = best_of(3, argv, outputs=[out], warm=[folder])
        report.cost(f"Rename only, to {target}, beside cp", ours.seconds, peer.seconds, at_most=1.5, unit="s")
    remove(out)


def memory_at_full_size(report, folder):
    wide = report.scratch / "wide.ckpt"
    report.memory("To an 8 GB file", best_of(1, telechat(folder, wide, "--dtype", "f64")), at_most=256)
    remove(folder)
    narrow = report.scratch / "narrow.pt"
    report.memory(
        "From an 8 GB file",
        best_of(1, command("convert", wide, narrow, "--dtype", "bf16", "--no-sync")),
        at_most=256,
    )
    remove(wide)
    folder.mkdir()
    torch.save({"transformer.h.0.mlp.c_fc.weight": weights(8192, 43648)}, folder / "pytorch_model.bin")
    report.memory("One transposed 8192 x 43648 tensor", best_of(1, telechat(folder, wide)), at_most=256)


with Report("convert") as table:
    shard_folder = write_52b_layout(table.scratch / "telechat")
    against_python(table, shard_folder)
    against_cp(table, shard_folder)
    memory_at_full_size(table, shard_folder)
