/* Doing the like steps of F features as one. Before its gather, a merged tensor is [F, B, ...], which is the
 * cheapest to put together. From the gather on it is [B, F, ...], as a concatenation has it. */
#include "optimize/stack/steps.h"

typedef TP_VECTOR(tp_step_list) step_classes;

static tp_arena *arena_of(const tp_merger *m)
{
    return m->builder.graph->graph.arena;
}

/* NULL once anything has failed. */
static void *allocate(tp_merger *m, size_t count, size_t size)
{
    void *items = m->builder.status < 0 ? NULL : tp_arena_alloc(arena_of(m), count, size);
    TF_STEP(&m->builder, items ? 0 : tp_fail_memory(m->builder.err));
    return items;
}

#define PUSH(m, vector, ...) \
    TF_STEP(&(m)->builder, TP_PUSH(arena_of(m), vector, (m)->builder.err, __VA_ARGS__))

tp_edge tp_merge_reshape(tp_tf_builder *b, tp_edge tensor, int64_t type, const int64_t *dims, size_t rank)
{
    return TF_ADD(b, "Reshape", .inputs = {tensor, tp_tf_integers(b, TF_INT64, dims, &(tp_shape){1, {rank}})},
                  .attrs = {TF_TYPE("T", type), TF_TYPE("Tshape", TF_INT64)});
}

/* For an empty batch, HashedCrossing and what follows it give [0, 0], whatever shape they have recorded. */
static tp_edge in_recorded_shape(tp_merger *m, const tp_step *step, int64_t type)
{
    if (!tp_node_is(step->batch.node, "SparseToDense") || step->shape.rank != 2)
        return step->edge;
    return tp_merge_reshape(&m->builder, step->edge, type, (const int64_t[]){-1, step->shape.dims[1]}, 2);
}

static tp_edge pack(tp_merger *m, const tp_step_list *steps, int64_t type)
{
    tp_edges edges = {0};
    for (size_t i = 0; i < steps->count; i++) {
        tp_edge edge = in_recorded_shape(m, steps->items[i], type);
        PUSH(m, &edges, edge);
    }
    return TF_ADD(&m->builder, "Pack", .list = &edges,
                  .attrs = {TF_TYPE("T", type), TF_INT("N", (int64_t)edges.count)});
}

static bool are_equal_scalars(tp_edge a, tp_edge b)
{
    const tp_literal *x = tp_tf_literal(a), *y = tp_tf_literal(b);
    if (x && y)
        return x->values[0] == y->values[0] && tp_string_equal(x->text, y->text);
    return tp_edge_equal(a, b) || (tp_tf_is_zero(a) && tp_tf_is_zero(b));
}

/* One scalar if they are all the same, and else [F, 1, ...] of the given rank. */
static tp_edge merge_scalars(tp_merger *m, const tp_step_list *steps, int64_t type, int rank)
{
    int64_t *values = allocate(m, steps->count, sizeof *values), dims[TF_SHAPE_AXES + 1];
    bool are_equal = true, are_integers = type == TF_INT32 || type == TF_INT64;
    for (size_t i = 0; values && i < steps->count; i++) {
        const tp_literal *literal = tp_tf_literal(steps->items[i]->edge);
        are_equal &= are_equal_scalars(steps->items[0]->edge, steps->items[i]->edge);
        are_integers &= literal != NULL;
        values[i] = literal ? literal->values[0] : 0;
    }
    if (are_equal)
        return steps->items[0]->edge;
    tp_shape shape = {.rank = (unsigned)rank};
    for (int axis = 0; axis < rank; axis++) {
        dims[axis] = axis ? 1 : (int64_t)steps->count;
        shape.dims[axis] = (uint64_t)dims[axis];
    }
    return are_integers ? tp_tf_integers(&m->builder, type, values, &shape)
                        : tp_merge_reshape(&m->builder, pack(m, steps, type), type, dims, shape.rank);
}

static tp_edge put_batch_first(tp_tf_builder *b, tp_edge tensor, int64_t type, int rank)
{
    static const int32_t order[TF_SHAPE_AXES + 1] = {1, 0, 2, 3, 4};
    return TF_ADD(b, "Transpose", .inputs = {tensor, tp_tf_vector(b, order, (size_t)rank)},
                  .attrs = {TF_TYPE("T", type)});
}

/* One input of like steps, laid out as they are. */
static tp_edge merge_input(tp_merger *m, const tp_step_list *steps, size_t index)
{
    const tp_step *first = steps->items[0], *input = first->inputs[index];
    int64_t type = tp_step_input_type(first, index);
    tp_step_list inputs = {0};
    for (size_t i = 0; i < steps->count; i++)
        PUSH(m, &inputs, steps->items[i]->inputs[index]);
    if (m->builder.status < 0)
        return (tp_edge){0};
    if (input->shape.rank == 0)
        return merge_scalars(m, &inputs, type, first->shape.rank + !first->path);
    tp_edge merged = tp_merge_steps(m, &inputs, type);
    return first->path && !input->path ? put_batch_first(&m->builder, merged, type, input->shape.rank + 1)
                                       : merged;
}

