"""Finding, stacking and refusing adapters. tests/conformance holds the merges against PEFT's."""

import numpy as np
import pytest

from support import assert_fails, gguf_file, hf_folder, many_experts, run, safetensors_file
from support.lora import write_adapter
from support.mock_hub import REPOSITORY, in_use

QUERY = "model.layers.0.self_attn.q_proj.weight"


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = hf_folder.write_llama(tmp_path / "base", eos_token_id=4)
    hf_folder.write_tokenizer(tmp_path / "base")
    return tensors


def adapt(folder, weights, **options):
    return write_adapter(folder, {name: tensor.shape for name, tensor in weights.items()}, **options)


def assert_merged(path, weights, *adapters):
    merged = safetensors_file.read(path)
    for name, weight in weights.items():
        expected = weight + sum(
            factors[name][0] @ factors[name][1] for factors in adapters if name in factors
        )
        np.testing.assert_allclose(merged[name], expected, atol=1e-5)


def test_adapters_add_up_to_the_same_bytes_everywhere(weights, tmp_path):
    one, two = adapt(tmp_path / "one", weights), adapt(tmp_path / "two", weights, rank=3, seed=2)
    job = "--lora", "one", "--lora", "two/adapter_model.safetensors"
    run("convert", "base", "a.safetensors", *job, "--threads", 3)
    run("convert", "base", "b.safetensors", *job, "--threads", 1, env={"TENSORPRESS_CPU": "c"})
    assert_merged("a.safetensors", weights, one, two)
    assert (tmp_path / "a.safetensors").read_bytes() == (tmp_path / "b.safetensors").read_bytes()


def test_tiles_may_cut_rows(tmp_path):
    weights = {"a_proj.weight": np.ones((7, 50_001), "f4"), "b_proj.weight": np.ones((9_001, 33), "f4")}
    (tmp_path / "base").mkdir()
    hf_folder.write_weights(tmp_path / "base", weights)
    factors = adapt(tmp_path / "one", weights)
    run("convert", tmp_path / "base", tmp_path / "m.safetensors", "--lora", tmp_path / "one")
    assert_merged(tmp_path / "m.safetensors", weights, factors)


def test_an_adapter_alone_finds_its_base(weights, tmp_path, monkeypatch):
    factors = adapt(tmp_path / "local", weights, base_model_name_or_path="base")
    run("convert", "local", "merged/")
    assert_merged("merged/model.safetensors", weights, factors)
    assert {path.name for path in (tmp_path / "merged").iterdir()} >= {"config.json", "tokenizer.json"}
    assert not (tmp_path / "merged/adapter_config.json").exists()
    adapt(tmp_path / "remote", weights, base_model_name_or_path=REPOSITORY)
    with in_use(tmp_path / "home", monkeypatch) as hub:
        hub.publish({path.name: path.read_bytes() for path in (tmp_path / "base").iterdir()})
        run("convert", "remote", "lora.gguf")
        run("quantize", "remote", "m.gguf", "F32")
    run("compare", "merged", "m.gguf")
    adapter = gguf_file.read("lora.gguf")
    assert (adapter.metadata["general.type"], adapter.metadata["adapter.type"]) == ("adapter", "lora")


def test_the_file_of_an_adapter_still_converts_as_it_is(weights, tmp_path):
    adapt(tmp_path / "one", weights, base_model_name_or_path="base")
    run("convert", "one/adapter_model.safetensors", "one.pt")
    run("compare", "one/adapter_model.safetensors", "one.pt")


def test_an_adapter_beside_the_weights_is_merged_once(weights, tmp_path):
    factors = adapt(tmp_path / "base", weights)
    for flags in [], ["--lora", "base"]:
        run("convert", "base", "m.safetensors", *flags)
        assert_merged("m.safetensors", weights, factors)
    run("convert", "base/model.safetensors", "m.safetensors")
    assert_merged("m.safetensors", weights)


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"lora_bias": True}, "lora_bias"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({"use_dora": True}, "lora_magnitude_vector"),
        ({"lora_alpha": "large"}, "lora_alpha"),
    ],
)
def test_other_kinds_of_adapter_are_refused(weights, tmp_path, config, says):
    adapt(tmp_path / "one", weights, **config)
    assert_fails(
        "quantize", "base", "m.gguf", "Q8_0", "--lora", "one", says=["one", says], untouched=tmp_path
    )


