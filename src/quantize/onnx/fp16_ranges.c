#include "quantize/onnx/fp16_ranges.h"

#include <math.h>

#include "kernel/kernels.h"
#include "tensor/tiles.h"

#define SMALLEST_MASK 1e9F
#define SMALLEST_UNIT 4096.0F     /* a factor that makes 16 overflow */
#define SMALLEST_EPSILON 0x1p-17F /* beside which no variance needs digits that float16 lacks */

/* Other inputs may give larger or smaller values than the samples did. */
#define LARGEST_PEAK (TP_FP16_LARGEST / 8)
#define SMALLEST_PEAK (TP_FP16_SMALLEST_NORMAL * 16)

enum {
    HOLDS_SUBNORMAL = 1, /* or anything smaller but zero */
    HOLDS_NORMAL = 2,    /* or anything larger */
    HOLDS_ABOVE_ONE = 4,
    HOLDS_LARGE = 8,
    HOLDS_MASK = 16, /* so large that it may stand for infinity */
    HOLDS_UNIT = 32, /* it fits, but its products may not */
};

#define DISCARD_MASKS                                                                                        \
    TP_FP16_TESTS                                                                                            \
    " Attention Exp GlobalMaxPool Hardmax MaxPool ReduceMax ReduceMin Relu Shape Sigmoid Size Softmax Tanh " \
    "TopK "

/* The mask goes on if it is in their data, and not if it is their bound. */
#define LIMITS " Clip Max Min "

#define PASS_MASKS \
    TP_FP16_MOVES TP_FP16_PICKS " Add Cast Concat LogSoftmax Mul Neg Pad ScatterND Sub Trilu Where "

typedef struct constant_scan {
    TP_VECTOR(const tp_tensor *) tensors;
    TP_VECTOR(tp_fp16_range *) ranges;
} constant_scan;

static unsigned classify(float magnitude)
{
    if (!isfinite(magnitude) || magnitude == 0)
        return 0;
    unsigned holds = magnitude < TP_FP16_SMALLEST_NORMAL ? HOLDS_SUBNORMAL : HOLDS_NORMAL;
    if (magnitude > 1)
        holds |= HOLDS_ABOVE_ONE;
    if (magnitude > TP_FP16_LARGEST)
        holds |= magnitude >= SMALLEST_MASK ? HOLDS_MASK : HOLDS_LARGE;
    else if (magnitude >= SMALLEST_UNIT)
        holds |= HOLDS_UNIT;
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
    bool tells_enough = largest <= TP_FP16_LARGEST && scan->ranges.items[tile->item]->is_matrix;
    for (size_t i = 0; !tells_enough && i < tile->count; i++)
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
    for (size_t i = 0; i < flow->nodes.count; i++) {
        const tp_onnx_node *node = flow->nodes.items[i];
        for (size_t k = 0; k < 2 && tp_onnx_is(node, TP_FP16_PRODUCTS " Gather "); k++)
            if (tp_onnx_input(node, k) && node->inputs.items[k]->weight)
                ranges[node->inputs.items[k]->weight->index].is_matrix = true;
    }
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
    return input ? ranges[input->index].holds : 0;
}

static bool is_tiny(unsigned holds)
{
    return holds == HOLDS_SUBNORMAL;
}

static bool is_huge(unsigned holds)
{
    return (holds & (HOLDS_LARGE | HOLDS_MASK)) != 0;
}

bool tp_fp16_fits(const tp_fp16_range *range)
{
    return !is_tiny(range->holds) && !is_huge(range->holds) &&
           !(range->is_delicate && (range->holds & HOLDS_SUBNORMAL));
}

/* What is true of any of the values. */
static tp_fp16_range any_of(const tp_fp16_range *ranges, const tp_onnx_value_list *values)
{
    tp_fp16_range any = {0};
    for (size_t i = 0; i < values->count; i++) {
        if (!values->items[i])
            continue;
        const tp_fp16_range *range = &ranges[values->items[i]->index];
        any.is_large |= range->is_large;
        any.holds_mask |= range->holds_mask;
        any.is_delicate |= range->is_delicate;
        any.is_summed |= range->is_summed;
        any.stays_wide |= range->stays_wide;
    }
    return any;
}

/* A node that scales its data far down expects it to be large. */
static bool shrinks(const tp_fp16_range *ranges, const tp_onnx_node *node)
{
    if (tp_onnx_is(node, " BatchNormalization "))
        return is_huge(input_holds(ranges, node, TP_FP16_MEAN) | input_holds(ranges, node, TP_FP16_VARIANCE));
    if (tp_onnx_is(node, " Div "))
        return is_huge(input_holds(ranges, node, 1));
    return tp_onnx_is(node, TP_FP16_PRODUCTS " Mul ") &&
           (is_tiny(input_holds(ranges, node, 0)) || is_tiny(input_holds(ranges, node, 1)));
}

