/* Tries two quantized versions of a model on the samples, from input to output. */
#ifndef TP_QUANTIZE_TFLITE_OUTPUT_ERROR_H
#define TP_QUANTIZE_TFLITE_OUTPUT_ERROR_H

#include "run/interpreter/feed.h"

/* Whether the model is small enough to be tried on many samples in a moment. */
bool tp_output_error_is_cheap(const tp_net *net);

/* Sets `*wins` if the rival's outputs are closer to the float model's than the holder's, by more than chance
 * explains. Each list has the operator that each node of `net` became. */
int tp_output_error_compare(tp_arena *arena, const tp_net *net, const tp_samples *samples,
                            const tp_circle_operators *holder, const tp_circle_operators *rival,
                            const tp_context *context, bool *wins, tp_error *err);

#endif