static tp_edge merge_alike(tp_merger *m, const tp_step_list *steps)
{
    tp_tf_builder *b = &m->builder;
    const tp_step *first = steps->items[0];
    const tp_node *node = first->edge.node, *outer = b->near;
    tp_edge inputs[TP_STEP_INPUTS], made;
    b->near = node;
    for (size_t i = 0; i < TP_STEP_INPUTS; i++)
        inputs[i] = first->inputs[i] ? merge_input(m, steps, i) : tp_node_input(node, i);
    if (first->kind == TP_STEP_REDUCE)
        inputs[1] =
            tp_tf_scalar(b, tp_tf_attr_int(node, "Tidx") == TF_INT64 ? TF_INT64 : TF_INT32, first->axis);
    if (first->kind == TP_STEP_RESHAPE) {
        int64_t dims[TF_SHAPE_AXES + 1] = {-1, -1};
        dims[first->path != 0] = (int64_t)steps->count;
        memcpy(dims + 2, first->shape.dims + 1, sizeof dims - 2 * sizeof *dims);
        made =
            tp_merge_reshape(b, inputs[0], tp_step_input_type(first, 0), dims, (size_t)first->shape.rank + 1);
    } else {
        made = tp_tf_imitate(b, node, inputs);
    }
    b->near = outer;
    return made;
}

static tp_string likeness_of(const tp_step *step)
{
    return (tp_string){(const char *)&step->likeness, sizeof step->likeness};
}

/* Class 0 has the steps that are like no other. Gives each step the number of its class. */
static void sort_into_classes(tp_merger *m, const tp_step_list *steps, step_classes *classes, size_t *numbers)
{
    tp_map firsts = {0}; /* the place of the first step of each likeness */
    PUSH(m, classes, (tp_step_list){0});
    for (size_t i = 0, first; i < steps->count; i++) {
        if (!steps->items[i]->likeness)
            continue;
        if (!tp_map_find(&firsts, likeness_of(steps->items[i]), &first)) {
            TF_STEP(&m->builder,
                    tp_map_put(arena_of(m), &firsts, likeness_of(steps->items[i]), i, m->builder.err));
            continue;
        }
        if (!numbers[first]) {
            numbers[first] = classes->count;
            PUSH(m, classes, (tp_step_list){0});
        }
        numbers[i] = numbers[first];
    }
    for (size_t i = 0; i < steps->count; i++)
        PUSH(m, &classes->items[numbers[i]], steps->items[i]);
}

/* Puts features that lie class by class back in their order. */
static tp_edge reorder(tp_merger *m, tp_edge tensor, int64_t type, const step_classes *classes,
                       const size_t *numbers, size_t count)
{
    tp_tf_builder *b = &m->builder;
    int64_t *next = allocate(m, classes->count, sizeof *next), *order = allocate(m, count, sizeof *order);
    bool is_in_order = true;
    if (!next || !order)
        return (tp_edge){0};
    for (size_t i = 1; i < classes->count; i++)
        next[i] = next[i - 1] + (int64_t)classes->items[i - 1].count;
    for (size_t i = 0; i < count; i++) {
        order[i] = next[numbers[i]]++;
        is_in_order &= order[i] == (int64_t)i;
    }
    if (is_in_order)
        return tensor;
    tp_edge places = tp_tf_integers(b, TF_INT64, order, &(tp_shape){1, {count}});
    return TF_ADD(
        b, "GatherV2", .inputs = {tensor, places, tp_tf_scalar(b, TF_INT32, 0)},
        .attrs = {TF_TYPE("Tparams", type), TF_TYPE("Tindices", TF_INT64), TF_TYPE("Taxis", TF_INT32)});
}

/* Steps before the gather, which may be of several kinds. */
static tp_edge merge_unlike(tp_merger *m, const tp_step_list *steps, int64_t type)
{
    tp_tf_builder *b = &m->builder;
    size_t *numbers = allocate(m, steps->count, sizeof *numbers);
    step_classes classes = {0};
    tp_edges parts = {0};
    if (numbers)
        sort_into_classes(m, steps, &classes, numbers);
    for (size_t i = 0; b->status == 0 && i < classes.count; i++) {
        if (!classes.items[i].count)
            continue;
        tp_edge part = i ? merge_alike(m, &classes.items[i]) : pack(m, &classes.items[i], type);
        PUSH(m, &parts, part);
    }
    if (b->status < 0 || parts.count <= 1)
        return parts.count ? parts.items[0] : (tp_edge){0};
    tp_edge all = TF_ADD(b, "ConcatV2", .list = &parts, .inputs = {tp_tf_scalar(b, TF_INT32, 0)},
                         .attrs = {TF_TYPE("T", type), TF_INT("N", (int64_t)parts.count)});
    return reorder(m, all, type, &classes, numbers, steps->count);
}

tp_edge tp_merge_steps(tp_merger *m, const tp_step_list *steps, int64_t type)
{
    tp_string key = {(const char *)steps->items, steps->count * sizeof *steps->items};
    size_t known;
    if (tp_map_find(&m->index, key, &known))
        return m->made.items[known];
    tp_edge made = steps->items[0]->path ? merge_alike(m, steps) : merge_unlike(m, steps, type);
    PUSH(m, &m->made, made);
    TF_STEP(&m->builder, tp_map_put(arena_of(m), &m->index, key, m->made.count - 1, m->builder.err));
    return made;
}
