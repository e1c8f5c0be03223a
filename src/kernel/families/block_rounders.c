/* Error feedback for the ggml blocks whose values are rounded one at a time. The trials of their plain
 * encoders propose the scales. */
#include "kernel/family.h"

#include "kernel/generic/affine.h"
#include "kernel/generic/feedback.h"
#include "kernel/generic/symmetric.h"
#include "kernel/kernels.h"

/* A block whose groups are still being rounded. */
typedef struct open_block {
    affine_units units; /* all 1 in a block of one group */
    vf rest[];          /* the groups' scales, their minimums, and the quads of codes */
} open_block;

INLINE size_t quads_at(const layout *type)
{
    return 2 * group_count(type);
}

INLINE const symmetric_plan *symmetric_plan_of(const layout *type)
{
    static const symmetric_plan q8_0_plan = {0, 4, {127, 126, 125, 124}};
    if (type == &q8_0)
        return &q8_0_plan;
    if (type->levels)
        return &iq4_plans[1];
    if (group_count(type) == 1)
        return type == &q4_0 ? &q4_0_plan : &q5_0_plan;
    return type == &q3_k ? &q3_k_plans[1] : &q6_k_plans[1];
}

INLINE const affine_plan *affine_plan_of(const layout *type)
{
    if (group_count(type) == 1)
        return type == &q4_1 ? &q4_1_plan : &q5_1_plan;
    if (type == &q2_k)
        return &q2_k_plans[1];
    return type == &q4_k ? &q4_k_plans[1] : &q5_k_plans[1];
}

INLINE size_t propose_symmetric(const void *type, const void *state, const vf *x, const vf *w,
                                group_scale *scales)
{
    const affine_units *units = &((const open_block *)state)->units;
    const symmetric_plan *plan = symmetric_plan_of(type);
    symmetric_fit fits[MAX_TRIALS];
    run_trials(type, plan, x, w, fits);
    for (size_t i = 0; i < plan->trials; i++) {
        vf scale = storable_scale(type, fits[i].step * units->per_d), step = scale * units->d;
        scales[i] = (group_scale){.step = step, .inverse = v_inverse(step), .scale = scale};
    }
    return plan->trials;
}

INLINE void round_symmetric(const void *layout_of_type, const group_scale *scale, const vf *x, const vf *w,
                            vf *decoded, vu *codes)
{
    (void)w;
    const layout *type = layout_of_type;
    if (type->levels) {
        *codes = nearest_iq4(*x * scale->inverse);
        *decoded = v_lookup(type->levels, *codes) * scale->step;
        return;
    }
    vf code = nearest_even_code(type, *x, scale->inverse);
    if (type == &q8_0) /* ggml's products may negate a level, so -128 is never used */
        code = v_max(code, v_set(ROUNDER + 1));
    *codes = (vu)code;
    *decoded = (code - (ROUNDER + (float)type->code_zero)) * scale->step;
}

INLINE size_t propose_affine(const void *layout_of_type, const void *state, const vf *x, const vf *w,
                             group_scale *scales)
{
    const layout *type = layout_of_type;
    const affine_units *units = &((const open_block *)state)->units;
    const affine_plan *plan = affine_plan_of(type);
    centred_group group;
    group.w = w;
    centre_group(type, x, &group);
    extent e = find_extent(x, type->group_length);
    if (group_count(type) > 1)
        e.low = v_min(e.low, v_set(0));
    for (size_t i = 0; i < plan->trials; i++) {
        affine_plan trial = {.trials = 1, .insets = {{plan->insets[i][0], plan->insets[i][1]}}};
        affine_fit fit = search_fit(type, &trial, &group, units, e);
        vf step = fit.scale * units->d;
        scales[i] = (group_scale){step, fit.minimum * units->dmin, v_inverse(step), fit.scale, fit.minimum};
    }
    return plan->trials;
}

INLINE void round_affine(const void *type, const group_scale *scale, const vf *x, const vf *w, vf *decoded,
                         vu *codes)
{
    (void)w;
    vf code = nearest_affine_code(type, *x, scale->inverse, scale->offset * scale->inverse);
    *codes = (vu)code;
    *decoded = (code - ROUNDER) * scale->step - scale->offset;
}

/* As in the plain encoder, the widest step that any group wants takes the lowest scale. */
INLINE affine_units choose_symmetric_unit(const layout *type, const vf *x, const float *weights)
{
    vf widest = {0};
    for (size_t first = 0; first < type->length; first += type->group_length) {
        symmetric_fit fits[MAX_TRIALS];
        vf w[MAX_GROUP_LENGTH];
        for (size_t i = 0; i < type->group_length; i++)
            w[i] = v_set(weights[first + i]);
        widest = further_out(widest, run_trials(type, symmetric_plan_of(type), x + first, w, fits));
    }
    vf d = storable_unit(widest / -(float)type->scale_zero);
    return (affine_units){.d = d, .per_d = v_inverse(d)};
}

