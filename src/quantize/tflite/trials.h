/* Running quantized versions of the model on the samples, and choosing among them. */
#ifndef TP_QUANTIZE_TFLITE_TRIALS_H
#define TP_QUANTIZE_TFLITE_TRIALS_H

#include "quantize/tflite/job.h"

/* Decides how many samples the outputs are measured on, from the size of the job's net. Does nothing in a dry
 * run, or for random samples. */
int tp_trials_begin(tp_edge_job *job);

/* An observer for the calibration of the float model, which then need not run again. */
int tp_trials_keep_output(void *job, uint64_t sample, size_t output, const tp_array *values, tp_error *err);

/* Drops the calibration's means, unless correcting the biases with them helps. */
int tp_trials_judge_bias_correction(tp_edge_job *job);

/* Measures the job's draft. If that misses the SNR, a draft with the fewest float operators replaces it. */
int tp_trials_conclude(tp_edge_job *job);

#endif
