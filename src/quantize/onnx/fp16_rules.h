/* What the conversion to float16 needs to know about operators. */
#ifndef TP_QUANTIZE_ONNX_FP16_RULES_H
#define TP_QUANTIZE_ONNX_FP16_RULES_H

#include "format/onnx/dataflow.h"

enum {
    ONNX_ELEMENT_FLOAT = 1,
    ONNX_ELEMENT_FLOAT16 = 10,
    ONNX_ELEMENT_OTHER = -1
};

/* Inputs of a BatchNormalization. */
enum {
    TP_FP16_MEAN = 3,
    TP_FP16_VARIANCE = 4
};

#define TP_FP16_SMALLEST_NORMAL 0x1p-14F
#define TP_FP16_LARGEST 65504.0F

#define TP_FP16_MOVES " Expand Flatten Identity Reshape Squeeze Transpose Unsqueeze "
#define TP_FP16_PICKS " Gather GatherElements GatherND Slice Split Tile "
#define TP_FP16_SINES " Cos Sin Tan "
#define TP_FP16_PRODUCTS " Conv ConvTranspose Einsum Gemm GRU LSTM MatMul RNN "
#define TP_FP16_STATISTICS " Pow ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare "
#define TP_FP16_TESTS " ArgMax ArgMin Equal Greater GreaterOrEqual IsNaN Less LessOrEqual "

/* Fills in `element` for the node's outputs, and for inputs that must have the type of another. */
void tp_fp16_infer_types(const tp_onnx_node *node);

/* Whether the operator is one that may compute in float16, and the types of its inputs are known. */
bool tp_fp16_is_allowed(const tp_onnx_node *node);

/* Whether a float input changes type along with the node. */
bool tp_fp16_takes(const tp_onnx_node *node, size_t input);

/* Whether it multiplies a value by itself, with or without a sum. */
bool tp_fp16_is_square(const tp_onnx_node *node);

/* Also with another term added to it. */
bool tp_fp16_is_sum_of_squares(const tp_onnx_value *value);

/* Whether the size of its output does not follow that of its input. */
bool tp_fp16_is_bounded(const tp_onnx_node *node);

/* Whether it reads more weights than a list of frequencies or of means has. */
bool tp_fp16_has_many_weights(const tp_onnx_node *node);

/* Whether it is a product that does. */
bool tp_fp16_is_layer(const tp_onnx_node *node);

/* Of a BatchNormalization. */
float tp_fp16_epsilon(const tp_onnx_node *node);

/* Where a value comes from, if that calls for float32. */
typedef enum tp_fp16_origin {
    TP_FP16_DATA,
    TP_FP16_SETTING,    /* a few constants, sizes or integers: float16 cannot count past 2048 */
    TP_FP16_STATISTIC,  /* a power, a sum, or what a normalization makes of one */
    TP_FP16_NORMALIZED, /* data scaled by a statistic: its gain and bias cost nothing to apply exactly */
} tp_fp16_origin;

typedef struct tp_fp16_lineage {
    tp_fp16_origin origin;
    bool varies;       /* the values of an input go into it */
    bool is_angle;     /* it goes into a sine, or says where to sample: each needs all its digits */
    bool feeds_phase;  /* it goes into a running sum that is an angle */
    bool is_position;  /* a count of tokens or pixels, or a multiple of one */
    bool is_offset;    /* data with a position added to it */
    bool is_raw;       /* an input, or one that was only moved, scaled or shifted */
    bool feeds_layer;  /* it goes into a product */
    bool needs_digits; /* it becomes an integer, or is raw and gets scaled or shifted */
} tp_fp16_lineage;

/* Gives a node's outputs their `origin` and `varies`. Returns whether that keeps the node in float32. */
bool tp_fp16_trace(const tp_onnx_node *node, tp_fp16_lineage *lineages);

/* Whether it is a float that varies with the inputs, and no setting or statistic. */
bool tp_fp16_is_data(const tp_fp16_lineage *lineages, const tp_onnx_value *value);

/* Whether it is a Mul of two such values, neither of them a gate or a probability. */
bool tp_fp16_multiplies_data(const tp_fp16_lineage *lineages, const tp_onnx_node *node);

#endif
