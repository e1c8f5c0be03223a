"""What we write, as LiteRT's schema, its interpreter and flatc read it."""

import inspect as reflection
import json
import re
import zipfile

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf

from support import litert, run
from support.circle_file import Graph
from support.edge_operators import Case
from support.litert import schema
from support.measure import measure
from support.program import command, run_tool

X = np.random.default_rng(0).normal(size=(1, 32)).astype("f")


def plain(value):
    """The schema's objects as lists and dicts, which can be compared."""
    if isinstance(value, list | np.ndarray):
        return [plain(item) for item in value]
    return {key: plain(item) for key, item in vars(value).items()} if hasattr(value, "__dict__") else value


def save(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def there_and_back(model):
    circle, back = model.with_name("there.circle"), model.with_name("back.tflite")
    run("convert", model, circle)
    run("convert", circle, back)
    return back


def filled(name):
    """A table of the schema in which no field has its default."""
    table, reader = getattr(schema, name + "T")(), getattr(schema, name)
    for number, (field, default) in enumerate(vars(table).items(), 2):
        source = reflection.getsource(getattr(reader, field[0].upper() + field[1:]))
        width = int((re.findall(r"(?:Int|Uint|Float)(\d+)Flags", source) or [8])[0])
        value = True if "BoolFlags" in source else number + (1 << width - 2) * ("Float" not in source)
        if "String(" in source:
            value = f"text {number}".encode()
        elif "Vector(" in source:
            value = [value] * 3
        setattr(table, field, not default if isinstance(default, bool) else value)
    return table


def test_every_option_of_every_operator(tmp_path):
    model = litert.read(Case("RELU", 0).graph.save(tmp_path / "m.tflite"))
    for union, field in (
        (schema.BuiltinOptions, "builtinOptions"),
        (schema.BuiltinOptions2, "builtinOptions2"),
    ):
        for name, code in vars(union).items():
            if isinstance(code, int) and code:
                op = schema.OperatorT()
                vars(op).update({field + "Type": code, field: filled(name), "customOptions": [1, 2, code]})
                model.subgraphs[0].operators.append(op)
    assert len(model.subgraphs[0].operators) > 140
    path = save(model, tmp_path / "m.tflite")
    assert plain(litert.read(there_and_back(path))) == plain(litert.read(path))


class Branches(tf.Module):
    """Two signatures that share their weights, a loop, a condition and strings."""

    def __init__(self):
        self.w = tf.constant(np.random.default_rng(1).normal(size=(32, 32)).astype("f") / 6)

    @tf.function(input_signature=[tf.TensorSpec((1, 32))], autograph=False)
    def once(self, x):
        return {"y": tf.cond(x[0, 0] > 0, lambda: x @ self.w, lambda: -x), "word": tf.constant(["é", "b"])}

    @tf.function(input_signature=[tf.TensorSpec((1, 32))], autograph=False)
    def looped(self, x):
        return {"y": tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y @ self.w)), (0, x))[1]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("saved"), Branches()
    tf.saved_model.save(module, str(folder), {"once": module.once, "looped": module.looped})
    return folder


def convert(saved, path, outside=False):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    converter._experimental_use_buffer_offset = outside
    path.write_bytes(converter.convert())
    return path


def answers(path):
    runner = litert.interpreter(path)
    return np.array([runner.get_signature_runner(key)(x=X)["y"] for key in ("once", "looped")])


def test_subgraphs_signatures_metadata_and_shared_buffers(saved, tmp_path):
    original = litert.read(convert(saved, tmp_path / "m.tflite"))
    weights = [t for graph in original.subgraphs for t in graph.tensors if list(t.shape) == [32, 32]]
    constants = [t for t in weights if original.buffers[t.buffer].data is not None]
    for tensor in constants:
        tensor.buffer = constants[0].buffer
    assert len(original.subgraphs) > 4 and original.metadata and len(constants) > 1
    model = save(original, tmp_path / "m.tflite")
    back = there_and_back(model)
    assert plain(litert.read(back)) == plain(litert.read(model))
    np.testing.assert_array_equal(answers(back), answers(model))


@pytest.mark.parametrize("outside", [False, True])
def test_weights_of_every_subgraph_and_the_attached_files(saved, tmp_path, outside):
    model, out = convert(saved, tmp_path / "m.tflite", outside), tmp_path / "out.tflite"
    with zipfile.ZipFile(model, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    np.testing.assert_array_equal(answers(there_and_back(model)), answers(model))
    run("quantize", model, out, "int8", "--weights-only")
    assert 0 < litert.relative_error(answers(out), answers(model)) < 0.02
    graphs = litert.read(out).subgraphs
    assert any(tensor.type == schema.TensorType.INT8 for graph in graphs[2:] for tensor in graph.tensors)
    assert zipfile.ZipFile(out).read("labels.txt") == b"cat\ndog\n"


def test_compare_decodes_tensorflows_weights(saved, tmp_path):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved), ["looped"])
    for name, optimizations in (("f.tflite", []), ("q.tflite", [tf.lite.Optimize.DEFAULT])):
        converter.optimizations = optimizations
        model = schema.ModelT.InitFromPackedBuf(converter.convert(), 0)
        for number, graph in enumerate(model.subgraphs):  # the converter's own names change with its options
            for tensor in graph.tensors:
                tensor.name = f"{number}{tensor.shape}"
        save(model, tmp_path / name)
    half_step = np.abs(Branches().w).max() / 254
    for atol, status in ((1.01 * half_step, 0), (0.5 * half_step, 1)):
        run(
            "compare",
            tmp_path / "f.tflite",
            tmp_path / "q.tflite",
            "--rtol",
            0,
            "--atol",
            atol,
            status=status,
        )


