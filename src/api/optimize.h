#ifndef TP_API_OPTIMIZE_H
#define TP_API_OPTIMIZE_H

#include "api/job.h"
#include "tensorpress/optimize.h"

typedef struct tp_optimize_call {
    tp_call call;
    const char *input, *output;
    tp_optimize_options options;
    tp_optimize_result *result;
} tp_optimize_call;

extern const tp_job tp_job_optimize;

#endif
