#include "quantize/tflite/grid.h"

#include <math.h>

#include "base/checked.h"
#include "format/tflite/tflite.h"
#include "kernel/kernels.h"

enum {
    CHUNK = 16384,
    UINT8_STEPS = 255,
};

/* The largest stored value, as far as a float can hold it. */
static float top_of(tp_type type)
{
    switch (type) {
    case TP_TYPE_I4:
        return 7;
    case TP_TYPE_I8:
        return INT8_MAX;
    case TP_TYPE_U8:
        return UINT8_MAX;
    case TP_TYPE_I16:
        return INT16_MAX;
    case TP_TYPE_I32:
        return 0x1.fffffep30F;
    default:
        return 0x1.fffffep62F;
    }
}

/* Symmetric grids leave the most negative integer unused. */
static float bottom_of(tp_type type, bool is_symmetric)
{
    return type == TP_TYPE_U8 ? 0 : type == TP_TYPE_I8 && !is_symmetric ? INT8_MIN : -top_of(type);
}

double tp_grid_one_floor(tp_type type)
{
    return type == TP_TYPE_I16 ? 1e-8 : 1e-5;
}

tp_affine_grid tp_grid_asymmetric(tp_range range, tp_type type, double floor)
{
    double low = fmin(0, range.min), high = fmax(0, range.max);
    double scale = fmax((high - low) / UINT8_STEPS, floor), zero = round(-low / scale);
    return (tp_affine_grid){(float)scale,
                            (int32_t)zero + (type == TP_TYPE_I8 ? INT8_MIN : 0),
                            {(float)((0 - zero) * scale), (float)((UINT8_STEPS - zero) * scale)}};
}

tp_affine_grid tp_grid_symmetric(tp_range range, tp_type type, double floor)
{
    double top = top_of(type);
    float scale = (float)fmax(fmaxf(-range.min, range.max) / top, floor);
    return (tp_affine_grid){scale, 0, {(float)(-top * scale), (float)(top * scale)}};
}

tp_affine_grid tp_grid_covering(tp_range range, tp_type type, double floor)
{
    return type == TP_TYPE_U8 ? tp_grid_asymmetric(range, type, floor)
                              : tp_grid_symmetric(range, type, floor);
}

tp_affine_grid tp_grid_of_one(tp_range range, tp_type type)
{
    return tp_grid_covering(range, type, tp_grid_one_floor(type));
}

static float inverse_of(float scale)
{
    return scale == 0 ? 0 : (float)(1.0 / scale);
}

/* What truncates to the nearest integer, halves away from zero. A full half would round 0.49999997 up. */
static inline float with_half(float x)
{
    return x + copysignf(0x1.fffffep-2F, x);
}

static inline float snapped(float x, float inverse, float low, float high, float scale)
{
    return (float)(int32_t)with_half(tp_lesser(tp_greater(x * inverse, low), high)) * scale;
}

void tp_grid_snap(tp_affine_grid grid, tp_type type, const float *src, float *dst, size_t count)
{
    float inverse = inverse_of(grid.scale);
    float low = bottom_of(type, false) - (float)grid.zero, high = top_of(type) - (float)grid.zero;
    for (size_t i = 0; i < count; i++)
        dst[i] = snapped(src[i], inverse, low, high, grid.scale);
}

/* Walks a stretch of a tensor in runs that lie within one channel. */
typedef struct run {
    uint64_t stride;
    size_t channels, channel;
    size_t at, end, count;
} run;

static run first_run(const tp_tensor *tensor, unsigned axis, size_t channels, uint64_t first, size_t count)
{
    uint64_t stride = channels > 1 ? tp_shape_stride(&tensor->shape, axis) : TP_MAX_VALUES;
    return (run){stride, channels, first / stride % channels, 0, tp_min(stride - first % stride, count),
                 count};
}

static void next_run(run *r)
{
    r->channel = r->channel + 1 == r->channels ? 0 : r->channel + 1;
    r->at = r->end;
    r->end = tp_min(r->at + r->stride, r->count);
}

static int measure_chunks(const tp_tensor *tensor, unsigned axis, size_t channels, tp_range *ranges,
                          tp_worker *worker, tp_error *err)
{
    float *values = tp_worker_scratch(worker, CHUNK * sizeof *values);
    if (!values)
        return tp_fail_memory(err);
    for (uint64_t first = 0; first < tensor->count; first += CHUNK) {
        size_t count = tp_min(CHUNK, tensor->count - first);
        TP_TRY(tp_tensor_read_floats(tensor, first, count, values, worker, err));
        if (!isfinite(tp_kernels_get()->max_magnitude(values, count)))
            return tp_fail_input(err, "tensor '%s' holds NaN or infinity, which no integer can stand for",
                                 tensor->name);
        for (run r = first_run(tensor, axis, channels, first, count); r.at < count; next_run(&r))
            ranges[r.channel] = tp_range_join(ranges[r.channel], tp_range_of(values + r.at, r.end - r.at));
    }
    return 0;
}

