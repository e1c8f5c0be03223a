/* The search for IQ1 to IQ3, which minimizes sum w * (x - decoded)^2 as the others do. A lane owns a block.
 *
 * At a given step, the nearest of all a grid's entries is found outright: the error is a sum over the
 * coordinates, so a fixed circuit of additions and minimums can search the grid. What remains is to try a few
 * of the steps that the block can store. */
#ifndef TP_KERNEL_GENERIC_GRID_SEARCH_H
#define TP_KERNEL_GENERIC_GRID_SEARCH_H

#include "kernel/generic/grid_layouts.h"
#include "kernel/generic/grid_plans.h"
#include "kernel/generic/group.h"

#include "kernel/generated/grid_circuits.h"

/* Unrolled loops are only worth their code where a fused multiply-add is one instruction. */
#ifdef TP_KERNEL_PORTABLE_H
#define UNROLL_FMA
#else
#define UNROLL_FMA UNROLL
#endif

/* Guesses are no smaller, so that a search never divides by zero. The smallest F16 is far larger. */
#define LEAST_STEP 0x1p-40F

enum {
    MAX_GROUP_VECTORS = MAX_GROUP_LENGTH / 4,
    MAX_COSTS = 4 * 7,
    SHIFT_AT = 16 /* a word of IQ1 has its shift above its digits */
};

/* Values as the grid sees them: where there are signs, `x` is their magnitude, or minus that where parity
 * forces the wrong sign. */
typedef struct grid_group {
    vf x[MAX_GROUP_LENGTH];
    const vf *w;
    vf weight[MAX_GROUP_VECTORS], moment[MAX_GROUP_VECTORS]; /* sums of w and of w * |x| */
    vu signs[MAX_GROUP_LENGTH / OCTET];
} grid_group;

typedef struct grid_fit {
    vu words[MAX_GROUP_VECTORS];
    level_sums sums;
} grid_fit;

INLINE unsigned digit_bits(const grid_type *type)
{
    return type->level_count > 4 ? 3 : 2;
}

INLINE float top_scale(const grid_type *type)
{
    return (float)((1U << type->scale.bits) - 1);
}

INLINE vf level_in(const grid_type *type, vu word, size_t i)
{
    vu digit = word >> i * digit_bits(type) & ((1U << digit_bits(type)) - 1);
    return v_lookup(type->levels, type->shift_length ? digit | word >> SHIFT_AT : digit);
}

INLINE vi least_cost(tp_codebook_name grid, const vi *costs)
{
    static vi (*const circuits[TP_CODEBOOK_COUNT])(const vi *) = {
        least_of_iq1_s, least_of_iq2_xxs, least_of_iq2_xs, least_of_iq2_s, least_of_iq3_xxs, least_of_iq3_s};
    return circuits[grid](costs);
}

/* The word of the entry that is nearest to vector `v`. `shift` is 0 or SHIFTED_DOWN.
 *
 * Level k costs w * (level k - level 0) * (their midpoint * step - x) more than level 0. That goes into the
 * high bits of an integer and the digit into the low ones, so the least sum spells its own word. */
INLINE vu nearest_word(const grid_type *type, const grid_group *group, size_t v, vf step, vu shift)
{
    const size_t others = type->level_count - 1;
    const unsigned word_bits = (unsigned)type->dimension * digit_bits(type);
    const float *levels = type->levels, reach = fabsf(levels[others] - levels[0]);
    const vf *x = group->x + v * type->dimension, *w = group->w + v * type->dimension;
    const vf lowest = type->shift_length ? v_lookup(levels, shift) : v_set(levels[0]);
    vf bound = v_fma(group->weight[v], step * (reach / 2 + levels[0]), group->moment[v]);
    vf unit = (float)((1U << (31 - word_bits)) - 2 * OCTET) / reach / bound;
    vi costs[MAX_COSTS];
    UNROLL_FMA
    for (uint32_t k = 1; k <= others; k++) {
        const float rise = levels[k] - levels[0];
        vf slope = unit * -rise, start = unit * step * ((lowest + rise / 2) * rise);
        UNROLL_FMA
        for (size_t i = 0; i < type->dimension; i++) {
            vf cost = v_fma(w[i], v_fma(x[i], slope, start), v_set(ROUNDER));
            costs[i * others + k - 1] = (vi)((vu)cost << word_bits | k << i * digit_bits(type));
        }
    }
    return ((vu)least_cost(type->grid, costs) & ((1U << word_bits) - 1)) | shift << SHIFT_AT;
}

/* Rounds `count` vectors, from `first` on. */
INLINE level_sums round_vectors(const grid_type *type, const grid_group *group, size_t first, size_t count,
                                vf step, vu shift, vu *words)
{
    level_sums sums = {{0}, {0}, {0}};
    for (size_t v = first; v < first + count; v++)
        words[v] = nearest_word(type, group, v, step, shift);
    for (size_t v = first; v < first + count; v++) {
        UNROLL_FMA
        for (size_t i = 0; i < type->dimension; i++) {
            vf q = level_in(type, words[v], i), wq = group->w[v * type->dimension + i] * q;
            sums.qq = v_fma(wq, q, sums.qq);
            sums.xq = v_fma(wq, group->x[v * type->dimension + i], sums.xq);
        }
    }
    return sums;
}

