/* What becomes of one weight. */
#ifndef TP_QUANTIZE_ONNX_WEIGHT_PLAN_H
#define TP_QUANTIZE_ONNX_WEIGHT_PLAN_H

#include "kernel/kernels.h"
#include "report/report.h"

typedef struct tp_outcome {
    const tp_tensor *source;
    tp_type type;
    uint64_t bytes; /* with its scales */
    const char *note;
    tp_error_sums sums;
    tp_tally *tally; /* NULL without a page */
} tp_outcome;

/* Any thread may call it. `note` may be NULL. */
void tp_outcome_add(tp_outcome *outcome, tp_error_sums sums, const char *note);

/* The error for a weight that holds `value`, which is NaN or infinite. */
int tp_outcome_refuse(const tp_outcome *outcome, float value, tp_error *err);

#endif
