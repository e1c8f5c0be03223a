#include "package/interface.h"

#include <inttypes.h>
#include <stdio.h>

#include "package/config.h"
#include "package/mixing.h"

void tp_add_dims(tp_buffer *buffer, const int64_t *dims, size_t count)
{
    tp_buffer_add_text(buffer, "[");
    for (size_t i = 0; i < count; i++)
        tp_buffer_printf(buffer, "%s %" PRId64, i ? "," : "", dims[i]);
    tp_buffer_add_text(buffer, " ]");
}

int64_t *tp_port_dims(const tp_onnx_port *port, int64_t dims[TP_MAX_RANK])
{
    for (unsigned i = 0; i < port->rank; i++)
        dims[i] = port->dims[i].size;
    return dims;
}

static void settle_output(const tp_inference *inference, const tp_map *input_symbols, bool is_row_wise,
                          tp_endpoint *output)
{
    tp_onnx_port *port = &output->port;
    const tp_inferred *found = tp_inferred_value(inference, port->name);
    if (!port->has_rank && found->has_rank) {
        port->has_rank = true;
        for (; port->rank < found->rank; port->rank++)
            port->dims[port->rank] = (tp_onnx_dim){-1, ""};
    }
    bool agrees = found->has_rank && found->rank == port->rank;
    output->keeps_batch = agrees && port->rank && found->dims[0] == TP_DIM_BATCH;
    for (unsigned i = 0; i < port->rank; i++) {
        tp_onnx_dim *dim = &port->dims[i];
        int64_t inferred = agrees ? found->dims[i] : TP_DIM_UNKNOWN;
        if (dim->size < 0 && inferred >= 0)
            *dim = (tp_onnx_dim){inferred, ""};
        /* torch can give the batch's name to a later dimension that has nothing to do with it. */
        bool repeats_first = i > 0 && strcmp(dim->name, port->dims[0].name) == 0;
        bool follows_input = tp_map_find(input_symbols, tp_string_of(dim->name), NULL) && !repeats_first &&
                             (*dim->name || (i == 0 && is_row_wise));
        bool is_sure = dim->size >= 0 ? inferred < 0 || inferred == dim->size
                                      : inferred != TP_DIM_UNKNOWN || follows_input;
        output->doubtful |= (uint32_t)(!is_sure || (found->has_rank && !agrees)) << i;
    }
}

static int add_endpoint(tp_arena *arena, tp_endpoints *list, tp_map *index, const tp_endpoint *endpoint,
                        tp_error *err)
{
    if (tp_map_find(index, endpoint->port.name, NULL))
        return 0;
    TP_TRY(tp_map_put(arena, index, endpoint->port.name, list->count, err));
    return TP_PUSH(arena, list, err, *endpoint);
}

/* An unnamed dimension counts only in front, where it goes under "". */
static int add_input(tp_arena *arena, const tp_onnx_port *port, tp_interface *interface, tp_map *symbols,
                     tp_error *err)
{
    for (unsigned i = 0; i < port->rank; i++)
        if (port->dims[i].size < 0 && (i == 0 || *port->dims[i].name))
            TP_TRY(tp_map_put(arena, symbols, tp_string_of(port->dims[i].name), 0, err));
    tp_endpoint input = {.port = *port, .keeps_batch = true};
    return add_endpoint(arena, &interface->inputs, &interface->input_index, &input, err);
}

static int check_external_keys(tp_arena *arena, const tp_onnx *onnx, tp_error *err)
{
    tp_messages tensors = {0};
    const tp_message *pair;
    if (onnx->files.count)
        TP_TRY(tp_onnx_collect(arena, onnx->root, tp_onnx_tensor_schema, &tensors, err));
    for (size_t i = 0; i < tensors.count; i++)
        for (size_t at = 0; (pair = tp_message_next(tensors.items[i], ONNX_TENSOR_EXTERNAL, &at));) {
            tp_string key = tp_message_string(pair, ONNX_PAIR_KEY);
            if (!tp_string_is(key, "location") && !tp_string_is(key, "offset") &&
                !tp_string_is(key, "length") && !tp_string_is(key, "checksum"))
                return tp_fail_input(err,
                                     "tensor '%s': ONNX Runtime refuses the external data key '%s'; "
                                     "'tensorpress convert' writes the model without it",
                                     tp_message_string(tensors.items[i], ONNX_TENSOR_NAME).data, key.data);
        }
    return 0;
}

int tp_interface_read_defaults(const tp_onnx *onnx, tp_interface *interface, tp_error *err)
{
    tp_onnx_ports inputs;
    TP_TRY(tp_onnx_read_ports(onnx->arena, onnx->graph, ONNX_GRAPH_INPUT, &inputs, err));
    interface->defaults = (tp_endpoints){0};
    interface->default_index = (tp_map){0};
    bool overridable = tp_message_int(onnx->root, ONNX_MODEL_IR_VERSION) >= ONNX_IR_WITH_DEFAULTS;
    for (size_t i = 0; overridable && i < inputs.count; i++)
        if (inputs.items[i].has_default)
            TP_TRY(add_endpoint(onnx->arena, &interface->defaults, &interface->default_index,
                                &(tp_endpoint){.port = inputs.items[i]}, err));
    return 0;
}

/* Operators of ai.onnx.ml all work row by row. */
static bool is_classical_ml(const tp_onnx_scope *graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (strcmp(tp_onnx_domain(graph->nodes.items[i]->proto), ONNX_ML_DOMAIN) == 0)
            return true;
    return false;
}

