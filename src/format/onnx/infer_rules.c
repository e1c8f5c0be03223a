/* The shape of an operator's output. A rule sees a first input of known rank, and returns false if it cannot
 * tell the output's. */
#include "format/onnx/infer.h"

#include "base/checked.h"

static bool push(tp_inferred *y, int64_t dim)
{
    if (y->rank == TP_MAX_RANK)
        return false;
    y->dims[y->rank++] = dim;
    return true;
}

static bool push_range(tp_inferred *y, const tp_inferred *x, unsigned from, unsigned to)
{
    bool fits = true;
    for (unsigned i = from; i < to; i++)
        fits &= push(y, x->dims[i]);
    return fits;
}

static bool resolve_axis(int64_t axis, unsigned rank, unsigned *index)
{
    *index = (unsigned)(axis < 0 ? axis + rank : axis);
    return axis >= -(int64_t)rank && axis < rank;
}

static bool resolve_axes(const tp_int_list *axes, unsigned rank, uint32_t *mask)
{
    *mask = 0;
    for (unsigned i = 0, axis; i < axes->count; i++) {
        if (!resolve_axis(axes->items[i], rank, &axis) || axis >= TP_MAX_RANK)
            return false;
        *mask |= 1U << axis;
    }
    return true;
}

static int64_t multiply(int64_t a, int64_t b)
{
    int64_t product;
    if (a == 1 || b == 1)
        return a == 1 ? b : a;
    if (a >= 0 && b >= 0)
        return __builtin_mul_overflow(a, b, &product) ? TP_DIM_UNKNOWN : product;
    if (a == TP_DIM_UNKNOWN || b == TP_DIM_UNKNOWN || a == 0 || b == 0)
        return TP_DIM_UNKNOWN;
    return tp_dim_holds_batch(a) || tp_dim_holds_batch(b) ? TP_DIM_MERGED : TP_DIM_DYNAMIC;
}

static int64_t add(int64_t a, int64_t b)
{
    int64_t sum;
    if (a >= 0 && b >= 0)
        return __builtin_add_overflow(a, b, &sum) ? TP_DIM_UNKNOWN : sum;
    return a == TP_DIM_UNKNOWN || b == TP_DIM_UNKNOWN ? TP_DIM_UNKNOWN : TP_DIM_DYNAMIC;
}

static int64_t product_of(const tp_inferred *x, unsigned from, unsigned to)
{
    int64_t product = 1;
    for (unsigned i = from; i < to; i++)
        product = multiply(product, x->dims[i]);
    return product;
}

static int64_t broadcast_dim(int64_t a, int64_t b)
{
    if (a == b || a == 1 || b == 1)
        return a == 1 ? b : a;
    if (a >= 0 || b >= 0)
        return a >= 0 && b >= 0 ? TP_DIM_UNKNOWN : a >= 0 ? a : b;
    return a == TP_DIM_UNKNOWN || b == TP_DIM_UNKNOWN ? TP_DIM_UNKNOWN : TP_DIM_DYNAMIC;
}

/* Broadcasts `y` with the first `rank` dimensions of `x`. */
static void broadcast_with(tp_inferred *y, const tp_inferred *x, unsigned rank)
{
    tp_inferred old = *y;
    y->rank = old.rank > rank ? old.rank : rank;
    for (unsigned back = 1; back <= y->rank; back++)
        y->dims[y->rank - back] = broadcast_dim(back <= old.rank ? old.dims[old.rank - back] : 1,
                                                back <= rank ? x->dims[rank - back] : 1);
}

static bool same(const tp_infer_step *step, tp_inferred *y)
{
    return push_range(y, step->x, 0, step->x->rank);
}

static bool broadcast(const tp_infer_step *step, tp_inferred *y)
{
    if (step->inference->flow->opset < 8 && tp_onnx_is_named(step->node, " Max Mean Min Sum "))
        return same(step, y);
    for (size_t at = 0; at < step->node->inputs.count; at++) {
        const tp_inferred *x = tp_operator_input(step, at);
        if (!x->has_rank)
            return false;
        broadcast_with(y, x, x->rank);
    }
    return !tp_onnx_attribute(step->node->proto, "broadcast"); /* the first opsets had other rules */
}

static bool matmul(const tp_infer_step *step, tp_inferred *y)
{
    const tp_inferred *a = step->x, *b = tp_operator_input(step, 1);
    if (a->rank < 2 || b->rank < 2)
        return false;
    broadcast_with(y, a, a->rank - 2);
    broadcast_with(y, b, b->rank - 2);
    return push(y, a->dims[a->rank - 2]) && push(y, b->dims[b->rank - 1]);
}

static bool gemm(const tp_infer_step *step, tp_inferred *y)
{
    const tp_inferred *b = tp_operator_input(step, 1);
    return step->x->rank == 2 && b->rank == 2 &&
           push(y, step->x->dims[tp_onnx_attribute_int(step->node->proto, "transA", 0) != 0]) &&
           push(y, b->dims[tp_onnx_attribute_int(step->node->proto, "transB", 0) == 0]);
}

