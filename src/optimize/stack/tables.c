#include "optimize/stack/tables.h"

#include <inttypes.h>

static const char mingled[] = "shares a function or an assignment with another variable";

static bool is_plain(const tp_node *node, size_t input_count)
{
    return node->inputs.count == input_count && !node->after.count && !node->fed;
}

/* No edge unless the node is a table's gather. */
static tp_edge variable_of(const tp_node *node)
{
    bool takes_handle = tp_node_is(node, "ResourceGather");
    if (!takes_handle && !tp_node_is(node, "GatherV2"))
        return (tp_edge){0};
    int64_t id_type = tp_tf_attr_int(node, "Tindices");
    if (!is_plain(node, takes_handle ? 2 : 3) || tp_tf_attr_int(node, "batch_dims") ||
        (id_type != TF_INT32 && id_type != TF_INT64))
        return (tp_edge){0};
    if (takes_handle)
        return tp_node_input(node, 0);
    const tp_literal *axis = tp_tf_literal(tp_node_input(node, 2));
    tp_edge source = tp_edge_origin(&tp_tf_dialect, tp_node_input(node, 0), false);
    if (!axis || axis->rank || axis->values[0])
        return (tp_edge){0};
    if (tp_node_is(source.node, "ReadVariableOp") && is_plain(source.node, 1))
        return tp_node_input(source.node, 0);
    return tp_node_is(source.node, "VariableV2/Variable") ? source : (tp_edge){0};
}

bool tp_is_table_gather(const tp_node *node)
{
    return variable_of(node).node != NULL;
}

static tp_embedding_table **slot_of(const tp_pass_job *job, const tp_embedding_tables *tables,
                                    tp_family *place)
{
    const tp_bundle_entry *entry = place ? tp_family_of(place)->entry : NULL;
    return entry ? &tables->by_key[entry - job->saved->bundle->entries.items] : NULL;
}

tp_embedding_table *tp_table_at(const tp_pass_job *job, const tp_embedding_tables *tables, tp_family *place)
{
    tp_embedding_table **slot = slot_of(job, tables, place);
    return slot ? *slot : NULL;
}

static int add_gather(tp_pass_job *job, tp_embedding_tables *tables, tp_table_gather gather, tp_error *err)
{
    tp_family *family = tp_family_of(&tables->families.nodes[gather.graph][gather.variable.node->id]);
    tp_embedding_table **slot = slot_of(job, tables, family);
    if (!slot)
        return 0;
    if (!*slot) {
        if (!(*slot = TP_NEW(job->arena, tp_embedding_table)))
            return tp_fail_memory(err);
        (*slot)->family = family;
        TP_TRY(TP_PUSH(job->arena, &tables->all, err, *slot));
    }
    return TP_PUSH(job->arena, &(*slot)->gathers, err, gather);
}

/* An optimizer makes its slots in the shape of their variable. */
static void note_slots(const tp_pass_job *job, const tp_embedding_tables *tables)
{
    const tp_families *families = &tables->families;
    const tp_message *slot;
    for (size_t i = 0; i < families->objects.count; i++)
        for (size_t at = 0; (slot = tp_message_next(families->objects.items[i], TF_TRACKED_SLOT, &at));) {
            uint64_t owner = (uint64_t)tp_message_int(slot, TF_SLOT_OWNER);
            tp_family *place = tp_object_place(job->saved->bundle, families, owner);
            if (place)
                tp_family_of(place)->obstacle = "has slots in an optimizer";
        }
}

/* A variable that is not restored has its initial value, whatever its family's key holds. */
static void note_unrestored(const tp_pass_job *job, const tp_embedding_tables *tables, size_t graph)
{
    const tp_nodes *nodes = &job->graphs.items[graph]->graph.nodes;
    for (size_t i = 0; i < tables->all.count; i++)
        tables->all.items[i]->initialized = NULL;
    for (size_t i = 0; i < nodes->count; i++) {
        tp_embedding_table *table = tp_table_at(job, tables, &tables->families.nodes[graph][i]);
        if (!table || !tp_is_initializer(nodes->items[i]))
            continue;
        const tp_node *variable = tp_node_input(nodes->items[i], 0).node;
        if (table->initialized && table->initialized != variable)
            table->family->obstacle = mingled;
        table->initialized = variable;
    }
}

