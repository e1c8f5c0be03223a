"""Fails the first, second, ... Nth call of each kind in each job, and looks at what is left."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from jobs import JOBS

from support import PROGRAM, mock_hub

FAULTY = PROGRAM.parent / "tests" / "faults" / "faulty"
KINDS = ["allocation", "open", "read", "shrink", "write", "sync", "rename", "signal"]  # as in inject.h
MOST_POINTS = None if os.environ.get("THOROUGH") else 12


class Fault(NamedTuple):
    kind: str
    lasts: bool = False
    signal: int = 0


FAULTS = [
    *(Fault(kind) for kind in KINDS[:-1]),
    *(Fault(kind, lasts=True) for kind in ("allocation", "open", "read", "write", "sync")),
    *(Fault("signal", signal=number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)),
]


def snapshot(folder="."):
    """Every entry, hidden ones too: a file's bytes, or None for a folder."""
    state = {}
    for entry in os.scandir(folder):
        state |= {entry.path: None, **snapshot(entry.path)} if entry.is_dir() else {entry.path: read(entry)}
    return state


def read(path):
    if is_record(path.path):
        return b"a record"  # holds the time of its shard
    with open(path, "rb", buffering=0) as file:
        return file.read()


def restore(wanted, present):
    for path in sorted(present.keys() - wanted.keys(), reverse=True):
        os.rmdir(path) if present[path] is None else os.unlink(path)
    for path, data in sorted(wanted.items()):
        if path not in present or present[path] != data:
            os.mkdir(path) if data is None else Path(path).write_bytes(data)


def differences(state, wanted):
    return sorted(path for path in state | wanted if state.get(path, 0) != wanted.get(path, 0))


def expect_same(state, wanted, otherwise):
    paths = differences(state, wanted)
    assert not paths, otherwise


def is_hidden(path):
    return "/." in path and not is_record(path)


def is_record(path):
    return re.search(r"/\.tensorpress-shard-\w+$", path) is not None


def aged(path, data):
    """Other bytes. An ONNX model gets a doc_string and stays sound, as it must name its external data."""
    return data + (b"\x32\x03old" if path.endswith(".onnx") else b"\n")


class Sweep:
    """One job, in the current folder, over outputs that are there already or are not."""

    def __init__(self, job, server, log, over_old_outputs):
        self.job, self.server, self.log = job, server, log
        self.before = snapshot()
        self.run_soundly()
        self.after = snapshot()
        outputs = [path for path in differences(self.after, self.before) if self.after.get(path)]
        assert outputs
        if over_old_outputs:
            self.before = self.after | {
                path: aged(path, self.after[path]) for path in outputs if not is_record(path)
            }
        restore(self.before, self.after)

    def run(self, fault, number, empty_cache=True):
        if self.job.downloads and empty_cache:
            shutil.rmtree(os.environ["HF_HOME"], ignore_errors=True)
        self.log.seek(0)
        self.log.truncate()
        print(KINDS.index(fault.kind), number, int(fault.lasts), int(fault.signal), file=self.server.stdin)
        status, calls, live_blocks = map(int, self.server.stdout.readline().split())
        self.log.seek(0)
        self.said = self.log.read().decode(errors="replace")
        assert status < 0 or live_blocks == 0, f"{live_blocks} blocks leaked"
        assert "Sanitizer" not in self.said and "runtime error" not in self.said
        return status, calls

    def run_soundly(self, fault=FAULTS[0], empty_cache=True):
        status, calls = self.run(fault, 0, empty_cache)
        assert status == 0, self.said
        return calls

    def points(self, fault):
        calls = self.run_soundly(fault)
        restore(self.before, snapshot())
        step = -(-calls // MOST_POINTS) if MOST_POINTS and calls else 1
        return range(calls, 0, -step)

    def assert_old_or_new(self, state):
        mixed = set(differences(state, self.before)) & set(differences(state, self.after))
        assert not [path for path in mixed if not is_hidden(path)]

    def judge(self, fault, status, state):
        if status == 0:
            expect_same(state, self.after, "a success with the wrong output")
            return state
        if fault.signal == signal.SIGKILL:
            self.assert_old_or_new(state)
            self.run_soundly(empty_cache=False)
            return self.judge(fault, 0, snapshot())
        if self.job.reports and not fault.signal:
            expect_same(state, self.before | {self.job.reports: state.get(self.job.reports, 0)}, "a stray")
            return state
        if fault.signal:
            assert status == -fault.signal
        else:
            assert status in (1, 2) and re.search("^tensorpress: error: ", self.said, re.M), (
                f"status {status}"
            )
        if self.job.stepwise:
            self.assert_old_or_new(state)
            assert not any(map(is_hidden, state))
        elif not (fault.signal or self.job.goes_on) or differences(state, self.after):
            expect_same(state, self.before, "a failure that changed something")
        return state

    def check(self, fault, number):
        try:
            status, _ = self.run(fault, number)
            restore(self.before, self.judge(fault, status, snapshot()))
        except AssertionError as error:
            error.add_note(f"{fault} at call {number}: {self.said}")
            raise


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """In memory where that is possible, as the sweep makes and removes thousands of files."""
    folder = tempfile.mkdtemp(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else tmp_path)
    monkeypatch.chdir(folder)
    yield
    shutil.rmtree(folder)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub.in_use(tmp_path / "home", monkeypatch) as hub:
        yield hub


@pytest.mark.parametrize("over_old_outputs", [False, True], ids=["new", "old"])
@pytest.mark.parametrize("name", JOBS)
def test_every_fault(scratch, hub, name, over_old_outputs, record_property):
    job = JOBS[name]
    for make in job.inputs:
        make()
    if job.downloads:
        hub.publish({path.name: path.read_bytes() for path in Path("hf").iterdir()})
    argv = [FAULTY, *job.line.split(), "--threads", "2"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with tempfile.TemporaryFile(buffering=0) as log, subprocess.Popen(argv, stderr=log, **pipes) as server:
        sweep = Sweep(job, server, log, over_old_outputs)
        points = [(fault, number) for fault in FAULTS for number in sweep.points(fault)]
        assert {fault.kind for fault, _ in points} >= {"allocation", "open", "sync", "rename", "signal"}
        for fault, number in points:
            sweep.check(fault, number)
    record_property("faults", len(points))
