/* Scaled tensors: weights that are stored as codes, with their scales in a tensor of their own.
 *
 *     value = (code - zero point) * scale
 *
 * The values of one group share a scale and a zero point. A group has a length along each axis, which covers
 * every layout in use:
 *
 *     for codes [N, K]     group        scales
 *     one scale            [N, K]       1
 *     one for each row     [1, K]       N
 *     groups of 32         [1, 32]      [N, K / 32]       MatMulNBits; GPTQ and AWQ, once transposed
 *     square blocks        [128, 128]   [N / 128, K / 128]
 *
 * The last group along an axis may be short. Any part may be a lazy tensor, so that unpacking and reordering
 * happen beneath the decoder. tensor/encoder.h is the way back. */
#ifndef TP_TENSOR_SCALED_H
#define TP_TENSOR_SCALED_H

#include "tensor/tensor.h"

typedef struct tp_scaled {
    const tp_tensor *codes;
    const tp_tensor *scales;      /* one for each group, in row-major order; their shape does not matter */
    const tp_tensor *zero_points; /* the same, or NULL */
    float zero_point;             /* of every group, if there are no `zero_points` */
    tp_shape group;               /* of the rank of the codes */
    const tp_tensor *biases;      /* in place of zero points, as MLX has: code * scale + bias. May be NULL */
} tp_scaled;

/* The group that holds all values with the same index along `axis`. */
tp_shape tp_group_of_channel(const tp_shape *codes, unsigned axis);

/* The real values, in F32, with the name and shape of the codes. */
int tp_tensor_scaled(tp_arena *arena, const tp_scaled *scaled, const tp_tensor **tensor, tp_error *err);

/* The same, with one of `factors`, which it borrows, for each index along `axis`. */
int tp_tensor_scaled_along(tp_arena *arena, const tp_tensor *input, unsigned axis, const float *factors,
                           const tp_tensor **tensor, tp_error *err);

/* Reads the bytes of `packed` as four-bit numbers, the low half first. `type` is I8 or U8. */
int tp_tensor_unpack_nibbles(tp_arena *arena, const tp_tensor *packed, const char *name, tp_type type,
                             const tp_shape *shape, const tp_tensor **tensor, tp_error *err);

#endif
