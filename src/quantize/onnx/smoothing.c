#include "quantize/onnx/smoothing.h"

#include "metric/quantile.h"

/* The ordinary channels are left alone: whichever of them is quiet on the samples may be loud in use. */
#define ORDINARY_SHARE 0.97
#define STRENGTH 0.7F /* 1 would give an outlier the ordinary width, and the weights all the harm */
#define LEAST_GAIN 1.2
#define MOST_EXCESS 1e4 /* beyond it the ordinary channels are dead, or an outlier is a mask */

enum {
    FEWEST_ROWS = 256,
    LANES = 16 /* loops of this fixed length become vector instructions */
};

int tp_channel_ranges_init(tp_arena *arena, tp_channel_ranges *ranges, size_t count, tp_error *err)
{
    *ranges =
        (tp_channel_ranges){count, 0, TP_NEW_ARRAY(arena, float, count), TP_NEW_ARRAY(arena, float, count)};
    return ranges->minima && ranges->maxima ? 0 : tp_fail_memory(err);
}

static inline void widen(float *restrict minima, float *restrict maxima, const float *restrict row,
                         size_t count)
{
    for (size_t i = 0; i < count; i++) {
        minima[i] = tp_lesser(row[i], minima[i]);
        maxima[i] = tp_greater(row[i], maxima[i]);
    }
}

void tp_channel_ranges_add(tp_channel_ranges *ranges, const tp_array *values)
{
    const size_t count = ranges->count, rows = values->count / count;
    for (size_t i = 0; i < rows; i++) {
        const float *row = (const float *)values->data + i * count;
        size_t at = 0;
        for (; at + LANES <= count; at += LANES)
            widen(ranges->minima + at, ranges->maxima + at, row + at, LANES);
        widen(ranges->minima + at, ranges->maxima + at, row + at, count - at);
    }
    ranges->rows += rows;
}

static float width_of(const tp_channel_ranges *ranges, size_t channel)
{
    return fmaxf(-ranges->minima[channel], ranges->maxima[channel]);
}

static float ordinary_width(const tp_channel_ranges *ranges, float *spare)
{
    for (size_t c = 0; c < ranges->count; c++)
        spare[c] = width_of(ranges, c);
    return tp_quantile(spare, ranges->count, ORDINARY_SHARE);
}

static void shrink_outliers(const tp_channel_ranges *ranges, float ordinary, tp_smoothing *smoothing)
{
    for (size_t c = 0; c < ranges->count; c++) {
        float excess = fmaxf(width_of(ranges, c) / ordinary, 1), factor = powf(excess, -STRENGTH);
        smoothing->input_factors[c] = factor;
        smoothing->weight_factors[c] = 1 / factor;
        smoothing->range = tp_range_join(smoothing->range,
                                         (tp_range){ranges->minima[c] * factor, ranges->maxima[c] * factor});
    }
}

int tp_smoothing_new(tp_arena *arena, const tp_channel_ranges *ranges, tp_smoothing **smoothing,
                     tp_error *err)
{
    const size_t count = ranges->count;
    tp_range whole = {tp_range_of(ranges->minima, count).min, tp_range_of(ranges->maxima, count).max};
    *smoothing = NULL;
    if (ranges->rows < FEWEST_ROWS)
        return 0;
    tp_smoothing made = {TP_NEW_ARRAY(arena, float, count), TP_NEW_ARRAY(arena, float, count), {0, 0}};
    if (!made.input_factors || !made.weight_factors)
        return tp_fail_memory(err);
    float ordinary = ordinary_width(ranges, made.input_factors);
    if (!(tp_range_span(whole) < MOST_EXCESS * ordinary))
        return 0;
    shrink_outliers(ranges, ordinary, &made);
    if (tp_range_span(whole) < LEAST_GAIN * tp_range_span(made.range))
        return 0;
    *smoothing = tp_arena_copy(arena, &made, sizeof made);
    return *smoothing ? 0 : tp_fail_memory(err);
}
