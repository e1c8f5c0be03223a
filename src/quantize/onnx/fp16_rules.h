/* What the conversion to float16 needs to know about operators. */
#ifndef TP_QUANTIZE_ONNX_FP16_RULES_H
#define TP_QUANTIZE_ONNX_FP16_RULES_H

#include "format/onnx/dataflow.h"

enum {
    ONNX_ELEMENT_FLOAT = 1,
    ONNX_ELEMENT_FLOAT16 = 10,
    ONNX_ELEMENT_OTHER = -1
};

/* Fills in `element` for the node's outputs, and for inputs that must have the type of another. */
void tp_half_infer_types(const tp_flow_step *step);

/* Whether the operator is one that may compute in float16, and the types of its inputs are known. */
bool tp_half_is_allowed(const tp_flow_step *step);

/* Whether a float input changes type along with the node. */
bool tp_half_takes(const tp_flow_step *step, size_t input);

/* Where a value comes from, if that calls for float32. */
typedef enum tp_half_origin {
    TP_HALF_DATA,
    TP_HALF_SETTING,    /* a few constants, or sizes: float16 cannot count past 2048 */
    TP_HALF_STATISTIC,  /* a power, a sum, or what a normalization makes of one */
    TP_HALF_NORMALIZED, /* data scaled by a statistic: its gain and bias cost nothing to apply exactly */
} tp_half_origin;

/* The origin of a node's outputs, given that of every value. Sets `is_fragile` if it must stay float32. */
tp_half_origin tp_half_trace(const tp_flow_step *step, const tp_half_origin *origins, bool *is_fragile);

#endif
