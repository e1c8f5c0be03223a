"""The models that test_optimize.py rewrites, and the batches that it gives them."""

import keras
import numpy as np
import tensorflow as tf

from support.tf_exports import columns, dense, export_v1, hashed_features, strings, v1

BUCKETS, WIDTH = 100, 12
# "fc" falls in bucket 0.
KEYS = [
    b"a",
    b"",
    b"fc",
    b"nul\0inside",
    b"nul\0beside",
    b"long" * 40,
    b"hello",
    b"a",
    b"?",
    "é".encode(),
    b"",
]
IDS = [3, -1, 0, 99, 3, -7, 42, 1, 2, 5, -1]


def table_values(shape, dtype=None, partition_info=None):
    """Row 0 is what an empty row is filled with, so a mask that multiplies would show."""
    values = np.random.default_rng(shape[0]).standard_normal(shape).astype(np.float32)
    values[:, -1][::3] = -0.0
    values[0, 0] = np.nan
    return values


def batch_of(count):
    keys, bags = strings(KEYS[:count]), np.resize(strings(KEYS), (count, 24))
    for bag, length in zip(bags, [24, 0, 1, 3, 9, 0, 10, 12, 19, 21, 0]):
        bag[length:] = b""
    examples = [tf.train.Example() for _ in range(count)]
    for example, bag in zip(examples, bags):
        example.features.feature["c0"].bytes_list.value.extend(key for key in bag if key)
    places = np.argwhere(bags != b"")[::-1].copy()
    return {
        "c0": keys,
        "c1": keys[::-1],
        "bags": bags,
        "ids": np.array(IDS[:count], np.int64),
        "id_bags": np.array([IDS[i:] + IDS[:i] for i in range(count)], np.int64).reshape(count, len(IDS))[
            :, :3
        ],
        "examples": strings([example.SerializeToString() for example in examples]),
        "indices": places,
        "values": np.resize(np.array(IDS, np.int64), len(places)),
        "dense_shape": np.array(bags.shape, np.int64),
    }


BATCHES = [batch_of(len(KEYS)), batch_of(2), batch_of(1)]
EMPTY = batch_of(0)


def feature(name):
    return v1.placeholder(tf.as_dtype(EMPTY[name].dtype), [None] * EMPTY[name].ndim, name)


def hashed(name):
    return columns.categorical_column_with_hash_bucket(name, BUCKETS)


def with_head(inputs, rows):
    """`rows` is an output too, since a layer could hide a wrong bit."""
    finite = tf.where(tf.math.is_nan(rows), 0.0, rows)
    logits = dense(finite, 13, "dense")
    return inputs, {"rows": rows, "logits": logits, "y": tf.nn.softmax(logits)}


def embed(features, categorical, combiner="mean"):
    embedded = [columns.embedding_column(column, WIDTH, combiner, table_values) for column in categorical]
    return columns.input_layer(features, embedded)


def embedding(make_column=hashed, names=("c0", "c1"), combiner="mean", **options):
    def build():
        inputs = {name: feature(name) for name in names}
        return with_head(inputs, embed(inputs, map(make_column, names), combiner))

    return lambda folder: export_v1(folder, build, **options)


def graph(**options):
    """Turns a function that builds a graph into one that exports it."""
    return lambda build: lambda folder: export_v1(folder, build, **options)


def table():
    return v1.get_variable("table", initializer=table_values((BUCKETS, WIDTH)))


def to_sparse(x, missing="", buckets=BUCKETS, flatten=False):
    column = tf.expand_dims(x, -1) if x.shape.rank == 1 else x
    places = tf.where(tf.not_equal(column, missing))
    ids = tf.strings.to_hash_bucket_fast(tf.gather_nd(column, places), buckets)
    sparse = tf.SparseTensor(places, ids, tf.shape(column, tf.int64))
    return tf.sparse.reshape(sparse, [tf.shape(sparse)[0], -1]) if flatten else sparse


