#include "optimize/families.h"

static const char variables[] = "VarHandleOp/VariableV2/Variable/" TF_ARGUMENT_OP;
static const char movers[] = "Identity/ReadVariableOp/Assign/AssignVariableOp";
static const char onlookers[] = "SaveV2/VarIsInitializedOp/IsVariableInitialized/DisableCopyOnRead";

typedef struct tracer {
    const tp_pass_job *job;
    tp_bears_fn bears;
    tp_families *families;
    size_t graph;         /* the one being traced */
    tp_map functions;     /* of its MetaGraph: the graph of each name */
    tp_strings *restored; /* by node: the keys that a RestoreV2 reads */
    tp_error *err;
} tracer;

tp_family *tp_family_of(tp_family *place)
{
    for (; place->parent; place = place->parent)
        if (place->parent->parent)
            place->parent = place->parent->parent;
    return place;
}

static void unite(tp_family *a, tp_family *b)
{
    a = tp_family_of(a);
    b = tp_family_of(b);
    if (a == b)
        return;
    b->parent = a;
    a->entry = a->entry ? a->entry : b->entry;
    a->stranger = a->stranger ? a->stranger : b->stranger;
    a->is_operand[0] |= b->is_operand[0];
    a->is_operand[1] |= b->is_operand[1];
}

static void estrange(tp_family *place, const tp_node *node)
{
    tp_family *family = tp_family_of(place);
    family->stranger = family->stranger ? family->stranger : node;
}

bool tp_is_matrix_product(const tp_node *node)
{
    return tp_node_is(node, "MatMul/BatchMatMul") && node->inputs.count == 2;
}

static tp_family *key_place(const tp_bundle *bundle, const tp_families *families, tp_string key)
{
    const tp_bundle_entry *entry = tp_bundle_find(bundle, key);
    return entry ? &families->keys[entry - bundle->entries.items] : NULL;
}

tp_family *tp_object_place(const tp_bundle *bundle, const tp_families *families, uint64_t object)
{
    const tp_message *attribute =
        object < families->objects.count
            ? tp_message_child(families->objects.items[object], TF_TRACKED_ATTRIBUTE)
            : NULL;
    return attribute ? key_place(bundle, families, tp_message_string(attribute, TF_TRACKED_KEY)) : NULL;
}

static tp_family *place_of(const tracer *t, tp_edge edge)
{
    const tp_strings *keys = &t->restored[edge.node->id];
    tp_family *key = edge.port < keys->count
                         ? key_place(t->job->saved->bundle, t->families, keys->items[edge.port])
                         : NULL;
    return key ? key : &t->families->nodes[t->graph][edge.node->id];
}

static bool holds_variable(const tp_node *node)
{
    return tp_node_is(node, variables) || tp_node_is(node, movers);
}

bool tp_is_initializer(const tp_node *node)
{
    if (!tp_node_is(node, "Assign/AssignVariableOp") || node->inputs.count != 2 ||
        tp_tf_view(node)->graph->function)
        return false;
    const char *variable = tp_node_input(node, 0).node->name;
    return tp_starts_with(node->name, variable) && tp_starts_with(node->name + strlen(variable), "/Assign") &&
           !holds_variable(tp_node_input(node, 1).node);
}

static bool find_callee(const tracer *t, const tp_node *node, size_t *callee)
{
    tp_string name =
        tp_node_is(node, "StatefulPartitionedCall/PartitionedCall")
            ? tp_message_string(tp_message_child(tp_tf_attr(node, "f"), TF_ATTR_FUNCTION), TF_CALLEE_NAME)
            : tp_string_of(node->op);
    return tp_map_find(&t->functions, name, callee) &&
           t->job->graphs.items[*callee]->argument_count == node->inputs.count;
}

static int trace_node(const tracer *t, tp_node *node)
{
    tp_family *own = &t->families->nodes[t->graph][node->id];
    size_t callee;
    bool calls = find_callee(t, node, &callee), moves = tp_node_is(node, movers);
    if (!holds_variable(node) || node->fed || node->fetched)
        estrange(own, node);
    for (size_t i = 0; i < node->inputs.count; i++) {
        tp_family *input = place_of(t, tp_node_input(node, i));
        if (calls)
            unite(input, &t->families->nodes[callee][i]);
        else if (moves && !(i == 1 && tp_is_initializer(node)))
            unite(input, own);
        else if (tp_is_matrix_product(node) && !tp_tf_attr_int(node, "transpose_a") &&
                 !tp_tf_attr_int(node, "transpose_b") && !tp_tf_attr_int(node, "adj_x") &&
                 !tp_tf_attr_int(node, "adj_y"))
            tp_family_of(input)->is_operand[i] = true;
        else if (!moves && !tp_node_is(node, onlookers) && !(i == 0 && t->bears(node)))
            estrange(input, node);
    }
    return calls ? TP_PUSH(t->job->arena, &t->families->calls, t->err,
                           (tp_function_call){t->graph, callee, node})
                 : 0;
}

