"""The wheel, a git URL and the .deb, each as a user gets it, away from the checkout."""

import filecmp
import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import onnx_file, run
from support.installed import assert_calibrates_and_quantizes, calibration, llama_prefix
from support.program import PROGRAM, ROOT, run_tool
from support.tiny_language import write_text

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
VERSION = run("--version").stdout.split()[1]
BUILD = os.path.relpath(PROGRAM.parent / "packages", ROOT)
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorpress"

# The three packages are compiled once between them, and take the kernels of the build under test.
SHARED_WORK = f"-DCMAKE_C_COMPILER_LAUNCHER={shutil.which('ccache')} -DTP_KERNELS_FROM={PROGRAM.parent}"
UNOPTIMIZED_LLAMA = (
    "-DLLAVA_BUILD=OFF -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DCMAKE_C_FLAGS_RELEASE=-O0 "
    f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={Path(__file__).with_name('only_libllama.cmake')}"
)

THREE_LINES = f"""
import tensorpress as tp
tp.quantize("{MODEL}", "m.gguf", "Q4_K_M")
values = tp.open("m.gguf")["blk.0.ffn_up.weight"].numpy()

tp.save("values.h5", {{"w": values}})
tp.convert("values.h5", "values.npz")
print(tp.__version__, tp.__file__)
"""


class User:
    """A fresh virtual environment, and a home for what tensorpress caches."""

    def __init__(self, folder):
        self.folder, self.venv = folder, folder / "venv"
        run_tool([sys.executable, "-m", "venv", self.venv])
        self.env = dict.fromkeys(("PYTHONPATH", "CONDA_PREFIX", "VIRTUAL_ENV", "MAKEFLAGS", "MAKELEVEL"))
        self.env |= {name: None for name in os.environ if name.startswith("TENSORPRESS")}
        self.env |= {"PATH": "/usr/bin:/bin", "XDG_CACHE_HOME": folder / "cache"}
        self.env["HF_HOME"] = os.environ.get("HF_HOME") or CACHE.parent / "huggingface"
        self.program = self.venv / "bin/tensorpress"

    def run(self, name, *arguments, env=None, **options):
        argv = [self.venv / "bin" / name, *arguments]
        return run_tool(argv, env=self.env | (env or {}), cwd=self.folder, **options)

    def install(self, *requirements, **env):
        # A cache of its own, so that the unoptimized llama.cpp reaches no other environment.
        options = "--quiet", "--no-compile", "--cache-dir", CACHE / "pip"
        self.run("pip", "install", *options, *requirements, env=env, timeout=1800)


def make(target):
    argv = ["make", "-C", ROOT, target, f"BUILD={BUILD}", f"CMAKE_FLAGS={SHARED_WORK}"]
    run_tool(argv, env={"CC": "cc", "CCACHE_BASEDIR": ROOT, "MAKEFLAGS": None}, timeout=1800)


@pytest.fixture(scope="module")
def wheel():
    make("wheel")
    (found,) = (ROOT / BUILD).glob("dist/*.whl")
    return found


@pytest.fixture(scope="module")
def user(wheel, tmp_path_factory):
    user = User(tmp_path_factory.mktemp("wheel"))
    user.install(wheel)
    return user


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("expected") / "m.gguf"
    run("quantize", MODEL, path, "Q4_K_M", "--no-sync")
    return path


def assert_the_main_job_works(user, expected):
    version, package = user.run("python", "-c", THREE_LINES).stdout.split()
    assert version == VERSION and package.startswith(str(user.venv))
    assert filecmp.cmp(user.folder / "m.gguf", expected, shallow=False)
    user.run("tensorpress", "quantize", MODEL, "c.gguf", "Q4_K_M")
    assert filecmp.cmp(user.folder / "c.gguf", expected, shallow=False)

    values = np.load(user.folder / "values.npz")["w"]
    listed = json.loads(run("inspect", expected, "--stats", "--json").stdout)["tensors"]
    (facts,) = (tensor for tensor in listed if tensor["name"] == "blk.0.ffn_up.weight")
    assert values.shape == (1536, 576) and (values.min(), values.max()) == (facts["min"], facts["max"])


def test_the_wheel(user, expected):
    assert_the_main_job_works(user, expected)


def test_the_wheel_carries_its_libraries(wheel, user):
    assert re.fullmatch(rf"tensorpress-{VERSION}-py3-none-manylinux\w+\.whl", wheel.name)
    (package,) = user.venv.glob("lib/*/site-packages/tensorpress")
    helpers = [f"libexec/tensorpress/tensorpress-{library}" for library in ("hdf5", "onnx")]
    for name in ("bin/tensorpress", "lib/libtensorpress.so", *helpers):
        found = re.findall(r"(lib[\w+]+)\S* => (\S+)", run_tool(["ldd", package / name]).stdout)
        of_the_system = {library for library, path in found if not path.startswith(str(user.venv))}
        assert found and of_the_system <= {"libc", "libm", "libz", "libresolv", "libgcc_s", "libstdc++"}
    assert (package / "lib/tensorpress/libtensorpress_kp.so").exists()
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if str(ROOT).encode() in archive.read(name)]


def test_the_wheel_carries_their_licences(user):
    (folder,) = user.venv.glob("lib/*/site-packages/tensorpress-*.dist-info/licenses/third-party")
    packages = {notice.parent.name for notice in folder.glob("*/copyright")}
    assert packages >= {"libcom-err2", "libisal2", "libpcre2-8-0", "libsnappy-dev", "libyaml-0-2"}
    assert all(package in (folder / "README").read_text() for package in packages)
    assert "Apache License" in (folder / "common-licenses/Apache-2.0").read_text()  # OpenSSL's