/* Several keys are one table only if they hold the same values. */
static const char *obstacle_in_keys(const tp_bundle_entries *keys)
{
    const tp_bundle_entry *first = keys->items[0];
    for (size_t i = 0; i < keys->count; i++) {
        const tp_bundle_entry *key = keys->items[i];
        if (key->is_partitioned)
            return "is partitioned";
        if (key->shape.rank != 2 || !tp_type_is_float(tp_tf_type(key->dtype)))
            return "is not a matrix of floats";
        if (!key->shape.dims[0] || !key->size)
            return "is empty, or was stacked by an earlier run";
        if (key->dtype != first->dtype || !tp_shape_equal(&key->shape, &first->shape) ||
            key->checksum != first->checksum)
            return mingled;
    }
    return NULL;
}

static int find_obstacle(tp_arena *arena, tp_embedding_table *table, tp_error *err)
{
    const tp_family *family = table->family;
    const char *name = family->entry->name, *odd = obstacle_in_keys(&table->keys);
    if (!odd)
        odd = family->is_operand[0] || family->is_operand[1] ? "is also multiplied" : family->obstacle;
    if (!odd && !family->stranger)
        return 0;
    table->obstacle = odd ? tp_arena_printf(arena, "'%s' %s", name, odd)
                          : tp_arena_printf(arena, "'%s' is also used by the %s '%s'", name,
                                            family->stranger->op, family->stranger->name);
    return table->obstacle ? 0 : tp_fail_memory(err);
}

/* The stack is one of its tables, so each graph that reads any of them must have them all. */
static const char *describe_stack(tp_arena *arena, const tp_embedding_table *table)
{
    const tp_bundle_entry *key = table->keys.items[0];
    tp_buffer text = {0};
    tp_buffer_printf(&text, "%" PRId64 " %" PRIu64 " %zu", key->dtype, key->shape.dims[1], table->keys.count);
    for (size_t i = 0; i < table->gathers.count; i++) {
        const tp_table_gather *gather = &table->gathers.items[i];
        if (i == 0 || gather->graph != gather[-1].graph)
            tp_buffer_printf(&text, " %zu %s %s", gather->graph, gather->variable.node->op,
                             tp_tf_device(gather->variable.node).data);
    }
    return tp_buffer_keep(&text, arena);
}

static int number_stacks(tp_arena *arena, tp_embedding_tables *tables, tp_error *err)
{
    tp_map stacks = {0};
    for (size_t i = 0; i < tables->all.count; i++) {
        tp_embedding_table *table = tables->all.items[i];
        TP_TRY(find_obstacle(arena, table, err));
        if (table->obstacle)
            continue;
        const char *text = describe_stack(arena, table);
        if (!text)
            return tp_fail_memory(err);
        if (!tp_map_find(&stacks, tp_string_of(text), &table->stack)) {
            table->stack = ++tables->stack_count;
            TP_TRY(tp_map_put(arena, &stacks, tp_string_of(text), table->stack, err));
        }
    }
    return 0;
}

int tp_tables_find(tp_pass_job *job, tp_embedding_tables *tables, tp_error *err)
{
    tp_bundle *bundle = job->saved->bundle;
    *tables = (tp_embedding_tables){
        .by_key = TP_NEW_ARRAY(job->arena, tp_embedding_table *, bundle->entries.count)};
    TP_TRY(tables->by_key ? tp_families_trace(job, tp_is_table_gather, &tables->families, err)
                          : tp_fail_memory(err));
    for (size_t g = 0; g < job->graphs.count; g++) {
        const tp_nodes *nodes = &job->graphs.items[g]->graph.nodes;
        for (size_t i = 0; i < nodes->count; i++) {
            tp_edge variable = nodes->items[i]->removed ? (tp_edge){0} : variable_of(nodes->items[i]);
            TP_TRY(variable.node
                       ? add_gather(job, tables, (tp_table_gather){g, nodes->items[i], variable}, err)
                       : 0);
        }
    }
    for (size_t i = 0; i < bundle->entries.count; i++) {
        tp_embedding_table *table = tp_table_at(job, tables, &tables->families.keys[i]);
        TP_TRY(table ? TP_PUSH(job->arena, &table->keys, err, &bundle->entries.items[i]) : 0);
    }
    note_slots(job, tables);
    for (size_t g = 0; g < job->graphs.count; g++)
        if (!job->graphs.items[g]->function)
            note_unrestored(job, tables, g);
    return number_stacks(job->arena, tables, err);
}
