#include "package/mixing.h"

#include "package/sizes.h"

/* Where the shape was lost on the way, the batch is taken to be still in front. Whatever could move it from
 * there is a doubt. */
static bool is_batch_axis(const tp_inferred *x, int64_t axis)
{
    if (x->is_steady || !x->has_rank)
        return !x->is_steady && axis == 0;
    axis += axis < 0 ? x->rank : 0;
    return axis >= 0 && axis < x->rank &&
           (tp_dim_holds_batch(x->dims[axis]) ||
            (axis == 0 && x->dims[0] >= TP_DIM_DYNAMIC && x->dims[0] < 0));
}

static bool is_axis_with_batch(const tp_inferred *x, int64_t axis)
{
    return x->has_rank && is_batch_axis(x, axis) &&
           tp_dim_holds_batch(x->dims[axis < 0 ? axis + x->rank : axis]);
}

/* For operators that models also apply to rearranged tensors, only the batch itself counts. */
static bool is_surely_batch_axis(const tp_inferred *x, int64_t axis)
{
    return x->has_rank && is_batch_axis(x, axis) && x->dims[axis < 0 ? axis + x->rank : axis] == TP_DIM_BATCH;
}

static bool any_axis(const tp_inferred *x, const tp_int_list *axes,
                     bool (*test)(const tp_inferred *, int64_t))
{
    for (unsigned i = 0; i < axes->count; i++)
        if (test(x, axes->items[i]))
            return true;
    return false;
}

static bool reduces_batch(const tp_infer_step *step)
{
    tp_int_list axes;
    if (!tp_operator_ints(step, "axes", 1, &axes))
        return !step->x->is_steady;
    if (axes.count == 0)
        return !step->x->is_steady && !tp_onnx_attribute_int(step->node->proto, "noop_with_empty_axes", 0);
    return any_axis(step->x, &axes, is_batch_axis);
}

static bool multiplies_rows(const tp_infer_step *step)
{
    const tp_inferred *a = step->x, *b = tp_operator_input(step, 1);
    bool turns_a = tp_onnx_attribute_int(step->node->proto, "transA", 0) != 0;
    return is_axis_with_batch(a, turns_a ? 0 : -1) || is_axis_with_batch(b, -1) || is_axis_with_batch(b, -2);
}

static bool has_batch_from(const tp_inferred *x, int64_t first_axis)
{
    for (int64_t axis = first_axis < 0 ? 0 : first_axis; axis < x->rank; axis++)
        if (is_surely_batch_axis(x, axis))
            return true;
    return false;
}

/* The first of the sizes that a Reshape asks for, which may be constant even if the others are not. */
static bool find_first_size(const tp_infer_step *step, int64_t *first)
{
    const tp_onnx_value *shape = tp_onnx_input(step->node, 1);
    const tp_onnx_node *maker = shape ? shape->producer : NULL;
    if (maker && tp_onnx_is(maker, " Cast ") && tp_onnx_input(maker, 0))
        maker = tp_onnx_input(maker, 0)->producer;
    tp_int_list sizes;
    bool is_known = tp_operator_ints(step, "shape", 1, &sizes) ||
                    (maker && tp_onnx_is(maker, " Concat ") &&
                     tp_known_ints(tp_infer_step_of(step->inference, maker).x, &sizes) && sizes.count);
    *first = is_known && sizes.count ? sizes.items[0] : 1;
    return is_known;
}

static bool may_hold_batch(const tp_inferred *x)
{
    bool has_open_size = !x->has_rank;
    for (unsigned i = 0; i < x->rank; i++)
        has_open_size |= x->dims[i] < 0;
    return has_open_size && !x->is_steady;
}

/* An exporter that traced the model on one batch may have written down its size. The rows then end up side by
 * side, or the node fails. */
