#include "metric/range.h"

#include <math.h>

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

tp_range tp_range_of(const float *values, size_t count)
{
    tp_range range = {INFINITY, -INFINITY};
    size_t at = 0;
    if (count >= LANES) {
        float low[LANES], high[LANES];
        for (size_t lane = 0; lane < LANES; lane++)
            low[lane] = range.min, high[lane] = range.max;
        for (; at + LANES <= count; at += LANES)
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
