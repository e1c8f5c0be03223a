#include "quantize/onnx/weight_plan.h"

#include <math.h>

int tp_weight_plan_refuse(const tp_weight_plan *weight_plan, float value, tp_error *err)
{
    return tp_fail_input(
        err, "holds %s, so the weights are damaged; if that is meant, --exclude keeps it as %s",
        isnan(value) ? "NaN" : "an infinite value (inf)", tp_type_name(weight_plan->source->type));
}
