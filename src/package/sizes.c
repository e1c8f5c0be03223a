#include "package/sizes.h"

bool tp_is_shape_input(const tp_onnx_node *node, size_t input)
{
    return tp_onnx_is(node, input ? " AffineGrid Expand Reshape Resize Tile Upsample " : " ConstantOfShape ");
}

/* Where the shape was lost on the way, the batch is still in front, or else there is a doubt already. */
static tp_sizes_kind of_shape(const tp_infer_step *step, bool is_shaped_by_batch)
{
    const tp_inferred *x = step->x;
    if (!x->has_rank && x->is_steady)
        return is_shaped_by_batch ? TP_SIZES_UNKNOWN : TP_SIZES_WITHOUT_BATCH;
    for (unsigned axis = 1; axis < x->rank; axis++)
        if (tp_dim_holds_batch(x->dims[axis]))
            return TP_SIZES_UNKNOWN;
    bool has_batch = !x->has_rank || (x->rank && x->dims[0] < 0 && x->dims[0] >= TP_DIM_BATCH);
    bool takes_first = tp_onnx_attribute_int(step->node->proto, "start", 0) == 0;
    return has_batch && takes_first ? TP_SIZES_BATCH_FIRST : TP_SIZES_WITHOUT_BATCH;
}

/* A Gather or a Slice. */
static tp_sizes_kind of_part(const tp_sizes_kind *kinds, const tp_infer_step *step)
{
    tp_sizes_kind whole = tp_sizes_kind_of(kinds, tp_onnx_input(step->node, 0));
    tp_int_list places;
    for (size_t i = 1; i < step->node->inputs.count; i++)
        if (tp_sizes_kind_of(kinds, step->node->inputs.items[i]) != TP_SIZES_WITHOUT_BATCH)
            return TP_SIZES_UNKNOWN;
    if (whole != TP_SIZES_BATCH_FIRST)
        return whole;
    if (!tp_operator_ints(step, "starts", 1, &places) || places.count == 0)
        return TP_SIZES_UNKNOWN;
    for (unsigned i = 1; i < places.count; i++)
        if (places.items[i] == 0)
            return TP_SIZES_UNKNOWN;
    return places.items[0] == 0 ? TP_SIZES_BATCH_FIRST : TP_SIZES_WITHOUT_BATCH;
}

/* The batch passes through either factor of a product, and through the first input of a few others. */
static tp_sizes_kind of_inputs(const tp_sizes_kind *kinds, const tp_onnx_node *node)
{
    tp_sizes_kind result = TP_SIZES_WITHOUT_BATCH;
    for (size_t i = 0; i < node->inputs.count; i++) {
        tp_sizes_kind input = tp_is_shape_input(node, i) ? TP_SIZES_WITHOUT_BATCH
                                                         : tp_sizes_kind_of(kinds, node->inputs.items[i]);
        if (input == TP_SIZES_WITHOUT_BATCH)
            continue;
        bool passes = tp_onnx_is(node, " Mul ") ||
                      (i == 0 && tp_onnx_is(node, " Cast Concat Identity Reshape Squeeze Unsqueeze "));
        if (input == TP_SIZES_UNKNOWN || result != TP_SIZES_WITHOUT_BATCH || !passes)
            return TP_SIZES_UNKNOWN;
        result = input;
    }
    return result;
}

/* Whether the batch's size goes into the node in any way. `shaped` says that of each value's shape. */
static bool meets_batch(const tp_sizes_kind *kinds, const bool *shaped, const tp_onnx_node *node)
{
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (input && (shaped[input->index] || tp_sizes_kind_of(kinds, input) != TP_SIZES_WITHOUT_BATCH))
            return true;
    }
    return false;
}

static void follow_node(tp_sizes_kind *kinds, bool *shaped, const tp_infer_step *step)
{
    const tp_onnx_node *node = step->node;
    bool is_shaped = meets_batch(kinds, shaped, node);
    tp_sizes_kind kind = node->body ? TP_SIZES_UNKNOWN : of_inputs(kinds, node);
    if (tp_onnx_is(node, " Shape ")) {
        kind = of_shape(step, is_shaped);
        is_shaped = false;
    } else if (tp_onnx_is(node, " Gather Slice ")) {
        kind = of_part(kinds, step);
        is_shaped = tp_onnx_input(node, 0) && shaped[node->inputs.items[0]->index];
    }
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i]) {
            kinds[node->outputs.items[i]->index] = kind;
            shaped[node->outputs.items[i]->index] = is_shaped;
        }
}

const tp_sizes_kind *tp_sizes_kinds(const tp_inference *inference)
{
    const tp_dataflow *flow = inference->flow;
    tp_sizes_kind *kinds = TP_NEW_ARRAY(flow->scratch, tp_sizes_kind, flow->values.count + 1);
    bool *shaped = TP_NEW_ARRAY(flow->scratch, bool, flow->values.count + 1);
    if (!kinds || !shaped)
        return NULL;
    for (size_t i = 0; i < flow->nodes.count; i++) {
        tp_infer_step step = tp_infer_step_of(inference, flow->nodes.items[i]);
        follow_node(kinds, shaped, &step);
    }
    return kinds;
}

tp_sizes_kind tp_sizes_kind_of(const tp_sizes_kind *kinds, const tp_onnx_value *sizes)
{
    return !sizes || sizes->tensor ? TP_SIZES_WITHOUT_BATCH : kinds[sizes->index];
}
