"""`calibrate` on tiny models, against numpy."""

import json
import os
import re
import resource
import signal

import numpy as np
import pytest

from support import assert_fails, hf_folder, run, tree_state
from support.tiny_language import (
    CHATML,
    CHUNK,
    arrays_of,
    as_embedder,
    chunks_of,
    letters,
    normalized,
    result_of,
    start_long_job,
    tiny_llama,
    write_text,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def add_template(metadata, _):
        metadata["tokenizer.chat_template"] = CHATML

    return tiny_llama(tmp_path_factory.mktemp("model") / "model.gguf", add_template)


@pytest.fixture
def text(tmp_path):
    return write_text(tmp_path / "text.txt")


def calibrate(model, out, *flags):
    return result_of("calibrate", model, out, *flags), arrays_of(out)


def diagonal(model, *texts, flags=()):
    """The statistics of texts in one folder, as something to compare."""
    words = [word for text in texts for word in ("--text", text)]
    _, arrays = calibrate(model, texts[0].parent / "out.gguf", "--diagonal", *words, *flags)
    return {name: array.tobytes() for name, array in arrays.items()}


def assert_sums(arrays, weight, rows, expert=0, repeats=None):
    """In the covariance, each row counts `repeats` times."""
    exact = rows.T @ (rows if repeats is None else rows * repeats[:, None])
    roots = np.sqrt(arrays[f"{weight}.{'in_sum2' if repeats is None else 'diag'}"][expert].astype(np.float64))
    assert arrays[f"{weight}.counts"][expert] == len(rows)
    np.testing.assert_allclose(arrays[f"{weight}.in_sum2"][expert], (rows * rows).sum(0), rtol=5e-3)
    np.testing.assert_allclose(roots**2, np.diag(exact), rtol=5e-3)
    below = np.tril_indices(len(roots), -1)
    correlations = (exact / np.outer(roots, roots))[below]
    np.testing.assert_allclose(arrays[f"{weight}.corr"][expert] / 32767, correlations, atol=3e-3)


def without_attention(_, tensors):
    tensors["blk.0.attn_output.weight"][:] = 0


def gated(x, gate, up):
    return x @ gate.T / (1 + np.exp(-x @ gate.T)) * (x @ up.T)


def test_the_covariances_are_those_of_each_distinct_input(tmp_path, text):
    model = tiny_llama(tmp_path / "m.gguf", without_attention, layers=1)
    summary, arrays = calibrate(
        model, tmp_path / "s.gguf", "--text", text, "--only-text", "--tokens", 3 * CHUNK + 5
    )
    assert (summary["text_tokens"], summary["own_tokens"], summary["passes"]) == (3 * CHUNK, 0, 1)
    assert summary["bytes"] == (tmp_path / "s.gguf").stat().st_size
    owners = ["blk.0.attn_q", "blk.0.attn_output", "blk.0.ffn_gate", "blk.0.ffn_down", "output"]
    assert {name for name in arrays if name.endswith(".corr")} == {f"{name}.weight.corr" for name in owners}
    assert (arrays["blk.0.attn_v.weight.in_sum2"] == arrays["blk.0.attn_q.weight.in_sum2"]).all()

    w = arrays_of(model)
    stream = w["token_embd.weight"][chunks_of(text.read_text(), 3).ravel()]
    x = normalized(stream, w["blk.0.ffn_norm.weight"])
    hidden = gated(x, w["blk.0.ffn_gate.weight"], w["blk.0.ffn_up.weight"])
    last = normalized(stream + hidden @ w["blk.0.ffn_down.weight"].T, w["output_norm.weight"])
    repeats = np.tile([CHUNK] + [1] * (CHUNK - 1), 3)
    assert_sums(
        arrays, "blk.0.attn_q.weight", normalized(stream, w["blk.0.attn_norm.weight"]), repeats=repeats
    )
    assert [name for name in arrays if name.endswith(".diag")] == ["blk.0.attn_q.weight.diag"]
    assert_sums(arrays, "blk.0.ffn_down.weight", hidden)
    assert_sums(arrays, "output.weight", last)


def test_each_expert_has_its_own_tokens_or_borrows(tmp_path, text):
    def shun_last_expert(metadata, tensors):
        without_attention(metadata, tensors)
        tensors["token_embd.weight"][:, 0] = 1
        tensors["blk.0.ffn_gate_inp.weight"][:, 0] = [0, 0, 0, -100]

    model = tiny_llama(tmp_path / "m.gguf", shun_last_expert, experts=4, layers=1)
    summary, arrays = calibrate(
        model, tmp_path / "s.gguf", "--text", text, "--only-text", "--tokens", 2 * CHUNK
    )
    assert (summary["experts"], summary["borrowed_experts"]) == (8, 2)

    w = arrays_of(model)
    x = normalized(w["token_embd.weight"][chunks_of(text.read_text(), 2).ravel()], w["blk.0.ffn_norm.weight"])
    chosen = np.argsort(-x @ w["blk.0.ffn_gate_inp.weight"].T)[:, :2]
    (owner,) = [
        n for n in ("blk.0.ffn_gate_exps.weight", "blk.0.ffn_up_exps.weight") if f"{n}.corr" in arrays
    ]
    for expert in range(3):
        rows = x[(chosen == expert).any(1)]
        hidden = gated(rows, w["blk.0.ffn_gate_exps.weight"][expert], w["blk.0.ffn_up_exps.weight"][expert])
        assert_sums(arrays, owner, rows, expert)
        assert_sums(arrays, "blk.0.ffn_down_exps.weight", hidden, expert)
    borrowed = arrays[f"{owner}.in_sum2"][3] / arrays[f"{owner}.counts"][3]
    np.testing.assert_allclose(borrowed, (x * x).mean(0), rtol=1e-3)


def test_less_memory_takes_more_passes_to_the_same_file(tmp_path, text):
    model = tiny_llama(tmp_path / "m.gguf", layers=3, hidden=1024)
    job = "--text", text, "--only-text", "--tokens", 2 * CHUNK
    refusal = assert_fails(
        "calibrate", model, tmp_path / "s.gguf", *job, "--threads", 1, "--memory", "1MB",
        says="too little", untouched=tmp_path,
    )  # fmt: skip
    least = int(re.search(r"takes (\d+)MB", refusal)[1])
    once, _ = calibrate(model, tmp_path / "once.gguf", *job)
    often, _ = calibrate(model, tmp_path / "often.gguf", *job, "--memory", f"{least}MB")
    assert (once["passes"], often["passes"] >= 3, often["memory"] <= least * 1e6) == (1, True, True)
    assert (tmp_path / "once.gguf").read_bytes() == (tmp_path / "often.gguf").read_bytes()


def test_a_sensitivity_is_per_unit_of_a_products_error(tmp_path):
    def attentive(_, tensors):
        for name in tensors:
            tensors[name] *= 4 if "attn" in name and "norm" not in name else 1

    def same_function(metadata, tensors):
        attentive(metadata, tensors)
        tensors["blk.1.ffn_up.weight"] *= 4
        tensors["blk.1.ffn_down.weight"] /= 4

    job = "--text", write_text(tmp_path / "t.txt", 2100), "--only-text"
    summary, plain = calibrate(tiny_llama(tmp_path / "a.gguf", attentive), tmp_path / "a.s.gguf", *job)
    _, scaled = calibrate(tiny_llama(tmp_path / "b.gguf", same_function), tmp_path / "b.s.gguf", *job)
    ratios = {name: (plain[name] / scaled[name]).item() for name in plain if name.endswith(".kl")}
    assert len(ratios) == summary["sensitivities"] == 15
    assert ratios.pop("blk.1.ffn_up.weight.kl") == pytest.approx(16, rel=0.05)
    assert list(ratios.values()) == pytest.approx([1] * 14, rel=0.05)


def test_the_model_writes_its_own_text_and_can_read_it_again(tmp_path, model):
    saved = tmp_path / "own.jsonl"
    summary, _ = calibrate(model, tmp_path / "a.gguf", "--tokens", 4096, "--diagonal", "--save-text", saved)
    assert (summary["text_tokens"], summary["own_tokens"], summary["covariances"]) == (0, 4096, 0)
    documents = [json.loads(line)["text"].replace("▁", " ") for line in saved.read_text().split("\n")[:-1]]
    for opening in [
        "import os",
        "这座城市",
        "<|im_start|>user\nWhy is the sky blue?<|im_end|>",
        "A train covers",
    ]:
        assert any(opening in document for document in documents)
    assert len(set(documents)) == len(documents) >= 32

    run("calibrate", model, tmp_path / "b.gguf", "--tokens", 4096, "--diagonal", "--threads", 1)
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()
    again, _ = calibrate(model, tmp_path / "c.gguf", "--text", saved, "--diagonal", "--tokens", 256)
    assert (again["text_tokens"], again["own_tokens"]) == (256, 0)


def test_own_text_joins_the_users_and_the_plan_comes_first(tmp_path, model, text):
    before = tree_state(tmp_path)
    plan = run("calibrate", model, tmp_path / "s.gguf", "--text", text, "--dry-run").stderr
    assert re.search(
        r"1024 tokens of your text and 15360 of the model's own: 1 pass, .* of disk, .* memory .* about", plan
    )
    assert tree_state(tmp_path) == before
    summary, arrays = calibrate(model, tmp_path / "s.gguf", "--text", text, "--tokens", 4 * CHUNK)
    assert (summary["text_tokens"], summary["own_tokens"]) == (2 * CHUNK, 2 * CHUNK)
    assert arrays["output.weight.counts"] == 4 * CHUNK
    assert os.fsencode(tmp_path) not in (tmp_path / "s.gguf").read_bytes()


def test_a_text_gives_the_same_however_it_was_saved(tmp_path, model):
    lines = [letters(60, seed) + "é" for seed in range(5)]
    clean, windows, records = (tmp_path / name for name in ("a.txt", "b.TXT", "c.JSONL"))
    clean.write_text("\n".join(lines))
    windows.write_bytes("".join(f"{line}\r\n" for line in lines).encode("utf-16"))
    records.write_bytes(f"\ufeff\r\n{json.dumps({'id': 1, 'text': clean.read_text()})}\r\n\r\n".encode())
    assert diagonal(model, clean) == diagonal(model, windows) == diagonal(model, records)


@pytest.mark.parametrize(
    ("name", "encoding"), [("t.txt", "utf-8"), ("t.jsonl", "utf-8"), ("t.jsonl", "utf-16")]
)
def test_of_a_huge_text_only_the_start_is_read(tmp_path, model, name, encoding):
    """Records are mostly a field that is not used, so the first megabyte is too little of them."""
    records = [{"text": letters(400, seed), "other": "😀" * 50_001} for seed in range(25)]
    lines = [json.dumps(record, ensure_ascii=False) + "\n" for record in records]
    whole, huge = tmp_path / name, tmp_path / f"huge.{name}"
    whole.write_text(
        lines[0] if name == "t.txt" else "".join(json.dumps({"text": r["text"]}) + "\n" for r in records)
    )
    huge.write_bytes("".join(lines).encode(encoding))
    os.truncate(huge, 1 << 32)
    flags = "--tokens", 3 * CHUNK
    assert diagonal(model, huge, flags=flags) == diagonal(model, whole, flags=flags)


def test_messages_take_the_models_chat_format(tmp_path, model):
    question, answer = letters(90), letters(90, 1)
    parts = [{"type": "text", "text": answer[:9]}, answer[9:]]
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": parts}]
    (tmp_path / "chat.json").write_text(json.dumps([{"messages": messages}], indent=2))
    spelt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{answer}<|im_end|>\n"
    (tmp_path / "chat.txt").write_text(spelt + "\n")
    assert diagonal(model, tmp_path / "chat.json") == diagonal(model, tmp_path / "chat.txt")


def test_the_files_of_a_folder_get_equal_shares(tmp_path, model):
    (tmp_path / "texts/inner").mkdir(parents=True)
    write_text(tmp_path / "texts/a.txt", 5000, 1)
    write_text(tmp_path / "texts/inner/b.py", 5000, 2)
    (tmp_path / "texts/.DS_Store").write_bytes(b"\0\xff")
    starts = [tmp_path / "1.txt", tmp_path / "2.txt"]
    for seed, start in enumerate(starts, 1):
        start.write_text(letters(5000, seed)[: CHUNK - 4])
    assert diagonal(model, tmp_path / "texts", flags=("--tokens", 2 * CHUNK)) == diagonal(model, *starts)


def test_a_hugging_face_folder_gives_what_its_gguf_gives(tmp_path):
    hf_folder.write_llama(tmp_path / "hf", eos_token_id=4)
    hf_folder.write_tokenizer(tmp_path / "hf")
    (tmp_path / "t.txt").write_text("a b ab ba " * 100)
    gguf, _ = hf_folder.to_gguf(tmp_path / "hf")
    assert diagonal(tmp_path / "hf", tmp_path / "t.txt") == diagonal(gguf, tmp_path / "t.txt")
    assert {path.name for path in tmp_path.iterdir()} == {"hf", "hf.gguf", "t.txt", "out.gguf"}


def test_any_shard_stands_for_a_split_model(tmp_path, model, text):
    run("quantize", model, tmp_path / "split.gguf", "F16", "--max-shard-size", "200kB")
    assert diagonal(next(tmp_path.glob("split-00002-*")), text) == diagonal(model, text)


def test_an_embedding_model_needs_text(tmp_path, text):
    model = tiny_llama(tmp_path / "m.gguf", as_embedder)
    assert_fails("calibrate", model, tmp_path / "s.gguf", says="give --text", status=2, untouched=tmp_path)
    summary, arrays = calibrate(model, tmp_path / "s.gguf", "--text", text, "--tokens", CHUNK)
    assert (summary["own_tokens"], arrays["blk.1.ffn_down.weight.counts"]) == (0, CHUNK)


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("t.txt", b"", "empty"),
        ("t.txt", b"a few words", "too short"),
        ("t.txt", bytes(range(256)) * 9, "t.txt"),
        ("t.jsonl", b'{"text": "a"}\n{"prompt": "b"}\n', ["line 2", '"text" or a list "messages"']),
        ("t.jsonl", b'{"messages": [{"from": "human"}]}', '"role"'),
        ("t.jsonl", b'{"messages": [{"role": "user", "text": "a"}]}\n' * 9, ["line 1", '"content"']),
    ],
)
def test_bad_text_is_refused(tmp_path, model, name, content, says):
    (tmp_path / name).write_bytes(content)
    assert_fails(
        "calibrate", model, tmp_path / "s.gguf", "--text", tmp_path / name, says=says, untouched=tmp_path
    )


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--only-text"], "needs a --text"),
        (["--tokens", 5], f"at least {CHUNK}"),
        (["--save-text", "own.txt"], ".jsonl"),
    ],
)
def test_wrong_usage_of_calibrate(tmp_path, model, flags, says):
    assert_fails("calibrate", model, "s.gguf", *flags, says=says, status=2, untouched=tmp_path, cwd=tmp_path)


