/* Trying types on a matrix, to see what each would lose. */
#ifndef TP_QUANTIZE_GGUF_RATE_DISTORTION_H
#define TP_QUANTIZE_GGUF_RATE_DISTORTION_H

#include "quantize/feedback/feedback.h"
#include "quantize/gguf/knapsack.h"
#include "quantize/gguf/network.h"

typedef struct tp_trial {
    unsigned count; /* of types; 0 for a tensor that is not tried */
    tp_type types[TP_MAX_OPTIONS];

    /* Mean squared errors, as shares of the mean squared weight. Infinite where the type overflows. */
    double weighted_error[TP_MAX_OPTIONS]; /* by each column's importance, less what feedback cancels */
    double plain_error[TP_MAX_OPTIONS];

    /* The mean square of one output if the inputs had their importance as variance and no correlation. Times
     * a weighted error, it is the noise in one output. */
    double energy;
    double median_row; /* its mean square, as a share of the matrix's */
} tp_trial;

/* Lists the types that are worth trying on a weight, smallest first. */
void tp_trial_list_types(const tp_weight *weight, tp_trial *trial);

/* Measures a trial for each weight, on a fixed sample of its rows. The figures have the same bits at any
 * thread count and CPU level. */
int tp_trials_run(tp_arena *arena, const tp_network *network, const tp_feedback *feedback, tp_trial *trials,
                  const tp_context *context, tp_error *err);

#endif
