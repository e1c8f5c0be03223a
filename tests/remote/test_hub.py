"""hf: names, against a mock hub on the loopback interface."""

import fcntl
import json
import os
import resource
import signal
import subprocess
import time

import numpy as np
import pytest

from support import assert_fails, command, gguf_file, inspect, run, safetensors_file
from support.circle_file import Graph
from support.mock_hub import REPOSITORY, alter, blob_name, cut, ignore_range, in_use, refuse, stall

NAME = f"hf:{REPOSITORY}"
WEIGHTS = "model.safetensors"
DOWNLOAD = ("inspect", "--stats")  # the simplest command that needs the weights


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with in_use(tmp_path / "home", monkeypatch) as hub:
        yield hub


@pytest.fixture
def weights(tmp_path):
    """Makes a safetensors file of one tensor with the given name."""

    def make(name="w"):
        values = np.arange(50_000, dtype=np.float32)
        return safetensors_file.write(tmp_path / "scratch", {name: values}).read_bytes()

    return make


@pytest.fixture
def model(hub, weights):
    """Publishes a model of one file, and gives that file's bytes."""
    hub.publish({"config.json": b"{}", WEIGHTS: weights()})
    return weights()


def names(model=NAME, **options):
    return [tensor["name"] for tensor in inspect(model, "--stats", **options)["tensors"]]


def cached(hub, path=WEIGHTS):
    return hub.folder / "snapshots" / (hub.folder / "refs" / "main").read_text() / path


def partial(hub, data):
    return hub.folder / "blobs" / f"{blob_name(WEIGHTS, data)}.incomplete"


def ranges(hub):
    """Each must state the end of the file, which is then left out."""
    last = str(len(hub.commits[hub.revisions["main"]][WEIGHTS]) - 1)
    headers = [asked for path, asked in hub.downloads if path == WEIGHTS]
    assert all(asked.endswith(f"-{last}") for asked in headers if asked)
    return [asked and asked.removesuffix(last) for asked in headers]


def index(**weight_map):
    return json.dumps({"metadata": {}, "weight_map": weight_map}).encode()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def field(number, payload):
    assert len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


# Which files are fetched


@pytest.mark.parametrize("has_tree", [True, False])
def test_fetches_one_format_with_its_side_files(hub, weights, has_tree):
    side = ["config.json", "tokenizer.json", "tokenizer_config.json", "1_Pooling/config.json", "modules.json"]
    needed = {path: json.dumps({"name": path}).encode() for path in side} | {
        WEIGHTS: weights(),
        "merges.txt": b"",
        "chat_template.jinja": b"{{ x }}",
        "README.md": b"The model card",
    }
    others = [
        "training_config.json",
        "pytorch_model.bin",
        "consolidated.safetensors",
        "onnx/model.onnx",
        "onnx/config.json",
    ]
    commit = hub.publish(dict.fromkeys(others, b"unwanted") | needed)
    hub.has_tree = has_tree

    assert names() == ["w"]
    assert hub.downloaded() == set(needed) - {"merges.txt"}
    assert (hub.folder / "refs" / "main").read_text() == commit
    for path, data in needed.items():
        assert cached(hub, path).read_bytes() == data
        assert (
            os.readlink(cached(hub, path)) == "../" * (2 + path.count("/")) + f"blobs/{blob_name(path, data)}"
        )
    assert not list(hub.folder.rglob("*.incomplete"))


def test_fetches_the_code_that_the_config_names(hub, weights):
    needed = {
        WEIGHTS: weights(),
        "config.json": b'{"auto_map": {"AutoModel": "modeling.X"}}',
        "modeling.py": b"from .layers import Layer",
        "layers.py": b"import torch",
        "source.spm": b"pieces",
    }
    hub.publish(needed | {"train.py": b"unwanted"})
    assert names() == ["w"]
    assert hub.downloaded() == set(needed)


def test_shards_are_those_of_the_index(hub, weights):
    shards = {"one.safetensors": weights("a"), "twö #2.safetensors": weights("b")}
    listed = {f"{WEIGHTS}.index.json": index(**dict(zip("ab", shards)))}
    hub.publish(shards | listed | {"stale.safetensors": weights("c")})
    assert names() == ["a", "b"]
    assert hub.downloaded() == {*shards, *listed}


