"""`quantize` to GGUF: operands, options, importance matrices and refusals."""

import re
import resource
import shutil

import numpy as np
import pytest

from support import assert_fails, gguf_file, run
from support.llama_variants import (
    edit,
    expert_gguf,
    importance_for,
    types_of,
    write_imatrix,
    write_legacy_imatrix,
)
from support.synthetic import llama_gguf

UP = "blk.1.ffn_up.weight"


@pytest.fixture
def model(tmp_path):
    return llama_gguf(tmp_path / "tiny-f16.gguf")


def quantize(model, *arguments, **options):
    """The bytes of the output, which stays as out.gguf beside the model."""
    run("quantize", model, model.parent / "out.gguf", *arguments, "--no-sync", **options)
    return (model.parent / "out.gguf").read_bytes()


def result_of(model, *arguments):
    quantize(model, *arguments)
    return gguf_file.read(model.parent / "out.gguf")


def refuse(model, *arguments, **expected):
    return assert_fails(
        "quantize", model, model.parent / "bad.gguf", *arguments, untouched=model.parent, **expected
    )


@pytest.mark.parametrize(
    ("operands", "name", "file_type"),
    [
        (["q4_k_m"], "ggml-model-Q4_K_M.gguf", 15),
        (["15", "2"], "ggml-model-Q4_K.gguf", 15),
        (["27"], "ggml-model-IQ3_M.gguf", 27),
        (["q4_k_l", "--max-buffer-size", "8192"], "ggml-model-Q4_K_L.gguf", 15),
        (["Q5_K", "0"], "ggml-model-Q5_K.gguf", 17),
        (["copy", "-1"], "ggml-model-COPY.gguf", 1),
        (["7b.gguf", "2"], "7b.gguf", 2),
        (["old.bin", "7", "1"], "old.bin", 7),
        (["new/", "bf16"], "new/tiny-BF16.gguf", 32),
    ],
)
def test_operands(model, operands, name, file_type):
    run("quantize", model, *operands, cwd=model.parent)
    metadata = gguf_file.read(model.parent / name).metadata
    assert list(metadata.items())[-2:] == [
        ("general.quantization_version", 2),
        ("general.file_type", file_type),
    ]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([], "expected a TYPE"),
        (["Q4_KM"], "did you mean 'Q4_K_M'"),
        (["4"], "unknown type '4'"),
        (["Q4_0", "many"], "THREADS"),
        (["Q4_0,Q8_0"], "must be a folder"),
        (["Q4_K,15"], "twice"),
        (["Q4_0", "--target-bpw", "4"], "place of TYPE"),
        (["--target-size", "1MB", "--target-bpw", "4"], "exactly one"),
        (["--target-bpw", "0"], "above 0"),
        (["Q4_0", "--tensor-type", "attn_v"], "REGEX=TYPE"),
        (["Q4_0", "--tensor-type", "(=Q8_0"], "("),
        (["Q4_0", "--output-tensor-type", "I8"], "I8"),
        (["Q4_0", "--override-kv", "a=int:x"], "a=int:x"),
        (["Q4_0", "--override-kv", "general.alignment=int:64"], "layout"),
        (["Q4_0", "--prune-layers", ""], "layer numbers"),
        (["Q4_0", "--prune-layers", ",1"], "layer numbers"),
        (["Q4_0", "--include-weights", "a"], "--imatrix"),
        (["Q4_0", "--include-weights", "a", "--exclude-weights", "b"], "do not go together"),
        (["Q4_0", "--keep-split", "--max-shard-size", "1MB"], "do not go together"),
    ],
)
def test_wrong_usage(model, arguments, says):
    refuse(model, *arguments, says=says, status=2)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["iq2_xs"], "IQ2_XS needs an importance matrix"),
        (["22"], "IQ3_XXS needs an importance matrix"),
        (["Q4_0", "--tensor-type", "attn_v=iq1_m"], "blk.0.attn_v.weight"),
        (["Q2_K_S"], "--imatrix"),
        (["Q4_0", "--prune-layers", "2"], "layer 2"),
        (["Q4_0", "--prune-layers", "0,1"], "every layer"),
        (["Q4_0", "--tensor-type-file", "absent.txt"], "absent.txt"),
    ],
)
def test_what_cannot_be_done(model, arguments, says):
    refuse(model, *arguments, says=says)


