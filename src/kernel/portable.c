/* The kernels in portable C. */
#include <math.h>

#include "kernel/half.h"
#include "kernel/levels.h"

static void decode_f16(const void *src, float *dst, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, (const char *)src + 2 * i, 2);
        dst[i] = tp_f16_to_f32(half);
    }
}

static void decode_bf16(const void *src, float *dst, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, (const char *)src + 2 * i, 2);
        dst[i] = tp_bf16_to_f32(half);
    }
}

static void encode_f16(const float *src, const float *importance, void *dst, size_t count)
{
    (void)importance;
    for (size_t i = 0; i < count; i++)
        memcpy((char *)dst + 2 * i, &(uint16_t){tp_f32_to_f16(src[i])}, 2);
}

static void encode_bf16(const float *src, const float *importance, void *dst, size_t count)
{
    (void)importance;
    for (size_t i = 0; i < count; i++)
        memcpy((char *)dst + 2 * i, &(uint16_t){tp_f32_to_bf16(src[i])}, 2);
}

static float from_f8(uint32_t byte, uint32_t mantissa, uint32_t bias, bool fnuz)
{
    uint32_t magnitude = byte & 127;
    if (fnuz ? byte == 128 : mantissa == 3 && magnitude == 127)
        return NAN;
    if (!fnuz && mantissa == 2)
        return tp_f16_to_f32((uint16_t)(byte << 8));
    float value = magnitude >> mantissa
                      ? tp_f32_from_bits((magnitude << (23 - mantissa)) + ((127 - bias) << 23))
                      : (float)magnitude * tp_f32_from_bits((128 - bias - mantissa) << 23);
    return byte & 128 ? -value : value;
}

static uint8_t to_f8(float value, uint32_t mantissa, uint32_t bias, bool fnuz)
{
    uint32_t bits = tp_f32_to_bits(value), magnitude = bits & 0x7fffffff, drop = 23 - mantissa;
    uint32_t code =
        (magnitude - ((127 - bias) << 23) + (1U << (drop - 1)) - 1 + (magnitude >> drop & 1)) >> drop;
    uint32_t rounder = (128 - bias + drop) << 23;
    if (magnitude < (128 - bias) << 23)
        code = tp_f32_to_bits(fabsf(value) + tp_f32_from_bits(rounder)) - rounder;
    uint32_t overflow = fnuz ? 128 : mantissa == 2 && magnitude <= 0x7f800000 ? 124 : 127;
    code = code < overflow ? code : overflow;
    return (uint8_t)(fnuz && code == 0 ? 0 : code | (bits >> 24 & 128));
}

#define DEFINE_F8(name, mantissa, bias, fnuz)                                                     \
    static void decode_##name(const void *src, float *dst, size_t count)                          \
    {                                                                                             \
        for (size_t i = 0; i < count; i++)                                                        \
            dst[i] = from_f8(((const uint8_t *)src)[i], mantissa, bias, fnuz);                    \
    }                                                                                             \
    static void encode_##name(const float *src, const float *importance, void *dst, size_t count) \
    {                                                                                             \
        (void)importance;                                                                         \
        for (size_t i = 0; i < count; i++)                                                        \
            ((uint8_t *)dst)[i] = to_f8(src[i], mantissa, bias, fnuz);                            \
    }

DEFINE_F8(e4m3, 3, 7, false)
DEFINE_F8(e4m3fnuz, 3, 8, true)
DEFINE_F8(e5m2, 2, 15, false)
DEFINE_F8(e5m2fnuz, 2, 16, true)

#define DEFINE_TRANSPOSE(size)                                                                     \
    static void transpose_##size(const void *src, size_t src_stride, void *dst, size_t dst_stride, \
                                 size_t rows, size_t columns)                                      \
    {                                                                                              \
        for (size_t top = 0; top < rows; top += 16)                                                \
            for (size_t c = 0; c < columns; c++)                                                   \
                for (size_t r = top; r < rows && r < top + 16; r++)                                \
                    memcpy((char *)dst + (c * dst_stride + r) * size,                              \
                           (const char *)src + (r * src_stride + c) * size, size);                 \
    }

DEFINE_TRANSPOSE(1)
DEFINE_TRANSPOSE(2)
DEFINE_TRANSPOSE(4)
DEFINE_TRANSPOSE(8)
DEFINE_TRANSPOSE(16)

static void squared_error(const float *exact, const float *approximate, const float *importance, size_t count,
                          tp_error_sums *sums)
{
    for (size_t i = 0; i < count; i++) {
        double weight = importance ? importance[i] : 1, error = (double)exact[i] - approximate[i];
        sums->signal += weight * exact[i] * exact[i];
        sums->noise += weight * error * error;
    }
}

static float max_magnitude(const float *src, size_t count)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t magnitude = tp_f32_to_bits(src[i]) & 0x7fffffff;
        largest = magnitude > largest ? magnitude : largest;
    }
    return tp_f32_from_bits(largest);
}

void tp_kernels_add_c(tp_kernels *kernels)
{
#define ADD(type, name) kernels->decode[type] = decode_##name, kernels->encode[type] = encode_##name
    ADD(TP_TYPE_F16, f16);
    ADD(TP_TYPE_BF16, bf16);
    ADD(TP_TYPE_F8_E4M3, e4m3);
    ADD(TP_TYPE_F8_E4M3FNUZ, e4m3fnuz);
    ADD(TP_TYPE_F8_E5M2, e5m2);
    ADD(TP_TYPE_F8_E5M2FNUZ, e5m2fnuz);
    kernels->transpose[0] = transpose_1;
    kernels->transpose[1] = transpose_2;
    kernels->transpose[2] = transpose_4;
    kernels->transpose[3] = transpose_8;
    kernels->transpose[4] = transpose_16;
    kernels->squared_error = squared_error;
    kernels->max_magnitude = max_magnitude;
}
