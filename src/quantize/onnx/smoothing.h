/* Smoothing the input of a product, in the manner of SmoothQuant.
 *
 * In a transformer a few channels are many times as wide as the rest, and one grid for all leaves the rest
 * hardly a step. So those few are shrunk before rounding, and the weights that read them are enlarged. */
#ifndef TP_QUANTIZE_ONNX_SMOOTHING_H
#define TP_QUANTIZE_ONNX_SMOOTHING_H

#include "base/memory.h"
#include "metric/range.h"
#include "run/array.h"

/* The range of each channel, which is the last axis, and 0. */
typedef struct tp_channel_ranges {
    size_t count;
    uint64_t rows; /* that were seen */
    float *minima, *maxima;
} tp_channel_ranges;

typedef struct tp_smoothing {
    float *input_factors, *weight_factors; /* for each channel; each is the other's inverse */
    tp_range range;                        /* of the smoothed input */
} tp_smoothing;

int tp_channel_ranges_init(tp_arena *arena, tp_channel_ranges *ranges, size_t count, tp_error *err);
void tp_channel_ranges_add(tp_channel_ranges *ranges, const tp_array *values);

/* Gives NULL where it would gain little, or too few rows were seen to tell. */
int tp_smoothing_new(tp_arena *arena, const tp_channel_ranges *ranges, tp_smoothing **smoothing,
                     tp_error *err);

#endif
