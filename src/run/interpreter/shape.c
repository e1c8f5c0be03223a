/* Reshaping, joining, splitting and indexing, and the operators with which converters compute shapes. */
#include "run/interpreter/kernel.h"

#include <math.h>

static int insert_axis(tp_shape *shape, unsigned axis, uint64_t size, tp_error *err)
{
    TP_TRY(tp_shape_push(shape, 0, err));
    memmove(shape->dims + axis + 1, shape->dims + axis, (shape->rank - 1 - axis) * sizeof *shape->dims);
    shape->dims[axis] = size;
    return 0;
}

static int append_axes(tp_shape *shape, const tp_shape *from, unsigned first, unsigned end, tp_error *err)
{
    for (unsigned axis = first; axis < end; axis++)
        TP_TRY(tp_shape_push(shape, from->dims[axis], err));
    return 0;
}

/* The shape is the second input, else an option, else the output's own. */
static int prepare_reshape(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    (void)arena;
    tp_fb_field option = tp_fb_get(node->op->options, 0, TP_FB_VECTOR32);
    bool has_input = node->in[1] && (node->in[1]->shape.rank == 1 || !option.data);
    tp_shape *out = &node->out[0]->shape;
    if (has_input)
        TP_TRY(tp_net_require_constant(node, 1, node->in[1]->count, err));
    else if (!option.data)
        *out = node->out[0]->tensor->shape;
    uint64_t *open = NULL;
    for (size_t i = 0; i < (has_input ? node->in[1]->count : option.count); i++) {
        int64_t dim = has_input ? tp_net_argument(node, 1, i) : ((const int32_t *)option.data)[i];
        TP_NET_REQUIRE(dim >= 0 || (dim == -1 && !open), "its new shape is impossible");
        TP_TRY(tp_shape_push(out, dim < 0 ? 1 : (uint64_t)dim, err));
        open = dim < 0 ? &out->dims[i] : open;
    }
    size_t count;
    TP_TRY(tp_net_count(out, &count, err));
    if (open && count) {
        *open = node->in[0]->count / count;
        count *= *open;
    }
    TP_NET_REQUIRE(count == node->in[0]->count, "%s cannot become %s",
                   tp_shape_text(&node->in[0]->shape).text, tp_shape_text(out).text);
    return 0;
}

static int prepare_squeeze(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    (void)arena;
    const tp_shape *in = &node->in[0]->shape;
    tp_fb_field axes = tp_fb_get(node->op->options, 0, TP_FB_VECTOR32);
    unsigned chosen = axes.count ? 0 : ~0U, axis;
    for (size_t i = 0; i < axes.count; i++) {
        TP_TRY(tp_net_axis(((const int32_t *)axes.data)[i], in->rank, &axis, err));
        chosen |= 1U << axis;
    }
    for (axis = 0; axis < in->rank; axis++)
        if (in->dims[axis] != 1 || !(chosen >> axis & 1))
            TP_TRY(tp_shape_push(&node->out[0]->shape, in->dims[axis], err));
    return 0;
}

static int prepare_expand_dims(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    unsigned axis;
    TP_TRY(tp_net_require_constant(node, 1, 1, err));
    TP_TRY(tp_net_axis(tp_net_argument(node, 1, 0), node->in[0]->shape.rank + 1, &axis, err));
    TP_TRY(tp_net_prepare_like_input(arena, node, err));
    return insert_axis(&node->out[0]->shape, axis, 1, err);
}

/* For joins, splits and ONE_HOT the state is the number of values of the axes before the one they work on. */
static int keep_outer_count(tp_arena *arena, tp_net_node *node, const tp_shape *shape, unsigned axis,
                            tp_error *err)
{
    size_t *outer = tp_net_new_state(arena, node, sizeof *outer);
    if (!outer)
        return tp_fail_memory(err);
    *outer = tp_shape_product(shape, 0, axis);
    return 0;
}

static int prepare_join(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    bool packs = node->op->code == TP_OP_PACK;
    const tp_shape *first = &node->in[0]->shape;
    tp_shape *out = &node->out[0]->shape;
    unsigned axis;
    uint64_t total = 0;
    TP_TRY(tp_net_axis(tp_net_option(node, packs ? 1 : 0, 0), first->rank + packs, &axis, err));
    for (size_t i = 0; i < node->in_count; i++) {
        TP_NET_REQUIRE(node->in[i], "its input %zu is missing", i);
        *out = node->in[i]->shape;
        total += packs ? 1 : out->dims[axis];
        if (!packs)
            out->dims[axis] = first->dims[axis];
        TP_NET_REQUIRE(tp_shape_equal(out, first), "%s and %s cannot be joined", tp_shape_text(first).text,
                       tp_shape_text(&node->in[i]->shape).text);
    }
    if (packs)
        TP_TRY(insert_axis(out, axis, total, err));
    out->dims[axis] = total;
    return keep_outer_count(arena, node, first, axis, err);
}