def test_no_input_is_overwritten(model):
    imatrix = write_imatrix(model.parent / "imatrix.gguf", importance_for(model))
    for out in (model, imatrix):
        arguments = [model, out, "Q8_0", "--imatrix", imatrix]
        result = run("quantize", *arguments, status=None)
        assert result.returncode and "input" in result.stderr
    assert set(types_of(model).values()) | set(types_of(imatrix).values()) == {"F16", "F32"}


@pytest.mark.parametrize("goal", [["Q4_K_M"], ["Q8_0"], ["F16"], ["--target-bpw", "5"]])
@pytest.mark.parametrize(("value", "says"), [(np.nan, "NaN"), (-np.inf, "inf")])
def test_damaged_weights_are_located(model, goal, value, says):
    def spoil(_, tensors):
        tensors[UP].array()[300, 7] = value

    refuse(edit(model, spoil), *goal, says=[model, UP, says, "row 300, column 7"])


@pytest.mark.parametrize("kind", ["F16", "Q4_0", "Q4_K_M"])
def test_a_weight_too_large_for_the_type_is_refused(model, kind):
    edit(model, lambda _, tensors: tensors.update({UP: np.full((512, 256), 1e12, np.float32)}))
    refuse(model, kind, says=[UP, "too large"])


def test_requantizing_must_be_asked_for(model):
    quantize(model, "Q8_0")
    source = shutil.move(model.parent / "out.gguf", model)
    refuse(source, "Q4_0", says=["Q8_0", "--allow-requantize"])
    assert quantize(source, "Q8_0") == source.read_bytes()
    assert result_of(source, "Q4_0", "--allow-requantize").tensors[UP].type == "Q4_0"


def test_the_summary_tells_the_true_error(model):
    stdout = run("quantize", model, model.parent / "out.gguf", "Q8_0", "--tensor-type", f"{UP}=Q4_0").stdout
    blocks = gguf_file.read(model.parent / "out.gguf").tensors[UP].data.reshape(-1, 18)
    codes = np.hstack([blocks[:, 2:] & 15, blocks[:, 2:] >> 4]).astype(float) - 8
    decoded = codes * blocks[:, :2].copy().view(np.float16)
    exact = gguf_file.read(model).tensors[UP].array().astype(float).reshape(-1, 32)
    error = np.linalg.norm(exact - decoded) / np.linalg.norm(exact)
    assert re.search(r"Q8_0, 2\.7 MB -> 1\.4 MB, 8\.13 bits per weight, \d+\.\d+ s", stdout)
    assert stdout.split("largest errors")[1].splitlines()[1].split() == [UP, "Q4_0", f"{error:.2%}"]
    assert run("quantize", model, model.parent / "out.gguf", "Q8_0", "--quiet").stdout == ""


def test_a_dry_run_lists_what_a_real_one_writes(tmp_path):
    model = llama_gguf(tmp_path / "odd.gguf", width=320, hidden=200)
    stdout = run("quantize", model, tmp_path / "out.gguf", "Q4_K_M", "--dry-run").stdout
    assert list(tmp_path.iterdir()) == [model]
    listed = dict(re.findall(r"^(\S+) +\[.*\] +F\d\d +(\S+)", stdout, re.M))
    quantize(model, "Q4_K_M")
    assert listed == types_of(tmp_path / "out.gguf")
    assert (listed[UP], listed["blk.1.ffn_down.weight"]) == ("Q5_0", "F16")
    assert "Q5_0 in place of Q4_K, as rows of 320" in stdout


