/* The search for the types whose groups have a scale and a minimum. */
#ifndef TP_KERNEL_GENERIC_AFFINE_H
#define TP_KERNEL_GENERIC_AFFINE_H

#include "kernel/generic/plans.h"
#include "kernel/generic/shorts.h"

/* A group less its weighted mean, which separates the error of the scale from that of the minimum. */
typedef struct centred_group {
    vf x[MAX_GROUP_LENGTH];
    const vf *w;
    vf mean, weight, per_weight;
} centred_group;

/* The units of a block's scales and minimums. */
typedef struct affine_units {
    vf d, dmin, per_d, per_dmin;
} affine_units;

/* The error that a trial's levels leave, as a function of the step and the minimum that decode them:
 *
 *     step * (step * spread - 2 * xq) + weight * (step * mean_code - minimum - mean)^2 + sum w * x^2
 */
typedef struct error_surface {
    vf spread, xq, mean_code;
} error_surface;

typedef struct affine_fit {
    vf scale, minimum, error;
    error_surface surface;
} affine_fit;

INLINE void centre_group(const layout *type, const vf *x, centred_group *group)
{
    vf weight = {0}, moment = {0};
    UNROLL_SEARCH
    for (size_t i = 0; i < type->group_length; i++) {
        weight += group->w[i];
        moment = v_fma(group->w[i], x[i], moment);
    }
    group->weight = weight;
    group->per_weight = 1.0F / weight;
    group->mean = moment * group->per_weight;
    UNROLL_SEARCH
    for (size_t i = 0; i < type->group_length; i++)
        group->x[i] = x[i] - group->mean;
}

/* ROUNDER plus the nearest code. */
INLINE vf nearest_affine_code(const layout *type, vf x, vf inverse, vf shift)
{
    return v_clamp(v_fma(x, inverse, shift), v_set(0), v_set((float)field_max(type->code))) + ROUNDER;
}

/* Levels count from here, so that their sums cancel less. */
INLINE float middle_code(const layout *type)
{
    return (float)(field_max(type->code) + 1) / 2;
}

INLINE level_sums try_affine(const layout *type, const centred_group *group, vf inverse, vf shift)
{
    level_sums sums = {{0}, {0}, {0}};
    UNROLL_SEARCH
    for (size_t i = 0; i < type->group_length; i++) {
        vf q = nearest_affine_code(type, group->x[i], inverse, shift) - (ROUNDER + middle_code(type));
        vf wq = group->w[i] * q;
        sums.q += wq;
        sums.qq = v_fma(wq, q, sums.qq);
        sums.xq = v_fma(wq, group->x[i], sums.xq);
    }
    return sums;
}

INLINE float largest_scale(const layout *type)
{
    return type == &q2_k ? 15 : 63;
}

/* The nearest scale or minimum that the block can store: an integer in a block with groups, else an F16. */
INLINE vf storable_affine(const layout *type, vf wanted)
{
    if (group_count(type) == 1)
        return v_round_to_half(wanted);
    return v_round(v_clamp(wanted, v_set(0), v_set(largest_scale(type))));
}

INLINE void keep_if_better(const centred_group *group, const affine_units *units,
                           const error_surface *surface, vf scale, vf minimum, affine_fit *best)
{
    vf step = scale * units->d;
    vf miss = v_fma(minimum, units->dmin, v_fma(-step, surface->mean_code, group->mean));
    vf error = v_fma(miss * group->weight, miss, step * v_fma(step, surface->spread, -2.0F * surface->xq));
    vmask better = v_less(error, best->error);
    best->scale = v_select(better, scale, best->scale);
    best->minimum = v_select(better, minimum, best->minimum);
    best->surface.spread = v_select(better, surface->spread, best->surface.spread);
    best->surface.xq = v_select(better, surface->xq, best->surface.xq);
    best->surface.mean_code = v_select(better, surface->mean_code, best->surface.mean_code);
    best->error = v_min(error, best->error);
}

INLINE vf minimum_for(const layout *type, const centred_group *group, const affine_units *units,
                      const error_surface *surface, vf scale)
{
    return storable_affine(type, v_fma(scale * units->d, surface->mean_code, -group->mean) * units->per_dmin);
}

INLINE vf scale_for(const layout *type, const centred_group *group, const affine_units *units,
                    const error_surface *surface, vf minimum)
{
    vf lever = group->weight * surface->mean_code;
    vf moment = v_fma(lever, v_fma(minimum, units->dmin, group->mean), surface->xq);
    return storable_affine(type, moment * units->per_d / v_fma(lever, surface->mean_code, surface->spread));
}

