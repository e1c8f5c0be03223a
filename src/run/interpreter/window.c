/* Convolutions and pools, on [batch, height, width, channels]. */
#include "run/interpreter/kernel.h"

#include <math.h>

enum {
    PADDING_SLOT,
    STRIDE_W_SLOT, /* here and below, the height's follows the width's */
    POOL_FILTER_W_SLOT = 3,
    CONV_DILATION_W_SLOT = 4,
    DEPTHWISE_DILATION_W_SLOT = 5,
    PADDING_SAME = 0,
    PATCH_FLOATS = 128 * 1024, /* so that the patches of one product stay in the cache */
    MIN_PATCH_ROWS = 256,      /* so that the weights are packed for a product of some size */
};

/* Tap t of output position p reads input position p * stride - before + t * dilation. */
typedef struct window_axis {
    int64_t in, out, taps, stride, dilation, before;
} window_axis;

typedef struct window {
    window_axis y, x;
    size_t batch, in_channels, out_channels;
    size_t groups;
    size_t patch_rows;
} window;

static int plan_axis(window_axis *axis, bool is_same, tp_error *err)
{
    TP_NET_REQUIRE(axis->in > 0 && axis->taps > 0 && axis->stride > 0 && axis->dilation > 0,
                   "its sizes, strides and dilations must be positive");
    int64_t extent = (axis->taps - 1) * axis->dilation + 1;
    TP_NET_REQUIRE(is_same || extent <= axis->in, "its window is larger than its input");
    axis->out =
        is_same ? (axis->in + axis->stride - 1) / axis->stride : (axis->in - extent) / axis->stride + 1;
    int64_t padding = (axis->out - 1) * axis->stride + extent - axis->in;
    axis->before = padding > 0 ? padding / 2 : 0;
    return 0;
}

/* Makes the node's state. `taps` is the height and the width; a `dilation_slot` of 0 means none. */
static int plan_window(tp_arena *arena, tp_net_node *node, const tp_shape *in, const int64_t taps[2],
                       unsigned dilation_slot, window **result, tp_error *err)
{
    window *w = *result = tp_net_new_state(arena, node, sizeof *w);
    if (!w)
        return tp_fail_memory(err);
    TP_NET_REQUIRE(in->rank == 4 && in->dims[3] > 0, "%s is not [batch, height, width, channels]",
                   tp_shape_text(in).text);
    w->batch = in->dims[0];
    w->in_channels = w->out_channels = in->dims[3];
    for (unsigned is_y = 0; is_y < 2; is_y++) {
        window_axis *axis = is_y ? &w->y : &w->x;
        *axis = (window_axis){.in = (int64_t)in->dims[2 - is_y],
                              .taps = taps[1 - is_y],
                              .stride = tp_net_option(node, STRIDE_W_SLOT + is_y, 0),
                              .dilation = dilation_slot ? tp_net_option(node, dilation_slot + is_y, 1) : 1};
        TP_TRY(plan_axis(axis, tp_net_option(node, PADDING_SLOT, 0) == PADDING_SAME, err));
    }
    return 0;
}

static int plan_filter(tp_arena *arena, tp_net_node *node, const tp_shape *in, unsigned dilation_slot,
                       window **w, tp_error *err)
{
    const tp_shape *weights = &node->in[1]->shape;
    TP_NET_REQUIRE(weights->rank == 4 && node->in[1]->count, "its weights cannot be %s",
                   tp_shape_text(weights).text);
    int64_t taps[2] = {(int64_t)weights->dims[1], (int64_t)weights->dims[2]};
    return plan_window(arena, node, in, taps, dilation_slot, w, err);
}

static int check_channels(const tp_net_node *node, bool fit, const tp_net_value *bias, size_t channels,
                          tp_error *err)
{
    TP_NET_REQUIRE(fit, "its weights %s do not fit its channels", tp_shape_text(&node->in[1]->shape).text);
    TP_NET_REQUIRE(!bias || bias->count == channels, "its bias does not have %zu values", channels);
    return 0;
}

static void set_output(tp_net_node *node, const window *w)
{
    node->out[0]->shape = (tp_shape){4, {w->batch, (uint64_t)w->y.out, (uint64_t)w->x.out, w->out_channels}};
}

/* The taps that fall inside the input at one position, and where the first of them reads. */
typedef struct tap_span {
    size_t first, end, source;
} tap_span;

static tap_span span_at(const window_axis *axis, size_t position)
{
    int64_t origin = (int64_t)position * axis->stride - axis->before;
    int64_t first = origin < 0 ? (axis->dilation - 1 - origin) / axis->dilation : 0;
    int64_t end = origin < axis->in ? (axis->in - origin + axis->dilation - 1) / axis->dilation : 0;
    return (tap_span){(size_t)first, (size_t)(end < axis->taps ? end : axis->taps),
                      (size_t)(origin + first * axis->dilation)};
}

