#include "optimize/ids.h"

enum {
    MOST_VISITS = 32 /* so that no sum of bounds can overflow, and a ring of nodes ends */
};

#define UNBOUNDED ((int64_t)1 << 56)

static int64_t bound(int64_t end)
{
    return end > 0 && end < UNBOUNDED ? end : UNBOUNDED;
}

/* A number that all the values are below. UNBOUNDED if there is none, or if one may be negative. */
static int64_t end_of(tp_edge ids, int *visits)
{
    const tp_node *node = tp_edge_origin(&tp_tf_dialect, ids, false).node;
    const tp_literal *literal = tp_tf_literal(ids);
    if (!node || node->fed || ++*visits > MOST_VISITS)
        return UNBOUNDED;
    if (literal && literal->rank == 0 && !literal->text.data)
        return literal->values[0] < UNBOUNDED ? bound(literal->values[0] + 1) : UNBOUNDED;
    if (tp_node_is(node, "StringToHashBucketFast/StringToHashBucketStrong/StringToHashBucket"))
        return bound(tp_tf_attr_int(node, "num_buckets"));
    if (tp_node_is(node, "ZerosLike/OnesLike"))
        return tp_node_is(node, "OnesLike") ? 2 : 1;
    if (tp_node_is(node, "Select/SelectV2")) {
        int64_t yes = end_of(tp_node_input(node, 1), visits), no = end_of(tp_node_input(node, 2), visits);
        return yes > no ? yes : no;
    }
    int64_t end = UNBOUNDED;
    if (tp_node_is(node, "Reshape/ExpandDims/Squeeze") || tp_tf_dialect.is_integer_cast(node))
        end = end_of(tp_node_input(node, 0), visits);
    else if (tp_node_is(node, "Add/AddV2") &&
             (tp_tf_attr_int(node, "T") == TF_INT32 || tp_tf_attr_int(node, "T") == TF_INT64))
        end = bound(end_of(tp_node_input(node, 0), visits) + end_of(tp_node_input(node, 1), visits) - 1);
    bool is_narrow = tp_tf_attr_int(node, "T") == TF_INT32 || tp_tf_attr_int(node, "DstT") == TF_INT32;
    return is_narrow && end > INT32_MAX ? UNBOUNDED : end;
}

bool tp_ids_are_below(tp_edge ids, int64_t end)
{
    int visits = 0;
    int64_t known = end_of(ids, &visits);
    return known < UNBOUNDED && known <= end;
}
