/* The scale search and the rounding of kernel/groups.h. In the search a lane owns a group, so no sum depends
 * on the vector's width. */
#include "kernel/family.h"

#include "kernel/generic/casts.h"
#include "kernel/groups.h"

#define SMALLEST_STEP 0x1p-100F
#define EXPONENT_BITS 0x7f800000U

/* A trial's reach is how many steps the group's extent takes: `first`, then `stride` more each time. For
 * integers it counts from the number that there is room for. Every plain plan has llm-compressor's choice. */
typedef struct plan {
    float first, stride;
    unsigned trials;
} plan;

/* Weights come with a calibration, beside which a finer search costs nothing. */
INLINE plan plan_of(tp_code_kind kind, const tp_code *code, bool is_weighted)
{
    switch (kind) {
    case TP_CODE_CENTERED:
    case TP_CODE_INT8:
        if (code->bits == 8) /* clipping never pays, and near scales give nearly the same errors */
            return is_weighted ? (plan){-9.5F, 0.5F, 21} : (plan){-4.5F, 1, 5};
        return is_weighted ? (plan){-1.5F, 0.125F, 40} : (plan){-1, 0.5F, 5};
    case TP_CODE_ZERO_POINT:
        return is_weighted ? (plan){-1, 0.125F, 40} : (plan){-0.5F, 0.5F, 5};
    case TP_CODE_BIASED:
        return is_weighted ? (plan){-1, 0.125F, 40} : (plan){0, code->bits < 4 ? 1 : 0.6F, 3};
    case TP_CODE_E4M3:
        return is_weighted ? (plan){448, -14, 16} : (plan){448, -48, 3};
    default:
        return code->scale_type == TP_TYPE_F8_E8M0 ? (plan){4, 4, 2} : (plan){7, -0.5F, 7};
    }
}

INLINE bool is_float(tp_code_kind kind)
{
    return kind == TP_CODE_E4M3 || kind == TP_CODE_E2M1;
}

INLINE float top_code(const tp_code *code)
{
    return (float)((1U << code->bits) - 1);
}

/* The float whose last place is that of `magnitude` in a small float type. */
INLINE vf last_place(vf magnitude, float smallest_normal, unsigned mantissa)
{
    return (vf)(((vu)v_max(magnitude, v_set(smallest_normal)) & EXPONENT_BITS) + ((23 - mantissa) << 23));
}

INLINE vf nearest_float(tp_code_kind kind, vf magnitude)
{
    magnitude = v_min(magnitude, v_set(kind == TP_CODE_E4M3 ? 448 : 6));
    vf rounder = kind == TP_CODE_E4M3 ? last_place(magnitude, 0x1p-6F, 3) : last_place(magnitude, 1, 1);
    return magnitude + rounder - rounder;
}

/* The nearest number that the type of the scales holds. */
static vf storable(const tp_code *code, vf x)
{
    x = v_fix_nan(x);
    if (code->scale_type == TP_TYPE_F8_E4M3)
        return nearest_float(TP_CODE_E4M3, v_abs(x / code->unit)) * code->unit;
    if (code->scale_type == TP_TYPE_F8_E8M0)
        return (vf)(((vu)x + (1U << 22)) & EXPONENT_BITS);
    if (code->scale_type == TP_TYPE_BF16 || code->also_fits_bf16)
        x = (vf)(shift_rounded((vu)x, 16) << 16);
    return code->scale_type == TP_TYPE_F16 ? v_round_to_half(x) : x;
}

static vf storable_step(const tp_code *code, vf step)
{
    float least = code->scale_type == TP_TYPE_F16       ? 0x1p-24F
                  : code->scale_type == TP_TYPE_F8_E4M3 ? 0x1p-9F * code->unit
                                                        : SMALLEST_STEP;
    vf magnitude = v_max(storable(code, v_abs(step)), v_set(least));
    return code->kind == TP_CODE_CENTERED ? v_with_sign(magnitude, v_fix_nan(step)) : magnitude;
}

/* In steps, a value is x * inverse + shift, and its level lies from `low` to `high`. */
typedef struct grid {
    vf step, offset, inverse, shift, low, high;
} grid;

INLINE grid grid_of(tp_code_kind kind, const tp_code *code, vf step, vf offset)
{
    vf inverse = 1.0F / step, low = kind == TP_CODE_BIASED ? v_set(0) : 0.0F - offset;
    return (grid){step, offset, inverse, -offset * inverse, low, low + top_code(code)};
}

INLINE vf in_steps(tp_code_kind kind, const grid *g, vf x)
{
    return kind == TP_CODE_BIASED ? v_fma(x, g->inverse, g->shift) : x * g->inverse;
}

