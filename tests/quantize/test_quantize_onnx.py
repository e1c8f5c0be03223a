"""`quantize` on ONNX files, as far as it shows without running them."""

import json

import numpy as np
import pytest

from support import assert_fails, inspect, run
from support.onnx_file import INT64, external, linear, node, tensor, value, write

MODES = [["int8"], ["int8", "--weights-only"], ["int4"], ["int4", "--asymmetric"], ["fp16"]]
ERRORS = [0.01, 0.01, 0.1, 0.1, 0.001]
each_mode = pytest.mark.parametrize("mode", MODES, ids=" ".join)


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f4")


def network(path, **changed):
    """A table, a MatMul and a Gemm with a transposed square weight. No size is a multiple of 16."""
    weights = {"table": random(50, 70), "up": random(70, 90), "down": random(90, 90), "bias": random(90)}
    nodes = [
        node("Gather", ["table", "ids"], ["x"]),
        node("MatMul", ["x", "up"], ["hidden"]),
        node("Gemm", ["hidden", "down", "bias"], ["y"], transB=1),
    ]
    tensors = [tensor(name, array) for name, array in {**weights, **changed}.items()]
    return write(path, nodes, [value("ids", ["n"], INT64)], [value("y", ["n", 90])], tensors)


@pytest.fixture
def model(tmp_path):
    return network(tmp_path / "m.onnx")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def types(path):
    return {item["name"]: item["type"] for item in inspect(path)["tensors"]}


def errors(exact, approximate):
    """The relative error of each weight that changed, by `compare`, which must pair them all."""
    found = json.loads(run("compare", exact, approximate, "--json", status=1).stdout)
    assert not found["only_in_a"] and not found["only_in_b"]
    return {item["name"]: 10 ** (-item["snr_db"] / 20) for item in found["tensors"] if not item["equal"]}


@pytest.mark.parametrize(("mode", "bound"), list(zip(MODES, ERRORS)))
def test_compare_pairs_the_weights(model, out, mode, bound):
    run("quantize", model, out, *mode)
    found = errors(model, out)
    assert all(bound / 10 < found[name] < bound for name in ("up", "down"))
    assert 0 < found["table"] < 0.01


@pytest.mark.parametrize(("mode", "bound"), list(zip(MODES[:4], ERRORS)))
def test_weights_wider_than_a_panel(tmp_path, out, mode, bound):
    nodes = [node("MatMul", "xa", "y"), node("Gemm", "xb", "z", transB=1)]
    weights = [tensor("a", random(70, 8203)), tensor("b", random(8203, 70))]
    outputs = [value(name, [1, 8203]) for name in "yz"]
    model = write(tmp_path / "m.onnx", nodes, [value("x", [1, 70])], outputs, weights)
    run("quantize", model, out, *mode)
    assert max(errors(model, out).values()) < bound


@each_mode
def test_the_bytes_depend_on_neither_threads_nor_kernels(model, out, mode):
    written = set()
    for threads, level in enumerate(["c", "avx2", "avx512"], 1):
        run("quantize", model, out, *mode, "--threads", threads, "--no-sync", env={"TENSORPRESS_CPU": level})
        written.add(out.read_bytes())
    assert len(written) == 1


def test_the_summary_and_the_page_say_what_stayed_float(model, out, tmp_path):
    page = tmp_path / "page.html"
    said = run("quantize", model, out, "int4", "--exclude", "^down$", "--html", page).stdout
    assert "int4, " in said and "U4" in said and "largest errors" in said
    assert "down: stays float: excluded" in said and "bias: stays float: it is a vector" in said
    assert '"Stayed float","down","excluded"' in "".join(page.read_text().split("\n"))


@pytest.mark.parametrize(
    ("patterns", "left"),
    [
        (["--exclude", "^up"], {"up"}),
        (["--exclude", "hidden", "--exclude", "table"], {"up", "table"}),  # a node without a name
        (["--include", "down|up", "--exclude", "^up"], {"up", "table"}),
    ],
)
@pytest.mark.parametrize("kind", ["int8", "fp16"])
def test_patterns(model, out, kind, patterns, left):
    run("quantize", model, out, kind, *patterns)
    assert {name for name, kept in types(out).items() if kept == "F32"} & {"table", "up", "down"} == left


