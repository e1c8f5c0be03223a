"""A destination is as it was, or complete."""

import json
import os
import resource
import signal
import struct
import subprocess
import time

import numpy as np
import pytest

from support import assert_fails, command, run, safetensors_file, tree_state


@pytest.fixture
def small(tmp_path):
    return safetensors_file.write(
        tmp_path / "small.safetensors", {f"w{i}": np.ones(5000 * i, "f4") for i in (1, 2)}
    )


def sparse(path, size):
    header = json.dumps({"w": {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(path, 8 + len(header) + size)
    return path


@pytest.fixture
def paused_job(tmp_path):
    """A conversion onto an existing file, stopped while it writes. SIGCONT lets it go on."""
    source, out = sparse(tmp_path / "large.safetensors", 2 << 30), tmp_path / "out.safetensors"
    out.write_text("old")
    before = tree_state(tmp_path)
    argv = command("convert", source, out, "--dtype", "f8_e4m3", "--threads", 1)
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as job:
        while not any(state[1] for name, state in tree_state(tmp_path).items() if name not in before):
            assert job.poll() is None
            time.sleep(0.001)
        job.send_signal(signal.SIGSTOP)
        yield job, source, out, before
        job.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_everything_as_it_was(tmp_path, paused_job, number):
    job, _, _, before = paused_job
    job.send_signal(number)
    job.send_signal(signal.SIGCONT)
    assert job.wait() == -number
    assert tree_state(tmp_path) == before


def test_a_second_writer_is_refused_and_a_killed_one_is_cleared(tmp_path, small, paused_job):
    job, _, out, before = paused_job
    assert_fails("convert", small, out, says="another job")
    job.kill()
    job.wait()
    assert out.read_text() == "old"
    run("convert", small, out)
    assert tree_state(tmp_path).keys() == before.keys()


def test_an_input_that_shrinks(tmp_path, paused_job):
    job, source, out, before = paused_job
    os.truncate(source, 1000)
    job.send_signal(signal.SIGCONT)
    assert "shrank" in job.stderr.read()
    assert (job.wait(), out.read_text(), tree_state(tmp_path).keys()) == (1, "old", before.keys())


@pytest.mark.parametrize("out", ["old.safetensors", "new/deep/file.safetensors", "new/folder/", "."])
def test_a_write_that_fails_leaves_nothing(tmp_path, small, out):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    (tmp_path / "old.safetensors").write_text("old")
    options = {"says": "cannot write", "untouched": tmp_path, "cwd": tmp_path, "preexec_fn": limit_file_size}
    assert_fails("convert", small, out, **options)
    assert_fails("convert", small, out, "--max-shard-size", "1KB", **options)


def test_too_little_disk_is_found_before_writing(tmp_path):
    disk = os.statvfs(tmp_path)
    source = sparse(tmp_path / "in.safetensors", (disk.f_blocks * disk.f_frsize) // 8 * 4 + (1 << 30))
    assert_fails(
        "convert", source, tmp_path / "out.safetensors", "--dtype", "f64", says="no space", untouched=tmp_path
    )


def test_an_input_is_never_overwritten(tmp_path, small):
    (tmp_path / "link.safetensors").symlink_to(small)
    os.link(small, tmp_path / "twin.safetensors")
    for name in ("small", "link", "twin", "./small"):
        assert_fails(
            "convert", small, f"{tmp_path}/{name}.safetensors", says="overwrite an input", untouched=tmp_path
        )


def test_only_plain_files_are_replaced(tmp_path, small):
    os.mkfifo(tmp_path / "pipe.safetensors")
    assert_fails("convert", small, tmp_path / "pipe.safetensors", says="not a plain file", untouched=tmp_path)
    assert_fails("inspect", tmp_path / "pipe.safetensors", says="not a file")


def test_a_name_of_the_greatest_length(tmp_path, small):
    out = tmp_path / ("n" * 243 + ".safetensors")
    run("convert", small, out)
    assert sorted(tmp_path.iterdir()) == [out, small]
