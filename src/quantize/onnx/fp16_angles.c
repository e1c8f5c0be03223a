#include "quantize/onnx/fp16_angles.h"

#define SCALE_OR_SHIFT " Add BatchNormalization Div Mul Sub "

enum {
    MOST_COORDINATES = 4, /* of a point in space, with the 1 for a shift */
    MOST_FOURIER_WEIGHTS = 1 << 16
};

/* What is true of any of the values. */
static tp_fp16_lineage any_of(const tp_fp16_lineage *lineages, const tp_onnx_value_list *values)
{
    tp_fp16_lineage any = {0};
    for (size_t i = 0; i < values->count; i++) {
        if (!values->items[i])
            continue;
        const tp_fp16_lineage *lineage = &lineages[values->items[i]->index];
        any.is_angle |= lineage->is_angle;
        any.feeds_phase |= lineage->feeds_phase;
        any.is_position |= lineage->is_position;
        any.is_raw |= lineage->is_raw;
        any.feeds_layer |= lineage->feeds_layer;
        any.needs_digits |= lineage->needs_digits;
    }
    return any;
}

/* Fourier features of an input, and a constant grid of points times a transform, are as large as layers. */
static bool projects_coordinates(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    const tp_onnx_value *first = tp_onnx_input(node, 0), *second = tp_onnx_input(node, 1);
    if (!first || !second || !tp_onnx_is(node, " Einsum Gemm MatMul "))
        return false;
    if (first->weight)
        return tp_tensor_row_length(tp_onnx_values(first->weight->tensor)) <= MOST_COORDINATES;
    return lineages[first->index].is_raw && second->weight &&
           tp_onnx_values(second->weight->tensor)->count <= MOST_FOURIER_WEIGHTS;
}

static bool handles_angles(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    bool ends_angles =
        tp_fp16_is_bounded(node) || (tp_fp16_is_layer(node) && !projects_coordinates(lineages, node));
    return tp_onnx_is(node, TP_FP16_SINES) || (any_of(lineages, &node->outputs).is_angle && !ends_angles);
}

/* Keras takes ids as floats, and float16 cannot count past 2048. */
static bool makes_integers(const tp_onnx_node *node)
{
    const tp_onnx_value *input = tp_onnx_is(node, " Cast ") ? tp_onnx_input(node, 0) : NULL;
    tp_type type = tp_onnx_element_of(tp_onnx_attribute_int(node->proto, "to", 0))->type;
    return input && input->element == ONNX_ELEMENT_FLOAT && tp_type_is_integer(type) && type != TP_TYPE_BOOL;
}

/* A year or a price is fit for float16 only once its mean and its unit are gone. */
static bool handles_digits(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    tp_fp16_lineage outputs = any_of(lineages, &node->outputs);
    bool standardizes = outputs.is_raw && outputs.feeds_layer && tp_onnx_is(node, SCALE_OR_SHIFT);
    bool compares = tp_onnx_is(node, TP_FP16_TESTS) && any_of(lineages, &node->inputs).is_raw;
    return makes_integers(node) || standardizes || compares ||
           (outputs.needs_digits &&
            (outputs.is_raw || !(tp_fp16_is_bounded(node) || tp_onnx_is(node, TP_FP16_PRODUCTS))));
}

/* A running sum of frequencies, as in a vocoder, multiplies their relative error by thousands. */
bool tp_fp16_feeds_phase(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    tp_fp16_lineage outputs = any_of(lineages, &node->outputs);
    return (outputs.is_angle && tp_onnx_is(node, " CumSum ")) ||
           (outputs.feeds_phase && !tp_onnx_is(node, " Shape Size "));
}

bool tp_fp16_must_be_exact(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    return handles_angles(lineages, node) || handles_digits(lineages, node) ||
           tp_fp16_feeds_phase(lineages, node) || any_of(lineages, &node->outputs).is_position;
}

