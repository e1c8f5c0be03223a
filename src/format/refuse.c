#include "format/refuse.h"

#include "kernel/kernels.h"

static const char *way_out(tp_type type)
{
    if (tp_kernels_get()->decode[type] && !tp_type_is_integer(type))
        return "give --dtype f32, which keeps every value";
    if (type == TP_TYPE_C32 || type == TP_TYPE_C64 || type == TP_TYPE_C128)
        return "write a .pt file, or drop the tensor with a recipe";
    return "choose another format, or drop the tensor with a recipe";
}

int tp_check_storable(const tp_tensor *tensor, const char *container, bool has_type, tp_error *err)
{
    if (tensor->problem)
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED, "%s", tensor->problem);
    if (!has_type)
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED, "%s cannot store the type %s; %s", container,
                              tp_type_name(tensor->type), way_out(tensor->type));
    if (!tp_utf8_valid(tp_string_of(tensor->name)))
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                              "%s cannot store a name that is not UTF-8; rename the tensor with a recipe",
                              container);
    return 0;
}

int tp_shape_in_blocks(const tp_tensor *tensor, tp_shape *shape, tp_error *err)
{
    unsigned block = tp_type_block_length(tensor->type);
    if (tp_tensor_row_length(tensor) % block)
        return tp_tensor_fail(
            tensor, err, TP_ERR_UNSUPPORTED,
            "rows of %s must fill whole bytes, but the shape is %s; reshape it with a recipe",
            tp_type_name(tensor->type), tp_shape_text(&tensor->shape).text);
    *shape = tensor->shape;
    if (shape->rank)
        shape->dims[shape->rank - 1] /= block;
    return 0;
}
