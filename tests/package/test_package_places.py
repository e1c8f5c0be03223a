"""Packaging in folders that hold other things."""

import os
import shutil
import stat
import zipfile
from pathlib import Path

import pytest

from support import assert_fails, contents, run, tree_state
from support import onnx_file as ox
from support.odd_system import environment, heed_modes, paused


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ox.linear(Path("in/net.onnx"))


def write(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")


def write_zip(path, member):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "mine")


@pytest.mark.parametrize("more", [[], ["--force"], ["--dry-run"], ["-o", "build/../in"]], ids=str)
@pytest.mark.parametrize("make", [lambda path: write_zip(path, "photo.jpg"), write], ids=["zip", "text"])
def test_an_unrelated_zip_stays(make, more):
    make("in/net.zip")
    assert_fails("package", "in", *more, says=["net.zip", "no packaged model"], untouched=".")
    run("package", "in", "--no-zip")


def test_our_zip_is_replaced_and_another_tools_only_by_force():
    run("package", "in")
    ours = contents("in")
    shutil.rmtree("in/net")
    run("package", "in")
    shutil.rmtree("in/net")
    write_zip("in/net.zip", "config.pbtxt")
    assert_fails("package", "in", says="--force", untouched=".")
    run("package", "in", "--force")
    assert contents("in") == ours


@pytest.mark.parametrize(
    "files", [["2023/sales.csv"], ["2023/sales.csv", ".git/HEAD"], [".git/HEAD"]], ids=str
)
def test_force_spares_a_folder_that_only_has_numbers_and_hidden_files(files):
    write(*(f"in/net/{name}" for name in files))
    assert_fails("package", "in", "--force", says="no Triton model", untouched=".")


@pytest.mark.parametrize(
    ("name", "more"), [(".git/HEAD", []), ("notes.txt", []), ("2023/sales.csv", ["--model-version=2023"])]
)
def test_force_spares_what_was_put_into_a_model(name, more):
    run("package", "in")
    write(f"in/net/{name}")
    assert_fails("package", "in", "--force", *more, says=name.split("/")[0], untouched=".")


@pytest.mark.parametrize("name", ["1/notes.txt", "1/data/notes.txt", "1/.hidden"])
@pytest.mark.parametrize("more", [[], ["--model-version=1"]], ids=str)
def test_force_takes_a_versions_external_data_and_no_other_file(name, more):
    Path("in/data").mkdir()
    Path("in/data/w.bin").write_bytes(bytes(48))
    ox.linear(Path("in/net.onnx"), weight=ox.external("w", [4, 3], "data/w.bin"))
    run("package", "in")
    ox.linear(Path("in/net.onnx"))
    write(f"in/net/{name}")
    assert_fails("package", "in", "--force", *more, says=name, untouched=".")
    os.remove(f"in/net/{name}")
    run("package", "in", "--force", *more)
    assert os.listdir("in/net/1") == ["model.onnx"]


@pytest.mark.parametrize("late", ["in/net/notes.txt", "in/net.zip"])
@pytest.mark.parametrize("more", [[], ["--force"]], ids=str)
def test_what_appears_meanwhile_stays(late, more):
    with paused("package", "in", *more) as job:
        write(late)
        assert job.finish()[0] == 1
    assert contents(".").keys() == {"in/net.onnx", late} and Path(late).read_text() == "mine"


def test_links_and_modes_of_a_replaced_model_stay():
    run("package", "in", "-o", "store")
    modes = {"store/net": 0o700, "store/net/1/model.onnx": 0o600, "store/net.zip": 0o600}
    for path, mode in modes.items():
        os.chmod(path, mode)
    for name in ("net", "net.zip"):
        os.symlink(f"../store/{name}", f"in/{name}")
    run("package", "in/net.onnx", "--force", "--max-batch-size=7")
    assert os.path.islink("in/net") and os.path.islink("in/net.zip")
    assert b"max_batch_size: 7" in zipfile.ZipFile("store/net.zip").read("config.pbtxt")
    assert "max_batch_size: 7" in Path("store/net/config.pbtxt").read_text()
    assert {path: stat.S_IMODE(os.stat(path).st_mode) for path in modes} == modes


@pytest.mark.parametrize("host", ["node1", "node2"])
def test_even_a_run_that_has_nothing_to_do_clears_what_a_killed_one_left(host):
    run("package", "in")
    before = tree_state(".")
    with paused("package", "in", "--force", host=host) as job:
        job.murder()
    assert "already exists" in run("package", "in", env=environment()).stdout
    assert tree_state(".") == before


def test_without_shared_locks_one_of_two_jobs_delivers():
    with (
        paused("package", "in", "--max-batch-size=1", locks="node-local") as first,
        paused("package", "in", "--max-batch-size=2", locks="node-local", host="node2") as second,
    ):
        assert (first.finish()[0], second.finish()[0]) == (1, 0)
    run("package", "in", "--max-batch-size=2", "-o", "alone")
    assert contents("in") == contents("alone") | {"net.onnx": Path("in/net.onnx").read_bytes()}


def test_linked_folders_are_searched_once():
    ox.linear(Path("cache/bert/model.onnx"))
    ox.linear(Path("in/real/ranker.onnx"))
    ox.linear(Path("beside.onnx"))
    for name, target in {"bert": "../cache/bert", "alias": "real", "loop": ".", "up": ".."}.items():
        os.symlink(target, f"in/{name}")
    assert "in/real/ranker.onnx" in run("package", "in", "-o", "out", "--no-zip").stdout
    assert sorted(os.listdir("out")) == ["bert", "net", "ranker"]


@pytest.mark.parametrize("mode", [0, 0o444])
def test_a_folder_that_cannot_be_read_fails_the_run(mode):
    ox.linear(Path("in/closed/deep/other.onnx"))
    os.mkdir("in/lost+found", 0)
    os.chmod("in/closed", mode)
    said = run("package", "in", "-o", "out", status=1, preexec_fn=heed_modes).stderr
    os.chmod("in/closed", 0o755)
    assert "in/closed: cannot list" in said and "lost+found" not in said
    assert sorted(os.listdir("out")) == ["net", "net.zip"]


def test_a_dry_run_sees_two_files_of_one_name():
    Path("in/model.onnx").write_bytes(bytes(48))
    ox.linear(Path("in/net.onnx"), weight=ox.external("w", [4, 3], "model.onnx"))
    assert_fails("package", "in/net.onnx", "--dry-run", says="two files", untouched=".")
