/* Where features meet: finding the like ones, and handing the join their merged values. */
#include "optimize/stack/steps.h"

static bool is_concatenation(const tp_node *node)
{
    return tp_node_is(node, "ConcatV2");
}

/* -1 unless the step leads from a gather to a join that keeps the batch. */
static int axis_of(const tp_node *join, const tp_step *step)
{
    if (!step->path)
        return -1;
    if (!is_concatenation(join))
        return 0;
    const tp_literal *given = tp_tf_literal(tp_node_input(join, join->inputs.count - 1));
    int64_t axis = !given || given->rank ? 0 : given->values[0];
    axis += axis < 0 ? step->shape.rank : 0;
    return axis > 0 && axis < step->shape.rank ? (int)axis : -1;
}

static int find_groups(tp_steps *steps, tp_feature_join *join, tp_error *err)
{
    tp_arena *arena = steps->graph->graph.arena;
    tp_map paths = {0};
    for (size_t i = 0; i + is_concatenation(join->node) < join->node->inputs.count; i++) {
        tp_step *step;
        TP_TRY(tp_step_at(steps, tp_node_input(join->node, i), &step, err));
        if (axis_of(join->node, step) < 0)
            continue;
        tp_string path = {(const char *)&step->path, sizeof step->path};
        size_t number = join->groups.count;
        if (!tp_map_find(&paths, path, &number)) {
            TP_TRY(tp_map_put(arena, &paths, path, number, err));
            TP_TRY(TP_PUSH(arena, &join->groups, err, (tp_step_group){.axis = axis_of(join->node, step)}));
        }
        TP_TRY(TP_PUSH(arena, &join->groups.items[number].members, err, step));
        TP_TRY(TP_PUSH(arena, &join->groups.items[number].places, err, i));
    }
    size_t kept = 0;
    for (size_t i = 0; i < join->groups.count; i++)
        if (join->groups.items[i].members.count > 1)
            join->groups.items[kept++] = join->groups.items[i];
    join->groups.count = kept;
    return 0;
}

int tp_feature_joins_find(tp_steps *steps, tp_feature_joins *joins, tp_error *err)
{
    const tp_graph *graph = &steps->graph->graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        tp_feature_join join = {.node = graph->nodes.items[i]};
        if (join.node->removed || join.node->fed || !tp_node_is(join.node, "ConcatV2/Pack/AddN"))
            continue;
        TP_TRY(find_groups(steps, &join, err));
        TP_TRY(join.groups.count ? TP_PUSH(graph->arena, joins, err, join) : 0);
    }
    return 0;
}

static bool starts_run(const tp_step_group *group, size_t member)
{
    return member == 0 || group->places.items[member] != group->places.items[member - 1] + 1;
}

/* Whether a reshape of the merged tensor concatenates its members. */
static bool lies_side_by_side(const tp_step_group *group)
{
    for (int axis = 1; axis < group->axis; axis++)
        if (group->members.items[0]->shape.dims[axis] != 1)
            return false;
    return group->axis > 0;
}

/* Each run of neighbours becomes one input, at the place of its first. */
static void cut_into_runs(tp_tf_builder *b, const tp_step_group *group, tp_edge merged, int64_t type,
                          tp_edge *inputs)
{
    tp_tf_shape shape = group->members.items[0]->shape;
    TP_VECTOR(int64_t) sizes = {0};
    for (size_t i = 0; i < group->members.count; i++) {
        TF_STEP(b, starts_run(group, i) ? TP_PUSH(b->graph->graph.arena, &sizes, b->err, 0) : 0);
        if (b->status < 0)
            return;
        sizes.items[sizes.count - 1] += shape.dims[group->axis];
    }
    shape.dims[0] = -1;
    shape.dims[group->axis] *= (int64_t)group->members.count;
    tp_edge runs = tp_merge_reshape(b, merged, type, shape.dims, (size_t)shape.rank);
    if (sizes.count > 1) {
        tp_edge split = tp_tf_integers(b, TF_INT64, sizes.items, &(tp_shape){1, {sizes.count}});
        runs = TF_ADD(b, "SplitV", .inputs = {runs, split, tp_tf_scalar(b, TF_INT32, group->axis)},
                      .attrs = {TF_TYPE("T", type), TF_INT("num_split", (int64_t)sizes.count)});
    }
    for (uint32_t i = 0, run = 0; i < group->members.count; i++)
        inputs[group->places.items[i]] = starts_run(group, i) ? tp_tf_output(b, runs, run++) : (tp_edge){0};
}

static void cut_into_members(tp_tf_builder *b, const tp_step_group *group, tp_edge merged, int64_t type,
                             tp_edge *inputs)
{
    tp_edge members = TF_ADD(
        b, "Unpack", .inputs = {merged},
        .attrs = {TF_TYPE("T", type), TF_INT("num", (int64_t)group->members.count), TF_INT("axis", 1)});
    for (uint32_t i = 0; i < group->members.count; i++)
        inputs[group->places.items[i]] = tp_tf_output(b, members, i);
}

static void pass_on(tp_tf_builder *b, tp_node *join, tp_edge value)
{
    tp_tf_overwrite(b, join,
                    &(tp_tf_op){"Identity", {value}, .attrs = {TF_TYPE("T", tp_tf_attr_int(join, "T"))}});
}

/* `inputs` has no edge at the places that a run has taken over. */
static void connect(tp_tf_builder *b, tp_node *join, tp_edge *inputs)
{
    size_t count = join->inputs.count;
    tp_edges parts = {.items = inputs};
    for (size_t i = 0; i < count; i++)
        if (inputs[i].node)
            parts.items[parts.count++] = inputs[i];
    if (parts.count == count) {
        for (size_t i = 0; i < count; i++)
            tp_tf_set_input(b, join, i, inputs[i]);
    } else if (parts.count <= 2) { /* one run, and the axis */
        pass_on(b, join, inputs[0]);
    } else {
        int64_t axis_type = tp_tf_attr_int(join, "Tidx") == TF_INT64 ? TF_INT64 : TF_INT32;
        tp_tf_overwrite(
            b, join,
            &(tp_tf_op){"ConcatV2", .list = &parts,
                        .attrs = {TF_TYPE("T", tp_tf_attr_int(join, "T")),
                                  TF_INT("N", (int64_t)parts.count - 1), TF_TYPE("Tidx", axis_type)}});
    }
}

int tp_feature_join_merge(tp_merger *m, const tp_feature_join *join)
{
    tp_tf_builder *b = &m->builder;
    tp_node *node = join->node;
    int64_t type = tp_tf_attr_int(node, "T");
    tp_edge *inputs = TP_NEW_ARRAY(b->graph->graph.arena, tp_edge, node->inputs.count);
    if (!inputs)
        return tp_fail_memory(b->err);
    b->scope = node->name;
    b->near = node;
    for (size_t i = 0; i < node->inputs.count; i++) {
        inputs[i] = tp_node_input(node, i);
        inputs[i].node->pinned |= !b->graph->function; /* a session's caller may fetch it by its name */
    }
    for (size_t i = 0; i < join->groups.count; i++) {
        const tp_step_group *group = &join->groups.items[i];
        tp_edge merged = tp_merge_steps(m, &group->members, type);
        if (tp_node_is(node, "Pack") && tp_tf_attr_int(node, "axis") == 1 &&
            group->members.count == node->inputs.count) {
            pass_on(b, node, merged);
            return b->status;
        }
        if (lies_side_by_side(group))
            cut_into_runs(b, group, merged, type, inputs);
        else
            cut_into_members(b, group, merged, type, inputs);
    }
    connect(b, node, inputs);
    return b->status;
}
