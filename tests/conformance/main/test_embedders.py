"""Small random embedders, classifiers and rerankers: llama.cpp on our F32 file against transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from libllama import Model
from mixed_text import MIXED
from model_zoo import CASES, EXACT, GELU, GEMMA3, LFM2, Case, build, encoder, outputs, save
from safetensors.torch import save_file
from tokenizers import Tokenizer

from support import assert_fails, gguf_file
from support.hf_folder import to_gguf, write_json

CLASSIFIER = "AutoModelForSequenceClassification"
LABELS = {"id2label": {0: "sad", 1: "calm", 2: "glad"}}
EMBEDDING_GEMMA = encoder("gemma3_text", GEMMA3 | {"use_bidirectional_attention": True})
POOL = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


def prepare(case, folder):
    """The saved model, and the ids of a text."""
    model = build(case)
    return model, save(model, folder)(MIXED[0] + MIXED[1])[:48]


def add_modules(folder, pooling, layers=()):
    """Writes the files of sentence-transformers, with a Dense module for each linear layer."""
    modules = {"": "Transformer", "1_Pooling": "Pooling"}
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": pooling})
    for number, layer in enumerate(layers, 2):
        module = folder / f"{number}_Dense"
        sizes = {"in_features": layer.in_features, "out_features": layer.out_features}
        identity = {"activation_function": "torch.nn.modules.linear.Identity"}
        write_json(module / "config.json", sizes | identity | {"bias": layer.bias is not None})
        save_file(layer.state_dict(prefix="linear."), module / "model.safetensors")
        modules[module.name] = "Dense"
    listed = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules.items()
    ]
    write_json(folder / "modules.json", listed)


def assert_gives(folder, ids, expected, tolerance, run=Model.embeddings):
    path, warnings = to_gguf(folder)
    assert not warnings
    with Model(path) as ours:
        actual = run(ours, ids)
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"relative error {error:.1e}")
    assert error <= tolerance
    return {key.split(".", 1)[1]: value for key, value in gguf_file.read(path).metadata.items()}


@pytest.mark.parametrize(
    ("case", "pooling", "dense"),
    [
        (CASES["bert"], "cls", []),
        (CASES["t5-encoder"], "mean", []),
        (encoder("qwen3", {"head_dim": 32}, EXACT), "lasttoken", []),
        (encoder("llama", {"is_causal": False}, EXACT), "mean", []),
        (EMBEDDING_GEMMA, "mean", [(64, 96, False), (96, 64, False)]),
        (EMBEDDING_GEMMA.but(sliding_window_pattern=2, sliding_window=9), "mean", [(64, 32, False)]),
        (encoder("lfm2", LFM2, EXACT), "cls", [(64, 40, True)]),
    ],
    ids=lambda value: getattr(value, "model_type", ""),
)
@torch.no_grad()
def test_sentence_embeddings(case, pooling, dense, folder):
    model, ids = prepare(case, folder)
    layers = torch.nn.Sequential(*(torch.nn.Linear(*sizes) for sizes in dense))
    add_modules(folder, pooling, layers)
    assert_gives(folder, ids, layers(POOL[pooling](torch.tensor(outputs(model, ids)))), case.tolerance)


def test_each_token_of_embedding_gemma(folder):
    model, ids = prepare(EMBEDDING_GEMMA, folder)
    assert assert_gives(folder, ids, outputs(model, ids), GELU)["architecture"] == "gemma-embedding"


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3"])
def test_a_decoder_that_is_not_causal(name, folder):
    model, ids = prepare(CASES[name].but(is_causal=False), folder)
    assert not np.allclose(outputs(model, ids)[0], outputs(model, ids[:1])[0], atol=0.01)
    assert_gives(folder, ids, outputs(model, ids), EXACT, Model.logits)


@torch.no_grad()
def scores(model, ids):
    return model(torch.tensor([ids])).logits[0]


@pytest.mark.parametrize(
    "case",
    [
        CASES["bert"].but(**LABELS),
        CASES["bert"],
        CASES["xlm-roberta"].but(num_labels=1),
        CASES["roberta"].but(**LABELS),
        CASES["modernbert"].but(classifier_pooling="mean", **LABELS),
    ],
    ids=lambda case: case.model_type,
)
def test_classifiers(case, folder):
    model, ids = prepare(replace(case, kind=CLASSIFIER), folder)
    keys = assert_gives(folder, ids, scores(model, ids), GELU, Model.scores)
    assert list(keys["classifier.output_labels"]) == list(model.config.id2label.values())


@pytest.mark.parametrize("labels", [1, 3])
def test_qwen3_with_a_classifier(labels, folder):
    model, ids = prepare(Case("qwen3", {"head_dim": 32, "num_labels": labels}, kind=CLASSIFIER), folder)
    logits = scores(model, ids)
    expected = logits.softmax(0) if labels > 1 else torch.cat([logits, -logits]).sigmoid()
    assert "chat_template.rerank" not in assert_gives(folder, ids, expected, EXACT, Model.scores)


@pytest.mark.parametrize("tied", [True, False])
def test_qwen3_reranker(tied, folder):
    model, ids = prepare(CASES["qwen3"].but(tie_word_embeddings=tied), folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["no", "yes"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n# Qwen3-Reranker-0.6B\n")
    if tied:
        write_json(folder / "modules.json", [{"path": "1_LogitScore", "type": "modules.LogitScore"}])
    expected = scores(model, ids)[-1, [tokenizer.token_to_id(word) for word in ("yes", "no")]].softmax(0)
    keys = assert_gives(folder, ids, expected, EXACT, Model.scores)
    assert "\n<Query>: {query}\n<Document>: {document}<|im_end|>\n" in keys["chat_template.rerank"]


@pytest.mark.parametrize(
    ("case", "says"),
    [
        (replace(CASES["distilbert"], kind=CLASSIFIER), "head"),
        (replace(CASES["modernbert"], kind=CLASSIFIER), "head"),
        (replace(CASES["bert"], kind="AutoModelForTokenClassification"), "head"),
        (CASES["gemma3"].but(is_causal=False), "is_causal"),
    ],
    ids=lambda value: getattr(value, "model_type", ""),
)
def test_what_llama_cpp_cannot_run_is_refused(case, says, folder):
    prepare(case, folder)
    assert_fails("quantize", folder, folder.with_name("out.gguf"), "F32", says=[says, "--allow-mismatch"])
