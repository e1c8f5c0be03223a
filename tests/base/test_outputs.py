"""What an output replaces, and what it leaves alone, in the places where people really write."""

import json
import os
import resource
import shutil
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import (
    assert_fails,
    command,
    contents,
    hf_folder,
    onnx_file,
    run,
    safetensors_file,
    savedmodel_file,
    synthetic,
    tree_state,
)
from support.odd_system import environment, heed_modes, paused

SHARDED = ["--max-shard-size", "30KB"]


def write_model(path, value):
    return safetensors_file.write(Path(path), {f"w{i}": np.full(5000, value, "f4") for i in range(4)})


def value_of(path):
    (value,) = np.unique(np.concatenate(list(safetensors_file.read(Path(path)).values())))
    return value


def hidden(folder="."):
    return sorted(str(path) for path in Path(folder).rglob(".*"))


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    """The current folder, with two models as files and one as a Hugging Face folder."""
    monkeypatch.chdir(tmp_path)
    write_model("one.safetensors", 1)
    write_model("two.safetensors", 2)
    Path("hf").mkdir()
    write_model("hf/model.safetensors", 3)
    config = {"torch_dtype": "float32", "auto_map": {"AutoModel": "modeling.Model"}}
    hf_folder.write_json("hf/config.json", config)
    for name in ("README.md", "LICENSE", "modeling.py"):
        Path("hf", name).write_text("the model's")