/* Walks the taps of one output pixel that are not padding. */
typedef struct tap_cursor {
    tap_span y, x;
    size_t row, column, image;
    size_t tap;   /* among all the window's */
    size_t pixel; /* of the input, counted through the batch */
} tap_cursor;

static tap_cursor taps_of(const window *w, size_t pixel)
{
    size_t width = (size_t)w->x.out, height = (size_t)w->y.out;
    tap_cursor c = {span_at(&w->y, pixel / width % height), span_at(&w->x, pixel % width),
                    .image = pixel / width / height};
    c.row = c.x.first < c.x.end ? c.y.first : c.y.end;
    c.column = c.x.first;
    return c;
}

static inline bool next_tap(const window *w, tap_cursor *c)
{
    if (c->row >= c->y.end)
        return false;
    size_t y = c->y.source + (c->row - c->y.first) * (size_t)w->y.dilation;
    size_t x = c->x.source + (c->column - c->x.first) * (size_t)w->x.dilation;
    c->pixel = (c->image * (size_t)w->y.in + y) * (size_t)w->x.in + x;
    c->tap = c->row * (size_t)w->x.taps + c->column;
    if (++c->column == c->x.end) {
        c->column = c->x.first;
        c->row++;
    }
    return true;
}

static size_t output_pixels(const window *w)
{
    return w->batch * (size_t)(w->y.out * w->x.out);
}

static size_t tap_count(const window *w)
{
    return (size_t)(w->y.taps * w->x.taps);
}

static void plan_patches(tp_net_node *node, window *w, size_t row_floats)
{
    w->patch_rows = tp_min(tp_max(PATCH_FLOATS / row_floats, MIN_PATCH_ROWS), output_pixels(w));
    node->scratch = w->patch_rows * row_floats;
}

/* Weights are [out channels, height, width, in channels / groups]. */
static int prepare_conv(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    window *w;
    TP_TRY(plan_filter(arena, node, &node->in[0]->shape, CONV_DILATION_W_SLOT, &w, err));
    size_t depth = node->in[1]->shape.dims[3];
    w->out_channels = node->in[1]->shape.dims[0];
    w->groups = w->in_channels / depth;
    TP_TRY(check_channels(node, w->in_channels % depth == 0 && w->out_channels % w->groups == 0, node->in[2],
                          w->out_channels, err));
    plan_patches(node, w, tap_count(w) * depth);
    set_output(node, w);
    return 0;
}

static void gather_patches(const window *w, const float *in, size_t first, size_t rows, float *patches)
{
    size_t depth = w->in_channels / w->groups, length = tap_count(w) * depth;
    memset(patches, 0, rows * length * sizeof *patches);
    for (size_t row = 0; row < rows; row++)
        for (tap_cursor c = taps_of(w, first + row); next_tap(w, &c);)
            memcpy(patches + row * length + c.tap * depth, in + c.pixel * w->in_channels, depth * sizeof *in);
}

static void run_conv(tp_net_call *call)
{
    const window *w = call->node->state;
    size_t depth = w->in_channels / w->groups, filters = w->out_channels / w->groups;
    size_t length = tap_count(w) * depth, pixels = output_pixels(w);
    bool is_pointwise = tap_count(w) == 1 && w->y.stride == 1 && w->x.stride == 1;
    for (size_t first = 0; first < pixels; first += w->patch_rows) {
        size_t rows = tp_min(w->patch_rows, pixels - first);
        float *out = call->out[0] + first * w->out_channels;
        tp_net_fill_rows(out, rows, call->in[2], w->out_channels);
        for (size_t group = 0; group < w->groups; group++) {
            const float *in = call->in[0] + group * depth;
            tp_matrix patches = {call->scratch, length, false};
            if (is_pointwise)
                patches = (tp_matrix){in + first * w->in_channels, w->in_channels, false};
            else
                gather_patches(w, in, first, rows, call->scratch);
            tp_matrix weights = {call->in[1] + group * filters * length, length, true};
            tp_net_gemm(rows, filters, length, patches, weights, out + group * filters, w->out_channels);
        }
    }
}

/* Weights are [1, height, width, out channels]. */
static int prepare_depthwise(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    window *w;
    TP_TRY(plan_filter(arena, node, &node->in[0]->shape, DEPTHWISE_DILATION_W_SLOT, &w, err));
    w->out_channels = node->in[1]->shape.dims[3];
    set_output(node, w);
    return check_channels(node, node->in[1]->shape.dims[0] == 1 && w->out_channels % w->in_channels == 0,
                          node->in[2], w->out_channels, err);
}

static void add_products(float *restrict sums, const float *restrict x, const float *restrict weights,
                         size_t count)
{
    size_t at = 0;
    for (; at + TP_LANES <= count; at += TP_LANES)
#pragma GCC unroll 8
        for (size_t lane = 0; lane < TP_LANES; lane++)
            sums[at + lane] += x[at + lane] * weights[at + lane];
    for (; at < count; at++)
        sums[at] += x[at] * weights[at];
}

