"""HDF5 as a model format, with h5py on the other side."""

import h5py
import numpy as np
import pytest

from support import assert_fails, command, inspect, run, safetensors_file
from support.arrays import assert_identical
from support.program import run_tool

TYPES = ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?", "c8"]


def samples(shape, order="<"):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) * 7 % 113
    return {f"group/{name}": np.array(values, order + name) for name in TYPES}


def write(path, tensors, storage=None, **options):
    with h5py.File(path, "w", **options) as file:
        for name, values in tensors.items():
            file.create_dataset(name, data=values, **(storage or {}))
    return path


def converted(path):
    run("convert", path, path.with_suffix(".safetensors"), "--no-sync")
    return safetensors_file.read(path.with_suffix(".safetensors"))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("shape", "storage", "options"),
    [
        ((), {}, {}),
        ((0, 3), {}, {}),
        ((5, 6, 7), {}, {"userblock_size": 1024}),
        ((5, 6, 7), {"chunks": (2, 4, 3)}, {"libver": ("v110", "v110")}),
        ((50, 70), {"compression": "gzip", "shuffle": True, "fletcher32": True}, {}),
        ((50, 70), {"compression": "lzf"}, {"track_order": True}),
    ],
)
def test_reads_what_h5py_writes(tmp_path, order, shape, storage, options):
    path = write(tmp_path / "é m.H5", samples(shape, order), storage, **options)
    assert_identical(converted(path), samples(shape))


def test_reads_chunks_across_many_tiles_and_values_never_written(tmp_path):
    big = np.arange(3 * 701 * 1003, dtype="f4").reshape(3, 701, 1003)
    with h5py.File(write(tmp_path / "m.h5", {"big": big}, {"chunks": (2, 100, 300)}), "a") as file:
        file.create_dataset("filled", (4,), "i2", fillvalue=9)
    assert_identical(converted(tmp_path / "m.h5"), {"big": big, "filled": np.full(4, 9, "i2")})


def test_h5py_reads_what_we_write_and_the_bytes_are_stable(tmp_path):
    tensors = samples((3, 5)) | {"scalar": np.array(2.5, "f4"), "a/b/é": np.zeros((0, 2), "f4")}
    source = safetensors_file.write(tmp_path / "m.safetensors", tensors)
    for name, threads in [("a.h5", 1), ("b.h5", 3)]:
        run("convert", source, tmp_path / name, "--threads", threads)
    with h5py.File(tmp_path / "a.h5") as file:
        assert_identical({name: np.asarray(file[name]) for name in tensors}, tensors)
        assert h5py.h5g.get_objinfo(file["scalar"].id).mtime == 0
    assert (tmp_path / "a.h5").read_bytes() == (tmp_path / "b.h5").read_bytes()
    run("compare", source, tmp_path / "a.h5", "--strict")


def test_attributes_and_empty_groups_survive(tmp_path):
    with h5py.File(write(tmp_path / "a.h5", {"g/w": [1.0]}), "a") as file:
        file.attrs["title"] = "é"
        file["g"].attrs["names"] = np.array([b"x", b"yz"])
        file["g/w"].attrs["step"] = 7
        file.create_group("empty")
    assert inspect(tmp_path / "a.h5")["metadata"] == {"title": "é", "g@names": ["x", "yz"], "g/w@step": 7}
    run("convert", tmp_path / "a.h5", tmp_path / "b.h5")
    with h5py.File(tmp_path / "b.h5") as file:
        assert list(file) == ["empty", "g"]
        assert (file.attrs["title"], file["g/w"].attrs["step"]) == ("é", 7)
        assert list(file["g"].attrs["names"]) == ["x", "yz"]


@pytest.mark.parametrize("names", [["a", "a/b"], ["a//b"], ["a/./b"]])
def test_names_that_are_no_paths_are_refused(tmp_path, names):
    source = safetensors_file.write(tmp_path / "m.safetensors", dict.fromkeys(names, np.ones(1)))
    assert_fails("convert", source, tmp_path / "m.h5", says=[names[-1], "--recipe"], untouched=tmp_path)


