/* Running the samples through the float model, and noting what its activations hold. */
#ifndef TP_RUN_ACTIVATIONS_H
#define TP_RUN_ACTIVATIONS_H

#include "metric/range.h"
#include "run/interpreter/feed.h"

typedef struct tp_calibration {
    const tp_net *net;
    tp_range *ranges;         /* by tensor index; min is above max for a tensor that is no float activation */
    const bool *holds_lowest; /* by tensor index: it held the lowest float, which its range leaves out */
    /* For each node with weights, the mean of each channel of its data input. NULL unless asked for.
     * Without the whole list, biases are not corrected. */
    double **means;
} tp_calibration;

/* The result does not depend on the number of threads. */
int tp_net_calibrate(tp_arena *arena, const tp_net *net, const tp_samples *samples, const tp_range_rule *rule,
                     bool wants_means, const tp_context *context, tp_calibration *calibration, tp_error *err);

/* Whether a tensor has a range: it is a float activation. */
bool tp_calibration_covers(const tp_calibration *calibration, size_t tensor);

/* Subtracts from `bias` what each output channel of a node gains on average if its weights become `rounded`.
 */
int tp_calibration_correct(const tp_calibration *calibration, size_t position, const tp_tensor *rounded,
                           float *bias, tp_error *err);

#endif
