"""Quantized safetensors with statistics, which are under GGUF's names and in its order."""

import re

import numpy as np
import pytest

from support import assert_fails, hf_folder, run, statistics_file
from support.program import contents
from support.serving_folder import decode, quantize, unstacked, write_model

CT = "compressed-tensors"
GGUF_NAMES = {"q": "attn_q", "k": "attn_k", "v": "attn_v", "o": "attn_output"}


def prepare(folder, *flags, diagonal=False, **model):
    """The weights of a new model in folder/m, and the covariances that folder/s.gguf has for it."""
    weights = write_model(folder / "m", **{"width": 128, "ff": 128, "layers": 1} | model)
    covariances = statistics_file.covariances_for(hf_folder.to_gguf(folder / "m", *flags)[0])
    statistics_file.write(folder / "s.gguf", covariances, diagonal=covariances if diagonal else ())
    return weights, covariances


def covariance_of(name, covariances):
    if name == "lm_head.weight":
        return covariances["output.weight"][0]
    layer, expert, role = re.search(r"layers\.(\d+)\.(?:mlp\.experts\.(\d+)|\w+)\.(\w+)_proj", name).groups()
    role = GGUF_NAMES.get(role, f"ffn_{role}{'_exps' if expert else ''}")
    return covariances[f"blk.{layer}.{role}.weight"][int(expert or 0)]


def output_noise(errors, covariance):
    return float(np.sum(errors @ covariance * errors))


def gains(folder, layout, scheme, weights, covariance, *flags):
    """For each matrix, the noise in its outputs as a share of that without statistics."""
    quantize(folder / "m", folder / "plain", layout, scheme)
    report = quantize(folder / "m", folder / "q", layout, scheme, "--imatrix", folder / "s.gguf", *flags)
    assert not any("feedback" in (tensor["note"] or "") for tensor in report.values())
    plain, rounded = (unstacked(decode(folder / name)) for name in ("plain", "q"))
    return [
        output_noise(rounded[name] - weights[name], covariance(name))
        / output_noise(plain[name] - weights[name], covariance(name))
        for name in plain
        if "embed" not in name
    ]


@pytest.mark.parametrize(
    ("layout", "scheme"),
    [
        (CT, "W8A8"),
        (CT, "FP8_BLOCK"),
        (CT, "NVFP4A16"),
        ("gptq", "W4A16"),
        ("awq", "W4A16"),
        ("mlx", "W3A16"),
    ],
)
def test_feedback_keeps_the_error_out_of_the_outputs(tmp_path, layout, scheme):
    weights, covariances = prepare(tmp_path, width=256 if scheme == "FP8_BLOCK" else 128)
    assert max(gains(tmp_path, layout, scheme, weights, lambda name: covariance_of(name, covariances))) < 0.5


@pytest.mark.parametrize("layout", ["gptq", "mlx"])
def test_each_expert_gets_its_own_covariance(tmp_path, layout):
    weights, covariances = prepare(tmp_path, model_type="qwen3_moe", experts=3, ff=96)
    assert (
        max(gains(tmp_path, layout, "W4A16", weights, lambda name: covariance_of(name, covariances))) < 0.55
    )


@pytest.mark.parametrize(("diagonal", "most"), [(False, 0.5), (True, 0.95)])
def test_columns_that_the_recipe_reorders_are_put_back(tmp_path, diagonal, most):
    rule = {
        "a": "<mlp>.<down>.weight: width (x y)",
        "b": "blk.{i}.ffn_down.weight: width (y x)",
    }
    recipe = {
        "extends": "gguf/llama",
        "without": ["blk.{i}.ffn_down.weight"],
        "vars": {"x": 4, "y": 32},
        "rules": [rule],
    }
    hf_folder.write_json(tmp_path / "r.json", recipe)
    flags = "--recipe", tmp_path / "r.json"
    weights, covariances = prepare(tmp_path, *flags, diagonal=diagonal)
    theirs = np.arange(128).reshape(32, 4).T.ravel()

    def covariance(name):
        found = covariance_of(name, covariances)
        found = np.diag(np.diag(found)) if diagonal else found
        return found[theirs][:, theirs] if "down" in name else found

    assert max(gains(tmp_path, CT, "W4A16", weights, covariance, *flags)) < most


