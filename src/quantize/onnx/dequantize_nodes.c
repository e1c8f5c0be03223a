#include "quantize/onnx/dequantize_nodes.h"

enum {
    ACCURACY_INT8 = 4
};

/* The names of a pack's parts, as the next node takes them. */
typedef struct operands {
    const char *codes, *scales, *zero_points;
} operands;

static tp_type float_type(const tp_pack *pack)
{
    return pack->encoder.input->type;
}

static const char *to_float_type(tp_builder *b, const tp_pack *pack, const char *single)
{
    return float_type(pack) == TP_TYPE_F32 ? single : tp_build_cast(b, single, float_type(pack));
}

static operands stored(const tp_pack *pack)
{
    return (operands){pack->names[TP_PACK_CODES], pack->names[TP_PACK_SCALES],
                      pack->names[TP_PACK_ZERO_POINTS]};
}

/* Scales as a vector. A table that is tied to a product has them as a column. */
static operands with_vectors(tp_builder *b, const tp_pack *pack)
{
    operands w = stored(pack);
    if (pack->scale_rank > 1)
        w.scales = tp_build(b, "Squeeze", w.scales);
    if (pack->scale_rank > 1 && w.zero_points)
        w.zero_points = tp_build(b, "Squeeze", w.zero_points);
    return w;
}

static const char *scale_codes(tp_builder *b, operands w)
{
    const char *levels = tp_build_cast(b, w.codes, TP_TYPE_F32);
    if (w.zero_points)
        levels = tp_build(b, "Sub", levels, tp_build_cast(b, w.zero_points, TP_TYPE_F32));
    return tp_build(b, "Mul", levels, w.scales);
}

static void look_up_rows(tp_builder *b, const tp_weight_use *use)
{
    const char *indices = tp_onnx_input(use->node, 1)->name;
    operands rows = stored(use->pack);
    rows.codes = tp_build(b, "Gather", rows.codes, indices);
    rows.scales = tp_build(b, "Gather", rows.scales, indices);
    if (rows.zero_points)
        rows.zero_points = tp_build(b, "Gather", rows.zero_points, indices);
    to_float_type(b, use->pack, scale_codes(b, rows));
}

static const char *dequantize(tp_builder *b, const tp_pack *pack)
{
    unsigned rank = pack->encoder.input->shape.rank;
    if (b->flow->opset >= ONNX_OPSET_WITH_AXIS_DEQUANTIZE) {
        operands w = with_vectors(b, pack);
        const char *weight = tp_build(b, "DequantizeLinear", w.codes, w.scales);
        tp_build_attribute(b, "axis", pack->codes_have_rows ? 0 : rank - 1);
        return weight;
    }
    return scale_codes(b, stored(pack));
}

static int feed_dequantized(tp_onnx_job *job, const tp_weight_use *use, tp_shared_nodes *shared,
                            tp_error *err)
{
    const char **weight = &shared[use->value->index].dequantized[use->reads_rows];
    tp_onnx_scope *scope = use->value->scope;
    tp_builder b = {
        .flow = &job->flow, .scope = scope, .nodes = &scope->head, .stem = use->value->name, .err = err};
    if (!*weight) {
        *weight = to_float_type(&b, use->pack, dequantize(&b, use->pack));
        if (use->reads_rows != use->pack->codes_have_rows)
            *weight = tp_build(&b, "Transpose", *weight);
    }
    tp_onnx_set_input(use->node, use->slot, *weight);
    return b.status;
}

static const char *multiply_nibbles(tp_builder *b, const tp_onnx_job *job, const tp_pack *pack, const char *x)
{
    operands w = stored(pack);
    const char *y = tp_build_node(b, ONNX_RUNTIME_DOMAIN, "MatMulNBits",
                                  (const char *[]){x, w.codes, w.scales, w.zero_points, NULL});
    tp_build_attribute(b, "K", (int64_t)pack->depth);
    tp_build_attribute(b, "N", (int64_t)pack->encoder.channels);
    tp_build_attribute(b, "bits", 4);
    tp_build_attribute(b, "block_size", (int64_t)pack->block);
    if (!job->options.float_inputs)
        tp_build_attribute(b, "accuracy_level", ACCURACY_INT8);
    return y;
}

