/* Reading and editing the graphs of an ONNX model.
 *
 * To insert or remove nodes, initializers or inputs, take the list with tp_message_children(), build the new
 * one, and give it to tp_message_set_children(). Subgraphs and functions are edited in the same way. */
#ifndef TP_FORMAT_ONNX_GRAPH_H
#define TP_FORMAT_ONNX_GRAPH_H

#include "format/onnx/onnx.h"

#define ONNX_ML_DOMAIN "ai.onnx.ml"

/* Follows the name of a weight whose codes are those of its transpose. */
#define ONNX_TRANSPOSED "_transposed"

/* Appends every message of one type at or below `message`, each before those inside it. With
 * tp_onnx_graph_schema these are the graph and all subgraphs, with tp_onnx_node_schema all nodes. */
int tp_onnx_collect(tp_arena *arena, tp_message *message, const tp_schema *type, tp_messages *found,
                    tp_error *err);

/* The imported version of a domain, or 0. The default domain is "". */
int64_t tp_onnx_opset(const tp_onnx *onnx, const char *domain);

/* "" for both spellings of the default domain. */
const char *tp_onnx_domain(const tp_message *node);
const char *tp_onnx_operator(const tp_message *node);
bool tp_onnx_node_is(const tp_message *node, const char *domain, const char *name);

/* NULL if the node has no such attribute. */
tp_message *tp_onnx_attribute(const tp_message *node, const char *name);
int64_t tp_onnx_attribute_int(const tp_message *node, const char *name, int64_t absent);
float tp_onnx_attribute_float(const tp_message *node, const char *name, float absent);

/* A node with one output, after which it is named. `inputs` ends with NULL. The texts are borrowed. */
int tp_onnx_new_node(tp_arena *arena, const char *domain, const char *name, const char *const *inputs,
                     const char *output, tp_message **node, tp_error *err);
int tp_onnx_set_attribute_int(tp_arena *arena, tp_message *node, const char *name, int64_t value,
                              tp_error *err);

int tp_onnx_set_attribute_float(tp_arena *arena, tp_message *node, const char *name, float value,
                                tp_error *err);

/* A TensorProto with the name, type, shape and values of a lazy tensor, which is read only on writing. */
int tp_onnx_new_tensor(tp_arena *arena, const tp_tensor *values, tp_message **tensor, tp_error *err);

/* Gives a TensorProto another type, shape and values. Its name and notes stay. */
int tp_onnx_set_values(tp_arena *arena, tp_message *tensor, const tp_tensor *values, tp_error *err);

/* Removes a TensorProto's values, in whichever form it has them. */
void tp_onnx_clear_values(tp_message *tensor);

typedef struct tp_onnx_dim {
    int64_t size;     /* -1 if it is dynamic */
    const char *name; /* "" if it has none */
} tp_onnx_dim;

/* An input or output as the file declares it. */
typedef struct tp_onnx_port {
    tp_message *message;
    tp_string name;
    const char *container; /* NULL for a dense tensor, else "sequence", "map" and so on */
    int64_t element;
    bool has_default; /* an input that is also an initializer */
    bool has_rank;
    unsigned rank;
    tp_onnx_dim dims[TP_MAX_RANK];
} tp_onnx_port;

typedef TP_VECTOR(tp_onnx_port) tp_onnx_ports;

/* `field` is ONNX_GRAPH_INPUT or ONNX_GRAPH_OUTPUT. */
int tp_onnx_read_ports(tp_arena *arena, const tp_message *graph, uint32_t field, tp_onnx_ports *ports,
                       tp_error *err);

/* Makes port->message declare a dense tensor of the port's type and shape. */
int tp_onnx_declare(tp_arena *arena, const tp_onnx_port *port, tp_error *err);

#endif
