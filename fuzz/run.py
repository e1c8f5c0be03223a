"""Runs the fuzz targets, and prints the executions and the coverage of each. `make fuzz` calls it."""

import argparse
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from support import ROOT, hf_folder, legacy_ggml, llama_variants, onnx_file, seeds
from support.circle_file import Graph
from support.synthetic import llama_gguf

FAILURES = ROOT / "fuzz" / "failures"
OPTIONS = ["-timeout=30", "-malloc_limit_mb=1024", "-handle_xfsz=0", "-print_funcs=0"]
SMALL = 4096  # bytes; the time of an execution grows with its input
JOB_SHARE = 256  # a job costs as much as a hundred parses
# Recording a stack for each allocation takes longer than the parsing. A replay has the stacks.
FAST = {"FUZZ_JOB_SHARE": str(JOB_SHARE), "ASAN_OPTIONS": "malloc_context_size=0:quarantine_size_mb=16"}


def make_companions(folder):
    """The sound files that some targets need beside the fuzzed ones."""
    hf_folder.write_llama(folder / "hf", vocab=300)
    hf_folder.write_tokenizer(folder / "hf")
    onnx_file.linear(folder / "m.onnx")
    llama_gguf(folder / "m.gguf", layers=1, width=32, hidden=32, vocabulary=260)


def add_small_seeds(companions, top):
    """For the targets whose usual test files are too large to mutate quickly."""
    model = companions / "m.gguf"
    seeds.keep(top, "gguf", model.read_bytes())
    for write in (llama_variants.write_imatrix, llama_variants.write_legacy_imatrix):
        write(companions / "imatrix", llama_variants.importance_for(model))
        seeds.keep(top, "imatrix", (companions / "imatrix").read_bytes())
    for container, width in itertools.product(legacy_ggml.CONTAINERS, (8, 64)):
        tensors = legacy_ggml.tensors(width=width, hidden=width, layers=1, tokens=8)
        seeds.keep(top, "ggml", legacy_ggml.encode(tensors, container, tokens=legacy_ggml.vocabulary()[:8]))
    graph = Graph()
    graph.add(
        "FULLY_CONNECTED", [graph.input("x", [1, 4]), graph.constant("w", np.eye(4)), None], {"y": [1, 4]}
    )
    np.save(companions / "samples.npy", np.ones((2, 1, 4), "f4"))
    beside = {
        "config.json": b'{"layers": [{"name": "y", "dtype": "int16", "granularity": "channel"}]}',
        "samples": (companions / "samples.npy").read_bytes(),
    }
    seeds.keep(top, "circle", graph.save(companions / "m.circle").read_bytes() + seeds.bundle(beside))


def fuzz(target, options, scratch, flags, variables):
    """Runs libFuzzer once, and returns its executions, edges and CPU seconds; None for a finding."""
    top = options.build
    corpus, work, log = top / "corpus" / target, Path(tempfile.mkdtemp(dir=scratch)), top / f"{target}.log"
    for folder in (corpus, top / "findings"):
        folder.mkdir(parents=True, exist_ok=True)
    known = [corpus, options.seeds / target, *FAILURES.glob(target)]
    argv = [top / "fuzz" / "fuzz", *OPTIONS, *flags, f"-artifact_prefix={top}/findings/{target}-", *known]
    places = {"FUZZ_TARGET": target, "FUZZ_WORK": str(work), "FUZZ_COMPANIONS": str(scratch / "companions")}
    with log.open("wb") as file:
        process = subprocess.Popen(argv, env=os.environ | places | variables, stderr=file)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    text = log.read_text(errors="replace")
    figures = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", text, re.M)
    if process.returncode or not figures:
        print(f"{target}: FAILED; {log} ends with:\n{text[-6000:]}", flush=True)
        return None
    return int(figures[1]), int(figures[2]), usage.ru_utime + usage.ru_stime


def run_target(target, options, scratch):
    """Explores, mostly in the parser, then gives all that is known to the whole jobs."""
    passes = {"replayed": (["-runs=0", f"-max_len={seeds.LARGEST}"], {})}
    if options.runs or options.seconds:
        length = f"-runs={options.runs}" if options.runs else f"-max_total_time={options.seconds}"
        flags = [length, f"-max_len={options.max_len}", "-entropic=0", "-detect_leaks=0", "-reload=0"]
        passes = {"explored": (flags, FAST)} | passes
    for name, (flags, variables) in passes.items():
        if not (figures := fuzz(target, options, scratch, flags, variables)):
            return False
        print(
            "{:12} {} {:>11,} inputs {:>7,} edges {:>6.0f} CPU s".format(target, name, *figures), flush=True
        )
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder with TP_FUZZ")
    parser.add_argument("seeds", type=Path, help="the folder that the tests filled")
    parser.add_argument(
        "--seconds", type=int, default=600, help="for each target; 0 replays the known inputs"
    )
    parser.add_argument("--runs", type=int, default=0, help="executions of each target, in place of a time")
    parser.add_argument("--max-len", type=int, default=SMALL, help="the most bytes of an input")
    parser.add_argument("--only", default="", help="a regular expression for the targets' names")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    options.build, options.seeds = options.build.resolve(), options.seeds.resolve()
    listed = subprocess.check_output([options.build / "fuzz" / "fuzz"], text=True).split()
    targets = [name for name in listed if re.search(options.only, name)]
    scratch = Path(tempfile.mkdtemp(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None))
    try:
        make_companions(scratch / "companions")
        add_small_seeds(scratch / "companions", options.seeds)
        with ThreadPoolExecutor(options.jobs) as pool:
            passed = list(pool.map(lambda target: run_target(target, options, scratch), targets))
    finally:
        shutil.rmtree(scratch)
    sys.exit(not (passed and all(passed)))


if __name__ == "__main__":
    main()
