"""Each limit of docs/limits.md, just exceeded, under a cap on memory and processor time."""

import json
import resource
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import SANITIZED, assert_fails, gguf_file, hf_folder, onnx_file, run, safetensors_file
from support.checkpoint_files import Raw, ckpt_entry, field, opcodes, tensor, torch_members, zip_bytes
from support.circle_file import Graph

MEMORY_CAP, SECONDS_CAP = 1_500_000_000, 30
TEXT, TENSORS, NESTING = 100_000_000, 1_000_000, 128
ONE = np.ones(1, "f4")


def caps():
    if not SANITIZED:  # a sanitizer reserves terabytes
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))


def put(name, data, zeros=0):
    """Writes a file that ends in a hole, and returns the command that opens it."""
    with open(name, "wb") as file:
        file.write(data)
        file.truncate(len(data) + zeros)
    return ["inspect", name]


def safetensors(header, zeros=0):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return put("m.safetensors", struct.pack("<Q", len(text)) + text, zeros)


def shaped(shape):
    return safetensors({"w": {"dtype": "U8", "shape": shape, "data_offsets": [0, 1]}}, 1)


def gguf(tensors, keys, rest=b"", zeros=0):
    return put("m.gguf", b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest, zeros)


def gguf_array(kind, count, size):
    return gguf(0, 1, struct.pack("<Q1sIIQ", 1, b"k", 9, kind, count), count * size)


def to_gguf(tensors):
    gguf_file.write(Path("m.gguf"), {"general.architecture": "any"}, tensors)
    return ["quantize", "m.gguf", "out.gguf", "COPY"]


def pickled(code):
    return put("m.pt", zip_bytes(torch_members(Raw(code)), zipfile.ZIP_DEFLATED))


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return put("m.onnx", b"\x08\x08" + field(7, graph))


def nested_groups():
    with h5py.File("m.h5", "w") as file:
        file["g/" * (NESTING + 1) + "w"] = ONE
    return ["inspect", "m.h5"]


def nested_folders():
    onnx_file.linear(Path("d/" * (NESTING + 2), "m.onnx"))
    return ["package", "d"]


def recipe(*rules, **keys):
    hf_folder.write_json("recipe.json", {"rules": list(rules), **keys})
    safetensors_file.write(Path("m.safetensors"), {"w": ONE})
    return ["convert", "m.safetensors", "out.npz", "--recipe", "recipe.json"]


def spelt(template, count):
    return " ".join(template.format(number) for number in range(count))


def vocabulary(tokens):
    hf_folder.write_llama("hf", tie_word_embeddings=True)
    hf_folder.write_tokenizer("hf")
    hf_folder.edit_json("hf/config.json", vocab_size=tokens)
    shapes = {
        name: array.shape for name, array in hf_folder.llama_tensors(1).items() if "lm_head" not in name
    }
    shapes["model.embed_tokens.weight"] = (tokens, hf_folder.WIDTH)
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * int(np.prod(shape))
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    Path(safetensors(header, end)[1]).replace("hf/model.safetensors")
    return ["quantize", "hf", "out.gguf", "F16"]


def long_zip_name():
    safetensors_file.write(Path("m.safetensors"), {"w" * 65532: ONE})
    return ["convert", "m.safetensors", "out.npz"]


def many_tensors():
    entry = b'"%d":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    return safetensors(b"{" + b",".join(entry % number for number in range(TENSORS + 1)) + b"}")


def ggml(tokens):
    return put("m.bin", struct.pack("<I7i", 0x67676D6C, tokens, 128, 256, 4, 1, 32, 1), 4 * tokens)


def activations(count):
    graph = Graph()
    graph.add("NEG", [graph.input("x", [count])], {"y": [count]})
    return ["quantize", graph.save(Path("m.circle")), "uint8", "--quiet", "--allow-mismatch"]


