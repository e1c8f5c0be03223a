"""llm-compressor, as its examples run it.

serving_peer.py round MODEL OUT SCHEME GROUP    without data, to a folder
serving_peer.py gptq MODEL OUT.safetensors TEXT  W4A16 in groups of 64, to the weights that result
"""

import sys
from pathlib import Path

from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme

CHUNK = 512


def scheme_of(name: str, group: int) -> QuantizationScheme:
    scheme = preset_name_to_scheme(name, ["Linear"])
    if group:
        scheme.weights.group_size = group
    return scheme


def round_plainly(model: str, out: str, scheme: str, group: str) -> None:
    from llmcompressor import model_free_ptq

    floats = ["lm_head", "re:.*embed_tokens", "re:.*mlp.gate$"]
    model_free_ptq(model, out, scheme=scheme_of(scheme, int(group)), ignore=floats, device="cpu")


def gptq(folder: str, out: str, text: str) -> None:
    """In float32, which is the fastest on a CPU, and gives the peer finer scales than ours."""
    import torch
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import GPTQModifier
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = tokenizer(Path(text).read_text())["input_ids"]
    chunks = [ids[i : i + CHUNK] for i in range(0, len(ids) - CHUNK + 1, CHUNK)]
    oneshot(
        model=model,
        processor=tokenizer,
        dataset=Dataset.from_dict({"input_ids": chunks, "attention_mask": [[1] * CHUNK] * len(chunks)}),
        recipe=GPTQModifier(config_groups={"group_0": scheme_of("W4A16", 64)}, ignore=["lm_head"]),
        max_seq_length=CHUNK,
        num_calibration_samples=len(chunks),
    )
    weights = model.state_dict()
    save_file({name: weights[name].contiguous() for name in weights if name.endswith("_proj.weight")}, out)


if __name__ == "__main__":
    {"round": round_plainly, "gptq": gptq}[sys.argv[1]](*sys.argv[2:])
