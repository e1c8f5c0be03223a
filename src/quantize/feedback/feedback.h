/* Lazy tensors that are rounded with error feedback. */
#ifndef TP_QUANTIZE_FEEDBACK_FEEDBACK_H
#define TP_QUANTIZE_FEEDBACK_FEEDBACK_H

#include "metric/meter.h"
#include "quantize/feedback/factor_cache.h"

/* What the tensors of one job share. */
typedef struct tp_feedback {
    tp_factor_cache *factors;
    uint64_t tile_values; /* the most that one thread may round at once */
    unsigned threads;
} tp_feedback;

/* What streaming a tensor showed. `= {0}` is empty. */
typedef struct tp_feedback_report {
    tp_meter output;          /* of the matrix's products with its inputs */
    const char *_Atomic flaw; /* of a covariance that was of no use, or NULL */
} tp_feedback_report;

/* Shares out `memory` bytes, or refuses if rows of `longest_row` values need more. 0 means what they need. */
int tp_feedback_init(tp_arena *arena, uint64_t memory, uint64_t longest_row, const tp_context *context,
                     tp_feedback *feedback, tp_error *err);

/* tp_tensor_cast() to another type that has a rounder. `covariance` has one matrix for each group of the
 * importance, which must be there. Rows whose covariance is of no use get the bytes of the plain cast. */
int tp_tensor_round(tp_arena *arena, const tp_tensor *input, tp_type type, const tp_cast_options *options,
                    const tp_feedback *feedback, const tp_covariance *covariance, tp_feedback_report *report,
                    const tp_tensor **tensor, tp_error *err);

#endif
