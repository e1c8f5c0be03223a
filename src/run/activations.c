/* Samples run in rounds. Each fills a record of its own, and the records are then merged in order. */
#include "run/activations.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "format/tflite/operator_rules.h"
#include "run/extremes.h"
#include "run/interpreter/kernel.h"

enum {
    SAMPLES_PER_THREAD = 32, /* in a round */
    CHUNK = 8192,
};

typedef struct sample_record {
    tp_range *ranges;   /* by tensor index */
    bool *holds_lowest; /* the same; it stays set from round to round */
    float *means;       /* of all nodes, one after another */
} sample_record;

typedef struct calibrator {
    const tp_net *net;
    const tp_samples *samples;
    const tp_calibration_request *request;
    tp_progress progress;
    uint64_t sample_bytes;
    uint64_t first;         /* sample of this round */
    sample_record *records; /* for each sample of a round */
    size_t *mean_offsets;   /* for each node, and one more */
    tp_extremes *extremes;  /* two for each tensor */
    bool *holds_lowest;
    double *means;
} calibrator;

typedef struct observation {
    const calibrator *c;
    const sample_record *record;
    uint64_t sample;
} observation;

static bool is_recorded(const tp_net_value *value)
{
    return value->is_defined && tp_circle_is_float(value->tensor) && !value->tensor->data;
}

/* The lowest float is what graphs pad with before a maximum, and is left out as NaN is. */
static int record_range(const observation *o, const tp_net_value *value, const float *data, tp_error *err)
{
    const sample_record *r = o->record;
    if (!is_recorded(value))
        return 0;
    tp_range range = value->count ? tp_range_of(data, value->count) : (tp_range){0, 0};
    if (range.min == -FLT_MAX) {
        r->holds_lowest[value->tensor->index] = true;
        range = (tp_range){INFINITY, -INFINITY};
        for (size_t i = 0; i < value->count; i++)
            if (data[i] != -FLT_MAX)
                range = tp_range_join((tp_range){data[i], data[i]}, range);
        if (range.min > range.max && o->c->request->allows_lowest)
            range = (tp_range){-FLT_MAX, -FLT_MAX};
    }
    if (range.min > range.max)
        return tp_fail_input(err,
                             "tensor '%s' holds nothing but NaN (or the lowest float), so it has no range",
                             value->tensor->name);
    r->ranges[value->tensor->index] = range;
    return 0;
}

static int record(const observation *o, const tp_net_value *value, const float *data, tp_error *err)
{
    const tp_calibration_request *request = o->c->request;
    const tp_circle_tensors *outputs = &o->c->net->graph->outputs;
    TP_TRY(record_range(o, value, data, err));
    for (size_t i = 0, number = 0; request->see_output && is_recorded(value) && i < outputs->count; i++) {
        if (outputs->items[i] == value->tensor)
            TP_TRY(request->see_output(request->user, o->sample, number,
                                       &(tp_array){TP_TYPE_F32, value->shape, value->count, data}, err));
        number += !outputs->items[i]->data;
    }
    return 0;
}

static void average_rows(const float *restrict rows, size_t count, size_t length, float *restrict means)
{
    float weight = (float)length / (float)count;
    memset(means, 0, length * sizeof *means);
    for (const float *row = rows; row < rows + count; row += length) {
        size_t at = 0;
        for (; at + TP_LANES <= length; at += TP_LANES)
#pragma GCC unroll 8
            for (size_t lane = 0; lane < TP_LANES; lane++)
                means[at + lane] += row[at + lane] * weight;
        for (; at < length; at++)
            means[at] += row[at] * weight;
    }
}

static int observe(void *user, const tp_net_call *call, tp_error *err)
{
    const observation *o = user;
    const tp_net_node *node = call->node;
    const size_t *offsets = o->c->mean_offsets + node->position;
    if (offsets[1] > offsets[0]) {
        size_t data = tp_circle_weighted_of(node->op)->data;
        average_rows(call->in[data], node->in[data]->count, offsets[1] - offsets[0],
                     o->record->means + offsets[0]);
    }
    for (size_t i = 0; i < node->out_count; i++)
        TP_TRY(record(o, node->out[i], call->out[i], err));
    return 0;
}

