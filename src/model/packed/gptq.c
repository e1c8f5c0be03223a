/* GPTQ and AWQ, which share their tensors' names. For a weight [N, K] in G groups, with codes of b bits:
 *
 *             qweight                         qzeros         scales
 *     GPTQ    [K b / 32, N], down a column    [G, N b / 32]  [G, N]    and g_idx [K]
 *     AWQ     [K, N / 8], interleaved         [G, N / 8]     [G, N] */
#include "model/packed/layer.h"

#include "tensor/layout.h"

static const char *text_of(const tp_packed_layer *layer, const char *key)
{
    return tp_json_string(tp_json_get(layer->settings, key)).data;
}

static int refuse_variant(const tp_packed_layer *layer, const char *key)
{
    return tp_fail(layer->err, TP_ERR_UNSUPPORTED,
                   "it is already quantized with %s, in a layout that is not read: %s is '%s'",
                   text_of(layer, "quant_method"), key, text_of(layer, key));
}

/* The config's value must be absent, or one of these. */
static int expect(const tp_packed_layer *layer, const char *key, const char *one, const char *other)
{
    const char *text = text_of(layer, key);
    return !*text || tp_same_name(text, one) || tp_same_name(text, other) ? 0 : refuse_variant(layer, key);
}

static int check_variant(const tp_packed_layer *layer, bool is_awq)
{
    if (!*text_of(layer, "quant_method"))
        return tp_fail_input(
            layer->err,
            "it is already quantized with GPTQ or AWQ, but no quantization_config in config.json says how");
    TP_TRY(expect(layer, "pack_dtype", "int32", "torch.int32"));
    if (is_awq) {
        TP_TRY(expect(layer, "version", "gemm", "gemm"));
        return expect(layer, "checkpoint_format", "gemm", "gemm");
    }
    TP_TRY(expect(layer, "checkpoint_format", "gptq", "gptq_v2"));
    TP_TRY(expect(layer, "format", "gptq", "gptq_v2"));
    return expect(layer, "packing_format", "auto_round:auto_gptq", "auto_round:gptqmodel");
}

/* [G or K, N], from bit fields along N. */
static int unpack_across(const tp_packed_layer *layer, const tp_tensor *packed, tp_bit_fields fields,
                         uint64_t outputs, const tp_tensor **codes)
{
    return tp_tensor_bit_fields(layer->arena, packed, fields,
                                &(tp_shape){2, {packed->shape.dims[0], outputs}}, codes, layer->err);
}

/* [K, N], from GPTQ's words, each of which holds some whole codes of a column. */
static int unpack_down(const tp_packed_layer *layer, const tp_tensor *qweight, unsigned bits,
                       const tp_tensor **codes)
{
    const uint64_t words = qweight->shape.dims[0], outputs = qweight->shape.dims[1], in_word = 32 / bits;
    TP_TRY(tp_tensor_bit_fields(layer->arena, qweight, (tp_bit_fields){.bits = bits},
                                &(tp_shape){3, {words, outputs, in_word}}, codes, layer->err));
    TP_TRY(tp_tensor_permute(layer->arena, *codes, (const unsigned[]){0, 2, 1}, codes, layer->err));
    return tp_tensor_reshape(layer->arena, *codes, &(tp_shape){2, {words * in_word, outputs}}, codes,
                             layer->err);
}

static int unpack_awq(tp_packed_layer *layer, const tp_tensor *qweight, const tp_tensor *qzeros,
                      uint64_t outputs)
{
    static const uint8_t places[] = {0, 4, 1, 5, 2, 6, 3, 7};
    const tp_bit_fields fields = {4, places, false};
    TP_TRY(unpack_across(layer, qweight, fields, outputs, &layer->turned.codes));
    TP_TRY(unpack_across(layer, qzeros, fields, outputs, &layer->turned.zero_points));
    return tp_tensor_permute(layer->arena, layer->turned.codes, NULL, &layer->scaled.codes, layer->err);
}

static int unpack_gptq(tp_packed_layer *layer, const tp_tensor *qweight, const tp_tensor *qzeros,
                       unsigned bits)
{
    bool is_v2 = tp_same_name(text_of(layer, "checkpoint_format"), "gptq_v2") ||
                 tp_same_name(text_of(layer, "format"), "gptq_v2");
    tp_shape shape = {2, {qweight->shape.dims[1], qweight->shape.dims[0] * 32 / bits}};
    const tp_tensor *rows;
    TP_TRY(tp_tensor_permute(layer->arena, qweight, NULL, &rows, layer->err));
    TP_TRY(tp_tensor_bit_fields(layer->arena, rows, (tp_bit_fields){.bits = bits}, &shape,
                                &layer->scaled.codes, layer->err));
    TP_TRY(unpack_across(layer, qzeros, (tp_bit_fields){bits, NULL, !is_v2}, shape.dims[0],
                         &layer->turned.zero_points));
    if (layer->wants_turned && 32 % bits == 0)
        TP_TRY(unpack_down(layer, qweight, bits, &layer->turned.codes));
    return tp_packed_find(layer, ".g_idx", &layer->groups);
}

/* Of all layers: `dynamic` gives some other settings. */
static bool is_symmetric(const tp_json *settings)
{
    const tp_json *dynamic = tp_json_get(settings, "dynamic");
    for (size_t i = 0; i < tp_json_count(dynamic); i++)
        if (!tp_json_bool(tp_json_get(tp_json_at(dynamic, i), "sym"), true))
            return false;
    return tp_json_bool(tp_json_get(settings, "sym"), false);
}

int tp_read_gptq_or_awq(tp_packed_layer *layer, const tp_tensor *qweight)
{
    const tp_tensor *qzeros, *scales;
    TP_TRY(tp_packed_need(layer, ".qweight", 2, &qweight));
    TP_TRY(tp_packed_need(layer, ".scales", 2, &scales));
    uint64_t outputs = scales->shape.dims[1], length = 0;
    bool is_awq = tp_same_name(text_of(layer, "quant_method"), "awq") || qweight->shape.dims[1] != outputs;
    TP_TRY(check_variant(layer, is_awq));
    TP_TRY(tp_packed_need(layer, ".qzeros", 2, &qzeros));
    uint64_t bits = qzeros->shape.dims[1] * 32 / outputs;
    if (qweight->type != TP_TYPE_I32 || qzeros->type != TP_TYPE_I32 ||
        (is_awq ? bits != 4 : bits < 2 || (bits > 4 && bits != 8)))
        return tp_fail(
            layer->err, TP_ERR_UNSUPPORTED,
            "it is already quantized with %s, in a layout that is not read: %s words of %d-bit codes",
            is_awq ? "AWQ" : "GPTQ", tp_type_name(qweight->type), (int)bits);
    TP_TRY(is_awq ? unpack_awq(layer, qweight, qzeros, outputs)
                  : unpack_gptq(layer, qweight, qzeros, (unsigned)bits));
    layer->turned.scales = scales;
    TP_TRY(tp_tensor_permute(layer->arena, layer->turned.zero_points, NULL, &layer->scaled.zero_points,
                             layer->err));
    TP_TRY(tp_tensor_permute(layer->arena, scales, NULL, &layer->scaled.scales, layer->err));
    layer->blocks = tp_packed_block_type((unsigned)bits, !is_symmetric(layer->settings));
    (void)tp_json_u64(tp_json_get(layer->settings, "group_size"), &length);
    return tp_packed_group_rows(layer, length);
}
