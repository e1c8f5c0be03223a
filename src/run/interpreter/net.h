/* A float interpreter for the main graph of a circle or TFLite model, which may be a quantized one.
 *
 * Building it infers every shape, folds whatever follows from constants and shapes, and plans the memory, so
 * a run only computes. Integers and bools are held as floats too, which is exact up to 2^24. */
#ifndef TP_RUN_INTERPRETER_NET_H
#define TP_RUN_INTERPRETER_NET_H

#include "format/tflite/tflite.h"

typedef struct tp_net_value {
    const tp_circle_tensor *tensor;
    tp_shape shape; /* as inferred: the file's may be a placeholder */
    size_t count;
    const tp_tensor *data; /* the real values of a constant */
    const float *constant;
    bool is_streamed; /* a constant that is read from the file for each use, to bound the memory */
    bool is_defined;
    size_t last_use; /* the last node that reads it */
    size_t block;    /* which block of a session's memory holds it */
} tp_net_value;

/* How a node rounds its data as it runs. */
typedef struct tp_net_hybrid {
    size_t length; /* of the rows that share a scale; 0 for nearly all nodes, which round nothing */
    unsigned input;
    bool is_asymmetric;
} tp_net_hybrid;

typedef struct tp_net_node {
    const tp_circle_operator *op;
    const struct tp_net_kernel *kernel;
    size_t position;   /* among the graph's operators */
    tp_net_value **in; /* NULL where omitted; padded with NULLs to TP_NET_MIN_INPUTS */
    tp_net_value **out;
    size_t in_count, out_count;
    int activation;
    bool is_folded;
    tp_net_hybrid hybrid;
    size_t scratch;    /* floats that a run needs */
    const void *state; /* the kernel's */
} tp_net_node;

enum {
    TP_NET_MIN_INPUTS = 4
};

typedef struct tp_net {
    const tp_circle *circle;
    const tp_circle_graph *graph;
    tp_net_value *values; /* one for each tensor of the graph */
    tp_net_node *nodes;   /* one for each operator */
    size_t node_count;
    size_t *block_offsets;
    size_t memory, scratch; /* in floats */
    size_t resident;        /* floats of the constants that stay in memory */
    size_t streamed;        /* the most floats that one node reads of the others */
    size_t widest;          /* the most inputs or outputs of any node */
    bool is_quantized;
} tp_net;

/* One node with its data. */
typedef struct tp_net_call {
    const tp_net_node *node;
    const float **in;
    float **out;
    float *scratch;
    const char *problem; /* set by a kernel that meets a bad index */
} tp_net_call;

/* Lists every unsupported operator in its error. The net borrows the graph, which must not change. */
int tp_net_build(tp_arena *arena, const tp_circle *circle, const tp_context *context, const tp_net **net,
                 tp_error *err);

/* Weights and activations together, as a measure of one run's work. Never 0. */
uint64_t tp_net_value_count(const tp_net *net);

/* One thread's memory, which is scratch memory of its worker. */
typedef struct tp_net_session {
    const tp_net *net;
    tp_worker *worker;
    float *memory;
    float *streamed;
    tp_net_call call;
} tp_net_session;

int tp_net_session_init(tp_net_session *session, const tp_net *net, tp_worker *worker, tp_error *err);

/* Where a value is; the caller fills the graph's inputs before a run. */
float *tp_net_data(const tp_net_session *session, const tp_net_value *value);

/* Sees a node right after it ran, while its inputs are still there. */
typedef int (*tp_net_observer)(void *user, const tp_net_call *call, tp_error *err);

int tp_net_run(tp_net_session *session, tp_net_observer observe, void *user, tp_error *err);

/* The same, but `step` stands in for the running of each node, folded ones included. */
typedef int (*tp_net_step)(void *user, tp_net_call *call, tp_error *err);

int tp_net_walk(tp_net_session *session, tp_net_step step, void *user, tp_error *err);

/* Runs one node on any data of the right shapes, with or without its fused activation. */
void tp_net_execute(tp_net_call *call, bool activate);

/* A call with room for any node's pointers and scratch. */
int tp_net_call_init(tp_net_call *call, const tp_net *net, tp_worker *worker, tp_error *err);

#endif
