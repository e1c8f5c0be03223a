#include "run/interpreter/graph.h"

#include <math.h>

#include "format/tflite/operator_rules.h"
#include "run/interpreter/feed.h"
#include "run/interpreter/kernel.h"
#include "run/interpreter/rounding.h"

typedef struct model {
    const tp_circle *circle;
    tp_circle_tensors tensors; /* those of the graph to run */
} model;

typedef TP_VECTOR(size_t) result_list;

typedef struct loaded_model {
    const tp_net *net;
    result_list *results; /* by tensor index: those that it is */
} loaded_model;

typedef struct forward_pass {
    const loaded_model *loaded;
    tp_graph_observer observe;
    void *user;
    tp_worker *worker;
    bool is_lost; /* an index was out of range, which ends a real run */
} forward_pass;

static bool holds_reals(const tp_circle_tensor *tensor)
{
    return !tp_type_is_integer(tensor->type) || tp_circle_has_grid(tensor);
}

static int add_result(tp_arena *arena, loaded_model *loaded, const tp_circle_tensor *tensor, size_t index,
                      tp_error *err)
{
    return TP_PUSH(arena, &loaded->results[tensor->index], err, index);
}

static int load(const tp_run_graph *graph, tp_arena *arena, const tp_graph_request *request,
                const tp_context *context, const void **session, tp_error *err)
{
    const model *m = graph->state;
    const tp_circle_graph *body = m->circle->graphs;
    loaded_model *loaded = TP_NEW(arena, loaded_model);
    if (!loaded || !(loaded->results = TP_NEW_ARRAY(arena, result_list, body->tensors.count)))
        return tp_fail_memory(err);
    *session = loaded;
    TP_TRY(tp_net_build(arena, m->circle, context, &loaded->net, err));
    size_t count = 0;
    for (size_t i = 0; i < body->outputs.count; i++) {
        const tp_circle_tensor *output = body->outputs.items[i];
        if (output->data)
            continue;
        TP_NET_REQUIRE(loaded->net->values[output->index].is_defined, "%s: nothing computes its output '%s'",
                       graph->name, output->name);
        TP_TRY(add_result(arena, loaded, output, count++, err));
    }
    for (size_t i = 0; i < request->watched_count; i++)
        TP_TRY(add_result(arena, loaded, m->tensors.items[request->watched[i]], count++, err));
    return 0;
}

static int show(const forward_pass *p, const tp_net_value *value, const float *data, tp_error *err)
{
    const result_list *results = &p->loaded->results[value->tensor->index];
    tp_array array = {TP_TYPE_F32, value->shape, value->count, data};
    unsigned depth = p->worker->depth;
    if (results->count && !holds_reals(value->tensor) && !p->is_lost) {
        int32_t *integers = tp_worker_scratch(p->worker, value->count * sizeof *integers);
        if (!integers)
            return tp_fail_memory(err);
        for (size_t i = 0; i < value->count; i++)
            integers[i] = (int32_t)tp_net_integer(data[i]);
        array = (tp_array){TP_TYPE_I32, value->shape, value->count, integers};
    }
    for (size_t i = 0; i < results->count; i++)
        TP_TRY(p->observe(p->user, results->items[i], &array, err));
    p->worker->depth = depth;
    return 0;
}

static int step(void *user, tp_net_call *call, tp_error *err)
{
    forward_pass *p = user;
    const tp_net_node *node = call->node;
    if (!node->is_folded && !p->is_lost)
        tp_net_execute(call, true);
    if (call->problem && !p->loaded->net->is_quantized)
        return tp_circle_blame(node->op, tp_fail_input(err, "%s", call->problem), err);
    p->is_lost |= call->problem != NULL;
    for (size_t i = 0; i < node->out_count; i++) {
        for (size_t at = 0; p->is_lost && !node->is_folded && at < node->out[i]->count; at++)
            call->out[i][at] = NAN;
        TP_TRY(show(p, node->out[i], call->out[i], err));
    }
    return 0;
}