static void trace_backward(tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    bool is_angle = handles_angles(lineages, node), feeds_phase = tp_fp16_feeds_phase(lineages, node);
    bool needs_digits = handles_digits(lineages, node);
    bool feeds_layer = tp_onnx_is(node, TP_FP16_PRODUCTS) || any_of(lineages, &node->outputs).feeds_layer;
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (!input)
            continue;
        bool is_place = i == 1 && tp_onnx_is(node, " GridSample RoiAlign ");
        lineages[input->index].is_angle |= (is_angle || is_place) && input->element == ONNX_ELEMENT_FLOAT;
        lineages[input->index].feeds_phase |= feeds_phase;
        lineages[input->index].needs_digits |= needs_digits && input->element == ONNX_ELEMENT_FLOAT;
        lineages[input->index].feeds_layer |= feeds_layer;
    }
}

static bool reads_data(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (input && tp_fp16_is_data(lineages, input) && !lineages[input->index].is_position)
            return true;
    }
    return false;
}

/* An index into a table is no longer one, nor is a fraction of a size. */
static bool makes_positions(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    const tp_onnx_value *first = tp_onnx_input(node, 0), *second = tp_onnx_input(node, 1);
    if (tp_onnx_is(node, " Range CumSum "))
        return !reads_data(lineages, node);
    if (tp_onnx_is(node, " Div ") && second && !second->weight)
        return false;
    if (tp_onnx_is(node, TP_FP16_MOVES TP_FP16_PICKS " Cast "))
        return first && lineages[first->index].is_position;
    return any_of(lineages, &node->inputs).is_position && !reads_data(lineages, node) &&
           !tp_fp16_has_many_weights(node) &&
           tp_onnx_is(node, " Abs Add Concat Div Einsum MatMul Max Min Mul Neg Sub Trilu Where ");
}

/* Adding a table, or rows of one, is the work of a layer. */
static bool leaves_raw(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    const tp_onnx_value *first = tp_onnx_input(node, 0);
    if (tp_onnx_is(node, TP_FP16_MOVES TP_FP16_PICKS " Cast Clip Pad "))
        return first && lineages[first->index].is_raw;
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (!input || lineages[input->index].is_raw)
            continue;
        if (lineages[input->index].varies || (input->producer && tp_fp16_has_many_weights(input->producer)))
            return false;
    }
    return tp_onnx_is(node, SCALE_OR_SHIFT " Concat Where ") && any_of(lineages, &node->inputs).is_raw &&
           !tp_fp16_has_many_weights(node);
}

static void trace_forward(tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    bool is_position = makes_positions(lineages, node), is_raw = leaves_raw(lineages, node);
    bool is_offset =
        !is_position && tp_onnx_is(node, " Add Sub Sum ") && any_of(lineages, &node->inputs).is_position;
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i]) {
            lineages[node->outputs.items[i]->index].is_position = is_position;
            lineages[node->outputs.items[i]->index].is_offset = is_offset;
            lineages[node->outputs.items[i]->index].is_raw = is_raw;
        }
}

/* Any wide integer may count tokens, whatever it is called. */
static bool is_position_input(const tp_onnx_value *input)
{
    tp_type type = tp_onnx_element_of(input->element)->type;
    bool is_wide = tp_type_is_integer(type) && tp_type_block_bytes(type) >= sizeof(int32_t);
    return strcasestr(input->name, "position") || (is_wide && !strcasestr(input->name, "mask"));
}

void tp_fp16_trace_angles(const tp_dataflow *flow, tp_fp16_lineage *lineages)
{
    for (size_t i = 0; i < flow->values.count; i++) {
        const tp_onnx_value *value = flow->values.items[i];
        lineages[i].is_raw = value->is_input && !value->tensor && !value->scope->parent;
        lineages[i].is_position = value->is_input && !value->tensor && is_position_input(value);
    }
    for (size_t i = 0; i < flow->nodes.count; i++)
        trace_forward(lineages, flow->nodes.items[i]);
    for (size_t i = flow->nodes.count; i-- > 0;)
        trace_backward(lineages, flow->nodes.items[i]);
}
