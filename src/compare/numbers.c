#include "compare/numbers.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buffer.h"
#include "kernel/kernels.h"

bool tp_type_fits_float(tp_type type)
{
    return tp_type_is_quantized(type) || type == TP_TYPE_F32 || tp_type_block_bytes(type) < sizeof(float);
}

bool tp_type_is_decodable(tp_type type)
{
    return tp_kernels_get()->decode[type] != NULL;
}

/* Both halves are exact doubles, and so is the error of rounding their sum. */
static tp_number join_halves(double upper, uint32_t lower)
{
    double high = upper * 0x1p32 + lower;
    return (tp_number){high, lower - (high - upper * 0x1p32)};
}

static tp_number load_wide(tp_type type, const char *stored, size_t index)
{
    if (type == TP_TYPE_I32 || type == TP_TYPE_U32) {
        uint32_t bits = (uint32_t)tp_load_le(stored + 4 * index, 4);
        return (tp_number){type == TP_TYPE_I32 ? (double)(int32_t)bits : (double)bits, 0};
    }
    uint64_t bits = tp_load_le(stored + 8 * index, 8);
    if (type == TP_TYPE_F64) {
        tp_number number = {0, 0};
        memcpy(&number.high, &bits, sizeof bits);
        return number;
    }
    uint32_t upper = (uint32_t)(bits >> 32);
    return join_halves(type == TP_TYPE_I64 ? (double)(int32_t)upper : (double)upper, (uint32_t)bits);
}

void tp_numbers_decode(tp_type type, const void *stored, tp_number *numbers, size_t count)
{
    if (!tp_type_fits_float(type)) {
        for (size_t i = 0; i < count; i++)
            numbers[i] = load_wide(type, stored, i);
        return;
    }
    float values[TP_TALLY_CHUNK];
    tp_kernels_get()->decode[type](stored, values, count);
    for (size_t i = 0; i < count; i++)
        numbers[i] = (tp_number){values[i], 0};
}

int tp_numbers_read(const tp_tensor *tensor, uint64_t first, size_t count, tp_number *numbers,
                    tp_worker *worker, tp_error *err)
{
    unsigned depth = worker->depth;
    const void *stored;
    int status = tp_tensor_borrow(tensor, first, count, &stored, worker, err);
    if (status == 0)
        tp_numbers_decode(tensor->type, stored, numbers, count);
    worker->depth = depth;
    return tp_tensor_blame(tensor, status, err);
}

tp_label tp_number_text(tp_type type, tp_number number)
{
    if (!tp_type_is_integer(type))
        return type == TP_TYPE_F64 ? tp_double_text(number.high) : tp_float_text((float)number.high);
    /* `high` can be 2^64, so the magnitude is put together from its two halves. */
    bool negative = number.high < 0;
    double size = negative ? -number.high : number.high;
    uint64_t upper = (uint64_t)(size / 0x1p32), lower = (uint64_t)(size - (double)upper * 0x1p32);
    uint64_t magnitude = (upper << 32) + lower + (uint64_t)(int64_t)(negative ? -number.low : number.low);
    tp_label label;
    (void)snprintf(label.text, sizeof label.text, "%s%" PRIu64, negative ? "-" : "", magnitude);
    return label;
}

tp_shape tp_shape_locate(const tp_shape *shape, uint64_t index)
{
    tp_shape place = {.rank = shape->rank};
    for (unsigned axis = shape->rank; axis-- > 0 && index; index /= shape->dims[axis])
        place.dims[axis] = index % shape->dims[axis];
    return place;
}
