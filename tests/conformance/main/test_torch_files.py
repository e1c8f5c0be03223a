"""torch.save and safetensors files, against torch, safetensors and transformers."""

import argparse
import collections
import copy
import json
import pathlib
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from support import assert_fails, command, inspect, run
from support.measure import measure
from support.real import GPT2, SMOLLM2, fetch

pytestmark = pytest.mark.filterwarnings("ignore")

LEGACY_DTYPES = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64 complex128"
NEWER_DTYPES = (
    "uint16 uint32 uint64 complex32 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz "
    "float8_e8m0fnu float4_e2m1fn_x2"
)


def random_tensor(name, *shape):
    dtype = getattr(torch, name)
    data = torch.randint(2 if dtype == torch.bool else 256, (*shape, dtype.itemsize), dtype=torch.uint8)
    return data.view(dtype).squeeze(-1)


def bits(tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    same_size = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}.get(tensor.element_size())
    return (tensor.view(same_size) if same_size else tensor).numpy().tobytes()


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert bits(actual[name]) == bits(tensor), name


def converted(path, *options):
    """What torch loads from our copy of the file."""
    output = path.with_name("ours.pt")
    run("convert", path, output, *options)
    with zipfile.ZipFile(output) as archive:
        assert archive.testzip() is None
    tensors = torch.load(output, weights_only=True, mmap=True)
    assert all(tensor.data_ptr() % 64 == 0 for tensor in tensors.values())
    return tensors


def save(folder, value, **options):
    torch.save(value, folder / "theirs.pt", **options)
    return folder / "theirs.pt"


def network():
    net = nn.Sequential(
        nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Sequential(nn.Flatten(), nn.Linear(3, 4, False))
    )
    return net.to(memory_format=torch.channels_last).eval()