int tp_measure_ranges(const tp_tensor *values, unsigned axis, size_t count, tp_range *ranges, tp_error *err)
{
    TP_TRY(tp_tensor_check_decodable(values, err));
    for (size_t i = 0; i < count; i++)
        ranges[i] = (tp_range){0, 0};
    tp_worker worker = {0};
    int status = measure_chunks(values, axis, count, ranges, &worker, err);
    tp_worker_free(&worker);
    return status;
}

typedef struct encoder {
    const tp_tensor *values;
    tp_affine_grids grids;
    tp_type type;
    tp_encoding encoding;
} encoder;

/* In place. Floats hold the integers exactly, since those come from floats. */
static void encode_run(const encoder *e, const tp_affine_grid *grid, float *values, size_t count)
{
    float inverse = inverse_of(grid->scale), origin = e->type == TP_TYPE_U8 ? grid->nudged.min : 0;
    float low = bottom_of(e->type, e->encoding != TP_ENCODE_BORROWED), high = top_of(e->type);
    if (e->encoding == TP_ENCODE_BORROWED)
        for (size_t i = 0; i < count; i++)
            values[i] = (float)fmin(fmax(round((double)values[i] * inverse) + grid->zero, low), high);
    else
        for (size_t i = 0; i < count; i++)
            values[i] =
                (float)(int64_t)with_half(tp_lesser(tp_greater((values[i] - origin) * inverse, low), high));
    for (size_t i = 0; e->encoding == TP_ENCODE_DECODED && i < count; i++)
        values[i] = values[i] * grid->scale + origin;
}

/* Stores `count` values from value `at` of `dst` on. For I4, `at` is even. */
static void store(tp_type type, const float *values, size_t count, void *dst, size_t at)
{
    uint8_t *bytes = dst;
    size_t width = tp_type_block_bytes(type);
    if (type == TP_TYPE_F32)
        memcpy(bytes + at * width, values, count * width);
    else if (type == TP_TYPE_I4)
        for (size_t i = 0; i < count; i += 2)
            bytes[(at + i) / 2] =
                (uint8_t)(((int)values[i] & 15) | (i + 1 < count ? (int)values[i + 1] & 15 : 0) << 4);
    else if (width == 1)
        for (size_t i = 0; i < count; i++)
            bytes[at + i] = (uint8_t)(int)values[i];
    else
        for (size_t i = 0; i < count; i++)
            memcpy(bytes + (at + i) * width, &(int64_t){(int64_t)values[i]}, width);
}

static int read_encoded(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                        tp_error *err)
{
    const encoder *e = tensor->state;
    tp_type stored = e->encoding == TP_ENCODE_DECODED ? TP_TYPE_F32 : e->type;
    if (stored == TP_TYPE_I4) {
        first *= 2;
        count = tp_min(2 * count, e->values->count - first);
    }
    float *values = tp_worker_scratch(worker, CHUNK * sizeof *values);
    if (!values)
        return tp_fail_memory(err);
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t size = tp_min(CHUNK, count - done);
        TP_TRY(tp_tensor_read_floats(e->values, first + done, size, values, worker, err));
        for (run r = first_run(e->values, e->grids.axis, e->grids.count, first + done, size); r.at < size;
             next_run(&r))
            encode_run(e, &e->grids.items[r.channel], values + r.at, r.end - r.at);
        store(stored, values, size, dst, done);
    }
    return 0;
}

int tp_tensor_on_grids(tp_arena *arena, const tp_tensor *values, tp_affine_grids grids, tp_type type,
                       tp_encoding encoding, const tp_tensor **tensor, tp_error *err)
{
    encoder *e = TP_NEW(arena, encoder);
    if (!e)
        return tp_fail_memory(err);
    *e = (encoder){values, grids, type, encoding};
    tp_producer producer = {read_encoded, .state = e};
    if (encoding == TP_ENCODE_DECODED)
        return tp_tensor_produce(arena, values, TP_TYPE_F32, &values->shape, producer, tensor, err);
    if (type == TP_TYPE_I4)
        return tp_tensor_produce(arena, values, TP_TYPE_U8, &(tp_shape){1, {tp_divide_up(values->count, 2)}},
                                 producer, tensor, err);
    return tp_tensor_produce(arena, values, type, &values->shape, producer, tensor, err);
}
