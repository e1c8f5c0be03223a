/* Quantizing an ONNX model inside a job: plan, add the model to a writer, run the stream. */
#ifndef TP_QUANTIZE_ONNX_JOB_H
#define TP_QUANTIZE_ONNX_JOB_H

#include "base/regex.h"
#include "quantize/onnx/builder.h"
#include "quantize/onnx/pack.h"
#include "tensorpress/quantize.h"

typedef enum tp_onnx_method {
    TP_ONNX_DYNAMIC,
    TP_ONNX_WEIGHTS_ONLY,
    TP_ONNX_FOUR_BITS,
    TP_ONNX_FP16,
} tp_onnx_method;

typedef struct tp_onnx_pattern {
    const char *text;
    tp_regex *regex;
    bool includes;
} tp_onnx_pattern;

typedef struct tp_onnx_job {
    tp_arena *arena;
    const tp_context *context;
    tp_quantize_options options;
    tp_onnx_method method;
    const char *label;
    TP_VECTOR(tp_onnx_pattern) patterns;

    tp_model *model;
    tp_dataflow flow;
    const char **reasons; /* for each value, why it stays float */
    TP_VECTOR(tp_weight_plan *) weight_plans;
    size_t changed;     /* so many of them come first */
    bool shares_ranges; /* all rows of a batch are rounded with one scale */
} tp_onnx_job;

/* All that can be refused before a model is opened. */
int tp_onnx_job_begin(tp_arena *arena, const tp_quantize_options *options, const tp_context *context,
                      tp_onnx_job *job, tp_error *err);

/* Edits the model's tree. The weights are encoded when it is streamed. */
int tp_onnx_job_plan(tp_onnx_job *job, tp_model *model, tp_error *err);

/* Between the files of this folder. */

int tp_onnx_plan_integers(tp_onnx_job *job, tp_error *err);
int tp_onnx_plan_fp16(tp_onnx_job *job, tp_error *err);

int tp_onnx_patterns_compile(tp_onnx_job *job, tp_error *err);

/* Fails for a pattern that matches no name in the graph. */
int tp_onnx_patterns_check(tp_onnx_job *job, tp_error *err);

/* Why the patterns keep a node as it is, or NULL. */
const char *tp_onnx_patterns_refuse(tp_onnx_job *job, const tp_onnx_node *node);

/* Gives the reason to every weight that the node reads and that has none yet. */
void tp_onnx_blame_node(tp_onnx_job *job, const tp_onnx_node *node, const char *reason);

/* The reason for a node whose operator has no other form. NULL when memory runs out. */
const char *tp_onnx_operator_reason(const tp_onnx_job *job, const tp_onnx_node *node);

/* A line of the summary, which starts as `source` unchanged. */
int tp_onnx_add_weight_plan(tp_onnx_job *job, const tp_tensor *source, tp_weight_plan **weight_plan,
                            tp_error *err);

/* Adds the lines of the weights that are still there as they were. */
int tp_onnx_list_leftovers(tp_onnx_job *job, tp_error *err);

int tp_onnx_add_rows(const tp_onnx_job *job, tp_report *report, tp_error *err);
int tp_onnx_summarize(const tp_onnx_job *job, tp_quantize_result *result, tp_error *err);

#endif
