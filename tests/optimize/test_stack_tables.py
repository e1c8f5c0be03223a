"""What `stack_tables` writes and says. tests/conformance/tensorflow shows that the results are right."""

import json

import numpy as np
import pytest

from support import assert_fails, run
from support import savedmodel_file as sm


def optimize(model, *arguments):
    return run("optimize", "-I", model, "-O", model.with_name("out"), *arguments).stdout


def variables(model):
    run("convert", model, model.with_suffix(".npz"))
    return dict(np.load(model.with_suffix(".npz")))


@pytest.mark.parametrize("shards", [1, 3])
def test_the_first_table_holds_them_all_behind_a_row_of_zeros(tmp_path, shards):
    model = sm.keras_like(tmp_path / "m", shards=shards)
    report = optimize(model)
    assert "keras_embedding: rewrote 4 embeddings" in report and "(4 stacked at width 2)" in report
    before, after = variables(model), variables(tmp_path / "out")
    np.testing.assert_array_equal(after.pop("t0"), np.concatenate([[[0, 0]], *before.values()]))
    assert [table.shape for table in after.values()] == [(0, 2)] * 3


def test_feature_columns_are_stacked_too(tmp_path):
    assert "(5 stacked at width 12)" in optimize(sm.recommender(tmp_path / "m", features=5))
    assert sm.read_nodes(tmp_path / "out")["pooled/Unpack"].inputs == ["pooled/ResourceGather"]


def test_without_the_pass_the_variables_stay(tmp_path):
    model = sm.keras_like(tmp_path / "m")
    optimize(model, "keras_embedding")
    run("compare", model, tmp_path / "out")


def test_a_stacked_model_is_left_as_it_is(tmp_path):
    optimize(sm.keras_like(tmp_path / "m"))
    (tmp_path / "out").rename(tmp_path / "once")
    assert "rewrote" not in optimize(tmp_path / "once")


def test_only_ids_that_may_leave_their_table_are_checked(tmp_path):
    optimize(sm.keras_like(tmp_path / "m", edit=lambda graph: graph["c2/h"].attrs.update(num_buckets=6)))
    nodes = sm.read_nodes(tmp_path / "out")
    assert [nodes[nodes[f"c{i}/rows"].inputs[1]].op for i in range(4)] == [
        "AddV2",
        "AddV2",
        "SelectV2",
        "AddV2",
    ]


def mingle_with_a_local_variable(graph):
    local = graph.variable("local", np.zeros((3, 2), np.float32))
    for name in (local, "t0"):
        graph.add(f"{name}/Assign", "AssignVariableOp", name, np.ones((3, 2), np.float32), dtype=sm.FLOAT)
    graph.add("copy", "AssignVariableOp", "t0", graph.add("read", "ReadVariableOp", local, dtype=sm.FLOAT))


@pytest.mark.parametrize(
    "edit, says",
    [
        (lambda g: g.add("size", "VariableShape", "t0"), "'t0' is also used by the VariableShape 'size'"),
        (lambda g: g["c0"].attrs.update(shape=(None, 1)), "no lookup of its width, shape and pooling"),
        (mingle_with_a_local_variable, "shares a function or an assignment"),
    ],
)
def test_a_table_left_alone_is_explained(tmp_path, edit, says):
    report = optimize(sm.keras_like(tmp_path / "m", rows=[3] * 5, edit=edit))
    assert "rewrote 4 tables" in report and says in report
    assert variables(tmp_path / "out")["t0"].shape == (3, 2)


def test_features_that_are_joined_along_the_batch_may_differ_in_size(tmp_path):
    report = optimize(sm.keras_like(tmp_path / "m", edit=lambda graph: graph.const("y/4", 0)))
    assert report.count("fewer than four lookups are joined") == 4


def test_a_ring_of_steps_ends(tmp_path):
    def tie(graph):
        for i in range(4):
            graph[f"c{i}/rows"].inputs[1] = graph.add(f"r{i}", "AddV2", f"r{i}", f"c{i}/h", T=sm.INT64)

    optimize(sm.keras_like(tmp_path / "m", edit=tie))


def test_a_damaged_table_is_not_stacked(tmp_path):
    model = sm.keras_like(tmp_path / "m")
    data = model / "variables/variables.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-1] + b"?")
    assert_fails("optimize", "-I", model, "-O", tmp_path / "out", says=["t3", "checksum"], untouched=tmp_path)


def test_a_compressed_index(tmp_path):
    model = sm.keras_like(tmp_path / "m")
    arrays = variables(model)
    sm.write_bundle(model / "variables/variables", arrays, compress=sm.snappy)
    assert "t3" in run("inspect", model).stdout
    optimize(model)
    np.testing.assert_array_equal(variables(tmp_path / "out")["t0"][1:], np.concatenate([*arrays.values()]))


def test_when_no_pass_fires_each_says_what_it_looked_for(tmp_path):
    graph, weight = sm.Graph(), np.ones((2, 2), np.float32)
    graph.add("y", "ReadVariableOp", graph.variable("w", weight), dtype=sm.FLOAT)
    model = sm.write(tmp_path / "m", graph, {"w": weight}, [], ["y"])
    passes, report = json.loads(optimize(model, "--json"))["passes"], optimize(model)
    assert len(passes) == 6 and "Hashing" in report and "SparseFillEmptyRows" in report
    for each in passes:
        assert f"{each['name']}: nothing rewritten; it looks for {each['looks_for']}" in report
    assert "looks for" not in optimize(sm.keras_like(tmp_path / "k"))
