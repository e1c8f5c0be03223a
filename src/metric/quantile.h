#ifndef TP_METRIC_QUANTILE_H
#define TP_METRIC_QUANTILE_H

#include <stddef.h>

/* The value that has `share` of them below it, for a share under 1. They hold no NaN, and are left sorted. */
float tp_quantile(float *values, size_t count, double share);

#endif
