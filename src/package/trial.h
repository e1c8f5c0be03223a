/* Trying a model on made-up inputs. ONNX Runtime crashes on some, as on an integer division by zero, so that
 * is done by the helper program tensorpress-onnx. It is sent a request, and reports as it begins each step
 * and at its end. */
#ifndef TP_PACKAGE_TRIAL_H
#define TP_PACKAGE_TRIAL_H

#include "base/error.h"

typedef struct tp_trial_request {
    uint64_t edited_bytes; /* of a model that follows, and stands in for the file; 0 if the file will do */
    uint64_t threads;
    uint64_t tries_rows;
} tp_trial_request;

typedef enum tp_trial_step {
    TP_TRIAL_LOAD,
    TP_TRIAL_ZEROS,
    TP_TRIAL_ROWS,
    TP_TRIAL_STEPS
} tp_trial_step;

typedef enum tp_rows_verdict {
    TP_ROWS_UNTRIED, /* no made-up rows gave answers that tell */
    TP_ROWS_APART,
    TP_ROWS_MIXED,
} tp_rows_verdict;

typedef struct tp_trial_report {
    tp_trial_step step; /* the last that was begun */
    bool is_over;
    tp_error failures[TP_TRIAL_STEPS]; /* the status is 0 where there was none */
    tp_rows_verdict verdict;
} tp_trial_report;

#endif
