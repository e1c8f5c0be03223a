/* The one way to state an error. Signal is the sum of the squared exact values, and noise that of the squared
 * differences. */
#ifndef TP_METRIC_ERROR_H
#define TP_METRIC_ERROR_H

#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "kernel/kernels.h"

static inline tp_error_sums tp_error_of(const float *exact, const float *approximate, size_t count)
{
    tp_error_sums sums = {0};
    tp_kernels_get()->squared_error(exact, approximate, NULL, count, &sums);
    return sums;
}

/* Infinite where nothing differs, and minus infinity where a difference is not finite. */
static inline double tp_snr_db(tp_error_sums sums)
{
    if (sums.noise == 0)
        return INFINITY;
    return isfinite(sums.noise) ? 10 * (log10(sums.signal) - log10(sums.noise)) : -INFINITY;
}

/* "31.4 dB", "exact" or "broken". */
static inline tp_label tp_decibel_text(double snr_db)
{
    tp_label label = {"exact"};
    if (snr_db != INFINITY)
        (void)snprintf(label.text, sizeof label.text, isfinite(snr_db) ? "%.1f dB" : "broken", snr_db);
    return label;
}

/* The RMS of the differences as a share of that of the values. 0 if there is no signal. */
static inline double tp_relative_error(tp_error_sums sums)
{
    return sums.signal > 0 ? sqrt(sums.noise / sums.signal) : 0;
}

#endif
