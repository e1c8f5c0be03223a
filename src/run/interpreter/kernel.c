#include "run/interpreter/kernel.h"

#include <inttypes.h>
#include <math.h>

#include "kernel/kernels.h"

int64_t tp_net_integer(float value)
{
    if (isnan(value))
        return 0;
    return value >= 0x1p31F ? INT32_MAX : value <= -0x1p31F ? INT32_MIN : (int64_t)value;
}

int tp_net_require_constant(const tp_net_node *node, size_t index, size_t count, tp_error *err)
{
    const tp_net_value *value = node->in[index];
    if (!value->constant)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "its input '%s' depends on the samples, but must be constant",
                       value->tensor->name);
    TP_NET_REQUIRE(value->count == count, "its input '%s' has %zu values instead of %zu", value->tensor->name,
                   value->count, count);
    return 0;
}

int tp_net_shape_argument(const tp_net_node *node, size_t index, tp_shape *shape, tp_error *err)
{
    TP_TRY(tp_net_require_constant(node, index, node->in[index]->count, err));
    *shape = (tp_shape){0};
    for (size_t i = 0; i < node->in[index]->count; i++) {
        TP_NET_REQUIRE(tp_net_argument(node, index, i) >= 0, "it is given a negative size");
        TP_TRY(tp_shape_push(shape, (uint64_t)tp_net_argument(node, index, i), err));
    }
    return 0;
}

int tp_net_axis(int64_t axis, unsigned rank, unsigned *result, tp_error *err)
{
    TP_NET_REQUIRE(axis >= -(int64_t)rank && axis < rank, "there is no axis %" PRId64 " at rank %u", axis,
                   rank);
    *result = (unsigned)(axis < 0 ? axis + rank : axis);
    return 0;
}

int tp_net_count(const tp_shape *shape, size_t *count, tp_error *err)
{
    uint64_t bound = 1;
    for (unsigned i = 0; i < shape->rank; i++)
        if (!tp_multiply(bound, tp_max(shape->dims[i], 1), &bound) || bound > TP_NET_MAX_VALUES)
            return tp_fail(err, TP_ERR_UNSUPPORTED,
                           "the shape %s is too large to run: the limit is 2^28 values",
                           tp_shape_text(shape).text);
    *count = tp_shape_product(shape, 0, shape->rank);
    return 0;
}

void *tp_net_new_state(tp_arena *arena, tp_net_node *node, size_t size)
{
    void *state = tp_arena_alloc(arena, 1, size);
    node->state = state;
    return state;
}

int tp_net_prepare_like_input(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    (void)arena, (void)err;
    node->out[0]->shape = node->in[0]->shape;
    return 0;
}

void tp_net_run_copy(tp_net_call *call)
{
    memcpy(call->out[0], call->in[0], call->node->out[0]->count * sizeof(float));
}

int tp_net_broadcast(tp_shape *shape, const tp_shape *other, tp_error *err)
{
    tp_shape result = {.rank = (unsigned)tp_max(shape->rank, other->rank)};
    for (unsigned back = 0; back < result.rank; back++) {
        uint64_t a = tp_shape_from_end(shape, back), b = tp_shape_from_end(other, back);
        TP_NET_REQUIRE(a == b || a == 1 || b == 1, "the shapes %s and %s do not broadcast",
                       tp_shape_text(shape).text, tp_shape_text(other).text);
        result.dims[result.rank - 1 - back] = a == 1 ? b : a;
    }
    *shape = result;
    return 0;
}

size_t tp_net_broadcast_index(const tp_shape *whole, const tp_shape *part, size_t flat)
{
    size_t index = 0, stride = 1;
    for (unsigned back = 0; back < part->rank && flat; back++) {
        size_t dim = tp_shape_from_end(whole, back), own = tp_shape_from_end(part, back);
        index += own == 1 ? 0 : flat % dim * stride;
        flat /= dim;
        stride *= own;
    }
    return index;
}

size_t tp_net_broadcast_run(const tp_shape *whole, const tp_shape *part, size_t *step)
{
    size_t run = 1;
    *step = 0;
    for (unsigned back = 0; back < whole->rank; back++) {
        size_t dim = tp_shape_from_end(whole, back), moves = tp_shape_from_end(part, back) != 1;
        if (run > 1 && dim > 1 && moves != *step)
            break;
        if (dim > 1)
            *step = moves;
        run *= dim;
    }
    return run;
}

void tp_net_fill_rows(float *dst, size_t rows, const float *row, size_t length)
{
    if (!row)
        memset(dst, 0, rows * length * sizeof *dst);
    for (size_t i = 0; row && i < rows; i++)
        memcpy(dst + i * length, row, length * sizeof *dst);
}

void tp_net_gemm(size_t m, size_t n, size_t k, tp_matrix a, tp_matrix b, float *c, size_t c_stride)
{
    tp_product product = {.rows = m, .columns = n, .depth = k, .a = a, .b = b, .c_stride = c_stride};
    product.c = c;
    tp_kernels_get()->multiply(&product);
}