int tp_interface_read(tp_arena *arena, tp_onnx *onnx, const tp_map *vouched, tp_interface *interface,
                      tp_error *err)
{
    tp_onnx_ports inputs, outputs;
    tp_dataflow flow;
    tp_inference inference;
    tp_map symbols = {0};
    TP_TRY(check_external_keys(arena, onnx, err));
    TP_TRY(tp_onnx_read_ports(arena, onnx->graph, ONNX_GRAPH_INPUT, &inputs, err));
    TP_TRY(tp_onnx_read_ports(arena, onnx->graph, ONNX_GRAPH_OUTPUT, &outputs, err));
    TP_TRY(tp_dataflow_read(onnx, onnx->graph, &flow, err));
    TP_TRY(tp_infer(&flow, &inference, err));
    *interface = (tp_interface){.is_classical_ml = is_classical_ml(flow.scopes.items[0])};
    TP_TRY(tp_find_mixer(&inference, &interface->mixer, err));
    TP_TRY(tp_find_doubt(arena, &inference, &interface->doubt, err));
    TP_TRY(tp_interface_read_defaults(onnx, interface, err));
    for (size_t i = 0; i < inputs.count; i++)
        if (!inputs.items[i].has_default)
            TP_TRY(add_input(arena, &inputs.items[i], interface, &symbols, err));
    for (size_t i = 0; i < outputs.count; i++) {
        tp_endpoint output = {.port = outputs.items[i]};
        settle_output(&inference, &symbols, interface->is_classical_ml, &output);
        if (vouched && tp_map_find(vouched, output.port.name, NULL))
            output.doubtful = 0;
        TP_TRY(add_endpoint(arena, &interface->outputs, &interface->output_index, &output, err));
    }
    tp_arena_free(flow.scratch);
    return 0;
}

static int check_port(const tp_onnx_port *port, tp_error *err)
{
    if (port->name.size == 0 || !tp_utf8_valid(port->name))
        return tp_fail_input(err, "a config needs a name in UTF-8; rename it");
    if (port->container)
        return tp_fail_input(err, "it is of the kind '%s', and Triton serves only dense tensors",
                             port->container);
    if (!tp_config_type_of(port->element))
        return tp_fail_input(err, "Triton has no type for %s; cast it inside the model",
                             tp_onnx_element_of(port->element)->name);
    if (!port->has_rank)
        return tp_fail_input(err, "its rank is unknown; give --shape %s=DIMS", port->name.data);
    for (unsigned i = 0; i < port->rank; i++)
        if (port->dims[i].size == 0)
            return tp_fail_input(err,
                                 "it has a dimension of 0, which no config can state; make that one dynamic");
    return 0;
}

static size_t endpoint_count(const tp_interface *interface)
{
    return interface->inputs.count + interface->outputs.count;
}

/* The inputs, and then the outputs. */
static const tp_endpoint *endpoint_at(const tp_interface *interface, size_t index)
{
    size_t inputs = interface->inputs.count;
    return index < inputs ? &interface->inputs.items[index] : &interface->outputs.items[index - inputs];
}

int tp_interface_check_servable(const tp_interface *interface, tp_error *err)
{
    for (size_t i = 0; i < endpoint_count(interface); i++) {
        const tp_onnx_port *port = &endpoint_at(interface, i)->port;
        int status = check_port(port, err);
        TP_TRY(tp_error_at(err, status, "%s '%s'", i < interface->inputs.count ? "input" : "output",
                           port->name.data));
    }
    return interface->outputs.count ? 0 : tp_fail_input(err, "the model has no outputs");
}

const tp_endpoint *tp_interface_find_unbatched(const tp_interface *interface)
{
    for (size_t i = 0; i < endpoint_count(interface); i++) {
        const tp_endpoint *endpoint = endpoint_at(interface, i);
        if (endpoint->port.rank == 0 || endpoint->port.dims[0].size >= 0)
            return endpoint;
    }
    return NULL;
}

static tp_label say(const char *before, const char *name, const char *after)
{
    tp_label label;
    (void)snprintf(label.text, sizeof label.text, "%s%.80s%s", before, name, after);
    return label;
}

static tp_label doubt_of(const tp_interface *interface)
{
    tp_label label = {""};
    if (interface->doubt)
        tp_escape_for_terminal(tp_string_of(interface->doubt), label.text, sizeof label.text);
    return label;
}

tp_label tp_interface_mixing(const tp_interface *interface)
{
    if (interface->mixer)
        return say("through ", interface->mixer, ", one request would change the answer to another");
    return interface->rows_mixed ? doubt_of(interface) : (tp_label){""};
}

tp_label tp_interface_batch_obstacle(const tp_interface *interface)
{
    const tp_endpoint *unbatched = tp_interface_find_unbatched(interface);
    if (interface->inputs.count == 0)
        return (tp_label){"the model has no inputs"};
    if (unbatched)
        return say("'", unbatched->port.name.data, "' has no dynamic first dimension");
    if (*tp_interface_mixing(interface).text)
        return tp_interface_mixing(interface);
    const char *batch = interface->inputs.items[0].port.dims[0].name;
    for (size_t i = 0; i < endpoint_count(interface); i++) {
        const tp_endpoint *endpoint = endpoint_at(interface, i);
        const char *name = endpoint->port.name.data, *first = endpoint->port.dims[0].name;
        bool is_row_wise = endpoint->keeps_batch || interface->is_classical_ml;
        if (strcmp(first, batch) != 0 || (!*first && !is_row_wise))
            return say("nothing shows that the first dimension of '", name, "' is the batch");
        for (unsigned axis = 1; *batch && axis < endpoint->port.rank; axis++)
            if (strcmp(endpoint->port.dims[axis].name, batch) == 0)
                return say("'", name, "' has the batch in more than one dimension");
    }
    return doubt_of(interface);
}
