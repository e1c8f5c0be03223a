/* Trials on even grids, in 16-bit integers: a lane then holds two values, and one instruction multiplies and
 * adds both. A group's values and weights are rounded once, each to a unit of the group's own. The sums of a
 * trial are exact for those, and they are fine enough to choose scales by. The codes that are stored come
 * from the floats. */
#ifndef TP_KERNEL_GENERIC_SHORTS_H
#define TP_KERNEL_GENERIC_SHORTS_H

#include "kernel/generic/group.h"

/* Whichever has the larger magnitude. */
INLINE vf further_out(vf a, vf b)
{
    return v_select(v_less(v_abs(a), v_abs(b)), b, a);
}

/* The value of the largest magnitude, kept away from 0. */
INLINE vf peak_of(extent e)
{
    vf peak = further_out(e.low, e.high);
    return v_with_sign(v_max(v_abs(peak), v_set(0x1p-60F)), peak);
}

INLINE vs s_set(int value)
{
    return (int16_t)value + (vs){0};
}

/* These two wrap around, which only NaN and infinity bring about. */
typedef uint16_t wrapping __attribute__((vector_size(4 * LANES)));

INLINE vs s_add(vs a, vs b)
{
    return (vs)((wrapping)a + (wrapping)b);
}

INLINE vs s_multiply(vs a, vs b)
{
    return (vs)((wrapping)a * (wrapping)b);
}

/* Levels count from the middle of the grid. */
INLINE int level_reach(const layout *type)
{
    return (int)(field_max(type->code) + 1) / 2;
}

/* Values go from minus this to plus this. No sum over a group then passes 2^30. The further they go, the
 * coarser is the choice of grids, so they get 64 to 512 units to a step. */
INLINE float value_reach(const layout *type)
{
    if (type == &q3_k)
        return 512;
    return type->has_minimum || type->group_length > 16 ? 1024 : 2048;
}

/* A weight times a level is still a short. */
INLINE float largest_weight(const layout *type)
{
    return 32768.0F / (float)level_reach(type) - 1;
}

/* level = (x + shift) * fraction / 2^15. Most grids cover the group on one side or both, and need no clamp
 * there. */
typedef struct short_grid {
    vs shift, fraction;
    bool clips_low, clips_high;
} short_grid;

/* How a group becomes shorts. Its weights are those of weigh_block(), and none is below 1:
 *
 *     w = clamp(importance, least_importance, most_importance) * (base + rise * emphasized(x))
 *
 * One column may be a million times as important as its neighbours, which no short can say. So the most is
 * the group's second largest, and what the largest has beyond that is summed in floats.
 *
 * The low bits of a NaN become a short, and processors differ in which of two they pass on, so no factor here
 * is NaN. */
typedef struct short_units {
    vf value, per_value;
    vf weight; /* relative to the other groups of the block */
    vf least_importance, most_importance, base, rise;
    vf top_x, top_importance;
} short_units;

/* What a first pass finds out about a block. */
typedef struct survey {
    extent extents[MAX_GROUPS];
    short_units units[MAX_GROUPS];
    vf importance[MAX_BLOCK_LENGTH];
} survey;

/* This is passed by value, so that the first three are constants. */
typedef struct short_search {
    float emphasis; /* see weigh_block() */
    bool weighted;
    size_t trials;
    const short_grid *grids; /* one for each trial */
    const survey *block;
} short_search;

/* The part of a value that its weight grows with. */
INLINE vf emphasized(const layout *type, short_search search, vf x)
{
    return !search.weighted && squares_emphasis(type) ? x * x : v_abs(x);
}

/* Beside a constant, clang makes v_min() and v_max() a NEON instruction that mistreats a signalling NaN. */
INLINE vf quieted(vf a)
{
    return a + 0.0F;
}

/* Returns the sum of the squares. A minimum that the block stores is never above 0. */
INLINE vf find_extents(const batch *b, const layout *type, extent *extents)
{
    vf squares[4] = {{0}};
    for (size_t g = 0; g < group_count(type); g++) {
        const vf *x = b->x + g * type->group_length;
        extent even = {v_set(type->has_minimum && group_count(type) > 1 ? 0 : INFINITY), v_set(-INFINITY)},
               odd = even;
        UNROLL_SEARCH
        for (size_t i = 0; i < type->group_length; i += 2) {
            vf first = i ? x[i] : quieted(x[i]), second = i ? x[i + 1] : quieted(x[i + 1]);
            even = (extent){v_min(first, even.low), v_max(first, even.high)};
            odd = (extent){v_min(second, odd.low), v_max(second, odd.high)};
            squares[i % 4] = v_fma(x[i], x[i], squares[i % 4]);
            squares[i % 4 + 1] = v_fma(x[i + 1], x[i + 1], squares[i % 4 + 1]);
        }
        extents[g] = (extent){v_min(even.low, odd.low), v_max(even.high, odd.high)};
    }
    return squares[0] + squares[1] + (squares[2] + squares[3]);
}

