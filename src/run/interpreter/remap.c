/* Operators that only move values along the axes. Each fills the tables of a tp_net_remap. */
#include "run/interpreter/kernel.h"

int tp_net_remap_new(tp_arena *arena, tp_net_node *node, const tp_shape *walked, tp_net_remap **result,
                     tp_error *err)
{
    size_t count;
    TP_TRY(tp_net_count(walked, &count, err));
    tp_net_remap *remap = *result = tp_net_new_state(arena, node, sizeof *remap);
    if (!remap)
        return tp_fail_memory(err);
    remap->walked = walked->rank ? *walked : (tp_shape){1, {1}};
    for (unsigned axis = 0; axis < remap->walked.rank; axis++) {
        remap->offsets[axis] = TP_NEW_ARRAY(arena, int64_t, remap->walked.dims[axis]);
        if (!remap->offsets[axis])
            return tp_fail_memory(err);
    }
    return 0;
}

void tp_net_remap_linear(tp_net_remap *remap, unsigned axis, int64_t first, int64_t step)
{
    for (size_t i = 0; i < remap->walked.dims[axis]; i++)
        remap->offsets[axis][i] = first + (int64_t)i * step;
}

void tp_net_run_remap(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    const tp_net_remap *remap = node->state;
    const tp_shape *shape = &remap->walked;
    const int64_t *last = remap->offsets[shape->rank - 1];
    const float *in = call->in[0];
    float *out = call->out[0], padding = node->op->code == TP_OP_PADV2 ? call->in[2][0] : 0;
    size_t length = shape->dims[shape->rank - 1], count = tp_shape_product(shape, 0, shape->rank);
    size_t index[TP_MAX_RANK] = {0};
    if (remap->walks_input)
        tp_net_fill_rows(out, 1, NULL, node->out[0]->count);
    for (size_t at = 0; at < count; at += length) {
        int64_t base = 0;
        for (unsigned axis = 0; axis + 1 < shape->rank; axis++)
            base += remap->offsets[axis][index[axis]];
        for (size_t i = 0; i < length; i++) {
            int64_t offset = base + last[i];
            if (!remap->walks_input)
                out[at + i] = offset < 0 ? padding : in[offset];
            else if (offset >= 0)
                out[offset] = in[at + i];
        }
        for (unsigned axis = shape->rank - 1; axis-- > 0 && ++index[axis] == shape->dims[axis];)
            index[axis] = 0;
    }
}

static int64_t input_stride(const tp_net_node *node, unsigned axis)
{
    return (int64_t)tp_shape_stride(&node->in[0]->shape, axis);
}

static int prepare_transpose(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    const tp_shape *in = &node->in[0]->shape;
    tp_shape *out = &node->out[0]->shape;
    unsigned order[TP_MAX_RANK], seen = 0;
    TP_TRY(tp_net_require_constant(node, 1, in->rank, err));
    for (; out->rank < in->rank; out->rank++) {
        TP_TRY(tp_net_axis(tp_net_argument(node, 1, out->rank), in->rank, &order[out->rank], err));
        TP_NET_REQUIRE(!(seen >> order[out->rank] & 1), "its permutation repeats an axis");
        seen |= 1U << order[out->rank];
        out->dims[out->rank] = in->dims[order[out->rank]];
    }
    tp_net_remap *remap;
    TP_TRY(tp_net_remap_new(arena, node, out, &remap, err));
    for (unsigned axis = 0; axis < out->rank; axis++)
        tp_net_remap_linear(remap, axis, 0, input_stride(node, order[axis]));
    return 0;
}

/* For each axis of the input: how many values are taken, from where, and how far apart. */
typedef struct slicing {
    tp_shape counts;
    int64_t first[TP_MAX_RANK], step[TP_MAX_RANK];
} slicing;

static void take(slicing *s, int64_t first, int64_t step, int64_t count)
{
    s->first[s->counts.rank] = first;
    s->step[s->counts.rank] = step;
    s->counts.dims[s->counts.rank++] = (uint64_t)count;
}

static int remap_slicing(tp_arena *arena, tp_net_node *node, const slicing *s, tp_error *err)
{
    tp_net_remap *remap;
    TP_TRY(tp_net_remap_new(arena, node, &s->counts, &remap, err));
    for (unsigned axis = 0; axis < s->counts.rank; axis++)
        tp_net_remap_linear(remap, axis, s->first[axis] * input_stride(node, axis),
                            s->step[axis] * input_stride(node, axis));
    return 0;
}

