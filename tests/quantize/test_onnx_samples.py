"""`quantize` on ONNX files with samples: the search for float nodes, error feedback, and what is said."""

import json
import re

import numpy as np
import onnxruntime
import pytest

from support import assert_fails, command, inspect, run
from support.measure import measure
from support.onnx_file import INT64, message, node, tensor, value, write

WIDTH = 64


def random(*shape, seed=0):
    return np.random.default_rng([*shape, seed]).standard_normal(shape, "f4")


def save(folder, nodes, weights, samples, shape=("n", WIDTH), **outputs):
    """The paths of a model from x to y, of its output and of its samples, as `quantize` takes them."""
    tensors = [
        tensor(name, np.asarray(array, getattr(array, "dtype", "f4"))) for name, array in weights.items()
    ]
    ports = [value("y", None), *(value(name, None, element) for name, element in outputs.items())]
    np.save(folder / "x.npy", samples)
    return write(folder / "m.onnx", nodes, [value("x", shape)], ports, tensors), folder / "out.onnx"


def quantize(paths, *words):
    """What --json says of the output."""
    samples = paths[0].parent / "x.npy"
    return json.loads(run("quantize", *paths, *words, "--input_data", samples, "--json").stdout)["outputs"][0]


def snr(paths, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    exact, got = (onnxruntime.InferenceSession(path, options).run(["y"], {"x": x})[0] for path in paths)
    return 10 * np.log10(np.square(exact).sum() / np.square(got - exact).sum())


def chain(folder, count=6, seed=0):
    """Products named h0, h1, ... and y."""
    names = ["x", *(f"h{i}" for i in range(count - 1)), "y"]
    nodes = [node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(count)]
    weights = {f"w{i}": np.linalg.qr(random(WIDTH, WIDTH, seed=i))[0] for i in range(count)}
    return save(folder, nodes, weights, random(16, 8, WIDTH, seed=seed))


def loud_and_quiet(count, seed=0):
    return random(count, 4, WIDTH, seed=seed) * np.array([1, 30, 300, 3000], "f4")[:, None]


def log_mel(folder, has_head):
    nodes = [
        node("Mul", "xx", ["power"]),
        node("MatMul", ["power", "filters"], ["mel"]),
        node("Clip", ["mel", "floor"], ["clipped"]),
        node("Log", ["clipped"], ["features" if has_head else "y"]),
        *([node("MatMul", ["features", "head"], "y")] * has_head),
    ]
    weights = {"filters": np.abs(random(WIDTH, WIDTH)) / 100, "floor": 1e-10}
    return save(
        folder, nodes, weights | ({"head": random(WIDTH, 300)} if has_head else {}), loud_and_quiet(16)
    )


@pytest.mark.parametrize("words", [["int8"], ["int8", "--dynamic"]], ids=" ".join)
@pytest.mark.parametrize("has_head", [False, True])
def test_a_sensitive_node_stays_float_by_default(tmp_path, words, has_head):
    paths = log_mel(tmp_path, has_head)
    written = quantize(paths, *words)
    assert written["float_nodes"] == ["mel"] and written["bytes"] < 0.5 * written["source_bytes"]
    assert snr(paths, loud_and_quiet(1, seed=1)[0]) > 25
    assert quantize(paths, *words, "--min-snr", "off")["float_nodes"] == []
    assert snr(paths, loud_and_quiet(1, seed=1)[0]) < 10


@pytest.mark.parametrize("kind", ["int8", "int4", "fp16"])
def test_min_snr_is_reached_with_no_node_to_spare(tmp_path, kind):
    paths, x = chain(tmp_path), random(16, 8, WIDTH).reshape(-1, WIDTH)
    goal = quantize(paths, kind)["snr_db"] + 2.2
    written = quantize(paths, kind, "--min-snr", goal)
    floats = written["float_nodes"]
    assert 2 <= len(floats) <= 4 and written["snr_db"] >= goal
    if kind != "fp16":  # which the engine, left alone, computes in float32
        assert snr(paths, x) == pytest.approx(written["snr_db"], abs=0.1)
    for spared in floats:
        others = "|".join(f"^{name}$" for name in floats if name != spared)
        assert quantize(paths, kind, "--exclude", others)["snr_db"] < goal


@pytest.mark.parametrize("kind", ["int8", "int4", "fp16"])
def test_samples_give_the_same_bytes_on_any_number_of_threads(tmp_path, kind):
    paths, written = chain(tmp_path, count=12), set()
    for threads in (1, 2, 8):
        quantize(paths, kind, "--threads", threads)
        written.add(paths[1].read_bytes())
    assert len(written) == 1


def test_the_summary_names_the_float_nodes(tmp_path):
    said = run("quantize", *log_mel(tmp_path, True), "int8", "--input_data", tmp_path / "x.npy").stdout
    assert "1 node stays float" in said and "\n    mel\n" in said and " dB" in said


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_a_figure_out_of_reach_fails(tmp_path, kind):
    words = [*chain(tmp_path, 3), kind, "--input_data", tmp_path / "x.npy", "--min-snr", 90]
    assert_fails("quantize", *words, says=["--min-snr 90", "the best that was found"], untouched=tmp_path)


def test_a_model_that_draws_noise_is_measured_on_the_same_noise(tmp_path):
    noise = [node("RandomNormalLike", "h", "a"), node("RandomNormalLike", "x", "b"), node("Sub", "ab", "r")]
    nodes = [node("MatMul", "xw", "h"), *noise, node("Mul", "hr", "y")]
    paths = save(tmp_path, nodes, {"w": random(WIDTH, WIDTH)}, random(4, 8, WIDTH))
    written = quantize(paths, "int8")
    assert (
        30 < written["snr_db"] < 50 and written["float_nodes"] == [] and b"seed" not in paths[1].read_bytes()
    )


def test_a_changed_label_is_no_damage(tmp_path):
    nodes = [node("MatMul", "xw", "y"), node("ArgMax", "y", ["label"], axis=1)]
    ties = random(WIDTH, 1) + random(WIDTH, 50) / 300
    written = quantize(save(tmp_path, nodes, {"w": ties}, random(8, 8, WIDTH), label=INT64), "int8")
    assert written["float_nodes"] == []


def voice(folder, depth):
    """`depth` products decide which rows there are, and one more what they hold."""
    names = ["x", *(f"h{i}" for i in range(depth - 1))]
    nodes = [
        *(node("MatMul", [names[i], "u"], [names[i + 1]]) for i in range(depth - 1)),
        node("MatMul", [names[-1], "v"], ["durations"]),
        node("Greater", ["durations", "zero"], ["is_voiced"]),
        node("Reshape", ["is_voiced", "flat"], ["rows"]),
        node("Compress", ["x", "rows"], ["voiced"], axis=0),
        node("MatMul", ["voiced", "w"], ["sound"]),
        node("Shape", ["sound"], ["size"]),
        node("Reshape", ["sound", "size"], "y"),
    ]
    tensors = {"v": random(WIDTH, 1), "w": random(WIDTH, 99), "zero": 0, "flat": np.array([-1])}
    return save(folder, nodes, tensors | {"u": np.linalg.qr(random(WIDTH, WIDTH))[0]}, random(4, 999, WIDTH))


@pytest.mark.parametrize("depth", [1, 30])
def test_what_decides_a_shape_stays_float_without_a_search(tmp_path, depth):
    paths = voice(tmp_path, depth)
    written = quantize(paths, "int8")
    assert written["float_nodes"] == [*(f"h{i}" for i in range(depth - 1)), "durations"]
    assert written["snr_db"] > 30
    said = run("quantize", *paths, "int8", "--input_data", tmp_path / "x.npy")
    assert "many times" not in said.stderr and ("and 10 more" in said.stdout) == (depth == 30)
    assert quantize(paths, "int8", "--min-snr=off")["float_nodes"] == []


def correlated(count, depth, seed=0):
    return random(count, 32, 8, seed=seed) @ random(8, depth) + random(count, 32, depth, seed=seed) / 4


@pytest.mark.parametrize("options", ["", "--asymmetric", "--block-size 16 --asymmetric", "--block-size 128"])
def test_int4_gains_from_error_feedback(tmp_path, options):
    nodes = [node("MatMul", ["x", "up"], "h"), node("Gemm", ["h", "down"], "y", transB=1)]
    weights = {"up": random(70, 210), "down": random(45, 210)}
    paths = save(tmp_path, nodes, weights, correlated(32, 70), ("n", 70))
    words, held_out = ["int4", "--float-inputs", *options.split()], correlated(4, 70, seed=1).reshape(-1, 70)
    run("quantize", *paths, *words)
    plain = snr(paths, held_out)
    assert all(item["output_error"] < item["error"] for item in quantize(paths, *words)["tensors"])
    assert snr(paths, held_out) > plain + 4


def test_little_memory_means_more_passes_for_the_same_model(tmp_path):
    paths = chain(tmp_path)
    quantize(paths, "int4")
    whole = paths[1].read_bytes()
    quantize(paths, "int4", "--memory", "100kB")
    assert paths[1].read_bytes() == whole
    words = [*paths, "int4", "--input_data", tmp_path / "x.npy", "--memory", "10kB"]
    assert_fails("quantize", *words, says=["too little", "'x'"], status=2, untouched=tmp_path)


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_memory_does_not_grow_with_the_samples(tmp_path, kind):
    peaks = []
    for count in (8, 256):  # 2 and 67 MB
        paths = save(
            tmp_path, [node("MatMul", "xw", "y")], {"w": random(WIDTH, 1)}, random(count, 1024, WIDTH)
        )
        peaks.append(measure(command("quantize", *paths, kind, "--input_data", tmp_path / "x.npy")).peak_mb)
    assert peaks[1] < peaks[0] + 10


def test_few_values_leave_room_for_larger_ones(tmp_path):
    nodes, samples = [node("MatMul", "xw", "y")], random(12, 1, 4)
    paths = save(tmp_path, nodes, {"w": random(4, 99)}, samples, ("n", 4))
    quantize(paths, "int8")
    assert snr(paths, np.full((1, 4), 1.3 * samples.max(), "f4")) > 25


def test_the_rule_for_ranges_is_that_of_tflite(tmp_path):
    samples = random(21, 8, WIDTH)
    samples[7] *= 50
    paths = save(tmp_path, [node("MatMul", "xw", "y")], {"w": random(WIDTH, WIDTH)}, samples)
    quantize(paths, "int8")
    assert snr(paths, samples[0]) < 15
    quantize(paths, "int8", "--min_percentile", 10, "--max_percentile", 90, "--min-snr", 0)
    assert snr(paths, samples[0]) > 30


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_compare_and_the_page_see_the_held_weights(tmp_path, kind):
    paths = chain(tmp_path, 2)
    written = quantize(paths, kind, "--html", tmp_path / "page.html")
    compared = json.loads(run("compare", *paths, "--json", status=1).stdout)
    assert not compared["only_in_a"]
    page = re.search(r'application/json">(.*?)</script>', (tmp_path / "page.html").read_text(), re.S)[1]
    rows = {row[1]: row for row in json.loads(page)["rows"]}
    for said in written["tensors"]:
        (found,) = (item for item in compared["tensors"] if item["name"] == said["name"])
        assert said["error"] == pytest.approx(10 ** (-found["snr_db"] / 20), rel=0.01)
        assert rows[said["name"]][8] == pytest.approx(found["snr_db"], abs=0.01)


def test_an_input_that_is_always_zero_has_no_range(tmp_path):
    nodes = [
        node("Sub", "xx", "z"),
        node("MatMul", "zv", "a"),
        node("MatMul", "xw", "b"),
        node("Add", "ab", "y"),
    ]
    paths = save(tmp_path, nodes, {"v": random(WIDTH, 9), "w": random(WIDTH, 9, seed=1)}, random(4, 8, WIDTH))
    notes = {item["name"]: item["note"] for item in quantize(paths, "int8")["tensors"]}
    assert notes["w"] is None and "all zero" in notes["v"]
    assert "v" in {item["name"] for item in inspect(paths[1])["tensors"]}


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("int8 --min-snr 20", "needs --input_data"),
        ("int8 --full-range", "static int8"),
        ("int4 --full-range --input_data x.npy", "static int8"),
        ("int8 --dynamic --weights-only", "--dynamic goes with"),
        ("int8 --memory 1GB --input_data x.npy", "goes with int4"),
        ("int8 --max_percentile 101 --input_data x.npy", "percentile"),
        ("int8 --min-snr nan --input_data x.npy", "--min-snr"),
    ],
)
def test_options_that_do_not_fit(tmp_path, words, says):
    paths = chain(tmp_path, 1)
    assert_fails("quantize", *paths, *words.split(), says=says, status=2, cwd=tmp_path, untouched=tmp_path)