INLINE vf nearest_level(tp_code_kind kind, const grid *g, vf steps)
{
    return is_float(kind) ? v_with_sign(nearest_float(kind, v_abs(steps)), steps)
                          : v_round(v_clamp(steps, g->low, g->high));
}

INLINE vf decode(tp_code_kind kind, const grid *g, vf level)
{
    return kind == TP_CODE_BIASED ? level * g->step + g->offset : level * g->step;
}

INLINE grid propose(tp_code_kind kind, const tp_code *code, vf low, vf high, float reach)
{
    const float top = top_code(code), half = (top + 1) / 2;
    if (kind == TP_CODE_ZERO_POINT || kind == TP_CODE_BIASED) {
        vf step = storable_step(code, (high - low) / (top + reach)), middle = (high + low) * 0.5F;
        vf offset = kind == TP_CODE_BIASED ? storable(code, middle - step * (top / 2))
                                           : v_round(v_clamp(top / 2 - middle / step, v_set(0), v_set(top)));
        return grid_of(kind, code, step, offset);
    }
    /* The lowest code has no twin, so the value that is furthest out gets it. */
    vf extent = kind == TP_CODE_CENTERED ? v_select(v_less(-low, high), -high, -low) : v_max(-low, high);
    return is_float(kind) ? grid_of(kind, code, storable_step(code, extent / reach), v_set(0))
                          : grid_of(kind, code, storable_step(code, extent / (half + reach)), v_set(half));
}

/* Weighted sums over the levels q and their errors e, in steps. Sums of errors keep their precision at 8
 * bits, where sums of values would cancel. */
typedef struct sums {
    vf ee, eq, qq, e, q, w;
} sums;

INLINE sums run_trial(tp_code_kind kind, const grid *g, const float *values, size_t length,
                      const float *weights)
{
    sums s = {.w = v_set(weights ? 0 : (float)length)};
    for (size_t i = 0; i < length; i++) {
        vf steps = in_steps(kind, g, v_load(values + i * TP_STRIP_WIDTH));
        steps = is_float(kind) ? v_abs(steps) : steps;
        vf q = is_float(kind) ? nearest_float(kind, steps) : nearest_level(kind, g, steps), e = steps - q;
        vf we = weights ? e * weights[i] : e, wq = weights ? q * weights[i] : q;
        s.ee = v_fma(we, e, s.ee);
        s.eq = v_fma(we, q, s.eq);
        s.qq = v_fma(wq, q, s.qq);
        s.e += we;
        s.q += wq;
        s.w += weights ? v_set(weights[i]) : v_set(0);
    }
    return s;
}

typedef struct choice {
    vf step, offset, error;
} choice;

INLINE void keep_better(choice *best, choice other)
{
    vmask better = v_less(other.error, best->error);
    *best = (choice){v_select(better, other.step, best->step), v_select(better, other.offset, best->offset),
                     v_min(other.error, best->error)};
}

/* The least-squares scale for a trial's codes, judged as it will be stored. Errors are in units of `size`. */
INLINE choice refit(tp_code_kind kind, const tp_code *code, const grid *g, const sums *s, vf size)
{
    vf slope = kind == TP_CODE_BIASED ? (s->eq * s->w - s->e * s->q) * v_inverse(s->qq * s->w - s->q * s->q)
                                      : s->eq * v_inverse(s->qq);
    vf step = storable_step(code, g->step + g->step * slope), offset = g->offset;
    slope = (step - g->step) * g->inverse;
    vf error = s->ee + slope * (slope * s->qq - 2.0F * s->eq);
    if (kind == TP_CODE_BIASED) {
        vf rest = s->e - slope * s->q;
        offset = storable(code, offset + g->step * (rest / s->w));
        vf lift = (offset - g->offset) * g->inverse;
        error += lift * (lift * s->w - 2.0F * rest);
    }
    return (choice){step, offset, error * (size * size)};
}

INLINE choice fit_lanes(tp_code_kind kind, const tp_code *code, const float *values, size_t length,
                        const float *weights)
{
    vf low = kind == TP_CODE_BIASED ? v_load(values) : v_set(0), high = low;
    for (size_t i = 0; i < length; i++) {
        low = v_min(v_load(values + i * TP_STRIP_WIDTH), low);
        high = v_max(v_load(values + i * TP_STRIP_WIDTH), high);
    }
    const plan p = plan_of(kind, code, weights != NULL);
    const grid first = propose(kind, code, low, high, p.first);
    choice best = {first.step, first.offset, v_set(INFINITY)};
    for (unsigned t = 0; t < p.trials; t++) {
        grid g = t ? propose(kind, code, low, high, p.first + p.stride * (float)t) : first;
        sums s = run_trial(kind, &g, values, length, weights);
        vf size = g.step * first.inverse;
        keep_better(&best, (choice){g.step, g.offset, s.ee * (size * size)});
        if (kind != TP_CODE_E2M1) /* its scales are too coarse to move */
            keep_better(&best, refit(kind, code, &g, &s, size));
    }
    return best;
}

