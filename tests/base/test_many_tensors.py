"""Memory on the largest mixtures of experts, and that we read whatever we write."""

import shutil

import numpy as np
import pytest

from support import SANITIZED, assert_fails, command, many_experts, safetensors_file
from support.hf_folder import WIDTH
from support.lora import write_adapter
from support.measure import measure


def assert_bounded(*words, megabytes=256):
    usage = measure(command(*words, "--threads", 2))
    assert SANITIZED or usage.peak_mb < megabytes
    return usage.stdout


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = many_experts.write(tmp_path_factory.mktemp("experts") / "hf", layers=122)
    yield folder
    shutil.rmtree(folder)


def test_141000_tensors_are_quantized(model):
    assert_bounded("quantize", model, model / "out.gguf", "Q8_0", "--no-sync", megabytes=200)


def test_an_adapter_on_all_141000_tensors_is_merged(model, tmp_path):
    names = [f"{layer}.mlp.experts.{expert}" for layer in range(122) for expert in range(384)]
    parts = ("gate", "up", "down")
    write_adapter(
        tmp_path,
        {f"model.layers.{name}.{part}_proj.weight": (WIDTH, WIDTH) for name in names for part in parts},
        rank=1,
    )
    assert_bounded("quantize", model, model / "out.gguf", "Q8_0", "--lora", tmp_path, "--no-sync")


def test_141000_tensors_go_to_torch_and_back(model):
    assert_bounded("convert", model, model / "out.pt", "--dtype", "bf16", "--no-sync")
    assert assert_bounded("inspect", model / "out.pt").count("BF16") >= 141_645


def test_a_torch_file_that_we_could_not_read_is_not_written(tmp_path):
    source = tmp_path / "m.safetensors"
    safetensors_file.write(source, dict.fromkeys(map(str, range(62_000)), np.ones([1] * 16, "u1")))
    assert_fails("convert", source, tmp_path / "m.pt", says="--max-shard-size", untouched=tmp_path)
    safetensors_file.write(source, {"w" * 4097: np.ones(1)})
    assert_fails("convert", source, tmp_path / "m.pt", says="limit of 4096", untouched=tmp_path)
