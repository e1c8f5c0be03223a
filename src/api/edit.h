#ifndef TP_API_EDIT_H
#define TP_API_EDIT_H

#include "api/job.h"
#include "tensorpress/edit.h"

typedef struct tp_edit_call {
    tp_call call;
    const char *model, *out;
    tp_edit_options options;
} tp_edit_call;

extern const tp_job tp_job_edit;

#endif