/* Unsigned weights keep x86 processors without VNNI off the instruction that saturates. */
static const char *multiply_bytes(tp_builder *b, const tp_pack *pack, const char *x, tp_shared_nodes *input)
{
    operands w = with_vectors(b, pack);
    if (pack->codes_have_rows)
        w.codes = tp_build(b, "Transpose", w.codes);
    if (input->scope != b->scope && float_type(pack) != TP_TYPE_F32)
        x = tp_build_cast(b, x, TP_TYPE_F32);
    if (b->flow->opset < ONNX_OPSET_WITH_DYNAMIC_QUANTIZE)
        return tp_build_node(b, ONNX_RUNTIME_DOMAIN, "DynamicQuantizeMatMul",
                             (const char *[]){x, w.codes, w.scales, w.zero_points, NULL});
    if (input->scope != b->scope) {
        input->scope = b->scope;
        input->codes = tp_build(b, "DynamicQuantizeLinear", x);
        input->scale = tp_build_output(b, "/input_scale");
        input->zero_point = tp_build_output(b, "/input_zero_point");
    }
    const char *scales = tp_build(b, "Mul", input->scale, w.scales);
    const char *sums = tp_build(b, "MatMulInteger", input->codes, w.codes, input->zero_point, w.zero_points);
    return tp_build(b, "Mul", tp_build_cast(b, sums, TP_TYPE_F32), scales);
}

static float factor_of(const tp_weight_use *use, const char *name)
{
    return tp_onnx_attribute_float(use->node->proto, name, 1);
}

static const char *times(tp_builder *b, const tp_pack *pack, const char *x, const char *suffix, float factor)
{
    return factor == 1 ? x : tp_build(b, "Mul", x, tp_build_scalar(b, suffix, factor, float_type(pack)));
}

/* alpha * x * weight + beta * bias. MatMul is a Gemm that has none of the attributes. */
static void multiply(tp_builder *b, const tp_onnx_job *job, const tp_weight_use *use, tp_shared_nodes *shared)
{
    const tp_onnx_value *input = tp_onnx_input(use->node, 0), *bias = tp_onnx_input(use->node, 2);
    const tp_pack *pack = use->pack;
    bool turns = tp_onnx_attribute_int(use->node->proto, "transA", 0) != 0;
    const char *x = turns ? tp_build(b, "Transpose", input->name) : input->name, *y;
    tp_shared_nodes alone = {0};
    if (tp_grid_has_nibbles(pack->grid))
        y = multiply_nibbles(b, job, pack, x);
    else
        y = to_float_type(b, pack, multiply_bytes(b, pack, x, turns ? &alone : &shared[input->index]));
    y = times(b, pack, y, "/alpha", factor_of(use, "alpha"));
    if (bias && factor_of(use, "beta") != 0)
        tp_build(b, "Add", y, times(b, pack, bias->name, "/beta", factor_of(use, "beta")));
}

int tp_onnx_rewrite_use(tp_onnx_job *job, const tp_weight_use *use, tp_shared_nodes *shared, tp_error *err)
{
    tp_onnx_node *node = use->node;
    bool is_lookup = tp_onnx_is(node, " Gather ");
    if (job->method == TP_ONNX_WEIGHTS_ONLY && !is_lookup)
        return feed_dequantized(job, use, shared, err);
    tp_builder b = {.flow = &job->flow,
                    .scope = node->scope,
                    .nodes = &node->after,
                    .stem = tp_onnx_label(node),
                    .err = err};
    if (is_lookup)
        look_up_rows(&b, use);
    else
        multiply(&b, job, use, shared);
    node->is_removed = true;
    return tp_build_finish(&b, node->outputs.items[0]->name);
}
