"""The program on systems that are hard to come by: with odd locks, on another host, held in mid-write."""

import atexit
import contextlib
import ctypes
import functools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from .program import command


@functools.cache
def shim():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", f"{folder}/shim.so", source, "-ldl"], check=True)
    return f"{folder}/shim.so"


def environment(locks="usual", host="node1"):
    """For run()'s `env`. Locks are "usual", "nfs" (only writers'), "none" or "node-local" (never held)."""
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": shim(), "ODD_LOCKS": locks, "ODD_HOST": host, "ASAN_OPTIONS": sanitizer}


class Paused(subprocess.Popen):
    def finish(self):
        """Lets the job go on, and gives its exit status and its diagnostics."""
        self.send_signal(signal.SIGCONT)
        said = self.communicate()[1]
        return self.returncode, said

    def murder(self):
        self.kill()
        self.wait()


@contextlib.contextmanager
def paused(*arguments, offset=9, cwd=None, may_end=False, **system):
    """A job that has stopped before its first write at or past `offset`: by default, of its first tensor."""
    env = os.environ | environment(**system) | {"ODD_PAUSE": str(offset)}
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with Paused(command(*arguments, "--threads", 1), env=env, cwd=cwd, **pipes) as job:
        try:
            state = os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert may_end or state.si_code == os.CLD_STOPPED, job.stderr.read()
            yield job
        finally:
            job.kill()


def heed_modes():
    """As `preexec_fn`, makes root as bound by a file's mode as any other user."""
    drop_from_bounding_set, dac_override, dac_read_search = 24, 1, 2
    for capability in (dac_override, dac_read_search):
        ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0)