static void run_depthwise(tp_net_call *call)
{
    const window *w = call->node->state;
    size_t multiplier = w->out_channels / w->in_channels;
    for (size_t pixel = 0; pixel < output_pixels(w); pixel++) {
        float *out = call->out[0] + pixel * w->out_channels;
        tp_net_fill_rows(out, 1, call->in[2], w->out_channels);
        for (tap_cursor c = taps_of(w, pixel); next_tap(w, &c);) {
            const float *x = call->in[0] + c.pixel * w->in_channels;
            const float *weights = call->in[1] + c.tap * w->out_channels;
            if (multiplier == 1)
                add_products(out, x, weights, w->out_channels);
            else
                for (size_t channel = 0; channel < w->out_channels; channel++)
                    out[channel] += x[channel / multiplier] * weights[channel];
        }
    }
}

/* The window is that of the forward convolution, which goes from this one's output to its input. */
static int prepare_transpose_conv(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    window *w;
    size_t count;
    tp_shape *out = &node->out[0]->shape;
    const tp_shape *in = &node->in[2]->shape, *weights = &node->in[1]->shape;
    TP_TRY(tp_net_shape_argument(node, 0, out, err));
    TP_TRY(tp_net_count(out, &count, err));
    TP_TRY(plan_filter(arena, node, out, 0, &w, err));
    TP_NET_REQUIRE(in->rank == 4 && in->dims[0] == w->batch && node->in[2]->count, "its input cannot be %s",
                   tp_shape_text(in).text);
    w->y.out = (int64_t)in->dims[1];
    w->x.out = (int64_t)in->dims[2];
    w->out_channels = in->dims[3];
    plan_patches(node, w, tap_count(w) * w->in_channels);
    return check_channels(node, weights->dims[0] == w->in_channels && weights->dims[3] == w->out_channels,
                          node->in[3], w->in_channels, err);
}

static void run_transpose_conv(tp_net_call *call)
{
    const window *w = call->node->state;
    size_t channels = w->in_channels, depth = w->out_channels, taps = tap_count(w), pixels = output_pixels(w);
    tp_net_fill_rows(call->out[0], call->node->out[0]->count / channels, call->in[3], channels);
    for (size_t first = 0; first < pixels; first += w->patch_rows) {
        size_t rows = tp_min(w->patch_rows, pixels - first);
        tp_net_fill_rows(call->scratch, rows, NULL, channels * taps);
        tp_net_gemm(rows, channels * taps, depth, (tp_matrix){call->in[2] + first * depth, depth, false},
                    (tp_matrix){call->in[1], depth, true}, call->scratch, channels * taps);
        for (size_t row = 0; row < rows; row++)
            for (tap_cursor c = taps_of(w, first + row); next_tap(w, &c);)
                for (size_t channel = 0; channel < channels; channel++)
                    call->out[0][c.pixel * channels + channel] +=
                        call->scratch[(row * channels + channel) * taps + c.tap];
    }
}

static int prepare_pool(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    window *w;
    int64_t taps[2] = {tp_net_option(node, POOL_FILTER_W_SLOT + 1, 0),
                       tp_net_option(node, POOL_FILTER_W_SLOT, 0)};
    TP_TRY(plan_window(arena, node, &node->in[0]->shape, taps, 0, &w, err));
    set_output(node, w);
    return 0;
}

/* Padding counts for nothing, also in the divisor. */
static void run_pool(tp_net_call *call)
{
    const window *w = call->node->state;
    bool is_max = call->node->op->code == TP_OP_MAX_POOL_2D;
    size_t channels = w->in_channels;
    for (size_t pixel = 0; pixel < output_pixels(w); pixel++) {
        float *out = call->out[0] + pixel * channels, taps = 0;
        for (size_t i = 0; i < channels; i++)
            out[i] = is_max ? -INFINITY : 0;
        for (tap_cursor c = taps_of(w, pixel); next_tap(w, &c);) {
            const float *x = call->in[0] + c.pixel * channels;
            for (size_t i = 0; i < channels; i++)
                out[i] = !is_max ? out[i] + x[i] : x[i] > out[i] ? x[i] : out[i];
            taps++;
        }
        for (size_t i = 0; !is_max && i < channels; i++)
            out[i] /= taps;
    }
}

const tp_net_kernel tp_net_window_kernels[] = {
    {TP_OP_CONV_2D, 2, prepare_conv, .run = run_conv},
    {TP_OP_DEPTHWISE_CONV_2D, 2, prepare_depthwise, .run = run_depthwise},
    {TP_OP_TRANSPOSE_CONV, 3, prepare_transpose_conv, .run = run_transpose_conv},
    {TP_OP_AVERAGE_POOL_2D, 1, prepare_pool, .run = run_pool},
    {TP_OP_MAX_POOL_2D, 1, prepare_pool, .run = run_pool},
    {0},
};
