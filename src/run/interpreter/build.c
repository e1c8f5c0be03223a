#include "run/interpreter/kernel.h"

#include "format/tflite/operator_rules.h"
#include "run/interpreter/rounding.h"

enum {
    BLOCK_ALIGNMENT = 16, /* floats */
    BLOCKS_TO_TRY = 16,
    MAX_RESIDENT = 28 << 20, /* floats */
    MIN_STREAMED = 16384,
};

static const tp_net_kernel *find_kernel(int code)
{
    static const tp_net_kernel *const tables[] = {
        tp_net_elementwise_kernels, tp_net_window_kernels, tp_net_matrix_kernels, tp_net_reduce_kernels,
        tp_net_remap_kernels,       tp_net_resize_kernels, tp_net_shape_kernels,
    };
    for (size_t i = 0; i < TP_COUNT_OF(tables); i++)
        for (const tp_net_kernel *kernel = tables[i]; kernel->run; kernel++)
            if (kernel->code == code)
                return kernel;
    return NULL;
}

static int check_operators(tp_arena *arena, const tp_circle_graph *graph, tp_error *err)
{
    tp_map listed = {0};
    for (size_t i = 0; i < graph->operators.count; i++) {
        const tp_circle_operator *op = graph->operators.items[i];
        if (find_kernel(op->code))
            continue;
        const char *name = tp_arena_strdup(arena, tp_circle_operator_name(op).text);
        if (!name)
            return tp_fail_memory(err);
        if (tp_map_find(&listed, tp_string_of(name), NULL))
            continue;
        if (listed.count == 0)
            tp_error_set(err, TP_ERR_UNSUPPORTED,
                         "samples cannot be run through these unsupported operators; quantizing the weights "
                         "alone needs no samples");
        tp_error_add_line(err, "%s%s, first at '%s'", name, op->custom_name ? " (custom)" : "",
                          tp_circle_layer_name(op));
        TP_TRY(tp_map_put(arena, &listed, tp_string_of(name), 0, err));
    }
    return listed.count ? TP_ERR_UNSUPPORTED : 0;
}

static int define(tp_net_value *value, tp_error *err)
{
    tp_type type = value->tensor->type;
    if (type != TP_TYPE_F32 && type != TP_TYPE_F16 && type != TP_TYPE_I4 && !tp_type_is_integer(type))
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the tensor '%s' is of a type that calibration cannot run",
                       value->tensor->name);
    TP_NET_REQUIRE(!value->is_defined, "the tensor '%s' is written twice", value->tensor->name);
    value->is_defined = true;
    return tp_net_count(&value->shape, &value->count, err);
}

static int define_input(tp_net_value *value, tp_error *err)
{
    value->shape = value->tensor->shape;
    TP_TRY(define(value, err));
    TP_NET_REQUIRE(
        value->tensor->dynamic <= 1,
        "the input '%s' has an unknown dimension other than its batch; export the model with a fixed "
        "shape",
        value->tensor->name);
    TP_NET_REQUIRE(value->count, "the input '%s' is empty", value->tensor->name);
    return 0;
}

static int load_constant(tp_arena *arena, tp_net *net, tp_net_value *value, tp_error *err)
{
    if (value->tensor->data)
        TP_TRY(tp_circle_dequantize(arena, value->tensor, &value->data, err));
    const tp_tensor *data = value->data;
    value->shape = value->tensor->shape;
    TP_TRY(define(value, err));
    TP_NET_REQUIRE(data || value->count == 0, "its input '%s' is neither a constant nor computed before it",
                   value->tensor->name);
    if (data)
        TP_TRY(tp_tensor_check_decodable(data, err));
    value->is_streamed = value->count >= MIN_STREAMED && net->resident + value->count > MAX_RESIDENT;
    if (value->is_streamed)
        return 0;
    net->resident += value->count;
    float *values = TP_NEW_ARRAY(arena, float, value->count);
    if (!values)
        return tp_fail_memory(err);
    value->constant = values;
    return data ? tp_tensor_get_floats(data, 0, value->count, values, err) : 0;
}

