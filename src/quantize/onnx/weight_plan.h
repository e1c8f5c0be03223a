/* What becomes of one weight. */
#ifndef TP_QUANTIZE_ONNX_WEIGHT_PLAN_H
#define TP_QUANTIZE_ONNX_WEIGHT_PLAN_H

#include "kernel/kernels.h"
#include "report/report.h"

typedef struct tp_weight_plan {
    const tp_tensor *source;
    tp_type type;
    uint64_t bytes; /* with its scales */
    const char *note;
    tp_error_sums sums;
    tp_tally *tally; /* NULL without a page */
} tp_weight_plan;

/* Any thread may call it. `note` may be NULL. */
void tp_weight_plan_add(tp_weight_plan *weight_plan, tp_error_sums sums, const char *note);

/* The error for a weight that holds `value`, which is NaN or infinite. */
int tp_weight_plan_refuse(const tp_weight_plan *weight_plan, float value, tp_error *err);

#endif
