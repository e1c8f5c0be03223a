/* Building a tp_quantize_result. It copies all that it is given, and so outlives the job. */
#ifndef TP_REPORT_RESULT_H
#define TP_REPORT_RESULT_H

#include "tensorpress/result.h"

int tp_quantize_result_new(tp_quantize_result **result, tp_error *err);

/* `model->tensor_count` is ignored: the tensors that are added next belong to this model. */
int tp_quantize_result_add_model(tp_quantize_result *result, const tp_quantized_model *model, tp_error *err);
int tp_quantize_result_add_tensor(tp_quantize_result *result, const tp_quantized_tensor *tensor,
                                  tp_error *err);

/* Ends a job: gives `made` to the caller through `result`, or frees it if that is NULL or `status` is a
 * failure. Returns `status`. */
int tp_quantize_result_hand_over(tp_quantize_result *made, int status, tp_quantize_result **result);

#endif