/* Less the sum of w * x^2. */
INLINE vf error_at(level_sums sums, vf step)
{
    return step * v_fma(step, sums.qq, -2.0F * sums.xq);
}

INLINE level_sums select_sums(vmask mask, level_sums yes, level_sums no)
{
    return (level_sums){{0}, v_select(mask, yes.qq, no.qq), v_select(mask, yes.xq, no.xq)};
}

/* Rounds the vectors that share a shift, with whichever of the two suits them better. */
INLINE level_sums round_shifted(const grid_type *type, const grid_group *group, size_t first, vf step,
                                vu *words)
{
    const size_t count = type->shift_length / type->dimension;
    vu tried[2][MAX_GROUP_VECTORS];
    level_sums sums[2];
    for (uint32_t down = 0; down < 2; down++)
        sums[down] =
            round_vectors(type, group, first, count, step, v_set_bits(down * SHIFTED_DOWN), tried[down]);
    vmask down = v_less(error_at(sums[1], step), error_at(sums[0], step));
    for (size_t v = first; v < first + count; v++)
        words[v] = v_select_bits(down, tried[1][v], tried[0][v]);
    return select_sums(down, sums[1], sums[0]);
}

INLINE void try_step(const grid_type *type, const grid_group *group, vf step, grid_fit *fit)
{
    const size_t vectors = type->block.group_length / type->dimension;
    if (!type->shift_length) {
        fit->sums = round_vectors(type, group, 0, vectors, step, (vu){0}, fit->words);
        return;
    }
    fit->sums = (level_sums){{0}, {0}, {0}};
    for (size_t v = 0; v < vectors; v += type->shift_length / type->dimension) {
        level_sums sums = round_shifted(type, group, v, step, fit->words);
        fit->sums.qq += sums.qq;
        fit->sums.xq += sums.xq;
    }
}

/* Takes the signs out of an octet. If parity is against them, the value that loses least at the lowest level
 * of the other sign gives way. */
INLINE vu fold_signs(const grid_type *type, vf *x, const vf *w, vf step)
{
    vu signs = {0}, odd = {0}, cheapest = v_set_bits(UINT32_MAX);
    UNROLL_FMA
    for (uint32_t i = 0; i < OCTET; i++) {
        signs |= (vu)x[i] >> 31 << i;
        odd ^= (vu)x[i] >> 31;
        x[i] = v_abs(x[i]);
        vf loss = w[i] * x[i] * v_max(v_fma(step, v_set(2), x[i]), 4.0F * step);
        cheapest = v_min_unsigned(((vu)loss & ~7U) | i, cheapest);
    }
    if (!has_parity(type))
        return signs;
    vu flip = odd << (cheapest & 7);
    UNROLL_FMA
    for (size_t i = 0; i < OCTET; i++)
        x[i] = (vf)((vu)x[i] | flip >> i << 31);
    return signs ^ flip;
}

/* Far beyond what a block can hold, and small enough that no sum overflows. NaN becomes a bound too. */
INLINE vf bounded(vf x)
{
    return v_min(v_max(x, v_set(-0x1p40F)), v_set(0x1p40F));
}

/* Sets up `count` values, whole octets, whose step will be about `step`. */
INLINE void load_group(const grid_type *type, const vf *x, const vf *w, size_t count, vf step,
                       grid_group *group)
{
    group->w = w;
    for (size_t v = 0; v < count / type->dimension; v++) {
        vf weight = {0}, moment = {0};
        UNROLL_FMA
        for (size_t i = v * type->dimension; i < (v + 1) * type->dimension; i++) {
            group->x[i] = bounded(x[i]);
            weight += w[i];
            moment = v_fma(w[i], v_abs(group->x[i]), moment);
        }
        group->weight[v] = weight;
        group->moment[v] = moment;
    }
    for (size_t i = 0; i < count; i += OCTET)
        group->signs[i / OCTET] = type->signs.bits ? fold_signs(type, group->x + i, w + i, step) : (vu){0};
}

INLINE vf guess_step(const grid_type *type, const grid_plan *plan, const vf *x, const vf *w)
{
    vf weight = {0}, squares = {0}, peak = {0};
    UNROLL_FMA
    for (size_t i = 0; i < type->block.group_length; i++) {
        vf size = v_min(v_abs(x[i]), v_set(0x1p40F));
        weight += w[i];
        squares = v_fma(w[i] * size, size, squares);
        peak = v_max(size, peak);
    }
    return v_fma(v_sqrt(squares / weight), v_set(plan->per_rms),
                 v_fma(peak, v_set(plan->per_peak), v_set(LEAST_STEP)));
}

/* The d of a block whose groups want steps up to `widest`. */
INLINE vf unit_for(const grid_type *type, const grid_trials *trials, vf widest)
{
    return widest * (trials->room / (2 * top_scale(type) + 1));
}

INLINE vf multiple_of(vf scale)
{
    return v_fma(scale, v_set(2), v_set(1));
}

/* The lowest of the scales whose steps are nearest to `wanted`. */
INLINE vf first_scale(const grid_type *type, const grid_trials *trials, vf d, vf wanted)
{
    const float count = (float)trials->count;
    return v_round(v_clamp(v_fma(wanted / d, v_set(0.5F), v_set(-count / 2)), v_set(0),
                           v_set(top_scale(type) + 1 - count)));
}

#endif