/* It divides by a constant that holds next to nothing. */
static bool magnifies(const tp_fp16_range *ranges, const tp_onnx_node *node)
{
    if (tp_onnx_is(node, " BatchNormalization "))
        return (input_holds(ranges, node, TP_FP16_VARIANCE) & HOLDS_SUBNORMAL) &&
               tp_fp16_epsilon(node) < SMALLEST_EPSILON;
    return tp_onnx_is(node, " Div ") && (input_holds(ranges, node, 1) & HOLDS_SUBNORMAL);
}

/* Unlike a norm, data comes as near to zero as it likes. */
static bool divides_by_data(const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    const tp_onnx_value *divisor = tp_onnx_is(node, " Div ")          ? tp_onnx_input(node, 1)
                                   : tp_onnx_is(node, " Reciprocal ") ? tp_onnx_input(node, 0)
                                                                      : NULL;
    return divisor && tp_fp16_is_data(lineages, divisor);
}

/* Whether a small output means a small input. */
static bool keeps_smallness(const tp_onnx_node *node)
{
    return tp_onnx_is(node, " Atan Clip Tanh ") ||
           !(tp_fp16_is_bounded(node) || tp_fp16_is_layer(node) || tp_fp16_is_square(node) ||
             tp_onnx_is(node, TP_FP16_STATISTICS " Exp Softplus "));
}

/* As the 2 a.b in |a|^2 - 2 a.b + |b|^2, which is as large as the squares. */
static bool joins_squares(const tp_onnx_node *node, size_t input)
{
    return input < 2 && tp_onnx_is(node, " Add Sub ") &&
           !tp_fp16_is_sum_of_squares(node->inputs.items[input]) &&
           tp_fp16_is_sum_of_squares(tp_onnx_input(node, 1 - input));
}

static void trace_backward(tp_fp16_range *ranges, const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    tp_fp16_range outputs = any_of(ranges, &node->outputs);
    bool is_product = tp_onnx_is(node, TP_FP16_PRODUCTS);
    bool is_large = shrinks(ranges, node) || (outputs.is_large && !tp_fp16_is_bounded(node) && !is_product);
    bool is_delicate = tp_onnx_is(node, " Log Reciprocal Sqrt ") || magnifies(ranges, node) ||
                       divides_by_data(lineages, node) || (outputs.is_delicate && keeps_smallness(node));
    for (size_t i = 0; i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (!input || input->element != ONNX_ELEMENT_FLOAT)
            continue;
        bool is_divisor = i == 1 && !input->weight && tp_onnx_is(node, " Div ");
        ranges[input->index].is_large |= (is_large || joins_squares(node, i)) && !input->weight;
        ranges[input->index].is_summed |= tp_onnx_is(node, " ReduceMean ReduceSum ");
        ranges[input->index].is_delicate |= is_divisor || (is_delicate && !(is_product && input->weight));
    }
}

static bool is_data_times_unit(const tp_fp16_range *ranges, const tp_fp16_lineage *lineages,
                               const tp_onnx_node *node)
{
    for (size_t i = 0; i < 2 && tp_onnx_is(node, " Mul "); i++) {
        const tp_onnx_value *other = tp_onnx_input(node, 1 - i);
        if ((input_holds(ranges, node, i) & HOLDS_UNIT) && other && tp_fp16_is_data(lineages, other))
            return true;
    }
    return false;
}

/* A power of the data, the terms of its dot product, its product with thousands, or a quotient by next to
 * nothing. */
static bool grows(const tp_fp16_range *ranges, const tp_fp16_lineage *lineages, const tp_onnx_node *node,
                  tp_fp16_origin origin)
{
    unsigned second = input_holds(ranges, node, 1);
    if (tp_onnx_is(node, " Div Reciprocal "))
        return magnifies(ranges, node) || divides_by_data(lineages, node);
    bool is_power = tp_onnx_is(node, " Pow ") && (second == 0 || (second & HOLDS_ABOVE_ONE));
    bool is_dot_term = any_of(ranges, &node->outputs).is_summed && tp_fp16_multiplies_data(lineages, node);
    return is_dot_term || is_data_times_unit(ranges, lineages, node) ||
           (origin != TP_FP16_SETTING && (is_power || tp_fp16_is_square(node)));
}

static bool ends_large_values(const tp_fp16_range *ranges, const tp_onnx_node *node, tp_fp16_origin origin)
{
    const tp_onnx_value *first = tp_onnx_input(node, 0);
    const tp_onnx_value *divisor = tp_onnx_is(node, " Div ") ? tp_onnx_input(node, 1) : NULL;
    return tp_fp16_is_bounded(node) || shrinks(ranges, node) ||
           (divisor && ranges[divisor->index].is_large) ||
           (origin == TP_FP16_NORMALIZED && tp_onnx_is(node, " Div Mul ")) ||
           (first && !ranges[first->index].is_large && tp_onnx_is(node, " GridSample RoiAlign "));
}

