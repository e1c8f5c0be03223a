#include "optimize/stack/steps.h"

#include <inttypes.h>

#include "base/checked.h"

enum {
    DEEPEST_STEP = 64,
    LARGEST_SIZE = 1 << 20 /* of an axis; the size of a row then cannot overflow */
};

/* Each gives the same bits wherever in a tensor a value stands. */
static const char elementwise[] =
    "Cast/AsString/StringLength/StringToHashBucketFast/StringToHashBucketStrong/StringToHashBucket/ZerosLike/"
    "OnesLike/Equal/NotEqual/Less/LessEqual/Greater/GreaterEqual/LogicalAnd/LogicalOr/LogicalNot/Add/AddV2/"
    "Sub/Mul/RealDiv/DivNoNan/FloorMod/Maximum/Minimum/SelectV2";
static const char of_strings[] =
    "StringLength/StringToHashBucketFast/StringToHashBucketStrong/StringToHashBucket";

/* All the numbers that set what those operators and the other kinds of step do. */
static const char *const settings[] = {"T",         "SrcT",       "DstT",    "Truncate",
                                       "Tindices",  "keep_dims",  "width",   "num_buckets",
                                       "precision", "scientific", "shortest"};

typedef struct step_search {
    tp_steps *steps;
    int depth;
    tp_error *err;
} step_search;

static int find_step(step_search *s, tp_edge edge, tp_step **step);

static tp_arena *arena_of(const step_search *s)
{
    return s->steps->graph->graph.arena;
}

int64_t tp_step_input_type(const tp_step *step, size_t input)
{
    const tp_node *node = step->edge.node;
    if (tp_node_is(node, "LogicalAnd/LogicalOr/LogicalNot/All") ||
        (tp_node_is(node, "SelectV2") && input == 0))
        return TF_BOOL;
    if (tp_node_is(node, of_strings))
        return TF_STRING;
    return tp_tf_attr_int(node, step->kind == TP_STEP_GATHER ? "Tindices"
                                : tp_node_is(node, "Cast")   ? "SrcT"
                                                             : "T");
}

/* The number of values in a row of the batch; 0 if that is not known. */
static int64_t row_size(tp_tf_shape shape)
{
    int64_t size = shape.rank >= 1 && shape.rank <= TF_SHAPE_AXES;
    for (int axis = 1; size && axis < shape.rank; axis++)
        size *= shape.dims[axis] >= 1 && shape.dims[axis] <= LARGEST_SIZE ? shape.dims[axis] : 0;
    return size;
}

static int follow(step_search *s, tp_step *step, size_t input)
{
    return find_step(s, tp_node_input(step->edge.node, input), &step->inputs[input]);
}

static void become(tp_step *step, tp_step_kind kind, tp_tf_shape shape, tp_edge batch)
{
    step->kind = kind;
    step->shape = shape;
    step->batch = batch;
}

/* Each see_ function sets the shape if it can, and the kind and the batch if the node is such a step. */

/* Inputs from two tensors of the caller's could be broadcast from a batch of one, for some features only. */
static int see_elementwise(step_search *s, tp_step *step)
{
    const tp_step *first = NULL;
    tp_tf_shape shape = step->shape;
    bool has_one_batch = true;
    for (size_t i = 0; i < step->edge.node->inputs.count; i++) {
        TP_TRY(follow(s, step, i));
        const tp_step *input = step->inputs[i];
        if (input->shape.rank == 0)
            continue;
        if (!first) {
            first = input;
            shape = input->shape;
        }
        if (input->shape.rank < 0 || input->shape.rank != shape.rank)
            return 0;
        has_one_batch &= tp_edge_equal(input->batch, first->batch);
        for (int axis = 0; axis < TF_SHAPE_AXES; axis++)
            shape.dims[axis] = shape.dims[axis] == 1 ? input->shape.dims[axis] : shape.dims[axis];
    }
    step->shape = shape;
    if (first && has_one_batch)
        become(step, TP_STEP_ELEMENTWISE, shape, first->batch);
    return 0;
}

/* The exporter records shapes, but the other passes do not. */
static tp_tf_shape shape_after_reshaping(const tp_step *step)
{
    const tp_literal *given = tp_tf_literal(tp_node_input(step->edge.node, 1));
    tp_tf_shape shape = step->inputs[0]->shape;
    if (step->shape.rank >= 0 || !given)
        return step->shape;
    if (tp_node_is(step->edge.node, "Reshape") && given->rank == 1) {
        shape.rank = (int)given->count;
        memcpy(shape.dims, given->values, given->count * sizeof *shape.dims);
        return shape;
    }
    if (!tp_node_is(step->edge.node, "ExpandDims") || given->values[0] != -1 || shape.rank < 0 ||
        shape.rank >= TF_SHAPE_AXES)
        return step->shape;
    shape.dims[shape.rank++] = 1;
    return shape;
}

