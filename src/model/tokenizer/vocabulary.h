/* What the readers of the tokenizer's files share. */
#ifndef TP_MODEL_TOKENIZER_VOCABULARY_H
#define TP_MODEL_TOKENIZER_VOCABULARY_H

#include "model/tokenizer/tokenizer.h"

/* SentencePiece's sign for a space, U+2581. */
#define TP_SPACE_MARK "\xE2\x96\x81"

/* Numbered as in GGUF and in SentencePiece. */
typedef enum tp_token_type {
    TP_TOKEN_ABSENT,
    TP_TOKEN_NORMAL,
    TP_TOKEN_UNKNOWN,
    TP_TOKEN_CONTROL,
    TP_TOKEN_USER_DEFINED,
    TP_TOKEN_UNUSED,
    TP_TOKEN_BYTE,
} tp_token_type;

typedef enum tp_vocabulary_kind {
    TP_VOCABULARY_BYTE_LEVEL,
    TP_VOCABULARY_SENTENCEPIECE,
    TP_VOCABULARY_WORDPIECE,
    TP_VOCABULARY_UNIGRAM,
    TP_VOCABULARY_GEMMA4, /* BPE by its merges, over characters and not bytes */
} tp_vocabulary_kind;

typedef struct tp_vocabulary {
    tp_tokenizer_run *run;
    tp_metadata *metadata;
    tp_arena *scratch; /* the parsed files */

    const tp_json *description; /* tokenizer.json, or NULL */
    const tp_json *settings;    /* tokenizer_config.json, or NULL */
    const char *path;           /* the file that the tokens come from */
    tp_vocabulary_kind kind;
    bool generates;          /* the model continues its input, and does not embed, classify or translate it */
    const char *implied_pre; /* by a kind of file that holds no pattern */

    /* An entry for each row, in the metadata's arena. Texts are borrowed until the vocabulary is stored. */
    tp_string *texts;
    int32_t *types;
    float *scores;
    bool *is_added;
    bool *strips_right; /* it swallows the blanks that follow it */

    tp_map ids;    /* by the spelling in the tokenizer's files */
    uint64_t size; /* one more than the highest id of the base vocabulary */

    /* SentencePiece's normalizer. */
    bool has_dummy_prefix, merges_blanks;
    tp_string charsmap;

    /* What the vocabulary's own file implies, where no other says. */
    bool adds_bos, adds_eos;
    const char *trained_bos, *trained_eos, *trained_unknown, *trained_separator;
} tp_vocabulary;

/* vocabulary.c */
int tp_vocabulary_init(tp_vocabulary *vocabulary, tp_error *err);
/* A token of the base vocabulary. One past the last row only counts towards `size`. */
int tp_vocabulary_put(tp_vocabulary *vocabulary, uint64_t id, tp_string text, tp_token_type type,
                      tp_error *err);
/* Every member of a JSON object of texts and ids. */
int tp_vocabulary_put_all(tp_vocabulary *vocabulary, const tp_json *tokens, tp_error *err);
/* Fills the gaps, makes the texts unique, and sets the arrays of tokens, types and scores. */
int tp_vocabulary_store(tp_vocabulary *vocabulary, tp_error *err);
bool tp_vocabulary_find(const tp_vocabulary *vocabulary, const char *text, size_t *id);
/* Whether no ordinary token holds a digit beside another character, so that splitting at digits is idle. */
bool tp_vocabulary_has_lone_digits(const tp_vocabulary *vocabulary);
/* The tokenizer_class of tokenizer_config.json, or "". */
const char *tp_vocabulary_class(const tp_vocabulary *vocabulary);
/* A file beside the weights, read into the scratch arena. The text is empty if there is none. */
int tp_vocabulary_load_text(tp_vocabulary *vocabulary, const char *name, char **text, tp_error *err);

