#ifndef TP_API_EVALUATE_H
#define TP_API_EVALUATE_H

#include "api/job.h"
#include "tensorpress/evaluate.h"

typedef struct tp_evaluate_call {
    tp_call call;
    const char *original;
    const char *const *candidates;
    tp_evaluate_options options;
    tp_evaluation *result;
} tp_evaluate_call;

extern const tp_job tp_job_evaluate;

#endif
