/* Writing integer nodes in the QDQ form: each stays the float operator, between DequantizeLinear on its
 * inputs and QuantizeLinear on its output, and a runtime fuses the three into an integer kernel. */
#include <math.h>

#include "quantize/onnx/dequantize_nodes.h"
#include "quantize/onnx/layers.h"

/* A grid, and the initializers that hold it. */
typedef struct named_grid {
    float step;
    const char *scale, *zero;
} named_grid;

typedef struct rounded_value {
    named_grid grid;
    const char *codes, *name; /* NULL until a node needs them */
} rounded_value;

typedef struct value_forms {
    rounded_value rounded, smoothed;
    bool is_dequantized; /* under its own name, or by way of nodes that a runtime may move or remove */
    /* Of a weight: its last pack that was stored, by whether the node reads rows, and how that is read. */
    const tp_pack *packs[2];
    const char *weights[2];
} value_forms;

typedef struct rewriter {
    tp_onnx_job *job;
    tp_dataflow *flow;
    tp_placement placement;
    value_forms *forms; /* for each value */
    tp_error *err;
} rewriter;

static tp_builder builder_at(const rewriter *r, tp_onnx_node *node, const char *stem)
{
    return (tp_builder){
        .flow = r->flow, .scope = node->scope, .nodes = &node->after, .stem = stem, .err = r->err};
}

static named_grid name_grid(tp_builder *b, tp_range range)
{
    tp_byte_grid grid = tp_byte_grid_of(range);
    const char *scale = tp_build_scalar(b, "/scale", grid.scale, TP_TYPE_F32);
    return (named_grid){grid.scale, scale, tp_build_scalar(b, "/zero_point", grid.zero, TP_TYPE_U8)};
}

static named_grid add_grid(const rewriter *r, tp_builder *b, const tp_onnx_value *value)
{
    b->stem = value->name;
    return name_grid(b, r->job->layers->ranges[value->index]);
}

static rounded_value add_rounding(tp_builder *b, const char *exact, named_grid grid)
{
    const char *codes = tp_build(b, "QuantizeLinear", exact, grid.scale, grid.zero);
    return (rounded_value){grid, codes, tp_build(b, "DequantizeLinear", codes, grid.scale, grid.zero)};
}

/* A float value is rounded for the nodes that need it so, and the others keep it exact. */
static const rounded_value *round_input(const rewriter *r, tp_builder *b, const tp_onnx_value *value)
{
    rounded_value *rounded = &r->forms[value->index].rounded;
    if (!rounded->name)
        *rounded = add_rounding(b, value->name, add_grid(r, b, value));
    return rounded;
}

static const rounded_value *smooth_input(const rewriter *r, tp_builder *b, const tp_onnx_value *value,
                                         const tp_onnx_layer *layer)
{
    rounded_value *smoothed = &r->forms[value->index].smoothed;
    if (smoothed->name)
        return smoothed;
    b->stem = value->name;
    const char *factors =
        tp_build_vector(b, "/smoothing", TP_TYPE_F32, layer->smoothing->input_factors, layer->inputs);
    const char *exact = tp_build(b, "Mul", value->name, factors);
    *smoothed = add_rounding(b, exact, name_grid(b, layer->smoothing->range));
    return smoothed;
}

/* A node is fused only if nothing else reads its exact output, so the rounded one takes the name. */
static int round_output(const rewriter *r, tp_builder *b, const tp_onnx_value *value, const char *exact,
                        named_grid grid)
{
    value_forms *forms = &r->forms[value->index];
    b->stem = value->name;
    forms->rounded = add_rounding(b, exact, grid);
    forms->rounded.name = value->name;
    forms->is_dequantized = true;
    return tp_build_finish(b, value->name);
}

static void release_constants(const tp_onnx_node *node)
{
    for (size_t i = 0; i < node->inputs.count; i++) {
        tp_onnx_value *input = node->inputs.items[i];
        if (input && input->weight) {
            input->weight->is_frozen = true;
            tp_dataflow_release(input);
        }
    }
}