/* Sets the units' fields of importance, with the floor of weigh_block(). Returns the largest. */
INLINE vf rank_importance(const batch *b, const layout *type, survey *s)
{
    vf largest = {0};
    load_lanes(b->importance, type->length, type->length, s->importance);
    for (size_t g = 0; g < group_count(type); g++) {
        vf top = {0}, second = {0}, x = b->x[g * type->group_length];
        UNROLL_SEARCH
        for (size_t i = g * type->group_length; i < (g + 1) * type->group_length; i++) {
            vf importance = i % type->group_length ? s->importance[i] : quieted(s->importance[i]);
            x = v_select(v_less(top, importance), b->x[i], x);
            second = v_max(v_min(importance, top), second);
            top = v_max(importance, top);
        }
        s->units[g].top_x = x;
        s->units[g].top_importance = top;
        s->units[g].most_importance = second;
        largest = v_max(top, largest);
    }
    vf least = v_max(largest * 0x1p-24F, v_set(0x1p-100F));
    for (short_units *units = s->units; units < s->units + group_count(type); units++)
        units->most_importance = v_max(units->most_importance, least);
    return v_max(largest, least);
}

/* Makes the divisions of all groups at once, so that none waits for its own. Also leaves the sum of the
 * squares as the batch's signal. */
INLINE void survey_block(batch *b, const layout *type, short_search search, survey *s)
{
    b->signal = find_extents(b, type, s->extents);
    vf slope = search.emphasis * sqrtf((float)type->length) / v_sqrt(v_max(b->signal, v_set(0x1p-100F)));
    slope = emphasized(type, search, slope);
    vf per_largest = search.weighted ? 1.0F / rank_importance(b, type, s) : v_set(1);
    for (size_t g = 0; g < group_count(type); g++) {
        short_units *units = &s->units[g];
        extent e = s->extents[g];
        vf radius = type->has_minimum ? v_max(e.high - e.low, v_set(0x1p-60F)) * 0.5F : peak_of(e);
        units->value = radius * (1 / value_reach(type));
        units->per_value = 1.0F / units->value;

        vf most = v_fma(emphasized(type, search, further_out(e.low, e.high)), slope, v_set(1));
        vf unit = (search.weighted ? most * units->most_importance : most) * (1 / largest_weight(type));
        units->least_importance = unit = v_clamp(unit, v_set(0x1p-120F), v_set(0x1p120F));
        units->weight = unit * per_largest;
        units->base = 1.0F / unit;
        units->rise = v_clamp(units->base * slope, v_set(0), v_set(0x1p127F));
    }
}

typedef struct short_group {
    vs x[MAX_GROUP_LENGTH / 2], w[MAX_GROUP_LENGTH / 2];
    vf top_x, excess; /* the most important value, and the weight that its short lacks */
} short_group;

/* `offset` plus the value in the unit of group `g`. */
INLINE vf in_short_unit(const layout *type, const survey *s, size_t g, vf x, float offset)
{
    if (type->has_minimum)
        return v_fma(x - s->extents[g].low, s->units[g].per_value, v_set(offset - value_reach(type)));
    return v_fma(x, s->units[g].per_value, v_set(offset));
}

/* `offset` plus the weight of a value, before its importance. */
INLINE vf emphasis_of(const layout *type, short_search search, size_t g, vf x, float offset)
{
    const short_units *units = &search.block->units[g];
    vf base = offset > 0 ? units->base + offset : units->base;
    return search.emphasis > 0 ? v_fma(emphasized(type, search, x), units->rise, base) : base;
}

/* ROUNDER plus the weight of value `i`. */
INLINE vu short_weight(const batch *b, const layout *type, short_search search, size_t g, size_t i)
{
    if (!search.weighted)
        return (vu)emphasis_of(type, search, g, b->x[i], ROUNDER);
    const short_units *units = &search.block->units[g];
    vf importance =
        v_min(v_max(search.block->importance[i], units->least_importance), units->most_importance);
    return (vu)v_fma(importance, emphasis_of(type, search, g, b->x[i], 0), v_set(ROUNDER));
}

