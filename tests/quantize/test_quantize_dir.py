import json
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from support import (
    assert_fails,
    command,
    gguf_file,
    inspect,
    odd_system,
    run,
    safetensors_file,
    synthetic,
    tree_state,
)
from support import legacy_ggml as legacy

MODEL = legacy.tensors()
F16, Q4_0 = "ggml-model-f16.bin", "ggml-model-q4_0.bin"


@pytest.fixture
def models(tmp_path, monkeypatch):
    """./models, with a 7B of one part and a 13B of two."""
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "models"
    legacy.write(folder / "7B", MODEL)
    legacy.write(folder / "13B", MODEL, parts=2)
    return folder


def files(folder):
    return sorted(path.name for path in folder.iterdir())


def assert_quantized(folder, model=MODEL, container="ggmf", kind="Q4_0", parts=1):
    first = folder / f"ggml-model-{kind.lower()}.bin"
    for part in range(parts):
        assert legacy.part_path(first, part).read_bytes() == legacy.encode(
            model, container, kind, parts, part
        )


def quantizer(folder, body):
    """A program that logs its arguments to calls.txt, and then runs `body`."""
    path = folder / "my quantizer"
    path.write_text(f'#!/bin/sh\nprintf "%s\\n" "$1|${{2##*/}}|$3" >> "{folder}/calls.txt"\n{body}\n')
    path.chmod(0o755)
    return path


def test_the_original_command_line(models):
    result = run("quantize-dir", "7B", "13B")
    assert_quantized(models / "7B")
    assert_quantized(models / "13B", parts=2)
    assert files(models / "13B") == [F16, f"{F16}.1", Q4_0, f"{Q4_0}.1"]
    assert [line.split(":")[0] for line in result.stdout.splitlines()] == ["7B", "13B"]


def test_strict_hears_the_last_model_before_it_writes_the_first(models):
    repeats = legacy.vocabulary((b" ", b"  ", b"t", b"h", b"e", b" t", b"he", b"he", b"the"))
    legacy.write(models / "odd", MODEL, tokens=repeats)
    job = ["quantize-dir", "--to", "gguf", "--remove-16", "--strict"]
    assert_fails(*job, "7B", "odd", says="repeated token", untouched=models)


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1"])
@pytest.mark.parametrize(("container", "parts"), [("ggml", 2), ("ggmf", 4), ("ggjt1", 1), ("ggjt2", 1)])
def test_bytes_are_those_of_the_2023_quantizer(tmp_path, container, parts, kind):
    corners = np.zeros((268, 128), np.float32)
    corners[1, :32] = np.r_[7, np.arange(-13, 14) / 2, 0.49999997, -0.49999997, -0.0, 1e-30]
    corners[2] = 3
    corners[3, :32] = np.r_[0, np.arange(30) / 2, 15]
    model = MODEL | {"output.weight": corners, "extra.table": np.ones((4, 32), np.float16)}
    legacy.write(tmp_path / "m", model, container, parts=parts)
    for threads, level in [(1, "c"), (3, "")]:
        options = ["-m", tmp_path, "--type", kind, "--threads", threads, "--no-sync"]
        run("quantize-dir", "m", *options, env={"TENSORPRESS_CPU": level or None})
        assert_quantized(tmp_path / "m", model, container, kind, parts)


@pytest.mark.parametrize(("kind", "number"), [("Q4_0", 2), ("Q5_1", 9), ("Q8_0", 7)])
def test_the_last_ggjt_gets_todays_blocks(tmp_path, kind, number):
    legacy.write(tmp_path / "m", MODEL, "ggjt3")
    run("quantize-dir", tmp_path / "m", "--type", number, "--remove-16")
    listing = inspect(tmp_path / "m" / f"ggml-model-{kind.lower()}.bin")
    assert listing["metadata"]["ftype"] == number
    assert {tensor["type"] for tensor in listing["tensors"]} == {kind, "F32"}


def test_any_folder_name_and_f16_in_the_path(tmp_path):
    folder = tmp_path / "f16 models" / "größe [f16]*"
    legacy.write(folder, MODEL, parts=2)
    run("quantize-dir", "--models-path", folder.parent, folder.name)
    assert_quantized(folder, parts=2)
    assert files(tmp_path) == ["f16 models"]


def test_eleven_or_more_parts_are_in_numeric_order(tmp_path):
    model = legacy.tensors(width=384, hidden=384, layers=1, tokens=276)
    tokens = legacy.vocabulary([b"w%d" % i for i in range(17)])
    legacy.write(tmp_path / "m", model, parts=12, tokens=tokens)
    run("quantize-dir", tmp_path / "m", "--to", "gguf", "--type", "f16", "--no-sync")
    joined = gguf_file.read(tmp_path / "m" / "ggml-model-f16.gguf").tensors
    np.testing.assert_array_equal(joined["token_embd.weight"].array(), model["tok_embeddings.weight"])


