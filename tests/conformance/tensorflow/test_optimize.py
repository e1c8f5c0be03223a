"""What `optimize` writes loads in all three of TensorFlow's loaders, and gives the results of its input."""

import functools
import re
import shutil
import zlib

import numpy as np
import pytest
import tensorflow as tf
from recommenders import BATCHES, EMPTY, MODELS, embedding
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from support import external_data, run, savedmodel_file
from support.tf_exports import export_v1, v1
from support.tf_loaders import Server, build_server, load_plug_in, serve_v1, serve_v2

TARGETS = ["stock", "kunpeng"]
LOOKUP_PASSES = ["dnn_sparse", "dnn_hash_bucket", "embed", "embed_hash_bucket", "lookup_embedding_hash"]
LINEAR_PASSES = ["linear_sparse", "embed", "embed_hash_bucket", "lookup_embedding_hash"]


@pytest.fixture(scope="module")
def loaders(tmp_path_factory):
    """By target. The stock server has no plug-in, so it refuses any fused operator."""
    load_plug_in()
    program = build_server(tmp_path_factory.mktemp("server"))
    with Server(program) as stock, Server(program, plug_in=True) as kunpeng:
        yield {"stock": [serve_v1, serve_v2, stock.serve], "kunpeng": [serve_v1, serve_v2, kunpeng.serve]}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A model's folder, its batches, and its results."""

    @functools.cache
    def export(name):
        batches = BATCHES + [EMPTY] * ("linear" not in name)  # a linear model fails on an empty batch
        if name.startswith("1.14/"):
            folder = external_data("tf-1.14") / name[5:]
            if "2d" in name:
                batches = [{"c0": batch["bags"], "c1": batch["bags"][::-1]} for batch in batches]
        else:
            folder = MODELS[name][0](tmp_path_factory.mktemp(name) / "model")
        return folder, batches, serve_v1(folder, batches)

    return export


def optimize(source, out, target, *passes):
    return run("optimize", "-I", source, "-O", out, "--target", target, "--no-sync", *passes).stdout


def forms(report):
    return ", ".join(re.findall(r"rewrote \d+ lookups? \((.*)\)", report)) or None


def assert_same(results, expected, rounded=()):
    """Bit for bit, but for the outputs in `rounded`."""
    for result, wanted in zip(results, expected, strict=True):
        assert result.keys() == wanted.keys()
        for name, value in result.items():
            assert (value.shape, value.dtype) == (wanted[name].shape, wanted[name].dtype), name
            if name in rounded:
                np.testing.assert_allclose(value, wanted[name], rtol=2e-6, err_msg=name)
            else:
                assert value.tobytes() == wanted[name].tobytes(), name


def check(name, target, passes, exported, loaders, out):
    """Only the plug-in's softmax may round otherwise."""
    folder, batches, expected = exported(name)
    report = optimize(folder, out, target, *passes)
    rounded = ["y"] * ("KPSoftmax" in report)
    for serve in loaders[target]:
        assert_same(serve(out, batches), expected, rounded)
    return report


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", MODELS)
def test_default_passes(name, target, exported, loaders, tmp_path):
    report = check(name, target, [], exported, loaders, tmp_path / "out")
    assert forms(report) == MODELS[name][1 + TARGETS.index(target)], report


def each_pass():
    for name in ["ref", "resource", "module", "linear", "linear_module", "1.14/hash_ref", "1.14/linear_res"]:
        yield from ((name, each) for each in (LINEAR_PASSES if "linear" in name else LOOKUP_PASSES))
    yield "1.14/hash_2d_mean", "embed"
    yield "extra_consumers", "dnn_sparse"


