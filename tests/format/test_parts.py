"""--part and --resume. The real launchers are in tests/conformance/main/test_cluster.py."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from support import assert_fails, command, contents, gguf_file, run, safetensors_file, synthetic, tree_state


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    synthetic.llama_gguf(folder / "llama.gguf")
    (folder / "hf").mkdir()
    write_weights(folder / "hf")
    (folder / "hf" / "config.json").write_text('{"torch_dtype": "float32"}')
    (folder / "hf" / "vocab.txt").write_text("a\nb\n")
    return folder


def write_weights(folder, change=lambda tensors: None):
    tensors = {f"w{i}": synthetic.weights(f"w{i}", (10 + i * 7 % 30, 1000), "f4") for i in range(12)}
    change(tensors)
    safetensors_file.write(folder / "model.safetensors", tensors)
    return folder


def conversion(source, out):
    return ["convert", source, f"{out}/", "--dtype", "bf16", "--max-shard-size", "100KB", "--no-sync"]


def quantization(source, out, types="Q4_K_M"):
    return ["quantize", source, f"{out}/", types, "--max-shard-size", "150KB", "--no-sync"]


JOBS = {
    "safetensors": lambda inputs, out: conversion(inputs / "hf", out),
    "gguf": lambda inputs, out: quantization(inputs / "llama.gguf", out),
    "two types": lambda inputs, out: quantization(inputs / "llama.gguf", out, "Q4_0,Q8_0"),
    "converted gguf": lambda inputs, out: [*conversion(inputs / "llama.gguf", out), "--to", "gguf"],
}


@pytest.fixture(params=JOBS)
def job(request, inputs):
    return lambda out: JOBS[request.param](inputs, out)


@pytest.fixture
def whole(job, tmp_path):
    run(*job(tmp_path / "whole"))
    return contents(tmp_path / "whole")


def shards(folder):
    return sorted(folder.glob("*-of-*"))


def test_the_parts_share_the_files_of_a_single_run(job, whole, tmp_path):
    joined = {}
    for part in (1, 2, 3):
        run(*job(tmp_path / str(part)), "--part", f"{part}/3")
        share = contents(tmp_path / str(part))
        assert shards(tmp_path / str(part))
        assert not share.keys() & joined.keys()
        joined |= share
    assert joined == whole


def test_parts_run_at_once_into_one_new_folder(job, whole, tmp_path):
    argv = [command(*job(tmp_path / "a" / "out"), "--quiet", "--part", f"{part}/4") for part in (1, 2, 3, 4)]
    assert [worker.wait() for worker in [subprocess.Popen(words) for words in argv]] == [0] * 4
    assert contents(tmp_path / "a" / "out") == whole


def test_the_work_is_balanced(tmp_path):
    """Neither turns nor runs of neighbours would share these out evenly."""
    sizes = [90, 20, 90, 20, 90, 50, 50, 60]
    source = safetensors_file.write(
        tmp_path / "in.safetensors", {f"w{i}": np.ones(size * 100, "f4") for i, size in enumerate(sizes)}
    )
    loads = []
    for part in (1, 2):
        run("convert", source, tmp_path / f"p{part}", "--max-shard-size", "1KB", "--part", f"{part}/2")
        loads += [sum(path.stat().st_size for path in shards(tmp_path / f"p{part}")) // 400]
    assert abs(loads[0] - loads[1]) <= 11


def test_a_part_with_nothing_to_do_succeeds(inputs, tmp_path):
    result = run(*conversion(inputs / "hf", tmp_path / "out"), "--part", "4000000000/4000000000")
    assert "has 0 of the" in result.stderr
    assert not tree_state(tmp_path)


def test_parts_replace_an_older_set_of_shards(inputs, tmp_path):
    run(*conversion(inputs / "hf", tmp_path / "whole"))
    run(*conversion(inputs / "hf", tmp_path / "out"), "--max-shard-size", "300KB")
    for part in (2, 1):
        run(*conversion(inputs / "hf", tmp_path / "out"), "--part", f"{part}/2")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_dry_run_names_its_share(job, tmp_path):
    planned = run(*job(tmp_path / "out"), "--part", "2/3", "--resume", "--dry-run").stderr
    assert not tree_state(tmp_path)
    run(*job(tmp_path / "out"), "--part", "2/3")
    assert {line.split()[-1] for line in planned.splitlines() if "would write" in line} == {
        str(path) for path in shards(tmp_path / "out")
    }


@pytest.mark.parametrize(
    ("variables", "part"),
    [
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 SLURM_PROCID=0 SLURM_NTASKS=1", "2 of 3"),
        ("PMI_RANK=2 PMI_SIZE=4", "3 of 4"),
        ("SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2", "2 of 2"),
        ("SLURM_PROCID=0 SLURM_NTASKS=3 ENVIRONMENT=BATCH", "1 of 1"),
        ("ID=0 MIN=0 MAX=2 COUNT=3 SLURM_PROCID=0 SLURM_NTASKS=1", "1 of 3"),
        ("ID=20 MIN=10 MAX=30 STEP=10 COUNT=3", "2 of 3"),
        ("ID=2 MIN=1 MAX=2 COUNT=2 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=3", "4 of 6"),
        ("SLURM_PROCID=0 SLURM_NTASKS=3 SLURMD_NODENAME=n ENVIRONMENT=production", "1 of 1"),
        ("ID=8 MIN=0 MAX=8 STEP=2 COUNT=5", "5 of 5"),
        ("ID=0 MIN=0 MAX=7 STEP=1 COUNT=3", "evenly spaced"),
        ("ID=0 COUNT=3", "evenly spaced"),
        ("ID=2 MIN=1 MAX=7 COUNT=3", "evenly spaced"),
        ("PMI_RANK=3 PMI_SIZE=3", "out of range"),
        ("PMI_RANK=x PMI_SIZE=3", "PMI_RANK is 'x'"),
        ("", "no Slurm"),
    ],
)
def test_auto_asks_the_launcher(inputs, tmp_path, variables, part):
    env = {name: None for name in os.environ if name.startswith(("SLURM", "OMPI", "PMI", "ENVIRONMENT"))}
    for name, value in (word.split("=") for word in variables.split()):
        env[f"SLURM_ARRAY_TASK_{name}" if len(name) <= 5 else name] = value
    argv = [*conversion(inputs / "hf", tmp_path / "out"), "--part", "auto"]
    if part[0].isdigit():
        assert f"part {part} has" in run(*argv, env=env).stderr
    else:
        assert_fails(*argv, env=env, says=part, status=2, untouched=tmp_path)


@pytest.mark.parametrize("part", ["0/3", "4/3", "1/0", "1/4294967296", "-1/3", "2", "1/2/3", "a/b", "/", ""])
def test_a_bad_part(inputs, tmp_path, part):
    argv = quantization(inputs / "llama.gguf", tmp_path / "out")
    assert_fails(*argv, f"--part={part}", says=["--part", "K/N"], status=2, untouched=tmp_path)


@pytest.mark.parametrize("option", ["--part=1/2", "--resume"])
def test_output_that_is_not_sharded(inputs, tmp_path, option):
    expected = {"says": "needs sharded", "status": 2, "untouched": tmp_path, "cwd": tmp_path}
    assert_fails("quantize", inputs / "llama.gguf", "out.gguf", "Q8_0", option, **expected)
    assert_fails("convert", inputs / "hf", "out/", option, **expected)
    assert_fails("convert", inputs / "hf", "out.pt", "--max-shard-size=100KB", option, **expected)
    page = [*quantization(inputs / "llama.gguf", "out"), "--html=page.html"]
    assert_fails(*page, option, **expected | {"says": "--html"})
    if "part" in option:
        assert_fails("convert", inputs / "hf", "out/", "--max-shard-size=1GB", option, **expected)


def test_resume_keeps_what_is_finished_and_writes_the_rest(job, whole, tmp_path):
    out = tmp_path / "out"
    for part in (1, 3):
        run(*job(out), "--part", f"{part}/3", "--resume")
    cut, kept, *_ = shards(out)
    os.truncate(cut, cut.stat().st_size // 2)
    finished = {name: state for name, state in tree_state(out).items() if name != cut.name}
    (out / f".{kept.name}.tensorpress-new").write_text("left by a killed run")
    run(*job(out), "--resume")
    assert contents(out) == whole
    assert tree_state(out).items() > finished.items()

    before = tree_state(out)
    assert "0 left" in run(*job(out), "--resume").stderr
    assert tree_state(out) == before


def test_a_resumed_part_stays_within_its_share(job, tmp_path):
    run(*job(tmp_path / "out"), "--part", "2/3")
    share = contents(tmp_path / "out")
    shards(tmp_path / "out")[-1].unlink()
    run(*job(tmp_path / "out"), "--part", "2/3", "--resume")
    assert contents(tmp_path / "out") == share


@pytest.mark.parametrize("part", [[], ["--part=1/2"], ["--part=2/2"]])
@pytest.mark.parametrize("other", ["--dtype=f16", "--max-shard-size=200KB", "--max-shard-size=1GB", "model"])
def test_resume_refuses_another_conversion(inputs, tmp_path, other, part):
    def fine_tune(tensors):
        for values in tensors.values():
            values *= 1.01

    (tmp_path / "tuned").mkdir()
    tuned = write_weights(tmp_path / "tuned", fine_tune)
    out = tmp_path / "out"
    run(*conversion(tuned if other == "model" else inputs / "hf", out), *[other][: other != "model"])
    for path in shards(out)[::2]:
        path.unlink()
    argv = [*conversion(inputs / "hf", out), "--resume", *part]
    assert_fails(*argv, says=["cannot resume", "another job", out], untouched=tmp_path)


def test_resume_refuses_shards_made_with_another_importance_matrix(inputs, tmp_path):
    """Beyond the first shard the headers are the same, and only the rounding differs."""
    names = [
        name for name, shape in synthetic.llama_shapes(2, 256, 512, 4, 2, 320).items() if shape[-1] == 256
    ]
    sums = {f"{name}.in_sum2": np.arange(1, 257, dtype="f4")[None] ** 2 for name in names}
    counts = {f"{name}.counts": np.ones((1, 1), "f4") for name in names}
    keys = {"imatrix.datasets": ["text"], "imatrix.chunk_count": 1, "imatrix.chunk_size": 512}
    imatrix = gguf_file.write(tmp_path / "imatrix.gguf", {"general.type": "imatrix"} | keys, sums | counts)
    argv = [*quantization(inputs / "llama.gguf", tmp_path / "out"), "--max-shard-size=1KB", "--resume"]
    run(*argv, "--imatrix", imatrix)
    shards(tmp_path / "out")[0].unlink()
    assert_fails(*argv, says=["another job", "values of tensor"], untouched=tmp_path)


def test_a_model_that_is_newer_than_the_shards_is_compared_in_full(inputs, tmp_path):
    def edit_one_weight(tensors):
        tensors["w4"][5, 500] += 1

    source = shutil.copytree(inputs / "hf", tmp_path / "source")
    argv = [*conversion(source, tmp_path / "out"), "--resume"]
    run(*argv)
    for path in shards(tmp_path / "out"):
        os.utime(path, (1, 1))
    assert "0 left" in run(*argv).stderr
    write_weights(source, edit_one_weight)
    assert_fails(*argv, says="tensor 'w4'", untouched=tmp_path)


def test_a_part_reports_the_error_of_its_own_tensors(tmp_path):
    words = ["quantize", synthetic.llama_gguf(tmp_path / "m.gguf"), tmp_path / "out.gguf", "Q4_0", "--pure"]
    whole, part = (
        float(re.search(r"Q4_0 .* error (\S+)%", run(*words, "--max-shard-size", "100KB", *more).stdout)[1])
        for more in ([], ["--part", "1/3"])
    )
    assert part == pytest.approx(whole, rel=0.05)
