"""The tokenizer.* keys made from a Hugging Face folder. tests/conformance compares llama.cpp's token ids."""

import itertools
import json
import struct

import pytest

from support import SANITIZED, assert_fails, command, run
from support.hf_folder import BYTE_LEVEL, converted, edit_json, write_json, write_llama, write_tokenizer
from support.measure import measure

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 499723\n"
PIECES = [
    ("<unk>", 0, UNKNOWN),
    ("<s>", 0, CONTROL),
    ("</s>", 0, CONTROL),
    ("<0x0A>", 0, BYTE),
    ("▁a", -1.5, NORMAL),
    ("▁▁", 0, USER_DEFINED),
]


@pytest.fixture
def folder(tmp_path):
    write_llama(tmp_path / "tiny")
    return tmp_path / "tiny"


def keys(folder, *flags, warns=None):
    """The tokenizer's keys without their prefixes, as plain Python values."""
    return {
        key.removeprefix("tokenizer.").removeprefix("ggml."): value.tolist()
        if hasattr(value, "tolist")
        else value
        for key, value in converted(folder, *flags, warns=warns).metadata.items()
        if key.startswith("tokenizer.")
    }


def refused(folder, *says, flags=(), status=1):
    assert_fails(
        "quantize",
        folder,
        folder.parent / "out.gguf",
        "F16",
        *flags,
        says=says,
        untouched=folder.parent,
        status=status,
    )


def bpe(vocab, merges=(), **settings):
    return {
        "type": "BPE",
        "vocab": {text: i for i, text in enumerate(vocab)},
        "merges": list(merges),
    } | settings


def sentencepiece_model(algorithm=2, fallback=1, normalizer=b""):
    def message(number, payload):
        return bytes([number << 3 | 2, len(payload)]) + payload

    pieces = [
        message(1, message(1, text.encode()) + struct.pack("<BfBB", 0x15, score, 0x18, kind))
        for text, score, kind in PIECES
    ]
    trainer = message(2, bytes([0x18, algorithm, 0x98, 0x02, fallback]))
    return b"".join(pieces) + trainer + (normalizer and message(3, normalizer))


def test_byte_level(folder):
    write_tokenizer(folder)
    assert keys(folder) == {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": ["a", "b", "Ġ", "ab", "<|endoftext|>", "[PAD5]", "[PAD6]", "[PAD7]"],
        "token_type": [NORMAL] * 4 + [CONTROL] + [UNUSED] * 3,
        "merges": ["a b"],
        "bos_token_id": 4,
        "eos_token_id": 4,
        "add_bos_token": False,
        "add_eos_token": False,
    }


def test_merges_in_both_spellings_and_odd_tokens(folder):
    write_tokenizer(folder, model=bpe(["a", "\0", "[PAD5]"], ["a b", ["a b", "c"]]))
    found = keys(folder)
    assert found["merges"] == ["a b", "aĠb c"]
    assert found["tokens"][:4] == ["a", "\0", "[PAD5]", "[PAD3]"]
    assert len(set(found["tokens"])) == 8


def test_vocab_json_and_merges_saved_on_windows(folder):
    write_json(folder / "vocab.json", {"a": 0, "#": 1, "<|endoftext|>": 2})
    (folder / "merges.txt").write_bytes(b"\xef\xbb\xbf#version: 0.2\r\na #\r\n# a\r\n\r\n")
    found = keys(folder)
    assert found["merges"] == ["a #", "# a"]
    assert found["token_type"][:3] == [NORMAL, NORMAL, CONTROL]


def test_added_tokens_from_all_three_files(folder):
    write_tokenizer(folder)
    write_json(folder / "added_tokens.json", {"<think>": 5, "<|tool|>": 6})
    write_json(
        folder / "tokenizer_config.json",
        {"added_tokens_decoder": {"7": {"content": "[INST]", "special": True}, "8": {"content": "<image>"}}},
    )
    found = keys(folder, warns="'<image>' (8)")
    assert found["tokens"][5:] == ["<think>", "<|tool|>", "[INST]"]
    assert found["token_type"][5:] == [USER_DEFINED, CONTROL, CONTROL]


def test_a_bare_list_does_not_demote_a_control_token(folder):
    (folder / "tokenizer.model").write_bytes(sentencepiece_model())
    write_json(folder / "added_tokens.json", {"<s>": 1, "</s>": 2})
    assert keys(folder)["token_type"][1:3] == [CONTROL, CONTROL]


