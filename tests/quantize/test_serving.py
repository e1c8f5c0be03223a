"""Quantized safetensors, decoded with numpy. tests/conformance/serving has the real readers."""

import json
import re

import numpy as np
import pytest

from support import assert_fails, hf_folder, run, safetensors_file
from support.lora import write_adapter
from support.program import contents
from support.serving_folder import (
    CASES,
    E2M1,
    decode,
    distance,
    quantize,
    settings_of,
    unstacked,
    write_model,
)

CT = "compressed-tensors"
# The most relative error on Gaussian weights.
BUDGETS = {
    "FP8_DYNAMIC": 0.0265, "FP8_BLOCK": 0.027, "W8A8": 0.0072, "W8A16": 0.0064, "W4A16": 0.1,
    "W4A16_ASYM": 0.098, "NVFP4A16": 0.085, "MXFP4A16": 0.116, "W2A16": 0.34, "W3A16": 0.175, "W5A16": 0.043,
    "W6A16": 0.022,
}  # fmt: skip
ONE_OF_EACH = [(CT, "W4A16_ASYM"), (CT, "FP8_BLOCK"), (CT, "NVFP4A16"), ("gptq", "W4A16"), ("mlx", "W3A16")]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, write_model(folder, layers=1)


def is_ignored(folder, module):
    """As compressed-tensors matches."""
    entries = settings_of(folder)["ignore"]
    return module in entries or any(re.match(entry[3:], module) for entry in entries if entry[:3] == "re:")


def assert_reported(decoded, weights, report):
    assert decoded
    for name, values in decoded.items():
        assert distance(values, weights[name]) == pytest.approx(report[name]["error"], rel=1e-3), name


@pytest.mark.parametrize(("layout", "scheme"), CASES)
def test_every_scheme_decodes_with_the_error_that_it_reports(tmp_path, llama, layout, scheme):
    folder, weights = llama
    report = quantize(folder, tmp_path, layout, scheme)
    decoded, stored = decode(tmp_path), safetensors_file.read(tmp_path)
    assert len(decoded) == (9 if layout == "mlx" else 7)
    assert_reported(decoded, weights, report)
    assert max(report[name]["error"] for name in decoded) < BUDGETS[scheme]
    for name, tensor in safetensors_file.read(folder).items():
        assert name in decoded or np.array_equal(stored[name].bits, tensor.bits)
    assert (tmp_path / "tokenizer.json").exists()


@pytest.mark.parametrize(("layout", "scheme"), ONE_OF_EACH)
def test_the_same_bytes_on_any_processor_and_threads(tmp_path, llama, layout, scheme):
    quantize(llama[0], tmp_path / "a", layout, scheme, "--threads", 3)
    quantize(llama[0], tmp_path / "b", layout, scheme, "--threads", 1, env={"TENSORPRESS_CPU": "c"})
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize(
    ("layout", "scheme", "rows"),
    [
        (CT, "FP8_BLOCK", 4200),
        (CT, "W4A16_ASYM", 4200),
        pytest.param("awq", "W4A16", 131_112, marks=pytest.mark.thorough),
    ],
)
def test_a_layer_of_several_tiles_with_a_ragged_end(tmp_path, layout, scheme, rows):
    name, tall = (
        "model.layers.0.extra_proj.weight",
        np.random.default_rng(0).standard_normal((rows, 128), "f4"),
    )
    weights = write_model(tmp_path / "m", layers=0, change=lambda arrays: arrays.update({name: tall}))
    report = quantize(tmp_path / "m", tmp_path / "q", layout, scheme)
    assert_reported(decode(tmp_path / "q"), weights, report)


def test_shards_hold_the_same_and_can_be_made_in_parts(tmp_path, llama):
    job = "gptq", "W4A16", "--max-shard-size", "60KB"
    quantize(llama[0], tmp_path / "one", *job[:2])
    quantize(llama[0], tmp_path / "many", *job)
    for part in "1/2", "2/2":
        quantize(llama[0], tmp_path / "parts", *job, "--part", part)
    quantize(llama[0], tmp_path / "parts", *job, "--resume")
    assert len(list((tmp_path / "many").glob("*.safetensors"))) > 3
    one, many, parts = (decode(tmp_path / name) for name in ("one", "many", "parts"))
    assert all(
        np.array_equal(one[name], many[name]) and np.array_equal(one[name], parts[name]) for name in one
    )


