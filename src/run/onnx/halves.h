/* Making ONNX Runtime's CPU provider round as a GPU does.
 *
 * It has few float16 kernels. It runs the other nodes in float32, and drops the casts between any two of
 * them, so that a value which would overflow or lose its digits never does. */
#ifndef TP_RUN_ONNX_HALVES_H
#define TP_RUN_ONNX_HALVES_H

#include "format/onnx/dataflow.h"

/* Whether any value is float16. */
bool tp_onnx_has_halves(const tp_dataflow *flow);

/* Edits the model so that every float16 result is stored as such, in a session that keeps identities. The
 * float32 nodes are still optimized as the original's are, and so add no error of their own. */
int tp_onnx_pin_halves(tp_onnx *onnx, tp_error *err);

#endif
