"""What `optimize` writes and says. tests/conformance/tensorflow shows that the results are right."""

import shutil
import zlib

import numpy as np
import pytest

from support import assert_fails, run, tree_state
from support import savedmodel_file as sm

PASSES = [
    "dnn_sparse",
    "linear_sparse",
    "dnn_hash_bucket",
    "embed",
    "embed_hash_bucket",
    "lookup_embedding_hash",
    "keras_embedding",
    "stack_tables",
    "softmax",
    "layout_matmul",
]
KUNPENG = ("--target", "kunpeng")


@pytest.fixture
def model(tmp_path):
    return sm.recommender(tmp_path / "m", features=2, shards=2)


def optimize(model, *arguments):
    """Returns the nodes of the result, and the report."""
    out = model.with_name(model.name + "-out")
    report = run("optimize", "-I", model, "-O", out, *arguments).stdout
    return sm.read_nodes(out), report


def operators(nodes):
    return {node.op for node in nodes.values()}


@pytest.mark.parametrize("in_function", [False, True])
def test_the_default_is_stock_operators(tmp_path, in_function):
    nodes, report = optimize(sm.recommender(tmp_path / "m", in_function=in_function))
    assert "embed_hash_bucket: rewrote 1 lookup (1 direct)" in report
    assert nodes["lookup/y" if in_function else "c0/y"].op == "SelectV2"
    assert not any(op.startswith(("KP", "Sparse", "Where")) for op in operators(nodes))
    used = {name.lstrip("^").split(":")[0] for node in nodes.values() for name in node.inputs}
    assert {name for name, node in nodes.items() if node.op == "Const"} <= used


@pytest.mark.parametrize(
    "name, op, suffix, inputs, attrs",
    [
        ("dnn_sparse", "KPFusedSparseEmbedding", "_sparse", ["c0"], "num_buckets"),
        (
            "dnn_hash_bucket",
            "KPFusedDnnEmbeddingWithHashBucket",
            "_dnn_bucket",
            ["c0", "c0/f/ReadVariableOp"],
            "num_buckets",
        ),
        ("embed", "KPFusedEmbedding", "", ["c0_table", "c0/ids", "c0/sh", "c0/ix"], "combiner T_weight"),
        (
            "embed_hash_bucket",
            "KPFusedEmbeddingWithHashBucket",
            "_bucket",
            ["c0", "c0_table"],
            "num_buckets combiner T_weight",
        ),
        (
            "lookup_embedding_hash",
            "KPLookupEmbeddingByHash",
            "_hash",
            ["c0", "c0_table"],
            "num_buckets combiner T_weight",
        ),
    ],
)
def test_fused_nodes_are_spelt_as_annc_spells_them(model, name, op, suffix, inputs, attrs):
    values = {"num_buckets": 100, "combiner": 1, "T_weight": sm.RESOURCE}
    nodes, _ = optimize(model, *KUNPENG, name)
    assert nodes[f"c0/f/rec_embed_kp{suffix}"] == (
        op,
        inputs,
        {key: sm.attribute(values[key]) for key in attrs.split()},
    )
    assert "c0/f" not in nodes


def test_passes_run_in_order_with_layout_matmul_last(model):
    nodes, report = optimize(model, *KUNPENG, "layout_matmul", "lookup_embedding_hash", "embed", "softmax")
    assert [line.split(":")[0] for line in report.splitlines()[:4]] == [
        "lookup_embedding_hash",
        "embed",
        "softmax",
        "layout_matmul",
    ]
    assert {op for op in operators(nodes) if op.startswith("KP")} == {"KPLookupEmbeddingByHash", "KPSoftmax"}


def test_weights_are_packed_only_on_request_and_with_a_warning(model, tmp_path):
    assert "rhs_format" not in optimize(model, *KUNPENG)[0]["logits"].attrs
    assert (
        "only KPGEMM"
        in run("optimize", "-I", model, "-O", tmp_path / "packed", *KUNPENG, "layout_matmul").stderr
    )
    assert "packed already" in optimize(tmp_path / "packed", *KUNPENG, "layout_matmul")[1]
    run("compare", tmp_path / "packed", tmp_path / "packed-out")
    run("compare", model, tmp_path / "packed", status=1)


