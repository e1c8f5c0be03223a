/* The kernels of kernel/channels.h. Each lane owns a channel, so the search has no horizontal sums.
 *
 * A block is first divided by its extent, which keeps every sum in range whatever the size of the values. A
 * trial then stretches it over some number of steps, and rounds. */
#include "kernel/family.h"
#include "kernel/kernels.h"

typedef struct grid_plan {
    float lowest, highest; /* codes */
    float zero;            /* where it is fixed */
    size_t trials;
    float steps[7]; /* the first is the usual rule */
} grid_plan;

/* The other trials were chosen in turn, each for the most gain on Gaussian and heavy-tailed weights. */
static const grid_plan grid_plans[TP_GRID_COUNT] = {
    [TP_GRID_I8] = {-127, 127, 0, 4, {127, 128, 126, 127.5F}},
    [TP_GRID_U8] = {0, 255, 0, 4, {255, 256, 254, 257}},
    [TP_GRID_U4_CENTERED] = {0, 15, 8, 7, {-8, -8.5F, -7.2F, -8.9F, -7.7F, -8.25F, -9.5F}},
    [TP_GRID_U4] = {0, 15, 0, 7, {15, 15.75F, 14.25F, 16.25F, 15.4F, 17, 13.6F}},
    [TP_GRID_I7] = {-64, 64, 0, 4, {64, 64.5F, 63.5F, 65.25F}},
};

typedef struct grid_fit {
    vf step, zero;
    vf cost; /* the squared error, less a term that all trials share */
} grid_fit;

/* ROUNDER plus the nearest code. */
INLINE vf nearest_code(const grid_plan *plan, vf x, vf inverse, vf zero)
{
    return v_clamp(v_fma(x, inverse, zero + ROUNDER), v_set(ROUNDER + plan->lowest),
                   v_set(ROUNDER + plan->highest));
}

/* With 16 levels, the step that suits the rounded values best follows from two sums. The largest value counts
 * up to twice as much as a small one: outliers tend to meet the largest activations. */
INLINE grid_fit try_coarse(const grid_plan *plan, const float *x, size_t length, float steps, vf zero)
{
    vf qq[2] = {{0}, {0}}, xq[2] = {{0}, {0}};
    for (size_t i = 0; i < length; i += 8) {
        UNROLL_SEARCH
        for (size_t k = 0; k < 8; k++) {
            vf value = v_load(x + (i + k) * TP_STRIP_WIDTH);
            vf q = nearest_code(plan, value, v_set(steps), zero) - (zero + ROUNDER);
            vf weighed = q * v_fma(value, value, v_set(1));
            qq[k % 2] = v_fma(weighed, q, qq[k % 2]);
            xq[k % 2] = v_fma(weighed, value, xq[k % 2]);
        }
    }
    vf step = (xq[0] + xq[1]) / v_max(qq[0] + qq[1], v_set(1));
    return (grid_fit){step, zero, -step * (xq[0] + xq[1])};
}

/* With 256 the error is too small a part of such sums, and a new step would gain nothing. */
INLINE grid_fit try_fine(const grid_plan *plan, const float *x, size_t length, float steps, vf zero)
{
    vf squares = {0};
    for (size_t i = 0; i < length; i++) {
        vf value = v_load(x + i * TP_STRIP_WIDTH);
        vf miss =
            v_fma(value, v_set(steps), (zero + ROUNDER) - nearest_code(plan, value, v_set(steps), zero));
        squares = v_fma(miss, miss, squares);
    }
    return (grid_fit){v_set(1 / steps), zero, squares / (steps * steps)};
}

/* `low` is the least of the values, which span 1 if the grid has zero points. */
INLINE grid_fit search_grid(tp_strip_grid grid, const float *x, size_t length, vf low)
{
    const grid_plan *plan = &grid_plans[grid];
    grid_fit best = {v_set(1 / plan->steps[0]), v_set(plan->zero), v_set(INFINITY)};
    for (size_t trial = 0; trial < plan->trials; trial++) {
        float steps = plan->steps[trial];
        vf zero = v_set(plan->zero);
        if (tp_grid_has_zero_points(grid))
            zero = v_round(v_clamp((plan->highest - steps) / 2 - low * steps, zero, v_set(plan->highest)));
        grid_fit fit = tp_grid_has_nibbles(grid) ? try_coarse(plan, x, length, steps, zero)
                                                 : try_fine(plan, x, length, steps, zero);
        vmask better = v_less(fit.cost, best.cost);
        best = (grid_fit){v_select(better, fit.step, best.step), v_select(better, fit.zero, best.zero),
                          v_select(better, fit.cost, best.cost)};
    }
    return best;
}

