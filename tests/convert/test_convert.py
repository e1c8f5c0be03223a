"""convert: types, shards and folders."""

import json

import numpy as np
import pytest

from support import assert_fails, gguf_file, inspect, run, safetensors_file
from support.arrays import assert_identical
from support.checkpoint_files import put, tensor, torch_bytes

RANDOM = np.random.default_rng(0)
TENSORS = {f"w{i}": RANDOM.standard_normal((10, 25)).astype(np.float32) for i in range(5)}


@pytest.fixture
def folder(tmp_path):
    source = safetensors_file.write_shards(tmp_path / "in", TENSORS, 2, {"format": "pt", "author": "é"})
    config = '{"torch_dtype": "float32", "text_config": {"dtype": "float32"}, "eps": 1e-05, "x": NaN}'
    (source / "config.json").write_text(config)
    (source / "1_Pooling").mkdir()
    for name in ("tokenizer.json", "tokenizer.model", "1_Pooling/config.json", "training_args.bin"):
        (source / name).write_text(name)
    return source


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_floats_are_cast_and_integers_stay(tmp_path):
    whole = {"ids": np.array([2**62 + 1], "i8"), "mask": np.array([True, False])}
    source = safetensors_file.write(tmp_path / "in.safetensors", TENSORS | whole)
    for name, dtype in {"FP16": "f2", "float64": "f8"}.items():
        run("convert", source, tmp_path / "out.safetensors", f"--dtype={name}")
        expected = {key: value.astype(dtype) for key, value in TENSORS.items()} | whole
        assert_identical(safetensors_file.read(tmp_path / "out.safetensors"), expected)


@pytest.mark.parametrize(
    ("source_type", "target", "fits", "overflows"),
    [
        ("f4", "f16", 65519, 65520),
        ("f4", "f8_e4m3", 464, 465),
        ("f4", "bf16", 3.39e38, 3.4e38),
        ("f8", "f32", 3e38, 1e39),
    ],
)
def test_a_tensor_that_would_overflow_stays_wide(tmp_path, source_type, target, fits, overflows):
    tensors = {"safe": [fits, -np.inf, np.nan], "large": [overflows, 1, -overflows]}
    tensors = {name: np.array(values, source_type) for name, values in tensors.items()}
    source, out = safetensors_file.write(tmp_path / "in.safetensors", tensors), tmp_path / "out.safetensors"
    said = run("convert", source, out, "--dtype", target, "--strict").stderr
    assert "'large' is kept as" in said
    assert np.array_equal(safetensors_file.read(out)["large"], tensors["large"])
    assert {entry["name"]: entry["type"].lower() for entry in inspect(out)["tensors"]}["safe"] == target
    assert names(tmp_path) == ["in.safetensors", "out.safetensors"]

    said = run("convert", source, out, "--dtype", target, "--allow-mismatch", "--quiet").stderr
    assert "'large': 2 of 3 values overflowed" in said
    assert "safe" not in said


def test_a_wide_tensor_keeps_the_configs_type_and_stops_a_job_in_parts(tmp_path):
    source = safetensors_file.write_shards(tmp_path / "in", TENSORS | {"big": np.full(9, 1e6, "f4")}, 1)
    (source / "config.json").write_text('{"dtype": "float32"}')
    run("convert", source, tmp_path / "out", "--dtype", "f16", "--to", "torch")
    assert json.loads((tmp_path / "out/config.json").read_text()) == {"dtype": "float32"}
    assert [entry["type"] for entry in inspect(tmp_path / "out")["tensors"]].count("F32") == 1
    flags = "--dtype", "f16", "--max-shard-size", "1KB", "--resume"
    assert_fails("convert", source, tmp_path / "parts", *flags, says=["'big'", "too large"])


