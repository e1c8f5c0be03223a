/* Rounding whole rows with error feedback, to any type that has a tp_rounder. */
#ifndef TP_QUANTIZE_FEEDBACK_ROWS_H
#define TP_QUANTIZE_FEEDBACK_ROWS_H

#include "base/parallel.h"
#include "quantize/feedback/factor.h"

enum {
    TP_FEEDBACK_BYTES_PER_VALUE = 8 + TP_ROUNDER_STATE_PER_VALUE, /* of scratch memory */
    TP_FEEDBACK_ROWS = 32                                         /* fewer rows take as long as this many */
};

/* No row's result depends on the others. */
typedef struct tp_feedback_rows {
    const tp_kernels *kernels;
    const tp_rounder *rounder;
    size_t block_length, block_bytes;
    const tp_factor *factor; /* of the rounder's grouping, with no flaw */
    size_t count;
    const float *values; /* [count, the factor's size] */
    uint8_t *blocks;     /* gets them rounded */

    /* Gets for each row the mean square of its output, to a few percent over many rows, and of that output's
     * error. Where the noise is not finite, the row's blocks mean nothing. */
    tp_error_sums *outputs;

    /* Takes the place of the rounder's own, where the scales are chosen already. May be NULL. */
    void (*begin_block)(const struct tp_feedback_rows *rows, void *state, size_t row, size_t column);
} tp_feedback_rows;

int tp_round_rows(const tp_feedback_rows *rows, tp_worker *worker, tp_error *err);

#endif
