#include "quantize/onnx/fp16_angles.h"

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
    }
    return any;
}

static bool handles_angles(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    return tp_onnx_is(node, TP_FP16_SINES) || (any_of(lineages, &node->outputs).is_angle &&
                                               !tp_fp16_is_bounded(node) && !tp_fp16_is_layer(node));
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
    return handles_angles(lineages, node) || tp_fp16_feeds_phase(lineages, node) ||
           any_of(lineages, &node->outputs).is_position;
}

static void trace_backward(tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    bool is_angle = handles_angles(lineages, node), feeds_phase = tp_fp16_feeds_phase(lineages, node);
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (!input)
            continue;
        lineages[input->index].is_angle |= is_angle && input->element == ONNX_ELEMENT_FLOAT;
        lineages[input->index].feeds_phase |= feeds_phase;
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
           !tp_fp16_is_layer(node) &&
           tp_onnx_is(node, " Abs Add Concat Div Einsum MatMul Max Min Mul Neg Sub Trilu Where ");
}

static void trace_forward(tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    bool is_position = makes_positions(lineages, node);
    bool is_offset =
        !is_position && tp_onnx_is(node, " Add Sub Sum ") && any_of(lineages, &node->inputs).is_position;
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i]) {
            lineages[node->outputs.items[i]->index].is_position = is_position;
            lineages[node->outputs.items[i]->index].is_offset = is_offset;
        }
}

void tp_fp16_trace_angles(const tp_dataflow *flow, tp_fp16_lineage *lineages)
{
    for (size_t i = 0; i < flow->values.count; i++) {
        const tp_onnx_value *value = flow->values.items[i];
        lineages[i].is_position = value->is_input && !value->tensor && strcasestr(value->name, "position");
    }
    for (size_t i = 0; i < flow->nodes.count; i++)
        trace_forward(lineages, flow->nodes.items[i]);
    for (size_t i = flow->nodes.count; i-- > 0;)
        trace_backward(lineages, flow->nodes.items[i]);
}