static bool passes_mask(const tp_fp16_range *ranges, const tp_onnx_node *node)
{
    const tp_onnx_value *first = tp_onnx_input(node, 0);
    if (tp_onnx_is(node, LIMITS))
        return first && ranges[first->index].holds_mask;
    return (node->body && any_of(ranges, &node->body->outputs).holds_mask) ||
           (tp_onnx_is(node, PASS_MASKS) && any_of(ranges, &node->inputs).holds_mask);
}

static void trace_forward(tp_fp16_range *ranges, const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    tp_fp16_range inputs = any_of(ranges, &node->inputs);
    bool computes_with_mask = inputs.holds_mask && !tp_onnx_is(node, DISCARD_MASKS LIMITS PASS_MASKS);
    for (size_t i = 0; i < node->outputs.count; i++) {
        const tp_onnx_value *output = node->outputs.items[i];
        if (!output || output->element != ONNX_ELEMENT_FLOAT)
            continue;
        const tp_fp16_lineage *lineage = &lineages[output->index];
        ranges[output->index].holds_mask |= passes_mask(ranges, node);
        ranges[output->index].is_large |=
            lineage->is_offset || grows(ranges, lineages, node, lineage->origin) ||
            (node->body && any_of(ranges, &node->body->outputs).is_large) ||
            ((inputs.is_large || computes_with_mask) && !ends_large_values(ranges, node, lineage->origin));
    }
}

/* Of a node that reads only constants. Some exporters spell out gain / sqrt(variance + epsilon). */
static unsigned computed_holds(const tp_fp16_range *ranges, const tp_onnx_node *node)
{
    unsigned first = input_holds(ranges, node, 0), second = input_holds(ranges, node, 1);
    if (tp_onnx_is(node, " Add "))
        return (first | second) & (HOLDS_LARGE | HOLDS_MASK);
    if (tp_onnx_is(node, " Sqrt "))
        return is_huge(first) ? HOLDS_LARGE : 0;
    bool is_small = (tp_onnx_is(node, " Reciprocal ") && is_huge(first)) ||
                    (tp_onnx_is(node, " Div ") && is_huge(second)) ||
                    (tp_onnx_is(node, " Mul ") && (is_tiny(first) || is_tiny(second)));
    return is_small ? HOLDS_SUBNORMAL : 0;
}

static void follow_constant(tp_fp16_range *ranges, const tp_fp16_lineage *lineages, const tp_onnx_node *node)
{
    const tp_onnx_value *output = node->outputs.count ? node->outputs.items[0] : NULL;
    if (output && tp_onnx_is(node, TP_FP16_MOVES " Cast "))
        ranges[output->index].holds = input_holds(ranges, node, 0);
    else if (output && !lineages[output->index].varies)
        ranges[output->index].holds |= computed_holds(ranges, node);
}

int tp_fp16_ranges_find(const tp_dataflow *flow, const tp_fp16_lineage *lineages, const float *peaks,
                        const tp_context *context, tp_fp16_range **result, tp_error *err)
{
    tp_fp16_range *ranges = *result = TP_NEW_ARRAY(flow->scratch, tp_fp16_range, flow->values.count);
    TP_TRY(ranges ? scan_constants(flow, context, ranges, err) : tp_fail_memory(err));
    for (size_t i = 0; i < flow->nodes.count; i++)
        follow_constant(ranges, lineages, flow->nodes.items[i]);
    for (size_t i = flow->nodes.count; i-- > 0;)
        trace_backward(ranges, lineages, flow->nodes.items[i]);
    for (size_t i = 0; i < flow->values.count; i++) {
        ranges[i].is_large |= (ranges[i].holds & HOLDS_LARGE) != 0;
        ranges[i].holds_mask = (ranges[i].holds & HOLDS_MASK) != 0;
        ranges[i].stays_wide = peaks && peaks[i] > 0 && (peaks[i] > LARGEST_PEAK || peaks[i] < SMALLEST_PEAK);
    }
    for (size_t i = 0; i < flow->nodes.count; i++)
        trace_forward(ranges, lineages, flow->nodes.items[i]);
    return 0;
}

/* A layer's tiny bias is lost beside its products in any case. */
static bool reads_misfit(const tp_fp16_range *ranges, const tp_onnx_node *node)
{
    size_t count = tp_onnx_is(node, TP_FP16_PRODUCTS) ? 2 : node->inputs.count;
    for (size_t i = 0; i < count; i++)
        if (tp_onnx_input(node, i) && !tp_fp16_fits(&ranges[node->inputs.items[i]->index]))
            return true;
    return false;
}

bool tp_fp16_is_out_of_range(const tp_fp16_range *ranges, const tp_onnx_node *node)
{
    tp_fp16_range in = any_of(ranges, &node->inputs), out = any_of(ranges, &node->outputs);
    return in.is_large || in.holds_mask || in.stays_wide || out.is_large || out.stays_wide ||
           out.is_delicate || (in.is_delicate && tp_onnx_is(node, TP_FP16_TESTS " Sign ")) ||
           reads_misfit(ranges, node);
}
