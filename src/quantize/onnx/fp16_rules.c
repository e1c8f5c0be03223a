#include "quantize/onnx/fp16_rules.h"

enum {
    MOST_FREQUENCIES = 4096
};

/* All inputs have one type. */
#define UNIFORM \
    " Add Concat Conv ConvTranspose Div Einsum Gemm LayerNormalization MatMul Mul PRelu Sub Sum Mean "

/* Each sums squares inside, which not every runtime does in float32. */
#define NORMALIZATIONS                                                              \
    " GroupNormalization InstanceNormalization LayerNormalization LpNormalization " \
    "MeanVarianceNormalization "                                                    \
    "RMSNormalization "

/* These work in float16 and give the type of their first input. */
#define PLAIN                                                                                             \
    UNIFORM TP_FP16_MOVES TP_FP16_PICKS TP_FP16_PRODUCTS                                                  \
        " Abs Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Clip "       \
        "Compress Cos Cosh DepthToSpace Dropout Elu Erf Floor Gelu GlobalAveragePool GlobalMaxPool "      \
        "HardSigmoid HardSwish Hardmax LeakyRelu LogSoftmax MaxPool Mish Neg Pad ReduceMax ReduceMin "    \
        "Relu Resize RotaryEmbedding Round ScatterElements ScatterND Selu Sigmoid Sign Sin Sinh Softmax " \
        "Softplus Softsign SpaceToDepth Swish Tan Tanh ThresholdedRelu Trilu "

/* These give that type too, but lose too much in float16, or runtimes lack them for it. */
#define FRAGILE                                                                                   \
    TP_FP16_STATISTICS NORMALIZATIONS                                                             \
        " AffineGrid Celu CumSum DFT Exp GridSample Log LpPool LRN Max Min Mod Range Reciprocal " \
        "ReduceLogSum ReduceLogSumExp ReverseSequence RoiAlign STFT Scatter Sqrt TopK Unique Upsample "

#define BOUNDED                                                                                        \
    TP_FP16_SINES TP_FP16_TESTS NORMALIZATIONS " Atan BatchNormalization Erf HardSigmoid Hardmax Log " \
                                               "Reciprocal Sigmoid Sign Softmax Softsign Tanh "

#define MEASURES " Shape Size "
#define NEVER_FLOAT TP_FP16_TESTS MEASURES " And IsInf NonMaxSuppression NonZero Not Or Xor "

static int64_t element_of(const tp_onnx_value *value)
{
    return value ? value->element : 0;
}

static int64_t element_of_attribute(const tp_onnx_node *node)
{
    const tp_message *tensor =
        tp_message_child(tp_onnx_attribute(node->proto, "value"), ONNX_ATTRIBUTE_TENSOR);
    if (tensor)
        return tp_message_int(tensor, ONNX_TENSOR_TYPE);
    if (tp_onnx_is(node, " ConstantOfShape "))
        return ONNX_ELEMENT_FLOAT;
    return tp_onnx_attribute(node->proto, "sparse_value") ? 0 : ONNX_ELEMENT_OTHER;
}

static int64_t infer_output(const tp_onnx_node *node, size_t index)
{
    if (tp_onnx_is(node, NEVER_FLOAT) || (index > 0 && tp_onnx_is(node, " MaxPool TopK Unique ")))
        return ONNX_ELEMENT_OTHER;
    if (index > 0 && tp_onnx_is(node, " Dropout LayerNormalization "))
        return 0;
    if (tp_onnx_is(node, PLAIN FRAGILE))
        return element_of(tp_onnx_input(node, 0));
    if (tp_onnx_is(node, " CastLike Where "))
        return element_of(tp_onnx_input(node, 1));
    if (tp_onnx_is(node, " OneHot "))
        return element_of(tp_onnx_input(node, 2));
    if (tp_onnx_is(node, " Cast "))
        return tp_onnx_attribute_int(node->proto, "to", 0);
    if (tp_onnx_is(node, " Constant ConstantOfShape "))
        return element_of_attribute(node);
    if (tp_onnx_is(node, " RandomNormal RandomUniform "))
        return tp_onnx_attribute_int(node->proto, "dtype", ONNX_ELEMENT_FLOAT);
    if (tp_onnx_is(node, " Bernoulli EyeLike RandomNormalLike RandomUniformLike "))
        return tp_onnx_attribute_int(node->proto, "dtype", element_of(tp_onnx_input(node, 0)));
    size_t at = index + tp_onnx_is(node, " Loop "); /* the body's first output is the condition */
    if (node->body && at < node->body->outputs.count && tp_onnx_is(node, " If Loop Scan "))
        return node->body->outputs.items[at]->element;
    return 0;
}

