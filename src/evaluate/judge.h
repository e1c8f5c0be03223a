/* A judge runs one family of models, and fills in their figures. To add one, define a `const tp_judge` and
 * list it in evaluate.c, where the first that claims a model gets it. The driver opens the models, and owns
 * the result, the page and the commit. */
#ifndef TP_EVALUATE_JUDGE_H
#define TP_EVALUATE_JUDGE_H

#include "format/format.h"
#include "tensorpress/evaluate.h"

typedef struct tp_evaluate_job {
    tp_arena *arena; /* is freed when the job ends */
    const tp_evaluate_options *options;
    const tp_context *context;
    tp_writer writer;
    tp_output *page;

    size_t count;                /* of models; the first is the original */
    tp_model **models;           /* as they are stored */
    tp_evaluated_model *figures; /* with their paths and sizes, and NaN elsewhere */
    tp_evaluation *result;
    tp_arena *result_arena;
} tp_evaluate_job;

typedef struct tp_judge {
    bool (*claims)(const tp_model *original);
    int (*run)(tp_evaluate_job *job, tp_error *err);
} tp_judge;

extern const tp_judge tp_judge_graph, tp_judge_llama;

/* A judge calls this once it has protected its own inputs, so that a bad name fails before any work. */
int tp_evaluate_begin_page(tp_evaluate_job *job, tp_error *err);

#endif