def test_the_wheels_libcurl_downloads(user):
    reading = f"""
import tensorpress as tp
print(tp.open("{MODEL}", stream=True)["model.norm.weight"].numpy().shape)
"""
    assert user.run("python", "-c", reading, env={"HF_HOME": user.folder / "empty"}).stdout == "(576,)\n"


def test_the_manuals_examples(user):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert "Q8_0" in user.run("python", "-c", "".join(blocks)).stdout
    assert (user.folder / "edited.gguf").stat().st_size == (user.folder / "m.gguf").stat().st_size


def test_a_type_checker_sees_the_keywords(user):
    calls = (
        'tp.quantize("m", "o", "Q4_0", threads=2)["outputs"]',
        'tp.quantize("m", threds=2)',
        'tp.open("m")[0]',
    )
    (user.folder / "use.py").write_text("\n".join(["import tensorpress as tp", *calls]))
    argv = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--python-executable",
        user.venv / "bin/python",
        "use.py",
    ]
    said = run_tool(argv, status=1, cwd=user.folder).stdout
    assert re.findall(r"^use.py:(\d+): error", said, re.MULTILINE) == ["3", "4"]


def test_progress_shows_in_a_notebook(user, expected):
    user.install("ipykernel==7.4.0", "nbclient==0.11.0")
    cell = f'import tensorpress as tp; tp.convert("{expected}", "n.safetensors", dtype="f16");'
    notebook = {
        "cells": [{"cell_type": "code", "source": cell, "metadata": {}, "outputs": []}],
        "metadata": {},
    }
    notebook["cells"][0] |= {"execution_count": None, "id": "a"}
    (user.folder / "n.ipynb").write_text(json.dumps(notebook | {"nbformat": 4, "nbformat_minor": 5}))
    user.run("jupyter-execute", "--inplace", "n.ipynb", env={"HOME": user.folder})
    outputs = json.loads((user.folder / "n.ipynb").read_text())["cells"][0]["outputs"]
    shown = "".join("".join(output["text"]) for output in outputs)
    assert re.search(r"\w+: +\d+%\|", shown) and "Warning" not in shown


def test_both_engines_come_with_pip_alone(user, tmp_path):
    graph, samples = onnx_file.linear(tmp_path / "m.onnx"), tmp_path / "x.npy"
    np.save(samples, np.ones((2, 4), "f4"))
    for job, advice in (
        (calibration(tmp_path), "pip install 'tensorpress[llama]'"),
        (["evaluate", graph, graph, "--input_data", samples], "pip install onnxruntime"),
    ):
        result = user.run("tensorpress", *job, status=None)
        assert result.returncode and advice in result.stderr

    user.install("tensorpress[engines]", "llama-cpp-python==0.3.38", CMAKE_ARGS=UNOPTIMIZED_LLAMA)
    engine = assert_calibrates_and_quantizes(user.program, tmp_path, env=user.env)
    assert engine != json.loads(run(*calibration(tmp_path), "--json").stdout)["engine"]
    user.run("tensorpress", "evaluate", graph, graph, "--input_data", samples)
    write_text(tmp_path / "other.txt", seed=1)
    both = """
import tensorpress as tp
assert tp.evaluate("tiny.gguf", "built.gguf", text="other.txt", tokens=256)["candidates"][0]["kl"] > 0
assert tp.evaluate("m.onnx", "m.onnx", input_data="x.npy")["passed"]
"""
    run_tool([user.venv / "bin/python", "-c", both], env=user.env, cwd=tmp_path)


def test_a_git_url(expected, tmp_path):
    """Of the last commit."""
    user = User(tmp_path)
    where = {"TMPDIR": tmp_path, "CCACHE_BASEDIR": tmp_path, "SKBUILD_BUILD_DIR": f"{BUILD}/wheel"}
    where["CCACHE_DIR"] = run_tool(["ccache", "--get-config", "cache_dir"]).stdout.strip()
    user.install(f"git+file://{ROOT}", CC="cc", CMAKE_ARGS=SHARED_WORK, **where)
    assert_the_main_job_works(user, expected)
    assert_calibrates_and_quantizes(
        user.program, tmp_path, env=user.env | {"TENSORPRESS_LLAMA_PREFIX": llama_prefix()}
    )


def test_a_source_build_names_the_missing_libraries(user, tmp_path):
    said = user.run("pip", "install", ROOT, env={"PKG_CONFIG_LIBDIR": tmp_path}, status=1).stderr
    assert re.search(r"apt install .*libpcre2-dev libisal-dev", said)


def test_the_deb(expected, tmp_path):
    make("package")
    (package,) = (ROOT / BUILD).glob(f"package/tensorpress_{VERSION}_*.deb")
    needs = run_tool(["dpkg-deb", "--field", package, "Depends"]).stdout
    assert all(name in needs for name in ("libcurl", "libhdf5", "libisal", "ca-certificates"))
    run_tool(["dpkg-deb", "--extract", package, tmp_path / "root"])
    program = tmp_path / "root/usr/bin/tensorpress"
    run_tool([program, "quantize", MODEL, tmp_path / "m.gguf", "Q4_K_M"])
    assert filecmp.cmp(tmp_path / "m.gguf", expected, shallow=False)
    activated = {"CONDA_PREFIX": llama_prefix(), "XDG_CACHE_HOME": tmp_path / "cache"}
    assert_calibrates_and_quantizes(program, tmp_path, env=activated)
    assert list(tmp_path.glob("cache/tensorpress/runners/*"))
