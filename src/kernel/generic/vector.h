/* Operations that follow from the primitives of any instruction set. */
#ifndef TP_KERNEL_GENERIC_VECTOR_H
#define TP_KERNEL_GENERIC_VECTOR_H

#include <math.h>

#include "kernel/generic/types.h"

#define SIGN_BIT 0x80000000U

/* Floats of this size have no fraction, so adding it rounds to nearest, ties to even, and leaves the integer
 * in the low bits. */
#define ROUNDER 0x1.8p23F

INLINE vf v_set(float value)
{
    return value - (vf){0};
}

INLINE vu v_set_bits(uint32_t bits)
{
    return bits + (vu){0};
}

INLINE vf v_load(const void *src)
{
    vf a;
    memcpy(&a, src, sizeof a);
    return a;
}

INLINE void v_store(void *dst, vf a)
{
    memcpy(dst, &a, sizeof a);
}

INLINE vu v_select_bits(vmask mask, vu yes, vu no)
{
    return (vu)v_select(mask, (vf)yes, (vf)no);
}

INLINE vf v_from_signed(vu a)
{
    return __builtin_convertvector((vi)a, vf);
}

INLINE vf v_abs(vf a)
{
    return (vf)((vu)a & ~SIGN_BIT);
}

/* `magnitude` must not be negative. */
INLINE vf v_with_sign(vf magnitude, vf sign)
{
    return (vf)((vu)magnitude | ((vu)sign & SIGN_BIT));
}

#ifndef HAS_OWN_CLAMP
/* NaN becomes `low`. `a` is a result of arithmetic, so never a signalling NaN, and neither bound is -0. */
INLINE vf v_clamp(vf a, vf low, vf high)
{
    return v_min(v_max(a, low), high);
}
#endif

INLINE vf v_round(vf a)
{
    return a + ROUNDER - ROUNDER;
}

/* To a signed integer, ties away from zero. Adding a full half would round 0.49999997 up. */
INLINE vu v_round_away(vf a)
{
    return v_truncate(a + v_with_sign(v_set(0x1.fffffep-2F), a));
}

/* 1 / a, and 0 for 0. */
INLINE vf v_inverse(vf a)
{
    return v_select(v_less(v_set(0), v_abs(a)), 1.0F / a, v_set(0));
}

/* Processors differ in which NaN an operation gives, so one that will be stored is replaced by a
 * fixed one. */
INLINE vf v_fix_nan(vf a)
{
    return v_select(v_less(v_set(-1), v_abs(a)), a, (vf)v_set_bits(0x7fc00000));
}

INLINE vu v_half_bits(vf a)
{
    uint8_t halves[2 * LANES];
    v_store_f16(halves, v_fix_nan(a));
    return v_load_u16(halves);
}

INLINE vf v_round_to_half(vf a)
{
    uint8_t halves[2 * LANES];
    v_store_f16(halves, a);
    return v_load_f16(halves);
}

/* v_load_columns() for rows of 2 * LANES narrow floats. Transposing them in pairs is half the work. */
INLINE void v_load_bf16_columns(const uint8_t *src, size_t stride, vf columns[2 * LANES])
{
    vf pairs[LANES];
    v_load_columns(src, stride, pairs);
    UNROLL
    for (size_t k = 0; k < LANES; k++) {
        columns[2 * k] = (vf)((vu)pairs[k] << 16);
        columns[2 * k + 1] = (vf)((vu)pairs[k] & 0xffff0000);
    }
}

#ifndef HAS_OWN_F16_COLUMNS
INLINE void v_load_f16_columns(const uint8_t *src, size_t stride, vf columns[2 * LANES])
{
    vf pairs[LANES];
    v_load_columns(src, stride, pairs);
    UNROLL
    for (size_t k = 0; k < LANES; k++)
        s_widen_f16((vs)pairs[k], &columns[2 * k], &columns[2 * k + 1]);
}
#endif

#endif