/* Uses `x` for the scaled values. */
INLINE grid_fit fit_grid(tp_strip_grid grid, const float *values, size_t length, float *x)
{
    vf low = {0}, high = {0};
    for (size_t i = 0; i < length; i++) {
        low = v_min(v_load(values + i * TP_STRIP_WIDTH), low);
        high = v_max(v_load(values + i * TP_STRIP_WIDTH), high);
    }
    vf reach = tp_grid_has_zero_points(grid) ? high - low : v_max(high, -low);
    vf extent = v_clamp(reach, v_set(0x1p-100F), v_set(0x1.fffffep127F));
    if (grid == TP_GRID_U4_CENTERED)
        extent = v_select(v_less(high, -low), -extent, extent);
    vf per_extent = 1.0F / extent;
    for (size_t i = 0; i < length; i++)
        v_store(x + i * TP_STRIP_WIDTH, v_load(values + i * TP_STRIP_WIDTH) * per_extent);
    grid_fit fit = search_grid(grid, x, length, low * per_extent);
    fit.step *= extent;
    return fit;
}

/* Activations have a mean, after a ReLU most of all, so the sum of a channel's errors goes straight into its
 * output. Leaning against that sum keeps it near zero, for half a percent more squared error. The lean stays
 * below half a step, so that a value on the grid, such as zero, is kept. */
INLINE vf lean_against(vf drift, vf scale)
{
    vf most = v_abs(scale) * 0.25F;
    return v_min(v_max(drift * -0x1p-7F, -most), most);
}

INLINE void encode_lanes(tp_strip_grid grid, const tp_strip *strip, size_t lane)
{
    const tp_strip s = *strip;
    const size_t per_row = tp_grid_has_nibbles(grid) ? 8 : 1;
    grid_fit fit = fit_grid(grid, s.values + lane, s.length, s.decoded + lane);
    vf scale = s.half_scales ? v_round_to_half(fit.step) : fit.step, inverse = v_inverse(scale);
    v_store(s.scales + lane, scale);
    v_store_u8(s.zero_points + lane, v_truncate(fit.zero));
    vf drift = v_load(s.drift + lane), lean = {0};
    for (size_t row = 0; row < s.length / per_row; row++) {
        vu word = {0};
        if (row * per_row % 8 == 0)
            lean = lean_against(drift, scale);
        UNROLL_SEARCH
        for (size_t k = 0; k < per_row; k++) {
            size_t at = (row * per_row + k) * TP_STRIP_WIDTH + lane;
            vf value = v_load(s.values + at);
            vf code = nearest_code(&grid_plans[grid], value + lean, inverse, fit.zero);
            vf decoded = (code - (fit.zero + ROUNDER)) * scale;
            v_store(s.decoded + at, decoded);
            drift += decoded - value;
            word |= ((vu)code & 0xff) << (uint32_t)(4 * k);
        }
        if (tp_grid_has_nibbles(grid))
            v_store(s.codes + row * s.row_bytes + 4 * lane, (vf)word);
        else
            v_store_u8(s.codes + row * s.row_bytes + lane, word);
    }
    v_store(s.drift + lane, drift);
}

#define DEFINE_STRIP_ENCODER(name, grid)                            \
    static void name(const tp_strip *strip)                         \
    {                                                               \
        for (size_t lane = 0; lane < TP_STRIP_WIDTH; lane += LANES) \
            encode_lanes(grid, strip, lane);                        \
    }

DEFINE_STRIP_ENCODER(encode_i8, TP_GRID_I8)
DEFINE_STRIP_ENCODER(encode_u8, TP_GRID_U8)
DEFINE_STRIP_ENCODER(encode_u4_centered, TP_GRID_U4_CENTERED)
DEFINE_STRIP_ENCODER(encode_u4, TP_GRID_U4)
DEFINE_STRIP_ENCODER(encode_i7, TP_GRID_I7)

static bool clamp_to_half(float *values, size_t count)
{
    vf largest = {0};
    for (size_t i = 0; i < count; i += LANES) {
        vf x = v_load(values + i);
        vf size = v_select(v_less(v_abs(x), v_set(INFINITY)), v_abs(x), v_set(0));
        vf held = v_with_sign(v_clamp(size, v_set(0x1p-24F), v_set(65504)), x);
        v_store(values + i, v_select(v_less(v_set(0), size), held, x));
        largest = v_max(size, largest);
    }
    bool too_large = false;
    for (size_t lane = 0; lane < LANES; lane++)
        too_large |= largest[lane] >= 65520;
    return too_large;
}

TP_FAMILY(channels, tp_kernels *kernels)
{
    kernels->encode_strip[TP_GRID_I8] = encode_i8;
    kernels->encode_strip[TP_GRID_U8] = encode_u8;
    kernels->encode_strip[TP_GRID_U4_CENTERED] = encode_u4_centered;
    kernels->encode_strip[TP_GRID_U4] = encode_u4;
    kernels->encode_strip[TP_GRID_I7] = encode_i7;
    kernels->clamp_to_half = clamp_to_half;
}
