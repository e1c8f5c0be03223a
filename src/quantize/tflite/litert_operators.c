#include "quantize/tflite/litert_operators.h"

#include "base/checked.h"

/* clang-format off */
#define OWN(name, int8, int16) {TP_OP_##name, TP_LITERT_OWN, int8, int16}
#define SUMS(name, int8, int16) {TP_OP_##name, TP_LITERT_SUMS, int8, int16}
#define MOVES(name, int8, int16) {TP_OP_##name, TP_LITERT_MOVES, int8, int16}
#define JOINS(name, int8, int16) {TP_OP_##name, TP_LITERT_JOINS, int8, int16}
#define FIXED(name, int8, int16) {TP_OP_##name, TP_LITERT_FIXED, int8, int16}

static const tp_litert_operator operators[] = {
    OWN(CONV_2D, 3, 8), OWN(DEPTHWISE_CONV_2D, 3, 5), OWN(FULLY_CONNECTED, 4, 11), OWN(TRANSPOSE_CONV, 2, 5),
    OWN(BATCH_MATMUL, 2, 3), OWN(MUL, 2, 4), OWN(SQUARED_DIFFERENCE, 2, 0), OWN(RSQRT, 2, 3), OWN(EXP, 2, 2),
    OWN(LOG, 2, 2), OWN(ABS, 2, 3), OWN(RELU, 2, 3), OWN(RELU6, 2, 3), OWN(RELU_N1_TO_1, 1, 0),
    OWN(RELU_0_TO_1, 1, 0), OWN(LEAKY_RELU, 1, 2), OWN(PRELU, 1, 0), OWN(HARD_SWISH, 1, 0), OWN(GELU, 2, 0),
    OWN(ELU, 1, 0), OWN(ARG_MAX, 2, 0), OWN(ARG_MIN, 2, 0),

    SUMS(ADD, 2, 3), SUMS(SUB, 2, 5), SUMS(MEAN, 2, 3), SUMS(SUM, 2, 2),

    MOVES(AVERAGE_POOL_2D, 2, 3), MOVES(MAX_POOL_2D, 2, 3), MOVES(RESHAPE, 1, 1), MOVES(SQUEEZE, 1, 1),
    MOVES(EXPAND_DIMS, 1, 1), MOVES(TRANSPOSE, 2, 5), MOVES(SLICE, 2, 4), MOVES(STRIDED_SLICE, 2, 2),
    MOVES(SPLIT, 2, 4), MOVES(SPLIT_V, 2, 1), MOVES(UNPACK, 2, 4), MOVES(GATHER, 2, 4), MOVES(PAD, 2, 3),
    MOVES(MIRROR_PAD, 2, 3), MOVES(RESIZE_BILINEAR, 2, 4), MOVES(RESIZE_NEAREST_NEIGHBOR, 2, 4),
    MOVES(SPACE_TO_DEPTH, 2, 0), MOVES(DEPTH_TO_SPACE, 2, 0), MOVES(SPACE_TO_BATCH_ND, 2, 4),
    MOVES(BATCH_TO_SPACE_ND, 2, 4), MOVES(REDUCE_MAX, 2, 3), MOVES(REDUCE_MIN, 2, 3), MOVES(TILE, 3, 0),
    MOVES(BROADCAST_TO, 3, 3), MOVES(REVERSE_V2, 3, 1), MOVES(SHAPE, 1, 1),
    MOVES(EMBEDDING_LOOKUP, 3, 0),

    JOINS(CONCATENATION, 2, 3), JOINS(PACK, 2, 3), JOINS(PADV2, 2, 3), JOINS(MAXIMUM, 2, 4),
    JOINS(MINIMUM, 2, 4), JOINS(SELECT, 2, 2), JOINS(SELECT_V2, 1, 1), JOINS(FILL, 3, 3),

    FIXED(SOFTMAX, 2, 3), FIXED(LOGISTIC, 2, 3), FIXED(TANH, 2, 3), FIXED(LOG_SOFTMAX, 2, 0),
    FIXED(L2_NORMALIZATION, 2, 0),
};
/* clang-format on */

