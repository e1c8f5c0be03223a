/* Building a tp_quantize_result. It copies all that it is given, and so outlives the job. */
#ifndef TP_REPORT_RESULT_H
#define TP_REPORT_RESULT_H

#include "codec/json_writer.h"
#include "tensorpress/result.h"

int tp_quantize_result_new(tp_quantize_result **result, tp_error *err);

/* Its counts are ignored: the tensors and layers that are added next belong to this model. */
int tp_quantize_result_add_model(tp_quantize_result *result, const tp_quantized_model *model, tp_error *err);
int tp_quantize_result_add_tensor(tp_quantize_result *result, const tp_quantized_tensor *tensor,
                                  tp_error *err);
int tp_quantize_result_add_layer(tp_quantize_result *result, const tp_quantized_layer *layer, tp_error *err);
int tp_quantize_result_add_float_nodes(tp_quantize_result *result, const tp_names *nodes, tp_error *err);

/* These add their members to an object that is open. */
void tp_json_put_measured_outputs(tp_json_writer *json, const tp_measured_outputs *measured);
void tp_json_put_quantize_result(tp_json_writer *json, const tp_quantize_result *result);

#endif