def test_a_repeated_text_goes_to_the_added_token(folder):
    write_tokenizer(folder)
    write_json(folder / "added_tokens.json", {"ab": 6})
    tokens = keys(folder, warns="'ab'")["tokens"]
    assert (tokens[3], tokens[6]) == ("[PAD3]", "ab")


def test_where_special_ids_come_from(folder):
    write_tokenizer(folder)
    edit_json(folder / "config.json", bos_token_id=[1, 0], eos_token_id=0, pad_token_id=-1)
    write_json(
        folder / "tokenizer_config.json",
        {"eos_token": {"content": "ab"}, "bos_token": None, "add_bos_token": True},
    )
    write_json(folder / "special_tokens_map.json", {"unk_token": "Ġ", "eos_token": "a"})
    found = keys(folder)
    assert {key: value for key, value in found.items() if key.endswith("_id")} == {
        "bos_token_id": 1,
        "eos_token_id": 3,
        "unknown_token_id": 2,
    }
    assert not found["add_bos_token"]


def test_chat_templates(folder):
    write_tokenizer(folder)
    listed = [{"name": "default", "template": "old"}, {"name": "tool use", "template": "tools"}]
    write_json(folder / "tokenizer_config.json", {"chat_template": listed})
    assert keys(folder)["chat_template"] == "old"
    (folder / "chat_template.jinja").write_text("new\n")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "rag.jinja").write_text("documents")
    assert {key: value for key, value in keys(folder).items() if key.startswith("chat")} == {
        "chat_template": "new\n",
        "chat_template.rag": "documents",
        "chat_template.tool_use": "tools",
        "chat_templates": ["rag", "tool_use"],
    }


def test_chat_template_of_a_processor(folder):
    write_tokenizer(folder)
    write_json(folder / "chat_template.json", {"chat_template": "{{ messages }}"})
    assert keys(folder)["chat_template"] == "{{ messages }}"


@pytest.mark.parametrize(
    ("pattern", "nearest"),
    [
        (r"\w+", "gpt-2"),
        (r"\p{N}", "smollm"),
        (r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|.", "qwen2"),
        (r"\p{Lu}+|\p{N}{1,3}", "gpt-4o"),
    ],
)
def test_an_unknown_pattern_is_refused_and_the_nearest_is_named(pattern, nearest, folder):
    steps = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"},
        BYTE_LEVEL | {"use_regex": False},
    ]
    write_tokenizer(folder, pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
    refused(folder, "--pre", f"'{nearest}'")
    assert keys(folder, "--allow-mismatch", warns="--pre")["pre"] == nearest
    assert keys(folder, "--pre", "tekken")["pre"] == "tekken"


def test_a_misspelt_pre(folder):
    write_tokenizer(folder)
    refused(folder, "lama-bpe", "did you mean 'llama-bpe'", flags=["--pre", "lama-bpe"], status=2)


def test_sentencepiece(folder):
    (folder / "tokenizer.model").write_bytes(sentencepiece_model())
    write_json(folder / "added_tokens.json", {"▁▁▁": 6})
    assert keys(folder) == {
        "model": "llama",
        "pre": "default",
        "tokens": [text for text, _, _ in PIECES] + ["   ", "[PAD7]"],
        "scores": [0, 0, 0, 0, -1.5, 0, -1000, -10000],
        "token_type": [UNKNOWN, CONTROL, CONTROL, BYTE, NORMAL, NORMAL, USER_DEFINED, UNUSED],
        "unknown_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "add_space_prefix": True,
        "add_bos_token": True,
        "add_eos_token": False,
    }


def test_a_unigram_model_is_not_written_as_bpe(folder):
    (folder / "tokenizer.model").write_bytes(sentencepiece_model(algorithm=1, fallback=0))
    assert keys(folder)["model"] == "t5"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algorithm": 1}, "Unigram model has byte fallback"),
        ({"fallback": 0}, "no byte fallback"),
        ({"normalizer": b"\x12\x01x\x20\x00"}, "normalizes characters"),
        ({"normalizer": b"\x20\x01"}, "extra spaces"),
    ],
)
def test_sentencepiece_models_that_would_give_other_ids(settings, cause, folder):
    (folder / "tokenizer.model").write_bytes(sentencepiece_model(**settings))
    refused(folder, "tokenizer.model", cause, "--allow-mismatch")


def step(kind, **settings):
    return {"type": kind} | settings


