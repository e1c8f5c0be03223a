/* The least and the greatest of some values. */
#ifndef TP_METRIC_RANGE_H
#define TP_METRIC_RANGE_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct tp_range {
    float min, max;
} tp_range;

tp_range tp_range_join(tp_range a, tp_range b);
bool tp_range_is_finite(tp_range range);

/* The width of a grid that covers the range and 0. */
double tp_range_span(tp_range range);

/* Leaves NaN out. If nothing else is there, min is above max. */
tp_range tp_range_of(const float *values, size_t count);

/* The extremes of some samples fall short of those that are still to come. This widens their range until one
 * more step of clipping would cost as much as the coarser rounding does, on a grid of so many `levels`.
 * `tails` is the mean distance by which a new extreme passes each end, and `count` that of the values seen.
 * An end keeps its sign, and moves by a quarter of the width at most. */
tp_range tp_range_with_headroom(tp_range range, tp_range tails, double count, double levels);

/* What truncates to the nearest integer, halves away from zero. A full half would round 0.49999997 up. */
static inline float tp_with_half(float x)
{
    return x + copysignf(0x1.fffffep-2F, x);
}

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
