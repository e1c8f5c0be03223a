/* IQ1 to IQ3 with error feedback, an octet at a time. */
#include "kernel/family.h"

#include "kernel/generic/feedback.h"
#include "kernel/generic/grid_pack.h"
#include "tensorpress/type.h"

enum {
    SIGNS_CODE = 2, /* the codes of an octet are the words of its one or two vectors, and then its signs */
    STATE_WORDS = 32
};
_Static_assert(STATE_WORDS % LANES == 0 && 4 * STATE_WORDS >= 110, "whole squares that hold any block");

typedef struct grid_state {
    vf d;
    vu words[STATE_WORDS];
} grid_state;

typedef struct planned_type {
    const grid_type *type;
    const grid_plan *plan;
} planned_type;

/* IQ1_S has one shift for a whole group, so it is tried along with the scale. */
INLINE uint32_t shifts_per_scale(const grid_type *type)
{
    return type->shift_length > OCTET ? 2 : 1;
}

INLINE void begin_grid_block(const planned_type *planned, grid_state *state, const float *values,
                             size_t stride, const float *weights)
{
    const size_t length = planned->type->block.group_length;
    vf widest = {0}, peak = {0};
    for (size_t first = 0; first < GRID_BLOCK; first += length) {
        vf x[MAX_GROUP_LENGTH], w[MAX_GROUP_LENGTH];
        for (size_t i = 0; i < length; i++) {
            x[i] = v_load(values + (first + i) * stride);
            w[i] = v_set(weights[first + i]);
        }
        widest = v_max(guess_step(planned->type, planned->plan, x, w), widest);
        peak = v_max(largest_magnitude(x, length), peak);
    }
    vf d = storable_unit(unit_for(planned->type, &planned->plan->with_feedback, widest));
    /* Most grids lack a zero, so a block below F16's least steps is best left out. */
    *state = (grid_state){.d = v_select(v_less(v_set(0x1p-23F), peak), d, v_set(0))};
    put_grid_unit(planned->type, state->d, state->words);
}

/* A scale's `offset` holds the bits of its shift. */
INLINE size_t propose_grid_scales(const void *type, const void *state, const vf *x, const vf *w,
                                  group_scale *scales)
{
    const planned_type *planned = type;
    const grid_trials *trials = &planned->plan->with_feedback;
    vf d = ((const grid_state *)state)->d;
    vf scale = first_scale(planned->type, trials, d, guess_step(planned->type, planned->plan, x, w));
    size_t count = 0;
    for (size_t trial = 0; trial < trials->count; trial++, scale += 1)
        for (uint32_t down = 0; down < shifts_per_scale(planned->type); down++)
            scales[count++] = (group_scale){.step = d * multiple_of(scale),
                                            .scale = scale,
                                            .offset = (vf)v_set_bits(down * SHIFTED_DOWN)};
    return count;
}

INLINE void round_octet(const grid_type *type, const group_scale *scale, const vf *x, const vf *w,
                        vf *decoded, vu *codes)
{
    grid_group octet;
    vf step = v_max(bounded(scale->step), v_set(LEAST_STEP));
    load_group(type, x, w, OCTET, step, &octet);
    memset(codes, 0, OCTET * sizeof *codes);
    if (type->shift_length == OCTET)
        round_shifted(type, &octet, 0, step, codes);
    else
        round_vectors(type, &octet, 0, OCTET / type->dimension, step, (vu)scale->offset, codes);
    codes[SIGNS_CODE] = octet.signs[0];
    UNROLL
    for (size_t i = 0; i < OCTET; i++) {
        vf level = level_in(type, codes[i / type->dimension], i % type->dimension);
        decoded[i] = scale->step * (vf)((vu)level ^ octet.signs[0] >> i << 31);
    }
}

INLINE void round_grid_group(const planned_type *planned, const rounding_rule *rule, grid_state *state,
                             const tp_column_group *group)
{
    const grid_type *type = planned->type;
    const size_t octets = type->block.group_length / OCTET;
    vu codes[MAX_GROUP_LENGTH];
    group_scale scale = round_with_feedback(rule, planned, state, group, codes);
    put_grid_scale(type, group->index, scale.scale, state->words);
    for (size_t o = 0; o < octets; o++)
        put_octet(type, tp_codebook_get(type->grid), group->index * octets + o, codes + o * OCTET,
                  codes[o * OCTET + SIGNS_CODE], state->words);
}

INLINE void store_grid_block(const grid_type *type, const grid_state *state, uint8_t *dst)
{
    batch b;
    memcpy(b.words, state->words, sizeof state->words);
    store_blocks(&type->block, &b, dst);
}

#define GRID_ROUNDER(name, length)                                                                     \
    static const planned_type planned_##name = {&(name), &name##_plan};                                \
    static __attribute__((noinline)) void round_octet_##name(                                          \
        const void *type, const group_scale *scale, const vf *x, const vf *w, vf *decoded, vu *codes)  \
    {                                                                                                  \
        (void)type;                                                                                    \
        round_octet(&(name), scale, x, w, decoded, codes);                                             \
    }                                                                                                  \
    static void begin_##name(void *state, const float *values, size_t stride, const float *weights)    \
    {                                                                                                  \
        begin_grid_block(&planned_##name, state, values, stride, weights);                             \
    }                                                                                                  \
    static void round_##name(void *state, const tp_column_group *group)                                \
    {                                                                                                  \
        static const rounding_rule rule = {length, OCTET, 1, propose_grid_scales, round_octet_##name}; \
        round_grid_group(&planned_##name, &rule, state, group);                                        \
    }                                                                                                  \
    static void store_##name(const void *state, uint8_t *dst)                                          \
    {                                                                                                  \
        store_grid_block(&(name), state, dst);                                                         \
    }                                                                                                  \
    static const tp_rounder name##_rounder = {.lanes = LANES,                                          \
                                              .group_length = (length),                                \
                                              .vector_length = OCTET,                                  \
                                              .state_bytes = sizeof(grid_state),                       \
                                              .begin_block = begin_##name,                             \
                                              .round_group = round_##name,                             \
                                              .store_block = store_##name};

GRID_ROUNDER(iq1_s, 32)
GRID_ROUNDER(iq1_m, 16)
GRID_ROUNDER(iq2_xxs, 32)
GRID_ROUNDER(iq2_xs, 16)
GRID_ROUNDER(iq2_s, 16)
GRID_ROUNDER(iq3_xxs, 32)
GRID_ROUNDER(iq3_s, 32)

TP_FAMILY(grid_rounders, tp_rounder *rounders)
{
    rounders[TP_TYPE_IQ1_S] = iq1_s_rounder;
    rounders[TP_TYPE_IQ1_M] = iq1_m_rounder;
    rounders[TP_TYPE_IQ2_XXS] = iq2_xxs_rounder;
    rounders[TP_TYPE_IQ2_XS] = iq2_xs_rounder;
    rounders[TP_TYPE_IQ2_S] = iq2_s_rounder;
    rounders[TP_TYPE_IQ3_XXS] = iq3_xxs_rounder;
    rounders[TP_TYPE_IQ3_S] = iq3_s_rounder;
}