static int trace_graph(tracer *t)
{
    const tp_nodes *nodes = &t->job->graphs.items[t->graph]->graph.nodes;
    if (!(t->restored = TP_NEW_ARRAY(t->job->arena, tp_strings, nodes->count)))
        return tp_fail_memory(t->err);
    for (size_t i = 0; i < nodes->count; i++) {
        const tp_node *names =
            tp_node_is(nodes->items[i], "RestoreV2") ? tp_node_input(nodes->items[i], 1).node : NULL;
        if (names)
            TP_TRY(tp_message_strings(t->job->arena,
                                      tp_message_child(tp_tf_attr(names, "value"), TF_ATTR_TENSOR),
                                      TF_TENSOR_STRINGS, &t->restored[i], t->err));
    }
    for (size_t i = 0; i < nodes->count; i++)
        if (!nodes->items[i]->removed)
            TP_TRY(trace_node(t, nodes->items[i]));
    return 0;
}

/* A function that Python calls on the loaded object takes its last arguments from numbered objects. */
static int trace_bound_inputs(tracer *t, size_t graph, const tp_message *concrete)
{
    const tp_tf_graph *function = t->job->graphs.items[graph];
    tp_numbers objects = {0};
    TP_TRY(tp_message_numbers(t->job->arena, concrete, TF_CONCRETE_BOUND_INPUT, &objects, t->err));
    for (size_t i = 0; i < function->argument_count; i++) {
        size_t from_end = function->argument_count - i;
        uint64_t object = from_end <= objects.count ? objects.items[objects.count - from_end] : UINT64_MAX;
        tp_family *key = tp_object_place(t->job->saved->bundle, t->families, object);
        if (key)
            unite(key, &t->families->nodes[graph][i]);
        else
            estrange(&t->families->nodes[graph][i], function->graph.nodes.items[i]);
    }
    return 0;
}

static int start_meta_graph(tracer *t)
{
    const tp_tf_graphs *graphs = &t->job->graphs;
    const tp_message *objects = tp_message_child(graphs->items[t->graph]->meta_graph, TF_META_OBJECTS),
                     *entry;
    t->functions = (tp_map){0};
    for (size_t i = t->graph + 1; i < graphs->count && graphs->items[i]->function; i++)
        TP_TRY(tp_map_put(t->job->arena, &t->functions, tp_string_of(graphs->items[i]->function), i, t->err));
    for (size_t at = 0, graph; (entry = tp_message_next(objects, TF_OBJECTS_FUNCTION, &at));)
        if (tp_map_find(&t->functions, tp_message_string(entry, TF_MAP_KEY), &graph))
            TP_TRY(trace_bound_inputs(t, graph, tp_message_child(entry, TF_MAP_VALUE)));
    return 0;
}

/* They are a message in a string tensor: a varint length, 4 bytes of checksum, the bytes. */
static int read_checkpoint_objects(tracer *t)
{
    const tp_bundle *bundle = t->job->saved->bundle;
    const tp_bundle_entry *entry = tp_bundle_find(bundle, tp_string_of(TP_BUNDLE_OBJECT_GRAPH));
    if (!entry || entry->is_partitioned)
        return 0;
    tp_reader reader;
    tp_reader_init(&reader, bundle->shards.items[entry->shard], 0, t->err);
    tp_pb_span span = {entry->offset, entry->offset + entry->size};
    uint64_t length;
    tp_message *root;
    if (!tp_pb_next_varint(&reader, &span, &length))
        return reader.status;
    span.begin += 4;
    TP_TRY(tp_message_parse(t->job->arena, reader.source, span, tp_tf_tracked_schema, &root, t->err));
    return tp_message_children(t->job->arena, root, TF_TRACKED_NODE, &t->families->objects, t->err);
}

int tp_families_trace(const tp_pass_job *job, tp_bears_fn bears, tp_families *families, tp_error *err)
{
    const tp_bundle *bundle = job->saved->bundle;
    tracer t = {.job = job, .bears = bears, .families = families, .err = err};
    *families = (tp_families){0};
    families->keys = TP_NEW_ARRAY(job->arena, tp_family, bundle->entries.count);
    families->nodes = TP_NEW_ARRAY(job->arena, tp_family *, job->graphs.count);
    if (!families->keys || !families->nodes)
        return tp_fail_memory(err);
    for (size_t i = 0; i < bundle->entries.count; i++)
        families->keys[i].entry = &bundle->entries.items[i];
    for (size_t i = 0; i < job->graphs.count; i++)
        if (!(families->nodes[i] =
                  TP_NEW_ARRAY(job->arena, tp_family, job->graphs.items[i]->graph.nodes.count)))
            return tp_fail_memory(err);
    TP_TRY(read_checkpoint_objects(&t));
    for (; t.graph < job->graphs.count; t.graph++) {
        TP_TRY(job->graphs.items[t.graph]->function ? 0 : start_meta_graph(&t));
        TP_TRY(trace_graph(&t));
    }
    return 0;
}