void tp_fp16_infer_types(const tp_onnx_node *node)
{
    int64_t shared = 0;
    for (size_t i = 0; !shared && i < node->inputs.count; i++)
        shared = element_of(node->inputs.items[i]);
    for (size_t i = 0; i < node->inputs.count; i++)
        if (node->inputs.items[i] && !node->inputs.items[i]->element && tp_onnx_is(node, UNIFORM))
            node->inputs.items[i]->element = shared;
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i] && !node->outputs.items[i]->element)
            node->outputs.items[i]->element = infer_output(node, i);
}

bool tp_fp16_takes(const tp_onnx_node *node, size_t input)
{
    return element_of(node->inputs.items[input]) == ONNX_ELEMENT_FLOAT &&
           (input == 0 || !tp_onnx_is(node, " Dropout Resize "));
}

bool tp_fp16_is_allowed(const tp_onnx_node *node)
{
    /* The other inputs of these are indices and the like, so their types need not be known. */
    bool first_decides = tp_onnx_is(node, TP_FP16_MOVES TP_FP16_PICKS " Resize ");
    bool is_choice = tp_onnx_is(node, " Where ");
    if (!is_choice && !tp_onnx_is(node, PLAIN TP_FP16_TESTS))
        return false;
    for (size_t i = is_choice; !first_decides && i < node->inputs.count; i++)
        if (node->inputs.items[i] && !node->inputs.items[i]->element)
            return false;
    return element_of(tp_onnx_input(node, is_choice)) == ONNX_ELEMENT_FLOAT;
}

/* Looks back through the nodes that only move values. */
static const tp_onnx_value *unmoved(const tp_onnx_value *value)
{
    return tp_onnx_look_back(value, TP_FP16_MOVES " Cast ");
}

bool tp_fp16_is_square(const tp_onnx_node *node)
{
    if (tp_onnx_is(node, " ReduceSumSquare "))
        return true;
    const tp_onnx_value *a =
        tp_onnx_is(node, " Einsum Gemm MatMul Mul ") ? unmoved(tp_onnx_input(node, 0)) : NULL;
    return a && a == unmoved(tp_onnx_input(node, 1));
}

static const tp_onnx_node *maker_of(const tp_onnx_value *value)
{
    value = unmoved(value);
    return value ? value->producer : NULL;
}

static bool sums_squares(const tp_onnx_node *node)
{
    const tp_onnx_node *term =
        node && tp_onnx_is(node, " ReduceSum ") ? maker_of(tp_onnx_input(node, 0)) : NULL;
    return term ? tp_fp16_is_square(term) || tp_onnx_is(term, " Pow ")
                : node && tp_onnx_is(node, " ReduceSumSquare ");
}

bool tp_fp16_is_sum_of_squares(const tp_onnx_value *value)
{
    const tp_onnx_node *maker = maker_of(value);
    if (!maker || !tp_onnx_is(maker, " Add "))
        return sums_squares(maker);
    return sums_squares(maker_of(tp_onnx_input(maker, 0))) || sums_squares(maker_of(tp_onnx_input(maker, 1)));
}

bool tp_fp16_multiplies_data(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    for (size_t i = 0; i < 2; i++) {
        const tp_onnx_value *factor = tp_onnx_input(node, i);
        if (!factor || !tp_fp16_is_data(lineages, factor) ||
            (maker_of(factor) && tp_fp16_is_bounded(maker_of(factor))))
            return false;
    }
    return tp_onnx_is(node, " Mul ");
}

bool tp_fp16_is_bounded(const tp_onnx_node *node)
{
    if (tp_onnx_is(node, " Clip "))
        return (tp_onnx_input(node, 1) && tp_onnx_input(node, 2)) || tp_onnx_attribute(node->proto, "max");
    return tp_onnx_is(node, BOUNDED);
}

