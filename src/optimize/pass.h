/* A pass rewrites the graphs of a SavedModel. optimize.c lists them. */
#ifndef TP_OPTIMIZE_PASS_H
#define TP_OPTIMIZE_PASS_H

#include "format/savedmodel/graphs.h"
#include "tensorpress/optimize.h"

typedef struct tp_pass_note {
    const char *pass;
    const tp_tf_graph *graph;
    const tp_node *node;
    bool rewritten;
    const char *detail;
} tp_pass_note;

typedef struct tp_pass_job {
    tp_arena *arena;
    const tp_context *context;
    tp_optimize_target target;
    tp_savedmodel *saved;
    tp_tf_graphs graphs;
    const char *pass; /* the one that is running */
    TP_VECTOR(tp_pass_note) notes;
    tp_map settled; /* the addresses of the nodes that were rewritten */
} tp_pass_job;

/* Nodes that have become unreferenced are removed afterwards. */
typedef int (*tp_pass_fn)(tp_pass_job *job, tp_error *err);

/* `form` and `condition` are borrowed; NULL means that memory ran out. */
int tp_pass_rewrote(tp_pass_job *job, const tp_tf_graph *graph, const tp_node *node, const char *form,
                    tp_error *err);
int tp_pass_left(tp_pass_job *job, const tp_tf_graph *graph, const tp_node *node, const char *condition,
                 tp_error *err);
bool tp_pass_has_rewritten(const tp_pass_job *job, const tp_node *node);

/* The fused operators have kernels for the CPU alone. */
bool tp_pass_may_run_on_cpu(const tp_node *node);

int tp_pass_dnn_sparse(tp_pass_job *job, tp_error *err);
int tp_pass_linear_sparse(tp_pass_job *job, tp_error *err);
int tp_pass_dnn_hash_bucket(tp_pass_job *job, tp_error *err);
int tp_pass_embed(tp_pass_job *job, tp_error *err);
int tp_pass_embed_hash_bucket(tp_pass_job *job, tp_error *err);
int tp_pass_lookup_embedding_hash(tp_pass_job *job, tp_error *err);
int tp_pass_keras_embedding(tp_pass_job *job, tp_error *err);
int tp_pass_stack_tables(tp_pass_job *job, tp_error *err);
int tp_pass_softmax(tp_pass_job *job, tp_error *err);
int tp_pass_layout_matmul(tp_pass_job *job, tp_error *err);

#endif
