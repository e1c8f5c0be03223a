/* From a language model to a folder that is ready for the hub. This needs llama.cpp, and uploads nothing. */
#ifndef TENSORPRESS_RELEASE_H
#define TENSORPRESS_RELEASE_H

#include "tensorpress/core.h"

/* Lists of strings end with NULL, and may be NULL. */
typedef struct tp_release_options {
    const char *types;       /* presets with commas between; NULL: a ladder for the model's size */
    const char *name;        /* with which the files' names start; NULL: the model's, or its adapter's */
    const char *base_model;  /* for the card: OWNER/NAME of the model or its adapter's base; may be NULL */
    uint64_t max_shard_size; /* 0: just under the hub's 50 GB */

    /* As in tp_calibrate_options */
    const char *const *texts;
    bool only_text;
    uint64_t tokens;
    uint64_t memory;
    unsigned gpu_layers;
    const char *pre;
    const char *recipe;

    const char *const *evaluation_texts; /* with none, the model writes one */
    uint64_t evaluation_tokens;          /* 0: 8192, or `tokens` if that is less */

    /* As in tp_quantize_options */
    const char *const *loras;
    const char *base;
    bool allow_requantize;
} tp_release_options;

/* This struct never grows. */
typedef struct tp_released_file {
    const char *name;
    const char *part; /* a model's type, or "projector", "imatrix" or "document" */
    uint64_t bytes;
    const char *sha256;
} tp_released_file;

/* This struct never grows. The figures are those of tp_evaluated_model, and NaN in a dry run. */
typedef struct tp_released_model {
    const char *type;
    const char *name; /* of its first file */
    uint64_t bytes;   /* of all its files */
    double bits_per_weight;
    double kl, kl_error, top1;
} tp_released_model;

typedef struct tp_release_result {
    const tp_released_model *models; /* smallest first */
    size_t model_count;
    const tp_released_file *files; /* in a dry run, only those that are made already */
    size_t file_count;
    uint64_t disk_bytes; /* that this run needed, working files included; an estimate */
} tp_release_result;

/* `model` is named as for tp_model_open(). `folder` changes only once all is made. After a failure or an
 * interruption, the same call does what is still missing. `options` and `result` may be NULL. */
TP_API int tp_release(const char *model, const char *folder, const tp_release_options *options,
                      const tp_context *context, tp_release_result **result, tp_error *err);
TP_API void tp_release_result_free(tp_release_result *result);

#endif
