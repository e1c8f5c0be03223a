"""The recipe language, against numpy."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import ROOT, assert_fails, run, safetensors_file
from support.arrays import assert_identical
from support.hf_folder import llama_tensors, write_llama


def numbered(*shape, start=0, dtype=np.float32):
    return (np.arange(np.prod(shape, dtype=int)) + start).astype(dtype).reshape(shape)


class Workshop:
    def __init__(self, folder):
        self.folder, self.source, self.recipe = folder, folder / "in.safetensors", folder / "recipe.json"
        self.out = folder / "out.safetensors"

    def prepare(self, recipe, tensors):
        recipe = {"rules": recipe} if isinstance(recipe, list) else recipe
        self.recipe.write_text(recipe if isinstance(recipe, str) else json.dumps(recipe, indent=1))
        safetensors_file.write(self.source, tensors)
        return "convert", self.source, self.out, "--recipe", self.recipe, "--no-sync"

    def apply(self, recipe, tensors, *options):
        self.said = run(*self.prepare(recipe, tensors), *options)
        return {name: array.copy() for name, array in safetensors_file.read(self.out).items()}

    def both_ways(self, recipe, a, b, *options):
        assert_identical(self.apply(recipe, a, *options), b)
        assert_identical(self.apply(recipe, b, "--reverse", *options), a)

    def refuses(self, recipe, tensors, *options, says, status=1):
        self.out.unlink(missing_ok=True)
        command = self.prepare(recipe, tensors)
        return assert_fails(*command, *options, says=says, untouched=self.folder, status=status)


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


def test_the_manuals_example(shop):
    recipe = re.search(r"```json\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL).group(1)
    attention, gate, up = numbered(5, 24), numbered(8, 3), numbered(8, 3, start=100)
    experts = [numbered(2, 3, start=10 * e) for e in range(12)]
    a = {"ln_f.weight": numbered(5), "h.7.attn.c_attn.weight": attention, "l.0.gate": gate, "l.0.up": up}
    a |= {f"l.0.experts.{e}.w": expert for e, expert in enumerate(experts)}
    b = {
        "model.norm_out.weight": a["ln_f.weight"],
        "layers.7.w_qkv.weight": attention.reshape(5, 3, 4, 2).transpose(2, 1, 3, 0).reshape(24, 5),
        "l.0.gate_up": np.concatenate([gate.reshape(4, 2, 3), up.reshape(4, 2, 3)], 1).reshape(16, 3),
        "l.0.experts.w": np.stack(experts),
    }
    shop.both_ways(recipe, a, b)
    assert not shop.said.stderr
    assert_identical(shop.apply(recipe, a | {"h.7.attn.masked_bias": numbered()}), b)


def test_unequal_parts_split_by_a_set_length(shop):
    q, k = numbered(6, 2), numbered(2, 2, start=50)
    rules = [{"a": ["q: n c", "k: m c"], "b": "qk: n+m c"}]
    shop.both_ways(rules, {"q": q, "k": k}, {"qk": np.concatenate([q, k])}, "--set", "m=2")
    assert not shop.said.stderr


def test_fused_parts_are_not_taken_to_be_equal(shop):
    rules, fused = [{"a": ["q: x c", "k: y c", "v: z c"], "b": "qkv: x+y+z c"}], {"qkv": numbered(12, 2)}
    shop.refuses(rules, fused, "--reverse", says=["'qkv'", "equal parts", "x+y+z", "--set"])
    parts = shop.apply(rules, fused, "--reverse", "--set", "y=2", "--set", "z=2")
    assert [len(parts[name]) for name in "qkv"] == [8, 2, 2]
    parts = shop.apply(rules, fused, "--reverse", "--allow-mismatch")
    assert [len(parts[name]) for name in "qkv"] == [4, 4, 4]


def test_a_sum_can_be_cropped(shop):
    recipe = {"vars": {"v": 5}, "rules": [{"a": "w: v+padding c", "b": "w: v c"}]}
    assert_identical(shop.apply(recipe, {"w": numbered(8, 3)}), {"w": numbered(5, 3)})
    shop.refuses(recipe, {"w": numbered(5, 3)}, "--reverse", says=["padding", "one side only"])


def test_two_stacked_placeholders(shop):
    whole = numbered(2, 3, 4)
    parts = {f"w.{i}.{j}": whole[:, j, i] for i in range(4) for j in range(3)}
    shop.both_ways([{"a": "w.{i}.{j}: c", "b": "w: c j i"}], parts, {"w": whole})


def test_unit_axes_scalars_and_empty_tensors(shop):
    rules = [{"a": "s: ", "b": "s: 1 1"}, {"a": "e: r c", "b": "e: c r"}, {"a": "k: o i 1 1", "b": "k: i o"}]
    a = {"s": numbered(start=3), "e": numbered(0, 4), "k": numbered(2, 3, 1, 1)}
    shop.both_ways(rules, a, {"s": numbered(1, 1, start=3), "e": numbered(4, 0), "k": numbered(2, 3).T})


def test_name_forms(shop):
    rules = [
        {"a": "[model.]norm.[weight|gamma]", "b": "n"},
        {"a": "x.{rest:*}.{p:weight|bias}", "b": "{p}/{rest:*}"},
        {"a": "kernel:0", "b": "k\\[0\\]"},
    ]
    w = numbered(2)
    b = {"n": w, "bias/a.b": w, "k[0]": w}
    assert_identical(shop.apply(rules, {"norm.gamma": w, "x.a.b.bias": w, "kernel:0": w}), b)
    assert sorted(shop.apply(rules, b, "--reverse")) == ["kernel:0", "model.norm.weight", "x.a.b.bias"]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("config.width / config.heads", 3),
        ("config.absent ?? config.nothing ?? 2 + 2 * 2", 6),
        ("config.rope.kind == 'yarn' && !config.absent ? 4 : config.rope.kind * 2", 4),
        ("config.absent * 2 == null ? floor(sqrt(5)) : 1", 2),
        ("-(1 - 13) % 7 + (3 <= 2)", 5),
        ("config.inner", 12),
        ("config.sizes[1] + len(config.sizes)", 10),
        ("config.sizes[3] ?? config.sizes[-1] ?? config.width[0] ?? min(ceil(1.5), max(3, 9))", 2),
        ("config.by_layer[5].size", 15),
        ("config.rope.kind[1] == 'a' ? len(config.rope.kind) : 1", 4),
        ("contains(config, 'nothing') + contains(config.sizes, 7) + contains(config, 'absent')", 2),
        ("count(i, config.sizes[i] > 4) + first(i, config.sizes[i] == 9)", 4),
        ("count(i, count(i, size < 9) == 2 && size != 7) * count(i, true)", 6),
    ],
)
def test_expressions(shop, expression, value):
    config = {"width": 12, "heads": 4, "nothing": None, "rope": {"kind": "yarn"}, "inner": 1}
    config |= {"sizes": [4, 7, 9], "by_layer": {"05": {"size": 15}}}
    (shop.folder / "config.json").write_text(json.dumps(config | {"text_config": {"inner": 12}}))
    recipe = {"vars": {"n": "m", "m": expression, "size": "config.sizes[i]"}, "counts": {"i": 3}}
    recipe["rules"] = [{"a": "w: (n k)", "b": "w: n k"}]
    assert shop.apply(recipe, {"w": numbered(60)})["w"].shape == (value, 60 // value)


def test_add_and_scale(shop):
    rules = [{"a": "w", "b": "w", "add": 1, "scale": "1 / 4"}]
    shop.both_ways(rules, {"w": numbered(5)}, {"w": (numbered(5) + 1) / 4})


def test_exp_and_its_logarithm(shop):
    rules, w = [{"a": "w", "b": "w", "add": 1, "apply": "exp", "scale": -2}], numbered(5)
    b = shop.apply(rules, {"w": w})
    np.testing.assert_allclose(b["w"], -2 * np.exp(w + 1), rtol=1e-6)
    np.testing.assert_allclose(shop.apply(rules, b, "--reverse")["w"], w, atol=1e-6)


def test_a_scale_for_each_part(shop):
    recipe = {"vars": {"p": 1, "q": 2}}
    recipe["rules"] = [{"a": "w: p+q+r c", "b": ["x: r+p c", "y: q c"], "scale": [2, "q * 2", 1]}]
    w = numbered(6, 2, start=1)
    shop.both_ways(recipe, {"w": w}, {"x": np.concatenate([2 * w[3:], 4 * w[:1]]), "y": w[1:3]})


def test_fill_pads_and_makes_tensors(shop):
    rules = [
        {"a": "w: r c", "b": "w: r c+padding", "fill": 0},
        {"a": None, "b": "ones.{i}: padding", "fill": 1, "when": "i != 1"},
    ]
    recipe, w = {"vars": {"padding": 2}, "counts": {"i": 3}, "rules": rules}, numbered(2, 3, dtype="f2")
    ones = np.ones(2, np.float32)
    shop.both_ways(recipe, {"w": w}, {"w": np.pad(w, [(0, 0), (0, 2)]), "ones.0": ones, "ones.2": ones})
    shop.refuses(recipe | {"vars": {}}, {"w": w}, says="--set padding=N")
    shop.refuses(
        {"vars": {"padding": 2}, "rules": rules[:1] + [rules[1] | {"when": True}]}, {"w": w}, says="count"
    )


def test_rules_that_depend_on_the_layer(shop):
    rules = [
        {"a": "l.{i}: (n k)", "b": "even.{i}: n k", "when": "even", "scale": "n"},
        {"a": "l.{i}", "b": "odd.{i}", "when": "!even"},
        {"a": "extra.{i}", "b": "more.{i}", "when": "i == 1"},
    ]
    recipe = {
        "complete": True,
        "counts": {"i": 4},
        "vars": {"even": "i % 2 == 0", "n": "2 + i"},
        "rules": rules,
    }
    w = numbered(8)
    a = {f"l.{i}": w for i in range(4)} | {"extra.1": w}
    b = {"even.0": 2 * w.reshape(2, 4), "odd.1": w, "even.2": 4 * w.reshape(4, 2), "odd.3": w, "more.1": w}
    shop.both_ways(recipe, a, b)
    a["extra.2"] = a.pop("extra.1")
    shop.refuses(recipe, a, says=["'extra.1' is missing", "'extra.2' is unexpected", "i == 1"])
    shop.refuses(recipe | {"counts": {"i": 4e9}}, a, says="over the limit")


def test_numbers_that_are_shifted_or_looked_up(shop):
    numbers = {"n": "places[j]", "j": "first(j, places[j] == n)"}
    recipe = {"vars": {"places": [5, 11]}, "counts": {"j": 2, "n": 20}}
    recipe["rules"] = [{"a": "list.{j}", "b": "layer.{n}", "numbers": numbers}]
    x, y = numbered(1), numbered(2)
    shop.both_ways(recipe, {"list.0": x, "list.1": y}, {"layer.5": x, "layer.11": y})
    shop.refuses(recipe, {"layer.6": x}, "--reverse", says="{j} has no value")


def test_names_stand_for_text(shop):
    recipe = {"names": {"layer": "<top>h.{i}", "top": "model."}, "rules": [{"a": "<layer>.<w>", "b": "{i}"}]}
    shop.both_ways(recipe, {"model.h.3.<w>": numbered(1)}, {"3": numbered(1)})


def test_extending_several_recipes_without_some_rules(shop):
    write_llama(shop.folder, head_dim=8, tie_word_embeddings=True)
    tensors = {
        name.replace(".mlp.", ".ffn."): w for name, w in llama_tensors(8).items() if "input_" not in name
    }
    del tensors["lm_head.weight"]
    recipe = {
        "version": 2,
        "extends": ["gguf/llama", "gguf/seed-oss"],
        "without": ["blk.{i}.attn_norm.weight"],
    }
    recipe |= {"names": {"mlp": "<layer>.ffn"}, "vars": {"qkv_bias": False}}
    made = shop.apply(recipe, tensors)
    assert len(made) == len(tensors)
    assert {"blk.1.ffn_up.weight", "blk.1.post_attention_norm.weight"} < set(made)


def test_verdicts_of_checks(shop):
    def recipe(verdict):
        return {"checks": [{"if": True, verdict: "look out"}], "rules": [{"a": "w", "b": "w"}]}

    w = {"w": numbered(1)}
    shop.refuses(recipe("error"), w, "--allow-mismatch", says="look out")
    shop.refuses(recipe("mismatch"), w, says=["look out", "--allow-mismatch"])
    for verdict, level in [("mismatch", "warning"), ("warning", "warning"), ("note", "note")]:
        shop.apply(recipe(verdict), w, "--allow-mismatch")
        assert re.search(f"{level}: .*look out", shop.said.stderr)


def test_loops_are_bounded(shop):
    nested = {"if": "count(i, count(j, i + j < 0))", "error": ""}
    shop.refuses({"counts": {"i": 60000, "j": 60000}, "checks": [nested]}, {"w": numbered(1)}, says="limit")


def test_mixed_float_types_are_widened_to_be_joined(shop):
    result = shop.apply(
        [{"a": ["x: n", "y: m"], "b": "z: n+m"}], {"x": numbered(2, dtype="f2"), "y": numbered(3, start=2)}
    )
    assert_identical(result, {"z": numbered(5)})


def test_dry_run_shows_the_mapping_and_writes_nothing(shop):
    command = shop.prepare(
        [{"a": "w: r c", "b": "t: c r"}, {"a": "m", "b": None}], {"w": numbered(2, 3), "m": numbered()}
    )
    rows = [line.split() for line in run(*command, "--dry-run", "--dtype", "f16").stdout.splitlines()]
    assert ["w", "F32", "[2,", "3]", "->", "t", "F16", "[3,", "2]"] in rows
    assert ["m", "F32", "[]", "dropped"] in rows
    assert not shop.out.exists()


def test_every_problem_is_listed_at_once(shop):
    rules = [
        {"a": "x.{i}", "b": "y"},
        {"a": "both", "b": "p"},
        {"a": "bo{rest}", "b": "q{rest}"},
        {"a": "odd: (2 n)", "b": "odd: n 2"},
        {"a": ["l: n", "r: m"], "b": "lr: n+m"},
        {"a": "e.{e}: n", "b": "e: e n"},
    ]
    names = ["x.0", "x.1", "both", "odd", "l", "stray.one", "stray.two", "e.0", "e.2"]
    says = ["'y' is made twice", "'both' matches two rules", "2 does not divide 3", "'r' is missing"]
    says += ["'stray.one' is unknown", "'stray.two' is unknown", "'e.1' is missing"]
    shop.refuses(rules, dict.fromkeys(names, numbered(3)), says=says)


def test_a_long_list_of_problems_still_names_every_kind(shop):
    tensors = {f"layer.{i}.{kind}": numbered(1) for kind in ("one", "two", "three") for i in range(500)}
    message = shop.refuses([], tensors, says=["layer.0.one", "layer.0.two", "layer.0.three"])
    assert message.count("and 499 like it") == 3


def test_counts_and_completeness(shop):
    recipe = {"complete": True, "counts": {"i": 2}, "rules": [{"a": "l.{i}", "b": "{i}"}]}
    shop.refuses(
        recipe, {"l.0": numbered(1), "l.2": numbered(1)}, says=["'l.1' is missing", "'l.2' is unexpected"]
    )


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ('"rules": [{"a": "w", "b": "w",}]', "invalid JSON"),
        ('"ruls": []', "did you mean 'rules'"),
        ('"rules": [{"a": "w", "b": "w", "scal": 2}]', "did you mean 'scale'"),
        ('"rules": [{"a": "w"}]', 'both "a" and "b"'),
        ('"rules": [{"a": "w: (r c", "b": "w: c r"}]', "')'"),
        ('"rules": [{"a": "w: r c", "b": "w: c rr"}]', "'rr'"),
        ('"rules": [{"a": "w: r c", "b": "w: c"}]', "same axes"),
        ('"rules": [{"a": "w: a+b c+d", "b": "w"}]', "one sum"),
        ('"rules": [{"a": "w{i", "b": "w"}]', "closing '}'"),
        ('"rules": [{"a": "{i}", "b": "{j}"}]', "{j}"),
        ('"rules": [{"a": ["w", "v"], "b": "w"}]', "goes nowhere"),
        ('"rules": [{"a": 3, "b": "w"}]', "a number"),
        ('"vars": {"heads": 2, "n": "haeds * 2"}', "did you mean 'heads'"),
        ('"vars": {"n": "2 +"}', "expected a value"),
        ('"vars": {"n": "m", "m": "n"}, "checks": [{"if": "n", "error": ""}]', "depends on itself"),
        ('"vars": {"n": "' + "(" * 5000 + '"}', "recipe.json"),
        ('"extends": "telechat-8b"', "telechat-7b"),
        ('"extends": ["gguf/llama", "gguf/lama"]', "did you mean 'gguf/llama'"),
        (
            '"extends": "gguf/llama", "without": ["blk.{i}.atn_q.weight"]',
            "did you mean 'blk.{i}.attn_q.weight'",
        ),
        ('"version": 3, "novelty": 1', "versions 1 to 2"),
        ('"names": {"x": "<x>"}, "rules": [{"a": "<x>", "b": "w"}]', "without end"),
        ('"rules": [{"a": "w", "b": "w", "apply": "sin"}]', '"exp"'),
        ('"rules": [{"a": "w", "b": "w", "scale": [1, 2]}]', "one for each term"),
        ('"rules": [{"a": null, "b": "w", "fill": 0}]', "needs axes"),
        ('"counts": {"i": 2}, "checks": [{"if": "i > 0", "error": ""}]', "depends on {i}"),
        ('"counts": {"i": 2}, "rules": [{"a": "w", "b": "w", "when": "i > 0"}]', "depends on {i}"),
        ('"vars": {"n": "count(layer, true)"}', "counts"),
    ],
    ids=lambda text: text[:40],
)
def test_a_typo_is_shown_with_its_line(shop, line, says):
    shop.refuses(
        '{\n"description": "",\n' + line + "\n}", {"w": numbered(2, 3)}, says=["recipe.json", "line 3", says]
    )


def test_wrong_settings(shop):
    recipe, w = (
        {"vars": {"heads": 2}, "rules": [{"a": "w: (heads d) (x y)", "b": "w: d heads x y"}]},
        {"w": numbered(4, 4)},
    )
    shop.refuses(recipe, w, "--set", "haeds=2", says="did you mean 'heads'", status=2)
    shop.refuses(recipe, w, "--set", "heads", says="NAME=VALUE", status=2)
    shop.refuses(recipe, w, "--set", "heads=1.5", says="whole number")
    shop.refuses(recipe, w, "--set", "heads=0", says="heads = 0")
    shop.refuses(recipe, w, says="--set x=N")


def grouped(draw, axes):
    """Cuts a list of axes into consecutive groups."""
    groups = [[axes[0]]]
    for axis in axes[1:]:
        if draw(st.booleans()):
            groups.append([])
        groups[-1].append(axis)
    return groups


@st.composite
def random_rules(draw):
    """One to three tensors that differ in the axis `n`, each in its own order, and their fusion along it."""
    names = list("abcd"[: draw(st.integers(1, 4))])
    sizes = st.sampled_from([1, 2, 3, 5, 33, 70] if len(names) < 3 else [1, 2, 3, 7])
    lengths = {name: draw(sizes) for name in names}
    terms = [f"n{i}" for i in range(draw(st.integers(1, 3)))]
    lengths |= {term: draw(st.sampled_from([1, 2, 9, 40])) for term in terms}
    lengths["+".join(terms)] = sum(lengths[term] for term in terms)
    dtype = draw(st.sampled_from(["u1", "f2", "f4", "i8"]))
    random = np.random.default_rng(draw(st.integers(0, 99)))

    def arrange(name, array, axes):
        order = draw(st.permutations(axes))
        groups = grouped(draw, order)
        shape = [int(np.prod([lengths[axis] for axis in group])) for group in groups]
        pattern = f"{name}: " + " ".join(f"({' '.join(group)})" for group in groups)
        return pattern, array.transpose([axes.index(axis) for axis in order]).reshape(shape)

    parts = [
        random.integers(0, 255, [lengths[axis] for axis in [term, *names]]).astype(dtype) for term in terms
    ]
    sources = [arrange(term, part, [term, *names]) for term, part in zip(terms, parts)]
    pattern, fused = arrange("out", np.concatenate(parts), ["+".join(terms), *names])
    recipe = {"vars": {axis: lengths[axis] for axis in names + terms}}
    recipe["rules"] = [{"a": [text for text, _ in sources], "b": pattern}]
    return recipe, {term: array for term, (_, array) in zip(terms, sources)}, {"out": fused}


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(random_rules())
def test_random_recipes_match_numpy_and_reverse(tmp_path_factory, case):
    Workshop(tmp_path_factory.mktemp("random")).both_ways(*case)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"rules": [],}', "comma after the last item"),
        ('// mine\n{"rules": []}', "no comments"),
        ('```json\n{"rules": []}\n```', "Markdown fence"),
    ],
)
def test_what_json_does_not_allow_is_named(tmp_path, text, says):
    Workshop(tmp_path).refuses(text, {"w": numbered(2)}, says=["recipe.json", "line 1", says])


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ({"a": "w", "b": "x:c r"}, "space between the colon"),
        ({"a": "w: r c", "b": "x"}, "one side only"),
        ({"a": "w", "b": "w", "scale": 0}, "cannot be reversed"),
    ],
)
def test_slips_in_a_rule(tmp_path, rule, says):
    Workshop(tmp_path).refuses([rule], {"w": numbered(2, 3)}, *["--reverse"] * ("scale" in rule), says=says)
