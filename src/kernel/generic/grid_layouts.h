/* Where the fields of the blocks of IQ1 to IQ3 lie. The decoders and the encoders both work from these
 * tables. */
#ifndef TP_KERNEL_GENERIC_GRID_LAYOUTS_H
#define TP_KERNEL_GENERIC_GRID_LAYOUTS_H

#include "kernel/codebooks.h"
#include "kernel/generic/layouts.h"

enum {
    GRID_BLOCK = 256,
    OCTET = 8,        /* values whose signs are stored together: one vector, or two in IQ3 */
    SHIFTED_DOWN = 4, /* added to a digit of IQ1 */
};

/* Fields of `bits` bits in a block that is read as one little-endian number. They come in fours: field n
 * starts at bit `at + n / 4 * stride + n % 4 * step`. */
typedef struct bit_fields {
    unsigned at, bits, step, stride;
} bit_fields;

INLINE size_t field_start(bit_fields f, size_t n)
{
    return f.at + n / 4 * f.stride + n % 4 * f.step;
}

/* value = d * (2 * scale + 1) * levels[digit], negated if its sign bit is set
 *
 * d is an F16, each group has a scale, and each vector has the index of a grid's entry, which gives its
 * digits. Where an octet has 7 sign bits, the eighth makes their number even. IQ1 has no signs: its levels
 * are -1, 0 and 1, all shifted up or down by an eighth. */
typedef struct grid_type {
    layout block;
    tp_codebook_name grid;
    size_t dimension, level_count;
    size_t shift_length; /* values that share a shift, or 0 */
    bit_fields d, scale, index_low, index_high, signs, shift;
    float levels[16];
} grid_type;

/* clang-format off */
#define EVERY(at, bits, step) {(at), (bits), (step), 4 * (step)}
#define PACKED(byte, bits) EVERY(8 * (byte), (bits), (bits))

#define IQ1_LEVELS .dimension = 8, .level_count = 3, .levels = {0.125F, 1.125F, -0.875F, 0, -0.125F, 0.875F, -1.125F}
#define IQ2_LEVELS .dimension = 8, .level_count = 3, .levels = {1, 25.0F / 8, 43.0F / 8}

static const grid_type iq1_s = {
    {BLOCK(256, 50, 32)}, TP_CODEBOOK_IQ1, IQ1_LEVELS, .shift_length = 32, .d = PACKED(0, 4),
    .index_low = PACKED(2, 8), .index_high = {8 * 34, 3, 3, 16},
    .scale = EVERY(8 * 34 + 12, 3, 16), .shift = EVERY(8 * 34 + 15, 1, 16)};
static const grid_type iq1_m = {
    {BLOCK(256, 56, 16)}, TP_CODEBOOK_IQ1, IQ1_LEVELS, .shift_length = 8, .d = EVERY(8 * 48 + 12, 4, 16),
    .index_low = PACKED(0, 8), .index_high = EVERY(8 * 32, 3, 4),
    .scale = {8 * 48, 3, 3, 16}, .shift = EVERY(8 * 32 + 3, 1, 4)};
static const grid_type iq2_xxs = {
    {BLOCK(256, 66, 32)}, TP_CODEBOOK_IQ2_XXS, IQ2_LEVELS, .d = PACKED(0, 4),
    .index_low = {8 * 2, 8, 8, 64}, .signs = {8 * 6, 7, 7, 64}, .scale = EVERY(8 * 6 + 28, 4, 64)};
static const grid_type iq2_xs = {
    {BLOCK(256, 74, 16)}, TP_CODEBOOK_IQ2_XS, IQ2_LEVELS, .d = PACKED(0, 4),
    .index_low = EVERY(8 * 2, 9, 16), .signs = EVERY(8 * 2 + 9, 7, 16), .scale = PACKED(66, 4)};
static const grid_type iq2_s = {
    {BLOCK(256, 82, 16)}, TP_CODEBOOK_IQ2_S, IQ2_LEVELS, .d = PACKED(0, 4),
    .index_low = PACKED(2, 8), .signs = PACKED(34, 8), .index_high = PACKED(66, 2), .scale = PACKED(74, 4)};
static const grid_type iq3_xxs = {
    {BLOCK(256, 98, 32)}, TP_CODEBOOK_IQ3_XXS, .dimension = 4, .level_count = 8,
    .levels = {1, 3, 5, 7, 9, 11, 13, 15.5F}, .d = PACKED(0, 4),
    .index_low = PACKED(2, 8), .signs = {8 * 66, 7, 7, 32}, .scale = EVERY(8 * 66 + 28, 4, 32)};
static const grid_type iq3_s = {
    {BLOCK(256, 110, 32)}, TP_CODEBOOK_IQ3_S, .dimension = 4, .level_count = 8,
    .levels = {1, 3, 5, 7, 9, 11, 13, 15}, .d = PACKED(0, 4),
    .index_low = PACKED(2, 8), .index_high = PACKED(66, 1), .signs = PACKED(74, 8), .scale = PACKED(106, 4)};
/* clang-format on */

INLINE bool has_parity(const grid_type *type)
{
    return type->signs.bits == OCTET - 1;
}

#endif
