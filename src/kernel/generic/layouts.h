/* Where the fields of ggml's blocks lie. The decoders and the encoders both work from these tables. */
#ifndef TP_KERNEL_GENERIC_LAYOUTS_H
#define TP_KERNEL_GENERIC_LAYOUTS_H

#include "kernel/generic/types.h"

enum {
    MAX_BLOCK_LENGTH = 256,
    MAX_BLOCK_BYTES = 210,
    MAX_GROUPS = 16,
    MAX_GROUP_LENGTH = 32
};

/* Fields of `bits` bits, from byte `at` on. `run` consecutive fields go to as many consecutive bytes; the
 * next ones take the next higher bits of the same bytes, until these are full. With 4 bits and a run of 16:
 *
 *     byte         0    1   ...  15     16   17  ...
 *     low bits     0    1   ...  15     32   33  ...
 *     high bits   16   17   ...  31     48   49  ...
 */
typedef struct plane {
    unsigned at, bits, run;
} plane;

INLINE size_t plane_byte(plane p, size_t i)
{
    return p.at + i / (p.run * 8 / p.bits) * p.run + i % p.run;
}

INLINE unsigned plane_shift(plane p, size_t i)
{
    return (unsigned)(i / p.run % (8 / p.bits)) * p.bits;
}

/* An unsigned number with its low bits in one plane and the rest, if any, in another. */
typedef struct field {
    plane low, high;
} field;

/* value = d * scale * level(code) - dmin * minimum
 *
 * d and dmin are F16. Blocks of 256 give each group of values a small integer scale and, if they have dmin, a
 * minimum. Blocks of 32 have neither, and add their F16 minimum as it is. */
typedef struct layout {
    size_t length, bytes, group_length;
    unsigned d_at;
    bool has_minimum; /* dmin follows d */
    field code;
    uint32_t code_zero; /* level(code) = code - code_zero, unless there is a table */
    const float *levels;
    field scale;
    uint32_t scale_zero;
} layout;

static const float iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};

/* Twice the values of E2M1. */
static const float mxfp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* clang-format off */
#define BLOCK(values, size, group) .length = (values), .bytes = (size), .group_length = (group)

static const layout q4_0   = {BLOCK(32, 18, 32), .code.low = {2, 4, 16}, .code_zero = 8};
static const layout q4_1   = {BLOCK(32, 20, 32), .code.low = {4, 4, 16}, .has_minimum = true};
static const layout q5_0   = {BLOCK(32, 22, 32), .code = {{6, 4, 16}, {2, 1, 1}}, .code_zero = 16};
static const layout q5_1   = {BLOCK(32, 24, 32), .code = {{8, 4, 16}, {4, 1, 1}}, .has_minimum = true};
static const layout iq4_nl = {BLOCK(32, 18, 32), .code.low = {2, 4, 16}, .levels = iq4_levels};
static const layout tq2_0  = {BLOCK(256, 66, 256), .code.low = {0, 2, 32}, .code_zero = 1, .d_at = 64};
static const layout q3_k   = {BLOCK(256, 110, 16), .code = {{32, 2, 32}, {0, 1, 32}}, .code_zero = 4,
                              .scale = {{96, 4, 8}, {104, 2, 4}}, .scale_zero = 32, .d_at = 108};
static const layout iq4_xs = {BLOCK(256, 136, 32), .code.low = {8, 4, 16}, .levels = iq4_levels,
                              .scale = {{4, 4, 1}, {2, 2, 1}}, .scale_zero = 32};

/* The codes of Q8_0 and the scales of Q6_K are signed bytes: their zero point flips the top bit. */
static const layout q8_0   = {BLOCK(32, 34, 32), .code.low = {2, 8, 32}, .code_zero = 128};
static const layout q6_k   = {BLOCK(256, 210, 16), .code = {{0, 4, 64}, {128, 2, 32}}, .code_zero = 32,
                              .scale.low = {192, 8, 16}, .scale_zero = 128, .d_at = 208};

/* Q2_K has its 16 scales and then its 16 minimums in one plane. Q4_K and Q5_K have 8 of each, of 6 bits:
 *
 *     bytes 4 to 7      scales 0 to 3, under the top 2 bits of scales 4 to 7
 *     bytes 8 to 11     the same for the minimums
 *     bytes 12 to 15    the low 4 bits of scales 4 to 7, under those of minimums 4 to 7
 */
static const layout q2_k   = {BLOCK(256, 84, 16), .code.low = {16, 2, 32}, .has_minimum = true,
                              .scale.low = {0, 4, 16}, .d_at = 80};
static const layout q4_k   = {BLOCK(256, 144, 32), .code.low = {16, 4, 32}, .has_minimum = true};
static const layout q5_k   = {BLOCK(256, 176, 32), .code = {{48, 4, 32}, {16, 1, 32}}, .has_minimum = true};

/* MXFP4 has a bare exponent for d: 2^(byte 0 - 128). */
static const layout mxfp4  = {BLOCK(32, 17, 32), .code.low = {1, 4, 16}, .levels = mxfp4_levels};

/* TQ1_0 has five base-3 digits to a byte, as a fraction of 256: 5 * 32 values, then 5 * 16, then 4 * 4. */
static const layout tq1_0  = {BLOCK(256, 54, 256), .code_zero = 1, .d_at = 52};

/* The blocks of March 2023: see kernel/legacy.c. */
static const layout q4_0_v1 = {BLOCK(32, 20, 32), .code_zero = 8};
static const layout q4_1_v1 = {BLOCK(32, 24, 32), .has_minimum = true};
/* clang-format on */

INLINE size_t group_count(const layout *type)
{
    return type->length / type->group_length;
}

INLINE uint32_t field_max(field f)
{
    return (1U << (f.low.bits + f.high.bits)) - 1;
}

/* What to XOR with a stored field to make it unsigned. */
INLINE uint32_t field_flip(field f)
{
    return f.low.bits == 8 ? 0x80 : 0;
}

#endif
