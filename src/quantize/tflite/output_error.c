#include "quantize/tflite/output_error.h"

#include <math.h>

#include "base/checked.h"
#include "metric/error.h"
#include "quantize/tflite/fake_quantize.h"

enum {
    MAX_MODEL_VALUES = 1 << 20, /* weights and activations together */
    MAX_TRIED_VALUES = 64 << 20,
    MAX_TRIED_SAMPLES = 2048,
    STANDARD_ERRORS = 3, /* a lead smaller than this may be luck */
};

typedef struct contest {
    const tp_net *net;
    const tp_samples *samples;
    const tp_context *context;
    tp_fake_quant *layers[2]; /* the holder's and the rival's, for each node */
    bool *is_output;          /* by tensor index */
    size_t output_floats, room_floats;
    size_t count;  /* of the samples that are tried, which are spread evenly */
    double *leads; /* for each of them, the holder's squared error less the rival's */
} contest;

typedef struct forward_pass {
    const contest *contest;
    const tp_fake_quant *layers; /* NULL for the float model */
    tp_worker *worker;
    float *room;
    float *outputs; /* where the next one goes */
} forward_pass;

bool tp_output_error_is_cheap(const tp_net *net)
{
    return tp_net_value_count(net) <= MAX_MODEL_VALUES;
}

static int step(void *user, tp_net_call *call, tp_error *err)
{
    forward_pass *p = user;
    const tp_net_node *node = call->node;
    if (node->is_folded)
        return 0;
    if (p->layers)
        TP_TRY(tp_fake_quant_run(&p->layers[node->position], call, p->room, p->worker, err));
    else
        tp_net_execute(call, true);
    call->problem = NULL; /* an index that only rounding puts out of range is one more error of the output */
    for (size_t i = 0; i < node->out_count; i++)
        if (p->contest->is_output[node->out[i]->tensor->index]) {
            memcpy(p->outputs, call->out[i], node->out[i]->count * sizeof(float));
            p->outputs += node->out[i]->count;
        }
    return 0;
}

static int run_model(forward_pass p, uint64_t sample, tp_error *err)
{
    tp_net_session session;
    unsigned depth = p.worker->depth;
    TP_TRY(tp_samples_load(p.contest->samples, sample, p.contest->net, p.worker, &session, err));
    TP_TRY(tp_net_walk(&session, step, &p, err));
    p.worker->depth = depth;
    return 0;
}

static int try_sample(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    const contest *t = job;
    float *exact = tp_worker_scratch(worker, (2 * t->output_floats + t->room_floats) * sizeof(float));
    if (!exact)
        return tp_fail_memory(err);
    float *got = exact + t->output_floats, *room = got + t->output_floats;
    uint64_t sample = index * t->samples->count / t->count;
    tp_error_sums sums[2];
    TP_TRY(run_model((forward_pass){t, NULL, worker, room, exact}, sample, err));
    for (size_t side = 0; side < 2; side++) {
        TP_TRY(run_model((forward_pass){t, t->layers[side], worker, room, got}, sample, err));
        sums[side] = tp_error_of(exact, got, t->output_floats);
    }
    t->leads[index] = sums[0].noise - sums[1].noise;
    return tp_check_cancelled(t->context, err);
}

static int plan_side(tp_arena *arena, contest *t, size_t side, const tp_circle_operators *operators,
                     tp_error *err)
{
    tp_fake_quant *layers = t->layers[side] = TP_NEW_ARRAY(arena, tp_fake_quant, t->net->node_count);
    if (!layers)
        return tp_fail_memory(err);
    for (size_t i = 0; i < t->net->node_count; i++) {
        TP_TRY(tp_fake_quant_plan(arena, &t->net->nodes[i], operators->items[i], &layers[i], err));
        t->room_floats = tp_max(t->room_floats, layers[i].floats);
    }
    return 0;
}

/* Those that an operator computes from the samples. */
static void mark_outputs(contest *t)
{
    const tp_circle_graph *graph = t->net->graph;
    for (size_t i = 0; i < graph->outputs.count; i++)
        t->is_output[graph->outputs.items[i]->index] = true;
    for (const tp_net_node *node = t->net->nodes; node < t->net->nodes + t->net->node_count; node++)
        for (size_t i = 0; !node->is_folded && i < node->out_count; i++)
            t->output_floats += t->is_output[node->out[i]->tensor->index] ? node->out[i]->count : 0;
}

/* A paired t-test. */
static bool is_clear_lead(const double *leads, size_t count)
{
    double mean = 0, squares = 0, n = (double)count;
    for (size_t i = 0; i < count; i++)
        mean += leads[i] / n;
    for (size_t i = 0; i < count; i++)
        squares += (leads[i] - mean) * (leads[i] - mean);
    return count > 1 && mean > STANDARD_ERRORS * sqrt(squares / (n - 1) / n);
}

int tp_output_error_compare(tp_arena *arena, const tp_net *net, const tp_samples *samples,
                            const tp_circle_operators *holder, const tp_circle_operators *rival,
                            const tp_context *context, bool *wins, tp_error *err)
{
    contest t = {net, samples, context, .is_output = TP_NEW_ARRAY(arena, bool, net->graph->tensors.count)};
    t.count = tp_min(tp_min(samples->count, MAX_TRIED_SAMPLES), MAX_TRIED_VALUES / tp_net_value_count(net));
    t.leads = TP_NEW_ARRAY(arena, double, t.count);
    if (!t.is_output || !t.leads)
        return tp_fail_memory(err);
    mark_outputs(&t);
    TP_TRY(plan_side(arena, &t, 0, holder, err));
    TP_TRY(plan_side(arena, &t, 1, rival, err));
    TP_TRY(tp_parallel_for(context, t.count, try_sample, &t, err));
    *wins = is_clear_lead(t.leads, t.count);
    return 0;
}