INLINE void shorten_group(const batch *b, const layout *type, short_search search, size_t g,
                          short_group *restrict group)
{
    const survey *s = search.block;
    UNROLL_SEARCH
    for (size_t pair = 0, i = g * type->group_length; pair < type->group_length / 2; pair++, i += 2) {
        group->x[pair] = s_pair((vu)in_short_unit(type, s, g, b->x[i], ROUNDER),
                                (vu)in_short_unit(type, s, g, b->x[i + 1], ROUNDER));
        group->w[pair] = s_pair(short_weight(b, type, search, g, i), short_weight(b, type, search, g, i + 1));
    }
    if (search.weighted) {
        const short_units *units = &s->units[g];
        group->top_x = in_short_unit(type, s, g, units->top_x, 0);
        group->excess = v_max(units->top_importance - units->most_importance, v_set(0)) *
                        emphasis_of(type, search, g, units->top_x, 0);
    }
}

/* The grid that puts the two ends of the values' reach at these levels. */
INLINE short_grid grid_between(const layout *type, float first, float last)
{
    const float reach = value_reach(type), fraction = rintf((last - first) * (0x1p14F / reach));
    const float shift = rintf((first + last) * 0x1p14F / fraction);
    const float middle = shift * fraction * 0x1p-15F, radius = reach * fabsf(fraction) * 0x1p-15F;
    return (short_grid){s_set((int)shift), s_set((int)fraction),
                        middle - radius < -(float)level_reach(type) - 0.5F,
                        middle + radius >= (float)level_reach(type) - 0.5F};
}

INLINE vs levels_of(const layout *type, vs x, const short_grid *grid, bool clips_low, bool clips_high)
{
    vs level = s_scale(type->has_minimum ? s_add(x, grid->shift) : x, grid->fraction);
    level = clips_low ? s_max(level, s_set(-level_reach(type))) : level;
    return clips_high ? s_min(level, s_set(level_reach(type) - 1)) : level;
}

INLINE level_sums sum_levels(const layout *type, const short_group *group, const short_grid *grid,
                             bool weighted, bool clips_low, bool clips_high)
{
    vu q = {0}, qq = {0}, xq = {0};
    UNROLL_SEARCH
    for (size_t i = 0; i < type->group_length / 2; i++) {
        vs level = levels_of(type, group->x[i], grid, clips_low, clips_high),
           wq = s_multiply(group->w[i], level);
        q = s_add_dot(q, group->w[i], level);
        qq = s_add_dot(qq, wq, level);
        xq = s_add_dot(xq, wq, group->x[i]);
    }
    level_sums sums = {v_from_signed(q), v_from_signed(qq), v_from_signed(xq)};
    if (!weighted)
        return sums;
    vs top = levels_of(type, (vs)((vu)(group->top_x + ROUNDER) << 16), grid, clips_low, clips_high);
    vf level = v_from_signed((vu)((vi)top >> 16)), wq = group->excess * level;
    return (level_sums){sums.q + wq, v_fma(wq, level, sums.qq), v_fma(wq, group->top_x, sums.xq)};
}

INLINE level_sums try_grid(const layout *type, short_search search, const short_group *group, size_t trial)
{
    const short_grid *grid = &search.grids[trial];
    if (grid->clips_low)
        return sum_levels(type, group, grid, search.weighted, true, true);
    return grid->clips_high ? sum_levels(type, group, grid, search.weighted, false, true)
                            : sum_levels(type, group, grid, search.weighted, false, false);
}

/* As make_quad(), for codes that are ROUNDER plus a byte. */
INLINE vu quad_of_rounded(const vf codes[4])
{
    return (vu)s_pair((vu)codes[0] | (vu)codes[1] << 8, (vu)codes[2]) | (vu)codes[3] << 24;
}

/* The squared error of a block, in two sums that do not wait for each other. */
typedef struct block_error {
    vf signal[2], noise[2];
} block_error;

/* Adds the error of value `i` to the sum `which`. */
INLINE void add_error(const batch *b, short_search search, size_t i, vf error, block_error *sums,
                      size_t which)
{
    sums->noise[which] =
        v_fma(search.weighted ? error * search.block->importance[i] : error, error, sums->noise[which]);
    if (search.weighted)
        sums->signal[which] = v_fma(b->x[i] * search.block->importance[i], b->x[i], sums->signal[which]);
}

INLINE void put_error(batch *b, short_search search, const block_error *sums)
{
    b->noise = sums->noise[0] + sums->noise[1];
    if (search.weighted)
        b->signal = sums->signal[0] + sums->signal[1];
}

#endif
