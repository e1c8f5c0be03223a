/* Running the samples, for the range of each value that may be rounded, and the layers' mean inputs. */
#include "metric/clipping.h"
#include "quantize/onnx/layers.h"
#include "run/extremes.h"

enum {
    LANES = 16 /* loops of this fixed length become vector instructions */
};

typedef struct watched_value {
    size_t index;
    tp_extremes minima, maxima;
    tp_magnitudes *magnitudes;
    uint64_t count;                          /* of the values that were seen */
    TP_VECTOR(const tp_onnx_node *) readers; /* the layers that need its means */
    TP_VECTOR(tp_onnx_layer *) products;     /* the layers that could smooth it */
    tp_channel_ranges channels;              /* if there are any */
} watched_value;

typedef struct calibrator {
    tp_onnx_job *job;
    tp_arena *arena;
    const tp_range_rule *rule;
    tp_placement placement;
    tp_names names;
    TP_VECTOR(watched_value) watched;
    size_t *places; /* for each value, its place there counted from 1 */
    tp_error *err;
} calibrator;

static int watch(calibrator *c, size_t index)
{
    if (c->places[index])
        return 0;
    watched_value value = {index, .magnitudes = TP_NEW(c->arena, tp_magnitudes)};
    uint64_t count = c->job->samples.count;
    TP_TRY(value.magnitudes ? tp_extremes_init(c->arena, &value.minima, c->rule, false, count, c->err)
                            : tp_fail_memory(c->err));
    TP_TRY(tp_extremes_init(c->arena, &value.maxima, c->rule, true, count, c->err));
    TP_TRY(TP_PUSH(c->arena, &c->names, c->err, c->job->flow.values.items[index]->name));
    c->places[index] = c->names.count;
    return TP_PUSH(c->arena, &c->watched, c->err, value);
}

/* A user who sets a rule for the ranges gets just that. */
static bool has_default_rule(const calibrator *c)
{
    return !c->rule->moving_average && c->rule->min_percentile == 0 && c->rule->max_percentile == 100;
}

/* An input that is born rounded has had its harm, and a shared weight would have to be stored again. */
static bool may_smooth(const calibrator *c, const tp_onnx_node *node)
{
    const tp_onnx_value *weight = node->inputs.items[1];
    return has_default_rule(c) && tp_onnx_is(node, " MatMul Gemm ") &&
           !c->placement.is_born[node->inputs.items[0]->index] && weight->uses == 1 &&
           weight->weight->uses == 1;
}

static int watch_channels(calibrator *c, watched_value *value, tp_onnx_layer *layer)
{
    if (value->products.count == 0)
        TP_TRY(tp_channel_ranges_init(c->arena, &value->channels, layer->inputs, c->err));
    return value->channels.count == layer->inputs ? TP_PUSH(c->arena, &value->products, c->err, layer) : 0;
}

static int watch_step(calibrator *c, const tp_onnx_node *node, const tp_onnx_step *step)
{
    tp_onnx_layer *layer = step->layer;
    if (step->role == TP_STEP_KERNEL || tp_onnx_is(node, " Conv "))
        TP_TRY(watch(c, step->clamped));
    if (!layer)
        return 0;
    size_t input = node->inputs.items[0]->index;
    TP_TRY(watch(c, input));
    watched_value *value = &c->watched.items[c->places[input] - 1];
    if (may_smooth(c, node))
        TP_TRY(watch_channels(c, value, layer));
    if (layer->inputs == 0 || (tp_onnx_is(node, " MatMul ") && !layer->bias_name))
        return 0;
    layer->input_sums = TP_NEW_ARRAY(c->job->arena, double, layer->inputs);
    return layer->input_sums ? TP_PUSH(c->arena, &value->readers, c->err, node) : tp_fail_memory(c->err);
}

