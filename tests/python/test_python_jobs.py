"""The jobs as Python's functions."""

import ctypes
import functools
import inspect
import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import ROOT, run, safetensors_file, synthetic
from support.binding import FOLDER, script, tp
from support.program import run_tool
from support.tiny_language import CHUNK, children_of, tiny_llama, write_text

COMMANDS = re.findall(r"^  ([a-z-]+)  +[a-z]", run("--help").stdout, re.MULTILINE)


@pytest.fixture
def model(tmp_path):
    return synthetic.llama_gguf(tmp_path / "m.gguf")


@pytest.fixture
def large(tmp_path):
    return synthetic.llama_gguf(tmp_path / "large.gguf", **synthetic.ONE_GIGABYTE, sparse=True)


@pytest.fixture
def warning_job(tmp_path, model):
    return functools.partial(tp.quantize, model, tmp_path / "out.gguf", "Q8_0", tensor_type="absent=Q4_0")


def test_the_version_is_the_programs():
    assert run("--version").stdout.split()[1] == tp.__version__


def test_every_command_is_a_function_with_its_options():
    assert {"quantize", "release", "generate"} <= set(COMMANDS)
    for command in set(COMMANDS) - {"generate"}:
        function = getattr(tp, command.replace("-", "_"))
        assert all(f"        {name}: " in function.__doc__ for name in inspect.signature(function).parameters)
    flags = re.findall(r"^ +(?:-\w, )?--([\w-]+)", run("evaluate", "--help").stdout, re.MULTILINE)
    keywords = {flag.replace("-", "_") for flag in flags} - {"json", "quiet", "help", "version"}
    assert "max_kl" in keywords and keywords <= set(inspect.signature(tp.evaluate).parameters)


def test_the_structs_are_those_of_the_headers():
    structs = [item for item in vars(tp._library).values() if hasattr(item, "_fields_")]
    checks = [f"sizeof({struct.__name__}) == {ctypes.sizeof(struct)}" for struct in structs]
    for struct in structs:
        for name, _ in struct._fields_:
            field, c = getattr(struct, name), struct.__name__
            checks += [
                f"offsetof({c}, {name}) == {field.offset}",
                f"sizeof(({c}){{0}}.{name}) == {field.size}",
            ]
    assert len(structs) == 8
    source = "".join(f'_Static_assert({check}, "{check}");\n' for check in checks)
    headers = "-include", "tensorpress.h", "-include", ROOT / "python/watch.h"
    run_tool(["cc", "-fsyntax-only", "-I", ROOT / "include", *headers, "-xc", "-"], input=source)


def test_the_same_result_and_bytes_as_the_command(tmp_path, model):
    out = tmp_path / "ünï cödé.gguf"
    result = tp.quantize(
        model,
        out,
        "Q4_0",
        pure=True,
        leave_output_tensor=False,
        tensor_type={"attn_v": "Q8_0", "ffn_up": "Q5_0"},
        override_kv="general.name=str:mine",
        prune_layers=[1],
        threads=np.int64(1),
    )
    written = out.read_bytes()
    flags = "--pure --tensor-type attn_v=Q8_0 --tensor-type ffn_up=Q5_0 --override-kv general.name=str:mine"
    printed = run("quantize", model, out, "Q4_0", *flags.split(), "--prune-layers", 1, "--json").stdout
    assert result == json.loads(printed) and written == out.read_bytes()


def test_a_difference_is_a_result(tmp_path):
    a, b = (safetensors_file.write(tmp_path / f"{x}.safetensors", {"w": np.float32([1, x])}) for x in (1, 2))
    assert tp.compare(a, b)["equal"] is False
    assert tp.compare(a, b, atol=1.5)["equal"] is True


def test_the_engine_runs(tmp_path):
    model, text = tiny_llama(tmp_path / "m.gguf"), write_text(tmp_path / "t.txt")
    tp.quantize(model, tmp_path / "q.gguf", "Q4_0")
    result = tp.evaluate(model, tmp_path.glob("q.*"), text=text, tokens=2 * CHUNK, threads=1)
    assert [candidate["kl"] > 0 for candidate in result["candidates"]] == [True]


def test_errors_are_exceptions(tmp_path, model):
    out = tmp_path / "out.gguf"
    (tmp_path / "cut.gguf").write_bytes(model.read_bytes()[:100])
    for kind, says, job in (
        (tp.ArgumentError, "Q4_K_N", lambda: tp.quantize(model, out, "Q4_K_N")),
        (ValueError, "whole number", lambda: tp.quantize(model, out, "Q4_0", threads=-1)),
        (ValueError, "NUL", lambda: tp.quantize(model, f"{out}\0.txt", "Q4_0")),
        (tp.InputError, "cut.gguf", lambda: tp.inspect(tmp_path / "cut.gguf")),
        (OSError, "absent", lambda: tp.inspect(tmp_path / "absent")),
        (TypeError, "imatrix cannot be a list", lambda: tp.quantize(model, out, "Q4_0", imatrix=["a", "b"])),
        (TypeError, "imatrx", lambda: tp.quantize(model, out, "Q4_0", imatrx="a")),
    ):
        with pytest.raises(kind, match=says):
            job()
    assert not out.exists()