def test_the_same_bytes_on_any_processor_threads_and_memory(tmp_path):
    prepare(tmp_path)
    job = "awq", "W4A16", "--imatrix", tmp_path / "s.gguf"
    quantize(tmp_path / "m", tmp_path / "a", *job, "--threads", 3)
    quantize(
        tmp_path / "m",
        tmp_path / "b",
        *job,
        "--threads",
        1,
        "--memory",
        "50.6MB",
        env={"TENSORPRESS_CPU": "c"},
    )
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_covariance_of_no_use_is_noted(tmp_path):
    _, covariances = prepare(tmp_path)
    unused, missing = "blk.0.ffn_down.weight", "blk.0.attn_output.weight"
    statistics_file.write(tmp_path / "s.gguf", covariances, tokens={unused: [0]}, diagonal=[missing])
    report = quantize(tmp_path / "m", tmp_path / "q", CT, "W4A16", "--imatrix", tmp_path / "s.gguf")
    assert "is empty" in report["model.layers.0.mlp.down_proj.weight"]["note"]
    assert "is missing" in report["model.layers.0.self_attn.o_proj.weight"]["note"]
    assert report["model.layers.0.mlp.up_proj.weight"]["output_error"] < 0.07


def test_statistics_of_another_model_are_refused(tmp_path):
    prepare(tmp_path)
    write_model(tmp_path / "other", width=64, ff=64, layers=1)
    job = "quantize", tmp_path / "other", tmp_path / "q", "W4A16", "--imatrix", tmp_path / "s.gguf"
    assert_fails(*job, says="another model", untouched=tmp_path)


def test_calibrate_is_both_steps_in_one(tmp_path):
    write_model(tmp_path / "m", width=64, ff=64, layers=1)
    (tmp_path / "t.txt").write_text("".join(np.random.default_rng(0).choice(["a", "b", " ", "ab"], 3000)))
    flags = "--text", tmp_path / "t.txt", "--only-text", "--tokens", 1024, "--threads", 1
    report = quantize(tmp_path / "m", tmp_path / "one", "gptq", "W4A16", "--calibrate", *flags)
    assert report["model.layers.0.mlp.up_proj.weight"]["output_error"]
    run("calibrate", tmp_path / "m", tmp_path / "s.gguf", *flags)
    quantize(tmp_path / "m", tmp_path / "two", "gptq", "W4A16", "--imatrix", tmp_path / "s.gguf")
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "one", "s.gguf", "t.txt", "two"]


@pytest.mark.parametrize("layout", [CT, "mlx"])
def test_the_layers_beside_experts_in_one_tensor_get_their_statistics(tmp_path, layout):
    def as_granite(arrays):
        for name in [name for name in arrays if re.search(r"mlp\.|[qk]_norm", name)]:
            del arrays[name]
        shapes = {"input_linear": (4, 256, 128), "output_linear": (4, 128, 128), "router.layer": (4, 128)}
        for name, shape in shapes.items():
            arrays[f"model.layers.0.block_sparse_moe.{name}.weight"] = np.ones(shape)

    factors = ("attention_multiplier", "embedding_multiplier", "residual_multiplier", "logits_scaling")
    weights, covariances = prepare(
        tmp_path,
        model_type="granitemoe",
        change=as_granite,
        num_local_experts=4,
        **dict.fromkeys(factors, 1.0),
    )
    job = "W4A16", "--to", layout, "--allow-mismatch"
    run("quantize", tmp_path / "m", tmp_path / "plain", *job)
    result = run("quantize", tmp_path / "m", tmp_path / "q", *job, "--imatrix", tmp_path / "s.gguf")
    assert "gate_proj and its like are rounded without statistics" in result.stderr
    plain, rounded = decode(tmp_path / "plain"), decode(tmp_path / "q")
    for role in GGUF_NAMES:
        name = f"model.layers.0.self_attn.{role}_proj.weight"
        before, after = (
            output_noise(found[name] - weights[name], covariance_of(name, covariances))
            for found in (plain, rounded)
        )
        assert after < 0.8 * before
