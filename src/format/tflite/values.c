/* From stored integers to the values that they stand for. */
#include "format/tflite/schema.h"

#include "base/checked.h"

uint64_t tp_circle_axis_stride(const tp_shape *shape, unsigned axis)
{
    uint64_t stride = 1;
    for (unsigned i = axis + 1; i < shape->rank; i++)
        stride *= shape->dims[i];
    return stride;
}

bool tp_circle_is_quantized(const tp_circle_tensor *tensor)
{
    const tp_fb_table *table = tp_fb_get(tensor->table, TENSOR_QUANTIZATION, TP_FB_TABLE).table;
    return tp_type_is_quantized(tensor->type) || tp_fb_unsigned(table, QUANT_DETAILS_TYPE) ||
           (tensor->quantization.scale.count && tp_type_is_integer(tensor->type));
}

static int read_unpacked(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                         tp_error *err)
{
    const tp_tensor *packed = tensor->state;
    uint64_t per_byte = tp_type_block_length(packed->type), bytes = tp_divide_up(first % 2 + count, 2);
    const void *data;
    TP_TRY(tp_tensor_borrow(packed, first / 2 * per_byte, bytes * per_byte, &data, worker, err));
    int sign = tensor->type == TP_TYPE_I8 ? 8 : 0;
    for (size_t i = 0, at = first % 2; i < count; i++, at++) {
        int nibble = ((const uint8_t *)data)[at / 2] >> (at % 2 * 4) & 15;
        ((int8_t *)dst)[i] = (int8_t)((nibble ^ sign) - sign);
    }
    return 0;
}

int tp_circle_unpack(tp_arena *arena, const tp_circle_tensor *tensor, const tp_tensor *packed,
                     const tp_tensor **unpacked, tp_error *err)
{
    tp_tensor *made;
    tp_type type = tensor->type == TP_TYPE_I4 ? TP_TYPE_I8 : TP_TYPE_U8;
    TP_TRY(tp_tensor_derive(arena, packed, type, &tensor->shape, &made, err));
    made->name = tensor->name;
    made->read = read_unpacked;
    made->state = packed;
    *unpacked = made;
    return 0;
}

typedef struct decoding {
    tp_circle_quantization parameters;
    uint64_t stride;
} decoding;

static int read_dequantized(const tp_tensor *tensor, uint64_t first, size_t count, void *dst,
                            tp_worker *worker, tp_error *err)
{
    const decoding *d = tensor->state;
    const tp_circle_quantization *q = &d->parameters;
    float *values = dst;
    TP_TRY(tp_tensor_read_floats(tensor->input, first, count, values, worker, err));
    for (size_t at = 0; at < count;) {
        size_t channel = (first + at) / d->stride % q->scale.count;
        size_t end = tp_min(count, at + d->stride - (first + at) % d->stride);
        float zero = q->zero_point_count ? (float)q->zero_points[channel % q->zero_point_count] : 0;
        for (; at < end; at++)
            values[at] = (values[at] - zero) * q->scale.items[channel];
    }
    return 0;
}

int tp_circle_dequantize(tp_arena *arena, const tp_circle_tensor *tensor, const tp_tensor **values,
                         tp_error *err)
{
    const tp_circle_quantization *q = &tensor->quantization;
    *values = tensor->data;
    if (!tp_circle_is_quantized(tensor) || tp_type_is_quantized(tensor->type))
        return 0;
    decoding *d = TP_NEW(arena, decoding);
    if (!d)
        return tp_fail_memory(err);
    /* TensorFlow gives the bias of a depthwise convolution the axis of its weights. */
    unsigned axis = tensor->shape.rank == 1 ? 0 : (unsigned)q->axis;
    *d = (decoding){*q, q->scale.count > 1 ? tp_circle_axis_stride(&tensor->shape, axis) : TP_MAX_VALUES};

    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, tensor->data, TP_TYPE_F32, &tensor->shape, &made, err));
    if (q->scale.count == 0)
        made->problem = "its kind of quantization cannot be decoded";
    else if (q->scale.count > 1 && (axis >= tensor->shape.rank || tensor->shape.dims[axis] != q->scale.count))
        made->problem = "its scales do not match its quantized dimension";
    made->read = read_dequantized;
    made->input = tensor->data;
    made->state = d;
    *values = made;
    return 0;
}
