"""Small tokenizers, trained by the real libraries. Each function saves one and returns its encoder."""

import functools
import io

import sentencepiece
from mixed_text import MIXED
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from support.hf_folder import write_json

VOCABULARY = 800
SPECIAL = ["<unk>", "<s>", "</s>"]


def encoder(tokenizer):
    return lambda text: tokenizer.encode(text).ids


@functools.cache
def _merged_across_every_boundary(lone_digits):
    """Trained on unsplit text, so that a split in the wrong place gives other tokens."""
    tokenizer = Tokenizer(models.BPE())
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True)] * lone_digits + [as_bytes]
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL,
        initial_alphabet=alphabet,
        max_token_length=5,
        show_progress=False,
    )
    tokenizer.train_from_iterator(MIXED, trainer)
    return tokenizer.to_str()


def byte_level(*steps, lone_digits=False):
    """With the pre-tokenizer of GPT-2, or with `steps`."""
    tokenizer = Tokenizer.from_str(_merged_across_every_boundary(lone_digits))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        list(steps) or [pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    return tokenizer


def save(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", {"bos_token": "<s>", "eos_token": "</s>"})
    return encoder(tokenizer)


def train_byte_level(folder):
    return save(byte_level(), folder)


@functools.cache
def _sentencepiece_model(dummy_prefix, user_defined):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(MIXED[:-2]),  # the other texts need the byte fallback
        model_writer=model, model_type="bpe", vocab_size=600, byte_fallback=True, character_coverage=1.0,
        normalization_rule_name="identity", remove_extra_whitespaces=False, add_dummy_prefix=dummy_prefix,
        allow_whitespace_only_pieces=True, num_threads=1, minloglevel=2,
        user_defined_symbols=list(user_defined),
    )  # fmt: skip
    return model.getvalue()


def train_sentencepiece(folder, dummy_prefix=True, user_defined=()):
    model = _sentencepiece_model(dummy_prefix, user_defined)
    (folder / "tokenizer.model").write_bytes(model)
    return sentencepiece.SentencePieceProcessor(model_proto=model, add_bos=True).encode


def train_wordpiece(folder):
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.train_from_iterator(
        MIXED, trainers.WordPieceTrainer(vocab_size=300, special_tokens=special, show_progress=False)
    )
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    return encoder(tokenizer)