/* Replaces `best` where the levels behind `sums` do better. */
INLINE void consider_levels(const layout *type, const centred_group *group, const affine_units *units,
                            level_sums sums, affine_fit *best)
{
    vf mean_level = sums.q * group->per_weight;
    error_surface surface = {v_max(v_fma(-mean_level, sums.q, sums.qq), group->weight * 0x1p-16F), sums.xq,
                             mean_level + middle_code(type)};
    vf wanted = sums.xq * units->per_d / surface.spread;

    /* Whichever of the two is rounded second makes up for the rounding of the first. */
    vf scale = storable_affine(type, wanted);
    keep_if_better(group, units, &surface, scale, minimum_for(type, group, units, &surface, scale), best);
    vf minimum = minimum_for(type, group, units, &surface, wanted);
    keep_if_better(group, units, &surface, scale_for(type, group, units, &surface, minimum), minimum, best);
}

INLINE affine_fit search_fit(const layout *type, const affine_plan *plan, const centred_group *group,
                             const affine_units *units, extent e)
{
    const float top = (float)field_max(type->code);
    affine_fit best = {.error = v_set(INFINITY)};
    vf low = e.low - group->mean, per_range = 1.0F / v_max(e.high - e.low, v_set(0x1p-60F));
    for (size_t trial = 0; trial < plan->trials; trial++) {
        const float *inset = plan->insets[trial];
        vf inverse = (top - inset[0] - inset[1]) * per_range;
        level_sums sums = try_affine(type, group, inverse, v_fma(-low, inverse, v_set(inset[0])));
        consider_levels(type, group, units, sums, &best);
    }
    return best;
}

/* The same as search_fit() for group `g` of a block. Of `group`, it sets the mean and the weight. */
INLINE affine_fit search_short_fit(const batch *b, const layout *type, short_search search, size_t g,
                                   const affine_units *units, centred_group *group)
{
    const vf unit = search.block->units[g].value, weight_unit = search.block->units[g].weight;
    short_group shorts;
    shorten_group(b, type, search, g, &shorts);
    vu weight = {0}, moment = {0};
    UNROLL_SEARCH
    for (size_t i = 0; i < type->group_length / 2; i++) {
        weight = s_add_dot(weight, shorts.w[i], s_set(1));
        moment = s_add_dot(moment, shorts.w[i], shorts.x[i]);
    }
    group->weight = search.weighted ? v_from_signed(weight) + shorts.excess : v_from_signed(weight);
    group->per_weight = 1.0F / group->weight;
    vf mean =
        search.weighted ? v_fma(shorts.excess, shorts.top_x, v_from_signed(moment)) : v_from_signed(moment);
    mean *= group->per_weight;
    group->mean = v_fma(mean + value_reach(type), unit, search.block->extents[g].low);

    level_sums sums[MAX_TRIALS];
    for (size_t trial = 0; trial < search.trials; trial++) {
        sums[trial] = try_grid(type, search, &shorts, trial);
        sums[trial].xq = v_fma(-mean, sums[trial].q, sums[trial].xq) * unit;
    }
    affine_fit best = {.error = v_set(INFINITY)};
    for (size_t trial = 0; trial < search.trials; trial++)
        consider_levels(type, group, units, sums[trial], &best);
    group->weight *= weight_unit;
    best.surface.spread *= weight_unit;
    best.surface.xq *= weight_unit;
    return best;
}

INLINE void round_to_fit(batch *b, const layout *type, short_search search, size_t g, vf step, vf minimum,
                         block_error *sums)
{
    const size_t first = g * type->group_length;
    vf inverse = v_inverse(step), shift = minimum * inverse;
    UNROLL_SEARCH
    for (size_t i = first; i < first + type->group_length; i += 4) {
        vf codes[4];
        UNROLL
        for (size_t k = 0; k < 4; k++) {
            codes[k] = nearest_affine_code(type, b->x[i + k], inverse, shift);
            add_error(b, search, i + k, b->x[i + k] - v_fma(codes[k] - ROUNDER, step, -minimum), sums, k % 2);
        }
        b->quads[i / 4] = quad_of_rounded(codes);
    }
}

/* Units that cover all the extents, each down to 0. */
INLINE affine_units cover_extents(const layout *type, const affine_plan *plan, const extent *extents)
{
    if (group_count(type) == 1)
        return (affine_units){v_set(1), v_set(1), v_set(1), v_set(1)};
    vf widest = {0}, lowest = {0};
    for (size_t g = 0; g < group_count(type); g++) {
        vf low = v_min(extents[g].low, v_set(0));
        widest = v_max(extents[g].high - low, widest);
        lowest = v_min(low, lowest);
    }
    vf d = storable_unit(widest * (plan->scale_room / (float)field_max(type->code) / largest_scale(type)));
    vf dmin = storable_unit(v_abs(lowest) * (plan->minimum_room / largest_scale(type)));
    return (affine_units){d, dmin, v_inverse(d), v_inverse(dmin)};
}

