/* Lookups in fewer of TensorFlow's own operators. */
#include "optimize/lookup.h"

static tp_edge reshape(tp_tf_builder *b, tp_edge tensor, int64_t type, const int32_t *dims, size_t rank)
{
    return TF_ADD(b, "Reshape", .inputs = {tensor, tp_tf_vector(b, dims, rank)},
                  .attrs = {TF_TYPE("T", type)});
}

static tp_edge flatten(tp_tf_builder *b, tp_edge tensor, int64_t type)
{
    return reshape(b, tensor, type, (const int32_t[]){-1}, 1);
}

tp_edge tp_lookup_vector(tp_tf_builder *b, const tp_lookup *lookup)
{
    return lookup->vector.node ? lookup->vector : flatten(b, lookup->matrix, lookup->key_type);
}

static tp_edge gather(tp_tf_builder *b, tp_edge tensor, int64_t type, tp_edge places, int64_t place_type)
{
    return TF_ADD(
        b, "GatherV2", .inputs = {tensor, places, tp_tf_scalar(b, TF_INT32, 0)},
        .attrs = {TF_TYPE("Tparams", type), TF_TYPE("Tindices", place_type), TF_TYPE("Taxis", TF_INT32)});
}

static tp_edge read_rows(tp_tf_builder *b, const tp_lookup *l, tp_edge ids)
{
    tp_edge rows = l->is_resource
                       ? TF_ADD(b, "ResourceGather", .inputs = {l->table, ids},
                                .attrs = {TF_TYPE("dtype", l->type), TF_TYPE("Tindices", l->id_type)})
                       : gather(b, l->table, l->type, ids, l->id_type);
    if (l->read) {
        tp_tf_place_like(b, rows, l->read);
        tp_tf_succeed(b, l->read, rows);
    }
    return rows;
}

tp_edge tp_lookup_read_variable(tp_tf_builder *b, const tp_lookup *lookup)
{
    tp_edge value =
        TF_ADD(b, "ReadVariableOp", .inputs = {lookup->table}, .attrs = {TF_TYPE("dtype", lookup->type)});
    tp_tf_succeed(b, lookup->read, value);
    return value;
}

/* A node that must stay, because a signature names it, stays as an Identity. */
static void retire(tp_tf_builder *b, tp_node *node, int64_t type, tp_edge made)
{
    if (!node || node == made.node)
        return;
    tp_tf_overwrite(b, node, &(tp_tf_op){.op = "Identity", .inputs = {made}, .attrs = {TF_TYPE("T", type)}});
    tp_tf_replace(b, (tp_edge){.node = node}, made);
}

void tp_lookup_replace(tp_tf_builder *b, const tp_lookup *lookup, tp_edge made)
{
    retire(b, lookup->result, lookup->type, made);
    retire(b, lookup->reshaped, lookup->type, made);
}

/* The last new node takes the name of the last old one, which callers may fetch. */
static void finish(tp_tf_builder *b, const tp_lookup *l, const tp_tf_op *last)
{
    tp_lookup_replace(b, l, tp_tf_overwrite(b, l->reshaped ? l->reshaped : l->result, last));
}

/* Each row's id, or 0 if it has none; `has_id` tells which. Both are [B]. */
static tp_edge ids_or_zero(tp_tf_builder *b, const tp_lookup *l, tp_edge ids, tp_edge *has_id)
{
    tp_edge zero = tp_tf_scalar(b, l->id_type, 0);
    *has_id = flatten(b, l->present, TF_BOOL);
    if (l->buckets <= 0) {
        tp_edge valid = TF_ADD(b, "GreaterEqual", .inputs = {ids, zero}, .attrs = {TF_TYPE("T", l->id_type)});
        *has_id = TF_ADD(b, "LogicalAnd", .inputs = {*has_id, valid});
    }
    return TF_ADD(b, "SelectV2", .inputs = {*has_id, ids, zero}, .attrs = {TF_TYPE("T", l->id_type)});
}

/* SelectV2(present, table[id(x)], 0). A product with the mask would keep a NaN, and make -0. */
const char *tp_lookup_direct(tp_tf_builder *b, const tp_lookup *lookup)
{
    tp_edge ids = tp_lookup_ids_of(b, lookup, tp_lookup_vector(b, lookup)), mask = lookup->present;
    bool all_ids_are_safe = lookup->buckets > 0 && lookup->table_rows >= lookup->buckets;
    if (!all_ids_are_safe) {
        ids = ids_or_zero(b, lookup, ids, &mask);
        mask = reshape(b, mask, TF_BOOL, (const int32_t[]){-1, 1}, 2);
    }
    tp_edge rows = read_rows(b, lookup, ids);
    finish(b, lookup,
           &(tp_tf_op){.op = "SelectV2",
                       .inputs = {mask, rows, tp_tf_scalar(b, lookup->type, 0)},
                       .attrs = {TF_TYPE("T", lookup->type)}});
    return "direct";
}