/* Convolution and pooling. */
static bool window(const tp_infer_step *step, tp_inferred *y)
{
    const tp_inferred *x = step->x, *weights = tp_operator_input(step, 1);
    bool is_global = tp_starts_with(tp_onnx_operator(step->node->proto), "Global");
    if (x->rank < 3 || !same(step, y))
        return false;
    if (tp_onnx_is_named(step->node, " Conv "))
        y->dims[1] = weights->rank ? weights->dims[0] : TP_DIM_UNKNOWN;
    for (unsigned i = 2; i < x->rank; i++)
        y->dims[i] = is_global ? 1 : tp_window_count(step, i - 2);
    return true;
}

static bool pad(const tp_infer_step *step, tp_inferred *y)
{
    unsigned rank = step->x->rank;
    tp_int_list amounts;
    if (!tp_operator_ints(step, "pads", 1, &amounts) || amounts.count != 2 * rank ||
        tp_onnx_input(step->node, 3) || !same(step, y))
        return false;
    for (unsigned i = 0; i < amounts.count; i++)
        if (amounts.items[i])
            y->dims[i % rank] =
                amounts.items[i] < 0 ? TP_DIM_UNKNOWN : add(y->dims[i % rank], amounts.items[i]);
    return true;
}

static bool flatten(const tp_infer_step *step, tp_inferred *y)
{
    unsigned axis;
    return resolve_axis(tp_onnx_attribute_int(step->node->proto, "axis", 1), step->x->rank, &axis) &&
           push(y, product_of(step->x, 0, axis)) && push(y, product_of(step->x, axis, step->x->rank));
}

static bool transpose(const tp_infer_step *step, tp_inferred *y)
{
    unsigned rank = step->x->rank;
    tp_int_list order;
    if (!tp_operator_ints(step, "perm", 1, &order) || (order.count && order.count != rank))
        return false;
    for (unsigned i = 0, axis; i < rank; i++)
        if (!resolve_axis(order.count ? order.items[i] : rank - 1 - i, rank, &axis) ||
            !push(y, step->x->dims[axis]))
            return false;
    return true;
}

/* What the -1 of a Reshape stands for. `y` has a 1 in its place. */
static int64_t leftover(const tp_inferred *x, const tp_inferred *y, unsigned position)
{
    int64_t whole = product_of(x, 0, x->rank), rest = product_of(y, 0, y->rank);
    if (rest <= 0)
        return TP_DIM_UNKNOWN;
    if (position == 0 && x->rank && product_of(x, 1, x->rank) == rest)
        return x->dims[0];
    if (whole >= 0 || whole == TP_DIM_UNKNOWN)
        return whole >= 0 ? whole / rest : whole;
    return tp_dim_holds_batch(whole) ? TP_DIM_MERGED : TP_DIM_DYNAMIC;
}

static bool reshape(const tp_infer_step *step, tp_inferred *y)
{
    tp_int_list shape;
    unsigned open = TP_MAX_RANK;
    if (!tp_operator_ints(step, "shape", 1, &shape) || shape.count > TP_MAX_RANK ||
        tp_onnx_attribute_int(step->node->proto, "allowzero", 0))
        return false;
    for (unsigned i = 0; i < shape.count; i++) {
        open = shape.items[i] < 0 ? i : open;
        int64_t copied = i < step->x->rank ? step->x->dims[i] : TP_DIM_UNKNOWN;
        push(y, shape.items[i] < 0 ? 1 : shape.items[i] ? shape.items[i] : copied);
    }
    if (open < TP_MAX_RANK)
        y->dims[open] = leftover(step->x, y, open);
    return true;
}

static bool drop_axes(const tp_inferred *x, const tp_int_list *axes, bool keep, tp_inferred *y)
{
    uint32_t mask;
    if (!resolve_axes(axes, x->rank, &mask))
        return false;
    for (unsigned i = 0; i < x->rank; i++) {
        bool dropped = axes->count == 0 || (mask >> i & 1);
        if (keep || !dropped)
            push(y, dropped ? 1 : x->dims[i]);
    }
    return true;
}

static bool reduce(const tp_infer_step *step, tp_inferred *y)
{
    tp_int_list axes = {1, {tp_onnx_attribute_int(step->node->proto, "axis", 0)}};
    if (!tp_onnx_is_named(step->node, " ArgMax ArgMin ") && !tp_operator_ints(step, "axes", 1, &axes))
        return false;
    if (axes.count == 0 && tp_onnx_attribute_int(step->node->proto, "noop_with_empty_axes", 0))
        return false;
    return drop_axes(step->x, &axes, tp_onnx_attribute_int(step->node->proto, "keepdims", 1) != 0, y);
}

static bool squeeze(const tp_infer_step *step, tp_inferred *y)
{
    tp_int_list axes;
    return tp_operator_ints(step, "axes", 1, &axes) && axes.count && drop_axes(step->x, &axes, false, y);
}

