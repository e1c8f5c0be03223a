#include "run/onnx/graph.h"

#include "format/onnx/dataflow.h"
#include "run/onnx/halves.h"
#include "run/onnx/library.h"
#include "run/onnx/session.h"

typedef struct onnx_graph {
    tp_run_graph graph;
    tp_onnx onnx;
    tp_names fetched; /* for each tensor, the value that its readers get */
} onnx_graph;

typedef struct value_notes {
    size_t tensor;              /* counts from 1; 0 for what is none */
    bool varies;                /* an input goes into it */
    const tp_onnx_node *reader; /* the last */
} value_notes;

static int list_ports(tp_arena *arena, const tp_message *graph, uint32_t field, tp_ports *ports,
                      tp_error *err)
{
    tp_onnx_ports declared;
    TP_TRY(tp_onnx_read_ports(arena, graph, field, &declared, err));
    for (const tp_onnx_port *from = declared.items; from != TP_END(&declared); from++) {
        tp_port port = {from->name.data, NULL, tp_onnx_element_of(from->element)->type,
                        .has_rank = from->has_rank, .rank = from->rank};
        bool is_untyped = !tp_message_has(from->message, ONNX_VALUE_TYPE);
        bool has_numbers = tp_type_is_float(port.type) || tp_type_is_integer(port.type) || is_untyped;
        for (unsigned i = 0; i < from->rank; i++)
            port.dims[i] = from->dims[i].size < 0 ? TP_DYNAMIC : from->dims[i].size;
        if (field == ONNX_GRAPH_INPUT ? !from->has_default : has_numbers)
            TP_TRY(TP_PUSH(arena, ports, err, port));
    }
    return 0;
}

/* The output of the node of this kind that reads a value as its data, or NULL. */
static const tp_onnx_value *passed_through(const value_notes *notes, const tp_onnx_value *value,
                                           const char *operator)
{
    const tp_onnx_node *reader = value ? notes[value->index].reader : NULL;
    bool passes = reader && tp_onnx_is_named(reader, operator) && tp_onnx_input(reader, 0) == value;
    return passes && reader->outputs.count ? reader->outputs.items[0] : NULL;
}

/* Rounding belongs to the node before it, and may stand for a Relu that was removed. */
static const char *name_as_read(const value_notes *notes, const tp_onnx_value *value)
{
    const tp_onnx_value *codes = passed_through(notes, value, " QuantizeLinear ");
    const tp_onnx_value *rounded = passed_through(notes, codes, " DequantizeLinear ");
    return rounded && value->uses == 1 ? rounded->name : value->name;
}

static int add_node(tp_arena *arena, onnx_graph *g, value_notes *notes, const tp_onnx_node *node,
                    tp_error *err)
{
    tp_graph_tensor tensor = {.node = tp_onnx_label(node), .operation = tp_onnx_operator(node->proto)};
    bool varies = node->body != NULL, is_plain = !varies;
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *value = node->inputs.items[i];
        if (!value)
            continue;
        const value_notes *input = &notes[value->index];
        varies |= input->varies;
        is_plain &= input->varies || value->weight;
        if (input->tensor)
            TP_TRY(TP_PUSH(arena, &tensor.sources, err, input->tensor - 1));
        if (value->weight)
            TP_TRY(TP_PUSH(arena, &tensor.constants, err, tp_onnx_values(value->weight->tensor)));
    }
    for (size_t i = 0; varies && i < node->outputs.count; i++) {
        const tp_onnx_value *output = node->outputs.items[i];
        if (!output || !output->uses)
            continue;
        tensor.name = output->name;
        tensor.is_plain = is_plain && name_as_read(notes, output) == output->name;
        TP_TRY(TP_PUSH(arena, &g->graph.tensors, err, tensor));
        TP_TRY(TP_PUSH(arena, &g->fetched, err, name_as_read(notes, output)));
        notes[output->index].tensor = g->graph.tensors.count;
        notes[output->index].varies = true;
    }
    return 0;
}

