"""Reading ggml, ggmf and ggjt files."""

import struct

import numpy as np
import pytest

from support import assert_fails, gguf_file, inspect, run, safetensors_file
from support import legacy_ggml as legacy

MODEL = legacy.tensors()
QUANTIZED = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
ROLES = {
    "tok_embeddings": "token_embd", "attention.wq": "attn_q", "attention.wk": "attn_k",
    "attention.wv": "attn_v", "attention.wo": "attn_output", "feed_forward.w1": "ffn_gate",
    "feed_forward.w2": "ffn_down", "feed_forward.w3": "ffn_up", "attention_norm": "attn_norm",
    "layers": "blk",
}  # fmt: skip


def gguf_name(name):
    for old, new in ROLES.items():
        name = name.replace(old, new)
    return "output_norm.weight" if name == "norm.weight" else name


def as_gguf(path, kind="COPY"):
    run("quantize", path, path.with_name("out.gguf"), kind, "--no-sync")
    return gguf_file.read(path.with_name("out.gguf"))


def patch(path, offset, number):
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, offset, number)
    path.write_bytes(data)


@pytest.mark.parametrize(("container", "parts"), [("ggml", 2), ("ggmf", 4), ("ggjt3", 1)])
def test_inspect_shows_the_joined_model(tmp_path, container, parts):
    listing = inspect(legacy.write(tmp_path, MODEL, container, parts=parts))
    assert listing["format"] == container[:4]
    assert listing["metadata"].items() >= {"n_embd": 128, "n_layer": 2, "parts": parts, "ftype": 1}.items()
    found = [(tensor["name"], tuple(tensor["shape"]), tensor["bytes"]) for tensor in listing["tensors"]]
    assert found == [(name, values.shape, values.nbytes) for name, values in MODEL.items()]


@pytest.mark.parametrize("kind", ["F16", *QUANTIZED])
@pytest.mark.parametrize(("container", "parts"), [("ggmf", 2), ("ggjt1", 1), ("ggjt2", 1), ("ggjt3", 1)])
def test_convert_gives_the_values(tmp_path, container, parts, kind):
    out = tmp_path / "out.safetensors"
    run("convert", legacy.write(tmp_path, MODEL, container, kind, parts), out, "--dtype", "f32", "--no-sync")
    found = safetensors_file.read(out)
    assert found.keys() == MODEL.keys()
    for name, values in MODEL.items():
        expected = (
            legacy.dequantize(values, kind, container) if kind != "F16" and values.ndim == 2 else values
        )
        np.testing.assert_array_equal(found[name], expected, name)


@pytest.mark.parametrize("kind", QUANTIZED)
@pytest.mark.parametrize(("container", "parts"), [("ggmf", 2), ("ggjt2", 1)])
def test_old_blocks_keep_their_codes_in_gguf(tmp_path, container, parts, kind):
    model = as_gguf(legacy.write(tmp_path, MODEL, container, kind, parts))
    assert model.metadata["general.file_type"] == legacy.NUMBERS[kind][1]
    for name, values in MODEL.items():
        tensor = model.tensors[gguf_name(name)]
        if values.ndim == 2:
            assert tensor.type == kind
            assert tensor.data.tobytes() == legacy.pack(*legacy.quantize(values, kind), kind, "ggjt3")


@pytest.mark.parametrize(("kv_width", "context", "epsilon"), [(128, 2048, 1e-6), (64, 4096, 1e-5)])
def test_llama_keys_and_tensors(tmp_path, kv_width, context, epsilon):
    source = legacy.tensors(kv_width=kv_width)
    source["norm.weight"] = source["norm.weight"].astype(np.float16)
    model = as_gguf(legacy.write(tmp_path, source | {"rope.freqs": np.ones(16, np.float32)}, parts=2))
    expected = {
        "context_length": context, "embedding_length": 128, "block_count": 2, "feed_forward_length": 256,
        "rope.dimension_count": 32, "attention.head_count": 4, "attention.head_count_kv": kv_width // 32,
        "attention.layer_norm_rms_epsilon": np.float32(epsilon),
    }  # fmt: skip
    assert {key: model.metadata[f"llama.{key}"] for key in expected} == expected
    assert model.tensors.keys() == set(map(gguf_name, source))
    assert model.tensors["output_norm.weight"].type == "F32"
    for name, values in source.items():
        np.testing.assert_array_equal(model.tensors[gguf_name(name)].array(), values)


