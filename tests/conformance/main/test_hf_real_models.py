"""Published models: llama.cpp on our F32 file against tokenizers and transformers."""

import numpy as np
import pytest
import torch
import transformers
from libllama import Model
from mixed_text import ASCII, MIXED, WITHOUT_HANGUL
from tokenizers import Tokenizer

from support import THREADS, assert_fails, gguf_file, run
from support.real import GPT2, SMOLLM2, evaluation_text, fetch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PROSE = "Translate to German: The café by the river opens at 7, and serves 20 kinds of bread. Où est la gare?"

torch.set_num_threads(THREADS)


@pytest.fixture
def convert(tmp_path):
    out = tmp_path / "model.gguf"

    def to_f32(folder):
        assert "warning" not in run("quantize", folder, out, "F32", "--no-sync").stderr
        return out

    yield to_f32
    out.unlink(missing_ok=True)


def assert_same_ids(ours, folder, texts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    for text in [*texts, evaluation_text().read_text()[:50_000]]:
        assert ours.tokenize(text) == tokenizer.encode(text).ids, text[:80]


def relative_error(actual, expected):
    error = np.abs(actual - expected.numpy()).max() / expected.abs().max().item()
    print(f"relative error {error:.1e}")
    return error


@pytest.mark.parametrize(
    ("repository", "pre", "tolerance"), [(GPT2, "gpt-2", 2e-3), (SMOLLM2, "smollm", 1e-4)]
)
def test_language_model(repository, pre, tolerance, convert):
    folder = fetch(repository)
    path = convert(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    metadata = gguf_file.read(path).metadata
    assert metadata["general.name"] == repository.split("/")[1]
    assert metadata["tokenizer.ggml.pre"] == pre
    assert metadata["tokenizer.ggml.eos_token_id"] == tokenizer.eos_token_id
    assert metadata.get("tokenizer.chat_template") == tokenizer.chat_template

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with Model(path) as ours, torch.no_grad():
        assert_same_ids(ours, folder, [*MIXED, "<|im_start|>user\nHi<|im_end|>\n<|endoftext|>"])
        ids = ours.tokenize(MIXED[0] + MIXED[1])
        assert relative_error(ours.logits(ids), model(torch.tensor([ids])).logits[0]) <= tolerance


def test_sentence_embeddings(convert):
    folder = fetch(MINILM)
    model = transformers.AutoModel.from_pretrained(folder)
    with Model(convert(folder)) as ours, torch.no_grad():
        assert_same_ids(ours, folder, [*WITHOUT_HANGUL, "a [MASK] b"])
        ids = ours.tokenize(ASCII[0])
        expected = model(torch.tensor([ids])).last_hidden_state[0].mean(0)
        pooled = ours.embeddings(ids)
    assert pooled.shape == expected.shape
    assert relative_error(pooled, expected) <= 2e-3


@pytest.mark.parametrize(
    ("repository", "tolerance"),
    [("google-t5/t5-small", 1e-4), pytest.param("google/flan-t5-small", 2e-3, marks=pytest.mark.thorough)],
)
def test_encoder_and_decoder(repository, tolerance, convert):
    folder = fetch(repository)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    with Model(convert(folder)) as ours, torch.no_grad():
        ids = ours.tokenize(PROSE)
        assert ids == tokenizer.encode(PROSE)
        expected = model(torch.tensor([ids]), decoder_input_ids=torch.tensor([ids])).logits[0]
        assert relative_error(ours.logits(ids), expected) <= tolerance


@pytest.mark.thorough
@pytest.mark.parametrize("repository", ["FacebookAI/xlm-roberta-base", "distilbert/distilbert-base-uncased"])
def test_encoder(repository, convert):
    folder = fetch(repository)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder)
    with Model(convert(folder)) as ours, torch.no_grad():
        ids = ours.tokenize(PROSE)
        assert ids == tokenizer.encode(PROSE)
        assert relative_error(ours.embeddings(ids), model(torch.tensor([ids])).last_hidden_state[0]) <= 4e-3


def test_reranker(tmp_path):
    """llama.cpp has no token types: it matches a reference that gets none, but not the real scores."""
    folder = fetch(RERANKER)
    out = tmp_path / "reranker.gguf"
    assert_fails("quantize", folder, out, "F32", says=["token types", "--allow-mismatch"])
    run("quantize", folder, out, "F32", "--no-sync", "--allow-mismatch")
    query = "How many people live in Berlin?"
    documents = [
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
        "Berlin is well known for its museums.",
        "New York City has more than eight million people.",
        "Bread rises because yeast gives off gas.",
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    pairs = [tokenizer(query, document, return_tensors="pt") for document in documents]
    with Model(out) as ours, torch.no_grad():
        assert_same_ids(ours, folder, WITHOUT_HANGUL)
        ids = [ours.tokenize(f"{query}[SEP]{document}") for document in documents]
        assert ids == [pair.input_ids[0].tolist() for pair in pairs]
        scores = np.concatenate([ours.scores(pair) for pair in ids])
        assert relative_error(scores, torch.cat([model(pair.input_ids).logits[0] for pair in pairs])) <= 2e-3
        typed = torch.cat([model(**pair).logits[0] for pair in pairs])
    print(f"scores {scores}; with token types {typed}")
    assert relative_error(scores, typed) > 0.5


def test_t5(convert):
    folder = fetch("google-t5/t5-small")
    text = "translate English to German: " + ASCII[0]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    with Model(convert(folder)) as ours, torch.no_grad():
        assert ours.tokenize(text) == ids[0].tolist()
        assert (
            relative_error(ours.logits(ids[0].tolist()), model(ids, decoder_input_ids=ids).logits[0]) <= 1e-4
        )


@pytest.mark.thorough
def test_xlm_roberta(convert):
    folder = fetch("FacebookAI/xlm-roberta-base")
    text = ASCII[0] + " Grüße aus Köln. Привет, мир! 你好，世界。"
    model = transformers.AutoModel.from_pretrained(folder)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    with Model(convert(folder)) as ours, torch.no_grad():
        assert ours.tokenize(text) == ids[0].tolist()
        assert relative_error(ours.embeddings(ids[0].tolist()), model(ids).last_hidden_state[0]) <= 2e-3
