"""The plug-in's kernels on their own, beside the stock operators that define them."""

import numpy as np
import pytest
import tensorflow as tf

from support.tf_exports import strings
from support.tf_loaders import load_plug_in

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((100, 5), np.float32)


@pytest.fixture(scope="module")
def kp():
    return load_plug_in()


def test_the_hash_at_every_length(kp):
    keys, buckets = strings([RANDOM.bytes(length) for length in range(400)]), 2**63 - 25
    indices, ids, is_empty, shape = kp.KPFusedSparseEmbedding(placeholder=keys, num_buckets=buckets)
    assert ids.numpy().tolist() == [0, *tf.strings.to_hash_bucket_fast(keys[1:], buckets).numpy()]
    assert indices.numpy().tolist() == [[row, 0] for row in range(400)]
    assert (np.flatnonzero(is_empty).tolist(), shape.numpy().tolist()) == ([0], [400, 1])


def test_a_variable_is_read_anew_and_not_held(kp):
    table = tf.Variable(TABLE)
    earlier = table.read_value()  # shares the variable's buffer
    for step in range(3):
        rows = kp.KPLookupEmbeddingByHash(
            lookup=["a", "", "fc"], weights=table.handle, num_buckets=100, combiner=0
        )
        assert np.array_equal(rows, [table[39], np.zeros(5), table[0]])
        table.scatter_update(tf.IndexedSlices(tf.fill([1, 5], float(step)), [39]))
    assert np.array_equal(earlier, TABLE)


@pytest.mark.parametrize("shape", [(7,), (4, 1), (3, 1000), (2, 3, 5), (0, 3), (3, 0)])
def test_softmax(kp, shape):
    logits = RANDOM.standard_normal(shape, np.float32) * 10 + 1000
    logits.ravel()[2:3] = -np.inf
    np.testing.assert_allclose(kp.KPSoftmax(logits=logits), tf.nn.softmax(logits), rtol=2e-6, atol=1e-37)


def hashed(**changes):
    return "KPFusedEmbeddingWithHashBucket", {
        "lookup": ["a"],
        "weights": TABLE,
        "num_buckets": 100,
        "combiner": 1,
        **changes,
    }


def bag(**changes):
    return "KPFusedEmbedding", {
        "weights": TABLE,
        "lookup": [3],
        "dense_shape": [2, 1],
        "indices": [[1, 0]],
        "combiner": 1,
        **changes,
    }


@pytest.mark.parametrize(
    "call, says",
    [
        (hashed(weights=TABLE[:39]), r"id 39 is not in \[0, 39\)"),
        (hashed(lookup=[["a"]]), "rank 1"),
        (hashed(weights=TABLE[0]), "rank 2"),
        (bag(lookup=[100]), "id 100"),
        (bag(indices=[[2, 0]]), "row 2"),
        (bag(indices=[[-1, 0]]), "row -1"),
        (bag(lookup=[1, 2]), "a row for each id"),
        (bag(dense_shape=[-1, 1]), "negative"),
        (bag(combiner=2), "combiner"),
        (("KPSoftmax", {"logits": 1.0}), "one axis"),
    ],
)
def test_bad_input_is_an_error(kp, call, says):
    with pytest.raises(tf.errors.InvalidArgumentError, match=says):
        getattr(kp, call[0])(**call[1])


def test_a_variable_that_is_no_table_is_an_error(kp):
    integers = tf.Variable(TABLE.astype(np.int32))
    integers.sparse_read(0)  # see docs/optimize.md: TensorFlow itself may abort on a first read of this kind
    with pytest.raises(tf.errors.InvalidArgumentError, match="float32"):
        kp.KPFusedEmbeddingWithHashBucket(**hashed(weights=integers.handle)[1])
    absent = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[100, 5], shared_name="absent")
    with pytest.raises(tf.errors.OpError):
        kp.KPFusedEmbeddingWithHashBucket(**hashed(weights=absent)[1])
