"""The installed copy: its files, its libraries as C programs use them, and the names that it answers to."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest

from support import run, safetensors_file, savedmodel_file, synthetic
from support.installed import assert_calibrates_and_quantizes, build_setting
from support.program import PROGRAM, ROOT, run_tool


def sanitizer_flags():
    """A program that links a sanitized library needs the same run time."""
    names = build_setting("TP_SANITIZE")
    return [f"-fsanitize={names}"] if names else []


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place and used in another, so no path can have been built in."""
    top = tmp_path_factory.mktemp("install")
    run_tool(["cmake", "--install", PROGRAM.parent, "--prefix", top / "first"])
    return (top / "first").rename(top / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libtensorpress.a")).parent


@pytest.fixture(scope="module")
def examples(prefix):
    folder = prefix.parent / "examples"
    options = [
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-DCMAKE_C_FLAGS=" + " ".join(["-Wall -Wextra -Wconversion -Werror", *sanitizer_flags()]),
    ]
    run_tool(["cmake", "-S", prefix / "share/doc/tensorpress/examples", "-B", folder, *options])
    run_tool(["cmake", "--build", folder])
    return folder


def test_files(prefix, libraries):
    for name in (
        "bin/tensorpress",
        "include/tensorpress.h",
        "share/man/man1/tensorpress.1",
        "share/bash-completion/completions/tensorpress",
        "share/zsh/site-functions/_tensorpress",
        "share/fish/vendor_completions.d/tensorpress.fish",
    ):
        assert (prefix / name).stat().st_size > 0
    assert "[libtensorpress.so.1]" in run_tool(["readelf", "-d", libraries / "libtensorpress.so"]).stdout


def test_the_installed_program_calibrates_and_quantizes(prefix, tmp_path):
    assert_calibrates_and_quantizes(prefix / "bin/tensorpress", tmp_path)


def test_exported_symbols_are_the_listed_ones(libraries):
    table = run_tool(["nm", "-D", "--defined-only", libraries / "libtensorpress.so"]).stdout
    exported = {line.split()[2].split("@")[0] for line in table.splitlines() if line.split()[1] != "A"}
    assert sorted(exported) == (ROOT / "tests/api/symbols.txt").read_text().split()


def test_every_declared_function_is_listed(prefix):
    text = run_tool(["cc", "-E", "-P", "-I", prefix / "include", prefix / "include/tensorpress.h"]).stdout
    declared = set(re.findall(r"\b(tp_\w+)\(", text))
    assert sorted(declared) == (ROOT / "tests/api/symbols.txt").read_text().split()


@pytest.mark.parametrize("compiler", [["cc", "-xc", "-std=c11"], ["c++", "-xc++", "-std=c++11"]])
def test_each_header_compiles_alone(prefix, compiler):
    headers = sorted((prefix / "include").rglob("*.h"))
    run_tool(
        [
            *compiler,
            "-Wall",
            "-Wextra",
            "-Wpedantic",
            "-Werror",
            "-fsyntax-only",
            f"-I{prefix}/include",
            *headers,
        ]
    )
    whole = (prefix / "include/tensorpress.h").read_text()
    assert all(
        f'"tensorpress/{header.name}"' in whole for header in headers if header.parent.name == "tensorpress"
    )


def test_cpp_links_with_one_header(prefix, libraries, tmp_path):
    source = "#include <tensorpress/run.h>\nint main() { return !tp_job_name(0); }"
    flags = [f"-I{prefix}/include", f"-L{libraries}", "-ltensorpress", *sanitizer_flags()]
    run_tool(["c++", "-xc++", "-", *flags, "-o", tmp_path / "a"], input=source)
    run_tool([tmp_path / "a"], env={"LD_LIBRARY_PATH": libraries})


def test_every_alias_has_its_link(prefix):
    page = run("generate", "man").stdout.split(".SH OTHER NAMES")[1].split(".SH")[0]
    names = {name.replace("\\", "") for name in re.findall(r"^\.B (.+)", page, re.MULTILINE)}
    assert names == {path.name for path in (prefix / "libexec/tensorpress").iterdir() if path.is_symlink()}


def test_writing_and_listing(examples, tmp_path):
    run_tool([examples / "write_model", tmp_path / "m.safetensors"])
    written = safetensors_file.read(tmp_path / "m.safetensors")
    assert written["weight"].tolist() == [[1, 2, 3], [4, 5, 6]]
    listing = run_tool([examples / "list_tensors", tmp_path / "m.safetensors"]).stdout
    assert sorted(listing.splitlines()) == ["bias F32 [2]", "weight F32 [2, 3]"]
    assert "absent" in run_tool([examples / "list_tensors", tmp_path / "absent"], status=1).stderr


def test_quantizing_with_progress(examples, tmp_path):
    model = synthetic.llama_gguf(tmp_path / "m.gguf")
    assert "100%" in run_tool([examples / "quantize", model, tmp_path / "a.gguf", "Q4_K_M"]).stderr
    run("quantize", model, tmp_path / "b.gguf", "Q4_K_M")
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()


def test_a_job_by_name_gives_what_the_command_prints(examples, tmp_path):
    model, out = synthetic.llama_gguf(tmp_path / "m.gguf"), tmp_path / "q.gguf"
    by_name = run_tool(
        [examples / "run_job", "quantize", "model", model, "out", out, "type", "Q4_0", "pure", "true"]
    )
    written = out.read_bytes()
    assert json.loads(by_name.stdout) == json.loads(
        run("quantize", model, out, "Q4_0", "--pure", "--json").stdout
    )
    assert written == out.read_bytes()


def test_cancelling(examples, tmp_path):
    model = synthetic.llama_gguf(tmp_path / "m.gguf", **synthetic.ONE_GIGABYTE, sparse=True)
    argv = [examples / "quantize", model, tmp_path / "out.gguf", "Q4_K_M"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as process:
        process.stderr.read(1)
        process.send_signal(signal.SIGINT)
        assert b"cancelled" in process.stderr.read()
    assert process.returncode == 1
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(prefix, libraries, static, tmp_path):
    ask = ["pkg-config", "--cflags", "--libs", *["--static"] * static, libraries / "pkgconfig/tensorpress.pc"]
    flags = run_tool(ask).stdout.replace(
        "-ltensorpress", "-l:libtensorpress.a" if static else "-ltensorpress"
    )
    program = tmp_path / "write_model"
    run_tool(["cc", ROOT / "examples/write_model.c", *flags.split(), *sanitizer_flags(), "-o", program])
    run_tool([program, tmp_path / "m.npz"], env={} if static else {"LD_LIBRARY_PATH": libraries})
    assert np.load(tmp_path / "m.npz")["bias"].tolist() == [0.5, -0.5]
    near = {"PATH": prefix / "bin"} if static else {"PATH": "", "LD_LIBRARY_PATH": libraries}
    run_tool([program, tmp_path / "m.h5"], env=near)
    run("compare", tmp_path / "m.npz", tmp_path / "m.h5")


def test_the_helper_is_found_from_a_moved_prefix(prefix, examples, tmp_path):
    run_tool([examples / "write_model", tmp_path / "m.h5"])
    assert "weight" in run_tool([prefix / "bin/tensorpress", "inspect", tmp_path / "m.h5"]).stdout


def test_the_library_never_forks(libraries):
    assert not re.search(r"\bU v?fork\b", run_tool(["nm", "-D", libraries / "libtensorpress.so"]).stdout)


def test_llama_quantize_by_its_own_name(prefix, tmp_path):
    model = synthetic.llama_gguf(tmp_path / "m.gguf")
    run_tool([prefix / "libexec/tensorpress/llama-quantize", "--pure", model, "15", "1"])
    run("quantize", model, tmp_path / "b.gguf", "Q4_K_M", "--pure")
    assert (tmp_path / "ggml-model-Q4_K.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()


def test_annc_opt_by_its_own_name(prefix, tmp_path):
    model = savedmodel_file.recommender(tmp_path / "m")
    run_tool(
        [
            prefix / "libexec/tensorpress/annc-opt",
            "-I",
            model,
            "-O",
            tmp_path / "out",
            "lookup_embedding_hash",
        ]
    )
    assert (
        savedmodel_file.read_nodes(tmp_path / "out")["c0/f/rec_embed_kp_hash"].op == "KPLookupEmbeddingByHash"
    )


def test_the_plug_in_finds_the_tensorflow_that_loads_it(prefix, libraries):
    needs = run_tool(["readelf", "-d", libraries / "tensorpress/libtensorpress_kp.so"]).stdout
    assert "[libtensorflow_framework.so.2]" in needs and "PATH" not in needs
    assert not list(prefix.rglob("libtensorflow*"))
