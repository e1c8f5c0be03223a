"""TensorFlow's own checkpoints and SavedModels are read as it reads them, and copied without loss."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from support import assert_fails, inspect, run, savedmodel_file
from support.tf_exports import export_v1, hashed_features, v1

RANDOM = np.random.default_rng(0)
TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128"


def assert_converts(source, prefix, tmp_path):
    run("convert", source, tmp_path / "out.npz")
    ours, theirs = np.load(tmp_path / "out.npz"), tf.train.load_checkpoint(str(prefix))
    assert set(ours) == theirs.get_variable_to_shape_map().keys() - {"_CHECKPOINTABLE_OBJECT_GRAPH"}
    for name, array in ours.items():
        expected = np.asarray(theirs.get_tensor(name))
        assert (array.dtype, array.shape, array.tobytes()) == (
            expected.dtype,
            expected.shape,
            expected.tobytes(),
        )


def test_every_type_in_an_object_checkpoint(tmp_path):
    variables = {name: tf.Variable((RANDOM.random((3, 5)) * 100).astype(name)) for name in TYPES.split()}
    prefix = tf.train.Checkpoint(**variables, empty=tf.Variable(tf.zeros([0, 3]))).save(tmp_path / "ckpt")
    assert_converts(f"{prefix}.index", prefix, tmp_path)


def test_an_index_of_several_blocks(tmp_path):
    names = [f"{number}/{'long' * 40}" for number in range(2000)]
    values = [np.float32(number) for number in range(len(names))]
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "c"), tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
    )
    assert (tmp_path / "c.index").stat().st_size > 256 * 1024
    assert_converts(tmp_path / "c.index", tmp_path / "c", tmp_path)


@pytest.mark.parametrize("axis", [0, 1])
def test_shards_and_partitioned_variables(tmp_path, axis):
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        for device in range(2):
            with tf.device(f"/cpu:{device}"):
                v1.get_variable(f"v{device}", [9063, 7], partitioner=v1.fixed_size_partitioner(3, axis))
        session.run(v1.global_variables_initializer())
        prefix = v1.train.Saver(sharded=True).save(session, str(tmp_path / "c"))
    assert (tmp_path / "c.data-00001-of-00002").exists()
    assert_converts(tmp_path / "c.index", prefix, tmp_path)


def test_large_tensors_in_a_model_cut_into_shards(tmp_path):
    model = tf.Module()
    model.table = tf.Variable(RANDOM.random((3000, 100), np.float32))
    sharding = tf.train.experimental.MaxShardSizePolicy(500_000)
    tf.saved_model.save(
        model,
        str(tmp_path / "m"),
        options=tf.saved_model.SaveOptions(experimental_sharding_callback=sharding),
    )
    assert len(list((tmp_path / "m/variables").iterdir())) > 3
    assert_converts(tmp_path / "m", tmp_path / "m/variables/variables", tmp_path)


def with_strings():
    v1.get_variable("words", initializer=["ab", "", "c" * 300])
    v1.get_variable("parts", [100, 4], partitioner=v1.fixed_size_partitioner(2))
    return hashed_features(1, buckets=10, layers=[3])


@pytest.mark.parametrize("as_text", [False, True])
def test_a_copy_loses_nothing(tmp_path, as_text):
    model = export_v1(tmp_path / "m", with_strings, as_text=as_text, tag_sets=[["serve"], ["train"]])
    run("optimize", "-I", model, "-O", tmp_path / "out", "softmax")
    assert parse_saved_model(str(tmp_path / "out")) == parse_saved_model(str(model))
    for path in model.rglob("*.*"):
        assert (
            path.suffix == ".pbtxt"
            or (tmp_path / "out" / path.relative_to(model)).read_bytes() == path.read_bytes()
        )
    shown = inspect(model)
    assert [graph["tags"] for graph in shown["meta_graphs"]] == ["serve", "train"]
    nodes = [len(meta.graph_def.node) for meta in parse_saved_model(str(model)).meta_graphs]
    assert [graph["nodes"] for graph in shown["meta_graphs"]] == nodes


def test_untouched_nodes_keep_their_bytes(tmp_path):
    def encoded_nodes(folder):
        (meta_graph,) = savedmodel_file.fields((folder / "saved_model.pb").read_bytes(), 2)
        return savedmodel_file.fields(savedmodel_file.fields(meta_graph, 2)[0], 1)

    model = export_v1(tmp_path / "m", with_strings)
    run("optimize", "-I", model, "-O", tmp_path / "out")
    others = {node for node in encoded_nodes(model) if b"input_layer" not in node}
    assert len(others) > 50 and others <= set(encoded_nodes(tmp_path / "out"))


def test_a_damaged_string_is_noticed(tmp_path):
    model = export_v1(tmp_path / "m", with_strings)
    (data,) = model.glob("variables/*.data-*")
    data.write_bytes(data.read_bytes().replace(b"c" * 300, b"c" * 299 + b"d"))
    assert_fails(
        "optimize", "-I", model, "-O", tmp_path / "out", says=["words", "checksum"], untouched=tmp_path
    )
