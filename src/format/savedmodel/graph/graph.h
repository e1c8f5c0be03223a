/* A dataflow graph that can be rewritten in linear time. It knows no format: a format loads its nodes into
 * one, and stores back those that changed.
 *
 * No node lists its consumers. A replaced output forwards to its replacement instead, and one sweep then
 * removes what has become unreferenced. */
#ifndef TP_FORMAT_SAVEDMODEL_GRAPH_GRAPH_H
#define TP_FORMAT_SAVEDMODEL_GRAPH_GRAPH_H

#include "base/map.h"

typedef struct tp_node tp_node;

/* One output of a node. */
typedef struct tp_edge {
    tp_node *node; /* NULL for no edge */
    uint32_t port;
    const char *spelling; /* how the file refers to it */
} tp_edge;

typedef TP_VECTOR(tp_edge) tp_edges;
typedef TP_VECTOR(tp_node *) tp_nodes;

struct tp_node {
    const char *name;
    const char *op;
    size_t id;       /* its place in the graph's list */
    tp_edges inputs; /* read them with tp_node_input() */
    tp_nodes after;  /* control edges: nodes that must run first */
    void *native;    /* the format's */

    bool pinned;  /* something outside the graph names it */
    bool fetched; /* the graph's caller gets its value */
    bool fed;     /* the caller may supply its value, so it is not what its operator says */
    bool awaited; /* the caller waits for it to have run */
    bool waived;  /* only its value matters: whoever waits for it need not, once that is unused */

    tp_edges forwards; /* by port: what has replaced each output, if anything */
    tp_nodes heirs;    /* whoever waits for this node must wait for these, which do its work now */
    bool disposable;   /* was made for, or once had, a consumer; a graph's own loose ends are not */
    bool removed;
    size_t uses; /* as the last sweep counted them */
};

/* `{.arena = ...}` is empty. */
typedef struct tp_graph {
    tp_arena *arena;
    tp_nodes nodes; /* removed ones too */
    tp_map names;
} tp_graph;

/* Borrows the strings. Fails if the name is taken. */
int tp_graph_add(tp_graph *graph, const char *name, const char *op, tp_node **node, tp_error *err);

/* NULL if there is none. */
tp_node *tp_graph_find(const tp_graph *graph, tp_string name);

/* `wanted`, with a number after it if it is taken. NULL when memory runs out. */
const char *tp_graph_free_name(const tp_graph *graph, const char *wanted);

int tp_graph_connect(tp_graph *graph, tp_node *node, tp_edge input, tp_error *err);
int tp_graph_order(tp_graph *graph, tp_node *first, tp_node *second, tp_error *err);

/* Gives all consumers of `old` the equal value `replacement`, which must not depend on them. */
int tp_graph_replace(tp_graph *graph, tp_edge old, tp_edge replacement, tp_error *err);

/* `heir` takes over a side effect of `node`, such as reading a variable, and with it its control edges. */
int tp_graph_succeed(tp_graph *graph, tp_node *node, tp_node *heir, tp_error *err);

/* Removes the nodes that have lost their last consumer and are not pinned. */
int tp_graph_sweep(tp_graph *graph, tp_error *err);

size_t tp_graph_live_count(const tp_graph *graph);

/* After all replacements. No edge if there is no such input. */
tp_edge tp_node_input(const tp_node *node, size_t index);

/* `ops` is one operator, or several as in "Select/SelectV2". False for NULL. */
bool tp_node_is(const tp_node *node, const char *ops);

static inline bool tp_edge_equal(tp_edge a, tp_edge b)
{
    return a.node == b.node && a.port == b.port;
}

#endif