/* The same, and finds the extents. */
INLINE affine_units choose_units(const batch *b, const layout *type, const affine_plan *plan, extent *extents)
{
    for (size_t g = 0; g < group_count(type); g++)
        extents[g] = find_extent(b->x + g * type->group_length, type->group_length);
    return cover_extents(type, plan, extents);
}

/* Half the gradient and half the Hessian of a block's error in d and dmin. */
typedef struct unit_slopes {
    vf by_d, by_dmin, by_d_d, by_d_dmin, by_dmin_dmin;
} unit_slopes;

INLINE void add_slopes(unit_slopes *slopes, const centred_group *group, const affine_units *units,
                       const affine_fit *fit)
{
    vf level = fit->scale * fit->surface.mean_code;
    vf miss = level * units->d - fit->minimum * units->dmin - group->mean;
    vf level_weight = level * group->weight, minimum_weight = fit->minimum * group->weight;
    vf spread = fit->scale * fit->surface.spread;
    slopes->by_d += fit->scale * (spread * units->d - fit->surface.xq) + level_weight * miss;
    slopes->by_dmin -= minimum_weight * miss;
    slopes->by_d_d += fit->scale * spread + level_weight * level;
    slopes->by_d_dmin -= minimum_weight * level;
    slopes->by_dmin_dmin += minimum_weight * fit->minimum;
}

/* Moves d and dmin to what suits the chosen scales and minimums best, which favours the groups that matter
 * most. A little damping keeps the step short where the two can stand in for each other. */
INLINE void refit_units(const unit_slopes *slopes, affine_units *units)
{
    vf dd = slopes->by_d_d * 1.001F + 0x1p-40F, mm = slopes->by_dmin_dmin * 1.001F + 0x1p-40F,
       dm = slopes->by_d_dmin;
    vf d = v_round_to_half(units->d - (slopes->by_d * mm - slopes->by_dmin * dm) / (dd * mm - dm * dm));
    units->dmin = v_round_to_half(units->dmin - (slopes->by_dmin + (d - units->d) * dm) / mm);
    units->d = d;
}

/* `numbers` has the scales and then the minimums. */
INLINE void put_affine_scales(batch *b, const layout *type, const vf *numbers)
{
    vu quads[2 * MAX_GROUPS / 4];
    gather_quads(numbers, 2 * group_count(type), 0, quads);
    if (type->scale.low.bits) {
        put_field(b, type->scale, quads, 2 * group_count(type));
        return;
    }
    UNROLL
    for (size_t k = 0; k < 2; k++) {
        put_bits(b, 4 + 4 * k, quads[2 * k] | (quads[2 * k + 1] & 0x30303030) << 2);
        put_bits(b, 12, (quads[2 * k + 1] & 0x0f0f0f0f) << 4 * k);
    }
}

INLINE void search_affine(batch *b, const layout *type, const affine_plan *plan, bool weighted)
{
    const size_t groups = group_count(type);
    survey block;
    short_grid grids[MAX_TRIALS];
    const short_search search = {plan->emphasis, weighted, plan->trials, grids, &block};
    survey_block(b, type, search, &block);
    UNROLL
    for (size_t trial = 0; trial < plan->trials; trial++)
        grids[trial] = grid_between(type, plan->insets[trial][0] - middle_code(type),
                                    middle_code(type) - 1 - plan->insets[trial][1]);

    vf numbers[2 * MAX_GROUPS], *scales = numbers, *minimums = numbers + groups;
    affine_units units = cover_extents(type, plan, block.extents);
    unit_slopes slopes = {.by_d = {0}};
    for (size_t g = 0; g < groups; g++) {
        centred_group group;
        affine_fit fit = search_short_fit(b, type, search, g, &units, &group);
        scales[g] = fit.scale;
        minimums[g] = fit.minimum;
        add_slopes(&slopes, &group, &units, &fit);
    }
    if (groups > 1)
        refit_units(&slopes, &units);

    block_error sums = {.noise = {{0}}};
    for (size_t g = 0; g < groups; g++)
        round_to_fit(b, type, search, g, scales[g] * units.d, minimums[g] * units.dmin, &sums);
    put_error(b, search, &sums);
    put_codes(b, type);
    if (groups == 1) {
        vf step = (block.extents[0].high - block.extents[0].low) / (float)field_max(type->code);
        put_half(b, type->d_at, unless_too_large(scales[0], step));
        put_half(b, type->d_at + 2, unless_too_large(-minimums[0], block.extents[0].low));
    } else {
        put_half(b, type->d_at, units.d);
        put_half(b, type->d_at + 2, units.dmin);
        put_affine_scales(b, type, numbers);
    }
}

#endif
