/* Converting a checkpoint to another format, type or layout. */
#ifndef TENSORPRESS_CONVERT_H
#define TENSORPRESS_CONVERT_H

#include "tensorpress/model.h"

typedef struct tp_convert_options {
    const tp_open_options *open; /* may be NULL */
    const tp_save_options *save; /* may be NULL */
    tp_type type;                /* for every float tensor; by default only quantized ones change, to F32 */

    const char *recipe;          /* a file, or the name of a built-in one */
    const char *const *settings; /* "NAME=VALUE" for its variables */
    size_t setting_count;
    bool reverse;

    /* Is shown the plan, step by step, once it has passed every check and before it is carried out. A
     * dropped tensor has no targets. */
    void (*show_step)(void *user, const tp_tensor *const *sources, size_t source_count,
                      const tp_tensor *const *targets, size_t target_count);
    void *user;

    const char *const *loras; /* PEFT adapters to merge, named as models are; NULL, or ends with NULL */
    const char *base;         /* of a model that is itself an adapter; NULL: the one that it names */
} tp_convert_options;

typedef struct tp_convert_summary {
    const char *source_format;
    const char *target_format;
    size_t source_tensors;
    size_t target_tensors;
    uint64_t source_bytes; /* of the tensors */
    size_t files;          /* written, with an index and a folder's side files */
    uint64_t file_bytes;
    uint64_t overflows; /* values too large for the new type, which allow_mismatch let through */
} tp_convert_summary;

/* If both are folders, the config and tokenizer files go along. `summary` may be NULL. */
TP_API int tp_convert(const char *source, const char *destination, const tp_convert_options *options,
                      const tp_context *context, tp_convert_summary *summary, tp_error *err);

#endif