def write_files(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text("mine")
    return contents(folder)


@pytest.fixture
def other_group():
    groups = [12345] if os.geteuid() == 0 else sorted(set(os.getgroups()) - {os.getegid()})
    return groups[0] if groups else os.getegid()


# Folders that hold other things


def test_a_folder_that_appears_meanwhile_keeps_its_files():
    with paused("convert", "hf", "out/") as job:
        mine = write_files("out", "notes.txt", "README.md", "deep/data.csv")
        assert job.finish()[0] == 0
    assert contents("out").items() > mine.items()
    assert value_of("out") == 3 and not hidden()


def test_a_config_that_appears_meanwhile_is_not_replaced():
    with paused("convert", "hf", "out/") as job:
        mine = write_files("out", "config.json")
        status, said = job.finish()
    assert status == 1 and "config.json: appeared" in said
    assert contents("out") == mine and not hidden()


def test_a_folder_that_takes_the_name_of_a_file_meanwhile_stays():
    with paused("convert", "one.safetensors", "out.safetensors") as job:
        mine = write_files("out.safetensors", "notes.txt")
        assert job.finish()[0] == 1
    assert contents("out.safetensors") == mine and not hidden()


def test_a_saved_model_replaces_only_the_old_one():
    savedmodel_file.recommender(Path("saved"))
    savedmodel_file.recommender(Path("out"), shards=2)
    write_files("out", "variables/notes.txt", "assets.extra/tf_serving_warmup_requests")
    with paused("optimize", "-I", "saved", "-O", "out") as job:
        write_files("out", "late.txt")
        assert job.finish()[0] == 0
    run("optimize", "-I", "saved", "-O", "fresh")
    assert contents("out") == contents("fresh") | {"late.txt": b"mine", "variables/notes.txt": b"mine"}


@pytest.mark.parametrize("more", [[], SHARDED, [*SHARDED, "--resume"]])
def test_a_project_keeps_its_own_files(more):
    lookalikes = ["model_1-of-5.safetensors", "model-00001-of-00009.safetensors"]
    mine = write_files("project", "README.md", "LICENSE", "train.py", *lookalikes)
    for _ in range(2):
        assert "README.md is kept" in run("convert", "hf", "project/", *more).stderr
        assert contents("project").items() > mine.items()
    assert Path("project/modeling.py").read_text() == "the model's"


@pytest.mark.parametrize("name", ["modeling.py", "config.json"])
def test_a_file_that_the_model_needs_does_not_replace_the_projects(name):
    write_files("project", name)
    assert_fails("convert", "hf", "project/", says=[name, "move it away"], untouched=".")


def test_the_config_of_an_earlier_model_goes_with_it_but_not_edited_code():
    run("convert", "hf", "out/")
    run("convert", "hf", "out/", "--dtype", "f16")
    assert json.loads(Path("out/config.json").read_text())["torch_dtype"] == "float16"
    write_files("out", "modeling.py")
    assert_fails("convert", "hf", "out/", says="modeling.py", untouched=".")


def test_a_side_file_of_an_earlier_model_does_not_mix_with_the_new_one():
    hf_folder.write_json("hf/generation_config.json", {"eos_token_id": 7})
    run("convert", "hf", "out/")
    os.unlink("hf/generation_config.json")
    assert_fails("convert", "hf", "out/", says=["out/generation_config.json", "overrule"], untouched=".")
    run("convert", "hf", "out/", "--allow-mismatch")
    assert Path("out/generation_config.json").exists()


def test_a_file_that_only_looks_like_a_gguf_shard_stays():
    synthetic.llama_gguf(Path("m.gguf"), layers=1)
    mine = write_files("out", "q-00001-of-00007.gguf")
    shutil.copy("m.gguf", "out/q-00001-of-00009.gguf")
    run("quantize", "m.gguf", "out/q.gguf", "Q8_0", "--max-shard-size", "400KB")
    assert contents("out").items() > mine.items() and Path("out/q-00001-of-00009.gguf").exists()


@pytest.mark.parametrize("out", ["out/model.safetensors", "build/../out/"])
def test_the_shards_of_an_index_go_with_it(out):
    run("convert", "one.safetensors", "out/", *SHARDED)
    run("convert", "two.safetensors", out)
    assert os.listdir("out") == ["model.safetensors"]


def test_an_old_shard_that_was_written_to_meanwhile_stays():
    run("convert", "one.safetensors", "out/", *SHARDED)
    with paused("convert", "two.safetensors", "out/") as job:
        write_files("out", "model-00001-of-00004.safetensors")
        assert job.finish()[0] == 0
    assert sorted(os.listdir("out")) == ["model-00001-of-00004.safetensors", "model.safetensors"]


# Inputs


@pytest.mark.parametrize("out", ["build/../m.gguf", "a/b/../../m.gguf", "dangling/../../m.gguf"])
def test_no_spelling_overwrites_an_input(out):
    synthetic.llama_gguf(Path("m.gguf"), layers=1)
    os.symlink("not/yet", "dangling")
    assert_fails("quantize", "m.gguf", out, "Q8_0", says="overwrite an input", untouched=".")


def overwrite(path, keep_time=False):
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    if keep_time:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "weights": lambda: overwrite("hf/model.safetensors"),
    "weights, with their time put back": lambda: overwrite("hf/model.safetensors", keep_time=True),
    "weights replaced": lambda: os.rename("one.safetensors", "hf/model.safetensors"),
    "config": lambda: Path("hf/config.json").write_text("{}"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_an_input_that_changes_fails_the_job(change):
    with paused("convert", "hf", "out/", "--dtype", "f16") as job:
        change()
        status, said = job.finish()
    assert status == 1 and "while it was being read" in said
    assert not Path("out").exists() and not hidden()


def test_an_input_that_changes_fails_a_part_and_a_package():
    with paused("convert", "hf", "out/", "--max-shard-size", "50KB", "--part", "1/2") as job:
        overwrite("hf/model.safetensors")
        assert job.finish()[0] == 1
    onnx_file.linear(Path("m.onnx"))
    with paused("package", "m.onnx", "-o", "out", offset=0) as job:
        overwrite("m.onnx")
        assert job.finish()[0] == 1
    assert not Path("out").exists() and not hidden()


def test_a_new_mode_or_link_is_no_change():
    with paused("convert", "one.safetensors", "out.safetensors") as job:
        os.chmod("one.safetensors", 0o400)
        os.link("one.safetensors", "backup")
        assert job.finish()[0] == 0


# Two jobs, and killed ones


@pytest.mark.parametrize("out", ["out.safetensors", "out/"])
@pytest.mark.parametrize(("locks", "host"), [("nfs", "node1"), ("nfs", "node2"), ("none", "node1")])
def test_a_second_job_is_refused_on_nfs_and_without_locks(out, locks, host):
    if out == "out/" and locks == "none":
        os.mkdir("out")
    with paused("convert", "one.safetensors", out, locks=locks) as first:
        assert_fails("convert", "two.safetensors", out, says="another job", env=environment(locks, host))
        assert first.finish()[0] == 0
    assert value_of(out) == 1 and not hidden()


@pytest.mark.parametrize("out", [["out.safetensors"], ["out/"], ["out/", *SHARDED]])
@pytest.mark.parametrize("locks", ["none", "node-local"])
def test_where_no_lock_reaches_the_other_job_the_earlier_gives_way(out, locks):
    with (
        paused("convert", "one.safetensors", *out, locks=locks) as first,
        paused("convert", "two.safetensors", *out, locks=locks, host="node2") as second,
    ):
        status, said = first.finish()
        assert status == 1 and "gives way" in said and not Path(out[0]).exists()
        assert second.finish()[0] == 0
    assert value_of(out[0]) == 2 and not hidden()


@pytest.mark.parametrize("system", [{}, {"locks": "none"}, {"host": "node2"}], ids=str)
@pytest.mark.parametrize("out", ["out/", "out/model.safetensors"])
def test_what_a_killed_job_left_goes_whatever_form_the_output_takes_next(out, system):
    os.mkdir("out")
    with paused("convert", "one.safetensors", out, *SHARDED, **system) as job:
        job.murder()
    assert hidden()
    run("convert", "two.safetensors", out, env=environment(system.get("locks", "usual")))
    assert os.listdir("out") == ["model.safetensors"]


@pytest.mark.parametrize("made", ["before", "after"])
def test_the_side_files_of_a_killed_job_go_too(made):
    if made == "before":
        os.mkdir("out")
    with paused("convert", "hf", "out/") as job:
        job.murder()
    os.makedirs("out", exist_ok=True)
    run("convert", "two.safetensors", "out/", env=environment())
    assert not hidden()


def test_what_a_killed_job_left_in_a_saved_model_goes():
    savedmodel_file.recommender(Path("two"), features=3, shards=2)
    savedmodel_file.recommender(Path("one"))
    os.mkdir("out")
    with paused("optimize", "-I", "two", "-O", "out") as job:
        job.murder()
    assert hidden("out/variables")
    run("optimize", "-I", "one", "-O", "out")
    assert not hidden()


def test_jobs_with_other_outputs_share_a_folder():
    with paused("convert", "one.safetensors", "a.safetensors", *SHARDED, locks="node-local") as first:
        run("convert", "two.safetensors", "b.safetensors", env=environment("node-local", "node2"))
        run("convert", "two.safetensors", "c.safetensors", env=environment("node-local"))
        assert first.finish()[0] == 0


# Links, modes and mounts


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(exists):
    os.mkdir("store")
    if exists:
        write_files("store", "file.safetensors", "folder/notes.txt")
    os.symlink("store/file.safetensors", "out.safetensors")
    os.symlink("store/folder", "out")
    run("convert", "one.safetensors", "out.safetensors")
    run("convert", "two.safetensors", "out/")
    assert os.path.islink("out.safetensors") and os.path.islink("out")
    assert (value_of("store/file.safetensors"), value_of("store/folder")) == (1, 2) and not hidden()


def test_a_link_to_a_saved_model_is_written_through():
    savedmodel_file.recommender(Path("saved"))
    os.mkdir("store")
    os.symlink("store", "out")
    run("optimize", "-I", "saved", "-O", "out")
    assert os.path.islink("out") and Path("store/saved_model.pb").exists()


@pytest.mark.parametrize(
    ("out", "target"), [("out/", "base/model.safetensors"), ("out/model.safetensors", "blobs/" + "a" * 64)]
)
def test_a_link_that_the_user_did_not_name_or_that_leads_into_the_cache_is_replaced(out, target):
    write_files(".", target)
    os.mkdir("out")
    os.symlink(f"../{target}", "out/model.safetensors")
    run("convert", "one.safetensors", out)
    assert Path(target).read_text() == "mine" and value_of("out") == 1


def test_links_in_a_circle():
    os.symlink("out.safetensors", "out.safetensors")
    assert_fails("convert", "one.safetensors", "out.safetensors", says="circle", untouched=".")


@pytest.mark.parametrize("mode", [0o600, 0o440, 0o664])
def test_a_replaced_file_keeps_its_mode_and_group(mode, other_group):
    write_files(".", "out.safetensors")
    os.chown("out.safetensors", -1, other_group)
    os.chmod("out.safetensors", mode)
    with paused("convert", "one.safetensors", "out.safetensors") as job:
        assert {mode_of(path) & 0o077 for path in hidden() if os.path.getsize(path)} == {mode & 0o077}
        assert job.finish()[0] == 0
    assert (mode_of("out.safetensors"), os.stat("out.safetensors").st_gid) == (mode, other_group)


def test_new_folders_respect_a_setgid_parent(other_group):
    onnx_file.linear(Path("m.onnx"))
    os.mkdir("team")
    os.chown("team", -1, other_group)
    os.chmod("team", 0o2775)
    run("convert", "hf", "team/out/")
    run("package", "m.onnx", "-o", "team")
    for path in Path("team").rglob("*"):
        assert path.stat().st_gid == other_group and bool(mode_of(path) & stat.S_ISGID) == path.is_dir(), path


FOLDER_JOBS = [
    ["convert", "../hf"],
    ["convert", "../saved", "--to=savedmodel"],
    ["optimize", "-I../saved", "-O"],
]


@pytest.mark.parametrize("job", FOLDER_JOBS, ids=str)
def test_the_current_folder_as_the_output(job):
    savedmodel_file.recommender(Path("saved"))
    os.mkdir("out")
    before = os.stat("out").st_ino
    for _ in range(2):
        run(*job, ".", cwd="out")
    run(*job, "../fresh/", cwd="out")
    assert contents("out") == contents("fresh") and os.stat("out").st_ino == before


@pytest.mark.parametrize("job", [*FOLDER_JOBS, ["package", "../m.onnx", "--force", "-o"]], ids=str)
def test_a_mount_point_as_the_output(job):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("this user may not mount")
    savedmodel_file.recommender(Path("saved"))
    onnx_file.linear(Path("m.onnx"))
    os.makedirs("volume/lost+found")
    os.mkdir("out")
    script = 'mount --bind ../volume ../out && "$@" && "$@"'
    subprocess.run([*unshare, "sh", "-ec", script, "sh", *command(*job, "../out")], cwd="hf", check=True)
    run(*job, "../fresh/", cwd="hf")
    assert contents("volume") == contents("fresh") and not hidden()


def test_more_files_than_descriptors():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))

    tensors = {f"w{i}": np.full(300, 7, "f4") for i in range(100)}
    safetensors_file.write(Path("many.safetensors"), tensors)
    for _ in range(2):
        run("convert", "many.safetensors", "out/", "--max-shard-size=1KB", "--no-sync", preexec_fn=limit)
    assert len(os.listdir("out")) == 101 and value_of("out") == 7


