#include "format/tflite/operator_rules.h"

#include "base/checked.h"

int tp_circle_fused_slot(const tp_circle_operator *op)
{
    static const struct {
        int code;
        int slot;
    } slots[] = {
        {TP_OP_CONV_2D, 3},
        {TP_OP_DEPTHWISE_CONV_2D, 4},
        {TP_OP_FULLY_CONNECTED, 0},
        {TP_OP_TRANSPOSE_CONV, 3},
        {TP_OP_AVERAGE_POOL_2D, 5},
        {TP_OP_MAX_POOL_2D, 5},
        {TP_OP_ADD, 0},
        {TP_OP_SUB, 0},
        {TP_OP_MUL, 0},
        {TP_OP_DIV, 0},
        {TP_OP_CONCATENATION, 1},
        {TP_OP_L2_NORMALIZATION, 0},
        {TP_OP_INSTANCE_NORM, 1},
    };
    for (size_t i = 0; i < TP_COUNT_OF(slots); i++)
        if (slots[i].code == op->code)
            return slots[i].slot;
    return -1;
}

int tp_circle_fused_activation(const tp_circle_operator *op)
{
    int slot = tp_circle_fused_slot(op);
    return slot < 0 ? TP_FUSED_NONE : (int)tp_fb_signed(op->options, (unsigned)slot, TP_FUSED_NONE);
}

const char *tp_circle_layer_name(const tp_circle_operator *op)
{
    const tp_circle_tensor *output = tp_circle_first_output(op);
    return output ? output->name : "";
}

int tp_circle_blame(const tp_circle_operator *op, int status, tp_error *err)
{
    if (status < 0)
        tp_error_prefix(err, "%s '%s'", tp_circle_operator_name(op).text, tp_circle_layer_name(op));
    return status;
}

const tp_circle_weighted *tp_circle_weighted_of(const tp_circle_operator *op)
{
    static const tp_circle_weighted layouts[] = {
        {TP_OP_CONV_2D, 0, 2, 4, 0},
        {TP_OP_DEPTHWISE_CONV_2D, 0, 2, 4, 3},
        {TP_OP_FULLY_CONNECTED, 0, 2, 2, 0},
        {TP_OP_TRANSPOSE_CONV, 2, 3, 4, 0},
    };
    for (size_t i = 0; i < TP_COUNT_OF(layouts); i++)
        if (layouts[i].code == op->code)
            return &layouts[i];
    return NULL;
}
