/* A target of `quantize` is a descriptor. To add one, define `const tp_quantize_target tp_target_NAME` in a
 * folder of its own, and list it in driver.c. The driver opens the source, names the outputs, runs the
 * stream, and owns the page, the result and the commit. */
#ifndef TP_QUANTIZE_TARGET_H
#define TP_QUANTIZE_TARGET_H

#include "format/format.h"
#include "report/report.h"
#include "report/result.h"
#include "tensorpress/quantize.h"

typedef struct tp_quantize_output {
    const char *tag;            /* its part in a default file name, such as "Q4_K" */
    const char *path;           /* from the driver */
    tp_quantized_model written; /* `begin` gives the label, and `plan` the rest, `measured` included */
} tp_quantize_output;

typedef struct tp_quantize_job {
    tp_arena *arena;
    const tp_quantize_options *options;
    const tp_context *context;
    const struct tp_quantize_target *target;
    void *state; /* the target's own: `state_size` bytes that start as zeros */
    TP_VECTOR(tp_quantize_output) outputs;
    const char *title; /* of the page; NULL for "LABEL quantization" */

    tp_model *source;
    tp_writer writer;
    tp_report *page; /* NULL without options->html */
    tp_quantize_result *result;
    bool is_rehearsal; /* a copy that only looks for mistakes, before the real job calibrates */
} tp_quantize_job;

/* What would help with the tensors whose note holds some words. */
typedef struct tp_advice {
    const char *note, *advice;
} tp_advice;

typedef struct tp_quantize_target {
    const char *name;            /* as in an option's `targets` */
    const char *model_noun;      /* "an ONNX model" */
    const char *types;           /* "int8, int4 or fp16" */
    const tp_format *formats[2]; /* that it writes */
    bool is_graph;               /* it edits a model of one of those formats, and takes no other */
    bool writes_folder;          /* which the user names; it then has no `formats` */
    const char *default_stem;    /* of an output beside its source; a graph keeps the source's */
    const tp_advice *advice;     /* for an output that has hardly shrunk; ends with {0}, and may be NULL */
    size_t state_size;

    /* Whether the word is a TYPE of this target, even one that `begin` will refuse. */
    bool (*knows_type)(const char *word);

    /* Refuses all that it can without the model, which may mean a download, and lists the outputs. */
    int (*begin)(tp_quantize_job *job, tp_error *err);

    /* Adds every output to the writer, and its rows to the page. */
    int (*plan)(tp_quantize_job *job, tp_error *err);

    /* Once the stream has run, adds the tensors of one output to the result. */
    int (*summarize)(tp_quantize_job *job, size_t output, tp_error *err);
} tp_quantize_target;

extern const tp_quantize_target tp_target_gguf, tp_target_safetensors, tp_target_onnx, tp_target_tflite;

static inline bool tp_target_writes(const tp_quantize_target *target, const tp_format *format)
{
    return format && (format == target->formats[0] || format == target->formats[1]);
}

static inline int tp_quantize_add_output(tp_quantize_job *job, const char *tag, const char *label,
                                         tp_error *err)
{
    return TP_PUSH(job->arena, &job->outputs, err, (tp_quantize_output){.tag = tag, .written.label = label});
}

static inline int tp_quantize_check_parts(const tp_quantize_job *job, bool is_sharded, tp_error *err)
{
    TP_TRY(tp_parts_check(job->context, is_sharded, err));
    if (job->options->html && tp_context_works_by_shard(job->context))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--html needs every tensor, so it does not go with --part or --resume; use 'compare "
                       "--html' afterwards");
    return 0;
}

#endif
