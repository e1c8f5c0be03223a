/* What `inspect` adds for ONNX: inputs, outputs, opsets and operator counts. */
#include "format/onnx/graph.h"

#include "format/operator_counts.h"

static void put_port(tp_json_writer *json, const tp_onnx_port *port)
{
    const tp_onnx_element *element = tp_onnx_element_of(port->element);
    const char *type = element->type == TP_TYPE_NONE ? element->name : tp_type_name(element->type);
    tp_json_begin_object(json);
    tp_json_put_string(tp_json_put_key(json, "name"), port->name);
    tp_json_put_text(tp_json_put_key(json, "type"), port->container ? port->container : type);
    tp_json_put_key(json, "shape");
    if (port->has_rank) {
        tp_json_begin_array(json);
        for (unsigned i = 0; i < port->rank; i++) {
            if (*port->dims[i].name)
                tp_json_put_text(json, port->dims[i].name);
            else
                tp_json_put_i64(json, port->dims[i].size);
        }
        tp_json_end_array(json);
    } else {
        tp_json_put_null(json);
    }
    tp_json_end_object(json);
}

static int put_ports(const tp_onnx *onnx, uint32_t field, tp_json_writer *json, tp_error *err)
{
    tp_onnx_ports ports;
    TP_TRY(tp_onnx_read_ports(onnx->arena, onnx->graph, field, &ports, err));
    tp_json_begin_array(json);
    for (size_t i = 0; i < ports.count; i++)
        if (!ports.items[i].has_default)
            put_port(json, &ports.items[i]);
    tp_json_end_array(json);
    return 0;
}

static int put_operators(const tp_onnx *onnx, tp_json_writer *json, tp_error *err)
{
    tp_messages nodes = {0};
    tp_operator_counts counts = {0};
    TP_TRY(tp_onnx_collect(onnx->arena, onnx->root, tp_onnx_node_schema, &nodes, err));
    for (size_t i = 0; i < nodes.count; i++) {
        const char *domain = tp_onnx_domain(nodes.items[i]), *name = tp_onnx_operator(nodes.items[i]);
        if (*domain)
            name = tp_arena_printf(onnx->arena, "%s.%s", domain, name);
        TP_TRY(tp_operator_counts_add(onnx->arena, &counts, name, err));
    }
    tp_operator_counts_sort(&counts);
    tp_operator_counts_put(&counts, json);
    return 0;
}

int tp_onnx_describe(const tp_model *model, tp_json_writer *json, tp_error *err)
{
    const tp_onnx *onnx = tp_onnx_of(model);
    if (!onnx)
        return 0;
    TP_TRY(put_ports(onnx, ONNX_GRAPH_INPUT, tp_json_put_key(json, "inputs"), err));
    TP_TRY(put_ports(onnx, ONNX_GRAPH_OUTPUT, tp_json_put_key(json, "outputs"), err));

    const tp_message *opset;
    tp_json_begin_object(tp_json_put_key(json, "opsets"));
    for (size_t at = 0; (opset = tp_message_next(onnx->root, ONNX_MODEL_OPSET, &at));) {
        tp_string domain = tp_message_string(opset, ONNX_OPSET_DOMAIN);
        tp_json_put_i64(tp_json_put_key(json, domain.size ? domain.data : "ai.onnx"),
                        tp_message_int(opset, ONNX_OPSET_VERSION));
    }
    tp_json_end_object(json);

    tp_json_begin_array(tp_json_put_key(json, "external_data"));
    for (size_t i = 0; i < onnx->files.count; i++)
        tp_json_put_text(json, onnx->files.items[i].location);
    tp_json_end_array(json);
    return put_operators(onnx, tp_json_put_key(json, "operators"), err);
}
