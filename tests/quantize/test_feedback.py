"""`quantize` with a statistics file that has covariances."""

import json
import shutil

import numpy as np
import pytest

from support import SANITIZED, assert_fails, command, contents, gguf_file, run, statistics_file
from support.llama_variants import edit, expert_gguf, types_of
from support.measure import measure
from support.statistics_file import covariances_for
from support.synthetic import llama_gguf

DOWN, DOWN_EXPERTS = "blk.0.ffn_down.weight", "blk.0.ffn_down_exps.weight"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return llama_gguf(tmp_path_factory.mktemp("feedback") / "m.gguf", layers=1, vocabulary=301)


@pytest.fixture(scope="module")
def statistics(model):
    return statistics_file.write(model.with_name("statistics.gguf"), covariances_for(model))


def quantize(model, out, statistics, *arguments, **options):
    """{name: what the result says of the tensor}"""
    result = run(
        "quantize", model, out, *arguments, "--imatrix", statistics, "--json", "--no-sync", **options
    )
    return {tensor["name"]: tensor for tensor in json.loads(result.stdout)["outputs"][0]["tensors"]}


def plain(model, folder, covariances, *arguments, **options):
    """The model as it is quantized with the diagonals alone."""
    diagonals = statistics_file.write(folder / "diagonals.gguf", covariances, diagonal=covariances, **options)
    quantize(model, folder / "plain.gguf", diagonals, *arguments)
    return folder / "plain.gguf"


def stored(path, name, experts=1):
    return gguf_file.read(path).tensors[name].data.reshape(experts, -1)


def output_errors(model, quantized, covariances):
    """{name: the RMS error of the matrix's outputs, as a share of theirs}"""
    floats = quantized.with_suffix(".f32.gguf")
    run("quantize", quantized, floats, "F32", "--allow-requantize", "--no-sync")
    exact, rounded = gguf_file.read(model).tensors, gguf_file.read(floats).tensors
    errors = {}
    for name, covariance in covariances.items():
        weights = exact[name].array().astype(np.float32)
        change = rounded[name].array() - weights
        errors[name] = np.sqrt((change @ covariance * change).sum() / (weights @ covariance * weights).sum())
    return errors


@pytest.mark.parametrize("preset", ["Q2_K", "Q4_K_M", "IQ4_XS", "Q5_1"])
def test_outputs_lose_less_and_the_result_says_how_much(tmp_path, model, statistics, preset):
    covariances, out = covariances_for(model), tmp_path / "out.gguf"
    told = quantize(model, out, statistics, preset)
    without = plain(model, tmp_path, covariances, preset)
    assert types_of(out) == types_of(without)
    ours, theirs = (output_errors(model, path, covariances) for path in (out, without))
    assert "output.weight" in ours
    for name in covariances:
        assert ours[name] < 0.75 * theirs[name], name
        assert told[name]["output_error"] == pytest.approx(ours[name], rel=0.04)
        assert told[name]["error"] > ours[name] and told[name]["note"] is None
    assert told["token_embd.weight"]["output_error"] is None
    assert (stored(out, "token_embd.weight") == stored(without, "token_embd.weight")).all()


def test_q8_0_has_feedback_only_where_it_makes_the_logits(tmp_path, model, statistics):
    covariances, out = covariances_for(model), tmp_path / "out.gguf"
    told, without = quantize(model, out, statistics, "Q8_0"), plain(model, tmp_path, covariances, "Q8_0")
    ours, theirs = (output_errors(model, path, covariances)["output.weight"] for path in (out, without))
    assert ours < 0.75 * theirs
    assert 0x80 not in stored(out, "output.weight").reshape(-1, 34)[:, 2:]
    assert (stored(out, DOWN) == stored(without, DOWN)).all() and told[DOWN]["note"] is None


def test_the_summary_shows_the_error_of_outputs(tmp_path, model, statistics):
    shown = run("quantize", model, tmp_path / "out.gguf", "Q3_K_S", "--imatrix", statistics).stdout
    told = quantize(model, tmp_path / "out.gguf", statistics, "Q3_K_S")
    worst = max(tensor["output_error"] or 0 for tensor in told.values())
    assert f"in outputs {worst:.2%}" in shown


def test_the_bytes_depend_on_the_inputs_alone(tmp_path, model, statistics):
    def made(name, *arguments, **options):
        quantize(
            model,
            tmp_path / name / "out.gguf",
            statistics,
            "Q3_K_M",
            "--max-shard-size",
            "100kB",
            *arguments,
            **options,
        )
        return {name: data for name, data in contents(tmp_path / name).items() if name.endswith(".gguf")}

    expected = made("one", "--threads", 1)
    assert len(expected) > 2
    assert made("many", "--threads", 7) == expected
    assert made("c", env={"TENSORPRESS_CPU": "c"}) == expected
    assert made("tight", "--threads", 2, "--memory", "53MB") == expected
    made("parts", "--part", "2/2")
    assert made("parts", "--part", "1/2") == expected
    made("resumed", "--part", "1/2")
    assert made("resumed", "--resume") == expected