static int run_sample(calibrator *c, uint64_t index, tp_worker *worker, tp_error *err)
{
    observation o = {c, &c->records[index], c->first + index};
    tp_net_session session;
    TP_TRY(tp_samples_load(c->samples, c->first + index, c->net, worker, &session, err));
    for (size_t i = 0; i < c->net->graph->inputs.count; i++) {
        const tp_net_value *input = &c->net->values[c->net->graph->inputs.items[i]->index];
        TP_TRY(record(&o, input, tp_net_data(&session, input), err));
    }
    TP_TRY(tp_net_run(&session, observe, &o, err));
    return tp_progress_advance(&c->progress, c->sample_bytes, err);
}

static int sample_task(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    calibrator *c = job;
    int status = run_sample(c, index, worker, err);
    return tp_error_at(err, status, "%s: sample %" PRIu64, c->samples->name, c->first + index);
}

static void merge(calibrator *c, const sample_record *r)
{
    for (size_t i = 0; i < c->net->graph->tensors.count; i++)
        if (is_recorded(&c->net->values[i])) {
            tp_extremes_add(&c->extremes[2 * i], r->ranges[i].min);
            tp_extremes_add(&c->extremes[2 * i + 1], r->ranges[i].max);
            c->holds_lowest[i] |= r->holds_lowest[i];
        }
    for (size_t i = 0; i < c->mean_offsets[c->net->node_count]; i++)
        c->means[i] += r->means[i] / (double)c->samples->count;
}

/* A dense layer reads rows as long as its weights', whatever the shape of its input. */
static size_t input_channels(const tp_net_node *node)
{
    const tp_circle_weighted *weighted = tp_circle_weighted_of(node->op);
    if (!weighted || node->in[weighted->data]->count == 0)
        return 0;
    const tp_shape *shape =
        &node->in[node->op->code == TP_OP_FULLY_CONNECTED ? TP_CIRCLE_WEIGHTS : weighted->data]->shape;
    return shape->dims[shape->rank - 1];
}

static int allocate(tp_arena *arena, calibrator *c, size_t round, tp_error *err)
{
    const tp_net *net = c->net;
    size_t tensors = net->graph->tensors.count;
    c->mean_offsets = TP_NEW_ARRAY(arena, size_t, net->node_count + 1);
    c->records = TP_NEW_ARRAY(arena, sample_record, round);
    c->extremes = TP_NEW_ARRAY(arena, tp_extremes, 2 * tensors);
    c->holds_lowest = TP_NEW_ARRAY(arena, bool, tensors);
    if (!c->mean_offsets || !c->records || !c->extremes || !c->holds_lowest)
        return tp_fail_memory(err);
    for (size_t i = 0; c->request->wants_means && i < net->node_count; i++)
        c->mean_offsets[i + 1] = c->mean_offsets[i] + input_channels(&net->nodes[i]);
    for (size_t i = 0; i < 2 * tensors; i++)
        if (is_recorded(&net->values[i / 2]))
            TP_TRY(tp_extremes_init(arena, &c->extremes[i], c->request->rule, i % 2, c->samples->count, err));
    size_t channels = c->mean_offsets[net->node_count];
    for (sample_record *r = c->records; r < c->records + round; r++) {
        *r = (sample_record){TP_NEW_ARRAY(arena, tp_range, tensors), TP_NEW_ARRAY(arena, bool, tensors),
                             TP_NEW_ARRAY(arena, float, channels)};
        if (!r->ranges || !r->holds_lowest || !r->means)
            return tp_fail_memory(err);
    }
    c->means = TP_NEW_ARRAY(arena, double, channels);
    return c->means ? 0 : tp_fail_memory(err);
}

static int conclude(tp_arena *arena, calibrator *c, tp_calibration *result, tp_error *err)
{
    const tp_net *net = c->net;
    size_t tensors = net->graph->tensors.count;
    double **means = TP_NEW_ARRAY(arena, double *, net->node_count);
    *result = (tp_calibration){net,
                               TP_NEW_ARRAY(arena, tp_range, tensors),
                               c->holds_lowest,
                               TP_NEW_ARRAY(arena, tp_range, tensors),
                               c->samples->count,
                               c->request->wants_means ? means : NULL};
    if (!result->ranges || !result->tails || !means)
        return tp_fail_memory(err);
    for (size_t i = 0; i < tensors; i++) {
        tp_extremes *ends = &c->extremes[2 * i];
        result->ranges[i] = (tp_range){INFINITY, -INFINITY};
        if (!is_recorded(&net->values[i]))
            continue;
        result->ranges[i] = (tp_range){tp_extremes_result(&ends[0]), tp_extremes_result(&ends[1])};
        result->tails[i] = (tp_range){tp_extremes_tail(&ends[0]), tp_extremes_tail(&ends[1])};
    }
    for (size_t i = 0; i < net->node_count; i++)
        if (c->mean_offsets[i + 1] > c->mean_offsets[i])
            means[i] = c->means + c->mean_offsets[i];
    return 0;
}

