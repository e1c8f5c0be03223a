/* Reductions whose order of summation does not depend on the width of a vector. */
#ifndef TP_KERNEL_GENERIC_REDUCE_H
#define TP_KERNEL_GENERIC_REDUCE_H

#include "kernel/generic/vector.h"
#include "kernel/half.h"
#include "kernel/kernels.h"

enum {
    PARTIAL_SUMS = 32, /* term i goes to sum i % 32 */
    RUN_LENGTH = 4096, /* terms summed in floats before the total moves to a double */
};

/* As integers, magnitudes sort below infinity and infinity below NaN. Their complements sort the
 * other way. */
static float max_magnitude(const float *src, size_t count)
{
    vu lanes = v_set_bits(UINT32_MAX);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes = v_min_unsigned(lanes, ~(vu)v_abs(v_load(src + i)));
    uint32_t largest = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        largest = ~lanes[lane] > largest ? ~lanes[lane] : largest;
    for (; i < count; i++) {
        uint32_t magnitude = tp_f32_to_bits(src[i]) & ~SIGN_BIT;
        largest = magnitude > largest ? magnitude : largest;
    }
    return tp_f32_from_bits(largest);
}

INLINE float fold_partial_sums(vf sums[PARTIAL_SUMS / LANES])
{
    UNROLL
    for (size_t half = PARTIAL_SUMS / LANES / 2; half > 0; half /= 2) {
        UNROLL
        for (size_t i = 0; i < half; i++)
            sums[i] += sums[i + half];
    }
    vf lanes = sums[0];
    UNROLL
    for (size_t half = LANES / 2; half > 0; half /= 2) {
        UNROLL
        for (size_t i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    }
    return lanes[0];
}

INLINE tp_error_sums sum_in_floats(const float *exact, const float *approximate, const float *importance,
                                   size_t count)
{
    vf signal[PARTIAL_SUMS / LANES] = {{0}}, noise[PARTIAL_SUMS / LANES] = {{0}};
    for (size_t at = 0; at < count; at += PARTIAL_SUMS) {
        UNROLL
        for (size_t k = 0; k < PARTIAL_SUMS / LANES; k++) {
            size_t i = at + k * LANES;
            vf value = v_load(exact + i), error = value - v_load(approximate + i);
            signal[k] += importance ? value * value * v_load(importance + i) : value * value;
            noise[k] += importance ? error * error * v_load(importance + i) : error * error;
        }
    }
    return (tp_error_sums){fold_partial_sums(signal), fold_partial_sums(noise)};
}

static tp_error_sums sum_in_doubles(const float *exact, const float *approximate, const float *importance,
                                    size_t count)
{
    tp_error_sums sums = {0, 0};
    for (size_t i = 0; i < count; i++) {
        double weight = importance ? importance[i] : 1, error = (double)exact[i] - approximate[i];
        sums.signal += weight * exact[i] * exact[i];
        sums.noise += weight * error * error;
    }
    return sums;
}

/* `count` is a multiple of PARTIAL_SUMS. Squares that leave the range of a float are summed again. */
static tp_error_sums sum_run(const float *exact, const float *approximate, const float *importance,
                             size_t count)
{
    tp_error_sums sums = importance ? sum_in_floats(exact, approximate, importance, count)
                                    : sum_in_floats(exact, approximate, NULL, count);
    bool too_small =
        sums.signal < 0x1p-60 && (max_magnitude(exact, count) > 0 || max_magnitude(approximate, count) > 0);
    if (too_small || !isfinite(sums.signal + sums.noise))
        return sum_in_doubles(exact, approximate, importance, count);
    return sums;
}

static void squared_error(const float *exact, const float *approximate, const float *importance, size_t count,
                          tp_error_sums *sums)
{
    for (size_t at = 0, length = 0; at < count; at += length) {
        length = count - at < RUN_LENGTH ? count - at : RUN_LENGTH;
        bool tail = length < PARTIAL_SUMS;
        length -= tail ? 0 : length % PARTIAL_SUMS;
        tp_error_sums run = (tail ? sum_in_doubles : sum_run)(exact + at, approximate + at,
                                                              importance ? importance + at : NULL, length);
        sums->signal += run.signal;
        sums->noise += run.noise;
    }
}

#endif
