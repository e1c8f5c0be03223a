/* Packaging one model. */
#ifndef TP_PACKAGE_MODEL_H
#define TP_PACKAGE_MODEL_H

#include "package/discover.h"
#include "package/result.h"

typedef struct tp_package_job {
    tp_arena *arena; /* for this model alone */
    const tp_candidate *model;
    bool is_alone; /* the only model of this run */
    const tp_package_options *options;
    const tp_context *context;
    tp_package_item *item; /* gets its outcome and its request */
    tp_remarks *remarks;
} tp_package_job;

int tp_package_model(const tp_package_job *job, tp_error *err);

#endif
