"""How much faster optimized recommenders serve from C, and what the rewrite costs."""

import contextlib
import functools
import statistics
import sys

import numpy as np

from support import command, run, savedmodel_file
from support.bench import Report, best_of
from support.keras_recommenders import hashed_recommender
from support.measure import measure, remove
from support.tf_exports import export_v1, hashed_features, strings
from support.tf_loaders import Server, build_server

FEATURES, BATCH, KERAS_BATCH = 40, 256, 64
RANDOM = np.random.default_rng(0)

# Prints the time without that of starting Python and importing TensorFlow.
LOAD_AND_SAVE = """
import sys, time
import tensorflow.compat.v1 as tf
start = time.perf_counter()
with tf.Session(graph=tf.Graph()) as session:
    signatures = dict(tf.saved_model.load(session, ["serve"], sys.argv[1]).signature_def)
    builder = tf.saved_model.Builder(sys.argv[2])
    builder.add_meta_graph_and_variables(session, ["serve"], signatures)
    builder.save()
print(time.perf_counter() - start)
"""
LARGE_TABLES = """
import sys
import tensorflow as tf
from support.tf_exports import export_v1, hashed_features
export_v1(sys.argv[1], lambda: hashed_features(40, buckets=2_000_000, initializer=tf.ones_initializer()))
"""


def keys(shape, empty):
    numbers = RANDOM.integers(10**6, size=shape)
    words = strings([b"key%d" % number for number in numbers.ravel()]).reshape(shape)
    words[RANDOM.random(shape) < empty] = b""
    return words


def compare_serving(report, program, title, model, batch, targets):
    """The servers take turns, so that a busy moment slows them all."""
    folders = {"exported": model}
    for target in targets:
        folders[target] = report.scratch / target
        run("optimize", "-I", model, "-O", folders[target], "--target", target)
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(Server(program, name == "kunpeng")) for name in folders}
        for name, server in servers.items():
            server.load(folders[name])
            server.feed(batch)
        results = {name: server.run("y", 20)[0] for name, server in servers.items()}
        rounds = [{name: server.run("y", 40)[1] for name, server in servers.items()} for _ in range(25)]
    times = {name: statistics.median(each[name] for each in rounds) * 1000 for name in folders}
    for target, goal in targets.items():
        np.testing.assert_allclose(
            results[target], results["exported"], rtol=0 if target == "stock" else 2e-6
        )
        ratio = times["exported"] / times[target]
        cells = f"{times[target]:.2f} ms", f"{times['exported']:.2f} ms as exported", f"{ratio:.2f}x as fast"
        report.row(f"{title}, {target}: a batch", *cells, f"≥ {goal}x", ratio >= goal)


def rewrite(report, model, runs=5):
    out = report.scratch / "out"
    usage = best_of(runs, command("optimize", "-I", model, "-O", out, "--no-sync"), outputs=[out])
    remove(out)
    return usage


def compare_rewriting(report, model):
    ours = rewrite(report, model)
    peer = best_of(1, [sys.executable, "-c", LOAD_AND_SAVE, model, report.scratch / "saved"])
    report.speed(
        "Rewrite, beside load and save", ours, peer._replace(seconds=float(peer.stdout)), at_least=10
    )
    report.memory("Rewrite, beside load and save", ours, peer)
    report.beside_copy("Rewrite", ours, report.copy_of(model))


def compare_sizes(report):
    """Linear work takes ten times as long, and quadratic work a hundred times."""
    small, large = (
        rewrite(report, savedmodel_file.recommender(report.scratch / f"m{count}", count))
        for count in (400, 4000)
    )
    ratio = large.seconds / small.seconds
    cells = f"{large.seconds:.3f} s", f"{small.seconds:.3f} s for 400", f"{ratio:.1f}x as long"
    report.row("Rewrite of 4,000 features: time", *cells, "≤ 20x", ratio <= 20)
    report.memory("Rewrite of 4,000 features", large)


def copy_large_tables(report):
    """Takes 11 GB of disk, and 6 GB of memory to export."""
    model = report.scratch / "large"
    measure([sys.executable, "-c", LARGE_TABLES, model])
    ours = rewrite(report, model, runs=2)
    report.memory("5 GB of tables", ours, at_most=256)
    report.beside_copy("5 GB of tables", ours, report.copy_of(model, runs=2))


def main(report):
    program, names = build_server(report.scratch), [f"c{i}" for i in range(FEATURES)]
    model = export_v1(report.scratch / "hashed", functools.partial(hashed_features, FEATURES))
    batch = {name: keys([BATCH], empty=0.1) for name in names}
    compare_serving(report, program, "40 features", model, batch, {"stock": 2, "kunpeng": 2})
    hashed_recommender(FEATURES).export(report.scratch / "keras", verbose=False)
    batch = {name: keys([KERAS_BATCH], empty=0.1) for name in names}
    compare_serving(report, program, "40 Keras features", report.scratch / "keras", batch, {"stock": 1.7})
    build = functools.partial(hashed_features, FEATURES, [None, 5], combiner="sqrtn")
    batch = {name: keys([BATCH, 5], empty=0.5) for name in names}
    compare_serving(
        report, program, "40 bags", export_v1(report.scratch / "bags", build), batch, {"stock": 1.4}
    )
    compare_rewriting(report, model)
    compare_sizes(report)
    copy_large_tables(report)


if __name__ == "__main__":
    with Report("Optimize a TensorFlow recommender") as report:
        main(report)