bool tp_fp16_has_many_weights(const tp_onnx_node *node)
{
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (input && input->weight && tp_onnx_values(input->weight->tensor)->count > MOST_FREQUENCIES)
            return true;
    }
    return false;
}

bool tp_fp16_is_layer(const tp_onnx_node *node)
{
    return tp_onnx_is(node, TP_FP16_PRODUCTS) && tp_fp16_has_many_weights(node);
}

float tp_fp16_epsilon(const tp_onnx_node *node)
{
    return tp_onnx_attribute_float(node->proto, "epsilon", 1e-5F);
}

static bool is_gain_or_bias(const tp_onnx_node *node, const tp_fp16_lineage *lineages)
{
    const tp_onnx_value *a = tp_onnx_input(node, 0), *b = tp_onnx_input(node, 1);
    return tp_onnx_is(node, " Add Mul ") && a && b &&
           ((lineages[a->index].origin == TP_FP16_NORMALIZED && b->weight) ||
            (lineages[b->index].origin == TP_FP16_NORMALIZED && a->weight));
}

static bool casts_integers(const tp_onnx_node *node)
{
    int64_t element = element_of(tp_onnx_input(node, 0));
    return tp_onnx_is(node, " Cast ") &&
           (element == ONNX_ELEMENT_OTHER || tp_type_is_integer(tp_onnx_element_of(element)->type));
}

static tp_fp16_origin find_origin(const tp_onnx_node *node, const tp_fp16_lineage *lineages, bool *is_fragile)
{
    bool has_data = false, has_statistic = false;
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        has_data |= input && (lineages[input->index].origin == TP_FP16_DATA ||
                              lineages[input->index].origin == TP_FP16_NORMALIZED);
        has_statistic |= input && lineages[input->index].origin == TP_FP16_STATISTIC;
    }
    *is_fragile = is_gain_or_bias(node, lineages);
    if (*is_fragile)
        return tp_onnx_is(node, " Mul ") ? TP_FP16_NORMALIZED : TP_FP16_DATA;
    if (tp_onnx_is(node, MEASURES) || casts_integers(node))
        return TP_FP16_SETTING;
    if (node->body || tp_onnx_is(node, TP_FP16_PRODUCTS " ConstantOfShape "))
        return TP_FP16_DATA;
    *is_fragile = has_statistic || !has_data || tp_fp16_is_square(node) || tp_onnx_is(node, FRAGILE);
    if (!has_data && !has_statistic)
        return TP_FP16_SETTING;
    if (tp_fp16_is_square(node) || tp_onnx_is(node, TP_FP16_STATISTICS " Exp "))
        return TP_FP16_STATISTIC;
    /* Scaling the data by a statistic ends a normalization. */
    bool goes_on =
        tp_onnx_is(node, TP_FP16_MOVES " Add Cast Clip Max Reciprocal Sqrt Sub ") ||
        (!has_data && tp_onnx_is(node, " Mul ")) ||
        (!has_data && tp_onnx_is(node, " Div ") && tp_onnx_input(node, 0) && tp_onnx_input(node, 1) &&
         lineages[node->inputs.items[0]->index].origin != lineages[node->inputs.items[1]->index].origin);
    return !has_statistic ? TP_FP16_DATA : goes_on ? TP_FP16_STATISTIC : TP_FP16_NORMALIZED;
}

bool tp_fp16_trace(const tp_onnx_node *node, tp_fp16_lineage *lineages)
{
    bool is_fragile, varies = node->body != NULL;
    tp_fp16_origin origin = find_origin(node, lineages, &is_fragile);
    for (size_t i = 0; i < node->inputs.count && !tp_onnx_is(node, MEASURES); i++)
        varies |= node->inputs.items[i] && lineages[node->inputs.items[i]->index].varies;
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i])
            lineages[node->outputs.items[i]->index] = (tp_fp16_lineage){.origin = origin, .varies = varies};
    return is_fragile;
}

bool tp_fp16_is_data(const tp_fp16_lineage *lineages, const tp_onnx_value *value)
{
    const tp_fp16_lineage *lineage = &lineages[value->index];
    return value->element == ONNX_ELEMENT_FLOAT && lineage->varies &&
           (lineage->origin == TP_FP16_DATA || lineage->origin == TP_FP16_NORMALIZED);
}
