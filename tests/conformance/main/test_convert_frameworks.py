"""convert between the real frameworks: torch and transformers on one side, MindSpore on the other."""

import json

import mindspore
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import inspect, llamacpp, mindformers, real, run
from support.arrays import assert_identical


@pytest.mark.parametrize(("size", "mp"), [("7b", 4), ("12b", 4), ("52b", 1), ("52b", 8)])
def test_telechat_from_torch_to_mindspore_and_back(tmp_path, size, mp):
    source, target = mindformers.telechat(size, mp)
    tensors = [(name, torch.from_numpy(array)) for name, array in source.items()]
    for number in (1, 2):
        torch.save(dict(tensors[number - 1 :: 2]), tmp_path / f"pytorch_model_{number:05}-of-00002.bin")
    out = tmp_path / "out/model.ckpt"
    run(
        "convert",
        "--torch_path",
        tmp_path,
        "--mindspore_path",
        out,
        "--model_name",
        f"telechat_{size}",
        "--mp",
        mp,
    )
    loaded = mindspore.load_checkpoint(str(out))
    assert_identical(
        {name: value.asnumpy() for name, value in loaded.items()},
        {name: array.astype(np.float32) for name, array in target.items()},
    )

    saved, back = tmp_path / "out/saved.ckpt", tmp_path / "out/back.pth"
    mindspore.save_checkpoint([{"name": name, "data": value} for name, value in loaded.items()], str(saved))
    settings = ["--set", f"mp={mp}"] if size == "52b" else []
    run("convert", saved, back, "--recipe", f"telechat-{size}", "--reverse", "--dtype", "f16", *settings)
    assert_identical(
        {name: tensor.numpy() for name, tensor in torch.load(back, weights_only=True, mmap=True).items()},
        {name: array for name, array in source.items() if not name.endswith("masked_bias")},
    )


@pytest.mark.parametrize(
    ("options", "dtype", "index"),
    [
        (["--dtype", "f16"], torch.float16, "model.safetensors.index.json"),
        (["--to", "torch"], torch.bfloat16, "pytorch_model.bin.index.json"),
    ],
)
def test_transformers_loads_the_converted_folder(tmp_path, options, dtype, index):
    original, out = real.fetch(real.SMOLLM2), tmp_path / "out"
    run("convert", original, out, "--max-shard-size", "100MB", "--no-sync", *options)
    assert len(set(json.loads((out / index).read_text())["weight_map"].values())) == 3

    ours = AutoModelForCausalLM.from_pretrained(out, dtype="auto").state_dict()
    theirs = AutoModelForCausalLM.from_pretrained(original, dtype=dtype).state_dict()
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert ours[name].dtype == dtype and torch.equal(ours[name], tensor), name
    chat = [{"role": "user", "content": "Grüße, 世界"}]
    ours, theirs = (
        AutoTokenizer.from_pretrained(folder).apply_chat_template(chat) for folder in (out, original)
    )
    assert ours == theirs


def test_llama_cpp_runs_a_converted_gguf(tmp_path):
    out = tmp_path / "model.gguf"
    run("convert", real.fetch(real.SMOLLM2), out, "--dtype", "f16", "--no-sync")
    assert {(len(tensor["shape"]), tensor["type"]) for tensor in inspect(out)["tensors"]} == {
        (1, "F32"),
        (2, "F16"),
    }
    assert "Paris" in llamacpp.complete(out, "The capital of France is")
