/* Reading the fields of a block. */
#ifndef TP_KERNEL_GENERIC_FIELDS_H
#define TP_KERNEL_GENERIC_FIELDS_H

#include "kernel/generic/layouts.h"
#include "kernel/generic/vector.h"

INLINE float read_half(const uint8_t *src)
{
    uint16_t half;
    memcpy(&half, src, sizeof half);
    return half_to_float(half);
}

INLINE uint32_t read_word(const uint8_t *src)
{
    uint32_t word;
    memcpy(&word, src, sizeof word);
    return word;
}

INLINE vu lane_numbers(void)
{
    static const uint32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vu)v_load(numbers);
}

/* Fields i to i + LANES - 1, moved up by `up` bits. */
INLINE vu read_plane(const uint8_t *block, plane p, size_t i, unsigned up)
{
    uint32_t mask = ((1U << p.bits) - 1) << up;
    if (p.run == 1) /* such a plane is one little-endian word */
        return v_set_bits(read_word(block + p.at) >> (i * p.bits)) >> (lane_numbers() * p.bits) << up & mask;
    vu bytes = v_load_u8(block + plane_byte(p, i));
    unsigned shift = plane_shift(p, i);
    return (shift > up ? bytes >> (shift - up) : bytes << (up - shift)) & mask;
}

INLINE vu read_field(const uint8_t *block, field f, size_t i)
{
    vu low = read_plane(block, f.low, i, 0) ^ field_flip(f);
    return f.high.bits ? low | read_plane(block, f.high, i, f.low.bits) : low;
}

INLINE vf read_levels(const layout *type, const uint8_t *block, size_t i)
{
    vu code = read_field(block, type->code, i);
    return type->levels ? v_lookup(type->levels, code) : v_from_signed(code - type->code_zero);
}

#endif
