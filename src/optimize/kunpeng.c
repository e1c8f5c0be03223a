/* Lookups as ANNC's fused operators, under the names that annc-opt gives them. */
#include "optimize/lookup.h"

/* ANNC numbers no other combiner. Where a row has one id, all of them agree. */
static int64_t combiner_of(const tp_lookup *lookup)
{
    return tp_node_is(lookup->combine, "SparseSegmentSum") ? 0 : 1;
}

static int64_t table_type(const tp_lookup *lookup)
{
    return lookup->is_resource ? TF_RESOURCE : TF_FLOAT;
}

static const char *fuse(tp_tf_builder *b, const tp_lookup *lookup, const tp_tf_op *op)
{
    tp_edge made = tp_tf_add(b, op);
    tp_tf_record_shapes(b, made, &(tp_edge){.node = lookup->reshaped ? lookup->reshaped : lookup->result}, 1);
    if (lookup->read)
        tp_tf_succeed(b, lookup->read, made);
    tp_lookup_replace(b, lookup, made);
    return op->op;
}

const char *tp_lookup_fuse_hash(tp_tf_builder *b, const tp_lookup *lookup, const char *op, const char *suffix)
{
    tp_tf_op fused = {op,
                      {tp_lookup_vector(b, lookup), lookup->table},
                      {TF_INT("num_buckets", lookup->buckets), TF_INT("combiner", combiner_of(lookup)),
                       TF_TYPE("T_weight", table_type(lookup))},
                      .suffix = suffix};
    return fuse(b, lookup, &fused);
}

const char *tp_lookup_fuse_dnn(tp_tf_builder *b, const tp_lookup *lookup)
{
    tp_tf_op fused = {"KPFusedDnnEmbeddingWithHashBucket",
                      {tp_lookup_vector(b, lookup), lookup->table},
                      {TF_INT("num_buckets", lookup->buckets)},
                      .suffix = "/rec_embed_kp_dnn_bucket"};
    if (lookup->is_resource)
        fused.inputs[1] = tp_lookup_read_variable(b, lookup);
    return fuse(b, lookup, &fused);
}

const char *tp_lookup_fuse_bag(tp_tf_builder *b, const tp_lookup *lookup)
{
    tp_tf_op fused = {"KPFusedEmbedding",
                      {lookup->table, lookup->ids, lookup->dense_shape, lookup->indices},
                      {TF_INT("combiner", combiner_of(lookup)), TF_TYPE("T_weight", table_type(lookup))},
                      .suffix = "/rec_embed_kp"};
    tp_lookup_skip_comparison(b, lookup);
    return fuse(b, lookup, &fused);
}

const char *tp_lookup_fuse_front(tp_tf_builder *b, const tp_lookup *lookup)
{
    tp_edge shape = lookup->flat_shape.node ? lookup->flat_shape : lookup->dense_shape;
    tp_edge replaced[] = {{lookup->fill, 0, NULL}, {lookup->fill, 1, NULL}, {lookup->fill, 2, NULL}, shape};
    tp_edge made =
        TF_ADD(b, "KPFusedSparseEmbedding", .inputs = {tp_lookup_vector(b, lookup)},
               .attrs = {TF_INT("num_buckets", lookup->buckets)}, .suffix = "/rec_embed_kp_sparse");
    tp_tf_record_shapes(b, made, replaced, 4);
    /* A constant shape stays, since the feature itself may have been made with it. */
    uint32_t count = tp_node_is(shape.node, "Shape/SparseReshape") ? 4 : 3;
    for (uint32_t port = 0; port < count; port++)
        tp_tf_replace(b, replaced[port], tp_tf_output(b, made, port));
    return "KPFusedSparseEmbedding";
}
