#include "quantize/onnx/weight_plan.h"

#include <math.h>
#include <pthread.h>

void tp_outcome_add(tp_outcome *outcome, tp_error_sums sums, const char *note)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    outcome->sums.signal += sums.signal;
    outcome->sums.noise += sums.noise;
    if (note)
        outcome->note = note;
    pthread_mutex_unlock(&lock);
}

int tp_outcome_refuse(const tp_outcome *outcome, float value, tp_error *err)
{
    return tp_fail_input(
        err, "holds %s, so the weights are damaged; if that is meant, --exclude keeps it as %s",
        isnan(value) ? "NaN" : "an infinite value (inf)", tp_type_name(outcome->source->type));
}
