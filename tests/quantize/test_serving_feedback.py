"""Quantized safetensors with statistics, which are under GGUF's names and in its order."""

import re

import numpy as np
import pytest

from support import assert_fails, hf_folder, run, safetensors_file, statistics_file
from support.program import contents
from support.serving_folder import E2M1, VOCABULARY, decode, quantize, unstacked, write_model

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


def assert_gains(folder, layout, roles):
    """`roles` has the GGUF's name for each of the source's, and the axis of its inputs."""
    covariances = statistics_file.covariances_for(hf_folder.to_gguf(folder / "m")[0])
    statistics_file.write(folder / "s.gguf", covariances)
    found = []
    for name, flags in ("plain", ()), ("q", ("--imatrix", folder / "s.gguf")):
        report = quantize(folder / "m", folder / name, layout, "W4A16", "--allow-requantize", *flags)
        assert not any("feedback" in (tensor["note"] or "") for tensor in report.values())
        run("convert", folder / name, folder / f"{name}.safetensors", "--dtype", "f32", "--no-sync")
        found.append(safetensors_file.read(folder / f"{name}.safetensors"))
    for name, (exact, theirs, axis) in roles.items():
        plain, rounded = (
            np.moveaxis(weights[name] - exact, axis, -1).reshape(
                len(covariances[theirs]), -1, exact.shape[axis]
            )
            for weights in found
        )
        for before, after, covariance in zip(plain, rounded, covariances[theirs], strict=True):
            assert output_noise(after, covariance) < 0.6 * output_noise(before, covariance), name


def write_mixture(folder, model_type, tensors, **config):
    """A decoder with these in place of its experts."""
    write_model(
        folder, model_type, width=128, ff=96, num_local_experts=3, num_experts=3,
        num_experts_per_tok=2, **config,
    )  # fmt: skip
    stored = {k: v for k, v in safetensors_file.read(folder).items() if not re.search(r"mlp\.|[qk]_norm", k)}
    (folder / "model.safetensors").unlink()  # which is mapped
    hf_folder.write_weights(
        folder, stored | {f"model.layers.{i}.{k}": v for i in (0, 1) for k, v in tensors.items()}
    )


def random_floats(shapes):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, "f4") for name, shape in shapes.items()}


@pytest.mark.parametrize("layout", [CT, "mlx"])
def test_experts_in_one_tensor_each_get_their_own_covariance(tmp_path, layout):
    up, down, router = (
        f"block_sparse_moe.{x}.weight" for x in ("input_linear", "output_linear", "router.layer")
    )
    tensors = random_floats({up: (3, 192, 128), down: (3, 128, 96), router: (3, 128)})
    factors = ("attention_multiplier", "embedding_multiplier", "residual_multiplier", "logits_scaling")
    write_mixture(tmp_path / "m", "granitemoe", tensors, **dict.fromkeys(factors, 1.0))
    roles = {
        f"model.layers.0.{name}": (tensors[name], f"blk.0.ffn_{role}_exps.weight", 2)
        for name, role in [(up, "up"), (down, "down")]
    }
    assert_gains(tmp_path, layout, roles)


@pytest.mark.parametrize("is_mxfp4", [False, True])
def test_experts_that_are_transposed_or_in_mxfp4_do_too(tmp_path, is_mxfp4):
    shapes = {
        "self_attn.sinks": 4, "self_attn.q_proj.bias": 128, "self_attn.k_proj.bias": 64,
        "self_attn.v_proj.bias": 64, "self_attn.o_proj.bias": 128, "mlp.router.weight": (3, 128),
        "mlp.router.bias": 3, "mlp.experts.gate_up_proj_bias": (3, 192),
        "mlp.experts.down_proj_bias": (3, 128),
    }  # fmt: skip
    tensors, roles, random = random_floats(shapes), {}, np.random.default_rng(0)
    for word, role, outputs, inputs in ("gate_up", "up", 192, 128), ("down", "down", 128, 96):
        name, blocks = (
            f"mlp.experts.{word}_proj",
            random.integers(0, 256, (3, outputs, inputs // 32, 16), "u1"),
        )
        exact = (
            E2M1[np.stack([blocks & 15, blocks >> 4], -1)].reshape(3, outputs, inputs).swapaxes(1, 2).copy()
        )
        packed = {f"{name}_blocks": blocks, f"{name}_scales": np.full(blocks.shape[:-1], 127, "u1")}
        tensors |= packed if is_mxfp4 else {name: exact}
        roles[f"model.layers.0.{name}"] = exact, f"blk.0.ffn_{role}_exps.weight", 1
    config = {"quantization_config": {"quant_method": "mxfp4"}} if is_mxfp4 else {}
    write_mixture(
        tmp_path / "m",
        "gpt_oss",
        tensors,
        rope_parameters={"rope_type": "default"},
        **config,
    )
    assert_gains(tmp_path, "mlx", roles)


@pytest.mark.parametrize("layout", [CT, "gptq", "mlx"])
def test_conv1d_layers_get_the_covariance_of_their_rows(tmp_path, layout):
    layers = {
        "attn.c_attn": ("attn_qkv", 128, 384), "attn.c_proj": ("attn_output", 128, 128),
        "mlp.c_fc": ("ffn_up", 128, 192), "mlp.c_proj": ("ffn_down", 192, 128),
    }  # fmt: skip
    shapes = {"wte.weight": (VOCABULARY, 128), "wpe.weight": (16, 128)}
    shapes |= {
        f"{norm}.{part}": 128 for norm in ("ln_f", "h.0.ln_1", "h.0.ln_2") for part in ("weight", "bias")
    }
    for name, (_, inputs, outputs) in layers.items():
        shapes |= {f"h.0.{name}.weight": (inputs, outputs), f"h.0.{name}.bias": outputs}
    tensors = random_floats(shapes)
    sizes = {"n_embd": 128, "n_inner": 192, "n_layer": 1, "n_head": 4, "n_positions": 16}
    hf_folder.write_json(tmp_path / "m/config.json", {"model_type": "gpt2", "vocab_size": VOCABULARY} | sizes)
    hf_folder.write_tokenizer(tmp_path / "m")
    hf_folder.write_weights(tmp_path / "m", tensors)
    roles = {
        f"transformer.h.0.{name}.weight": (tensors[f"h.0.{name}.weight"], f"blk.0.{role}.weight", 0)
        for name, (role, _, _) in layers.items()
    }
    assert_gains(tmp_path, layout, roles)
