/* An evaluation as JSON, and as a page. */
#ifndef TP_EVALUATE_REPORT_H
#define TP_EVALUATE_REPORT_H

#include "report/page.h"
#include "tensorpress/evaluate.h"

/* The members of an object. */
void tp_json_put_evaluation(tp_json_writer *json, const tp_evaluation *evaluation);

int tp_evaluation_write_page(tp_arena *arena, const tp_evaluation *evaluation, tp_output *output,
                             tp_error *err);

#endif