def test_several_types_equal_separate_runs(model):
    kinds, folder = ["Q4_K_M", "Q8_0", "IQ4_XS", "F16"], model.parent / "all"
    imatrix = write_imatrix(model.parent / "imatrix.gguf", importance_for(model))
    run("quantize", model, folder, ",".join(kinds), "--imatrix", imatrix)
    for kind in kinds:
        assert (folder / f"tiny-{kind}.gguf").read_bytes() == quantize(model, kind, "--imatrix", imatrix)


def test_several_types_appear_together_or_not_at_all(model):
    assert_fails(
        "quantize", model, model.parent / "all", "Q8_0,Q2_K_S", says="Q2_K_S", untouched=model.parent
    )


def test_a_full_disk_leaves_not_even_the_outputs_that_fit(model):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    run("quantize", model, f"{model.parent}/all/", "Q2_K", preexec_fn=limit_file_size)
    arguments = [model, model.parent / "all", "Q2_K,Q4_0,Q8_0"]
    says = ["tiny-Q8_0.gguf", "cannot write"]
    assert_fails("quantize", *arguments, says=says, untouched=model.parent, preexec_fn=limit_file_size)


def test_the_page_comes_from_the_same_pass(model):
    page = model.parent / "report.html"
    assert quantize(model, "Q4_K_M", "--html", page) == quantize(model, "Q4_K_M")
    text = page.read_text()
    assert all(name in text for name in types_of(model)) and "4.90 bits per weight" in text


def test_explicit_types_win_in_order(model):
    rules = model.parent / "rules.txt"
    rules.write_bytes(b"\xef\xbb\xbfffn_=q5_1\r\nnorm=q4_0 nothing=q4_0\r\n")
    flags = ["--tensor-type", r"BLK\.1\.FFN_UP=q8_0", "--tensor-type-file", rules, "--pure"]
    result = run("quantize", model, model.parent / "out.gguf", "Q3_K", *flags, "--token-embedding-type=f32")
    types = types_of(model.parent / "out.gguf")
    names = [UP, "blk.0.ffn_up.weight", "blk.0.ffn_norm.weight", "token_embd.weight", "output.weight"]
    assert [types[name] for name in names] == ["Q8_0", "Q5_1", "F32", "F32", "Q3_K"]
    assert "nothing=q4_0 matches no tensor" in result.stderr


def test_keys_are_overridden_with_the_types_that_llama_cpp_wants(model):
    words = ["llama.context_length=int:512", "a=int:-3", "b=float:0.5", "c=bool:true", "d=str:x=y:z"]
    metadata = result_of(model, "COPY", *(f"--override-kv={word}" for word in words)).metadata
    found = [metadata[key] for key in ("llama.context_length", "a", "b", "c", "d")]
    assert found == [512, -3, 0.5, True, "x=y:z"]
    assert list(map(type, found)) == [np.uint32, np.int32, np.float32, np.bool_, str]


def test_pruning_renumbers_layers_and_their_keys(tmp_path):
    model = llama_gguf(tmp_path / "m.gguf", layers=4)
    edit(model, lambda metadata, _: metadata.update({"llama.feed_forward_length": np.arange(4, dtype="<u4")}))
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", importance_for(model))
    flags = ["Q4_K_S", "--pure", "--imatrix", imatrix]
    expected = bytes(result_of(model, *flags).tensors["blk.3.ffn_up.weight"].data)
    pruned = result_of(model, *flags, "--prune-layers", "0", "--prune-layers", "2,2")
    assert pruned.metadata["llama.block_count"] == 2
    assert list(pruned.metadata["llama.feed_forward_length"]) == [1, 3]
    assert {name.split(".")[1] for name in pruned.tensors if name.startswith("blk.")} == {"0", "1"}
    assert bytes(pruned.tensors[UP].data) == expected


def tensor_bytes(model, *arguments):
    return {name: bytes(tensor.data) for name, tensor in result_of(model, *arguments).tensors.items()}


