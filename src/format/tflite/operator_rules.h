/* What the interpreter and the quantizers both need to know about operators. */
#ifndef TP_FORMAT_TFLITE_OPERATOR_RULES_H
#define TP_FORMAT_TFLITE_OPERATOR_RULES_H

#include "format/tflite/tflite.h"

enum {
    TP_FUSED_NONE,
    TP_FUSED_RELU,
    TP_FUSED_RELU_N1_TO_1,
    TP_FUSED_RELU6,
    TP_FUSED_TANH,
};

/* Where its options hold the fused activation, or -1. */
int tp_circle_fused_slot(const tp_circle_operator *op);

int tp_circle_fused_activation(const tp_circle_operator *op);

/* A layer goes by the name of its first output. */
const char *tp_circle_layer_name(const tp_circle_operator *op);

/* Puts "CONV_2D 'NAME': " before the message if `status` is a failure. Returns `status`. */
int tp_circle_blame(const tp_circle_operator *op, int status, tp_error *err);

/* Which inputs of a convolution or a dense layer are which. */
typedef struct tp_circle_weighted {
    int code;
    unsigned data, bias;
    unsigned rank, axis; /* of the weights, and of their output channels */
} tp_circle_weighted;

enum {
    TP_CIRCLE_WEIGHTS = 1 /* the input that holds them, in every such operator */
};

/* NULL for any other operator. */
const tp_circle_weighted *tp_circle_weighted_of(const tp_circle_operator *op);

/* These take NULL. */
static inline bool tp_circle_is_float(const tp_circle_tensor *tensor)
{
    return tensor && tensor->type == TP_TYPE_F32;
}

static inline bool tp_circle_is_float_constant(const tp_circle_tensor *tensor)
{
    return tp_circle_is_float(tensor) && tensor->data;
}

static inline bool tp_circle_has_grid(const tp_circle_tensor *tensor)
{
    return tensor && tensor->type != TP_TYPE_F32 && tensor->quantization.scale.count;
}

/* Of real values, whether as floats or on a grid. */
static inline bool tp_circle_is_activation(const tp_circle_tensor *tensor)
{
    return (tp_circle_is_float(tensor) || tp_circle_has_grid(tensor)) && !tensor->data;
}

static inline tp_circle_tensor *tp_circle_first_output(const tp_circle_operator *op)
{
    return op->outputs.count ? op->outputs.items[0] : NULL;
}

#endif
