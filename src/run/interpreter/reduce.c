/* Reductions, and the normalizations that are built on them. Sums are kept as doubles. */
#include "run/interpreter/kernel.h"

#include <math.h>

/* The state is the output's shape with the reduced axes kept as 1. */
static int prepare_reduce(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    tp_shape *kept = tp_net_new_state(arena, node, sizeof *kept), *out = &node->out[0]->shape;
    if (!kept)
        return tp_fail_memory(err);
    TP_TRY(tp_net_require_constant(node, 1, node->in[1]->count, err));
    *kept = node->in[0]->shape;
    unsigned reduced = 0, axis;
    for (size_t i = 0; i < node->in[1]->count; i++) {
        TP_TRY(tp_net_axis(tp_net_argument(node, 1, i), kept->rank, &axis, err));
        reduced |= 1U << axis;
        kept->dims[axis] = 1;
    }
    for (axis = 0; axis < kept->rank; axis++)
        if (!(reduced >> axis & 1) || tp_net_option(node, 0, 0))
            out->dims[out->rank++] = kept->dims[axis];
    node->scratch = 2 * tp_shape_product(kept, 0, kept->rank);
    return 0;
}

static double neutral_element(int code)
{
    if (code == TP_OP_REDUCE_MAX || code == TP_OP_REDUCE_MIN)
        return code == TP_OP_REDUCE_MAX ? -INFINITY : INFINITY;
    return code == TP_OP_REDUCE_PROD || code == TP_OP_REDUCE_ALL;
}

static double combine(int code, double so_far, double x)
{
    switch (code) {
    case TP_OP_REDUCE_MAX:
        return x > so_far ? x : so_far;
    case TP_OP_REDUCE_MIN:
        return x < so_far ? x : so_far;
    case TP_OP_REDUCE_PROD:
    case TP_OP_REDUCE_ALL:
        return so_far * x;
    default:
        return so_far + x;
    }
}

static void run_reduce(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    const tp_net_value *in = node->in[0];
    int code = node->op->code;
    double *results = (double *)call->scratch;
    size_t count = node->out[0]->count, step, run = tp_net_broadcast_run(&in->shape, node->state, &step);
    for (size_t i = 0; i < count; i++)
        results[i] = neutral_element(code);
    for (size_t at = 0; at < in->count; at += run) {
        double *result = results + tp_net_broadcast_index(&in->shape, node->state, at);
        for (size_t i = 0; i < run; i++)
            result[i * step] = combine(code, result[i * step], call->in[0][at + i]);
    }
    double divisor = code == TP_OP_MEAN ? (double)in->count / (double)count : 1;
    for (size_t i = 0; i < count; i++)
        call->out[0][i] = (float)(results[i] / divisor);
}

/* The state is the axis. */
static int prepare_arg_extreme(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    unsigned *axis = tp_net_new_state(arena, node, sizeof *axis);
    const tp_shape *in = &node->in[0]->shape;
    if (!axis)
        return tp_fail_memory(err);
    TP_TRY(tp_net_require_constant(node, 1, 1, err));
    TP_TRY(tp_net_axis(tp_net_argument(node, 1, 0), in->rank, axis, err));
    for (unsigned i = 0; i < in->rank; i++)
        if (i != *axis)
            TP_TRY(tp_shape_push(&node->out[0]->shape, in->dims[i], err));
    return 0;
}

static void run_arg_extreme(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    const tp_shape *in = &node->in[0]->shape;
    unsigned axis = *(const unsigned *)node->state;
    size_t length = in->dims[axis], inner = tp_shape_product(in, axis + 1, in->rank);
    float sign = node->op->code == TP_OP_ARG_MAX ? 1 : -1;
    for (size_t at = 0; at < node->out[0]->count; at++) {
        const float *x = call->in[0] + at / inner * length * inner + at % inner;
        size_t best = 0;
        for (size_t i = 1; i < length; i++)
            best = sign * x[i * inner] > sign * x[best * inner] ? i : best;
        call->out[0][at] = (float)best;
    }
}

static void run_softmax(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    bool is_log = node->op->code == TP_OP_LOG_SOFTMAX;
    float beta = is_log ? 1 : tp_fb_float(node->op->options, 0);
    size_t length = tp_shape_from_end(&node->in[0]->shape, 0);
    for (size_t at = 0; at < node->in[0]->count; at += length) {
        const float *x = call->in[0] + at;
        float *out = call->out[0] + at, top = x[0];
        double sum = 0;
        for (size_t i = 1; i < length; i++)
            top = x[i] > top ? x[i] : top;
        for (size_t i = 0; i < length; i++) {
            out[i] = expf((x[i] - top) * beta);
            sum += out[i];
        }
        float log_sum = (float)log(sum);
        for (size_t i = 0; i < length; i++)
            out[i] = is_log ? x[i] - top - log_sum : out[i] / (float)sum;
    }
}

