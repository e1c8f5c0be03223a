#include "metric/meter.h"

#include "base/job_lock.h"

void tp_meter_add_sums(tp_meter *meter, tp_error_sums sums)
{
    pthread_mutex_t *lock = tp_job_lock();
    tp_sum_add(&meter->signal, sums.signal);
    tp_sum_add(&meter->noise, sums.noise);
    tp_job_unlock(lock);
}

void tp_meter_add(tp_meter *meter, const float *exact, const float *approximate, size_t count)
{
    tp_meter_add_sums(meter, tp_error_of(exact, approximate, count));
    tp_tally_observe(meter->tally, exact, approximate, count);
}

static void see_sums(void *meter, tp_error_sums sums)
{
    tp_meter_add_sums(meter, sums);
}

static void see_values(void *meter, const float *exact, const float *approximate, size_t count)
{
    tp_tally_observe(((tp_meter *)meter)->tally, exact, approximate, count);
}

tp_cast_watcher tp_meter_watcher(tp_meter *meter)
{
    return (tp_cast_watcher){see_sums, see_values, meter, meter->tally != NULL};
}

tp_error_sums tp_meter_read(const tp_meter *meter)
{
    return (tp_error_sums){tp_sum_value(&meter->signal), tp_sum_value(&meter->noise)};
}
