"""`quantize --target-size` and `--target-bpw`."""

import math
import re

import numpy as np
import pytest

from support import assert_fails, gguf_file, run
from support.llama_variants import edit, expert_gguf, importance_for, types_of, write_imatrix
from support.synthetic import llama_gguf

MODELS = {
    "dense": llama_gguf,
    "tied, odd width": lambda path: llama_gguf(path, width=320, hidden=200, tied=True),
    "experts": lambda path: expert_gguf(path, 3, layers=1),
}


def fit(model, *arguments):
    out = model.parent / "out.gguf"
    run("quantize", model, out, *arguments, "--no-sync")
    return out


def bits(tensor):
    return 8 * tensor.nbytes / math.prod(tensor.shape)


def smallest_size(model, *flags):
    arguments = [model, model.parent / "no.gguf", "--target-size", "1kB", *flags]
    message = assert_fails("quantize", *arguments, says=[model, "cannot be reached"], untouched=model.parent)
    return int(re.search(r"\((\d+) bytes\)", message)[1])


@pytest.mark.parametrize("kind", MODELS)
def test_a_size_is_met_closely_and_never_exceeded(tmp_path, kind):
    model = MODELS[kind](tmp_path / "m.gguf")
    flags = ["--imatrix", write_imatrix(tmp_path / "imatrix.gguf", importance_for(model))]
    least = smallest_size(model, *flags)
    arguments = [model, tmp_path / "no.gguf", "--target-size", least - 1, *flags]
    assert_fails("quantize", *arguments, says="cannot be reached", untouched=tmp_path)
    for target in np.linspace(least, 0.55 * model.stat().st_size, 5).astype(int):
        assert 0.97 * target <= fit(model, "--target-size", target, *flags).stat().st_size <= target


@pytest.mark.parametrize("target", [3, 4.6, 7])
def test_bits_per_weight(tmp_path, target):
    tensors = gguf_file.read(fit(llama_gguf(tmp_path / "m.gguf"), "--target-bpw", target)).tensors.values()
    found = 8 * sum(tensor.nbytes for tensor in tensors) / sum(math.prod(tensor.shape) for tensor in tensors)
    assert 0.98 * target <= found <= target


def test_too_few_bits_cannot_be_reached(tmp_path):
    model = llama_gguf(tmp_path / "m.gguf")
    says = ["cannot be reached", "2.66 bits"]
    assert_fails("quantize", model, "--target-bpw", "2", says=says, untouched=tmp_path)


def test_an_importance_matrix_opens_the_grid_types(tmp_path):
    model = llama_gguf(tmp_path / "m.gguf")
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", importance_for(model))
    types = types_of(fit(model, "--target-bpw", 2.1, "--imatrix", imatrix))
    assert {kind[:3] for kind in types.values()} >= {"IQ1", "IQ2"}
    assert not types["token_embd.weight"].startswith(("IQ1", "IQ2"))


def test_a_generous_target_loses_nothing_and_adds_nothing(tmp_path):
    model = llama_gguf(tmp_path / "m.gguf")
    assert types_of(fit(model, "--target-size", "1GB")) == types_of(model)


def test_the_size_counts_every_shard(tmp_path):
    model = llama_gguf(tmp_path / "m.gguf")
    for target in range(600_000, 900_000, 50_000):
        run(
            "quantize",
            model,
            tmp_path / "shards" / "m.gguf",
            "--target-size",
            target,
            "--max-shard-size=90kB",
        )
        assert 0.97 * target <= sum(path.stat().st_size for path in (tmp_path / "shards").iterdir()) <= target


def test_bits_go_where_the_measured_error_is(tmp_path):
    easy, hard = "blk.0.ffn_gate.weight", "blk.0.ffn_up.weight"

    def change(_, tensors):
        tensors[easy] = np.zeros((512, 256), np.float16)
        tensors[hard].array()[:, ::16] *= 12

    model = edit(llama_gguf(tmp_path / "m.gguf"), change)
    entries = {name: np.ones_like(means) for name, means in importance_for(model).items()}

    def bits_with(importance_of_large_columns):
        entries[hard][:, ::16] = importance_of_large_columns
        imatrix = write_imatrix(tmp_path / "imatrix.gguf", entries)
        tensors = gguf_file.read(fit(model, "--target-bpw", 5, "--imatrix", imatrix)).tensors
        assert tensors[easy].type == "IQ1_S"
        return bits(tensors[hard])

    # An encoder can hit one value in each group almost exactly, if it knows that only this one counts.
    assert bits_with(1e4) < bits_with(1)


def test_explicit_types_hold_and_the_rest_makes_room(tmp_path):
    flags = ["--target-size", "1MB", "--tensor-type", "attn_q=f16", "--output-tensor-type", "q4_0"]
    out = fit(llama_gguf(tmp_path / "m.gguf"), *flags)
    types = types_of(out)
    assert (types["blk.1.attn_q.weight"], types["output.weight"]) == ("F16", "Q4_0")
    assert 970_000 <= out.stat().st_size <= 1_000_000


def test_a_type_that_overflows_is_not_chosen(tmp_path):
    name, model = "blk.0.ffn_up.weight", llama_gguf(tmp_path / "m.gguf")
    edit(model, lambda _, tensors: tensors.update({name: np.full((512, 256), 1e12, np.float32)}))
    assert types_of(fit(model, "--target-bpw", 8))[name] == "F32"


def test_a_quantized_source_shrinks_only_when_allowed(tmp_path):
    source = fit(llama_gguf(tmp_path / "m.gguf"), "Q8_0").rename(tmp_path / "q8.gguf")
    assert_fails("quantize", source, "--target-size", "1MB", says="--allow-requantize", untouched=tmp_path)
    assert fit(source, "--target-size", "1MB", "--allow-requantize").stat().st_size <= 1_000_000
