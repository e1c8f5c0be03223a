"""`package` tries a model in ONNX Runtime, and without that allows no batch of which it is in doubt."""

import numpy as np
import pytest

from support import assert_fails, contents, run
from support import onnx_file as ox
from support.onnx_file import FLOAT, INT64, message, node, value

NO_ENGINE = {"TENSORPRESS_ONNXRUNTIME": "none"}


def model(path, nodes, x=("n", 4), element=FLOAT, **constants):
    weights = [ox.tensor(name, np.array(numbers)) for name, numbers in constants.items()]
    return ox.write(path, nodes, [value("x", x, element)], [value("y", x)], weights)


def package(source, *options, **settings):
    """Whether requests are joined, and what was said."""
    said = run("package", source, "--no-zip", "--force", "--no-sync", *options, **settings).stdout
    return "dynamic_batching" in (source.with_suffix("") / "config.pbtxt").read_text(), said


BATCH_SIZE = [node("Shape", "x", ["sizes"], end=1), node("Cast", ["sizes"], "n", to=FLOAT)]
UNSEEN_IN_THE_GRAPH = {
    "divided by the batch's size": ([*BATCH_SIZE, node("Div", "xn", "y")], {}),
    "a faint share of the batch's size": (
        [*BATCH_SIZE, node("Mul", ["n", "faint"], "s"), node("Add", "xs", "y")],
        {"faint": np.float32(3e-3)},
    ),
    "the first rows of a table": (
        [BATCH_SIZE[0], node("Slice", ["table", "zero", "sizes"], "p"), node("Add", "xp", "y")],
        {"table": np.arange(256, dtype="f4").reshape(64, 4), "zero": [0]},
    ),
    "the number of the row": (
        [
            BATCH_SIZE[0],
            node("Squeeze", ["sizes"], "n"),
            node("Range", ["zero", "n", "one"], "i"),
            node("Gather", ["table", "i"], "p"),
            node("Add", "xp", "y"),
        ],
        {"table": np.arange(256, dtype="f4").reshape(64, 4), "zero": 0, "one": 1},
    ),
    "tiled where each row should be repeated": (
        [
            node("Tile", ["x", "twice"], "t"),
            node("Reshape", ["t", "pairs"], "p"),
            node("ReduceMax", "p", "y", axes=[1], keepdims=0),
        ],
        {"twice": [2, 1], "pairs": [-1, 2, 4]},
    ),
    "a faint share of the other rows": (
        [
            node("Shape", "x", ["sizes"]),
            node("Reshape", ["x", "sizes"], ["same"]),
            node("Transpose", ["same"], ["turned"]),
            node("ReduceMean", ["turned"], ["means"], axes=[1], keepdims=0),
            node("Mul", ["means", "faint"], ["share"]),
            node("Add", ["x", "share"], "y"),
        ],
        {"faint": np.float32(1e-3)},
    ),
    "a traced size that is computed": (
        [node("Abs", ["traced"], ["sizes"]), node("Reshape", ["x", "sizes"], "r"), node("Add", "xr", "y")],
        {"traced": [1, 4]},
    ),
}


@pytest.mark.parametrize("kind", UNSEEN_IN_THE_GRAPH)
def test_running_finds_what_the_graph_hides(tmp_path, kind):
    nodes, constants = UNSEEN_IN_THE_GRAPH[kind]
    source = model(tmp_path / "m.onnx", nodes, **constants)
    joins, said = package(source)
    assert not joins
    assert ("a batch did not" if "traced" in kind else "another answer than alone") in said
    assert not package(source, "--no-run")[0]
    assert not package(source, "--max-batch-size", 8)[0]


@pytest.mark.parametrize(("test", "bound"), [("Equal", 49), ("Greater", 30), ("Less", -1)])
@pytest.mark.parametrize("mixes", [False, True])
def test_the_rows_get_masks_of_their_own(tmp_path, test, bound, mixes):
    nodes = [
        node("Gather", ["table", "x"], "e"),
        node(test, ["x", "bound"], "m"),
        node("Transpose", "m", "t"),
        node("Reshape", ["t", "rows"], "r") if mixes else node("Transpose", "t", "r"),
        node("Where", ["r", "e", "lowest"], "y"),
    ]
    constants = {"table": np.arange(1, 51, dtype="f4"), "rows": [-1, 4], "lowest": np.float32(-1e9)}
    joins, said = package(model(tmp_path / "m.onnx", nodes, element=INT64, bound=bound, **constants))
    assert joins != mixes
    assert ("another answer than alone" in said) == mixes


