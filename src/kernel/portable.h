/* The vector primitives in portable C. They define what the header of every other instruction set must
 * compute, for any number of lanes from 4 to 16. Arithmetic and bit operators come from the compiler's vector
 * types, which it lowers to whatever the target has. */
#ifndef TP_KERNEL_PORTABLE_H
#define TP_KERNEL_PORTABLE_H

#define LANES 4

#include <math.h>

#include "kernel/generic/types.h"
#include "kernel/half.h"

typedef vu vmask;

/* False where either is NaN. */
INLINE vmask v_less(vf a, vf b)
{
    return (vmask)(a < b);
}

INLINE vf v_select(vmask mask, vf yes, vf no)
{
    return (vf)((mask & (vu)yes) | (~mask & (vu)no));
}

/* Both give `b` where the two are equal or either is NaN. */
INLINE vf v_min(vf a, vf b)
{
    return v_select(v_less(a, b), a, b);
}

INLINE vf v_max(vf a, vf b)
{
    return v_select(v_less(b, a), a, b);
}

INLINE vu v_min_unsigned(vu a, vu b)
{
    return (vu)v_select((vmask)(a < b), (vf)a, (vf)b);
}

INLINE vi v_min_signed(vi a, vi b)
{
    return (vi)v_select((vmask)(a < b), (vf)a, (vf)b);
}

static vf fma_by_library(vf a, vf b, vf c)
{
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        a[i] = fmaf(a[i], b[i], c[i]);
    return a;
}

/* A call, since thousands of copies of this would take minutes to compile. */
__attribute__((noinline, unused)) static vf fma_by_doubles(vf a, vf b, vf c)
{
    /* The product is exact in a double. Rounding the sum twice can only differ from rounding it once if the
     * first result lies halfway between two floats, or is too small for a normal float. */
    typedef double wide __attribute__((vector_size(8 * LANES)));
    typedef uint64_t wide_bits __attribute__((vector_size(8 * LANES)));
    typedef uint64_t pair __attribute__((vector_size(16)));
    wide sum = __builtin_convertvector(a, wide) * __builtin_convertvector(b, wide) +
               __builtin_convertvector(c, wide);
    vf result = __builtin_convertvector(sum, vf);
    vu dropped = __builtin_convertvector((wide_bits)sum, vu) << 3;
    pair doubtful = (pair)((dropped == 1U << 31) | (((vu)result & 0x7fffffff) - 1 < 1U << 23));
    return __builtin_expect((doubtful[0] | doubtful[1]) != 0, 0) ? fma_by_library(a, b, c) : result;
}

/* a * b + c, rounded once. */
INLINE vf v_fma(vf a, vf b, vf c)
{
#ifdef FP_FAST_FMAF
    return fma_by_library(a, b, c);
#else
    return fma_by_doubles(a, b, c);
#endif
}

INLINE vf v_sqrt(vf a)
{
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        a[i] = sqrtf(a[i]);
    return a;
}

/* To a signed integer, toward zero. NaN and whatever does not fit give INT32_MIN. */
INLINE vu v_truncate(vf a)
{
    vmask fits = (vmask)((vf)((vu)a & 0x7fffffff) < 0x1p31F);
    return (vu) __builtin_convertvector(v_select(fits, a, (vf){0} - 0x1p31F), vi);
}

/* table[index % 16] */
INLINE vf v_lookup(const float table[16], vu index)
{
    vf result = {0};
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        result[i] = table[index[i] & 15];
    return result;
}

INLINE vu v_load_u8(const uint8_t *src)
{
    return (vu){src[0], src[1], src[2], src[3]};
}

/* The narrowing stores take values that fit. */
INLINE void v_store_u8(uint8_t *dst, vu a)
{
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        dst[i] = (uint8_t)a[i];
}

INLINE vu v_load_u16(const uint8_t *src)
{
    uint16_t halves[LANES];
    memcpy(halves, src, sizeof halves);
    return (vu){halves[0], halves[1], halves[2], halves[3]};
}

INLINE void v_store_u16(uint8_t *dst, vu a)
{
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        memcpy(dst + 2 * i, &(uint16_t){(uint16_t)a[i]}, 2);
}

INLINE float half_to_float(uint16_t half)
{
    return tp_f16_to_f32(half);
}

INLINE vf v_load_f16(const uint8_t *src)
{
    vu halves = v_load_u16(src);
    vf result = {0};
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        result[i] = tp_f16_to_f32((uint16_t)halves[i]);
    return result;
}

INLINE void v_store_f16(uint8_t *dst, vf a)
{
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        memcpy(dst + 2 * i, &(uint16_t){tp_f32_to_f16(a[i])}, 2);
}

/* Reads a square of 32-bit words whose rows are `stride` bytes apart: columns[c][r] is word c of row r. */
INLINE void v_load_columns(const void *src, size_t stride, vf columns[LANES])
{
    vf rows[LANES];
    UNROLL
    for (size_t r = 0; r < LANES; r++)
        memcpy(&rows[r], (const uint8_t *)src + r * stride, sizeof rows[r]);
    UNROLL
    for (size_t c = 0; c < LANES; c++)
        columns[c] = (vf){rows[0][c], rows[1][c], rows[2][c], rows[3][c]};
}

/* On pairs of shorts. This one takes the low 16 bits of each. */
INLINE vs s_pair(vu first, vu second)
{
    return (vs)((first & 0xffff) | second << 16);
}

INLINE void s_widen_f16(vs pairs, vf *first, vf *second)
{
    UNROLL
    for (size_t i = 0; i < LANES; i++) {
        (*first)[i] = tp_f16_to_f32((uint16_t)pairs[2 * i]);
        (*second)[i] = tp_f16_to_f32((uint16_t)pairs[2 * i + 1]);
    }
}

INLINE vs s_min(vs a, vs b)
{
    return (a & (a < b)) | (b & ~(a < b));
}

INLINE vs s_max(vs a, vs b)
{
    return (b & (a < b)) | (a & ~(a < b));
}

INLINE vi first_of_pair(vs a)
{
    return (vi)((vu)a << 16) >> 16;
}

INLINE vi second_of_pair(vs a)
{
    return (vi)a >> 16;
}

/* a * fraction / 2^15, to nearest and ties up. `fraction` is not -2^15. */
INLINE vs s_scale(vs a, vs fraction)
{
    return s_pair((vu)((first_of_pair(a) * first_of_pair(fraction) + 0x4000) >> 15),
                  (vu)((second_of_pair(a) * second_of_pair(fraction) + 0x4000) >> 15));
}

/* Adds the two products of each pair, modulo 2^32. */
INLINE vu s_add_dot(vu sum, vs a, vs b)
{
    return sum + (vu)(first_of_pair(a) * first_of_pair(b)) + (vu)(second_of_pair(a) * second_of_pair(b));
}

/* On doubles. The load widens floats, and the other two are as v_min() and v_max(). */
INLINE wf w_load(const float *src)
{
    return (wf){src[0], src[1]};
}

INLINE wf w_min(wf a, wf b)
{
    return (wf){a[0] < b[0] ? a[0] : b[0], a[1] < b[1] ? a[1] : b[1]};
}

INLINE wf w_max(wf a, wf b)
{
    return (wf){a[0] > b[0] ? a[0] : b[0], a[1] > b[1] ? a[1] : b[1]};
}

#endif
