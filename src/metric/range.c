#include "metric/range.h"

#include <math.h>

#define LEAST_SAVING 0.25 /* a tail is too rough a guess to go after less */

enum {
    LANES = 16 /* loops of this fixed length become vector instructions with any compiler */
};

tp_range tp_range_join(tp_range a, tp_range b)
{
    return (tp_range){tp_lesser(a.min, b.min), tp_greater(a.max, b.max)};
}

bool tp_range_is_finite(tp_range range)
{
    return isfinite(range.min) && isfinite(range.max);
}

double tp_range_span(tp_range range)
{
    return (double)fmaxf(range.max, 0) - fminf(range.min, 0);
}

tp_range tp_range_of(const float *values, size_t count)
{
    tp_range range = {INFINITY, -INFINITY};
    size_t at = 0;
    if (count >= LANES) {
        float low[LANES], high[LANES];
        for (size_t lane = 0; lane < LANES; lane++)
            low[lane] = range.min, high[lane] = range.max;
        for (; at + LANES <= count; at += LANES)
#pragma GCC unroll 4 /* the four vectors then stay in registers */
            for (size_t lane = 0; lane < LANES; lane++) {
                low[lane] = tp_lesser(values[at + lane], low[lane]);
                high[lane] = tp_greater(values[at + lane], high[lane]);
            }
        for (size_t lane = 0; lane < LANES; lane++)
            range = tp_range_join((tp_range){low[lane], high[lane]}, range);
    }
    for (; at < count; at++)
        range = tp_range_join((tp_range){values[at], values[at]}, range);
    return range;
}

/* With an exponential tail, an end that is moved by t clips 2 tail^2 exp(-t / tail) of squared error in as
 * many values as were seen, and rounding them costs count (width + t)^2 / (12 levels^2). */
static float headroom(double tail, double width, double count, double levels)
{
    double gain = 12 * levels * levels * tail / (count * width);
    if (!(tail > 0 && gain > 1))
        return 0;
    double saving = 2 * tail / width * (gain - 1 - log(gain)); /* as a share of the rounding error */
    return saving > LEAST_SAVING ? (float)fmin(tail * log(gain), width / 4) : 0;
}

tp_range tp_range_with_headroom(tp_range range, tp_range tails, double count, double levels)
{
    double width = tp_range_span(range);
    if (!(width > 0) || !isfinite(width) || !tp_range_is_finite(tails))
        return range;
    tp_range wider = {range.min - headroom(tails.min, width, count, levels),
                      range.max + headroom(tails.max, width, count, levels)};
    return (tp_range){range.min >= 0 ? fmaxf(wider.min, 0) : wider.min,
                      range.max <= 0 ? fminf(wider.max, 0) : wider.max};
}
