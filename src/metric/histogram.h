/* A histogram that needs no range in advance. Bins are a power of two wide and start at its multiples, so
 * when the range grows they merge exactly, in any order. */
#ifndef TP_METRIC_HISTOGRAM_H
#define TP_METRIC_HISTOGRAM_H

#include <stddef.h>
#include <stdint.h>

enum {
    TP_HISTOGRAM_BINS = 96
};

/* Bin i holds the values from (first + i) * 2^exponent on. `= {0}` is empty. */
typedef struct tp_histogram {
    uint64_t counts[TP_HISTOGRAM_BINS];
    int64_t first;
    int exponent;
    unsigned used; /* bins up to the last that holds a value */
} tp_histogram;

/* Leaves out what is not finite. */
void tp_histogram_add(tp_histogram *histogram, const float *values, size_t count);
void tp_histogram_merge(tp_histogram *histogram, const tp_histogram *other);

#endif
