#include "quantize/onnx/fp16_rules.h"

/* All inputs have one type. */
#define UNIFORM \
    " Add Concat Conv ConvTranspose Div Einsum Gemm LayerNormalization MatMul Mul PRelu Sub Sum Mean "

#define MOVES " Expand Flatten Identity Reshape Squeeze Transpose Unsqueeze "
#define PRODUCTS " Conv ConvTranspose Einsum Gemm GRU LSTM MatMul RNN "
#define STATISTICS " Pow ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare "

/* These work in float16 and give the type of their first input. */
#define PLAIN                                                                                       \
    UNIFORM MOVES PRODUCTS                                                                          \
        " Abs Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Clip " \
        "Compress Cos Cosh DepthToSpace Dropout Elu Erf Floor Gather GatherElements GatherND Gelu " \
        "GlobalAveragePool GlobalMaxPool GroupNormalization HardSigmoid HardSwish Hardmax "         \
        "InstanceNormalization LRN LeakyRelu LogSoftmax LpNormalization MaxPool Mish Neg Pad "      \
        "RMSNormalization ReduceMax ReduceMin Relu Resize RotaryEmbedding Round ScatterElements "   \
        "ScatterND Selu Sigmoid Sign Sin Sinh Slice Softmax Softplus Softsign SpaceToDepth Split "  \
        "Swish Tan Tanh ThresholdedRelu Tile Trilu "

/* These give that type too, but lose too much in float16, or runtimes lack them for it. */
#define FRAGILE                                                                                    \
    STATISTICS                                                                                     \
    " Celu CumSum DFT Exp GridSample LayerNormalization Log LpPool Max MeanVarianceNormalization " \
    "Min Mod Range Reciprocal ReduceLogSum ReduceLogSumExp ReverseSequence RoiAlign STFT Scatter " \
    "Sqrt TopK Unique Upsample "

#define TESTS " ArgMax ArgMin Equal Greater GreaterOrEqual IsNaN Less LessOrEqual "
#define MEASURES " Shape Size "
#define NEVER_FLOAT TESTS MEASURES " And IsInf NonMaxSuppression NonZero Not Or Xor "

static int64_t element_of(const tp_flow_value *value)
{
    return value ? value->element : 0;
}

static int64_t element_of_attribute(const tp_flow_step *step)
{
    const tp_message *tensor =
        tp_message_child(tp_onnx_attribute(step->node, "value"), ONNX_ATTRIBUTE_TENSOR);
    if (tensor)
        return tp_message_int(tensor, ONNX_TENSOR_TYPE);
    if (tp_flow_is(step, " ConstantOfShape "))
        return ONNX_ELEMENT_FLOAT;
    return tp_onnx_attribute(step->node, "sparse_value") ? 0 : ONNX_ELEMENT_OTHER;
}

static int64_t infer_output(const tp_flow_step *step, size_t index)
{
    const tp_message *node = step->node;
    if (tp_flow_is(step, NEVER_FLOAT) || (index > 0 && tp_flow_is(step, " MaxPool TopK Unique ")))
        return ONNX_ELEMENT_OTHER;
    if (index > 0 && tp_flow_is(step, " Dropout LayerNormalization "))
        return 0;
    if (tp_flow_is(step, PLAIN FRAGILE))
        return element_of(tp_flow_input(step, 0));
    if (tp_flow_is(step, " CastLike Where "))
        return element_of(tp_flow_input(step, 1));
    if (tp_flow_is(step, " OneHot "))
        return element_of(tp_flow_input(step, 2));
    if (tp_flow_is(step, " Cast "))
        return tp_onnx_attribute_int(node, "to", 0);
    if (tp_flow_is(step, " Constant ConstantOfShape "))
        return element_of_attribute(step);
    if (tp_flow_is(step, " RandomNormal RandomUniform "))
        return tp_onnx_attribute_int(node, "dtype", ONNX_ELEMENT_FLOAT);
    if (tp_flow_is(step, " Bernoulli EyeLike RandomNormalLike RandomUniformLike "))
        return tp_onnx_attribute_int(node, "dtype", element_of(tp_flow_input(step, 0)));
    size_t at = index + tp_flow_is(step, " Loop "); /* the body's first output is the condition */
    if (step->body && at < step->body->outputs.count && tp_flow_is(step, " If Loop Scan "))
        return step->body->outputs.items[at]->element;
    return 0;
}

