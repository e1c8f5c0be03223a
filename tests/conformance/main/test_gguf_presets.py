"""`quantize` beside llama-quantize and llama-gguf-split, on small random models."""

import re
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import pytest

from support import gguf_file, llamacpp, run
from support.llama_variants import edit, expert_gguf, importance_for, types_of, write_imatrix
from support.synthetic import llama_gguf, weights

PRESETS = [
    "F32",
    "F16",
    "BF16",
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q2_K",
    "Q2_K_S",
    "Q3_K_S",
    "Q3_K_M",
    "Q3_K_L",
    "Q4_K_S",
    "Q4_K_M",
    "Q5_K_S",
    "Q5_K_M",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4_MOE",
    "TQ1_0",
    "TQ2_0",
]
GRID_PRESETS = [
    "IQ1_S",
    "IQ1_M",
    "IQ2_XXS",
    "IQ2_XS",
    "IQ2_S",
    "IQ2_M",
    "IQ3_XXS",
    "IQ3_XS",
    "IQ3_S",
    "IQ3_M",
]
WIDE_PRESETS = {
    "Q2_K_L": "Q2_K",
    "Q3_K_XL": "Q3_K_L",
    "Q4_K_L": "Q4_K_M",
    "Q5_K_L": "Q5_K_M",
    "Q6_K_L": "Q6_K",
}


def as_falcon(metadata, _):
    for key in [key for key in metadata if key.startswith("llama.")]:
        metadata[key.replace("llama", "falcon").replace("rms_", "")] = metadata.pop(key)
    metadata["general.architecture"] = "falcon"


def add_shared_experts(_, tensors):
    for name in [name for name in tensors if "_exps" in name]:
        tensors[name.replace("_exps", "_shexp")] = weights(name, tensors[name].shape[1:])


MODELS = {
    "dense": lambda path: llama_gguf(path, layers=17, hidden=256),
    "tied": lambda path: llama_gguf(path, layers=8, hidden=256, kv_heads=1, tied=True),
    "odd width": lambda path: llama_gguf(path, layers=8, width=192, hidden=256, heads=3, kv_heads=3),
    "odd and tied": lambda path: llama_gguf(path, layers=8, width=64, hidden=96, heads=2, tied=True),
    "4 experts": lambda path: expert_gguf(path, 4, layers=8, hidden=256),
    "8 experts": lambda path: expert_gguf(path, 8, layers=2, hidden=256),
    "shared experts": lambda path: edit(expert_gguf(path, 2, layers=16, hidden=256), add_shared_experts),
    "70B class": lambda path: llama_gguf(path, layers=80, hidden=32, kv_heads=1),
    "falcon": lambda path: edit(llama_gguf(path, layers=17, hidden=256), as_falcon),
}


def planned_by_peer(model, preset, *flags):
    """{tensor: type} as llama-quantize would write them."""
    log = llamacpp.tool("quantize", "--dry-run", *flags, model, preset).stderr
    rows = re.findall(r"^\[ *\d+/ *\d+\] (\S+) .*type = +(\w+), size = .*?(?:\((\w+)\))?$", log, re.M)
    return {name: (new or old).upper() for name, old, new in rows}


def planned(model, preset, *flags):
    table = run("quantize", "--dry-run", *flags, model, preset).stdout
    return dict(re.findall(r"^(\S+) +\[.*\] +\S+ +(\S+)", table, re.M))


