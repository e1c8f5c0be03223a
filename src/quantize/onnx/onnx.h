/* Quantizing an ONNX model for a job that writes it itself. */
#ifndef TP_QUANTIZE_ONNX_ONNX_H
#define TP_QUANTIZE_ONNX_ONNX_H

#include "tensor/model.h"
#include "tensorpress/quantize.h"

typedef struct tp_onnx_quantized {
    const char *label; /* "int8" */
    size_t weights;    /* that were changed */
    bool mixes_rows;   /* all rows of a batch are rounded with one scale */
} tp_onnx_quantized;

/* All that can be refused before a model is opened. */
int tp_onnx_check_options(tp_arena *arena, const tp_quantize_options *options, tp_error *err);

/* Edits the model's tree. The weights are encoded when that is written. */
int tp_onnx_quantize(tp_model *model, const tp_quantize_options *options, const tp_context *context,
                     tp_onnx_quantized *quantized, tp_error *err);

#endif