def test_the_batch_may_shape_a_constant(tmp_path):
    nodes = [node("Shape", "x", ["sizes"]), node("Expand", ["bias", "sizes"], "b"), node("Add", "xb", "y")]
    assert package(model(tmp_path / "m.onnx", nodes, bias=np.float32([1, 2, 3, 4])), env=NO_ENGINE)[0]


def test_a_constant_of_many_steps_is_no_doubt(tmp_path):
    doublings = [node("Add", [f"c{i}", f"c{i}"], [f"c{i + 1}"]) for i in range(40)]
    source = model(tmp_path / "m.onnx", [*doublings, node("Add", ["x", "c40"], "y")], c0=np.float32(1e-12))
    assert package(source, env=NO_ENGINE)[0]


@pytest.mark.parametrize(("size", "is_safe"), [("w", True), ("n", False)])
def test_the_size_of_a_computed_constant_may_be_the_batchs(tmp_path, size, is_safe):
    nodes = [
        node("Shape", "x", "n", end=1),
        node("Shape", "x", "w", start=1),
        node("Expand", ["one", size], "e"),
        node("Tile", ["e", "once"], "t"),
        node("Shape", "t", "s"),
        node("Cast", "s", "d", to=FLOAT),
        node("Div", "xd", "y"),
    ]
    source = model(tmp_path / "m.onnx", nodes, one=np.float32(1), once=[1])
    assert package(source, env=NO_ENGINE)[0] == is_safe


def test_a_new_version_that_mixes_rows_does_not_fit(tmp_path):
    assert package(ox.linear(tmp_path / "m.onnx", y=("n", 4), weight=ox.tensor("w", np.eye(4, dtype="f4"))))[
        0
    ]
    source = model(tmp_path / "new.onnx", [*BATCH_SIZE, node("Div", "xn", "y")])
    words = "package", source, "--name", "m", "--model-version", 2
    assert_fails(*words, says=["dynamic batching", "another answer"], untouched=tmp_path)


TURNED = node("Transpose", "x", "t")
DOUBTFUL = {
    "there and back": ([TURNED, node("Reshape", ["t", "same"], "r"), node("Transpose", "r", "y")], True),
    "scrambled": ([TURNED, node("Reshape", ["t", "rows"], "y")], False),
    "an operator of the runtime's own": (
        [node("Inverse", ["x"], ["y"]) + message((7, "com.microsoft"))],
        True,
    ),
}


@pytest.mark.parametrize("kind", DOUBTFUL)
def test_only_running_settles_a_doubt(tmp_path, kind):
    nodes, is_safe = DOUBTFUL[kind]
    shape = ("n", 2, 2) if "operator" in kind else ("n", 4)
    source = model(tmp_path / "m.onnx", nodes, shape, same=[0, -1], rows=[-1, 4])
    source.write_bytes(source.read_bytes() + message((8, message((1, "com.microsoft"), (2, 1)))))
    joins, said = package(source, env=NO_ENGINE)
    assert not joins
    assert "only running it can tell" in said
    assert "pip install onnxruntime" in said
    joins, said = package(source)
    assert joins == is_safe
    assert ("got the answers that they got alone" in said) == is_safe


SIZES = [
    node("Shape", "x", ["sizes"]),
    node("Gather", ["sizes", "zero"], "n"),
    node("Slice", ["sizes", "one", "two"], "w"),
    node("Mul", ["two", "n"], ["twice"]),
]


@pytest.mark.parametrize(
    ("sizes", "step", "is_safe"),
    [
        ("n open", None, True),
        ("twice open", None, True),
        ("open w", None, True),
        ("n open", node("Slice", ["r", "zero", "far", "one"], "s"), True),
        ("w n", None, False),
        ("w open", None, False),
        ("open n", None, False),
        ("one open", None, False),
        ("n open", node("Transpose", "r", "s"), False),
        ("n open", node("Slice", ["r", "open", "near", "zero", "open"], "s"), False),
        ("n open", node("Reshape", ["r", "halves"], "s"), False),
    ],
)
def test_computed_sizes_are_trusted_only_with_the_batch_in_front(tmp_path, sizes, step, is_safe):
    nodes = [
        *SIZES,
        node("Concat", sizes.split(), ["joined"], axis=0),
        node("Cast", ["joined"], ["to"], to=INT64),
        node("Reshape", ["x", "to"], "r"),
        step or node("Identity", "r", "s"),
        node("Softmax", "s", "p", axis=1),
        node("Reshape", ["p", "sizes"], "y"),
    ]
    constants = {"zero": [0], "one": [1], "two": [2], "open": [-1], "far": [99], "near": [-99]}
    source = model(tmp_path / "m.onnx", nodes, halves=[2, -1], **constants)
    assert package(source, env=NO_ENGINE)[0] == is_safe
    assert package(source)[0] == is_safe


