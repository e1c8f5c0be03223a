/* The spatial sizes after a convolution or a pooling. */
#include "format/onnx/infer.h"

/* One entry of an attribute that lists sizes; -1 if it is out of the range that is followed. */
static int64_t window_setting(const tp_infer_step *step, const char *name, unsigned index, int64_t otherwise)
{
    tp_int_list list;
    if (!tp_onnx_attribute(step->node->proto, name))
        return otherwise;
    bool is_given = tp_operator_ints(step, name, 0, &list) && index < list.count;
    return is_given && (uint64_t)list.items[index] <= INT16_MAX ? list.items[index] : -1;
}

static bool pads_itself(const tp_infer_step *step)
{
    const tp_message *given = tp_onnx_attribute(step->node->proto, "auto_pad");
    tp_error ignored;
    tp_strings mode = {0};
    return given && (tp_message_strings(step->inference->flow->arena, given, ONNX_ATTRIBUTE_STRING, &mode,
                                        &ignored) < 0 ||
                     mode.count != 1 || !tp_string_is(mode.items[0], "NOTSET"));
}

int64_t tp_window_count(const tp_infer_step *step, unsigned axis)
{
    int64_t size = step->x->dims[2 + axis], kernel = window_setting(step, "kernel_shape", axis, -1),
            stride = window_setting(step, "strides", axis, 1),
            dilation = window_setting(step, "dilations", axis, 1),
            before = window_setting(step, "pads", axis, 0),
            after = window_setting(step, "pads", step->x->rank - 2 + axis, 0);
    if (size < 0)
        return size == TP_DIM_UNKNOWN ? size : TP_DIM_DYNAMIC;
    if (size > INT32_MAX || kernel < 1 || stride < 1 || dilation < 1 || before < 0 || after < 0 ||
        pads_itself(step) || tp_onnx_attribute_int(step->node->proto, "ceil_mode", 0))
        return TP_DIM_UNKNOWN;
    int64_t room = size + before + after - (kernel - 1) * dilation - 1;
    return room < 0 ? TP_DIM_UNKNOWN : room / stride + 1;
}
