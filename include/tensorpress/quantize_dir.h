/* Quantizing the models in several folders, each beside its source. */
#ifndef TENSORPRESS_QUANTIZE_DIR_H
#define TENSORPRESS_QUANTIZE_DIR_H

#include "tensorpress/core.h"

/* One finished model; in a dry run, one that passed its checks. */
typedef struct tp_quantize_dir_result {
    const char *name;
    const char *output; /* the first part */
    size_t parts;
    uint64_t output_bytes; /* 0 in a dry run */
    size_t removed_files;
} tp_quantize_dir_result;

typedef struct tp_quantize_dir_options {
    const char *models_path; /* holds the folders; "./models" by default */
    const char *type;        /* "Q4_0" by default */
    bool to_gguf;            /* join a ggml, ggmf or ggjt model into a GGUF instead of keeping its format */
    bool remove_f16;         /* delete a model's f16 files once its outputs are synced and read back */
    const char *quantizer;   /* a program to run as `QUANTIZER IN OUT TYPE_NUMBER` in place of our encoders */
    void (*finished)(void *user, const tp_quantize_dir_result *result);
    void *user;
} tp_quantize_dir_options;

/* Checks every model, then writes ggml-model-TYPE.bin[.N] or ggml-model-TYPE.gguf in each folder. A failure
 * stops the run: earlier models stay done, and the failed one's folder keeps its inputs. */
TP_API int tp_quantize_dir(const char *const *names, size_t count, const tp_quantize_dir_options *options,
                           const tp_context *context, tp_error *err);

#endif