/* Removes the nodes that lead from a node's own output to the value `last`. */
static tp_onnx_value *absorb(const rewriter *r, const tp_onnx_node *node, size_t last)
{
    tp_onnx_value *value = node->outputs.items[0];
    while (value->index != last) {
        tp_onnx_node *reader = r->flow->nodes.items[r->job->layers->readers[value->index]];
        value->is_removed = reader->is_removed = true;
        release_constants(reader);
        value = reader->outputs.items[0];
    }
    return value;
}

/* Before opset 13, only ONNX Runtime's own form of the operator has a scale for each channel. */
static const char *dequantize_channels(tp_builder *b, const char *codes, const char *scales,
                                       const char *zeros, int64_t axis)
{
    const char *domain = b->flow->opset < ONNX_OPSET_WITH_AXIS_DEQUANTIZE ? ONNX_RUNTIME_DOMAIN : "";
    const char *real =
        tp_build_node(b, domain, "DequantizeLinear", (const char *[]){codes, scales, zeros, NULL});
    tp_build_attribute(b, "axis", axis);
    return real;
}

static int store_weight(const rewriter *r, tp_builder *b, const tp_onnx_value *weight,
                        const tp_onnx_layer *layer, const char **name)
{
    const tp_pack *pack = layer->pack;
    const tp_tensor *codes;
    tp_weight_plan *weight_plan;
    tp_arena *arena = r->flow->arena;
    void *zeros = tp_arena_alloc(arena, layer->channels, 1);
    b->stem = tp_arena_printf(arena, "%s%s", pack->weight_plan->source->name,
                              weight->is_transposed ? ONNX_TRANSPOSED : "");
    TP_TRY(zeros && b->stem ? tp_pack_tensor(arena, pack, TP_PACK_CODES, &codes, r->err)
                            : tp_fail_memory(r->err));
    if (!layer->reads_rows)
        TP_TRY(tp_onnx_swap_axes(arena, codes, &codes, r->err));
    TP_TRY(tp_onnx_add_held_plan(r->job, pack, &weight_plan, r->err));
    weight_plan->type = TP_TYPE_I8;
    weight_plan->bytes = codes->bytes + layer->channels * (sizeof(float) + 1);
    const char *stored = tp_build_constant(b, "_quantized", codes);
    const char *scales =
        tp_build_vector(b, "_scale", TP_TYPE_F32, pack->held[TP_PACK_SCALES], layer->channels);
    *name = dequantize_channels(b, stored, scales,
                                tp_build_vector(b, "_zero_point", TP_TYPE_I8, zeros, layer->channels),
                                !layer->reads_rows);
    return b->status;
}

/* The integer kernel adds the codes to its sums, so their scale must be that of the sums. */
static int store_bias(const rewriter *r, tp_builder *b, const tp_onnx_layer *layer, float input_scale,
                      const char **name)
{
    tp_arena *arena = r->flow->arena;
    const float *weight_scales = layer->pack->held[TP_PACK_SCALES];
    int32_t *codes = TP_NEW_ARRAY(arena, int32_t, layer->outputs);
    float *scales = TP_NEW_ARRAY(arena, float, layer->outputs);
    b->stem = layer->bias_name ? layer->bias_name
                               : tp_arena_printf(arena, "%s_bias", layer->pack->weight_plan->source->name);
    if (!codes || !scales || !b->stem)
        return tp_fail_memory(r->err);
    for (size_t c = 0; c < layer->outputs; c++) {
        scales[c] = input_scale * weight_scales[c % layer->channels];
        codes[c] = (int32_t)fmin(fmax(rint((double)layer->bias[c] / scales[c]), INT32_MIN), INT32_MAX);
    }
    const char *stored = tp_build_vector(b, "_quantized", TP_TYPE_I32, codes, layer->outputs);
    *name = dequantize_channels(b, stored, tp_build_vector(b, "_scale", TP_TYPE_F32, scales, layer->outputs),
                                NULL, 0);
    return b->status;
}