def test_outputs_are_named_after_the_model(tmp_path):
    model = network(tmp_path / "größe 1.ONNX")
    run("quantize", model, "INT8", 2)
    run("quantize", model, f"{tmp_path}/small/", "f16")
    assert (tmp_path / "größe 1-int8.onnx").exists() and (tmp_path / "small" / "größe 1-fp16.onnx").exists()


def test_the_bytes_tell_the_format(tmp_path):
    run("quantize", network(tmp_path / "a" / "weights.bin"), "int4")
    run("quantize", network(tmp_path / "b" / "model.onnx").parent, "fp16")
    assert (tmp_path / "a" / "weights-int4.onnx").exists() and (tmp_path / "b" / "model-fp16.onnx").exists()


def test_a_dry_run_lists_the_plan(model, out):
    said = run("quantize", model, out, "int4", "--dry-run").stdout
    assert "[70, 90]" in said and "nothing written" in said and not out.exists()


@pytest.fixture
def split_model(tmp_path):
    (tmp_path / "weights").write_bytes(random(64, 300).tobytes())
    return linear(tmp_path / "split.onnx", ("n", 64), ("n", 300), external("w", (64, 300), "weights"))


@each_mode
def test_external_data_stays_external(split_model, out, mode):
    run("quantize", split_model, out, *mode)
    assert out.stat().st_size < 2000 < out.with_suffix(".onnx.data").stat().st_size
    assert errors(split_model, out)["w"] < 0.1


@each_mode
@pytest.mark.parametrize("name", ["table", "up", "down"])
def test_nan_is_refused(tmp_path, out, mode, name):
    weight = {"table": random(50, 70), "up": random(70, 90), "down": random(90, 90)}[name]
    weight[-1, -1] = np.nan
    model = network(tmp_path / "m.onnx", **{name: weight})
    assert_fails("quantize", model, out, *mode, says=[model, f"'{name}'", "NaN"], untouched=tmp_path)


def test_only_fp16_can_hold_infinity(tmp_path, out):
    weight = random(70, 90)
    weight[3, 3] = -np.inf
    model = network(tmp_path / "m.onnx", up=weight)
    assert_fails("quantize", model, out, "int8", says=["'up'", "infinite"], untouched=tmp_path)
    run("quantize", model, out, "fp16")
    assert types(out)["up"] == "F16"


@each_mode
def test_quantizing_twice_is_refused(model, out, tmp_path, mode):
    run("quantize", model, out, *mode)
    says = "already float16" if mode == ["fp16"] else "already quantized"
    assert_fails("quantize", out, tmp_path / "again.onnx", *mode, says=says, untouched=tmp_path)


@pytest.mark.parametrize("kind", ["int8", "int4", "fp16"])
def test_a_model_without_weights_is_refused(tmp_path, out, kind):
    model = write(tmp_path / "m.onnx", [node("Relu", "x", "y")], [value("x", [4])], [value("y", [4])])
    assert_fails("quantize", model, out, kind, says=[model, "nothing to quantize"], untouched=tmp_path)


def test_convolutions_point_to_weights_only(tmp_path, out):
    ports = [value("x", [1, 3, 8, 8])], [value("y", [1, 4, 6, 6])]
    model = write(tmp_path / "m.onnx", [node("Conv", "xw", "y")], *ports, [tensor("w", random(4, 3, 3, 3))])
    assert_fails("quantize", model, out, "int8", says=["nothing", "--weights-only"], untouched=tmp_path)


@pytest.mark.parametrize(
    ("nodes", "says"),
    [
        ([node("MatMul", "zw", "y")], "nothing defines its input 'z'"),
        ([node("MatMul", "xw", "y")] * 2, "defines 'y' twice"),
    ],
)
def test_a_damaged_graph_is_refused(tmp_path, out, nodes, says):
    ports = [value("x", [1, 4])], [value("y", [1, 3])]
    model = write(tmp_path / "m.onnx", nodes, *ports, [tensor("w", random(4, 3))])
    assert_fails("quantize", model, out, "int8", says=[model, says], untouched=tmp_path)