@pytest.mark.parametrize(("container", "scores"), [("ggmf", [0, -0.5, -1]), ("ggml", [-1e9, -260, -261])])
def test_vocabulary(tmp_path, container, scores):
    tokens = legacy.vocabulary([b"  ", b" a b", b"\xc3\xa9\0", b" a b", b""])
    tokens[3 + 0xFF] = ("\ufffd".encode(), 0)
    source = legacy.write(tmp_path, legacy.tensors(tokens=len(tokens)), container, tokens=tokens)
    metadata = as_gguf(source).metadata
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁▁", "▁a▁b", "é\0"]
    assert metadata["tokenizer.ggml.tokens"] == [*pieces, "[UNUSED 262]", "[UNUSED 263]"]
    assert list(metadata["tokenizer.ggml.token_type"]) == [2, 3, 3] + [6] * 256 + [1, 1, 1, 5, 5]
    assert list(metadata["tokenizer.ggml.scores"][259:262]) == scores


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"layers.1.ffn_norm.weight": None}, ["layers.1.ffn_norm.weight", "missing"]),
        ({"output.weight": np.zeros((5, 128), np.float16)}, ["output.weight", "[5, 128]", "[268, 128]"]),
        ({"layers.0.attention.wk.weight": np.zeros((48, 128), np.float16)}, ["wk.weight", "4 heads"]),
        ({"extra.bias": np.zeros(3, np.float32)}, ["extra.bias", "no place"]),
    ],
)
def test_a_model_that_is_no_llama_gives_no_gguf(tmp_path, change, words):
    source = legacy.write(
        tmp_path, {name: values for name, values in (MODEL | change).items() if values is not None}
    )
    assert_fails("quantize", source, tmp_path / "out.gguf", "Q8_0", says=[source, *words], untouched=tmp_path)


def test_a_scale_too_large_for_todays_blocks(tmp_path):
    source = legacy.write(
        tmp_path, MODEL | {"output.weight": np.full((268, 128), 1e7, np.float32)}, kind="Q4_0"
    )
    out = tmp_path / "out.gguf"
    assert_fails("quantize", source, out, "COPY", says=["output.weight", "scale"], untouched=tmp_path)


FIRST_TENSOR = legacy.encode(MODEL).index(b"tok_embeddings") - 20


@pytest.mark.parametrize(
    ("offset", "number", "words"),
    [
        (4, 9, "no version 9"),
        (8, 2**31, "limit"),
        (8, 100_000, "truncated"),
        (20, 0, "not a LLaMA model"),
        (28, 64, "not a LLaMA model"),
        (36, 2**32 - 1, "truncated"),
        (FIRST_TENSOR, 99, "damaged"),
        (FIRST_TENSOR + 4, 2**32 - 1, "damaged"),
        (FIRST_TENSOR + 8, 4, "Q4_2"),
        (FIRST_TENSOR + 8, 12, "unknown type 12"),
        (FIRST_TENSOR + 16, 2**32 - 1, "truncated"),
        (FIRST_TENSOR + 20, 0x78787878, "no tok_embeddings"),
    ],
)
def test_damaged_field(tmp_path, offset, number, words):
    path = legacy.write(tmp_path, MODEL)
    patch(path, offset, number)
    assert_fails("inspect", path, says=[path, words])


def test_cut_anywhere(tmp_path):
    data, path = legacy.encode(MODEL, "ggjt1"), tmp_path / "cut.bin"
    for size in [4, 7, 20, 38, 500, *range(FIRST_TENSOR, FIRST_TENSOR + 70, 6), len(data) - 1]:
        path.write_bytes(data[:size])
        assert_fails("inspect", path, says=[path, "truncated"])


def test_a_later_part_alone(tmp_path):
    second = legacy.part_path(legacy.write(tmp_path, MODEL, parts=2), 1)
    assert_fails("inspect", second, says=[second, "name the first"])


def test_llama_2_is_told_from_llama_1_or_refused(tmp_path):
    def settings(path, *flags):
        run("quantize", path, tmp_path / "out.gguf", "COPY", "--no-sync", *flags)
        metadata = gguf_file.read(tmp_path / "out.gguf").metadata
        return metadata["llama.attention.layer_norm_rms_epsilon"], metadata["llama.context_length"]

    llama_1, llama_2 = (np.float32(1e-6), 2048), (np.float32(1e-5), 4096)
    like_7b = legacy.tensors(width=64, hidden=32, layers=32)
    assert settings(legacy.write(tmp_path, like_7b, "ggjt2", heads=32)) == llama_1
    path = legacy.write(tmp_path, like_7b, "ggjt3", heads=32)
    assert_fails("convert", path, tmp_path / "bad.gguf", says=["Llama 2", "params.json"], untouched=tmp_path)
    stated = "--override-kv", "llama.attention.layer_norm_rms_epsilon=float:1e-5"
    assert settings(path, *stated)[0] == llama_2[0]
    path = path.rename(tmp_path / "llama-2-7b-chat.ggmlv3.bin")
    assert settings(path) == llama_2
    (tmp_path / "config.json").write_text('{"rms_norm_eps": 1e-6}')
    assert settings(path) == llama_1
    (tmp_path / "params.json").write_text('{"norm_eps": 1e-5}')
    assert settings(path) == llama_2


def test_blocks_in_the_layout_of_the_first_days_are_refused(tmp_path):
    path = legacy.write(tmp_path, MODEL, "ggml", "Q4_0")
    run("inspect", path)
    stored = legacy.pack(*legacy.quantize(MODEL["tok_embeddings.weight"], "Q4_0"), "Q4_0", "ggml")
    blocks = np.frombuffer(stored, "u1").reshape(-1, 4, 20)
    by_row = np.hstack([blocks[..., :4].reshape(-1, 16), blocks[..., 4:].reshape(-1, 64)])
    path.write_bytes(path.read_bytes().replace(stored, by_row.tobytes()))
    assert_fails("convert", path, tmp_path / "out.npz", says="first days", untouched=tmp_path)
