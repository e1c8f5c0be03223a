/* Two of ggml's types whose blocks are like no other's.
 *
 * NVFP4: 4 scales in E4M3, and then for each of them 16 values in E2M1.
 * Q1_0: an F16, and for each of 128 values a bit that is set for plus that and clear for minus. */
#include "kernel/family.h"

#include "kernel/generic/fields.h"
#include "kernel/generic/group.h"
#include "kernel/kernels.h"

static const layout nvfp4 = {BLOCK(64, 36, 16), .code.low = {4, 4, 8}};
static const layout q1_0 = {BLOCK(128, 18, 128)};

enum {
    E4M3_NAN = 127,
    E4M3_REBIAS = (127 - 7) << 3, /* makes a code the top bits of a float */
    NVFP4_TRIALS = 8
};

static void decode_q1_0(const void *src, float *dst, size_t count)
{
    const uint8_t *block = src;
    for (size_t at = 0; at < count; at += q1_0.length, block += q1_0.bytes) {
        vu d = (vu)v_set(read_half(block));
        UNROLL
        for (size_t i = 0; i < q1_0.length; i += LANES) {
            vu signs = v_set_bits(~read_word(block + 2 + i / 32 * 4) >> i % 32) >> lane_numbers() << 31;
            v_store(dst + at + i, (vf)(d ^ signs));
        }
    }
}

/* The bytes that ggml writes. */
static void round_q1_0(batch *b, const layout *type)
{
    vf sum = {0};
    for (size_t i = 0; i < type->length; i += 32) {
        vu bits = {0};
        for (uint32_t k = 0; k < 32; k++) {
            sum += v_abs(b->x[i + k]);
            bits |= v_select_bits(v_less(b->x[i + k], v_set(0)), v_set_bits(0), v_set_bits(1U << k));
        }
        put_bits(b, 2 + i / 8, bits);
    }
    put_half(b, 0, sum / (float)type->length);
}

static void encode_q1_0(const float *src, const float *importance, void *dst, size_t count)
{
    (void)importance;
    encode_blocks(&q1_0, round_q1_0, src, NULL, dst, count);
}

/* The value of an E4M3 code that has no sign. */
INLINE vf e4m3_value(vu code)
{
    vf subnormal = v_from_signed(code) * 0x1p-9F;
    return v_select(v_less(subnormal, v_set(0x1p-6F)), subnormal, (vf)((code + E4M3_REBIAS) << 20));
}

static void decode_nvfp4(const void *src, float *dst, size_t count)
{
    const uint8_t *block = src;
    for (size_t at = 0; at < count; at += nvfp4.length, block += nvfp4.bytes) {
        uint8_t scales[16] = {0}, codes[64];
        for (size_t g = 0; g < 4; g++) {
            uint64_t pairs, nibbles[2];
            memcpy(&pairs, block + 4 + 8 * g, sizeof pairs);
            nibbles[0] = pairs;
            nibbles[1] = pairs >> 4; /* the look-up ignores high bits */
            memcpy(codes + 16 * g, nibbles, sizeof nibbles);
            scales[g] = block[g] == E4M3_NAN ? 0 : block[g] & 0x7f;
        }
        vf steps = e4m3_value(v_load_u8(scales)) * 0.5F;
        UNROLL
        for (size_t i = 0; i < nvfp4.length; i += LANES)
            v_store(dst + at + i, steps[i / 16] * v_lookup(mxfp4_levels, v_load_u8(codes + i)));
    }
}

/* The nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6. Adding a large power of two drops the bits below. */
INLINE vf nearest_e2m1(vf x, vf inverse)
{
    vf level = v_min(v_abs(x) * inverse, v_set(6));
    vf rounder = v_max((vf)((vu)level & 0x7f800000), v_set(1)) * 0x1p22F;
    return level + rounder - rounder;
}

/* Tries the scales from one that clips the largest value a little to one that puts it below level 4. */
INLINE vu choose_e4m3(const vf *x, const vf *w)
{
    vf covering = v_min(largest_magnitude(x, nvfp4.group_length) / 6.0F, v_set(448));
    vf below = v_select(v_less(covering, v_set(0x1p-6F)), v_from_signed(v_truncate(covering * 0x1p9F)),
                        v_from_signed(((vu)covering >> 20) - E4M3_REBIAS));
    vu code = v_truncate(v_clamp(below - 1.0F, v_set(1), v_set(E4M3_NAN - NVFP4_TRIALS))), best = code;
    vf least = v_set(INFINITY);
    for (size_t trial = 0; trial < NVFP4_TRIALS; trial++, code += 1) {
        vf scale = e4m3_value(code), inverse = 1.0F / scale, error = {0};
        UNROLL_SEARCH
        for (size_t i = 0; i < nvfp4.group_length; i++) {
            vf miss = v_fma(nearest_e2m1(x[i], inverse), scale, -v_abs(x[i]));
            error = v_fma(w[i] * miss, miss, error);
        }
        best = v_select_bits(v_less(error, least), code, best);
        least = v_min(error, least);
    }
    return best;
}

static void search_nvfp4(batch *b, const layout *type)
{
    vf w[MAX_BLOCK_LENGTH];
    weigh_block(b, &nvfp4, 0.4F, w);
    for (size_t first = 0; first < type->length; first += nvfp4.group_length) {
        vu scale = choose_e4m3(b->x + first, w + first), codes[16];
        vf inverse = 1.0F / e4m3_value(scale);
        for (size_t i = 0; i < nvfp4.group_length; i++) {
            vf x = b->x[first + i], level = nearest_e2m1(x, inverse);
            vu code =
                v_select_bits(v_less(level, v_set(1)), v_truncate(level + level), ((vu)level >> 22) - 252);
            codes[i] = code | ((vu)x >> 28 & (code + 7) & 8); /* zero has no sign */
        }
        for (size_t i = 0; i < nvfp4.group_length; i += 4)
            b->quads[(first + i) / 4] = make_quad(codes + i);
        put_bits(b, first / nvfp4.group_length, scale);
    }
    put_codes(b, &nvfp4);
}

static void encode_nvfp4(const float *src, const float *importance, void *dst, size_t count)
{
    encode_blocks(&nvfp4, search_nvfp4, src, importance, dst, count);
}

TP_FAMILY(nvfp4_q1_0, tp_kernels *kernels)
{
    kernels->decode[TP_TYPE_NVFP4] = decode_nvfp4;
    kernels->encode[TP_TYPE_NVFP4] = encode_nvfp4;
    kernels->decode[TP_TYPE_Q1_0] = decode_q1_0;
    kernels->encode[TP_TYPE_Q1_0] = encode_q1_0;
}
