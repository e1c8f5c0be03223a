"""The manual page in a real formatter, and the completions in the real shells."""

import os
import pty
import re
import select
import shlex
import subprocess

import pytest

from support import run
from support.program import run_tool

# What is typed, and a word that must be on offer
CASES = [
    ("tensorpress conv", "convert"),
    ("tensorpress quantize --imat", "--imatrix"),
    ("tensorpress convert --torch", "--torch_path"),
    ("tensorpress quantize m.gguf IQ4_X", "IQ4_XS"),
    ("tensorpress package --kind g", "gpu"),
    ("tensorpress inspect some", "some-model.gguf"),
]


def in_bash(script, line):
    words = line.split()
    program = f"""source {script}; COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}
        _tensorpress; echo "${{COMPREPLY[@]}}" """
    return run_tool(["bash", "-c", program], cwd=script.parent).stdout


def in_fish(script, line):
    result = run_tool(["fish", "-N", "-c", f"source {script}; complete -C '{line}'"], cwd=script.parent)
    assert not result.stderr
    return result.stdout


def in_zsh(script, line):
    """zsh completes only in its line editor, so this types a tab and has the line echoed."""
    ours, theirs = pty.openpty()
    setup = (
        "fpath=($PWD $fpath); autoload -U compinit; compinit -u -D; tensorpress() { print -r GOT$@ END$?; }"
    )
    with subprocess.Popen(
        ["zsh", "-f", "-i"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=script.parent,
        start_new_session=True,
    ) as shell:
        try:
            os.write(ours, f"{setup}\n{line}\t\n".encode())
            seen = b""
            while b"END0" not in seen and select.select([ours], [], [], 120)[0]:
                seen += os.read(ours, 4096)
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)
    return seen.decode().rpartition("GOT")[2]


@pytest.mark.parametrize(("line", "word"), CASES)
@pytest.mark.parametrize(("shell", "complete"), [("bash", in_bash), ("zsh", in_zsh), ("fish", in_fish)])
def test_completion(shell, complete, line, word, tmp_path):
    (tmp_path / "some-model.gguf").touch()
    script = tmp_path / "_tensorpress"
    script.write_text(run("generate", shell).stdout)
    assert word in complete(script, line).replace("=", " ").split()


def test_the_manual_page_has_all_that_help_has():
    page = run("generate", "man").stdout
    complaints = run_tool(["mandoc", "-T", "lint", "-W", "warning"], input=page, status=None).stdout
    # A date would make the build differ from day to day.
    assert [line for line in complaints.splitlines() if "missing date" not in line] == []
    text = re.sub(".\b", "", run_tool(["mandoc", "-T", "ascii"], input=page).stdout)
    for command in re.findall(r"^  ([a-z-]+)  ", run("--help").stdout, re.MULTILINE):
        assert f"tensorpress {command} " in text
        assert set(re.findall(r"--[\w-]+", run(command, "--help").stdout)) <= set(
            re.findall(r"--[\w-]+", text)
        )
