/* Packaging ONNX models for the Triton Inference Server, and checking model repositories. */
#ifndef TENSORPRESS_PACKAGE_H
#define TENSORPRESS_PACKAGE_H

#include "tensorpress/quantize.h"

typedef enum tp_instance_kind {
    TP_INSTANCE_CPU,
    TP_INSTANCE_GPU,
    TP_INSTANCE_AUTO,
} tp_instance_kind;

typedef struct tp_package_options {
    const char *repository;  /* NULL: beside each model, and the current folder for a download */
    const char *name;        /* NULL: from the file's name */
    uint64_t model_version;  /* adds this version to a model that is there; 0: a new model, at version 1 */
    bool has_max_batch_size; /* false: 64 where batching is safe, else 0 */
    unsigned max_batch_size;
    unsigned instances; /* 0: one */
    tp_instance_kind kind;
    const char *const *shapes; /* each "NAME=DIMS", as in "x=batch,3,224,224" */
    size_t shape_count;
    const char *labels; /* "FILE" or "OUTPUT=FILE" */
    bool warmup;
    bool force; /* replace the model, or with `model_version` that version */
    bool no_zip;
    const tp_quantize_options *quantize; /* NULL: the weights stay as they are; `html` must be NULL */
    bool no_run; /* do not try the model in ONNX Runtime, even where that is installed */
} tp_package_options;

typedef enum tp_package_outcome {
    TP_PACKAGE_DONE,    /* written; or checked, and nothing stands in its way */
    TP_PACKAGE_SKIPPED, /* its folder was there already, and was left alone */
    TP_PACKAGE_FAILED,  /* see `problems` */
} tp_package_outcome;

/* What became of one model. Texts may hold anything that a file's name or a model does. */
typedef struct tp_package_item {
    tp_package_outcome outcome;
    const char *name;
    const char *source;          /* the ONNX file; NULL in a check */
    const char *folder;          /* the model's, in its repository */
    const char *zip;             /* NULL if there is none */
    const char *request;         /* a shell command that asks the model for an answer; may be NULL */
    const char *const *problems; /* each with the way out; ends with NULL */
    const char *const *notes;    /* what was chosen, and why; ends with NULL */
} tp_package_item;

typedef struct tp_package_result tp_package_result;

/* `location` is an ONNX file, a folder to search for them, or an "hf:" name. A model that cannot be packaged
 * is an item that failed: it does not fail the call, and leaves nothing behind. */
TP_API int tp_package(const char *location, const tp_package_options *options, const tp_context *context,
                      tp_package_result **result, tp_error *err);

/* Finds what would stop Triton from loading each model of a repository. Writes nothing. */
TP_API int tp_package_check(const char *repository, const tp_context *context, tp_package_result **result,
                            tp_error *err);

TP_API size_t tp_package_count(const tp_package_result *result);
TP_API const tp_package_item *tp_package_item_at(const tp_package_result *result, size_t index);

/* The shell command that serves the packaged models. NULL if none was written. */
TP_API const char *tp_package_server_command(const tp_package_result *result);

TP_API void tp_package_result_free(tp_package_result *result);

#endif
