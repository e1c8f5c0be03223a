/* A sum of doubles that does not depend on the order of its terms, so threads may add as they finish. */
#ifndef TP_METRIC_SUM_H
#define TP_METRIC_SUM_H

#include <stdint.h>

enum {
    TP_SUM_DIGITS = 5
};

/* Terms are cut into digits at fixed powers of two, and digits add as integers that never carry. Only the
 * highest places are kept: at least 96 bits of the largest term. `= {0}` is zero. */
typedef struct tp_sum {
    int64_t digits[TP_SUM_DIGITS]; /* highest place first */
    int top;                       /* the place of digits[0] */
    double not_finite;             /* the sum of the terms that are infinite or NaN */
} tp_sum;

void tp_sum_add(tp_sum *sum, double term);
void tp_sum_merge(tp_sum *sum, const tp_sum *other);
double tp_sum_value(const tp_sum *sum);

#endif
