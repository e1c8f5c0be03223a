/* What the values of each tensor look like. */
#ifndef TENSORPRESS_STATISTICS_H
#define TENSORPRESS_STATISTICS_H

#include "tensorpress/model.h"

/* The four figures are of the finite values, and NaN if there are none. This struct never grows. */
typedef struct tp_statistics {
    bool measured; /* false for a type that cannot be decoded to real numbers */
    double min;
    double max;
    double mean;
    double deviation; /* of the population, as numpy's std() */
    uint64_t zeros;
    uint64_t nans;
    uint64_t infinities;
} tp_statistics;

/* Reads the whole model once, and fills one element of `statistics` for each of its tensors. */
TP_API int tp_model_statistics(const tp_model *model, const tp_context *context, tp_statistics *statistics,
                               tp_error *err);

#endif