def test_fused_layers_share_their_global_scale(tmp_path):
    def enlarge(arrays):
        arrays["model.layers.0.self_attn.v_proj.weight"] *= 9
        arrays["model.layers.0.mlp.experts.1.gate_proj.weight"] *= 9

    write_model(tmp_path / "m", "qwen3_moe", width=64, ff=64, layers=1, change=enlarge)
    report = quantize(tmp_path / "m", tmp_path / "q", CT, "NVFP4A16", "--allow-mismatch")
    stored = safetensors_file.read(tmp_path / "q")

    def scale(module):
        return stored[f"model.layers.0.{module}_proj.weight_global_scale"].item()

    assert scale("self_attn.q") == scale("self_attn.k") == scale("self_attn.v") < scale("self_attn.o")
    assert scale("mlp.experts.1.gate") == scale("mlp.experts.1.up") < scale("mlp.experts.0.up")
    assert max(tensor["error"] or 0 for tensor in report.values()) < 0.09


def test_every_float_layer_is_listed_and_its_partners_stay_float_too(tmp_path):
    extra = {
        "vision_tower.encoder.layers.0.mlp.fc1.weight": np.ones((8, 20)),
        "model.layers.0.odd.weight": np.ones((8, 64)),
    }
    weights = write_model(
        tmp_path / "m", "qwen3_moe", width=64, ff=64, change=lambda arrays: arrays.update(extra)
    )
    flags = (
        "--exclude",
        r"0\.self_attn\.k_proj",
        "--exclude",
        r"layers\.1\.mlp\.experts\.2\.down_proj\.weight",
    )
    for layout in CT, "gptq", "awq":
        quantize(tmp_path / "m", tmp_path / layout, layout, "W4A16", *flags, "--allow-mismatch")
    modules = {name[:-7] for name, array in weights.items() if array.ndim == 2 and "embed" not in name}
    floats = modules - {name[:-7] for name in decode(tmp_path / CT)}
    expected = r"lm_head|vision|odd|gate$|0\.self_attn\.[qkv]_|1\.mlp\.experts"
    assert floats == {module for module in modules if re.search(expected, module)}
    assert floats == {module for module in modules if is_ignored(tmp_path / CT, module)}
    assert is_ignored(tmp_path / CT, "model.vision_tower.encoder.layers.0.mlp.fc1")
    assert is_ignored(tmp_path / CT, "model.language_model.layers.0.self_attn.q_proj")
    assert floats == set(settings_of(tmp_path / "awq")["modules_to_not_convert"])
    gptq = settings_of(tmp_path / "gptq")
    assert modules - floats == set(gptq["modules_in_block_to_quantize"][0])
    assert floats - {"lm_head"} == {
        m for m in modules if any(re.match(key[2:], m) for key in gptq["dynamic"])
    }


def test_a_tied_head_is_ignored_although_no_tensor_names_it(tmp_path):
    write_model(
        tmp_path / "m", width=64, ff=64, tie_word_embeddings=True, change=lambda a: a.pop("lm_head.weight")
    )
    quantize(tmp_path / "m", tmp_path / "q", CT, "W8A8")
    assert is_ignored(tmp_path / "q", "lm_head")


def test_float_layers_are_ignored_under_the_names_that_transformers_gives_them(tmp_path):
    extra = {"backbone.layers.0.mixer.odd.weight": np.ones((8, 64))}
    write_model(
        tmp_path / "m", "mixtral", width=64, ff=64, layers=1, change=lambda arrays: arrays.update(extra)
    )
    quantize(tmp_path / "m", tmp_path / "q", CT, "W8A16")
    assert is_ignored(tmp_path / "q", "model.layers.0.mlp.router")
    assert is_ignored(tmp_path / "q", "model.layers.0.mixer.odd")
    assert not is_ignored(tmp_path / "q", "model.layers.0.mlp.experts.0.gate_proj")


