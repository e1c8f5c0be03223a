"""A real Triton server, on a loopback port of its own, with a stub for its ONNX Runtime backend."""

import contextlib
import http.client
import importlib.util
import json
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import onnx_file as ox
from support import run
from support.program import run_tool
from support.triton_configs import CORE_FAULTS, GOOD, SOUND, write_repository

SERVER = Path(importlib.util.find_spec("pytriton").origin).parent / "tritonserver" / "bin" / "tritonserver"


class Server:
    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.log = log

    def post(self, path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("POST", f"/v2/{path}")
            response = connection.getresponse()
            return response.status, response.read()

    def listens(self):
        """The log says that HTTP has started a moment before it has."""
        with socket.socket() as probe:
            return "Started HTTP" in self.log.read_text() and probe.connect_ex(("127.0.0.1", self.port)) == 0

    def ready(self):
        """The names and versions that are being served."""
        index = json.loads(self.post("repository/index")[1])
        return {(model["name"], model["version"]) for model in index if model.get("state") == "READY"}

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.log.read_text()[-3000:]
            time.sleep(0.05)


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backends")
    library = folder / "onnxruntime" / "libtriton_onnxruntime.so"
    library.parent.mkdir()
    run_tool(["cc", "-shared", "-fPIC", Path(__file__).with_name("stub_backend.c"), "-o", library])

    @contextlib.contextmanager
    def start(*arguments):
        server = Server(folder / "log")
        network = (
            f"--http-address=127.0.0.1 --http-port={server.port} --allow-grpc=false --allow-metrics=false"
        )
        argv = [SERVER, f"--backend-directory={folder}", *network.split(), *arguments]
        with server.log.open("w") as log, subprocess.Popen(argv, stdout=log, stderr=log) as process:
            try:
                server.wait_for(lambda: process.poll() is not None or server.listens())
                assert process.poll() is None, server.log.read_text()[-3000:]
                yield server
            finally:
                process.kill()

    return start


def test_it_loads_every_test_model_that_is_packaged(serve, tmp_path):
    for path in Path(onnx.__file__).parent.glob("backend/test/data/*/*/model.onnx"):
        shutil.copy(path, tmp_path / f"{path.parts[-3]}-{path.parts[-2]}.onnx")
    run("package", tmp_path, "--no-sync", "--no-run", "--quiet", status=1)
    names = {path.name for path in tmp_path.iterdir() if path.is_dir()}
    with serve(f"--model-repository={tmp_path}", "--disable-auto-complete-config") as server:
        assert server.ready() == {(name, "1") for name in names}
    print(f"the server loaded {len(names)} models")
    assert len(names) > 1450


def identity(path, shape, element=ox.FLOAT, name="x"):
    nodes = [ox.node("Identity", [name], "y")]
    return ox.write(path, nodes, [ox.value(name, shape, element)], [ox.value("y", shape, element)])


MODELS = {
    "vector": lambda path: identity(path, ["n"], ox.STRING),
    "scalar": lambda path: identity(path, [], ox.BOOL),
    "image": lambda path: identity(path, ["n", 3, "h", "w"]),
    "half": lambda path: identity(path, [2, 2], ox.FLOAT16),
    "it's+($1)": lambda path: identity(path, ["n", 2], name="a\"b\\c'$(d)\né"),
    "column": lambda path: ox.write(
        path,
        [ox.node("ReduceSum", "xa", "y", keepdims=0)],
        [ox.value("x", ["n", 4])],
        [ox.value("y", ["m"])],
        [ox.tensor("a", np.int64([1]))],
    ),
    "completed": lambda path: ox.write(
        path,
        [ox.node("Tile", "xr", "y")],
        [ox.value("x", [1, "s"]), ox.value("r", [2], ox.INT64)],
        [ox.value("y", [1, "t"])],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_printed_commands_work(serve, tmp_path, name):
    MODELS[name](tmp_path / f"{name}.onnx")
    (tmp_path / "not a model").mkdir()
    (tmp_path / "classes.txt").write_text("a\nb\n")
    labels = [] if name == "completed" else ["--labels", tmp_path / "classes.txt"]
    lines = run(
        "package", tmp_path, "--warmup", "--instances", 2, "--kind", "auto", *labels
    ).stdout.splitlines()
    start, request = lines[-3], lines[-1]
    with serve(*shlex.split(start)[1:]) as server:
        request = request.replace("localhost:8000", f"--noproxy '*' 127.0.0.1:{server.port}")
        assert json.loads(run_tool(["sh", "-c", request]).stdout).get("model_name") == name


def test_a_name_that_no_url_can_hold_loads_and_gets_a_warning(serve, tmp_path):
    said = run("package", identity(tmp_path / "ü b.onnx", [1])).stdout
    assert "give a --name" in said and "curl" not in said
    with serve(f"--model-repository={tmp_path}") as server:
        assert server.ready() == {("ü b", "1")}
        assert b"unknown model" in server.post("models/%C3%BC%20b/infer")[1]


def test_it_agrees_with_check(serve, tmp_path):
    configs = SOUND | {name: text for name, (text, _) in CORE_FAULTS.items()}
    write_repository(tmp_path, configs | {"leading_zero": GOOD})
    (tmp_path / "leading_zero" / "1").rename(tmp_path / "leading_zero" / "01")
    report = run("package", "--check", tmp_path, status=1).stdout.splitlines()
    with serve(f"--model-repository={tmp_path}", "--model-control-mode=explicit") as server:
        for name in [*configs, "leading_zero"]:
            server.post(f"repository/models/{name}/load")
        loaded = {name for name, _ in server.ready()}
    assert loaded == {line.removesuffix(": ok") for line in report if line.endswith(": ok")} == set(SOUND)


def test_a_polling_server_never_sees_half_a_model(serve, tmp_path):
    repository = tmp_path / "repository"
    repository.mkdir()
    (tmp_path / "w.bin").write_bytes(np.random.default_rng(0).bytes(40_000_000))
    model = ox.linear(tmp_path / "m.onnx", weight=ox.external("w", [4, 3], "w.bin"))
    polling = ["--model-control-mode=poll", "--repository-poll-secs=1"]
    with serve(f"--model-repository={repository}", *polling) as server:
        run("package", model, "-o", repository)
        server.wait_for(lambda: server.ready() == {("m", "1")})
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            run("package", model, "-o", repository, "--force")
        run("package", model, "-o", repository, "--model-version", 2)
        server.wait_for(lambda: server.ready() == {("m", "2")})
        assert not [
            line for line in server.log.read_text().splitlines() if line[:1] == "E" and "odel" in line
        ]
