#include "quantize/onnx/fp16_ranges.h"

#include <math.h>

#include "kernel/kernels.h"
#include "tensor/tiles.h"

#define SMALLEST_NORMAL 0x1p-14F
#define LARGEST_FINITE 65504.0F
#define SMALLEST_MASK 1e9F

enum {
    HOLDS_NONZERO = 1,
    HOLDS_NORMAL = 2, /* or anything larger */
    HOLDS_ABOVE_ONE = 4,
    HOLDS_LARGE = 8,
    HOLDS_MASK = 16, /* so large that it can stand for infinity, which loses nothing itself */
};

enum {
    MOST_FREQUENCIES = 4096 /* a product with a larger weight is a layer, and makes no angles */
};

#define SINES " Cos Sin Tan "

/* The size of their output does not follow that of their input. */
#define BOUNDED                                                                                         \
    SINES TP_FP16_TESTS                                                                                 \
        " Atan BatchNormalization Erf GroupNormalization HardSigmoid Hardmax InstanceNormalization "    \
        "LayerNormalization Log LpNormalization MeanVarianceNormalization RMSNormalization Reciprocal " \
        "Sigmoid Sign Softmax Softsign Tanh "

/* To these, 65504 is as good as infinity. */
#define DISCARD_MASKS                                                                           \
    TP_FP16_TESTS                                                                               \
    " Attention Clip Exp GlobalMaxPool Hardmax LogSoftmax Max MaxPool Min ReduceMax ReduceMin " \
    "Relu Shape Sigmoid Size Softmax Tanh TopK "

#define PASS_MASKS \
    TP_FP16_MOVES " Add Cast Concat Gather Mul Neg Pad ScatterND Slice Split Sub Tile Trilu Where "

typedef struct constant_scan {
    TP_VECTOR(const tp_tensor *) tensors;
    TP_VECTOR(tp_fp16_range *) ranges;
} constant_scan;

static unsigned classify(float magnitude)
{
    if (!isfinite(magnitude) || magnitude == 0)
        return 0;
    unsigned holds = HOLDS_NONZERO;
    if (magnitude >= SMALLEST_NORMAL)
        holds |= HOLDS_NORMAL;
    if (magnitude > 1)
        holds |= HOLDS_ABOVE_ONE;
    if (magnitude > LARGEST_FINITE)
        holds |= magnitude >= SMALLEST_MASK ? HOLDS_MASK : HOLDS_LARGE;
    return holds;
}

static int scan_tile(void *job, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const constant_scan *scan = job;
    const tp_tensor *tensor = scan->tensors.items[tile->item];
    const void *data;
    TP_TRY(
        tp_tensor_blame(tensor, tp_tensor_borrow(tensor, tile->first, tile->count, &data, worker, err), err));
    const float *values = data;
    float largest = tp_kernels_get()->max_magnitude(values, tile->count);
    unsigned holds = classify(largest);
    bool is_in_range = largest <= LARGEST_FINITE;
    for (size_t i = 0; !is_in_range && i < tile->count; i++)
        holds |= classify(fabsf(values[i]));
    scan->ranges.items[tile->item]->holds |= holds;
    return 0;
}

/* The values of a constant, or the one with which a ConstantOfShape fills its output. */
static const tp_tensor *constant_of(const tp_onnx_value *value)
{
    const tp_onnx_node *maker = value->producer;
    if (maker && tp_onnx_is(maker, " ConstantOfShape "))
        return tp_onnx_values(
            tp_message_child(tp_onnx_attribute(maker->proto, "value"), ONNX_ATTRIBUTE_TENSOR));
    return tp_onnx_values(value->tensor);
}

static int scan_constants(const tp_dataflow *flow, const tp_context *context, tp_fp16_range *ranges,
                          tp_error *err)
{
    constant_scan scan = {0};
    for (size_t i = 0; i < flow->values.count; i++) {
        const tp_tensor *values = constant_of(flow->values.items[i]);
        if (!values || values->type != TP_TYPE_F32 || !flow->values.items[i]->uses)
            continue;
        TP_TRY(TP_PUSH(flow->scratch, &scan.tensors, err, values));
        TP_TRY(TP_PUSH(flow->scratch, &scan.ranges, err, &ranges[i]));
    }
    return tp_tiles_run(context, "checking", scan.tensors.items, scan.tensors.count, scan_tile, &scan, err);
}

/* What a constant input holds; 0 for any other. */
static unsigned input_holds(const tp_fp16_range *ranges, const tp_onnx_node *node, size_t index)
{
    const tp_onnx_value *input = tp_onnx_input(node, index);
    return input ? ranges[input->weight ? input->weight->index : input->index].holds : 0;
}

static bool is_tiny(unsigned holds)
{
    return holds == HOLDS_NONZERO;
}

static bool is_huge(unsigned holds)
{
    return (holds & (HOLDS_LARGE | HOLDS_MASK)) != 0;
}

bool tp_fp16_fits(const tp_fp16_range *range)
{
    return !is_tiny(range->holds) && !is_huge(range->holds);
}

/* A node that scales its data far down expects it to be large. */
static bool shrinks(const tp_fp16_range *ranges, const tp_onnx_node *node)
{
    enum {
        MEAN = 3,
        VARIANCE = 4
    };
    if (tp_onnx_is(node, " BatchNormalization "))
        return is_huge(input_holds(ranges, node, MEAN) | input_holds(ranges, node, VARIANCE));
    if (tp_onnx_is(node, " Div "))
        return is_huge(input_holds(ranges, node, 1));
    return tp_onnx_is(node, TP_FP16_PRODUCTS " Mul ") &&
           (is_tiny(input_holds(ranges, node, 0)) || is_tiny(input_holds(ranges, node, 1)));
}

