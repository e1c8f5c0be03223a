/* A SavedModel's top-level graphs and function bodies as tp_graphs: loading, asking, building and storing. */
#ifndef TP_FORMAT_SAVEDMODEL_GRAPHS_H
#define TP_FORMAT_SAVEDMODEL_GRAPHS_H

#include "format/savedmodel/graph/pattern.h"
#include "format/savedmodel/savedmodel.h"

#define TF_ARGUMENT_OP "_Arg"

typedef struct tp_tf_graph {
    tp_graph graph;       /* a function's arguments are its first nodes */
    const char *function; /* its name; NULL for a top-level graph */
    const char *tags;
    const tp_message *meta_graph;
    tp_message *owner; /* the GraphDef or the FunctionDef */
    size_t argument_count;
    tp_map odd_ports; /* numbers for outputs whose place among their node's outputs is unknown */
    bool edited;
    tp_error *trouble; /* a constant that could not be read matches nothing, and tp_tf_store() then fails */
} tp_tf_graph;

/* Each MetaGraph's top-level graph, followed by its functions. */
typedef TP_VECTOR(tp_tf_graph *) tp_tf_graphs;

/* What tp_node.native points to. */
typedef struct tp_tf_node {
    const tp_tf_graph *graph;
    tp_message *def;          /* NULL for an argument */
    const tp_message *shape;  /* of an argument */
    tp_message *handle_shape; /* of the variable behind an argument */
    bool rewired;
    bool has_literal, literal_is_known;
    tp_literal literal;
} tp_tf_node;

int tp_tf_load(tp_arena *arena, const tp_savedmodel *saved, tp_tf_graphs *graphs, tp_error *err);

/* Puts an edited graph back into its messages. Nodes that did not change keep their bytes. */
int tp_tf_store(tp_tf_graph *graph, tp_error *err);

/* pins.c: marks the nodes that signatures, collections, the saver and the assets name. */
int tp_tf_pin(tp_arena *arena, tp_tf_graph *graph, tp_error *err);

/* node.c: questions about nodes. */
extern const tp_dialect tp_tf_dialect;

static inline tp_tf_node *tp_tf_view(const tp_node *node)
{
    return node->native;
}

static inline tp_string tp_tf_device(const tp_node *node)
{
    return tp_message_string(tp_tf_view(node)->def, TF_NODE_DEVICE);
}

/* An AttrValue, or NULL. */
tp_message *tp_tf_attr(const tp_node *node, const char *name);
/* An integer, a bool or a type; 0 if absent. */
int64_t tp_tf_attr_int(const tp_node *node, const char *name);

/* The value of a small constant, behind identities; NULL for anything else. */
const tp_literal *tp_tf_literal(tp_edge edge);
/* Whether it is known to be a scalar constant whose bits are all zero. */
bool tp_tf_is_zero(tp_edge edge);

enum {
    TF_SHAPE_AXES = 4
};

typedef struct tp_tf_shape {
    int rank;                    /* -1 if unknown, as is a size */
    int64_t dims[TF_SHAPE_AXES]; /* the first ones */
} tp_tf_shape;

tp_tf_shape tp_tf_shape_of(tp_edge edge);
/* The same, but for a resource handle that of its variable. */
tp_tf_shape tp_tf_variable_shape(tp_edge edge);
/* The shape that the exporter recorded for an output, or NULL. */
tp_message *tp_tf_recorded_shape(tp_edge edge);

/* A function body calls outputs by name. Empty past the last one. */
tp_string tp_tf_output_name(const char *op, uint32_t port);

/* build.c: new nodes. The first failure sticks, and later calls return no edge. */
typedef struct tp_tf_builder {
    tp_tf_graph *graph;
    const char *scope;   /* what the new names start with */
    const tp_node *near; /* whose device they get; NULL for none */
    int status;
    tp_error *err;
} tp_tf_builder;

typedef struct tp_tf_setting {
    const char *name;
    uint32_t field; /* of an AttrValue */
    int64_t value;
} tp_tf_setting;

/* clang-format off */
#define TF_TYPE(name, dtype) {name, TF_ATTR_TYPE, dtype}
#define TF_INT(name, value) {name, TF_ATTR_INT, value}
/* clang-format on */

/* Runs a step unless an earlier one failed. */
#define TF_STEP(b, call) ((b)->status = (b)->status < 0 ? (b)->status : (call))

/* Leave out attributes that have their default value: older runtimes refuse those that they do not know. */
typedef struct tp_tf_op {
    const char *op;
    tp_edge inputs[4];
    tp_tf_setting attrs[5];
    const char *suffix;   /* follows the scope in the name; by default "/" and the operator */
    const tp_edges *list; /* any number of inputs, which come before the others */
} tp_tf_op;

tp_edge tp_tf_add(tp_tf_builder *b, const tp_tf_op *op);
#define TF_ADD(b, ...) tp_tf_add(b, &(tp_tf_op){.op = __VA_ARGS__})

/* Turns a node into another of the same value. It keeps its name, so whoever names it need not change. */
tp_edge tp_tf_overwrite(tp_tf_builder *b, tp_node *node, const tp_tf_op *op);

/* A copy of a node with other inputs, as many as it has. */
tp_edge tp_tf_imitate(tp_tf_builder *b, const tp_node *node, const tp_edge *inputs);
/* The same, and the copy becomes its heir. */
tp_edge tp_tf_clone(tp_tf_builder *b, tp_node *node, const tp_edge *inputs);

/* A scalar: an int32 or an int64, or a zero of any type. */
tp_edge tp_tf_scalar(tp_tf_builder *b, int64_t dtype, int64_t value);
/* An int32 vector. */
tp_edge tp_tf_vector(tp_tf_builder *b, const int32_t *values, size_t count);

/* An int32 or int64 tensor. */
tp_edge tp_tf_integers(tp_tf_builder *b, int64_t dtype, const int64_t *values, const tp_shape *shape);

/* Output `port` of the node behind `edge`. */
tp_edge tp_tf_output(tp_tf_builder *b, tp_edge edge, uint32_t port);

/* Records the shapes of `like` as those of a new node's outputs, if all are known. */
void tp_tf_record_shapes(tp_tf_builder *b, tp_edge made, const tp_edge *like, size_t count);

/* Puts a new node on the device of an old one, and beside the same nodes. */
void tp_tf_place_like(tp_tf_builder *b, tp_edge made, const tp_node *old);

void tp_tf_set_input(tp_tf_builder *b, tp_node *node, size_t index, tp_edge input);
void tp_tf_replace(tp_tf_builder *b, tp_edge old, tp_edge replacement);
void tp_tf_succeed(tp_tf_builder *b, tp_node *node, tp_edge heir);

/* For a node that holds or passes on a variable, whose number of rows changes. */
int tp_tf_set_rows(tp_tf_graph *graph, tp_node *node, uint64_t rows, tp_error *err);
/* The same for a TensorShapeProto, which may be NULL. */
int tp_tf_shape_set_rows(tp_arena *arena, tp_message *shape, uint64_t rows, tp_error *err);

int tp_tf_set_op(tp_tf_graph *graph, tp_node *node, const char *op, tp_error *err);
int tp_tf_add_string_attr(tp_tf_graph *graph, tp_node *node, const char *name, const char *value,
                          tp_error *err);

#endif