def test_no_input_is_overwritten(tmp_path, text):
    model = tiny_llama(tmp_path / "m.gguf")
    for out in (model, text):
        run_result = run("calibrate", model, out, "--text", text, "--diagonal", status=None)
        assert run_result.returncode and "input" in run_result.stderr
    assert text.read_text().strip() == letters(8 * CHUNK) and "token_embd.weight" in arrays_of(model)


def overflow(_, tensors):
    tensors["blk.0.ffn_gate.weight"] *= 1e4
    tensors["blk.0.ffn_up.weight"] *= 1e4
    tensors["blk.1.attn_norm.weight"] *= 1e7


def rename_architecture(metadata, _):
    metadata["general.architecture"] = "novel"


def drop_a_tensor(_, tensors):
    del tensors["blk.1.ffn_up.weight"]


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (overflow, ["NaN or infinity in the input of 'blk.", "BF16"]),
        (rename_architecture, ["unknown model architecture: 'novel'", "install a newer one"]),
        (drop_a_tensor, "blk.1.ffn_up.weight"),
    ],
)
def test_a_model_that_cannot_run_is_refused(tmp_path, text, change, says):
    model = tiny_llama(tmp_path / "m.gguf", change)
    assert_fails(
        "calibrate", model, tmp_path / "s.gguf", "--text", text, "--diagonal", says=says, untouched=tmp_path
    )


def test_a_full_disk_is_found_before_the_work(tmp_path, model):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    message = assert_fails(
        "calibrate", model, tmp_path / "s.gguf", says="s.gguf", untouched=tmp_path, preexec_fn=limit
    )
    assert "calibrating on" not in message


@pytest.mark.parametrize(
    ("victim", "number", "status", "says"),
    [
        ("program", signal.SIGINT, -signal.SIGINT, "interrupted"),
        ("runner", signal.SIGKILL, 1, "llama.cpp was killed"),
        ("runner", signal.SIGABRT, 1, "llama.cpp crashed (Abort"),
    ],
)
def test_an_end_in_mid_run_leaves_nothing(tmp_path, model, victim, number, status, says):
    flags = "--tokens", 10**6, "--threads", 1, "--save-text", tmp_path / "own.jsonl"
    job, runner = start_long_job("calibrate", model, tmp_path / "s.gguf", *flags)
    os.kill(runner if victim == "runner" else job.pid, number)
    _, said = job.communicate()
    assert (job.returncode, said.count("\n"), says in said, os.listdir(tmp_path)) == (status, 1, True, [])
    with pytest.raises(ProcessLookupError):
        os.kill(runner, 0)
