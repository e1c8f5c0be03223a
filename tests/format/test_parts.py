"""--part and --resume. The real launchers are in tests/conformance/main/test_cluster.py."""

import json
import os
import re
import shutil
import subprocess
from fnmatch import fnmatch

import numpy as np
import pytest

import support
from support import assert_fails, command, gguf_file, run, safetensors_file, synthetic, tree_state
from support.odd_system import environment, paused

RECORDS = ".tensorpress-shard-*"
COMPARED = "all of it is compared"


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


def fine_tune(tensors):
    for values in tensors.values():
        values *= 1.01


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


def contents(folder):
    return {name: data for name, data in support.contents(folder).items() if not fnmatch(name, RECORDS)}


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
    finished = {name: state for name, state in tree_state(out).items() if name != cut.name and name[0] != "."}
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


def edit_one_weight(tensors):
    tensors["w4"][5, 500] += 1


@pytest.mark.parametrize("how", ["in place, with its time put back", "another, older file"])
def test_resume_refuses_a_model_that_differs_in_one_weight(inputs, tmp_path, how):
    first, second = (shutil.copytree(inputs / "hf", tmp_path / name) for name in "ab")
    os.utime(first / "model.safetensors", (1, 1))
    run(*conversion(first, tmp_path / "out"), "--resume")
    edited = write_weights(first if "place" in how else second, edit_one_weight)
    os.utime(edited / "model.safetensors", (1, 1))
    assert_fails(*conversion(edited, tmp_path / "out"), "--resume", says="tensor 'w4'", untouched=tmp_path)


def test_resume_refuses_an_importance_matrix_that_differs_in_a_few_columns(tmp_path):
    """They lie between the places where samples of the tensor would be taken."""

    def write_imatrix(peak):
        sums = np.ones((1, 16384), "f4")
        sums[0, 3072:3328:3] = peak
        tensors = {f"{name}.in_sum2": sums, f"{name}.counts": np.ones((1, 1), "f4")}
        keys = {"imatrix.datasets": ["text"], "imatrix.chunk_count": 1, "imatrix.chunk_size": 512}
        os.utime(gguf_file.write(imatrix, {"general.type": "imatrix"} | keys, tensors), (1, 1))

    name, imatrix = "blk.0.ffn_down.weight", tmp_path / "imatrix.gguf"
    model = synthetic.llama_gguf(tmp_path / "m.gguf", layers=1, width=32, hidden=16384)
    argv = [*quantization(model, tmp_path / "out", "Q4_0"), "--imatrix", imatrix, "--resume"]
    write_imatrix(1)
    run(*argv)
    write_imatrix(1000)
    assert_fails(*argv, says=name, untouched=tmp_path)


def test_the_records_spare_parts_and_resumed_jobs_all_comparing(job, tmp_path):
    runs = [
        ["--part=1/3"],
        ["--part=3/3", "--threads=1"],
        ["--resume", "--quiet"],
        ["--resume", "--part=2/2"],
    ]
    for more in runs:
        assert COMPARED not in run(*job(tmp_path / "out"), *more).stderr
    records = [json.loads(path.read_text()) for path in (tmp_path / "out").glob(RECORDS)]
    assert sorted(record["shard"] for record in records) == [path.name for path in shards(tmp_path / "out")]
    assert {record["version"] for record in records} == {1}
    run(*job(tmp_path / "out"))
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.parametrize("spoil", ["removed", "garbled", "later version", "model copied"])
def test_a_shard_that_no_record_vouches_for_is_compared_once(inputs, tmp_path, spoil):
    source, out = shutil.copytree(inputs / "hf", tmp_path / "source"), tmp_path / "out"
    run(*conversion(source, out), "--resume")
    for record in out.glob(RECORDS):
        later = json.dumps(json.loads(record.read_text()) | {"version": 2})
        if spoil != "model copied":
            record.unlink() if spoil == "removed" else record.write_text("{" if spoil == "garbled" else later)
    if spoil == "model copied":
        write_weights(source)
    said = run(*conversion(source, out), "--resume").stderr
    assert said.count(COMPARED) == len(shards(out)) and "0 left" in said
    assert COMPARED not in run(*conversion(source, out), "--resume").stderr