static int connect_node(tp_arena *arena, tp_net *net, tp_net_node *node, tp_error *err)
{
    const tp_circle_operator *op = node->op;
    node->in_count = op->inputs.count;
    node->out_count = op->outputs.count;
    net->widest = tp_max(net->widest, tp_max(node->in_count, node->out_count));
    node->in = TP_NEW_ARRAY(arena, tp_net_value *, tp_max(node->in_count, TP_NET_MIN_INPUTS));
    node->out = TP_NEW_ARRAY(arena, tp_net_value *, node->out_count);
    if (!node->in || !node->out)
        return tp_fail_memory(err);
    size_t streamed = 0;
    for (size_t i = 0; i < tp_max(node->in_count, node->kernel->inputs); i++) {
        const tp_circle_tensor *tensor = tp_circle_input(op, i);
        TP_NET_REQUIRE(tensor || i >= node->kernel->inputs, "its input %zu is missing", i);
        if (!tensor)
            continue;
        node->in[i] = &net->values[tensor->index];
        node->in[i]->last_use = node->position;
        if (!node->in[i]->is_defined)
            TP_TRY(load_constant(arena, net, node->in[i], err));
        streamed += node->in[i]->is_streamed ? node->in[i]->count : 0;
    }
    net->streamed = tp_max(net->streamed, streamed);
    bool may_split = op->code == TP_OP_SPLIT || op->code == TP_OP_SPLIT_V || op->code == TP_OP_UNPACK;
    TP_NET_REQUIRE(may_split ? node->out_count > 0 : node->out_count == 1, "it has %zu outputs",
                   node->out_count);
    for (size_t i = 0; i < node->out_count; i++) {
        TP_NET_REQUIRE(op->outputs.items[i], "its output %zu is missing", i);
        node->out[i] = &net->values[op->outputs.items[i]->index];
        node->out[i]->last_use = node->position;
        TP_NET_REQUIRE(!node->out[i]->is_defined && !op->outputs.items[i]->data,
                       "its output '%s' has a value already", op->outputs.items[i]->name);
    }
    return 0;
}

static bool can_fold(const tp_net_node *node)
{
    for (size_t i = 0; node->op->code != TP_OP_SHAPE && i < node->in_count; i++)
        if (node->in[i] && !node->in[i]->constant)
            return false;
    return true;
}

static int fold(tp_arena *arena, tp_net_node *node, tp_error *err)
{
    node->is_folded = true;
    if (node->op->code == TP_OP_DEQUANTIZE || node->op->code == TP_OP_DENSIFY) {
        node->out[0]->constant = node->in[0]->constant;
        return 0;
    }
    tp_net_call call = {node, TP_NEW_ARRAY(arena, const float *, tp_max(node->in_count, TP_NET_MIN_INPUTS)),
                        TP_NEW_ARRAY(arena, float *, node->out_count),
                        TP_NEW_ARRAY(arena, float, node->scratch), NULL};
    if (!call.in || !call.out || !call.scratch)
        return tp_fail_memory(err);
    for (size_t i = 0; i < node->in_count; i++)
        call.in[i] = node->in[i] ? node->in[i]->constant : NULL;
    for (size_t i = 0; i < node->out_count; i++) {
        node->out[i]->constant = call.out[i] = TP_NEW_ARRAY(arena, float, node->out[i]->count);
        if (!call.out[i])
            return tp_fail_memory(err);
    }
    tp_net_execute(&call, true);
    return call.problem ? tp_fail_input(err, "%s", call.problem) : 0;
}

static int prepare_node(tp_arena *arena, tp_net *net, tp_net_node *node, tp_error *err)
{
    TP_TRY(connect_node(arena, net, node, err));
    node->activation = tp_circle_fused_activation(node->op);
    if (node->activation < TP_FUSED_NONE || node->activation > TP_FUSED_TANH)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "its fused activation %d is not supported", node->activation);
    TP_TRY(node->kernel->prepare(arena, node, err));
    for (size_t i = 0; i < node->out_count; i++)
        TP_TRY(define(node->out[i], err));
    if (net->circle->is_for_litert)
        tp_net_plan_hybrid(node);
    net->scratch = tp_max(net->scratch, node->scratch);
    return can_fold(node) ? fold(arena, node, err) : 0;
}

typedef struct block_pool {
    size_t *sizes;
    size_t count;
    size_t *unused;
    size_t unused_count;
} block_pool;

