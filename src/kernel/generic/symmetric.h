/* The search for the types whose groups have a scale and no minimum. */
#ifndef TP_KERNEL_GENERIC_SYMMETRIC_H
#define TP_KERNEL_GENERIC_SYMMETRIC_H

#include "kernel/generic/plans.h"
#include "kernel/generic/shorts.h"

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

/* What a trial found. A step s leaves the error qq * s * (s - 2 * step) + sum w * x^2. */
typedef struct symmetric_fit {
    vf step, qq;
} symmetric_fit;

/* Fills `fits` and returns the step of the best one. */
INLINE vf run_trials(const layout *type, const symmetric_plan *plan, const vf *x, const vf *w,
                     symmetric_fit *fits)
{
    vf per_peak = 1.0F / peak_of(find_extent(x, type->group_length));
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

/* What a trial in shorts leaves of its level_sums. */
typedef struct symmetric_sums {
    vf qq, xq;
} symmetric_sums;

/* Tries the even grids on group `g`. */
INLINE void run_short_trials(const batch *b, const layout *type, short_search search, size_t g,
                             symmetric_sums *tried)
{
    short_group group;
    shorten_group(b, type, search, g, &group);
    for (size_t trial = 0; trial < search.trials; trial++) {
        level_sums sums = try_grid(type, search, &group, trial);
        tried[trial] = (symmetric_sums){sums.qq, sums.xq};
    }
}

/* Fills `fits` and returns the step of the best one. This is a pass of its own, so that no trial waits for a
 * division. */
INLINE vf fit_short_trials(const layout *type, short_search search, size_t g, const symmetric_sums *tried,
                           symmetric_fit *fits)
{
    const short_units *units = &search.block->units[g];
    vf best = {0}, most = {0};
    for (size_t trial = 0; trial < search.trials; trial++) {
        symmetric_sums sums = tried[trial];
        vf step = sums.xq / v_max(sums.qq, v_set(1)), gain = step * sums.xq;
        fits[trial] = (symmetric_fit){step * units->value, sums.qq * units->weight};
        /* Trials tie where one value dwarfs the rest. Q3_K's later ones have wider steps, which leave the
         * other groups more room. */
        vf to_beat = search.weighted && type == &q3_k ? most * (1 - 0x1p-21F) : most;
        best = v_select(v_less(to_beat, gain), step, best);
        most = v_max(gain, most);
    }
    return best * units->value;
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

/* Fills `scales`, stores them and d, and returns d. */
INLINE vf put_scales(batch *b, const layout *type, const symmetric_fit *fits, size_t trials, vf widest,
                     vf *scales)
{
    vf d;
    if (group_count(type) == 1) {
        d = unless_too_large(choose_scale(type, fits, trials, v_set(1), v_set(1), &(symmetric_fit){{0}, {0}}),
                             widest);
        scales[0] = v_set(1);
    } else {
        vu quads[MAX_GROUPS / 4];
        d = choose_scales(type, fits, trials, widest, scales);
        gather_quads(scales, group_count(type), type->scale_zero, quads);
        put_field(b, type->scale, quads, group_count(type));
    }
    put_half(b, type->d_at, d);
    return d;
}

INLINE void round_to_step(batch *b, const layout *type, short_search search, size_t g, vf step, vf inverse,
                          block_error *sums)
{
    const size_t first = g * type->group_length;
    UNROLL_SEARCH
    for (size_t i = first; i < first + type->group_length; i += 4) {
        vf codes[4];
        UNROLL
        for (size_t k = 0; k < 4; k++) {
            codes[k] = nearest_even_code(type, b->x[i + k], inverse);
            vf level = codes[k] - (ROUNDER + (float)type->code_zero);
            add_error(b, search, i + k, v_fma(-step, level, b->x[i + k]), sums, k % 2);
        }
        b->quads[i / 4] = quad_of_rounded(codes);
    }
}

INLINE void search_symmetric(batch *b, const layout *type, const symmetric_plan *plan, bool weighted)
{
    survey block;
    short_grid grids[MAX_TRIALS];
    const short_search search = {plan->emphasis, weighted, plan->trials, grids, &block};
    survey_block(b, type, search, &block);
    UNROLL
    for (size_t trial = 0; trial < plan->trials; trial++)
        grids[trial] = grid_between(type, -plan->peak_at[trial], plan->peak_at[trial]);

    symmetric_sums tried[MAX_GROUPS * MAX_TRIALS];
    for (size_t g = 0; g < group_count(type); g++)
        run_short_trials(b, type, search, g, tried + g * plan->trials);

    /* Where a square overflows, the weights mean nothing. No F16 would reach that far. */
    vf widest = v_select(v_less(b->signal, v_set(INFINITY)), v_set(0), v_set(INFINITY));
    symmetric_fit fits[MAX_GROUPS * MAX_TRIALS];
    for (size_t g = 0, first = 0; g < group_count(type); g++, first += plan->trials)
        widest = further_out(widest, fit_short_trials(type, search, g, tried + first, fits + first));

    vf scales[MAX_GROUPS], d = put_scales(b, type, fits, plan->trials, widest, scales);
    vf inverses[MAX_GROUPS]; /* all at once, so that no group waits for its division */
    for (size_t g = 0; g < group_count(type); g++)
        inverses[g] = v_inverse(scales[g] * d);
    block_error sums = {.noise = {{0}}};
    for (size_t g = 0; g < group_count(type); g++)
        round_to_step(b, type, search, g, scales[g] * d, inverses[g], &sums);
    put_codes(b, type);
    put_error(b, search, &sums);
}

/* IQ4's levels are uneven, so its trials are in floats. */
INLINE void search_iq4(batch *b, const layout *type, const symmetric_plan *plan)
{
    const size_t length = type->group_length;
    symmetric_fit fits[MAX_GROUPS * MAX_TRIALS];
    vf w[MAX_BLOCK_LENGTH], scales[MAX_GROUPS], widest = {0};
    weigh_block(b, type, plan->emphasis, w);
    for (size_t g = 0; g < group_count(type); g++) {
        vf step = run_trials(type, plan, b->x + g * length, w + g * length, fits + g * plan->trials);
        widest = further_out(widest, step);
    }
    vf d = put_scales(b, type, fits, plan->trials, widest, scales);
    for (size_t g = 0; g < group_count(type); g++) {
        vf inverse = v_inverse(scales[g] * d);
        for (size_t i = g * length; i < (g + 1) * length; i += 4) {
            vu codes[4];
            UNROLL
            for (size_t k = 0; k < 4; k++)
                codes[k] = nearest_iq4(b->x[i + k] * inverse);
            b->quads[i / 4] = make_quad(codes);
        }
    }
    put_codes(b, type);
}

#endif
