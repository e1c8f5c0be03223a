#ifndef TP_API_PACKAGE_H
#define TP_API_PACKAGE_H

#include "api/job.h"
#include "tensorpress/package.h"

typedef struct tp_package_call {
    tp_call call;
    const char *location;
    tp_package_options options;
    tp_quantize_options quantize;
    tp_package_result *result;
} tp_package_call;

extern const tp_job tp_job_package, tp_job_package_check;

#endif