def test_other_files_are_never_read(tmp_path):
    other = write(tmp_path / "other.h5", {"w": [1.0]})
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file["link"] = h5py.ExternalLink(str(other), "w")
        file["through"] = h5py.SoftLink("/link")
        file["loop"] = file
        file.create_dataset("outside", (8,), "u1", external=[(str(other), 0, 8)])
    assert [tensor["name"] for tensor in inspect(tmp_path / "m.h5")["tensors"]] == ["link", "outside"]
    words = ["convert", tmp_path / "m.h5", tmp_path / "m.npz", "--allow-mismatch"]
    assert_fails(*words, says="other files", untouched=tmp_path)


def test_a_damaged_chunk_is_named(tmp_path):
    path = write(tmp_path / "m.h5", {"w": np.arange(999)}, {"compression": "gzip"})
    with h5py.File(path) as file:
        offset = file["w"].id.get_chunk_info(0).byte_offset
    with open(path, "r+b") as file:
        file.seek(offset + 20)
        file.write(bytes(40))
    assert_fails("convert", path, tmp_path / "m.npz", says=[path, "'w'", "damaged"], untouched=tmp_path)


def test_damage_anywhere_gives_at_most_one_error(tmp_path):
    whole = write(tmp_path / "m.h5", {"g/w": np.arange(99)}, {"compression": "gzip"}).read_bytes()
    used = np.flatnonzero(np.frombuffer(whole, "u1"))
    refused = 0
    for offset in used[:: len(used) // 60]:
        (tmp_path / "m.h5").write_bytes(whole[:offset] + bytes([whole[offset] ^ 0x80]) + whole[offset + 1 :])
        result = run("inspect", tmp_path / "m.h5", "--stats", status=None)
        lines = result.stderr.splitlines()
        assert all(line.startswith("tensorpress: ") for line in lines), result.stderr
        assert sum(": error: " in line for line in lines) == result.returncode
        refused += result.returncode
    assert refused > 20


def test_a_link_to_another_file_is_not_dropped_unasked(tmp_path):
    with h5py.File(write(tmp_path / "m.h5", {"w": [1.0]}), "a") as file:
        file["rest"] = h5py.ExternalLink("other.h5", "/")
    words = ["convert", tmp_path / "m.h5", tmp_path / "m.npz"]
    assert_fails(*words, says=["'rest'", "link to another file"], untouched=tmp_path)
    assert "'rest' is left out" in run(*words, "--allow-mismatch").stderr
    assert list(np.load(tmp_path / "m.npz")) == ["w"]


def bytes_read(*words):
    """By the program and its helper, as the kernel adds them to the shell that waits for them."""
    said = run_tool(["sh", "-c", '"$@" && grep rchar /proc/$$/io', "sh", *command(*words)]).stdout
    return int(said.split()[-1])


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((17 << 20,), (17 << 20,)), ((2100, 8300), (2100, 100)), ((3, 40, 30000), (3, 40, 5))],
    ids=["one", "columns", "many"],
)
def test_each_chunk_is_read_about_once(tmp_path, shape, chunks):
    values = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    source = write(tmp_path / "m.h5", {"w": values}, {"chunks": chunks, "shuffle": True})
    assert bytes_read("convert", source, tmp_path / "m.npy", "--no-sync") < 4 * values.nbytes
    assert np.array_equal(np.load(tmp_path / "m.npy", mmap_mode="r"), values)
    for file in tmp_path.iterdir():
        file.unlink()


def test_datasets_that_are_read_in_turn(tmp_path):
    values = np.arange(1 << 22, dtype="i4").reshape(2048, 2048)
    source = write(tmp_path / "m.h5", {"a": values, "b": -values}, {"chunks": values.shape, "shuffle": True})
    recipe = tmp_path / "recipe.json"
    recipe.write_text('{"rules": [{"a": ["a: n x", "b: n y"], "b": "c: n x+y"}]}')
    words = ["convert", source, tmp_path / "m.npy", "--recipe", recipe, "--no-sync"]
    assert bytes_read(*words) < 10 * source.stat().st_size
    assert np.array_equal(np.load(tmp_path / "m.npy"), np.hstack([values, -values]))
    assert_fails(*words, says="TMPDIR", env={"TMPDIR": tmp_path / "absent"}, untouched=tmp_path)
