"""The HTML report, in headless Chromium."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from support import onnx_file, run, safetensors_file
from support.synthetic import llama_gguf
from support.tiny_language import tiny_llama

HOSTILE = '</script><!--<img src=x onerror="window.hacked=true">&amp;{{data}}'


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is not installed"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(300_000)
        yield page


@pytest.fixture
def visit(tab):
    """Opens a page, which must raise no error and fetch nothing."""
    trouble = []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.is_navigation_request() or trouble.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield lambda path: tab.goto(path.as_uri()) and tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not trouble


def report_of(folder, a, b, status=1):
    files = [safetensors_file.write(folder / f"<i>{n}.safetensors", t) for n, t in (("a", a), ("b", b))]
    run("compare", *files, "--html", folder / "report.html", status=status)
    return folder / "report.html"


@pytest.fixture(scope="module")
def layered(tmp_path_factory):
    """Errors of 20 dB in up and 40 dB in down, 2 dB less in each further layer, on ever larger values."""
    a, b = {}, {}
    for layer in (0, 2, 10):
        for role, snr in (("up", 20), ("down", 40)):
            name = f"blk.{layer}.{role}.weight"
            a[name] = np.linspace(-1, 3, 4096, dtype="f4") * 10**layer
            b[name] = a[name] * (1 + 10 ** (-(snr + 2 * layer) / 20))
    return report_of(tmp_path_factory.mktemp("layered"), a, b)


def column(page, number=1):
    return page.locator(f"#tensors tr[data-row] td:nth-child({number})").all_inner_texts()


def test_there_is_no_total_without_the_tensors_that_cannot_be_decoded(visit, tmp_path):
    header = json.dumps(
        {
            "six": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
            "w": {"dtype": "U8", "shape": [1], "data_offsets": [3, 4]},
        }
    ).encode()
    files = [tmp_path / "a.safetensors", tmp_path / "b.safetensors"]
    for path, data in zip(files, (b"abcd", b"abde")):
        path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    run("compare", *files, "--html", tmp_path / "report.html", status=1)
    summary = " ".join(visit(tmp_path / "report.html").inner_text("#summary").lower().split())
    assert "overall snr unknown 1 tensor could not be decoded" in summary
    assert "tensors changed 2 of 2" in summary


def test_sorting(visit, layered):
    page = visit(layered)
    assert column(page, 2) == ["20.0", "24.0", "40.0", "40.0", "44.0", "60.0"]
    page.click("th:has-text('SNR')")
    assert column(page, 2) == ["60.0", "44.0", "40.0", "40.0", "24.0", "20.0"]
    page.click("th:has-text('Name')")
    assert column(page) == [f"blk.{i}.{role}.weight" for i in (0, 2, 10) for role in ("down", "up")]
    page.click("th:has-text('Max error')")
    assert column(page, 6) == ["3e8", "3e7", "18.9", "1.89", "0.3", "0.03"]
    assert page.inner_text("th[aria-sort=descending]") == "Max error"


def test_filtering(visit, layered):
    page = visit(layered)
    page.fill("#filter", "UP f32")
    assert column(page) == [f"blk.{i}.up.weight" for i in (0, 2, 10)]
    assert page.inner_text("#shown") == "3 of 6"
    page.fill("#filter", ".*(")
    assert column(page) == []


def test_the_charts_lead_to_a_tensor_and_its_histograms(visit, layered):
    page = visit(layered)
    assert page.locator("#heatmap .role.name").all_inner_texts() == ["down", "up"]
    assert page.locator("#heatmap .layer").all_inner_texts() == ["0", "2", "10"]
    assert page.locator("#scatter circle").count() == 6
    cells = page.locator("#heatmap .cell")
    colours = cells.evaluate_all("cells => cells.map(cell => cell.style.background)")
    assert len(set(colours)) == 5
    assert page.inner_text("#detail h2") == "blk.0.up.weight"
    assert page.locator("#detail .values text").all_text_contents() == ["−1", "0", "1", "2", "3"]
    assert page.locator("#detail .errors text").all_text_contents()[-1] == "0.3"
    # 4096 values spread evenly over [-1, 3] fill 64 bins of 1/16, and the 3 starts one more.
    assert page.get_attribute("#detail .values path", "d").count("M") == 65
    cells.nth(1).click()
    assert page.inner_text("#detail h2") == "blk.2.down.weight"
    assert "44.0 dB" in page.inner_text("#tooltip")
    page.press("#scroller", "ArrowDown")
    assert page.inner_text("#detail h2") == "blk.10.down.weight"


@pytest.mark.parametrize(
    ("names", "layers", "roles"),
    [
        (
            "bn1.weight layer1.0.conv1.weight layer1.1.conv1.weight layer2.0.conv2.weight",
            "1.0 1.1 2.0",
            "conv1 conv2",
        ),
        ("conv2d_9/kernel conv2d_10/kernel conv2d_10/bias", "9 10", "bias kernel"),
        ("fc1.weight fc2.weight", "1 2", "weight"),
    ],
)
def test_layers_and_roles_of_other_models(visit, tmp_path, names, layers, roles):
    tensors = dict.fromkeys(names.split(), np.ones(1))
    page = visit(report_of(tmp_path, tensors, tensors, status=0))
    assert page.locator("#heatmap .layer").all_inner_texts() == layers.split()
    assert page.locator("#heatmap .role.name").all_inner_texts() == roles.split()


def test_light_and_dark(visit, layered):
    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    for scheme in ("dark", "light"):
        page = visit(layered)
        page.emulate_media(color_scheme=scheme)
        page.reload()
        assert is_dark() == (scheme == "dark")
        page.click("#theme")
        assert is_dark() != (scheme == "dark")


def test_names_stay_text(visit, tmp_path):
    names = [HOSTILE, f"{HOSTILE}.1.{HOSTILE}", "__proto__"]
    a = {name: np.ones(4, "f4") for name in [*names, f"{HOSTILE} gone"]}
    path = report_of(tmp_path, a, {name: np.zeros(4, "f4") for name in names})
    assert tmp_path.name not in path.read_text()
    page = visit(path)
    page.hover("#heatmap .cell")
    assert column(page) == names
    for place in ("#detail h2", "#heatmap", "#unlayered", "#notes", "#tooltip"):
        assert HOSTILE in page.inner_text(place)
    assert page.inner_text("#exact") == "<i>a.safetensors"
    assert page.locator("img, i").count() == 0
    assert page.evaluate("window.hacked") is None


def test_odd_tensors_and_odd_reports(visit, tmp_path):
    a = {"nan": np.ones(2), "zero": np.zeros(2), "none": np.ones(0), "huge": np.array(1e300)}
    b = a | {"nan": np.array([1, np.nan]), "zero": np.ones(2), "huge": np.array(-1e300)}
    page = visit(report_of(tmp_path, a, b))
    assert "1 NaN after" in page.inner_text("#detail")
    for row in page.locator("tr[data-row]").all():
        row.click()
        assert "undefined" not in page.inner_text("main")
    assert "no value changed" in visit(report_of(tmp_path, a, a, status=0)).inner_text("#summary")
    assert "No tensors could be paired" in visit(report_of(tmp_path, a, {"x": np.ones(1)})).inner_text("main")


def test_50000_tensors_make_few_elements(visit, tmp_path):
    values = np.random.default_rng(0).standard_normal((50_000, 8)).astype("f4")
    a = {f"layers.{i // 500}.experts.{i % 500}.w": row for i, row in enumerate(values)}
    page = visit(report_of(tmp_path, a, {name: row.astype("f2") for name, row in a.items()}))
    assert page.inner_text("#shown") == "50,000"
    assert page.evaluate("document.querySelectorAll('*').length") < 5000
    page.click("th:has-text('Name')")
    page.evaluate("document.getElementById('scroller').scrollTop = 1e9")
    page.wait_for_selector("td:text-is('layers.99.experts.499.w')")
    page.fill("#filter", "s.7.experts.123")
    assert column(page) == ["layers.7.experts.123.w"]


def test_quantize_writes_the_page_that_compare_would(visit, tmp_path):
    models = llama_gguf(tmp_path / "f16.gguf"), tmp_path / "q4.gguf"
    run("quantize", *models, "Q4_K_M", "--html", tmp_path / "quantize.html")
    run("compare", *models, "--html", tmp_path / "compare.html", status=1)
    seen = []
    for name in ("quantize.html", "compare.html"):
        page = visit(tmp_path / name)
        page.fill("#filter", "F16")  # the exact tensors tie, and the two list them in different orders
        seen.append([page.inner_text("#tensors"), page.inner_html("#summary"), page.inner_html("#detail")])
    assert "F16 → Q4_K" in seen[0][0]
    assert seen[0] == seen[1]


def test_the_evaluation_plots_divergence_against_size(tmp_path, visit):
    original = tiny_llama(tmp_path / "original.gguf")
    names = {
        "Q4_0": "m-Q4_0.gguf",
        "Q5_0": "m-<img src=x onerror=window.hacked=true>.gguf",
        "Q8_0": "m-Q8_0.gguf",
    }
    for preset, name in names.items():
        run("quantize", original, tmp_path / name, preset, "--pure")
    candidates = [tmp_path / name for name in names.values()]
    run("evaluate", original, *candidates, original, "--tokens", 256, "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator("#models tbody td.name").all_inner_texts() == [
        original.name,
        *names.values(),
        original.name,
    ]
    places = [dot.bounding_box() for dot in page.locator("#divergence circle").all()]
    assert len(places) == 3  # a divergence of 0 has no place on the axis
    assert all(a["x"] < b["x"] and a["y"] < b["y"] for a, b in pairwise(places))
    assert "ggml" in page.locator("#facts").inner_text()
    assert page.evaluate("window.hacked") is None


def test_the_evaluation_of_a_graph_shows_where_the_error_enters(tmp_path, visit):
    def chain(name, *factors):
        names = ["x", "first", HOSTILE, "third", "y"]
        nodes = [onnx_file.node("Mul", [a, f"k{i}"], [b]) for i, (a, b) in enumerate(pairwise(names))]
        constants = [onnx_file.tensor(f"k{i}", np.float32(factor)) for i, factor in enumerate(factors)]
        ports = ([onnx_file.value(end, [1, 3])] for end in "xy")
        return onnx_file.write(tmp_path / name, nodes, *ports, constants)

    np.save(tmp_path / "x.npy", np.float32([[1, 2, 3]]))
    models = chain("a.onnx", 1, 1, 1, 1), chain("b.onnx", 1.001, 1.1, 1, 1), chain("c.onnx", 1, 1, np.nan, 1)
    run("evaluate", *models, "--input_data", tmp_path / "x.npy", "--html", tmp_path / "page.html", status=1)
    page = visit(tmp_path / "page.html")
    rounded, broken = page.locator(".nodes").all()
    assert rounded.locator("tbody td").all_inner_texts() == [
        *("1", HOSTILE, "Mul", "60.0 dB", "19.9 dB"),
        *("2", "first", "Mul", "exact", "60.0 dB"),
    ]
    assert broken.locator("tbody td").all_inner_texts() == ["1", "third", "Mul", "exact", "not finite"]
    assert "holds NaN" in broken.locator(".problem").inner_text()
    assert page.locator("#models td.missed").all_inner_texts() == ["not finite"]
    assert page.locator("#divergence circle").count() == 1
    assert page.evaluate("window.hacked") is None
