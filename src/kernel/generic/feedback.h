/* Rounds one group of columns with error feedback, for any type that can propose scales and round to one.
 *
 * With the covariance factored as F^T D F, where F is lower triangular with ones on its diagonal, errors e
 * cost
 *
 *     sum over p of D[p] * (e[p] + sum over i < p of F[p][i] * e[i])^2
 *
 * So column p aims at its value plus that inner sum, and only its miss of that aim counts. */
#ifndef TP_KERNEL_GENERIC_FEEDBACK_H
#define TP_KERNEL_GENERIC_FEEDBACK_H

#include "kernel/generic/vector.h"
#include "kernel/rounder.h"

enum {
    MAX_VECTOR_LENGTH = 8,
    MAX_PROPOSALS = 32,
    MAX_ABREAST = 4,
    RUN_LENGTH = LANES == 16 ? 4 : 2 /* as the registers allow; it changes no result */
};

/* What decodes a group, and the numbers that stand for it in the block. A type uses those that it needs. */
typedef struct group_scale {
    vf step, offset, inverse;
    vf scale, minimum;
} group_scale;

/* A constant, so that all of it is inlined. `type` and `state` are handed on to the two functions. */
typedef struct rounding_rule {
    size_t group_length, vector_length;
    size_t abreast; /* proposals that are tried side by side, to hide latency */

    /* Lists scales that suit the values `x` with weights `w`, and returns how many. They are in the order of
     * rounding. With more than one, each is tried with feedback, and the one that costs least is kept. */
    size_t (*propose)(const void *type, const void *state, const vf *x, const vf *w, group_scale *scales);

    /* Rounds one vector. `decoded` gets what a decoder will give, and `codes` whatever the type wants to
     * keep. */
    void (*round)(const void *type, const group_scale *scale, const vf *x, const vf *w, vf *decoded,
                  vu *codes);
} rounding_rule;

/* Turns what `count` columns from `first` on are `owed` into the shifts that would leave them no cost. */
INLINE void settle(const tp_column_group *group, size_t first, size_t count, const vf *owed, vf *shifts)
{
    for (size_t p = 0; p < count; p++) {
        const float *shares = group->feedback + (first + p) * group->feedback_stride + first;
        vf shift = owed[p];
        for (size_t i = 0; i < p; i++)
            shift = v_fma(v_set(-shares[i]), shifts[i], shift);
        shifts[p] = shift;
    }
}

/* One rounding of a group, in the order of rounding. */
typedef struct group_trial {
    vf errors[TP_MAX_ROUNDED_GROUP], decoded[TP_MAX_ROUNDED_GROUP];
    vu codes[TP_MAX_ROUNDED_GROUP];
} group_trial;

/* Rounds the vector at `first`, which the earlier ones leave `owed`, and returns its cost. */
INLINE vf round_vector(const rounding_rule *rule, const void *type, const tp_column_group *group, const vf *x,
                       const vf *w, size_t first, const vf *owed, const group_scale *scale,
                       group_trial *trial)
{
    vf aims[MAX_VECTOR_LENGTH], cost = {0};
    settle(group, first, rule->vector_length, owed, aims);
    for (size_t p = 0; p < rule->vector_length; p++)
        aims[p] += x[first + p];
    rule->round(type, scale, aims, w + first, trial->decoded + first, trial->codes + first);
    for (size_t p = first; p < first + rule->vector_length; p++) {
        trial->errors[p] = x[p] - trial->decoded[p];
        vf miss = trial->errors[p] + owed[p - first];
        for (size_t i = first; i < p; i++)
            miss = v_fma(v_set(group->feedback[p * group->feedback_stride + i]), trial->errors[i], miss);
        cost = v_fma(miss * group->costs[p], miss, cost);
    }
    return cost;
}

/* Adds to what `width` columns from `first` on are `owed` in each of `count` trials, for the errors of the
 * columns `from` up to `to`. */