static double sum_of(const float *values, size_t count)
{
    float lanes[LANES] = {0};
    double sum = 0;
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
#pragma GCC unroll 16
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += values[at + lane];
    for (; at < count; at++)
        sum += values[at];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

static void add_input(tp_onnx_layer *layer, bool is_convolution, const tp_array *input)
{
    const float *values = input->data, *end = values + input->count;
    size_t run = is_convolution ? tp_shape_product(&input->shape, 2, input->shape.rank) : 1;
    if (input->count == 0 || input->count % (layer->inputs * run))
        return;
    layer->input_count += input->count / layer->inputs;
    while (values < end)
        for (size_t channel = 0; channel < layer->inputs; channel++, values += run)
            layer->input_sums[channel] += run == 1 ? *values : sum_of(values, run);
}

static int observe(void *user, size_t index, const tp_array *result, tp_error *err)
{
    const calibrator *c = user;
    watched_value *value = &c->watched.items[index];
    if (result->type != TP_TYPE_F32)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "'%s' is no float32 tensor of at most %d dimensions",
                       c->names.items[index], TP_MAX_RANK);
    tp_range range = tp_range_join(tp_range_of(result->data, result->count), (tp_range){0, 0});
    tp_extremes_add(&value->minima, range.min);
    tp_extremes_add(&value->maxima, range.max);
    value->count += result->count;
    tp_magnitudes_add(value->magnitudes, result->data, result->count);
    if (value->products.count)
        tp_channel_ranges_add(&value->channels, result);
    for (size_t i = 0; i < value->readers.count; i++) {
        const tp_onnx_node *node = value->readers.items[i];
        add_input(c->job->layers->steps[node->index].layer, tp_onnx_is(node, " Conv "), result);
    }
    return 0;
}

/* A tensor that is small gets room for the extremes that the samples lacked. */
static tp_range with_headroom(const calibrator *c, const watched_value *value, tp_range range,
                              float shrinkage)
{
    const tp_onnx_node *maker = c->job->flow.values.items[value->index]->producer;
    bool is_capped = maker && tp_onnx_is(maker, " Clip "); /* the grid may have to do the clipping */
    tp_range tails = {shrinkage * tp_extremes_tail(&value->minima),
                      is_capped ? 0 : shrinkage * tp_extremes_tail(&value->maxima)};
    return tp_range_with_headroom(range, tails, (double)value->count, UINT8_MAX);
}

static int smooth(const calibrator *c, const watched_value *value, tp_range whole)
{
    tp_smoothing *smoothing;
    TP_TRY(tp_smoothing_new(c->job->arena, &value->channels, &smoothing, c->err));
    if (!smoothing)
        return 0;
    float shrinkage = (float)(tp_range_span(smoothing->range) / tp_range_span(whole));
    smoothing->range = with_headroom(c, value, smoothing->range, shrinkage);
    for (size_t i = 0; i < value->products.count; i++)
        value->products.items[i]->smoothing = smoothing;
    return 0;
}

static int conclude(const calibrator *c, watched_value *value)
{
    tp_range whole = {tp_extremes_result(&value->minima), tp_extremes_result(&value->maxima)};
    c->job->layers->ranges[value->index] =
        has_default_rule(c) ? with_headroom(c, value, tp_clip_range(value->magnitudes, whole, UINT8_MAX), 1)
                            : whole;
    return value->products.count ? smooth(c, value, whole) : 0;
}

static int measure(calibrator *c)
{
    const tp_dataflow *flow = &c->job->flow;
    tp_onnx_layers *layers = c->job->layers;
    TP_TRY(tp_range_rule_check(c->rule, c->err));
    TP_TRY(tp_onnx_place(c->job, &c->placement, c->err));
    layers->ranges = TP_NEW_ARRAY(c->job->arena, tp_range, flow->values.count);
    c->places = TP_NEW_ARRAY(c->arena, size_t, flow->values.count);
    if (!layers->ranges || !c->places)
        return tp_fail_memory(c->err);
    for (size_t i = 0; i < flow->nodes.count; i++)
        if (c->placement.is_integer[i])
            TP_TRY(watch_step(c, flow->nodes.items[i], &layers->steps[i]));
    TP_TRY(tp_onnx_watch(c->job, &c->names, observe, c, true, c->err));
    for (watched_value *value = c->watched.items; value != TP_END(&c->watched); value++)
        TP_TRY(conclude(c, value));
    return 0;
}

int tp_onnx_measure_layers(tp_onnx_job *job, tp_error *err)
{
    static const tp_range_rule whole = TP_RANGE_RULE_LITERT;
    const tp_range_rule *rule = job->options.calibration.rule;
    tp_arena scratch = {0};
    int status = measure(&(calibrator){job, &scratch, rule ? rule : &whole, .err = err});
    tp_arena_free(&scratch);
    return status;
}
