"""Opening models and saving arrays from Python."""

import gc
import os
import pickle

import ml_dtypes
import numpy as np
import pytest

from support import gguf_file, run, safetensors_file, synthetic
from support.binding import tp

NUMPY_TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "c8"]
NUMBERS = np.arange(24).reshape(2, 3, 4)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.fixture
def quantized(tmp_path):
    run("quantize", synthetic.llama_gguf(tmp_path / "m.gguf"), tmp_path / "q.gguf", "Q4_K_M")
    return tmp_path / "q.gguf"


def test_every_type_and_layout_of_numpy(tmp_path):
    arrays = {dtype: NUMBERS.astype(dtype) for dtype in NUMPY_TYPES + ["c16"]}
    arrays |= {"strided": NUMBERS.T[::2], "scalar": np.array(1.5), "empty": np.zeros((0, 3)), "ü": NUMBERS}
    tp.save(tmp_path / "m.npz", arrays | {"swapped": NUMBERS.astype(">i4"), "list": [1.5, 2.5]})
    arrays |= {"swapped": NUMBERS.astype("i4"), "list": np.array([1.5, 2.5])}
    model = tp.open(tmp_path / "m.npz")
    assert list(model) == list(arrays) and model.format == "npz"
    for name, array in arrays.items():
        assert_same(np.load(tmp_path / "m.npz")[name], array)
        assert_same(model[name].numpy(), array)
        assert_same(np.asarray(model[name]), array)
        assert (model[name].shape, model[name].nbytes) == (array.shape, array.nbytes)


@pytest.mark.parametrize("dtype, name", [("bfloat16", "BF16"), ("float8_e4m3fn", "F8_E4M3")])
def test_floats_that_numpy_lacks(tmp_path, dtype, name):
    array = np.linspace(-3, 3, 24).astype(getattr(ml_dtypes, dtype)).reshape(4, 6).T
    tp.save(tmp_path / "m.safetensors", {"w": array})
    assert (tmp_path / "m.safetensors").read_bytes().endswith(array.tobytes())
    tensor = tp.open(tmp_path / "m.safetensors")["w"]
    assert tensor.type == name and tensor.raw().tobytes() == array.tobytes()
    assert_same(tensor.numpy(), array.astype("f4"))


def test_blocks_are_decoded_across_reads(tmp_path, quantized, monkeypatch):
    monkeypatch.setattr(tp._tensor, "VALUES_A_READ", 768)
    run("convert", quantized, tmp_path / "f.safetensors", "--dtype", "f32")
    name = "blk.0.ffn_up.weight"
    tensor = tp.open(quantized)[name]
    assert tensor.type == "Q4_K" and tensor.raw().tobytes() in quantized.read_bytes()
    assert_same(tensor.numpy(), safetensors_file.read(tmp_path / "f.safetensors")[name])


def test_a_gguf_is_saved_again_as_it_was(tmp_path, quantized):
    with tp.open(quantized) as model:
        tp.save(tmp_path / "again.gguf", model, metadata=model.metadata)
    assert (tmp_path / "again.gguf").read_bytes() == quantized.read_bytes()


def test_metadata(tmp_path):
    plain = {"text": "ü\0", "count": 7, "minus": -7, "huge": 2**63, "half": 0.5, "far": 1e300, "yes": True}
    plain |= {"words": ["a", "", "\udcff"], "none": []}
    arrays = {"numbers": [1, -2], "own": np.array([1, 2], ">u2"), "byte": np.int8(3)}
    tp.save(tmp_path / "m.gguf", {"w": np.float32([1])}, metadata=plain | arrays)
    found = tp.open(tmp_path / "m.gguf").metadata
    assert_same(found.pop("numbers"), np.int32([1, -2]))
    assert_same(found.pop("own"), np.uint16([1, 2]))
    assert found == plain | {"byte": 3}
    tp.save(tmp_path / "m.gguf", {"w": np.float32([1])}, metadata={"half": 0.5, "text": "ü"})
    assert gguf_file.read(tmp_path / "m.gguf").metadata == {"half": 0.5, "text": "ü"}


def test_shards_and_formats(tmp_path):
    arrays = {f"w{i}": np.full(1000, i, "f4") for i in range(3)}
    tp.save(f"{tmp_path}/out/", arrays, max_shard_size=5000, metadata={"k": "v"})
    assert tp.open(tmp_path / "out").metadata["k"] == "v"
    assert len(list(tmp_path.glob("out/*.safetensors"))) == 3
    assert_same(tp.open(tmp_path / "out")["w2"].numpy(), arrays["w2"])
    tp.save(tmp_path / "m.data", arrays, to="gguf")
    assert tp.open(tmp_path / "m.data").format == "gguf"


def test_what_cannot_be_saved(tmp_path):
    out = tmp_path / "m.safetensors"
    for bad in (np.array(["text"]), np.zeros(2, ml_dtypes.int4), None, np.zeros(2, np.longdouble)):
        with pytest.raises(TypeError, match="tensor 'w' has the type"):
            tp.save(out, {"w": bad})
    for bad in ({"a": 1}, [[1]], [1, "a"], None, 2**64):
        with pytest.raises(TypeError, match="metadata 'k'"):
            tp.save(out, {"w": NUMBERS}, metadata={"k": bad}, to="gguf")
    for to, says in ((None, "only text"), ("npz", "not npz"), ("torch", "not torch")):
        with pytest.raises(tp.ArgumentError, match=says):
            tp.save(out, {"w": NUMBERS}, metadata={"k": 1}, to=to)
    with pytest.raises(TypeError, match="the path, then"):
        tp.save({"w": NUMBERS}, out)
    with pytest.raises(tp.ArgumentError, match="NUL"):
        tp.save(out, {"a\0b": NUMBERS})
    with pytest.raises(tp.ArgumentError, match="above 0"):
        tp.save(out, {"w": NUMBERS}, max_shard_size=-1)
    assert not list(tmp_path.iterdir())


def test_a_tensor_keeps_its_file_open(quantized):
    gc.collect()
    before = os.listdir("/dev/fd")
    with tp.open(quantized) as model:
        tensor = model["token_embd.weight"]
        values = tensor.numpy()
        assert "absent" not in model
    with pytest.raises(ValueError, match="closed"):
        model["token_embd.weight"]
    with pytest.raises(ValueError, match="cannot be pickled"):
        pickle.dumps(tensor)
    assert_same(tensor.numpy(), values)
    del tensor
    gc.collect()
    assert os.listdir("/dev/fd") == before


def test_a_file_that_shrinks_is_an_exception(quantized):
    tensor = list(tp.open(quantized).values())[-1]
    os.truncate(quantized, 100)
    with pytest.raises(tp.Error, match=r"q\.gguf"):
        tensor.numpy()
