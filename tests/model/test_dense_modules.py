"""The Dense modules of sentence-transformers. tests/conformance has llama.cpp run them."""

import numpy as np
import pytest

from support import assert_fails, gguf_file, run
from support.hf_folder import (
    HEADS,
    LAYERS,
    WIDTH,
    converted,
    edit_json,
    write_json,
    write_llama,
    write_tokenizer,
    write_weights,
)

DENSE = {"out_features": 16, "bias": False, "activation_function": "torch.nn.modules.linear.Identity"}
WEIGHT = np.arange(16 * WIDTH, dtype=np.float32).reshape(16, WIDTH)


def list_modules(folder, *paths):
    write_json(folder / "modules.json", [{"path": path, "type": f"models.{path[2:]}"} for path in paths])


@pytest.fixture
def folder(tmp_path):
    """An EmbeddingGemma with one Dense module."""
    folder, head = tmp_path / "tiny", WIDTH // HEADS
    write_tokenizer(folder)
    tensors = write_llama(folder, model_type="gemma3_text", head_dim=head, use_bidirectional_attention=True)
    edit_json(folder / "config.json", sliding_window_pattern=2)
    del tensors["lm_head.weight"]
    norms = {"pre_feedforward_layernorm": WIDTH, "post_feedforward_layernorm": WIDTH}
    for name, size in (norms | {"self_attn.q_norm": head, "self_attn.k_norm": head}).items():
        tensors |= {f"model.layers.{i}.{name}.weight": np.ones(size, np.float32) for i in range(LAYERS)}
    write_weights(folder, tensors)
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": "mean"})
    write_json(folder / "2_Dense/config.json", DENSE)
    write_weights(folder / "2_Dense", {"linear.weight": WEIGHT})
    list_modules(folder, "1_Pooling", "2_Dense", "3_Normalize")
    return folder


def refused(folder, *says):
    assert_fails("quantize", folder, folder.with_name("out.gguf"), "F32", says=list(says))


def test_weights_and_keys(folder):
    gguf = converted(folder)
    np.testing.assert_array_equal(gguf.tensors["dense_2.weight"].array(), WEIGHT)
    assert gguf.metadata["gemma-embedding.embedding_length_out"] == 16


def test_its_weights_are_an_input(folder):
    weights = folder / "2_Dense/model.safetensors"
    before = weights.read_bytes()
    assert_fails("quantize", folder, folder.with_name("out.gguf"), "F32", "--html", weights, says=["input"])
    assert weights.read_bytes() == before


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"activation_function": None}, "activation"),
        ({"bias": None}, "bias"),
        ({"use_residual": True}, "residual"),
    ],
)
def test_what_llama_cpp_lacks(change, says, folder):
    edit_json(folder / "2_Dense/config.json", **change)
    refused(folder, "2_Dense", says, "--allow-mismatch")
    out = folder.with_name("out.gguf")
    run("quantize", folder, out, "F32", "--allow-mismatch")
    assert "dense_2.weight" not in gguf_file.read(out).tensors


def test_order_and_shape(folder):
    edit_json(folder / "2_Dense/config.json", out_features=8)
    refused(folder, "dense_2.linear.weight")
    list_modules(folder, "1_Pooling", "3_Normalize", "2_Dense")
    refused(folder, "2_Dense", "normalizes")
