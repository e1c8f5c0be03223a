/* From an edited tp_graph back to its GraphDef or FunctionDef. */
#include "format/savedmodel/graphs.h"

#define COLOCATION_PREFIX "loc:@"

static bool inputs_changed(const tp_node *node)
{
    bool changed = tp_tf_view(node)->rewired;
    for (size_t i = 0; i < node->inputs.count; i++)
        changed |= !tp_edge_equal(node->inputs.items[i], tp_node_input(node, i));
    for (size_t i = 0; i < node->after.count; i++)
        changed |= node->after.items[i]->heirs.count > 0 || node->after.items[i]->removed;
    return changed;
}

static int add_control(tp_arena *arena, const tp_node *first, tp_strings *inputs, tp_error *err)
{
    const char *spelling = tp_arena_printf(arena, "^%s", first->name);
    if (!first->removed)
        TP_TRY(spelling ? TP_PUSH(arena, inputs, err, tp_string_of(spelling)) : tp_fail_memory(err));
    for (size_t i = 0; i < first->heirs.count; i++)
        TP_TRY(add_control(arena, first->heirs.items[i], inputs, err));
    return 0;
}

static int store_inputs(tp_arena *arena, const tp_node *node, tp_error *err)
{
    tp_strings inputs = {0};
    for (size_t i = 0; i < node->inputs.count; i++)
        TP_TRY(TP_PUSH(arena, &inputs, err, tp_string_of(tp_node_input(node, i).spelling)));
    for (size_t i = 0; i < node->after.count; i++)
        TP_TRY(add_control(arena, node->after.items[i], &inputs, err));
    return tp_message_set_strings(arena, tp_tf_view(node)->def, TF_NODE_INPUT, &inputs, err);
}

/* No loader accepts a wish to be beside a node that is gone. */
static void drop_stale_colocations(const tp_graph *graph, const tp_node *node)
{
    tp_message *list = tp_message_child(tp_tf_attr(node, "_class"), TF_ATTR_LIST);
    size_t kept = 0;
    if (!list)
        return;
    for (size_t i = 0; i < list->fields.count; i++) {
        const tp_field *field = &list->fields.items[i];
        bool names_node = field->form == TP_FORM_TEXT && tp_starts_with(field->text, COLOCATION_PREFIX);
        const tp_node *beside =
            names_node ? tp_graph_find(graph, tp_string_of(field->text + strlen(COLOCATION_PREFIX))) : NULL;
        if (!beside || !beside->removed)
            list->fields.items[kept++] = *field;
    }
    list->fields.count = kept;
}

/* The heir of a node that is gone, or NULL if there is none. */
static tp_node *survivor_of(tp_node *node)
{
    while (node && node->removed)
        node = node->heirs.count ? node->heirs.items[0] : NULL;
    return node;
}

/* Lists the awaited nodes afresh, under their own names, here and in the signature. */
static int store_control_returns(tp_tf_graph *g, tp_error *err)
{
    tp_arena *arena = g->graph.arena;
    tp_message *signature = tp_message_child(g->owner, TF_FUNCTION_SIGNATURE), *entry;
    tp_strings names = {0};
    for (size_t i = 0; i < g->graph.nodes.count; i++) {
        tp_node *node = g->graph.nodes.items[i], *heir = node->awaited ? survivor_of(node) : NULL;
        if (heir)
            heir->awaited = true;
    }
    tp_message_remove(g->owner, TF_FUNCTION_CONTROL_RETURN);
    for (size_t i = 0; i < g->graph.nodes.count; i++) {
        const tp_node *node = g->graph.nodes.items[i];
        if (!node->awaited || node->removed)
            continue;
        TP_TRY(tp_message_add_child(arena, g->owner, TF_FUNCTION_CONTROL_RETURN, &entry, err));
        TP_TRY(tp_message_add_string(arena, entry, TF_MAP_KEY, tp_string_of(node->name), err));
        TP_TRY(tp_message_add_string(arena, entry, TF_MAP_VALUE, tp_string_of(node->name), err));
        TP_TRY(TP_PUSH(arena, &names, err, tp_string_of(node->name)));
    }
    return signature ? tp_message_set_strings(arena, signature, TF_OP_CONTROL_OUTPUT, &names, err) : 0;
}

int tp_tf_store(tp_tf_graph *graph, tp_error *err)
{
    tp_arena *arena = graph->graph.arena;
    tp_messages defs = {0};
    if (graph->trouble->status < 0) {
        *err = *graph->trouble;
        return err->status;
    }
    if (!graph->edited)
        return 0;
    for (size_t i = graph->argument_count; i < graph->graph.nodes.count; i++) {
        const tp_node *node = graph->graph.nodes.items[i];
        if (node->removed)
            continue;
        TP_TRY(inputs_changed(node) ? store_inputs(arena, node, err) : 0);
        drop_stale_colocations(&graph->graph, node);
        TP_TRY(TP_PUSH(arena, &defs, err, tp_tf_view(node)->def));
    }
    TP_TRY(graph->function ? store_control_returns(graph, err) : 0);
    return tp_message_set_children(arena, graph->owner, graph->function ? TF_FUNCTION_NODE : TF_GRAPH_NODE,
                                   &defs, err);
}
