#include "format/onnx/infer.h"

const tp_inferred *tp_inferred_value(const tp_inference *inference, tp_string name)
{
    static const tp_inferred unknown = {0}, omitted = {.is_steady = true};
    size_t at;
    if (name.size == 0)
        return &omitted;
    return tp_map_find(&inference->index, name, &at) ? &inference->values.items[at] : &unknown;
}

const tp_inferred *tp_operator_input(const tp_infer_step *step, size_t index)
{
    return tp_inferred_value(step->inference, tp_message_string_at(step->node, ONNX_NODE_INPUT, index));
}

bool tp_operator_is(const tp_infer_step *step, const char *names)
{
    const char *name = tp_onnx_operator(step->node);
    size_t length = strlen(name);
    for (const char *at = names; length && *at && (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

/* A tensor that cannot be read is merely not known here: copying the model will say why. */
bool tp_known_ints(const tp_inferred *value, tp_int_list *list)
{
    const tp_tensor *tensor = value->constant;
    *list = value->folded ? *value->folded : (tp_int_list){0};
    if (!tensor)
        return value->folded != NULL;
    int32_t narrow[TP_MOST_INTS];
    bool is_narrow = tensor->type == TP_TYPE_I32;
    if (tensor->count > TP_MOST_INTS || (!is_narrow && tensor->type != TP_TYPE_I64))
        return false;
    tp_error ignored;
    tp_worker worker = {0};
    list->count = (unsigned)tensor->count;
    int status =
        tp_tensor_read(tensor, 0, list->count, is_narrow ? (void *)narrow : list->items, &worker, &ignored);
    tp_worker_free(&worker);
    for (unsigned i = 0; status == 0 && is_narrow && i < list->count; i++)
        list->items[i] = narrow[i];
    return status == 0;
}

bool tp_operator_ints(const tp_infer_step *step, const char *attribute, size_t input, tp_int_list *list)
{
    const tp_message *given = tp_onnx_attribute(step->node, attribute);
    if (!given)
        return tp_known_ints(tp_operator_input(step, input), list) ||
               tp_message_string_at(step->node, ONNX_NODE_INPUT, input).size == 0;
    tp_error ignored;
    tp_reader reader;
    tp_reader_init(&reader, NULL, 0, &ignored);
    tp_number_cursor cursor = tp_message_cursor(given, ONNX_ATTRIBUTE_INTS);
    *list = (tp_int_list){0};
    for (uint64_t value; tp_number_cursor_next(&cursor, &reader, &value);) {
        if (list->count == TP_MOST_INTS)
            return false;
        list->items[list->count++] = (int64_t)value;
    }
    return reader.status == 0 && !tp_message_has(given, ONNX_ATTRIBUTE_REFERENCE);
}

static int remember(tp_inference *inference, tp_string name, const tp_inferred *value, tp_error *err)
{
    TP_TRY(TP_PUSH(inference->arena, &inference->values, err, *value));
    return tp_map_put(inference->arena, &inference->index, name, inference->values.count - 1, err);
}

static tp_inferred of_constant(const tp_tensor *tensor)
{
    tp_inferred value = {.has_rank = tensor != NULL, .is_steady = true, .constant = tensor};
    for (; tensor && value.rank < tensor->shape.rank; value.rank++)
        value.dims[value.rank] = (int64_t)tensor->shape.dims[value.rank];
    return value;
}

/* ONNX Runtime believes the sizes that a file notes for values inside the graph. */
static void adopt_noted_sizes(const tp_inferred *noted, tp_inferred *y)
{
    for (unsigned i = 0; y->has_rank && noted->has_rank && noted->rank == y->rank && i < y->rank; i++)
        if (noted->dims[i] >= 0)
            y->dims[i] = y->dims[i] < 0 || y->dims[i] == noted->dims[i] ? noted->dims[i] : TP_DIM_UNKNOWN;
}

static int fold(const tp_infer_step *step, tp_inferred *y, tp_error *err)
{
    tp_int_list values;
    if (!tp_infer_values(step, y, &values))
        return 0;
    tp_int_list *kept = TP_NEW(step->inference->arena, tp_int_list);
    if (!kept)
        return tp_fail_memory(err);
    *kept = values;
    y->folded = kept;
    return 0;
}

static int infer_node(tp_inference *inference, const tp_message *node, tp_error *err)
{
    tp_infer_step step = {inference, node, NULL};
    tp_inferred x = *tp_operator_input(&step, 0); /* a copy, as the values move when they grow */
    step.x = &x;
    if (!inference->mixer && tp_operator_mixes_rows(&step))
        inference->mixer = tp_onnx_operator(node);
    inference->is_classical_ml |= strcmp(tp_onnx_domain(node), ONNX_ML_DOMAIN) == 0;

    bool is_steady = !tp_operator_is(&step, " If Loop Scan ");
    tp_string name;
    for (size_t at = 0; tp_message_next_string(node, ONNX_NODE_INPUT, &at, &name);)
        is_steady &= tp_inferred_value(inference, name)->is_steady;
    for (size_t at = 0, output = 0; tp_message_next_string(node, ONNX_NODE_OUTPUT, &at, &name); output++) {
        tp_inferred y = {0};
        if (output == 0 && tp_onnx_node_is(node, "", "Constant"))
            y = of_constant(
                tp_onnx_values(tp_message_child(tp_onnx_attribute(node, "value"), ONNX_ATTRIBUTE_TENSOR)));
        else if (output < 2)
            tp_infer_output(&step, output, &y);
        if (output == 0)
            TP_TRY(fold(&step, &y, err));
        y.is_steady = is_steady || tp_operator_is(&step, " Shape Size ");
        adopt_noted_sizes(tp_inferred_value(inference, name), &y);
        TP_TRY(remember(inference, name, &y, err));
    }
    return 0;
}

static int infer_nodes(tp_inference *inference, const tp_message *owner, uint32_t field, tp_error *err)
{
    const tp_message *node;
    for (size_t at = 0; (node = tp_message_next(owner, field, &at));)
        TP_TRY(infer_node(inference, node, err));
    return 0;
}

static int remember_initializers(tp_inference *inference, const tp_message *graph, tp_error *err)
{
    const tp_message *tensor;
    for (size_t at = 0; (tensor = tp_message_next(graph, ONNX_GRAPH_INITIALIZER, &at));) {
        tp_inferred value = of_constant(tp_onnx_values(tensor));
        TP_TRY(remember(inference, tp_message_string(tensor, ONNX_TENSOR_NAME), &value, err));
    }
    return 0;
}

static int remember_port(tp_inference *inference, const tp_onnx_port *port, tp_error *err)
{
    tp_inferred value = {.has_rank = port->has_rank, .is_steady = port->has_default, .rank = port->rank};
    for (unsigned i = 0; i < port->rank; i++) {
        tp_string name = tp_string_of(port->dims[i].name);
        size_t symbol = inference->symbols.count + 1;
        if (name.size && !tp_map_find(&inference->symbols, name, &symbol))
            TP_TRY(tp_map_put(inference->arena, &inference->symbols, name, symbol, err));
        value.dims[i] = port->dims[i].size >= 0 ? port->dims[i].size
                        : name.size             ? TP_DIM_BATCH - (int64_t)symbol
                        : i == 0                ? TP_DIM_BATCH
                                                : TP_DIM_DYNAMIC;
    }
    return remember(inference, port->name, &value, err);
}

static int infer_main_graph(tp_inference *inference, const tp_onnx *onnx, const tp_onnx_ports *inputs,
                            tp_error *err)
{
    for (size_t i = 0; i < inputs->count && inference->symbols.count == 0; i++)
        if (!inputs->items[i].has_default && inputs->items[i].rank)
            TP_TRY(tp_map_put(inference->arena, &inference->symbols,
                              tp_string_of(inputs->items[i].dims[0].name), 0, err));
    tp_onnx_ports noted;
    TP_TRY(tp_onnx_read_ports(inference->arena, onnx->graph, ONNX_GRAPH_VALUE_INFO, &noted, err));
    for (size_t i = 0; i < noted.count; i++)
        TP_TRY(remember_port(inference, &noted.items[i], err));
    TP_TRY(remember_initializers(inference, onnx->graph, err));
    /* From IR 4 on a caller may override an initializer that is an input, so it is no constant. */
    bool overridable = tp_message_int(onnx->root, ONNX_MODEL_IR_VERSION) >= 4;
    for (size_t i = 0; i < inputs->count; i++)
        if (!inputs->items[i].has_default || overridable)
            TP_TRY(remember_port(inference, &inputs->items[i], err));
    return infer_nodes(inference, onnx->graph, ONNX_GRAPH_NODE, err);
}

int tp_infer(tp_arena *arena, const tp_onnx *onnx, const tp_onnx_ports *inputs, tp_inference *inference,
             tp_error *err)
{
    *inference = (tp_inference){.arena = arena, .opset = tp_onnx_opset(onnx, "")};
    TP_TRY(infer_main_graph(inference, onnx, inputs, err));

    /* Subgraphs and functions are only searched for operators that mix rows, each with names of its own. */
    tp_messages bodies = {0};
    TP_TRY(tp_onnx_collect(arena, onnx->graph, tp_onnx_graph_schema, &bodies, err));
    TP_TRY(tp_message_children(arena, onnx->root, ONNX_MODEL_FUNCTION, &bodies, err));
    for (size_t i = 1; i < bodies.count && !inference->mixer; i++) {
        tp_inference inner = {.arena = arena, .opset = inference->opset};
        bool is_graph = bodies.items[i]->schema == tp_onnx_graph_schema;
        if (is_graph)
            TP_TRY(remember_initializers(&inner, bodies.items[i], err));
        TP_TRY(infer_nodes(&inner, bodies.items[i], is_graph ? ONNX_GRAPH_NODE : ONNX_FUNCTION_NODE, err));
        inference->mixer = inner.mixer;
    }
    return 0;
}