def test_the_stock_target_says_what_it_skips(model):
    nodes, report = optimize(model, "softmax", "layout_matmul")
    assert report.count("does nothing for the stock target") == 2
    assert nodes == sm.read_nodes(model)


def product(folder, weight, side, **attrs):
    graph = sm.Graph()
    operands = [graph.add("x", "Placeholder", dtype=sm.FLOAT, shape=(None, None))]
    operands.insert(side, graph.add("read", "ReadVariableOp", graph.variable("w", weight), dtype=sm.FLOAT))
    graph.add("y", "MatMul", *operands, T=sm.FLOAT, **attrs)
    return sm.write(folder, graph, {"w": weight}, ["x"], ["y"])


@pytest.mark.parametrize(
    "shape, checksums",
    [
        ((13, 19), (0x05A6B985, 0x38B6629A)),
        ((400, 150), (0x133C94EB, 0x05709D82)),
        ((1000, 400), (0xF2019F3E, 0xAC2E4CB0)),
    ],
)
@pytest.mark.parametrize("side, attribute, layout", [(0, "lhs_format", "k4m4"), (1, "rhs_format", "kn4")])
def test_packed_weights_are_those_of_annc(tmp_path, shape, checksums, side, attribute, layout):
    weight = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    nodes, _ = optimize(product(tmp_path / "m", weight, side), *KUNPENG, "layout_matmul")
    assert nodes["y"].attrs[attribute] == sm.attribute(layout)
    run("convert", tmp_path / "m-out", tmp_path / "w.npz")
    assert zlib.crc32(np.load(tmp_path / "w.npz")["w"].tobytes()) == checksums[side]


@pytest.mark.parametrize(
    "shape, attrs, says",
    [
        ((11, 40), {}, "smaller than 12"),
        ((12, 12), {"transpose_b": True}, "transposing"),
        ((12, 12, 12), {}, "not a float32 matrix"),
    ],
)
def test_other_weights_stay(tmp_path, shape, attrs, says):
    model = product(tmp_path / "m", np.random.default_rng(0).random(shape, np.float32), 1, **attrs)
    assert says in optimize(model, *KUNPENG, "layout_matmul")[1]
    run("compare", model, tmp_path / "m-out")


@pytest.mark.parametrize(
    "edit, says",
    [
        (lambda g: g.const("c0/ge/1", np.array(1)), "'c0/ge/1' is not the constant 0"),
        (lambda g: g["c0/kept_ids"].attrs.update(batch_dims=1), "'c0/kept_ids' has another batch_dims"),
        (lambda g: g["c0/ge"].inputs.append("^c1"), "'c0/ge' has a control dependency"),
        (lambda g: g.update({"c0/ge": g["c0/ge"]._replace(op="Greater")}), "'c0/ge' is a Greater"),
        (lambda g: g["c0/f"].inputs.__setitem__(2, "c0/r"), "another output of 'c0/r'"),
        (lambda g: g["c0/kept_ids"].inputs.__setitem__(0, "c1/ids"), "where the pattern has"),
    ],
)
def test_a_lookup_left_alone_is_explained(tmp_path, edit, says):
    nodes, report = optimize(sm.recommender(tmp_path / "m", features=2, edit=edit))
    assert report.count("left alone 'c0/f'") == 1 and says in report
    assert "c0/f" in nodes and "c1/f" not in nodes


def test_node_order_identities_and_casts_do_not_matter(tmp_path):
    def disguise(graph):
        graph["c0/s"].inputs[0] = graph.add("same", "Identity", "c0/read", T=sm.FLOAT)
        graph["c0/s"].inputs[2] = graph.add("narrow", "Cast", "c0/rows", SrcT=sm.INT64, DstT=sm.INT32)
        for name in reversed(list(graph)):
            graph[name] = graph.pop(name)

    nodes, _ = optimize(sm.recommender(tmp_path / "m", edit=disguise))
    assert not {"c0/f", "same", "narrow"} & nodes.keys()


