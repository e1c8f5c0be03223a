#include "format/onnx/dataflow.h"

const char *tp_dataflow_new_name(tp_dataflow *flow, const char *stem, const char *suffix)
{
    tp_error ignored;
    const char *name = tp_arena_printf(flow->arena, "%s%s", stem, suffix);
    for (size_t n = flow->taken.count; name && tp_map_find(&flow->taken, tp_string_of(name), NULL); n++)
        name = tp_arena_printf(flow->arena, "%s%s_%zu", stem, suffix, n);
    return name && tp_map_put(flow->scratch, &flow->taken, tp_string_of(name), 0, &ignored) == 0 ? name
                                                                                                 : NULL;
}

void tp_dataflow_release(tp_onnx_value *value)
{
    while (--value->uses == 0 && value->weight) {
        value->is_removed = true;
        if (value->producer)
            value->producer->is_removed = true;
        if (value->weight == value)
            return;
        value = value->producer->inputs.items[0];
    }
}

void tp_onnx_set_input(tp_onnx_node *node, size_t index, const char *name)
{
    tp_field *item = node->proto->fields.items;
    while (item->number != ONNX_NODE_INPUT || item->form != TP_FORM_TEXT || index-- > 0)
        item++;
    item->text = name;
    item->value = strlen(name);
}

tp_messages *tp_dataflow_behind(tp_onnx_value *value)
{
    return value->producer ? &value->producer->after : &value->scope->head;
}

static int append(tp_arena *arena, tp_messages *list, const tp_messages *more, tp_error *err)
{
    for (size_t i = 0; i < more->count; i++)
        TP_TRY(TP_PUSH(arena, list, err, more->items[i]));
    return 0;
}

static int apply_nodes(tp_dataflow *flow, const tp_onnx_scope *scope, tp_error *err)
{
    tp_messages protos = {0};
    TP_TRY(append(flow->scratch, &protos, &scope->head, err));
    for (size_t i = 0; i < scope->nodes.count; i++) {
        const tp_onnx_node *node = scope->nodes.items[i];
        if (!node->is_removed)
            TP_TRY(TP_PUSH(flow->scratch, &protos, err, node->proto));
        TP_TRY(append(flow->scratch, &protos, &node->after, err));
    }
    return tp_message_set_children(flow->arena, scope->graph, ONNX_GRAPH_NODE, &protos, err);
}

/* Drops the initializers, inputs or declarations of values that are gone. */
static int apply_list(tp_dataflow *flow, const tp_onnx_scope *scope, uint32_t field, tp_error *err)
{
    bool has_tensors = field == ONNX_GRAPH_INITIALIZER;
    tp_messages kept = {0};
    tp_message *item;
    for (size_t at = 0; (item = tp_message_next(scope->graph, field, &at));) {
        const tp_onnx_value *value = tp_dataflow_find(
            flow, scope, tp_message_string(item, has_tensors ? ONNX_TENSOR_NAME : ONNX_VALUE_NAME));
        if (!value || !(value->is_removed || (value->is_frozen && field == ONNX_GRAPH_INPUT)))
            TP_TRY(TP_PUSH(flow->scratch, &kept, err, item));
    }
    if (has_tensors)
        TP_TRY(append(flow->scratch, &kept, &scope->initializers, err));
    return tp_message_set_children(flow->arena, scope->graph, field, &kept, err);
}

int tp_dataflow_apply(tp_dataflow *flow, tp_error *err)
{
    for (size_t i = 0; i < flow->scopes.count; i++) {
        const tp_onnx_scope *scope = flow->scopes.items[i];
        TP_TRY(apply_nodes(flow, scope, err));
        TP_TRY(apply_list(flow, scope, ONNX_GRAPH_INITIALIZER, err));
        TP_TRY(apply_list(flow, scope, ONNX_GRAPH_INPUT, err));
        TP_TRY(apply_list(flow, scope, ONNX_GRAPH_VALUE_INFO, err));
    }
    tp_arena_free(flow->scratch);
    *flow = (tp_dataflow){flow->arena, flow->scratch, flow->onnx, .opset = flow->opset};
    if (tp_message_int(flow->onnx->root, ONNX_MODEL_IR_VERSION) >= ONNX_IR_WITH_DEFAULTS)
        return 0;
    return tp_message_set_int(flow->arena, flow->onnx->root, ONNX_MODEL_IR_VERSION, ONNX_IR_WITH_DEFAULTS,
                              err);
}