@pytest.mark.parametrize("shapes", [{QUERY: (32, 64)}, {QUERY.replace("0", "7"): (32, 32)}])
def test_an_adapter_of_another_base_is_refused(weights, tmp_path, shapes):
    write_adapter(tmp_path / "one", shapes)
    says = ["q_proj", "another base"]
    assert_fails("convert", "base", "out/", "--lora", "one", says=says, untouched=tmp_path)
    assert_fails("convert", "one", "lora.gguf", "--base", "base", says=says, untouched=tmp_path)


def test_other_mistakes(weights, tmp_path):
    adapt(tmp_path / "one", weights, base_model_name_or_path="/nowhere/base")
    run("quantize", "base", "base.gguf", "F32")
    for words, says in [
        ("quantize one m.gguf Q8_0", "--base"),
        ("quantize base.gguf m.gguf Q8_0 --lora one", "Hugging Face model"),
        ("convert base out/ --lora base", "adapter_config.json"),
        ("convert base out/ --base base", "this is none"),
        ("convert base one/adapter_model.safetensors --lora one", "input"),
    ]:
        assert_fails(*words.split(), says=says, status=None, untouched=tmp_path)


def change_tensors(folder, change):
    path = folder / "adapter_model.safetensors"
    safetensors_file.write(path, change(safetensors_file.read(path.rename(folder.parent / "old"))))


def test_a_trainers_files_are_passed_over(weights, tmp_path, monkeypatch):
    factors = adapt(tmp_path / "one", weights, base_model_name_or_path="base")
    for name in "training_args.bin", "optimizer.pt", "adapter_model.bin":
        (tmp_path / "one" / name).write_bytes(b"no model")
    run("convert", "one", "local.safetensors")
    assert_merged("local.safetensors", weights, factors)
    files = {path.name: path.read_bytes() for path in (tmp_path / "one").iterdir()}
    with in_use(tmp_path / "home", monkeypatch) as hub:
        hub.publish(files | {"checkpoint-500/adapter_model.safetensors": b"older"})
        run("convert", "base", "remote.safetensors", "--lora", f"hf:{REPOSITORY}")
    assert_merged("remote.safetensors", weights, factors)


def test_names_of_a_state_dict(weights, tmp_path):
    embedding, head = weights["model.embed_tokens.weight"], weights.pop("lm_head.weight")
    hf_folder.write_weights(tmp_path / "base", weights)
    factors = adapt(tmp_path / "one", weights, modules_to_save=["lm_head"])
    saved = {"lm_head.modules_to_save.default.weight": head, "lm_head.original_module.weight": embedding}
    change_tensors(
        tmp_path / "one",
        lambda tensors: (
            {"_orig_mod." + name.replace(".weight", ".default.weight"): tensors[name] for name in tensors}
            | saved
        ),
    )
    run("convert", "base", "m.safetensors", "--lora", "one")
    assert_merged("m.safetensors", weights | {"lm_head.weight": head}, factors)


@pytest.mark.parametrize("twin", [".default.weight", ".base_layer.lora_"])
def test_a_module_under_two_names_is_refused(weights, tmp_path, twin):
    adapt(tmp_path / "one", weights)
    part = twin[twin.rindex(".") :]
    change_tensors(
        tmp_path / "one",
        lambda tensors: tensors | {name.replace(part, twin): tensors[name] for name in tensors},
    )
    assert_fails("convert", "base", "out/", "--lora", "one", says="_proj", untouched=tmp_path)


def test_every_way_to_two_adapters_merges_each_once(weights, tmp_path):
    beside, one = adapt(tmp_path / "base", weights), adapt(tmp_path / "one", weights, seed=2)
    for source, *flags in (
        ["one", "--base", "base"],
        ["one", "--base", "base", "--lora", "one", "--lora", "base"],
    ):
        run("convert", source, "m.safetensors", *flags)
        assert_merged("m.safetensors", weights, beside, one)


def test_compare_reads_a_folder_as_quantize_does(weights, tmp_path):
    adapt(tmp_path / "base", weights)
    run("quantize", "base", "m.gguf", "F32")
    run("compare", "base", "m.gguf")


def test_a_merge_is_not_left_beside_its_adapter(weights, tmp_path):
    run("convert", "base/model.safetensors", "base/pytorch_model.bin")
    (tmp_path / "base/model.safetensors").unlink()
    adapt(tmp_path / "base", weights)
    for out in "base/", "base/model.safetensors":
        assert_fails("convert", "base", out, says="adapter_config.json", untouched=tmp_path)


def test_a_tuned_tokenizer_outlives_a_later_adapter(weights, tmp_path):
    adapt(tmp_path / "one", weights)
    adapt(tmp_path / "two", weights)
    (tmp_path / "one/chat_template.jinja").write_text("tuned")
    run("convert", "base", "out/", "--lora", "one", "--lora", "two")
    assert (tmp_path / "out/chat_template.jinja").read_text() == "tuned"


