"""Stacked tables and merged lookups give the bits of the export, in all three of TensorFlow's loaders."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from recommenders import BUCKETS, KEYS, WIDTH, hashed, identity, table_values, vocabulary
from tensorflow.python.saved_model.loader_impl import parse_saved_model
from test_optimize import assert_same, optimize, variables_of

from support import savedmodel_file
from support.keras_recommenders import hashed_recommender
from support.tf_exports import columns, export_v1, hashed_features, strings, v1
from support.tf_loaders import Server, build_server, serve_v1, serve_v2, signature_of

WORDS = [*KEYS, b"\0", b"a\0", b"unknown"]


@pytest.fixture(scope="module")
def loaders(tmp_path_factory):
    with Server(build_server(tmp_path_factory.mktemp("server"))) as server:
        yield [serve_v1, serve_v2, server.serve]


def batches_for(folder, sizes=(1, 7, 300)):
    """Integers are from -1 to 9. An axis of any length has another in each input."""
    random = np.random.default_rng(0)

    def values(port, size, length):
        shape = [size, *(dim.size if dim.size > 0 else length for dim in port.tensor_shape.dim[1:])]
        if port.dtype == tf.string:
            return random.choice(strings(WORDS), shape)
        return random.integers(-1, 10, shape).astype(tf.as_dtype(port.dtype).as_numpy_dtype)

    ports = sorted(signature_of(folder).inputs.items())
    return [{name: values(port, size, 2 + i) for i, (name, port) in enumerate(ports)} for size in sizes]


def check(folder, loaders, sizes=(1, 7, 300)):
    """Returns the optimized model, and the report."""
    out, batches = folder.with_name("out"), batches_for(folder, sizes)
    report, expected = optimize(folder, out, "stock"), loaders[0](folder, batches)
    for serve in loaders:
        assert_same(serve(out, batches), expected)
    return out, report


def operators_run(folder):
    """What a session runs for the signature, once it has inlined and simplified the graph."""
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        (batch,), trace = batches_for(folder, [2]), v1.RunMetadata()
        feeds = {port.name: batch[name] for name, port in signature.inputs.items()}
        fetches = [port.name for port in signature.outputs.values()]
        session.run(fetches, feeds, v1.RunOptions(output_partition_graphs=True), trace)
    return collections.Counter(node.op for graph in trace.partition_graphs for node in graph.node)


class Features:
    """Makes the inputs and the embeddings of a Keras model."""

    def __init__(self):
        keras.utils.set_random_seed(0)
        self.inputs = {}

    def new(self, shape=(), dtype="string"):
        name = f"x{len(self.inputs)}"
        return self.inputs.setdefault(name, keras.Input(shape, dtype=dtype, name=name))

    def hashed(self, shape=(), bins=50, width=4, dtype="string", **options):
        ids = layers.Hashing(bins, **options)(self.new(shape, dtype))
        return layers.Embedding(bins, width, mask_zero="mask_value" in options)(ids)

    def looked_up(self, shape=(), integers=False, **options):
        make, words = (
            (layers.IntegerLookup, [7, 2, 4]) if integers else (layers.StringLookup, ["fc", "a", "é"])
        )
        lookup = make(vocabulary=words, **options)
        ids = lookup(self.new(shape, "int64" if integers else "string"))
        return layers.Embedding(lookup.vocabulary_size(), 4, mask_zero="mask_token" in options)(ids)

    def plain(self, rows=10, dtype="int32"):
        return layers.Embedding(rows, 4)(self.new((), dtype))

    def model(self, **outputs):
        return keras.Model(self.inputs, outputs)


def export(model, folder):
    model.export(folder / "model", verbose=False)
    return folder / "model"


def test_forty_features_are_one_hash_and_one_gather(loaders, tmp_path):
    folder = export(hashed_recommender(buckets=1000), tmp_path)
    out, report = check(folder, loaders, (0, 1, 7, 300))
    assert "stack_tables: rewrote 40 tables" in report
    run = operators_run(out)
    assert (run["StringToHashBucketFast"], run["ResourceGather"], run["VarHandleOp"]) == (1, 1, 5)
    assert run.total() - run["_Arg"] < 40

    before, after = variables_of(folder), variables_of(out)
    assert before.keys() == after.keys()
    shapes = collections.Counter(np.shape(value) for value in after.values())
    assert (shapes[40_001, 16], shapes[0, 16]) == (1, 39)

    (batch,) = batches_for(folder, [7])
    loaded = tf.saved_model.load(str(out))
    tf.saved_model.save(loaded, str(tmp_path / "again"), signatures=loaded.signatures["serving_default"])
    (expected,) = serve_v1(tmp_path / "again", [batch])
    assert loaded.serve(batch)["y"].numpy().tobytes() == expected["y"].tobytes()


def test_every_kind_of_feature_in_any_order(loaders, tmp_path):
    f, average = Features(), layers.GlobalAveragePooling1D
    kinds = [
        lambda i: f.hashed(),
        lambda i: f.looked_up(),
        lambda i: f.hashed(width=8, bins=30 + i),
        lambda i: f.hashed(salt=7),
        lambda i: f.hashed(salt=[i, 5]),
        lambda i: f.hashed(dtype="int64"),
        lambda i: f.looked_up(num_oov_indices=2 + i, mask_token=""),
        lambda i: f.looked_up(integers=True, num_oov_indices=3),
        lambda i: f.plain(10 + i),
        lambda i: f.plain(dtype="float32"),
        lambda i: f.new((3,), "float32"),
        lambda i: layers.Flatten()(f.hashed((1,))),
        lambda i: layers.Reshape((12,))(f.looked_up((3,))),
        lambda i: average()(f.hashed((5,))),
        lambda i: average()(f.hashed((5,), mask_value=["", "a"][i])),
        lambda i: average()(f.looked_up((5,), mask_token="")),
        lambda i: average()(f.hashed((None,), mask_value="")),
        lambda i: layers.GlobalMaxPooling1D()(f.hashed((5,))),
        lambda i: ops.sum(f.looked_up((20,), integers=True), axis=1),
    ]
    rows = ops.concatenate([kind(i) for i in range(2) for kind in kinds], axis=-1)
    out, report = check(export(f.model(rows=rows), tmp_path), loaders)
    assert "rewrote 36 tables" in report and "left alone" not in report
    assert operators_run(out)["ResourceGather"] == 10  # eight groups, and the two bags of any length


def test_crossed_features_and_an_empty_batch(loaders, tmp_path):
    f = Features()
    crossed = layers.Embedding(30, 4)(layers.HashedCrossing(30)([f.new((1,)), f.new((1,))]))
    parts = [layers.Flatten()(rows) for rows in (crossed, *(f.hashed((1,)) for _ in range(3)))]
    folder = export(f.model(y=layers.Concatenate()(parts)), tmp_path)
    assert "stack_tables: rewrote 4 tables" in check(folder, loaders, (0, 1, 7))[1]


def test_other_joins_and_other_readers(loaders, tmp_path):
    """As in DeepFM, each embedding goes several ways. Two features share a table."""
    f, shared = Features(), layers.Embedding(50, 4)
    rows = [f.hashed((1,)) for _ in range(3)] + [shared(layers.Hashing(50)(f.new((1,)))) for _ in range(2)]
    flat, sequences = [ops.squeeze(each, 1) for each in rows], [f.hashed((3,)) for _ in range(2)]
    model = f.model(
        fields=layers.Concatenate(axis=1)(rows),
        wide=layers.Concatenate()(rows[::-1]),
        stacked=ops.stack(flat, axis=1),
        stacked_first=ops.stack(flat[1:], axis=0),
        summed=layers.Add()(rows),
        sequences=layers.Concatenate()(sequences),
        alone=rows[2],
    )
    assert "rewrote 6 tables" in check(export(model, tmp_path), loaders)[1]


def test_an_id_outside_its_table_fails_as_before(loaders, tmp_path):
    """Keras counts a negative id from the end. The last feature has more buckets than rows."""
    f = Features()
    rows = [f.plain(dtype=dtype) for dtype in ("int32", "int64", "int64", "int32")]
    rows.append(layers.Embedding(39, 4)(layers.Hashing(100)(f.new())))
    rows.append(f.hashed())
    folder, out = export(f.model(rows=layers.Concatenate()(rows)), tmp_path), tmp_path / "out"
    assert "rewrote 6 tables" in optimize(folder, out, "stock")
    fine = {name: np.array([-10, 9], x.dtype) for name, x in f.inputs.items() if x.dtype != "string"}
    fine |= dict.fromkeys(["x4", "x5"], strings([b"fc", b"fc"]))
    assert_same(loaders[-1](out, [fine]), loaders[-1](folder, [fine]))
    wrong = [("x0", 10), ("x1", 10), ("x1", -11), ("x2", 2**63 - 1), ("x2", 2**32), ("x3", -11), ("x4", b"a")]
    for model in (folder, out):
        for name, value in wrong:
            with pytest.raises(RuntimeError, match="is not in"):
                loaders[-1](model, [fine | {name: np.array([value] * 2, fine[name].dtype)}])


def test_towers_keep_their_own_batches(loaders, tmp_path):
    """One user is scored against many items, and each tower is an endpoint too."""
    features = Features(), Features()
    user, item = (f.model(rows=layers.Concatenate()([f.hashed() for _ in range(4)])) for f in features)
    names, archive = list(features[0].inputs), keras.export.ExportArchive()
    spec = tf.TensorSpec([None], tf.string)

    def score(users, items):
        return {"y": user(dict.fromkeys(names, users))["rows"] * item(dict.fromkeys(names, items))["rows"]}

    archive.track(user)
    archive.track(item)
    archive.add_endpoint("serve", score, [spec, spec])
    archive.add_endpoint("user", user.call, [dict.fromkeys(names, spec)])
    archive.write_out(str(tmp_path / "model"), verbose=False)
    assert "rewrote 8 tables" in optimize(tmp_path / "model", tmp_path / "out", "stock")
    batches = [{"users": strings([b"a"]), "items": strings(WORDS)}]
    for serve in loaders:
        assert_same(serve(tmp_path / "out", batches), serve_v1(tmp_path / "model", batches))
    before, after = (tf.saved_model.load(str(tmp_path / name)) for name in ("model", "out"))
    words = dict.fromkeys(names, tf.constant(WORDS))
    np.testing.assert_array_equal(after.user(words)["rows"], before.user(words)["rows"])


def test_saved_model_save_of_a_keras_model(tmp_path):
    """Only Python's loader restores the variables of such an export."""
    model = hashed_recommender(4, 50)
    serve = tf.function(model, [{x.name: tf.TensorSpec([None], tf.string, x.name) for x in model.inputs}])
    tf.saved_model.save(model, str(tmp_path / "model"), signatures=serve)
    assert "rewrote 4 tables" in check(tmp_path / "model", [serve_v2])[1]


