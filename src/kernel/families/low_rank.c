/* See kernel/low_rank.h. Nothing is packed: with so little depth, copying would cost as much as a sixth of
 * the product. */
#include "kernel/family.h"

#include "base/checked.h"
#include "kernel/generic/casts.h"
#include "kernel/half.h"
#include "kernel/kernels.h"

/* A tile of the result stays in registers. */
enum {
#if LANES == 16 || defined(__aarch64__) /* 32 registers */
    TILE_ROWS = TP_LOW_RANK_ROWS,
#else
    TILE_ROWS = TP_LOW_RANK_ROWS / 2,
#endif
    TILE_COLUMNS = 2 * LANES,
    SLICE_COLUMNS = 512, /* of `right`, which stay in the second-level cache */
    LINE_VALUES = 16
};

INLINE vf load_as(tp_type type, const uint8_t *values, size_t at)
{
    if (type == TP_TYPE_F32)
        return v_load(values + 4 * at);
    return type == TP_TYPE_F16 ? v_load_f16(values + 2 * at) : load_bf16(values + 2 * at);
}

INLINE void store_as(tp_type type, uint8_t *values, size_t at, vf sum)
{
    if (type == TP_TYPE_F32)
        v_store(values + 4 * at, sum);
    else if (type == TP_TYPE_F16)
        v_store_f16(values + 2 * at, sum);
    else
        store_bf16(values + 2 * at, sum);
}

/* Returns the complements of the largest magnitudes, which sort as in max_magnitude(). */
INLINE vu add_tile(tp_low_rank_sum s, size_t rows, size_t top, size_t column)
{
    vf sums[TILE_ROWS][2];
    UNROLL
    for (size_t r = 0, at = top * s.columns + column; r < rows; r++, at += s.columns) {
        sums[r][0] = load_as(s.weight_type, s.weight, at);
        sums[r][1] = load_as(s.weight_type, s.weight, at + LANES);
    }
    const float *left = s.left + top, *right = s.right + column;
    size_t k = s.rank;
    do {
        vf first = v_load(right), second = v_load(right + LANES);
        for (size_t ahead = 0; ahead < TILE_COLUMNS; ahead += LINE_VALUES)
            __builtin_prefetch(right + TILE_COLUMNS + ahead);
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            sums[r][0] = v_fma(v_set(left[r]), first, sums[r][0]);
            sums[r][1] = v_fma(v_set(left[r]), second, sums[r][1]);
        }
        left += s.rows;
        right += s.right_stride;
    } while (--k);
    vu least = v_set_bits(UINT32_MAX);
    UNROLL
    for (size_t r = 0, at = top * s.columns + column; r < rows; r++, at += s.columns) {
        least = v_min_unsigned(least, v_min_unsigned(~(vu)v_abs(sums[r][0]), ~(vu)v_abs(sums[r][1])));
        store_as(s.result_type, s.result, at, sums[r][0]);
        store_as(s.result_type, s.result, at + LANES, sums[r][1]);
    }
    return least;
}

INLINE vu add_band(tp_low_rank_sum s, size_t rows, size_t top, size_t first, size_t end, vu least)
{
    for (size_t column = first; column < end; column += TILE_COLUMNS)
        least = v_min_unsigned(least, add_tile(s, rows, top, column));
    return least;
}

/* The types are those of `s`, as constants. */
INLINE float add_tiles(tp_low_rank_sum s, tp_type weight_type, tp_type result_type)
{
    vu least = v_set_bits(UINT32_MAX);
    s.weight_type = weight_type;
    s.result_type = result_type;
    for (size_t first = 0; first < s.columns; first += SLICE_COLUMNS) {
        size_t top = 0, end = tp_min(first + SLICE_COLUMNS, s.columns);
        for (; top + TILE_ROWS <= s.rows; top += TILE_ROWS)
            least = add_band(s, TILE_ROWS, top, first, end, least);
        for (; top + 4 <= s.rows; top += 4)
            least = add_band(s, 4, top, first, end, least);
        for (; top < s.rows; top++)
            least = add_band(s, 1, top, first, end, least);
    }
    uint32_t largest = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        largest = (uint32_t)tp_max(largest, ~least[lane]);
    return tp_f32_from_bits(largest);
}

static float add_low_rank(const tp_low_rank_sum *s)
{
    if (s->weight_type == TP_TYPE_F16)
        return s->result_type == TP_TYPE_F32 ? add_tiles(*s, TP_TYPE_F16, TP_TYPE_F32)
                                             : add_tiles(*s, TP_TYPE_F16, TP_TYPE_F16);
    if (s->weight_type == TP_TYPE_BF16)
        return s->result_type == TP_TYPE_F32 ? add_tiles(*s, TP_TYPE_BF16, TP_TYPE_F32)
                                             : add_tiles(*s, TP_TYPE_BF16, TP_TYPE_BF16);
    return add_tiles(*s, TP_TYPE_F32, TP_TYPE_F32);
}

TP_FAMILY(low_rank, tp_kernels *kernels)
{
    kernels->add_low_rank = add_low_rank;
}
