/* A covariance made ready for rounding: damped, put in the order of rounding, and factored as F^T D F.
 * kernel/generic/feedback.h says how F and D are used, and docs/rounding.md why. */
#ifndef TP_QUANTIZE_FEEDBACK_FACTOR_H
#define TP_QUANTIZE_FEEDBACK_FACTOR_H

#include "base/memory.h"
#include "kernel/cholesky.h"

enum {
    TP_FACTOR_PROBES = 48
};

/* Which columns stay together: see tp_rounder. */
typedef struct tp_grouping {
    size_t group_length, vector_length;
} tp_grouping;

/* Arrays go by the place in the order of rounding, unless they say "by column". */
typedef struct tp_factor {
    tp_square feedback; /* F, below the diagonal */
    tp_grouping grouping;
    const char *flaw; /* why the covariance is of no use, as "is not finite"; then nothing below is set */
    uint32_t *columns;
    double unit;            /* of the four arrays below */
    float *costs, *weights; /* as in tp_column_group */
    float *column_weights;  /* the weights, by column */
    float *damping;         /* what was added to the diagonal */
    /* [TP_FACTOR_PROBES, size]: inputs whose outer products add up to about the damped covariance */
    float *probes;
} tp_factor;

/* The memory that a factor of this size takes. */
uint64_t tp_factor_bytes(uint64_t size);

/* Makes room. The caller then puts both triangles of the mean of x x^T into `feedback`. `size` is a multiple
 * of the group length, and that of TP_FACTOR_STEP. */
int tp_factor_new(tp_arena *arena, size_t size, tp_grouping grouping, tp_factor *factor, tp_error *err);

/* Factors that mean over `tokens` tokens, or sets `flaw`. */
int tp_factor_compute(tp_arena *arena, tp_factor *factor, float tokens, const tp_kernels *kernels,
                      const tp_context *context, tp_error *err);

#endif
