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

/* Importance relative to the largest in the group, so that its unit does not matter. The floor keeps values
 * that the calibration never used, and whole groups of them, close to what they were. */
static void load_importance(const float *importance, size_t length, size_t count, vf *w)
{
    load_lanes(importance, length, count, w);
    vf largest[2] = {v_set(0x1p-100F), v_set(0x1p-100F)};
    for (size_t i = 0; i < count; i += 2) {
        largest[0] = v_max(w[i], largest[0]);
        largest[1] = v_max(w[i + 1], largest[1]);
    }
    vf inverse = 1.0F / v_max(largest[0], largest[1]);
    UNROLL_SEARCH for (size_t i = 0; i < count; i++)
        w[i] = v_max(w[i] * inverse, v_set(0x1p-20F));
}

/* w = importance * (1 + emphasis * |x| / rms). Least squares alone would clip the large values and shrink
 * the rest, which hurts a model more than the squared error shows. */
INLINE void weigh_group(const batch *b, const layout *type, size_t first, float emphasis, vf *w)
{
    const size_t count = type->group_length;
    const vf *x = b->x + first;
    vf squares[2] = {v_set(0x1p-100F), v_set(0)};
    UNROLL_SEARCH for (size_t i = 0; i < count; i++)
        squares[i % 2] = v_fma(x[i], x[i], squares[i % 2]);
    vf slope = emphasis * sqrtf((float)count) / v_sqrt(squares[0] + squares[1]);
    if (b->importance) {
        load_importance(b->importance + first, type->length, count, w);
        UNROLL_SEARCH for (size_t i = 0; i < count; i++)
            w[i] *= v_fma(v_abs(x[i]), slope, v_set(1));
    } else {
        UNROLL_SEARCH for (size_t i = 0; i < count; i++)
            w[i] = v_fma(v_abs(x[i]), slope, v_set(1));
    }
}

/* An F16 for d or dmin. Tiny ones are rounded up, so that the groups still reach their values. */
INLINE vf storable_unit(vf wanted)
{
    return v_with_sign(v_round_to_half(v_abs(wanted) + 0x1p-25F), wanted);
}

/* The low bytes of `count` small whole numbers, four to a word. */
INLINE void gather_quads(const vf *numbers, size_t count, uint32_t zero, vu *quads)
{
    for (size_t i = 0; i < count; i += 4) {
        vu bytes[4];
        UNROLL for (size_t k = 0; k < 4; k++)
            bytes[k] = (vu)(numbers[i + k] + (ROUNDER + (float)zero));
        quads[i / 4] = make_quad(bytes);
    }
}

#endif
