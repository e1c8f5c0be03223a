"""--stream, and inspect fetching only headers, against a mock hub."""

import signal
import subprocess
import time

import numpy as np
import pytest

from support import (
    assert_fails,
    command,
    contents,
    inspect,
    onnx_file,
    run,
    safetensors_file,
    synthetic,
    tree_state,
)
from support.mock_hub import REPOSITORY, alter, cut, ignore_range, in_use, refuse, stall

NAME = f"hf:{REPOSITORY}"
WEIGHTS = "model.safetensors"
HEADER_WINDOW = 16 << 10


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with in_use(tmp_path / "home", monkeypatch) as hub:
        yield hub


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model with one tensor of several of the blocks in which it is fetched."""
    folder = tmp_path_factory.mktemp("model")
    tensors = {f"w{i}": synthetic.weights(f"w{i}", (100 + i, 500), "f4") for i in range(6)}
    tensors |= {"large": np.arange(2_500_000, dtype="f4"), "one": np.ones(1, "f4")}
    safetensors_file.write(folder / WEIGHTS, tensors)
    (folder / "config.json").write_text("{}")
    (folder / "tokenizer.json").write_text("[]")
    return folder


@pytest.fixture
def model(hub, folder):
    hub.publish(contents(folder))
    return folder


def stored(hub):
    return sum(
        path.stat().st_size
        for path in hub.folder.parent.rglob("*")
        if not path.is_symlink() and path.is_file()
    )


def assert_streams_as_local(local, tmp_path, *options, name=NAME, command="convert"):
    run(command, local, f"{tmp_path}/local/", *options, "--no-sync")
    run(command, name, f"{tmp_path}/streamed/", *options, "--no-sync", "--stream")
    assert contents(tmp_path / "streamed") == contents(tmp_path / "local")


@pytest.mark.parametrize(("threads", "has_tree"), [(1, True), (32, False)])
def test_the_same_bytes_with_each_fetched_once_and_none_stored(hub, model, tmp_path, threads, has_tree):
    hub.has_tree = has_tree
    assert_streams_as_local(model, tmp_path, "--dtype", "bf16", "--threads", threads)
    assert stored(hub) == len("{}[]")
    assert hub.bytes_asked(WEIGHTS) <= (model / WEIGHTS).stat().st_size + HEADER_WINDOW
    assert_fails("inspect", NAME, env={"HF_HUB_OFFLINE": 1}, says="not in the cache")


@pytest.mark.parametrize("to", ["safetensors", "torch", "mindspore", "npz", "gguf"])
def test_any_format_and_its_shards(hub, folder, tmp_path, to):
    sharded = ["--max-shard-size", "1MB"] if to in ("safetensors", "torch", "gguf") else []
    run("convert", folder / WEIGHTS, f"{tmp_path}/source/", "--to", to, *sharded, "--no-sync")
    hub.publish(contents(tmp_path / "source"))
    assert_streams_as_local(tmp_path / "source", tmp_path)
    assert stored(hub) < 1000


def test_onnx_with_external_data(hub, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "weights.data").write_bytes(np.arange(12, dtype="f4").tobytes())
    weight = onnx_file.external("w", (4, 3), "./weights.data")
    local = onnx_file.linear(tmp_path / "source" / "model.onnx", weight=weight)
    hub.publish(contents(tmp_path / "source"))
    assert_streams_as_local(local, tmp_path)
    assert stored(hub) == 0


def test_shards_that_have_no_index(hub, folder, tmp_path):
    run("convert", folder, tmp_path / "source", "--max-shard-size", "1MB", "--no-sync")
    (tmp_path / "source" / f"{WEIGHTS}.index.json").unlink()
    hub.publish({f"deep/{path}": data for path, data in contents(tmp_path / "source").items()})
    assert_streams_as_local(tmp_path / "source", tmp_path, name=f"{NAME}/deep")


def test_quantize(hub, tmp_path):
    local = synthetic.llama_gguf(tmp_path / "llama.gguf")
    hub.publish({local.name: local.read_bytes()})
    assert_streams_as_local(local, tmp_path, "Q4_K_M,Q8_0", command="quantize")
    assert hub.bytes_asked(local.name) <= local.stat().st_size + 2 * HEADER_WINDOW


def test_each_part_fetches_only_its_own_tensors(hub, model, tmp_path):
    out = tmp_path / "out"
    for part in (1, 2, 3):
        hub.downloads.clear()
        before = set(out.glob("*.safetensors"))
        run("convert", NAME, out, "--stream", "--max-shard-size", "300KB", "--part", f"{part}/3", "--no-sync")
        written = sum(path.stat().st_size for path in set(out.glob("*.safetensors")) - before)
        assert 0 < hub.bytes_asked(WEIGHTS) <= written + HEADER_WINDOW


def test_resume_fetches_nothing_of_what_is_finished(hub, model, tmp_path):
    argv = [
        "convert",
        NAME,
        tmp_path / "out",
        "--stream",
        "--max-shard-size",
        "300KB",
        "--resume",
        "--no-sync",
    ]
    run(*argv)
    hub.downloads.clear()
    assert "0 left" in run(*argv).stderr
    assert hub.bytes_asked(WEIGHTS) <= HEADER_WINDOW


@pytest.mark.parametrize(
    "faults",
    [
        [cut(100), cut(0), cut(5000), cut(70_000), cut(1)] * 3,
        [cut(3000, {"Content-Length": None})] * 12,
        [cut(10**7), refuse(429), refuse(503)] * 5,
        [cut(10**7), stall(1000)],
    ],
    ids=["dropped", "dropped with no stated length", "busy", "stalled"],
)
def test_a_bad_network_changes_nothing(hub, model, tmp_path, monkeypatch, faults):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    hub.faults[WEIGHTS] = list(faults)
    assert_streams_as_local(model, tmp_path)
    assert not hub.faults[WEIGHTS]


def test_the_hub_is_asked_again_only_when_its_address_expires(hub, model, tmp_path):
    used = set()

    def expire_when_reused(handler, body):
        if handler.path in used:
            hub.faults[WEIGHTS].clear()
            return handler.reply(403)
        used.add(handler.path)
        return handler.reply_with_range(body)

    hub.token = "secret"
    hub.faults[WEIGHTS] = [expire_when_reused] * 100
    run("convert", NAME, tmp_path / "out", "--stream", "--no-sync", env={"HF_TOKEN": "secret"})
    assert not hub.faults[WEIGHTS]
    assert sum("/resolve/" in request.path and WEIGHTS in request.path for request in hub.requests) <= 4 + 2
    assert not any(
        "Authorization" in request.headers for request in hub.requests if request.host == "storage"
    )


def shift_range(handler, body):
    handler.reply(206, body[:9], {"Content-Range": f"bytes 0-8/{len(body)}"})


@pytest.mark.parametrize(
    ("sound", "fault", "words"),
    [
        (0, ignore_range, ["byte ranges", "leave out --stream"]),
        (0, refuse(416), "byte ranges"),
        (3, ignore_range, "byte ranges"),
        (3, shift_range, "other bytes"),
        (0, alter(lambda body: body + b"more"), "has a size of"),
        (3, refuse(503), "status 503"),
    ],
)
def test_a_server_that_cannot_serve(hub, model, tmp_path, sound, fault, words):
    hub.faults[WEIGHTS] = [alter(bytes)] * sound + [fault] * 100
    (tmp_path / "to").mkdir()
    message = assert_fails(
        "convert", NAME, tmp_path / "to/out", "--stream", says=words, untouched=tmp_path / "to"
    )
    assert WEIGHTS in message
    assert stored(hub) < 1000


def test_ctrl_c_ends_a_stalled_stream(hub, model, tmp_path):
    hub.faults[WEIGHTS] = [alter(bytes)] + [stall(10)] * 9
    (tmp_path / "to").mkdir()
    with subprocess.Popen(
        command("convert", NAME, tmp_path / "to/out", "--stream"), stderr=subprocess.PIPE
    ) as job:
        while len(hub.faults[WEIGHTS]) > 8 and job.poll() is None:
            time.sleep(0.01)
        job.send_signal(signal.SIGINT)
        assert job.wait(20) == -signal.SIGINT
    assert not tree_state(tmp_path / "to")


def test_what_the_cache_holds_is_not_fetched(hub, model, tmp_path):
    inspect(NAME, "--stats")
    hub.publish(contents(model) | {"notes.txt": b"A newer commit"})
    hub.downloads.clear()
    assert_streams_as_local(model, tmp_path)
    assert not hub.downloads


def test_inspect_fetches_only_the_header(hub, model):
    assert inspect(NAME)["tensors"] == inspect(model)["tensors"]
    assert hub.downloads == [(WEIGHTS, f"bytes=0-{HEADER_WINDOW - 1}")]
    assert stored(hub) == 0


def test_inspect_downloads_where_it_must(hub, model, tmp_path):
    hub.faults[WEIGHTS] = [ignore_range] * 9
    assert "cannot be fetched alone" in run("inspect", NAME).stderr

    run("convert", model / WEIGHTS, tmp_path / "model.h5", "--no-sync")
    hub.publish({"model.h5": (tmp_path / "model.h5").read_bytes()})
    assert_fails("inspect", NAME, "--stream", says="HDF5 cannot be read by ranges")
    assert inspect(NAME)["format"] == "hdf5"