def by_hand(lookup, **options):
    """`lookup(table, c0)` gives the rows."""

    def build():
        x = feature("c0")
        return with_head({"c0": x}, lookup(table(), x))

    return lambda folder: export_v1(folder, build, **options)


safe_lookup = tf.nn.safe_embedding_lookup_sparse


@graph()
def linear():
    inputs = {name: feature(name) for name in ("c0", "c1")}
    rows = columns.linear_model(inputs, list(map(hashed, inputs)), units=WIDTH)
    for weights in v1.global_variables():  # they would all be 0
        if weights.shape.rank == 2:
            weights._initializer_op = weights.assign(table_values(weights.shape.as_list()), read_value=False)
    return with_head(inputs, rows)


def vocabulary_file(folder):
    words = folder.with_name("words.txt")
    words.write_text("fc\nhello\na\n")
    return embedding(lambda name: columns.categorical_column_with_vocabulary_file(name, str(words)))(folder)


@graph(as_text=True)
def as_text():
    return hashed_features(2, buckets=BUCKETS, layers=[3])


@graph()
def parsed():
    examples = feature("examples")
    features = tf.io.parse_example(examples, {"c0": tf.io.VarLenFeature(tf.string)})
    return with_head({"examples": examples}, embed(features, [hashed("c0")]))


@graph()
def fed_sparse():
    inputs = {"indices": v1.placeholder(tf.int64, [None, 2]), "values": feature("values")}
    inputs["dense_shape"] = v1.placeholder(tf.int64, [2])
    return with_head(inputs, safe_lookup(table(), tf.SparseTensor(**inputs)))


@graph()
def shared_table():
    inputs = {name: feature(name) for name in ("c0", "bags")}
    shared = columns.shared_embedding_columns(list(map(hashed, inputs)), WIDTH, initializer=table_values)
    return with_head(inputs, columns.input_layer(inputs, shared))


@graph()
def calls_function():
    x = feature("c0")
    return with_head({"c0": x}, tf.function(lambda rows: rows * 2)(embed({"c0": x}, [hashed("c0")])))


@graph()
def result_is_output():
    x = feature("c0")
    return {"c0": x}, {"rows": safe_lookup(table(), to_sparse(x))}


@graph()
def extra_consumers():
    x = feature("c0")
    inputs, outputs = with_head({"c0": x}, embed({"c0": x}, [hashed("c0")]))
    nodes = {node.type: node for node in x.graph.get_operations()}
    for op, port in [("StringToHashBucketFast", 0), ("SparseFillEmptyRows", 2), ("SparseSegmentMean", 0)]:
        outputs[op] = tf.identity(nodes[op].outputs[port])
    outputs["named"] = nodes["SparseFillEmptyRows"].outputs[1]
    return inputs, outputs


def module(name="c0", flatten=False):
    class Recommender(tf.Module):
        def __init__(self):
            self.table = tf.Variable(table_values((BUCKETS, WIDTH)))
            self.kernel = tf.Variable(tf.random.stateless_normal([WIDTH, 13], [1, 2]))
            # Two functions, each with its own copy of the lookup
            spec = [tf.TensorSpec([None] * EMPTY[name].ndim, tf.string, name)]
            self.predict, self.serve = (tf.function(self.score, spec, autograph=False) for _ in range(2))

        def score(self, c0):
            rows = safe_lookup(
                self.table, to_sparse(c0, flatten=flatten), combiner="sum" if flatten else "mean"
            )
            logits = tf.where(tf.math.is_nan(rows), 0.0, rows) @ self.kernel
            return {"rows": rows, "logits": logits, "y": tf.nn.softmax(logits)}

    def export(folder):
        model = Recommender()
        tf.saved_model.save(model, str(folder), signatures=model.serve)
        return folder

    return export


def keras_3(folder):
    keras.utils.set_random_seed(0)
    x = keras.Input((), dtype="string", name="c0")
    rows = keras.layers.Embedding(BUCKETS, WIDTH)(keras.layers.Hashing(BUCKETS)(x))
    keras.Model(x, {"rows": rows, "y": keras.layers.Dense(13, "softmax")(rows)}).export(folder, verbose=False)
    return folder