def test_a_covariance_has_its_own_diagonal_from_version_2_on(tmp_path, model, statistics):
    def as_version(version):
        def change(metadata, tensors):
            metadata["tensorpress.statistics.version"] = version
            sums = tensors[f"{DOWN}.in_sum2"].array()
            tensors |= {f"{DOWN}.diag": sums, f"{DOWN}.in_sum2": np.ones_like(sums)}

        return edit(shutil.copy(statistics, tmp_path / "s.gguf"), change)

    quantize(model, tmp_path / "1.gguf", statistics, "Q4_0")
    quantize(model, tmp_path / "2.gguf", as_version(2), "Q4_0")
    assert (stored(tmp_path / "1.gguf", DOWN) == stored(tmp_path / "2.gguf", DOWN)).all()
    assert_fails("quantize", model, tmp_path / "3.gguf", "Q4_0", "--imatrix", as_version(3), says="newer")


def test_several_types_at_once_are_those_of_one_at_a_time(tmp_path, model, statistics):
    quantize(model, f"{tmp_path}/both/", statistics, "Q2_K,Q4_0")
    for preset in ("Q2_K", "Q4_0"):
        quantize(model, tmp_path / "one.gguf", statistics, preset)
        assert (
            next((tmp_path / "both").glob(f"*{preset}.gguf")).read_bytes()
            == (tmp_path / "one.gguf").read_bytes()
        )


def test_each_expert_has_its_own_covariance(tmp_path):
    model = expert_gguf(tmp_path / "m.gguf", 3, layers=1, width=96, hidden=160, heads=3, kv_heads=3)
    covariances, tokens = covariances_for(model), {DOWN_EXPERTS: [5000, 0, 5000]}
    statistics = statistics_file.write(tmp_path / "s.gguf", covariances, tokens)
    out, without = tmp_path / "out.gguf", plain(model, tmp_path, covariances, "Q4_0", tokens=tokens)
    told = quantize(model, out, statistics, "Q4_0")
    assert (
        told[DOWN_EXPERTS]["note"]
        == "some experts rounded without error feedback, as the covariance is empty"
    )
    same = (stored(out, DOWN_EXPERTS, 3) == stored(without, DOWN_EXPERTS, 3)).all(axis=1)
    assert list(same) == [False, True, False]
    ours, theirs = (output_errors(model, path, covariances) for path in (out, without))
    assert ours["blk.0.ffn_up_exps.weight"] < 0.8 * theirs["blk.0.ffn_up_exps.weight"]


def test_a_covariance_of_few_tokens_is_trusted_less(tmp_path, model):
    """These inputs are independent, so all that 20 tokens show of their correlations is chance."""
    inputs = np.random.default_rng(0).standard_normal((20, 512), np.float32)
    seen, truth = {DOWN: (inputs.T @ inputs / 20)[None]}, {DOWN: np.eye(512, dtype=np.float32)}
    errors = {}
    for tokens in (20, 100_000):
        quantize(
            model, tmp_path / "out.gguf", statistics_file.write(tmp_path / "s.gguf", seen, tokens), "Q4_0"
        )
        errors[tokens] = output_errors(model, tmp_path / "out.gguf", truth)[DOWN]
    without = output_errors(model, plain(model, tmp_path, seen, "Q4_0"), truth)[DOWN]
    assert errors[20] < 1.04 * without < errors[100_000]


def impossible(covariances):
    """All inputs are each other's opposites."""
    covariances[DOWN][0] = 2 * np.eye(512) - 1


def too_large(covariances):
    covariances[DOWN][0] = 3.4e38 * np.eye(512)


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (impossible, "is singular"),
        (too_large, "is not finite"),
        (lambda c: c[DOWN].fill(0), "is empty"),
        (None, "is missing"),
    ],
)
def test_a_useless_covariance_leaves_its_diagonal(tmp_path, model, spoil, why):
    covariances, out = covariances_for(model), tmp_path / "out.gguf"
    if spoil:
        spoil(covariances)
    tokens = {DOWN: 1} if spoil is too_large else 100_000
    statistics = statistics_file.write(
        tmp_path / "s.gguf", covariances, tokens, diagonal=[] if spoil else [DOWN]
    )
    told = quantize(model, out, statistics, "Q4_K_S")
    notes = {name: tensor["note"] for name, tensor in told.items() if tensor["note"]}
    assert notes == {DOWN: f"rounded without error feedback, as the covariance {why}"}
    assert (
        stored(out, DOWN) == stored(plain(model, tmp_path, covariances, "Q4_K_S", tokens=tokens), DOWN)
    ).all()


