/* Casts between F32 and the 16-bit and 8-bit float types, rounded as torch rounds. */
#ifndef TP_KERNEL_GENERIC_CASTS_H
#define TP_KERNEL_GENERIC_CASTS_H

#include "kernel/generic/vector.h"

INLINE vf load_bf16(const uint8_t *src)
{
    return (vf)(v_load_u16(src) << 16);
}

/* Drops the `drop` low bits, to nearest and ties to even. */
INLINE vu shift_rounded(vu bits, unsigned drop)
{
    return (bits + ((1U << (drop - 1)) - 1) + (bits >> drop & 1)) >> drop;
}

INLINE void store_bf16(uint8_t *dst, vf value)
{
    v_store_u16(dst, shift_rounded((vu)v_fix_nan(value), 16));
}

/* A sign, 7 - mantissa bits of exponent, and the mantissa. */
typedef struct f8_format {
    unsigned mantissa;
    unsigned bias;
    uint32_t nan;      /* without its sign. 0x80 takes the place of -0, which the format then lacks */
    uint32_t overflow; /* what too large a magnitude becomes: the largest value, infinity or NaN */
} f8_format;

static const f8_format e4m3 = {.mantissa = 3, .bias = 7, .nan = 0x7f, .overflow = 0x7e};
static const f8_format e4m3fnuz = {.mantissa = 3, .bias = 8, .nan = 0x80, .overflow = 0x80};
static const f8_format e5m2 = {.mantissa = 2, .bias = 15, .nan = 0x7f, .overflow = 0x7c};
static const f8_format e5m2fnuz = {.mantissa = 2, .bias = 16, .nan = 0x80, .overflow = 0x80};

/* The float whose last place is the format's smallest subnormal. */
INLINE vu f8_subnormal_rounder(const f8_format *format)
{
    return v_set_bits((151 - format->bias - format->mantissa) << 23);
}

INLINE vf load_f8(const f8_format *format, const uint8_t *src)
{
    vu byte = v_load_u8(src), code = byte & 0x7f, rounder = f8_subnormal_rounder(format);
    vf normal = (vf)((code << (23 - format->mantissa)) + ((127 - format->bias) << 23));
    vf subnormal = (vf)(rounder + code) - (vf)rounder;
    vf rank = v_from_signed(code);
    vf magnitude = v_select(v_less(rank, v_set((float)(1U << format->mantissa))), subnormal, normal);

    vmask is_nan = v_less(v_from_signed((format->nan == 0x80 ? byte : code) ^ format->nan), v_set(1));
    if (format == &e5m2) { /* the only one with infinities */
        magnitude = v_select(v_less(rank, v_set(0x7c)), magnitude, v_set(INFINITY));
        is_nan = v_less(v_set(0x7c), rank);
    }
    return v_select(is_nan, v_set(NAN), v_with_sign(magnitude, (vf)(byte << 24)));
}

INLINE void store_f8(const f8_format *format, uint8_t *dst, vf value)
{
    vf magnitude = v_abs(value), smallest_normal = (vf)v_set_bits((128 - format->bias) << 23);
    vu rounder = f8_subnormal_rounder(format);
    vu normal = shift_rounded((vu)magnitude - ((127 - format->bias) << 23), 23 - format->mantissa);
    vu subnormal = (vu)(magnitude + (vf)rounder) - rounder;
    vu code = v_select_bits(v_less(magnitude, smallest_normal), subnormal, normal);
    code = v_min_unsigned(code, v_set_bits(format->overflow));
    if (format->nan != format->overflow)
        code = v_select_bits(v_less(v_set(-1), magnitude), code, v_set_bits(format->nan));

    vu sign = (vu)value >> 24 & 0x80;
    if (format->nan == 0x80)
        sign &= code + 0x7f; /* zero has no sign */
    v_store_u8(dst, code | sign);
}

INLINE void widen_row(vf (*load)(const uint8_t *), size_t size, const uint8_t *src, float *dst, size_t count)
{
    size_t whole = count - count % LANES;
    for (size_t i = 0; i < whole; i += LANES)
        v_store(dst + i, load(src + i * size));
    if (whole < count) {
        uint8_t tail[2 * LANES] = {0};
        memcpy(tail, src + whole * size, (count - whole) * size);
        vf values = load(tail);
        memcpy(dst + whole, &values, (count - whole) * sizeof *dst);
    }
}

INLINE void narrow_row(void (*store)(uint8_t *, vf), size_t size, const float *src, uint8_t *dst,
                       size_t count)
{
    size_t whole = count - count % LANES;
    for (size_t i = 0; i < whole; i += LANES)
        store(dst + i * size, v_load(src + i));
    if (whole < count) {
        uint8_t tail[2 * LANES];
        vf values = {0};
        memcpy(&values, src + whole, (count - whole) * sizeof *src);
        store(tail, values);
        memcpy(dst + whole * size, tail, (count - whole) * size);
    }
}

#define DEFINE_CASTS(name, size, load, store)                                                            \
    static inline void decode_##name(const void *src, float *dst, size_t count)                          \
    {                                                                                                    \
        widen_row(load, size, src, dst, count);                                                          \
    }                                                                                                    \
    static inline void encode_##name(const float *src, const float *importance, void *dst, size_t count) \
    {                                                                                                    \
        (void)importance;                                                                                \
        narrow_row(store, size, src, dst, count);                                                        \
    }

#define DEFINE_F8_CASTS(name)                        \
    INLINE vf load_##name(const uint8_t *src)        \
    {                                                \
        return load_f8(&(name), src);                \
    }                                                \
    INLINE void store_##name(uint8_t *dst, vf value) \
    {                                                \
        store_f8(&(name), dst, value);               \
    }                                                \
    DEFINE_CASTS(name, 1, load_##name, store_##name)

DEFINE_CASTS(f16, 2, v_load_f16, v_store_f16)
DEFINE_CASTS(bf16, 2, load_bf16, store_bf16)
DEFINE_F8_CASTS(e4m3)
DEFINE_F8_CASTS(e4m3fnuz)
DEFINE_F8_CASTS(e5m2)
DEFINE_F8_CASTS(e5m2fnuz)

#endif
