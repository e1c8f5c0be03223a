"""package: the layout, the config, the options and the refusals."""

import os
import re
import subprocess
import zipfile

import numpy as np
import pytest

from support import assert_fails, command, inspect, run, tree_state
from support import onnx_file as ox
from support.onnx_file import linear, node, value


def config_of(folder):
    """The text with single spaces."""
    return " ".join((folder / "config.pbtxt").read_text().split())


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def heavy(folder, size):
    """A model whose external data is part noise and part zeros."""
    (folder / "data").mkdir(parents=True)
    (folder / "data" / "w.bin").write_bytes(np.random.default_rng(0).bytes(size) + bytes(size))
    return linear(folder / "m.onnx", weight=ox.external("w", [4, 3], "./data//w.bin"))


def test_layout_and_second_run(tmp_path):
    source = linear(tmp_path / "models" / "a.b.onnx")
    linear(tmp_path / "models" / ".hidden.onnx")
    said = run("package", "models", cwd=tmp_path).stdout
    folder = source.parent / "a.b"
    assert os.listdir(tmp_path) == ["models"]
    assert sorted(os.listdir(source.parent)) == [".hidden.onnx", "a.b", "a.b.onnx", "a.b.zip"]
    assert config_of(folder) == (
        'name: "a.b" backend: "onnxruntime" max_batch_size: 64 '
        'input [ { name: "x" data_type: TYPE_FP32 dims: [ 4 ] } ] '
        'output [ { name: "y" data_type: TYPE_FP32 dims: [ 3 ] } ] '
        "dynamic_batching { } instance_group [ { count: 1 kind: KIND_CPU } ]"
    )
    assert (folder / "1" / "model.onnx").read_bytes() == source.read_bytes()
    assert list(members(source.with_suffix(".zip")).items()) == [
        ("config.pbtxt", (folder / "config.pbtxt").read_bytes()),
        ("1/", b""),
        ("1/model.onnx", source.read_bytes()),
    ]
    assert f"tritonserver --model-repository={source.parent}\n" in said and "/v2/models/a.b/infer" in said
    before = tree_state(tmp_path)
    assert run("package", source.parent).stdout == "a.b folder already exists.\n"
    assert tree_state(tmp_path) == before


def test_subfolders_and_names(tmp_path):
    for path in ["bert/onnx/model.onnx", "deep/er/net.ONNX", "ranker/v2/model.onnx"]:
        linear(tmp_path / "in" / path)
    run("package", tmp_path / "in", "-o", tmp_path / "out", "--no-zip")
    assert sorted(os.listdir(tmp_path / "out")) == ["bert", "net", "ranker"]
    run("package", tmp_path / "in")
    assert (tmp_path / "in/deep/er/net.zip").exists()
    assert run("package", tmp_path / "in").stdout.count("already exists") == 3


def test_bad_models_do_not_stop_the_others(tmp_path):
    for path in ["a/twin.onnx", "b/twin.onnx", "good.onnx"]:
        linear(tmp_path / "in" / path)
    (tmp_path / "in" / "bad.onnx").write_bytes(b"")
    errors = run("package", tmp_path / "in", "-o", tmp_path / "out", status=1).stderr
    assert re.search(r"a/twin.onnx: .*b/twin.onnx would be called 'twin'", errors) and "bad.onnx" in errors
    assert sorted(os.listdir(tmp_path / "out")) == ["good", "good.zip"]


def test_external_data_goes_along_and_zips_are_reproducible(tmp_path):
    source = heavy(tmp_path / "in", 1_500_001)
    for threads in (1, 5):
        run("package", source, "-o", tmp_path / str(threads), "--threads", threads)
    data = (tmp_path / "in/data/w.bin").read_bytes()
    assert (
        (tmp_path / "1/m/1/data/w.bin").read_bytes() == data == members(tmp_path / "1/m.zip")["1/data/w.bin"]
    )
    assert (tmp_path / "1/m.zip").read_bytes() == (tmp_path / "5/m.zip").read_bytes()
    assert (tmp_path / "1/m.zip").stat().st_size < 0.51 * len(data)


