"""verify, with numpy.isclose as the judge and h5py as the writer."""

import json
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

from support import assert_fails, external_data, run

WEIGHTS_ONLY = "weights_only_quantization"


class Case:
    """A dump and a folder of golden values, each given as {tensor: {key: values}}."""

    def __init__(self, folder):
        self.dump, self.golden = folder / "dump.h5", folder / "golden"
        self.golden.mkdir()

    def write(self, dump, golden, **storage):
        with h5py.File(self.dump, "w") as file:
            for name, datasets in dump.items():
                group = file.create_group(name)
                for key, values in datasets.items():
                    group.create_dataset(key, data=values, **storage)
        for name, keys in golden.items():
            text = keys if isinstance(keys, str) else json.dumps(keys)
            (self.golden / f"{name}.json").write_text(text, encoding="utf-8")
        return self

    def arguments(self, mode="quantization"):
        return ["verify", "--input_h5", self.dump, "--expect_dir", self.golden, "--mode", mode]

    def verify(self, *options, mode="quantization", status=0):
        return run(*self.arguments(mode), *options, status=status)

    def assert_doubtful(self, says, mode="quantization"):
        lenient = self.verify(mode=mode)
        assert "warning" in lenient.stderr
        assert says in lenient.stderr
        strict = self.verify("--strict", mode=mode, status=1)
        assert says in strict.stdout + strict.stderr


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path)


def around(value, steps=2):
    """`value` and its nearest doubles."""
    below, above = [value], [value]
    for _ in range(steps):
        below.append(np.nextafter(below[-1], -np.inf))
        above.append(np.nextafter(above[-1], np.inf))
    return [float(x) for x in below + above[1:]]


@pytest.mark.parametrize(
    ("mode", "key", "dtype", "rtol", "atol"),
    [
        ("fake_quantization", "weights", "f4", 1e-5, 1e-5),
        ("record_minmax", "min", "f4", 1e-5, 1e-5),
        ("record_minmax", "max", ">f4", 1e-5, 1e-5),
        ("quantization", "scale", "f4", 1e-5, 1e-5),
        ("quantization", "zero_point", "i8", 0, 1),
        ("quantization", "weights", "u1", 0, 1),
        ("quantization", "weights", "i2", 0, 1),
        ("quantization", "weights", "i4", 0, 1),
        ("quantization", "weights", "i8", 0, 5),
        ("quantization", "weights", ">i8", 0, 1),
    ],
)
def test_verdicts_at_the_edge_of_each_tolerance_are_numpy_s(case, mode, key, dtype, rtol, atol):
    is_float = np.dtype(dtype).kind == "f"
    pairs = []
    for got in np.array([0, 0.3, 1000.7] if is_float else [0, 100], dtype).tolist():
        edges = [(got + atol) / (1 - rtol), (got - atol) / (1 + rtol if got > atol else 1 - rtol)]
        pairs += [(got, want) for edge in edges for want in [*around(edge), edge * 0.99999, edge * 1.00001]]
        pairs += [(got, want) for want in (got, np.nan, np.inf)]
    if is_float:
        pairs += [(np.nan, np.nan), (np.nan, 1), (np.inf, np.inf), (-np.inf, np.inf), (np.inf, 1)]
    elif dtype.endswith("i8"):
        pairs += [(-(2**50), step - 2**50) for step in (-6, -5, -2, -1, 1, 2, 5, 6)]
    others = {"min": [0.0], "max": [0.0]} if mode == "record_minmax" else {}
    case.write(
        {f"t{i}": others | {key: np.array([got], dtype)} for i, (got, _) in enumerate(pairs)},
        {f"t{i}": others | {key: [want]} for i, (_, want) in enumerate(pairs)},
    )
    close = np.isclose(*np.array(pairs, "f8").T, rtol=rtol, atol=atol)
    assert 8 < close.sum() < len(pairs) - 8
    lines = case.verify(mode=mode, status=(~close).sum()).stdout.splitlines()
    failed = {line.split(" of ")[1].split()[0] for line in lines if "not match" in line}
    assert failed == {f"t{i}" for i in np.flatnonzero(~close)}


