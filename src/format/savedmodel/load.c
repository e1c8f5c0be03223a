/* From GraphDefs and FunctionDefs to tp_graphs. */
#include "format/savedmodel/graphs.h"

enum {
    FIRST_ODD_PORT = 1 << 30
};

static int add_node(tp_tf_graph *g, const char *name, const char *op, tp_tf_node view, tp_error *err)
{
    tp_node *node;
    view.graph = g;
    TP_TRY(tp_graph_add(&g->graph, name, op, &node, err));
    node->native = tp_arena_copy(g->graph.arena, &view, sizeof view);
    return node->native ? 0 : tp_fail_memory(err);
}

static int add_arguments(tp_tf_graph *g, tp_error *err)
{
    const tp_message *signature = tp_message_child(g->owner, TF_FUNCTION_SIGNATURE), *argument, *entry;
    for (size_t at = 0; (argument = tp_message_next(signature, TF_OP_INPUT, &at)); g->argument_count++) {
        tp_tf_node view = {.handle_shape = tp_message_child(tp_message_child(argument, TF_ARGUMENT_HANDLE),
                                                            TF_HANDLE_SHAPE)};
        TP_TRY(add_node(g, tp_message_string(argument, TF_ARGUMENT_NAME).data, TF_ARGUMENT_OP, view, err));
        g->graph.nodes.items[g->argument_count]->pinned = true;
    }
    for (size_t at = 0; (entry = tp_message_next(g->owner, TF_FUNCTION_ARGUMENT_ATTRS, &at));) {
        uint64_t index = (uint64_t)tp_message_int(entry, TF_MAP_KEY);
        const tp_message *shapes =
            tp_tf_map_find(tp_message_child(entry, TF_MAP_VALUE), TF_ARGUMENT_ATTRS_ATTR, "_output_shapes");
        if (index < g->argument_count)
            tp_tf_view(g->graph.nodes.items[index])->shape =
                tp_message_child(tp_message_child(shapes, TF_ATTR_LIST), TF_ATTR_SHAPE);
    }
    return 0;
}

/* `rest` is "NAME:INDEX". Where the operator's outputs are unknown, it is enough to tell them apart. */
static int number_named_port(tp_tf_graph *g, tp_edge *edge, const char *rest, tp_error *err)
{
    tp_string name = {rest, strcspn(rest, ":")}, known;
    uint64_t index = 0;
    bool has_index = rest[name.size] && tp_parse_u64(tp_string_of(rest + name.size + 1), &index) &&
                     index < FIRST_ODD_PORT / 2;
    for (uint32_t port = 0; has_index && (known = tp_tf_output_name(edge->node->op, port)).size; port++)
        if (tp_string_equal(name, known)) {
            edge->port = port + (uint32_t)index;
            return 0;
        }
    size_t number = g->odd_ports.count;
    if (!tp_map_find(&g->odd_ports, tp_string_of(edge->spelling), &number))
        TP_TRY(tp_map_put(g->graph.arena, &g->odd_ports, tp_string_of(edge->spelling), number, err));
    edge->port = FIRST_ODD_PORT + (uint32_t)number;
    return 0;
}

/* "node" or "node:1"; in a function "argument" or "node:name:1". */
static int parse_edge(tp_tf_graph *g, const char *spelling, tp_edge *edge, tp_error *err)
{
    size_t length = strcspn(spelling, ":");
    const char *rest = spelling + length + (spelling[length] == ':');
    uint64_t port = 0;
    *edge = (tp_edge){tp_graph_find(&g->graph, (tp_string){spelling, length}), 0, spelling};
    if (!edge->node ||
        (!g->function && *rest && (!tp_parse_u64(tp_string_of(rest), &port) || port >= FIRST_ODD_PORT)))
        return tp_fail_input(err, "'%s' is used, but is not in the graph; export the model again", spelling);
    edge->port = (uint32_t)port;
    return g->function && *rest ? number_named_port(g, edge, rest, err) : 0;
}

