#include "quantize/tflite/grid.h"

#include <math.h>

#include "base/checked.h"
#include "format/tflite/tflite.h"
#include "kernel/kernels.h"

#define MEAN_WEIGHT 0.3F /* the squared mean of a typical input, over its variance */

enum {
    CHUNK = 16384,
    UINT8_STEPS = 255,
    LANES = 16,
    RIVALS = 16,
    LONGEST_REFINED = 1024, /* in longer channels luck evens out */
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

int tp_grids_fit(tp_arena *arena, const tp_tensor *values, tp_type type, double floor, tp_affine_grids *grids,
                 tp_error *err)
{
    TP_TRY(tp_tensor_check_decodable(values, err));
    tp_range *ranges = TP_NEW_ARRAY(arena, tp_range, grids->count);
    grids->items = TP_NEW_ARRAY(arena, tp_affine_grid, grids->count);
    if (!ranges || !grids->items)
        return tp_fail_memory(err);
    TP_TRY(tp_measure_ranges(values, grids->axis, grids->count, ranges, err));
    for (size_t i = 0; i < grids->count; i++)
        grids->items[i] = tp_grid_covering(ranges[i], type, floor);
    return 0;
}

/* How many of a rival's steps make one of the covering grid's. */
static float rival_ratio(int rival)
{
    return 1 - 0.003F * (float)rival;
}

/* Of one channel, in steps of each rival. */
typedef struct rival_errors {
    float sums[RIVALS], squares[RIVALS];
} rival_errors;

/* Errors that lean one way add up in an input that has a mean, as one that comes from a ReLU has. */
static float cost_of(const rival_errors *errors, int rival)
{
    float ratio = rival_ratio(rival), sum = errors->sums[rival];
    return (errors->squares[rival] + MEAN_WEIGHT * sum * sum) / (ratio * ratio);
}

static void add_rival_errors(const float *values, size_t count, float scale, rival_errors *errors)
{
    float inverses[RIVALS];
    rival_errors so_far = *errors;
    for (int k = 0; k < RIVALS; k++)
        inverses[k] = rival_ratio(k) / scale;
    for (size_t i = 0; i < count; i++)
        for (int k = 0; k < RIVALS; k++) {
            float x = values[i] * inverses[k], error = x - (float)(int32_t)tp_with_half(x);
            so_far.sums[k] += error;
            so_far.squares[k] += error * error;
        }
    *errors = so_far;
}

static int try_rivals(const tp_tensor *tensor, tp_affine_grids grids, rival_errors *errors, tp_worker *worker,
                      tp_error *err)
{
    float *values = tp_worker_scratch(worker, CHUNK * sizeof *values);
    if (!values)
        return tp_fail_memory(err);
    for (uint64_t first = 0; first < tensor->count; first += CHUNK) {
        size_t count = tp_min(CHUNK, tensor->count - first);
        TP_TRY(tp_tensor_read_floats(tensor, first, count, values, worker, err));
        for (run r = first_run(tensor, grids.axis, grids.count, first, count); r.at < count; next_run(&r))
            add_rival_errors(values + r.at, r.end - r.at, grids.items[r.channel].scale, &errors[r.channel]);
    }
    return 0;
}

int tp_grids_refine(const tp_tensor *values, tp_affine_grids grids, tp_error *err)
{
    if (values->count > grids.count * LONGEST_REFINED)
        return 0;
    rival_errors *errors = tp_calloc(grids.count, sizeof *errors);
    tp_worker worker = {0};
    int status = errors ? try_rivals(values, grids, errors, &worker, err) : tp_fail_memory(err);
    tp_worker_free(&worker);
    for (size_t i = 0; status == 0 && i < grids.count; i++) {
        int best = 0;
        for (int k = 1; k < RIVALS; k++)
            if (cost_of(&errors[i], k) < cost_of(&errors[i], best))
                best = k;
        grids.items[i].scale /= rival_ratio(best);
    }
    tp_free(errors);
    return status;
}

typedef struct encoder {
    const tp_tensor *values;
    tp_affine_grids grids;
    tp_type type;
    tp_encoding encoding;
} encoder;

/* The usual case, in loops of a fixed length, which become vector instructions. Returns how many it did. */
static size_t encode_int8_lanes(float *values, size_t count, float inverse, float high)
{
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            values[at + lane] =
                (float)(int32_t)tp_with_half(tp_lesser(tp_greater(values[at + lane] * inverse, -high), high));
    return at;
}

/* In place. Floats hold the integers exactly, since those come from floats. */
static void encode_run(const encoder *e, const tp_affine_grid *grid, float *values, size_t count)
{
    float inverse = inverse_of(grid->scale), origin = e->type == TP_TYPE_U8 ? grid->nudged.min : 0;
    float low = bottom_of(e->type, e->encoding != TP_ENCODE_BORROWED), high = top_of(e->type);
    if (e->encoding == TP_ENCODE_BORROWED)
        for (size_t i = 0; i < count; i++)
            values[i] = (float)fmin(fmax(round((double)values[i] * inverse) + grid->zero, low), high);
    else
        for (size_t i = e->type == TP_TYPE_I8 ? encode_int8_lanes(values, count, inverse, high) : 0;
             i < count; i++)
            values[i] = (float)(int64_t)tp_with_half(
                tp_lesser(tp_greater((values[i] - origin) * inverse, low), high));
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