static bool is_bounded(const tp_onnx_node *node)
{
    if (tp_onnx_is(node, " Clip "))
        return (tp_onnx_input(node, 1) && tp_onnx_input(node, 2)) || tp_onnx_attribute(node->proto, "max");
    return tp_onnx_is(node, BOUNDED);
}

static bool is_layer(const tp_onnx_node *node)
{
    for (size_t i = 0; tp_onnx_is(node, TP_FP16_PRODUCTS) && i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (input && input->weight && tp_onnx_values(input->weight->tensor)->count > MOST_FREQUENCIES)
            return true;
    }
    return false;
}

/* What is true of any of the values. */
static tp_fp16_range any_of(const tp_fp16_range *ranges, const tp_onnx_value_list *values)
{
    tp_fp16_range any = {0};
    for (size_t i = 0; i < values->count; i++) {
        if (!values->items[i])
            continue;
        const tp_fp16_range *range = &ranges[values->items[i]->index];
        any.counts |= range->counts;
        any.is_large |= range->is_large;
        any.is_angle |= range->is_angle;
    }
    return any;
}

bool tp_fp16_handles_angles(const tp_fp16_range *ranges, const tp_onnx_node *node)
{
    return tp_onnx_is(node, SINES) ||
           (any_of(ranges, &node->outputs).is_angle && !is_bounded(node) && !is_layer(node));
}

static void trace_backward(tp_fp16_range *ranges, const tp_onnx_node *node)
{
    tp_fp16_range outputs = any_of(ranges, &node->outputs);
    bool counts = tp_onnx_is(node, PASS_MASKS) ? outputs.counts : !tp_onnx_is(node, DISCARD_MASKS);
    bool is_angle = tp_fp16_handles_angles(ranges, node);
    bool is_large = shrinks(ranges, node) ||
                    (outputs.is_large && !is_bounded(node) && !tp_onnx_is(node, TP_FP16_PRODUCTS));
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (!input || input->element != ONNX_ELEMENT_FLOAT)
            continue;
        tp_fp16_range *range = &ranges[input->index];
        range->counts |= counts;
        range->is_angle |= is_angle;
        range->is_large |= is_large && !input->weight;
    }
}

int tp_fp16_ranges_find(const tp_dataflow *flow, const tp_context *context, tp_fp16_range **result,
                        tp_error *err)
{
    tp_fp16_range *ranges = *result = TP_NEW_ARRAY(flow->scratch, tp_fp16_range, flow->values.count);
    TP_TRY(ranges ? scan_constants(flow, context, ranges, err) : tp_fail_memory(err));
    for (size_t i = 0; i < flow->values.count; i++)
        ranges[i].counts =
            flow->values.items[i]->is_output && flow->values.items[i]->element == ONNX_ELEMENT_FLOAT;
    for (size_t i = flow->nodes.count; i-- > 0;)
        trace_backward(ranges, flow->nodes.items[i]);
    for (tp_fp16_range *range = ranges; range < ranges + flow->values.count; range++)
        range->is_large |= (range->holds & HOLDS_LARGE) || ((range->holds & HOLDS_MASK) && range->counts);
    return 0;
}

/* A power of the data, or a quotient by next to nothing. */
static bool grows(const tp_fp16_range *ranges, const tp_onnx_node *node, tp_fp16_origin origin)
{
    unsigned second = input_holds(ranges, node, 1);
    if (tp_onnx_is(node, " Div "))
        return is_tiny(second);
    bool is_power = tp_onnx_is(node, " Pow ") && (second == 0 || (second & HOLDS_ABOVE_ONE));
    return origin == TP_FP16_STATISTIC && (is_power || tp_fp16_is_square(node));
}

static bool ends_large_values(const tp_fp16_range *ranges, const tp_onnx_node *node, tp_fp16_origin origin)
{
    const tp_onnx_value *divisor = tp_onnx_is(node, " Div ") ? tp_onnx_input(node, 1) : NULL;
    return is_bounded(node) || shrinks(ranges, node) || (divisor && ranges[divisor->index].is_large) ||
           (origin == TP_FP16_NORMALIZED && tp_onnx_is(node, " Div Mul "));
}

void tp_fp16_ranges_advance(tp_fp16_range *ranges, const tp_onnx_node *node, tp_fp16_origin origin)
{
    bool is_large = grows(ranges, node, origin) ||
                    (node->body && any_of(ranges, &node->body->outputs).is_large) ||
                    (any_of(ranges, &node->inputs).is_large && !ends_large_values(ranges, node, origin));
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i] && node->outputs.items[i]->element == ONNX_ELEMENT_FLOAT)
            ranges[node->outputs.items[i]->index].is_large |= is_large;
}

bool tp_fp16_is_out_of_range(const tp_fp16_range *ranges, const tp_onnx_node *node)
{
    bool moves_tiny_weight = node->outputs.count && node->outputs.items[0] &&
                             node->outputs.items[0]->weight && is_tiny(input_holds(ranges, node, 0));
    return any_of(ranges, &node->inputs).is_large || any_of(ranges, &node->outputs).is_large ||
           shrinks(ranges, node) || moves_tiny_weight;
}
