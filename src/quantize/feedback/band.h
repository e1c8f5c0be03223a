/* Rounding some neighbouring rows of one matrix: choose the scales, let feedback move the values, round. */
#ifndef TP_QUANTIZE_FEEDBACK_BAND_H
#define TP_QUANTIZE_FEEDBACK_BAND_H

#include "quantize/safetensors/job.h"

typedef struct tp_band {
    tp_code code;
    size_t rows, length, group;
    bool is_square; /* all rows share their scales */
    const float *values;
    const tp_input_statistics *statistics; /* may be NULL */
    tp_factor_cache *factors;
    tp_layer *layer; /* is told of the errors */

    /* The results, in the worker's scratch memory */
    uint8_t *codes;         /* [rows, length] */
    float *steps, *offsets; /* [rows, length / group] */
} tp_band;

int tp_band_round(tp_band *band, tp_worker *worker, tp_error *err);

#endif