def test_both_forms_of_importance_matrix_agree(tmp_path):
    model = expert_gguf(tmp_path / "m.gguf", 3, layers=1)
    entries, name = importance_for(model), "blk.0.ffn_up_exps.weight"
    entries[name][1] = 1  # what an expert gets that saw no token
    new = write_imatrix(tmp_path / "new.dat", entries, counts={name: [8, 0, 32]})
    old = write_legacy_imatrix(tmp_path / "old.gguf", entries)
    bare = write_legacy_imatrix(tmp_path / "bare.dat", entries, trailer=False)
    plain, *weighted = (tensor_bytes(model, "Q4_K_M", *flags) for flags in
                        [[], ["--imatrix", bare], ["--imatrix", new], ["--imatrix", old]])  # fmt: skip
    assert weighted[0] == weighted[1] == weighted[2] != plain
    metadata = gguf_file.read(tmp_path / "out.gguf").metadata
    keys = ["file", "dataset", "entries_count", "chunks_count"]
    assert [metadata[f"quantize.imatrix.{key}"] for key in keys] == ["old.gguf", "text.txt", len(entries), 4]


@pytest.mark.parametrize("shape", [(5, 3, 256), (3, 7, 768), (3, 2, 4352)], ids=str)
def test_each_expert_is_weighted_by_its_own_importance(tmp_path, shape):
    """These experts end in the middle of what is encoded at once."""
    random, stack = np.random.default_rng(0), "blk.0.ffn_up_exps.weight"
    weights, importance = random.standard_normal(shape, "f4"), random.lognormal(0, 1.5, shape[::2])
    alone = [f"blk.{expert}.ffn_up.weight" for expert in range(shape[0])]
    metadata = {"general.architecture": "llama", "llama.block_count": shape[0]}
    model = tmp_path / "m.gguf"
    gguf_file.write(model, metadata, {stack: weights} | dict(zip(alone, weights)))
    imatrix = write_imatrix(tmp_path / "i.gguf", {stack: importance} | dict(zip(alone, importance[:, None])))
    written = tensor_bytes(model, "Q4_K_S", "--pure", "--imatrix", imatrix)
    assert written[stack] == b"".join(written[name] for name in alone)
    assert written[stack] != tensor_bytes(model, "Q4_K_S", "--pure")[stack]


def test_the_output_holds_no_folder_of_the_importance_matrix_or_its_text(model):
    imatrix = write_imatrix(model.with_name("imatrix.gguf"), importance_for(model))
    file = gguf_file.read(imatrix)
    tensors = {name: tensor.array() for name, tensor in file.tensors.items()}
    for path in ("/home/me/private/text.txt", "C:\\private\\text.txt"):
        gguf_file.write(model.with_name("i.gguf"), file.metadata | {"imatrix.datasets": [path]}, tensors)
        metadata = result_of(model, "Q4_0", "--imatrix", model.with_name("i.gguf")).metadata
        assert [metadata[f"quantize.imatrix.{key}"] for key in ("file", "dataset")] == ["i.gguf", "text.txt"]


@pytest.mark.parametrize("preset", ["TQ1_0", "TQ2_0"])
def test_ternary_presets_take_only_ternary_weights(tmp_path, preset):
    weights = np.random.default_rng(0).integers(-1, 2, (8, 256)).astype("f4") / 8
    model = tmp_path / "m.gguf"
    gguf_file.write(model, {"general.architecture": "llama"}, {"blk.0.ffn_up.weight": weights})
    assert result_of(model, preset).tensors["blk.0.ffn_up.weight"].type == preset
    for row in (0, 7):
        spoilt = weights.copy()
        spoilt[row] *= np.linspace(0.1, 1, 256)
        gguf_file.write(model, {"general.architecture": "llama"}, {"blk.0.ffn_up.weight": spoilt})
        refuse(model, preset, says=["blk.0.ffn_up.weight", "not ternary", "--allow-mismatch"])
        refuse(model, preset, "--resume", "--max-shard-size", "1kB", says="not ternary")
    quantize(model, preset, "--allow-mismatch")