const tp_litert_operator *tp_litert_find(int code)
{
    for (size_t i = 0; i < TP_COUNT_OF(operators); i++)
        if (operators[i].code == code)
            return &operators[i];
    return NULL;
}

tp_affine_grid tp_litert_fixed_grid(int code, tp_type type)
{
    if (type == TP_TYPE_I16)
        return (tp_affine_grid){.scale = 1.0F / 32768};
    if (code == TP_OP_SOFTMAX || code == TP_OP_LOGISTIC)
        return (tp_affine_grid){.scale = 1.0F / 256, .zero = INT8_MIN};
    return code == TP_OP_LOG_SOFTMAX ? (tp_affine_grid){.scale = 1.0F / 16, .zero = INT8_MAX}
                                     : (tp_affine_grid){.scale = 1.0F / 128};
}

/* Some features came later than the first int8 kernel. */
static int int8_version(const tp_circle_operator *op)
{
    enum {
        KEEP_DIMS_SLOT = 2
    };
    switch (op->code) {
    case TP_OP_FULLY_CONNECTED:
        return op->inputs.count == 2 ? 6 : tp_fb_signed(op->options, KEEP_DIMS_SLOT, 0) ? 5 : 4;
    case TP_OP_TRANSPOSE_CONV:
        return tp_circle_input(op, tp_circle_weighted_of(op)->bias) ? 3 : 2;
    case TP_OP_MUL:
        return tp_edit_grid_of(op->inputs.items[0]).scale * tp_edit_grid_of(op->inputs.items[1]).scale >=
                       tp_edit_grid_of(op->outputs.items[0]).scale
                   ? 3
                   : 2;
    default:
        return tp_litert_find(op->code)->int8_version;
    }
}

/* A kernel refuses a limit that is too many steps away. The output saturates before it, so it can go. */
static int drop_far_limits(tp_edit *edit, tp_circle_operator *op, tp_error *err)
{
    int fused = tp_circle_fused_activation(op);
    const tp_circle_tensor *output = tp_circle_first_output(op);
    if ((fused != TP_FUSED_RELU6 && fused != TP_FUSED_RELU_N1_TO_1) || !tp_circle_has_grid(output) ||
        tp_edit_grid_of(output).scale >= TP_LITERT_CLAMP_FLOOR)
        return 0;
    return tp_edit_set_option(edit, op, op->options_type, (unsigned)tp_circle_fused_slot(op),
                              tp_fb_scalar(1, fused == TP_FUSED_RELU6 ? TP_FUSED_RELU : TP_FUSED_NONE), err);
}

int tp_litert_select_kernel(tp_edit *edit, tp_circle_operator *op, tp_type type, tp_error *err)
{
    /* The type of the bias, or whether the scales are powers of two. */
    static const struct {
        int code;
        unsigned options_type, slot;
    } int16_options[] = {
        {TP_OP_CONV_2D, 1, 6},
        {TP_OP_FULLY_CONNECTED, 8, 4},
        {TP_OP_TRANSPOSE_CONV, 49, 4},
        {TP_OP_ADD, 11, 1},
        {TP_OP_SUB, 28, 1},
    };
    int version = type == TP_TYPE_I16 ? tp_litert_find(op->code)->int16_version : int8_version(op);
    op->version = version > op->version ? version : op->version;
    TP_TRY(drop_far_limits(edit, op, err));
    int value = tp_circle_weighted_of(op) ? tp_circle_shared_type_code(TP_TYPE_I64) : false;
    for (size_t i = 0; type == TP_TYPE_I16 && i < TP_COUNT_OF(int16_options); i++)
        if (int16_options[i].code == op->code)
            return tp_edit_set_option(edit, op, int16_options[i].options_type, int16_options[i].slot,
                                      tp_fb_scalar(1, value), err);
    return 0;
}