def test_inputs_that_were_never_used_keep_their_weights(tmp_path, model):
    covariances = covariances_for(model)
    covariances[DOWN][0, :400] = covariances[DOWN][0, :, :400] = 0
    told = quantize(
        model, tmp_path / "out.gguf", statistics_file.write(tmp_path / "s.gguf", covariances), "Q4_0"
    )
    assert told[DOWN]["note"] is None
    assert output_errors(model, tmp_path / "out.gguf", {DOWN: np.eye(512, dtype=np.float32)})[DOWN] < 0.12


@pytest.mark.parametrize("preset", ["Q4_0", "Q4_K_S", "Q6_K"])
@pytest.mark.parametrize(("value", "says"), [(np.nan, "NaN"), (np.inf, "infinite"), (1e12, "too large")])
def test_a_weight_that_cannot_be_stored_is_refused(tmp_path, statistics, preset, value, says):
    def spoil(_, tensors):
        tensors[DOWN] = tensors[DOWN].array().astype(np.float32)
        tensors[DOWN][70, 300] = value

    model = edit(llama_gguf(tmp_path / "m.gguf", layers=1, vocabulary=301), spoil)
    arguments = [model, tmp_path / "out.gguf", preset, "--imatrix", statistics]
    assert_fails("quantize", *arguments, says=[DOWN, says, "row 70, column 300"], untouched=tmp_path)


def test_a_covariance_of_another_shape_is_refused(tmp_path, model):
    def swap(metadata, _):
        weights = metadata["tensorpress.statistics.weights"]
        metadata["tensorpress.statistics.covariances"][weights.index(DOWN)] = "output.weight"

    statistics = edit(statistics_file.write(tmp_path / "s.gguf", covariances_for(model)), swap)
    arguments = [model, tmp_path / "out.gguf", "Q4_0", "--imatrix", statistics]
    assert_fails("quantize", *arguments, says=[DOWN, "covariance does not fit"], untouched=tmp_path)


def test_too_little_memory_is_refused_with_what_would_do(tmp_path, model, statistics):
    arguments = [model, tmp_path / "out.gguf", "Q4_0", "--imatrix", statistics, "--threads", 2, "--memory"]
    message = assert_fails("quantize", *arguments, "10MB", says="too little", untouched=tmp_path, status=2)
    run("quantize", *arguments, message.split(" takes ")[1].split()[0])


@pytest.mark.thorough
@pytest.mark.skipif(SANITIZED, reason="a sanitizer has memory of its own")
def test_memory_does_not_grow_with_the_layers(tmp_path):
    model = llama_gguf(tmp_path / "m.gguf", layers=6, hidden=3072)
    covariance = statistics_file.made_up_covariance("down", 3072)
    own = {f"blk.{i}.ffn_down.weight": covariance[None] for i in range(6)}  # 38 MB each
    statistics = statistics_file.write(tmp_path / "s.gguf", own)
    flags = ["--imatrix", statistics, "--threads", 4, "--memory", "105MB", "--no-sync"]
    for goal in (["Q4_0"], ["--target-bpw", 4]):
        assert measure(command("quantize", model, tmp_path / "out.gguf", *goal, *flags)).peak_mb <= 105


def bytes_by_size(tmp_path, model, covariances, sensitivities):
    statistics = statistics_file.write(tmp_path / "s.gguf", covariances, sensitivities=sensitivities)
    told = quantize(model, tmp_path / "out.gguf", statistics, "--target-bpw", 4.5)
    return told["blk.0.attn_q.weight"]["bytes"], told["blk.0.attn_output.weight"]["bytes"]


def test_a_target_size_follows_measured_sensitivities(tmp_path, model):
    covariances = covariances_for(model)
    even = dict.fromkeys(covariances, 0.01)
    query, output = bytes_by_size(tmp_path, model, covariances, even | {"blk.0.attn_q.weight": 1})
    assert query > 1.4 * output
    query, output = bytes_by_size(tmp_path, model, covariances, even | {"blk.0.attn_output.weight": 1})
    assert output > 1.4 * query


def test_a_target_size_counts_what_feedback_cancels(tmp_path, model):
    covariances = {
        name: np.eye(h.shape[-1], dtype=np.float32)[None] for name, h in covariances_for(model).items()
    }
    covariances["blk.0.attn_q.weight"] = 0.01 * covariances["blk.0.attn_q.weight"] + 0.99
    query, output = bytes_by_size(tmp_path, model, covariances, dict.fromkeys(covariances, 0.01))
    assert output > 1.2 * query


def test_a_few_large_rows_do_not_win_a_matrix_more_bytes(tmp_path):
    def enlarge(_, tensors):
        tensors["blk.0.attn_output.weight"] = tensors["blk.0.attn_q.weight"].array().copy()
        tensors["blk.0.attn_output.weight"][::16] *= 11  # over eight times the squared error

    model = edit(llama_gguf(tmp_path / "m.gguf", layers=1), enlarge)
    covariances = covariances_for(model)
    covariances["blk.0.attn_output.weight"] = covariances["blk.0.attn_q.weight"]
    query, output = bytes_by_size(tmp_path, model, covariances, dict.fromkeys(covariances, 0.01))
    assert output < 1.1 * query