@pytest.mark.parametrize("kind", ["int8", "int4"])
@pytest.mark.parametrize("spoilt", ["weight", "sample"])
def test_nan_is_named(tmp_path, kind, spoilt):
    arrays = {"weight": random(WIDTH, 9), "sample": random(4, 8, WIDTH)}
    arrays[spoilt][2, 3] = np.nan
    paths = save(tmp_path, [node("MatMul", "xw", "y")], {"w": arrays["weight"]}, arrays["sample"])
    says = ["NaN", "'w'" if spoilt == "weight" else "sample 2"]
    assert_fails("quantize", *paths, kind, "--input_data", tmp_path / "x.npy", says=says, untouched=tmp_path)


def test_without_the_engine_samples_are_refused(tmp_path):
    words = [*chain(tmp_path, 1), "int8", "--input_data", tmp_path / "x.npy"]
    assert_fails(
        "quantize", *words, says="install", env={"TENSORPRESS_ONNXRUNTIME": "none"}, untouched=tmp_path
    )


def test_a_small_saving_is_explained(tmp_path):
    nodes = [node("Conv", ["x", "kernel"], "h"), node("MatMul", "hw", "y")]
    weights = {"kernel": random(64, 64, 9), "w": random(8, 40)}
    paths = save(tmp_path, nodes, weights, random(4, 1, 64, 16), (1, 64, 16))
    said = run("quantize", *paths, "int8").stderr
    assert all(words in said for words in ("100% of the source", "'kernel'", "convolutions", "--input_data"))
    words = ["int8", "--input_data", tmp_path / "x.npy"]
    assert run("quantize", *paths, *words).stderr == ""
    assert "narrow --exclude" in run("quantize", *paths, *words, "--exclude", "kernel").stderr


