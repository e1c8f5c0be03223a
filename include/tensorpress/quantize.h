/* Quantizing a language model to GGUF. */
#ifndef TENSORPRESS_QUANTIZE_H
#define TENSORPRESS_QUANTIZE_H

#include "tensorpress/result.h"

/* Lists of strings end with NULL, and may be NULL. */
typedef struct tp_quantize_options {
    /* Exactly one of these three says how small the model gets. */
    const char *type;     /* a preset such as "Q4_K_M", or several separated by commas */
    uint64_t target_size; /* the most bytes that the output may take */
    double target_bpw;    /* the most bits per weight, over all tensors */

    const char *imatrix;                /* the path of an importance matrix, in either form */
    const char *const *include_weights; /* use only its entries whose names hold one of these */
    const char *const *exclude_weights; /* or all but those */

    tp_type output_type;                  /* of output.weight */
    tp_type embedding_type;               /* of token_embd.weight */
    const char *const *tensor_types;      /* "REGEX=TYPE"; the first that matches a name wins */
    const char *const *tensor_type_files; /* paths of files that hold more such words */
    bool leave_output;                    /* keep output.weight as it is */
    bool pure;                            /* the preset's base type everywhere */
    bool allow_requantize;

    const char *const *override_kv; /* "KEY=int:4", or float:, bool:, str: */
    const char *prune_layers;       /* layers to drop, such as "3,4" */

    bool keep_split;         /* one output file for each file of a split GGUF */
    uint64_t max_shard_size; /* 0: one file */

    const char *pre;  /* llama.cpp's name for the pre-tokenizer of a Hugging Face model */
    const char *key;  /* where the weights are in a training checkpoint */
    const char *html; /* the path of a page that shows each tensor's error */
} tp_quantize_options;

/* `model` is a GGUF, a legacy ggml file or a Hugging Face model, named as for tp_model_open(). `out` is a
 * file, or a folder that gets NAME-TYPE.gguf for each type; NULL means ggml-model-TYPE.gguf beside the model.
 * `result` may be NULL. */
int tp_quantize(const char *model, const char *out, const tp_quantize_options *options,
                const tp_context *context, tp_quantize_result **result, tp_error *err);

/* The name of the preset that a word or a number means: "Q4_K_M" for "q4_k" and for "15". A preset that
 * llama.cpp has and we cannot write is TP_ERR_UNSUPPORTED, and any other word TP_ERR_ARGUMENT. */
int tp_quantize_preset_name(const char *word, const char **name, tp_error *err);

#endif