static void run_join(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    size_t outer = *(const size_t *)node->state;
    float *out = call->out[0];
    for (size_t row = 0; row < outer; row++)
        for (size_t i = 0; i < node->in_count; i++) {
            size_t length = node->in[i]->count / outer;
            memcpy(out, call->in[i] + row * length, length * sizeof *out);
            out += length;
        }
}

/* SPLIT has its axis first, and SPLIT_V last, after the sizes. One size may be -1, for the rest. */
static int prepare_split(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    bool is_even = node->op->code == TP_OP_SPLIT;
    const tp_shape *in = &node->in[is_even]->shape;
    unsigned axis;
    TP_TRY(tp_net_require_constant(node, is_even ? 0 : 2, 1, err));
    TP_TRY(tp_net_axis(tp_net_argument(node, is_even ? 0 : 2, 0), in->rank, &axis, err));
    if (!is_even)
        TP_TRY(tp_net_require_constant(node, 1, node->out_count, err));
    uint64_t left = in->dims[axis], *open = NULL;
    for (size_t i = 0; i < node->out_count; i++) {
        int64_t size = is_even ? (int64_t)(in->dims[axis] / node->out_count) : tp_net_argument(node, 1, i);
        TP_NET_REQUIRE(size < 0 ? !open : (uint64_t)size <= left, "its parts are larger than its input");
        node->out[i]->shape = *in;
        node->out[i]->shape.dims[axis] = (uint64_t)size;
        open = size < 0 ? &node->out[i]->shape.dims[axis] : open;
        left -= size < 0 ? 0 : (uint64_t)size;
    }
    TP_NET_REQUIRE(open || left == 0, "its parts do not add up to its input");
    if (open)
        *open = left;
    return keep_outer_count(arena, node, in, axis, err);
}

static int prepare_unpack(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    const tp_shape *in = &node->in[0]->shape;
    tp_shape part = {0};
    unsigned axis;
    TP_TRY(tp_net_axis(tp_net_option(node, 1, 0), in->rank, &axis, err));
    TP_NET_REQUIRE(in->dims[axis] == node->out_count, "it needs an output for each index of its axis");
    TP_TRY(append_axes(&part, in, 0, axis, err));
    TP_TRY(append_axes(&part, in, axis + 1, in->rank, err));
    for (size_t i = 0; i < node->out_count; i++)
        node->out[i]->shape = part;
    return keep_outer_count(arena, node, in, axis, err);
}

static void run_split(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    size_t outer = *(const size_t *)node->state;
    const float *in = call->in[node->op->code == TP_OP_SPLIT ? 1 : 0]; /* its axis comes first */
    for (size_t row = 0; row < outer; row++)
        for (size_t i = 0; i < node->out_count; i++) {
            size_t length = node->out[i]->count / outer;
            memcpy(call->out[i] + row * length, in, length * sizeof *in);
            in += length;
        }
}

/* The table is [batches, outer, choices, inner], and the indexes are [batches, picks]. */
typedef struct gathering {
    size_t table; /* which input; the other holds the indexes */
    size_t batches, outer, choices, inner, picks;
} gathering;

static int prepare_gather(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    gathering *g = tp_net_new_state(arena, node, sizeof *g);
    if (!g)
        return tp_fail_memory(err);
    bool is_lookup = node->op->code == TP_OP_EMBEDDING_LOOKUP;
    const tp_shape *table = &node->in[is_lookup]->shape, *indexes = &node->in[!is_lookup]->shape;
    unsigned axis;
    TP_TRY(tp_net_axis(is_lookup ? 0 : tp_net_option(node, 0, 0), table->rank, &axis, err));
    int64_t given = is_lookup ? 0 : tp_net_option(node, 1, 0);
    unsigned shared = (unsigned)(given < 0 ? given + indexes->rank : given);
    TP_NET_REQUIRE(shared <= axis && shared <= indexes->rank &&
                       memcmp(table->dims, indexes->dims, shared * sizeof *table->dims) == 0,
                   "its batch dimensions do not match");
    *g = (gathering){is_lookup,
                     tp_shape_product(table, 0, shared),
                     tp_shape_product(table, shared, axis),
                     table->dims[axis],
                     tp_shape_product(table, axis + 1, table->rank),
                     tp_shape_product(indexes, shared, indexes->rank)};
    TP_TRY(append_axes(&node->out[0]->shape, table, 0, axis, err));
    TP_TRY(append_axes(&node->out[0]->shape, indexes, shared, indexes->rank, err));
    return append_axes(&node->out[0]->shape, table, axis + 1, table->rank, err);
}

