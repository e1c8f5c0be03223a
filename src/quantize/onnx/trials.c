/* Quantizing copies of the model, and running them, to learn which nodes must stay float. */
#include "base/checked.h"
#include "quantize/min_snr.h"
#include "quantize/onnx/dequantize_nodes.h"
#include "quantize/onnx/layers.h"
#include "run/onnx/graph.h"

enum {
    /* Sound models lie above these. A text encoder's hidden states get 17 dB in int8. */
    EIGHT_BIT_DEFAULT_DB = 15,
    FOUR_BIT_DEFAULT_DB = 10
};

typedef struct outcome {
    const bool *stays_float;
    tp_measured_outputs measured;
} outcome;

typedef struct tester {
    tp_onnx_job *job;
    tp_snr_search search;
    TP_VECTOR(size_t) nodes; /* the index of each of the search's */
    bool *is_held;           /* for each node of the graph: it stays float whatever the search does */
    tp_reference *rough;     /* NULL until it is needed */
    TP_VECTOR(outcome) outcomes;
} tester;

/* Where no layer bears rounded activations, its weights may still bear 8 bits. */
static bool falls_back(const tester *t, const bool *stays_float)
{
    return t->search.may_keep_all && !memchr(stays_float, false, t->nodes.count);
}

static int follow_choice(const tester *t, const bool *stays_float, tp_onnx_job *job, tp_error *err)
{
    if (!(job->is_sensitive = tp_arena_copy(job->arena, t->is_held, job->flow.nodes.count)))
        return tp_fail_memory(err);
    if (falls_back(t, stays_float))
        job->method = TP_ONNX_WEIGHTS_ONLY;
    else
        for (size_t i = 0; i < t->nodes.count; i++)
            job->is_sensitive[t->nodes.items[i]] = stays_float[i];
    return 0;
}

static int build(tp_arena *scratch, const tester *t, const bool *stays_float, const tp_run_graph **graph,
                 tp_error *err)
{
    tp_onnx_job trial = *t->job;
    tp_onnx *onnx = TP_NEW(scratch, tp_onnx);
    TP_TRY(onnx ? tp_onnx_copy(scratch, trial.flow.onnx, onnx, err) : tp_fail_memory(err));
    trial.arena = scratch;
    TP_TRY(tp_onnx_job_index(&trial, onnx, err));
    TP_TRY(follow_choice(t, stays_float, &trial, err));
    TP_TRY(tp_onnx_job_rewrite(&trial, err));
    TP_TRY(tp_dataflow_apply(&trial.flow, err));
    return tp_onnx_graph_open(scratch, onnx, "the quantized model", graph, err);
}

static double figure_of(const tp_onnx_job *job, const tp_measured_outputs *measured)
{
    return tp_snr_figure(&job->options, &job->graph->outputs, measured);
}

static int begin_search(tester *t, tp_error *err)
{
    const tp_onnx_job *job = t->job;
    tp_samples few = job->samples;
    few.count = tp_min(few.count, TP_SNR_ROUGH_SAMPLES);
    const tp_measured_outputs *first = &t->outcomes.items[0].measured;
    tp_info(job->context,
            "in %s, %s%s; running the model many times to find which of %zu node%s must stay float "
            "(--min-snr off skips this)",
            job->label, first->problem ? first->problem : "the outputs reach only ",
            first->problem ? "" : tp_decibel_text(figure_of(job, first)).text, t->nodes.count,
            tp_plural(t->nodes.count));
    return tp_reference_new(job->arena, job->graph, &few, job->context, &t->rough, err);
}

static const outcome *find_outcome(const tester *t, const bool *stays_float)
{
    for (const outcome *tried = t->outcomes.items; tried != TP_END(&t->outcomes); tried++)
        if (memcmp(tried->stays_float, stays_float, t->nodes.count) == 0)
            return tried;
    return NULL;
}