static bool fixes_batch(const tp_infer_step *step)
{
    const tp_inferred *x = step->x;
    tp_int_list axes;
    int64_t first;
    if (!may_hold_batch(x))
        return false;
    if (tp_onnx_is(step->node, " Squeeze "))
        return tp_operator_ints(step, "axes", 1, &axes) &&
               (axes.count ? any_axis(x, &axes, is_surely_batch_axis) : has_batch_from(x, 0));
    if (tp_onnx_is(step->node, " Flatten "))
        return tp_onnx_attribute_int(step->node->proto, "axis", 1) == 0;
    return find_first_size(step, &first) && (first == 1 || (first > 1 && is_axis_with_batch(x, 0)));
}

static bool scans_batch(const tp_infer_step *step)
{
    tp_int_list axes;
    size_t count = 0, scanned = (size_t)tp_onnx_attribute_int(step->node->proto, "num_scan_inputs", 0);
    while (tp_onnx_input(step->node, count) && count < TP_MOST_INTS)
        count++;
    if (!tp_operator_ints(step, "scan_input_axes", SIZE_MAX, &axes) || scanned > count)
        return false;
    for (size_t i = 0; i < scanned; i++)
        if (is_surely_batch_axis(tp_operator_input(step, count - scanned + i),
                                 i < axes.count ? axes.items[i] : 0))
            return true;
    return false;
}

/* The letter that stands for the batch in an operand must be in the result. */
static bool sums_over_batch(const tp_infer_step *step)
{
    tp_strings text = {0};
    tp_error ignored;
    const tp_message *equation = tp_onnx_attribute(step->node->proto, "equation");
    if (tp_message_strings(step->inference->flow->arena, equation, ONNX_ATTRIBUTE_STRING, &text, &ignored) <
            0 ||
        text.count != 1)
        return true;
    const char *at = text.items[0].data, *result = strstr(at, "->");
    size_t operand = 0;
    for (int64_t axis = 0; result && at < result; at++) {
        const tp_inferred *x = tp_operator_input(step, operand);
        if (*at == ',') {
            operand++;
            axis = 0;
        } else if (*at == '.') {
            axis = TP_MAX_RANK; /* what follows an ellipsis is not in front */
        } else if (*at != ' ' && is_surely_batch_axis(x, axis++) && !strchr(result, *at)) {
            return true;
        }
    }
    return false;
}

static bool mixes_rows(const tp_infer_step *step)
{
    const tp_inferred *x = step->x;
    const tp_message *node = step->node->proto;
    tp_int_list axes;
    if (tp_starts_with(tp_onnx_operator(node), "DynamicQuantize") ||
        tp_onnx_is_named(step->node, " Compress MeanVarianceNormalization NonMaxSuppression NonZero Unique "))
        return !x->is_steady;
    if (tp_onnx_is_named(step->node, " BatchNormalization "))
        return tp_onnx_attribute_int(node, "training_mode", 0) != 0;
    if (tp_onnx_is_named(step->node, TP_REDUCTIONS))
        return reduces_batch(step);
    if (tp_onnx_is_named(step->node, " ArgMax ArgMin "))
        return is_batch_axis(x, tp_onnx_attribute_int(node, "axis", 0));
    if (tp_onnx_is_named(step->node, " Softmax LogSoftmax Hardmax "))
        return is_batch_axis(x,
                             tp_onnx_attribute_int(node, "axis", step->inference->flow->opset < 13 ? 1 : -1));
    if (tp_onnx_is_named(step->node, " LayerNormalization LpNormalization RMSNormalization TopK "))
        return is_batch_axis(x, tp_onnx_attribute_int(node, "axis", -1));
    if (tp_onnx_is_named(step->node, " CumSum CumProd "))
        return tp_operator_ints(step, "axis", 1, &axes) && any_axis(x, &axes, is_batch_axis);
    if (tp_onnx_is_named(step->node, " GatherND ScatterND "))
        return is_surely_batch_axis(x, tp_onnx_attribute_int(node, "batch_dims", 0));
    if (tp_onnx_is_named(step->node,
                         " AveragePool Conv ConvTranspose GlobalAveragePool GlobalMaxPool GroupNormalization "
                         "InstanceNormalization LpPool LRN MaxPool "))
        return has_batch_from(x, 1);
    if (tp_onnx_is(step->node, " Flatten Reshape Squeeze "))
        return fixes_batch(step);
    if (tp_onnx_is_named(step->node, " Trilu "))
        return has_batch_from(x, (int64_t)x->rank - 2);
    if (tp_onnx_is_named(step->node, " Scan "))
        return scans_batch(step);
    if (tp_onnx_is_named(step->node, " Einsum "))
        return sums_over_batch(step);
    if (tp_onnx_is_named(step->node, " Gather GatherElements Scatter ScatterElements "))
        return is_surely_batch_axis(x, tp_onnx_attribute_int(node, "axis", 0));
    if (tp_onnx_is_named(step->node, " Slice "))
        return tp_operator_ints(step, "axes", 3, &axes) &&
               (axes.count ? any_axis(x, &axes, is_surely_batch_axis) : is_surely_batch_axis(x, 0));
    if (tp_onnx_is_named(step->node, " GRU LSTM RNN "))
        return is_surely_batch_axis(x, tp_onnx_attribute_int(node, "layout", 0));
    return tp_onnx_is_named(step->node, " Gemm MatMul ") && multiplies_rows(step);
}