def identity(name, **options):
    return columns.categorical_column_with_identity(name, BUCKETS, **options)


def vocabulary(name, **options):
    return columns.categorical_column_with_vocabulary_list(name, ["fc", "a", "hello"], **options)


HASHED, BAG, FRONT = "KPFusedEmbeddingWithHashBucket", "KPFusedEmbedding", "KPFusedSparseEmbedding"

# The exporter, then what the default passes make of its lookups for the stock target and for kunpeng.
MODELS = {
    "ref": (embedding(resource=False), "2 direct", f"2 {HASHED}"),
    "resource": (embedding(), "2 direct", f"2 {HASHED}"),
    "resource_sum": (embedding(combiner="sum"), "2 direct", f"2 {HASHED}"),
    "partitioned": (embedding(partitioner=v1.fixed_size_partitioner(3)), "2 front only", f"2 {FRONT}"),
    "bag_ref_mean": (embedding(names=["bags"], resource=False), "1 bag", f"1 {BAG}"),
    "bag_sum": (embedding(names=["bags"], combiner="sum"), "1 bag", f"1 {BAG}"),
    "bag_sqrtn": (embedding(names=["bags"], combiner="sqrtn"), "1 bag", "1 bag"),
    "bag_of_ids": (embedding(identity, ["id_bags"]), "1 bag", "1 bag"),
    "bag_shared_table": (shared_table, "1 direct, 1 bag", f"1 {HASHED}, 1 {BAG}"),
    "bag_module": (module(name="bags"), "2 bag", f"2 {BAG}"),
    "linear": (linear, "2 direct", f"2 {HASHED}"),
    "identity": (embedding(identity, ["ids"]), "1 direct", "1 direct"),
    "identity_default": (
        embedding(lambda name: identity(name, default_value=8), ["ids"], resource=False),
        "1 direct",
        "1 direct",
    ),
    "vocabulary": (embedding(vocabulary), "2 direct", "2 direct"),
    "vocabulary_oov": (
        embedding(lambda name: vocabulary(name, num_oov_buckets=5), ["c0"]),
        "1 direct",
        "1 direct",
    ),
    "vocabulary_file": (vocabulary_file, "2 direct", "2 direct"),
    "parse_example": (parsed, "1 bag", f"1 {BAG}"),
    "fed_sparse": (fed_sparse, None, f"1 {BAG}"),
    "module": (module(), "2 direct", f"2 {HASHED}"),
    "linear_module": (module(flatten=True), "2 direct", f"2 {HASHED}"),
    "keras_3": (keras_3, None, None),
    "text": (as_text, "2 direct", f"2 {HASHED}"),
    "calls_function": (calls_function, "1 direct", f"1 {HASHED}"),
    "result_is_output": (result_is_output, "1 direct", f"1 {HASHED}"),
    "extra_consumers": (extra_consumers, "1 direct", f"1 {HASHED}"),
    "other_sentinel": (
        by_hand(lambda w, x: safe_lookup(w, to_sparse(x, missing="?"))),
        "1 direct",
        f"1 {BAG}",
    ),
    "default_id": (by_hand(lambda w, x: safe_lookup(w, to_sparse(x), default_id=7)), None, None),
    "max_norm": (
        by_hand(lambda w, x: safe_lookup(w, to_sparse(x), max_norm=1.0)),
        "1 front only",
        f"1 {FRONT}",
    ),
    "weighted": (
        by_hand(
            lambda w, x: safe_lookup(
                w, (ids := to_sparse(x)), ids.with_values(tf.cast(ids.values, tf.float32) - 20)
            )
        ),
        None,
        None,
    ),
    "shared_front": (
        by_hand(lambda w, x: safe_lookup(w, (ids := to_sparse(x))) + safe_lookup(w * 2, ids)),
        "2 direct",
        f"2 {HASHED}",
    ),
}
