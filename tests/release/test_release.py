"""`release` on tiny models: what the folder holds, and what a second run does to it."""

import hashlib
import json
import shutil
import signal
import subprocess
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from support import PROGRAM, assert_fails, command, contents, gguf_file, run, safetensors_file, tree_state
from support.chat_folder import write_chat_model
from support.hf_folder import write_json
from support.lora import write_adapter
from support.program import run_tool
from support.tiny_language import CHUNK, arrays_of, as_embedder, result_of, tiny_llama, write_text

DOCUMENTS = {"README.md", "Modelfile", "SHA256SUMS", "kl-divergence.svg", "release.json"}
WORK = ".tensorpress-release"


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    model = write_chat_model(folder / "My Model (v2)")
    (model / "LICENSE").write_text("The terms.\n")
    (model / "notes.txt").write_text("private\n")
    write_json(model / "generation_config.json", {"temperature": 0.6, "top_k": 20})
    write_text(folder / "wiki.txt")
    write_text(folder / "news.txt", seed=1)
    write_text(folder / "book.txt", 2000 * CHUNK, seed=2)
    return folder


def job(top, out, *flags, model="My Model (v2)", types="Q4_0,Q8_0"):
    texts = "--text", top / "wiki.txt", "--only-text", "--evaluation-text", top / "news.txt"
    settings = *texts, "--tokens", 2 * CHUNK, "--threads", 1, "--no-sync"
    return "release", top / model, out, *(["--types", types] if types else []), *settings, *flags


def steps(*arguments):
    lines = run(*arguments).stderr.splitlines()
    return [line.split(": ", 3)[3].split(" /")[0] for line in lines if ": step " in line]


def start(top, out, until, *flags):
    """The running job, once it has announced this step."""
    running = subprocess.Popen(command(*job(top, out, *flags)), stderr=subprocess.PIPE, text=True)
    next(line for line in running.stderr if until in line)
    return running


def start_long_evaluation(top, out):
    return start(top, out, "evaluating", "--evaluation-text", top / "book.txt", "--evaluation-tokens", 256000)


def record(folder):
    return json.loads((folder / "release.json").read_text())


def models(folder):
    return {name: state for name, state in tree_state(folder).items() if name.endswith(".gguf")}


@pytest.fixture(scope="module")
def first(top):
    result = run(*job(top, top / "first", "--json", types=None))
    return top / "first", json.loads(result.stdout), result.stderr


@pytest.fixture(scope="module")
def pair(top):
    run(*job(top, top / "pair"))
    return top / "pair"


@pytest.fixture
def folder(pair, tmp_path):
    return shutil.copytree(pair, tmp_path / "release")


