/* Narrowing a range to where clipping its rare extremes costs less than the coarser steps would. */
#ifndef TP_METRIC_CLIPPING_H
#define TP_METRIC_CLIPPING_H

#include <stdint.h>

#include "metric/range.h"

enum {
    TP_MAGNITUDE_BINS = 1024
};

/* A histogram with sixteen bins to an octave, which so needs no range in advance. `= {0}` is empty. */
typedef struct tp_magnitudes {
    uint64_t counts[2][TP_MAGNITUDE_BINS]; /* of positive and of negative values */
    uint64_t calls;
} tp_magnitudes;

/* Of a large array it looks at an even share, which counts for all. */
void tp_magnitudes_add(tp_magnitudes *magnitudes, const float *values, size_t count);

/* The part of `range` in which a grid of so many steps gives the values the least squared error. */
tp_range tp_clip_range(const tp_magnitudes *magnitudes, tp_range range, unsigned steps);

#endif
