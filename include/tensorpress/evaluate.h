/* Running models to see how far their outputs lie from an original's. Language models need llama.cpp. */
#ifndef TENSORPRESS_EVALUATE_H
#define TENSORPRESS_EVALUATE_H

#include "tensorpress/core.h"

typedef struct tp_evaluate_options {
    /* As in tp_calibrate_options. With none, the original writes a text that no calibration uses. */
    const char *const *texts;
    uint64_t tokens; /* 0: 8192 */
    bool has_max_kl;
    double max_kl;     /* for a language model */
    double min_cosine; /* for an embedding model */
    const char *html;  /* the path of a page that plots the candidates against their size; may be NULL */
    uint64_t memory;   /* the most bytes, beside the mapped weights; 0: what the machine has room for */
    unsigned gpu_layers;
    const char *pre;    /* llama.cpp's name for the pre-tokenizer of Hugging Face models */
    const char *recipe; /* as in tp_quantize_options */
} tp_evaluate_options;

typedef enum tp_evaluation_kind {
    TP_EVALUATION_LANGUAGE,
    TP_EVALUATION_EMBEDDING,
} tp_evaluation_kind;

/* A figure that does not apply, or in a dry run, is NaN. An error is one standard error of the mean. */
typedef struct tp_evaluated_model {
    const char *path; /* as it was given */
    uint64_t bytes;
    double bits_per_weight;
    bool passed; /* it meets the options' threshold, if there is one */

    double kl, kl_error; /* in nats for each token */
    double kl_99;        /* 99% of the tokens have less */
    double top1;         /* the share of tokens at which the likeliest next one is the original's */
    double perplexity, perplexity_error;

    double cosine, worst_cosine; /* over the passages */
} tp_evaluated_model;

typedef struct tp_evaluation {
    tp_evaluation_kind kind;
    bool passed; /* every candidate did */
    const tp_evaluated_model *original;
    const tp_evaluated_model *const *candidates;
    size_t candidate_count;
    uint64_t tokens; /* that each model read */
    uint64_t scored; /* tokens or passages behind each figure */
    bool own_text;
    const char *engine; /* its build */
    const char *backend;
} tp_evaluation;

/* Models are named as for tp_model_open(), and `candidates` ends with NULL. A missed threshold is a result,
 * not an error. `options` may be NULL. */
TP_API int tp_evaluate(const char *original, const char *const *candidates,
                       const tp_evaluate_options *options, const tp_context *context,
                       tp_evaluation **evaluation, tp_error *err);
TP_API void tp_evaluation_free(tp_evaluation *evaluation);

#endif
