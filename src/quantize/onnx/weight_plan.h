/* What becomes of one weight. */
#ifndef TP_QUANTIZE_ONNX_WEIGHT_PLAN_H
#define TP_QUANTIZE_ONNX_WEIGHT_PLAN_H

#include "report/report.h"

typedef struct tp_weight_plan {
    const tp_tensor *source;
    tp_type type;
    uint64_t bytes;           /* with its scales */
    const char *_Atomic note; /* any thread may set it */
    tp_meter meter;
    tp_error_sums output; /* of its products with the samples, if it was rounded with feedback */
} tp_weight_plan;

/* The error for a weight that holds `value`, which is NaN or infinite. */
int tp_weight_plan_refuse(const tp_weight_plan *weight_plan, float value, tp_error *err);

#endif
