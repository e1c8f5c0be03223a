/* The stack_tables pass. Tables of one width become one, behind a row of zeros, and every gather is pointed
 * at its table's rows in there. Gathers that lead to the same join, and the steps around them, are then
 * merged. */
#include <inttypes.h>

#include "optimize/ids.h"
#include "optimize/stack/steps.h"
#include "optimize/stack/tables.h"

enum {
    FEWEST_LOOKUPS = 4 /* in a graph; fewer save too little to be worth other variables than the export's */
};

typedef TP_VECTOR(tp_embedding_table *) table_list;

/* What is known of one graph. Its arrays are by node, for the nodes that it had at the start. */
typedef struct graph_plan {
    tp_steps steps;
    tp_step_stack *stacks;
    tp_embedding_table **tables; /* that the node gathers from */
    tp_nodes masks;              /* see masked_gather() */
    size_t gather_count;
    bool is_worthwhile;
} graph_plan;

typedef struct stacking {
    tp_pass_job *job;
    tp_embedding_tables tables;
    graph_plan *plans; /* by graph */
    tp_error *err;
} stacking;

static int start_plans(stacking *s)
{
    tp_arena *arena = s->job->arena;
    if (!(s->plans = TP_NEW_ARRAY(arena, graph_plan, s->job->graphs.count)))
        return tp_fail_memory(s->err);
    for (size_t t = 0; t < s->tables.all.count; t++) {
        tp_embedding_table *table = s->tables.all.items[t];
        for (const tp_table_gather *gather = table->gathers.items; gather < TP_END(&table->gathers);
             gather++) {
            graph_plan *plan = &s->plans[gather->graph];
            tp_tf_graph *graph = s->job->graphs.items[gather->graph];
            size_t count = graph->graph.nodes.count;
            if (plan->gather_count++ == 0) {
                plan->stacks = TP_NEW_ARRAY(arena, tp_step_stack, count);
                plan->tables = TP_NEW_ARRAY(arena, tp_embedding_table *, count);
                plan->steps = (tp_steps){graph, plan->stacks, .stacks_count = count};
            }
            if (!plan->stacks || !plan->tables)
                return tp_fail_memory(s->err);
            plan->tables[gather->node->id] = table;
            plan->stacks[gather->node->id] =
                (tp_step_stack){table->stack, (int64_t)table->keys.items[0]->shape.dims[1]};
        }
    }
    return 0;
}

/* The gather, if the node is SelectV2(mask, gather, 0). */
static tp_node *masked_gather(const graph_plan *plan, const tp_node *node)
{
    if (node->removed || !tp_node_is(node, "SelectV2") || node->inputs.count != 3 || node->after.count ||
        node->fed)
        return NULL;
    tp_node *rows = tp_edge_origin(&tp_tf_dialect, tp_node_input(node, 1), false).node;
    bool is_gather = rows->id < plan->steps.stacks_count && plan->stacks[rows->id].number;
    return is_gather && tp_tf_is_zero(tp_node_input(node, 2)) ? rows : NULL;
}

/* A mask that takes whole rows away can pick the row of zeros instead. That alone pays for a bag. */
static int find_masks(stacking *s, graph_plan *plan, table_list *wanted)
{
    const tp_nodes *nodes = &plan->steps.graph->graph.nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        const tp_node *gather = masked_gather(plan, nodes->items[i]);
        tp_step *mask, *ids;
        if (!gather)
            continue;
        TP_TRY(tp_step_at(&plan->steps, tp_node_input(nodes->items[i], 0), &mask, s->err));
        TP_TRY(tp_step_at(&plan->steps, tp_node_input(gather, 1), &ids, s->err));
        int rank = ids->shape.rank;
        if (rank < 1 || rank >= TF_SHAPE_AXES || mask->shape.rank != rank + 1 || mask->shape.dims[rank] != 1)
            continue;
        TP_TRY(TP_PUSH(s->job->arena, &plan->masks, s->err, nodes->items[i]));
        TP_TRY(rank > 1 ? TP_PUSH(s->job->arena, wanted, s->err, plan->tables[gather->id]) : 0);
    }
    return 0;
}

static int want_tables_behind(stacking *s, const graph_plan *plan, tp_step *step, table_list *wanted)
{
    if (!step || !step->path || step->is_marked)
        return 0;
    step->is_marked = true;
    for (size_t i = 0; i < TP_STEP_INPUTS; i++)
        TP_TRY(want_tables_behind(s, plan, step->inputs[i], wanted));
    return step->kind == TP_STEP_GATHER
               ? TP_PUSH(s->job->arena, wanted, s->err, plan->tables[step->edge.node->id])
               : 0;
}