def test_torch_weights_serve_when_there_are_no_safetensors(hub):
    hub.publish(dict.fromkeys(["training_args.bin", "pytorch_model.bin", "model.gguf"], b"not a model"))
    run(*DOWNLOAD, NAME, status=1)
    assert hub.downloaded() == {"pytorch_model.bin"}


def test_a_file_or_folder_can_be_named(hub, weights):
    hub.publish({WEIGHTS: weights(), f"encoder/{WEIGHTS}": weights("e"), "lora.safetensors": weights("l")})
    assert names(f"{NAME}/encoder/") == ["e"]
    assert names(f"hf://{REPOSITORY}/lora.safetensors") == ["l"]
    assert WEIGHTS not in hub.downloaded()
    assert_fails(
        *DOWNLOAD, f"{NAME}/lora.safetensor", says=["repository lacks", "did you mean 'lora.safetensors'"]
    )


def test_a_split_gguf_comes_whole_and_alone(hub, tmp_path):
    files = {"config.json": b"{}", "mmproj-f16.gguf": b"x"}
    for i in range(2):
        split = {"split.no": np.uint16(i), "split.count": np.uint16(2), "split.tensors.count": np.int32(2)}
        file = gguf_file.write(tmp_path / "part", split, {f"t{i}": np.ones(4, np.float32)})
        files[f"q/m-0000{i + 1}-of-00002.gguf"] = file.read_bytes()
    hub.publish(files)
    assert names() == ["t0", "t1"]
    assert hub.downloaded() == {"q/m-00001-of-00002.gguf", "q/m-00002-of-00002.gguf"}


def test_several_models_are_listed_and_none_is_fetched(hub):
    hub.publish({"m-Q4_0.gguf": b"x", "m-Q8_0.gguf": b"y"})
    assert_fails(*DOWNLOAD, NAME, says=[NAME, "2 models", "m-Q4_0.gguf", "m-Q8_0.gguf"])
    assert not hub.downloads


@pytest.mark.parametrize("name", [f"{NAME}/edge/m.tflite", NAME])
def test_a_quantized_download_is_named_after_its_file(hub, tmp_path, name):
    graph = Graph()
    graph.add(
        "FULLY_CONNECTED", [graph.input("x", [1, 4]), graph.constant("w", np.eye(4)), None], {"y": [1, 4]}
    )
    hub.publish({"edge/m.tflite": graph.save(tmp_path / "m.tflite").read_bytes()})
    (tmp_path / "here").mkdir()
    run("quantize", name, "int8", "--weights-only", cwd=tmp_path / "here")
    assert [path.name for path in (tmp_path / "here").iterdir()] == ["m-int8.tflite"]


def test_onnx_brings_its_external_data(hub):
    def tensor(location):
        return (
            b"\x10\x01"
            + field(8, location)
            + field(13, field(1, b"location") + field(2, location))
            + b"\x70\x01"
        )

    constant = field(1, field(5, field(5, tensor(b"./b"))))
    onnx = b"\x08\x08" + field(7, field(5, tensor(b"data/a")) + constant) + field(8, b"\x10\x11")
    needed = {"onnx/model.onnx": onnx, "onnx/data/a": bytes(4), "onnx/b": b"abcd"}
    hub.publish(needed | {"onnx/model_q4.onnx": onnx, "onnx/model_q4.onnx_data": b"x"})
    assert "data/a" in names()
    assert hub.downloaded() == set(needed)


def test_repository_without_weights(hub):
    hub.publish({"README.md": b"hello", "training_args.bin": b"x"})
    assert_fails(*DOWNLOAD, NAME, says=[NAME, "lacks weights"])


def test_shard_missing_from_the_repository(hub, weights):
    hub.publish(
        {f"{WEIGHTS}.index.json": index(a="a.safetensors", b="b.safetensors"), "a.safetensors": weights("a")}
    )
    assert_fails(*DOWNLOAD, NAME, says=["b.safetensors", "repository lacks"])
    assert "a.safetensors" not in hub.downloaded()


# Revisions and the cache


