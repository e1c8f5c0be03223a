/* Making ONNX Runtime's CPU provider round as a GPU does.
 *
 * It has few float16 kernels. It runs the other nodes in float32, and drops the casts between any two of
 * them, so that a value which would overflow or lose its digits never does. */
#ifndef TP_RUN_ONNX_HALVES_H
#define TP_RUN_ONNX_HALVES_H

#include "format/onnx/dataflow.h"

/* Whether any value is float16. */
bool tp_onnx_has_halves(const tp_dataflow *flow);

/* Edits the model so that every node's results are stored in their own type, if it is run literally. */
int tp_onnx_pin_halves(tp_onnx *onnx, tp_error *err);

#endif