def test_a_warning_points_at_the_caller(tmp_path, warning_job):
    with pytest.warns(tp.TensorpressWarning, match="matches no tensor") as caught:
        warning_job()
    assert caught[0].filename == __file__ and (tmp_path / "out.gguf").exists()


def test_a_warning_that_is_an_error_leaves_nothing(tmp_path, model, warning_job):
    with warnings.catch_warnings(action="error"), pytest.raises(tp.TensorpressWarning):
        warning_job()
    with pytest.raises(tp.InputError, match="strict"):
        warning_job(strict=True)
    assert list(tmp_path.iterdir()) == [model]


def test_progress_reaches_the_callers_thread_and_ends_complete(tmp_path, model):
    seen = []
    tp.quantize(
        model, tmp_path / "q.gguf", "Q8_0", progress=lambda *at: seen.append((threading.get_ident(), *at))
    )
    thread, stage, done, total = seen[-1]
    assert thread == threading.get_ident() and stage.isalpha() and done == total > 0


def test_what_a_callback_raises_cancels(tmp_path, large):
    with pytest.raises(ZeroDivisionError):
        tp.quantize(large, tmp_path / "q.gguf", "Q4_K_M", threads=1, progress=lambda *_: 1 / 0)
    assert list(tmp_path.iterdir()) == [large]


def test_a_job_goes_on_while_the_gil_is_held(tmp_path):
    """The callback waits for the output inside a C call that keeps the GIL."""
    model, out = tmp_path / "m.gguf", tmp_path / "q.gguf"
    synthetic.llama_gguf(model, **synthetic.ONE_GIGABYTE | {"layers": 2}, sparse=True)
    waiting = f"timeout 60 sh -c 'until test -e {out}; do sleep 0.05; done'".encode()
    statuses = []
    hold = lambda *_: statuses.append(ctypes.PyDLL(None).system(waiting))  # noqa: E731
    tp.quantize(model, out, "Q8_0", threads=1, no_sync=True, progress=hold)
    assert set(statuses) == {0}


def test_jobs_on_several_threads(tmp_path, model):
    outs = [tmp_path / f"{i}.gguf" for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda out: tp.quantize(model, out, "Q8_0"), outs))
    assert len({out.read_bytes() for out in outs}) == 1


def test_ctrl_c_leaves_no_file_and_no_runner(tmp_path):
    model = tiny_llama(tmp_path / "m.gguf")
    job = """
import logging
logging.basicConfig(level="INFO")
try:
    tp.calibrate(*sys.argv[1:], tokens=10**6, threads=1)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    input()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(script(job, model, tmp_path / "s.gguf"), text=True, **pipes) as python:
        assert "INFO:tensorpress:calibrating on" in python.stderr.readline()
        assert children_of(python.pid)
        python.send_signal(signal.SIGINT)
        assert python.stdout.readline() == "interrupted\n"
        assert not children_of(python.pid) and list(tmp_path.iterdir()) == [model]
        assert python.communicate("\n") == ("", "")


def test_a_bar_shows_in_a_terminal_only(tmp_path, model):
    job = script("tp.quantize(*sys.argv[1:])", model, tmp_path / "q.gguf", "Q8_0")
    assert run_tool(job).stderr == ""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    run_tool(job, stderr=terminal)
    os.write(terminal, b".")
    assert re.search(r"\r\w+: +\d+%\|", os.read(screen, 4096).decode(errors="replace"))
    os.close(screen)
    os.close(terminal)


def test_python_m_is_the_program():
    assert (
        "Q4_K_M" in run_tool([sys.executable, "-m", "tensorpress", "quantize", "--help"], cwd=FOLDER).stdout
    )
    run_tool([sys.executable, "-m", "tensorpress", "quantise"], cwd=FOLDER, status=2)


def test_certificates_are_found_on_a_system_unlike_debian(tmp_path):
    (tmp_path / "certifi").mkdir()
    (tmp_path / "certifi/__init__.py").touch()
    job = """
import os, pathlib, _tensorpress_launch as launch
launch.DEBIAN_CERTIFICATES = pathlib.Path("absent")
launch.export_paths()
os.system("printenv CURL_CA_BUNDLE")
"""
    for given, used in ((None, tmp_path / "certifi/cacert.pem"), ("mine.pem", "mine.pem")):
        assert run_tool(script(job), cwd=tmp_path, env={"CURL_CA_BUNDLE": given}).stdout == f"{used}\n"