def test_remove_takes_the_parts_and_no_backups(models):
    backups = [f"{F16}.bak", f"{F16}.1.old", f"{F16}.0", f"{F16}.01", f"{F16}2", f"{F16}.bak.1"]
    for name in backups:
        (models / "13B" / name).write_text("keep me")
    result = run("quantize-dir", "13B", "13B/", "-r", "--no-sync")
    assert files(models / "13B") == sorted([*backups, Q4_0, f"{Q4_0}.1"])
    assert_quantized(models / "13B", parts=2)
    assert "removed 2 f16 files" in result.stdout


@pytest.mark.parametrize("order", [["7B", "13B", "linked"], ["linked", "13B", "7B"]])
def test_a_source_stays_until_the_last_folder_that_links_to_it_is_done(models, order):
    (models / "linked").mkdir()
    (models / "linked" / F16).symlink_to(f"../7B/{F16}")
    run("quantize-dir", *order, "-r")
    for name in ("7B", "linked"):
        assert files(models / name) == [Q4_0]
        assert_quantized(models / name)


@pytest.mark.parametrize(("target", "says"), [(Q4_0, "another model's output"), (F16, "overwrite an input")])
def test_an_output_that_links_to_another_models_file(models, target, says):
    (models / "13B" / Q4_0).symlink_to(f"../7B/{target}")
    assert_fails("quantize-dir", "7B", "13B", "-r", says=says, untouched=models)


def test_the_work_grows_in_step_with_the_folders(tmp_path):
    """Counted in calls of stat(), which compared each folder with all before it."""
    model = legacy.encode(legacy.tensors(width=32, hidden=32, layers=1))
    names = [str(i) for i in range(200)]
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / F16).write_bytes(model)
    env = odd_system.environment() | {"ODD_COUNT_STATS": 1}
    few, many = (
        int(run("quantize-dir", *names[:count], "-m", tmp_path, "--dry-run", env=env).stderr.split()[-1])
        for count in (50, 200)
    )
    assert few > 50 and many <= 4 * few


def test_dry_run(models):
    before = tree_state(models)
    result = run("quantize-dir", "13B", "-r", "--dry-run")
    assert Q4_0 in result.stdout and "would remove 2" in result.stdout
    assert tree_state(models) == before


def test_to_gguf_is_what_quantize_gives(models, tmp_path):
    run("quantize", models / "7B" / F16, tmp_path / "whole.gguf", "Q8_0")
    run("quantize-dir", "13B", "--to", "gguf", "--type", "q8_0", "-r")
    assert files(models / "13B") == ["ggml-model-q8_0.gguf"]
    assert (models / "13B" / "ggml-model-q8_0.gguf").read_bytes() == (tmp_path / "whole.gguf").read_bytes()


@pytest.mark.parametrize("name", ["ggml-model-f16.gguf", "My Model.GGUF"])
def test_folder_with_an_f16_gguf(tmp_path, name):
    source = synthetic.llama_gguf(tmp_path / name)
    run("quantize", source, tmp_path / "earlier.gguf", "Q4_0")
    gguf_file.write(
        tmp_path / "mmproj-f16.gguf", {"general.architecture": "clip"}, {"w": np.ones(4, np.float16)}
    )
    run("quantize-dir", tmp_path, "-r")
    assert files(tmp_path) == ["earlier.gguf", "ggml-model-q4_0.gguf", "mmproj-f16.gguf"]
    assert (tmp_path / "ggml-model-q4_0.gguf").read_bytes() == (tmp_path / "earlier.gguf").read_bytes()


def test_folder_with_a_split_gguf(tmp_path):
    (tmp_path / "m").mkdir()
    source = synthetic.llama_gguf(tmp_path / "whole.gguf")
    run("quantize", source, tmp_path / "m" / "f16.gguf", "F16", "--max-shard-size", "1MB")
    assert len(files(tmp_path / "m")) > 1
    run("quantize-dir", tmp_path / "m", "-r")
    assert files(tmp_path / "m") == ["ggml-model-q4_0.gguf"]


def test_two_f16_ggufs(tmp_path):
    for name in ("a.gguf", "b.gguf"):
        synthetic.llama_gguf(tmp_path / name, layers=1)
    assert_fails("quantize-dir", tmp_path, says=["a.gguf", "b.gguf", "several"], untouched=tmp_path)


def test_the_source_is_never_the_output(tmp_path):
    source = synthetic.llama_gguf(tmp_path / "ggml-model-f16.gguf", layers=1)
    assert_fails(
        "quantize-dir", tmp_path, "--type", "F16", "-r", says=[source.name, "input"], untouched=tmp_path
    )