def frame(*items):
    """A post-processor that puts these tokens around the text, $."""
    single = [{"Sequence": {"id": "A"}} if item == "$" else {"SpecialToken": {"id": item}} for item in items]
    return step("TemplateProcessing", single=single)


WORDPIECE = step("WordPiece", vocab={"[UNK]": 0, "[CLS]": 1, "[SEP]": 2})
UNIGRAM = step("Unigram", vocab=[["<unk>", 0], ["a", -1]], unk_id=0)
FALLBACK = bpe(["a", "11"], byte_fallback=True)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({"normalizer": step("Lowercase")}, "normalizer Lowercase"),
        ({"normalizer": step("Sequence", normalizers=[step("NFC"), step("NFKC")])}, "normalizer NFKC"),
        ({"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}, "add_prefix_space"),
        ({"model": bpe("ab", end_of_word_suffix="</w>")}, "ends"),
        ({"model": FALLBACK, "pre_tokenizer": None, "normalizer": step("Strip")}, "normalizer Strip"),
        ({"model": FALLBACK, "pre_tokenizer": step("Digits")}, "pre_tokenizer Digits"),
        ({"model": UNIGRAM, "pre_tokenizer": step("Metaspace"), "normalizer": step("NFKD")}, "NFKD"),
        ({"model": UNIGRAM, "pre_tokenizer": step("WhitespaceSplit")}, "puts none before"),
        ({"model": UNIGRAM | {"byte_fallback": True}, "pre_tokenizer": None}, "byte fallback"),
        ({"model": WORDPIECE, "pre_tokenizer": None, "normalizer": step("Lowercase")}, "keeps accents"),
        ({"added_tokens": []}, "no file names an EOS"),
        ({"post_processor": frame("a", "b", "$")}, "adds 'b' to every text"),
    ],
)
def test_tokenizers_that_would_give_other_ids(description, cause, folder):
    write_tokenizer(folder, **description)
    refused(folder, cause, "--allow-mismatch")
    keys(folder, "--allow-mismatch", warns=cause)


def test_nfc_is_no_reason_to_refuse(folder):
    write_tokenizer(folder, normalizer=step("NFC"))
    assert keys(folder)["pre"] == "gpt-2"


def test_stop_tokens_fill_the_spare_keys_and_no_more(folder):
    names = ["<|endoftext|>", "<|im_end|>", "<|over|>", "<|out|>"]
    write_tokenizer(folder, added_tokens=[{"id": 4 + i, "content": name} for i, name in enumerate(names)])
    write_json(folder / "generation_config.json", {"eos_token_id": [4, 5, 6, 7]})
    found = keys(folder)
    assert [found[f"{key}_token_id"] for key in ("eos", "eot", "eom")] == [4, 6, 7]
    write_json(folder / "generation_config.json", {"eos_token_id": [4, 5, 6, 7, 3]})
    refused(folder, "more stop tokens", "'ab'")


def test_bos_that_only_the_tokenizer_config_asks_for(folder):
    write_tokenizer(folder)
    write_json(folder / "tokenizer_config.json", {"add_bos_token": True, "bos_token": "<|endoftext|>"})
    assert keys(folder)["add_bos_token"]
    assert "BOS is added" in run("quantize", folder, folder.parent / "out.gguf", "F32").stderr


@pytest.mark.parametrize(("saved_class", "appends"), [("LlamaForCausalLM", False), ("LlamaModel", True)])
def test_only_a_model_that_does_not_generate_appends_eos(saved_class, appends, folder):
    write_tokenizer(folder, post_processor=frame("$", "<|endoftext|>"))
    edit_json(folder / "config.json", architectures=[saved_class])
    assert keys(folder)["add_eos_token"] == appends


def test_a_token_that_alone_strips_a_blank_of_the_chat_template(folder):
    names = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|user|>", "<|end|>"]
    added = [{"id": 2 + i, "content": name, "rstrip": name == "<|user|>"} for i, name in enumerate(names)]
    write_tokenizer(folder, model=bpe("ab"), added_tokens=added)
    (folder / "chat_template.jinja").write_text("<|user|>\n{{ text }}<|end|>")
    assert "phi3" in converted(folder).metadata["general.name"]
    (folder / "chat_template.jinja").write_text("<|user|>\n{{ text + '<|end|>' + '\\n' }}")
    refused(folder, "'<|user|>'", "rstrip")