static int prepare_slice(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    const tp_shape *in = &node->in[0]->shape;
    slicing s = {0};
    TP_TRY(tp_net_require_constant(node, 1, in->rank, err));
    TP_TRY(tp_net_require_constant(node, 2, in->rank, err));
    for (unsigned axis = 0; axis < in->rank; axis++) {
        int64_t first = tp_net_argument(node, 1, axis), size = tp_net_argument(node, 2, axis);
        int64_t room = (int64_t)in->dims[axis] - first;
        TP_NET_REQUIRE(first >= 0 && room >= 0 && size >= -1 && size <= room, "it reaches outside its input");
        take(&s, first, 1, size < 0 ? room : size);
    }
    node->out[0]->shape = s.counts;
    return remap_slicing(arena, node, &s, err);
}

enum {
    BEGIN_MASK,
    END_MASK,
    ELLIPSIS_MASK,
    NEW_AXIS_MASK,
    SHRINK_MASK,
    END_IS_OFFSET,
};

static bool is_masked(const tp_net_node *node, unsigned mask, size_t entry)
{
    return (uint64_t)tp_net_option(node, mask, 0) >> entry & 1;
}

/* A bound of a Python slice. */
static int64_t slice_bound(int64_t index, int64_t size, int64_t step)
{
    int64_t low = step > 0 ? 0 : -1, high = size + low;
    index += index < 0 ? size : 0;
    return index < low ? low : index > high ? high : index;
}

static int slice_one_axis(tp_net_node *node, size_t entry, slicing *s, tp_error *err)
{
    TP_NET_REQUIRE(s->counts.rank < node->in[0]->shape.rank, "it slices more axes than its input has");
    int64_t size = (int64_t)node->in[0]->shape.dims[s->counts.rank], step = tp_net_argument(node, 3, entry);
    int64_t begin = tp_net_argument(node, 1, entry), end = tp_net_argument(node, 2, entry);
    TP_NET_REQUIRE(step != 0, "a stride is 0");
    if (is_masked(node, BEGIN_MASK, entry))
        begin = step > 0 ? 0 : size - 1;
    if (is_masked(node, SHRINK_MASK, entry)) {
        TP_NET_REQUIRE(begin >= -size && begin < size, "it reaches outside its input");
        take(s, begin < 0 ? begin + size : begin, 1, 1);
        return 0;
    }
    begin = slice_bound(begin, size, step);
    end = slice_bound(tp_net_option(node, END_IS_OFFSET, 0) ? begin + end : end, size, step);
    if (is_masked(node, END_MASK, entry))
        end = step > 0 ? size : -1;
    int64_t count = (end - begin + step + (step > 0 ? -1 : 1)) / step;
    take(s, begin, step, count > 0 ? count : 0);
    return tp_shape_push(&node->out[0]->shape, s->counts.dims[s->counts.rank - 1], err);
}

/* Takes axes whole until `left` remain. */
static int take_whole_axes(tp_net_node *node, size_t left, slicing *s, tp_error *err)
{
    const tp_shape *in = &node->in[0]->shape;
    while (s->counts.rank + left < in->rank) {
        TP_TRY(tp_shape_push(&node->out[0]->shape, in->dims[s->counts.rank], err));
        take(s, 0, 1, (int64_t)in->dims[s->counts.rank]);
    }
    return 0;
}

static int prepare_strided_slice(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    size_t entries = node->in[1]->count;
    slicing s = {0};
    TP_NET_REQUIRE(entries <= TP_MAX_RANK, "it slices too many axes");
    for (size_t i = 1; i <= 3; i++)
        TP_TRY(tp_net_require_constant(node, i, entries, err));
    for (size_t entry = 0; entry < entries; entry++) {
        size_t later = 0;
        for (size_t i = entry + 1; i < entries; i++)
            later += !is_masked(node, NEW_AXIS_MASK, i);
        if (is_masked(node, ELLIPSIS_MASK, entry))
            TP_TRY(take_whole_axes(node, later, &s, err));
        else if (is_masked(node, NEW_AXIS_MASK, entry))
            TP_TRY(tp_shape_push(&node->out[0]->shape, 1, err));
        else
            TP_TRY(slice_one_axis(node, entry, &s, err));
    }
    TP_TRY(take_whole_axes(node, 0, &s, err));
    return remap_slicing(arena, node, &s, err);
}

