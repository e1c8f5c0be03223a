"""Merging an adapter of rank 64 on every matrix, beside the same job without it."""

from support import command, hf_folder, safetensors_file
from support.bench import Report, best_of
from support.lora import write_adapter
from support.synthetic import weights

WIDTH, FF, LAYERS, VOCABULARY = 2048, 5632, 8, 32000


def write_base(folder):
    """The shapes of the 1 GB benchmark model."""
    layer = {
        "input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH), "self_attn.o_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (WIDTH // 8, WIDTH), "self_attn.v_proj": (WIDTH // 8, WIDTH),
        "mlp.gate_proj": (FF, WIDTH), "mlp.up_proj": (FF, WIDTH), "mlp.down_proj": (WIDTH, FF),
    }  # fmt: skip
    shapes = {
        "model.embed_tokens": (VOCABULARY, WIDTH),
        "model.norm": (WIDTH,),
        "lm_head": (VOCABULARY, WIDTH),
    }
    shapes |= {f"model.layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    shapes = {f"{name}.weight": shape for name, shape in shapes.items()}
    hf_folder.write_llama(folder, eos_token_id=4)
    hf_folder.write_tokenizer(folder)
    hf_folder.edit_json(
        folder / "config.json", vocab_size=VOCABULARY, hidden_size=WIDTH, intermediate_size=FF,
        num_hidden_layers=LAYERS, num_attention_heads=32, num_key_value_heads=4,
    )  # fmt: skip
    safetensors_file.write(
        folder / "model.safetensors", {name: weights(name, shape) for name, shape in shapes.items()}
    )
    return shapes


with Report("A LoRA adapter of rank 64 on 1 GB; the peer is the same job without it") as report:
    base, adapter = report.scratch / "base", report.scratch / "adapter"
    write_adapter(adapter, write_base(base), rank=64, lora_alpha=1)
    for verb, name, *words in ("quantize", "m.gguf", "Q4_K_M"), ("convert", "m.safetensors"):
        out = report.scratch / name
        job = command(verb, base, out, *words)
        plain, merged = (best_of(5, job + flags, outputs=[out]) for flags in ([], ["--lora", str(adapter)]))
        report.cost(f"{verb}: time", merged.seconds, plain.seconds, at_most=2, unit="s")
        report.memory(verb, merged, plain, at_most=256)
