/* The search for the types whose groups have a scale and no minimum. */
#ifndef TP_KERNEL_GENERIC_SYMMETRIC_H
#define TP_KERNEL_GENERIC_SYMMETRIC_H

#include "kernel/generic/group.h"
#include "kernel/generic/plans.h"

/* The index of the nearest IQ4 level. Cells of width 14 hold one midpoint between levels each. */
INLINE vu nearest_iq4(vf position)
{
    static const float midpoints[16] = {-115.5F, -93.5F, -74,   -57,   -42, -28.5F, -16, -4.5F,
                                        7,       19,     31.5F, 45.5F, 61,  79,     101};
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
    UNROLL_SEARCH
    for (size_t i = 0; i < type->group_length; i++) {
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

/* Whichever has the larger magnitude. */
INLINE vf further_out(vf a, vf b)
{
    return v_select(v_less(v_abs(a), v_abs(b)), b, a);
}

/* What a trial found. A step s leaves the error qq * s * (s - 2 * step) + sum w * x^2. */
typedef struct symmetric_fit {
    vf step, qq;
} symmetric_fit;

/* Fills `fits` and returns the step of the best one. */
INLINE vf run_trials(const layout *type, const symmetric_plan *plan, const vf *x, const vf *w,
                     symmetric_fit *fits)
{
    extent e = find_extent(x, type->group_length);
    vf peak = further_out(e.low, e.high);
    vf per_peak = 1.0F / v_with_sign(v_max(v_abs(peak), v_set(0x1p-60F)), peak);
    vf best = {0}, most = {0};
    for (size_t trial = 0; trial < plan->trials; trial++) {
        level_sums sums = try_symmetric(type, x, w, plan->peak_at[trial] * per_peak);
        vf step = sums.xq / v_max(sums.qq, v_set(0x1p-60F)), gain = step * sums.xq;
        fits[trial] = (symmetric_fit){step, sums.qq};
        best = v_select(v_less(most, gain), step, best);
        most = v_max(gain, most);
    }
    return best;
}

/* The storable scale with the least error, in units of `d`, and in `chosen` the fit behind it. */
INLINE vf choose_scale(const layout *type, const symmetric_fit *fits, size_t count, vf d, vf per_d,
                       symmetric_fit *chosen)
{
    vf best = {0}, least = {0};
    *chosen = (symmetric_fit){{0}, {0}};
    for (const symmetric_fit *fit = fits; fit < fits + count; fit++) {
        vf scale = storable_scale(type, fit->step * per_d), step = scale * d;
        vf error = fit->qq * step * v_fma(fit->step, v_set(-2), step);
        vmask better = v_less(error, least);
        best = v_select(better, scale, best);
        *chosen =
            (symmetric_fit){v_select(better, fit->step, chosen->step), v_select(better, fit->qq, chosen->qq)};
        least = v_min(error, least);
    }
    return best;
}

INLINE void round_to_step(const layout *type, const vf *x, vf step, vu *quads)
{
    vf inverse = v_inverse(step);
    for (size_t i = 0; i < type->group_length; i += 4) {
        vu codes[4];
        UNROLL
        for (size_t k = 0; k < 4; k++)
            codes[k] = type->levels ? nearest_iq4(x[i + k] * inverse)
                                    : (vu)nearest_even_code(type, x[i + k], inverse);
        quads[i / 4] = make_quad(codes);
    }
}

/* Chooses each group's scale and returns d. The widest step that any group wants takes the lowest scale,
 * which reaches furthest. With the scales settled, d moves to what suits them best. */
INLINE vf choose_scales(const layout *type, const symmetric_fit *fits, size_t trials, vf widest, vf *scales)
{
    vf d = storable_unit(widest / -(float)type->scale_zero), per_d = v_inverse(d);
    vf moment = {0}, inertia = v_set(0x1p-60F);
    for (size_t g = 0; g < group_count(type); g++) {
        symmetric_fit fit;
        scales[g] = choose_scale(type, fits + g * trials, trials, d, per_d, &fit);
        moment = v_fma(scales[g] * fit.qq, fit.step, moment);
        inertia = v_fma(scales[g] * fit.qq, scales[g], inertia);
    }
    return unless_too_large(v_round_to_half(moment / inertia), d);
}

INLINE void search_symmetric(batch *b, const layout *type, const symmetric_plan *plan)
{
    const size_t groups = group_count(type), length = type->group_length;
    symmetric_fit fits[MAX_GROUPS * MAX_TRIALS];
    vf w[MAX_BLOCK_LENGTH], scales[MAX_GROUPS], widest = {0}, d;
    weigh_block(b, type, plan->emphasis, w);
    for (size_t g = 0; g < groups; g++) {
        vf step = run_trials(type, plan, b->x + g * length, w + g * length, fits + g * plan->trials);
        widest = further_out(widest, step);
    }
    if (groups == 1) {
        d = unless_too_large(
            choose_scale(type, fits, plan->trials, v_set(1), v_set(1), &(symmetric_fit){{0}, {0}}), widest);
        scales[0] = v_set(1);
    } else {
        vu quads[MAX_GROUPS / 4];
        d = choose_scales(type, fits, plan->trials, widest, scales);
        gather_quads(scales, groups, type->scale_zero, quads);
        put_field(b, type->scale, quads, groups);
    }
    for (size_t g = 0; g < groups; g++)
        round_to_step(type, b->x + g * length, scales[g] * d, b->quads + g * length / 4);
    put_codes(b, type);
    put_half(b, type->d_at, d);
}

#endif
