"""A small job for each command and each format that writes. A job makes its inputs in the current folder."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support import (
    hf_folder,
    keras_file,
    legacy_ggml,
    llama_variants,
    onnx_file,
    run,
    safetensors_file,
    savedmodel_file,
    serving_folder,
    statistics_file,
)
from support.circle_file import Graph, save_samples
from support.lora import write_adapter
from support.synthetic import llama_gguf, weights
from support.triton_configs import GOOD, write_repository

# Loading ONNX Runtime for every fault takes long.
PACKAGE = "package m.onnx -o repository --force" + ("" if os.environ.get("THOROUGH") else " --no-run")


class Job(NamedTuple):
    inputs: list  # functions that write them
    line: str
    stepwise: bool = False  # its files appear one after another, by design
    goes_on: bool = False  # after its commit, to a report or the next model, where it can still fail
    downloads: bool = False  # the folder "hf", from a local server
    reports: str = ""  # a file that records a failed check, and so is written all the same


def hugging_face():
    hf_folder.write_llama("hf")
    hf_folder.write_tokenizer("hf")


def adapter():
    Path("hf/README.md").write_text("---\nlicense: mit\nbase_model: a/b\ntags: [a]\n---\n")
    write_adapter(
        Path("adapter"), {"model.layers.0.self_attn.q_proj.weight": (hf_folder.WIDTH, hf_folder.WIDTH)}
    )


def gguf():
    model = llama_gguf(Path("m.gguf"), layers=1, hidden=256, vocabulary=260, tied=True)
    llama_variants.write_imatrix(Path("imatrix.gguf"), llama_variants.importance_for(model))


def statistics():
    statistics_file.write(Path("statistics.gguf"), statistics_file.covariances_for(Path("m.gguf")))


def for_servers():
    serving_folder.write_model(Path("hf"), width=64, ff=64, layers=1)


def converted():
    run("quantize", "hf", "m.gguf", "Q8_0", "--no-sync")


def checkpoint():
    tensors = {name: weights(name, (8, 12), "f4") for name in "abcd"}
    safetensors_file.write_shards(Path("shards"), tensors, 2)
    np.savez_compressed("m.npz", **tensors)
    for name in ("m.pt", "m.ckpt", "m.h5"):
        run("convert", "shards", name, "--dtype", "f16", "--no-sync")
    rules = [{"a": ["a: r c", "b: s c"], "b": "ab: c r+s"}, {"a": "c", "b": None}, {"a": "d", "b": "e"}]
    Path("recipe.json").write_text(json.dumps({"rules": rules}))


def ggml():
    legacy_ggml.write(Path("models/7B"), legacy_ggml.tensors(width=128, hidden=128, layers=1), parts=2)


def onnx():
    Path("w.bin").write_bytes(weights("w", (64, 32), "f4").tobytes())
    weight = onnx_file.external("w", (64, 32), "w.bin")
    onnx_file.linear(Path("m.onnx"), x=("n", 64), y=("n", 32), weight=weight)


def repository():
    write_repository(Path("repository"), {"m": GOOD})


def edge():
    graph = Graph()
    constants = [graph.constant("w", weights("w", (40, 32), "f4")), graph.constant("b", np.ones(40))]
    graph.add("FULLY_CONNECTED", [graph.input("x", [1, 32]), *constants], {"y": [1, 40]})
    graph.save(Path("m.circle"))
    graph.save(Path("m.tflite"))
    samples = weights("x", (3, 1, 32), "f4")
    np.save("samples.npy", samples)
    save_samples(Path("samples.h5"), [[sample] for sample in samples])


def golden():
    run("dump", "m.circle", "--tensors_to_hdf5", "dump.h5", "--no-sync")
    hf_folder.write_json("golden/b.json", {"weights": [1] * 40})


def saved_model():
    savedmodel_file.recommender(Path("saved"), shards=2)


def keras_archive():
    keras_file.write_archive(Path())


def keras_export():
    savedmodel_file.keras_like(Path("saved"), shards=2)


JOBS = {
    "hf to gguf": Job([hugging_face], "quantize hf out/m.gguf Q8_0 --html page.html"),
    "merge": Job([hugging_face, adapter], "quantize hf out.gguf Q8_0 --lora adapter"),
    "gguf adapter": Job([hugging_face, adapter], "convert adapter out.gguf --base hf"),
    "edit": Job([gguf], "edit m.gguf out.gguf --set general.tags=[] --delete llama.rope.dimension_count"),
    "several types": Job([gguf], "quantize m.gguf out/ Q4_K_M,Q8_0 --imatrix imatrix.gguf"),
    "split gguf": Job([gguf], "quantize m.gguf out.gguf Q4_0 --max-shard-size 100KB"),
    "target size": Job([gguf], "quantize m.gguf out.gguf --target-bpw 5 --imatrix imatrix.gguf"),
    "feedback": Job([gguf, statistics], "quantize m.gguf out.gguf Q4_K_M --imatrix statistics.gguf"),
    "serving": Job([for_servers], "quantize hf out/ W4A16 --to gptq"),
    "way back": Job([hugging_face, converted], "convert m.gguf out/ --to hf"),
    "folder": Job([hugging_face], "convert hf out/ --dtype bf16 --max-shard-size 20KB"),
    "part": Job([checkpoint], "convert shards out/ --max-shard-size 600 --part 1/2", stepwise=True),
    "recipe to torch": Job([checkpoint], "convert shards out.pt --recipe recipe.json"),
    "torch to mindspore": Job([checkpoint], "convert m.pt out.ckpt --crc"),
    "mindspore to npz": Job([checkpoint], "convert m.ckpt out.npz"),
    "npz to hdf5": Job([checkpoint], "convert m.npz out.h5"),
    "hdf5 to safetensors": Job([checkpoint], "convert m.h5 out.safetensors"),
    "keras": Job([keras_archive], "convert m.keras out.safetensors"),
    "compare": Job([checkpoint], "compare shards m.pt --html page.html --atol 1", goes_on=True),
    "verify": Job([edge, golden], "verify --input_h5 dump.h5 --expect_dir golden --mode fake_quantization "
                  "--junit junit.xml", reports="./junit.xml"),
    "quantize-dir": Job([ggml], "quantize-dir 7B"),
    "quantize-dir to gguf": Job([ggml], "quantize-dir 7B --to gguf"),
    "onnx int4": Job([onnx], "quantize m.onnx out.onnx int4"),
    "onnx fp16": Job([onnx], "quantize m.onnx out.onnx fp16"),
    "package": Job([onnx], f"{PACKAGE} --quantize int8 --warmup", goes_on=True),
    "package over a model": Job([onnx, repository], f"{PACKAGE} --no-zip", goes_on=True),
    "download": Job([hugging_face], "quantize hf:owner/model out.gguf Q8_0", downloads=True),
    "stream": Job([hugging_face], "quantize hf:owner/model out.gguf Q8_0 --stream", downloads=True),
    "calibrate": Job([edge], "calibrate --input_model m.circle --output_model out.circle "
                     "--input_data samples.h5"),
    "circle": Job([edge], "quantize m.circle out.circle uint8 --input_data samples.npy"),
    "tflite": Job([edge], "quantize m.tflite out.tflite int8 --input_data samples.npy --html page.html"),
    "optimize": Job([saved_model], "optimize -I saved -O out"),
    "stack tables": Job([keras_export], "optimize -I saved -O out"),
    "kunpeng": Job([saved_model], "optimize -I saved -O out --target kunpeng embed layout_matmul"),
    "dump": Job([edge], "dump m.circle --tensors_to_hdf5 out.h5"),
}  # fmt: skip
