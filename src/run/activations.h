/* Running the samples through the float model, and noting what its activations hold. */
#ifndef TP_RUN_ACTIVATIONS_H
#define TP_RUN_ACTIVATIONS_H

#include "metric/range.h"
#include "run/interpreter/feed.h"

typedef struct tp_calibration {
    const tp_net *net;
    tp_range *ranges;         /* by tensor index; min is above max for a tensor that is no float activation */
    const bool *holds_lowest; /* by tensor index: it held the lowest float, which its range leaves out */
    tp_range *tails;          /* the same, as tp_extremes_tail() */
    uint64_t sample_count;
    /* NULL unless asked for. For each node with weights, the mean of each channel of its data input. */
    double **means;
} tp_calibration;

typedef struct tp_calibration_request {
    const tp_range_rule *rule;
    bool wants_means;
    bool allows_lowest; /* a tensor may hold nothing but the lowest float, which ONE refuses */
    /* Sees the outputs that are no constants, numbered as in the model's tp_run_graph. May be NULL. */
    int (*see_output)(void *user, uint64_t sample, size_t output, const tp_array *values, tp_error *err);
    void *user;
} tp_calibration_request;

/* The result does not depend on the number of threads. */
int tp_net_calibrate(tp_arena *arena, const tp_net *net, const tp_samples *samples,
                     const tp_calibration_request *request, const tp_context *context,
                     tp_calibration *calibration, tp_error *err);

/* A tensor's range, with room for the values that a grid of so many levels should expect. */
tp_range tp_calibration_range(const tp_calibration *calibration, size_t tensor, double levels);

/* Whether a tensor has a range: it is a float activation. */
bool tp_calibration_covers(const tp_calibration *calibration, size_t tensor);

/* Subtracts from `bias` what each channel of a node gains on average if its weights become `rounded`. */
int tp_calibration_correct(const tp_calibration *calibration, size_t position, const tp_tensor *rounded,
                           float *bias, tp_error *err);

#endif
