/* A model's inputs and outputs as Triton will see them. */
#ifndef TP_PACKAGE_INTERFACE_H
#define TP_PACKAGE_INTERFACE_H

#include "format/onnx/graph.h"
#include "package/result.h"

typedef struct tp_endpoint {
    tp_onnx_port port;      /* with the sizes that inference adds */
    uint32_t doubtful;      /* a bit for each dimension of an output that only ONNX Runtime can tell */
    bool keeps_batch;       /* inference carries the inputs' first dimension to this one's */
    const char *label_file; /* may be NULL */
} tp_endpoint;

typedef TP_VECTOR(tp_endpoint) tp_endpoints;

typedef struct tp_interface {
    tp_endpoints inputs;   /* those that a request must give */
    tp_endpoints defaults; /* initializers that a request may override */
    tp_endpoints outputs;
    tp_map input_index, default_index, output_index;
    const char *mixer;                  /* see mixing.h */
    const char *doubt;                  /* why else a batch may not be safe, as a clause; or NULL */
    bool rows_mixed, rows_stayed_apart; /* when the model was run; `doubt` tells of the first */
    bool is_classical_ml;
} tp_interface;

/* `vouched` names the outputs whose shape the user gave; it may be NULL. Fails for a model that ONNX Runtime
 * is known to refuse. */
int tp_interface_read(tp_arena *arena, tp_onnx *onnx, const tp_map *vouched, tp_interface *interface,
                      tp_error *err);

/* Brings `defaults` up to date after an edit. */
int tp_interface_read_defaults(const tp_onnx *onnx, tp_interface *interface, tp_error *err);

/* Fails unless Triton can serve every input and output. */
int tp_interface_check_servable(const tp_interface *interface, tp_error *err);

/* The first input or output that has no dynamic first dimension, or NULL. */
const tp_endpoint *tp_interface_find_unbatched(const tp_interface *interface);

/* How one request is known to change the answer to another; empty if it is not. */
tp_label tp_interface_mixing(const tp_interface *interface);

/* Why requests must not be joined by default; empty if they may. */
tp_label tp_interface_batch_obstacle(const tp_interface *interface);

/* Appends "[ 3, -1 ]". */
void tp_add_dims(tp_buffer *buffer, const int64_t *dims, size_t count);

/* The dimensions of a port, with -1 for dynamic ones. Returns `dims`. */
int64_t *tp_port_dims(const tp_onnx_port *port, int64_t dims[TP_MAX_RANK]);

#endif