@pytest.mark.parametrize("tail", [0, 1, 2, 5, 300, 70_000])
@pytest.mark.parametrize("values", [1, 3, 256])
def test_a_zip_holds_any_last_chunk(tmp_path, tail, values):
    data = np.random.default_rng(0).integers(0, values, 2**18 + tail, np.uint8).tobytes()
    (tmp_path / "w.bin").write_bytes(data)
    run("package", linear(tmp_path / "m.onnx", weight=ox.external("w", [4, 3], "w.bin")), "--no-run")
    assert members(tmp_path / "m.zip")["1/w.bin"] == data


def test_no_folder_appears_in_the_repository_until_it_is_whole(tmp_path):
    source, repository = heavy(tmp_path / "in", 20_000_000), tmp_path / "out"
    repository.mkdir()
    with subprocess.Popen(command("package", source, "-o", repository, "--quiet")) as process:
        while process.poll() is None:
            for folder in [entry.name for entry in os.scandir(repository) if entry.is_dir()]:
                assert folder == "m" and (repository / "m/1/data/w.bin").stat().st_size == 40_000_000
    assert sorted(os.listdir(repository)) == ["m", "m.zip"]


def graph(operator, x, y, extra=(), **attributes):
    weights = [ox.tensor(f"k{i}", np.int64(numbers)) for i, numbers in enumerate(extra)]
    inputs = ["x", *(f"k{i}" for i in range(len(extra)))]
    return [node(operator, inputs, "y", **attributes)], [value("x", x)], [value("y", y)], weights


@pytest.mark.parametrize(
    ("model", "batch", "words", "reason"),
    [
        (graph("Relu", ["n"], ["n"]), 64, "dims: [ 1 ] reshape { shape: [ ] }", "dynamic batching"),
        (graph("Relu", [None, 2], [None, 2]), 64, "dims: [ 2 ]", "dynamic batching"),
        (graph("Relu", [], []), 0, "dims: [ 1 ] }", "no dynamic first"),
        (graph("Relu", [1, 2], ["a", "b"]), 0, '"y" data_type: TYPE_FP32 dims: [ 1, 2 ]', "no dynamic first"),
        (graph("Relu", ["n", "n"], ["n", "n"]), 0, "dims: [ -1, -1 ]", "more than one"),
        (graph("Relu", ["n", 2], ["m", 2]), 0, "dims: [ -1, 2 ]", "nothing shows"),
        (graph("Softmax", ["n", 2], ["n", 2], axis=0), 0, "dims: [ -1, 2 ]", "through Softmax"),
        (graph("Trilu", ["n", 2], ["n", 2]), 0, "dims: [ -1, 2 ]", "through Trilu"),
        (graph("Trilu", ["n", 2, 2], ["n", 2, 2]), 64, "dims: [ 2, 2 ]", "dynamic batching"),
        (graph("ScatterElements", ["n", 2], ["n", 2], [[[0]]] * 2), 0, "dims: [ -1, 2 ]", "through Scatter"),
        (graph("Tile", ["n", 2], ["n", "k"], [[1, 2]]), 64, "} ] dynamic_batching", "left for Triton"),
        (graph("Pad", ["n", 2], ["n", "n"], [[0, 1, 0, 2]]), 64, "dims: [ 5 ]", "dynamic batching"),
        (graph("Tile", ["n", 2], ["n", "n"], [[1, 2]]), 1, "} ] instance_group", "left for Triton"),
        (graph("Tile", ["n", 2], ["m", "k"], [[2, 2]]), 1, "} ] instance_group", "would raise a 0"),
    ],
)
def test_batching_and_shapes(tmp_path, model, batch, words, reason):
    assert reason in run("package", ox.write(tmp_path / "m.onnx", *model), "--no-run").stdout
    config = config_of(tmp_path / "m")
    assert f"max_batch_size: {batch} " in config and words in config
    assert ("dynamic_batching" in config) == (batch > 1)
    assert ("output" in config) == ("Tile" not in str(model))
    run("package", "--check", tmp_path)