def test_the_folder_holds_a_ladder_and_nothing_else(first, top):
    folder, result, notes = first
    ladder = {f"My-Model-v2-{kind}.gguf" for kind in ("IQ4_XS", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0")}
    assert set(tree_state(folder)) == ladder | DOCUMENTS | {"My-Model-v2-imatrix.gguf", "LICENSE"}
    for file in result["files"]:
        assert file["sha256"] == hashlib.sha256((folder / file["name"]).read_bytes()).hexdigest()
    assert run_tool(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=folder).stdout.count("OK") == 6
    assert not [name for name, data in contents(folder).items() if str(top).encode() in data]
    assert notes.index("of disk") < notes.index("step 1 of 8") and notes.count("calibrating on") == 1
    assert "warning" not in notes


def test_the_files_and_figures_are_those_of_the_single_jobs(first, top, tmp_path):
    folder, result, _ = first
    model, statistics = top / "My Model (v2)", tmp_path / "statistics.gguf"
    result_of(
        "calibrate", model, statistics, "--text", top / "wiki.txt", "--only-text", "--tokens", 2 * CHUNK
    )
    run("quantize", model, tmp_path / "q.gguf", "Q4_K_M", "--imatrix", statistics)
    assert (tmp_path / "q.gguf").read_bytes() == (folder / "My-Model-v2-Q4_K_M.gguf").read_bytes()

    diagonal, whole = arrays_of(folder / "My-Model-v2-imatrix.gguf"), arrays_of(statistics)
    assert (
        diagonal.keys() == {name for name in whole if name.endswith((".in_sum2", ".counts"))} < whole.keys()
    )
    assert all(np.array_equal(diagonal[name], whole[name]) for name in diagonal)

    files = [folder / model["name"] for model in result["models"]]
    measured = result_of("evaluate", model, *files, "--text", top / "news.txt", "--tokens", 2 * CHUNK)
    card = (folder / "README.md").read_text()
    for ours, theirs in zip(result["models"], measured["candidates"], strict=True):
        assert all(ours[key] == theirs[key] for key in ("bytes", "kl", "top1"))
        row = next(line for line in card.splitlines() if line.startswith(f"| [`{ours['name']}`]"))
        assert f"{theirs['kl']:.5f}" in row and f"{theirs['top1']:.1%}" in row
    # The model has 0.1 million weights, so its disk is mostly headers.
    assert result["disk_bytes"] >= sum(file.stat().st_size for file in files) + statistics.stat().st_size / 2


def test_the_plot_has_each_model_in_its_place(first):
    folder, result, _ = first
    plot = ET.parse(folder / "kl-divergence.svg").getroot()
    points = [(int(c.get("cx")), int(c.get("cy"))) for c in plot.findall("{*}circle")]
    x, y = np.array(points).T
    sizes, divergences = np.array([(model["bytes"], model["kl"]) for model in result["models"]]).T
    assert np.corrcoef(x, sizes)[0, 1] > 0.999 and np.corrcoef(y, np.log(divergences))[0, 1] < -0.999
    assert x.min() > 0 and x.max() < 720 and y.min() > 0 and y.max() < 420
    assert {model["type"] for model in result["models"]} <= {text.text for text in plot.findall("{*}text")}


def test_the_modelfile_has_the_models_own_settings(pair):
    lines = (pair / "Modelfile").read_text().splitlines()
    assert (pair / lines[0].removeprefix("FROM ")).is_file()
    assert {'PARAMETER stop "</s>"', "PARAMETER temperature 0.6", "PARAMETER top_k 20"} <= set(lines)


def test_a_local_model_is_no_quantization_of_the_base_that_its_card_names(pair):
    assert '- "some-owner/some-base"\nbase_model_relation: finetune' in (pair / "README.md").read_text()


def test_a_second_run_does_nothing(top, folder):
    before = tree_state(folder)
    assert steps(*job(top, folder)) == []
    after = tree_state(folder)
    assert after.keys() == before.keys()
    assert {name for name in after if after[name] != before[name]} <= {"release.json"}


def test_a_file_that_is_gone_is_made_again(top, pair, folder):
    (folder / "My-Model-v2-Q4_0.gguf").unlink()
    before = models(folder)
    done = steps(*job(top, folder))
    assert done == ["converting", "calibrating My-Model-v2", "quantizing to Q4_0", "evaluating the models"]
    assert before.items() < models(folder).items()
    for name in ("My-Model-v2-Q4_0.gguf", "README.md"):
        assert (folder / name).read_bytes() == (pair / name).read_bytes()


def test_more_types_are_added_to_those_that_are_there(top, folder):
    before = models(folder)
    assert "quantizing to Q5_0" in steps(*job(top, folder, types=" q5_0; Q5_0,,"))
    assert before.items() < models(folder).items()
    assert [model["type"] for model in record(folder)["models"]] == ["Q4_0", "Q5_0", "Q8_0"]


def test_another_evaluation_or_engine_measures_all_again(top, pair, folder):
    before = models(folder)
    assert steps(*job(top, folder, "--evaluation-tokens", 512)) == ["converting", "evaluating the models"]
    assert models(folder) == before and record(folder)["models"] != record(pair)["models"]

    elsewhere = record(pair)
    elsewhere["evaluation"]["backend"] = "a GPU"
    elsewhere["models"][0]["kl"] = 99
    shutil.rmtree(folder)
    write_json(shutil.copytree(pair, folder) / "release.json", elsewhere)
    run(*job(top, folder, types="Q5_0"))
    assert record(folder)["models"][0] == record(pair)["models"][0]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_job_goes_on_where_it_was(top, pair, tmp_path, how):
    out = tmp_path / "release"
    with start_long_evaluation(top, out) as running:
        running.send_signal(how)
        running.communicate()
    assert running.returncode == -how
    assert not [path for path in out.iterdir() if not path.name.startswith(".")]
    assert steps(*job(top, out)) == ["evaluating the models"]
    assert contents(out) == contents(pair)


def test_a_job_that_was_killed_while_moving_its_files_goes_on(top, pair, folder):
    (folder / WORK).mkdir()
    for name in ("My-Model-v2-Q8_0.gguf", "README.md", "release.json"):
        (folder / name).rename(folder / WORK / name)
    assert steps(*job(top, folder)) == []
    assert contents(folder) == contents(pair)


def test_two_jobs_cannot_share_a_folder(top, tmp_path):
    out = tmp_path / "release"
    with start_long_evaluation(top, out) as running:
        try:
            assert_fails(*job(top, out), says="another")
        finally:
            running.kill()


def test_other_options_replace_the_release_and_keep_the_users_files(top, folder):
    (folder / "banner.png").write_bytes(b"mine")
    (folder / "My-Model-v2-Q8_0.gguf").write_bytes(b"mine too")
    run(*job(top, folder, "--max-shard-size", "40kB", types="Q4_0"))
    shards = [file["name"] for file in record(folder)["files"] if file["part"] == "Q4_0"]
    assert len(shards) > 1 and all((folder / name).stat().st_size <= 40000 for name in shards)
    others = {"banner.png", "My-Model-v2-Q8_0.gguf", "My-Model-v2-imatrix.gguf", "LICENSE"}
    assert set(tree_state(folder)) == DOCUMENTS | others | set(shards)
    assert f"({shards[0]}), the first of {len(shards)}" in (folder / "README.md").read_text()


@pytest.mark.parametrize(
    ("flags", "types"), [(("--name", "Other"), "Q4_0,Q8_0"), (("--allow-requantize",), "Q4_0,Q5_0")]
)
def test_a_model_that_would_not_be_made_anew_is_not_removed(top, folder, flags, types):
    assert_fails(*job(top, folder, *flags, types=types), says=["My-Model-v2-", "anew"], untouched=folder)


def test_a_refused_job_leaves_anothers_work_and_a_damaged_file_is_made_again(top, pair, tmp_path):
    out = tmp_path / "release"
    run("quantize", top / "My Model (v2)", tmp_path / "q.gguf", "Q4_0")
    with start_long_evaluation(top, out) as running:
        running.send_signal(signal.SIGINT)
        running.communicate()
    assert "--allow-requantize" in run(*job(top, out, model=tmp_path / "q.gguf"), status=1).stderr
    damaged = out / WORK / "My-Model-v2-Q8_0.gguf"
    damaged.write_bytes(damaged.read_bytes()[:-100] + bytes(100))
    assert steps(*job(top, out)) == ["quantizing to Q8_0", "evaluating the models"]
    assert contents(out) == contents(pair)


def test_a_gguf_that_is_replaced_between_the_steps_is_not_released(top, tmp_path):
    model, other = tiny_llama(tmp_path / "tiny.gguf"), tiny_llama(tmp_path / "other.gguf")
    arguments = job(top, tmp_path / "out", model=model, types="Q4_0,Q4_1,Q5_0,Q5_1,Q8_0")
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as running:
        next(line for line in running.stderr if "step 2" in line)
        other.replace(model)
        assert "tiny.gguf: the file changed" in running.stderr.read()
    assert not list((tmp_path / "out").glob("*.gguf"))


@pytest.mark.parametrize("name", ["README.md", "My-Model-v2-Q8_0.gguf", "release.json"])
def test_a_file_that_was_changed_is_not_replaced(top, folder, name):
    (folder / name).write_bytes(b"{}".ljust((folder / name).stat().st_size))
    assert_fails(*job(top, folder), says=[name, "move it away"], untouched=folder)


def test_a_file_that_appears_meanwhile_is_not_replaced(top, tmp_path):
    out = tmp_path / "release"
    with start(top, out, "step 1") as running:
        (out / "README.md").write_text("mine")
        assert "move it away" in running.stderr.read()
    assert (out / "README.md").read_text() == "mine"
    (out / "README.md").unlink()
    assert steps(*job(top, out)) == []


def test_a_released_file_that_is_now_the_input_stays(top, tmp_path):
    model = tiny_llama(tmp_path / "tiny.gguf")
    run(*job(top, tmp_path, model=model, types="F16"))
    before = (tmp_path / "tiny-F16.gguf").read_bytes()
    run(*job(top, tmp_path, model=tmp_path / "tiny-F16.gguf", types="Q8_0"))
    assert (tmp_path / "tiny-F16.gguf").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda r: r.update(tensorpress_release=2), "upgrade"),
        (lambda r: r["files"][0].update(name="../My-Model-v2-imatrix.gguf"), "damaged"),
        (lambda r: r["files"][0].update(part="<script>"), "damaged"),
        (lambda r: r["files"].clear(), "damaged"),
    ],
)
def test_a_record_that_cannot_be_ours_is_refused(top, folder, change, says):
    changed = record(folder)
    change(changed)
    write_json(folder / "release.json", changed)
    assert_fails(*job(top, folder), says=["release.json", says], untouched=folder)


