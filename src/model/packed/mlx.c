/* MLX: each row of a U32 weight is a bit stream. With `biases` a value is code * scale + bias; without, the
 * codes are small floats and the scales bytes. */
#include "model/packed/layer.h"

static uint64_t setting(const tp_packed_layer *layer, const char *key)
{
    uint64_t value = 0;
    if (!tp_json_u64(tp_json_get(tp_json_get(layer->settings, layer->name), key), &value))
        (void)tp_json_u64(tp_json_get(layer->settings, key), &value);
    return value;
}

static int read_floats(tp_packed_layer *layer, uint64_t bits, uint64_t group)
{
    enum {
        NVFP4_GROUP = 16
    };
    tp_scaled *scaled = &layer->scaled;
    const tp_tensor *global;
    TP_TRY(tp_packed_find(layer, ".global_scale", &global));
    if ((bits != 4 && bits != 8) || global)
        return tp_fail(layer->err, TP_ERR_UNSUPPORTED,
                       "it is already quantized by MLX, in a mode that is not read");
    if (bits == 4 && group != NVFP4_GROUP) {
        layer->blocks = TP_TYPE_MXFP4;
        layer->exponents = scaled->scales;
    }
    TP_TRY(bits == 4 ? tp_packed_decode_fp4(layer)
                     : tp_tensor_reinterpret(layer->arena, scaled->codes, TP_TYPE_F8_E4M3, &scaled->codes,
                                             layer->err));
    tp_type type = group == NVFP4_GROUP ? TP_TYPE_F8_E4M3 : TP_TYPE_F8_E8M0;
    return tp_tensor_reinterpret(layer->arena, scaled->scales, type, &scaled->scales, layer->err);
}

int tp_read_mlx(tp_packed_layer *layer, const tp_tensor *weight)
{
    tp_scaled *scaled = &layer->scaled;
    uint64_t group = setting(layer, "group_size");
    TP_TRY(tp_packed_need(layer, ".weight", 0, &weight));
    TP_TRY(tp_packed_need(layer, ".scales", weight->shape.rank, &scaled->scales));
    if (!group || group > UINT16_MAX || weight->shape.rank < 2)
        return tp_fail_input(
            layer->err,
            "it is already quantized by MLX, but config.json gives no group_size under \"quantization\"");
    tp_shape shape = weight->shape;
    uint64_t columns = shape.dims[shape.rank - 1] = tp_tensor_row_length(scaled->scales) * group;
    uint64_t bits = tp_tensor_row_length(weight) * 32 / columns;
    TP_TRY(tp_tensor_bit_fields(layer->arena, weight, (tp_bit_fields){.bits = (unsigned)bits}, &shape,
                                &scaled->codes, layer->err));
    if (scaled->scales->type == TP_TYPE_U8) {
        TP_TRY(read_floats(layer, bits, group));
    } else {
        TP_TRY(tp_packed_need(layer, ".biases", weight->shape.rank, &scaled->biases));
        if (bits <= 5)
            layer->blocks = bits == 5 ? TP_TYPE_Q5_1 : TP_TYPE_Q4_1;
    }
    return tp_packed_group_rows(layer, group);
}