@pytest.fixture(scope="module")
def zoo():
    torch.manual_seed(0)
    base, waves = torch.randn(6, 8, 10), torch.randn(3, 4, dtype=torch.complex64)
    tagged = torch.randn(3)
    tagged.note = "an attribute"
    parameter = nn.Parameter(torch.randn(2, 2))
    parameter.note = "an attribute"
    return {name: random_tensor(name, 3, 5).t() for name in LEGACY_DTYPES.split()} | {
        "base": base,
        "tied": base,
        "permuted": base.permute(2, 0, 1),
        "stepped": base[1:5:2, 3, ::3],
        "broadcast": base[2, 3].expand(4, 10),
        "windows": base.flatten().unfold(0, 7, 3),
        "scalar": base[1, 2, 3],
        "empty": torch.empty(0, 3),
        "parameter": nn.Parameter(torch.randn(4)),
        "parameter with state": parameter,
        "tagged": tagged,
        "conjugated": waves.conj(),
        "negated": waves.clone().conj().imag,
        "negated complex": torch._neg_view(waves),
        "negated and conjugated": torch._neg_view(waves.conj()),
        "negated integers": torch._neg_view(torch.arange(-3, 300, dtype=torch.int16)),
        "名前": torch.ones(1),
    }


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_types_and_views(tmp_path, zoo, protocol, zipped):
    path = save(tmp_path, zoo, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_same(converted(path), zoo)


@pytest.mark.parametrize("zipped", [True, False])
def test_types_with_untyped_storage(tmp_path, zipped):
    tensors = {name: random_tensor(name, 4, 6)[1:].t() for name in NEWER_DTYPES.split()}
    assert_same(converted(save(tmp_path, tensors, _use_new_zipfile_serialization=zipped)), tensors)


def repack(path, change=lambda name, data: data):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in sorted(members.items()):
            archive.writestr(name, data)
    return path


def test_deflated(tmp_path, zoo):
    assert_same(converted(repack(save(tmp_path, zoo))), zoo)


def test_big_endian(tmp_path):
    tensors = {name: random_tensor(name, 3, 5).t() for name in LEGACY_DTYPES.split()}
    path = repack(save(tmp_path, tensors), lambda name, data: b"big" if name.endswith("byteorder") else data)
    swapped = torch.load(path)
    assert bits(swapped["float32"]) != bits(tensors["float32"])
    assert_same(converted(path), swapped)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("zipped", [True, False])
def test_whole_module(tmp_path, protocol, zipped):
    net = network()
    net.register_buffer("cache", torch.ones(2), persistent=False)
    net.plain_attribute = torch.ones(2)
    net.add_module("again", net[0])
    net[1].__dict__["parent"] = net
    path = save(tmp_path, net, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_same(converted(path), net.state_dict())


def test_torchscript(tmp_path):
    net, path = network(), tmp_path / "script.pt"
    for module in (
        torch.jit.script(net),
        torch.jit.trace(net, torch.ones(1, 2, 2, 2)),
        torch.jit.script(nn.LSTM(2, 3)),
    ):
        module.save(path)
        assert_same(converted(path), module.state_dict())
    torch.jit.freeze(torch.jit.script(net)).save(path)
    assert_fails("convert", path, tmp_path / "out.pt", says=["frozen", "state_dict()"], untouched=tmp_path)


def test_torchscript_constants(tmp_path):
    table = torch.arange(6.0).reshape(2, 3)

    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + table

    module = torch.jit.trace(Shifted(3, 3), torch.ones(2, 3))
    module.save(tmp_path / "script.pt")
    assert_same(converted(tmp_path / "script.pt"), module.state_dict() | {"CONSTANTS.c0": table})


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_numpy_arrays_inside(tmp_path, protocol):
    values = np.random.default_rng(0).standard_normal((30, 40, 50))
    arrays = {
        "plain": values,
        "fortran": values.T,
        "permuted": values.transpose(1, 2, 0),
        "big": values[0].astype(">f4"),
        "flags": values[0, 0] > 0,
        "empty": np.zeros((0, 2), "i4"),
    }
    expected = {
        name: torch.tensor(array.astype(array.dtype.newbyteorder("<"))) for name, array in arrays.items()
    }
    assert_same(converted(save(tmp_path, arrays, pickle_protocol=protocol)), expected)
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps(arrays, protocol))
    assert_same(converted(tmp_path / "plain.pkl"), expected)


def test_training_checkpoint(tmp_path):
    net = network()
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.ones(1, 2, 2, 2)).sum().backward()
    optimizer.step()
    checkpoint = {
        "epoch": 7,
        "model_state_dict": net.state_dict(),
        "opt": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1),
        "loss": torch.tensor(0.5),
        "rng": (torch.get_rng_state(), np.random.get_state()),
        "args": argparse.Namespace(out=pathlib.Path("x"), best=np.float64(1), seed=2**70, kinds={1, 2}),
        "callbacks": {
            nn.Linear: collections.defaultdict(list),
            "raw": b"\xff",
            "device": torch.device("cpu"),
        },
    }
    path = save(tmp_path, checkpoint)
    assert_same(converted(path), net.state_dict())
    assert_same(converted(path, "--key", "opt.state.0"), optimizer.state_dict()["state"][0])
    assert inspect(path)["metadata"] == {"epoch": 7}

    average = copy.deepcopy(net).half()
    path = save(tmp_path, checkpoint | {"ema": average})
    assert_fails("convert", path, tmp_path / "out.pt", says=["--key model_state_dict", "--key ema"])
    assert_same(converted(path, "--key", "ema"), average.state_dict())


def quantized_layer():
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: {"w": torch.eye(3).to_sparse()}, ["'w'", "sparse", "to_dense"]),
        (lambda: {"w": torch.eye(3).to_sparse_csr()}, ["'w'", "sparse"]),
        (lambda: {"w": torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)}, ["'w'", "quantized"]),
        (lambda: {"w": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])}, ["'w'", "nested"]),
        (lambda: nn.Linear(2, 3, device="meta"), ["no data", "meta"]),
        (quantized_layer, ["_packed_params", "quantized"]),
        (lambda: quantized_layer().state_dict(), ["_packed_params", "quantized"]),
    ],
)
def test_tensors_without_plain_values_are_listed_and_refused(tmp_path, make, says):
    path = save(tmp_path, make())
    assert inspect(path)["tensors"]
    assert_fails("convert", path, tmp_path / "out.safetensors", says=[path, *says], untouched=tmp_path)


