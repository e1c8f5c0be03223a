"""An installation that was built without llama.cpp compiles its runner when it first needs one."""

import os
import shutil

import pytest

from support.installed import build_setting, calibration, llama_prefix
from support.program import PROGRAM, ROOT, run_tool


@pytest.fixture
def job(tmp_path):
    """Runs `calibrate` from such an installation, in a folder whose name needs quoting."""
    top = tmp_path / "my tools"
    sources = shutil.copytree(ROOT / "runners/llama", top / "share/tensorpress/llama")
    shutil.copy(ROOT / "src/run/llama/protocol.h", sources)
    for source, place in (
        (sources / "launch", "libexec/tensorpress/tensorpress-llama"),
        (PROGRAM, "bin/tensorpress"),
    ):
        (top / place).parent.mkdir(parents=True)
        shutil.copy(source, top / place)
    argv = [top / "bin/tensorpress", *calibration(tmp_path), "--diagonal", "--threads", 1]
    alone = {"TENSORPRESS_HELPERS": None, "TENSORPRESS_LLAMA_PREFIX": None, "CONDA_PREFIX": None}
    alone["XDG_CACHE_HOME"] = tmp_path / "cache"
    return lambda status=0, **env: run_tool(argv, status=status, env=alone | env).stderr


@pytest.fixture
def prefix(tmp_path):
    """A llama.cpp whose headers may be edited."""
    folder = tmp_path / "llama, mine"
    (folder / "include").mkdir(parents=True)
    for pattern in ("llama.h", "gg[mu]*.h"):
        for header in (llama_prefix() / "include").glob(pattern):
            shutil.copy(header, folder / "include")
    (folder / "lib").symlink_to(llama_prefix() / "lib")
    return folder


def runners(tmp_path):
    return list(tmp_path.glob("cache/tensorpress/runners/*"))


def test_it_is_compiled_once_for_each_llama_cpp(tmp_path, job, prefix):
    job(CONDA_PREFIX=prefix)
    assert (tmp_path / "s.gguf").exists() and len(runners(tmp_path)) == 1
    job(TENSORPRESS_LLAMA_PREFIX=prefix, CC="absent")
    with open(prefix / "include/llama.h", "a") as header:
        header.write("/* the next version */\n")
    assert "there is no 'absent'. Install gcc" in job(1, TENSORPRESS_LLAMA_PREFIX=prefix, CC="absent")


def test_a_llama_cpp_that_does_not_fit(tmp_path, job, prefix):
    header = prefix / "include/llama.h"
    header.write_text(header.read_text().replace("llama_model_n_embd_out", "renamed"))
    message = job(1, TENSORPRESS_LLAMA_PREFIX=prefix)
    assert f"the one in {prefix} does not fit" in message and "llama_model_n_embd_out" in message
    assert not runners(tmp_path) and not (tmp_path / "s.gguf").exists()


def test_each_lack_is_named(tmp_path, job, prefix):
    assert f"no include/llama.h in TENSORPRESS_LLAMA_PREFIX, {tmp_path}" in job(
        1, TENSORPRESS_LLAMA_PREFIX=tmp_path
    )
    assert "XDG_CACHE_HOME" in job(1, CONDA_PREFIX=prefix, XDG_CACHE_HOME=tmp_path / "text.txt")
    if not any(os.path.exists(f"{place}/include/llama.h") for place in ("/usr", "/usr/local")):
        assert "needs llama.cpp: it is not installed. Install it" in job(1, PKG_CONFIG_LIBDIR=tmp_path)

    (tmp_path / "my tools/libexec/tensorpress/tensorpress-llama").unlink()
    if not os.path.exists(build_setting("CMAKE_INSTALL_PREFIX") + "/libexec/tensorpress/tensorpress-llama"):
        assert "make engine" in job(1, PATH=None)
