#include "format/onnx/dataflow.h"

tp_onnx_value *tp_dataflow_find(const tp_dataflow *flow, const tp_onnx_scope *scope, tp_string name)
{
    for (size_t at; scope; scope = scope->parent)
        if (tp_map_find(&scope->names, name, &at))
            return flow->values.items[at];
    return NULL;
}

tp_onnx_value *tp_onnx_input(const tp_onnx_node *node, size_t index)
{
    return index < node->inputs.count ? node->inputs.items[index] : NULL;
}

const tp_onnx_value *tp_onnx_look_back(const tp_onnx_value *value, const char *operators)
{
    while (value && value->producer && tp_onnx_is(value->producer, operators)) {
        const tp_onnx_value *from = tp_onnx_input(value->producer, 0);
        if (!from || from->index >= value->index) /* a damaged graph may go round */
            break;
        value = from;
    }
    return value;
}

const char *tp_onnx_label(const tp_onnx_node *node)
{
    tp_string name = tp_message_string(node->proto, ONNX_NODE_NAME);
    return name.size ? name.data : tp_message_string_at(node->proto, ONNX_NODE_OUTPUT, 0).data;
}

bool tp_onnx_is_named(const tp_onnx_node *node, const char *names)
{
    const char *name = tp_onnx_operator(node->proto);
    size_t length = strlen(name);
    if (length == 0 || strchr(name, ' '))
        return false;
    for (const char *at = names; (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

bool tp_onnx_is(const tp_onnx_node *node, const char *names)
{
    return tp_onnx_is_named(node, names) && !*tp_onnx_domain(node->proto);
}

/* `text` is NULL when memory has run out. */
static int note_damage(tp_dataflow *flow, const char *text, tp_error *err)
{
    if (!flow->damage)
        flow->damage = text;
    return text ? 0 : tp_fail_memory(err);
}

static int define(tp_dataflow *flow, tp_onnx_scope *scope, tp_string name, tp_onnx_value **value,
                  tp_error *err)
{
    if (strlen(name.data) != name.size)
        TP_TRY(note_damage(flow, tp_arena_printf(flow->arena, "the name '%s' holds a NUL", name.data), err));
    if (tp_map_find(&scope->names, name, NULL))
        TP_TRY(note_damage(
            flow, tp_arena_printf(flow->arena, "the graph is damaged: it defines '%s' twice", name.data),
            err));
    *value = TP_NEW(flow->scratch, tp_onnx_value);
    if (!*value)
        return tp_fail_memory(err);
    **value = (tp_onnx_value){.index = flow->values.count, .name = name.data, .scope = scope};
    TP_TRY(tp_map_put(flow->scratch, &scope->names, name, flow->values.count, err));
    TP_TRY(tp_map_put(flow->scratch, &flow->taken, name, 0, err));
    return TP_PUSH(flow->scratch, &flow->values, err, *value);
}

static void make_constant(tp_onnx_value *value, tp_message *tensor)
{
    if (!tp_onnx_values(tensor))
        return;
    value->tensor = tensor;
    value->weight = value;
    value->element = tp_message_int(tensor, ONNX_TENSOR_TYPE);
}

static int define_initializers(tp_dataflow *flow, tp_onnx_scope *scope, tp_error *err)
{
    tp_message *tensor;
    tp_onnx_value *value;
    for (size_t at = 0; (tensor = tp_message_next(scope->graph, ONNX_GRAPH_INITIALIZER, &at));) {
        TP_TRY(define(flow, scope, tp_message_string(tensor, ONNX_TENSOR_NAME), &value, err));
        make_constant(value, tensor);
    }
    for (size_t at = 0; (tensor = tp_message_next(scope->graph, ONNX_GRAPH_SPARSE_INITIALIZER, &at));) {
        const tp_message *values = tp_message_child(tensor, ONNX_SPARSE_VALUES);
        TP_TRY(define(flow, scope, tp_message_string(values, ONNX_TENSOR_NAME), &value, err));
        value->element = tp_message_int(values, ONNX_TENSOR_TYPE);
    }
    return 0;
}

/* Old files must list every initializer as an input. In newer ones a subgraph's input is always fed. */
static int define_inputs(tp_dataflow *flow, tp_onnx_scope *scope, tp_error *err)
{
    bool is_old = tp_message_int(flow->onnx->root, ONNX_MODEL_IR_VERSION) < ONNX_IR_WITH_DEFAULTS;
    const tp_message *input;
    for (size_t at = 0; (input = tp_message_next(scope->graph, ONNX_GRAPH_INPUT, &at));) {
        tp_string name = tp_message_string(input, ONNX_VALUE_NAME);
        tp_onnx_value *value = tp_dataflow_find(flow, scope, name);
        if (!value || value->scope != scope)
            TP_TRY(define(flow, scope, name, &value, err));
        value->is_input = true;
        value->is_frozen = is_old && value->tensor;
        if (scope->parent && !is_old) {
            value->weight = NULL;
            value->tensor = NULL;
        }
    }
    return 0;
}

static int define_node(tp_dataflow *flow, tp_onnx_scope *scope, tp_message *proto, tp_error *err)
{
    tp_onnx_node *node = TP_NEW(flow->scratch, tp_onnx_node);
    if (!node)
        return tp_fail_memory(err);
    *node = (tp_onnx_node){.proto = proto, .scope = scope};
    tp_string name;
    for (size_t at = 0; tp_message_next_string(proto, ONNX_NODE_OUTPUT, &at, &name);) {
        tp_onnx_value *value = NULL;
        if (name.size) {
            TP_TRY(define(flow, scope, name, &value, err));
            value->producer = node;
        }
        TP_TRY(TP_PUSH(flow->scratch, &node->outputs, err, value));
    }
    if (node->outputs.count == 1 && node->outputs.items[0] && tp_onnx_is(node, " Constant "))
        make_constant(node->outputs.items[0],
                      tp_message_child(tp_onnx_attribute(proto, "value"), ONNX_ATTRIBUTE_TENSOR));
    TP_TRY(tp_map_put(flow->scratch, &flow->taken, tp_message_string(proto, ONNX_NODE_NAME), 0, err));
    return TP_PUSH(flow->scratch, &scope->nodes, err, node);
}

static int read_declarations(tp_dataflow *flow, tp_onnx_scope *scope, uint32_t field, tp_error *err)
{
    const tp_message *declared;
    for (size_t at = 0; (declared = tp_message_next(scope->graph, field, &at));) {
        const tp_message *type = tp_message_child(declared, ONNX_VALUE_TYPE);
        const tp_message *tensor = tp_message_child(type, ONNX_TYPE_TENSOR);
        tp_string name = tp_message_string(declared, ONNX_VALUE_NAME);
        tp_onnx_value *value = tp_dataflow_find(flow, scope, name);
        TP_TRY(tp_map_put(flow->scratch, &flow->taken, name, 0, err));
        if (value && !value->element && type && type->fields.count)
            value->element = tensor ? tp_message_int(tensor, ONNX_TENSOR_TYPE_ELEMENT) : -1;
        if (value && field == ONNX_GRAPH_OUTPUT) {
            value->is_output = true;
            value->uses++;
            TP_TRY(TP_PUSH(flow->scratch, &scope->outputs, err, value));
        }
    }
    return 0;
}

/* Exporters reach a weight that is shared or tied through such nodes. */
static int follow_weight(tp_dataflow *flow, const tp_onnx_node *node, tp_error *err)
{
    const tp_onnx_value *from = tp_onnx_input(node, 0);
    if (!from || !from->weight || node->inputs.count != 1 || node->outputs.count != 1 ||
        !node->outputs.items[0])
        return 0;
    bool turns = tp_onnx_is(node, " Transpose ") && tp_onnx_values(from->weight->tensor)->shape.rank == 2;
    if (!turns && !tp_onnx_is(node, " Identity "))
        return 0;
    tp_numbers order = {0};
    const tp_message *perm = tp_onnx_attribute(node->proto, "perm");
    if (perm)
        TP_TRY(tp_message_numbers(flow->scratch, perm, ONNX_ATTRIBUTE_INTS, &order, err));
    node->outputs.items[0]->weight = from->weight;
    node->outputs.items[0]->is_transposed =
        from->is_transposed != (turns && (!order.count || order.items[0]));
    return 0;
}

static int read_scope(tp_dataflow *flow, tp_message *graph, tp_onnx_node *owner, tp_error *err);

static int connect_node(tp_dataflow *flow, tp_onnx_node *node, tp_error *err)
{
    tp_string name;
    for (size_t at = 0; tp_message_next_string(node->proto, ONNX_NODE_INPUT, &at, &name);) {
        tp_onnx_value *value = name.size ? tp_dataflow_find(flow, node->scope, name) : NULL;
        if (name.size && !value) {
            const char *text = tp_arena_printf(
                flow->scratch, "node '%s': the graph is damaged: nothing defines its input '%s'",
                tp_onnx_label(node), name.data);
            TP_TRY(note_damage(flow, text, err));
            TP_TRY(define(flow, node->scope, name, &value, err));
        }
        if (value)
            value->uses++;
        TP_TRY(TP_PUSH(flow->scratch, &node->inputs, err, value));
    }
    tp_message *attribute, *graph;
    for (size_t at = 0; (attribute = tp_message_next(node->proto, ONNX_NODE_ATTRIBUTE, &at));) {
        if ((graph = tp_message_child(attribute, ONNX_ATTRIBUTE_GRAPH)))
            TP_TRY(read_scope(flow, graph, node, err));
        for (size_t next = 0; (graph = tp_message_next(attribute, ONNX_ATTRIBUTE_GRAPHS, &next));)
            TP_TRY(read_scope(flow, graph, node, err));
    }
    TP_TRY(follow_weight(flow, node, err));
    node->index = flow->nodes.count;
    return TP_PUSH(flow->scratch, &flow->nodes, err, node);
}

static int read_scope(tp_dataflow *flow, tp_message *graph, tp_onnx_node *owner, tp_error *err)
{
    tp_onnx_scope *scope = TP_NEW(flow->scratch, tp_onnx_scope);
    if (!scope)
        return tp_fail_memory(err);
    *scope = (tp_onnx_scope){.graph = graph, .parent = owner ? owner->scope : NULL};
    if (owner)
        owner->body = scope;
    TP_TRY(TP_PUSH(flow->scratch, &flow->scopes, err, scope));
    bool is_graph = graph->schema == tp_onnx_graph_schema;
    if (is_graph) {
        TP_TRY(define_initializers(flow, scope, err));
        TP_TRY(define_inputs(flow, scope, err));
    }
    tp_message *proto;
    for (size_t at = 0;
         (proto = tp_message_next(graph, is_graph ? ONNX_GRAPH_NODE : ONNX_FUNCTION_NODE, &at));)
        TP_TRY(define_node(flow, scope, proto, err));
    for (uint32_t field = ONNX_GRAPH_INPUT; is_graph && field <= ONNX_GRAPH_VALUE_INFO; field++)
        TP_TRY(read_declarations(flow, scope, field, err));
    for (size_t i = 0; i < scope->nodes.count; i++)
        TP_TRY(connect_node(flow, scope->nodes.items[i], err));
    return 0;
}

static void free_scratch(void *arena)
{
    tp_arena_free(arena);
}

int tp_dataflow_read(tp_onnx *onnx, tp_message *body, tp_dataflow *flow, tp_error *err)
{
    *flow = (tp_dataflow){onnx->arena, TP_NEW(onnx->arena, tp_arena), onnx, .opset = tp_onnx_opset(onnx, "")};
    TP_TRY(flow->scratch ? tp_arena_defer(onnx->arena, free_scratch, flow->scratch, err)
                         : tp_fail_memory(err));
    return read_scope(flow, body, NULL, err);
}
