#include "metric/divergence.h"

#include <math.h>

/* A million tokens that are this unlikely have a probability of 1e-5 together. */
static const float negligible = -25;

bool tp_log_softmax(float *logits, size_t count, size_t *best)
{
    float largest = -INFINITY;
    size_t first = 0;
    for (size_t i = 0; i < count; i++)
        if (logits[i] > largest) {
            largest = logits[i];
            first = i;
        }
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += expf(logits[i] - largest);
    float log_sum = (float)log(sum);
    for (size_t i = 0; i < count; i++)
        logits[i] = logits[i] - largest - log_sum;
    *best = first;
    return isfinite(log_sum);
}

double tp_kl_divergence(const float *log_p, const float *log_q, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        if (log_p[i] > negligible)
            sum += expf(log_p[i]) * (log_p[i] - log_q[i]);
    return sum;
}
