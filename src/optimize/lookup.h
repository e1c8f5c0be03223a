/* An embedding lookup, as tf.nn.safe_embedding_lookup_sparse and the feature columns emit it. Row b of its
 * result combines table[id] over that row's ids that are not negative, and is +0 if there are none. */
#ifndef TP_OPTIMIZE_LOOKUP_H
#define TP_OPTIMIZE_LOOKUP_H

#include "optimize/pass.h"

/* A lookup has three parts that are recognised separately. Each has a reason if it was not. */
typedef struct tp_lookup {
    tp_tf_graph *graph;
    tp_node *fill; /* SparseFillEmptyRows, which every lookup has */

    /* The middle: a sparse tensor of ids loses the negative ones, and its empty rows are filled. */
    const char *odd_middle;
    tp_edge indices, ids, dense_shape;
    int64_t id_type;
    tp_edge kept, kept_ids; /* the places of the ids that are not negative, and those ids */
    tp_edge flat_shape;     /* set in a linear model, which first flattens the sparse tensor */
    bool rows_in_order;
    int64_t buckets; /* if the ids are hashes; else 0 */

    /* The front: the ids are a function of a dense feature with one value for each row. */
    const char *odd_front;
    tp_edge matrix;  /* the feature as [B, 1] */
    tp_edge vector;  /* as [B], if the graph has that */
    tp_edge present; /* [B, 1]: whether a value is not the one that means "missing" */
    tp_node *values; /* the present ones */
    int64_t key_type;
    tp_node *non_empty; /* the Where, if it finds the strings other than ""; set for a feature of any rank */
    const char *odd_hash; /* NULL if the ids are the hashes of the strings other than "" */

    /* The back: the rows are read, combined, and zeroed where empty. */
    const char *odd_back;
    tp_node *result;
    tp_node *reshaped; /* a Reshape of the result that changes nothing, or NULL */
    tp_node *combine;  /* the SparseSegment node */
    tp_node *read;     /* the gather, or NULL if `combine` reads the table itself */
    tp_edge table;
    bool is_resource;
    bool is_free_to_read; /* `combine` could take the whole variable, and it would not be copied */
    int64_t type;
    int64_t table_rows; /* -1 if unknown */
} tp_lookup;

typedef TP_VECTOR(tp_lookup) tp_lookups;

/* All lookups of all graphs. */
int tp_lookups_find(tp_pass_job *job, tp_lookups *lookups, tp_error *err);

/* elementwise.c: NULL if each id follows from its own value alone, and else the node in the way. */
const tp_node *tp_lookup_obstacle_to_ids(const tp_lookup *lookup);
/* The same function of the whole feature, [B]. */
tp_edge tp_lookup_ids_of(tp_tf_builder *b, const tp_lookup *lookup, tp_edge vector);

/* stock.c: rewrites into TensorFlow's own operators. Each returns the name of the form that it made. */
const char *tp_lookup_direct(tp_tf_builder *b, const tp_lookup *lookup);
const char *tp_lookup_bag(tp_tf_builder *b, const tp_lookup *lookup);
const char *tp_lookup_front(tp_tf_builder *b, const tp_lookup *lookup);

/* Has a bag find its strings by their lengths. */
void tp_lookup_skip_comparison(tp_tf_builder *b, const tp_lookup *lookup);
tp_edge tp_lookup_vector(tp_tf_builder *b, const tp_lookup *lookup);
/* The whole of a table that is a resource. */
tp_edge tp_lookup_read_variable(tp_tf_builder *b, const tp_lookup *lookup);
/* Gives the consumers of the result, and of its idle Reshape, the value `made`. */
void tp_lookup_replace(tp_tf_builder *b, const tp_lookup *lookup, tp_edge made);

/* kunpeng.c: the same into ANNC's fused operators. */
const char *tp_lookup_fuse_hash(tp_tf_builder *b, const tp_lookup *lookup, const char *op,
                                const char *suffix);
const char *tp_lookup_fuse_dnn(tp_tf_builder *b, const tp_lookup *lookup);
const char *tp_lookup_fuse_bag(tp_tf_builder *b, const tp_lookup *lookup);
const char *tp_lookup_fuse_front(tp_tf_builder *b, const tp_lookup *lookup);

#endif
