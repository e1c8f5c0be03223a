/* Recognising lookups. */
#include "optimize/lookup.h"

/* v[k], and m[:, 0] */
#define ITEM(v, k, next) "StridedSlice{shrink_axis_mask=1}(" v ", [" #k "], [" #next "], [1])"
#define FIRST_COLUMN(m) \
    "StridedSlice{begin_mask=1, end_mask=1, shrink_axis_mask=2}(" m ", [0, 0], [0, 1], [1, 1])"
#define SEGMENT "SparseSegmentSum/SparseSegmentMean/SparseSegmentSqrtN"

/* clang-format off */
static const char stages[] =
    /* A: a dense feature loses its missing values. */
    "column = ExpandDims(x, -1 | 1)\n"
    "present = NotEqual(=e, missing)\n"
    "ix = Where(present)\n"
    "values = GatherNd(=e, ix)\n"
    "sh = Shape(e)\n"
    "empty_string = \"\"\n"
    /* L: a linear model flattens the sparse tensor to [B, -1]. */
    "r0 = SparseReshape(_, S0, Pack(" ITEM("S0", 0, 1) ", -1))\n"
    /* B: it is flattened again, loses its negative ids, and each empty row gets the id 0. */
    "r = SparseReshape(_, S, Pack(Prod(Slice(S, [0], [1]), [0]), GatherV2(S, 1, 0)))\n"
    "k = Reshape(Where(GreaterEqual(=ids, 0)), [-1])\n"
    "kept = GatherV2(=ids, k, 0)\n"
    "f = SparseFillEmptyRows(GatherV2(r, k, 0), =kept, r:1, 0)\n"
    /* C: rows of the table are combined. TensorFlow 2 lets the segment operator read a plain tensor itself. */
    "u = Unique(=f:1)\n"
    "read = GatherV2^(_, =u, 0) | ResourceGather^(_, =u)\n"
    "rows = " FIRST_COLUMN("f") "\n"
    "s = " SEGMENT "(read, u:1, rows) | " SEGMENT "(_, =f:1, rows)\n"
    /* D: the empty rows are zeroed, and the shape is restored. */
    "z = Select/SelectV2(Tile(Reshape(f:2, [-1, 1]), Pack(1, " ITEM("Shape(s)", 1, 2) ")), ZerosLike(s), s)\n"
    "y = Reshape(z, ConcatV2(Slice(S, [0], [1]), Slice(Shape(z), [1], [-1]), 0))\n"
    /* E: an embedding column reshapes the result once more. */
    "o = Reshape(y, Pack(" ITEM("Shape(y)", 0, 1) ", width))\n"
    /* Just enough of D to tell which lookup a node is meant to end. */
    "ending = Reshape^(Select/SelectV2^(Tile^(Reshape^(filled:2, _), _), _, _), _)\n";
/* clang-format on */

/* What a node's consumers tell about it. */
typedef struct facts {
    tp_node *reshape;
    size_t sparse_users; /* all but those that only take a variable as a whole */
    bool has_result;
} facts;

typedef struct lookup_search {
    tp_pass_job *job;
    tp_match match;
    tp_lookup *lookup;
    facts *facts; /* by node of the graph being searched */
    tp_error *err;
} lookup_search;

static tp_edge output_of(tp_node *node)
{
    return (tp_edge){.node = node};
}

static tp_edge origin(tp_edge edge)
{
    return tp_edge_origin(&tp_tf_dialect, edge, true);
}

static tp_edge bound(const lookup_search *s, const char *name)
{
    return tp_match_edge(&s->match, name);
}

static const tp_literal *literal_at(tp_edge edge)
{
    const tp_node *node = origin(edge).node;
    return node->fed ? NULL : tp_tf_dialect.literal(node);
}

static int explain(lookup_search *s, const char **reason, const char *text)
{
    *reason = text;
    return text ? 0 : tp_fail_memory(s->err);
}

static int explain_mismatch(lookup_search *s, const char **reason)
{
    return explain(s, reason, tp_match_failure_text(s->job->arena, &s->match.mismatch));
}

#define EXPLAIN(s, reason, ...) explain(s, reason, tp_arena_printf((s)->job->arena, __VA_ARGS__))

static bool has_rows_in_order(tp_edge indices)
{
    const tp_node *node = indices.node;
    if (node->fed)
        return false;
    if (tp_node_is(node, "ParseExample/ParseExampleV2"))
        return indices.port < (tp_tf_attr_int(node, "Nsparse") | tp_tf_attr_int(node, "num_sparse"));
    return indices.port == 0 &&
           tp_node_is(node, "Where/SparseCross/SparseCrossHashed/SparseReorder/StringSplit/"
                            "StringSplitV2/RaggedTensorToSparse");
}

