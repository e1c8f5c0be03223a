/* How much noise quantization adds, layer by layer and constant by constant. */
#ifndef TP_QUANTIZE_TFLITE_NOISE_H
#define TP_QUANTIZE_TFLITE_NOISE_H

#include "quantize/tflite/edit.h"
#include "report/report.h"
#include "run/interpreter/feed.h"
#include "tensorpress/result.h"

typedef TP_VECTOR(tp_quantized_layer) tp_edge_layers;

/* Runs each quantized layer on the float model's activations, with its inputs, constants and outputs rounded
 * as in the integer model, so that no layer is blamed for another's noise. `quantized` has the operator that
 * each node of `net` became. The result is sorted, the noisiest first. `needs`, which is as in
 * tp_fitted_ranges, and `report` may be NULL. */
int tp_measure_layers(tp_arena *arena, const tp_net *net, const tp_samples *samples,
                      const tp_circle_operators *quantized, const tp_range *needs, tp_report *report,
                      const tp_context *context, tp_edge_layers *layers, tp_error *err);

/* Adds each changed constant to `result`, and to `report` unless that is NULL. */
int tp_measure_changes(tp_arena *arena, const tp_edit_changes *changes, tp_report *report,
                       const tp_context *context, tp_quantize_result *result, tp_error *err);

#endif