int tp_net_calibrate(tp_arena *arena, const tp_net *net, const tp_samples *samples,
                     const tp_calibration_request *request, const tp_context *context,
                     tp_calibration *calibration, tp_error *err)
{
    calibrator c = {net, samples, request, .progress = {context, "calibrating", 0, 0},
                    .sample_bytes = samples->bytes};
    c.progress.total = c.sample_bytes * samples->count;
    size_t round = tp_min((size_t)SAMPLES_PER_THREAD * tp_context_threads(context), samples->count);
    TP_TRY(allocate(arena, &c, round, err));
    for (; c.first < samples->count; c.first += round) {
        size_t count = tp_min(round, samples->count - c.first);
        TP_TRY(tp_parallel_for(context, count, sample_task, &c, err));
        for (size_t i = 0; i < count; i++)
            merge(&c, &c.records[i]);
    }
    return conclude(arena, &c, calibration, err);
}

tp_range tp_calibration_range(const tp_calibration *calibration, size_t tensor, double levels)
{
    double count = (double)calibration->sample_count * (double)calibration->net->values[tensor].count;
    return tp_range_with_headroom(calibration->ranges[tensor], calibration->tails[tensor], count, levels);
}

bool tp_calibration_covers(const tp_calibration *calibration, size_t tensor)
{
    return is_recorded(&calibration->net->values[tensor]);
}

/* The layer is linear, so its mean error is what the weights' errors make of its mean input. Running the
 * layer itself on those takes care of groups, strides and the taps that fall on padding. */
static int correct(const tp_net *net, const tp_net_node *node, const double *means, const tp_tensor *rounded,
                   float *bias, tp_worker *worker, tp_error *err)
{
    size_t data = tp_circle_weighted_of(node->op)->data, channels = input_channels(node);
    const tp_net_value *in = node->in[data], *weights = node->in[TP_CIRCLE_WEIGHTS], *out = node->out[0];
    size_t units = out->shape.dims[out->shape.rank - 1];
    float *errors =
        tp_worker_scratch(worker, (weights->count + in->count + out->count + units) * sizeof(float));
    tp_net_call call;
    TP_TRY(errors ? tp_net_call_init(&call, net, worker, err) : tp_fail_memory(err));
    float *x = errors + weights->count, *y = x + in->count, *shifts = y + out->count;

    TP_TRY(tp_tensor_read_floats(rounded, 0, weights->count, errors, worker, err));
    for (size_t first = 0; first < weights->count; first += CHUNK) {
        float exact[CHUNK];
        size_t count = tp_min(CHUNK, weights->count - first);
        TP_TRY(tp_tensor_read_floats(weights->tensor->data, first, count, exact, worker, err));
        for (size_t i = 0; i < count; i++)
            errors[first + i] -= exact[i];
    }
    for (size_t i = 0; i < channels; i++)
        x[i] = (float)means[i];
    tp_net_fill_rows(x + channels, in->count / channels - 1, x, channels);
    memset((void *)call.in, 0, TP_NET_MIN_INPUTS * sizeof *call.in);
    call.node = node;
    call.in[data] = x;
    call.in[TP_CIRCLE_WEIGHTS] = errors;
    call.out[0] = y;
    tp_net_execute(&call, false);
    average_rows(y, out->count, units, shifts);
    for (size_t i = 0; i < units; i++)
        bias[i] -= isfinite(shifts[i]) ? shifts[i] : 0;
    return 0;
}

int tp_calibration_correct(const tp_calibration *calibration, size_t position, const tp_tensor *rounded,
                           float *bias, tp_error *err)
{
    const tp_net *net = calibration->net;
    tp_worker worker = {0};
    int status =
        correct(net, &net->nodes[position], calibration->means[position], rounded, bias, &worker, err);
    tp_worker_free(&worker);
    return status;
}