def test_a_record_does_not_vouch_for_a_shard_that_was_changed_since(inputs, tmp_path):
    argv = [*conversion(inputs / "hf", tmp_path / "out"), "--resume"]
    run(*argv)
    shard = shards(tmp_path / "out")[0]
    data = shard.read_bytes()
    shard.write_bytes(data[:-9000] + bytes(2) + data[-8998:])
    assert_fails(*argv, says=[shard.name, "another job"], untouched=tmp_path)


def rivals(inputs, tmp_path, kind):
    """Two jobs with one output, that differ in their type, an option, their model or their shards' size."""
    out = tmp_path / "out"
    if kind == "type":
        argv = ["quantize", inputs / "llama.gguf", out / "m.gguf"]
        return [[*argv, name, "--max-shard-size=1KB", "--no-sync"] for name in ("Q8_0", "Q2_K")]
    if kind == "size":
        return [[*conversion(inputs / "hf", out), f"--max-shard-size={size}KB"] for size in (100, 200)]
    if kind == "recipe":  # with the same headers, and the same words on the command line but one
        recipes = [tmp_path / "a.json", tmp_path / "b.json"]
        for recipe, parts in zip(recipes, (["w1", "w2"], ["w2", "w1"]), strict=True):
            joined = {"a": [f"{name}: r{name} c" for name in parts], "b": f"j: r{parts[0]}+r{parts[1]} c"}
            others = [{"a": f"w{i}", "b": None} for i in range(4, 12)]
            rules = [joined, {"a": "w0", "b": "w0"}, {"a": "w3", "b": "w3"}, *others]
            recipe.write_text(json.dumps({"rules": rules}))
        return [
            [*conversion(inputs / "hf", out), "--max-shard-size=1KB", "--recipe", path] for path in recipes
        ]
    tuned = write_weights(shutil.copytree(inputs / "hf", tmp_path / "tuned"), fine_tune)
    return [conversion(source, out) for source in (inputs / "hf", tuned)]


@pytest.mark.parametrize("kind", ["type", "recipe", "model", "size"])
def test_a_part_does_not_complete_another_job(inputs, tmp_path, kind):
    first, second = rivals(inputs, tmp_path, kind)
    run(*first, "--part=1/2")
    assert_fails(*second, "--part=2/2", says="another job", untouched=tmp_path)
    run(*second)  # a plain run replaces the unfinished one whole
    assert len({path.name.split("-of-")[1] for path in shards(tmp_path / "out")}) == 1


@pytest.mark.parametrize("kind", ["type", "model"])
def test_parts_of_two_jobs_that_run_at_once_leave_no_whole_set(inputs, tmp_path, kind):
    first, second = rivals(inputs, tmp_path, kind)
    with paused(*second, "--part=2/2", locks="node-local", host="node2") as later:
        run(*first, "--part=1/2", env=environment("node-local"))
        status, said = later.finish()
    assert status == 1 and "another job" in said
    assert_fails("inspect", tmp_path / "out", says="missing")


def test_a_part_does_not_complete_a_job_with_another_config(inputs, tmp_path):
    other = shutil.copytree(inputs / "hf", tmp_path / "other")
    (other / "config.json").write_text('{"torch_dtype": "float32", "rope_theta": 5}')
    run(*conversion(inputs / "hf", tmp_path / "out"), "--part=1/2")
    assert_fails(*conversion(other, tmp_path / "out"), "--part=2/2", says="config.json", untouched=tmp_path)


def test_a_part_reports_the_error_of_its_own_tensors(tmp_path):
    words = ["quantize", synthetic.llama_gguf(tmp_path / "m.gguf"), tmp_path / "out.gguf", "Q4_0", "--pure"]
    whole, part = (
        float(re.search(r"Q4_0 .* error (\S+)%", run(*words, "--max-shard-size", "100KB", *more).stdout)[1])
        for more in ([], ["--part", "1/3"])
    )
    assert part == pytest.approx(whole, rel=0.05)
