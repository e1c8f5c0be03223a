"""Running tensorpress as a user does."""

import json
import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("TENSORPRESS") or ROOT / "build" / "tensorpress").resolve()
SANITIZED = PROGRAM.exists() and any(
    name in PROGRAM.read_bytes() for name in (b"__asan_init", b"__tsan_init")
)

# This process's share of the cores when pytest runs several workers.
THREADS = max(1, os.cpu_count() // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))


def command(*arguments):
    """The argument vector that runs tensorpress."""
    return [str(PROGRAM), *map(str, arguments)]


def run_tool(argv, status=0, env=None, timeout=600, **options):
    """Runs any program and returns its CompletedProcess, with the output as text.

    `status` is the exit status to insist on, or None for any but a crash. `env` is laid over the
    environment, and None in it removes a variable. Other options go to subprocess.run.
    """
    argv = [str(word) for word in argv]
    variables = {
        name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None
    }
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    result = subprocess.run(
        argv, env=variables, timeout=timeout, encoding="utf-8", errors="replace", check=False, **options
    )
    as_expected = result.returncode >= 0 if status is None else result.returncode == status
    said = f"{(result.stdout or '')[-2000:]}{(result.stderr or '')[-4000:]}"
    assert as_expected, f"{shlex.join(argv)} ended with status {result.returncode}\n{said}"
    return result


def run(*arguments, **options):
    """Runs tensorpress, which must succeed unless `status` says otherwise. Takes run_tool's options."""
    result = run_tool(command(*arguments), **options)
    # A sanitizer exits with 1, as a refusal does.
    for report in ("Sanitizer:", ": runtime error:"):
        assert report not in (result.stderr or ""), result.stderr
    return result


def inspect(model, *arguments, **options):
    """What `inspect --json` prints, parsed."""
    return json.loads(run("inspect", model, "--json", *arguments, **options).stdout)


def tree_state(folder):
    """Every entry under `folder`, hidden ones too, with enough to tell whether a file was touched."""

    def state(path):
        status = path.lstat()
        return None if path.is_dir() else (status.st_ino, status.st_size, status.st_mtime_ns)

    return {str(path.relative_to(folder)): state(path) for path in Path(folder).rglob("*")}


def contents(folder):
    """The bytes of every file under `folder`, hidden ones too."""
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def assert_fails(*arguments, says, untouched=None, status=1, **options):
    """Runs tensorpress, expects a clean refusal, and returns the message.

    There must be exactly one error, holding each string of `says` (letter case aside), and nothing on
    stdout. The folder `untouched` must be as it was: no output, no temporary, no input changed or removed.
    """
    before = untouched and tree_state(untouched)
    result = run(*arguments, status=status, **options)
    message = result.stderr
    for words in [says] if isinstance(says, str | Path) else says:
        assert str(words).lower() in message.lower(), f"{str(words)!r} is not in: {message}"
    # A message may go on over indented lines, to list things.
    messages = [line for line in message.splitlines() if line.startswith("tensorpress: error: ")]
    assert len(messages) == 1, f"expected one error message: {message}"
    assert not result.stdout, f"a failure printed results: {result.stdout}"
    if untouched:
        assert tree_state(untouched) == before
    return message


def external_data(name):
    """The folder `name` of third-party reference data, which lives under $TENSORPRESS_TEST_DATA."""
    import pytest

    top = os.environ.get("TENSORPRESS_TEST_DATA")
    if not top:
        pytest.skip(f"set TENSORPRESS_TEST_DATA to the folder that holds {name}", allow_module_level=True)
    folder = Path(top) / name
    assert folder.exists(), f"{folder} is missing"
    return folder
