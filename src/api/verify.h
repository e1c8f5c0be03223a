#ifndef TP_API_VERIFY_H
#define TP_API_VERIFY_H

#include "api/job.h"
#include "tensorpress/verify.h"

typedef struct tp_verify_call {
    tp_call call;
    const char *dump, *golden_folder, *mode;
    tp_verify_options options;
    tp_verify_summary summary;
} tp_verify_call;

extern const tp_job tp_job_verify;

#endif
