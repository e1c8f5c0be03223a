#include "model/packed/layer.h"

#include "base/checked.h"

int tp_packed_find(const tp_packed_layer *layer, const char *ending, const tp_tensor **tensor)
{
    const char *name = tp_arena_printf(layer->arena, "%s%s", layer->name, ending);
    if (!name)
        return tp_fail_memory(layer->err);
    *tensor = tp_model_find(layer->model, name);
    return *tensor ? tp_map_put(layer->arena, layer->used, tp_string_of(name), 0, layer->err) : 0;
}

int tp_packed_need(const tp_packed_layer *layer, const char *ending, unsigned rank, const tp_tensor **tensor)
{
    TP_TRY(tp_packed_find(layer, ending, tensor));
    if (!*tensor)
        return tp_fail_input(layer->err, "it is already quantized, but its tensor '%s%s' is missing",
                             layer->name, ending);
    if ((*tensor)->count == 0 || (rank && (*tensor)->shape.rank != rank))
        return tp_tensor_fail(*tensor, layer->err, TP_ERR_INPUT, "the shape %s does not fit its layout",
                              tp_shape_text(&(*tensor)->shape).text);
    return tp_tensor_check_decodable(*tensor, layer->err);
}

int tp_packed_group_rows(tp_packed_layer *layer, uint64_t length)
{
    tp_scaled *scaled = &layer->scaled;
    const tp_tensor *codes = scaled->codes, *scales = scaled->scales;
    uint64_t columns = tp_tensor_row_length(codes), rows = codes->count / columns,
             groups = scales->count / rows;
    scaled->group = codes->shape;
    if (scales->count == 1 && !scaled->zero_points && !layer->groups)
        return 0;
    if (groups && (!length || tp_divide_up(columns, length) != groups))
        length = columns % groups ? 0 : columns / groups;
    const tp_tensor *other = scaled->zero_points ? scaled->zero_points : scaled->biases;
    if (!length || groups * rows != scales->count || (other && other->count != scales->count) ||
        (groups > 1 && tp_tensor_row_length(scales) != groups))
        return tp_tensor_fail(scales, layer->err, TP_ERR_INPUT,
                              "scales of shape %s do not fit a weight of shape %s",
                              tp_shape_text(&scales->shape).text, tp_shape_text(&codes->shape).text);
    for (unsigned i = 0; i + 1 < codes->shape.rank; i++)
        scaled->group.dims[i] = 1;
    scaled->group.dims[codes->shape.rank - 1] = length;
    return tp_tensor_reshape(layer->arena, scales, &(tp_shape){2, {rows, groups}}, &scaled->scales,
                             layer->err);
}

int tp_packed_decode_fp4(tp_packed_layer *layer)
{
    static const float e2m1[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    const tp_tensor *table;
    TP_TRY(tp_tensor_of_memory(layer->arena, "E2M1", TP_TYPE_F32, &(tp_shape){1, {TP_COUNT_OF(e2m1)}}, e2m1,
                               &table, layer->err));
    layer->nibbles = layer->scaled.codes;
    return tp_tensor_look_up(layer->arena, layer->nibbles, table, &layer->scaled.codes, layer->err);
}

/* Q4_1 would round zero point times scale to a half float, so a zero point costs a bit instead. */
tp_type tp_packed_block_type(unsigned bits, bool has_zero_points)
{
    unsigned needed = bits + has_zero_points;
    if (needed <= 5)
        return needed <= 4 ? TP_TYPE_Q4_0 : TP_TYPE_Q5_0;
    return needed <= 8 ? TP_TYPE_Q8_0 : TP_TYPE_NONE;
}