def test_entries_are_selected_by_name(model):
    imatrix = write_imatrix(model.parent / "imatrix.gguf", importance_for(model))
    plain = tensor_bytes(model, "Q4_K_M")

    def changed(*flags):
        found = tensor_bytes(model, "Q4_K_M", "--imatrix", imatrix, *flags)
        return {name for name in plain if found[name] != plain[name]}

    chosen = changed("--include-weights", "1.ffn_up", "--include-weights", "attn_k")
    assert chosen == {UP, "blk.0.attn_k.weight", "blk.1.attn_k.weight"}
    assert changed("--exclude-weights", "1.ffn_up", "--exclude-weights", "attn_k") == changed() - chosen


@pytest.mark.parametrize("write", [write_imatrix, write_legacy_imatrix])
@pytest.mark.parametrize("sizes", [{"width": 512}, {"hidden": 256}, {"layers": 3}])
def test_a_matrix_from_another_model_is_refused(model, write, sizes):
    other = llama_gguf(model.parent / "other.gguf", **sizes)
    imatrix = write(model.parent / "imatrix", importance_for(other))
    refuse(model, "Q4_K_M", "--imatrix", imatrix, says=[imatrix, "another model"])


def test_a_matrix_from_a_shallower_model_is_refused(tmp_path):
    entries = importance_for(llama_gguf(tmp_path / "m.gguf", layers=2))
    flags = ["Q4_0", "--imatrix", write_imatrix(tmp_path / "imatrix.gguf", entries)]
    model = llama_gguf(tmp_path / "m.gguf", layers=3)
    refuse(model, *flags, says=[flags[-1], "covers 2 layers", "another model"])
    assert "no entry" in run("quantize", model, *flags, "--include-weights", "blk").stderr
    edit(model, lambda metadata, _: metadata.update({"llama.nextn_predict_layers": 1}))
    assert "no entry" in run("quantize", model, *flags).stderr


@pytest.mark.parametrize("write", [write_imatrix, write_legacy_imatrix])
def test_a_damaged_matrix_is_refused(model, write):
    entries, path = importance_for(model), model.parent / "imatrix"
    write(path, {name.replace("weight", "w"): means for name, means in entries.items()})
    refuse(model, "Q4_0", "--imatrix", path, says=[path, "another model"])
    path.write_bytes(write(path, entries).read_bytes()[:5000])
    refuse(model, "Q4_0", "--imatrix", path, says=[path, "truncated"])
    for value, says in [(np.nan, "NaN"), (-1, "negative")]:
        entries[UP][0, 9] = value
        refuse(model, "Q4_0", "--imatrix", write(path, entries), says=[path, UP, says])


def test_a_model_and_a_matrix_are_not_mistaken_for_each_other(model):
    imatrix = write_imatrix(model.parent / "imatrix.gguf", importance_for(model))
    text = model.parent / "calibration.txt"
    text.write_text("Once upon a time")
    refuse(imatrix, "Q4_0", says="not a model")
    for wrong in (model, text):
        refuse(model, "Q4_0", "--imatrix", wrong, says=[wrong, "not an importance matrix"])


@pytest.mark.parametrize("goal", [["Q3_K_M"], ["--target-bpw", "4.3"]])
def test_bytes_depend_on_neither_threads_nor_processor(tmp_path, goal):
    model = llama_gguf(tmp_path / "m.gguf", layers=1, hidden=288, tied=True)
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", importance_for(model))
    outputs = {
        quantize(model, *goal, "--imatrix", imatrix, "--threads", threads, env={"TENSORPRESS_CPU": level})
        for threads, level in [(1, "avx512"), (3, "avx2"), (7, "c")]
    }
    assert len(outputs) == 1
