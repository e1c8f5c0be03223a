"""What every command does alike."""

import os
import pty
import re

import numpy as np
import pytest

from support import assert_fails, inspect, run, safetensors_file
from support.synthetic import llama_gguf

HOSTILE = "a\x1b[2J\nb\u202e\x9b"


@pytest.fixture
def model(tmp_path):
    return safetensors_file.write(
        tmp_path / "m.safetensors", {HOSTILE: np.ones((2, 3), "f4")}, {HOSTILE: HOSTILE}
    )


def on_a_terminal(*arguments, status=0, **env):
    """What the program writes to a terminal on its standard error."""
    ours, theirs = pty.openpty()
    run(*arguments, stderr=theirs, status=status, env={"TERM": "xterm", "NO_COLOR": None, **env})
    os.write(theirs, b"end")
    seen = b""
    while not seen.endswith(b"end"):
        seen += os.read(ours, 65536)
    os.close(theirs)
    os.close(ours)
    return seen[:-3].decode()


def test_every_command_has_help_with_examples():
    listing = run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = [line.split()[0] for line in listing.splitlines()]
    assert {"inspect", "convert", "quantize"} <= set(commands)
    for name in commands:
        text = run(name, "--help").stdout
        assert f"Examples:\n  tensorpress {name} " in text
        assert text == run("help", name).stdout
        assert "--json" in text and "--strict" in text
    assert "Usage" in run(status=2).stderr


def test_the_help_of_quantize_is_short_and_its_topics_hold_the_rest():
    short = run("quantize", "--help").stdout
    assert len(short.splitlines()) <= 70
    own = {"gguf": "--pure", "onnx": "--asymmetric", "tflite": "--granularity", "one": "--quantize_weights"}
    for topic, option in own.items():
        text = run("quantize", "--help", topic).stdout
        assert f"--help {topic}" in short and f"  {option} " not in short
        assert [other for other in own.values() if f"  {other} " in text] == [option]


def test_strict_turns_a_warning_into_a_failure_that_writes_nothing(tmp_path):
    job = "quantize", llama_gguf(tmp_path / "m.gguf"), tmp_path / "out.gguf", "Q8_0"
    idle_rule = "--tensor-type", "nothing=q4_0"
    for more in [], ["--dry-run"], ["--json"]:
        assert_fails(
            *job, *idle_rule, "--strict", *more, says=["matches no tensor", "--strict"], untouched=tmp_path
        )
    assert "warning" in run(*job, *idle_rule).stderr
    run(*job, "--strict")


def test_the_version_shows_the_kernels():
    assert re.fullmatch(
        r"tensorpress \d+\.\d+\.\d+ \(kernels: c\)\n", run("--version", env={"TENSORPRESS_CPU": "c"}).stdout
    )


def test_options_go_anywhere_in_any_spelling(tmp_path, model):
    run(
        "--threads=1",
        "convert",
        "--max_shard_size",
        "1gb",
        model,
        "--DTYPE=F16",
        "--",
        "-x.safetensors",
        cwd=tmp_path,
    )
    assert inspect(tmp_path / "-x.safetensors")["tensors"][0]["type"] == "F16"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["inpsect"], "did you mean 'inspect'"),
        (["inspect", "m", "--jsno"], "did you mean '--json'"),
        (["inspect", "m", "--json=1"], "takes no value"),
        (["inspect", "m", "--threads"], "needs a value"),
        (["inspect", "m", "--threads", "-1"], "whole number"),
        (["inspect", "m", "--dry-run"], "unknown option"),
        (["inspect", "m", "n"], "unexpected 'n'"),
        (["convert", "a", "b", "--mp", "2"], "--mp does not go with"),
    ],
)
def test_wrong_usage(arguments, says):
    assert_fails(*arguments, says=says, status=2)


def test_text_from_a_file_stays_text(tmp_path, model):
    listing = inspect(model)
    assert (listing["tensors"][0]["name"], listing["metadata"]) == (HOSTILE, {HOSTILE: HOSTILE})
    out = tmp_path / "out.safetensors"
    for text in (
        run("inspect", model).stdout,
        run("convert", model, out, "--dry-run").stdout,
        assert_fails("convert", model, out, "--recipe", "telechat-7b", says="unknown"),
    ):
        assert r"a\x1b[2J\nb\u202e\u009b" in text
        assert not set(text) & set("\x1b\u202e\x9b")


def test_the_bar_is_for_terminals_only(tmp_path, model):
    arguments = "convert", model, tmp_path / "out.safetensors"
    assert re.search(r"writing \[#+\] 100%.*\r\x1b\[K$", on_a_terminal(*arguments))
    assert on_a_terminal(*arguments, "--quiet") == ""
    assert run(*arguments).stderr == ""
    assert run(*arguments, "--quiet").stdout == ""


def test_no_color_is_honoured():
    assert "\x1b[1;31m" in on_a_terminal("inspect", "absent", status=1)
    assert "\x1b" not in on_a_terminal("inspect", "absent", status=1, NO_COLOR="1")


def test_a_result_that_cannot_be_printed_is_a_failure(model):
    with open(model) as read_only:
        assert "standard output" in run("inspect", model, stdout=read_only, status=1).stderr
