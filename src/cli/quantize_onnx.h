/* What `quantize` and `package --quantize` share. */
#ifndef TP_CLI_QUANTIZE_ONNX_H
#define TP_CLI_QUANTIZE_ONNX_H

#include "cli/command.h"
#include "tensorpress/quantize_onnx.h"

/* clang-format off */
#define CLI_ONNX_OPTIONS \
    {"weights-only", 0, NULL, "int8: compute in floats, and shrink convolutions too"}, \
    {"block-size", 0, "N", "int4: values that share a scale: 16, 32 (default), 64, 128 or 256"}, \
    {"asymmetric", 0, NULL, "int4: give each block a zero point"}, \
    {"float-inputs", 0, NULL, "int4: do not round activations to 8 bits (slower, a little more exact)"}, \
    {"include", 0, "REGEX", "quantize only nodes whose name, or whose weight's, matches (repeatable)"}, \
    {"exclude", 0, "REGEX", "do not quantize such nodes (repeatable)"}
/* clang-format on */

/* Fails if `type` is NULL and any of those options is given. */
int cli_read_onnx_options(const cli_call *call, const char *type, tp_quantize_onnx_options *options,
                          tp_error *err);

#endif