static double sum_of_squares(const float *x, size_t count, size_t stride, double centre)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (x[i * stride] - centre) * (x[i * stride] - centre);
    return sum;
}

static void run_l2_normalization(tp_net_call *call)
{
    size_t length = tp_shape_from_end(&call->node->in[0]->shape, 0);
    for (size_t at = 0; at < call->node->in[0]->count; at += length) {
        float norm = fmaxf((float)sqrt(sum_of_squares(call->in[0] + at, length, 1, 0)), 1e-6F);
        for (size_t i = at; i < at + length; i++)
            call->out[0][i] = call->in[0][i] / norm;
    }
}

static int prepare_norm(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    TP_NET_REQUIRE(node->op->code == TP_OP_RMS_NORM || node->in[0]->shape.rank >= 3,
                   "its input %s has no spatial axes", tp_shape_text(&node->in[0]->shape).text);
    for (size_t i = 1; i < node->kernel->inputs; i++)
        TP_NET_REQUIRE(node->in[i]->count == 1 ||
                           node->in[i]->count == tp_shape_from_end(&node->in[0]->shape, 0),
                       "'%s' does not have a value for each channel", node->in[i]->tensor->name);
    return tp_net_prepare_like_input(arena, node, err);
}

/* Input `index` has a value for each channel, or one for all. */
static double channel_value(const tp_net_call *call, size_t index, size_t channel)
{
    return call->in[index][channel % call->node->in[index]->count];
}

static void run_rms_norm(tp_net_call *call)
{
    size_t length = tp_shape_from_end(&call->node->in[0]->shape, 0);
    double epsilon = tp_fb_float(call->node->op->options, 0);
    for (size_t at = 0; at < call->node->in[0]->count; at += length) {
        double rms = sqrt(sum_of_squares(call->in[0] + at, length, 1, 0) / (double)length + epsilon);
        for (size_t i = 0; i < length; i++)
            call->out[0][at + i] = (float)(call->in[0][at + i] / rms * channel_value(call, 1, i));
    }
}

static void run_instance_norm(tp_net_call *call)
{
    const tp_net_value *in = call->node->in[0];
    size_t channels = tp_shape_from_end(&in->shape, 0),
           pixels = tp_shape_product(&in->shape, 1, in->shape.rank - 1);
    double epsilon = tp_fb_float(call->node->op->options, 0);
    for (size_t plane = 0; plane < in->shape.dims[0] * channels; plane++) {
        size_t channel = plane % channels, first = plane / channels * pixels * channels + channel;
        const float *x = call->in[0] + first;
        double mean = 0;
        for (size_t i = 0; i < pixels; i++)
            mean += x[i * channels];
        mean /= (double)pixels;
        double variance = sum_of_squares(x, pixels, channels, mean) / (double)pixels;
        double gain = channel_value(call, 1, channel) / sqrt(variance + epsilon);
        double shift = channel_value(call, 2, channel) - mean * gain;
        for (size_t i = 0; i < pixels; i++)
            call->out[0][first + i * channels] = (float)(x[i * channels] * gain + shift);
    }
}

const tp_net_kernel tp_net_reduce_kernels[] = {
    {TP_OP_MEAN, 2, prepare_reduce, .run = run_reduce},
    {TP_OP_SUM, 2, prepare_reduce, .run = run_reduce},
    {TP_OP_REDUCE_MAX, 2, prepare_reduce, .run = run_reduce},
    {TP_OP_REDUCE_MIN, 2, prepare_reduce, .run = run_reduce},
    {TP_OP_REDUCE_PROD, 2, prepare_reduce, .run = run_reduce},
    {TP_OP_REDUCE_ANY, 2, prepare_reduce, .run = run_reduce},
    {TP_OP_REDUCE_ALL, 2, prepare_reduce, .run = run_reduce},
    {TP_OP_ARG_MAX, 2, prepare_arg_extreme, .run = run_arg_extreme},
    {TP_OP_ARG_MIN, 2, prepare_arg_extreme, .run = run_arg_extreme},
    {TP_OP_SOFTMAX, 1, tp_net_prepare_like_input, .run = run_softmax},
    {TP_OP_LOG_SOFTMAX, 1, tp_net_prepare_like_input, .run = run_softmax},
    {TP_OP_L2_NORMALIZATION, 1, tp_net_prepare_like_input, .run = run_l2_normalization},
    {TP_OP_RMS_NORM, 2, prepare_norm, .run = run_rms_norm},
    {TP_OP_INSTANCE_NORM, 3, prepare_norm, .run = run_instance_norm},
    {0},
};
