#include "run/extremes.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"

#define THINNING 0.5F /* past the values that were seen, a normal tail falls faster than among them */

enum {
    TAIL = 9 /* extremes from which the spread of their tail is told */
};

int tp_range_rule_check(const tp_range_rule *rule, tp_error *err)
{
    if (!(rule->min_percentile >= 0 && rule->min_percentile <= 100 && rule->max_percentile >= 0 &&
          rule->max_percentile <= 100))
        return tp_fail(err, TP_ERR_ARGUMENT, "a percentile must be from 0 to 100");
    if (rule->moving_average && !(rule->batch > 0 && rule->constant > 0 && rule->constant <= 1))
        return tp_fail(
            err, TP_ERR_ARGUMENT,
            "the moving average needs a batch of at least 1, and a constant above 0 and at most 1");
    return 0;
}

static float percentile_of(const tp_extremes *e)
{
    return (float)(e->of_maxima ? e->rule->max_percentile : e->rule->min_percentile);
}

int tp_extremes_init(tp_arena *arena, tp_extremes *e, const tp_range_rule *rule, bool of_maxima,
                     uint64_t total, tp_error *err)
{
    *e = (tp_extremes){.rule = rule, .of_maxima = of_maxima, .total = total};
    if (rule->moving_average)
        return 0;
    float percentile = percentile_of(e);
    e->rank = percentile == 100 ? total - 1
                                : tp_min((uint64_t)((float)(total - 1) * percentile / 100.0), total - 1);
    e->sign = e->rank + 2 <= total - e->rank ? 1 : -1;
    e->needed = tp_max(tp_min(e->rank + 2, total - e->rank), tp_min(total, TAIL));
    e->tail = TP_NEW_ARRAY(arena, float, 2 * e->needed);
    return e->tail ? 0 : tp_fail_memory(err);
}

static int compare_floats(const void *a, const void *b)
{
    float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

static void trim_tail(tp_extremes *e)
{
    qsort(e->tail, e->held, sizeof *e->tail, compare_floats);
    e->held = e->needed;
}

static void add_to_average(tp_extremes *e, float value)
{
    uint64_t batch = e->rule->batch;
    if (e->seen % batch == 0 || (e->of_maxima ? value > e->batch_extreme : value < e->batch_extreme))
        e->batch_extreme = value;
    if ((e->seen + 1) % batch && e->seen + 1 < e->total)
        return;
    float alpha = 1 - (float)e->rule->constant;
    e->average =
        e->seen < batch ? e->batch_extreme : (float)(e->average * alpha + e->batch_extreme * (1.0 - alpha));
}

void tp_extremes_add(tp_extremes *e, float value)
{
    if (e->rule->moving_average) {
        add_to_average(e, value);
    } else {
        if (e->held == 2 * e->needed)
            trim_tail(e);
        e->tail[e->held++] = e->sign * value;
    }
    e->seen++;
}

static float value_of_rank(const tp_extremes *e, uint64_t rank)
{
    return e->sign > 0 ? e->tail[rank] : -e->tail[e->total - 1 - rank];
}

float tp_extremes_result(tp_extremes *e)
{
    if (e->rule->moving_average)
        return e->average;
    trim_tail(e);
    float low = value_of_rank(e, e->rank);
    if (e->rank + 1 == e->total || percentile_of(e) == 0)
        return low;
    double steps = (double)(e->total - 1);
    float start = (float)((double)e->rank / steps);
    float fraction = (float)((percentile_of(e) / 100.0 - start) / ((double)(e->rank + 1) / steps - start));
    return low + fraction * (value_of_rank(e, e->rank + 1) - low);
}

float tp_extremes_tail(const tp_extremes *e)
{
    bool takes_the_end = !e->rule->moving_average && percentile_of(e) == (e->of_maxima ? 100.0F : 0.0F);
    size_t last = tp_min(e->total, TAIL) - 1;
    /* An end that two samples reach is a bound. */
    if (!takes_the_end || last == 0 || e->tail[0] == e->tail[1])
        return 0;
    float excess = 0;
    for (size_t i = 0; i < last; i++)
        excess += (e->tail[last] - e->tail[i]) / (float)last;
    return THINNING * excess;
}