def test_a_gguf_converts_back_to_floats(tmp_path):
    codes = RANDOM.integers(-127, 128, (3, 32)).astype("i1")
    codes[:, 0] = 127
    weights = codes.astype("f4") / 8
    gguf_file.write(
        tmp_path / "f32.gguf", {"general.architecture": "llama"}, {"blk.0.attn_q.weight": weights}
    )
    run("quantize", tmp_path / "f32.gguf", tmp_path / "q.gguf", "Q8_0")
    assert inspect(tmp_path / "q.gguf")["tensors"][0]["type"] == "Q8_0"
    run("convert", tmp_path / "q.gguf", tmp_path / "out.safetensors")
    assert_identical(safetensors_file.read(tmp_path / "out.safetensors"), {"blk.0.attn_q.weight": weights})
    wide = tmp_path / "f64.gguf"
    assert_fails("convert", tmp_path / "q.gguf", wide, "--dtype", "f64", says="F64", untouched=tmp_path)


def test_fp8_weights_are_widened_with_their_scales(tmp_path):
    two = safetensors_file.Raw("F8_E4M3", np.full((2, 4), 0x40, "u1"))
    source = safetensors_file.write_shards(
        tmp_path / "in", {"l.weight": two, "l.weight_scale": np.array(3, "f4")}, 1
    )
    (source / "config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    run("convert", source, tmp_path / "out", "--dtype", "f16")
    assert_identical(safetensors_file.read(tmp_path / "out"), {"l.weight": np.full((2, 4), 6, "f2")})
    assert json.loads((tmp_path / "out/config.json").read_text()) == {}
    assert_fails("convert", source, tmp_path / "8", "--dtype", "f8_e5m2", says="scales", untouched=tmp_path)


@pytest.mark.parametrize("scale", ["weight_scale_inv", "scale_weight", "scale"])
def test_each_name_of_an_fp8_scale(tmp_path, scale):
    two = safetensors_file.Raw("F8_E4M3", np.full((2, 4), 0x40, "u1"))
    tensors = {"l.weight": two, f"l.{scale}": np.array(3, "f4"), "l.scale_input": np.array(5, "f4")}
    source, out = safetensors_file.write(tmp_path / "in.safetensors", tensors), tmp_path / "out.safetensors"
    run("convert", source, out, "--dtype", "f16")
    assert_identical(safetensors_file.read(out), {"l.weight": np.full((2, 4), 6, "f2")})

    safetensors_file.write(source, {"l.weight": two, "l.my_scales": np.array(3, "f4")})
    assert_fails("convert", source, out, "--dtype", "f16", says="l.my_scales", untouched=tmp_path)


@pytest.mark.parametrize("out", ["out", "out/pytorch_model.bin"])
def test_older_weights_that_would_be_loaded_first_are_refused(tmp_path, folder, out):
    run("convert", folder, tmp_path / "out")
    says = ["model.safetensors", "in place of the new"]
    assert_fails("convert", folder, tmp_path / out, "--to", "torch", says=says, untouched=tmp_path)
    run("convert", tmp_path / "out", tmp_path / out, "--to", "torch")  # the same weights hide nothing


def test_the_input_may_not_hide_the_changed_shards_beside_it(tmp_path):
    safetensors_file.write(tmp_path / "model.safetensors", TENSORS)
    job = ["convert", tmp_path, tmp_path, "--max-shard-size", "1KB"]
    assert_fails(*job, "--dtype", "f16", says="in place of the new", untouched=tmp_path)
    run(*job)  # the same weights hide nothing


def test_a_single_file_wins_over_older_shards(tmp_path, folder):
    newer = {"w0": np.ones(3, "f4")}
    safetensors_file.write(folder / "model.safetensors", newer)
    run("convert", folder, tmp_path / "out.safetensors")
    assert_identical(safetensors_file.read(tmp_path / "out.safetensors"), newer)


def test_a_checkpoints_strings_stay_out_of_a_gguf_and_a_page(tmp_path):
    weights = {"w": tensor(np.ones((2, 2), "f4"))}
    source = put(tmp_path / "last.pt", torch_bytes({"state_dict": weights, "hub_token": "hf_secret"}))
    run("convert", source, tmp_path / "raw.gguf")
    assert b"hf_secret" not in (tmp_path / "raw.gguf").read_bytes()
    run("compare", source, tmp_path / "raw.gguf", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "hub_token" in page
    assert "hf_secret" not in page


@pytest.mark.parametrize("name", ["out.safetensors", "out.gguf"])
def test_an_access_token_stays_behind_where_metadata_goes_along(tmp_path, name):
    keys = {"general.architecture": "own", "args.hub_token": "hf_secret"}
    source = safetensors_file.write(tmp_path / "m.safetensors", {"w": np.ones((2, 2), "f4")}, keys)
    assert "args.hub_token" in run("convert", source, tmp_path / name).stderr
    assert inspect(tmp_path / name)["metadata"]["general.architecture"] == "own"
    assert b"hf_secret" not in (tmp_path / name).read_bytes()


def test_a_key_is_only_for_torch(tmp_path, folder):
    assert_fails("convert", folder, tmp_path / "m.npz", "--key", "model", says="--key", untouched=tmp_path)


def test_a_folder_keeps_its_side_files(tmp_path, folder):
    out = tmp_path / "Model-1.5B"
    run("convert", folder, out)
    assert names(out) == [
        "1_Pooling/config.json",
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer.model",
    ]
    assert (out / "config.json").read_bytes() == (folder / "config.json").read_bytes()
    assert inspect(out)["metadata"] == {"format": "pt", "author": "é"}

    run("convert", folder, out, "--dtype", "bf16")
    config = json.loads((out / "config.json").read_text())
    assert (config["torch_dtype"], config["text_config"]["dtype"], config["eps"]) == (
        "bfloat16",
        "bfloat16",
        1e-5,
    )


def test_shards_replace_an_earlier_output_of_another_form(tmp_path, folder):
    out = tmp_path / "out"
    run("convert", folder, out)
    (out / "notes.txt").write_text("mine")
    for size, count in (("1KB", 5), ("2000", 3)):
        run("convert", folder, out, "--max-shard-size", size)
        shards = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
        assert [name for name in names(out) if name.startswith("model")] == [
            *shards,
            "model.safetensors.index.json",
        ]
        assert_identical(safetensors_file.read(out), TENSORS)
    assert json.loads((out / "model.safetensors.index.json").read_text())["metadata"]["total_size"] == 5000
    run("convert", folder, out, "--max-shard-size", "1GiB")
    assert [name for name in names(out) if name.startswith(("model", "notes"))] == [
        "model.safetensors",
        "notes.txt",
    ]


def test_the_bytes_do_not_depend_on_threads_or_kernels(tmp_path):
    weights = RANDOM.standard_normal((1100, 4099)).astype("f4")
    source = safetensors_file.write(tmp_path / "in.safetensors", {"w": weights})
    (tmp_path / "recipe.json").write_text('{"rules": [{"a": "w: r c", "b": "w: c r"}]}')
    for threads, level in ((1, "c"), (2, "avx2"), (7, "avx512")):
        options = "--recipe", tmp_path / "recipe.json", "--dtype", "f16", "--threads", threads, "--no-sync"
        run("convert", source, tmp_path / "out.safetensors", *options, env={"TENSORPRESS_CPU": level})
        assert_identical(safetensors_file.read(tmp_path / "out.safetensors"), {"w": weights.T.astype("f2")})


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["out.safetensor"], "names no known format"),
        (["out", "--to", "safetensor"], "did you mean 'safetensors'"),
        (["out", "--dtype", "bf61"], "did you mean 'BF16'"),
        (["out", "--dtype", "q4_0"], "quantize"),
        (["out", "--dtype", "int8"], "cannot convert"),
        (["out", "--reverse"], "--recipe"),
        (["out", "--crc"], "MindSpore"),
        (["out", "--max-shard-size", "big"], "size"),
        ([], "MODEL and OUT"),
    ],
)
def test_wrong_usage(tmp_path, folder, arguments, says):
    assert_fails("convert", folder, *arguments, says=says, status=2, untouched=tmp_path, cwd=tmp_path)
