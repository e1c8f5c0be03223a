/* How far one distribution over a vocabulary lies from another. */
#ifndef TP_METRIC_DIVERGENCE_H
#define TP_METRIC_DIVERGENCE_H

#include <stdbool.h>
#include <stddef.h>

/* Turns logits into natural logarithms of probabilities, and finds the first of the largest. Minus infinity
 * is a token that is ruled out. False if there is a NaN or plus infinity. */
bool tp_log_softmax(float *logits, size_t count, size_t *best);

/* The sum of p (ln p - ln q), from the logarithms. */
double tp_kl_divergence(const float *log_p, const float *log_q, size_t count);

#endif
