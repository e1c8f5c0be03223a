/* Running models to see how far their outputs lie from an original's. Language models need llama.cpp, and
 * ONNX models ONNX Runtime. */
#ifndef TENSORPRESS_EVALUATE_H
#define TENSORPRESS_EVALUATE_H

#include "tensorpress/edge.h"
#include "tensorpress/outputs.h"

enum {
    TP_EVALUATE_DEFAULT_TOKENS = 8192
};

typedef struct tp_evaluate_options {
    /* As in tp_calibrate_options. With none, the original writes a text that no calibration uses. */
    const char *const *texts;
    uint64_t tokens; /* 0: TP_EVALUATE_DEFAULT_TOKENS */
    bool has_max_kl;
    double max_kl;     /* for a language model */
    double min_cosine; /* for an embedding model */
    const char *html;  /* the path of a page that plots the candidates against their size; may be NULL */
    uint64_t memory;   /* the most bytes, beside the mapped weights; 0: what the machine has room for */
    unsigned gpu_layers;
    const char *pre;    /* llama.cpp's name for the pre-tokenizer of Hugging Face models */
    const char *recipe; /* as in tp_quantize_options */

    /* Graphs, which take none of the above but `html` */
    const char *samples; /* as in tp_calibration_options */
    tp_sample_format sample_format;
    bool has_min_snr;
    double min_snr; /* in decibels, of the worst output */
} tp_evaluate_options;

typedef enum tp_evaluation_kind {
    TP_EVALUATION_LANGUAGE,
    TP_EVALUATION_EMBEDDING,
    TP_EVALUATION_GRAPH,
} tp_evaluation_kind;

/* How far a node's result lies from the original's, with all the error of the nodes before it. */
typedef struct tp_evaluated_node {
    const char *name;
    const char *operation;
    double snr_db;
    double input_snr_db; /* of the worst of its inputs */
    bool is_unchanged;   /* the node is as in the original, and only hands error on, or magnifies it */
} tp_evaluated_node;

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

    /* Graphs. With a problem in its outputs, a candidate does not pass. */
    tp_measured_outputs outputs;
    double widened_snr_db; /* of a float16 model, where the engine may compute in float32, as on a CPU */
    double latency;        /* in seconds, for the first sample */
    const tp_evaluated_node *nodes; /* in the original's order; only with options->html */
    size_t node_count;
} tp_evaluated_model;

typedef struct tp_evaluation {
    tp_evaluation_kind kind;
    bool passed; /* every candidate did */
    const tp_evaluated_model *original;
    const tp_evaluated_model *const *candidates;
    size_t candidate_count;
    uint64_t tokens; /* that each model read */
    uint64_t scored; /* tokens, passages or samples behind each figure */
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
