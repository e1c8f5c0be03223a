/* Hashed, vocabulary and identity columns all make each id from one value. Such a function can be applied to
 * the whole feature, missing values included, with no sparse tensor in between. */
#include "optimize/lookup.h"

enum {
    MOST_VISITS = 64,
    MOST_INPUTS = 3
};

/* None of these can fail on a value that it was not meant to see. */
static const char elementwise[] =
    "Identity/Cast/AsString/StringToHashBucketFast/StringToHashBucketStrong/"
    "StringToHashBucket/Equal/NotEqual/Less/LessEqual/Greater/GreaterEqual/"
    "LogicalAnd/LogicalOr/LogicalNot/Add/AddV2/Sub/Select/SelectV2/LookupTableFindV2";

static tp_edge input_of(const tp_node *node, size_t index)
{
    return tp_edge_origin(&tp_tf_dialect, tp_node_input(node, index), false);
}

/* Such a value is the same for all ids, and is used as it is. */
static bool is_scalar(tp_edge edge)
{
    return tp_tf_shape_of(edge).rank == 0;
}

/* Fill(Shape(v), scalar), with which an identity column spreads its default. */
static bool is_spread(const tp_node *node)
{
    if (!tp_node_is(node, "Fill") || node->inputs.count != 2)
        return false;
    const tp_node *shape = input_of(node, 0).node;
    return tp_node_is(shape, "Shape") && shape->inputs.count == 1 && !shape->fed;
}

static const tp_node *find_obstacle(const tp_lookup *lookup, const tp_node *node, int *visits)
{
    if (node == lookup->values)
        return NULL;
    if (node->fed || ++*visits > MOST_VISITS)
        return node;
    if (is_spread(node)) {
        ++*visits; /* for its Shape */
        return find_obstacle(lookup, input_of(input_of(node, 0).node, 0).node, visits);
    }
    /* A table whose values are vectors would turn ids into rows. */
    if (!tp_node_is(node, elementwise) || node->inputs.count > MOST_INPUTS ||
        tp_tf_shape_of((tp_edge){.node = (tp_node *)node}).rank > 1)
        return node;
    bool varies = false;
    for (size_t i = 0; i < node->inputs.count; i++) {
        if (is_scalar(input_of(node, i)))
            continue;
        const tp_node *obstacle = find_obstacle(lookup, input_of(node, i).node, visits);
        if (obstacle)
            return obstacle;
        varies = true;
    }
    return varies ? NULL : node;
}

const tp_node *tp_lookup_obstacle_to_ids(const tp_lookup *lookup)
{
    int visits = 0;
    return find_obstacle(lookup, lookup->ids.node, &visits);
}

typedef struct copies {
    const tp_node *originals[MOST_VISITS + 2];
    tp_edge made[MOST_VISITS + 2];
    size_t count;
} copies;

static tp_edge copy(tp_tf_builder *b, tp_node *node, copies *done)
{
    tp_edge inputs[MOST_INPUTS];
    for (size_t i = 0; i < done->count; i++)
        if (done->originals[i] == node)
            return done->made[i];
    for (size_t i = 0; i < node->inputs.count && i < MOST_INPUTS; i++) {
        bool is_shared =
            is_spread(node) ? i == 1 : !tp_node_is(node, "Shape") && is_scalar(input_of(node, i));
        inputs[i] = is_shared ? tp_node_input(node, i) : copy(b, input_of(node, i).node, done);
    }
    done->originals[done->count] = node;
    return done->made[done->count++] = tp_tf_clone(b, node, inputs);
}

tp_edge tp_lookup_ids_of(tp_tf_builder *b, const tp_lookup *lookup, tp_edge vector)
{
    copies done = {{lookup->values}, {vector}, 1};
    return copy(b, lookup->ids.node, &done);
}