def test_tensors_go_in_bytewise_order_and_others_are_skipped(case):
    ones = {name: {"scale": [1.0]} for name in ["a2", "é", "a10", "B"]}
    result = case.write(ones | {"unchecked": {}}, ones).verify()
    assert (result.stdout, result.stderr) == ("Compare B\nCompare a10\nCompare a2\nCompare é\n", "")


def test_a_mismatch_shows_the_count_the_worst_place_both_values_and_the_tolerance(case):
    dump = {"ker": {"weights": np.array([[1, 2, 3], [4, 5, 6]], "u1"), "zero_point": [9]}}
    case.write(dump, {"ker": {"zero_point": 0, "weights": [[1, 4, 3], [4, 5, 60.0]], "min": "ignored"}})
    _, first, second = case.verify(status=2).stdout.splitlines()
    assert first.startswith("Quantized zero_point of ker (9) do not match with expected value (0")
    assert second.startswith("Quantized weights of ker (6) do not match with expected value (60")
    for words in ("2 of 6 values", "index [1, 2]", "tolerance is 1."):
        assert words in second


@pytest.mark.parametrize("count", [125, 126, 256])
def test_the_status_stops_at_125(case, count):
    names = [f"t{i}" for i in range(count)]
    case.write({name: {"scale": [1.0]} for name in names}, {name: {"scale": 2} for name in names})
    assert case.verify(status=125).stdout.count("not match") == count


@pytest.mark.parametrize(
    "golden", [{}, {"t": {}}, {"t": {"scales": 1}}, {"t": {"scale": []}}, {"other": {"scale": 1}}]
)
def test_comparing_nothing_fails(case, golden):
    assert "error" in case.write({"t": {"scale": [1.0]}}, golden).verify(status=1).stderr


def test_a_golden_file_of_no_tensor_is_doubtful(case):
    case.write({"t": {"scale": [1.0]}}, {"t": {"scale": 1}, "stale": {"scale": 1}, "": {"scale": 1}})
    case.assert_doubtful("stale.json: names no tensor")


@pytest.mark.parametrize(("shape", "golden"), [((2, 3), [[1], [1]]), ((1,), [1, 1, 1]), ((2,), [[1, 1]])])
def test_a_match_by_broadcasting_is_doubtful(case, shape, golden):
    case.write({"t": {"scale": np.ones(shape, "f4")}}, {"t": {"scale": golden}})
    case.assert_doubtful("only by broadcasting")


@pytest.mark.parametrize(("shape", "golden"), [((2, 3), 1), ((), [1]), ((), 1)])
def test_a_bare_number_fits_any_shape_and_a_list_of_one_fits_a_scalar(case, shape, golden):
    case.write({"t": {"weights": np.ones(shape, "i1")}}, {"t": {"weights": golden}})
    assert not case.verify("--strict").stderr


def test_broadcast_values_are_still_checked(case):
    case.write({"t": {"weights": np.array([[0, 10, 20]], "u1")}}, {"t": {"weights": [[10], [20]]}})
    assert "4 of 6 values" in case.verify(status=1).stdout


def test_weights_only_mode_checks_every_tensor(case):
    dump = {name: {"weights": np.array([5], "i1")} for name in ("ker", "other")}
    case.write(dump, {"ker": {"weights": [6]}, "other": {"weights": [7]}})
    assert "Quantized weights of other (5)" in case.verify(mode=WEIGHTS_ONLY, status=1).stdout
    case.write(dump, {"ker": {"weights": [7]}}).verify(mode=WEIGHTS_ONLY, status=2)


@pytest.mark.parametrize(
    ("option", "dump", "golden"),
    [
        ("--strict", {"weights": np.ones(1, "f4")}, {"weights": [1]}),
        ("--strict", {"scale": [1.0], "quantized_dimension": 0}, {"scale": 1, "quantized_dimension": 3}),
        ("--relative", {"scale": [0.0]}, {"scale": 3.7e-8}),
    ],
)
def test_what_only_an_option_checks(case, option, dump, golden):
    case.write({"t": dump}, {"t": golden}).verify()
    case.verify(option, status=1)