@pytest.mark.parametrize("name, each", list(each_pass()))
def test_each_pass_fires(name, each, exported, loaders, tmp_path):
    assert "KP" in forms(check(name, "kunpeng", [each], exported, loaders, tmp_path / "kunpeng"))
    # For the stock target all of them write the same graph, which need be served only once.
    assert forms(optimize(exported(name)[0], tmp_path / "stock", "stock", each))
    optimize(exported(name)[0], tmp_path / "default", "stock")
    assert parse_saved_model(str(tmp_path / "stock")) == parse_saved_model(str(tmp_path / "default"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["1.14/hash_ref", "1.14/hash_2d_mean", "1.14/linear_res"])
def test_old_exports(name, target, exported, loaders, tmp_path):
    assert forms(check(name, target, [], exported, loaders, tmp_path / "out")).startswith("2 ")


@pytest.mark.parametrize("target", TARGETS)
def test_the_python_object_is_rewritten_too(target, exported, loaders, tmp_path):
    folder, batches, expected = exported("module")
    optimize(folder, tmp_path / "out", target)
    assert b"SparseFillEmptyRows:" not in (tmp_path / "out/saved_model.pb").read_bytes()
    model = tf.saved_model.load(str(tmp_path / "out"))
    assert model.predict(batches[0]["c0"])["rows"].numpy().tobytes() == expected[0]["rows"].tobytes()
    model.table.assign(tf.ones_like(model.table))
    assert model.predict([b"a", b""])["rows"].numpy()[:, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    "name, source", [("bag_sum", "ReadVariableOp"), ("bag_shared_table", "ResourceGather")]
)
def test_a_bag_takes_the_whole_table_only_where_that_copies_nothing(name, source, exported, tmp_path):
    optimize(exported(name)[0], tmp_path / "out", "stock")
    nodes = savedmodel_file.read_nodes(tmp_path / "out")
    (bag,) = (node for node in nodes.values() if node.op.endswith("WithNumSegments"))
    assert nodes[bag.inputs[0]].op == source


def test_every_meta_graph_is_rewritten(tmp_path):
    folder = embedding(tag_sets=[["serve"], ["serve", "gpu"]])(tmp_path / "model")
    assert forms(optimize(folder, tmp_path / "out", "stock")) == "4 direct"
    for tags in (["serve"], ["serve", "gpu"]):
        assert_same(serve_v1(tmp_path / "out", BATCHES, tags), serve_v1(folder, BATCHES, tags))


def test_stock_tensorflow_refuses_a_fused_graph(exported, loaders, tmp_path):
    optimize(exported("ref")[0], tmp_path / "out", "kunpeng")
    with pytest.raises(RuntimeError, match="not registered"):
        loaders["stock"][-1](tmp_path / "out", BATCHES)


@pytest.mark.parametrize("in_function", [False, True])
def test_the_model_of_the_quick_tests_is_a_real_one(in_function, loaders, tmp_path):
    folder = savedmodel_file.recommender(tmp_path / "model", 2, in_function, shards=2)
    optimize(folder / "saved_model.pb", tmp_path / "out", "stock")
    assert_same(loaders["stock"][-1](tmp_path / "out", BATCHES), serve_v1(folder, BATCHES))


def lookalikes(nodes):
    """Edits that each change one constant, attribute or operator of a graph."""
    swaps = {
        "GreaterEqual": "Greater",
        "NotEqual": "Equal",
        "ZerosLike": "OnesLike",
        "Prod": "Sum",
        "StringToHashBucketFast": "StringToHashBucket",
        "SparseSegmentMean": "SparseSegmentSqrtN",
    }
    for name, node in nodes.items():
        if node.op == "Const" and name.startswith("c0/"):
            value = node.attrs["value"]
            for other in [np.array("a")] if value.dtype.kind == "U" else [value + 1, value - 1]:
                yield name, node._replace(attrs={**node.attrs, "value": np.asarray(other)})
        if node.op in swaps:
            yield name, node._replace(op=swaps[node.op])
        for key in {"num_buckets", "begin_mask", "end_mask"} & node.attrs.keys():
            for other in (node.attrs[key] // 2, node.attrs[key] * 2):
                yield name, node._replace(attrs={**node.attrs, key: other})
        if len(node.inputs) > 1 and node.op in ("Select", "Pack", "ConcatV2", "GreaterEqual", "NotEqual"):
            for i in range(len(node.inputs) - 1):
                swapped = [*node.inputs[:i], node.inputs[i + 1], node.inputs[i], *node.inputs[i + 2 :]]
                yield name, node._replace(inputs=swapped)


def test_a_lookalike_is_rewritten_correctly_or_left_alone(loaders, tmp_path):
    nodes, serve, outcomes = {}, loaders["kunpeng"][-1], []
    savedmodel_file.recommender(tmp_path / "plain", edit=nodes.update)
    for number, (name, node) in enumerate(lookalikes(nodes)):
        folder = savedmodel_file.recommender(
            tmp_path / f"m{number}", edit=lambda g, edit={name: node}: g.update(edit)
        )
        try:
            expected = serve(folder, BATCHES[:1])
        except RuntimeError:
            continue
        for target, passes in [
            ("stock", []),
            ("kunpeng", ["embed_hash_bucket", "embed"]),
            ("kunpeng", ["dnn_sparse"]),
        ]:
            outcomes.append(forms(optimize(folder, tmp_path / "out", target, *passes)))
            if outcomes[-1]:
                assert_same(serve(tmp_path / "out", BATCHES[:1]), expected)
    assert {None, "1 direct", "1 front only"} <= set(outcomes)


def variables_of(folder):
    reader = tf.train.load_checkpoint(str(folder / "variables/variables"))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def marks_of(folder):
    graph = parse_saved_model(str(folder)).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return sorted((node.name, key) for node in nodes for key in node.attr if key.endswith("hs_format"))


KN4, K4M4, PLAIN = 0x38B6629A, 0x05A6B985, zlib.crc32(np.arange(13 * 19, dtype=np.float32).tobytes())


@pytest.mark.parametrize("resource", [False, True])
def test_layout_matmul(resource, loaders, tmp_path):
    def build():
        def weight(name, shape=(13, 19)):
            return v1.get_variable(name, initializer=np.arange(13 * 19, dtype=np.float32).reshape(shape))

        x = v1.placeholder(tf.float32, [None, 13])
        twice, summed, sides = weight("twice"), weight("summed"), weight("sides")
        wide = tf.matmul(x, twice, name="first") + tf.matmul(x * 2, twice, name="second")
        other = v1.get_variable("right", [19, 12])
        untouched = {
            "summed": x @ summed + tf.reduce_sum(summed, 0),
            "sides": sides @ tf.transpose(x @ sides),
            "transposed": tf.matmul(tf.pad(x, [[0, 0], [0, 6]]), weight("transposed"), transpose_b=True),
            "cube": tf.raw_ops.BatchMatMul(x=x[None], y=weight("cube", (1, 13, 19))),
        }
        return {"x": x}, {"wide": wide, "both": tf.matmul(weight("left"), other, name="both"), **untouched}

    folder, out = export_v1(tmp_path / "model", build, resource), tmp_path / "out"
    optimize(folder, out, "kunpeng", "layout_matmul")
    assert sorted(path.name for path in out.iterdir()) == ["saved_model.pb", "variables"]
    assert marks_of(out) == [
        ("both", "lhs_format"),
        ("both", "rhs_format"),
        ("first", "rhs_format"),
        ("second", "rhs_format"),
    ]
    checksums = {
        name: zlib.crc32(array.tobytes()) for name, array in variables_of(out).items() if name != "right"
    }
    assert checksums == {"twice": KN4, "left": K4M4} | dict.fromkeys(
        ["summed", "sides", "transposed", "cube"], PLAIN
    )
    batches = [{"x": np.eye(13, dtype=np.float32)}]
    (expected,) = serve_v1(folder, batches)
    for serve in loaders["stock"]:
        (result,) = serve(out, batches)
        changed = {name for name in expected if result[name].tobytes() != expected[name].tobytes()}
        assert changed == {"wide", "both"}


@pytest.mark.parametrize("name", ["ref", "resource", "module", "keras_3", "1.14/hash_ref"])
def test_layout_matmul_on_exports(name, exported, loaders, tmp_path):
    """With the plain weights put back, nothing else has changed."""
    folder, batches, expected = exported(name)
    out = tmp_path / "out"
    assert "layout_matmul: rewrote" in optimize(folder, out, "kunpeng", "layout_matmul", "embed_hash_bucket")
    assert marks_of(out)
    before, after = variables_of(folder), variables_of(out)
    kernels = [
        key
        for key, array in before.items()
        if np.ndim(array) == 2 and len(array) < 100 and array.shape[1] > 12
    ]
    assert kernels and not any(np.array_equal(before[key], after[key]) for key in kernels)
    assert all(np.array_equal(np.sort(before[key], None), np.sort(after[key], None)) for key in kernels)
    for serve in loaders["kunpeng"]:
        serve(out, batches[:1])
    shutil.copytree(
        folder / "variables", out / "variables", dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    assert_same(serve_v1(out, batches), expected)


def test_a_compressed_index_comes_out_as_one_that_tensorflow_reads(tmp_path):
    model = savedmodel_file.recommender(tmp_path / "m", features=3)
    arrays = variables_of(model)
    savedmodel_file.write_bundle(model / "variables/variables", arrays, compress=savedmodel_file.snappy)
    run("optimize", "-I", model, "-O", tmp_path / "out")
    for folder in (model, tmp_path / "out"):
        np.testing.assert_equal(variables_of(folder), arrays)