static int see_reshape(step_search *s, tp_step *step)
{
    TP_TRY(follow(s, step, 0));
    step->shape = shape_after_reshaping(step);
    if (row_size(step->shape) && row_size(step->shape) == row_size(step->inputs[0]->shape))
        become(step, TP_STEP_RESHAPE, step->shape, step->inputs[0]->batch);
    return 0;
}

static int see_reduce(step_search *s, tp_step *step)
{
    TP_TRY(follow(s, step, 0));
    const tp_literal *axes = tp_tf_literal(tp_node_input(step->edge.node, 1));
    tp_tf_shape shape = step->inputs[0]->shape;
    if (!axes || axes->count != 1 || shape.rank < 2 || shape.rank > TF_SHAPE_AXES)
        return 0;
    int64_t axis = axes->values[0] < 0 ? axes->values[0] + shape.rank : axes->values[0];
    if (axis < 1 || axis >= shape.rank)
        return 0;
    step->axis = (int)axis - shape.rank;
    if (tp_tf_attr_int(step->edge.node, "keep_dims"))
        shape.dims[axis] = 1;
    else
        for (shape.rank--; axis < shape.rank; axis++)
            shape.dims[axis] = shape.dims[axis + 1];
    become(step, TP_STEP_REDUCE, shape, step->inputs[0]->batch);
    return 0;
}

static int see_gather(step_search *s, tp_step *step, int64_t width)
{
    TP_TRY(follow(s, step, 1));
    tp_tf_shape shape = step->inputs[1]->shape;
    if (shape.rank < 1 || shape.rank >= TF_SHAPE_AXES)
        return 0;
    shape.dims[shape.rank++] = width;
    become(step, TP_STEP_GATHER, shape, step->inputs[1]->batch);
    return 0;
}

/* For an opaque node, the tensor whose shape it has, if that is known. */
static tp_edge model_of(const tp_node *node)
{
    if (tp_node_is(node, "LookupTableFindV2") && node->inputs.count == 3)
        return tp_tf_shape_of(tp_node_input(node, 2)).rank == 0 ? tp_node_input(node, 1) : (tp_edge){0};
    if (tp_node_is(node, "Select/Identity"))
        return tp_node_input(node, tp_node_is(node, "Select"));
    const tp_node *dims = tp_node_is(node, "Fill") ? tp_node_input(node, 0).node : NULL;
    return dims && tp_node_is(dims, "Shape") && !dims->fed ? tp_node_input(dims, 0) : (tp_edge){0};
}

static const tp_step_stack *stack_of(const tp_steps *steps, const tp_node *node)
{
    return node->id < steps->stacks_count && steps->stacks[node->id].number ? &steps->stacks[node->id] : NULL;
}

static int see_node(step_search *s, tp_step *step)
{
    const tp_node *node = step->edge.node;
    tp_edge model = model_of(node);
    tp_step *alike;
    if (model.node) {
        TP_TRY(find_step(s, model, &alike));
        if (alike->shape.rank > 0)
            become(step, TP_STEP_OPAQUE, alike->shape, alike->batch);
        return 0;
    }
    if (node->after.count || node->inputs.count == 0 || node->inputs.count > TP_STEP_INPUTS)
        return 0;
    if (stack_of(s->steps, node))
        return see_gather(s, step, stack_of(s->steps, node)->width);
    if (tp_node_is(node, "Reshape/ExpandDims/Squeeze"))
        return see_reshape(s, step);
    if (tp_node_is(node, "Sum/Mean/Max/Min/All") && node->inputs.count == 2)
        return see_reduce(s, step);
    return tp_node_is(node, elementwise) ? see_elementwise(s, step) : 0;
}

static bool has_known_sizes(const tp_step *step)
{
    for (size_t i = 0; i < TP_STEP_INPUTS; i++)
        if (step->inputs[i] && step->inputs[i]->shape.rank != 0 && !row_size(step->inputs[i]->shape))
            return false;
    return row_size(step->shape) != 0;
}

static void add_number(tp_buffer *key, int64_t number)
{
    tp_buffer_add_le(key, (uint64_t)number, sizeof number);
}

static void add_text(tp_buffer *key, tp_string text)
{
    add_number(key, (int64_t)text.size);
    tp_buffer_add(key, text.data, text.size);
}

static void add_shape(tp_buffer *key, tp_tf_shape shape)
{
    add_number(key, shape.rank);
    for (int axis = 1; axis < shape.rank; axis++)
        add_number(key, shape.dims[axis]);
}