def test_tokens_of_any_length(tmp_path):
    nodes = [node("Gather", ["table", "x"], "e"), node("Softmax", "e", "y")]
    source = model(tmp_path / "m.onnx", nodes, ("n", "t"), INT64, table=np.float32([1, 2]))
    joins, said = package(source, "--warmup")
    assert joins
    assert "loads and runs in ONNX Runtime" in said


def in_blocks(path, length):
    nodes = [node("Reshape", ["x", "blocks"], "b"), node("Reshape", ["b", "rows"], "y")]
    return model(path, nodes, ("n", "t"), blocks=[0, -1, length], rows=[0, -1])


def test_a_model_that_needs_a_multiple_of_32(tmp_path):
    source = in_blocks(tmp_path / "m.onnx", 32)
    assert_fails("package", source, "--warmup", says=["warm-up", "Reshape", "--shape"], untouched=tmp_path)
    joins, said = package(source)
    assert joins
    assert "fails on zeros" in said
    assert package(source, "--warmup", "--shape", "x=n,64")[0]


def test_a_model_that_no_made_up_rows_suit_gets_no_batching(tmp_path):
    source = in_blocks(tmp_path / "m.onnx", 11)
    joins, said = package(source)
    assert not joins
    assert "could not show that a batch is safe" in said
    assert package(source, "--max-batch-size", 8)[0]


def test_a_model_that_does_not_load_is_refused(tmp_path):
    source = model(tmp_path / "m.onnx", [node("Frobnicate", "x", "y")])
    assert_fails(
        "package", source, says=["lacks one of its operators", "Frobnicate", "--no-run"], untouched=tmp_path
    )
    for options in (["--no-run"], ["--allow-mismatch"], ["--kind", "gpu"]):
        package(source, *options)
    package(source, env=NO_ENGINE)


def test_it_is_the_quantized_model_that_runs(tmp_path):
    weight = ox.tensor("w", np.random.default_rng(0).standard_normal((64, 64), "f4"))
    source = ox.linear(tmp_path / "m.onnx", ("n", 64), ("n", 64), weight)
    for kind in ("int4", "fp16"):
        assert "got the answers that they got alone" in package(source, "--quantize", kind)[1]


def test_an_engine_that_fails_or_crashes_on_a_division_by_zero_stops_nothing(tmp_path):
    nodes = [node("Mod", "xx", "m"), node("Div", "mx", "q"), node("Cast", "q", "y", to=FLOAT)]
    source = model(tmp_path / "m.onnx", nodes, element=INT64)
    joins, said = package(source)
    assert not joins
    assert "fails on zeros" in said


def test_an_edited_model_is_tried_with_its_external_data_and_stays_the_same(tmp_path):
    (tmp_path / "w.bin").write_bytes(np.random.default_rng(0).standard_normal((64, 64), "f4").tobytes())
    source = ox.linear(tmp_path / "m.onnx", ("n", "k"), ("n", 64), ox.external("w", [64, 64], "w.bin"))
    assert "fails on zeros" in package(source)[1]
    for options in (["--shape", "x=n,64"], ["--shape", "x=n,64", "--quantize", "int4"]):
        assert "got the answers that they got alone" in package(source, *options)[1]
        tried = contents(tmp_path / "m/1")
        package(source, *options, "--no-run")
        assert contents(tmp_path / "m/1") == tried


def test_a_helper_of_another_version_means_that_nothing_is_run(tmp_path):
    (tmp_path / "tensorpress-onnx").write_text("#!/bin/sh\nprintf %64s 0.0 >&3\n")
    (tmp_path / "tensorpress-onnx").chmod(0o755)
    said = package(ox.linear(tmp_path / "m.onnx"), env={"TENSORPRESS_HELPERS": str(tmp_path)})[1]
    assert "not run, since" in said and "is not of version" in said