# Dry runs


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))


@pytest.mark.parametrize("more", [[], [*SHARDED, "--part=1/2"]], ids=["whole", "part"])
@pytest.mark.parametrize(
    ("out", "says", "preexec_fn"),
    [
        ("closed/out.safetensors", "permission denied", heed_modes),
        ("closed/new/deep/", "permission denied", heed_modes),
        ("two.safetensors/deep/out.safetensors", "not a directory", None),
        (f"new/{'n' * 300}.safetensors", "too long", None),
        ("out.safetensors", "too large", limit_file_size),
    ],
    ids=["closed", "below closed", "below a file", "long", "limit"],
)
def test_a_dry_run_fails_where_the_real_one_does(out, says, preexec_fn, more):
    os.mkdir("closed", 0o555)
    for dry in ([], ["--dry-run"]):
        argv = ["convert", "one.safetensors", out, *more, *dry]
        assert_fails(*argv, says=says, untouched=".", preexec_fn=preexec_fn)


def test_a_dry_run_adds_up_the_room_that_it_needs():
    disk = os.statvfs(".")
    size = disk.f_bfree * disk.f_frsize // 4 // 4 * 4
    header = {
        f"w{i}": {"dtype": "F32", "shape": [size // 4], "data_offsets": [i * size, (i + 1) * size]}
        for i in range(6)
    }
    text = json.dumps(header).encode()
    Path("large.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate("large.safetensors", 8 + len(text) + 6 * size)
    assert_fails("convert", "large.safetensors", "out/", *SHARDED, "--dry-run", says="no space")
    os.unlink("large.safetensors")


@pytest.mark.parametrize("out", ["out.safetensors", "out/"])
def test_a_dry_run_sees_another_job_and_leaves_it_alone(out):
    with paused("convert", "one.safetensors", out) as job:
        assert_fails("convert", "two.safetensors", out, "--dry-run", says="another job")
        job.murder()
    before = tree_state(".")
    run("convert", "two.safetensors", out, "--dry-run")
    assert tree_state(".") == before
