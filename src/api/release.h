#ifndef TP_API_RELEASE_H
#define TP_API_RELEASE_H

#include "api/job.h"
#include "tensorpress/release.h"

typedef struct tp_release_call {
    tp_call call;
    const char *model, *folder;
    tp_release_options options;
    tp_release_result *result;
} tp_release_call;

extern const tp_job tp_job_release;

#endif