static int run(const void *session, const tp_array *inputs, tp_graph_observer observe, void *user,
               tp_worker *worker, tp_error *err)
{
    forward_pass p = {session, observe, user, worker, false};
    const tp_net *net = p.loaded->net;
    tp_net_session memory;
    TP_TRY(tp_net_feed(net, inputs, worker, &memory, err));
    for (size_t i = 0; i < net->graph->inputs.count; i++) {
        const tp_net_value *input = &net->values[net->graph->inputs.items[i]->index];
        float *data = tp_net_data(&memory, input);
        if (tp_net_is_rounded(input->tensor))
            tp_net_round(input->tensor, data, data, input->count);
        TP_TRY(show(&p, input, data, err));
    }
    return tp_net_walk(&memory, step, &p, err);
}

static int list_ports(tp_arena *arena, const tp_circle *circle, const tp_circle_tensors *tensors,
                      bool takes_constants, tp_ports *ports, tp_error *err)
{
    for (size_t i = 0; i < tensors->count; i++) {
        tp_port port = tp_net_port(circle, tensors->items[i]);
        port.type = tp_circle_has_grid(tensors->items[i]) ? TP_TYPE_F32 : port.type;
        if (takes_constants || !tensors->items[i]->data)
            TP_TRY(TP_PUSH(arena, ports, err, port));
    }
    return 0;
}

/* `places` has one more than the place of each tensor that is listed. */
static int list_outputs_of(tp_arena *arena, const tp_circle_operator *op, size_t *places, model *m,
                           tp_run_graph *graph, tp_error *err)
{
    tp_graph_tensor entry = {.node = tp_circle_layer_name(op),
                             .operation = tp_arena_strdup(arena, tp_circle_operator_name(op).text)};
    if (!entry.operation)
        return tp_fail_memory(err);
    for (size_t i = 0; i < op->inputs.count; i++)
        if (op->inputs.items[i] && places[op->inputs.items[i]->index])
            TP_TRY(TP_PUSH(arena, &entry.sources, err, places[op->inputs.items[i]->index] - 1));
    for (size_t i = 0; i < op->outputs.count; i++) {
        tp_circle_tensor *output = op->outputs.items[i];
        if (!output || !*output->name)
            continue;
        entry.name = output->name;
        entry.limits = tp_net_is_rounded(output) ? tp_net_limits(output) : (tp_range){0, 0};
        TP_TRY(TP_PUSH(arena, &graph->tensors, err, entry));
        TP_TRY(TP_PUSH(arena, &m->tensors, err, output));
        places[output->index] = m->tensors.count;
    }
    return 0;
}

int tp_net_graph_open(tp_arena *arena, const tp_circle *circle, const char *name, const tp_run_graph **result,
                      tp_error *err)
{
    const tp_circle_graph *body = circle->graphs;
    tp_run_graph *graph = TP_NEW(arena, tp_run_graph);
    model *m = TP_NEW(arena, model);
    size_t *places = TP_NEW_ARRAY(arena, size_t, body->tensors.count);
    if (!graph || !m || !places)
        return tp_fail_memory(err);
    m->circle = circle;
    *graph = (tp_run_graph){
        name,
        "our own interpreter, which imitates the integer kernels in floats: its latency is not LiteRT's",
        .load = load, .run = run, .state = m};
    *result = graph;
    TP_TRY(list_ports(arena, circle, &body->inputs, true, &graph->inputs, err));
    TP_TRY(list_ports(arena, circle, &body->outputs, false, &graph->outputs, err));
    for (size_t i = 0; i < body->operators.count; i++)
        if (body->operators.items[i]->code != TP_OP_DENSIFY)
            TP_TRY(list_outputs_of(arena, body->operators.items[i], places, m, graph, err));
    return 0;
}