static void run_gather(tp_net_call *call)
{
    const gathering *g = call->node->state;
    float *out = call->out[0];
    for (size_t row = 0; row < g->batches * g->outer; row++)
        for (size_t pick = 0; pick < g->picks; pick++, out += g->inner) {
            uint64_t index = (uint64_t)tp_net_integer(call->in[!g->table][row / g->outer * g->picks + pick]);
            if (index >= g->choices) {
                call->problem = "an index is out of range";
                return;
            }
            memcpy(out, call->in[g->table] + (row * g->choices + index) * g->inner, g->inner * sizeof *out);
        }
}

static int prepare_one_hot(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    unsigned axis;
    tp_shape depth;
    TP_TRY(tp_net_require_constant(node, 1, 1, err));
    TP_TRY(tp_net_shape_argument(node, 1, &depth, err));
    TP_NET_REQUIRE(node->in[2]->count == 1 && node->in[3]->count == 1,
                   "its on and off values are not scalars");
    TP_TRY(tp_net_axis(tp_net_option(node, 0, 0), node->in[0]->shape.rank + 1, &axis, err));
    TP_TRY(tp_net_prepare_like_input(arena, node, err));
    TP_TRY(insert_axis(&node->out[0]->shape, axis, depth.dims[0], err));
    return keep_outer_count(arena, node, &node->in[0]->shape, axis, err);
}

static void run_one_hot(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    size_t inner = node->in[0]->count / *(const size_t *)node->state;
    size_t depth = node->out[0]->count / node->in[0]->count;
    for (size_t i = 0; i < node->out[0]->count; i++) {
        float index = call->in[0][i / inner / depth * inner + i % inner];
        call->out[0][i] = call->in[tp_net_integer(index) == (int64_t)(i / inner % depth) ? 2 : 3][0];
    }
}

static int prepare_shape(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    (void)arena;
    return tp_shape_push(&node->out[0]->shape, node->in[0]->shape.rank, err);
}

static void run_shape(tp_net_call *call)
{
    for (size_t i = 0; i < call->node->out[0]->count; i++)
        call->out[0][i] = (float)call->node->in[0]->shape.dims[i];
}

static int prepare_fill(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    (void)arena;
    TP_NET_REQUIRE(node->in[1]->count == 1, "it needs one value");
    return tp_net_shape_argument(node, 0, &node->out[0]->shape, err);
}

static void run_fill(tp_net_call *call)
{
    tp_net_fill_rows(call->out[0], call->node->out[0]->count, call->in[1], 1);
}

static int prepare_range(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    (void)arena;
    for (size_t i = 0; i < 3; i++)
        TP_TRY(tp_net_require_constant(node, i, 1, err));
    float count = ceilf((node->in[1]->constant[0] - node->in[0]->constant[0]) / node->in[2]->constant[0]);
    TP_NET_REQUIRE(count >= 0 && isfinite(count), "its step does not lead to its limit");
    return tp_shape_push(&node->out[0]->shape, (uint64_t)tp_net_integer(count), err);
}

static void run_range(tp_net_call *call)
{
    for (size_t i = 0; i < call->node->out[0]->count; i++)
        call->out[0][i] = call->in[0][0] + (float)i * call->in[2][0];
}

const tp_net_kernel tp_net_shape_kernels[] = {
    {TP_OP_RESHAPE, 1, prepare_reshape, .run = tp_net_run_copy},
    {TP_OP_SQUEEZE, 1, prepare_squeeze, .run = tp_net_run_copy},
    {TP_OP_EXPAND_DIMS, 2, prepare_expand_dims, .run = tp_net_run_copy},
    {TP_OP_CONCATENATION, 1, prepare_join, .run = run_join},
    {TP_OP_PACK, 1, prepare_join, .run = run_join},
    {TP_OP_SPLIT, 2, prepare_split, .run = run_split},
    {TP_OP_SPLIT_V, 3, prepare_split, .run = run_split},
    {TP_OP_UNPACK, 1, prepare_unpack, .run = run_split},
    {TP_OP_GATHER, 2, prepare_gather, .run = run_gather},
    {TP_OP_EMBEDDING_LOOKUP, 2, prepare_gather, .run = run_gather},
    {TP_OP_ONE_HOT, 4, prepare_one_hot, .run = run_one_hot},
    {TP_OP_SHAPE, 1, prepare_shape, .run = run_shape},
    {TP_OP_FILL, 2, prepare_fill, .run = run_fill},
    {TP_OP_RANGE, 3, prepare_range, .run = run_range},
    {0},
};
