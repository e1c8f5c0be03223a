"""The benchmark harness: ours beside the peer in one run, as a Markdown table.

with Report("Quantize 1 GB") as report:
    model = llama_gguf(report.scratch / "f16.gguf", **ONE_GIGABYTE)
    out = report.scratch / "out.gguf"
    ours = best_of(3, command("quantize", model, out, "Q8_0", "--no-sync"), outputs=[out])
    peer = best_of(3, ["llama-quantize", model, out, "Q8_0"], outputs=[out])
    report.speed("Q8_0", ours, peer, at_least=3)
    report.memory("Q8_0", ours, peer, at_most=256)
"""

import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

from .measure import measure, remove


def best_of(runs, argv, outputs=(), warm=(), **options):
    """The Usage of the fastest of `runs` runs, with the highest peak memory of any.

    Before each run, and off the clock, `outputs` are removed, earlier writes are flushed, and the files and
    folders in `warm` are read into the page cache. A file that was just generated is there already.
    """
    usages = []
    for _ in range(runs):
        for path in outputs:
            remove(path)
        os.sync()
        for path in warm:
            _read_through(Path(path))
        usages.append(measure(argv, **options))
    return min(usages)._replace(peak_mb=max(usage.peak_mb for usage in usages))


def _read_through(path):
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with open(file, "rb", buffering=0) as stream:
            while stream.read(1 << 24):
                pass


@functools.cache
def _seconds_to_import(modules):
    return best_of(2, [sys.executable, "-c", f"import {modules}"]).seconds


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Report:
    """Owns a scratch folder and a table. Leaving prints the table, and exits with 1 on a missed target."""

    def __init__(self, title):
        self.title, self.rows, self.missed = title, [], 0

    def __enter__(self):
        self.scratch = Path(
            tempfile.mkdtemp(prefix="tensorpress-bench-", dir=os.environ.get("TMPDIR", "/var/tmp"))
        )
        return self

    def __exit__(self, error, *_):
        shutil.rmtree(self.scratch)
        table = [("Case", "tensorpress", "Peer", "Ratio", "Target", "Met"), *self.rows]
        widths = [max(map(len, column)) for column in zip(*table)]
        table.insert(1, ["-" * width for width in widths])
        lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in table]
        print(f"\n### {self.title}\n", *lines, sep="\n", flush=True)
        if self.missed and not error:
            sys.exit(1)

    def row(self, case, ours, peer="", ratio="", target="", met=None):
        """Adds a row of ready-made cells. `met` is None where there is no target."""
        self.missed += met is not None and not met
        self.rows.append((case, ours, peer, ratio, target, "" if met is None else "yes" if met else "NO"))

    def speed(self, case, ours, peer, at_least=None):
        """Two Usages; ours must be `at_least` times as fast."""
        ratio = peer.seconds / ours.seconds
        goal = () if at_least is None else (f"≥ {_number(at_least)}x", ratio >= at_least)
        cells = (f"{_number(usage.seconds)} s" for usage in (ours, peer))
        self.row(f"{case}: time", *cells, f"{_number(ratio)}x as fast", *goal)

    def speed_without_imports(self, case, ours, peer, modules):
        """The same for a peer in Python, less the time that it takes to start and import `modules`."""
        rest = peer._replace(seconds=peer.seconds - _seconds_to_import(modules))
        self.speed(f"{case}, without the peer's imports", ours, rest)

    def memory(self, case, ours, peer=None, at_most=None):
        """One or two Usages; our peak must be `at_most` so many MB."""
        goal = () if at_most is None else (f"≤ {at_most} MB", ours.peak_mb <= at_most)
        beside = (
            (f"{_number(peer.peak_mb)} MB", f"{_number(ours.peak_mb / peer.peak_mb)} of peer")
            if peer
            else ("", "")
        )
        self.row(f"{case}: peak memory", f"{_number(ours.peak_mb)} MB", *beside, *goal)

    def cost(self, case, ours, peer, at_most=None, unit=""):
        """Two errors, sizes or other costs; ours must be `at_most` so many times the peer's."""
        ratio = ours / peer
        goal = () if at_most is None else (f"≤ {at_most:g}", ratio <= at_most)
        cells = (f"{_number(value)} {unit}".strip() for value in (ours, peer))
        self.row(case, *cells, f"{ratio:.3f} of peer", *goal)

    def beside_copy(self, case, ours, copy, at_most=None):
        """Our Usage beside that of `cp --reflink=never` on the input: the distance to the limit."""
        self.cost(f"{case}: time beside cp", ours.seconds, copy.seconds, at_most=at_most, unit="s")

    def copy_of(self, *inputs, runs=3):
        """The Usage of `cp --reflink=never` on these files and folders."""
        folder = self.scratch / "copy"
        script = 'mkdir "$0" && exec cp -r --reflink=never "$@" "$0"'
        usage = best_of(runs, ["sh", "-c", script, folder, *inputs], outputs=[folder], warm=inputs)
        remove(folder)
        return usage
