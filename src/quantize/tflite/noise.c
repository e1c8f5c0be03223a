#include "quantize/tflite/noise.h"

#include <stdlib.h>

#include "base/checked.h"
#include "quantize/tflite/fake_quantize.h"
#include "report/result.h"

enum {
    MOST_SAMPLES = 8, /* spread evenly; each gives a layer thousands of values */
    FEWEST_SAMPLES = 4,
    LARGE_MODEL = 8 << 20, /* weights and activations */
    CHUNK = 65536,
    CLAMPED = 4096,
};

typedef struct probe {
    tp_fake_quant fake_quant; /* without an operator for a layer that is not measured */
    tp_meter error;
} probe;

typedef struct meter {
    const tp_net *net;
    const tp_samples *samples;
    const tp_range *needs;
    probe *probes; /* for each node */
    size_t count;  /* of samples */
    size_t floats; /* the most that any probe needs for its inputs and outputs */
    const tp_context *context;
} meter;

typedef struct pass {
    const meter *meter;
    tp_worker *worker;
    tp_net_call call;
    float *memory;
} pass;

/* What no reader needs is neither signal nor noise. */
static void add_error(tp_meter *error, const float *exact, float *got, size_t count, tp_range need)
{
    if (!(need.min <= need.max) || (need.min == -INFINITY && need.max == INFINITY)) {
        tp_meter_add(error, exact, got, count);
        return;
    }
    for (size_t first = 0; first < count; first += CLAMPED, got += CLAMPED) {
        float wanted[CLAMPED];
        size_t size = tp_min(CLAMPED, count - first);
        for (size_t i = 0; i < size; i++) {
            wanted[i] = tp_lesser(need.max, tp_greater(need.min, exact[first + i]));
            got[i] = tp_lesser(need.max, tp_greater(need.min, got[i]));
        }
        tp_meter_add(error, wanted, got, size);
    }
}

static int observe(void *user, const tp_net_call *exact, tp_error *err)
{
    pass *p = user;
    const tp_net_node *node = p->call.node = exact->node;
    probe *layer = &p->meter->probes[node->position];
    if (!layer->fake_quant.op)
        return 0;
    float *room = p->memory;
    for (size_t i = 0; i < tp_max(node->in_count, TP_NET_MIN_INPUTS); i++)
        p->call.in[i] = exact->in[i];
    for (size_t i = 0; i < node->out_count; room += node->out[i++]->count)
        p->call.out[i] = room;
    TP_TRY(tp_fake_quant_run(&layer->fake_quant, &p->call, room, p->worker, err));
    for (size_t i = 0; i < node->out_count; i++) {
        const tp_range *needs = p->meter->needs;
        tp_range need = needs ? needs[node->out[i]->tensor->index] : (tp_range){-INFINITY, INFINITY};
        add_error(&layer->error, exact->out[i], p->call.out[i], node->out[i]->count, need);
    }
    return 0;
}

static int measure_sample(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    const meter *m = job;
    pass p = {m, worker, .memory = tp_worker_scratch(worker, m->floats * sizeof(float))};
    tp_net_session session;
    TP_TRY(p.memory ? tp_net_call_init(&p.call, m->net, worker, err) : tp_fail_memory(err));
    TP_TRY(tp_samples_load(m->samples, index * m->samples->count / m->count, m->net, worker, &session, err));
    TP_TRY(tp_net_run(&session, observe, &p, err));
    return tp_check_cancelled(m->context, err);
}

static int plan_probe(tp_arena *arena, const tp_net_node *node, const tp_circle_operator *op,
                      tp_report *report, probe *layer, tp_error *err)
{
    TP_TRY(tp_fake_quant_plan(arena, node, op, &layer->fake_quant, err));
    tp_label operation = tp_circle_operator_name(op);
    tp_report_row row = {"Layers",    tp_circle_layer_name(node->op), node->out[0]->shape,
                         TP_TYPE_F32, op->outputs.items[0]->type,     operation.text};
    return report ? tp_report_add_row(report, &row, &layer->error.tally, err) : 0;
}

static int compare_layers(const void *a, const void *b)
{
    const tp_quantized_layer *x = a, *y = b;
    return x->snr != y->snr ? (x->snr < y->snr ? -1 : 1) : strcmp(x->name, y->name);
}

