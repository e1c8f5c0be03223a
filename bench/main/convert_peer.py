"""TeleChat 52B to MindSpore the usual way: convert_peer.py FOLDER OUT.ckpt MP."""

import sys
from pathlib import Path

import mindspore
import torch

LAYER = {
    "ln_1.weight": ("attention_norm.weight", 0),
    "ln_2.weight": ("ffn_norm.weight", 0),
    "attn.c_attn.weight": ("attention.w_qkv.weight", 3),
    "attn.c_proj.weight": ("attention.wo.weight", 1),
    "mlp.c_fc.weight": ("feed_forward.w_gate_hidden.weight", 2),
    "mlp.c_proj.weight": ("feed_forward.w2.weight", 1),
}
OTHER = {
    "transformer.wte.weight": "model.tok_embeddings.embedding_weight",
    "transformer.ln_f.weight": "model.norm_out.weight",
    "lm_head.weight": "lm_head.weight",
}


def convert(name, tensor, mp):
    if name in OTHER:
        return OTHER[name], tensor
    _, _, layer, rest = name.split(".", 3)
    target, parts = LAYER[rest]
    if parts:
        tensor = tensor.view(len(tensor), parts, mp, -1).permute(2, 1, 3, 0).reshape(-1, len(tensor))
    return f"model.layers.{layer}.{target}", tensor


def main(folder, out, mp):
    entries = []
    for shard in sorted(Path(folder).glob("pytorch_model*.bin")):
        for name, tensor in torch.load(shard, weights_only=True).items():
            target, value = convert(name, tensor, int(mp))
            entries.append({"name": target, "data": mindspore.Tensor(value.float().contiguous().numpy())})
    mindspore.save_checkpoint(entries, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
