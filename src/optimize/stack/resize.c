/* A stack takes the place of its first table, and the others stay as variables without rows. So no function
 * gains or loses an argument, and no object its number: only shapes change. */
#include "optimize/stack/tables.h"

/* TensorFlow checks the shape of an initial value, though no loader computes it. */
static int fit_initializer(tp_tf_graph *graph, tp_node *assign, const tp_embedding_table *table,
                           tp_error *err)
{
    const tp_bundle_entry *key = table->keys.items[0];
    const int64_t dims[] = {(int64_t)table->new_rows, (int64_t)key->shape.dims[1]};
    tp_tf_builder b = {.graph = graph, .scope = assign->name, .near = assign, .err = err};
    tp_edge shape = tp_tf_integers(&b, TF_INT64, dims, &(tp_shape){1, {2}});
    tp_edge zeros = TF_ADD(&b, "Fill", .inputs = {shape, tp_tf_scalar(&b, key->dtype, 0)},
                           .attrs = {TF_TYPE("T", key->dtype), TF_TYPE("index_type", TF_INT64)});
    tp_tf_set_input(&b, assign, 1, zeros);
    return b.status;
}

static int resize_node(tp_tf_graph *graph, tp_node *node, const tp_embedding_table *table, tp_error *err)
{
    /* A function may run a read that nothing uses, and that would copy the whole stack. */
    if (graph->function && tp_node_is(node, "ReadVariableOp"))
        node->waived = node->disposable = true;
    TP_TRY(tp_is_initializer(node) ? fit_initializer(graph, node, table, err) : 0);
    return tp_tf_set_rows(graph, node, table->new_rows, err);
}

static int resize_objects(tp_pass_job *job, const tp_embedding_tables *tables, const tp_message *objects,
                          tp_error *err)
{
    const tp_message *object;
    for (size_t at = 0, number = 0; (object = tp_message_next(objects, TF_OBJECTS_NODE, &at)); number++) {
        const tp_embedding_table *table =
            tp_table_at(job, tables, tp_object_place(job->saved->bundle, &tables->families, number));
        tp_message *shape = tp_message_child(tp_message_child(object, TF_OBJECT_VARIABLE), TF_VARIABLE_SHAPE);
        TP_TRY(table && table->is_stacked ? tp_tf_shape_set_rows(job->arena, shape, table->new_rows, err)
                                          : 0);
    }
    return 0;
}

int tp_tables_resize(tp_pass_job *job, const tp_embedding_tables *tables, tp_error *err)
{
    for (size_t g = 0; g < job->graphs.count; g++) {
        tp_tf_graph *graph = job->graphs.items[g];
        for (size_t i = 0, count = graph->graph.nodes.count; i < count; i++) {
            const tp_embedding_table *table = tp_table_at(job, tables, &tables->families.nodes[g][i]);
            if (table && table->is_stacked)
                TP_TRY(resize_node(graph, graph->graph.nodes.items[i], table, err));
        }
        if (!graph->function)
            TP_TRY(resize_objects(job, tables, tp_message_child(graph->meta_graph, TF_META_OBJECTS), err));
    }
    return 0;
}

/* `stacks` is room for an edge to each. */
static void pass_stacks_instead(const tp_pass_job *job, const tp_embedding_tables *tables,
                                const tp_function_call *call, tp_edge *stacks)
{
    tp_tf_builder b = {.graph = job->graphs.items[call->caller]};
    tp_node **arguments = job->graphs.items[call->callee]->graph.nodes.items;
    tp_family *places = tables->families.nodes[call->callee];
    memset(stacks, 0, (tables->stack_count + 1) * sizeof *stacks);
    for (size_t i = 0; i < call->node->inputs.count; i++) {
        const tp_embedding_table *table = tp_table_at(job, tables, &places[i]);
        if (table && table->new_rows)
            stacks[table->stack] = tp_node_input(call->node, i);
    }
    for (size_t i = 0; i < call->node->inputs.count; i++) {
        const tp_embedding_table *table = tp_table_at(job, tables, &places[i]);
        if (table && table->is_stacked && !table->new_rows && !arguments[i]->uses &&
            stacks[table->stack].node)
            tp_tf_set_input(&b, call->node, i, stacks[table->stack]);
    }
}

/* TensorFlow runs a node or two for each handle that a call is given, used or not. XLA takes no variable
 * twice. A signature calls a wrapper, which calls the model, so there are two rounds. */
int tp_tables_drop_from_calls(tp_pass_job *job, const tp_embedding_tables *tables, tp_error *err)
{
    tp_edge *stacks = TP_NEW_ARRAY(job->arena, tp_edge, tables->stack_count + 1);
    if (!stacks)
        return tp_fail_memory(err);
    for (int round = 0; round < 2 && tables->families.calls.count; round++) {
        for (size_t g = 0; g < job->graphs.count; g++)
            TP_TRY(job->graphs.items[g]->edited ? tp_graph_sweep(&job->graphs.items[g]->graph, err) : 0);
        for (size_t i = 0; i < tables->families.calls.count; i++) {
            const tp_function_call *call = &tables->families.calls.items[i];
            if (job->graphs.items[call->callee]->edited && !tp_tf_attr_int(call->node, "_XlaMustCompile"))
                pass_stacks_instead(job, tables, call, stacks);
        }
    }
    return 0;
}