void tp_half_infer_types(const tp_flow_step *step)
{
    int64_t shared = 0;
    for (size_t i = 0; !shared && i < step->inputs.count; i++)
        shared = element_of(step->inputs.items[i]);
    for (size_t i = 0; i < step->inputs.count; i++)
        if (step->inputs.items[i] && !step->inputs.items[i]->element && tp_flow_is(step, UNIFORM))
            step->inputs.items[i]->element = shared;
    for (size_t i = 0; i < step->outputs.count; i++)
        if (step->outputs.items[i] && !step->outputs.items[i]->element)
            step->outputs.items[i]->element = infer_output(step, i);
}

bool tp_half_takes(const tp_flow_step *step, size_t input)
{
    return element_of(step->inputs.items[input]) == ONNX_ELEMENT_FLOAT &&
           (input == 0 || !tp_flow_is(step, " Dropout Resize "));
}

bool tp_half_is_allowed(const tp_flow_step *step)
{
    /* The other inputs of these are indices and the like, so their types need not be known. */
    bool first_decides = tp_flow_is(step, MOVES " Gather GatherElements GatherND Resize Slice Split Tile ");
    bool is_choice = tp_flow_is(step, " Where ");
    if (!is_choice && !tp_flow_is(step, PLAIN TESTS))
        return false;
    for (size_t i = is_choice; !first_decides && i < step->inputs.count; i++)
        if (step->inputs.items[i] && !step->inputs.items[i]->element)
            return false;
    return element_of(tp_flow_input(step, is_choice)) == ONNX_ELEMENT_FLOAT;
}

static bool is_square(const tp_flow_step *step)
{
    return tp_flow_is(step, " Mul ") && tp_flow_input(step, 0) == tp_flow_input(step, 1);
}

static bool is_gain_or_bias(const tp_flow_step *step, const tp_half_origin *origins)
{
    const tp_flow_value *a = tp_flow_input(step, 0), *b = tp_flow_input(step, 1);
    return tp_flow_is(step, " Add Mul ") && a && b &&
           ((origins[a->index] == TP_HALF_NORMALIZED && b->weight) ||
            (origins[b->index] == TP_HALF_NORMALIZED && a->weight));
}

tp_half_origin tp_half_trace(const tp_flow_step *step, const tp_half_origin *origins, bool *is_fragile)
{
    bool has_data = false, has_statistic = false;
    for (size_t i = 0; i < step->inputs.count; i++) {
        const tp_flow_value *input = step->inputs.items[i];
        has_data |=
            input && (origins[input->index] == TP_HALF_DATA || origins[input->index] == TP_HALF_NORMALIZED);
        has_statistic |= input && origins[input->index] == TP_HALF_STATISTIC;
    }
    *is_fragile = is_gain_or_bias(step, origins);
    if (*is_fragile)
        return tp_flow_is(step, " Mul ") ? TP_HALF_NORMALIZED : TP_HALF_DATA;
    if (tp_flow_is(step, MEASURES))
        return TP_HALF_SETTING;
    if (step->body || tp_flow_is(step, PRODUCTS " ConstantOfShape "))
        return TP_HALF_DATA;
    *is_fragile = has_statistic || !has_data || is_square(step) || tp_flow_is(step, FRAGILE);
    if (!has_data && !has_statistic)
        return TP_HALF_SETTING;
    if (is_square(step) || tp_flow_is(step, STATISTICS " Exp "))
        return TP_HALF_STATISTIC;
    /* Scaling the data by a statistic ends a normalization. */
    bool goes_on =
        tp_flow_is(step, MOVES " Add Cast Clip Max Reciprocal Sqrt Sub ") ||
        (!has_data && tp_flow_is(step, " Mul ")) ||
        (!has_data && tp_flow_is(step, " Div ") && tp_flow_input(step, 0) && tp_flow_input(step, 1) &&
         origins[step->inputs.items[0]->index] != origins[step->inputs.items[1]->index]);
    return !has_statistic ? TP_HALF_DATA : goes_on ? TP_HALF_STATISTIC : TP_HALF_NORMALIZED;
}
