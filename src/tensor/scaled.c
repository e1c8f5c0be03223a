#include "tensor/scaled.h"

#include "base/checked.h"

typedef struct grouped_axis {
    uint64_t length, group;
    uint64_t stride;       /* between its values */
    uint64_t scale_stride; /* between its groups */
} grouped_axis;

/* Neighbouring axes are merged where they can be, so that runs of one scale are long. */
typedef struct scaled_decoder {
    tp_scaled parts;
    unsigned rank;
    grouped_axis axes[TP_MAX_RANK + 1]; /* the innermost first */
} scaled_decoder;

tp_shape tp_group_of_channel(const tp_shape *codes, unsigned axis)
{
    tp_shape group = *codes;
    group.dims[axis] = 1;
    return group;
}

/* Returns the number of groups. */
static uint64_t merge_axes(scaled_decoder *d)
{
    const tp_shape *shape = &d->parts.codes->shape;
    grouped_axis *axis = d->axes;
    *axis = (grouped_axis){1, 1, 1, 1};
    for (unsigned i = shape->rank; i-- > 0;) {
        uint64_t length = shape->dims[i], group = tp_min(d->parts.group.dims[i], length);
        if (axis->group == axis->length) {
            axis->group *= group;
            axis->length *= length;
        } else if (group == 1 && axis->length % axis->group == 0) {
            axis->length *= length;
        } else {
            axis[1] = (grouped_axis){length, group, axis->stride * axis->length,
                                     axis->scale_stride * tp_divide_up(axis->length, axis->group)};
            axis++;
        }
    }
    d->rank = (unsigned)(axis - d->axes) + 1;
    return axis->scale_stride * tp_divide_up(axis->length, axis->group);
}

/* The index of a value's scale, as far as the axes from `innermost` outward decide it. */
static uint64_t scale_index(const scaled_decoder *d, uint64_t value, unsigned innermost)
{
    uint64_t index = 0;
    for (const grouped_axis *axis = d->axes + innermost; axis < d->axes + d->rank; axis++)
        index += value / axis->stride % axis->length / axis->group * axis->scale_stride;
    return index;
}

static void scale_run(float *values, size_t count, float zero_point, float scale)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (values[i] - zero_point) * scale;
}

static int read_scaled(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const scaled_decoder *d = tensor->state;
    const tp_scaled *parts = &d->parts;
    /* Inside the outermost axis along which the range moves, it may need any scale. */
    uint64_t last = first + count - 1;
    unsigned moving = d->rank - 1;
    while (moving > 0 && first / d->axes[moving].stride == last / d->axes[moving].stride)
        moving--;
    uint64_t begin = scale_index(d, first, moving);
    size_t needed = scale_index(d, last, moving) + d->axes[moving].scale_stride - begin;

    float *values = dst, *scales = tp_worker_scratch(worker, 2 * needed * sizeof(float));
    if (!scales)
        return tp_fail_memory(err);
    float *zero_points = scales + needed;
    TP_TRY(tp_tensor_read_floats(parts->scales, begin, needed, scales, worker, err));
    const tp_tensor *shifts = parts->biases ? parts->biases : parts->zero_points;
    if (shifts)
        TP_TRY(tp_tensor_read_floats(shifts, begin, needed, zero_points, worker, err));
    TP_TRY(tp_tensor_read_floats(parts->codes, first, count, values, worker, err));

    const grouped_axis *row = d->axes;
    for (size_t done = 0; done < count;) {
        uint64_t column = (first + done) % row->length, at = scale_index(d, first + done, 0) - begin;
        size_t row_end = tp_min(count, done + (row->length - column));
        for (size_t run = row->group - column % row->group; done < row_end; run = row->group, at++) {
            run = tp_min(run, row_end - done);
            scale_run(values + done, run, parts->zero_points ? zero_points[at] : parts->zero_point,
                      scales[at]);
            for (size_t i = 0; parts->biases && i < run; i++)
                values[done + i] += zero_points[at];
            done += run;
        }
    }
    return 0;
}

int tp_tensor_scaled(tp_arena *arena, const tp_scaled *scaled, const tp_tensor **tensor, tp_error *err)
{
    const tp_tensor *codes = scaled->codes;
    scaled_decoder *d = TP_NEW(arena, scaled_decoder);
    tp_tensor *made;
    TP_TRY(d ? tp_tensor_derive(arena, codes, TP_TYPE_F32, &codes->shape, &made, err) : tp_fail_memory(err));
    d->parts = *scaled;
    if (codes->count && merge_axes(d) != scaled->scales->count)
        return tp_tensor_fail(codes, err, TP_ERR_INPUT, "scales of shape %s do not fit groups of %s in %s",
                              tp_shape_text(&scaled->scales->shape).text, tp_shape_text(&scaled->group).text,
                              tp_shape_text(&codes->shape).text);
    made->read = read_scaled;
    made->state = d;
    *tensor = made;
    return 0;
}

int tp_tensor_scaled_along(tp_arena *arena, const tp_tensor *input, unsigned axis, const float *factors,
                           const tp_tensor **tensor, tp_error *err)
{
    tp_scaled scaled = {.codes = input, .group = tp_group_of_channel(&input->shape, axis)};
    TP_TRY(tp_tensor_of_memory(arena, input->name, TP_TYPE_F32, &(tp_shape){1, {input->shape.dims[axis]}},
                               factors, &scaled.scales, err));
    return tp_tensor_scaled(arena, &scaled, tensor, err);
}

static int read_nibbles(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                        tp_error *err)
{
    const tp_tensor *packed = tensor->state;
    uint64_t per_block = 2 * (uint64_t)tp_type_block_bytes(packed->type), skipped = first % per_block;
    uint64_t length = tp_type_block_length(packed->type);
    const void *data;
    TP_TRY(tp_tensor_borrow(packed, first / per_block * length,
                            tp_divide_up(skipped + count, per_block) * length, &data, worker, err));
    int sign = tensor->type == TP_TYPE_I8 ? 8 : 0;
    for (size_t i = 0, at = skipped; i < count; i++, at++) {
        int nibble = ((const uint8_t *)data)[at / 2] >> (at % 2 * 4) & 15;
        ((int8_t *)dst)[i] = (int8_t)((nibble ^ sign) - sign);
    }
    return 0;
}

int tp_tensor_unpack_nibbles(tp_arena *arena, const tp_tensor *packed, const char *name, tp_type type,
                             const tp_shape *shape, const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, packed, type, shape, &made, err));
    made->name = name;
    made->read = read_nibbles;
    made->state = packed;
    *tensor = made;
    return 0;
}
