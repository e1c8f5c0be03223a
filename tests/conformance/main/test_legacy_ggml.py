"""Today's llama.cpp runs what we make of a 2023 model, and agrees with transformers and SentencePiece."""

import io
import shutil

import gguf
import numpy as np
import pytest
import sentencepiece
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from support import legacy_ggml as legacy
from support import llamacpp, real, run, synthetic

HEADS, CONTEXT = 4, 128
NAMES = {
    "tok_embeddings": "embed_tokens", "attention.wq": "self_attn.q_proj", "attention.wk": "self_attn.k_proj",
    "attention.wv": "self_attn.v_proj", "attention.wo": "self_attn.o_proj",
    "feed_forward.w1": "mlp.gate_proj", "feed_forward.w2": "mlp.down_proj", "feed_forward.w3": "mlp.up_proj",
    "attention_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm",
}  # fmt: skip
# Large enough that attention is far from uniform, and so a wrong order of q and k shows.
MODEL = {
    name: values * (4 if values.ndim == 2 else 1) for name, values in legacy.tensors(256, 512, 2, 600).items()
}


@pytest.fixture(scope="module")
def tokenizer():
    """A SentencePiece model with LLaMA's settings."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(real.calibration_text().read_text().splitlines()[:200]), model_writer=model,
        vocab_size=600, model_type="bpe", byte_fallback=True, split_digits=True,
        remove_extra_whitespaces=False, normalization_rule_name="identity", num_threads=1, minloglevel=2,
    )  # fmt: skip
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(real.evaluation_text().read_text()[:2000].strip())
    return path


def write(folder, tokenizer, container="ggmf", kind="F16", parts=2):
    words = [
        (tokenizer.id_to_piece(i).replace("▁", " ").encode(), tokenizer.get_score(i)) for i in range(259, 600)
    ]
    return legacy.write(
        folder, MODEL, container, kind, parts, heads=HEADS, tokens=legacy.vocabulary(()) + words
    )


def reference_perplexity(weights, tokenizer, text):
    """transformers' perplexity on the tokens that llama-perplexity scores in its first chunk."""
    state = {}
    for name, values in weights.items():
        if name.endswith(("wq.weight", "wk.weight")):  # Meta rotates adjacent pairs, transformers halves
            values = values.reshape(HEADS, -1, 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        for old, new in NAMES.items():
            name = name.replace(old, new)
        state["lm_head.weight" if name == "output.weight" else f"model.{name}"] = torch.tensor(values).float()
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 600}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=HEADS, rms_norm_eps=1e-6))
    model.load_state_dict(state)
    ids = torch.tensor([1, *tokenizer.encode(text.read_text())][:CONTEXT])
    with torch.no_grad():
        logits = model(ids[None]).logits[0]
    return torch.nn.functional.cross_entropy(logits[CONTEXT // 2 : -1], ids[CONTEXT // 2 + 1 :]).exp().item()


def perplexity(model, text):
    return llamacpp.perplexity(model, text=text, chunks=1, context=CONTEXT).value


@pytest.mark.parametrize(("container", "parts"), [("ggml", 2), ("ggmf", 4), ("ggjt1", 1)])
def test_joined_model_matches(tmp_path, tokenizer, text, container, parts):
    write(tmp_path, tokenizer, container, parts=parts)
    run("quantize-dir", tmp_path, "--to", "gguf", "--type", "F32", "--no-sync")
    model = tmp_path / "ggml-model-f32.gguf"
    sample = text.read_text() + "  two spaces, 12345 digits,\n\tx = f(y); 模型 🦙"
    assert llamacpp.tokenize(model, sample) == tokenizer.encode(sample)
    assert perplexity(model, text) == pytest.approx(reference_perplexity(MODEL, tokenizer, text), rel=2e-3)


def test_quantized_gguf_is_llama_quantizes(tmp_path, tokenizer, text):
    source = write(tmp_path, tokenizer)
    run("quantize", source, tmp_path / "joined.gguf", "F16", "--no-sync")
    run("quantize-dir", tmp_path, "--to", "gguf", "--no-sync")
    ours = tmp_path / "ggml-model-q4_0.gguf"
    theirs = llamacpp.quantize(tmp_path / "joined.gguf", tmp_path / "theirs.gguf", "Q4_0")
    found = {tensor.name: tensor for tensor in gguf.GGUFReader(ours).tensors}
    for tensor in gguf.GGUFReader(theirs).tensors:
        assert found[tensor.name].tensor_type == tensor.tensor_type
        if tensor.tensor_type.name != "Q6_K":
            np.testing.assert_array_equal(found[tensor.name].data, tensor.data)
    assert perplexity(ours, text) == pytest.approx(perplexity(theirs, text), rel=3e-2)


def test_repacked_blocks_run(tmp_path, tokenizer, text):
    write(tmp_path, tokenizer)
    run("quantize-dir", tmp_path, "--no-sync")
    run("quantize", tmp_path / "ggml-model-q4_0.bin", tmp_path / "repacked.gguf", "COPY", "--no-sync")
    decoded = {name: legacy.dequantize(w, "Q4_0", "ggmf") if w.ndim == 2 else w for name, w in MODEL.items()}
    expected = reference_perplexity(decoded, tokenizer, text)
    assert perplexity(tmp_path / "repacked.gguf", text) == pytest.approx(expected, rel=3e-2)


def test_llama_quantize_as_the_external_quantizer(tmp_path):
    source = synthetic.llama_gguf(tmp_path / "ggml-model-f16.gguf")
    expected = llamacpp.quantize(source, tmp_path / "direct", "Q5_K_M").read_bytes()
    run("quantize-dir", tmp_path, "--type", "Q5_K_M", "-r", "-q", shutil.which("llama-quantize"))
    assert (tmp_path / "ggml-model-q5_k_m.gguf").read_bytes() == expected
    assert not source.exists()