def test_trained_tokens_reach_a_tied_head_that_is_stored(weights, tmp_path):
    embedding, row = weights["model.embed_tokens.weight"], np.ones((1, 32), "f4")
    weights["lm_head.weight"] = embedding
    hf_folder.write_weights(tmp_path / "base", weights)
    hf_folder.edit_json(tmp_path / "base/config.json", tie_word_embeddings=True)
    factors = adapt(tmp_path / "one", weights, trainable_token_indices=[3])
    rows = {"base_model.model.model.embed_tokens.token_adapter.trainable_tokens_delta": row}
    change_tensors(tmp_path / "one", lambda tensors: tensors | rows)
    run("convert", "base", "m.safetensors", "--lora", "one")
    embedding[3] = row
    assert_merged("m.safetensors", weights, factors)


def test_fused_factors_are_shared_out_among_experts(tmp_path):
    many_experts.write(tmp_path / "base", layers=1, experts=3, shards=2)
    random, experts = np.random.default_rng(0), "model.layers.0.mlp.experts"
    a, b = random.standard_normal((3, 2, 32), "f4"), random.standard_normal((64, 2, 3), "f4")
    write_adapter(tmp_path / "one", {}, target_parameters=["mlp.experts.gate_up_proj"])
    factors = {f"{experts}.lora_A.weight": a.reshape(6, 32), f"{experts}.lora_B.weight": b.reshape(64, 6)}
    safetensors_file.write(tmp_path / "one/adapter_model.safetensors", factors)
    run("convert", tmp_path / "base", tmp_path / "m.npz", "--lora", tmp_path / "one", "--dtype", "f32")
    merged = np.load(tmp_path / "m.npz")
    for expert in range(3):
        gate, up, down = (merged[f"{experts}.{expert}.{part}_proj.weight"] for part in ("gate", "up", "down"))
        np.testing.assert_allclose(np.vstack([gate - down, up - down]), b[..., expert] @ a[expert], atol=1e-5)


@pytest.mark.parametrize("inputs_first", [False, True])
@pytest.mark.parametrize(("square", "width", "hidden"), [("down_proj", 32, 32), ("gate_up_proj", 64, 32)])
def test_a_square_stack_has_the_order_of_the_other_one(tmp_path, square, width, hidden, inputs_first):
    shapes = {"gate_up_proj": (3, 2 * hidden, width), "down_proj": (3, width, hidden)}
    stacks = {f"mlp.experts.{name}": np.zeros(shape, "f4") for name, shape in shapes.items()}
    (tmp_path / "base").mkdir()
    hf_folder.write_weights(
        tmp_path / "base",
        {name: np.copy(x.swapaxes(1, 2), "C") if inputs_first else x for name, x in stacks.items()},
    )
    random = np.random.default_rng(0)
    a, b = random.standard_normal((3, 2, width), "f4"), random.standard_normal((width, 2, 3), "f4")
    write_adapter(tmp_path / "one", {}, target_parameters=[square])
    factors = {"mlp.experts.lora_A.weight": a.reshape(6, -1), "mlp.experts.lora_B.weight": b.reshape(-1, 6)}
    safetensors_file.write(tmp_path / "one/adapter_model.safetensors", factors)
    run("convert", tmp_path / "base", tmp_path / "m.safetensors", "--lora", tmp_path / "one")
    merged = safetensors_file.read(tmp_path / "m.safetensors")[f"mlp.experts.{square}"]
    np.testing.assert_allclose(
        merged, np.einsum("ore,eri->e" + ("io" if inputs_first else "oi"), b, a), atol=1e-5
    )


@pytest.mark.parametrize("columns", [64, 65])
def test_sums_are_rounded_once_and_must_fit(tmp_path, monkeypatch, columns):
    monkeypatch.chdir(tmp_path)
    weights = {"a_proj.weight": np.ones((77, columns), "f2")}
    (tmp_path / "base").mkdir()
    hf_folder.write_weights(tmp_path / "base", weights)
    adapt(tmp_path / "one", weights)
    run("convert", "base", "half.safetensors", "--lora", "one")
    run("convert", "base", "wide.safetensors", "--lora", "one", "--dtype", "f32")
    half, wide = (safetensors_file.read(f"{name}.safetensors")["a_proj.weight"] for name in ("half", "wide"))
    assert half.dtype == np.float16 and np.array_equal(half, wide.astype("f2"))
    adapt(tmp_path / "one", weights, lora_alpha=1e8)
    assert_fails("convert", "base", "m.safetensors", "--lora", "one", says="too large for F16", untouched=".")