static int describe_likeness(const step_search *s, const tp_step *step, tp_buffer *key)
{
    const tp_node *node = step->edge.node;
    tp_numbers salt = {0};
    add_text(key, tp_string_of(step->kind == TP_STEP_RESHAPE ? "Reshape" : node->op));
    add_text(key, tp_tf_device(node));
    add_text(key, tp_message_string(tp_tf_attr(node, "fill"), TF_ATTR_STRING));
    add_text(key, tp_message_string(tp_tf_attr(node, "unit"), TF_ATTR_STRING));
    for (size_t i = 0; i < TP_COUNT_OF(settings); i++)
        add_number(key, tp_tf_attr(node, settings[i]) ? tp_tf_attr_int(node, settings[i]) : INT64_MIN);
    add_number(key, step->kind == TP_STEP_GATHER ? (int64_t)stack_of(s->steps, node)->number : step->axis);
    add_shape(key, step->shape);
    for (size_t i = 0; i < TP_STEP_INPUTS; i++)
        add_shape(key, step->inputs[i] ? step->inputs[i]->shape : (tp_tf_shape){.rank = -1});
    /* Strings that were made in several ways would be copied again and again to bring them together. */
    add_number(key, tp_node_is(node, of_strings) ? (int64_t)step->inputs[0]->likeness : 0);
    TP_TRY(tp_message_numbers(arena_of(s), tp_message_child(tp_tf_attr(node, "key"), TF_ATTR_LIST),
                              TF_ATTR_INT, &salt, s->err));
    for (size_t i = 0; i < salt.count; i++)
        add_number(key, (int64_t)salt.items[i]);
    return tp_buffer_check(key, s->err);
}

/* Equal bytes get the same number, from 1. */
static int number_of(const step_search *s, tp_string key, size_t *number)
{
    tp_map *numbers = &s->steps->numbers;
    if (tp_map_find(numbers, key, number))
        return 0;
    *number = numbers->count + 1;
    key.data = tp_arena_copy(arena_of(s), key.data, key.size);
    return key.data ? tp_map_put(arena_of(s), numbers, key, *number, s->err) : tp_fail_memory(s->err);
}

static int classify(const step_search *s, tp_step *step)
{
    tp_buffer key = {0};
    int status = describe_likeness(s, step, &key);
    if (status == 0)
        status = number_of(s, (tp_string){key.data, key.size}, &step->likeness);
    tp_buffer_free(&key);
    TP_TRY(status);

    size_t path[1 + TP_STEP_INPUTS] = {step->likeness};
    bool has_gather = step->kind == TP_STEP_GATHER;
    for (size_t i = 0; i < TP_STEP_INPUTS; i++) {
        path[1 + i] = step->inputs[i] ? step->inputs[i]->path : 0;
        has_gather |= path[1 + i] != 0;
    }
    return has_gather ? number_of(s, (tp_string){(const char *)path, sizeof path}, &step->path) : 0;
}

static int height_of(const tp_step *step)
{
    int height = 0;
    for (size_t i = 0; i < TP_STEP_INPUTS; i++)
        if (step->inputs[i] && step->inputs[i]->height >= height)
            height = step->inputs[i]->height + 1;
    return height;
}

/* The search is cut off at a depth, so a ring of nodes ends. */
static int find_step(step_search *s, tp_edge edge, tp_step **step)
{
    edge = tp_edge_origin(&tp_tf_dialect, edge, false);
    tp_step **known = edge.port ? NULL : &s->steps->known[edge.node->id];
    if (known && (*step = *known))
        return 0;
    tp_step made = {.edge = edge, .shape = tp_tf_shape_of(edge), .batch = edge};
    if (known && !edge.node->fed && s->depth < DEEPEST_STEP) {
        s->depth++;
        TP_TRY(see_node(s, &made));
        s->depth--;
    }
    made.height = height_of(&made);
    if (made.kind != TP_STEP_OPAQUE && has_known_sizes(&made) && made.height <= DEEPEST_STEP)
        TP_TRY(classify(s, &made));
    else
        made = (tp_step){.edge = edge, .shape = made.shape, .batch = made.batch};
    *step = tp_arena_copy(arena_of(s), &made, sizeof made);
    if (known)
        *known = *step;
    return *step ? 0 : tp_fail_memory(s->err);
}

int tp_step_at(tp_steps *steps, tp_edge edge, tp_step **step, tp_error *err)
{
    const tp_graph *graph = &steps->graph->graph;
    if (!steps->known && !(steps->known = TP_NEW_ARRAY(graph->arena, tp_step *, graph->nodes.count)))
        return tp_fail_memory(err);
    return find_step(&(step_search){.steps = steps, .err = err}, edge, step);
}