static bool unsqueeze(const tp_infer_step *step, tp_inferred *y)
{
    tp_int_list axes;
    uint32_t mask;
    if (!tp_operator_ints(step, "axes", 1, &axes) || step->x->rank + axes.count > TP_MAX_RANK ||
        !resolve_axes(&axes, step->x->rank + axes.count, &mask))
        return false;
    for (unsigned i = 0, next = 0; i < step->x->rank + axes.count; i++) {
        bool is_new = mask >> i & 1;
        if ((!is_new && next == step->x->rank) || !push(y, is_new ? 1 : step->x->dims[next++]))
            return false;
    }
    return true;
}

static bool gather(const tp_infer_step *step, tp_inferred *y)
{
    const tp_inferred *x = step->x, *indices = tp_operator_input(step, 1);
    unsigned axis;
    return indices->has_rank &&
           resolve_axis(tp_onnx_attribute_int(step->node->proto, "axis", 0), x->rank, &axis) &&
           push_range(y, x, 0, axis) && push_range(y, indices, 0, indices->rank) &&
           push_range(y, x, axis + 1, x->rank);
}

static bool concat(const tp_infer_step *step, tp_inferred *y)
{
    unsigned axis;
    if (!resolve_axis(tp_onnx_attribute_int(step->node->proto, "axis", 1), step->x->rank, &axis) ||
        !same(step, y))
        return false;
    y->dims[axis] = 0;
    for (size_t at = 0; at < step->node->inputs.count; at++) {
        const tp_inferred *x = tp_operator_input(step, at);
        if (x->rank != y->rank)
            return false;
        for (unsigned i = 0; i < y->rank; i++) {
            if (i == axis)
                y->dims[i] = add(y->dims[i], x->dims[i]);
            else if (y->dims[i] < 0 && x->dims[i] >= TP_DIM_UNKNOWN)
                y->dims[i] = x->dims[i];
        }
    }
    return true;
}

static bool shape_of(const tp_infer_step *step, tp_inferred *y)
{
    return !tp_message_has(step->node->proto, ONNX_NODE_ATTRIBUTE) && push(y, step->x->rank);
}

static bool nonzero(const tp_infer_step *step, tp_inferred *y)
{
    return !step->x->is_steady && step->x->rank && push(y, step->x->rank) && push(y, TP_DIM_DYNAMIC);
}

static bool suppression(const tp_infer_step *step, tp_inferred *y)
{
    return !step->x->is_steady && push(y, TP_DIM_DYNAMIC) && push(y, 3);
}

static const struct {
    const char *operators;
    bool (*rule)(const tp_infer_step *step, tp_inferred *y);
} rules[] = {
    {" Abs BatchNormalization Cast Ceil Celu Clip Cos CumSum DequantizeLinear Dropout Elu Erf Exp Floor Gelu "
     "HardSigmoid HardSwish Identity InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Log "
     "LogSoftmax LpNormalization Mish Neg Not PRelu QuantizeLinear Reciprocal Relu Round Selu Sigmoid Sign "
     "Sin Softmax Softplus Softsign Sqrt Tanh ",
     same},
    {" Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where "
     "Xor ",
     broadcast},
    {" MatMul MatMulInteger ", matmul},
    {" Gemm ", gemm},
    {" Conv AveragePool MaxPool GlobalAveragePool GlobalMaxPool ", window},
    {" Pad ", pad},
    {" Flatten ", flatten},
    {" Transpose ", transpose},
    {" Reshape ", reshape},
    {TP_REDUCTIONS "ArgMax ArgMin ", reduce},
    {" Squeeze ", squeeze},
    {" Unsqueeze ", unsqueeze},
    {" Gather ", gather},
    {" Concat ", concat},
    {" Shape ", shape_of},
    {" NonZero ", nonzero},
    {" NonMaxSuppression ", suppression},
};

/* How much ONNX Runtime infers for these depends on its version, so only what varies is passed on. */
static bool classical_ml(const tp_infer_step *step, size_t output, tp_inferred *y)
{
    const char *name = tp_onnx_operator(step->node->proto);
    bool classifies = tp_ends_with(name, "Classifier");
    if (step->x->rank != 2 || step->x->dims[0] >= TP_DIM_UNKNOWN ||
        !(classifies || tp_ends_with(name, "Regressor") ||
          tp_onnx_is_named(step->node, " Binarizer Imputer Normalizer Scaler ")))
        return false;
    return push(y, step->x->dims[0]) && ((classifies && output == 0) || push(y, TP_DIM_UNKNOWN));
}

void tp_infer_output(const tp_infer_step *step, size_t output, tp_inferred *y)
{
    const char *domain = tp_onnx_domain(step->node->proto);
    if (step->x->has_rank && strcmp(domain, ONNX_ML_DOMAIN) == 0)
        y->has_rank = classical_ml(step, output, y);
    for (size_t i = 0; step->x->has_rank && !*domain && output == 0 && i < TP_COUNT_OF(rules); i++)
        if (tp_onnx_is_named(step->node, rules[i].operators))
            y->has_rank = rules[i].rule(step, y);
    if (!y->has_rank)
        y->rank = 0;
}
