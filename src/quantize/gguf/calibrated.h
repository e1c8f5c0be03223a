/* --calibrate: statistics that are measured for this job alone, and go with it. */
#ifndef TP_QUANTIZE_GGUF_CALIBRATED_H
#define TP_QUANTIZE_GGUF_CALIBRATED_H

#include "quantize/gguf/imatrix.h"
#include "quantize/target.h"
#include "run/llama/calibrate.h"

typedef struct tp_calibrated {
    tp_calibrate_options options;
    tp_llama_calibration calibration;
} tp_calibrated;

/* Also refuses the options of --calibrate without it. */
int tp_calibrated_begin(const tp_quantize_job *job, tp_calibrated *calibrated, tp_error *err);

/* Runs `gguf`, which is the job's source under GGUF's names, and loads what that showed. A dry run
 * assumes an entry for every matrix instead. */
int tp_calibrated_measure(tp_quantize_job *job, tp_calibrated *calibrated, const tp_model *gguf,
                          tp_imatrix *imatrix, tp_error *err);

#endif