@pytest.mark.parametrize(("model_type", "names"), [("qwen3_moe", ()), ("mixtral", (("w1", "w3", "w2"),))])
def test_mlx_gets_its_experts_stacked(tmp_path, model_type, names):
    weights = write_model(tmp_path / "m", model_type, width=64, ff=192, layers=1, experts=11)
    quantize(tmp_path / "m", tmp_path / "q", "mlx", "W8A16")
    assert not any(".experts." in name for name in safetensors_file.read(tmp_path / "q"))
    decoded = unstacked(decode(tmp_path / "q"), *names)
    assert len(decoded) == 6 + 33
    assert max(distance(values, weights[name]) for name, values in decoded.items()) < 0.006


def test_a_width_gets_the_group_that_divides_it(tmp_path):
    write_model(tmp_path / "m", width=128, ff=192, layers=1)
    job = "quantize", tmp_path / "m", tmp_path / "q", "W4A16", "--to", "gptq"
    assert_fails(*job, "--group-size", 128, says=["down_proj", "--group-size 64"], untouched=tmp_path)
    assert "groups of 64" in run(*job).stderr
    assert settings_of(tmp_path / "q")["group_size"] == 64


def test_groups_of_zeros_get_scales_that_loaders_can_divide_by(tmp_path):
    name = "model.layers.0.mlp.up_proj"
    write_model(
        tmp_path / "m", width=64, ff=64, layers=1, change=lambda arrays: arrays[f"{name}.weight"].fill(0)
    )
    for layout, scheme in (CT, "NVFP4A16"), (CT, "FP8_DYNAMIC"), ("awq", "W4A16"):
        quantize(tmp_path / "m", tmp_path / scheme, layout, scheme)
        stored = safetensors_file.read(tmp_path / scheme)
        assert np.all(stored[f"{name}.scales"] if layout == "awq" else stored[f"{name}.weight_scale"].bits)
        assert not decode(tmp_path / scheme)[f"{name}.weight"].any()


def test_an_adapter_is_merged_first(tmp_path, llama):
    folder, weights = llama
    factors = write_adapter(tmp_path / "a", {name: array.shape for name, array in weights.items()})
    quantize(folder, tmp_path / "q", CT, "W8A16", "--lora", tmp_path / "a")
    decoded = decode(tmp_path / "q")
    assert max(distance(decoded[name], weights[name] + b @ a) for name, (b, a) in factors.items()) < 0.01


@pytest.mark.parametrize(("layout", "scheme"), [(CT, "FP8_DYNAMIC"), ("mlx", "W8A16")])
def test_a_quantized_source_needs_consent_and_loses_its_old_config(tmp_path, llama, layout, scheme):
    quantize(llama[0], tmp_path / "first", layout, scheme)
    job = "quantize", tmp_path / "first", tmp_path / "second", "W4A16", "--to", "awq"
    assert_fails(*job, says="--allow-requantize", untouched=tmp_path)
    run(*job, "--allow-requantize")
    text = (tmp_path / "second/config.json").read_text()
    assert text.count('"quantization') == 1
    assert json.loads(text)["quantization_config"]["quant_method"] == "awq"
    assert safetensors_file.read(tmp_path / "second")["lm_head.weight"].dtype == "BF16"
    assert (
        max(distance(values, llama[1][name]) for name, values in decode(tmp_path / "second").items()) < 0.11
    )


def write_mixture(folder, model_type, tensors, **config):
    hf_folder.write_json(folder / "config.json", {"model_type": model_type, "dtype": "float32"} | config)
    hf_folder.write_weights(folder, {f"model.layers.0.mlp.experts.{k}": v for k, v in tensors.items()})


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("width", "ff"), [(64, 64), (64, 32), (1024, 1088)])
def test_experts_in_one_tensor_are_split_either_way_round(tmp_path, is_transposed, width, ff):
    random = np.random.default_rng(0)
    gate_up, down = (random.standard_normal((2, *shape), "f4") for shape in [(2 * ff, width), (width, ff)])
    stored = {"gate_up_proj": gate_up, "down_proj": down}
    if is_transposed:
        stored = {name: array.swapaxes(1, 2).copy() for name, array in stored.items()}
    write_mixture(tmp_path / "m", "qwen3_5_moe", stored)
    exact = {"gate": gate_up[:, :ff], "up": gate_up[:, ff:], "down": down}
    for layout in CT, "mlx":
        quantize(tmp_path / "m", tmp_path / layout, layout, "W8A16")
        decoded = unstacked(decode(tmp_path / layout))
        assert len(decoded) == 6
        for word, matrices in exact.items():
            for i, matrix in enumerate(matrices):
                assert distance(decoded[f"model.layers.0.mlp.experts.{i}.{word}_proj.weight"], matrix) < 0.007


