#ifndef TP_API_QUANTIZE_DIR_H
#define TP_API_QUANTIZE_DIR_H

#include "api/job.h"
#include "tensorpress/quantize_dir.h"

typedef struct tp_quantize_dir_call {
    tp_call call;
    const char *const *names;
    size_t name_count;
    tp_quantize_dir_options options;
} tp_quantize_dir_call;

extern const tp_job tp_job_quantize_dir;

#endif
