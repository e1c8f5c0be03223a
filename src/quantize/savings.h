/* Telling the user why a model has hardly shrunk. */
#ifndef TP_QUANTIZE_SAVINGS_H
#define TP_QUANTIZE_SAVINGS_H

#include "quantize/target.h"

/* If this model of the job's result is over nine tenths of its source, a note says what takes up the room and
 * what would help. */
int tp_explain_savings(const tp_quantize_job *job, size_t model, tp_error *err);

#endif