static int list_tensors(tp_arena *arena, onnx_graph *g, tp_error *err)
{
    tp_dataflow flow;
    TP_TRY(tp_dataflow_read(&g->onnx, g->onnx.graph, &flow, err));
    if (flow.damage)
        return tp_fail_input(err, "%s", flow.damage);
    value_notes *notes = TP_NEW_ARRAY(flow.scratch, value_notes, flow.values.count + 1);
    if (!notes)
        return tp_fail_memory(err);
    for (size_t i = 0; i < flow.values.count; i++)
        notes[i].varies = flow.values.items[i]->is_input && !flow.values.items[i]->tensor;
    const tp_onnx_scope *main = flow.scopes.items[0];
    for (size_t i = 0; i < main->nodes.count; i++)
        for (size_t k = 0; k < main->nodes.items[i]->inputs.count; k++)
            if (main->nodes.items[i]->inputs.items[k])
                notes[main->nodes.items[i]->inputs.items[k]->index].reader = main->nodes.items[i];
    for (size_t i = 0; i < main->nodes.count; i++)
        TP_TRY(add_node(arena, g, notes, main->nodes.items[i], err));
    g->graph.hides_halves = tp_onnx_has_halves(&flow);
    tp_arena_free(flow.scratch);
    return 0;
}

static int open_session(const onnx_graph *g, tp_arena *arena, const tp_graph_request *request,
                        const tp_context *context, const tp_ort_session **session, tp_error *err)
{
    tp_ort_request wanted = {g->graph.name, &g->graph.inputs,
                             .keeps_identities = g->graph.hides_halves && !request->is_untouched,
                             .saves_memory = request->watched_count > 0};
    tp_onnx model = g->onnx;
    for (size_t i = 0; i < g->graph.outputs.count; i++)
        TP_TRY(TP_PUSH(arena, &wanted.results, err, g->graph.outputs.items[i].name));
    for (size_t i = 0; i < request->watched_count; i++)
        TP_TRY(TP_PUSH(arena, &wanted.results, err, g->fetched.items[request->watched[i]]));
    if (wanted.keeps_identities) {
        TP_TRY(tp_onnx_copy(arena, &g->onnx, &model, err));
        TP_TRY(tp_onnx_pin_halves(&model, err));
    }
    return tp_ort_open(arena, model.root, &wanted, context, session, err);
}

static int load(const tp_run_graph *graph, tp_arena *arena, const tp_graph_request *request,
                const tp_context *context, const void **session, tp_error *err)
{
    const tp_ort_session *opened = NULL;
    int status = open_session(graph->state, arena, request, context, &opened, err);
    *session = opened;
    return tp_error_at(err, status, "%s", graph->name);
}

static int run(const void *session, const tp_array *inputs, tp_graph_observer observe, void *user,
               tp_worker *worker, tp_error *err)
{
    (void)worker;
    return tp_ort_run(session, inputs, observe, user, err);
}

static int describe(tp_arena *arena, const tp_onnx *onnx, onnx_graph *g, tp_error *err)
{
    const tp_ort *ort;
    TP_TRY(tp_ort_load(&ort, err));
    g->graph.engine = ort->name;
    TP_TRY(tp_onnx_copy(arena, onnx, &g->onnx, err));
    TP_TRY(list_ports(arena, g->onnx.graph, ONNX_GRAPH_INPUT, &g->graph.inputs, err));
    TP_TRY(list_ports(arena, g->onnx.graph, ONNX_GRAPH_OUTPUT, &g->graph.outputs, err));
    return list_tensors(arena, g, err);
}

int tp_onnx_graph_open(tp_arena *arena, const tp_onnx *onnx, const char *name, const tp_run_graph **graph,
                       tp_error *err)
{
    onnx_graph *g = TP_NEW(arena, onnx_graph);
    if (!g)
        return tp_fail_memory(err);
    g->graph = (tp_run_graph){.name = name, .uses_threads = true, .load = load, .run = run, .state = g};
    *graph = &g->graph;
    int status = describe(arena, onnx, g, err);
    return tp_error_at(err, status, "%s", name);
}
