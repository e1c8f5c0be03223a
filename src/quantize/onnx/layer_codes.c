/* Rounding the layers' weights. The codes are held in memory, as every trial of a search needs them. */
#include <math.h>

#include "base/checked.h"
#include "quantize/onnx/layers.h"
#include "tensor/scaled.h"

/* Half of what an int32 holds is left for the products. */
#define LARGEST_BIAS_CODE 0x1p30F
#define SMALLEST_SCALE 1e-18F

enum {
    ROWS_AT_ONCE = 64,
    LANES = 16 /* loops of this fixed length become vector instructions */
};

/* The weights as [channels, depth]. */
static int as_rows(tp_arena *arena, const tp_onnx_value *weight, const tp_onnx_layer *layer,
                   const tp_tensor **rows, tp_error *err)
{
    *rows = tp_onnx_values(weight->weight->tensor);
    if (layer->reads_rows == weight->is_transposed)
        TP_TRY(tp_onnx_swap_axes(arena, *rows, rows, err));
    return layer->smoothing
               ? tp_tensor_scaled_along(arena, *rows, 1, layer->smoothing->weight_factors, rows, err)
               : 0;
}

/* A bias is a multiple of the input's scale times the channel's, so a channel that is all but dead needs a
 * larger scale than its weights do. */
static float least_scale(const tp_onnx_layer *layer, size_t channel, float input_scale)
{
    float bias = 0;
    for (size_t c = channel; c < layer->outputs; c += layer->channels)
        bias = fmaxf(bias, fabsf(layer->bias[c]));
    return fmaxf(bias / input_scale / LARGEST_BIAS_CODE, SMALLEST_SCALE);
}

static bool suits(const tp_pack *pack, const tp_onnx_layer *layer, float input_scale)
{
    const float *scales = pack->held[TP_PACK_SCALES];
    for (size_t c = 0; c < layer->channels; c++)
        if (scales[c] < least_scale(layer, c, input_scale))
            return false;
    return true;
}

static void apply_gains(const tp_pack *pack, const tp_onnx_layer *layer, float input_scale)
{
    float *scales = pack->held[TP_PACK_SCALES];
    for (size_t c = 0; c < layer->channels; c++) {
        float scale = scales[c] * (layer->gains ? layer->gains[c] : 1);
        scales[c] = fmaxf(fabsf(scale), least_scale(layer, c, input_scale));
        float factor = scale / scales[c];
        int8_t *codes = (int8_t *)pack->held[TP_PACK_CODES] + c * pack->depth;
        for (size_t k = 0; factor != 1 && k < pack->depth; k++)
            codes[k] = (int8_t)lrintf((float)codes[k] * factor);
    }
}

static int new_pack(tp_onnx_job *job, const tp_onnx_value *weight, const tp_onnx_layer *layer, tp_pack **pack,
                    tp_error *err)
{
    const tp_tensor *rows;
    TP_TRY(as_rows(job->arena, weight, layer, &rows, err));
    tp_pack design = {.encoder = {.input = rows, .channels = layer->channels},
                      .grid = job->options.full_range ? TP_GRID_I8 : TP_GRID_I7,
                      .block = rows->count / layer->channels,
                      .depth = rows->count / layer->channels,
                      .source_has_rows = true,
                      .codes_have_rows = true,
                      .scale_rank = 1,
                      .scale_type = TP_TYPE_F32};
    TP_TRY(tp_onnx_new_held_pack(job, tp_onnx_values(weight->weight->tensor), &design, pack, err));
    return tp_pack_hold(*pack, job->context, err);
}

typedef struct correction {
    const tp_onnx_layer *layer;
    size_t groups;
    float *means; /* [groups, depth]: of what each weight is multiplied with */
} correction;

static float mean_error(const float *exact, float gain, const int8_t *codes, float scale, const float *means,
                        size_t count)
{
    float lanes[LANES] = {0}, sum = 0;
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += ((float)codes[at + lane] * scale - exact[at + lane] * gain) * means[at + lane];
    for (; at < count; at++)
        sum += ((float)codes[at] * scale - exact[at] * gain) * means[at];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return isfinite(sum) ? sum : 0;
}

static int correct_rows(void *user, uint64_t task, tp_worker *worker, tp_error *err)
{
    const correction *job = user;
    const tp_onnx_layer *layer = job->layer;
    const tp_pack *pack = layer->pack;
    const size_t depth = pack->depth, first = task * ROWS_AT_ONCE;
    const size_t count = tp_min(ROWS_AT_ONCE, layer->channels - first);
    const int8_t *codes = pack->held[TP_PACK_CODES];
    const float *scales = pack->held[TP_PACK_SCALES];
    const void *rows;
    TP_TRY(tp_tensor_borrow(pack->encoder.input, first * depth, count * depth, &rows, worker, err));
    for (size_t c = first; c < first + count; c++)
        layer->bias[c] -= mean_error((const float *)rows + (c - first) * depth,
                                     layer->gains ? layer->gains[c] : 1, codes + c * depth, scales[c],
                                     job->means + c / (layer->channels / job->groups) * depth, depth);
    return 0;
}

/* A layer is linear, so its mean error is what the weights' errors make of its mean input. */
static int correct_bias(const tp_onnx_job *job, const tp_onnx_node *node, const tp_onnx_layer *layer,
                        tp_error *err)
{
    size_t groups = tp_onnx_is(node, " Conv ") ? (size_t)tp_onnx_attribute_int(node->proto, "group", 1) : 1;
    size_t count = groups * layer->pack->depth, taps = count / layer->inputs;
    correction c = {layer, groups, tp_calloc(count, sizeof(float))};
    if (!c.means)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        c.means[i] = (float)(layer->input_sums[i / taps] / (double)layer->input_count) *
                     (layer->smoothing ? layer->smoothing->input_factors[i] : 1);
    int status =
        tp_parallel_for(job->context, tp_divide_up(layer->channels, ROWS_AT_ONCE), correct_rows, &c, err);
    tp_free(c.means);
    return status;
}

/* `plain` has the packs of a weight that hold no gains, by whether the channels are its rows. */
static int encode_layer(tp_onnx_job *job, const tp_onnx_node *node, tp_weight_packs *plain, tp_error *err)
{
    tp_onnx_layer *layer = job->layers->steps[node->index].layer;
    const tp_onnx_value *weight = node->inputs.items[1];
    float input_scale = tp_layer_input_grid(job->layers, node).scale;
    tp_pack **shared = &plain[weight->weight->index].by_rows[layer->reads_rows != weight->is_transposed];
    tp_pack *pack = *shared;
    if (layer->gains || !pack || !suits(pack, layer, input_scale)) {
        TP_TRY(new_pack(job, weight, layer, &pack, err));
        apply_gains(pack, layer, input_scale);
    }
    if (!layer->gains)
        *shared = pack;
    layer->pack = pack;
    return layer->input_count > 0 && !job->options.no_bias_correction ? correct_bias(job, node, layer, err)
                                                                      : 0;
}

int tp_onnx_encode_layers(tp_onnx_job *job, tp_error *err)
{
    const tp_dataflow *flow = &job->flow;
    tp_weight_packs *plain = TP_NEW_ARRAY(flow->scratch, tp_weight_packs, flow->values.count);
    tp_placement placement;
    TP_TRY(plain ? tp_onnx_place(job, &placement, err) : tp_fail_memory(err));
    for (size_t i = 0; i < flow->nodes.count; i++)
        if (job->layers->steps[i].layer && placement.is_integer[i])
            TP_TRY(encode_layer(job, flow->nodes.items[i], plain, err));
    return 0;
}
