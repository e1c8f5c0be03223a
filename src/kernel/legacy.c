/* The blocks of 2023. Each holds 32 values:
 *
 *   scale, [minimum]   F32 in the Q4 and Q8 types, F16 in the Q5 types
 *   [fifth bits]       bit i of a 32-bit word belongs to value i
 *   codes              V1: byte j holds values 2j (low nibble) and 2j + 1; V2: values j and j + 16
 */
#include <math.h>

#include "kernel/half.h"
#include "kernel/kernels.h"
#include "kernel/repack.h"

enum {
    LENGTH = 32
};

typedef struct legacy_layout {
    tp_type today;
    size_t scale_bytes; /* of the scale, and of the minimum */
    size_t scales;      /* 2 with a minimum */
    int bits;
    bool adjacent;
} legacy_layout;

static const legacy_layout layouts[TP_TYPE_COUNT] = {
    [TP_TYPE_Q4_0_V1] = {TP_TYPE_Q4_0, 4, 1, 4, true},  [TP_TYPE_Q4_1_V1] = {TP_TYPE_Q4_1, 4, 2, 4, true},
    [TP_TYPE_Q5_0_V1] = {TP_TYPE_Q5_0, 2, 1, 5, true},  [TP_TYPE_Q5_1_V1] = {TP_TYPE_Q5_1, 2, 2, 5, true},
    [TP_TYPE_Q8_0_V1] = {TP_TYPE_Q8_0, 4, 1, 8, false}, [TP_TYPE_Q4_0_V2] = {TP_TYPE_Q4_0, 4, 1, 4, false},
    [TP_TYPE_Q4_1_V2] = {TP_TYPE_Q4_1, 4, 2, 4, false},
};

static size_t code_bytes(const legacy_layout *layout)
{
    return (size_t)layout->bits * LENGTH / 8;
}

static float read_scale(const legacy_layout *layout, const uint8_t **src)
{
    uint32_t bits = 0;
    memcpy(&bits, *src, layout->scale_bytes);
    *src += layout->scale_bytes;
    return layout->scale_bytes == 4 ? tp_f32_from_bits(bits) : tp_f16_to_f32((uint16_t)bits);
}

static int nibble(const legacy_layout *layout, const uint8_t *nibbles, size_t i)
{
    return (layout->adjacent ? nibbles[i / 2] >> (i % 2 * 4) : nibbles[i % 16] >> (i / 16 * 4)) & 15;
}

static int code(const legacy_layout *layout, const uint8_t *codes, size_t i)
{
    if (layout->bits == 8)
        return (int8_t)codes[i];
    int stored = layout->bits == 4 ? nibble(layout, codes, i)
                                   : nibble(layout, codes + 4, i) | (codes[i / 8] >> i % 8 & 1) << 4;
    return layout->scales == 2 ? stored : stored - (1 << (layout->bits - 1));
}

static void decode(const legacy_layout *layout, const uint8_t *src, float *dst, size_t count)
{
    for (size_t at = 0; at < count; at += LENGTH, src += code_bytes(layout)) {
        float scale = read_scale(layout, &src);
        float minimum =
            layout->scales == 2 ? read_scale(layout, &src) : -0.0F; /* adding -0 changes nothing */
        for (size_t i = 0; i < LENGTH; i++)
            dst[at + i] = scale * (float)code(layout, src, i) + minimum;
    }
}

#define DEFINE_DECODE(name, type)                                        \
    static void decode_##name(const void *src, float *dst, size_t count) \
    {                                                                    \
        decode(&layouts[type], src, dst, count);                         \
    }

DEFINE_DECODE(q4_0_v1, TP_TYPE_Q4_0_V1)
DEFINE_DECODE(q4_1_v1, TP_TYPE_Q4_1_V1)
DEFINE_DECODE(q5_0_v1, TP_TYPE_Q5_0_V1)
DEFINE_DECODE(q5_1_v1, TP_TYPE_Q5_1_V1)
DEFINE_DECODE(q8_0_v1, TP_TYPE_Q8_0_V1)
DEFINE_DECODE(q4_0_v2, TP_TYPE_Q4_0_V2)
DEFINE_DECODE(q4_1_v2, TP_TYPE_Q4_1_V2)

void tp_kernels_add_legacy_decoders(tp_kernels *kernels)
{
    kernels->decode[TP_TYPE_Q4_0_V1] = decode_q4_0_v1;
    kernels->decode[TP_TYPE_Q4_1_V1] = decode_q4_1_v1;
    kernels->decode[TP_TYPE_Q5_0_V1] = decode_q5_0_v1;
    kernels->decode[TP_TYPE_Q5_1_V1] = decode_q5_1_v1;
    kernels->decode[TP_TYPE_Q8_0_V1] = decode_q8_0_v1;
    kernels->decode[TP_TYPE_Q4_0_V2] = decode_q4_0_v2;
    kernels->decode[TP_TYPE_Q4_1_V2] = decode_q4_1_v2;
}

tp_type tp_repacked_type(tp_type legacy)
{
    return layouts[legacy].today;
}

bool tp_repack(tp_type legacy, const void *src, void *dst, size_t count)
{
    const legacy_layout *layout = &layouts[legacy];
    const uint8_t *in = src;
    uint8_t *out = dst;
    bool finite = true;
    for (size_t at = 0; at < count; at += LENGTH) {
        for (size_t i = 0; i < layout->scales; i++, out += 2) {
            uint16_t half = tp_f32_to_f16(read_scale(layout, &in));
            finite = finite && isfinite(tp_f16_to_f32(half));
            memcpy(out, &half, sizeof half);
        }
        memcpy(out, in, code_bytes(layout));
        in += code_bytes(layout);
        out += code_bytes(layout);
        for (size_t j = 0; layout->adjacent && j < 16; j++) /* the nibbles end the block */
            (out - 16)[j] = (uint8_t)(nibble(layout, in - 16, j) | nibble(layout, in - 16, j + 16) << 4);
    }
    return finite;
}
