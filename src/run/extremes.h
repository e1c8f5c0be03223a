/* Reduces the minima, or the maxima, that one tensor had in each sample to one number, with ONE's roundings.
 * It keeps no more of them than the rule needs. */
#ifndef TP_RUN_EXTREMES_H
#define TP_RUN_EXTREMES_H

#include "base/memory.h"
#include "tensorpress/edge.h"

typedef struct tp_extremes {
    const tp_range_rule *rule;
    bool of_maxima;
    uint64_t total, seen;

    /* A percentile lies between ranks `rank` and `rank + 1`, so only the nearer end of the order is kept. */
    uint64_t rank;
    float sign; /* -1 if that is the upper end, whose values are kept negated */
    float *tail;
    size_t needed, held;

    float batch_extreme, average;
} tp_extremes;

int tp_range_rule_check(const tp_range_rule *rule, tp_error *err);

/* Exactly `total` values must follow, in the order of the samples. */
int tp_extremes_init(tp_arena *arena, tp_extremes *extremes, const tp_range_rule *rule, bool of_maxima,
                     uint64_t total, tp_error *err);
void tp_extremes_add(tp_extremes *extremes, float value);
float tp_extremes_result(tp_extremes *extremes);

/* After the result: how far a new extreme is likely to pass it, for tp_range_with_headroom(). 0 unless the
 * rule takes the very extreme. */
float tp_extremes_tail(const tp_extremes *extremes);

#endif
