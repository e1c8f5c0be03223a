/* The one way to sum an error while a job runs. metric/error.h states the result. */
#ifndef TP_METRIC_METER_H
#define TP_METRIC_METER_H

#include "metric/error.h"
#include "metric/tally.h"
#include "tensor/cast.h"

/* `= {0}` is empty. Any thread may add to it, and the order does not change the result. */
typedef struct tp_meter {
    tp_sum signal;
    tp_sum noise;
    tp_tally *tally; /* also sees the values, for a row of the HTML page; may be NULL */
} tp_meter;

void tp_meter_add(tp_meter *meter, const float *exact, const float *approximate, size_t count);

/* For sums that a kernel has made already. The tally does not see them. */
void tp_meter_add_sums(tp_meter *meter, tp_error_sums sums);

/* Has a cast feed the meter. */
tp_cast_watcher tp_meter_watcher(tp_meter *meter);

tp_error_sums tp_meter_read(const tp_meter *meter);

#endif