/* A trial of the merging shows which tables gain from a stack. */
static int choose_tables(stacking *s, graph_plan *plan)
{
    tp_feature_joins joins = {0};
    table_list wanted = {0};
    TP_TRY(find_masks(s, plan, &wanted));
    TP_TRY(tp_feature_joins_find(&plan->steps, &joins, s->err));
    for (const tp_feature_join *join = joins.items; join < TP_END(&joins); join++)
        for (const tp_step_group *group = join->groups.items; group < TP_END(&join->groups); group++)
            for (size_t i = 0; i < group->members.count; i++)
                TP_TRY(want_tables_behind(s, plan, group->members.items[i], &wanted));
    plan->is_worthwhile = wanted.count >= FEWEST_LOOKUPS;
    for (size_t i = 0; plan->is_worthwhile && i < wanted.count; i++)
        wanted.items[i]->is_stacked = true;
    return 0;
}

static int report(stacking *s, const tp_embedding_table *table)
{
    const tp_table_gather *gather = &table->gathers.items[0];
    const tp_tf_graph *graph = s->job->graphs.items[gather->graph];
    const graph_plan *plan = &s->plans[gather->graph];
    if (table->is_stacked)
        return tp_pass_rewrote(
            s->job, graph, gather->node,
            tp_arena_printf(s->job->arena, "stacked at width %" PRIu64, table->keys.items[0]->shape.dims[1]),
            s->err);
    if (plan->gather_count < FEWEST_LOOKUPS)
        return 0;
    const char *reason = table->obstacle ? table->obstacle
                         : plan->is_worthwhile
                             ? "no lookup of its width, shape and pooling is joined with it"
                             : "fewer than four lookups are joined with others of their kind";
    return tp_pass_left(s->job, graph, gather->node, reason, s->err);
}

/* Gives each table its rows, in the checkpoint too. */
static int lay_out(stacking *s, const table_list *stack)
{
    uint64_t rows = 1;
    for (size_t i = 0; i < stack->count; i++) {
        stack->items[i]->first_row = rows;
        rows += stack->items[i]->keys.items[0]->shape.dims[0];
    }
    stack->items[0]->new_rows = rows;
    for (size_t key = 0; key < stack->items[0]->keys.count; key++) {
        tp_bundle_entries *matrices = TP_NEW(s->job->arena, tp_bundle_entries);
        if (!matrices)
            return tp_fail_memory(s->err);
        for (size_t i = 0; i < stack->count; i++)
            TP_TRY(TP_PUSH(s->job->arena, matrices, s->err, stack->items[i]->keys.items[key]));
        tp_bundle_stack(matrices);
    }
    return 0;
}

static tp_edge with_int64(tp_tf_builder *b, const char *op, tp_edge tensor, int64_t scalar)
{
    return TF_ADD(b, op, .inputs = {tensor, tp_tf_scalar(b, TF_INT64, scalar)},
                  .attrs = {TF_TYPE("T", TF_INT64)});
}

static tp_edge to_int64(tp_tf_builder *b, tp_edge tensor, int64_t type)
{
    return type == TF_INT64 ? tensor
                            : TF_ADD(b, "Cast", .inputs = {tensor},
                                     .attrs = {TF_TYPE("SrcT", type), TF_TYPE("DstT", TF_INT64)});
}

/* An id outside its table becomes -1, which fails as it did, and so never reads a neighbour's row. */
static tp_edge rows_in_stack(tp_tf_builder *b, const tp_node *gather, const tp_embedding_table *table)
{
    int64_t rows = (int64_t)table->keys.items[0]->shape.dims[0];
    tp_edge ids = to_int64(b, tp_node_input(gather, 1), tp_tf_attr_int(gather, "Tindices"));
    tp_edge moved = with_int64(b, "AddV2", ids, (int64_t)table->first_row);
    if (tp_ids_are_below(tp_node_input(gather, 1), rows))
        return moved;
    tp_edge not_below = with_int64(b, "GreaterEqual", ids, 0), not_above = with_int64(b, "Less", ids, rows);
    tp_edge inside = TF_ADD(b, "LogicalAnd", .inputs = {not_below, not_above});
    return TF_ADD(b, "SelectV2", .inputs = {inside, moved, tp_tf_scalar(b, TF_INT64, -1)},
                  .attrs = {TF_TYPE("T", TF_INT64)});
}

static void become_gather(tp_tf_builder *b, tp_node *node, tp_edge stack, tp_edge rows, int64_t type)
{
    tp_tf_op gather = {
        "ResourceGather", {stack, rows}, .attrs = {TF_TYPE("dtype", type), TF_TYPE("Tindices", TF_INT64)}};
    if (tp_node_is(stack.node, "VariableV2/Variable"))
        gather = (tp_tf_op){
            "GatherV2",
            {stack, rows, tp_tf_scalar(b, TF_INT32, 0)},
            .attrs = {TF_TYPE("Tparams", type), TF_TYPE("Tindices", TF_INT64), TF_TYPE("Taxis", TF_INT32)}};
    tp_tf_overwrite(b, node, &gather);
    node->waived = true; /* nothing writes to a stack */
}