static const char *find_in_flow(const tp_inference *inference)
{
    for (size_t s = 0; s < inference->flow->scopes.count; s++) {
        const tp_onnx_scope *scope = inference->flow->scopes.items[s];
        for (size_t i = 0; i < scope->nodes.count; i++) {
            tp_infer_step step = tp_infer_step_of(inference, scope->nodes.items[i]);
            if (mixes_rows(&step))
                return tp_onnx_operator(step.node->proto);
        }
    }
    return NULL;
}

int tp_find_mixer(const tp_inference *inference, const char **mixer, tp_error *err)
{
    tp_onnx *onnx = inference->flow->onnx;
    tp_message *function;
    *mixer = find_in_flow(inference);
    for (size_t at = 0; !*mixer && (function = tp_message_next(onnx->root, ONNX_MODEL_FUNCTION, &at));) {
        tp_dataflow flow;
        tp_inference inner;
        TP_TRY(tp_dataflow_read(onnx, function, &flow, err));
        TP_TRY(tp_infer(&flow, &inner, err));
        *mixer = find_in_flow(&inner);
        tp_arena_free(flow.scratch);
    }
    return 0;
}

static bool is_local_function(const tp_onnx *onnx, const tp_message *node)
{
    const tp_message *function;
    for (size_t at = 0; (function = tp_message_next(onnx->root, ONNX_MODEL_FUNCTION, &at));)
        if (tp_string_is(tp_message_string(function, ONNX_FUNCTION_NAME), tp_onnx_operator(node)) &&
            tp_string_is(tp_message_string(function, ONNX_FUNCTION_DOMAIN), tp_onnx_domain(node)))
            return true;
    return false;
}

static bool is_unknown(const tp_infer_step *step)
{
    const char *domain = tp_onnx_domain(step->node->proto);
    return *domain && strcmp(domain, ONNX_ML_DOMAIN) != 0 &&
           !tp_onnx_is_named(step->node, " BiasGelu FastGelu Gelu MatMulNBits QuickGelu ") &&
           !is_local_function(step->inference->flow->onnx, step->node->proto);
}

/* The first size must be the batch's, or be left open while no other depends on the batch. */
static bool reshapes_row_by_row(const tp_infer_step *step, const tp_sizes_kind *kinds)
{
    int64_t first;
    tp_sizes_kind kind = tp_sizes_kind_of(kinds, tp_onnx_input(step->node, 1));
    return kind == TP_SIZES_BATCH_FIRST ||
           (kind == TP_SIZES_WITHOUT_BATCH && find_first_size(step, &first) && first <= 0);
}