def test_pickle_dump_of_tensors(tmp_path):
    (tmp_path / "dumped.pkl").write_bytes(pickle.dumps({"w": torch.ones(2)}))
    assert_fails("inspect", tmp_path / "dumped.pkl", says=["'w'", "torch.save"])


@pytest.fixture
def roomy(tmp_path):
    """A folder for large files, which go at once."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def by_name(tensors):
    return dict(sorted(tensors.items()))


def test_safetensors_of_every_type(tmp_path):
    names = set(f"{LEGACY_DTYPES} {NEWER_DTYPES}".split()) - {"complex32", "complex128"}
    tensors = {name: random_tensor(name, 3, 4) for name in sorted(names)}
    safetensors.torch.save_file(tensors, tmp_path / "theirs.safetensors", {"format": "pt"})
    assert_same(by_name(converted(tmp_path / "theirs.safetensors")), tensors)
    run("convert", save(tmp_path, tensors), tmp_path / "ours.safetensors")
    assert_same(by_name(safetensors.torch.load_file(tmp_path / "ours.safetensors")), tensors)
    assert (tmp_path / "ours.safetensors").read_bytes() == (tmp_path / "theirs.safetensors").read_bytes()


def test_transformers_loads_our_shards(roomy):
    from transformers import AutoModelForCausalLM

    expected = AutoModelForCausalLM.from_pretrained(fetch(SMOLLM2)).state_dict()
    source = fetch(SMOLLM2)
    for form, pattern in ("torch", "pytorch_model-*.bin"), ("safetensors", "model-*.safetensors"):
        run("convert", source, roomy / form, "--to", form, "--max-shard-size", "100MB", "--no-sync")
        source = roomy / form
        assert len(list(source.glob(pattern))) == 3
        assert_same(AutoModelForCausalLM.from_pretrained(source).state_dict(), expected)


@pytest.mark.thorough
def test_a_real_model_pickled_whole(roomy):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(fetch(GPT2), dtype=torch.float16)
    path = save(roomy, {"model": model, "epoch": 1})
    assert_same(converted(path), model.state_dict())
    run("convert", path, roomy / "ours.npz", "--no-sync")
    with np.load(roomy / "ours.npz") as arrays:
        assert_same({name: torch.from_numpy(array) for name, array in arrays.items()}, model.state_dict())


@pytest.mark.thorough
def test_past_4_gib(roomy):
    size = 2**32 + 64
    header = json.dumps(
        {
            "large": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]},
            "after": {"dtype": "U8", "shape": [2], "data_offsets": [size, size + 2]},
        }
    ).encode()
    with open(roomy / "sparse.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.seek(size - 2, 1)
        file.write(bytes([1, 2, 3, 4]))
    assert (
        measure(command("convert", roomy / "sparse.safetensors", roomy / "m.pt", "--no-sync")).peak_mb < 256
    )
    loaded = torch.load(roomy / "m.pt", weights_only=True, mmap=True)
    assert loaded["large"].shape == (size,)
    assert loaded["large"][-3:].tolist() + loaded["after"].tolist() == [0, 1, 2, 3, 4]
    with zipfile.ZipFile(roomy / "m.pt") as archive:
        assert archive.testzip() is None
    run("convert", roomy / "m.pt", roomy / "after.npy", "--key", "after")
    assert np.load(roomy / "after.npy").tolist() == [3, 4]


def test_torch_s_own_file_past_4_gib(roomy):
    with torch.serialization.skip_data():  # leaves holes where the data would be
        large = torch.empty(2**32 + 64, dtype=torch.uint8)
        path = save(roomy, {"tail": large[-3:], "after": torch.empty(2, dtype=torch.uint8)})
    reader = torch._C.PyTorchFileReader(str(path))
    with open(path, "r+b") as file:
        for offset, data in (
            (reader.get_record_offset("data/0") + len(large) - 3, b"abc"),
            (reader.get_record_offset("data/1"), b"de"),
        ):
            file.seek(offset)
            file.write(data)
    assert {name: bits(tensor) for name, tensor in converted(path).items()} == {
        "tail": b"abc",
        "after": b"de",
    }