def test_an_adapter_is_merged_and_names_the_release(top, tmp_path):
    model = top / "My Model (v2)"
    shapes = {name: array.shape for name, array in safetensors_file.read(model / "model.safetensors").items()}
    write_adapter(tmp_path / "pirate", shapes)
    flags = "--lora", tmp_path / "pirate", "--base-model", "me/base", "--recipe", "gguf/llama"
    assert_fails(*job(top, tmp_path / "pirate", *flags), says="adapter's own", untouched=tmp_path, status=2)
    run(*job(top, tmp_path / "out", *flags, types="F16"))
    assert 'base_model: "me/base"\nbase_model_relation: finetune' in (tmp_path / "out/README.md").read_text()
    run("quantize", model, tmp_path / "merged.gguf", "F16", "--lora", tmp_path / "pirate")
    released, merged = arrays_of(tmp_path / "out/pirate-F16.gguf"), arrays_of(tmp_path / "merged.gguf")
    assert all(np.array_equal(released[name], merged[name]) for name in merged)
    assert record(tmp_path / "out")["models"][0]["kl"] < 1e-4  # so the original had it too


def test_a_dry_run_gives_the_sizes_and_writes_nothing(top, pair, tmp_path):
    result = json.loads(run(*job(top, tmp_path / "out", "--dry-run", "--json")).stdout)
    assert not list(tmp_path.iterdir())
    for foreseen, real in zip(result["models"], record(pair)["models"], strict=True):
        assert foreseen["kl"] is None and foreseen["bytes"] == pytest.approx(real["bytes"], rel=0.01)


