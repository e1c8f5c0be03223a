/* The index of an ONNX graph and its subgraphs: which node makes each value, and which read it. Shape
 * inference and all passes work on it. Edits wait until tp_dataflow_apply(). */
#ifndef TP_FORMAT_ONNX_DATAFLOW_H
#define TP_FORMAT_ONNX_DATAFLOW_H

#include "format/onnx/graph.h"

enum {
    ONNX_IR_WITH_DEFAULTS = 4 /* from this version on, an initializer need not be an input */
};

typedef struct tp_onnx_scope tp_onnx_scope;
typedef struct tp_onnx_node tp_onnx_node;
typedef struct tp_onnx_value tp_onnx_value;

struct tp_onnx_value {
    size_t index; /* in tp_dataflow.values, for a pass to keep its own notes by */
    const char *name;
    tp_onnx_scope *scope;
    tp_onnx_node *producer; /* NULL for an input or an initializer */
    tp_message *tensor;     /* of a dense initializer or a Constant node */
    tp_onnx_value *weight;  /* the constant that it is, seen through Identity and Transpose; or NULL */
    bool is_transposed;     /* from `weight` */
    bool is_input;
    bool is_output;
    int64_t element; /* as the file declares it: 0 if it does not, and -1 for what is no dense tensor */
    size_t uses;

    bool is_removed;
    bool is_frozen; /* an initializer that is to leave the inputs */
};

typedef TP_VECTOR(tp_onnx_value *) tp_onnx_value_list;

struct tp_onnx_node {
    size_t index; /* in tp_dataflow.nodes */
    tp_message *proto;
    tp_onnx_scope *scope;
    tp_onnx_value_list inputs; /* NULL in a slot that is skipped */
    tp_onnx_value_list outputs;
    tp_onnx_scope *body; /* the last of its subgraphs, or NULL */

    bool is_removed;
    tp_messages after; /* new nodes that follow it, or take its place */
};

struct tp_onnx_scope {
    tp_message *graph;
    tp_onnx_scope *parent; /* NULL for the main graph */
    tp_map names;
    TP_VECTOR(tp_onnx_node *) nodes;
    tp_onnx_value_list outputs;

    tp_messages head; /* new nodes that come before all others */
    tp_messages initializers;
};

typedef struct tp_dataflow {
    tp_arena *arena;   /* the model's, for all that goes into its tree */
    tp_arena *scratch; /* holds the index, and a pass's own notes */
    tp_onnx *onnx;
    int64_t opset;
    TP_VECTOR(tp_onnx_scope *) scopes;
    TP_VECTOR(tp_onnx_node *) nodes; /* a subgraph's come before the node that holds it */
    tp_onnx_value_list values;
    tp_map taken;       /* the names of all values and nodes */
    const char *damage; /* the first reason why the graph cannot be edited safely, or NULL */
} tp_dataflow;

/* `body` is the model's graph, or one of its functions. A function's inputs count as undefined, and so as
 * damage. */
int tp_dataflow_read(tp_onnx *onnx, tp_message *body, tp_dataflow *flow, tp_error *err);

/* What a name means in a scope, or NULL. */
tp_onnx_value *tp_dataflow_find(const tp_dataflow *flow, const tp_onnx_scope *scope, tp_string name);

/* NULL past the end too. */
tp_onnx_value *tp_onnx_input(const tp_onnx_node *node, size_t index);

/* Looks back through the first inputs of these operators, which are given as for tp_onnx_is(). NULL for NULL.
 */
const tp_onnx_value *tp_onnx_look_back(const tp_onnx_value *value, const char *operators);

/* The node's name, or that of its first output if it has none. */
const char *tp_onnx_label(const tp_onnx_node *node);

/* Whether the operator is among `names`, which have a space before and after each. */
bool tp_onnx_is_named(const tp_onnx_node *node, const char *names);

/* The same, and of the default domain. */
bool tp_onnx_is(const tp_onnx_node *node, const char *names);

/* `stem` and `suffix` joined, with a number if any scope has that name. NULL when memory runs out. */
const char *tp_dataflow_new_name(tp_dataflow *flow, const char *stem, const char *suffix);

/* Gives up one use of a value. A constant that nothing reads any more is removed. */
void tp_dataflow_release(tp_onnx_value *value);

/* `name` is borrowed. */
void tp_onnx_set_input(tp_onnx_node *node, size_t index, const char *name);

/* Where a new node goes that must come as soon as `value` is there. */
tp_messages *tp_dataflow_behind(tp_onnx_value *value);

/* Edits the tree, and frees the index: only `onnx` and `opset` remain. */
int tp_dataflow_apply(tp_dataflow *flow, tp_error *err);

#endif