def test_a_hugging_face_model_is_quantized_and_kept(tmp_path):
    layer = {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
    layer |= {f"self_attn.{x}_proj": (32, 32) for x in "qkvo"} | {
        f"mlp.{x}_proj": (32, 32) for x in ("gate", "up", "down")
    }
    shapes = {"embed_tokens": (3, 32), "norm": (32,)} | {
        f"layers.0.{name}": shape for name, shape in layer.items()
    }
    safetensors_file.write(
        tmp_path / "model.safetensors",
        {f"model.{name}.weight": synthetic.weights(name, shape) for name, shape in shapes.items()},
    )
    config = {
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "hidden_size": 32,
        "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 3,
        "max_position_embeddings": 64, "rms_norm_eps": 1e-5, "tie_word_embeddings": True, "eos_token_id": 2,
    }  # fmt: skip
    tokenizer = {
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        "decoder": {"type": "ByteLevel"},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "kept" in run("quantize-dir", tmp_path, "-r").stderr
    assert files(tmp_path) == ["config.json", "ggml-model-q4_0.gguf", "model.safetensors", "tokenizer.json"]
    assert gguf_file.read(tmp_path / "ggml-model-q4_0.gguf").tensors["blk.0.ffn_up.weight"].type == "Q4_0"


# Every input is checked first: a fault in 13B leaves 7B untouched too.


def rewrite(part, model=MODEL, **options):
    def change(folder):
        data = legacy.encode(model, **{"parts": 2, "part": part, **options})
        legacy.part_path(folder / F16, part).write_bytes(data)

    return change


FAULTS = {
    "missing part": (lambda folder: (folder / f"{F16}.1").unlink(), [f"{F16}.1", "missing"]),
    "missing first part": (lambda folder: (folder / F16).unlink(), ["first part", "missing"]),
    "stray part": (lambda folder: (folder / f"{F16}.2").write_text("?"), [f"{F16}.2", "2 parts"]),
    "cut part": (
        lambda folder: (folder / f"{F16}.1").write_bytes(legacy.encode(MODEL, parts=2)[:-9]),
        ["truncated"],
    ),
    "empty part": (lambda folder: (folder / f"{F16}.1").write_text(""), [f"{F16}.1", "empty"]),
    "other header": (rewrite(1, heads=2), [f"{F16}.1", "disagree", "header"]),
    "other container": (rewrite(1, container="ggml"), ["disagree", "header"]),
    "other tokens": (rewrite(1, tokens=legacy.vocabulary([b"x"] * 9)), ["disagree", "vocabulary"]),
    "other shapes": (rewrite(1, legacy.tensors(hidden=128)), ["disagree", "w1.weight"]),
    "other norms": (
        rewrite(1, MODEL | {"norm.weight": np.ones(128, np.float32)}),
        ["disagree", "norm.weight"],
    ),
    "fewer tensors": (rewrite(1, dict(list(MODEL.items())[:-1])), ["disagree", "layers.1.ffn_norm"]),
    "quantized": (lambda folder: [rewrite(i, kind="Q4_0")(folder) for i in (0, 1)], ["already quantized"]),
    "odd rows": (
        lambda folder: legacy.write(folder, legacy.tensors(hidden=96), parts=2),
        ["w2.weight", "48"],
    ),
    "no model": (lambda folder: [path.unlink() for path in folder.iterdir()], [F16, "not found"]),
    "no folder": (lambda folder: folder.rename(folder.with_name("13b")), ["did you mean '13b'"]),
    "folder in the way": (lambda folder: (folder / f"{Q4_0}.1").mkdir(), [f"{Q4_0}.1"]),
}


@pytest.mark.parametrize(("change", "words"), FAULTS.values(), ids=FAULTS)
def test_bad_input_changes_nothing(models, change, words):
    change(models / "13B")
    assert_fails("quantize-dir", "7B", "13B", "-r", says=["13B", *words], untouched=models)


def test_wrong_usage(models):
    assert_fails("quantize-dir", says="NAME", status=2)
    assert_fails("quantize-dir", "7B", "--type", "Q4_KM", says="Q4_K_M", status=2, untouched=models)
    assert_fails("quantize-dir", "7B", "--to", "onnx", says="gguf", status=2, untouched=models)
    assert_fails("quantize-dir", "7B", "--type", "Q4_K_M", says=["ggmf", "--to gguf"], untouched=models)
    assert_fails("quantize-dir", "7B", "-m", "elsewhere", says=["elsewhere", "--models-path"])


@pytest.mark.parametrize("name", ["layers.1.feed_forward.w3.weight", "norm.weight"])
def test_nan(models, name):
    damaged = MODEL[name].copy()
    damaged.flat[-1] = np.nan
    legacy.write(models / "13B", MODEL | {name: damaged}, parts=2)
    (models / "13B" / Q4_0).write_text("the earlier output")
    assert_fails("quantize-dir", "13B", "-r", says=[F16, name, "NaN"], untouched=models)


def test_full_disk(models):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    assert_fails("quantize-dir", "13B", "-r", says=Q4_0, untouched=models, preexec_fn=limit)


# An external quantizer


@pytest.fixture
def ready_made(tmp_path):
    """A quantizer's body that gives 13B's right output."""
    legacy.write(tmp_path / "ready", MODEL, kind="Q4_0", parts=2)
    return f'echo chatter; cp "{tmp_path}/ready/${{2##*/}}" "$2"'


def test_external_quantizer_runs_for_each_part(models, tmp_path, ready_made):
    result = run("quantize-dir", "13B", "-r", "-q", quantizer(tmp_path, ready_made))
    calls = [f"./models/13B/{F16}{suffix}|{Q4_0}{suffix}|2" for suffix in ("", ".1")]
    assert (tmp_path / "calls.txt").read_text().splitlines() == calls
    assert files(models / "13B") == [Q4_0, f"{Q4_0}.1"]
    assert_quantized(models / "13B", parts=2)
    assert "chatter" in result.stderr and "chatter" not in result.stdout


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('echo half > "$2"; case "$1" in *.1) exit 3;; esac', [f"{F16}.1", "status 3"]),
        ("kill -TERM $$", ["signal 15"]),
        ("true", ["no output"]),
    ],
)
def test_external_quantizer_fails(models, tmp_path, body, words):
    assert_fails("quantize-dir", "13B", "-r", "-q", quantizer(tmp_path, body), says=words, untouched=models)