def attention(*first, **constants):
    """Attention over the tokens that the first nodes make of x."""
    nodes = [
        *first,
        node("Transpose", ["q"], ["k"], perm=[1, 0] if len(constants.get("to", "...")) == 2 else [0, 2, 1]),
        node("MatMul", "qk", "s"),
        node("Softmax", "s", "p"),
        node("MatMul", "pq", "a"),
        node("Reshape", ["a", "rows"], ["y"]),
    ]
    weights = [ox.tensor(name, np.int64(sizes)) for name, sizes in {**constants, "rows": [-1, 4, 8]}.items()]
    return nodes, [value("x", ["n", 4, 8])], [value("y", ["n", 4, 8])], weights


RESHAPE = node("Reshape", ["x", "to"], "q")
PARTLY_TRACED = [
    node("Shape", "x", ["sizes"]),
    node("Gather", ["sizes", "last"], ["width"]),
    node("Unsqueeze", ["one", "axes"], ["batch"]),
    node("Concat", ["batch", "open", "width"], ["to"], axis=0),
    RESHAPE,
]


@pytest.mark.parametrize(
    ("model", "mixer"),
    [
        (attention(RESHAPE, to=[-1, 4, 8]), None),
        (attention(RESHAPE, to=[0, -1, 8]), None),
        (attention(RESHAPE, to=[1, -1, 8]), "Reshape"),
        (attention(RESHAPE, to=[2, -1, 8]), "Reshape"),
        (attention(*PARTLY_TRACED, one=1, axes=[0], open=[-1], last=[2]), "Reshape"),
        (attention(RESHAPE, to=[-1, 8]), "MatMul"),
        (attention(node("Squeeze", ["x", "axes"], "i"), node("Add", "xi", "q"), axes=[0]), "Squeeze"),
    ],
)
def test_a_traced_or_folded_batch_is_not_joined(tmp_path, model, mixer):
    said = run("package", ox.write(tmp_path / "m.onnx", *model), "--no-sync", "--no-run").stdout
    assert ("dynamic_batching" in config_of(tmp_path / "m")) == (not mixer)
    assert not mixer or f"through {mixer}," in said


def test_labels_must_match_the_columns(tmp_path):
    (tmp_path / "classes").write_text("cat\ndog\n")
    words = ["package", linear(tmp_path / "m.onnx"), "--labels", tmp_path / "classes"]
    assert_fails(*words, says=["2 labels", "3 columns"], untouched=tmp_path)
    run(*words, "--allow-mismatch")


def test_names_are_escaped_and_initializers_are_no_inputs(tmp_path):
    name = 'a"b\\c\x1bé'
    inputs, weights = [value(name, [2]), value("w", [2])], [ox.tensor("w", np.ones(2, "f4"))]
    ox.write(tmp_path / "m.onnx", [node("Add", [name, "w"], "y")], inputs, [value("y", [2])], weights)
    assert "\x1b" not in run("package", tmp_path).stdout
    assert r'input [ { name: "a\"b\\c\033é" data_type: TYPE_FP32 dims: [ 2 ] } ]' in config_of(tmp_path / "m")


def test_options(tmp_path):
    (tmp_path / "classes").write_bytes(b"\xef\xbb\xbfcat\r\ndog\r\nfox")
    options = (
        "--name pets --max-batch-size 8 --instances 3 --kind gpu --warmup --shape x=n,4 --labels classes"
    )
    run("package", linear(tmp_path / "m.onnx", x=None), *options.split(), cwd=tmp_path)
    config = config_of(tmp_path / "pets")
    for words in ["size: 8", "count: 3 kind: KIND_GPU", '"labels.txt"', "dims: [ 4 ] zero_data: true"]:
        assert words in config
    assert members(tmp_path / "pets.zip")["labels.txt"] == b"cat\ndog\nfox\n"
    assert inspect(tmp_path / "pets/1/model.onnx")["inputs"][0]["shape"] == ["n", 4]


def test_versions_and_force(tmp_path):
    source, repository = linear(tmp_path / "m.onnx"), tmp_path / "out"
    package = ["package", source, "-o", repository]
    run(*package)
    run(*package, "--model-version", 2)
    assert list(members(repository / "m.zip")) == ["config.pbtxt", "1/", "1/model.onnx", "2/", "2/model.onnx"]
    assert_fails(*package, "--model-version", 2, says="--force", untouched=tmp_path)
    assert_fails(*package, "--model-version", 3, "--warmup", says="keeps the config", untouched=tmp_path)
    run(*package, "--model-version", 2, "--force")
    linear(source, x=[1, 4], y=[1, 3])
    assert_fails(*package, "--model-version", 3, says=["does not fit", "'x'"], untouched=tmp_path)
    run(*package, "--force")
    assert sorted(os.listdir(repository / "m")) == ["1", "config.pbtxt"]
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "out"]


