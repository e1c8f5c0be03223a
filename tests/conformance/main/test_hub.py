"""One cache, shared in both directions with huggingface_hub, on a real repository."""

import os
from contextlib import closing

import huggingface_hub as hf
import pytest
from safetensors import safe_open

from support import inspect, mock_hub, tree_state

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
NEEDED = {"model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt"}


def tensors(cache, **variables):
    listed = inspect(f"hf:{REPOSITORY}", "--stats", env={"HF_HUB_CACHE": cache, **variables})["tensors"]
    return {tensor["name"]: tensor["shape"] for tensor in listed}


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    """A cache that tensorpress filled, and the files in it."""
    cache = tmp_path_factory.mktemp("ours")
    tensors(cache)
    scan = hf.scan_cache_dir(cache)
    assert not scan.warnings
    ((revision,),) = (repository.revisions for repository in scan.repos)
    assert revision.refs == {"main"}
    assert revision.commit_hash == hf.model_info(REPOSITORY).sha
    return cache, {str(file.file_path.relative_to(revision.snapshot_path)) for file in revision.files}


def test_only_what_is_needed_is_fetched(ours):
    _, files = ours
    assert files >= NEEDED
    assert all(file.endswith((".json", ".txt")) for file in files - {"model.safetensors", "README.md"})


def test_huggingface_hub_takes_our_files(ours):
    cache, files = ours
    (blobs,) = cache.glob("models--*/blobs")
    before = tree_state(blobs)
    for file in files:
        offline = hf.hf_hub_download(REPOSITORY, file, cache_dir=cache, local_files_only=True)
        assert hf.hf_hub_download(REPOSITORY, file, cache_dir=cache) == offline
    assert tree_state(blobs) == before


def test_we_take_its_files_and_lay_ours_out_the_same(ours, tmp_path):
    cache, files = ours
    snapshot = hf.snapshot_download(REPOSITORY, cache_dir=tmp_path, allow_patterns=sorted(files))
    with safe_open(f"{snapshot}/model.safetensors", "numpy") as file:
        expected = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118

    before = tree_state(tmp_path)
    assert tensors(tmp_path, HF_HUB_OFFLINE=1) == expected
    assert tensors(tmp_path) == expected
    assert tree_state(tmp_path) == before

    for file in files:
        theirs = tmp_path / snapshot / file
        mine = cache / theirs.relative_to(tmp_path)
        assert os.readlink(mine) == os.readlink(theirs)
        assert mine.read_bytes() == theirs.read_bytes()


def test_the_mock_hub_satisfies_the_real_client(tmp_path):
    """The command-line tests rest on the mock, so it must be a hub that huggingface_hub accepts too."""
    files = {f"{i}.json": b"[%d]" % i for i in range(7)} | {"deep/model.safetensors": b"weights"}
    with closing(mock_hub.MockHub()) as hub:
        hub.publish(files)
        snapshot = hf.snapshot_download(
            mock_hub.REPOSITORY, cache_dir=tmp_path, endpoint=hub.url(), token=False
        )
    for path, data in files.items():
        assert (tmp_path / snapshot / path).read_bytes() == data
        assert (tmp_path / snapshot / path).resolve().name == mock_hub.blob_name(path, data)