@pytest.mark.parametrize(
    ("shapes", "layout", "says"),
    [
        ({"gate_up_proj": (2, 64, 64)}, CT, "needs a tensor model.layers.0.mlp.experts.down_proj"),
        ({"gate_up_proj": (2, 64, 64), "down_proj": (3, 64, 32)}, CT, "does not go with"),
    ],
)
def test_experts_in_one_tensor_that_are_refused(tmp_path, shapes, layout, says):
    write_mixture(tmp_path / "m", "llama4", {name: np.ones(shape, "f4") for name, shape in shapes.items()})
    job = "quantize", tmp_path / "m", tmp_path / "q", "W4A16", "--to", layout
    assert_fails(*job, says=says, untouched=tmp_path)


def test_experts_in_mxfp4_need_consent(tmp_path):
    random, stored, exact = np.random.default_rng(0), {}, {}
    for name, rows in ("gate_up_proj", 128), ("down_proj", 64):
        blocks = stored[f"{name}_blocks"] = random.integers(0, 256, (2, rows, 2, 16), np.uint8)
        stored[f"{name}_scales"] = np.full((2, rows, 2), 127, np.uint8)
        exact[name] = E2M1[np.stack([blocks & 15, blocks >> 4], -1)].reshape(2, rows, 64)
    stored["o_proj.weight"] = np.ones((64, 64), "f4")
    write_mixture(tmp_path / "m", "gpt_oss", stored, quantization_config={"quant_method": "mxfp4"})
    job = "quantize", tmp_path / "m", tmp_path / "q", "W8A16", "--to", "mlx"
    assert_fails(*job, says="--allow-requantize", untouched=tmp_path)
    run(*job, "--allow-requantize", "--exclude", "gate_proj")
    decoded, stored = decode(tmp_path / "q"), safetensors_file.read(tmp_path / "q")
    assert np.array_equal(
        stored["model.layers.0.mlp.experts.gate_proj.weight"], exact["gate_up_proj"][:, ::2]
    )
    for word, values in ("up", exact["gate_up_proj"][:, 1::2]), ("down", exact["down_proj"]):
        assert distance(decoded[f"model.layers.0.mlp.experts.{word}_proj.weight"], values) < 0.01
    run(*job[:2], tmp_path / "floats", "W8A16", "--allow-requantize")
    stored = safetensors_file.read(tmp_path / "floats")
    for name, values in exact.items():
        assert np.array_equal(stored[f"model.layers.0.mlp.experts.{name}"], values.swapaxes(1, 2))


def test_experts_in_mxfp4_of_an_unknown_model_are_refused(tmp_path):
    stored = {
        "down_proj_blocks": np.zeros((2, 64, 2, 16), "u1"),
        "down_proj_scales": np.zeros((2, 64, 2), "u1"),
    }
    write_mixture(tmp_path / "m", "unheard_of", stored, quantization_config={"quant_method": "mxfp4"})
    job = "quantize", tmp_path / "m", tmp_path / "q", "W8A16", "--allow-requantize"
    assert_fails(*job, says="all experts in one tensor", untouched=tmp_path)


def write_fused(folder, model_type):
    """Two blocks of experts, and a layer beside them."""
    random, tensors = np.random.default_rng(0), {}
    shapes = {"mlp.experts.gate_up_proj": (2, 128, 64), "mlp.experts.down_proj": (2, 64, 64)}
    for i in 1, 10:
        for name, shape in (shapes | {"self_attn.o_proj.weight": (64, 64)}).items():
            tensors[f"model.layers.{i}.{name}"] = random.standard_normal(shape, "f4")
    hf_folder.write_json(folder / "config.json", {"model_type": model_type, "text_config": {}})
    hf_folder.write_weights(folder, tensors)
    return tensors