@pytest.mark.parametrize("words", [["uint8"], ["int16"], ["int4", "--weights-only"]])
def test_the_schema_reads_circle(tmp_path, words):
    """circle has the same tables. The weights that it finds there are those that went in."""
    graph, out = Case("FULLY_CONNECTED", 1).graph, tmp_path / "q.circle"
    run("quantize", graph.save(tmp_path / "m.circle"), out, *words, "--allow-mismatch")
    model = litert.read(out)
    (op,), tensors = model.subgraphs[0].operators, model.subgraphs[0].tensors
    weights = tensors[op.inputs[1]]
    assert weights.type == getattr(schema.TensorType, words[0].upper())
    stored = model.buffers[weights.buffer].data
    if words[0] == "int4":
        stored = (np.stack([stored << 4, stored], 1).view("int8") >> 4).ravel()[: np.prod(weights.shape)]
    else:
        stored = stored.view(words[0])
    scale, zero = weights.quantization.scale[:, None], weights.quantization.zeroPoint[:, None]
    wanted = graph.tensors[weights.name.decode()][2]
    assert np.all(np.abs((stored.reshape(weights.shape) - zero) * scale - wanted) <= 0.51 * scale)


def unused(first, end):
    return " ".join(f"unused{slot}: int (deprecated);" for slot in range(first, end))


# The few fields that a model needs, and at the end of each table some that no version of the format has yet.
FUTURE = f"""
table Novel {{ gain: double; words: [string]; inner: Novel; }}
union Options {{ Novel = 200 }}
table Code {{ short_code: byte; custom: string; version: int; code: int; {unused(4, 8)} later: string; }}
table Tensor {{ shape: [int]; type: byte; buffer: uint; name: string; {unused(4, 16)} later: [long]; }}
table Operator {{ code: uint; inputs: [int]; outputs: [int]; options: Options; {unused(5, 20)}
    later: Novel; }}
table Graph {{ tensors: [Tensor]; inputs: [int]; outputs: [int]; operators: [Operator]; {unused(4, 9)}
    later: long; }}
table Buffer {{ data: [ubyte]; }}
table Model {{ version: uint; codes: [Code]; graphs: [Graph]; text: string; buffers: [Buffer]; {unused(5, 14)}
    later: [Novel]; }}
root_type Model;
file_identifier "TFL3";
file_extension "tflite";
"""


def test_flatc_finds_fields_that_we_do_not_know(tmp_path):
    novel = {"gain": 2.5, "words": ["a", "bc"], "inner": {"gain": -1.0}}
    tensors = [{"shape": [4], "name": "x", "later": [2**40, 7]}, {"shape": [1], "buffer": 1, "name": "c"}]
    operator = {"inputs": [1], "outputs": [0], "options_type": "Novel", "options": novel, "later": novel}
    model = {
        "version": 3,
        "codes": [{"short_code": 127, "version": 2, "code": 900, "later": "new"}],
        "graphs": [{"tensors": tensors, "inputs": [], "outputs": [0], "operators": [operator], "later": -5}],
        "buffers": [{}, {"data": [0, 0, 128, 63]}],
        "later": [novel, {}],
    }
    (tmp_path / "future.fbs").write_text(FUTURE)
    (tmp_path / "m.json").write_text(json.dumps(model))
    run_tool(["flatc", "--binary", "future.fbs", "m.json"], cwd=tmp_path)
    back = there_and_back(tmp_path / "m.tflite")
    run_tool(["flatc", "--json", "--strict-json", "future.fbs", "--", back], cwd=tmp_path)
    assert json.loads((tmp_path / "back.json").read_text()) == model


@pytest.mark.thorough
def test_past_2_gb(tmp_path):
    """Nine layers share 256 MB of weights, of which the first stage gives each a copy."""
    graph, width = Graph(), 8192
    last, weights = graph.input("x", [1, width]), graph.constant("w", np.roll(np.eye(width, dtype="f"), 1, 0))
    for n in range(9):
        last = graph.add("FULLY_CONNECTED", [last, weights, None], {f"y{n}": [1, width]})
    model, big, back = graph.save(tmp_path / "m.circle"), tmp_path / "big.circle", tmp_path / "big.tflite"
    for words in (
        ["quantize", "--quantize_dequantize_weights", "float32", "uint8", "layer", model, big],
        ["convert", big, back],
    ):
        assert measure(command(*words, "--no-sync", "--threads", 2)).peak_mb < 256
    big.unlink()
    assert back.stat().st_size > 2**31
    x = np.arange(width, dtype="f")
    np.testing.assert_allclose(litert.predict(back, [x], xnnpack=False)[0], np.roll(x, 9), rtol=1e-5)