def test_force_spares_what_is_no_packaged_model(tmp_path):
    source = linear(tmp_path / "m.onnx")
    run("package", source)
    inner = [tmp_path / "m/1/model.onnx", "-o", tmp_path]
    assert_fails("package", *inner, "--force", says="remove the model itself", untouched=tmp_path)
    (tmp_path / "m/config.pbtxt").rename(tmp_path / "m/notes.txt")
    assert_fails("package", source, "--force", says="no Triton model", untouched=tmp_path)


def test_dry_run_writes_nothing(tmp_path):
    assert (
        "would write"
        in run("package", linear(tmp_path / "m.onnx"), "-o", tmp_path / "out", "--dry-run").stdout
    )
    assert os.listdir(tmp_path) == ["m.onnx"]


def with_data(location, **keys):
    return lambda path: linear(path, weight=ox.external("w", [4, 3], location, **keys))


@pytest.mark.parametrize(
    ("make", "options", "says"),
    [
        (lambda path: path.write_bytes(b""), [], "empty"),
        (lambda path: path.write_text("just some text\n"), [], "not a valid onnx"),
        (lambda path: path.write_bytes(linear(path).read_bytes()[:50]), [], "truncated"),
        (lambda path: path.write_bytes(linear(path).read_bytes()[:-4]), [], "truncated"),
        (with_data("none.bin"), [], "'none.bin' is missing"),
        (with_data("../w.bin"), [], "outside"),
        (with_data("link.bin"), [], "outside"),
        (with_data("w.bin", offset=8), [], "truncated"),
        (with_data("w.bin", length=44), [], "need 48"),
        (with_data("w.bin", basepath="x"), [], "basepath"),
        (lambda path: linear(path, x=None), [], "--shape x=DIMS"),
        (lambda path: linear(path, x=[0, 4]), [], "dimension of 0"),
        (lambda path: ox.write(path, [], [value("x", [1], ox.COMPLEX64)], []), [], "complex64"),
        (lambda path: linear(path, x=[1, 4]), ["--max-batch-size", 4], "no dynamic first"),
        (linear, ["--shape", "z=1"], "no input or output 'z'"),
        (linear, ["--shape", "x=n,5"], "fixes dimension 1 at 4"),
        (linear, ["--labels", "none.txt"], "none.txt"),
    ],
)
def test_refusals(tmp_path, make, options, says):
    folder = tmp_path / "in"
    folder.mkdir()
    for place in (tmp_path, folder):
        (place / "w.bin").write_bytes(bytes(48))
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    make(folder / "m.onnx")
    assert_fails(
        "package", folder, "-o", tmp_path / "out", *options, says=["m.onnx", says], untouched=tmp_path
    )


def test_a_folder_with_no_models_and_wrong_usage(tmp_path):
    assert_fails("package", tmp_path, says=[tmp_path, "no ONNX models"])
    linear(tmp_path / "a.onnx")
    linear(tmp_path / "b.onnx")
    for option, text in [("--name", "one"), ("--name", "../up"), ("--shape", "x"), ("--kind", "tpu")]:
        assert_fails("package", tmp_path, option, text, says=option, status=2, untouched=tmp_path)


@pytest.mark.parametrize(
    ("equation", "batch"), [("ij,kj->ij", 0), ("ij,ij->ij", 64), ("i...,i...->i...", 64)]
)
def test_an_einsum_over_the_batch(tmp_path, equation, batch):
    attribute = ox.message((1, "equation"), (4, equation), (20, 3))
    einsum = node("Einsum", "xx", "y") + ox.message((5, attribute))
    run("package", ox.write(tmp_path / "m.onnx", [einsum], [value("x", ["n", 2])], [value("y", ["n", 2])]))
    assert f"max_batch_size: {batch} " in config_of(tmp_path / "m")
