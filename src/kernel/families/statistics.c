/* The kernels of kernel/statistics.h. Term i goes to partial sum i % TP_STATISTICS_STEP at every vector
 * width. */
#include "kernel/family.h"
#include "kernel/kernels.h"

enum {
    WIDE_LANES = LANES / 2
};

typedef int64_t wi __attribute__((vector_size(4 * LANES)));

INLINE wf w_abs(wf a)
{
    return (wf)((wi)a & INT64_MAX);
}

INLINE void add_lanes(double *total, wf lanes)
{
    for (size_t i = 0; i < WIDE_LANES; i++)
        *total += lanes[i];
}

INLINE void count_lanes(uint64_t *total, wi lanes)
{
    for (size_t i = 0; i < WIDE_LANES; i++)
        *total += (uint64_t)lanes[i];
}

INLINE double largest_lane(double largest, wf lanes)
{
    for (size_t i = 0; i < WIDE_LANES; i++)
        largest = lanes[i] > largest ? lanes[i] : largest;
    return largest;
}

/* A pass for each vector of partial sums keeps them all in registers; the values are in the nearest cache. */
static tp_pair_sums measure_pairs(const float *a, const float *b, size_t count, tp_tolerance tolerance)
{
    tp_pair_sums sums = {0};
    for (size_t start = 0; start < TP_STATISTICS_STEP; start += WIDE_LANES) {
        wf signal = {0}, echo = {0}, product = {0}, noise = {0}, max_abs = {0}, max_rel = {0};
        wi changed = {0}, outside = {0};
        for (size_t i = start; i < count; i += TP_STATISTICS_STEP) {
            wf x = w_load(a + i), y = w_load(b + i), error = w_abs(x - y), size = w_abs(x);
            signal += x * x;
            echo += y * y;
            product += x * y;
            noise += error * error;
            max_abs = w_max(error, max_abs);
            max_rel = w_max((wf)((wi)(error / size) & (size > 0)), max_rel);
            changed -= error > 0;
            outside -= error > tolerance.absolute + tolerance.relative * size;
        }
        add_lanes(&sums.signal, signal);
        add_lanes(&sums.echo, echo);
        add_lanes(&sums.product, product);
        add_lanes(&sums.noise, noise);
        sums.max_abs = largest_lane(sums.max_abs, max_abs);
        sums.max_rel = largest_lane(sums.max_rel, max_rel);
        count_lanes(&sums.changed, changed);
        count_lanes(&sums.outside, outside);
    }
    return sums;
}

static tp_value_sums measure_values(const float *values, size_t count, double pivot)
{
    tp_value_sums sums = {.min = INFINITY, .max = -INFINITY};
    for (size_t start = 0; start < TP_STATISTICS_STEP; start += WIDE_LANES) {
        wf sum = {0}, squares = {0}, min = (wf){0} + (double)INFINITY, max = -min;
        wi zeros = {0};
        for (size_t i = start; i < count; i += TP_STATISTICS_STEP) {
            wf x = w_load(values + i), offset = x - pivot;
            sum += offset;
            squares += offset * offset;
            min = w_min(x, min);
            max = w_max(x, max);
            zeros -= x == 0;
        }
        add_lanes(&sums.sum, sum);
        add_lanes(&sums.squares, squares);
        sums.min = -largest_lane(-sums.min, -min);
        sums.max = largest_lane(sums.max, max);
        count_lanes(&sums.zeros, zeros);
    }
    return sums;
}

TP_FAMILY(statistics, tp_kernels *kernels)
{
    kernels->measure_pairs = measure_pairs;
    kernels->measure_values = measure_values;
}