INLINE void begin_block(const layout *type, open_block *block, const float *values, size_t stride,
                        const float *weights)
{
    if (group_count(type) == 1) {
        block->units = (affine_units){v_set(1), v_set(1), v_set(1), v_set(1)};
        return;
    }
    batch b;
    extent extents[MAX_GROUPS];
    for (size_t i = 0; i < type->length; i++)
        b.x[i] = v_load(values + i * stride);
    block->units = type->has_minimum ? choose_units(&b, type, affine_plan_of(type), extents)
                                     : choose_symmetric_unit(type, b.x, weights);
}

INLINE void round_group(const layout *type, open_block *block, const tp_column_group *group)
{
    const size_t length = type->group_length;
    const rounding_rule symmetric = {length, 1, MAX_ABREAST, propose_symmetric, round_symmetric},
                        affine = {length, 1, MAX_ABREAST, propose_affine, round_affine};
    vu codes[MAX_GROUP_LENGTH];
    group_scale scale = type->has_minimum ? round_with_feedback(&affine, type, block, group, codes)
                                          : round_with_feedback(&symmetric, type, block, group, codes);
    block->rest[group->index] = scale.scale;
    block->rest[group_count(type) + group->index] = scale.minimum;
    for (size_t i = 0; i < length; i += 4)
        block->rest[quads_at(type) + (group->index * length + i) / 4] = (vf)make_quad(codes + i);
}

INLINE void store_block(const layout *type, const open_block *block, uint8_t *dst)
{
    const bool has_groups = group_count(type) > 1;
    batch b;
    memset(b.words, 0, (type->bytes + sizeof(vf) - 1) / sizeof(vf) * LANES * sizeof(vu));
    memcpy(b.quads, block->rest + quads_at(type), type->length / 4 * sizeof(vu));
    put_codes(&b, type);
    put_half(&b, type->d_at, has_groups ? block->units.d : block->rest[0]);
    if (type->has_minimum)
        put_half(&b, type->d_at + 2, has_groups ? block->units.dmin : -block->rest[1]);
    if (has_groups && type->has_minimum) {
        put_affine_scales(&b, type, block->rest);
    } else if (has_groups) {
        vu quads[MAX_GROUPS / 4];
        gather_quads(block->rest, group_count(type), type->scale_zero, quads);
        put_field(&b, type->scale, quads, group_count(type));
    }
    store_blocks(type, &b, dst);
}

#define DEFINE_ROUNDER(name)                                                                        \
    static void begin_##name(void *state, const float *values, size_t stride, const float *weights) \
    {                                                                                               \
        begin_block(&(name), state, values, stride, weights);                                       \
    }                                                                                               \
    static void round_##name(void *state, const tp_column_group *group)                             \
    {                                                                                               \
        round_group(&(name), state, group);                                                         \
    }                                                                                               \
    static void store_##name(const void *state, uint8_t *dst)                                       \
    {                                                                                               \
        store_block(&(name), state, dst);                                                           \
    }

#define ROUNDER_OF(name)                                                                             \
    (tp_rounder)                                                                                     \
    {                                                                                                \
        LANES, (name).group_length, 1,                                                               \
            sizeof(open_block) + (quads_at(&(name)) + (name).length / 4) * sizeof(vf), begin_##name, \
            round_##name, store_##name                                                               \
    }

DEFINE_ROUNDER(q4_0)
DEFINE_ROUNDER(q4_1)
DEFINE_ROUNDER(q5_0)
DEFINE_ROUNDER(q5_1)
DEFINE_ROUNDER(q8_0)
DEFINE_ROUNDER(q2_k)
DEFINE_ROUNDER(q3_k)
DEFINE_ROUNDER(q4_k)
DEFINE_ROUNDER(q5_k)
DEFINE_ROUNDER(q6_k)
DEFINE_ROUNDER(iq4_nl)
DEFINE_ROUNDER(iq4_xs)

TP_FAMILY(block_rounders, tp_kernels *kernels)
{
    kernels->rounders[TP_TYPE_Q4_0] = ROUNDER_OF(q4_0);
    kernels->rounders[TP_TYPE_Q4_1] = ROUNDER_OF(q4_1);
    kernels->rounders[TP_TYPE_Q5_0] = ROUNDER_OF(q5_0);
    kernels->rounders[TP_TYPE_Q5_1] = ROUNDER_OF(q5_1);
    kernels->rounders[TP_TYPE_Q8_0] = ROUNDER_OF(q8_0);
    kernels->rounders[TP_TYPE_Q2_K] = ROUNDER_OF(q2_k);
    kernels->rounders[TP_TYPE_Q3_K] = ROUNDER_OF(q3_k);
    kernels->rounders[TP_TYPE_Q4_K] = ROUNDER_OF(q4_k);
    kernels->rounders[TP_TYPE_Q5_K] = ROUNDER_OF(q5_k);
    kernels->rounders[TP_TYPE_Q6_K] = ROUNDER_OF(q6_k);
    kernels->rounders[TP_TYPE_IQ4_NL] = ROUNDER_OF(iq4_nl);
    kernels->rounders[TP_TYPE_IQ4_XS] = ROUNDER_OF(iq4_xs);
}
