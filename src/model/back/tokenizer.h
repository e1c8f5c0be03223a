/* The tokenizer.* keys of a GGUF as a Hugging Face tokenizer that gives llama.cpp's ids. */
#ifndef TP_MODEL_BACK_TOKENIZER_H
#define TP_MODEL_BACK_TOKENIZER_H

#include "model/back/files.h"
#include "model/tokenizer/vocabulary.h"

#define TP_NO_TOKEN SIZE_MAX

typedef enum tp_special_role {
    TP_SPECIAL_BOS,
    TP_SPECIAL_EOS,
    TP_SPECIAL_UNK,
    TP_SPECIAL_SEP,
    TP_SPECIAL_PAD,
    TP_SPECIAL_MASK,
    TP_SPECIAL_COUNT
} tp_special_role;

typedef struct tp_stored_tokenizer {
    tp_arena *arena;
    const tp_metadata *keys;
    tp_vocabulary_kind kind;
    size_t count;     /* without the spare rows at the end */
    tp_string *texts; /* as tokenizer.json spells them */
    int32_t *types;
    float *scores;
    tp_map ids;
    size_t roles[TP_SPECIAL_COUNT]; /* TP_NO_TOKEN where there is none */
    size_t opening, closing;        /* what is put around a text; likewise */
    bool adds_space;
} tp_stored_tokenizer;

/* tokenizer.c: adds tokenizer.json, its config, the chat templates and generation_config.json. */
int tp_back_write_tokenizer(tp_hf_export *export, const tp_json *config, tp_error *err);

/* stored_tokenizer.c: sets the fields after `keys`, with llama.cpp's defaults for absent keys. */
int tp_stored_tokenizer_read(tp_stored_tokenizer *tokenizer, tp_error *err);
bool tp_stored_tokenizer_flag(const tp_stored_tokenizer *tokenizer, const char *key, bool fallback);

/* pipeline.c: the members of tokenizer.json. */
int tp_back_put_pipeline(const tp_stored_tokenizer *tokenizer, tp_json_writer *json, tp_error *err);

/* token_model.c: the value of its "model". */
int tp_back_put_token_model(const tp_stored_tokenizer *tokenizer, bool ignores_merges, tp_json_writer *json,
                            tp_error *err);

#endif
