/* Rounding some neighbouring rows of one matrix: choose the scales, let feedback move the values, round. */
#ifndef TP_QUANTIZE_FEEDBACK_BAND_H
#define TP_QUANTIZE_FEEDBACK_BAND_H

#include "kernel/groups.h"
#include "quantize/feedback/feedback.h"

/* What a calibration saw of one matrix's inputs, under GGUF's names and in its order. */
typedef struct tp_input_statistics {
    const tp_tensor *importance;     /* [experts, K]; NULL if nothing is known */
    const tp_covariance *covariance; /* may be NULL */
    uint64_t expert;
    const uint32_t *columns; /* ours for each of theirs; NULL if they are the same */
} tp_input_statistics;

typedef struct tp_band {
    tp_code code;
    size_t rows, length, group;
    bool is_square; /* all rows share their scales */
    const float *values;
    const tp_input_statistics *statistics; /* may be NULL */
    tp_factor_cache *factors;
    const tp_factor *factor; /* in place of those two, for a caller that has one; its groups are of 1 */
    tp_meter *meter;         /* is told of the errors, as is the next */
    tp_feedback_report *report;

    /* The results, in the worker's scratch memory */
    uint8_t *codes;         /* [rows, length] */
    float *steps, *offsets; /* [rows, length / group] */
} tp_band;

int tp_band_round(tp_band *band, tp_worker *worker, tp_error *err);

#endif
