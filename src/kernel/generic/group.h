/* What the searching encoders share. They minimize sum w * (x - decoded)^2 over each group of values.
 *
 * A trial rounds the group to some grid and keeps only three sums over its levels q. The scale (and offset)
 * that suit those levels best, the nearest ones that the block can store, and the error with these all follow
 * in closed form. So a trial is one pass, and it is judged by what will really be stored. */
#ifndef TP_KERNEL_GENERIC_GROUP_H
#define TP_KERNEL_GENERIC_GROUP_H

#include "kernel/generic/batch.h"

typedef struct level_sums {
    vf q, qq, xq; /* each term times w */
} level_sums;

/* Importance is taken relative to the largest in the block, so that its unit does not matter. */
static vf load_importance(const float *importance, size_t length, vf *w)
{
    load_lanes(importance, length, length, w);
    return 1.0F / v_max(largest_magnitude(w, length), v_set(0x1p-100F));
}

/* Without importance, these types square the second term of the weight below. Large values tend to meet the
 * largest activations, and their grids can favour them at little cost. */
INLINE bool squares_emphasis(const layout *type)
{
    return type == &q4_k || type == &q6_k || type->levels;
}

/* w = importance * (1 + emphasis * |x| / rms). Least squares alone would clip the large values, which hurts a
 * model more than the squared error shows. The floor under the importance keeps values that the calibration
 * never used close to what they were. */
INLINE void weigh_block(const batch *b, const layout *type, float emphasis, vf *w)
{
    const vf *x = b->x;
    vf squares[4] = {v_set(0x1p-100F)};
    for (size_t i = 0; i < type->length; i += 4) {
        UNROLL
        for (size_t k = 0; k < 4; k++)
            squares[k] = v_fma(x[i + k], x[i + k], squares[k]);
    }
    vf slope =
        emphasis * sqrtf((float)type->length) / v_sqrt(squares[0] + squares[1] + (squares[2] + squares[3]));
    if (b->importance) {
        vf unit = load_importance(b->importance, type->length, w);
        UNROLL_SEARCH
        for (size_t i = 0; i < type->length; i++)
            w[i] = v_max(w[i] * unit, v_set(0x1p-24F)) * v_fma(v_abs(x[i]), slope, v_set(1));
    } else {
        UNROLL_SEARCH
        for (size_t i = 0; i < type->length; i++)
            w[i] = squares_emphasis(type) ? v_fma(x[i] * slope, x[i] * slope, v_set(1))
                                          : v_fma(v_abs(x[i]), slope, v_set(1));
    }
}

/* An F16 for d or dmin. Tiny ones are rounded up, so that the groups still reach their values. */
INLINE vf storable_unit(vf wanted)
{
    return v_with_sign(v_round_to_half(v_abs(wanted) + 0x1p-25F), wanted);
}

/* A search passes over trials that overflow, and would leave zeros or clipped values. Infinity is stored
 * instead when `needed` is beyond F16, as the plain encoders do, so that the caller can tell. */
INLINE vf unless_too_large(vf chosen, vf needed)
{
    return v_select(v_less(v_abs(needed), v_set(65520)), chosen, v_set(INFINITY));
}

/* The low bytes of `count` small whole numbers, four to a word. */
INLINE void gather_quads(const vf *numbers, size_t count, uint32_t zero, vu *quads)
{
    for (size_t i = 0; i < count; i += 4) {
        vu bytes[4];
        UNROLL
        for (size_t k = 0; k < 4; k++)
            bytes[k] = (vu)(numbers[i + k] + (ROUNDER + (float)zero));
        quads[i / 4] = make_quad(bytes);
    }
}

#endif
