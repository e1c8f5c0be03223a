"""Recommenders, as the installed TensorFlow exports them."""

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.saved_model.loader_impl import parse_saved_model

v1 = tf.compat.v1
columns = v1.feature_column


def export_v1(folder, build, resource=True, partitioner=None, as_text=False, tag_sets=(["serve"],)):
    """`build()` makes the graph and returns the signature's inputs and outputs."""
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        with v1.variable_scope("", use_resource=resource, partitioner=partitioner):
            inputs, outputs = build()
        session.run(v1.global_variables_initializer())
        contents = {
            "signature_def_map": {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)},
            "assets_collection": v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
        }
        if v1.get_collection(v1.GraphKeys.TABLE_INITIALIZERS):
            contents["main_op"] = v1.tables_initializer()
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, tag_sets[0], **contents)
        for tags in tag_sets[1:]:
            builder.add_meta_graph(tags, signature_def_map=contents["signature_def_map"])
        builder.save()
    if as_text:  # protobuf 5, asked by the builder for UTF-8, leaves quotes in bytes unescaped
        text = text_format.MessageToString(parse_saved_model(str(folder)), as_utf8=False)
        (folder / "saved_model.pbtxt").write_text(text)
        (folder / "saved_model.pb").unlink()
    return folder


def dense(x, width, name):
    weight = v1.get_variable(f"{name}/kernel", [x.shape[1], width])
    return tf.nn.bias_add(tf.matmul(x, weight), v1.get_variable(f"{name}/bias", [width]))


def hashed_features(count, shape=(None,), buckets=10_000, width=16, layers=(256, 128, 3), **options):
    """For export_v1: the string inputs c0, c1, ... are embedded, and go through dense layers to `y`."""
    inputs = {f"c{i}": v1.placeholder(tf.string, shape, f"c{i}") for i in range(count)}
    hashed = [columns.categorical_column_with_hash_bucket(name, buckets) for name in inputs]
    x = columns.input_layer(inputs, [columns.embedding_column(column, width, **options) for column in hashed])
    for depth, size in enumerate(layers):
        x = dense(tf.nn.relu(x) if depth else x, size, f"dense{depth}")
    return inputs, {"y": tf.nn.softmax(x)}


def strings(values):
    """Arrays of dtype S would lose a NUL at the end of a key."""
    return np.array(values, object)
