/* Bringing the statistics of a batch normalization into the range of float16. */
#ifndef TP_QUANTIZE_ONNX_FP16_FOLD_H
#define TP_QUANTIZE_ONNX_FP16_FOLD_H

#include "format/onnx/dataflow.h"

/* If the node is a BatchNormalization whose variances are out of range, and only it reads a Conv or Gemm,
 * then each channel's weights, bias and statistics are scaled by a power of two, which changes no result. The
 * value between the two nodes gets a new name, and is `rescaled`; else that is NULL. */
int tp_fp16_fold_variances(tp_dataflow *flow, tp_onnx_node *node, const tp_onnx_value **rescaled,
                           tp_error *err);

#endif
