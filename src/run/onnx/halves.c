#include "run/onnx/halves.h"

bool tp_onnx_has_halves(const tp_dataflow *flow)
{
    int64_t half = tp_onnx_element_code(TP_TYPE_F16);
    for (size_t i = 0; i < flow->values.count; i++) {
        const tp_onnx_value *value = flow->values.items[i];
        const tp_onnx_node *maker = value->producer;
        if (value->element == half ||
            (maker && tp_onnx_is(maker, " Cast ") && tp_onnx_attribute_int(maker->proto, "to", 0) == half))
            return true;
    }
    return false;
}

/* Identity takes no map, and in older opsets no sequence. None of these nodes computes a float itself. */
static bool may_give_containers(const tp_onnx_node *node)
{
    const char *name = tp_onnx_operator(node->proto);
    return node->body || strstr(name, "Sequence") || strstr(name, "Optional") ||
           strcmp(tp_onnx_domain(node->proto), ONNX_ML_DOMAIN) == 0;
}

static int add_identity(tp_dataflow *flow, tp_onnx_node *node, const char *input, const char *output,
                        tp_error *err)
{
    tp_message *identity;
    TP_TRY(
        tp_onnx_new_node(flow->arena, "", "Identity", (const char *[]){input, NULL}, output, &identity, err));
    tp_message_remove(identity, ONNX_NODE_NAME);
    return TP_PUSH(flow->scratch, &node->after, err, identity);
}

/* Identity has a float16 kernel and copies nothing. One alone would be widened along with its neighbours. */
static int pin(tp_dataflow *flow, tp_onnx_node *node, tp_field *output, tp_error *err)
{
    const char *made = tp_dataflow_new_name(flow, output->text, "/made");
    const char *stored = tp_dataflow_new_name(flow, output->text, "/stored");
    TP_TRY(made && stored ? add_identity(flow, node, made, stored, err) : tp_fail_memory(err));
    TP_TRY(add_identity(flow, node, stored, output->text, err));
    output->text = made;
    output->value = strlen(made);
    return 0;
}

/* Where types are not declared, it errs on the side of float16. */
static bool may_give_halves(const tp_onnx_node *node, const bool *may_be_half)
{
    if (tp_onnx_is(node, " Cast "))
        return tp_onnx_attribute_int(node->proto, "to", 0) == tp_onnx_element_code(TP_TYPE_F16);
    if (tp_onnx_is(node, " ArgMax ArgMin Equal Greater GreaterOrEqual Less LessOrEqual NonZero Shape Size "))
        return false;
    const tp_message *fill = tp_message_child(tp_onnx_attribute(node->proto, "value"), ONNX_ATTRIBUTE_TENSOR);
    bool may = tp_message_int(fill, ONNX_TENSOR_TYPE) == tp_onnx_element_code(TP_TYPE_F16);
    for (size_t i = 0; i < node->inputs.count; i++)
        may |= node->inputs.items[i] && may_be_half[node->inputs.items[i]->index];
    for (size_t i = 0; node->body && i < node->body->outputs.count; i++)
        may |= may_be_half[node->body->outputs.items[i]->index];
    return may;
}

int tp_onnx_pin_halves(tp_onnx *onnx, tp_error *err)
{
    tp_dataflow flow;
    TP_TRY(tp_dataflow_read(onnx, onnx->graph, &flow, err));
    bool *may_be_half = TP_NEW_ARRAY(flow.scratch, bool, flow.values.count + 1);
    if (!may_be_half)
        return tp_fail_memory(err);
    for (size_t i = 0; i < flow.values.count; i++)
        may_be_half[i] = flow.values.items[i]->element == tp_onnx_element_code(TP_TYPE_F16);
    for (size_t i = 0; i < flow.nodes.count; i++) {
        tp_onnx_node *node = flow.nodes.items[i];
        bool is_half = may_give_halves(node, may_be_half);
        for (size_t k = 0; k < node->outputs.count; k++)
            if (node->outputs.items[k])
                may_be_half[node->outputs.items[k]->index] |= is_half;
        if (!is_half || tp_onnx_is(node, " Constant ") || may_give_containers(node))
            continue;
        for (tp_field *field = node->proto->fields.items; field != TP_END(&node->proto->fields); field++)
            if (field->number == ONNX_NODE_OUTPUT && field->form == TP_FORM_TEXT && field->value)
                TP_TRY(pin(&flow, node, field, err));
    }
    return tp_dataflow_apply(&flow, err);
}
