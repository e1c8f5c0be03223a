#ifndef TP_API_INSPECT_H
#define TP_API_INSPECT_H

#include "api/job.h"
#include "tensorpress/statistics.h"

typedef struct tp_inspect_call {
    tp_call call;
    const char *location;
    tp_open_options open;
    bool wants_statistics, decodes;

    tp_model *stored;
    const tp_model *model; /* that one, or its real values */
    const tp_json *details;
    tp_statistics *statistics; /* for each tensor; NULL unless they are wanted */
} tp_inspect_call;

extern const tp_job tp_job_inspect;

#endif