class Module(tf.Module):
    def __init__(self, lookup=tf.gather):
        self.tables = [tf.Variable(table_values((BUCKETS + i, WIDTH))) for i in range(5)]
        self.embed = tf.function(self.embed, autograph=False)
        self.lookup = lookup

    def embed(self, x):
        ids = [tf.strings.to_hash_bucket_fast(x[:, i], BUCKETS) for i in range(5)]
        return tf.concat(list(map(self.lookup, self.tables, ids)), 1)

    def save(self, folder):
        spec = [tf.TensorSpec([None, 5], tf.string, "x")]
        self.serve = tf.function(lambda x: {"rows": self.embed(x)}, spec, autograph=False)
        tf.saved_model.save(self, str(folder / "model"), signatures=self.serve)
        return folder / "model"


@pytest.mark.parametrize(
    "use, says",
    [
        (lambda table: table.assign_add(tf.ones_like(table)), "is also used by the"),
        (lambda table: tf.raw_ops.VariableShape(input=table.handle), "is also used by the VariableShape"),
        (lambda table: tf.ones([1, BUCKETS]) @ table, "is also multiplied"),
        (lambda table: tf.gather(table, [0], axis=1), "is also used by the GatherV2"),
    ],
)
def test_a_table_with_another_use_stays_whole(use, says, loaders, tmp_path):
    module = Module()
    module.other = tf.function(lambda: use(module.tables[0]), [], autograph=False)
    out, report = check(module.save(tmp_path), loaders, [7])
    assert "rewrote 4 tables" in report and says in report
    loaded = tf.saved_model.load(str(out))
    np.testing.assert_array_equal(loaded.other(), module.other())