@pytest.mark.parametrize(
    ("revision", "spelt"), [("v1.0", "v1.0"), ("refs/pr/7", "refs/pr/7"), ("a/b", "a%2Fb")]
)
def test_revision(hub, model, weights, revision, spelt):
    commit = hub.publish({WEIGHTS: weights("other")}, revision)
    for name in (f"{NAME}@{spelt}", f"{NAME}@{spelt}/{WEIGHTS}", f"{NAME}@{commit}"):
        assert names(name) == names(name, env={"HF_HUB_OFFLINE": "1"}) == ["other"]
    assert (hub.folder / "refs" / revision).read_text() == commit
    assert len(hub.downloads) == 1


def test_only_what_changed_is_fetched_again(hub, model):
    names()
    commit = hub.publish({"config.json": b'{"new": 1}', WEIGHTS: model})
    hub.downloads.clear()
    assert names() == ["w"]
    assert hub.downloaded() == {"config.json"}
    assert cached(hub).parent.name == commit


@pytest.mark.parametrize("damage", [os.unlink, lambda blob: os.truncate(blob, 100)], ids=["removed", "cut"])
def test_a_damaged_cache_is_mended(hub, model, damage):
    names()
    damage(cached(hub).resolve())
    assert names() == ["w"]
    assert cached(hub).read_bytes() == model


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"HF_HUB_CACHE": "~/chosen"}, "chosen"),
        ({"HF_HOME": None, "XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": None}, ".cache/huggingface/hub"),
        ({"HF_HOME": "$HOME/${WHO}s/$UNSET_HERE/${a$", "WHO": "me"}, "mes/$UNSET_HERE/${a$/hub"),
        ({"HF_HOME": "~"}, "hub"),
    ],
)
def test_place_of_the_cache(model, tmp_path, variables, place):
    names(env={"HOME": tmp_path, **variables}, cwd=tmp_path)
    assert (tmp_path / place / "models--owner--model" / "refs" / "main").exists()


def test_offline_makes_no_request(hub, model):
    offline = {"HF_HUB_OFFLINE": "TRUE"}
    assert_fails(*DOWNLOAD, NAME, says=[NAME, "not in the cache", "HF_HUB_OFFLINE"], env=offline)
    assert not hub.requests
    names()
    hub.requests.clear()
    assert names(env=offline) == ["w"]
    assert_fails(
        *DOWNLOAD, f"{NAME}/other.gguf", says=["cache lacks", "other.gguf", "HF_HUB_OFFLINE"], env=offline
    )
    assert not hub.requests


@pytest.mark.parametrize("fault", [refuse(503), cut(3), alter(lambda _: b"<html>Sign in to the Wi-Fi")])
def test_the_cache_serves_when_the_hub_is_down(hub, model, fault):
    names()
    hub.faults["api"] = [fault]
    assert "using the cached copy" in run(*DOWNLOAD, NAME).stderr


def test_unreachable_hub_with_nothing_cached(hub):
    hub.faults["api"] = [lambda handler, _: setattr(handler, "close_connection", True)] * 9
    hub.publish({})
    assert_fails(*DOWNLOAD, NAME, says=[NAME, hub.url(), "connection"])


def test_a_failed_update_leaves_the_older_commit_in_use(hub, model, weights):
    names()
    hub.publish({WEIGHTS: weights("new")})
    hub.faults[WEIGHTS] = [refuse(403)]
    assert_fails(*DOWNLOAD, NAME, says=[WEIGHTS, "403"])
    assert names(env={"HF_HUB_OFFLINE": "1"}) == ["w"]


