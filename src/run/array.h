/* What goes into a running graph and what comes out, whatever its format. */
#ifndef TP_RUN_ARRAY_H
#define TP_RUN_ARRAY_H

#include "tensor/tensor.h"

/* Values in memory, in row-major order. */
typedef struct tp_array {
    tp_type type; /* TP_TYPE_NONE for what holds no numbers, such as a sequence; it then has no data */
    tp_shape shape;
    size_t count;
    const void *data;
} tp_array;

enum {
    TP_DYNAMIC = -1
};

/* An input or an output, as its graph declares it. */
typedef struct tp_port {
    const char *name;
    const char *alias; /* its name in a signature, or NULL */
    tp_type type;
    bool has_rank;
    unsigned rank;
    int64_t dims[TP_MAX_RANK]; /* sizes, or TP_DYNAMIC */
} tp_port;

typedef TP_VECTOR(tp_port) tp_ports;

/* As numpy spells it. */
const char *tp_array_type_name(tp_type type);

/* An array of zeros, which `*data` can change. */
int tp_array_new(tp_arena *arena, tp_type type, const tp_shape *shape, tp_array *array, void **data,
                 tp_error *err);

/* A copy in a float type. */
int tp_array_cast(tp_arena *arena, const tp_array *from, tp_type type, tp_array *to, tp_error *err);

bool tp_port_takes(const tp_port *port, const tp_shape *shape);

/* "[?, 3, 224, 224]" */
tp_label tp_port_shape_text(const tp_port *port);

/* Its shape with `size` for every dynamic dimension. */
tp_shape tp_port_shape(const tp_port *port, uint64_t size);

/* The port that has this name or alias, or NULL. */
const tp_port *tp_ports_find(const tp_ports *ports, const char *name);

#endif