INLINE void collect_owed(const tp_column_group *group, size_t first, size_t width, size_t from, size_t to,
                         size_t count, const group_trial *trials, vf (*owed)[MAX_ABREAST])
{
    const float *shares = group->feedback + first * group->feedback_stride;
    for (size_t i = from; i < to; i++) {
        UNROLL
        for (size_t p = 0; p < width; p++) {
            UNROLL
            for (size_t t = 0; t < count; t++)
                owed[p][t] =
                    v_fma(v_set(shares[p * group->feedback_stride + i]), trials[t].errors[i], owed[p][t]);
        }
    }
}

/* Rounds the group to each of `count` scales. The columns of a run collect what those before it owe them
 * together, which loads each error once for all. */
INLINE void try_scales(const rounding_rule *rule, const void *type, const tp_column_group *group, const vf *x,
                       const vf *w, size_t count, const group_scale *scales, group_trial *trials, vf *losses)
{
    const size_t length = rule->vector_length, run = length == 1 ? RUN_LENGTH : length;
    UNROLL
    for (size_t t = 0; t < count; t++)
        losses[t] = v_set(0);
    for (size_t start = 0; start < rule->group_length; start += run) {
        vf owed[MAX_VECTOR_LENGTH][MAX_ABREAST] = {{{0}}};
        collect_owed(group, start, run, 0, start, count, trials, owed);
        UNROLL
        for (size_t at = 0; at < run; at += length) {
            collect_owed(group, start + at, length, start, start + at, count, trials, owed + at);
            UNROLL
            for (size_t t = 0; t < count; t++) {
                vf own[MAX_VECTOR_LENGTH];
                UNROLL
                for (size_t p = 0; p < length; p++)
                    own[p] = owed[at + p][t];
                losses[t] += round_vector(rule, type, group, x, w, start + at, own, &scales[t], &trials[t]);
            }
        }
    }
}

INLINE group_scale select_scale(vmask mask, const group_scale *yes, const group_scale *no)
{
    return (group_scale){v_select(mask, yes->step, no->step), v_select(mask, yes->offset, no->offset),
                         v_select(mask, yes->inverse, no->inverse), v_select(mask, yes->scale, no->scale),
                         v_select(mask, yes->minimum, no->minimum)};
}

INLINE group_scale search_scale(const rounding_rule *rule, const void *type, const void *state,
                                const tp_column_group *group, const vf *x, const vf *w)
{
    group_scale scales[MAX_PROPOSALS];
    size_t count = rule->propose(type, state, x, w, scales);
    group_scale best = scales[0];
    vf least = v_set(INFINITY);
    for (; count > 1 && count % rule->abreast; count++)
        scales[count] = scales[0];
    for (size_t first = 0; count > 1 && first < count; first += rule->abreast) {
        group_trial trials[MAX_ABREAST];
        vf losses[MAX_ABREAST];
        try_scales(rule, type, group, x, w, rule->abreast, scales + first, trials, losses);
        for (size_t t = 0; t < rule->abreast; t++) {
            best = select_scale(v_less(losses[t], least), &scales[first + t], &best);
            least = v_min(losses[t], least);
        }
    }
    return best;
}

/* Does the work of tp_rounder.round_group, but for keeping the result: the scale, and `codes` in the order of
 * the group's columns. */
INLINE group_scale round_with_feedback(const rounding_rule *rule, const void *type, const void *state,
                                       const tp_column_group *group, vu *codes)
{
    vf x[TP_MAX_ROUNDED_GROUP], w[TP_MAX_ROUNDED_GROUP], loss;
    for (size_t p = 0; p < rule->group_length; p++)
        x[p] = v_load(group->errors + p * group->stride);
    settle(group, 0, rule->group_length, x, x);
    for (size_t p = 0; p < rule->group_length; p++) {
        x[p] += v_load(group->values + p * group->stride);
        w[p] = v_set(group->weights[p]);
    }
    group_scale scale = search_scale(rule, type, state, group, x, w);
    group_trial trial;
    try_scales(rule, type, group, x, w, 1, &scale, &trial, &loss);
    for (size_t p = 0; p < rule->group_length; p++) {
        v_store(group->errors + p * group->stride,
                v_load(group->values + p * group->stride) - trial.decoded[p]);
        codes[group->columns[p]] = trial.codes[p];
    }
    v_store(group->loss, v_load(group->loss) + loss);
    return scale;
}

#endif