def test_waits_for_another_downloader_and_takes_its_blob(hub, model):
    blob = hub.folder / "blobs" / blob_name(WEIGHTS, model)
    lock = hub.folder.parent / ".locks" / hub.folder.name / f"{blob.name}.lock"
    lock.parent.mkdir(parents=True)
    with open(lock, "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = subprocess.Popen(
            command(*DOWNLOAD, NAME), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        assert b"waiting for another process" in process.stderr.readline()
        blob.write_bytes(model)
    process.communicate(timeout=60)
    assert process.returncode == 0
    assert hub.downloaded() == {"config.json"}


# A bad network


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([cut(1000), cut(500)], [None, "bytes=1000-", "bytes=1500-"]),
        ([cut(1000, {"Content-Length": None})], [None, "bytes=1000-"]),
        ([cut(1000), ignore_range], [None, "bytes=1000-"]),
        ([cut(1000), refuse(503), refuse(429)], [None] + ["bytes=1000-"] * 3),
        ([stall(1000)], [None, "bytes=1000-"]),
        ([cut(10, {"Retry-After": 0})] * 12, [None] + [f"bytes={n}0-" for n in range(1, 13)]),
    ],
    ids=["cuts", "cut-without-length", "range-ignored", "busy", "stall", "progress-renews-patience"],
)
def test_resumes(hub, model, faults, expected):
    hub.faults[WEIGHTS] = list(faults)
    names(env={"HF_HUB_DOWNLOAD_TIMEOUT": 1})
    assert cached(hub).read_bytes() == model
    assert ranges(hub) == expected


def test_lookup_is_retried_from_its_start(hub, model):
    hub.faults["api"] = [refuse(502), cut(20)]
    assert names() == ["w"]


def test_waits_a_second_longer_than_the_spent_limit_says(hub, model):
    hub.faults[WEIGHTS] = [
        refuse(429, {"RateLimit": '"api";r=20;t=200, "resolvers"; r=0; t=1'}),
        refuse(429, {"Retry-After": None, "RateLimit": '"resolvers";r=7;t=200'}),
    ]
    start = time.monotonic()
    said = run(*DOWNLOAD, NAME, timeout=100).stderr
    assert time.monotonic() - start >= 2
    assert "again in 2 s" in said and "warning" not in said


def test_a_mirror_is_asked_for_every_page(hub, weights):
    hub.publish({f"{number}.md": b"" for number in range(12)} | {WEIGHTS: weights()})
    hub.link_host = "storage"
    assert names() == ["w"]
    assert [request.host for request in hub.requests if "/tree/" in request.path] == ["hub"] * 3


def test_another_machine_finishes_the_same_download_first(hub, model):
    def overtake(handler, body):
        partial(hub, model).write_bytes(body)
        partial(hub, model).rename(partial(hub, model).with_suffix(""))
        handler.reply_with_range(body)

    hub.faults[WEIGHTS] = [overtake]
    assert names() == ["w"]


def test_gives_up_and_the_next_run_resumes(hub, model):
    hub.faults[WEIGHTS] = [cut(1000)] + [refuse(429)] * 6
    message = assert_fails(*DOWNLOAD, NAME, says=[WEIGHTS, "too many requests", "again to resume"])
    assert "secret" not in message
    hub.downloads.clear()
    assert names() == ["w"]
    assert len(hub.downloads) == 1 and ranges(hub) == ["bytes=1000-"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_resumes(hub, model, how):
    hub.faults[WEIGHTS] = [stall(1000)]
    process = subprocess.Popen(command(*DOWNLOAD, NAME), stderr=subprocess.DEVNULL)
    wait_until(lambda: partial(hub, model).exists() and partial(hub, model).stat().st_size == 1000)
    process.send_signal(how)
    assert process.wait(timeout=20) != 0
    assert not list(hub.folder.glob(f"snapshots/*/{WEIGHTS}"))
    assert names() == ["w"]
    assert ranges(hub) == [None, "bytes=1000-"]


@pytest.mark.parametrize("size", [1000, 10**6], ids=["wrong-bytes", "too-long"])
def test_a_bad_leftover_is_replaced(hub, model, size):
    partial(hub, model).parent.mkdir(parents=True)
    partial(hub, model).write_bytes(bytes(size))
    names()
    assert cached(hub).read_bytes() == model


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        (WEIGHTS, lambda body: body[:-1] + b"?", "hash"),
        ("config.json", lambda _: b"[]", "hash"),
        (WEIGHTS, lambda body: body + b"more", "size"),
        (WEIGHTS, lambda body: body[:-1], "size"),
    ],
    ids=["sha256", "git-hash", "longer", "shorter"],
)
def test_wrong_contents_never_enter_the_cache(hub, model, path, change, words):
    hub.faults[path] = [alter(change)] * 2
    assert_fails(*DOWNLOAD, NAME, says=[path, words])
    assert not list(hub.folder.glob(f"snapshots/*/{path}"))
    assert not (hub.folder / "blobs" / blob_name(path, hub.commits[hub.revisions["main"]][path])).exists()