static int prepare_reverse(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    slicing s = {0};
    TP_TRY(take_whole_axes(node, 0, &s, err));
    TP_TRY(tp_net_require_constant(node, 1, node->in[1]->count, err));
    for (size_t i = 0; i < node->in[1]->count; i++) {
        unsigned axis;
        TP_TRY(tp_net_axis(tp_net_argument(node, 1, i), s.counts.rank, &axis, err));
        s.first[axis] = (int64_t)s.counts.dims[axis] - 1;
        s.step[axis] = -1;
    }
    return remap_slicing(arena, node, &s, err);
}

static int prepare_pad(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    const tp_shape *in = &node->in[0]->shape;
    tp_shape *out = &node->out[0]->shape;
    bool mirrors = node->op->code == TP_OP_MIRROR_PAD;
    int64_t repeats_edge = mirrors && tp_net_option(node, 0, 0);
    TP_TRY(tp_net_require_constant(node, 1, (size_t)2 * in->rank, err));
    TP_NET_REQUIRE(node->op->code != TP_OP_PADV2 || node->in[2]->count == 1, "it needs one padding value");
    *out = *in;
    for (unsigned i = 0; i < 2 * in->rank; i++) {
        int64_t amount = tp_net_argument(node, 1, i);
        TP_NET_REQUIRE(amount >= 0 && (!mirrors || amount < (int64_t)in->dims[i / 2] + repeats_edge),
                       "an amount of padding is out of range");
        out->dims[i / 2] += (uint64_t)amount;
    }
    tp_net_remap *remap;
    TP_TRY(tp_net_remap_new(arena, node, out, &remap, err));
    for (unsigned axis = 0; axis < in->rank; axis++) {
        int64_t size = (int64_t)in->dims[axis], before = tp_net_argument(node, 1, (size_t)2 * axis);
        for (int64_t i = 0; i < (int64_t)out->dims[axis]; i++) {
            int64_t at = i - before;
            if (mirrors)
                at = at < 0 ? -at - repeats_edge : at >= size ? 2 * size - 2 - at + repeats_edge : at;
            remap->offsets[axis][i] = at < 0 || at >= size ? TP_NET_OUTSIDE : at * input_stride(node, axis);
        }
    }
    return 0;
}

/* TILE is given the multiples, and BROADCAST_TO the result. */
static int prepare_repeat(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    const tp_shape *in = &node->in[0]->shape;
    tp_shape *out = &node->out[0]->shape;
    TP_TRY(tp_net_shape_argument(node, 1, out, err));
    if (node->op->code == TP_OP_TILE) {
        TP_TRY(tp_net_require_constant(node, 1, in->rank, err));
        for (unsigned axis = 0; axis < in->rank; axis++)
            out->dims[axis] *= in->dims[axis];
    } else {
        TP_TRY(tp_net_broadcast(out, in, err));
    }
    tp_net_remap *remap;
    TP_TRY(tp_net_remap_new(arena, node, out, &remap, err));
    for (unsigned axis = 0, added = out->rank - in->rank; axis < in->rank; axis++)
        for (size_t i = 0; i < out->dims[added + axis]; i++)
            remap->offsets[added + axis][i] = (int64_t)(i % in->dims[axis]) * input_stride(node, axis);
    return 0;
}

const tp_net_kernel tp_net_remap_kernels[] = {
    {TP_OP_TRANSPOSE, 2, prepare_transpose, .run = tp_net_run_remap},
    {TP_OP_SLICE, 3, prepare_slice, .run = tp_net_run_remap},
    {TP_OP_STRIDED_SLICE, 4, prepare_strided_slice, .run = tp_net_run_remap},
    {TP_OP_REVERSE_V2, 2, prepare_reverse, .run = tp_net_run_remap},
    {TP_OP_PAD, 2, prepare_pad, .run = tp_net_run_remap},
    {TP_OP_PADV2, 3, prepare_pad, .run = tp_net_run_remap},
    {TP_OP_MIRROR_PAD, 2, prepare_pad, .run = tp_net_run_remap},
    {TP_OP_TILE, 2, prepare_repeat, .run = tp_net_run_remap},
    {TP_OP_BROADCAST_TO, 2, prepare_repeat, .run = tp_net_run_remap},
    {0},
};
