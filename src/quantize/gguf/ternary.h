/* TQ1_0 and TQ2_0 store -1, 0 or 1 times a scale. They ruin any model that was not trained so. */
#ifndef TP_QUANTIZE_GGUF_TERNARY_H
#define TP_QUANTIZE_GGUF_TERNARY_H

#include "quantize/gguf/job.h"

/* Looks at one block of each tensor that is to be ternary, so that the usual mistake is refused at once.
 * The same mistake with Q1_0, which stores -1 or 1, gets a warning. */
int tp_ternary_check_samples(const tp_gguf_job *job, const tp_variant *variant, tp_error *err);

/* Looks at the errors of the whole tensors, once they are streamed. */
int tp_ternary_check_errors(const tp_gguf_job *job, const tp_variant *variant, tp_error *err);

#endif
