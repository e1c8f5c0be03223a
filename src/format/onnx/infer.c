#include "format/onnx/infer.h"

static const tp_inferred unknown = {0}, omitted = {.is_steady = true};

static tp_inferred *find_value(const tp_inference *inference, tp_string name)
{
    const tp_onnx_value *value = tp_dataflow_find(inference->flow, inference->flow->scopes.items[0], name);
    return value ? &inference->values[value->index] : NULL;
}

const tp_inferred *tp_inferred_value(const tp_inference *inference, tp_string name)
{
    const tp_inferred *value = find_value(inference, name);
    return value ? value : &unknown;
}

const tp_inferred *tp_operator_input(const tp_infer_step *step, size_t index)
{
    const tp_onnx_value *value = tp_onnx_input(step->node, index);
    return value ? &step->inference->values[value->index] : &omitted;
}

tp_infer_step tp_infer_step_of(const tp_inference *inference, const tp_onnx_node *node)
{
    tp_infer_step step = {inference, node, NULL};
    step.x = tp_operator_input(&step, 0);
    return step;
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
    list->count = (unsigned)tensor->count;
    int status =
        tp_tensor_get_raw(tensor, 0, list->count, is_narrow ? (void *)narrow : list->items, &ignored);
    for (unsigned i = 0; status == 0 && is_narrow && i < list->count; i++)
        list->items[i] = narrow[i];
    return status == 0;
}

bool tp_operator_ints(const tp_infer_step *step, const char *attribute, size_t input, tp_int_list *list)
{
    const tp_message *given = tp_onnx_attribute(step->node->proto, attribute);
    if (!given)
        return tp_known_ints(tp_operator_input(step, input), list) || !tp_onnx_input(step->node, input);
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
    tp_int_list *kept = TP_NEW(step->inference->flow->scratch, tp_int_list);
    if (!kept)
        return tp_fail_memory(err);
    *kept = values;
    y->folded = kept;
    return 0;
}

static int infer_node(tp_inference *inference, const tp_onnx_node *node, tp_error *err)
{
    tp_infer_step step = tp_infer_step_of(inference, node);
    bool is_steady = !tp_onnx_is_named(node, " If Loop Scan ");
    for (size_t i = 0; i < node->inputs.count; i++)
        is_steady &= tp_operator_input(&step, i)->is_steady;
    for (size_t i = 0; i < node->outputs.count; i++) {
        const tp_onnx_value *output = node->outputs.items[i];
        if (!output)
            continue;
        tp_inferred y = of_constant(tp_onnx_values(output->tensor));
        if (!output->tensor && i < 2)
            tp_infer_output(&step, i, &y);
        if (i == 0)
            TP_TRY(fold(&step, &y, err));
        y.is_steady = is_steady || tp_onnx_is_named(node, " Shape Size ");
        adopt_noted_sizes(&inference->values[output->index], &y);
        inference->values[output->index] = y;
    }
    return 0;
}

static int read_port(tp_inference *inference, const tp_onnx_port *port, tp_error *err)
{
    tp_inferred *value = find_value(inference, port->name);
    if (!value)
        return 0;
    *value = (tp_inferred){.has_rank = port->has_rank, .is_steady = port->has_default, .rank = port->rank};
    for (unsigned i = 0; i < port->rank; i++) {
        tp_string name = tp_string_of(port->dims[i].name);
        size_t symbol = inference->symbols.count + 1;
        if (name.size && !tp_map_find(&inference->symbols, name, &symbol))
            TP_TRY(tp_map_put(inference->flow->scratch, &inference->symbols, name, symbol, err));
        if (port->dims[i].size >= 0)
            value->dims[i] = port->dims[i].size;
        else if (name.size)
            value->dims[i] = TP_DIM_BATCH - (int64_t)symbol;
        else
            value->dims[i] = i == 0 ? TP_DIM_BATCH : TP_DIM_DYNAMIC;
    }
    return 0;
}

static int read_declared_shapes(tp_inference *inference, const tp_message *graph, tp_error *err)
{
    tp_arena *arena = inference->flow->scratch;
    tp_onnx_ports inputs, noted;
    TP_TRY(tp_onnx_read_ports(arena, graph, ONNX_GRAPH_INPUT, &inputs, err));
    TP_TRY(tp_onnx_read_ports(arena, graph, ONNX_GRAPH_VALUE_INFO, &noted, err));
    /* Symbol 0 is the batch. */
    for (size_t i = 0; i < inputs.count && inference->symbols.count == 0; i++)
        if (!inputs.items[i].has_default && inputs.items[i].rank)
            TP_TRY(
                tp_map_put(arena, &inference->symbols, tp_string_of(inputs.items[i].dims[0].name), 0, err));
    for (size_t i = 0; i < noted.count; i++)
        TP_TRY(read_port(inference, &noted.items[i], err));
    for (size_t i = 0; i < inputs.count; i++)
        TP_TRY(read_port(inference, &inputs.items[i], err));
    return 0;
}

int tp_infer(const tp_dataflow *flow, tp_inference *inference, tp_error *err)
{
    *inference = (tp_inference){flow, .values = TP_NEW_ARRAY(flow->scratch, tp_inferred, flow->values.count)};
    if (!inference->values)
        return tp_fail_memory(err);
    if (flow->scopes.items[0]->graph == flow->onnx->graph)
        TP_TRY(read_declared_shapes(inference, flow->onnx->graph, err));
    for (size_t i = 0; i < flow->values.count; i++) {
        const tp_onnx_value *value = flow->values.items[i];
        bool is_overridable = value->is_input && !value->is_frozen;
        if (value->tensor && !value->producer && !is_overridable)
            inference->values[i] = of_constant(tp_onnx_values(value->tensor));
    }
    for (size_t i = 0; i < flow->nodes.count; i++)
        TP_TRY(infer_node(inference, flow->nodes.items[i], err));
    return 0;
}
