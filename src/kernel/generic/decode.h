/* Block decoders. A vector holds consecutive values of one group. */
#ifndef TP_KERNEL_GENERIC_DECODE_H
#define TP_KERNEL_GENERIC_DECODE_H

#include "kernel/generic/fields.h"
#include "kernel/half.h"

/* The scales of the groups and then their minimums, a byte each. Four at a time are cut from a word. */
INLINE void unpack_scales(const layout *type, const uint8_t *block, uint32_t quads[4])
{
    if (type == &q3_k) {
        UNROLL
        for (size_t k = 0; k < 4; k++) {
            uint32_t low =
                read_word(block + plane_byte(type->scale.low, 4 * k)) >> plane_shift(type->scale.low, 4 * k);
            uint32_t high = read_word(block + type->scale.high.at) >> plane_shift(type->scale.high, 4 * k);
            quads[k] = (low & 0x0f0f0f0f) | (high & 0x03030303) << 4;
        }
        return;
    }
    UNROLL
    for (size_t k = 0; k < 2; k++) {
        uint32_t first = read_word(block + 4 + 4 * k), last = read_word(block + 12) >> 4 * k;
        quads[2 * k] = first & 0x3f3f3f3f;
        quads[2 * k + 1] = (last & 0x0f0f0f0f) | (first >> 2 & 0x30303030);
    }
}

/* Fills `steps` with d * scale for each group and, after those, dmin * minimum. */
INLINE void read_steps(const layout *type, const uint8_t *block, float steps[2 * MAX_GROUPS])
{
    const size_t groups = group_count(type), count = type->has_minimum ? 2 * groups : groups;
    float d = read_half(block + type->d_at), dmin = type->has_minimum ? read_half(block + type->d_at + 2) : 0;
    bool unpacked = type == &q3_k || type == &q4_k || type == &q5_k;
    uint32_t quads[4];
    if (unpacked)
        unpack_scales(type, block, quads);
    UNROLL
    for (size_t i = 0; i < count; i += LANES) {
        vu scales = unpacked ? v_load_u8((const uint8_t *)quads + i) : read_field(block, type->scale, i);
        vf factor = v_select(v_less(v_from_signed(lane_numbers() + (uint32_t)i), v_set((float)groups)),
                             v_set(d), v_set(dmin));
        v_store(steps + i, factor * v_from_signed(scales - type->scale_zero));
    }
}

INLINE void decode_grouped_block(const layout *type, const uint8_t *block, const float *steps, float *dst)
{
    UNROLL
    for (size_t g = 0; g < group_count(type); g++) {
        UNROLL
        for (size_t k = 0; k < type->group_length; k += LANES) {
            size_t i = g * type->group_length + k;
            vf scaled = steps[g] * read_levels(type, block, i);
            v_store(dst + i, type->has_minimum ? scaled - steps[group_count(type) + g] : scaled);
        }
    }
}

/* Several blocks' steps are worked out first: they are then broadcast from memory, which is free, and nothing
 * waits for them. */
INLINE void decode_grouped(const layout *type, const uint8_t *src, float *dst, size_t count)
{
    enum {
        AHEAD = 8
    };
    float steps[AHEAD][2 * MAX_GROUPS];
    for (size_t left = count / type->length; left > 0;) {
        size_t blocks = left < AHEAD ? left : AHEAD;
        for (size_t b = 0; b < blocks; b++)
            read_steps(type, src + b * type->bytes, steps[b]);
        for (size_t b = 0; b < blocks; b++, src += type->bytes, dst += type->length)
            decode_grouped_block(type, src, steps[b], dst);
        left -= blocks;
    }
}

INLINE float read_exponent(uint8_t byte)
{
    return tp_f32_from_bits(byte < 2 ? 0x200000U << byte : (uint32_t)(byte - 1) << 23);
}

INLINE void decode_plain(const layout *type, const uint8_t *src, float *dst, size_t count)
{
    for (size_t at = 0; at < count; at += type->length, src += type->bytes) {
        float d = type == &mxfp4 ? read_exponent(src[0]) : read_half(src + type->d_at);
        float minimum = type->has_minimum ? read_half(src + type->d_at + 2) : 0;
        UNROLL
        for (size_t i = 0; i < type->length; i += LANES) {
            vf scaled = d * read_levels(type, src, i);
            v_store(dst + at + i, type->has_minimum ? scaled + minimum : scaled);
        }
    }
}

/* Each multiplication by 3 lifts the next digit out of the byte. */
INLINE void decode_trits(const uint8_t *bytes, size_t run, size_t digits, float d, float *dst)
{
    for (size_t k = 0; k < run; k += LANES) {
        vu fraction = v_load_u8(bytes + k);
        for (size_t digit = 0; digit < digits; digit++) {
            fraction = (fraction & 0xff) * 3;
            vf values = d * v_from_signed((fraction >> 8) - 1);
            memcpy(dst + digit * run + k, &values, (run < LANES ? run : LANES) * sizeof *dst);
        }
    }
}

static void decode_tq1_0(const void *src, float *dst, size_t count)
{
    const uint8_t *block = src;
    for (size_t at = 0; at < count; at += tq1_0.length, block += tq1_0.bytes) {
        float d = read_half(block + tq1_0.d_at);
        uint8_t last[16] = {block[48], block[49], block[50], block[51]};
        decode_trits(block, 32, 5, d, dst + at);
        decode_trits(block + 32, 16, 5, d, dst + at + 160);
        decode_trits(last, 4, 4, d, dst + at + 240);
    }
}

#define DEFINE_DECODER(type, method)                                     \
    static void decode_##type(const void *src, float *dst, size_t count) \
    {                                                                    \
        method(&(type), src, dst, count);                                \
    }

DEFINE_DECODER(q4_0, decode_plain)
DEFINE_DECODER(q4_1, decode_plain)
DEFINE_DECODER(q5_0, decode_plain)
DEFINE_DECODER(q5_1, decode_plain)
DEFINE_DECODER(q8_0, decode_plain)
DEFINE_DECODER(iq4_nl, decode_plain)
DEFINE_DECODER(mxfp4, decode_plain)
DEFINE_DECODER(tq2_0, decode_plain)
DEFINE_DECODER(q2_k, decode_grouped)
DEFINE_DECODER(q3_k, decode_grouped)
DEFINE_DECODER(q4_k, decode_grouped)
DEFINE_DECODER(q5_k, decode_grouped)
DEFINE_DECODER(q6_k, decode_grouped)
DEFINE_DECODER(iq4_xs, decode_grouped)

#endif
