/* Arithmetic on sizes that come from files. */
#ifndef TP_BASE_CHECKED_H
#define TP_BASE_CHECKED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TP_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* False on overflow. */
static inline bool tp_add(uint64_t a, uint64_t b, uint64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool tp_multiply(uint64_t a, uint64_t b, uint64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

/* Whether [offset, offset + size) lies within [0, limit). */
static inline bool tp_range_fits(uint64_t offset, uint64_t size, uint64_t limit)
{
    return offset <= limit && size <= limit - offset;
}

static inline uint64_t tp_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t tp_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t tp_divide_up(uint64_t value, uint64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t tp_round_up(uint64_t value, uint64_t multiple)
{
    return tp_divide_up(value, multiple) * multiple;
}

/* The last of `count` ascending starts that is at or before `position`, or else the first. */
static inline size_t tp_find_segment(const uint64_t *starts, size_t count, uint64_t position)
{
    size_t low = 0, high = count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (starts[middle] <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}

#endif
