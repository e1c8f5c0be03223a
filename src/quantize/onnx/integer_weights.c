/* Which weights become integers, and how each is packed. */
#include "quantize/onnx/dequantize_nodes.h"
#include "quantize/onnx/layers.h"

enum {
    NARROWEST_TABLE = 4 /* shorter rows would not pay for their scales */
};

/* All readers of a weight share a pack, unless they differ in one of two ways. */
typedef struct weight_packs {
    tp_pack *packs[2][2]; /* by whether the codes have 4 bits, and by `source_has_rows` */
} weight_packs;

typedef struct planner {
    tp_onnx_job *job;
    TP_VECTOR(tp_weight_use) uses;
    weight_packs *packed; /* for each value */
    tp_error *err;
} planner;

static const tp_tensor *source_of(const tp_weight_use *use)
{
    return tp_onnx_values(use->value->weight->tensor);
}

static bool source_has_rows(const tp_weight_use *use)
{
    return use->reads_rows != use->value->is_transposed;
}

static uint64_t count_channels(const tp_weight_use *use)
{
    const tp_shape *shape = &source_of(use)->shape;
    return shape->dims[source_has_rows(use) ? 0 : shape->rank - 1];
}

static bool is_lookup(const tp_weight_use *use)
{
    return use->slot == 0;
}

static bool find_use(tp_onnx_node *node, tp_weight_use *use)
{
    if (!tp_onnx_is(node, " MatMul Gemm Gather Conv ConvTranspose ") || node->outputs.count != 1 ||
        !node->outputs.items[0] || !tp_onnx_input(node, 0) || !tp_onnx_input(node, 1))
        return false;
    *use = (tp_weight_use){.node = node, .slot = !tp_onnx_is(node, " Gather ")};
    use->value = node->inputs.items[use->slot];
    use->reads_rows = !tp_onnx_is(node, " MatMul Gemm ") || tp_onnx_attribute_int(node->proto, "transB", 0);
    return use->value->weight && tp_type_is_float(source_of(use)->type) && source_of(use)->shape.rank >= 2;
}

static const char *refuse_use(tp_onnx_job *job, const tp_weight_use *use)
{
    const tp_tensor *source = source_of(use);
    int64_t axis = tp_onnx_attribute_int(use->node->proto, "axis", 0);
    bool is_weights_only = job->method == TP_ONNX_WEIGHTS_ONLY;
    if (source->type != TP_TYPE_F32 && source->type != TP_TYPE_F16)
        return "stays float: only float32 and float16 are quantized";
    if (source->count == 0)
        return "stays float: it is empty";
    if (job->method == TP_ONNX_STATIC && tp_onnx_is(use->node, " Conv ConvTranspose "))
        return "stays float: only float32 convolutions of the main graph are calibrated";
    if (!is_weights_only && tp_onnx_is(use->node, " Conv ConvTranspose "))
        return "stays float: convolutions need int8 with --input_data or --weights-only";
    if (source->shape.rank > 2 && (is_lookup(use) || !is_weights_only))
        return "stays float: it has more than two dimensions";
    uint64_t depth = source->count / count_channels(use);
    if (is_lookup(use) && axis != 0 && axis != -2)
        return "stays float: Gather picks its columns";
    if (is_lookup(use) && depth < NARROWEST_TABLE)
        return "stays float: its rows are too short to gain";
    if (depth > TP_PACK_LONGEST_CHANNEL)
        return "stays float: a channel has more than 262144 values";
    return tp_onnx_patterns_refuse(job, use->node);
}

static bool is_static_layer(const tp_onnx_job *job, const tp_onnx_node *node)
{
    return job->method == TP_ONNX_STATIC && job->layers->steps[node->index].layer;
}

bool tp_onnx_takes_weight(tp_onnx_job *job, tp_onnx_node *node, tp_weight_use *use)
{
    return find_use(node, use) && !refuse_use(job, use);
}

static int consider(planner *p, tp_onnx_node *node)
{
    tp_weight_use use;
    if (node->is_removed || is_static_layer(p->job, node))
        return 0;
    if (node->outputs.count == 1 && node->outputs.items[0] && node->outputs.items[0]->weight)
        return 0;
    bool is_use = find_use(node, &use);
    const char *reason = is_use ? refuse_use(p->job, &use) : NULL;
    if (is_use && !reason)
        return TP_PUSH(p->job->flow.scratch, &p->uses, p->err, use);
    if (!is_use && tp_onnx_is(node, " MatMul Gemm "))
        reason = "stays float: it is the left side of a product";
    if (!reason && !(reason = tp_onnx_operator_reason(p->job, node)))
        return tp_fail_memory(p->err);
    tp_onnx_blame_node(p->job, node, reason);
    return 0;
}