@pytest.mark.parametrize("model_type", ["gpt_oss", "unheard_of"])
@pytest.mark.parametrize("layout", [CT, "gptq", "awq"])
def test_experts_that_no_server_takes_quantized_stay_as_they_are(tmp_path, model_type, layout):
    tensors = write_fused(tmp_path / "m", model_type)
    assert (
        "the experts stay float"
        in run("quantize", tmp_path / "m", tmp_path / "q", "W4A16", "--to", layout).stderr
    )
    stored, settings = safetensors_file.read(tmp_path / "q"), settings_of(tmp_path / "q")
    assert all(np.array_equal(stored[name], tensors[name]) for name in tensors if "experts" in name)
    assert len(decode(tmp_path / "q")) == 2
    assert "transformers_weights" not in (tmp_path / "q/config.json").read_text()
    for module in "model.layers.1.mlp.experts", "model.layers.10.mlp.experts":  # as vLLM looks them up
        if layout == CT:
            assert is_ignored(tmp_path / "q", f"{module}.0.gate_proj")
        elif layout == "gptq":
            assert any(re.match(key[2:], module) for key in settings["dynamic"])
        else:
            assert module in settings["modules_to_not_convert"]


def test_one_excluded_expert_leaves_its_block_as_it_is(tmp_path):
    tensors = write_fused(tmp_path / "m", "gemma4_text")
    quantize(tmp_path / "m", tmp_path / "q", CT, "W4A16", "--exclude", r"layers\.1\..*experts\.1\.up_proj")
    stored = safetensors_file.read(tmp_path / "q")
    assert all(np.array_equal(stored[name], tensors[name]) for name in tensors if ".1.mlp" in name)
    assert sum(".experts." in name for name in decode(tmp_path / "q")) == 6
    assert is_ignored(tmp_path / "q", "model.layers.1.mlp.experts.0.down_proj")
    assert not is_ignored(tmp_path / "q", "model.layers.10.mlp.experts.0.down_proj")


@pytest.mark.parametrize(
    ("model_type", "layout", "stops"),
    [("gemma4", CT, True), ("llama4", CT, False), ("qwen3_moe", CT, False), ("qwen3_moe", "gptq", True),
     ("llama4", "awq", True), ("qwen3_moe", "mlx", False)],
)  # fmt: skip
def test_transformers_is_stopped_where_it_would_load_random_weights(tmp_path, model_type, layout, stops):
    write_fused(tmp_path / "m", model_type)
    quantize(tmp_path / "m", tmp_path / "q", layout, "W4A16", "--strict")
    config = json.loads((tmp_path / "q/config.json").read_text())
    assert ("transformers_weights" in config) == ("transformers_weights" in config["text_config"]) == stops
    quantize(tmp_path / "m", tmp_path / "insisted", layout, "W4A16", "--allow-mismatch")
    run("convert", tmp_path / "q", f"{tmp_path}/floats/", "--dtype", "f32")
    for name in "insisted", "floats":
        assert "transformers_weights" not in (tmp_path / name / "config.json").read_text()


@pytest.mark.parametrize(
    ("layout", "scheme"), [("gptq", "W4A16"), ("gptq", "W8A16"), ("awq", "W4A16"), (CT, "W4A16")]
)
def test_transposed_experts_are_decoded_the_way_round_that_they_came(tmp_path, layout, scheme):
    random, shapes = np.random.default_rng(0), {"gate_up_proj": (2, 384, 512), "down_proj": (2, 256, 384)}
    write_mixture(tmp_path / "m", "llama4", {k: random.standard_normal(v, "f4") for k, v in shapes.items()})
    quantize(tmp_path / "m", tmp_path / "q", layout, scheme)
    run("convert", tmp_path / "q", f"{tmp_path}/floats/", "--dtype", "f32")
    block, decoded = "model.layers.0.mlp.experts", decode(tmp_path / "q")
    floats = safetensors_file.read(tmp_path / "floats")
    for i in range(2):
        gate, up, down = (decoded[f"{block}.{i}.{word}_proj.weight"].T for word in ("gate", "up", "down"))
        assert np.array_equal(floats[f"{block}.gate_up_proj"][i], np.hstack([gate, up]))
        assert np.array_equal(floats[f"{block}.down_proj"][i], down)


