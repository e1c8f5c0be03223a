/* What LiteRT's integer kernels can do, and how a model asks for them. */
#ifndef TP_QUANTIZE_TFLITE_LITERT_OPERATORS_H
#define TP_QUANTIZE_TFLITE_LITERT_OPERATORS_H

#include "quantize/tflite/edit.h"

/* Kernels count the steps up to an activation's limit, 6 at most, in an int32. */
#define TP_LITERT_CLAMP_FLOOR (6.0 / (1 << 30))

/* Where an operator's outputs get their grid from. */
typedef enum tp_litert_rule {
    TP_LITERT_OWN,   /* their range */
    TP_LITERT_SUMS,  /* the same, but the kernel rescales its inputs by a limited factor */
    TP_LITERT_MOVES, /* the one float input */
    TP_LITERT_JOINS, /* one grid for all float inputs and the output */
    TP_LITERT_FIXED,
} tp_litert_rule;

typedef struct tp_litert_operator {
    int code;
    tp_litert_rule rule;
    int int8_version, int16_version; /* 0 where there is no kernel */
} tp_litert_operator;

/* NULL for an operator that runs in float only. */
const tp_litert_operator *tp_litert_find(int code);

tp_affine_grid tp_litert_fixed_grid(int code, tp_type type);

/* Sets the version and the options that select the integer kernel, once the tensors have their grids. */
int tp_litert_select_kernel(tp_edit *edit, tp_circle_operator *op, tp_type type, tp_error *err);

#endif