/* NotEqual copies each string that it compares, and Where takes integers too. */
void tp_lookup_skip_comparison(tp_tf_builder *b, const tp_lookup *lookup)
{
    if (!lookup->non_empty || !lookup->odd_front)
        return;
    tp_edge lengths = TF_ADD(b, "StringLength", .inputs = {lookup->matrix});
    tp_tf_overwrite(b, lookup->non_empty,
                    &(tp_tf_op){.op = "Where", .inputs = {lengths}, .attrs = {TF_TYPE("T", TF_INT32)}});
}

/* m[:, 0] */
static tp_edge first_column(tp_tf_builder *b, tp_edge matrix)
{
    tp_edge ones = tp_tf_vector(b, (const int32_t[]){1, 1}, 2);
    return TF_ADD(b, "StridedSlice",
                  .inputs = {matrix, tp_tf_vector(b, (const int32_t[]){0, 0}, 2), ones, ones},
                  .attrs = {TF_TYPE("T", TF_INT64), TF_TYPE("Index", TF_INT32), TF_INT("begin_mask", 1),
                            TF_INT("end_mask", 1), TF_INT("shrink_axis_mask", 2)});
}

/* The row of each id that is not negative. TensorFlow 1 takes only int32 here. */
static tp_edge segments_of(tp_tf_builder *b, const tp_lookup *l, bool is_wide)
{
    tp_edge rows = first_column(b, l->indices);
    if (l->buckets <= 0)
        rows = gather(b, rows, TF_INT64, l->kept, TF_INT64);
    return is_wide ? rows
                   : TF_ADD(b, "Cast", .inputs = {rows},
                            .attrs = {TF_TYPE("SrcT", TF_INT64), TF_TYPE("DstT", TF_INT32)});
}

/* SparseSegment...WithNumSegments leaves zeros in the rows that have no id, so nothing needs filling. */
const char *tp_lookup_bag(tp_tf_builder *b, const tp_lookup *lookup)
{
    bool gathers = lookup->read && !lookup->is_free_to_read;
    bool is_wide = tp_tf_attr_int(lookup->combine, "Tsegmentids") == TF_INT64;
    tp_edge ids = lookup->buckets > 0 ? lookup->ids : lookup->kept_ids, zero = tp_tf_scalar(b, TF_INT32, 0);
    tp_edge rows = segments_of(b, lookup, is_wide),
            batch = gather(b, lookup->dense_shape, TF_INT64, zero, TF_INT32);
    tp_tf_op combine = {
        .op = tp_node_is(lookup->combine, "SparseSegmentSum")    ? "SparseSegmentSumWithNumSegments"
              : tp_node_is(lookup->combine, "SparseSegmentMean") ? "SparseSegmentMeanWithNumSegments"
                                                                 : "SparseSegmentSqrtNWithNumSegments",
        .inputs = {lookup->table, ids, rows, batch},
        .attrs = {TF_TYPE("T", lookup->type), TF_TYPE("Tidx", gathers ? TF_INT32 : lookup->id_type),
                  TF_TYPE("Tnumsegments", TF_INT64), TF_TYPE(is_wide ? "Tsegmentids" : NULL, TF_INT64)},
    };
    if (lookup->is_free_to_read) {
        combine.inputs[0] = tp_lookup_read_variable(b, lookup);
    } else if (gathers) {
        tp_edge count = TF_ADD(b, "Size", .inputs = {ids}, .attrs = {TF_TYPE("T", lookup->id_type)});
        combine.inputs[0] = read_rows(b, lookup, ids);
        combine.inputs[1] = TF_ADD(b, "Range", .inputs = {zero, count, tp_tf_scalar(b, TF_INT32, 1)});
    }
    tp_lookup_skip_comparison(b, lookup);
    finish(b, lookup, &combine);
    return "bag";
}

/* Makes the outputs of SparseFillEmptyRows, for a back that stays as it is. */
const char *tp_lookup_front(tp_tf_builder *b, const tp_lookup *lookup)
{
    tp_edge has_id, ids = tp_lookup_ids_of(b, lookup, tp_lookup_vector(b, lookup));
    ids = ids_or_zero(b, lookup, ids, &has_id);
    tp_edge everywhere = TF_ADD(b, "OnesLike", .inputs = {lookup->present}, .attrs = {TF_TYPE("T", TF_BOOL)});
    tp_tf_replace(b, (tp_edge){lookup->fill, 0, NULL}, TF_ADD(b, "Where", .inputs = {everywhere}));
    tp_tf_replace(b, (tp_edge){lookup->fill, 1, NULL}, ids);
    tp_tf_replace(b, (tp_edge){lookup->fill, 2, NULL}, TF_ADD(b, "LogicalNot", .inputs = {has_id}));
    if (lookup->flat_shape.node)
        tp_tf_replace(b, lookup->flat_shape, lookup->dense_shape);
    return "front only";
}
