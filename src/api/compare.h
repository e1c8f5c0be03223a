#ifndef TP_API_COMPARE_H
#define TP_API_COMPARE_H

#include "api/job.h"
#include "tensorpress/compare.h"

typedef struct tp_compare_call {
    tp_call call;
    const char *a, *b;
    tp_open_options open;
    tp_compare_options options;
    tp_comparison *result;
} tp_compare_call;

extern const tp_job tp_job_compare;

#endif
