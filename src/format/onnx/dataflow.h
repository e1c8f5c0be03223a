/* How values flow through an ONNX graph and its subgraphs, and edits that wait until tp_flow_apply(). */
#ifndef TP_FORMAT_ONNX_DATAFLOW_H
#define TP_FORMAT_ONNX_DATAFLOW_H

#include "format/onnx/graph.h"

enum {
    ONNX_IR_WITH_DEFAULTS = 4 /* from this version on, an initializer need not be an input */
};

typedef struct tp_flow_scope tp_flow_scope;
typedef struct tp_flow_step tp_flow_step;
typedef struct tp_flow_value tp_flow_value;

struct tp_flow_value {
    size_t index; /* in tp_flow.values, for a pass to keep its own notes by */
    const char *name;
    tp_flow_scope *scope;
    tp_flow_step *producer; /* NULL for an input or an initializer */
    tp_message *tensor;     /* of a dense initializer or a Constant node */
    tp_flow_value *weight;  /* the constant that it is, seen through Identity and Transpose; or NULL */
    bool is_transposed;     /* from `weight` */
    bool is_input;
    bool is_output;
    int64_t element; /* as the file declares it: 0 if it does not, and -1 for what is no dense tensor */
    size_t uses;

    bool is_removed;
    bool is_frozen; /* an initializer that is to leave the inputs */
};

typedef TP_VECTOR(tp_flow_value *) tp_flow_values;

struct tp_flow_step {
    tp_message *node;
    tp_flow_scope *scope;
    tp_flow_values inputs; /* NULL in a slot that is skipped */
    tp_flow_values outputs;
    tp_flow_scope *body; /* the last of its subgraphs, or NULL */

    bool is_removed;
    tp_messages after; /* new nodes that follow it, or take its place */
};

struct tp_flow_scope {
    tp_message *graph;
    tp_flow_scope *parent; /* NULL for the main graph */
    tp_map names;
    TP_VECTOR(tp_flow_step *) steps;
    tp_flow_values outputs;

    tp_messages head; /* new nodes that come before all others */
    tp_messages initializers;
};

typedef struct tp_flow {
    tp_arena *arena;
    tp_onnx *onnx;
    int64_t opset;
    TP_VECTOR(tp_flow_scope *) scopes;
    TP_VECTOR(tp_flow_step *) steps; /* a subgraph's come before the node that holds it */
    tp_flow_values values;
    tp_map taken; /* the names of all values and nodes */
} tp_flow;

int tp_flow_read(tp_onnx *onnx, tp_flow *flow, tp_error *err);

/* What a name means in a scope, or NULL. */
tp_flow_value *tp_flow_find(const tp_flow *flow, const tp_flow_scope *scope, tp_string name);

/* NULL past the end too. */
tp_flow_value *tp_flow_input(const tp_flow_step *step, size_t index);

/* The node's name, or that of its first output if it has none. */
const char *tp_flow_label(const tp_flow_step *step);

/* Whether the operator is of the default domain and among `names`, which have a space before and after each.
 */
bool tp_flow_is(const tp_flow_step *step, const char *names);

/* `stem` and `suffix` joined, with a number if any scope has that name. NULL when memory runs out. */
const char *tp_flow_new_name(tp_flow *flow, const char *stem, const char *suffix);

/* Gives up one use of a value. A constant that nothing reads any more is removed. */
void tp_flow_release(tp_flow_value *value);

/* `name` is borrowed. */
void tp_flow_set_input(tp_flow_step *step, size_t index, const char *name);

/* Where a new node goes that must come as soon as `value` is there. */
tp_messages *tp_flow_behind(tp_flow_value *value);

int tp_flow_apply(tp_flow *flow, tp_error *err);

#endif