def test_any_storage_and_any_spelling(case):
    values = np.arange(6000).reshape(20, 300).astype(">i2")
    golden = "\ufeff" + json.dumps({"weights": values.tolist()}, indent=1).replace("\n", "\r\n")
    case.write({"a b": {"weights": values}}, {"a b": golden}, chunks=(7, 64), compression="gzip")
    result = run("verify", "--in", case.dump, f"--expect={case.golden}", "--m", "quantization", "--strict")
    assert result.stdout == "Compare a b\n"


@pytest.mark.parametrize(
    ("golden", "says"),
    [
        ('{"min": [1, 2], "max": [1,', "a.json"),
        ("", "a.json"),
        ("[1]", "expected a JSON object"),
        ({"min": [[1, 2], [3]], "max": 1}, "ragged"),
        ({"min": [1, [2]], "max": 1}, "ragged"),
        ({"min": "1", "max": 1}, "expected a number"),
        ({"min": 1}, "the key 'max' is missing"),
        ({"min": [1, 1, 1], "max": 1}, "the shape is [2]"),
    ],
)
def test_a_bad_golden_file_is_one_failure_and_the_run_goes_on(case, golden, says):
    ranges = {"min": np.ones(2), "max": np.ones(2)}
    case.write({"a": ranges, "b": ranges}, {"a": golden, "b": {"min": 1, "max": 1}})
    result = case.verify(mode="record_minmax", status=1)
    assert result.stdout == "Compare a\nCompare b\n"
    assert len(result.stderr.splitlines()) == 1
    assert says in result.stderr


def test_a_missing_dataset(case):
    assert "'t/scale' is missing" in case.write({"t": {}}, {"t": {"scale": 1}}).verify(status=1).stderr


def test_what_keeps_the_run_from_starting(case):
    case.write({"t": {"scale": [1.0]}}, {"t": {"scale": 1}})
    assert_fails(*case.arguments("quantisation"), says=["Unsupported mode", "quantization"])
    assert_fails(*case.arguments()[:-2], says="--mode", status=2)
    assert_fails(*case.arguments(), "--expect_dir", case.golden / "absent", says="absent")
    whole = case.dump.read_bytes()
    for data, says in [(whole[:900], "truncated"), (b"just text", "not an HDF5 file"), (b"", "empty")]:
        case.dump.write_bytes(data)
        assert len(assert_fails(*case.arguments(), says=[case.dump, says]).splitlines()) == 1


def test_junit(case, tmp_path):
    hostile, path = '<a b="c">&\x01', tmp_path / "results.xml"
    dump = {name: {"scale": [1.0]} for name in (hostile, "good")}
    case.write(dump, {hostile: {"scale": 2}, "good": {"scale": 1}}).verify("--junit", path, status=1)
    suite = ElementTree.parse(path).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [test.get("name") for test in suite] == ['<a b="c">&\ufffd', "good"]
    assert "do not match" in suite[0].find("failure").get("message")
    assert suite[1].find("failure") is None

    assert "input" in case.verify("--junit", case.dump, status=1).stderr
    assert h5py.is_hdf5(case.dump)
    case.dump.write_text("no dump")
    case.verify("--junit", path, status=1)
    assert "not an HDF5 file" in ElementTree.parse(path).find(".//failure").text


def test_the_published_golden_values_pass_and_notice_a_change(case):
    modes = {name: name for name in ("fake_quantization", "record_minmax", "quantization")}
    modes["wo_quantization"] = WEIGHTS_ONLY
    folders = [path for path in external_data("one-golden").glob("*/*/*/*") if path.name in modes]
    assert len(folders) == 19
    for case.golden in folders:
        types = {"weights": "f4" if case.golden.name == "fake_quantization" else "i8", "zero_point": "i8"}
        dump = {
            path.stem: {
                key: np.array(values, types.get(key, "f4"), ndmin=1)
                for key, values in json.loads(path.read_text()).items()
            }
            for path in case.golden.glob("*.json")
        }
        result = case.write(dump, {}).verify("--strict", mode=modes[case.golden.name])
        assert result.stdout.splitlines() == [f"Compare {name}" for name in sorted(dump)]
        moved = {name: {key: values + 6 for key, values in keys.items()} for name, keys in dump.items()}
        result = case.write(moved, {}).verify(mode=modes[case.golden.name], status=None)
        assert result.returncode >= len(dump)
