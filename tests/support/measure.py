"""Time and peak memory of a whole process."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from .program import run_tool


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # resident, in units of 10^6 bytes
    stdout: str


def measure(argv, **options):
    """Runs a program once. Takes run_tool's options."""
    # A child's peak starts from that of the process that forked it, so the small GNU time goes in between.
    launcher = shutil.which("gtime") or "time"
    with tempfile.NamedTemporaryFile("r") as report:
        start = time.perf_counter()
        result = run_tool(
            [launcher, "-o", report.name, "-f", "%U %S %M", *argv], **{"timeout": 3600, **options}
        )
        seconds = time.perf_counter() - start
        user, system, kibibytes = map(float, report.read().split()[-3:])
    return Usage(seconds, user + system, kibibytes * 1024 / 1e6, result.stdout)


def remove(path):
    if Path(path).is_dir():
        shutil.rmtree(path)
    else:
        Path(path).unlink(missing_ok=True)