/* The shape of the result is not followed, and the batch may not be in front of it. */
static bool loses_batch(const tp_infer_step *step)
{
    const tp_onnx_value *output = step->node->outputs.count ? step->node->outputs.items[0] : NULL;
    tp_int_list list;
    if (!output || step->inference->values[output->index].has_rank || tp_onnx_is(step->node, " Shape Size "))
        return false;
    if (tp_onnx_is(step->node, " Transpose "))
        return !tp_operator_ints(step, "perm", 1, &list) || list.count == 0 || list.items[0] != 0;
    if (tp_onnx_is(step->node, " Squeeze Unsqueeze "))
        return !tp_operator_ints(step, "axes", 1, &list) || list.count == 0 ||
               any_axis(step->x, &list, is_batch_axis) || has_batch_from(step->x, 1);
    return has_batch_from(step->x, 1);
}

/* Whether rows end up in each other's places depends on what follows. */
static bool moves_rows(const tp_infer_step *step, const tp_sizes_kind *kinds)
{
    const tp_inferred *x = step->x;
    const tp_message *node = step->node->proto;
    tp_int_list list;
    int64_t repeats;
    if (tp_onnx_is(step->node, " Flatten Reshape "))
        return has_batch_from(x, 1) ||
               (tp_onnx_is(step->node, " Reshape ") && !reshapes_row_by_row(step, kinds));
    if (tp_onnx_is(step->node, " Concat Gather GatherElements Scatter ScatterElements Split "))
        return is_batch_axis(x, tp_onnx_attribute_int(node, "axis", 0));
    if (tp_onnx_is(step->node, " GRU LSTM RNN "))
        return is_batch_axis(x, tp_onnx_attribute_int(node, "layout", 0));
    if (tp_onnx_is(step->node, " Tile "))
        return has_batch_from(x, 1) || !find_first_size(step, &repeats) || repeats != 1;
    if (tp_onnx_is(step->node, " ReverseSequence "))
        return is_batch_axis(x, tp_onnx_attribute_int(node, "time_axis", 0));
    if (tp_onnx_is(step->node, " Slice "))
        return !tp_operator_ints(step, "axes", 3, &list) ||
               (list.count ? any_axis(x, &list, is_batch_axis) : is_batch_axis(x, 0));
    return tp_onnx_is(step->node, " Pad ") && is_batch_axis(x, 0) && !tp_onnx_input(step->node, 3) &&
           tp_operator_ints(step, "pads", 1, &list) && list.count &&
           (list.items[0] || list.items[list.count / 2]);
}

/* The data meets the batch's size, or what comes of it: a row's number, or the first rows of a table. */
static bool counts_rows(const tp_infer_step *step, const tp_sizes_kind *kinds)
{
    bool has_data = false;
    for (size_t i = 0; i < step->node->inputs.count; i++)
        has_data |= !tp_operator_input(step, i)->is_steady;
    for (size_t i = 0; has_data && i < step->node->inputs.count; i++)
        if (tp_operator_input(step, i)->is_steady && !tp_is_shape_input(step->node, i) &&
            tp_sizes_kind_of(kinds, step->node->inputs.items[i]) != TP_SIZES_WITHOUT_BATCH)
            return true;
    return false;
}

static bool is_in_doubt(const tp_infer_step *step, const tp_sizes_kind *kinds)
{
    if (counts_rows(step, kinds))
        return true;
    if (step->x->is_steady)
        return false;
    return is_unknown(step) || (may_hold_batch(step->x) && (moves_rows(step, kinds) || loses_batch(step)));
}

int tp_find_doubt(tp_arena *arena, const tp_inference *inference, const char **doubt, tp_error *err)
{
    const tp_sizes_kind *kinds = tp_sizes_kinds(inference);
    *doubt = NULL;
    if (!kinds)
        return tp_fail_memory(err);
    for (size_t i = 0; i < inference->flow->nodes.count; i++) {
        tp_infer_step step = tp_infer_step_of(inference, inference->flow->nodes.items[i]);
        if (!is_in_doubt(&step, kinds))
            continue;
        *doubt = tp_arena_printf(arena, "only running it can tell whether %s keeps the rows of a batch apart",
                                 tp_onnx_operator(step.node->proto));
        return *doubt ? 0 : tp_fail_memory(err);
    }
    return 0;
}