def test_the_advice_for_a_convolution_in_a_branch_helps(tmp_path):
    def branch(name):
        body = message((1, node("Conv", ["x", "kernel"], [name])), (2, name), (12, value(name, None)))
        return message((5, message((1, name), (6, body), (20, 5))))

    nodes = [
        node("Equal", ["zero", "zero"], ["yes"]),
        node("If", ["yes"], "h") + branch("then_branch") + branch("else_branch"),
        node("MatMul", "hw", "y"),
    ]
    weights = {"kernel": random(64, 64, 9), "w": random(8, 40), "zero": 0.0}
    paths = save(tmp_path, nodes, weights, random(4, 1, 64, 16), (1, 64, 16))
    said = run("quantize", *paths, "int8", "--input_data", tmp_path / "x.npy").stderr
    assert "--weights-only" in said and "float32 export" not in said
    assert run("quantize", *paths, "int8", "--weights-only").stderr == ""


def test_a_lone_array_of_another_name_is_taken_with_a_note(tmp_path):
    paths = chain(tmp_path, 1)
    for name in "x", "arr_0", "image":
        np.savez(tmp_path / "s.npz", **{name: random(4, WIDTH)})
        said = run("quantize", *paths, "int8", "--input_data", tmp_path / "s.npz").stderr
        assert ("no array is called 'x', so its only one, 'image'" in said) == (name == "image")


def test_a_small_saving_may_lie_outside_the_weights(tmp_path):
    tensors = [tensor("w", random(4, 40)), tensor("ids", np.arange(9999))]
    outputs = [value("y", None), value("ids", None, INT64)]
    model = write(tmp_path / "m.onnx", [node("MatMul", "xw", "y")], [value("x", ["n", 4])], outputs, tensors)
    assert "other than float weights" in run("quantize", model, "int8").stderr