@pytest.mark.parametrize(
    "damage", ["data[:-50]", "data[:5000] + bytes(16000) + data[21000:]"], ids=["cut", "hole"]
)
def test_inputs_stay_when_the_output_does_not_read_back(models, tmp_path, ready_made, damage):
    script = f"import sys; data = open(sys.argv[1], 'rb').read(); open(sys.argv[1], 'wb').write({damage})"
    program = quantizer(tmp_path, f'{ready_made}; "{sys.executable}" -c "{script}" "$2"')
    assert_fails("quantize-dir", "13B", "-r", "-q", program, says=[Q4_0, "f16 files are kept"])
    assert {F16, f"{F16}.1"} <= set(files(models / "13B"))


@pytest.mark.parametrize("zeros", [16384, 512])
def test_inputs_stay_when_a_large_output_ends_in_zeros(tmp_path, zeros):
    model = legacy.tensors(width=512, hidden=512, layers=1)
    model["layers.0.attention.wq.weight"] = model.pop("layers.0.attention.wq.weight")
    legacy.write(tmp_path / "m", model)
    (tmp_path / "ready").write_bytes(legacy.encode(model, kind="Q4_0")[:-zeros] + bytes(zeros))
    program = quantizer(tmp_path, f'cp "{tmp_path}/ready" "$2"')
    assert_fails(
        "quantize-dir", tmp_path / "m", "-r", "-q", program, says=["wq.weight", "f16 files are kept"]
    )
    assert F16 in files(tmp_path / "m")


@pytest.mark.parametrize("kind", ["Q2_K", "Q3_K_S"])
def test_the_coarsest_types_read_back(tmp_path, kind):
    synthetic.llama_gguf(tmp_path / "ggml-model-f16.gguf")
    run("quantize-dir", tmp_path, "--type", kind, "-r")
    assert len(files(tmp_path)) == 1


@pytest.mark.parametrize(("kind", "word"), [("Q4_K_M", "15"), ("Q4_K_L", "Q4_K_L"), ("MXFP4", "MXFP4")])
def test_external_quantizer_is_not_given_the_number_of_another_type(models, tmp_path, kind, word):
    run("quantize-dir", "7B", "--type", kind, "-q", quantizer(tmp_path, 'cp "$1" "$2"'))
    assert (tmp_path / "calls.txt").read_text().endswith(f"|{word}\n")


def test_external_quantizer_that_cannot_serve(models, tmp_path):
    assert_fails(
        "quantize-dir", "7B", "-q", "./quantize", says=["./quantize", "cannot run"], untouched=models
    )
    program = quantizer(tmp_path, "true")
    assert_fails("quantize-dir", "7B", "-q", program, "--to", "gguf", says="--to gguf", untouched=models)
    assert not (tmp_path / "calls.txt").exists()


def test_ctrl_c_is_a_failure_and_leaves_nothing(models, tmp_path):
    before = tree_state(models)
    program = quantizer(tmp_path, 'echo half > "$2"; echo started; exec sleep 60')
    with subprocess.Popen(
        command("quantize-dir", "13B", "-r", "-q", program), stderr=subprocess.PIPE
    ) as process:
        assert process.stderr.readline() == b"started\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == -signal.SIGINT
    assert tree_state(models) == before