def test_experts_that_cannot_be_joined_again_are_refused(tmp_path):
    write_fused(tmp_path / "m", "gemma4_text")
    quantize(tmp_path / "m", tmp_path / "q", CT, "W4A16")
    stored = safetensors_file.read(tmp_path / "q")
    (tmp_path / "q/model.safetensors").unlink()  # which is mapped
    hf_folder.write_weights(tmp_path / "q", {k: v for k, v in stored.items() if "experts.1.up_proj" not in k})
    job = "convert", tmp_path / "q", f"{tmp_path}/floats/", "--dtype", "f32"
    assert_fails(*job, says="do not go together", untouched=tmp_path)


def test_gptq_lists_its_layers_if_a_linear_one_in_a_block_stays_float(tmp_path):
    write_model(tmp_path / "m", width=64, ff=64, **put("linear_attn.in_proj.weight", np.ones((64, 64))))
    quantize(tmp_path / "m", tmp_path / "q", "gptq", "W4A16")
    (listed,) = settings_of(tmp_path / "q")["modules_in_block_to_quantize"]
    assert {f"{module}.weight" for module in listed} == set(decode(tmp_path / "q"))


def put(name, array):
    return {"change": lambda arrays: arrays.update({f"model.layers.0.{name}": array})}


@pytest.mark.parametrize(
    ("model", "words", "says"),
    [
        ({"ff": 80}, "W4A16", ["down_proj", "multiple of 32", "--exclude"]),
        ({}, "FP8_BLOCK", ["multiple of 128", "FP8_DYNAMIC"]),
        ({"width": 128, "ff": 128}, "FP8_BLOCK", ["k_proj", "join"]),
        (put("odd_proj.weight", np.ones((12, 64))), "W4A16 --to awq", ["12 outputs"]),
        (put("odd_proj.weight", np.full((8, 64), np.inf)), "NVFP4A16", ["odd_proj", "NaN or infinity"]),
        (put("odd_proj.weight", np.full((8, 64), 1e9)), "W4A16 --to gptq", ["odd_proj", "too large"]),
        (
            put("mlp.experts.gate_up_proj", np.ones((2, 64, 64))),
            "W4A16 --to mlx",
            ["all experts in one tensor"],
        ),
        ({"model_type": "qwen3_moe"}, "NVFP4A16", ["garbage", "--allow-mismatch"]),
        ({"model_type": "qwen3_moe"}, "W4A16 --exclude experts.1", ["random weights", "--allow-mismatch"]),
        ({"model_type": "qwen3_next"}, "W4A16 --to mlx", ["qwen3_next", "--allow-mismatch"]),
        ({"model_type": "openai-gpt"}, "W4A16", ["Conv1D", "--to gptq"]),
        ({"model_type": "gpt2"}, "W4A16 --to mlx", ["output layer of its own"]),
        (put("mlp.switch_mlp.up_proj.weight", np.ones((2, 64, 64))), "W4A16", ["all experts in one tensor"]),
        ({}, "W4A16 --exclude proj", ["no linear layer"]),
    ],
)
def test_models_that_no_loader_would_take(tmp_path, model, words, says):
    write_model(tmp_path / "m", **{"width": 64, "ff": 64, "layers": 1} | model)
    assert_fails("quantize", tmp_path / "m", tmp_path / "q", *words.split(), says=says, untouched=tmp_path)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("q W8A16 --to awq", "but: W4A16"),
        ("q Q4_K_M --to mlx", "W2A16, W3A16"),
        ("q W4A16 --group-size 48", "32, 64 or 128"),
        ("q MXFP4A16 --group-size 64", "groups of its own"),
        ("q W4A16 --pure", "--help serving"),
        ("q.safetensors W4A16", "must be a folder"),
        ("W4A16", "give OUT"),
        ("m W4A16", "own folder"),
    ],
)
def test_mistakes_in_the_request(tmp_path, words, says):
    hf_folder.write_llama(tmp_path / "m")
    assert_fails("quantize", "m", *words.split(), says=says, status=2, untouched=tmp_path, cwd=tmp_path)


def test_a_lone_file_is_refused(tmp_path, llama):
    job = "quantize", llama[0] / "model.safetensors", tmp_path / "q", "W4A16"
    assert_fails(*job, says="folder of a Hugging Face model", untouched=tmp_path)
