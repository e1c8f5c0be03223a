/* What the conversion to float16 needs to know about operators. */
#ifndef TP_QUANTIZE_ONNX_FP16_RULES_H
#define TP_QUANTIZE_ONNX_FP16_RULES_H

#include "format/onnx/dataflow.h"

enum {
    ONNX_ELEMENT_FLOAT = 1,
    ONNX_ELEMENT_FLOAT16 = 10,
    ONNX_ELEMENT_OTHER = -1
};

#define TP_FP16_MOVES " Expand Flatten Identity Reshape Squeeze Transpose Unsqueeze "
#define TP_FP16_PRODUCTS " Conv ConvTranspose Einsum Gemm GRU LSTM MatMul RNN "
#define TP_FP16_TESTS " ArgMax ArgMin Equal Greater GreaterOrEqual IsNaN Less LessOrEqual "

/* Fills in `element` for the node's outputs, and for inputs that must have the type of another. */
void tp_fp16_infer_types(const tp_onnx_node *node);

/* Whether the operator is one that may compute in float16, and the types of its inputs are known. */
bool tp_fp16_is_allowed(const tp_onnx_node *node);

/* Whether a float input changes type along with the node. */
bool tp_fp16_takes(const tp_onnx_node *node, size_t input);

bool tp_fp16_is_square(const tp_onnx_node *node);

/* Where a value comes from, if that calls for float32. */
typedef enum tp_fp16_origin {
    TP_FP16_DATA,
    TP_FP16_SETTING,    /* a few constants, sizes or integers: float16 cannot count past 2048 */
    TP_FP16_STATISTIC,  /* a power, a sum, or what a normalization makes of one */
    TP_FP16_NORMALIZED, /* data scaled by a statistic: its gain and bias cost nothing to apply exactly */
} tp_fp16_origin;

/* The origin of a node's outputs, given that of every value. Sets `is_fragile` if it must stay float32. */
tp_fp16_origin tp_fp16_trace(const tp_onnx_node *node, const tp_fp16_origin *origins, bool *is_fragile);

#endif
