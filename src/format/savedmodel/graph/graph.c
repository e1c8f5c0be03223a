#include "format/savedmodel/graph/graph.h"

#include "base/text.h"

int tp_graph_add(tp_graph *graph, const char *name, const char *op, tp_node **node, tp_error *err)
{
    if (tp_graph_find(graph, tp_string_of(name)))
        return tp_fail_input(err, "two nodes are named '%s'", name);
    if (!(*node = TP_NEW(graph->arena, tp_node)))
        return tp_fail_memory(err);
    **node = (tp_node){.name = name, .op = op, .id = graph->nodes.count};
    TP_TRY(TP_PUSH(graph->arena, &graph->nodes, err, *node));
    return tp_map_put(graph->arena, &graph->names, tp_string_of(name), (*node)->id, err);
}

tp_node *tp_graph_find(const tp_graph *graph, tp_string name)
{
    size_t id;
    return tp_map_find(&graph->names, name, &id) ? graph->nodes.items[id] : NULL;
}

const char *tp_graph_free_name(const tp_graph *graph, const char *wanted)
{
    const char *name = wanted;
    /* Counting from the graph's size, and not from 1, finds a free number at once. */
    for (size_t number = graph->nodes.count; name && tp_graph_find(graph, tp_string_of(name)); number++)
        name = tp_arena_printf(graph->arena, "%s_%zu", wanted, number);
    return name;
}

int tp_graph_connect(tp_graph *graph, tp_node *node, tp_edge input, tp_error *err)
{
    input.node->disposable = true;
    return TP_PUSH(graph->arena, &node->inputs, err, input);
}

int tp_graph_order(tp_graph *graph, tp_node *first, tp_node *second, tp_error *err)
{
    return TP_PUSH(graph->arena, &second->after, err, first);
}

static tp_edge follow(tp_edge edge)
{
    while (edge.port < edge.node->forwards.count && edge.node->forwards.items[edge.port].node)
        edge = edge.node->forwards.items[edge.port];
    return edge;
}

tp_edge tp_node_input(const tp_node *node, size_t index)
{
    return index < node->inputs.count ? follow(node->inputs.items[index]) : (tp_edge){0};
}

int tp_graph_replace(tp_graph *graph, tp_edge old, tp_edge replacement, tp_error *err)
{
    if (!tp_edge_equal(follow(old), old) || tp_edge_equal(follow(replacement), old))
        return 0; /* the first replacement is as good as the second */
    while (old.node->forwards.count <= old.port)
        TP_TRY(TP_PUSH(graph->arena, &old.node->forwards, err, (tp_edge){0}));
    old.node->forwards.items[old.port] = replacement;
    return 0;
}

int tp_graph_succeed(tp_graph *graph, tp_node *node, tp_node *heir, tp_error *err)
{
    for (size_t i = 0; i < node->after.count; i++)
        TP_TRY(tp_graph_order(graph, node->after.items[i], heir, err));
    return TP_PUSH(graph->arena, &node->heirs, err, heir);
}

typedef int (*visit_fn)(tp_graph *graph, tp_node *used, tp_nodes *unused, tp_error *err);

/* A control edge to a node with heirs keeps those, and not the node itself. */
static bool is_kept_by_waiting(const tp_node *node)
{
    return node->heirs.count == 0 && !node->waived;
}

static int visit_used(tp_graph *graph, const tp_node *node, visit_fn visit, tp_nodes *unused, tp_error *err)
{
    for (size_t i = 0; i < node->inputs.count; i++)
        TP_TRY(visit(graph, tp_node_input(node, i).node, unused, err));
    for (size_t i = 0; i < node->after.count; i++)
        if (is_kept_by_waiting(node->after.items[i]))
            TP_TRY(visit(graph, node->after.items[i], unused, err));
    return 0;
}

static int note_if_unused(tp_graph *graph, tp_node *node, tp_nodes *unused, tp_error *err)
{
    bool is_needed = node->uses || node->pinned || (node->awaited && is_kept_by_waiting(node));
    if (is_needed || node->removed || !node->disposable)
        return 0;
    node->removed = true;
    return TP_PUSH(graph->arena, unused, err, node);
}

static int acquire(tp_graph *graph, tp_node *used, tp_nodes *unused, tp_error *err)
{
    (void)graph, (void)unused, (void)err;
    used->uses++;
    return 0;
}

static int release(tp_graph *graph, tp_node *used, tp_nodes *unused, tp_error *err)
{
    used->uses--;
    return note_if_unused(graph, used, unused, err);
}

int tp_graph_sweep(tp_graph *graph, tp_error *err)
{
    tp_node **nodes = graph->nodes.items;
    tp_nodes unused = {0};
    for (size_t i = 0; i < graph->nodes.count; i++)
        nodes[i]->uses = 0;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (!nodes[i]->removed)
            TP_TRY(visit_used(graph, nodes[i], acquire, &unused, err));
    for (size_t i = 0; i < graph->nodes.count; i++)
        TP_TRY(note_if_unused(graph, nodes[i], &unused, err));
    while (unused.count)
        TP_TRY(visit_used(graph, unused.items[--unused.count], release, &unused, err));
    return 0;
}

size_t tp_graph_live_count(const tp_graph *graph)
{
    size_t count = 0;
    for (size_t i = 0; i < graph->nodes.count; i++)
        count += !graph->nodes.items[i]->removed;
    return count;
}

bool tp_node_is(const tp_node *node, const char *ops)
{
    for (size_t length; node && *ops; ops += length + (ops[length] == '/')) {
        length = strcspn(ops, "/");
        if (strncmp(node->op, ops, length) == 0 && !node->op[length])
            return true;
    }
    return false;
}
