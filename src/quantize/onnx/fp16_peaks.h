/* Measuring how large the values of a float model get on samples. */
#ifndef TP_QUANTIZE_ONNX_FP16_PEAKS_H
#define TP_QUANTIZE_ONNX_FP16_PEAKS_H

#include "format/onnx/dataflow.h"
#include "run/graph.h"
#include "run/samples.h"

/* For each value of `flow`, which indexes the model of `graph`, its largest finite magnitude. That is 0 for
 * what was not measured: constants, and the values inside subgraphs. */
int tp_fp16_measure_peaks(tp_arena *arena, const tp_dataflow *flow, const tp_run_graph *graph,
                          const tp_samples *samples, const tp_context *context, const float **peaks,
                          tp_error *err);

#endif
