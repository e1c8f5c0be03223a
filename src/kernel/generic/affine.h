/* The search for the types whose groups have a scale and a minimum. */
#ifndef TP_KERNEL_GENERIC_AFFINE_H
#define TP_KERNEL_GENERIC_AFFINE_H

#include "kernel/generic/group.h"
#include "kernel/generic/plans.h"

#ifndef MODE
#define MODE 3
#endif
/* A group with its weighted mean taken out, which separates the error of the scale from that of the minimum. */
typedef struct centred_group {
    vf x[MAX_GROUP_LENGTH], w[MAX_GROUP_LENGTH];
    vf mean, weight, per_weight;
} centred_group;

/* The units of a block's scales and minimums. */
typedef struct affine_units {
    vf d, dmin, per_d, per_dmin;
} affine_units;

typedef struct affine_fit {
    vf scale, minimum, error;
} affine_fit;

INLINE void centre_group(const layout *type, const vf *x, centred_group *group)
{
    vf weight = {0}, moment = {0};
    UNROLL_SEARCH for (size_t i = 0; i < type->group_length; i++) {
        weight += group->w[i];
        moment = v_fma(group->w[i], x[i], moment);
    }
    group->weight = weight;
    group->per_weight = 1.0F / weight;
    group->mean = moment * group->per_weight;
    UNROLL_SEARCH for (size_t i = 0; i < type->group_length; i++)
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
    UNROLL_SEARCH for (size_t i = 0; i < type->group_length; i++) {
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

/* The error that a trial's levels leave, as a function of the step and the minimum that decode them:
 *
 *     step * (step * spread - 2 * xq) + weight * (step * mean_code - minimum - mean)^2 + sum w * x^2
 */
typedef struct error_surface {
    vf spread, xq, mean_code;
} error_surface;

INLINE void keep_if_better(const centred_group *group, const affine_units *units, const error_surface *surface, vf scale, vf minimum, affine_fit *best)
{
    vf step = scale * units->d;
    vf miss = v_fma(minimum, units->dmin, v_fma(-step, surface->mean_code, group->mean));
    vf error = v_fma(miss * group->weight, miss, step * v_fma(step, surface->spread, -2.0F * surface->xq));
    vmask better = v_less(error, best->error);
    best->scale = v_select(better, scale, best->scale);
    best->minimum = v_select(better, minimum, best->minimum);
    best->error = v_min(error, best->error);
}

INLINE vf minimum_for(const layout *type, const centred_group *group, const affine_units *units, const error_surface *surface, vf scale)
{
    return storable_affine(type, v_fma(scale * units->d, surface->mean_code, -group->mean) * units->per_dmin);
}

INLINE vf scale_for(const layout *type, const centred_group *group, const affine_units *units, const error_surface *surface, vf minimum)
{
    vf lever = group->weight * surface->mean_code;
    vf moment = v_fma(lever, v_fma(minimum, units->dmin, group->mean), surface->xq);
    return storable_affine(type, moment * units->per_d / v_fma(lever, surface->mean_code, surface->spread));
}

/* Replaces `best` where the levels behind `sums` do better. */
INLINE void consider_levels(const layout *type, const centred_group *group, const affine_units *units, level_sums sums, affine_fit *best)
{
    vf mean_level = sums.q * group->per_weight;
    error_surface surface = {v_max(v_fma(-mean_level, sums.q, sums.qq), group->weight * 0x1p-16F), sums.xq, mean_level + middle_code(type)};
    vf wanted = sums.xq * units->per_d / surface.spread;
    if (MODE & 1) {
    vf scale = storable_affine(type, wanted);
    keep_if_better(group, units, &surface, scale, minimum_for(type, group, units, &surface, scale), best);
    }
    if (MODE & 2) {
    vf minimum = minimum_for(type, group, units, &surface, wanted);
    keep_if_better(group, units, &surface, scale_for(type, group, units, &surface, minimum), minimum, best);
    }
    if (MODE & 4) for (int side = 0; side < 2; side++) {
    vf scale = storable_affine(type, wanted + ((float)side - 0.5F));
    keep_if_better(group, units, &surface, scale, minimum_for(type, group, units, &surface, scale), best);
    }
    if (MODE & 8) for (int side = 0; side < 2; side++) {
    vf minimum = storable_affine(type, v_fma(wanted * units->d, surface.mean_code, -group->mean) * units->per_dmin + ((float)side - 0.5F));
    keep_if_better(group, units, &surface, scale_for(type, group, units, &surface, minimum), minimum, best);
    }
}

INLINE affine_fit search_fit(const layout *type, const affine_plan *plan, const centred_group *group, const affine_units *units, extent e)
{
    const float top = (float)field_max(type->code);
    affine_fit best = {{0}, {0}, v_set(INFINITY)};
    vf low = e.low - group->mean, per_range = 1.0F / v_max(e.high - e.low, v_set(0x1p-60F));
    for (size_t trial = 0; trial < plan->trials; trial++) {
        if (trial == plan->recentre_at) {
            low = -v_fma(best.minimum, units->dmin, group->mean);
            per_range = v_inverse(best.scale * units->d * top);
        }
        const float *inset = plan->insets[trial];
        vf inverse = (top - inset[0] - inset[1]) * per_range;
        level_sums sums = try_affine(type, group, inverse, v_fma(-low, inverse, v_set(inset[0])));
        consider_levels(type, group, units, sums, &best);
    }
    return best;
}

INLINE void round_to_fit(const layout *type, const vf *x, vf step, vf minimum, vu *quads)
{
    vf inverse = v_inverse(step), shift = minimum * inverse;
    for (size_t i = 0; i < type->group_length; i += 4) {
        vu codes[4];
        UNROLL for (size_t k = 0; k < 4; k++)
            codes[k] = (vu)nearest_affine_code(type, x[i + k], inverse, shift);
        quads[i / 4] = make_quad(codes);
    }
}

/* Finds each group's extent, which in a block with groups must reach down to 0, and units that cover them all. */
INLINE affine_units choose_units(const batch *b, const layout *type, const affine_plan *plan, extent *extents)
{
    vf widest = {0}, lowest = {0};
    for (size_t g = 0; g < group_count(type); g++) {
        extents[g] = find_extent(b->x + g * type->group_length, type->group_length);
        if (group_count(type) == 1)
            return (affine_units){v_set(1), v_set(1), v_set(1), v_set(1)};
        extents[g].low = v_min(extents[g].low, v_set(0));
        widest = v_max(extents[g].high - extents[g].low, widest);
        lowest = v_min(extents[g].low, lowest);
    }
    vf d = storable_unit(widest * (plan->scale_room / (float)field_max(type->code) / largest_scale(type)));
    vf dmin = storable_unit(v_abs(lowest) * (plan->minimum_room / largest_scale(type)));
    return (affine_units){d, dmin, v_inverse(d), v_inverse(dmin)};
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
    UNROLL for (size_t k = 0; k < 2; k++) {
        put_bits(b, 4 + 4 * k, quads[2 * k] | (quads[2 * k + 1] & 0x30303030) << 2);
        put_bits(b, 12, (quads[2 * k + 1] & 0x0f0f0f0f) << 4 * k);
    }
}

INLINE void search_affine(batch *b, const layout *type, const affine_plan *plan)
{
    const size_t groups = group_count(type), length = type->group_length;
    extent extents[MAX_GROUPS];
    vf numbers[2 * MAX_GROUPS], *scales = numbers, *minimums = numbers + groups;
    affine_units units = choose_units(b, type, plan, extents);
    for (size_t g = 0; g < groups; g++) {
        centred_group group;
        weigh_group(b, type, g * length, plan->emphasis, group.w);
        centre_group(type, b->x + g * length, &group);
        affine_fit fit = search_fit(type, plan, &group, &units, extents[g]);
        scales[g] = fit.scale;
        minimums[g] = fit.minimum;
    }
    for (size_t g = 0; g < groups; g++)
        round_to_fit(type, b->x + g * length, scales[g] * units.d, minimums[g] * units.dmin, b->quads + g * length / 4);
    put_codes(b, type);
    put_half(b, type->d_at, groups == 1 ? scales[0] : units.d);
    put_half(b, type->d_at + 2, groups == 1 ? -minimums[0] : units.dmin);
    if (groups > 1)
        put_affine_scales(b, type, numbers);
}

#endif
