"""The built-in recipes, and the command line of the TeleChat converter."""

import json

import numpy as np
import pytest

from support import assert_fails, inspect, mindformers, run, safetensors_file
from support.arrays import assert_identical


def read(path):
    plain = path.with_name("plain.safetensors")
    run("convert", path, plain, "--no-sync")
    return safetensors_file.read(plain)


def torch_shards(folder, tensors, config=None, names="pytorch_model-{:05}-of-00002.bin"):
    """Two shards with no index."""
    folder.mkdir(exist_ok=True)
    for number in (1, 2):
        part = safetensors_file.write(
            folder / "part.safetensors", dict(list(tensors.items())[number - 1 :: 2])
        )
        run("convert", part, folder / names.format(number), "--no-sync")
        part.unlink()
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def as_float32(tensors):
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def test_the_reference_gives_the_documented_column_order():
    columns = np.arange(12)[None]
    assert list(mindformers.interleave(columns, 3, 2)[:, 0]) == [0, 1, 4, 5, 8, 9, 2, 3, 6, 7, 10, 11]
    assert list(mindformers.interleave(columns[:, :8], 2, 4)[:, 0]) == [0, 4, 1, 5, 2, 6, 3, 7]


@pytest.mark.parametrize("mp", [1, 2, 4, 8])
@pytest.mark.parametrize("size", ["7b", "12b", "52b"])
def test_telechat_forward_and_back(tmp_path, size, mp):
    source, target = mindformers.telechat(size, mp)
    folder = torch_shards(tmp_path / "in", source)
    flags = ["--model_name", f"telechat_{size}", "--mp", mp, "--num_heads", 8, "--hidden_size", 64]
    run("convert", "--torch_path", folder, "--mindspore_path", tmp_path / "new/out", *flags, "--no-sync")
    written = tmp_path / f"new/out/mindspore_telechat_{size}.ckpt"
    assert inspect(written)["format"] == "mindspore"
    assert_identical(read(written), as_float32(target))

    back = tmp_path / "back.safetensors"
    settings = ["--set", f"mp={mp}"] if size == "52b" else []
    run("convert", written, back, "--recipe", f"telechat-{size}", "--reverse", "--dtype", "f16", *settings)
    weights = {name: tensor for name, tensor in source.items() if not name.endswith("masked_bias")}
    assert_identical(safetensors_file.read(back), weights)


def test_defaults_and_a_ckpt_path_in_a_new_folder(tmp_path):
    source, target = mindformers.telechat("52b", mp=4)
    folder = torch_shards(
        tmp_path / "in", source, {"n_embd": 64, "n_head": 8}, "pytorch_model_{:05}-of-00002.bin"
    )
    run("convert", "--torch_path", folder, cwd=tmp_path)
    run("convert", "--torch_path", folder, "--mindspore_path", tmp_path / "a/b/c.ckpt", "--threads", 1)
    default = tmp_path / "convert_torch_to_ms_output/mindspore_telechat_52b.ckpt"
    assert default.read_bytes() == (tmp_path / "a/b/c.ckpt").read_bytes()
    assert_identical(read(default), as_float32(target))


def test_a_size_comes_from_its_flag_and_then_from_the_config(tmp_path):
    folder = torch_shards(tmp_path / "in", mindformers.telechat("52b")[0], {"n_embd": 128, "n_head": 8})
    command = "convert", "--torch_path", folder, "--mindspore_path", tmp_path / "out"
    assert_fails(*command, says=["c_attn.weight", "hidden_size = 128"], untouched=tmp_path)
    assert_fails(*command, "--hidden_size", 64, "--num_heads", 7, says="num_heads", untouched=tmp_path)
    run(*command, "--hidden_size", 64)


def test_refusals(tmp_path):
    source = mindformers.telechat("52b")[0]
    folder = tmp_path / "in"

    def refused(*flags, says, status=1):
        command = "convert", "--torch_path", folder, "--mindspore_path", tmp_path / "out", *flags
        assert_fails(*command, says=says, untouched=tmp_path, status=status)

    folder.mkdir()
    refused(says=["empty", "pytorch_model"])
    strays = ["transformer.h.0.attn.c_attn.bias", "transformer.h.1.attn.rotary.inv_freq", "extra"]
    torch_shards(folder, source | dict.fromkeys(strays, np.ones(2, "f2")))
    refused(says=strays)
    torch_shards(folder, source)
    refused("--mp", 3, says=["mp = 3", "does not divide"])
    refused("--mp", 0, says="--mp", status=2)
    refused("--model_name", "telechat_53b", says="telechat_52b", status=2)
    torch_shards(folder, source, names="pytorch_model_{:05}-of-00002.bin")
    refused(says=["more than one", "pytorch_model-00001", "pytorch_model_00001"])
    for path in [*folder.glob("pytorch_model_*"), folder / "pytorch_model-00002-of-00002.bin"]:
        path.unlink()
    refused(says=["pytorch_model-00002-of-00002.bin", "missing"])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_llama_and_qwen2(tmp_path, family, fused):
    config, source, target = mindformers.llama(fused, biases=family == "qwen2")
    folder = safetensors_file.write_shards(tmp_path / "in", source, 2)
    (folder / "config.json").write_text(json.dumps(config))
    recipe = f"{family}-mindformers" + "-fused" * fused
    run("convert", folder, tmp_path / "out.ckpt", "--recipe", recipe)
    assert_identical(read(tmp_path / "out.ckpt"), target)
    sizes = "--set", "heads=6", "--set", "kv_heads=2"
    run("convert", tmp_path / "out.ckpt", tmp_path / "back", "--recipe", recipe, "--reverse", *sizes)
    assert_identical(safetensors_file.read(tmp_path / "back"), source)


def test_a_tied_output_is_written_out(tmp_path):
    _, source, target = mindformers.llama(fused=False, biases=False)
    del source["lm_head.weight"]
    safetensors_file.write(tmp_path / "in.safetensors", source)
    run("convert", tmp_path / "in.safetensors", tmp_path / "out.ckpt", "--recipe", "llama-mindformers")
    assert_identical(
        read(tmp_path / "out.ckpt"), target | {"lm_head.weight": source["model.embed_tokens.weight"]}
    )


def test_mcore_names(tmp_path):
    source = mindformers.llama(fused=False, biases=True)[1]
    safetensors_file.write(tmp_path / "in.safetensors", source)
    run("convert", tmp_path / "in.safetensors", tmp_path / "out.ckpt", "--recipe", "qwen2-mindformers-mcore")
    result = read(tmp_path / "out.ckpt")
    pairs = {
        "self_attention.linear_k.bias": "self_attn.k_proj.bias",
        "mlp.gating.weight": "mlp.gate_proj.weight",
    }
    assert len(result) == len(source)
    for ours, theirs in pairs.items():
        np.testing.assert_array_equal(result["decoder.layers.0." + ours], source["model.layers.0." + theirs])