def test_the_current_folder_gives_its_own_name(top, tmp_path, monkeypatch):
    monkeypatch.chdir(top / "My Model (v2)")
    assert "My-Model-v2-Q8_0.gguf" in run("release", ".", tmp_path / "out", "--dry-run").stdout


def test_what_would_fail_later_is_refused_at_once(top, tmp_path):
    out = tmp_path / "new/out"
    embedder = tiny_llama(tmp_path / "embedder.gguf", as_embedder)
    run("quantize", top / "My Model (v2)", tmp_path / "q.gguf", "Q4_0")
    for arguments, says in (
        (job(top, out, types="Q4_K_N"), "Q4_K_N"),
        (job(top, out, types=","), "names none"),
        (job(top, out, "--name", "../up"), "--name"),
        (job(top, out, "--base-model", "a b"), "OWNER/NAME"),
        (job(top, out, "--evaluation-text", shutil.copy(top / "wiki.txt", tmp_path)), "too good"),
        (job(top, top / "My Model (v2)"), "own folder"),
    ):
        assert_fails(*arguments, says=says, untouched=tmp_path, status=2)
    for arguments, says in (
        (job(top, out, model=embedder), "embedding model"),
        (job(top, out, model=tmp_path / "q.gguf"), "--allow-requantize"),
        (job(top, embedder), "needs a folder"),
    ):
        assert_fails(*arguments, says=says, untouched=tmp_path)


def test_without_the_engine_it_says_how_to_get_it(top, tmp_path):
    alone = shutil.copy(PROGRAM, tmp_path)
    result = run_tool([alone, *job(top, tmp_path / "out")], status=1, env={"TENSORPRESS_HELPERS": None})
    assert "llama.cpp" in result.stderr and "make engine" in result.stderr
    assert not (tmp_path / "out").exists()


def test_the_imatrix_is_a_plain_one(pair):
    keys = gguf_file.read(pair / "My-Model-v2-imatrix.gguf").metadata
    assert keys.keys() == {"general.type", "imatrix.datasets", "imatrix.chunk_count", "imatrix.chunk_size"}
