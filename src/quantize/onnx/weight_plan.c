#include "quantize/onnx/weight_plan.h"

#include <math.h>
#include <pthread.h>

void tp_weight_plan_add(tp_weight_plan *weight_plan, tp_error_sums sums, const char *note)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    weight_plan->sums.signal += sums.signal;
    weight_plan->sums.noise += sums.noise;
    if (note)
        weight_plan->note = note;
    pthread_mutex_unlock(&lock);
}

int tp_weight_plan_refuse(const tp_weight_plan *weight_plan, float value, tp_error *err)
{
    return tp_fail_input(
        err, "holds %s, so the weights are damaged; if that is meant, --exclude keeps it as %s",
        isnan(value) ? "NaN" : "an infinite value (inf)", tp_type_name(weight_plan->source->type));
}