def assert_runs(model):
    """llama.cpp gives finite logits. They come from a file, as its log can lose its last lines at exit."""
    context = 16
    with tempfile.TemporaryDirectory() as folder:
        text, logits = Path(folder) / "text", Path(folder) / "logits"
        text.write_text("The quick brown fox jumps over the lazy dog.")
        flags = ["-c", context, "-b", context, "--chunks", 1, "-t", 1, "--no-warmup", "-fit", "off"]
        llamacpp.tool("perplexity", "-m", model, "-f", text, "--kl-divergence-base", logits, *flags)
        # After the header and the tokens, each position has a step, a least log-probability, and codes.
        rows = np.fromfile(logits, np.float32, offset=20 + 4 * context).reshape(context // 2 - 1, -1)
    assert np.isfinite(rows[:, :2]).all() and (rows[:, 0] > 0).all(), model


def stored(path):
    return {name: (tensor.type, bytes(tensor.data)) for name, tensor in gguf_file.read(path).tensors.items()}


@pytest.mark.parametrize("kind", MODELS)
def test_every_preset_chooses_as_llama_quantize_does(tmp_path, kind):
    model = MODELS[kind](tmp_path / "m.gguf")
    imatrix = ["--imatrix", write_imatrix(tmp_path / "imatrix.gguf", importance_for(model))]
    cases = [(preset, *imatrix) for preset in ("Q2_K_S", "Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS", "Q4_K_M")]
    cases += [(preset, *imatrix) for preset in GRID_PRESETS] + [("IQ3_XXS",)]
    cases += (
        [("Q1_0",)] if "odd" not in kind and kind != "70B class" else []
    )  # llama-quantize fails on such rows
    for case in cases + [(preset,) for preset in PRESETS if preset != "Q2_K_S"]:
        ours = planned(model, *case)
        assert len(ours) == len(types_of(model))
        assert list(ours.items()) == list(planned_by_peer(model, *case).items()), case


@pytest.mark.parametrize("kind", ["dense", "tied", "odd width", "8 experts"])
def test_llama_cpp_runs_every_preset(tmp_path, kind):
    model = MODELS[kind](tmp_path / "m.gguf")
    imatrix = ["--imatrix", write_imatrix(tmp_path / "imatrix.gguf", importance_for(model))]
    newer = [*GRID_PRESETS, "Q1_0", "NVFP4", "Q4_K_L"] if kind in ("tied", "8 experts") else []
    run(
        "quantize",
        model,
        tmp_path / "out",
        ",".join([*PRESETS, "MXFP4", *newer]),
        *imatrix,
        "--no-sync",
        "--allow-mismatch",
    )
    run("quantize", model, tmp_path / "out" / "mix.gguf", "--target-bpw", 5, *imatrix, "--no-sync")
    assert types_of(tmp_path / "out" / "m-Q3_K_M.gguf") == planned_by_peer(model, "Q3_K_M", *imatrix)
    for path in (tmp_path / "out").iterdir():
        assert_runs(path)
        path.unlink()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return llama_gguf(tmp_path_factory.mktemp("model") / "m.gguf", layers=8, hidden=256)


@pytest.mark.parametrize("kind", ["dense", "tied"])
def test_wide_presets_are_what_publishers_ask_llama_quantize_for(tmp_path, kind):
    model = MODELS[kind](tmp_path / "m.gguf")
    flags = ["--output-tensor-type", "q8_0", "--token-embedding-type", "q8_0"]
    for preset, base in WIDE_PRESETS.items():
        assert planned(model, preset) == planned_by_peer(model, base, *flags), preset


def test_every_flag_and_type_of_llama_quantize_is_known(model):
    usage = llamacpp.tool("quantize", "--help", status=None).stdout
    flags, types = set(re.findall(r"--[a-z][a-z-]+", usage)), re.findall(r"^ *(\d+) +or +(\w+)", usage, re.M)
    assert len(flags) > 10 and len(types) > 30
    assert flags - {"--help"} <= set(re.findall(r"--[a-z][a-z-]+", run("quantize", "--help", "gguf").stdout))
    for number, name in types:
        assert planned(model, number) == planned(model, name), name


# llama-quantize would round these too, if they had two axes. llama.cpp never takes them for a matrix.
NOT_MATRICES = r"""
    .*norm(_?[12]|_exps)? | rope_.* | attn_(rot_embd|sinks) | ffn\.act | exp_probs_b | ssm_[ad]
    | layer_output_scale | (time|channel)_mix_(lerp_.|ln|decay|k_k|k_a|r_k) | conv(1d|1|2) | dw | gamma
"""


def test_every_tensor_that_llama_cpp_names_is_known(tmp_path):
    library = (Path(sys.prefix) / "lib/libllama.so").read_bytes()
    names = re.findall(rb"\0((?:[a-z]+\.)?(?:blk|convnext|posnet)\.%d\.[a-z0-9_.]+)(?=\0)", library)
    assert len(names) > 150

    def add_all(_, tensors):
        for name in names:
            tensors.setdefault(name.decode().replace("%d", "0") + ".weight", np.ones((2, 256), np.float16))

    model = edit(llama_gguf(tmp_path / "m.gguf"), add_all)
    ours, theirs = planned(model, "Q8_0"), planned_by_peer(model, "Q8_0")
    kept = [name for name in theirs if re.fullmatch(rf"(.*\.)?({NOT_MATRICES})\.weight", name, re.VERBOSE)]
    stored_as = types_of(model)
    assert ours == theirs | {name: stored_as[name] for name in kept}


@pytest.mark.parametrize("kind", ["dense", "tied"])
@pytest.mark.parametrize(
    "flags",
    [
        "--pure",
        "--leave-output-tensor",
        "--output-tensor-type q8_0",
        "--token-embedding-type q5_1",
        "--output-tensor-type q4_1 --token-embedding-type f16",
        "--output-tensor-type q4_1 --tensor-type token_embd=q5_0",
        "--tensor-type blk\\.[12]\\.attn_v=q8_0 --tensor-type ATTN_=q5_k --tensor-type 3.ffn_down=f16",
    ],
)
def test_flags_choose_as_llama_quantize_does(tmp_path, kind, flags):
    model = MODELS[kind](tmp_path / "m.gguf")
    assert planned(model, "Q4_K_M", *flags.split()) == planned_by_peer(model, "Q4_K_M", *flags.split())


@pytest.mark.parametrize(
    "arguments",
    [
        "Q8_0",
        "F16",
        "BF16",
        "F32",
        "COPY",
        "--pure Q4_0",
        "--pure 3",
        "--leave-output-tensor Q5_0",
        "--output-tensor-type q8_0 Q5_1",
        "--override-kv a=int:7 Q8_0",
        "--override-kv llama.rope.freq_base=float:5e5 Q8_0",
        "--override-kv a=bool:true Q8_0",
        "--override-kv a=str:text Q8_0",
    ],
)
def test_whole_files_are_identical(tmp_path, model, arguments):
    *flags, preset = arguments.split()
    run("quantize", *flags, model, tmp_path / "ours.gguf", preset)
    theirs = llamacpp.quantize(model, tmp_path / "theirs.gguf", preset, *flags)
    assert (tmp_path / "ours.gguf").read_bytes() == theirs.read_bytes()


def test_pruning(tmp_path, model):
    ours, flags = tmp_path / "ours.gguf", ["--prune-layers", "0,3,4"]
    run("quantize", *flags, model, ours, "Q8_0")
    # llama-quantize b9222 renumbers the layers but keeps the values of the first ones, so its file of the
    # whole model is the judge.
    whole = stored(llamacpp.quantize(model, tmp_path / "theirs.gguf", "Q8_0"))
    kept = [1, 2, 5, 6, 7]
    old_names = {name: re.sub(r"\d+", lambda n: str(kept[int(n[0])]), name) for name in stored(ours)}
    assert stored(ours) == {name: whole[old] for name, old in old_names.items()}
    assert_runs(ours)
    run("quantize", *flags, model, ours, "Q4_K_M")
    run("quantize", *flags, model, tmp_path / "pruned.gguf", "COPY")
    theirs = llamacpp.quantize(tmp_path / "pruned.gguf", tmp_path / "theirs.gguf", "Q4_K_M")
    assert types_of(ours) == types_of(theirs)


@pytest.mark.parametrize("flags", [[], ["--no-tensor-first-split"]])
def test_shards_from_llama_gguf_split(tmp_path, model, flags):
    llamacpp.tool("gguf-split", "--split-max-tensors", 30, *flags, model, tmp_path / "in")
    first, *others = sorted(tmp_path.glob("in-*"))
    run("quantize", first, tmp_path / "joined.gguf", "COPY")
    assert stored(tmp_path / "joined.gguf") == stored(model)

    run("quantize", "--keep-split", first, tmp_path / "ours.gguf", "Q8_0")
    ours = sorted(tmp_path.glob("ours-*"))
    assert [set(types_of(path)) for path in ours] == [set(types_of(path)) for path in [first, *others]]
    assert_runs(ours[0])
    if not flags:  # llama-quantize cannot keep a shard that has no tensors
        llamacpp.quantize(first, tmp_path / "theirs.gguf", "Q8_0", "--keep-split")
        theirs = [path.with_name(path.name.replace("ours", "theirs")) for path in ours]
        assert list(map(stored, ours)) == list(map(stored, theirs))


def test_llama_gguf_split_merges_our_shards(tmp_path, model):
    run("quantize", model, tmp_path / "whole.gguf", "Q4_K_M")
    run("quantize", model, tmp_path / "part.gguf", "Q4_K_M", "--max-shard-size", "500kB")
    first = min(tmp_path.glob("part-*"))
    assert_runs(first)
    llamacpp.tool("gguf-split", "--merge", first, tmp_path / "merged.gguf")
    run("quantize", tmp_path / "merged.gguf", tmp_path / "again.gguf", "COPY")
    assert (tmp_path / "again.gguf").read_bytes() == (tmp_path / "whole.gguf").read_bytes()


def test_both_matrix_forms_of_llama_imatrix(tmp_path):
    model = expert_gguf(tmp_path / "m.gguf", 4, layers=1, hidden=256)
    new = llamacpp.imatrix(model, tmp_path / "new.gguf", chunks=2, context=128)
    old = llamacpp.imatrix(model, tmp_path / "old.dat", "--output-format", "dat", chunks=2, context=128)
    sums, exact = gguf_file.read(new).tensors, gguf_file.read(model).tensors

    def weighted_error(path):
        total = 0
        for tensor in gguf.GGUFReader(path).tensors:
            if f"{tensor.name}.in_sum2" in sums:
                noise = gguf.dequantize(tensor.data, tensor.tensor_type) - exact[tensor.name].array()
                importance = sums[f"{tensor.name}.in_sum2"].array().reshape(-1, 1, noise.shape[-1])
                total += np.mean(noise**2 * importance) / importance.mean()
        return total

    errors = []
    for matrix in (new, old):
        run("quantize", model, tmp_path / "ours.gguf", "Q4_K_M", "--imatrix", matrix)
        theirs = llamacpp.quantize(model, tmp_path / "theirs.gguf", "Q4_K_M", "--imatrix", matrix)
        expected = gguf_file.read(theirs).metadata
        for key in ("quantize.imatrix.file", "quantize.imatrix.dataset"):  # we leave the user's folders out
            expected[key] = Path(expected[key]).name
        assert str(gguf_file.read(tmp_path / "ours.gguf").metadata) == str(expected)
        errors.append(weighted_error(tmp_path / "ours.gguf"))
        assert errors[-1] <= weighted_error(theirs)
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)
