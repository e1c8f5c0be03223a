"""Each kind of tokenizer: llama.cpp's ids on our file against those of the library that made it."""

import json

import pytest
import tokenizer_zoo as zoo
import transformers
from libllama import Model
from mixed_text import ASCII, MIXED
from tokenizers import AddedToken, Regex, Tokenizer, processors
from tokenizers.pre_tokenizers import ByteLevel, Digits, Punctuation, Split

from support import gguf_file, run
from support.hf_folder import edit_json, to_gguf, write_json, write_llama

BYTES = ByteLevel(add_prefix_space=False, use_regex=False)
GPT2 = ByteLevel(add_prefix_space=False)
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"
ONE, THREE = r"\p{N}", r"\p{N}{1,3}"


def split(*alternatives):
    return Split(Regex("|".join(alternatives)), "isolated")


def gpt4(digits):
    return split(CONTRACTION, LEAD + r"\p{L}+", digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*", BLANKS)


def by_case(ending, digits):
    words = (f"{LEAD}{UPPER}*{LOWER}+{ending}", f"{LEAD}{UPPER}+{LOWER}*{ending}")
    return split(*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", BLANKS)


PRE_TOKENIZERS = {
    "gpt-2": [GPT2],
    "smollm": [Digits(individual_digits=True), GPT2],
    "llama-bpe": [gpt4(THREE), BYTES],
    "dbrx": [
        split(
            "'(?i:[sdmt]|ll|ve|re)",
            LEAD + r"+\p{L}+",
            THREE,
            r" ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+",
        ),
        BYTES,
    ],
    "qwen2": [gpt4(ONE), BYTES],
    "qwen35": [
        split(CONTRACTION, LEAD + r"[\p{L}\p{M}]+", ONE, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", BLANKS),
        BYTES,
    ],
    "seed-coder": [
        split(CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1}", r" ?[^\s\p{L}\p{N}\r\n]+", BLANKS),
        BYTES,
    ],
    "tekken": [by_case("", ONE), BYTES],
    "gpt-4o": [by_case(CONTRACTION + "?", THREE), BYTES],
    "deepseek-v3": [
        split(THREE),
        split("[一-龥\u3040-ゟ゠-ヿ]+"),
        split(
            r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+""",
            "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+",
            " ?[\\p{P}\\p{S}]+[\r\n]*",
            BLANKS,
        ),
        BYTES,
    ],
    "deepseek-coder": [
        *map(split, ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+"]),
        Digits(individual_digits=True),
        BYTES,
    ],
    "bloom": [split(BLOOM), BYTES],
    "viking": [split(BLOOM), Digits(individual_digits=True), BYTES],
    "falcon": [Punctuation("contiguous"), GPT2, Digits(individual_digits=False), split("[0-9][0-9][0-9]")],
}
# llama.cpp only approximates these outside ASCII.
APPROXIMATED = {"tekken", "gpt-4o", "falcon"}


@pytest.fixture
def folder(tmp_path):
    write_llama(tmp_path / "model", vocab=zoo.VOCABULARY + 24)
    return tmp_path / "model"


def assert_same_ids(folder, encode, texts=MIXED):
    path, warnings = to_gguf(folder)
    assert not warnings
    with Model(path, vocab_only=True) as ours:
        assert [ours.tokenize(text) for text in texts] == [encode(text) for text in texts]
    return gguf_file.read(path).metadata


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer_from_structure(name, folder):
    tokenizer = zoo.byte_level(*PRE_TOKENIZERS[name])
    tokenizer.model.ignore_merges = name in ("llama-bpe", "tekken")
    metadata = assert_same_ids(folder, zoo.save(tokenizer, folder), ASCII if name in APPROXIMATED else MIXED)
    assert metadata["tokenizer.ggml.pre"] == name


def test_the_texts_tell_a_wrong_pre_tokenizer(folder):
    encode = zoo.save(zoo.byte_level(*PRE_TOKENIZERS["qwen2"]), folder)
    for wrong in ("gpt-2", "smollm", "dbrx", "tekken"):
        with Model(to_gguf(folder, "--pre", wrong)[0], vocab_only=True) as ours:
            assert [ours.tokenize(text) for text in MIXED] != [encode(text) for text in MIXED], wrong


def test_llama_cpp_loads_every_name_that_pre_accepts(folder):
    zoo.train_byte_level(folder)
    refusal = run("quantize", folder, folder / "out.gguf", "F32", "--pre", "?" * 30, status=2).stderr
    names = refusal.split("it knows ")[1].splitlines()[0].split(", ")
    assert len(names) > 70
    for name in names:
        with Model(to_gguf(folder, "--pre", name)[0], vocab_only=True):
            pass


def test_added_tokens_and_a_template(folder):
    tokenizer = zoo.byte_level()
    tokenizer.add_special_tokens(["<|im_start|>", "[INST]"])
    tokenizer.add_tokens(
        [AddedToken(text, normalized=False) for text in ("<think>", "grüß dich", "<|tool|>")]
    )
    template = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    texts = ["<|im_start|>user [INST] a<think>b grüß dich!<|tool|></s>", *MIXED]
    assert_same_ids(folder, zoo.save(tokenizer, folder), texts)


@pytest.mark.parametrize("kind", ["GPT2Tokenizer", "Qwen2Tokenizer"])
def test_vocab_json_and_merges_txt(kind, folder):
    zoo.byte_level().model.save(str(folder))
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "</s>"}
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": kind} | special)
    assert_same_ids(folder, getattr(transformers, kind).from_pretrained(folder).encode)


@pytest.mark.parametrize("dummy_prefix", [True, False])
def test_sentencepiece_model(dummy_prefix, folder):
    assert_same_ids(folder, zoo.train_sentencepiece(folder, dummy_prefix))


def as_tokenizer_json(folder, prepend):
    """The SentencePiece model as transformers converts it, in the spelling of Llama 2 or of Gemma."""
    zoo.train_sentencepiece(folder)
    converted = transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True).backend_tokenizer
    steps = [{"type": "Prepend", "prepend": "▁"}] * prepend + [
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    ]
    spelling = {"pre_tokenizer": None, "normalizer": {"type": "Sequence", "normalizers": steps}}
    return Tokenizer.from_str(json.dumps(json.loads(converted.to_str()) | spelling))


@pytest.mark.parametrize("prepend", [True, False])
@pytest.mark.parametrize("keeps_model", [True, False])
def test_byte_fallback_tokenizer_json(prepend, keeps_model, folder):
    tokenizer = as_tokenizer_json(folder, prepend)
    tokenizer.add_special_tokens(["<start_of_turn>"])
    if not keeps_model:
        (folder / "tokenizer.model").unlink()
    assert_same_ids(folder, zoo.save(tokenizer, folder), ["<start_of_turn>user\nHello</s>", *MIXED])


@pytest.mark.parametrize("strips", [True, False])
@pytest.mark.parametrize("name", ["Phi-3-tuned", "assistant"])
def test_blanks_after_special_tokens_follow_the_tokenizer_not_the_name(strips, name, folder):
    tokenizer = as_tokenizer_json(folder, prepend=True)
    tokenizer.add_special_tokens(["<|endoftext|>", AddedToken("<|user|>", rstrip=strips, normalized=False)])
    encode = zoo.save(tokenizer, folder)
    assert_same_ids(folder.rename(folder.with_name(name)), encode, ["<|user|>\n Hello world"])


def test_metaspace(folder):
    zoo.train_sentencepiece(folder)
    tokenizer = transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True)
    (folder / "tokenizer.model").unlink()
    tokenizer.save_pretrained(folder)
    # Metaspace adds no space before a space; SentencePiece and llama.cpp do.
    assert_same_ids(folder, tokenizer.encode, [text for text in MIXED if not text.startswith(" ")])


def test_vocab_txt(folder):
    encode = zoo.train_wordpiece(folder)
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    edit_json(folder / "config.json", pad_token_id=0)
    assert_same_ids(folder, encode, [*ASCII, "a [MASK] b"])
