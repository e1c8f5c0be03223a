/* What a type supplies for rounding with error feedback. generic/feedback.h has the method, and
 * quantize/feedback/ drives it. A call works on `lanes` rows side by side, and no row's bytes depend on
 * another's. */
#ifndef TP_KERNEL_ROUNDER_H
#define TP_KERNEL_ROUNDER_H

#include <stddef.h>
#include <stdint.h>

enum {
    TP_MAX_ROUNDED_GROUP = 32,
    TP_ROUNDER_STATE_PER_VALUE = 8 /* bytes, at most */
};

/* The columns that share a scale, listed in the order in which they are rounded. */
typedef struct tp_column_group {
    size_t index;                          /* of the group in its block */
    uint8_t columns[TP_MAX_ROUNDED_GROUP]; /* where each lies in the group */
    const float
        *feedback; /* [p * feedback_stride + i], for i < p: the share of column i's error that p takes on */
    size_t feedback_stride;
    const float *costs;   /* of a squared error in each column, once later columns have made up for it */
    const float *weights; /* the same if only later vectors make up for it; at most 1, as are the costs */

    /* A row of `lanes` values for each column, `stride` apart. */
    const float *values;
    float
        *errors; /* has what earlier groups' errors add to each value, and gets the value less its rounding */
    size_t stride;
    float *loss; /* [lanes]; the group's cost is added */
} tp_column_group;

typedef struct tp_rounder {
    size_t lanes; /* 0 for a type without a rounder */
    size_t group_length;
    size_t vector_length; /* so many neighbouring columns are rounded at once, and keep their order */
    size_t state_bytes;   /* of one block; a multiple of 4 * lanes, to which the state is aligned too */

    /* Chooses what the groups of a block share, from its values before any feedback. `values` has a row of
     * `lanes` for each column, and `weights` one number. */
    void (*begin_block)(void *state, const float *values, size_t stride, const float *weights);
    /* Called once for each group of the block, in any order. */
    void (*round_group)(void *state, const tp_column_group *group);
    /* Writes the block of each lane, one after the other. */
    void (*store_block)(const void *state, uint8_t *dst);
} tp_rounder;

#endif
