"""A tiny Mistral 3 with a vision tower, made with numpy alone."""

import json

import numpy as np

from .hf_folder import WIDTH, write_json, write_llama, write_tokenizer, write_weights

TOWER = {
    "model_type": "pixtral", "hidden_size": 64, "intermediate_size": 40, "num_hidden_layers": 1,
    "num_attention_heads": 2, "patch_size": 2,
}  # fmt: skip
LAYER = "vision_tower.transformer.layers.0"
SHAPES = {
    "vision_tower.patch_conv": (64, 3, 2, 2), "vision_tower.ln_pre": (64,),
    f"{LAYER}.attention_norm": (64,), f"{LAYER}.ffn_norm": (64,),
    **{f"{LAYER}.attention.{name}_proj": (64, 64) for name in "qkvo"},
    f"{LAYER}.feed_forward.gate_proj": (40, 64), f"{LAYER}.feed_forward.up_proj": (40, 64),
    f"{LAYER}.feed_forward.down_proj": (64, 40),
    "multi_modal_projector.norm": (64,), "multi_modal_projector.patch_merger.merging_layer": (64, 256),
    "multi_modal_projector.linear_1": (WIDTH, 64), "multi_modal_projector.linear_2": (WIDTH, WIDTH),
}  # fmt: skip


def write_mistral3(folder):
    """Writes the whole folder, and returns the tensors."""
    special = [
        {"id": number, "content": text, "special": True}
        for number, text in enumerate(["<|endoftext|>", "[IMG_BREAK]"], 4)
    ]
    write_tokenizer(folder, added_tokens=special)
    weights = {f"language_model.{name}": values for name, values in write_llama(folder).items()}
    random = np.random.default_rng(1)
    weights |= {f"{name}.weight": random.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    write_weights(folder, weights)
    text = json.loads((folder / "config.json").read_text())
    write_json(
        folder / "config.json", {"model_type": "mistral3", "text_config": text, "vision_config": TOWER}
    )
    write_json(folder / "preprocessor_config.json", {"image_mean": [0.25, 0.5, 0.75]})
    return weights