def test_of_two_lines_with_one_text_the_last_keeps_it(folder):
    (folder / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\na\na\n")
    assert keys(folder, warns="whose text another has")["tokens"][3:5] == ["[PAD3]", "▁a"]


def test_a_stale_sentencepiece_model_yields_to_tokenizer_json(folder):
    (folder / "tokenizer.model").write_bytes(sentencepiece_model())
    vocab = ["<unk>", "<s>", "</s>", "<0x0A>", "a", "aa", "aaa"]
    model = bpe(vocab, ["a a", "aa a", "a aa"], byte_fallback=True)
    write_tokenizer(folder, model=model, pre_tokenizer=None, added_tokens=[])
    found = keys(folder)
    assert found["tokens"][:7] == vocab
    assert found["scores"][4:7] == [-1e9, 0, -1]
    assert found["token_type"][3] == BYTE


def test_every_cut_of_a_sentencepiece_model_is_refused(folder):
    whole = sentencepiece_model()
    for size in range(len(whole)):
        (folder / "tokenizer.model").write_bytes(whole[:size])
        refused(folder, "tokenizer.model")


def test_cased_wordpiece(folder):
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nThe\n##s\n##\n")
    write_json(folder / "tokenizer_config.json", {"do_lower_case": False})
    refused(folder, "vocab.txt", "letter case", "--allow-mismatch")
    found = keys(folder, "--allow-mismatch", warns="letter case")
    assert found["tokens"][:7] == ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "▁The", "s", "▁##"]
    assert (found["bos_token_id"], found["seperator_token_id"], found["add_bos_token"]) == (2, 3, True)


def test_no_tokenizer(folder):
    refused(folder, folder, "tokenizer is missing", "tokenizer.json")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", LFS_POINTER, "LFS"),
        ("tokenizer.model", LFS_POINTER, "LFS"),
        ("tokenizer.json", '{"model": {"vocab": {"a"', "truncated"),
        ("tokenizer.json", "[]", "no 'model'"),
        ("tokenizer.model", "IQ== 0\nIg== 1\n", "SentencePiece"),
        ("tokenizer_config.json", "{,}", "JSON"),
        ("vocab.json", '{"a": 0}', "merges.txt"),
        ("vocab.txt", "", "empty"),
        ("tiktoken.model", "IQ==\n", "line 1"),
        ("tiktoken.model", "I! 0\n", "base64"),
        ("tekken.json", "{}", "special tokens"),
        ("spiece.model", "", "T5Tokenizer"),
    ],
)
def test_broken_file(name, content, cause, folder):
    (folder / name).write_text(content)
    refused(folder, name, cause)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({"model": {"type": "Unigram", "vocab": []}}, "Unigram"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "neither byte-level"),
        ({"model": bpe("abcdefghi")}, "only 8 rows"),
        ({"model": bpe("ab") | {"vocab": {"a": -1}}}, "'a' has no valid id"),
        ({"model": bpe("ab") | {"vocab": ["a"]}}, "an array"),
        ({"model": bpe("ab") | {"merges": None}}, "merges"),
        ({"model": bpe("ab", ["ab"])}, "not a pair"),
        ({"added_tokens": [{"content": "<x>"}]}, "'<x>' lacks its id"),
    ],
)
def test_unusable_tokenizer_json(description, cause, folder):
    write_tokenizer(folder, **description)
    refused(folder, "tokenizer.json", cause)


@pytest.mark.parametrize("byte_level", [True, False])
def test_a_tokenizer_as_large_as_gemma_3s_stays_within_the_memory_bound(byte_level, folder):
    words = (
        "".join(word) for length in range(1, 7) for word in itertools.product("▁etaoinsr", repeat=length)
    )
    vocab = list(itertools.islice(words, 262_144))
    merges = [[word[:cut], word[cut:]] for word in vocab[9:] for cut in (1, -1)]
    description = {
        "model": bpe(vocab, merges, byte_fallback=True),
        "pre_tokenizer": BYTE_LEVEL if byte_level else None,
    }
    write_llama(folder, vocab=len(vocab), eos_token_id=1)
    (folder / "tokenizer.json").write_text(
        json.dumps(description, indent=2, ensure_ascii=False), encoding="utf-8"
    )
    assert (folder / "tokenizer.json").stat().st_size > 30e6
    job = command("quantize", folder, folder.parent / "out.gguf", "Q8_0", "--no-sync", "--threads", 2)
    assert measure(job).peak_mb <= 256 or SANITIZED  # whose shadow memory counts too
