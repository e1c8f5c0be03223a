/* Matrix products. */
#include "run/interpreter/kernel.h"

enum {
    WEIGHTS_FORMAT_SLOT = 1,
    KEEP_DIMS_SLOT = 2,
};

/* Weights are [units, depth], and the input is read as rows of `depth` values. */
static int prepare_fully_connected(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    (void)arena;
    const tp_shape *in = &node->in[0]->shape, *weights = &node->in[1]->shape;
    if (tp_net_option(node, WEIGHTS_FORMAT_SLOT, 0) != 0)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "shuffled weights are not supported");
    bool keeps_dims = tp_net_option(node, KEEP_DIMS_SLOT, 0);
    TP_NET_REQUIRE(weights->rank == 2 && node->in[1]->count && node->in[0]->count % weights->dims[1] == 0 &&
                       (!keeps_dims || (in->rank && in->dims[in->rank - 1] == weights->dims[1])),
                   "its weights %s do not fit its input %s", tp_shape_text(weights).text,
                   tp_shape_text(in).text);
    TP_NET_REQUIRE(!node->in[2] || node->in[2]->count == weights->dims[0],
                   "its bias does not fit its weights");
    tp_shape *out = &node->out[0]->shape;
    *out = keeps_dims ? *in : (tp_shape){2, {node->in[0]->count / weights->dims[1]}};
    out->dims[out->rank - 1] = weights->dims[0];
    return 0;
}

static void run_fully_connected(tp_net_call *call)
{
    const tp_net_node *node = call->node;
    size_t units = node->in[1]->shape.dims[0], depth = node->in[1]->shape.dims[1];
    size_t rows = node->in[0]->count / depth;
    tp_net_fill_rows(call->out[0], rows, call->in[2], units);
    tp_net_gemm(rows, units, depth, (tp_matrix){call->in[0], depth, false},
                (tp_matrix){call->in[1], depth, true}, call->out[0], units);
}

typedef struct operand {
    tp_shape batch;
    size_t rows, columns; /* after any transposing */
    bool transposed;
} operand;

typedef struct product {
    operand sides[2];
    tp_shape batch;
} product;

static int prepare_batch_matmul(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    product *p = tp_net_new_state(arena, node, sizeof *p);
    if (!p)
        return tp_fail_memory(err);
    for (unsigned i = 0; i < 2; i++) {
        operand *side = &p->sides[i];
        side->batch = node->in[i]->shape;
        TP_NET_REQUIRE(side->batch.rank >= 2, "its input %s is no matrix", tp_shape_text(&side->batch).text);
        side->batch.rank -= 2;
        side->transposed = tp_net_option(node, i, 0);
        side->rows = side->batch.dims[side->batch.rank + side->transposed];
        side->columns = side->batch.dims[side->batch.rank + !side->transposed];
        TP_TRY(tp_net_broadcast(&p->batch, &side->batch, err));
    }
    TP_NET_REQUIRE(p->sides[0].columns == p->sides[1].rows, "%s and %s cannot be multiplied",
                   tp_shape_text(&node->in[0]->shape).text, tp_shape_text(&node->in[1]->shape).text);
    node->out[0]->shape = p->batch;
    TP_TRY(tp_shape_push(&node->out[0]->shape, p->sides[0].rows, err));
    return tp_shape_push(&node->out[0]->shape, p->sides[1].columns, err);
}

static tp_matrix matrix_at(const product *p, const operand *side, const float *data, size_t index)
{
    size_t own = tp_net_broadcast_index(&p->batch, &side->batch, index);
    return (tp_matrix){data + own * side->rows * side->columns, side->transposed ? side->rows : side->columns,
                       side->transposed};
}

static void run_batch_matmul(tp_net_call *call)
{
    const product *p = call->node->state;
    size_t rows = p->sides[0].rows, columns = p->sides[1].columns, count = call->node->out[0]->count;
    tp_net_fill_rows(call->out[0], 1, NULL, count);
    for (size_t i = 0; i * rows * columns < count; i++)
        tp_net_gemm(rows, columns, p->sides[0].columns, matrix_at(p, &p->sides[0], call->in[0], i),
                    matrix_at(p, &p->sides[1], call->in[1], i), call->out[0] + i * rows * columns, columns);
}

const tp_net_kernel tp_net_matrix_kernels[] = {
    {TP_OP_FULLY_CONNECTED, 2, prepare_fully_connected, .run = run_fully_connected},
    {TP_OP_BATCH_MATMUL, 2, prepare_batch_matmul, .run = run_batch_matmul},
    {0},
};
