"""A real model in parts under Open MPI, MPICH and Slurm, and streamed from the real hub."""

import os
import shlex
import sys

import pytest

from support import command, contents, inspect, llamacpp, real, run, slurm, tree_state
from support.program import run_tool

OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 3]
LAUNCHERS = {
    "Open MPI": [*OPEN_MPI, "--mca", "oob_tcp_if_include", "lo"],
    "MPICH": ["mpirun.mpich", "-launcher", "fork", "-localhost", "127.0.0.1", "-n", 3],
    "srun": ["srun", "--ntasks=3"],
}

# Runs a worker, and kills the second of them once that has finished one shard.
ACCIDENT = """
import subprocess, sys
worker = subprocess.Popen(["nice", *sys.argv[1:]], stderr=subprocess.PIPE, text=True)
if "part 2 of 3" in next(line for line in worker.stderr if " of 3 has " in line):
    assert "finished" in worker.stderr.readline()
    worker.kill()
worker.stderr.read()
sys.exit(worker.wait() != 0)
"""


def job(out, model=None):
    model = model or real.fetch(real.SMOLLM2)
    return [
        "quantize",
        model,
        out / "smol.gguf",
        "Q4_K_M",
        "--max-shard-size=5MB",
        "--threads=1",
        "--no-sync",
    ]


@pytest.fixture(scope="module")
def cluster():
    with slurm.one_node() as env:
        yield env


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    out = tmp_path_factory.mktemp("single")
    run(*job(out))
    return contents(out)


def assert_same(folder, expected):
    """But for the hidden records, which only a run in parts keeps."""
    found = {name: data for name, data in contents(folder).items() if ".tensorpress-shard-" not in name}
    assert found.keys() == expected.keys()
    assert [name for name in found if found[name] != expected[name]] == []


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_three_parts_equal_a_single_run(cluster, single, tmp_path, launcher):
    said = run_tool([*LAUNCHERS[launcher], *command(*job(tmp_path), "--part=auto")], env=cluster).stderr
    assert_same(tmp_path, single)
    assert all(f"part {part} of 3 has" in said for part in (1, 2, 3))
    assert said.count("finished") == len(single)


def test_a_slurm_array(cluster, single, tmp_path):
    script = shlex.join(command(*job(tmp_path / "out"), "--part=auto"))
    run_tool(["sbatch", "--wait", "--array=4-8:2", "--wrap", script], env=cluster, cwd=tmp_path)
    assert_same(tmp_path / "out", single)
    logs = [log.read_text() for log in sorted(tmp_path.glob("slurm-*.out"))]
    assert [f"part {part} of 3 has" in log for part, log in enumerate(logs, 1)] == [True] * 3


def test_every_member_of_an_array_with_gaps_refuses(cluster, tmp_path):
    script = shlex.join(command(*job(tmp_path / "out"), "--part=auto"))
    run_tool(["sbatch", "--wait", "--array=0,3,7", "--wrap", script], env=cluster, cwd=tmp_path, status=2)
    assert ["evenly spaced" in log.read_text() for log in tmp_path.iterdir()] == [True] * 3


def test_a_batch_script_without_srun_does_the_whole_job(cluster, tmp_path):
    script = "ENVIRONMENT=test " + shlex.join(command(*job(tmp_path / "out"), "--part=auto", "--dry-run"))
    run_tool(["sbatch", "--wait", "--ntasks=3", "--output=log", "--wrap", script], env=cluster, cwd=tmp_path)
    assert "part 1 of 1 has" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("launcher", ["Open MPI", "srun"])
def test_resume_after_a_killed_worker_and_llama_cpp_runs_it(cluster, single, tmp_path, launcher):
    worker = command(*job(tmp_path), "--part=auto", "--resume")
    run_tool([*LAUNCHERS[launcher], sys.executable, "-c", ACCIDENT, *worker], env=cluster, status=1)
    finished = {name: state for name, state in tree_state(tmp_path).items() if name in single}
    assert 0 < len(finished) < len(single)

    said = run_tool([*LAUNCHERS[launcher], *worker], env=cluster).stderr
    assert said.count("note: finished") == len(single) - len(finished)
    assert tree_state(tmp_path).items() > finished.items()
    assert_same(tmp_path, single)
    if launcher == "srun":
        assert "Paris" in llamacpp.complete(tmp_path / min(single), "The capital of France is", 8)


def test_streaming_from_the_real_hub(single, tmp_path):
    name, env = f"hf:{real.SMOLLM2}", {"HF_HUB_CACHE": tmp_path / "cache"}
    assert inspect(name, env=env)["tensors"] == inspect(real.fetch(real.SMOLLM2))["tensors"]
    assert contents(tmp_path) == {}
    run(*job(tmp_path / "out", name), "--stream", env=env)
    assert_same(tmp_path / "out", single)
    assert sum(map(os.path.getsize, tmp_path.glob("cache/*/blobs/*"))) < 5e6