/* The tables of a stack have their gathers in the same graphs, in the same order. */
static int redirect_gathers(stacking *s, const tp_embedding_table *table, const tp_embedding_table *head)
{
    const tp_table_gather *stack = head->gathers.items;
    for (const tp_table_gather *gather = table->gathers.items; gather < TP_END(&table->gathers); gather++) {
        tp_node *node = gather->node;
        tp_tf_builder b = {s->job->graphs.items[gather->graph], node->name, node, .err = s->err};
        while (stack->graph != gather->graph)
            stack++;
        become_gather(&b, node, stack->variable, rows_in_stack(&b, node, table), table->keys.items[0]->dtype);
        TP_TRY(b.status);
    }
    return 0;
}

static int absorb_mask(stacking *s, graph_plan *plan, tp_node *select)
{
    const tp_node *gather = masked_gather(plan, select);
    if (!gather)
        return 0; /* its table is not stacked */
    tp_tf_builder b = {plan->steps.graph, select->name, select, .err = s->err};
    tp_edge mask = TF_ADD(&b, "All", .inputs = {tp_node_input(select, 0), tp_tf_scalar(&b, TF_INT32, -1)});
    tp_edge rows = TF_ADD(&b, "Mul", .inputs = {tp_node_input(gather, 1), to_int64(&b, mask, TF_BOOL)},
                          .attrs = {TF_TYPE("T", TF_INT64)});
    become_gather(&b, select, tp_node_input(gather, 0), rows, tp_tf_attr_int(select, "T"));
    plan->stacks[select->id] = plan->stacks[gather->id];
    return b.status;
}

/* Equal and NotEqual copy each string that they compare. */
static int compare_length(stacking *s, tp_tf_graph *graph, tp_node *node)
{
    const tp_literal *other =
        tp_node_is(node, "Equal/NotEqual") ? tp_tf_literal(tp_node_input(node, 1)) : NULL;
    if (!other || !other->text.data || other->text.size || node->fed)
        return 0;
    tp_tf_builder b = {graph, node->name, node, .err = s->err};
    tp_edge length = TF_ADD(&b, "StringLength", .inputs = {tp_node_input(node, 0)});
    tp_tf_overwrite(
        &b, node,
        &(tp_tf_op){node->op, {length, tp_tf_scalar(&b, TF_INT32, 0)}, .attrs = {TF_TYPE("T", TF_INT32)}});
    return b.status;
}

static int merge_graph(stacking *s, graph_plan *plan)
{
    tp_tf_graph *graph = plan->steps.graph;
    for (size_t i = 0; i < plan->steps.stacks_count; i++) {
        if (plan->tables[i] && !plan->tables[i]->is_stacked)
            plan->stacks[i].number = 0;
        TP_TRY(plan->steps.known[i] ? compare_length(s, graph, graph->graph.nodes.items[i]) : 0);
    }
    for (size_t i = 0; i < plan->masks.count; i++)
        TP_TRY(absorb_mask(s, plan, plan->masks.items[i]));

    tp_steps steps = {graph, plan->stacks, .stacks_count = plan->steps.stacks_count};
    tp_merger merger = {.builder = {.graph = graph, .err = s->err}};
    tp_feature_joins joins = {0};
    TP_TRY(tp_feature_joins_find(&steps, &joins, s->err));
    for (size_t i = 0; i < joins.count; i++)
        TP_TRY(tp_feature_join_merge(&merger, &joins.items[i]));
    return 0;
}

static int make_stacks(stacking *s)
{
    table_list *stacks = TP_NEW_ARRAY(s->job->arena, table_list, s->tables.stack_count + 1);
    if (!stacks)
        return tp_fail_memory(s->err);
    for (size_t i = 0; i < s->tables.all.count; i++) {
        tp_embedding_table *table = s->tables.all.items[i];
        TP_TRY(report(s, table));
        TP_TRY(table->is_stacked ? TP_PUSH(s->job->arena, &stacks[table->stack], s->err, table) : 0);
    }
    for (size_t i = 1; i <= s->tables.stack_count; i++)
        TP_TRY(stacks[i].count ? lay_out(s, &stacks[i]) : 0);
    TP_TRY(tp_tables_resize(s->job, &s->tables, s->err));
    for (size_t i = 1; i <= s->tables.stack_count; i++)
        for (size_t t = 0; t < stacks[i].count; t++)
            TP_TRY(redirect_gathers(s, stacks[i].items[t], stacks[i].items[0]));
    return 0;
}

int tp_pass_stack_tables(tp_pass_job *job, tp_error *err)
{
    stacking s = {.job = job, .err = err};
    if (!job->saved->bundle)
        return 0;
    TP_TRY(tp_tables_find(job, &s.tables, err));
    TP_TRY(start_plans(&s));
    for (size_t g = 0; g < job->graphs.count; g++)
        TP_TRY(s.plans[g].gather_count ? choose_tables(&s, &s.plans[g]) : 0);
    TP_TRY(make_stacks(&s));
    bool has_stacked = false;
    for (size_t g = 0; g < job->graphs.count; g++) {
        has_stacked |= s.plans[g].is_worthwhile;
        TP_TRY(s.plans[g].is_worthwhile ? merge_graph(&s, &s.plans[g]) : 0);
    }
    return has_stacked ? tp_tables_drop_from_calls(job, &s.tables, err) : 0;
}
