/* A Hugging Face tokenizer as the tokenizer.* keys of a GGUF file. */
#ifndef TP_MODEL_TOKENIZER_TOKENIZER_H
#define TP_MODEL_TOKENIZER_TOKENIZER_H

#include "tensor/model.h"

#define TP_MAX_TOKENS 2000000

typedef struct tp_tokenizer_run {
    tp_model *source;      /* under GGUF's names and keys; the tokenizer's files lie beside its weights */
    const tp_json *config; /* config.json, for the ids that the tokenizer does not name */
    uint64_t rows;         /* of the embedding: llama.cpp wants exactly one token for each */
    const char *pre;       /* NULL: chosen from the tokenizer's structure */
    const tp_context *context;

    /* Filled in: special tokens swallow the blanks that follow them, in the way of Phi-3. */
    bool strips_like_phi3;
} tp_tokenizer_run;

/* The values live in the metadata's arena; the parsed files are freed before it returns. */
int tp_tokenizer_to_gguf(tp_tokenizer_run *run, tp_metadata *metadata, tp_error *err);

/* Fails, with a suggestion, unless llama.cpp has a pre-tokenizer of this name. */
int tp_tokenizer_check_pre(const char *name, tp_error *err);

/* Where a general.name holds "phi3" or "phi-3", by which llama.cpp strips like Phi-3; else NULL. */
const char *tp_find_phi3(const char *name);

/* Whether the keys name this token as the end of a text, a turn or a message. */
bool tp_is_stop_id(const tp_metadata *keys, uint64_t id);

#endif
