/* The result repeats one period: a segment of the first part, one of the second, and so on. Whatever range
 * is asked for, the values that it needs from one part are contiguous there, so each part is read once. */
#include "tensor/layout.h"

#include "base/checked.h"
#include "tensor/cast.h"

typedef struct concat {
    size_t count;
    const tp_tensor **parts;
    uint64_t *starts; /* of each part's segment within the period; one more gives the period */
} concat;

/* How many of a part's values come before `position` of the result. */
static uint64_t values_before(const concat *c, size_t part, uint64_t position)
{
    uint64_t period = c->starts[c->count], start = c->starts[part], length = c->starts[part + 1] - start;
    return position / period * length + tp_min(tp_max(position % period, start) - start, length);
}

static int read_part(const concat *c, size_t part, uint64_t first, size_t count, char *dst, tp_worker *worker,
                     tp_error *err)
{
    const tp_tensor *input = c->parts[part];
    uint64_t period = c->starts[c->count], start = c->starts[part], length = c->starts[part + 1] - start;
    uint64_t begin = values_before(c, part, first), end = values_before(c, part, first + count);
    if (begin == end)
        return 0;
    bool one_segment = begin / length == (end - 1) / length;
    const void *data = NULL;
    if (!one_segment)
        TP_TRY(tp_tensor_borrow(input, begin, end - begin, &data, worker, err));
    for (uint64_t at = begin, taken; at < end; at += taken) {
        taken = tp_min(length - at % length, end - at);
        char *out = dst + tp_type_bytes(input->type, at / length * period + start + at % length - first);
        if (one_segment)
            return tp_tensor_read(input, at, taken, out, worker, err);
        memcpy(out, (const char *)data + tp_type_bytes(input->type, at - begin),
               tp_type_bytes(input->type, taken));
    }
    return 0;
}

static int read_concat(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const concat *c = tensor->state;
    uint64_t period = c->starts[c->count], last = first + count - 1;
    bool wraps = first / period != last / period;
    size_t end = wraps ? c->count : tp_find_segment(c->starts, c->count, last % period) + 1;
    unsigned depth = worker->depth;
    for (size_t part = wraps ? 0 : tp_find_segment(c->starts, c->count, first % period); part < end; part++) {
        TP_TRY(read_part(c, part, first, count, dst, worker, err));
        worker->depth = depth;
    }
    return 0;
}

static bool holds_reals(tp_type type)
{
    return tp_type_is_float(type) || tp_type_is_quantized(type);
}

/* The shape and the type that hold all parts. */
static int plan(const tp_tensor *const *parts, size_t count, unsigned axis, tp_shape *shape, tp_type *type,
                tp_error *err)
{
    *shape = parts[0]->shape;
    *type = parts[0]->type;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const tp_tensor *part = parts[i];
        shape->dims[axis] = part->shape.dims[axis];
        bool types_join = part->type == parts[0]->type || (holds_reals(part->type) && holds_reals(*type));
        if (!tp_shape_equal(shape, &part->shape) || !types_join || !tp_add(total, shape->dims[axis], &total))
            return tp_tensor_fail(part, err, TP_ERR_INPUT, "%s %s cannot be joined to '%s', which is %s %s",
                                  tp_type_name(part->type), tp_shape_text(&part->shape).text, parts[0]->name,
                                  tp_type_name(parts[0]->type), tp_shape_text(&parts[0]->shape).text);
        if (part->type != *type ||
            tp_shape_product(&part->shape, axis, part->shape.rank) % tp_type_block_length(*type))
            *type = part->type == TP_TYPE_F64 || *type == TP_TYPE_F64 ? TP_TYPE_F64 : TP_TYPE_F32;
    }
    shape->dims[axis] = total;
    return 0;
}

int tp_tensor_concat(tp_arena *arena, const tp_tensor *const *parts, size_t count, unsigned axis,
                     const tp_tensor **tensor, tp_error *err)
{
    if (count == 0 || axis >= parts[0]->shape.rank)
        return tp_fail_input(err, "there is no axis %u to join tensors along", axis);
    *tensor = parts[0];
    if (count == 1)
        return 0;
    tp_shape shape;
    tp_type type;
    tp_tensor *made;
    TP_TRY(plan(parts, count, axis, &shape, &type, err));
    TP_TRY(tp_tensor_derive(arena, parts[0], type, &shape, &made, err));

    concat *c = TP_NEW(arena, concat);
    const tp_tensor **inputs = TP_NEW_ARRAY(arena, const tp_tensor *, count);
    uint64_t *starts = TP_NEW_ARRAY(arena, uint64_t, count + 1);
    if (!c || !inputs || !starts)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        TP_TRY(tp_tensor_cast(arena, parts[i], type, NULL, &inputs[i], err));
        starts[i + 1] = starts[i] + tp_shape_product(&parts[i]->shape, axis, parts[i]->shape.rank);
        made->grain = tp_max(made->grain, parts[i]->grain);
        made->problem = made->problem ? made->problem : parts[i]->problem;
    }
    *c = (concat){count, inputs, starts};
    made->read = read_concat;
    made->state = c;
    *tensor = made;
    return 0;
}
