/* Writing the fields of IQ1 to IQ3, a block in each lane. `words` holds the blocks, and starts as zeros. */
#ifndef TP_KERNEL_GENERIC_GRID_PACK_H
#define TP_KERNEL_GENERIC_GRID_PACK_H

#include "kernel/generic/grid_search.h"

/* Stores the low bits of `value`. */
INLINE void put_grid_field(vu *words, bit_fields f, size_t n, vu value)
{
    if (!f.bits)
        return;
    size_t start = field_start(f, n);
    value &= (1U << f.bits) - 1;
    words[start / 32] |= value << start % 32;
    if (start % 32 + f.bits > 32)
        words[start / 32 + 1] |= value >> (32 - start % 32);
}

/* Vector `v` of the block. */
INLINE void put_vector(const grid_type *type, const tp_codebook *grid, size_t v, vu word, vu *words)
{
    uint32_t entries[LANES];
    uint16_t indexes[LANES];
    v_store(entries, (vf)word);
    UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        indexes[lane] = grid->index_of[(uint16_t)entries[lane]];
    vu index = v_load_u16((const uint8_t *)indexes);
    put_grid_field(words, type->index_low, v, index);
    put_grid_field(words, type->index_high, v, index >> 8);
    if (type->shift_length)
        put_grid_field(words, type->shift, v * type->dimension / type->shift_length,
                       (word >> SHIFT_AT) / SHIFTED_DOWN);
}

/* Octet `o` of the block, from the words of its one or two vectors. */
INLINE void put_octet(const grid_type *type, const tp_codebook *grid, size_t o, const vu *vectors, vu signs,
                      vu *words)
{
    UNROLL
    for (size_t v = 0; v < OCTET / type->dimension; v++)
        put_vector(type, grid, o * OCTET / type->dimension + v, vectors[v], words);
    put_grid_field(words, type->signs, o, signs);
}

INLINE void put_grid_scale(const grid_type *type, size_t group, vf scale, vu *words)
{
    put_grid_field(words, type->scale, group, (vu)(scale + ROUNDER));
}

INLINE void put_grid_unit(const grid_type *type, vf d, vu *words)
{
    vu half = v_half_bits(d);
    UNROLL
    for (size_t n = 0; n < 4; n++)
        put_grid_field(words, type->d, n, half >> 4 * n);
}

#endif
