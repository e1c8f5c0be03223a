"""Random jobs into random folders that hold other files, links and a second job: whatever is not named as an
output survives. A failure names its seed."""

import os
import random
from pathlib import Path

import pytest

from support import hf_folder, onnx_file, run, savedmodel_file, synthetic
from support.odd_system import environment, paused

SEEDS = range(1000 if os.environ.get("THOROUGH") else 30)
FOLDERS = [".", "a", "a/b", "m"]
NAMES = [
    "README.md", "LICENSE", "modeling.py", "config.json", "tokenizer.json", "notes.txt", ".git/HEAD",
    ".hidden", "2023/sales.csv", "1/x", "model.safetensors", "model_1-of-5.safetensors",
    "model-00001-of-00002.safetensors", "model.safetensors.bak", "m.zip", "m.gguf", "m-00001-of-00002.gguf",
    "m.safetensors", "m.pt", "variables/notes.txt", "assets/words.txt", "config.pbtxt.old",
]  # fmt: skip

# A job's words, with {} for its output; that output below the chosen folder; and the user's files that it
# names, from the same folder. A model's config and tokenizer go with its weights.
SIDE_FILES = ["config.json", "tokenizer.json"]
JOBS = [
    ("convert IN/hf {}", "", ["model.safetensors"]),
    ("convert IN/hf {} --dtype bf16 --max-shard-size 9KB", "", ["model.safetensors"]),
    ("convert IN/hf {} --max-shard-size 9KB --part 1/2", "", ["model.safetensors"]),
    ("convert IN/hf {} --max-shard-size 9KB --resume", "", []),
    ("convert IN/hf {} --to torch", "", []),
    ("convert IN/hf {}", "m.safetensors", ["m.safetensors"]),
    ("convert IN/hf {} --max-shard-size 9KB", "m.pt", ["m.pt"]),
    ("quantize IN/m.gguf {} Q8_0", "m.gguf", ["m.gguf"]),
    ("quantize IN/m.gguf {} Q8_0 --max-shard-size 100KB", "m.gguf", ["m.gguf"]),
    ("package IN/m.onnx -o {}", "", []),
    ("package IN/m.onnx -o {} --force", "", []),
    ("package IN/m.onnx -o {} --force --no-zip --model-version 2023", "", []),
    ("optimize -I IN/saved -O {}", "", []),
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    hf_folder.write_llama(folder / "hf")
    hf_folder.write_tokenizer(folder / "hf")
    for name in ("README.md", "LICENSE", "modeling.py"):
        (folder / "hf" / name).write_text("the model's")
    synthetic.llama_gguf(folder / "m.gguf", layers=1, hidden=256, vocabulary=260, tied=True)
    onnx_file.linear(folder / "m.onnx")
    savedmodel_file.recommender(folder / "saved")
    return folder


def state_of(path):
    if os.path.islink(path):
        return "link", os.readlink(path)
    return ("file", Path(path).read_bytes(), os.stat(path).st_mode) if os.path.isfile(path) else None


class World:
    def __init__(self, seed, inputs):
        self.random, self.inputs = random.Random(seed), inputs
        self.system = {"locks": self.random.choice(["usual", "nfs", "none", "node-local"])}
        self.users = {}  # what the user has made, by its real path
        os.symlink("a", "link")
        self.users[os.path.abspath("link")] = state_of("link")

    def scatter(self, count):
        for _ in range(count):
            path = Path(self.random.choice(FOLDERS), self.random.choice(NAMES)).absolute()
            if os.path.lexists(path):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            files = [name for name, state in self.users.items() if state[0] == "file"]
            if files and self.random.random() < 0.25:
                path.symlink_to(self.random.choice(files))
            else:
                path.write_bytes(self.random.randbytes(20))
                path.chmod(self.random.choice([0o600, 0o644]))
            self.users[str(path)] = state_of(path)

    def choose_job(self):
        """Its arguments, and a function that gives the paths which it names as things stand."""
        line, name, named = self.random.choice(JOBS)
        folder = self.random.choice([*FOLDERS, "link", "new/../a", "link/b", os.path.abspath("m")])

        def outputs():
            real = os.path.realpath(folder)
            has_weights = any(Path(real).glob("*model*-of-0*")) or any(
                os.path.lexists(f"{real}/{file}") for file in ("model.safetensors", "pytorch_model.bin")
            )
            paths = {f"{real}/{file}" for file in named}
            if name:
                return paths | {os.path.realpath(path) for path in paths}
            return paths | {f"{real}/{file}" for file in SIDE_FILES if has_weights and "convert" in line}

        words = line.replace("{}", f"{folder}/{name}").split()
        return [*(word.replace("IN/", f"{self.inputs}/") for word in words), "--no-sync"], outputs

    def check(self, named, history):
        for path, state in list(self.users.items()):
            if state_of(path) != state:
                assert path in named, f"{path} did not survive {history}"
                del self.users[path]

    def play(self):
        """One job, while a second is held in mid-write and is then killed or let go."""
        (held, held_outputs), (argv, outputs) = self.choose_job(), self.choose_job()
        host = self.random.choice(["node1", "node2"])
        named = held_outputs()
        with paused(*held, may_end=True, host=host, **self.system) as other:
            self.check(named, held)
            self.scatter(3)
            own = outputs()
            result = run(*argv, status=None, env=environment(**self.system))
            assert result.returncode in (0, 1), result.stderr
            self.check(own, argv)
            named |= held_outputs()
            if self.random.random() < 0.3:
                other.murder()
            else:
                assert other.finish()[0] in (0, 1)
            self.check(named, held)
        return result.returncode == 0


def test_every_file_that_is_not_named_survives(inputs, tmp_path, monkeypatch):
    successes = 0
    for seed in SEEDS:
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        world = World(seed, inputs)
        world.scatter(world.random.randrange(25))
        try:
            successes += sum(world.play() for _ in range(3))
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    assert successes > len(SEEDS), "refusing most jobs would pass for safe"