/* Makes the kind a constant. */
#define BY_KIND(code, function, ...)                   \
    do {                                               \
        if ((code)->kind == TP_CODE_CENTERED)          \
            function(TP_CODE_CENTERED, __VA_ARGS__);   \
        else if ((code)->kind == TP_CODE_INT8)         \
            function(TP_CODE_INT8, __VA_ARGS__);       \
        else if ((code)->kind == TP_CODE_ZERO_POINT)   \
            function(TP_CODE_ZERO_POINT, __VA_ARGS__); \
        else if ((code)->kind == TP_CODE_BIASED)       \
            function(TP_CODE_BIASED, __VA_ARGS__);     \
        else if ((code)->kind == TP_CODE_E4M3)         \
            function(TP_CODE_E4M3, __VA_ARGS__);       \
        else                                           \
            function(TP_CODE_E2M1, __VA_ARGS__);       \
    } while (0)

INLINE void fit_kind(tp_code_kind kind, const tp_code *code, const float *values, size_t length,
                     const float *weights, tp_strip_scales *scales)
{
    for (size_t lane = 0; lane < TP_STRIP_WIDTH; lane += LANES) {
        choice best = weights ? fit_lanes(kind, code, values + lane, length, weights)
                              : fit_lanes(kind, code, values + lane, length, NULL);
        v_store(scales->steps + lane, best.step);
        v_store(scales->offsets + lane, v_fix_nan(best.offset));
    }
}

static void fit(const tp_code *code, const float *values, size_t length, const float *weights,
                tp_strip_scales *scales)
{
    BY_KIND(code, fit_kind, code, values, length, weights, scales);
}

INLINE void store_codes(tp_code_kind kind, const grid *g, uint8_t *codes, vf level)
{
    if (kind == TP_CODE_E4M3) {
        store_f8(&e4m3, codes, level);
    } else if (kind == TP_CODE_E2M1) { /* 0, 0.5, 1, 1.5, 2, then 3, 4 and 6 */
        vf size = v_abs(level), rank = v_min(v_min(size + size, size + 2.0F), v_set(7));
        v_store_u8(codes, v_truncate(rank) | ((vu)level >> 28 & 8));
    } else {
        v_store_u8(codes, v_truncate(kind == TP_CODE_INT8 ? level : level - g->low) & 0xff);
    }
}

INLINE void round_kind(tp_code_kind kind, const tp_code *code, const float *values, size_t count,
                       size_t length, const float *steps, const float *offsets, uint8_t *codes,
                       float *decoded)
{
    for (size_t first = 0; first < count; first += length) {
        const grid g = grid_of(kind, code, v_set(*steps++), v_set(*offsets++));
        for (size_t i = first; i < first + length; i += LANES) {
            vf level = nearest_level(kind, &g, in_steps(kind, &g, v_load(values + i)));
            store_codes(kind, &g, codes + i, level);
            v_store(decoded + i, decode(kind, &g, level));
        }
    }
}

static void round_groups(const tp_code *code, const float *values, size_t count, size_t length,
                         const float *steps, const float *offsets, uint8_t *codes, float *decoded)
{
    BY_KIND(code, round_kind, code, values, count, length, steps, offsets, codes, decoded);
}

INLINE void aim_kind(tp_code_kind kind, tp_group_aims *group, const tp_column_group *column)
{
    for (size_t lane = 0; lane < TP_STRIP_WIDTH; lane += LANES) {
        const grid g = grid_of(kind, &group->code, v_load(group->scales.steps + lane),
                               v_load(group->scales.offsets + lane));
        vf value = v_load(column->values + lane), aim = value + v_load(column->errors + lane);
        vf decoded = decode(kind, &g, nearest_level(kind, &g, in_steps(kind, &g, aim))), miss = aim - decoded;
        v_store(group->aims + column->index * TP_STRIP_WIDTH + lane, aim);
        v_store(column->errors + lane, value - decoded);
        v_store(column->loss + lane, v_fma(miss * column->costs[0], miss, v_load(column->loss + lane)));
    }
}

static void aim(void *state, const tp_column_group *column)
{
    tp_group_aims *group = state;
    BY_KIND(&group->code, aim_kind, group, column);
}

TP_FAMILY(groups, const tp_group_kernels **table)
{
    static const tp_group_kernels kernels = {fit, round_groups, aim};
    *table = &kernels;
}
