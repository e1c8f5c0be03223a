/* Quantizing an ONNX model. */
#ifndef TENSORPRESS_QUANTIZE_ONNX_H
#define TENSORPRESS_QUANTIZE_ONNX_H

#include "tensorpress/result.h"

typedef struct tp_quantize_onnx_options {
    const char *type;    /* "int8", "int4" or "fp16" */
    bool weights_only;   /* int8: compute in floats, and shrink convolutions too */
    unsigned block_size; /* int4: values that share a scale; 0 means 32 */
    bool asymmetric;     /* int4: give each block a zero point */
    bool float_inputs;   /* int4: do not round activations to 8 bits, which is slower and more exact */

    /* Regular expressions for the names of nodes and weights. Each list ends with NULL, and may be NULL. */
    const char *const *include;
    const char *const *exclude;

    const char *html; /* the path of a page that shows each tensor's error */
} tp_quantize_onnx_options;

/* `model` is named as for tp_model_open(). `out` is a file, or a folder that gets NAME-TYPE.onnx; NULL means
 * that name beside the model. External data goes to the output's name with ".data" added. `result` may be
 * NULL. */
int tp_quantize_onnx(const char *model, const char *out, const tp_quantize_onnx_options *options,
                     const tp_context *context, tp_quantize_result **result, tp_error *err);

#endif
