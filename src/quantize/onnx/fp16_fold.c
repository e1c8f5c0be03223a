#include "quantize/onnx/fp16_fold.h"

#include <math.h>

#include "base/checked.h"
#include "quantize/onnx/fp16_rules.h"

#define SMALLEST_VARIANCE 0x1p-17F
#define SMALLEST_PEAK 0x1p-9F /* of a channel's weights, for most of them to keep their digits */

enum {
    CHUNK_VALUES = 2048
};

/* A factor for each index along one axis. */
typedef struct channel_factors {
    float *items;
    uint64_t count;
    uint64_t stride; /* values from one index to the next */
} channel_factors;

typedef struct folding {
    tp_dataflow *flow;
    tp_onnx_node *layer;
    tp_onnx_value *weight, *bias, *mean, *variance; /* the bias may be NULL */
    channel_factors factors;                        /* laid out for the weight */
    float *variances;                               /* the new ones */
} folding;

static const tp_tensor *own_values(const tp_onnx_value *value)
{
    const tp_tensor *values = value && value->uses == 1 ? tp_onnx_values(value->tensor) : NULL;
    return values && values->type == TP_TYPE_F32 && values->count && !values->problem ? values : NULL;
}

static bool is_vector(const tp_onnx_value *value, uint64_t length)
{
    return own_values(value) && tp_shape_equal(&own_values(value)->shape, &(tp_shape){1, {length}});
}

static bool match(const tp_onnx_node *node, folding *f)
{
    const tp_onnx_value *between = tp_onnx_input(node, 0);
    if (!tp_onnx_is(node, " BatchNormalization ") || node->outputs.count != 1 || !between ||
        between->uses != 1 || tp_onnx_attribute_int(node->proto, "training_mode", 0) || !between->producer ||
        !tp_onnx_is(between->producer, " Conv Gemm "))
        return false;
    f->layer = between->producer;
    f->weight = tp_onnx_input(f->layer, 1);
    f->bias = tp_onnx_input(f->layer, 2);
    f->mean = tp_onnx_input(node, TP_FP16_MEAN);
    f->variance = tp_onnx_input(node, TP_FP16_VARIANCE);
    const tp_tensor *weight = own_values(f->weight);
    if (!weight || weight->shape.rank < 2)
        return false;
    unsigned axis = tp_onnx_is(f->layer, " Gemm ") && !tp_onnx_attribute_int(f->layer->proto, "transB", 0);
    uint64_t channels = weight->shape.dims[axis];
    f->factors = (channel_factors){NULL, channels, tp_shape_stride(&weight->shape, axis)};
    return is_vector(f->mean, channels) && is_vector(f->variance, channels) &&
           (!f->bias || is_vector(f->bias, channels));
}

/* Each channel that is out of range gets a variance near 1. */
static int choose_factors(folding *f, float epsilon, bool *is_needed, tp_error *err)
{
    f->factors.items = TP_NEW_ARRAY(f->flow->arena, float, f->factors.count);
    f->variances = TP_NEW_ARRAY(f->flow->arena, float, f->factors.count);
    TP_TRY(f->factors.items && f->variances
               ? tp_tensor_get_floats(own_values(f->variance), 0, f->factors.count, f->variances, err)
               : tp_fail_memory(err));
    for (size_t i = 0; i < f->factors.count; i++) {
        float padded = f->variances[i] + epsilon;
        f->factors.items[i] = 1;
        if (!isnormal(padded) || padded < 0 || (padded >= SMALLEST_VARIANCE && padded <= TP_FP16_LARGEST))
            continue;
        int half_exponent = ilogbf(padded) / 2;
        f->factors.items[i] = ldexpf(1, -half_exponent);
        f->variances[i] = ldexpf(padded, -2 * half_exponent) - epsilon;
        *is_needed = true;
    }
    return 0;
}

/* Weights that would become tiny mean that the layer's input is what is large, and folding would not help. */
static int check_weights(const folding *f, bool *would_fit, tp_error *err)
{
    const tp_tensor *weight = own_values(f->weight);
    float *peaks = TP_NEW_ARRAY(f->flow->scratch, float, f->factors.count), values[CHUNK_VALUES];
    if (!peaks)
        return tp_fail_memory(err);
    for (uint64_t first = 0; first < weight->count; first += CHUNK_VALUES) {
        size_t count = tp_min(CHUNK_VALUES, weight->count - first);
        TP_TRY(tp_tensor_get_floats(weight, first, count, values, err));
        for (size_t i = 0; i < count; i++) {
            size_t channel = (first + i) / f->factors.stride % f->factors.count;
            peaks[channel] = fmaxf(peaks[channel], fabsf(values[i]) * f->factors.items[channel]);
        }
    }
    *would_fit = true;
    for (size_t i = 0; i < f->factors.count; i++)
        if (f->factors.items[i] != 1 && peaks[i] > 0)
            *would_fit &= peaks[i] >= SMALLEST_PEAK && peaks[i] <= TP_FP16_LARGEST;
    return 0;
}

static int read_scaled(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const channel_factors *factors = tensor->state;
    float *values = dst;
    TP_TRY(tp_tensor_read(tensor->input, first, count, values, worker, err));
    for (size_t i = 0; i < count; i++)
        values[i] *= factors->items[(first + i) / factors->stride % factors->count];
    return 0;
}

static int replace(const folding *f, tp_onnx_value *constant, const tp_tensor *values, tp_error *err)
{
    constant->is_frozen = true;
    return tp_onnx_set_values(f->flow->arena, constant->tensor, values, err);
}

static int scale(const folding *f, tp_onnx_value *constant, uint64_t stride, tp_error *err)
{
    channel_factors factors = {f->factors.items, f->factors.count, stride};
    const tp_tensor *scaled;
    TP_TRY(tp_tensor_elementwise(f->flow->arena, own_values(constant), TP_TYPE_F32,
                                 (tp_producer){read_scaled, &factors, sizeof factors}, &scaled, err));
    return replace(f, constant, scaled, err);
}

static int fold(const folding *f, tp_onnx_node *node, tp_error *err)
{
    tp_arena *arena = f->flow->arena;
    const tp_tensor *variances = own_values(f->variance);
    TP_TRY(scale(f, f->weight, f->factors.stride, err));
    TP_TRY(scale(f, f->mean, 1, err));
    if (f->bias)
        TP_TRY(scale(f, f->bias, 1, err));
    TP_TRY(tp_tensor_of_memory(arena, variances->name, TP_TYPE_F32, &variances->shape, f->variances,
                               &variances, err));
    TP_TRY(replace(f, f->variance, variances, err));

    tp_onnx_value *between = node->inputs.items[0];
    if (!(between->name = tp_dataflow_new_name(f->flow, between->name, "_scaled")))
        return tp_fail_memory(err);
    tp_onnx_set_input(node, 0, between->name);
    return tp_message_set_string(arena, f->layer->proto, ONNX_NODE_OUTPUT, tp_string_of(between->name), err);
}

int tp_fp16_fold_variances(tp_dataflow *flow, tp_onnx_node *node, const tp_onnx_value **rescaled,
                           tp_error *err)
{
    folding f = {.flow = flow};
    bool is_needed = false, would_fit = false;
    *rescaled = NULL;
    if (!match(node, &f) || f.layer->outputs.count != 1)
        return 0;
    TP_TRY(choose_factors(&f, tp_fp16_epsilon(node), &is_needed, err));
    if (is_needed)
        TP_TRY(check_weights(&f, &would_fit, err));
    if (!would_fit)
        return 0;
    *rescaled = node->inputs.items[0];
    return fold(&f, node, err);
}
