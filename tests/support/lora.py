"""PEFT adapters, made with numpy alone."""

import numpy as np

from . import safetensors_file
from .hf_folder import write_json


def write_adapter(folder, shapes, rank=2, seed=1, **config):
    """An adapter on each matrix of a layer among `shapes`. Returns its B and A by the weight's name."""
    random = np.random.default_rng(seed)
    factors = {
        name: (
            random.standard_normal((shape[0], rank), "f4"),
            random.standard_normal((rank, shape[1]), "f4") / 64,
        )
        for name, shape in shapes.items()
        if name.endswith("_proj.weight")
    }
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": rank, "lora_alpha": rank} | config)
    tensors = {
        f"base_model.model.{name.removesuffix('.weight')}.lora_{letter}.weight": factor
        for name, pair in factors.items()
        for letter, factor in zip("BA", pair)
    }
    safetensors_file.write(folder / "adapter_model.safetensors", tensors)
    return factors
