"""Each kind of tokenizer: llama.cpp's ids on our file against those of the library that made it."""

import base64
import json

import pytest
import tokenizer_zoo as zoo
import transformers
from libllama import Model
from mixed_text import ASCII, MIXED
from tokenizers import AddedToken, Regex, Tokenizer, models, processors
from tokenizers.pre_tokenizers import (
    ByteLevel,
    Digits,
    Metaspace,
    Punctuation,
    Sequence,
    Split,
    WhitespaceSplit,
)
from transformers.convert_slow_tokenizer import bytes_to_unicode
from way_back import assert_ids_come_back

from support import gguf_file, real, run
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


DEEPSEEK_V3 = split(
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+""",
    "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+",
    " ?[\\p{P}\\p{S}]+[\r\n]*",
    BLANKS,
)
SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
NO_HAN = r"&&[^\p{Han}]]"
KIMI = split(
    r"[\p{Han}]+",
    f"{LEAD}{UPPER[:-1]}{NO_HAN}*{LOWER[:-1]}{NO_HAN}+{CONTRACTION}?",
    f"{LEAD}{UPPER[:-1]}{NO_HAN}+{LOWER[:-1]}{NO_HAN}*{CONTRACTION}?",
    THREE, SYMBOLS + r"[\r\n]*", BLANKS,
)  # fmt: skip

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
        DEEPSEEK_V3,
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
    "jais-2": [
        split(
            CONTRACTION, LEAD + r"\p{L}+", THREE, SYMBOLS + r"[\r\n]*", r"\s*[\r\n]+",
            *(rf"\s{{{length}}}(?!\S)" for length in (512, 256, 128, 64, 32, 16, 8, 4, "1,2")), r"\s{1}",
        ),
        BYTES,
    ],
    "exaone-moe": [
        split(
            CONTRACTION, LEAD + r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+", ONE, SYMBOLS + r"[\r\n/]?",
            r"\s*[\r\n]|\s+(?!\S)|\s+",
        ),
        BYTES,
    ],
    "kimi-k2": [KIMI, BYTES],
    "youtu": [split(r"\p{Hangul}+|[ㄅ-ㄯ]+|[一-龥]+"), by_case(CONTRACTION + "?", ONE), BYTES],
    "tiny_aya": [split(r"\d{1,3}(?=(?:\d{3})*\b)"), by_case(CONTRACTION + "?", THREE), BYTES],
    "superbpe": [Digits(individual_digits=False), split(r"(?=(\d{3})+(?!\d))"), BYTES],
    "afmoe": [
        split(r"\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))", r"\G\p{Nd}{510}"),
        split(r"\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)"),
        split(r"\A\p{Nd}{3}", r"\G\p{Nd}{3}"),
        split(r"(?:[\u4E00-\u9FFF\u3040-\u309F\u30A0-\u30FF]+|[\uAC00-\uD7AF\u1100-\u11FF]+)"),
        DEEPSEEK_V3,
        BYTES,
    ],
    "chameleon": [
        *map(split, ["<sentinel:[0-9]+>", "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z", "([\t\n]|    |  )"]),
        Digits(individual_digits=True),
        Punctuation("isolated"),
        GPT2,
    ],
}  # fmt: skip
# llama.cpp has no pattern quite like these, but the ids are the same if no token holds several digits.
WITH_LONE_DIGITS = {
    "falcon": [Punctuation("contiguous"), GPT2, Digits(individual_digits=True)],
    "gpt-4o": [by_case(CONTRACTION + "?", ONE), BYTES],
    "deepseek-llm": [
        *map(split, ["[\r\n]", r"\s?[A-Za-zµÀ-Ö]+", r"\s?[!-/:-~‘-‟]+", r"\s+$", "[一-龥]+"]),
        Digits(individual_digits=True),
        BYTES,
    ],
}
# llama.cpp only approximates these outside ASCII.
APPROXIMATED = {"tekken", "gpt-4o", "falcon"}
# And in these it does not split a word where its case changes.
CASELESS = {"kimi-k2", "youtu", "tiny_aya"}
LOWER_CASE = [text.lower() for text in ASCII]


@pytest.fixture
def folder(tmp_path):
    write_llama(tmp_path / "model", vocab=zoo.VOCABULARY + 24)
    return tmp_path / "model"


def assert_same_ids(folder, encode, texts=MIXED):
    path, warnings = to_gguf(folder)
    assert not warnings
    with Model(path, vocab_only=True) as ours:
        assert [ours.tokenize(text) for text in texts] == [encode(text) for text in texts]
    assert_ids_come_back(path, encode, texts)
    return gguf_file.read(path).metadata


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer_from_structure(name, folder):
    tokenizer = zoo.byte_level(*PRE_TOKENIZERS[name])
    tokenizer.model.ignore_merges = name in ("llama-bpe", "tekken", "youtu")
    texts = LOWER_CASE if name in CASELESS else ASCII if name in APPROXIMATED else MIXED
    metadata = assert_same_ids(folder, zoo.save(tokenizer, folder), texts)
    assert metadata["tokenizer.ggml.pre"] == name


@pytest.mark.parametrize("name", WITH_LONE_DIGITS)
def test_pre_tokenizers_that_fit_only_lone_digits(name, folder):
    zoo.save(zoo.byte_level(*WITH_LONE_DIGITS[name]), folder)
    assert "--pre" in run("quantize", folder, folder / "out.gguf", "F32", status=1).stderr
    tokenizer = zoo.byte_level(*WITH_LONE_DIGITS[name], lone_digits=True)
    assert assert_same_ids(folder, zoo.save(tokenizer, folder), ASCII)["tokenizer.ggml.pre"] == name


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
    edit_json(folder / "config.json", architectures=["LlamaModel"])  # an embedder keeps its EOS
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


@pytest.mark.parametrize("saved_again", [False, True])
def test_user_defined_pieces_stay_whole(saved_again, folder):
    encode = zoo.train_sentencepiece(folder, False, user_defined=("<turn>", "</turn>", "▁▁▁"))
    if saved_again:
        write_json(folder / "tokenizer_config.json", {"tokenizer_class": "TokenizersBackend"})
        tokenizer = transformers.TokenizersBackend.from_pretrained(folder, add_bos_token=True)
        (folder / "tokenizer.model").unlink()
        tokenizer.save_pretrained(folder)
    assert_same_ids(folder, encode, ["the<turn>value</turn>", *MIXED])


def test_one_token_that_strips_leaves_the_others_their_newlines(folder):
    tokenizer = zoo.byte_level()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_end|>", AddedToken("<pad>", rstrip=True)])
    assert_same_ids(folder, zoo.save(tokenizer, folder), ["a<|im_end|>\nb"])


def test_llama_cpp_stops_where_transformers_does(folder):
    known = """<|eot_id|> <|im_end|> <|end|> <|return|> <|call|> <|flush|> <|calls|> <end_of_turn>
    <|endoftext|> <|eom_id|> <EOT> _<EOT> [EOT] [EOS] <|end_of_text|> <end_of_utterance> <eos> <turn|>
    <|tool_response> <｜end▁of▁sentence｜>""".split()  # noqa: SIM905
    for name in known:
        tokenizer = zoo.byte_level()
        tokenizer.add_special_tokens([name, "<|over|>", "<|out|>", "<|roger|>"])
        zoo.save(tokenizer, folder)
        *stops, other = range(tokenizer.get_vocab_size() - 4, tokenizer.get_vocab_size())
        write_json(folder / "generation_config.json", {"eos_token_id": [2, *stops]})
        with Model(to_gguf(folder)[0], vocab_only=True) as ours:
            assert all(ours.lib.llama_vocab_is_eog(ours.vocab, token) for token in stops), name
            assert not ours.lib.llama_vocab_is_eog(ours.vocab, other)


def test_gemma_4(folder):
    description = json.loads(as_tokenizer_json(folder, prepend=False).to_str())
    description["normalizer"] = description["normalizer"]["normalizers"][0]
    model = description["model"]
    kept = [token for token in model["vocab"] if "\n" not in token or token == "\n"]
    model["vocab"] = {token: i for i, token in enumerate([*kept, "<|tool_response>"])}
    model["merges"] = [pair for pair in model["merges"] if "\n" not in "".join(pair)]
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.add_special_tokens(["<|tool_response>", "<|channel>", "<|turn>"])
    metadata = assert_same_ids(folder, zoo.save(tokenizer, folder), ["<|turn>a\n\n<|channel> b", *MIXED])
    assert metadata["tokenizer.ggml.model"] == "gemma4"
    types = metadata["tokenizer.ggml.token_type"]
    assert [types[tokenizer.token_to_id(name)] for name in ("<|channel>", "<|turn>")] == [4, 3]


@pytest.mark.parametrize("kind", ["tiktoken.model", "tekken.json"])
def test_ranked_tokens_without_merges(kind, folder):
    tokenizer = zoo.byte_level(*PRE_TOKENIZERS["kimi-k2" if kind == "tiktoken.model" else "tekken"])
    byte_of = {char: byte for byte, char in bytes_to_unicode().items()}
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    coded = [base64.b64encode(bytes(map(byte_of.get, token))).decode() for token in tokens]
    if kind == "tiktoken.model":
        (folder / kind).write_text("".join(f"{text} {rank}\n" for rank, text in enumerate(coded)))
        write_json(
            folder / "tokenizer_config.json", {"tokenizer_class": "TikTokenTokenizer", "eos_token": "</s>"}
        )
    else:
        tokenizer.model.ignore_merges = True
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        file = {
            "config": {"default_vocab_size": len(tokens), "default_num_special_tokens": 3},
            "special_tokens": [{"token_str": token} for token in tokens[:3]],
            "vocab": [{"token_bytes": text} for text in [*coded[3:], "dW51c2Vk"]],
        }
        write_json(folder / kind, file)
    assert_same_ids(folder, zoo.encoder(tokenizer), LOWER_CASE)


def test_unigram_with_no_charsmap_still_splits_at_every_blank(folder):
    letters = sorted(set("".join(MIXED[:-1])) - set(" \t\r\n"))
    pieces = [*zoo.SPECIAL, "▁", "▁a", "ing", *letters]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0 - i / 100) for i, piece in enumerate(pieces)], 0))
    tokenizer.pre_tokenizer = Sequence([WhitespaceSplit(), Metaspace()])
    assert assert_same_ids(folder, zoo.save(tokenizer, folder))["tokenizer.ggml.model"] == "t5"


@pytest.mark.parametrize("from_pieces", [False, True])
@pytest.mark.parametrize(
    ("repository", "pieces", "kind", "rows"),
    [
        ("google-t5/t5-small", "spiece.model", "T5Tokenizer", 32128),
        ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model", "XLMRobertaTokenizer", 250002),
    ],
)
def test_real_unigram_vocabularies(repository, pieces, kind, rows, from_pieces, folder):
    source = real.fetch(repository, "tokenizer.json", pieces)
    name = pieces if from_pieces else "tokenizer.json"
    write_llama(folder, vocab=rows, architectures=["LlamaModel"])
    (folder / name).write_bytes((source / name).read_bytes())
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": kind})
    texts = [
        *MIXED,
        "ﬁne ① Ａ…",
        "a <extra_id_0> b <extra_id_99></s>",
        *real.evaluation_text().read_text().splitlines()[:100],
    ]
    metadata = assert_same_ids(
        folder, zoo.encoder(Tokenizer.from_file(str(source / "tokenizer.json"))), texts
    )
    assert metadata["tokenizer.ggml.add_sep_token"] == (kind != "T5Tokenizer")