def test_a_function_that_is_given_several_tables(loaders, tmp_path):
    module = Module(tf.function(tf.gather))
    module.tables = [tf.Variable(tf.random.normal([BUCKETS, WIDTH])) for _ in range(5)]
    assert "stack_tables: nothing rewritten; it looks for" in check(module.save(tmp_path), loaders, [7])[1]


def mixed_columns():
    makers = [hashed, vocabulary, identity, hashed, lambda name: identity(name, default_value=8)] * 2
    found = [make(f"c{i}") for i, make in enumerate(makers)]
    inputs = {each.key: v1.placeholder(getattr(each, "dtype", tf.int64), [None]) for each in found}
    embedded = [columns.embedding_column(column, WIDTH, initializer=table_values) for column in found]
    return inputs, {"rows": columns.input_layer(inputs, embedded)}


def linear_model():
    inputs = {f"c{i}": v1.placeholder(tf.string, [None, 1]) for i in range(10)}
    y = columns.linear_model(inputs, list(map(hashed, inputs)), units=3)
    for weights in v1.global_variables():  # they would all be 0
        values, name = tf.random.normal(weights.shape), f"{weights.op.name}/Assign"
        with tf.Graph.name_scope(weights.graph, None):
            weights._initializer_op = weights.assign(values, name=name, read_value=False)
    return inputs, {"y": y}