/* The node once more, with these inputs in place of its first ones, and other names for its outputs. */
static int repeat_node(const rewriter *r, tp_builder *b, const tp_onnx_node *node, const char *const *inputs,
                       size_t count)
{
    tp_arena *arena = r->flow->arena;
    tp_strings names = {0}, outputs = {0};
    TP_TRY(b->status);
    for (size_t i = 0; i < count || i < node->inputs.count; i++)
        TP_TRY(TP_PUSH(r->flow->scratch, &names, r->err,
                       i < count ? tp_string_of(inputs[i])
                                 : tp_message_string_at(node->proto, ONNX_NODE_INPUT, i)));
    for (size_t i = 0; i < node->outputs.count; i++) {
        const char *name = tp_dataflow_new_name(r->flow, node->outputs.items[i]->name, "/exact");
        TP_TRY(name ? TP_PUSH(r->flow->scratch, &outputs, r->err, tp_string_of(name))
                    : tp_fail_memory(r->err));
    }
    b->last = tp_message_copy(arena, node->proto);
    TP_TRY(b->last ? tp_message_set_strings(arena, b->last, ONNX_NODE_INPUT, &names, r->err)
                   : tp_fail_memory(r->err));
    TP_TRY(tp_message_set_strings(arena, b->last, ONNX_NODE_OUTPUT, &outputs, r->err));
    return TP_PUSH(r->flow->scratch, b->nodes, r->err, b->last);
}

static const char *output_of(const tp_message *proto, size_t index)
{
    return tp_message_string_at(proto, ONNX_NODE_OUTPUT, index).data;
}

/* ONNX Runtime joins a product with a Relu or a Clip that follows, and takes what is added to a bare MatMul
 * for its bias. Then it has no integer kernel for the two, so a sum of one term keeps them apart. */
static int give_floats(const rewriter *r, tp_builder *b, const tp_onnx_value *y)
{
    TP_TRY(b->status);
    bool is_bare = strcmp(tp_onnx_operator(b->last), "MatMul") == 0;
    const tp_onnx_node *reader = r->flow->nodes.items[r->job->layers->readers[y->index]];
    if (y->uses == 1 && !y->is_output && tp_onnx_is(reader, is_bare ? " Relu Clip Add " : " Relu Clip "))
        tp_build(b, "Sum", output_of(b->last, 0));
    return tp_build_finish(b, y->name);
}

static int rewrite_layer(const rewriter *r, tp_builder *b, const tp_onnx_node *node, const tp_onnx_step *step)
{
    const tp_onnx_layer *layer = step->layer;
    const tp_onnx_value *weight = node->inputs.items[1];
    const tp_onnx_value *input = node->inputs.items[0];
    const rounded_value *x = layer->smoothing ? smooth_input(r, b, input, layer) : round_input(r, b, input);
    value_forms *stored = &r->forms[weight->index];
    if (stored->packs[layer->reads_rows] != layer->pack)
        TP_TRY(store_weight(r, b, weight, layer, &stored->weights[layer->reads_rows]));
    stored->packs[layer->reads_rows] = layer->pack;

    const char *inputs[] = {x->name, stored->weights[layer->reads_rows], NULL};
    bool takes_bias = !tp_onnx_is(node, " MatMul ");
    if (takes_bias || layer->bias_name)
        TP_TRY(store_bias(r, b, layer, x->grid.step, &inputs[2]));
    TP_TRY(repeat_node(r, b, node, inputs, takes_bias ? 3 : 2));
    if (tp_onnx_is(node, " Gemm ")) { /* alpha and beta are in the weights now */
        tp_message_remove(b->last, ONNX_NODE_ATTRIBUTE);
        tp_build_attribute(b, "transB", layer->reads_rows);
    }
    if (!takes_bias && inputs[2])
        tp_build(b, "Add", output_of(b->last, 0), inputs[2]);
    release_constants(node);

    if (!tp_onnx_is(node, " Conv ") && !r->placement.is_wanted[step->clamped])
        return give_floats(r, b, absorb(r, node, step->output));
    const tp_onnx_value *y = absorb(r, node, step->clamped);
    TP_TRY(b->status);
    const char *exact = output_of(b->last, 0);
    return round_output(r, b, y, exact, add_grid(r, b, y));
}

