/* Conversions of single values between F32 and the two 16-bit float types. For rows, use the kernels. */
#ifndef TP_KERNEL_HALF_H
#define TP_KERNEL_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t tp_f32_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float tp_f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Exact. A NaN keeps its payload and becomes quiet, as it does in hardware. */
static inline float tp_f16_to_f32(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7fffU;
    uint32_t bits = (magnitude << 13) + (112U << 23);
    if (magnitude < 0x400)
        bits = tp_f32_to_bits((float)magnitude * 0x1p-24F);
    else if (magnitude >= 0x7c00)
        bits |= magnitude > 0x7c00 ? 0x7fc00000 : 0x7f800000;
    return tp_f32_from_bits(sign | bits);
}

/* Rounds to nearest, ties to even; too large a value becomes infinity. */
static inline uint16_t tp_f32_to_f16(float value)
{
    uint32_t bits = tp_f32_to_bits(value);
    uint32_t magnitude = bits & 0x7fffffff;
    uint32_t half;
    if (magnitude > 0x7f800000)
        half = 0x7e00 | (magnitude >> 13 & 0x3ff);
    else if (magnitude >= 143U << 23)
        half = 0x7c00;
    else if (magnitude < 113U << 23) /* a subnormal: the last place of 0.5 is worth 2^-24, so adding rounds */
        half = tp_f32_to_bits(tp_f32_from_bits(magnitude) + 0.5F) - tp_f32_to_bits(0.5F);
    else
        half = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}

static inline float tp_bf16_to_f32(uint16_t half)
{
    return tp_f32_from_bits((uint32_t)half << 16);
}

/* Rounds to nearest, ties to even; every NaN becomes the positive quiet one. */
static inline uint16_t tp_f32_to_bf16(float value)
{
    uint32_t bits = tp_f32_to_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fc0;
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#endif
