#include "run/interpreter/rounding.h"

#include <math.h>

#include "format/tflite/operator_rules.h"
#include "run/interpreter/kernel.h"

/* The values are `scale` times the integers from `low` to `high`. */
typedef struct steps {
    float scale, low, high;
} steps;

bool tp_net_is_rounded(const tp_circle_tensor *tensor)
{
    return tp_circle_has_grid(tensor) && !tensor->data && tensor->quantization.scale.count == 1 &&
           (tensor->type == TP_TYPE_I8 || tensor->type == TP_TYPE_U8 || tensor->type == TP_TYPE_I16);
}

static steps steps_of(const tp_circle_tensor *tensor)
{
    const tp_circle_quantization *q = &tensor->quantization;
    float zero = q->zero_point_count ? (float)(int16_t)q->zero_points[0] : 0;
    float high = tensor->type == TP_TYPE_I16 ? INT16_MAX : tensor->type == TP_TYPE_I8 ? INT8_MAX : UINT8_MAX;
    return (steps){q->scale.items[0], (tensor->type == TP_TYPE_U8 ? 0 : -high - 1) - zero, high - zero};
}

tp_range tp_net_limits(const tp_circle_tensor *tensor)
{
    steps s = steps_of(tensor);
    return (tp_range){s.low * s.scale, s.high * s.scale};
}

static inline float rounded(float x, float inverse, steps s)
{
    return (float)(int32_t)tp_with_half(tp_lesser(tp_greater(x * inverse, s.low), s.high)) * s.scale;
}

static void round_to(steps s, const float *src, float *dst, size_t count)
{
    float inverse = s.scale == 0 ? 0 : (float)(1.0 / s.scale);
    size_t at = 0;
    for (; at + TP_LANES <= count; at += TP_LANES) {
        float values[TP_LANES];
        for (size_t lane = 0; lane < TP_LANES; lane++)
            values[lane] = rounded(src[at + lane], inverse, s);
        memcpy(dst + at, values, sizeof values);
    }
    for (; at < count; at++)
        dst[at] = rounded(src[at], inverse, s);
}

void tp_net_round(const tp_circle_tensor *tensor, const float *src, float *dst, size_t count)
{
    round_to(steps_of(tensor), src, dst, count);
}

void tp_net_plan_hybrid(tp_net_node *node)
{
    enum {
        DENSE_ASYMMETRIC_SLOT = 3,
        MATMUL_ASYMMETRIC_SLOT = 2,
    };
    const tp_circle_weighted *weighted = tp_circle_weighted_of(node->op);
    if (!weighted && node->op->code != TP_OP_BATCH_MATMUL)
        return;
    unsigned input = weighted ? weighted->data : 0;
    const tp_net_value *data = node->in[input], *weights = node->in[TP_CIRCLE_WEIGHTS];
    if (!tp_circle_is_float(data->tensor) || !tp_circle_has_grid(weights->tensor) || data->count == 0)
        return;
    if (node->op->code == TP_OP_FULLY_CONNECTED)
        node->hybrid =
            (tp_net_hybrid){weights->shape.dims[1], input, tp_net_option(node, DENSE_ASYMMETRIC_SLOT, 0)};
    else if (weighted)
        node->hybrid = (tp_net_hybrid){data->count / data->shape.dims[0], input, true};
    else
        node->hybrid = (tp_net_hybrid){tp_shape_from_end(&data->shape, 0), input,
                                       tp_net_option(node, MATMUL_ASYMMETRIC_SLOT, 0)};
    node->scratch += data->count;
}

void tp_net_round_hybrid(const tp_net_node *node, const float *src, float *dst)
{
    size_t length = node->hybrid.length;
    for (size_t at = 0; at < node->in[node->hybrid.input]->count; at += length) {
        tp_range range = tp_range_join(tp_range_of(src + at, length), (tp_range){0, 0});
        steps s = {fmaxf(-range.min, range.max) / INT8_MAX, -INT8_MAX, INT8_MAX};
        if (node->hybrid.is_asymmetric && range.min < range.max && tp_range_is_finite(range)) {
            s.scale = range.max / UINT8_MAX - range.min / UINT8_MAX;
            s.low = fmaxf(roundf(range.min / s.scale), -UINT8_MAX);
            s.high = s.low + UINT8_MAX;
        }
        round_to(s, src + at, dst + at, length);
    }
}