def test_a_range_that_leaves_a_gap(hub, model):
    hub.faults[WEIGHTS] = [
        lambda handler, body: handler.reply(206, body[9:], {"Content-Range": "bytes 9-99/100"})
    ]
    assert_fails(*DOWNLOAD, NAME, says=[WEIGHTS, "range"])


def test_a_cache_that_cannot_grow(model):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert_fails(*DOWNLOAD, NAME, says=[WEIGHTS, "cannot write"], preexec_fn=limit)
    assert names() == ["w"]


def test_redirect_loop(hub, model):
    hub.faults[WEIGHTS] = [lambda handler, _: handler.reply(302, b"", {"Location": handler.path})] * 20
    assert_fails(*DOWNLOAD, NAME, says="redirects more than")


def test_redirect_to_a_local_file(hub, model, tmp_path):
    (tmp_path / "local").write_bytes(model)
    hub.faults[WEIGHTS] = [refuse(302, {"Location": (tmp_path / "local").as_uri()})]
    assert_fails(*DOWNLOAD, NAME, says="not HTTP")


# Access


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, model, tmp_path, source):
    hub.token = "test-token"
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "token").write_text("test-token\r\n" if source == "file" else "outdated")
    assert names(env={"HF_TOKEN": hub.token if source == "variable" else None}) == ["w"]
    sent = {(request.host, request.headers.get("Authorization")) for request in hub.requests}
    assert sent == {("hub", "Bearer test-token"), ("storage", None)}


def test_a_token_of_two_lines_is_not_sent_or_shown(hub, model):
    assert "first" not in assert_fails(*DOWNLOAD, NAME, says="HF_TOKEN", env={"HF_TOKEN": "first\nsecond"})
    assert not hub.requests


@pytest.mark.parametrize("how", [[], ["--stream"]])
def test_a_stale_token_does_not_block_a_public_model(hub, model, how):
    hub.rejected_token = "stale"
    assert "rejects your token" in run(*DOWNLOAD, NAME, *how, env={"HF_TOKEN": "stale"}).stderr
    assert sum("Authorization" in request.headers for request in hub.requests) == 1
    assert_fails(*DOWNLOAD, "hf:owner/private", says="rejects your token", env={"HF_TOKEN": "stale"})


def test_gated_repository(hub, model):
    hub.token, hub.gated = "test-token", True
    assert_fails(*DOWNLOAD, NAME, says=["gated", f"{hub.url()}/{REPOSITORY}", "HF_TOKEN"])
    assert_fails(*DOWNLOAD, NAME, says=["gated", "your token"], env={"HF_TOKEN": "another"})
    assert names(env={"HF_TOKEN": hub.token}) == ["w"]


def test_missing_repository_or_revision(model, tmp_path):
    assert_fails(
        *DOWNLOAD, "hf:owner/typo", says=["hf:owner/typo", "not found", "HF_TOKEN"], untouched=tmp_path
    )
    assert_fails(*DOWNLOAD, f"{NAME}@v9", says=["no branch", "v9"], untouched=tmp_path)


@pytest.mark.parametrize(
    "name", ["hf:", "hf:a b/c", "hf:../x", "hf:a--b/c", f"{NAME}@", f"{NAME}@..", f"{NAME}/../x"]
)
def test_malformed_name(hub, name):
    assert_fails(*DOWNLOAD, name, says="hf:OWNER/NAME", status=2)
    assert not hub.requests


def test_paths_from_the_server_stay_in_the_snapshot(hub, weights, tmp_path):
    outside = ["../../../../out.safetensors", str(tmp_path / "out.safetensors")]
    for path in outside:
        hub.publish({path: weights()})
        assert_fails(*DOWNLOAD, NAME, says="repository lacks")
        hub.publish({path: weights(), f"{WEIGHTS}.index.json": index(w=path)})
        assert_fails(*DOWNLOAD, NAME, says=[path, "outside"])
    hub.faults["api"] = [alter(lambda _: json.dumps({"sha": "../../../out"}).encode())]
    assert_fails(*DOWNLOAD, NAME, says="does not answer as")
    assert not list(tmp_path.rglob("out*"))
