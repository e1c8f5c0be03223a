#include "package/sizes.h"

enum {
    MOST_VISITS = 256
};

typedef struct size_search {
    const tp_inference *inference;
    int visits;
} size_search;

static tp_sizes_kind kind_of(size_search *s, const tp_onnx_value *sizes);

bool tp_is_shape_input(const tp_onnx_node *node, size_t input)
{
    return tp_onnx_is(node, input ? " Expand Reshape Resize Tile Upsample " : " ConstantOfShape ");
}

/* Where the shape was lost on the way, the batch is still in front, or else there is a doubt already. */
static tp_sizes_kind of_shape(const tp_infer_step *step)
{
    const tp_inferred *x = step->x;
    if (!x->has_rank && x->is_steady)
        return TP_SIZES_UNKNOWN;
    for (unsigned axis = 1; axis < x->rank; axis++)
        if (tp_dim_holds_batch(x->dims[axis]))
            return TP_SIZES_UNKNOWN;
    bool has_batch = !x->has_rank || (x->rank && x->dims[0] < 0 && x->dims[0] >= TP_DIM_BATCH);
    bool takes_first = tp_onnx_attribute_int(step->node->proto, "start", 0) == 0;
    return has_batch && takes_first ? TP_SIZES_BATCH_FIRST : TP_SIZES_WITHOUT_BATCH;
}

/* A Gather or a Slice. */
static tp_sizes_kind of_part(size_search *s, const tp_infer_step *step)
{
    tp_sizes_kind whole = kind_of(s, tp_onnx_input(step->node, 0));
    tp_int_list places;
    for (size_t i = 1; i < step->node->inputs.count; i++)
        if (kind_of(s, step->node->inputs.items[i]) != TP_SIZES_WITHOUT_BATCH)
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
static tp_sizes_kind of_inputs(size_search *s, const tp_onnx_node *node)
{
    tp_sizes_kind result = TP_SIZES_WITHOUT_BATCH;
    for (size_t i = 0; i < node->inputs.count; i++) {
        tp_sizes_kind input =
            tp_is_shape_input(node, i) ? TP_SIZES_WITHOUT_BATCH : kind_of(s, node->inputs.items[i]);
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

static tp_sizes_kind kind_of(size_search *s, const tp_onnx_value *sizes)
{
    if (!sizes || sizes->tensor)
        return TP_SIZES_WITHOUT_BATCH;
    if (!sizes->producer || sizes->producer->body || ++s->visits > MOST_VISITS)
        return TP_SIZES_UNKNOWN;
    tp_infer_step step = tp_infer_step_of(s->inference, sizes->producer);
    if (tp_onnx_is(step.node, " Shape "))
        return of_shape(&step);
    return tp_onnx_is(step.node, " Gather Slice ") ? of_part(s, &step) : of_inputs(s, step.node);
}

tp_sizes_kind tp_sizes_kind_of(const tp_inference *inference, const tp_onnx_value *sizes)
{
    return kind_of(&(size_search){inference, 0}, sizes);
}
