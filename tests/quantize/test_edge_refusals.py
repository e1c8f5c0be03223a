"""Requests that would give a TFLite or circle model with wrong answers."""

import json

import numpy as np
import pytest

from support import assert_fails, run
from support import edge_hazards as hazards
from support.circle_file import Graph, dump


@pytest.mark.parametrize(
    ("name", "scheme"),
    [("m.tflite", "int8"), ("m.tflite", "int16x8"), ("m.circle", "int8"), ("m.circle", "uint8")],
)
def test_calibrating_needs_samples(tmp_path, name, scheme):
    model = hazards.padded_pool(0.0).save(tmp_path / name)
    for more in [], ["--dry-run"]:
        assert_fails(
            "quantize", model, scheme, *more, says=["--input_data", "--weights-only"], untouched=tmp_path
        )
    assert "RANDOM" in run("quantize", model, scheme, "--allow-mismatch").stderr


@pytest.mark.parametrize(
    ("graph", "says"),
    [
        (hazards.added_mask(-1e9), "ADD 'masked' holds a mask"),
        (hazards.added_mask(hazards.LOWEST), "ADD 'masked' holds a mask"),
        (hazards.padded_pool(-3.39e38), "PADV2 'masked' holds a mask"),
        (hazards.unequal_join(640), "CONCATENATION 'joined' joins very unequal ranges"),
    ],
)
def test_what_the_rules_of_one_would_ruin(tmp_path, graph, says):
    _, (model, *options) = hazards.save(graph, tmp_path / "m.circle")
    assert_fails("quantize", model, "uint8", *options, says=says, untouched=tmp_path)
    assert says in run("quantize", model, "uint8", *options, "--allow-mismatch").stderr


@pytest.mark.parametrize(
    ("graph", "scheme"),
    [(hazards.padded_pool(hazards.LOWEST), "uint8"), (hazards.unequal_join(640), "int16")],
)
def test_what_they_serve(tmp_path, graph, scheme):
    _, (model, *options) = hazards.save(graph, tmp_path / "m.circle")
    assert not run("quantize", model, scheme, *options).stderr


def test_a_join_as_an_8_bit_output(tmp_path):
    _, (model, *options) = hazards.save(hazards.unequal_join(640), tmp_path / "m.tflite")
    words = ["quantize", model, tmp_path / "out.tflite", "int8", *options, "--output_type", "int8"]
    assert_fails(*words, says=["'narrow' is left with", "--output_type"], untouched=tmp_path)

    config = tmp_path / "config.json"
    config.write_text(json.dumps({"layers": [{"name": "joined", "dtype": "int8"}]}))
    run(*words, "--config", config)
    assert "int16" not in run("dump", tmp_path / "out.tflite").stdout


def test_faint_weights_keep_their_levels_for_litert(tmp_path):
    graph, weights = Graph(), np.random.default_rng(0).normal(size=(4, 32)) * 1e-6
    graph.add(
        "FULLY_CONNECTED", [graph.input("x", [1, 32]), graph.constant("w", weights), None], {"y": [1, 4]}
    )
    run("quantize", graph.save(tmp_path / "m.tflite"), tmp_path / "out.tflite", "int8", "--weights-only")
    stored = dump(tmp_path / "out.tflite")["w"]
    np.testing.assert_allclose(stored["weights"] * stored["scale"][:, None], weights, atol=2e-8)