def test_only_what_became_unreferenced_is_deleted(tmp_path):
    def add_onlookers(graph):
        graph.add("onlooker", "Identity", "c0/ids", T=sm.INT64, _class=["loc:@c0/z", "loc:@c0"])
        graph.const("loose", 1)

    nodes, _ = optimize(sm.recommender(tmp_path / "m", edit=add_onlookers))
    assert {"onlooker", "loose", "c0/ids", "c0/ix"} <= nodes.keys() and "c0/z" not in nodes
    assert nodes["onlooker"].attrs["_class"] == sm.attribute(["loc:@c0"])


def test_a_ring_of_nodes_ends(tmp_path):
    def tie(graph):
        graph["c0/ge"].inputs[0] = graph["c0/kept_ids"].inputs[0] = graph.add("ring", "Identity", "ring")

    optimize(sm.recommender(tmp_path / "m", edit=tie))


def test_the_output_is_whole_and_replaces_an_older_one(model, tmp_path):
    for name in ("assets/words/a.txt", "assets.extra/warmup", "fingerprint.pb"):
        (model / name).parent.mkdir(parents=True, exist_ok=True)
        (model / name).write_text(name)
    out = sm.recommender(tmp_path / "out", shards=3)
    run("optimize", "--input", model / "saved_model.pb", "--output", out)
    assert tree_state(out).keys() == tree_state(model).keys() - {"fingerprint.pb"}
    assert (out / "assets/words/a.txt").read_text() == "assets/words/a.txt"
    run("compare", model, out)


def test_a_dry_run_lists_the_lookups(model, tmp_path):
    assert "rewrote 'c1/f'" in run("optimize", "-I", model, "-O", tmp_path / "out", "--dry-run").stdout
    assert list(tmp_path.iterdir()) == [model]


def test_an_unknown_pass(model, tmp_path):
    assert_fails(
        "optimize", "-I", model, "-O", tmp_path / "out", "embeds", says=PASSES, status=2, untouched=tmp_path
    )


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[5] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage, says",
    [
        (lambda m: (m / "saved_model.pb").unlink(), "not a SavedModel"),
        (lambda m: (m / "saved_model.pb").rename(m / "saved_model.cpb"), "chunked"),
        (lambda m: shutil.rmtree(m / "variables"), "variables.index is missing"),
        (lambda m: (m / "variables/variables.data-00001-of-00002").unlink(), "00001-of-00002 is missing"),
        (lambda m: flip_a_bit(m / "variables/variables.data-00001-of-00002"), ["c1_table", "checksum"]),
        (lambda m: flip_a_bit(m / "variables/variables.index"), ["variables.index", "checksum"]),
    ],
)
def test_a_damaged_input(model, tmp_path, damage, says):
    out = sm.recommender(tmp_path / "out")
    damage(model)
    assert_fails("optimize", "-I", model, "-O", out, says=says, untouched=tmp_path)


def test_a_dangling_input(tmp_path):
    model = sm.recommender(tmp_path / "m", edit=lambda graph: graph.pop("c0/ix"))
    assert_fails("optimize", "-I", model, "-O", tmp_path / "out", says="'c0/ix'", untouched=tmp_path)


@pytest.mark.parametrize(
    "out, says",
    [
        ("m", "same folder"),
        ("link", "same folder"),
        ("notes", "something other"),
        ("notes/a.txt", "a.txt"),
        (".", "something other"),
        ("m/variables", "something other"),
    ],
)
def test_an_output_that_would_lose_something(model, tmp_path, out, says):
    (tmp_path / "link").symlink_to(model)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("mine")
    assert_fails("optimize", "-I", model, "-O", tmp_path / out, says=says, untouched=tmp_path)
