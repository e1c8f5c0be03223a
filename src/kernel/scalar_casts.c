/* Casts of the types that models use too little to deserve vector code. */
#include <string.h>

#include "kernel/half.h"
#include "kernel/kernels.h"

#define DEFINE_DECODE(name, element)                                            \
    static void decode_##name(const void *src, float *dst, size_t count)        \
    {                                                                           \
        for (size_t i = 0; i < count; i++) {                                    \
            element value;                                                      \
            memcpy(&value, (const char *)src + i * sizeof value, sizeof value); \
            dst[i] = (float)value;                                              \
        }                                                                       \
    }

DEFINE_DECODE(f64, double)
DEFINE_DECODE(i8, int8_t)
DEFINE_DECODE(u8, uint8_t)
DEFINE_DECODE(i16, int16_t)
DEFINE_DECODE(u16, uint16_t)
DEFINE_DECODE(i32, int32_t)
DEFINE_DECODE(u32, uint32_t)
DEFINE_DECODE(i64, int64_t)
DEFINE_DECODE(u64, uint64_t)

static void decode_f32(const void *src, float *dst, size_t count)
{
    if (count > 0)
        memmove(dst, src, count * sizeof *dst);
}

static void decode_bool(const void *src, float *dst, size_t count)
{
    const uint8_t *bytes = src;
    for (size_t i = 0; i < count; i++)
        dst[i] = bytes[i] ? 1.0F : 0.0F;
}

/* A bare exponent: 2^(byte - 127), where 255 is NaN. */
static void decode_e8m0(const void *src, float *dst, size_t count)
{
    const uint8_t *bytes = src;
    for (size_t i = 0; i < count; i++)
        dst[i] =
            tp_f32_from_bits((uint32_t)bytes[i] << 23 | (bytes[i] == 0 || bytes[i] == 255 ? 1U << 22 : 0));
}

static void decode_nibbles(const uint8_t *src, const float values[16], float *dst, size_t count)
{
    for (size_t i = 0; i < count; i++)
        dst[i] = values[src[i / 2] >> (i % 2 * 4) & 15];
}

static void decode_f4(const void *src, float *dst, size_t count)
{
    static const float values[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    decode_nibbles(src, values, dst, count);
}

static void decode_i4(const void *src, float *dst, size_t count)
{
    static const float values[16] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
    decode_nibbles(src, values, dst, count);
}

static void decode_u4(const void *src, float *dst, size_t count)
{
    static const float values[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    decode_nibbles(src, values, dst, count);
}

static void encode_f64(const float *src, const float *importance, void *dst, size_t count)
{
    (void)importance;
    for (size_t i = 0; i < count; i++) {
        double value = src[i];
        memcpy((char *)dst + i * sizeof value, &value, sizeof value);
    }
}

static void encode_f32(const float *src, const float *importance, void *dst, size_t count)
{
    (void)importance;
    if (count > 0)
        memmove(dst, src, count * sizeof *src);
}

void tp_kernels_add_scalar_casts(tp_kernels *kernels)
{
    kernels->decode[TP_TYPE_F64] = decode_f64;
    kernels->decode[TP_TYPE_F32] = decode_f32;
    kernels->decode[TP_TYPE_F8_E8M0] = decode_e8m0;
    kernels->decode[TP_TYPE_F4] = decode_f4;
    kernels->decode[TP_TYPE_BOOL] = decode_bool;
    kernels->decode[TP_TYPE_I4] = decode_i4;
    kernels->decode[TP_TYPE_U4] = decode_u4;
    kernels->decode[TP_TYPE_I8] = decode_i8;
    kernels->decode[TP_TYPE_U8] = decode_u8;
    kernels->decode[TP_TYPE_I16] = decode_i16;
    kernels->decode[TP_TYPE_U16] = decode_u16;
    kernels->decode[TP_TYPE_I32] = decode_i32;
    kernels->decode[TP_TYPE_U32] = decode_u32;
    kernels->decode[TP_TYPE_I64] = decode_i64;
    kernels->decode[TP_TYPE_U64] = decode_u64;
    kernels->encode[TP_TYPE_F64] = encode_f64;
    kernels->encode[TP_TYPE_F32] = encode_f32;
}
