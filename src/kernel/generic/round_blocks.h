/* The encoders that take their scale from the extremes of a block and round once. Every operation and its
 * order is fixed by what ggml writes. */
#ifndef TP_KERNEL_GENERIC_ROUND_BLOCKS_H
#define TP_KERNEL_GENERIC_ROUND_BLOCKS_H

#include "kernel/generic/batch.h"

/* The first value of the largest magnitude, with its sign. */
INLINE vf first_peak(const vf *x, size_t count)
{
    vf peak = {0}, magnitude = {0};
    UNROLL
    for (size_t i = 0; i < count; i++) {
        peak = v_select(v_less(magnitude, v_abs(x[i])), x[i], peak);
        magnitude = v_max(v_abs(x[i]), magnitude);
    }
    return peak;
}

/* Q4_0, Q4_1, Q5_0 and Q5_1. */
INLINE void round_truncating(batch *b, const layout *type)
{
    const uint32_t top = field_max(type->code);
    vf d, minimum = {0};
    if (type->has_minimum) {
        extent e = find_extent(b->x, type->length);
        minimum = e.low;
        d = (e.high - e.low) / (float)top;
        put_half(b, type->d_at + 2, minimum);
    } else {
        d = first_peak(b->x, type->length) / -(float)type->code_zero;
    }
    vf inverse = v_inverse(d);
    for (size_t i = 0; i < type->length; i += 4) {
        vu codes[4];
        UNROLL
        for (size_t k = 0; k < 4; k++) {
            vf x = type->has_minimum ? b->x[i + k] - minimum : b->x[i + k];
            /* When 1 / d overflows, the low byte of INT32_MIN gives the 0 that ggml writes on x86. */
            codes[k] = v_min_unsigned(v_truncate(x * inverse + ((float)type->code_zero + 0.5F)) & 0xff,
                                      v_set_bits(top));
        }
        b->quads[i / 4] = make_quad(codes);
    }
    put_half(b, type->d_at, d);
    put_codes(b, type);
}

/* code = (x - minimum) / d, ties away from zero, plus the zero point. */
INLINE void round_away(batch *b, const layout *type, vf minimum, vf d)
{
    vf inverse = v_inverse(d);
    for (size_t i = 0; i < type->length; i += 4) {
        vu codes[4];
        UNROLL
        for (size_t k = 0; k < 4; k++)
            codes[k] = v_round_away((type->has_minimum ? b->x[i + k] - minimum : b->x[i + k]) * inverse) +
                       type->code_zero;
        b->quads[i / 4] = make_quad(codes);
    }
}

/* Q8_0 and the ternary types: the largest magnitude maps to level `top`. */
INLINE void round_symmetric(batch *b, const layout *type, float top)
{
    vf d = largest_magnitude(b->x, type->length) / top;
    round_away(b, type, v_set(0), d);
    put_half(b, type->d_at, d);
}

INLINE void round_q8_0(batch *b, const layout *type)
{
    round_symmetric(b, type, 127);
    put_codes(b, type);
}

INLINE void round_tq2_0(batch *b, const layout *type)
{
    round_symmetric(b, type, 1);
    put_codes(b, type);
}

/* Packs `digits` runs of trits, from value `first` on, into `run` bytes. */
INLINE void put_trits(batch *b, size_t at, size_t first, size_t run, size_t digits)
{
    for (size_t k = 0; k < run; k += 4) {
        vu numbers = {0}, fractions[4];
        UNROLL
        for (size_t digit = 0; digit < 5; digit++)
            numbers = numbers * 3 + (digit < digits ? b->quads[(first + digit * run + k) / 4] : (vu){0});
        UNROLL
        for (size_t byte = 0; byte < 4; byte++)
            fractions[byte] = ((numbers >> 8 * byte & 0xff) * 256 + 242) / 243;
        put_bits(b, at + k, make_quad(fractions));
    }
}

INLINE void round_tq1_0(batch *b, const layout *type)
{
    round_symmetric(b, type, 1);
    put_trits(b, 0, 0, 32, 5);
    put_trits(b, 32, 160, 16, 5);
    put_trits(b, 48, 240, 4, 4);
}

/* Q4_0 and Q4_1 of March 2023. */
INLINE void round_legacy(batch *b, const layout *type)
{
    extent e = find_extent(b->x, type->length);
    vf d = type->has_minimum ? (e.high - e.low) / 15.0F : largest_magnitude(b->x, type->length) / 7.0F;
    round_away(b, type, e.low, d);
    put_bits(b, 0, (vu)v_fix_nan(d));
    if (type->has_minimum)
        put_bits(b, 4, (vu)e.low);
    for (size_t k = 0; k < 4; k++)
        put_plane(b, (plane){(unsigned)(type->bytes - 16 + 4 * k), 4, 1}, b->quads + 2 * k, 8, 0);
}

/* floor(log2f(magnitude)) + 125, and no less than 0. Just below a power of two, log2f() rounds up to it. */
INLINE vu mxfp4_exponent(vf magnitude)
{
    vf above = v_from_signed((vu)magnitude >> 23) - 126.0F;
    vf shortfall = ((vf)(((vu)magnitude & 0x7fffff) | 126U << 23) - 1.0F) * 1.442695F;
    vf logarithm = v_select(v_less(above + shortfall, above), above - 1.0F, above);
    return v_truncate(v_max(logarithm + 125.0F, v_set(0)));
}

INLINE void round_mxfp4(batch *b, const layout *type)
{
    vu exponent = mxfp4_exponent(largest_magnitude(b->x, type->length));
    vf half_inverse = (vf)((254 - exponent) << 23); /* 1 / d itself may not fit */
    for (size_t i = 0; i < type->length; i += 4) {
        vu codes[4];
        UNROLL
        for (size_t k = 0; k < 4; k++) {
            vf level = v_abs(b->x[i + k]) * half_inverse;
            vu code = {0};
            UNROLL
            for (uint32_t next = 1; next < 8; next++) {
                vf midpoint = v_set((mxfp4_levels[next - 1] + mxfp4_levels[next]) / 4);
                code = v_select_bits(v_less(midpoint, level), v_set_bits(next), code);
            }
            codes[k] = code | ((vu)b->x[i + k] >> 28 & (code + 7) & 8); /* zero has no sign */
        }
        b->quads[i / 4] = make_quad(codes);
    }
    put_bits(b, 0, exponent);
    put_codes(b, type);
}

#endif
