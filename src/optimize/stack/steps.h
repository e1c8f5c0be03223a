/* The way from a feature to its embedding, as steps that treat each row of the batch by itself. Like steps of
 * several features can be done as one. */
#ifndef TP_OPTIMIZE_STACK_STEPS_H
#define TP_OPTIMIZE_STACK_STEPS_H

#include "format/savedmodel/graphs.h"

enum {
    TP_STEP_INPUTS = 3
};

typedef enum tp_step_kind {
    TP_STEP_OPAQUE, /* each feature does it by itself, as before */
    TP_STEP_ELEMENTWISE,
    TP_STEP_RESHAPE,
    TP_STEP_REDUCE,
    TP_STEP_GATHER,
} tp_step_kind;

/* Unless it is opaque, all its sizes but the batch's are known, and so are its inputs'. */
typedef struct tp_step {
    tp_step_kind kind;
    tp_edge edge;
    tp_tf_shape shape;
    tp_edge batch;                          /* a tensor whose first size it is known to have */
    struct tp_step *inputs[TP_STEP_INPUTS]; /* by the node's inputs; NULL for a table, an axis or a shape */
    int axis;                               /* that is reduced, from the end: -1 is the last */
    int height;                             /* the longest chain of steps behind it */
    size_t likeness;                        /* the same for steps that can be one; 0 if it is opaque */
    size_t path; /* the same for steps that are alike all the way back to their gathers; 0 if it has none */
    bool is_marked;
} tp_step;

typedef TP_VECTOR(tp_step *) tp_step_list;

typedef struct tp_step_stack {
    size_t number; /* 0 for none */
    int64_t width;
} tp_step_stack;

/* Start with the first three set. */
typedef struct tp_steps {
    tp_tf_graph *graph;
    const tp_step_stack *stacks; /* by node: what it gathers from */
    size_t stacks_count;
    tp_step **known; /* by node, for its first output */
    tp_map numbers;  /* of likenesses and paths */
} tp_steps;

/* The graph must not change between calls. */
int tp_step_at(tp_steps *steps, tp_edge edge, tp_step **step, tp_error *err);

/* The data type that a step takes at one of its inputs. */
int64_t tp_step_input_type(const tp_step *step, size_t input);

/* joins.c: features meet in a ConcatV2, a Pack or an AddN, which shows that their batches are of one size. */
typedef struct tp_step_group {
    tp_step_list members;     /* two or more, of one path */
    TP_VECTOR(size_t) places; /* among the join's inputs, ascending */
    int axis;                 /* of a ConcatV2, and never the batch's; else 0 */
} tp_step_group;

typedef struct tp_feature_join {
    tp_node *node;
    TP_VECTOR(tp_step_group) groups;
} tp_feature_join;

typedef TP_VECTOR(tp_feature_join) tp_feature_joins;

/* Those that have a group. */
int tp_feature_joins_find(tp_steps *steps, tp_feature_joins *joins, tp_error *err);

/* merge.c: does like steps as one. */
typedef struct tp_merger {
    tp_tf_builder builder;
    tp_map index; /* of `made`, by the steps */
    tp_edges made;
} tp_merger;

/* The values of a group's F members, each [B, ...], as one tensor [B, F, ...]. */
tp_edge tp_merge_steps(tp_merger *m, const tp_step_list *members, int64_t type);

tp_edge tp_merge_reshape(tp_tf_builder *b, tp_edge tensor, int64_t type, const int64_t *dims, size_t rank);

/* joins.c: has a join take each of its groups from merged steps. */
int tp_feature_join_merge(tp_merger *m, const tp_feature_join *join);

#endif
