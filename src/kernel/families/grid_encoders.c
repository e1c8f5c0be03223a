/* The encoders of IQ1 to IQ3. */
#include "kernel/family.h"

#include "kernel/encode.h"
#include "kernel/generic/grid_pack.h"
#include "tensorpress/type.h"

/* Adds a share of the block's geometric mean to its importance. Without that, a search of the whole grid
 * would give up the values that the calibration text happened to pass over. */
static void temper_importance(const float *importance, const grid_plan *plan, vf *w)
{
    vf unit = load_importance(importance, GRID_BLOCK, w);
    vu mean = {0}; /* the bits of a float are nearly its logarithm */
    for (size_t i = 0; i < GRID_BLOCK; i++) {
        w[i] = v_clamp(w[i] * unit, v_set(0x1p-24F), v_set(1));
        mean += (vu)w[i] / GRID_BLOCK;
    }
    for (size_t i = 0; i < GRID_BLOCK; i++)
        w[i] += (vf)mean * plan->floor;
}

/* w = tempered importance * (1 + emphasis * |x| / rms) */
static void weigh_grid_block(batch *b, const grid_plan *plan, vf *w)
{
    vf squares = v_set(0x1p-100F);
    for (size_t i = 0; i < GRID_BLOCK; i++) {
        b->x[i] = bounded(b->x[i]);
        squares = v_fma(b->x[i], b->x[i], squares);
    }
    vf slope = plan->emphasis * sqrtf(GRID_BLOCK) / v_sqrt(squares);
    if (b->importance)
        temper_importance(b->importance, plan, w);
    for (size_t i = 0; i < GRID_BLOCK; i++)
        w[i] = (b->importance ? w[i] : v_set(1)) * v_fma(v_abs(b->x[i]), slope, v_set(1));
}

/* Tries the scales whose steps are nearest to `wanted`, and returns the best. */
INLINE vf choose_scale(const grid_type *type, const grid_trials *trials, const grid_group *group, vf d,
                       vf wanted, grid_fit *best)
{
    vf scale = first_scale(type, trials, d, wanted), chosen = {0}, least = v_set(INFINITY);
    *best = (grid_fit){{{0}}, {{0}, {0}, {0}}};
    for (size_t trial = 0; trial < trials->count; trial++, scale += 1) {
        grid_fit fit;
        vf step = d * multiple_of(scale);
        try_step(type, group, step, &fit);
        vf error = error_at(fit.sums, step);
        vmask better = v_less(error, least);
        UNROLL
        for (size_t v = 0; v < type->block.group_length / type->dimension; v++)
            best->words[v] = v_select_bits(better, fit.words[v], best->words[v]);
        best->sums = select_sums(better, fit.sums, best->sums);
        chosen = v_select(better, scale, chosen);
        least = v_min(error, least);
    }
    return chosen;
}

INLINE void search_grid(batch *b, const grid_type *type, const grid_plan *plan)
{
    const tp_codebook *grid = tp_codebook_get(type->grid);
    const size_t length = type->block.group_length;
    vf w[GRID_BLOCK], wanted[MAX_GROUPS], widest = {0};
    weigh_grid_block(b, plan, w);
    for (size_t g = 0; g < group_count(&type->block); g++) {
        wanted[g] = guess_step(type, plan, b->x + g * length, w + g * length);
        widest = v_max(wanted[g], widest);
    }
    vf d = storable_unit(unit_for(type, &plan->alone, widest));
    level_sums sums = {{0}, {0}, {0}};
    for (size_t g = 0; g < group_count(&type->block); g++) {
        grid_group group;
        grid_fit fit;
        load_group(type, b->x + g * length, w + g * length, length, wanted[g], &group);
        vf scale = choose_scale(type, &plan->alone, &group, d, wanted[g], &fit),
           multiple = multiple_of(scale);
        sums.xq = v_fma(multiple, fit.sums.xq, sums.xq);
        sums.qq = v_fma(multiple * multiple, fit.sums.qq, sums.qq);
        put_grid_scale(type, g, scale, b->words);
        for (size_t o = 0; o < length / OCTET; o++)
            put_octet(type, grid, g * length / OCTET + o, fit.words + o * OCTET / type->dimension,
                      group.signs[o], b->words);
    }
    put_grid_unit(type, unless_too_large(v_max(sums.xq / sums.qq, v_set(0)), d), b->words);
}

#define GRID_ENCODER(name)                                                                        \
    static void encode_batch_##name(batch *b, const layout *block)                                \
    {                                                                                             \
        (void)block;                                                                              \
        search_grid(b, &(name), &name##_plan);                                                    \
    }                                                                                             \
    static void encode_##name(const float *src, const float *importance, void *dst, size_t count) \
    {                                                                                             \
        encode_blocks(&(name).block, encode_batch_##name, src, importance, dst, count);           \
    }

GRID_ENCODER(iq1_s)
GRID_ENCODER(iq1_m)
GRID_ENCODER(iq2_xxs)
GRID_ENCODER(iq2_xs)
GRID_ENCODER(iq2_s)
GRID_ENCODER(iq3_xxs)
GRID_ENCODER(iq3_s)

TP_FAMILY(grid_encoders, tp_encode_fn *encode)
{
    encode[TP_TYPE_IQ1_S] = encode_iq1_s;
    encode[TP_TYPE_IQ1_M] = encode_iq1_m;
    encode[TP_TYPE_IQ2_XXS] = encode_iq2_xxs;
    encode[TP_TYPE_IQ2_XS] = encode_iq2_xs;
    encode[TP_TYPE_IQ2_S] = encode_iq2_s;
    encode[TP_TYPE_IQ3_XXS] = encode_iq3_xxs;
    encode[TP_TYPE_IQ3_S] = encode_iq3_s;
}
