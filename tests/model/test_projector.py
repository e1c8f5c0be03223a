"""--mmproj: files, types, notes and refusals. tests/conformance has libmtmd run the projectors."""

import numpy as np
import pytest

from support import assert_fails, gguf_file, run
from support.hf_folder import edit_json, write_json, write_tokenizer, write_weights
from support.lora import write_adapter
from support.vision_folder import LAYER, SHAPES, TOWER, write_mistral3


@pytest.fixture(autouse=True)
def tensors(tmp_path, monkeypatch):
    """A Mistral 3 in the folder `tiny` of the working directory."""
    monkeypatch.chdir(tmp_path)
    return write_mistral3(tmp_path / "tiny")


def quantize(*flags, kind="Q8_0", out="text.gguf"):
    return run("quantize", "tiny", out, kind, "--no-sync", *flags)


def refused(tmp_path, *flags, says, **options):
    assert_fails(
        "quantize", "tiny", "text.gguf", "Q8_0", "--mmproj", *flags, says=says, untouched=tmp_path, **options
    )


def test_the_projector_is_one_more_output(tmp_path, tensors):
    quantize(out="alone.gguf")
    result = quantize("--mmproj", "eyes.gguf")
    assert "eyes.gguf" in result.stdout + result.stderr
    assert "left out" not in result.stderr
    assert (tmp_path / "text.gguf").read_bytes() == (tmp_path / "alone.gguf").read_bytes()

    projector = gguf_file.read(tmp_path / "eyes.gguf")
    assert projector.metadata["general.type"] == "mmproj"
    assert list(projector.metadata["clip.vision.image_mean"]) == [0.25, 0.5, 0.75]
    assert not any(key.startswith("tokenizer.") for key in projector.metadata)
    assert len(projector.tensors) == len(SHAPES) + 1
    np.testing.assert_array_equal(
        projector.tensors["v.token_embd.img_break"].array(),
        tensors["language_model.model.embed_tokens.weight"][5],
    )


@pytest.mark.parametrize(
    ("kind", "flags", "up", "down"),
    [
        ("Q8_0", [], "F16", "F16"),
        ("F32", [], "F32", "F32"),
        ("BF16", [], "BF16", "BF16"),
        ("Q4_0,F32", [], "F16", "F16"),
        ("F32", ["--mmproj-type", "q8_0"], "Q8_0", "F16"),
    ],
)
def test_types(kind, flags, up, down, tmp_path):
    quantize("--mmproj", "eyes.gguf", *flags, kind=kind, out="texts/")
    types = {name: tensor.type for name, tensor in gguf_file.read(tmp_path / "eyes.gguf").tensors.items()}
    assert (types["v.blk.0.ffn_up.weight"], types["v.blk.0.ffn_down.weight"]) == (up, down)
    assert {types[f"{name}.weight"] for name in ("v.patch_embd", "v.pre_ln", "mm.patch_merger")} == {"F32"}


def test_a_dropped_tower_gets_a_note(tensors):
    said = quantize().stderr
    assert "the vision tower is left out" in said
    assert "--mmproj FILE" in said
    assert "audio" not in said
    write_weights("tiny", tensors | {"audio_tower.gain": np.ones(2, np.float32)})
    assert "the audio tower is left out" in quantize("--mmproj", "eyes.gguf").stderr


def test_a_tower_without_a_recipe(tmp_path):
    edit_json(
        "tiny/config.json", model_type="llava", vision_config=TOWER | {"model_type": "clip_vision_model"}
    )
    refused(tmp_path, "eyes.gguf", says=["no recipe", "'llava'"])
    assert "--mmproj has no recipe" in quantize().stderr


def test_a_users_own_recipe(tmp_path):
    edit_json("tiny/config.json", model_type="novel")
    write_json("novel.json", {"extends": "gguf/mistral3", "vars": {"projector": "'tower.json'"}})
    write_json("tower.json", {"extends": "mmproj/pixtral", "vars": {"image_size": 24}})
    quantize("--recipe", "novel.json", "--mmproj", "eyes.gguf")
    assert gguf_file.read(tmp_path / "eyes.gguf").metadata["clip.vision.image_size"] == 24


def test_a_model_without_a_tower(tmp_path, tensors):
    write_weights("tiny", {name: values for name, values in tensors.items() if name.startswith("language")})
    refused(tmp_path, "eyes.gguf", says=["no vision tower"])
    assert "tower" not in quantize().stderr
    assert_fails(
        "quantize",
        "text.gguf",
        "again.gguf",
        "Q8_0",
        "--mmproj",
        "eyes.gguf",
        says=["Hugging Face"],
        status=2,
    )


def test_a_fault_of_the_projector_leaves_no_text_model(tmp_path, tensors):
    """This one shows only while streaming."""
    tensors[f"{LAYER}.feed_forward.up_proj.weight"][0, 0] = 1e6
    write_weights("tiny", tensors)
    refused(tmp_path, "eyes.gguf", says=["ffn_up", "F16"])


def test_missing_parts(tmp_path):
    write_tokenizer("tiny")
    refused(tmp_path, "eyes.gguf", says=["[IMG_BREAK]"])
    edit_json("tiny/config.json", vision_config=TOWER | {"num_hidden_layers": 2})
    refused(tmp_path, "eyes.gguf", says=["layers.1.", "missing"])
    (tmp_path / "tiny/preprocessor_config.json").unlink()
    refused(tmp_path, "eyes.gguf", says=["preprocessor_config.json is missing"])


@pytest.mark.parametrize("path", ["text.gguf", "./text.gguf", "tiny/preprocessor_config.json", "tiny"])
def test_a_path_that_is_taken(path, tmp_path):
    refused(tmp_path, path, says=[path.removeprefix("./")])


def test_options_that_do_not_fit(tmp_path):
    refused(tmp_path, "eyes.gguf", "--mmproj-type", "Q4_K", says=["F32, F16, BF16 or Q8_0"], status=2)
    refused(
        tmp_path, "eyes.gguf", "--max-shard-size", "1MB", "--resume", says=["--mmproj", "--resume"], status=2
    )
    assert_fails(
        "quantize", "tiny", "text.gguf", "Q8_0", "--mmproj-type", "F16", says=["needs --mmproj"], status=2
    )


def test_an_adapter_on_the_tower_reaches_the_projector(tmp_path, tensors):
    shapes = {
        f"model.{name}": tensors[name].shape for name in tensors if name.endswith("attention.v_proj.weight")
    }
    b, a = next(iter(write_adapter(tmp_path / "one", shapes).values()))
    quantize("--mmproj", "plain.gguf", kind="F32")
    quantize("--mmproj", "tuned.gguf", "--lora", "one", kind="F32")
    plain, tuned = (
        gguf_file.read(name).tensors["v.blk.0.attn_v.weight"] for name in ("plain.gguf", "tuned.gguf")
    )
    np.testing.assert_allclose(tuned.array() - plain.array(), b @ a, atol=1e-5)