static int connect_inputs(tp_tf_graph *g, tp_node *node, tp_error *err)
{
    tp_string input;
    for (size_t at = 0; tp_message_next_string(tp_tf_view(node)->def, TF_NODE_INPUT, &at, &input);) {
        tp_edge edge;
        bool is_control = input.data[0] == '^';
        TP_TRY(parse_edge(g, input.data + is_control, &edge, err));
        TP_TRY(is_control ? tp_graph_order(&g->graph, edge.node, node, err)
                          : tp_graph_connect(&g->graph, node, edge, err));
    }
    return 0;
}

static int mark_returns(tp_tf_graph *g, uint32_t field, tp_error *err)
{
    const tp_message *entry;
    for (size_t at = 0; (entry = tp_message_next(g->owner, field, &at));) {
        tp_edge edge;
        TP_TRY(parse_edge(g, tp_message_string(entry, TF_MAP_VALUE).data, &edge, err));
        if (field == TF_FUNCTION_RETURN)
            edge.node->pinned = edge.node->fetched = true;
        else
            edge.node->awaited = true;
    }
    return 0;
}

static int load_nodes(tp_tf_graph *g, tp_error *err)
{
    tp_message *def;
    TP_TRY(g->function ? add_arguments(g, err) : 0);
    for (size_t at = 0;
         (def = tp_message_next(g->owner, g->function ? TF_FUNCTION_NODE : TF_GRAPH_NODE, &at));)
        TP_TRY(add_node(g, tp_message_string(def, TF_NODE_NAME).data, tp_message_string(def, TF_NODE_OP).data,
                        (tp_tf_node){.def = def}, err));
    for (size_t i = g->argument_count; i < g->graph.nodes.count; i++) {
        int status = connect_inputs(g, g->graph.nodes.items[i], err);
        TP_TRY(tp_error_at(err, status, "node '%s'", g->graph.nodes.items[i]->name));
    }
    if (!g->function)
        return tp_tf_pin(g->graph.arena, g, err);
    TP_TRY(mark_returns(g, TF_FUNCTION_RETURN, err));
    return mark_returns(g, TF_FUNCTION_CONTROL_RETURN, err);
}

static int load_graph(tp_tf_graph start, tp_tf_graphs *graphs, tp_error *err)
{
    tp_tf_graph *g = tp_arena_copy(start.graph.arena, &start, sizeof start);
    TP_TRY(g && g->tags && g->trouble ? TP_PUSH(g->graph.arena, graphs, err, g) : tp_fail_memory(err));
    int status = load_nodes(g, err);
    return g->function ? tp_error_at(err, status, "function '%s'", g->function) : status;
}

static int load_meta_graph(tp_arena *arena, const tp_message *meta, tp_tf_graphs *graphs, tp_error *err)
{
    tp_tf_graph g = {.graph.arena = arena, .tags = tp_savedmodel_tags(arena, meta), .meta_graph = meta};
    g.trouble = TP_NEW(arena, tp_error);
    g.owner = tp_message_child(meta, TF_META_GRAPH);
    const tp_message *library = tp_message_child(g.owner, TF_GRAPH_LIBRARY);
    TP_TRY(load_graph(g, graphs, err));
    for (size_t at = 0; (g.owner = tp_message_next(library, TF_LIBRARY_FUNCTION, &at));) {
        g.function = tp_message_string(tp_message_child(g.owner, TF_FUNCTION_SIGNATURE), TF_OP_NAME).data;
        TP_TRY(load_graph(g, graphs, err));
    }
    return 0;
}

int tp_tf_load(tp_arena *arena, const tp_savedmodel *saved, tp_tf_graphs *graphs, tp_error *err)
{
    const tp_message *meta;
    int status = 0;
    for (size_t at = 0; status == 0 && (meta = tp_message_next(saved->root, TF_MODEL_META_GRAPH, &at));)
        status = load_meta_graph(arena, meta, graphs, err);
    return tp_error_at(err, status, "%s", saved->path);
}
