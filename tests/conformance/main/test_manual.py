"""Runs every `tensorpress` line of the README and the manual, page by page, on small stand-ins for the files
that the lines name. `hf:` models are the real ones."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from support import (
    ROOT,
    hf_folder,
    legacy_ggml,
    llama_variants,
    llamacpp,
    mindformers,
    onnx_file,
    run,
    safetensors_file,
    savedmodel_file,
    serving_folder,
    vision_folder,
)  # fmt: skip
from support.chat_folder import write_chat_model
from support.checkpoint_files import tensor, torch_bytes
from support.circle_file import Graph, save_samples
from support.lora import write_adapter
from support.synthetic import llama_gguf, weights

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
W = weights("w", (64, 64), "f4")


def examples(page):
    return re.findall(
        r"^(?:    )?(?:build/)?((?:tensorpress|llama-imatrix) [a-z-]+ .*?)(?: +#.*)?$", code(page), re.M
    )


def code(page):
    """The page's indented and fenced lines."""
    parts = page.read_text().split("```")
    return "\n".join([*re.findall("^    .*", "\n".join(parts[::2]), re.M), *parts[1::2]])


def gguf_files():
    model = llama_gguf(Path("model-f16.gguf"))
    llama_variants.write_imatrix(Path("imatrix.gguf"), llama_variants.importance_for(model))
    Path("calibration.txt").write_text((ROOT / "LICENSE").read_text() * 5)


def texts():
    Path("wiki.txt").write_text((ROOT / "CONTRIBUTING.md").read_text() * 2)
    hf_folder.write_json("chats.jsonl", {"messages": [{"role": "user", "content": "Hello. " * 200}]})


def candidates():
    model = llama_gguf(Path("model-f16.gguf"))
    for preset in ("Q4_K_M", "Q3_K_M"):
        run("quantize", model, f"model-{preset}.gguf", preset)


def hugging_face():
    hf_folder.write_llama("my-model")
    hf_folder.write_tokenizer("my-model")


def ggufs_of_a_folder():
    serving_folder.write_model(Path("original"))
    for name, preset in ("model.gguf", "F16"), ("smol.gguf", "F16"), ("model-q4_k_m.gguf", "Q4_K_M"):
        run("quantize", "original", name, preset)


def base_and_adapter(base, adapter):
    shapes = {name: array.shape for name, array in serving_folder.write_model(Path(base)).items()}
    write_adapter(Path(adapter), shapes, base_model_name_or_path=str(Path(base).resolve()))


def packed_folders():
    base_and_adapter("original", "qlora-adapter")
    for name, layout in ("some-gptq-model", "gptq"), ("some-awq-model", "awq"), ("some-4bit-base", "gptq"):
        serving_folder.quantize("original", Path(name), layout, "W4A16")


def checkpoints():
    Path("pytorch_model.bin").write_bytes(torch_bytes({"w": tensor(W)}))
    Path("last.ckpt").write_bytes(torch_bytes({"epoch": 3, "state_dict": {"w": tensor(W)}}))
    run("quantize", llama_gguf(Path("f16.gguf")), "model-q4_k_m.gguf", "Q4_K_M")
    safetensors_file.write_shards(Path("TeleChat-52B"), mindformers.telechat("52b", mp=8)[0], 2)


def recipe():
    Path("my.json").write_text(re.search(r"```json(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S)[1])
    tensors = {"ln_f.weight": W[0], "h.0.attn.c_attn.weight": W[:, :48], "l.0.gate": W, "l.0.up": W}
    safetensors_file.write_shards(Path("in"), tensors | {"l.0.experts.0.w": W, "l.0.experts.1.w": W}, 2)


def fine_tunes():
    write_chat_model(Path("my-model"))
    weights = safetensors_file.read(write_chat_model(Path("base")) / "model.safetensors")
    write_adapter(Path("pirate"), {name: array.shape for name, array in weights.items()})


def new_architecture():
    Path("arcee.json").write_text(
        re.search(r"```json(.*?)```", (ROOT / "docs/new-architecture.md").read_text(), re.S)[1]
    )
    tensors = hf_folder.write_llama("afm", model_type="arcee", hidden_act="relu2")
    hf_folder.write_weights("afm", {name: w for name, w in tensors.items() if "gate_proj" not in name})
    hf_folder.write_tokenizer("afm")


def onnx_files():
    for name in ("model.onnx", "retrained.onnx", "models/a.onnx"):
        onnx_file.linear(Path(name), ("n", 64), ("n", 64), onnx_file.tensor("w", W))
    run("package", "model.onnx", "-o", "repository", "--name", "fraud")
    np.save("vectors.npy", W[:, None])


def onnx_candidates():
    onnx_files()
    run("quantize", "model.onnx", "int8")
    np.save("samples.npy", W)


def ggml_files():
    for folder, parts in (("models/7B", 1), ("models/13B", 2), ("weights/65B", 2)):
        legacy_ggml.write(Path(folder), legacy_ggml.tensors(), parts=parts)
    legacy_ggml.write(Path(), legacy_ggml.tensors(), kind="Q4_0")


def edge_files():
    graph = Graph()
    graph.add("FULLY_CONNECTED", [graph.input("x", [1, 64]), graph.constant("w", W), None], {"y": [1, 64]})
    for name in ("m.tflite", "m.circle", "model.circle"):
        graph.save(Path(name))
    np.save("samples.npy", W)
    save_samples(Path("data.h5"), [[row[None]] for row in W])
    hf_folder.write_json("expected/quantization/w.json", {"weights": W.tolist()})


def tensorflow_files():
    savedmodel_file.recommender(Path("deepfm/1"))
    savedmodel_file.write_bundle(Path("ckpt-100"), {"w": W})


STAND_INS = {
    "README": [fine_tunes, candidates, checkpoints, onnx_files, edge_files, tensorflow_files],
    "architectures": [hugging_face],
    "calibrate": [gguf_files, texts],
    "convert": [checkpoints],
    "edge": [edge_files],
    "evaluate": [candidates, texts, onnx_candidates],
    "gguf": [gguf_files],
    "gguf-to-hf": [ggufs_of_a_folder],
    "lora": [lambda: base_and_adapter("BASE", "ADAPTER")],
    "metadata": [ggufs_of_a_folder],
    "new-architecture": [new_architecture],
    "onnx": [onnx_files],
    "optimize": [tensorflow_files],
    "package": [onnx_files],
    "packed": [packed_folders],
    "quantize-dir": [ggml_files],
    "recipes": [recipe],
    "release": [fine_tunes],
    "target-size": [gguf_files, texts],
    "verify": [edge_files],
    "vision": [lambda: vision_folder.write_mistral3(Path("Ministral-3B"))],
}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for make in STAND_INS.get(page.stem, []):
        make()
    for program, *words in map(shlex.split, examples(page)):
        if program == "llama-imatrix":  # the whole text would take minutes
            llamacpp.imatrix(Path(words[1]), Path(words[-1]), chunks=1, context=32)
        elif "--input_data" in words:
            run(*words)
        elif words[0] in ("calibrate", "evaluate", "release") or "--calibrate" in words:
            run(*words, "--tokens", 1024 if "--text" in words else 512)
        else:
            run(*words, status=int(words[0] == "compare"))  # each compares a model with its quantized form


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "SECURITY.md"], ids=lambda p: p.stem
)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in PAGES[1:]}
