#include "metric/clipping.h"

#include <math.h>

#include "kernel/half.h"

enum {
    BIN_SHIFT = 19,              /* leaves four bits of the mantissa */
    FIRST_BIN = (127 - 32) << 4, /* 2^-32; all below is zero, and all from 2^32 on is in the last bin */
    MOST_LOOKS = 1 << 15,
    TRIALS = 48
};

#define TRIAL_RATIO 0.94F

void tp_magnitudes_add(tp_magnitudes *magnitudes, const float *values, size_t count)
{
    /* A stride that divides no usual size meets every channel and place, and its start keeps moving. */
    size_t stride = (count / MOST_LOOKS) | 1;
    while (stride > 1 && count % stride == 0)
        stride += 2;
    for (size_t i = magnitudes->calls++ % stride; i < count; i += stride) {
        uint32_t bits = tp_f32_to_bits(values[i]);
        int bin = (int)((bits & INT32_MAX) >> BIN_SHIFT) - FIRST_BIN;
        magnitudes->counts[bits >> 31][bin < 0                   ? 0
                                       : bin < TP_MAGNITUDE_BINS ? bin
                                                                 : TP_MAGNITUDE_BINS - 1] += stride;
    }
}

/* Ever narrower ends of one side of a range, and the squared error of the values beyond each. */
typedef struct side {
    float ends[TRIALS];
    double losses[TRIALS];
    double count; /* of the values that are not zero, which every grid holds exactly */
} side;

static side try_ends(const uint64_t *counts, float extreme)
{
    side s = {.ends = {extreme}};
    for (size_t trial = 1; trial < TRIALS; trial++)
        s.ends[trial] = s.ends[trial - 1] * TRIAL_RATIO;
    for (uint32_t bin = 1; bin < TP_MAGNITUDE_BINS; bin++) {
        float middle = fminf(tp_f32_from_bits((2 * (bin + FIRST_BIN) + 1) << (BIN_SHIFT - 1)), extreme);
        s.count += (double)counts[bin];
        for (size_t trial = TRIALS; counts[bin] && trial-- > 0 && s.ends[trial] < middle;)
            s.losses[trial] += (double)counts[bin] * (middle - s.ends[trial]) * (middle - s.ends[trial]);
    }
    return s;
}

tp_range tp_clip_range(const tp_magnitudes *magnitudes, tp_range range, unsigned steps)
{
    side high = try_ends(magnitudes->counts[0], range.max), low = try_ends(magnitudes->counts[1], -range.min);
    double least = INFINITY;
    for (size_t h = 0; h < TRIALS && tp_range_is_finite((tp_range){low.ends[0], high.ends[0]}); h++)
        for (size_t l = 0; l < TRIALS; l++) {
            double step = ((double)high.ends[h] + low.ends[l]) / steps;
            double error = high.losses[h] + low.losses[l] + (high.count + low.count) * step * step / 12;
            if (error < least) {
                least = error;
                range = (tp_range){-low.ends[l], high.ends[h]};
            }
        }
    return range;
}
