#include "tensor/layout.h"

#include <inttypes.h>

#include "base/checked.h"
#include "tensor/cast.h"
#include "tensor/gather.h"

/* A transposed tile of this many values keeps the reads long while the tile stays a few megabytes. */
enum {
    TRANSPOSED_TILE_VALUES = 4 << 20,
    TRANSPOSED_RUN_BYTES = 2048
};

typedef struct view {
    const tp_tensor *input;
    tp_box box; /* outermost first, in blocks, with neighbours merged where the input allows */
} view;

/* Cuts the range into boxes: from the current position, as much as one axis can cover in whole steps. */
static int read_view(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                     tp_error *err)
{
    const view *v = tensor->state;
    const tp_axis *axes = v->box.axes;
    unsigned block = tp_type_block_length(tensor->type);
    char *out = dst;
    for (uint64_t at = first / block, end = at + count / block; at < end;) {
        unsigned axis = 0;
        while (at % axes[axis].output_stride || end - at < axes[axis].output_stride)
            axis++;
        tp_box part = {.rank = v->box.rank - axis, .offset = v->box.offset};
        memcpy(part.axes, axes + axis, part.rank * sizeof *axes);
        for (unsigned i = 0; i <= axis; i++)
            part.offset += at / axes[i].output_stride % axes[i].length * axes[i].input_stride;

        uint64_t step = axes[axis].output_stride;
        part.axes[0].length = tp_min(axes[axis].length - at / step % axes[axis].length, (end - at) / step);
        TP_TRY(tp_gather(v->input, &part, out, worker, err));
        at += part.axes[0].length * step;
        out += part.axes[0].length * step * tp_type_block_bytes(tensor->type);
    }
    return 0;
}

static bool stays_inside(const tp_tensor *input, uint64_t offset, const tp_shape *shape,
                         const uint64_t *strides)
{
    uint64_t last = offset;
    for (unsigned i = 0; i < shape->rank; i++) {
        uint64_t reach;
        if (!tp_multiply(shape->dims[i] - 1, strides[i], &reach) || !tp_add(last, reach, &last))
            return false;
    }
    return last < input->count;
}

static tp_box merge_axes(uint64_t offset, const tp_shape *shape, const uint64_t *strides)
{
    tp_box box = {.offset = offset};
    for (unsigned i = 0; i < shape->rank; i++) {
        tp_axis axis = {shape->dims[i], strides[i], 0};
        if (axis.length == 1)
            continue;
        if (box.rank && box.axes[box.rank - 1].input_stride == axis.length * axis.input_stride)
            axis.length *= box.axes[--box.rank].length;
        box.axes[box.rank++] = axis;
    }
    if (box.rank == 0)
        box.axes[box.rank++] = (tp_axis){1, 1, 0};
    return box;
}

/* Rescales a box from values to blocks. False if it would cut a block. */
static bool count_in_blocks(tp_box *box, unsigned block)
{
    tp_axis *last = &box->axes[box->rank - 1];
    if (box->offset % block || (block > 1 && last->input_stride != 1) || last->length % block)
        return false;
    box->offset /= block;
    last->length /= block;
    for (tp_axis *axis = box->axes; axis < last; axis++) {
        if (axis->input_stride % block)
            return false;
        axis->input_stride /= block;
    }
    return true;
}

/* Where the input's contiguous axis is not the innermost, a tile must span many steps of it. */
static size_t transposed_grain(const tp_box *box, tp_type type)
{
    for (unsigned i = 0; i + 1 < box->rank; i++) {
        const tp_axis *axis = &box->axes[i];
        if (axis->input_stride != 1 || tp_type_block_length(type) != 1)
            continue;
        uint64_t steps = tp_min(TRANSPOSED_RUN_BYTES / tp_type_block_bytes(type), axis->length);
        while (steps > 1 && steps * axis->output_stride > TRANSPOSED_TILE_VALUES)
            steps /= 2;
        return tp_min(steps * axis->output_stride, TRANSPOSED_TILE_VALUES);
    }
    return 0;
}

static int view_of_decoded(tp_arena *arena, const tp_tensor *input, uint64_t offset, const tp_shape *shape,
                           const uint64_t *strides, const tp_tensor **tensor, tp_error *err)
{
    TP_TRY(tp_tensor_cast(arena, input, TP_TYPE_F32, NULL, &input, err));
    return tp_tensor_view(arena, input, offset, shape, strides, tensor, err);
}

int tp_tensor_view(tp_arena *arena, const tp_tensor *input, uint64_t offset, const tp_shape *shape,
                   const uint64_t *strides, const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(arena, input, TP_TYPE_U8, shape, &made, err)); /* checks the shape alone */
    made->type = input->type;
    made->bytes = tp_type_bytes(made->type, made->count);
    *tensor = made;
    if (made->count == 0 || made->problem)
        return 0;
    if (!stays_inside(input, offset, shape, strides))
        return tp_tensor_fail(input, err, TP_ERR_INPUT,
                              "a view of shape %s at offset %" PRIu64
                              " reaches outside its storage of %" PRIu64 " values",
                              tp_shape_text(shape).text, offset, input->count);

    tp_box box = merge_axes(offset, shape, strides);
    if (box.rank == 1 && box.axes[0].input_stride == 1 && made->count == input->count)
        return tp_tensor_reshape(arena, input, shape, tensor, err);
    if (!count_in_blocks(&box, tp_type_block_length(input->type)))
        return view_of_decoded(arena, input, offset, shape, strides, tensor, err);
    uint64_t stride = 1;
    for (unsigned i = box.rank; i-- > 0; stride *= box.axes[i].length)
        box.axes[i].output_stride = stride;

    view *state = TP_NEW(arena, view);
    if (!state)
        return tp_fail_memory(err);
    *state = (view){input, box};
    made->read = read_view;
    made->state = state;
    made->grain = tp_max(made->grain, transposed_grain(&box, input->type));
    return 0;
}

int tp_tensor_permute(tp_arena *arena, const tp_tensor *input, const unsigned *order,
                      const tp_tensor **tensor, tp_error *err)
{
    uint64_t input_strides[TP_MAX_RANK] = {0}, strides[TP_MAX_RANK] = {0};
    tp_shape shape = {.rank = input->shape.rank};
    tp_shape_strides(&input->shape, input_strides);
    for (unsigned i = 0; i < shape.rank; i++) {
        unsigned axis = order ? order[i] : shape.rank - 1 - i;
        shape.dims[i] = input->shape.dims[axis];
        strides[i] = input_strides[axis];
    }
    return tp_tensor_view(arena, input, 0, &shape, strides, tensor, err);
}

int tp_tensor_slice(tp_arena *arena, const tp_tensor *input, uint64_t first, uint64_t count,
                    const tp_tensor **tensor, tp_error *err)
{
    const uint64_t strides[TP_MAX_RANK] = {1};
    return tp_tensor_view(arena, input, first, &(tp_shape){1, {count}}, strides, tensor, err);
}
