"""A release in the hands of huggingface_hub, llama.cpp and Ollama."""

import json
from html.parser import HTMLParser

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from transformers import AutoTokenizer

from support import THREADS, gguf_file, llamacpp, ollama, real, run, vision_folder
from support.chat_folder import write_chat_model
from support.tiny_language import CHATML, CHUNK, write_text

QUESTION = {"role": "user", "content": "What is the capital of France?"}
CONVERSATIONS = [
    [QUESTION],
    [{"role": "system", "content": "Be brief."}, QUESTION],
    [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}, QUESTION],
]
HOSTILE = '"""\n---\nSYSTEM x\n{{ .X }} <script>alert(1)</script> | [a](b) \\ \x1b[2J \x85\u2028 é'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ollama.serve(tmp_path_factory.mktemp("ollama")) as running:
        yield running


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    """One chunk to calibrate on and one to measure on: this is about the files, not their quality."""
    out = tmp_path_factory.mktemp("smol")
    texts = "--text", real.calibration_text(), "--only-text", "--evaluation-text", real.evaluation_text()
    flags = "--types", "Q4_K_M,Q8_0", "--tokens", 512, "--threads", THREADS, "--no-sync"
    run("release", f"hf:{real.SMOLLM2}", out, *texts, *flags)
    return out


def release_tiny(model, out, text_name="text.txt"):
    text = write_text(out.with_name(text_name))
    other = write_text(out.with_name("other.txt"), seed=1)
    flags = "--only-text", "--evaluation-text", other, "--tokens", 2 * CHUNK, "--threads", 1, "--no-sync"
    run("release", model, out, "--types", "Q8_0", "--text", text, *flags)
    return out


def test_the_hub_reads_the_card(smol):
    card = ModelCard.load(smol / "README.md")
    assert (card.data.base_model, card.data["base_model_relation"]) == (real.SMOLLM2, "quantized")
    assert (card.data.license, card.data.language) == ("apache-2.0", ["en"])
    assert "gguf" in card.data.tags and "onnx" not in card.data.tags
    assert MarkdownIt("commonmark").enable("table").render(card.text).count("<table>") == 2


def test_llama_cpp_runs_each_file_and_takes_the_matrix(smol, tmp_path):
    small, large = json.loads((smol / "release.json").read_text())["models"]
    assert 0 < large["kl"] < small["kl"] < 0.1
    for model in (small, large):
        assert "Paris" in llamacpp.complete(smol / model["name"], "The capital of France is", tokens=3)
    matrix = "--imatrix", smol / "SmolLM2-135M-Instruct-imatrix.gguf"
    llamacpp.quantize(smol / large["name"], tmp_path / "q.gguf", "Q4_0", "--allow-requantize", *matrix)
    assert gguf_file.read(tmp_path / "q.gguf").metadata["quantize.imatrix.entries_count"] == 211


def test_ollama_answers_and_stops_on_the_prompts_of_transformers(smol, server):
    server.create("smol", smol)
    answer = server.chat("smol", [QUESTION])
    assert "Paris" in answer["message"]["content"] and answer["done_reason"] == "stop"
    tokenizer = AutoTokenizer.from_pretrained(real.fetch(real.SMOLLM2))
    for messages in CONVERSATIONS:
        expected = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        assert server.prompt("smol", messages) == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("<start_of_turn>", "<start_of_turn>user\nBe brief.\n\n{}<end_of_turn>\n<start_of_turn>model\n"),
        ("<｜Assistant｜><｜User｜><｜end▁of▁sentence｜>", "Be brief.\n\n<｜User｜>{}<｜Assistant｜>"),
    ],
    ids=["gemma", "deepseek"],
)
def test_other_chat_formats(tmp_path, server, template, expected):
    """llama.cpp knows a format by its marks."""
    server.create("tiny", release_tiny(write_chat_model(tmp_path / "m", template=template), tmp_path / "out"))
    assert server.prompt("tiny", CONVERSATIONS[1]) == expected.format(QUESTION["content"])


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.links, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.links.add(dict(attributes).get("href"))

    def handle_data(self, data):
        self.text += data


def test_text_from_the_model_stays_text(tmp_path, server):
    header = {"license": "other", "license_name": HOSTILE, "tags": [HOSTILE, "yes"], "language": "no"}
    system = "a `b` <c> $d é % #"
    template = f"{{{{ '<|im_start|>system\\n{system}<|im_end|>\\n' }}}}{CHATML}"
    model = write_chat_model(tmp_path / "<b>\n# $(x)", f"---\n{json.dumps(header)}\n---\n", template)
    name = "<script>|[a](b)`*.txt"
    out = release_tiny(model, tmp_path / "out", name)

    card = ModelCard.load(out / "README.md")
    assert (card.data.license_name, card.data.language) == (HOSTILE, ["no"])
    assert card.data.tags == ["gguf", "imatrix", HOSTILE, "yes"]
    page = Tags(MarkdownIt("commonmark").enable("table").render(card.text))
    assert not page.names & {"script", "b"} and "b" not in page.links and name in page.text

    server.create("hostile", out)
    assert server.prompt("hostile", [QUESTION]).startswith(f"<|im_start|>system\n{system}<|im_end|>\n")


def test_a_vision_model_gets_its_projector(tmp_path):
    model = tmp_path / "seer"
    vision_folder.write_mistral3(model)
    for name, pattern in ("text.txt", "a b "), ("other.txt", "ab b a "):
        (tmp_path / name).write_text(pattern * 400)
    texts = "--text", tmp_path / "text.txt", "--only-text", "--evaluation-text", tmp_path / "other.txt"
    out = tmp_path / "out"
    notes = run("release", model, out, "--types", "Q8_0", *texts, "--tokens", 256, "--no-sync").stderr
    assert "left out" not in notes
    run("quantize", model, tmp_path / "q.gguf", "Q8_0", "--mmproj", tmp_path / "mmproj.gguf")
    assert (out / "mmproj-seer-F16.gguf").read_bytes() == (tmp_path / "mmproj.gguf").read_bytes()
    for document in ("README.md", "Modelfile", "SHA256SUMS"):
        assert "mmproj-seer-F16.gguf" in (out / document).read_text()
