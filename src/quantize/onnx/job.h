/* Quantizing an ONNX model inside a job: plan, add the model to a writer, run the stream. */
#ifndef TP_QUANTIZE_ONNX_JOB_H
#define TP_QUANTIZE_ONNX_JOB_H

#include "base/regex.h"
#include "evaluate/reference.h"
#include "quantize/onnx/builder.h"
#include "quantize/onnx/pack.h"
#include "tensorpress/quantize.h"

typedef enum tp_onnx_method {
    TP_ONNX_DYNAMIC,
    TP_ONNX_STATIC,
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

    /* With samples. A trial works on a copy of the job and of the graph, and shares what these point to. */
    tp_outputs *files;         /* which must not replace the samples; the caller sets it */
    const tp_run_graph *graph; /* the float model; NULL without samples */
    tp_samples samples;
    tp_reference *reference;
    struct tp_onnx_layers *layers; /* of static int8 */
    tp_weight_packs *rounded;      /* of int4: for each value, what error feedback made of it */
    const float *peaks; /* of fp16: for each value, its largest finite magnitude; 0 if it was not measured */
    bool *is_sensitive; /* for each node: it stays float for the sake of the outputs; or NULL */
    tp_names float_nodes; /* their names */
    tp_measured_outputs measured;
} tp_onnx_job;

/* All that can be refused before a model is opened. */
int tp_onnx_job_begin(tp_arena *arena, const tp_quantize_options *options, const tp_context *context,
                      tp_onnx_job *job, tp_error *err);

/* Edits the model's tree. The weights are encoded when it is streamed. */
int tp_onnx_job_plan(tp_onnx_job *job, tp_model *model, tp_error *err);

/* Between the files of this folder. */

/* Sets `flow`, for the model or for a copy of it; and asks for the edits of the job's method. */
int tp_onnx_job_index(tp_onnx_job *job, tp_onnx *onnx, tp_error *err);
int tp_onnx_job_rewrite(tp_onnx_job *job, tp_error *err);

/* These come before any edit. */
int tp_onnx_open_samples(tp_onnx_job *job, tp_error *err);
int tp_onnx_find_layers(tp_onnx_job *job, tp_error *err);
int tp_onnx_measure_layers(tp_onnx_job *job, tp_error *err);
int tp_onnx_encode_layers(tp_onnx_job *job, tp_error *err);
int tp_onnx_round_with_feedback(tp_onnx_job *job, tp_error *err);
int tp_onnx_measure_peaks(tp_onnx_job *job, tp_error *err);
int tp_onnx_choose_floats(tp_onnx_job *job, tp_error *err);

/* For each node. NULL when memory runs out. */
bool *tp_onnx_shape_deciders(const tp_dataflow *flow);

/* Runs the float model. The observer gets these values of its main graph, one sample after another; with
 * `at_once`, those of a sample come on several threads. */
int tp_onnx_watch(const tp_onnx_job *job, const tp_names *values, tp_graph_observer observe, void *user,
                  bool at_once, tp_error *err);

int tp_onnx_plan_qdq(tp_onnx_job *job, tp_error *err); /* leaves what is no layer to the next */
int tp_onnx_plan_integers(tp_onnx_job *job, tp_error *err);
int tp_onnx_plan_fp16(tp_onnx_job *job, tp_error *err);

int tp_onnx_patterns_compile(tp_onnx_job *job, tp_error *err);

/* Fails for a pattern that matches no name in the graph. */
int tp_onnx_patterns_check(tp_onnx_job *job, tp_error *err);

/* Why the patterns, or the search, keep a node as it is, or NULL. */
const char *tp_onnx_patterns_refuse(tp_onnx_job *job, const tp_onnx_node *node);

/* Gives the reason to every weight that the node reads and that has none yet. */
void tp_onnx_blame_node(tp_onnx_job *job, const tp_onnx_node *node, const char *reason);

/* The reason for a node whose operator has no other form. NULL when memory runs out. */
const char *tp_onnx_operator_reason(const tp_onnx_job *job, const tp_onnx_node *node);

/* A line of the summary, which starts as `source` unchanged. */
int tp_onnx_add_weight_plan(tp_onnx_job *job, const tp_tensor *source, tp_weight_plan **weight_plan,
                            tp_error *err);

/* A pack with room for its parts, whose line joins the summary only once a plan uses it. */
int tp_onnx_new_held_pack(tp_onnx_job *job, const tp_tensor *source, const tp_pack *design, tp_pack **pack,
                          tp_error *err);
int tp_onnx_add_held_plan(tp_onnx_job *job, const tp_pack *pack, tp_weight_plan **weight_plan, tp_error *err);

/* Adds the lines of the weights that are still there as they were. */
int tp_onnx_list_leftovers(tp_onnx_job *job, tp_error *err);

int tp_onnx_add_rows(const tp_onnx_job *job, tp_report *report, tp_error *err);
int tp_onnx_summarize(const tp_onnx_job *job, tp_quantize_result *result, tp_error *err);

#endif
