#include "metric/histogram.h"

#include <math.h>

#include "base/checked.h"
#include "kernel/kernels.h"

enum {
    RUN_VALUES = 4096,
    BATCH = 64,          /* a loop of fixed length, which compilers vectorize */
    INTERLEAVED = 4,     /* sets of counters, so that neighbours in one bin do not wait for each other */
    RESOLUTION_BITS = 23 /* no bin is narrower than the step between the largest floats in it */
};

/* The bin that holds `bin` once bins are 2^shift times as wide. */
static int64_t widen(int64_t bin, int shift)
{
    return bin >> (shift < 63 ? shift : 63);
}

void tp_histogram_merge(tp_histogram *histogram, const tp_histogram *other)
{
    if (!histogram->used || !other->used) {
        *histogram = *(other->used ? other : histogram);
        return;
    }
    const tp_histogram *parts[2] = {histogram, other};
    tp_histogram sum = {.exponent =
                            other->exponent > histogram->exponent ? other->exponent : histogram->exponent};
    for (;; sum.exponent++) {
        int64_t low = INT64_MAX, high = INT64_MIN;
        for (size_t p = 0; p < 2; p++) {
            int shift = sum.exponent - parts[p]->exponent;
            int64_t first = widen(parts[p]->first, shift),
                    last = widen(parts[p]->first + parts[p]->used - 1, shift);
            low = first < low ? first : low;
            high = last > high ? last : high;
        }
        sum.first = low;
        sum.used = (unsigned)(high - low + 1);
        if (high - low < TP_HISTOGRAM_BINS)
            break;
    }
    for (size_t p = 0; p < 2; p++)
        for (unsigned i = 0; i < parts[p]->used; i++)
            sum.counts[widen(parts[p]->first + i, sum.exponent - parts[p]->exponent) - sum.first] +=
                parts[p]->counts[i];
    *histogram = sum;
}

/* The narrowest bins that cover [min, max]. */
static tp_histogram fit_bins(double min, double max)
{
    int exponent = ilogb(fmax(fmax(-min, max), 0x1p-126)) - RESOLUTION_BITS;
    if (max > min && ilogb((max - min) / TP_HISTOGRAM_BINS) > exponent)
        exponent = ilogb((max - min) / TP_HISTOGRAM_BINS);
    for (;; exponent++) {
        double first = floor(ldexp(min, -exponent)), last = floor(ldexp(max, -exponent));
        if (last - first < TP_HISTOGRAM_BINS)
            return (tp_histogram){
                .first = (int64_t)first, .exponent = exponent, .used = (unsigned)(last - first + 1)};
    }
}

/* `values` are finite, lie in [min, max], and are at most RUN_VALUES. */
static void add_run(tp_histogram *histogram, const float *values, size_t count, double min, double max)
{
    tp_histogram run = fit_bins(min, max);
    /* One spare bin: the subtraction can round a tiny negative value up to the edge of the last. */
    uint16_t counts[INTERLEAVED][TP_HISTOGRAM_BINS + 1] = {{0}};
    double scale = ldexp(1, -run.exponent), first = (double)run.first;
    size_t i = 0;
    for (; i + BATCH <= count; i += BATCH) {
        int bins[BATCH];
        for (size_t k = 0; k < BATCH; k++)
            bins[k] = (int)(values[i + k] * scale - first);
#pragma GCC unroll 64
        for (size_t k = 0; k < BATCH; k++)
            counts[k % INTERLEAVED][bins[k]]++;
    }
    for (; i < count; i++)
        counts[0][(int)(values[i] * scale - first)]++;
    for (size_t k = 0; k < INTERLEAVED; k++)
        for (unsigned bin = 0; bin <= run.used; bin++)
            run.counts[tp_min(bin, run.used - 1)] += counts[k][bin];
    tp_histogram_merge(histogram, &run);
}

static void add_finite_ones(tp_histogram *histogram, const float *values, size_t count)
{
    float finite[RUN_VALUES], min = INFINITY, max = -INFINITY;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            continue;
        finite[kept++] = values[i];
        min = values[i] < min ? values[i] : min;
        max = values[i] > max ? values[i] : max;
    }
    if (kept)
        add_run(histogram, finite, kept, min, max);
}

void tp_histogram_add(tp_histogram *histogram, const float *values, size_t count)
{
    for (size_t at = 0; at < count; at += RUN_VALUES) {
        size_t length = tp_min(RUN_VALUES, count - at);
        tp_value_sums range = {.squares = NAN};
        if (length % TP_STATISTICS_STEP == 0)
            range = tp_kernels_get()->measure_values(values + at, length, 0);
        if (isfinite(range.squares))
            add_run(histogram, values + at, length, range.min, range.max);
        else
            add_finite_ones(histogram, values + at, length);
    }
}