static int find_middle(lookup_search *s)
{
    tp_lookup *l = s->lookup;
    if (!tp_match_at(&s->match, "f", output_of(l->fill)))
        return explain_mismatch(s, &l->odd_middle);
    const tp_node *reshape = bound(s, "r").node;
    tp_edge flat = origin(tp_node_input(reshape, 1));
    if (flat.port == 1 && origin(tp_node_input(reshape, 0)).node == flat.node &&
        tp_match_at(&s->match, "r0", tp_node_input(reshape, 0))) {
        l->flat_shape = flat;
        reshape = flat.node;
    }
    l->indices = tp_node_input(reshape, 0);
    l->dense_shape = tp_node_input(reshape, 1);
    l->rows_in_order = has_rows_in_order(origin(l->indices));
    l->ids = bound(s, "ids");
    l->id_type = tp_tf_attr_int(l->fill, "T");
    l->kept = tp_node_input(bound(s, "kept").node, 1);
    l->kept_ids = bound(s, "kept");
    if (tp_node_is(l->ids.node, "StringToHashBucketFast") && !l->ids.node->fed &&
        l->ids.node->inputs.count == 1)
        l->buckets = tp_tf_attr_int(l->ids.node, "num_buckets");
    if (l->id_type != TF_INT32 && l->id_type != TF_INT64)
        return EXPLAIN(s, &l->odd_middle, "its ids are %s", tp_tf_type_name(l->id_type));
    return 0;
}

/* With a batch of fixed size, the exporter writes the shape as a constant. */
static bool is_shape_of_matrix(lookup_search *s, tp_tf_shape shape)
{
    const tp_literal *fixed = literal_at(s->lookup->dense_shape);
    if (fixed && fixed->count == 2 && fixed->values[0] == shape.dims[0] && fixed->values[1] == 1)
        return true;
    return tp_match_at(&s->match, "sh", s->lookup->dense_shape);
}

/* The GatherNd of stage A among the nearest nodes that the ids are made from. */
static tp_node *find_values(lookup_search *s, tp_edge edge, int *budget)
{
    if (tp_node_is(edge.node, "GatherNd"))
        return tp_match_at(&s->match, "values", edge) ? edge.node : NULL;
    tp_node *found = NULL;
    for (size_t i = 0; !found && i < edge.node->inputs.count && --*budget > 0; i++)
        found = find_values(s, tp_node_input(edge.node, i), budget);
    return found;
}

static int find_hash(lookup_search *s)
{
    tp_lookup *l = s->lookup;
    const tp_node *hash = l->ids.node;
    if (l->buckets <= 0 || origin(tp_node_input(hash, 0)).node != l->values)
        return EXPLAIN(s, &l->odd_hash, "the ids, from the %s '%s', are not hashes of the feature", hash->op,
                       hash->name);
    if (hash->after.count)
        return EXPLAIN(s, &l->odd_hash, "'%s' has a control dependency", hash->name);
    return tp_match_at(&s->match, "empty_string", bound(s, "missing")) ? 0
                                                                       : explain_mismatch(s, &l->odd_hash);
}

static int find_front(lookup_search *s)
{
    tp_lookup *l = s->lookup;
    if (!tp_match_at(&s->match, "ix", l->indices))
        return explain_mismatch(s, &l->odd_front);
    l->matrix = bound(s, "e");
    l->present = bound(s, "present");
    l->key_type = tp_tf_attr_int(l->present.node, "T");
    if (tp_match_at(&s->match, "empty_string", bound(s, "missing")))
        l->non_empty = bound(s, "ix").node;
    tp_tf_shape shape = tp_tf_shape_of(l->matrix);
    if (tp_node_is(l->matrix.node, "ExpandDims") && tp_match_at(&s->match, "column", l->matrix)) {
        tp_edge vector = tp_node_input(l->matrix.node, 0);
        l->vector = shape.rank == 2 || tp_tf_shape_of(vector).rank == 1 ? vector : (tp_edge){0};
    }
    if (!l->vector.node && (shape.rank != 2 || shape.dims[1] != 1))
        return EXPLAIN(s, &l->odd_front, "the feature '%s' is not known to have one value for each row",
                       l->matrix.node->name);
    if (tp_tf_shape_of(bound(s, "missing")).rank != 0)
        return EXPLAIN(s, &l->odd_front, "'%s' is not a scalar", bound(s, "missing").node->name);
    if (!is_shape_of_matrix(s, shape))
        return explain_mismatch(s, &l->odd_front);

    int budget = 64;
    l->values = find_values(s, l->ids, &budget);
    const tp_node *obstacle = l->values ? tp_lookup_obstacle_to_ids(l) : l->ids.node;
    if (obstacle)
        return EXPLAIN(s, &l->odd_front,
                       "the %s '%s' is not known to make each id from one value of the feature", obstacle->op,
                       obstacle->name);
    return find_hash(s);
}

/* Once anything has gathered from a resource variable, TensorFlow copies it for each read of the whole. So
 * does a read from another device. */