tp_pack tp_onnx_design_pack(const tp_onnx_job *job, const tp_weight_use *use)
{
    const tp_tensor *source = source_of(use);
    tp_pack pack = {.encoder = {.input = source, .channels = count_channels(use)},
                    .grid = job->method == TP_ONNX_WEIGHTS_ONLY ? TP_GRID_I8 : TP_GRID_U8,
                    .source_has_rows = source_has_rows(use),
                    .codes_have_rows = use->reads_rows,
                    .scale_rank = is_lookup(use) ? 2 : 1,
                    .scale_type = TP_TYPE_F32};
    pack.block = pack.depth = source->count / pack.encoder.channels;
    if (is_lookup(use))
        return pack;
    if (job->method == TP_ONNX_FOUR_BITS) {
        pack.grid = job->options.asymmetric ? TP_GRID_U4 : TP_GRID_U4_CENTERED;
        pack.block = job->options.block_size;
        pack.codes_have_rows = true;
        pack.scale_type = source->type;
    } else if (job->method != TP_ONNX_WEIGHTS_ONLY) {
        pack.codes_have_rows = false;
    } else if (use->reads_rows && job->flow.opset < ONNX_OPSET_WITH_AXIS_DEQUANTIZE) {
        pack.scale_rank = source->shape.rank;
    }
    return pack;
}

/* The names are ONNX Runtime's, and format/onnx/dequantize.c finds the float tensor's name and layout in
 * them. */
static int add_part(planner *p, tp_onnx_scope *scope, tp_pack *pack, tp_pack_part part, const char *stem)
{
    static const char *const suffixes[2][TP_PACK_PARTS] = {{"_quantized", "_scale", "_zero_point"},
                                                           {"_Q4", "_scales", "_zero_points"}};
    tp_dataflow *flow = &p->job->flow;
    const tp_tensor *values;
    tp_message *tensor;
    pack->names[part] = tp_dataflow_new_name(flow, stem, suffixes[tp_grid_has_nibbles(pack->grid)][part]);
    TP_TRY(pack->names[part] ? tp_pack_tensor(flow->arena, pack, part, &values, p->err)
                             : tp_fail_memory(p->err));
    pack->weight_plan->bytes += values->bytes;
    TP_TRY(tp_onnx_new_tensor(flow->arena, values, &tensor, p->err));
    return TP_PUSH(flow->scratch, &scope->initializers, p->err, tensor);
}

static int add_pack(planner *p, const tp_weight_use *use, tp_pack *pack)
{
    tp_onnx_job *job = p->job;
    const tp_tensor *source = source_of(use);
    bool has_nibbles = tp_grid_has_nibbles(pack->grid);
    bool is_turned = pack->source_has_rows != (pack->codes_have_rows && !has_nibbles);
    const char *stem =
        is_turned ? tp_arena_printf(job->arena, "%s" ONNX_TRANSPOSED, source->name) : source->name;
    if (!stem)
        return tp_fail_memory(p->err);
    TP_TRY(pack->held[TP_PACK_CODES] ? tp_onnx_add_held_plan(job, pack, &pack->weight_plan, p->err)
                                     : tp_onnx_add_weight_plan(job, source, &pack->weight_plan, p->err));
    pack->weight_plan->type = has_nibbles ? TP_TYPE_U4 : pack->grid == TP_GRID_I8 ? TP_TYPE_I8 : TP_TYPE_U8;
    pack->weight_plan->bytes = 0;
    tp_pack_start(pack, job->context);
    tp_pack_part last = tp_grid_has_zero_points(pack->grid) ? TP_PACK_ZERO_POINTS : TP_PACK_SCALES;
    for (tp_pack_part part = TP_PACK_CODES; part <= last; part++)
        TP_TRY(add_part(p, use->value->weight->scope, pack, part, stem));
    return 0;
}

static int find_pack(planner *p, tp_weight_use *use)
{
    tp_pack design = tp_onnx_design_pack(p->job, use);
    const tp_weight_packs *rounded = p->job->rounded ? &p->job->rounded[use->value->weight->index] : NULL;
    if (rounded && !is_lookup(use) && rounded->by_rows[design.source_has_rows])
        design = *rounded->by_rows[design.source_has_rows];
    tp_pack **pack =
        &p->packed[use->value->weight->index].packs[tp_grid_has_nibbles(design.grid)][design.source_has_rows];
    if (!*pack) {
        *pack = tp_arena_copy(p->job->arena, &design, sizeof design);
        TP_TRY(*pack ? add_pack(p, use, *pack) : tp_fail_memory(p->err));
    }
    use->pack = *pack;
    return 0;
}

int tp_onnx_plan_integers(tp_onnx_job *job, tp_error *err)
{
    const tp_dataflow *flow = &job->flow;
    planner p = {
        .job = job, .packed = TP_NEW_ARRAY(flow->scratch, weight_packs, flow->values.count), .err = err};
    tp_shared_nodes *shared = TP_NEW_ARRAY(flow->scratch, tp_shared_nodes, flow->values.count);
    if (!p.packed || !shared)
        return tp_fail_memory(err);
    for (size_t i = 0; i < flow->nodes.count; i++)
        TP_TRY(consider(&p, flow->nodes.items[i]));
    /* Tables go first: a product can use a table's pack, but not the other way round. */
    for (size_t i = 0; i < p.uses.count; i++)
        if (is_lookup(&p.uses.items[i]))
            TP_TRY(find_pack(&p, &p.uses.items[i]));
    for (size_t i = 0; i < p.uses.count; i++) {
        tp_weight_use *use = &p.uses.items[i];
        TP_TRY(find_pack(&p, use));
        TP_TRY(tp_onnx_rewrite_use(job, use, shared, err));
        job->shares_ranges |= use->pack->grid == TP_GRID_U8 && !is_lookup(use);
        use->value->weight->is_frozen = true;
        tp_dataflow_release(use->value);
    }
    return 0;
}