int tp_measure_layers(tp_arena *arena, const tp_net *net, const tp_samples *samples,
                      const tp_circle_operators *quantized, const tp_range *needs, tp_report *report,
                      const tp_context *context, tp_edge_layers *layers, tp_error *err)
{
    size_t count = tp_net_value_count(net) < LARGE_MODEL ? MOST_SAMPLES : FEWEST_SAMPLES;
    meter m = {
        net, samples, needs, TP_NEW_ARRAY(arena, probe, net->node_count), tp_min(samples->count, count),
        0,   context};
    if (!m.probes)
        return tp_fail_memory(err);
    for (size_t i = 0; i < net->node_count; i++) {
        if (tp_circle_has_grid(tp_circle_first_output(quantized->items[i])))
            TP_TRY(plan_probe(arena, &net->nodes[i], quantized->items[i], report, &m.probes[i], err));
        size_t floats = m.probes[i].fake_quant.floats;
        for (size_t k = 0; k < net->nodes[i].out_count; k++)
            floats += net->nodes[i].out[k]->count;
        m.floats = tp_max(m.floats, floats);
    }
    TP_TRY(tp_parallel_for(context, m.count, measure_sample, &m, err));
    for (size_t i = 0; i < net->node_count; i++) {
        const tp_circle_operator *op = m.probes[i].fake_quant.op;
        if (!op)
            continue;
        tp_quantized_layer layer = {tp_circle_layer_name(net->nodes[i].op),
                                    tp_arena_strdup(arena, tp_circle_operator_name(op).text),
                                    op->outputs.items[0]->type, tp_snr_db(tp_meter_read(&m.probes[i].error))};
        TP_TRY(layer.operation ? TP_PUSH(arena, layers, err, layer) : tp_fail_memory(err));
    }
    if (layers->count)
        qsort(layers->items, layers->count, sizeof *layers->items, compare_layers);
    return 0;
}

typedef struct comparison {
    const tp_tensor *before, *after;
    tp_meter error;
} comparison;

static int compare_constant(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    comparison *c = (comparison *)job + index;
    float *exact = tp_worker_scratch(worker, sizeof(float) * 2 * CHUNK);
    if (!exact)
        return tp_fail_memory(err);
    for (uint64_t first = 0; c->before && first < c->before->count; first += CHUNK) {
        size_t count = tp_min(CHUNK, c->before->count - first);
        TP_TRY(tp_tensor_read_floats(c->before, first, count, exact, worker, err));
        TP_TRY(tp_tensor_read_floats(c->after, first, count, exact + CHUNK, worker, err));
        tp_meter_add(&c->error, exact, exact + CHUNK, count);
    }
    return 0;
}

static int plan_comparison(tp_arena *arena, tp_edit_change change, tp_report *report, comparison *c,
                           tp_error *err)
{
    const tp_circle_tensor *stored = change.after;
    /* A bias is rounded far more finely than its layer's output, so its own error tells nothing. */
    if (stored->type == TP_TYPE_I32 || stored->type == TP_TYPE_I64 || change.note ||
        stored->data == change.before)
        return 0;
    c->before = change.before;
    TP_TRY(tp_circle_dequantize(arena, stored, &c->after, err));
    tp_report_row row = {NULL, stored->name, stored->shape, TP_TYPE_F32, stored->type, NULL};
    return report ? tp_report_add_row(report, &row, &c->error.tally, err) : 0;
}

int tp_measure_changes(tp_arena *arena, const tp_edit_changes *changes, tp_report *report,
                       const tp_context *context, tp_quantize_result *result, tp_error *err)
{
    comparison *all = TP_NEW_ARRAY(arena, comparison, changes->list.count);
    if (!all)
        return tp_fail_memory(err);
    for (size_t i = 0; i < changes->list.count; i++)
        TP_TRY(plan_comparison(arena, changes->list.items[i], report, &all[i], err));
    if (!tp_context_or_default(context)->dry_run)
        TP_TRY(tp_parallel_for(context, changes->list.count, compare_constant, all, err));
    for (size_t i = 0; i < changes->list.count; i++) {
        const tp_circle_tensor *tensor = changes->list.items[i].after;
        tp_error_sums sums = tp_meter_read(&all[i].error);
        uint64_t bytes = tensor->is_sparse && tensor->sparsity
                             ? tp_sparsity_bytes(tensor->sparsity, tensor->type)
                             : tensor->data->bytes;
        tp_quantized_tensor entry = {tensor->name,
                                     TP_TYPE_F32,
                                     tensor->type,
                                     tensor->shape.rank,
                                     tensor->shape.dims,
                                     changes->list.items[i].before->count,
                                     bytes,
                                     sums.signal,
                                     sums.noise,
                                     .note = changes->list.items[i].note};
        TP_TRY(tp_quantize_result_add_tensor(result, &entry, err));
    }
    return 0;
}