/* Takes the best fit among the blocks that were freed last, and grows it if none is large enough. */
static void acquire(block_pool *pool, tp_net_value *value)
{
    if (pool->unused_count == 0)
        pool->unused[pool->unused_count++] = pool->count++;
    size_t best = pool->unused_count - 1;
    for (size_t i = best; i-- > 0 && i + BLOCKS_TO_TRY >= pool->unused_count;) {
        size_t size = pool->sizes[pool->unused[i]], best_size = pool->sizes[pool->unused[best]];
        if (best_size < value->count ? size > best_size : size >= value->count && size < best_size)
            best = i;
    }
    value->block = pool->unused[best];
    pool->unused[best] = pool->unused[--pool->unused_count];
    pool->sizes[value->block] = tp_max(pool->sizes[value->block], value->count);
}

static void release_if_done(block_pool *pool, tp_net_value *value, size_t position)
{
    if (value && !value->constant && !value->is_streamed && value->last_use == position) {
        pool->unused[pool->unused_count++] = value->block;
        value->last_use = SIZE_MAX;
    }
}

static int plan_memory(tp_arena *arena, tp_net *net, tp_error *err)
{
    const tp_circle_graph *graph = net->graph;
    block_pool pool = {.sizes = TP_NEW_ARRAY(arena, size_t, graph->tensors.count),
                       .unused = TP_NEW_ARRAY(arena, size_t, graph->tensors.count)};
    if (!pool.sizes || !pool.unused)
        return tp_fail_memory(err);
    for (size_t i = 0; i < graph->inputs.count; i++)
        acquire(&pool, &net->values[graph->inputs.items[i]->index]);
    for (const tp_net_node *node = net->nodes; node < net->nodes + net->node_count; node++) {
        for (size_t i = 0; !node->is_folded && i < node->out_count; i++)
            acquire(&pool, node->out[i]);
        for (size_t i = 0; i < node->in_count; i++)
            release_if_done(&pool, node->in[i], node->position);
        for (size_t i = 0; i < node->out_count; i++)
            release_if_done(&pool, node->out[i], node->position);
    }
    net->block_offsets = pool.sizes;
    for (size_t i = 0; i < pool.count; i++) {
        size_t size = tp_round_up(pool.sizes[i], BLOCK_ALIGNMENT);
        net->block_offsets[i] = net->memory;
        net->memory += size;
    }
    if (net->memory > TP_NET_MAX_VALUES)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "the activations of one sample take %s, over the limit of 2^28 values",
                       tp_size_text(net->memory * sizeof(float)).text);
    return 0;
}

static int build(tp_arena *arena, tp_net *net, const tp_context *context, tp_error *err)
{
    const tp_circle_graph *graph = net->graph;
    TP_TRY(check_operators(arena, graph, err));
    net->node_count = graph->operators.count;
    net->values = TP_NEW_ARRAY(arena, tp_net_value, graph->tensors.count);
    net->nodes = TP_NEW_ARRAY(arena, tp_net_node, net->node_count);
    if (!net->values || !net->nodes)
        return tp_fail_memory(err);
    for (size_t i = 0; i < graph->tensors.count; i++) {
        net->values[i].tensor = graph->tensors.items[i];
        net->is_quantized |= tp_circle_has_grid(graph->tensors.items[i]);
    }
    for (size_t i = 0; i < graph->inputs.count; i++)
        TP_TRY(define_input(&net->values[graph->inputs.items[i]->index], err));
    for (size_t i = 0; i < net->node_count; i++) {
        const tp_circle_operator *op = graph->operators.items[i];
        net->nodes[i] = (tp_net_node){.op = op, .kernel = find_kernel(op->code), .position = i};
        TP_TRY(tp_check_cancelled(context, err));
        TP_TRY(tp_circle_blame(op, prepare_node(arena, net, &net->nodes[i], err), err));
    }
    return plan_memory(arena, net, err);
}

int tp_net_build(tp_arena *arena, const tp_circle *circle, const tp_context *context, const tp_net **result,
                 tp_error *err)
{
    tp_net *net = TP_NEW(arena, tp_net);
    if (!net)
        return tp_fail_memory(err);
    *net = (tp_net){.circle = circle, .graph = circle->graphs, .widest = TP_NET_MIN_INPUTS};
    *result = net;
    int status = build(arena, net, context, err);
    return tp_error_at(err, status, "%s", circle->source->name);
}

uint64_t tp_net_value_count(const tp_net *net)
{
    uint64_t count = 1;
    for (size_t i = 0; i < net->graph->tensors.count; i++)
        count += net->values[i].count;
    return count;
}