LIMITS = {
    "an edge tensor": (lambda: activations(2**28 + 1), "2^28"),
    "live activations": (lambda: activations(2**27 + 1), "2^28"),
    "rank": (lambda: shaped([1] * 17), "limit of 16"),
    "values": (lambda: shaped([2**24, 2**24 + 1]), "limit of 2^48"),
    "tensors": (many_tensors, "limit of 1000000"),
    "tensors in gguf": (lambda: gguf(TENSORS + 1, 0, zeros=40 * TENSORS), "limit of 1000000"),
    "entries in mindspore": (
        lambda: put("m.ckpt", ckpt_entry("w", [1], "UInt8", b"\0") * (TENSORS + 1)), "limit of 1000000"),
    "header": (lambda: put("m.safetensors", struct.pack("<Q2s", TEXT + 1, b'{"'), TEXT), "limit of 100"),
    "gguf header": (lambda: gguf_array(0, TEXT, 1), "limit of 100"),
    "side file": (lambda: put("m.safetensors.index.json", b"{", TEXT), "limit of 100"),
    "json nesting": (lambda: safetensors(b'{"w":' + b"[" * NESTING + b"]" * NESTING + b"}"), "limit of 128"),
    "protobuf nesting": (lambda: nested_graphs(NESTING // 3 + 1), "limit of 128"),
    "pickle nesting": (lambda: pickled(opcodes(tensor(ONE), {}) + b"\x85" * (NESTING + 1)), "limit of 128"),
    "hdf5 nesting": (nested_groups, "limit of 128"),
    "folder nesting": (nested_folders, "limit of"),
    "gguf keys": (lambda: gguf(0, 100_001, zeros=2_000_000), "100000 keys"),
    "gguf strings": (lambda: gguf_array(8, 4_000_001, 8), "limit of 4000000"),
    "gguf name": (lambda: to_gguf({"w" * 64: ONE}), "63"),
    "gguf rank": (lambda: to_gguf({"w": ONE.reshape([1] * 5)}), "4"),
    "ggml tokens": (lambda: ggml(2**22 + 1), "limit of 4194304"),
    "tokens": (lambda: vocabulary(2_000_001), "limit of 2000000"),
    "zip name": (long_zip_name, "too long for a zip"),
    "pickle opcodes": (lambda: pickled(b"N" + b"20" * 15_000_000), "limit of 30000000"),
    "pickle objects": (lambda: pickled(b"]" * 5_000_000), "limit of 200"),
    "protobuf fields": (lambda: put("m.onnx", b"\x08\x08" + field(7, b"\x0a\0" * 8_000_000)), "of 8000000"),
    "placeholders": (lambda: recipe({"a": spelt("{{p{}}}.", 9).replace(" ", ""), "b": None}), "at most 8"),
    "axes": (lambda: recipe({"a": f"w: ({spelt('x{}', 49)})", "b": None}), "at most 48"),
    "tensors on a side": (lambda: recipe({"a": spelt("w{}", 65).split(), "b": None}), "at most 64"),
    "expression nesting": (
        lambda: recipe(vars={"n": "(" * 129 + "1" + ")" * 129}), "limit of 128"),
}  # fmt: skip


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


TOO_MANY = ["tensors", "entries in mindspore"]


@pytest.mark.parametrize("name", [name for name in LIMITS if name not in TOO_MANY])
def test_just_past_a_limit(name, tmp_path):
    make, says = LIMITS[name]
    assert_fails(*make(), "--threads", 2, says=says, untouched=tmp_path, preexec_fn=caps)


@pytest.mark.parametrize("name", TOO_MANY)
def test_too_many_tensors_are_refused_cheaply(name):
    def cap():
        if not SANITIZED:
            resource.setrlimit(resource.RLIMIT_DATA, (200_000_000, 200_000_000))

    make, says = LIMITS[name]
    assert_fails(*make(), says=says, preexec_fn=cap)


def test_threads():
    assert_fails(*shaped([1]), "--threads", 1025, says="1024", status=2)


def deflated_zeros(name, member, head, size, claimed=None):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(member, "w") as file:
            file.write(head)
            for _ in range(size >> 24):
                file.write(bytes(1 << 24))
        if claimed:
            archive.infolist()[0].file_size = len(head) + claimed


def npy_head(size):
    text = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({size},)}}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text


def test_a_deflate_bomb_streams_in_less_memory_than_it_holds():
    size = 2**28
    deflated_zeros("m.npz", "w.npy", npy_head(size), size)

    def cap():
        caps()
        if not SANITIZED:
            resource.setrlimit(resource.RLIMIT_DATA, (size // 2, size // 2))

    said = run("inspect", "m.npz", "--stats", "--json", "--threads", 2, preexec_fn=cap).stdout
    assert f'"zeros":{size}' in said.replace(" ", "")


@pytest.mark.parametrize("claimed", [100, 2**25])
def test_a_member_that_lies_about_its_size(claimed, tmp_path):
    deflated_zeros("m.npz", "w.npy", npy_head(claimed), 2**24, claimed)
    assert_fails("convert", "m.npz", "out.pt", says="damaged", untouched=tmp_path, preexec_fn=caps)


def test_a_pickle_that_doubles_itself():
    assert_fails(*pickled(b"N" + b"2\x86" * 100), says=["m.pt", "tensors"], preexec_fn=caps)