/* steps.c: normalizers, pre-tokenizers and post-processors, with each Sequence flattened. */
typedef TP_VECTOR(const tp_json *) tp_steps;
int tp_vocabulary_steps(tp_vocabulary *vocabulary, const char *stage, tp_steps *steps, tp_error *err);
bool tp_step_is(const tp_json *step, const char *type);
/* The first step of a type, or NULL. */
int tp_vocabulary_find_step(tp_vocabulary *vocabulary, const char *stage, const char *type,
                            const tp_json **step, tp_error *err);

/* The readers of the base vocabulary. Those that take no path read `description`. */
int tp_read_byte_level(tp_vocabulary *vocabulary, tp_error *err);
int tp_read_byte_level_files(tp_vocabulary *vocabulary, const char *vocab_json, tp_error *err);
int tp_read_byte_fallback(tp_vocabulary *vocabulary, tp_error *err);
int tp_read_sentencepiece(tp_vocabulary *vocabulary, const char *path, tp_error *err);
int tp_read_gemma4(tp_vocabulary *vocabulary, tp_error *err);
int tp_read_tiktoken(tp_vocabulary *vocabulary, const char *path, tp_error *err);
int tp_read_tekken(tp_vocabulary *vocabulary, const char *path, tp_error *err);
int tp_read_unigram(tp_vocabulary *vocabulary, tp_error *err);
int tp_read_t5_pieces(tp_vocabulary *vocabulary, const char *path, tp_error *err);
int tp_read_xlm_roberta_pieces(tp_vocabulary *vocabulary, const char *path, tp_error *err);
int tp_read_wordpiece(tp_vocabulary *vocabulary, tp_error *err);
int tp_read_wordpiece_file(tp_vocabulary *vocabulary, const char *vocab_txt, tp_error *err);
/* Respells the ordinary tokens as llama.cpp wants them, once the special ones are known. */
int tp_respell_wordpiece(tp_vocabulary *vocabulary, tp_error *err);

/* unigram.c */
int tp_lose_byte_fallback(const tp_vocabulary *vocabulary, tp_error *err);

/* bpe.c: lists every way in which two tokens join to a third, in the order of the third's id. */
int tp_derive_merges(tp_vocabulary *vocabulary, tp_error *err);

/* normalizer.c: what is done to a text before it is looked up. Refuses what llama.cpp would not do. */
int tp_read_normalizer(tp_vocabulary *vocabulary, tp_error *err);
int tp_store_normalizer(tp_vocabulary *vocabulary, tp_error *err);

int tp_read_added_tokens(tp_vocabulary *vocabulary, tp_error *err);
/* A token of the base vocabulary that is matched in the raw text, as an added one is. */
int tp_keep_token_whole(tp_vocabulary *vocabulary, size_t id, tp_error *err);
/* Sets run->strips_like_phi3, once the chat template is stored. */
int tp_choose_stripping(tp_vocabulary *vocabulary, tp_error *err);
int tp_store_special_tokens(tp_vocabulary *vocabulary, tp_error *err);
/* Refuses a post-processor that adds more tokens than BOS and EOS, once the chat template is stored. */
int tp_check_added_frame(tp_vocabulary *vocabulary, tp_error *err);
/* stop_tokens.c: those beside EOS, once the special tokens are stored. */
int tp_store_stop_tokens(tp_vocabulary *vocabulary, const tp_json *generation, tp_error *err);
int tp_store_chat_templates(tp_vocabulary *vocabulary, tp_error *err);
int tp_choose_pre(tp_vocabulary *vocabulary, const char **name, tp_error *err);

/* What llama.cpp makes of names, for the way back. */
bool tp_is_stop_name(tp_string token);
bool tp_phi3_spares(tp_string token);
/* Whether BOS is added if no key says so. */
bool tp_pre_adds_bos(const char *name);
/* The steps of a pre-tokenizer: each a pattern, "Digits", "Punctuation" or TP_PUNCTUATION_RUNS. */
#define TP_PUNCTUATION_RUNS "\\p{P}+"
int tp_pre_patterns(tp_arena *arena, const char *name, tp_names *patterns, bool *ignores_merges,
                    tp_error *err);

#endif
