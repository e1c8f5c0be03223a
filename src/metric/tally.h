/* What was seen of values and their approximations. Tallies merge in any order to the same result. */
#ifndef TP_METRIC_TALLY_H
#define TP_METRIC_TALLY_H

#include "kernel/kernels.h"
#include "metric/histogram.h"
#include "metric/sum.h"

/* A number of any of our types, exactly: `low` is what rounding a 64-bit integer to `high` lost. */
typedef struct tp_number {
    double high;
    double low;
} tp_number;

typedef struct tp_tally_shapes {
    tp_histogram values;
    tp_histogram errors; /* approximate - exact */
} tp_tally_shapes;

/* `= {0}` is empty. Sums and maxima cover the pairs in which both numbers are finite. */
typedef struct tp_tally {
    uint64_t count;
    uint64_t finite;
    uint64_t changed;
    uint64_t outside; /* the tolerance */
    uint64_t broken;  /* NaN or infinity on one side only; these are changed and outside too */
    uint64_t nans[2]; /* exact, approximate */
    uint64_t infinities[2];
    tp_sum signal;
    tp_sum echo;
    tp_sum product;
    tp_sum noise;
    double max_abs; /* infinite once a pair is broken */
    double max_rel;
    uint64_t worst;          /* the first index at which max_abs occurs */
    tp_tally_shapes *shapes; /* NULL where no histograms are wanted */
} tp_tally;

enum {
    TP_TALLY_CHUNK = 4096 /* the most values in one call; they stay in the first-level cache */
};

/* For one thread at a time. `first` is the index of the first value, and grows from call to call. */
void tp_tally_add_floats(tp_tally *tally, uint64_t first, const float *exact, const float *approximate,
                         size_t count, tp_tolerance tolerance);
void tp_tally_add_numbers(tp_tally *tally, uint64_t first, const tp_number *exact,
                          const tp_number *approximate, size_t count, tp_tolerance tolerance);

/* Any thread may call it. */
void tp_tally_merge(tp_tally *tally, const tp_tally *other);

/* Adds any number of values, from any thread. Does nothing if `tally` is NULL. */
void tp_tally_observe(tp_tally *tally, const float *exact, const float *approximate, size_t count);

/* In decibels. Infinite where nothing differs. */
double tp_tally_snr(const tp_tally *tally);
double tp_tally_rmse(const tp_tally *tally);
double tp_tally_cosine(const tp_tally *tally);

#endif
