/* The decoders of IQ1 to IQ3. */
#include "kernel/family.h"

#include "kernel/generic/fields.h"
#include "kernel/generic/grid_layouts.h"
#include "kernel/kernels.h"

INLINE uint32_t read_bits(const uint8_t *block, bit_fields f, size_t n)
{
    size_t start = field_start(f, n);
    uint32_t bytes = block[start / 8];
    if (start % 8 + f.bits > 8)
        bytes |= (uint32_t)block[start / 8 + 1] << 8;
    return bytes >> start % 8 & ((1U << f.bits) - 1);
}

/* A block with its fields spread out. */
typedef struct unpacked_block {
    uint8_t digits[GRID_BLOCK];
    uint8_t signs[GRID_BLOCK / OCTET];
    float steps[MAX_GROUPS];
} unpacked_block;

INLINE void unpack_vector(const grid_type *type, const tp_codebook *grid, const uint8_t *block, size_t v,
                          uint8_t *dst)
{
    uint32_t index = read_bits(block, type->index_low, v) | read_bits(block, type->index_high, v) << 8;
    uint64_t digits;
    memcpy(&digits, grid->digits[index], sizeof digits);
    if (type->shift_length)
        digits += read_bits(block, type->shift, v * type->dimension / type->shift_length) *
                  (SHIFTED_DOWN * 0x0101010101010101U);
    memcpy(dst, &digits, type->dimension);
}

INLINE void unpack_block(const grid_type *type, const tp_codebook *grid, const uint8_t *block,
                         unpacked_block *dst)
{
    uint32_t half = 0;
    UNROLL
    for (size_t n = 0; n < 4; n++)
        half |= read_bits(block, type->d, n) << 4 * n;
    float d = half_to_float((uint16_t)half);
    UNROLL
    for (size_t g = 0; g < group_count(&type->block); g++)
        dst->steps[g] = d * (float)(2 * read_bits(block, type->scale, g) + 1);
    _Pragma("GCC unroll 64") for (size_t v = 0; v < GRID_BLOCK / type->dimension; v++)
        unpack_vector(type, grid, block, v, dst->digits + v * type->dimension);
    _Pragma("GCC unroll 32") for (size_t o = 0; o < GRID_BLOCK / OCTET; o++)
    {
        uint32_t signs = read_bits(block, type->signs, o);
        dst->signs[o] = (uint8_t)(has_parity(type) ? signs | (uint32_t)__builtin_parity(signs) << 7 : signs);
    }
}

INLINE void decode_grid_blocks(const grid_type *type, const uint8_t *src, float *dst, size_t count)
{
    const tp_codebook *grid = tp_codebook_get(type->grid);
    for (size_t at = 0; at < count; at += GRID_BLOCK, src += type->block.bytes) {
        unpacked_block block;
        unpack_block(type, grid, src, &block);
        UNROLL
        for (size_t i = 0; i < GRID_BLOCK; i += LANES) {
            vf levels = v_lookup(type->levels, v_load_u8(block.digits + i));
            vu signs = v_set_bits(read_word(block.signs + i / 32 * 4) >> i % 32) >> lane_numbers() << 31;
            v_store(dst + at + i, block.steps[i / type->block.group_length] * (vf)((vu)levels ^ signs));
        }
    }
}

#define GRID_DECODER(name)                                               \
    static void decode_##name(const void *src, float *dst, size_t count) \
    {                                                                    \
        decode_grid_blocks(&(name), src, dst, count);                    \
    }

GRID_DECODER(iq1_s)
GRID_DECODER(iq1_m)
GRID_DECODER(iq2_xxs)
GRID_DECODER(iq2_xs)
GRID_DECODER(iq2_s)
GRID_DECODER(iq3_xxs)
GRID_DECODER(iq3_s)

TP_FAMILY(grid_decoders, tp_decode_fn *decode)
{
    decode[TP_TYPE_IQ1_S] = decode_iq1_s;
    decode[TP_TYPE_IQ1_M] = decode_iq1_m;
    decode[TP_TYPE_IQ2_XXS] = decode_iq2_xxs;
    decode[TP_TYPE_IQ2_XS] = decode_iq2_xs;
    decode[TP_TYPE_IQ2_S] = decode_iq2_s;
    decode[TP_TYPE_IQ3_XXS] = decode_iq3_xxs;
    decode[TP_TYPE_IQ3_S] = decode_iq3_s;
}
