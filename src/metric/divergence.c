#include "metric/divergence.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

/* The vectors that every processor has. With expf(), these loops take a tenth of a small model's time. */
typedef float floats __attribute__((vector_size(16)));
typedef int32_t masks __attribute__((vector_size(16)));
typedef uint32_t bits __attribute__((vector_size(16)));

enum {
    LANES = 4,
    RUN = 256 /* values that are summed as floats */
};

/* A million tokens that are this unlikely have a probability of 1e-5 together. */
static const float negligible = -25;

/* Tokens past the end are ruled out. */
static inline floats load(const float *values, size_t at, size_t count)
{
    floats lanes = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    if (at + LANES <= count)
        memcpy(&lanes, values + at, sizeof lanes);
    else
        memcpy(&lanes, values + at, (count - at) * sizeof *values);
    return lanes;
}

static inline floats choose(masks mask, floats yes, floats no)
{
    return (floats)((mask & (masks)yes) | (~mask & (masks)no));
}

/* For x up to 0, within 3e-7 of itself: e^x = 2^n e^r, with Taylor's series for the small r. NaN stays. */
static inline floats exponential(floats x)
{
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    x = choose(x < -60, (floats){0} - 60, x);
    floats shifted = x * 1.44269504F + rounder, n = shifted - rounder;
    floats r = x - n * 0.693359375F + n * 2.12194440e-4F;
    floats series =
        1 + r * (1 + r * (0.5F + r * (1 / 6.0F + r * (1 / 24.0F + r * (1 / 120.0F + r * (1 / 720.0F))))));
    return series * (floats)(((bits)shifted + 127) << 23);
}

static double total(floats lanes)
{
    return (double)lanes[0] + lanes[1] + lanes[2] + lanes[3];
}

static float largest_of(const float *values, size_t count)
{
    floats most = load(values, 0, count);
    for (size_t i = LANES; i < count; i += LANES) {
        floats lanes = load(values, i, count);
        most = choose(lanes > most, lanes, most);
    }
    return fmaxf(fmaxf(most[0], most[1]), fmaxf(most[2], most[3]));
}

bool tp_log_softmax(float *logits, size_t count, size_t *best)
{
    float largest = largest_of(logits, count);
    for (*best = 0; *best + 1 < count && logits[*best] != largest;)
        ++*best;
    double sum = 0;
    for (size_t start = 0; start < count; start += RUN) {
        floats run = {0};
        for (size_t i = start; i < start + RUN && i < count; i += LANES)
            run += exponential(load(logits, i, count) - largest);
        sum += total(run);
    }
    float log_sum = (float)log(sum);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        floats lanes = load(logits, i, count) - largest - log_sum;
        memcpy(logits + i, &lanes, sizeof lanes);
    }
    for (; i < count; i++)
        logits[i] = logits[i] - largest - log_sum;
    return isfinite(log_sum);
}

double tp_kl_divergence(const float *log_p, const float *log_q, size_t count)
{
    double sum = 0;
    for (size_t start = 0; start < count; start += RUN) {
        floats run = {0};
        for (size_t i = start; i < start + RUN && i < count; i += LANES) {
            floats p = load(log_p, i, count);
            run += choose(p > negligible, exponential(p) * (p - load(log_q, i, count)), (floats){0});
        }
        sum += total(run);
    }
    return sum;
}