static int measure(void *user, const bool *stays_float, bool is_rough, double *snr_db, tp_error *err)
{
    tester *t = user;
    tp_onnx_job *job = t->job;
    tp_arena scratch = {0};
    const tp_run_graph *graph;
    outcome result;
    const outcome *known = is_rough ? NULL : find_outcome(t, stays_float);
    if (known) {
        *snr_db = figure_of(job, &known->measured);
        return 0;
    }
    if (is_rough && !t->rough)
        TP_TRY(begin_search(t, err));
    int status = build(&scratch, t, stays_float, &graph, err);
    if (status == 0)
        status = tp_reference_measure(job->arena, is_rough ? t->rough : job->reference, graph, NULL,
                                      &result.measured, err);
    tp_arena_free(&scratch);
    TP_TRY(status);
    *snr_db = figure_of(job, &result.measured);
    if (is_rough)
        return 0;
    result.stays_float = tp_arena_copy(job->arena, stays_float, t->nodes.count);
    return result.stays_float ? TP_PUSH(job->arena, &t->outcomes, err, result) : tp_fail_memory(err);
}

static bool would_change(tp_onnx_job *job, tp_onnx_node *node)
{
    if (job->method == TP_ONNX_FP16)
        return !tp_onnx_is(node, " Constant ") && !tp_onnx_patterns_refuse(job, node);
    const tp_onnx_layer *layer = job->layers ? job->layers->steps[node->index].layer : NULL;
    return layer ? layer->pack != NULL : tp_onnx_takes_weight(job, node, &(tp_weight_use){0});
}

static double default_figure(const tp_onnx_job *job)
{
    if (job->method == TP_ONNX_FP16)
        return TP_SNR_DEFAULT_DB;
    return job->method == TP_ONNX_FOUR_BITS ? FOUR_BIT_DEFAULT_DB : EIGHT_BIT_DEFAULT_DB;
}

/* Lists the nodes that the search may choose from, and measures the model with all of them quantized. */
static int try_all(tester *t, const bool *decides_shape, tp_error *err)
{
    tp_onnx_job *job = t->job;
    if (!(t->is_held = TP_NEW_ARRAY(job->arena, bool, job->flow.nodes.count)))
        return tp_fail_memory(err);
    for (size_t i = 0; i < job->flow.nodes.count; i++) {
        if (!would_change(job, job->flow.nodes.items[i]))
            continue;
        t->is_held[i] = decides_shape && decides_shape[i];
        if (t->is_held[i])
            continue;
        TP_TRY(TP_PUSH(job->arena, &t->nodes, err, i));
        TP_TRY(TP_PUSH(job->arena, &t->search.nodes, err, tp_onnx_label(job->flow.nodes.items[i])));
    }
    bool *none = TP_NEW_ARRAY(job->arena, bool, t->nodes.count);
    double snr_db;
    if (t->nodes.count == 0)
        return 0;
    return none ? measure(t, none, false, &snr_db, err) : tp_fail_memory(err);
}

static bool can_be_measured(const tester *t)
{
    return t->outcomes.count && !t->outcomes.items[0].measured.problem;
}

/* The least noise may move a shape, and then there is no figure to rank nodes by. So where that happens, all
 * that decides a shape stays float, if it helps. */
static int begin_trials(tester *t, tp_error *err)
{
    tester holding = *t;
    TP_TRY(try_all(t, NULL, err));
    bool is_off = t->job->options.has_min_snr && t->job->options.min_snr == -INFINITY;
    if (t->nodes.count == 0 || is_off || can_be_measured(t))
        return 0;
    const bool *decides_shape = tp_onnx_shape_deciders(&t->job->flow);
    TP_TRY(decides_shape ? try_all(&holding, decides_shape, err) : tp_fail_memory(err));
    if (can_be_measured(&holding))
        *t = holding;
    return 0;
}

int tp_onnx_choose_floats(tp_onnx_job *job, tp_error *err)
{
    tester t = {job,
                .search = {.default_db = default_figure(job),
                           .measure = measure,
                           .user = &t,
                           .may_keep_all = job->method == TP_ONNX_STATIC || job->method == TP_ONNX_DYNAMIC}};
    tp_snr_choice choice;
    TP_TRY(begin_trials(&t, err));
    if (t.nodes.count == 0)
        return 0;
    TP_TRY(tp_min_snr_search(job->arena, &t.search, &job->options, job->context, &choice, err));
    job->float_nodes = choice.float_nodes;
    for (size_t i = 0; i < job->flow.nodes.count; i++)
        if (t.is_held[i])
            TP_TRY(TP_PUSH(job->arena, &job->float_nodes, err, tp_onnx_label(job->flow.nodes.items[i])));
    job->measured = find_outcome(&t, choice.stays_float)->measured;
    return follow_choice(&t, choice.stays_float, job, err);
}