static bool is_free_to_read(const lookup_search *s)
{
    const tp_lookup *l = s->lookup;
    const tp_node *table = l->table.node;
    return tp_node_is(table, "VarHandleOp") && s->facts[table->id].sparse_users == 1 &&
           tp_string_equal(tp_tf_device(table), tp_tf_device(l->fill));
}

static int find_back(lookup_search *s)
{
    tp_lookup *l = s->lookup;
    if (!l->result)
        return explain(s, &l->odd_back, "no Select zeroes its empty rows, as when it has a default id");
    if (!tp_match_at(&s->match, "y", output_of(l->result)))
        return explain_mismatch(s, &l->odd_back);
    l->combine = bound(s, "s").node;
    l->read = bound(s, "read").node;
    l->table = tp_node_input(l->read ? l->read : l->combine, 0);
    l->is_resource = tp_node_is(l->read, "ResourceGather");
    l->is_free_to_read = is_free_to_read(s);
    l->type = tp_tf_attr_int(l->combine, "T");
    tp_tf_shape table = l->is_resource ? tp_tf_variable_shape(l->table) : tp_tf_shape_of(l->table);
    tp_tf_shape rows = table.rank < 0 ? tp_tf_shape_of(output_of(l->combine)) : table;
    l->table_rows = table.dims[0];
    if (rows.rank != 2 || !tp_type_is_float(tp_tf_type(l->type)))
        return EXPLAIN(s, &l->odd_back, "the table '%s' is not known to be a matrix of floats",
                       l->table.node->name);

    tp_node *reshape = s->facts[l->result->id].reshape;
    const tp_literal *width =
        reshape && tp_match_at(&s->match, "o", output_of(reshape)) ? literal_at(bound(s, "width")) : NULL;
    if (width && width->rank == 0 && width->values[0] == rows.dims[1] && rows.dims[1] > 0)
        l->reshaped = reshape;
    return 0;
}

static int add_lookup(lookup_search *s, tp_lookup lookup, tp_lookups *lookups)
{
    s->match = (tp_match){.pattern = s->match.pattern};
    s->lookup = &lookup;
    int status = find_middle(s);
    if (status == 0 && !lookup.odd_middle)
        status = find_front(s);
    if (status == 0 && !lookup.odd_middle)
        status = find_back(s);
    s->lookup = NULL;
    return status < 0 ? status : TP_PUSH(s->job->arena, lookups, s->err, lookup);
}

static void note_consumer(lookup_search *s, tp_node *node)
{
    if (tp_node_is(node, "Reshape") && node->inputs.count)
        s->facts[origin(tp_node_input(node, 0)).node->id].reshape = node;
    if (!tp_node_is(node, "ReadVariableOp/AssignVariableOp/VarIsInitializedOp"))
        for (size_t i = 0; i < node->inputs.count; i++)
            s->facts[tp_node_input(node, i).node->id].sparse_users++;
}

static int search_graph(lookup_search *s, tp_tf_graph *graph, tp_lookups *lookups)
{
    tp_node **nodes = graph->graph.nodes.items;
    size_t count = graph->graph.nodes.count;
    for (size_t i = 0; i < count; i++)
        if (!nodes[i]->removed)
            note_consumer(s, nodes[i]);
    for (size_t i = 0; i < count; i++) {
        if (nodes[i]->removed || !tp_node_is(nodes[i], "Reshape"))
            continue;
        s->match = (tp_match){.pattern = s->match.pattern};
        tp_node *fill =
            tp_match_at(&s->match, "ending", output_of(nodes[i])) ? bound(s, "filled").node : NULL;
        if (!fill || !tp_node_is(fill, "SparseFillEmptyRows"))
            continue;
        s->facts[fill->id].has_result = true;
        TP_TRY(add_lookup(s, (tp_lookup){.graph = graph, .fill = fill, .result = nodes[i]}, lookups));
    }
    for (size_t i = 0; i < count; i++)
        if (!nodes[i]->removed && !s->facts[i].has_result && tp_node_is(nodes[i], "SparseFillEmptyRows") &&
            !tp_pass_has_rewritten(s->job, nodes[i]))
            TP_TRY(add_lookup(s, (tp_lookup){.graph = graph, .fill = nodes[i]}, lookups));
    return 0;
}

int tp_lookups_find(tp_pass_job *job, tp_lookups *lookups, tp_error *err)
{
    lookup_search s = {.job = job, .err = err};
    TP_TRY(tp_pattern_compile(job->arena, &tp_tf_dialect, stages, &s.match.pattern, err));
    for (size_t i = 0; i < job->graphs.count; i++) {
        tp_tf_graph *graph = job->graphs.items[i];
        s.facts = tp_calloc(graph->graph.nodes.count, sizeof *s.facts);
        int status = s.facts ? search_graph(&s, graph, lookups) : tp_fail_memory(err);
        tp_free(s.facts);
        TP_TRY(status);
    }
    return 0;
}