def ten_hashed():
    return hashed_features(10, buckets=BUCKETS, layers=[3])


@pytest.mark.parametrize(
    "build, options",
    [
        (mixed_columns, {}),
        (mixed_columns, {"resource": False}),
        (ten_hashed, {"as_text": True}),
        (ten_hashed, {"tag_sets": [["serve"], ["serve", "gpu"]]}),
        (linear_model, {}),
    ],
)
def test_feature_columns(build, options, loaders, tmp_path):
    out, report = check(export_v1(tmp_path / "model", build, **options), loaders)
    assert "stack_tables: rewrote 10 tables" in report
    assert operators_run(out)["StringToHashBucketFast"] == 1


def test_the_model_of_the_quick_tests_is_a_real_one(loaders, tmp_path):
    assert "rewrote 4 tables" in check(savedmodel_file.keras_like(tmp_path / "model", shards=3), loaders)[1]


def test_the_result_of_a_column_can_still_be_fetched(tmp_path):
    folder = export_v1(tmp_path / "model", ten_hashed)
    optimize(folder, tmp_path / "out", "stock")
    nodes = parse_saved_model(str(folder)).meta_graphs[0].graph_def.node
    name, results = next(node for node in nodes if node.name == "input_layer/concat").input[3], []
    for model in (folder, tmp_path / "out"):
        with v1.Session(graph=tf.Graph()) as session:
            v1.saved_model.load(session, ["serve"], str(model))
            results.append({"rows": session.run(f"{name}:0", {"c3:0": WORDS})})
    assert_same(results[:1], results[1:])