@pytest.mark.parametrize(
    ("words", "says", "status"),
    [
        *[(["int4", "--block-size", n], "16, 32, 64, 128 or 256", 2) for n in (8, 48, 512)],
        (["int8", "--block-size", 32], "goes with int4", 2),
        (["int4", "--weights-only"], "goes with int8", 2),
        (["Q4_K_M"], "int8, int4 or fp16", 2),
        ([], "expected int8, int4 or fp16", 2),
        (["int8", "--imatrix", "x"], "--imatrix does not go", 2),
        (["int8", "--exclude", "("], "(", 2),
        (["int8", "--exclude", "nowhere"], "--exclude 'nowhere' matches no", 1),
        (["fp16", "--include", "up", "--include", "nowhere"], "--include 'nowhere' matches no", 1),
        (["int8", "--exclude", "."], "nothing to quantize", 1),
    ],
)
def test_wrong_requests(model, out, tmp_path, words, says, status):
    assert_fails("quantize", model, out, *words, says=says, status=status, untouched=tmp_path)


def test_wrong_outputs(model, tmp_path):
    assert_fails(
        "quantize",
        model,
        tmp_path / "m.gguf",
        "int8",
        says="the output is an ONNX model, not gguf",
        status=2,
        untouched=tmp_path,
    )
    assert_fails("quantize", model, model, "int8", says="input", status=None, untouched=tmp_path)


@each_mode
def test_package_writes_what_quantize_does(model, out, tmp_path, mode):
    run("quantize", model, out, *mode)
    said = run("package", model, "-o", tmp_path / "repository", "--quantize", *mode, "--no-sync").stdout
    run("package", "--check", tmp_path / "repository")
    folder = tmp_path / "repository" / "m"
    assert f"weights to {mode[0]}" in said and (folder / "1" / "model.onnx").read_bytes() == out.read_bytes()
    # With one range for all activations, a request would change the answer to its neighbour.
    assert ("dynamic_batching" in (folder / "config.pbtxt").read_text()) == (mode != ["int8"])


def test_package_with_external_data(split_model, tmp_path):
    run("package", split_model, "--quantize", "int4", "--no-sync")
    version = tmp_path / "split" / "1"
    assert sorted(path.name for path in version.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert errors(split_model, version / "model.onnx")["w"] < 0.1


def test_package_refusals(model, tmp_path):
    assert_fails(
        "package", model, "--quantize", "int3", says="int8, int4 or fp16", status=2, untouched=tmp_path
    )
    assert_fails(
        "package", model, "--weights-only", says="goes with --quantize", status=2, untouched=tmp_path
    )
    network(model, up=np.full((70, 90), np.nan, "f4"))
    assert_fails("package", model, "-o", tmp_path / "r", "--quantize", "int8", says="NaN", untouched=tmp_path)


@pytest.mark.parametrize("size", [7e4, -1e6, 1e12])
def test_fp16_keeps_a_weight_that_is_too_large(tmp_path, out, size):
    weight = random(70, 90)
    weight[3, 3:5] = -np.inf, size
    said = run("quantize", network(tmp_path / "m.onnx", up=weight), out, "fp16")
    assert "up: stays float: float16 cannot hold its values" in said.stdout and not said.stderr
    assert types(out) == {"table": "F16", "up": "F32", "down": "F16", "bias": "F16"}


@pytest.mark.parametrize(
    ("operator", "factor", "kind"),
    [("Div", 1e5, "F32"), ("Mul", 1e-9, "F32"), ("Mul", -1e30, "F32"), ("Div", 8, "F16")],
)
def test_fp16_keeps_a_factor_that_it_cannot_hold(tmp_path, out, operator, factor, kind):
    nodes = [node("MatMul", "xw", "h"), node(operator, "hc", "y")]
    constants = [tensor("c", np.array(factor, "f4")), tensor("w", random(4, 8))]
    model = write(tmp_path / "m.onnx", nodes, [value("x", [1, 4])], [value("y", [1, 8])], constants)
    run("quantize", model, out, "fp16")
    assert types(out) == {"c": kind, "w": "F16"}
