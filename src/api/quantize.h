#ifndef TP_API_QUANTIZE_H
#define TP_API_QUANTIZE_H

#include "api/edge.h"
#include "api/job.h"
#include "tensorpress/quantize.h"

typedef struct tp_quantize_call {
    tp_call call;
    const char *model, *out;
    tp_quantize_options options;
    tp_sample_settings samples;
    uint64_t max_buffer_size; /* for scripts that were written for llama-quantize: tiles need no such bound */

    tp_quantize_result *result;
} tp_quantize_call;

extern const tp_job tp_job_quantize;

/* Reads "T,T,..." into a tp_edge_types. */
int tp_parse_edge_types(tp_arena *arena, const char *text, void *types, tp_error *err);

/* Rows that other tables have too. FIELD(member) names a member of their tp_quantize_options. */
/* clang-format off */
#define TP_ONNX_OPTIONS(FIELD) \
    {"weights-only", TP_OPTION_FLAG, FIELD(weights_only), NULL, \
     "quantize the weights alone, and compute in floats", .targets = "onnx tflite", .is_common = true}, \
    {"block-size", TP_OPTION_INTEGER, FIELD(block_size), "N", \
     "values that share a scale: in int4, 16 to 256 (default: 32); in a SCHEME, 32, 64 or 128", \
     .alias = "group-size", .targets = "onnx serving", .least = 1, .most = UINT32_MAX}, \
    {"asymmetric", TP_OPTION_FLAG, FIELD(asymmetric), NULL, "int4: give each block a zero point", .targets = "onnx"}, \
    {"float-inputs", TP_OPTION_FLAG, FIELD(float_inputs), NULL, \
     "int4: do not round activations to 8 bits (slower, a little more exact)", .targets = "onnx"}, \
    {"include", TP_OPTION_LIST, FIELD(include), "REGEX", \
     "quantize only nodes whose name, or whose weight's, matches (repeatable)", .targets = "onnx"}, \
    {"exclude", TP_OPTION_LIST, FIELD(exclude), "REGEX", "keep the nodes or layers that match in float (repeatable)", \
     .targets = "onnx serving"}

#define TP_TFLITE_OPTIONS(FIELD, edge_type) \
    {"config", TP_OPTION_TEXT, FIELD(config), "FILE", \
     "JSON that gives some layers another type or granularity", .targets = "tflite"}, \
    {"input_type", TP_OPTION_TEXT, FIELD(input_types), "T,...", \
     "the type of the model's float inputs (default: " edge_type ")", .targets = "tflite", .parse = tp_parse_edge_types}, \
    {"output_type", TP_OPTION_TEXT, FIELD(output_types), "T,...", \
     "the same for its outputs", .targets = "tflite", .parse = tp_parse_edge_types}, \
    {"TF-style_maxpool", TP_OPTION_FLAG, FIELD(tf_style_maxpool), NULL, \
     "in ONE's types, a max pool's output takes its input's scale", .targets = "tflite"}, \
    {"save_min_max", TP_OPTION_FLAG, FIELD(save_min_max), NULL, \
     "keep the recorded ranges in the output", .targets = "tflite"}, \
    {"html", TP_OPTION_TEXT, FIELD(html), "FILE", "write a page that shows each tensor's error"}
/* clang-format on */

#endif