static int rewrite_follower(const rewriter *r, tp_builder *b, const tp_onnx_node *node,
                            const tp_onnx_step *step)
{
    size_t count = tp_step_operands(step, node);
    const char **inputs = TP_NEW_ARRAY(r->flow->scratch, const char *, count);
    if (!inputs)
        return tp_fail_memory(r->err);
    for (size_t i = 0; i < count; i++)
        inputs[i] = round_input(r, b, node->inputs.items[i])->name;
    TP_TRY(repeat_node(r, b, node, inputs, count));
    const tp_message *made = b->last;
    if (step->role == TP_STEP_KERNEL) {
        const tp_onnx_value *y = absorb(r, node, step->clamped);
        return round_output(r, b, y, output_of(made, 0), add_grid(r, b, y));
    }
    for (size_t i = 0; i < node->outputs.count; i++)
        TP_TRY(round_output(r, b, node->outputs.items[i], output_of(made, i),
                            r->forms[node->inputs.items[0]->index].rounded.grid));
    return 0;
}

/* ONNX Runtime takes a float layer behind DequantizeLinear for one that is meant to be quantized, and rounds
 * its weights itself, with one scale and to the full range. It would also give a float AveragePool the kernel
 * that does not suit it. A sum of one term hides the DequantizeLinear from it. */
static int shield_float_node(const rewriter *r, tp_onnx_node *node)
{
    tp_onnx_value *x = tp_onnx_input(node, 0);
    const tp_onnx_value *weight = tp_onnx_input(node, 1);
    if (node->is_removed || !x || !r->forms[x->index].is_dequantized)
        return 0;
    for (size_t i = 0; tp_onnx_is(node, ONNX_MOVERS "Cast Dropout Pad ") && i < node->outputs.count; i++)
        if (node->outputs.items[i])
            r->forms[node->outputs.items[i]->index].is_dequantized = true;
    if (tp_onnx_is(node, " Shape Size ") && r->forms[x->index].rounded.codes)
        tp_onnx_set_input(node, 0, r->forms[x->index].rounded.codes); /* which spares dequantizing them */
    bool is_layer = tp_onnx_is(node, " Conv ConvTranspose MatMul Gemm ") && weight && weight->weight;
    if (!is_layer && !tp_onnx_is(node, " AveragePool "))
        return 0;
    tp_builder b = builder_at(r, node, tp_onnx_label(node));
    tp_onnx_set_input(node, 0, tp_build(&b, "Sum", x->name));
    TP_TRY(b.status);
    node->is_removed = true;
    return TP_PUSH(r->flow->scratch, &node->after, r->err, node->proto);
}

int tp_onnx_plan_qdq(tp_onnx_job *job, tp_error *err)
{
    tp_dataflow *flow = &job->flow;
    rewriter r = {job, flow, .forms = TP_NEW_ARRAY(flow->scratch, value_forms, flow->values.count),
                  .err = err};
    TP_TRY(r.forms ? tp_onnx_place(job, &r.placement, err) : tp_fail_memory(err));
    for (size_t i = 0; i < flow->nodes.count; i++) {
        tp_onnx_node *node = flow->nodes.items[i];
        const tp_onnx_step *step = &job->layers->steps[i];
        if (!r.placement.is_integer[i])
            continue;
        tp_builder b = builder_at(&r, node, tp_onnx_label(node));
        node->is_removed = true;
        TP_TRY(step->layer ? rewrite_layer(&r, &b, node, step) : rewrite_follower(&r, &b, node, step));
    }
    TP_TRY(tp_onnx_plan_integers(job, err));
    for (size_t i = 0; i < flow->nodes.count; i++)
        TP_TRY(shield_float_node(&r, flow->nodes.items[i]));
    return 0;
}
