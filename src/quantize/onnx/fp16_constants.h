/* Constants on their way to float16. */
#ifndef TP_QUANTIZE_ONNX_FP16_CONSTANTS_H
#define TP_QUANTIZE_ONNX_FP16_CONSTANTS_H

#include "format/onnx/dataflow.h"
#include "quantize/onnx/weight_plan.h"

/* The values of `source` in F16, where none but zero becomes zero. One that is too large is an error, and
 * with a `weight_plan`, which measures them, so is NaN. */
int tp_fp16_tensor(tp_arena *arena, const tp_tensor *source, tp_weight_plan *weight_plan,
                   const tp_tensor **tensor, tp_error *err);

/* Gives a tensor to a Constant that has plain floats, and to a ConstantOfShape that leaves out its zero. */
int tp_fp16_spell_out(tp_arena *arena, tp_onnx_node *node, tp_error *err);

/* Whether a constant is a few numbers, none of which is out of the range of float16. */
int tp_fp16_is_setting(const tp_tensor *values, bool *is_setting, tp_error *err);

#endif
