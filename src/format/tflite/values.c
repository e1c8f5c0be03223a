/* From stored integers to the values that they stand for. */
#include "format/tflite/schema.h"

#include "tensor/scaled.h"

bool tp_circle_is_quantized(const tp_circle_tensor *tensor)
{
    const tp_fb_table *table = tp_fb_get(tensor->table, TENSOR_QUANTIZATION, TP_FB_TABLE).table;
    return tp_type_is_quantized(tensor->type) || tp_fb_unsigned(table, QUANT_DETAILS_TYPE) ||
           (tensor->quantization.scale.count && tp_type_is_integer(tensor->type));
}

bool tp_circle_is_variable(const tp_circle_tensor *tensor)
{
    return tp_fb_unsigned(tensor->table, TENSOR_IS_VARIABLE);
}

int tp_circle_unpack(tp_arena *arena, const tp_circle_tensor *tensor, const tp_tensor *packed,
                     const tp_tensor **unpacked, tp_error *err)
{
    tp_type type = tensor->type == TP_TYPE_I4 ? TP_TYPE_I8 : TP_TYPE_U8;
    return tp_tensor_unpack_nibbles(arena, packed, tensor->name, type, &tensor->shape, unpacked, err);
}

static int refuse_reading(tp_arena *arena, const tp_circle_tensor *tensor, const char *problem,
                          const tp_tensor **values, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, tensor->data, TP_TYPE_F32, &tensor->shape, &made, err));
    made->problem = problem;
    *values = made;
    return 0;
}

int tp_circle_dequantize(tp_arena *arena, const tp_circle_tensor *tensor, const tp_tensor **values,
                         tp_error *err)
{
    const tp_circle_quantization *q = &tensor->quantization;
    *values = tensor->data;
    if (tensor->type == TP_TYPE_I4 && tensor->has_new_data)
        TP_TRY(tp_circle_unpack(arena, tensor, tensor->data, values, err));
    if (!tp_circle_is_quantized(tensor) || tp_type_is_quantized(tensor->type))
        return 0;
    /* TensorFlow gives the bias of a depthwise convolution the axis of its weights. */
    unsigned axis = tensor->shape.rank == 1 ? 0 : (unsigned)q->axis;
    size_t count = q->scale.count;
    if (count == 0)
        return refuse_reading(arena, tensor, "its kind of quantization cannot be decoded", values, err);
    if (count > 1 && (axis >= tensor->shape.rank || tensor->shape.dims[axis] != count))
        return refuse_reading(arena, tensor, "its scales do not match its quantized dimension", values, err);

    float *zero_points = TP_NEW_ARRAY(arena, float, count);
    if (!zero_points)
        return tp_fail_memory(err);
    for (size_t i = 0; q->zero_point_count && i < count; i++)
        zero_points[i] = (float)q->zero_points[i % q->zero_point_count];
    tp_scaled scaled = {.codes = *values,
                        .group = count > 1 ? tp_group_of_channel(&tensor->shape, axis) : tensor->shape};
    tp_shape list = {1, {count}};
    TP_TRY(tp_tensor_of_memory(arena, tensor->name, TP_TYPE_F32, &list, q->scale.items, &scaled.scales, err));
    TP_TRY(
        tp_tensor_of_memory(arena, tensor->name, TP_TYPE_F32, &list, zero_points, &scaled.zero_points, err));
    return tp_tensor_scaled(arena, &scaled, values, err);
}
