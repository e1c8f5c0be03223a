/* The search for the types whose groups have a scale and no minimum. */
#ifndef TP_KERNEL_GENERIC_SYMMETRIC_H
#define TP_KERNEL_GENERIC_SYMMETRIC_H

#include "kernel/generic/group.h"
#include "kernel/generic/plans.h"

/* The index of the nearest IQ4 level. Cells of width 14 hold one midpoint between levels each. */
INLINE vu nearest_iq4(vf position)
{
    static const float midpoints[16] = {-115.5F, -93.5F, -74, -57, -42, -28.5F, -16, -4.5F, 7, 19, 31.5F, 45.5F, 61, 79, 101};
    vu cell = v_truncate(v_clamp(v_fma(position, v_set(1.0F / 14), v_set(110.0F / 14)), v_set(0), v_set(14)));
    return v_select_bits(v_less(v_lookup(midpoints, cell), position), cell + 1, cell);
}

/* ROUNDER plus the nearest code of an even grid. */
INLINE vf nearest_even_code(const layout *type, vf x, vf inverse)
{
    vf code = v_fma(x, inverse, v_set(ROUNDER + (float)type->code_zero));
    return v_clamp(code, v_set(ROUNDER), v_set(ROUNDER + (float)field_max(type->code)));
}

INLINE vf nearest_level(const layout *type, vf x, vf inverse)
{
    if (type->levels)
        return v_lookup(type->levels, nearest_iq4(x * inverse));
    return nearest_even_code(type, x, inverse) - (ROUNDER + (float)type->code_zero);
}

INLINE level_sums try_symmetric(const layout *type, const vf *x, const vf *w, vf inverse)
{
    level_sums sums = {{0}, {0}, {0}};
    UNROLL_SEARCH for (size_t i = 0; i < type->group_length; i++) {
        vf q = nearest_level(type, x[i], inverse), wq = w[i] * q;
        sums.qq = v_fma(wq, q, sums.qq);
        sums.xq = v_fma(wq, x[i], sums.xq);
    }
    return sums;
}

/* The nearest scale that the block can store: an integer in a block with groups, else an F16. */
INLINE vf storable_scale(const layout *type, vf scale)
{
    if (group_count(type) == 1)
        return v_round_to_half(scale);
    return v_clamp(v_round(scale), v_set(-(float)type->scale_zero), v_set((float)type->scale_zero - 1));
}

/* The best scale for a group, in units of `d`. */
INLINE vf search_scale(const layout *type, const symmetric_plan *plan, const vf *x, const vf *w, vf peak, vf d)
{
    vf per_peak = 1.0F / v_with_sign(v_max(v_abs(peak), v_set(0x1p-60F)), peak), per_d = v_inverse(d);
    vf best = {0}, least = {0}; /* errors leave out sum w * x^2, so that of scale 0 is 0 */
    for (size_t trial = 0; trial < plan->trials; trial++) {
        level_sums sums = try_symmetric(type, x, w, plan->peak_at[trial] * per_peak);
        vf scale = storable_scale(type, sums.xq * per_d / v_max(sums.qq, v_set(0x1p-60F))), step = scale * d;
        vf error = step * v_fma(step, sums.qq, -2.0F * sums.xq);
        best = v_select(v_less(error, least), scale, best);
        least = v_min(error, least);
    }
    return best;
}

INLINE void round_to_step(const layout *type, const vf *x, vf step, vu *quads)
{
    vf inverse = v_inverse(step);
    for (size_t i = 0; i < type->group_length; i += 4) {
        vu codes[4];
        UNROLL for (size_t k = 0; k < 4; k++)
            codes[k] = type->levels ? nearest_iq4(x[i + k] * inverse) : (vu)nearest_even_code(type, x[i + k], inverse);
        quads[i / 4] = make_quad(codes);
    }
}

/* Whichever has the larger magnitude. */
INLINE vf further_out(vf a, vf b)
{
    return v_select(v_less(v_abs(a), v_abs(b)), b, a);
}

INLINE void search_symmetric(batch *b, const layout *type, const symmetric_plan *plan)
{
    const size_t groups = group_count(type), length = type->group_length;
    vf peaks[MAX_GROUPS], scales[MAX_GROUPS], block_peak = {0};
    for (size_t g = 0; g < groups; g++) {
        extent e = find_extent(b->x + g * length, length);
        peaks[g] = further_out(e.low, e.high);
        block_peak = further_out(block_peak, peaks[g]);
    }
    vf d = groups == 1 ? v_set(1) : storable_unit(block_peak / (plan->block_peak_at * -(float)type->scale_zero));
    for (size_t g = 0; g < groups; g++) {
        vf w[MAX_GROUP_LENGTH];
        weigh_group(b, type, g * length, plan->emphasis, w);
        scales[g] = search_scale(type, plan, b->x + g * length, w, peaks[g], d);
    }
    for (size_t g = 0; g < groups; g++)
        round_to_step(type, b->x + g * length, scales[g] * d, b->quads + g * length / 4);
    put_codes(b, type);
    put_half(b, type->d_at, groups == 1 ? scales[0] : d);
    if (groups > 1) {
        vu quads[MAX_GROUPS / 4];
        gather_quads(scales, groups, type->scale_zero, quads);
        put_field(b, type->scale, quads, groups);
    }
}

#endif
