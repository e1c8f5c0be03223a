/* How far the outputs of a graph lie from the original's, on samples. */
#ifndef TENSORPRESS_OUTPUTS_H
#define TENSORPRESS_OUTPUTS_H

#include "tensorpress/core.h"

typedef struct tp_measured_output {
    const char *name;
    /* In decibels, with signal and noise each summed over all samples. Infinite where nothing differs, and
     * minus infinity where the output has a problem. */
    double snr_db;
    /* The share of rows whose highest score is at the original's place, or of integers that are the
     * original's. NaN for an output that is neither. */
    double top1;
} tp_measured_output;

typedef struct tp_measured_outputs {
    const tp_measured_output *items;
    size_t count; /* 0 if nothing was measured */
    uint64_t sample_count;
    double snr_db;       /* the worst */
    const char *problem; /* names an output that is not finite, or has another shape; or NULL */
    uint64_t problem_sample;
} tp_measured_outputs;

#endif
