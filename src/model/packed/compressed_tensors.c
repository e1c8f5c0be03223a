/* compressed-tensors, but for its FP8, which model/fp8.c reads. The tensors tell each layer's scheme. */
#include "model/packed/layer.h"

#include <math.h>

#include "tensor/cast.h"
#include "tensor/layout.h"

static int check_settings(const tp_packed_layer *layer)
{
    const char *method = tp_json_string(tp_json_get(layer->settings, "quant_method")).data;
    const char *format = tp_json_string(tp_json_get(layer->settings, "format")).data;
    const char *sparse =
        tp_json_string(tp_json_get(tp_json_get(layer->settings, "sparsity_config"), "format")).data;
    if (!tp_same_name(method, "compressed-tensors"))
        return tp_fail(layer->err, TP_ERR_UNSUPPORTED, "it is already quantized with %s, which is not read",
                       *method ? method : "a method that config.json does not name");
    if (tp_json_count(tp_json_get(layer->settings, "transform_config")))
        return tp_fail(layer->err, TP_ERR_UNSUPPORTED,
                       "its weights were rotated (transform_config), which is not undone");
    if (strstr(format, "marlin") || (*sparse && !tp_same_name(sparse, "dense")))
        return tp_fail(layer->err, TP_ERR_UNSUPPORTED,
                       "it is already quantized, in the layout '%s', which is not read",
                       strstr(format, "marlin") ? format : sparse);
    return 0;
}

static int read_fp4(tp_packed_layer *layer, const tp_tensor *packed)
{
    tp_scaled *scaled = &layer->scaled;
    const tp_tensor *global;
    float divisor;
    tp_shape shape = {2, {packed->shape.dims[0], 2 * packed->shape.dims[1]}};
    TP_TRY(tp_tensor_bit_fields(layer->arena, packed, (tp_bit_fields){.bits = 4}, &shape, &scaled->codes,
                                layer->err));
    TP_TRY(tp_packed_decode_fp4(layer));
    if (scaled->scales->type == TP_TYPE_U8) {
        layer->blocks = TP_TYPE_MXFP4;
        layer->exponents = scaled->scales;
        return tp_tensor_reinterpret(layer->arena, scaled->scales, TP_TYPE_F8_E8M0, &scaled->scales,
                                     layer->err);
    }
    TP_TRY(tp_packed_need(layer, ".weight_global_scale", 0, &global));
    TP_TRY(tp_tensor_get_floats(global, 0, 1, &divisor, layer->err));
    if (global->count != 1 || !isnormal(divisor))
        return tp_tensor_fail(global, layer->err, TP_ERR_INPUT, "must be one number, and not 0");
    return tp_tensor_affine(layer->arena, scaled->scales, 0, 1 / divisor, &scaled->scales, layer->err);
}

/* Each row is a bit stream, and each column of the zero points. */
static int read_integers(tp_packed_layer *layer, const tp_tensor *packed)
{
    tp_scaled *scaled = &layer->scaled;
    const tp_tensor *stated, *zeros;
    int64_t sizes[2];
    TP_TRY(tp_packed_need(layer, ".weight_shape", 1, &stated));
    if (stated->type != TP_TYPE_I64 || stated->count != 2)
        return tp_tensor_fail(stated, layer->err, TP_ERR_INPUT, "must be two numbers of type I64");
    TP_TRY(tp_tensor_get_raw(stated, 0, 2, sizes, layer->err));
    tp_shape shape = {2, {(uint64_t)sizes[0], (uint64_t)sizes[1]}};
    tp_bit_fields fields = {.bits =
                                sizes[1] > 0 ? (unsigned)(packed->shape.dims[1] * 32 / shape.dims[1]) : 0};
    TP_TRY(tp_tensor_bit_fields(layer->arena, packed, fields, &shape, &scaled->codes, layer->err));
    TP_TRY(tp_packed_find(layer, ".weight_zero_point", &zeros));
    scaled->zero_point = (float)(1U << (fields.bits - 1));
    layer->blocks = tp_packed_block_type(fields.bits, zeros != NULL);
    if (!zeros)
        return 0;
    if (zeros->type != TP_TYPE_I32)
        return tp_tensor_fail(zeros, layer->err, TP_ERR_UNSUPPORTED, "is not packed, as its weight is");
    TP_TRY(tp_tensor_permute(layer->arena, zeros, NULL, &zeros, layer->err));
    TP_TRY(tp_tensor_bit_fields(layer->arena, zeros, fields,
                                &(tp_shape){2, {zeros->shape.dims[0], shape.dims[0]}}, &zeros, layer->err));
    return tp_tensor_permute(layer->arena, zeros, NULL, &scaled->zero_points, layer->err);
}

int tp_read_compressed_tensors(tp_packed_layer *layer, const tp_tensor *weight)
{
    TP_TRY(check_settings(layer));
    TP_TRY(tp_packed_need(layer, weight->name + strlen(layer->name), 2, &weight));
    TP_TRY(tp_packed_need(layer, ".weight_scale", 0, &layer->scaled.scales));
    TP_TRY(tp_packed_find(layer, ".weight_g_idx", &layer->groups));
    if (weight->type == TP_TYPE_I8) {
        layer->scaled.codes = weight;
        TP_TRY(tp_packed_find(layer, ".weight_zero_point", &layer->scaled.zero_points));
        layer->blocks = tp_packed_block_type(8, layer->scaled.zero_points != NULL);
    } else {
        TP_TRY(weight->type == TP_TYPE_U8 ? read_fp4(layer, weight) : read_integers(layer, weight));
    }
    return tp_packed_group_rows(layer, 0);
}
