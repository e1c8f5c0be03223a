/* The least and the greatest of some values. */
#ifndef TP_METRIC_RANGE_H
#define TP_METRIC_RANGE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct tp_range {
    float min, max;
} tp_range;

tp_range tp_range_join(tp_range a, tp_range b);
bool tp_range_is_finite(tp_range range);

/* Leaves NaN out. If nothing else is there, min is above max. */
tp_range tp_range_of(const float *values, size_t count);

/* Both pass over an `x` that is NaN. */
static inline float tp_lesser(float x, float so_far)
{
    return x < so_far ? x : so_far;
}

static inline float tp_greater(float x, float so_far)
{
    return x > so_far ? x : so_far;
}

#endif
