/* Finding the layers, and folding into each the normalization, scaling and shifting that follows it. */
#include "quantize/onnx/layers.h"

#include <float.h>
#include <math.h>

#include "base/checked.h"

#define SMALLEST_MASK 1e4F /* a shift this large hides a channel, and would take up the whole grid */
#define LARGEST_BIAS 1e20F
#define DEFAULT_EPSILON 1e-5F

typedef struct finder {
    tp_onnx_job *job;
    tp_onnx_layers *layers;
    bool *is_table; /* for each value */
    tp_worker *worker;
    tp_error *err;
} finder;

/* x * gains + shifts for each output channel of a layer, which has `rank` axes and `trailing` after those. */
typedef struct affine {
    size_t count;
    unsigned rank, trailing;
    float *gains, *shifts, *spare[2];
} affine;

static const tp_tensor *float_constant(const tp_onnx_value *value)
{
    const tp_tensor *tensor = value && value->weight ? tp_onnx_values(value->weight->tensor) : NULL;
    return tensor && tensor->type == TP_TYPE_F32 && tensor->count ? tensor : NULL;
}

static bool has_one_output(const tp_onnx_node *node)
{
    return node->outputs.count == 1 && node->outputs.items[0];
}

/* The node that may be folded into the maker of a value, since nothing else reads that; or NULL. */
static const tp_onnx_node *sole_reader(const finder *f, const tp_onnx_value *value)
{
    if (value->uses != 1 || value->is_output)
        return NULL;
    const tp_onnx_node *reader = f->job->flow.nodes.items[f->layers->readers[value->index]];
    bool is_free = !reader->scope->parent && !tp_onnx_patterns_refuse(f->job, reader);
    return is_free && has_one_output(reader) ? reader : NULL;
}

static bool is_vector(const tp_onnx_value *value, size_t count)
{
    const tp_tensor *tensor = float_constant(value);
    return tensor && tensor->shape.rank == 1 && tensor->count == count;
}

/* Whether broadcasting gives the constant one value for each channel, and the output no more axes. */
static bool goes_by_channel(const tp_onnx_value *value, const affine *a)
{
    const tp_tensor *tensor = float_constant(value);
    if (!tensor || value->is_transposed || tensor->shape.rank > a->rank)
        return false;
    return tensor->count == 1 || (tensor->count == a->count && tensor->shape.rank > a->trailing &&
                                  tensor->shape.dims[tensor->shape.rank - 1 - a->trailing] == a->count);
}

static void fill(float *values, size_t count, float value)
{
    for (size_t i = 0; i < count; i++)
        values[i] = value;
}

static int read_channels(const finder *f, const tp_onnx_value *value, size_t count, float *dst)
{
    const tp_tensor *tensor = float_constant(value);
    TP_TRY(tp_tensor_read_floats(tensor, 0, tensor->count, dst, f->worker, f->err));
    fill(dst + tensor->count, count - tensor->count, dst[0]);
    return 0;
}

static bool is_inference_norm(const tp_onnx_node *node, const affine *a)
{
    bool fits = tp_onnx_is(node, " BatchNormalization ") && a->rank == a->trailing + 2 &&
                !tp_onnx_attribute_int(node->proto, "training_mode", 0);
    for (size_t slot = 1; slot <= 4; slot++)
        fits = fits && is_vector(tp_onnx_input(node, slot), a->count);
    return fits;
}

static int read_norm(const finder *f, const tp_onnx_node *node, const affine *a)
{
    float *parts[] = {a->gains, a->shifts, a->spare[0], a->spare[1]}, *mean = parts[2], *variance = parts[3];
    float epsilon = tp_onnx_attribute_float(node->proto, "epsilon", DEFAULT_EPSILON);
    for (size_t i = 0; i < TP_COUNT_OF(parts); i++)
        TP_TRY(read_channels(f, node->inputs.items[i + 1], a->count, parts[i]));
    for (size_t c = 0; c < a->count; c++) {
        a->gains[c] /= sqrtf(variance[c] + epsilon);
        a->shifts[c] -= mean[c] * a->gains[c];
    }
    return 0;
}

static int read_arithmetic(const finder *f, const tp_onnx_node *node, const tp_onnx_value *constant,
                           const affine *a)
{
    bool divides = tp_onnx_is(node, " Div "), subtracts = tp_onnx_is(node, " Sub ");
    fill(a->gains, a->count, 1);
    fill(a->shifts, a->count, 0);
    TP_TRY(read_channels(f, constant, a->count, tp_onnx_is(node, " Mul Div ") ? a->gains : a->shifts));
    for (size_t c = 0; c < a->count; c++) {
        a->gains[c] = divides ? 1 / a->gains[c] : a->gains[c];
        a->shifts[c] = subtracts ? -a->shifts[c] : a->shifts[c];
    }
    return 0;
}

/* What a node does to `x`. `constant` gets the one that names its shifts, or NULL if it is no affine map. */
static int read_affine(const finder *f, const tp_onnx_node *node, const tp_onnx_value *x, const affine *a,
                       const tp_onnx_value **constant)
{
    bool comes_first = tp_onnx_input(node, 0) == x;
    *constant = tp_onnx_input(node, comes_first);
    if (comes_first && is_inference_norm(node, a)) {
        *constant = node->inputs.items[2];
        return read_norm(f, node, a);
    }
    if (tp_onnx_is(node, comes_first ? " Add Sub Mul Div " : " Add Mul ") && goes_by_channel(*constant, a))
        return read_arithmetic(f, node, *constant, a);
    *constant = NULL;
    return 0;
}

static bool are_all(const float *values, size_t count, float value)
{
    tp_range range = tp_range_of(values, count);
    return range.min == value && range.max == value;
}

static bool are_below(const float *values, size_t count, float limit)
{
    return tp_kernels_get()->max_magnitude(values, count) < limit;
}

static int fold(const finder *f, tp_onnx_step *step, const affine *a)
{
    tp_onnx_layer *layer = step->layer;
    const tp_onnx_value *x = f->job->flow.values.items[step->output], *constant;
    for (const tp_onnx_node *node; (node = sole_reader(f, x)); x = node->outputs.items[0]) {
        TP_TRY(read_affine(f, node, x, a, &constant));
        if (!constant || !are_below(a->gains, a->count, SMALLEST_MASK) ||
            !are_below(a->shifts, a->count, SMALLEST_MASK) || layer->outputs != layer->channels)
            break;
        for (size_t c = 0; c < a->count; c++) {
            layer->gains[c] *= a->gains[c];
            layer->bias[c] = layer->bias[c] * a->gains[c] + a->shifts[c];
        }
        if (!layer->bias_name && !are_all(a->shifts, a->count, 0))
            layer->bias_name = constant->weight->name;
    }
    step->output = x->index;
    return 0;
}

/* A grid that starts at zero, and ends within the values that it was measured on, clamps as these do. */
static int find_clamp(const finder *f, tp_onnx_step *step)
{
    const tp_onnx_value *x = f->job->flow.values.items[step->output];
    const tp_onnx_node *node = sole_reader(f, x);
    step->clamped = step->output;
    if (!node || !tp_onnx_is(node, " Relu Clip ") || tp_onnx_input(node, 0) != x)
        return 0;
    const tp_onnx_value *low = tp_onnx_input(node, 1), *high = tp_onnx_input(node, 2);
    float least = tp_onnx_is(node, " Relu ") ? 0 : tp_onnx_attribute_float(node->proto, "min", -FLT_MAX);
    if (float_constant(low))
        TP_TRY(tp_tensor_read_floats(float_constant(low), 0, 1, &least, f->worker, f->err));
    if (least == 0 && (!high || float_constant(high)))
        step->clamped = node->outputs.items[0]->index;
    return 0;
}

/* Leaves `channels` at 0 if the weights do not fit the operator. */
static tp_onnx_layer describe_layer(const tp_onnx_node *node, const tp_shape *stored, affine *output)
{
    const tp_onnx_value *weight = node->inputs.items[1];
    uint64_t rows = stored->dims[weight->is_transposed], columns = stored->dims[!weight->is_transposed];
    uint64_t groups = (uint64_t)tp_onnx_attribute_int(node->proto, "group", 1);
    if (tp_onnx_is(node, " MatMul Gemm ")) {
        bool reads_rows = tp_onnx_attribute_int(node->proto, "transB", 0) != 0;
        size_t channels = stored->rank != 2 ? 0 : reads_rows ? rows : columns;
        *output = (affine){channels, .rank = tp_onnx_is(node, " Gemm ") ? 2 : 1};
        return (tp_onnx_layer){reads_rows, channels, channels, .inputs = reads_rows ? columns : rows};
    }
    if (stored->rank < 3 || groups == 0 || rows % groups)
        return (tp_onnx_layer){0};
    tp_onnx_layer layer = tp_onnx_is(node, " Conv ")
                              ? (tp_onnx_layer){true, rows, rows, .inputs = columns * groups}
                              : (tp_onnx_layer){false, columns, .outputs = columns * groups};
    *output = (affine){layer.outputs, stored->rank, .trailing = stored->rank - 2};
    return layer;
}

static const char *refuse_layer(const finder *f, const tp_onnx_node *node, const tp_onnx_layer *layer,
                                const affine *output)
{
    const tp_onnx_value *weight = node->inputs.items[1], *bias = tp_onnx_input(node, 2);
    if (float_constant(weight)->count / layer->channels > TP_PACK_LONGEST_CHANNEL)
        return "stays float: a channel has more than 262144 values";
    if (bias &&
        !(tp_onnx_is(node, " Gemm ") ? goes_by_channel(bias, output) : is_vector(bias, layer->outputs)))
        return "stays float: its bias is not one constant for each channel";
    return tp_onnx_patterns_refuse(f->job, node);
}

static int read_own_terms(const finder *f, const tp_onnx_node *node, tp_onnx_layer *layer)
{
    const tp_onnx_value *bias = tp_onnx_input(node, 2);
    float beta = tp_onnx_attribute_float(node->proto, "beta", 1);
    layer->gains = TP_NEW_ARRAY(f->job->arena, float, layer->channels);
    layer->bias = TP_NEW_ARRAY(f->job->arena, float, layer->outputs);
    if (!layer->gains || !layer->bias)
        return tp_fail_memory(f->err);
    fill(layer->gains, layer->channels, tp_onnx_attribute_float(node->proto, "alpha", 1));
    if (!bias)
        return 0;
    layer->bias_name = bias->weight->name;
    TP_TRY(read_channels(f, bias, layer->outputs, layer->bias));
    for (size_t c = 0; c < layer->outputs; c++)
        layer->bias[c] *= beta;
    return 0;
}

static int add_layer(const finder *f, const tp_onnx_node *node, tp_onnx_step *step)
{
    affine a;
    tp_onnx_layer layer = describe_layer(node, &float_constant(node->inputs.items[1])->shape, &a);
    if (layer.channels == 0)
        return 0;
    const char *reason = refuse_layer(f, node, &layer, &a);
    if (!reason)
        TP_TRY(read_own_terms(f, node, &layer));
    if (!reason && !are_below(layer.bias, layer.outputs, LARGEST_BIAS))
        reason = "stays float: its bias is too large for an integer";
    tp_onnx_blame_node(f->job, node, reason);
    if (reason)
        return 0;
    a.gains = tp_worker_scratch(f->worker, 4 * a.count * sizeof(float));
    step->layer = tp_arena_copy(f->job->arena, &layer, sizeof layer);
    if (!a.gains || !step->layer)
        return tp_fail_memory(f->err);
    a.shifts = a.gains + a.count;
    a.spare[0] = a.shifts + a.count;
    a.spare[1] = a.spare[0] + a.count;
    step->role = TP_STEP_LAYER;
    TP_TRY(fold(f, step, &a));
    if (are_all(layer.gains, layer.channels, 1))
        step->layer->gains = NULL;
    return 0;
}

/* A product that is tied to a table is none: as a dynamic one it shares the table's codes. */
static bool has_weights(const finder *f, const tp_onnx_node *node)
{
    const tp_onnx_value *x = tp_onnx_input(node, 0), *weight = tp_onnx_input(node, 1);
    return tp_onnx_is(node, " Conv ConvTranspose MatMul Gemm ") && x && !x->weight &&
           float_constant(weight) && float_constant(weight)->shape.rank >= 2 &&
           !f->is_table[weight->weight->index] && !tp_onnx_attribute_int(node->proto, "transA", 0);
}

static bool only_moves(const tp_onnx_node *node)
{
    tp_string mode = tp_message_string(tp_onnx_attribute(node->proto, "mode"), ONNX_ATTRIBUTE_STRING);
    for (size_t i = 0; i < node->outputs.count; i++)
        if (!node->outputs.items[i])
            return false;
    if (tp_onnx_is(node, " Resize "))
        return (mode.size == 0 || tp_string_is(mode, "nearest")) &&
               tp_onnx_attribute_float(node->proto, "extrapolation_value", 0) == 0;
    return tp_onnx_is(node, has_one_output(node) ? ONNX_MOVERS : " Split ");
}

/* ONNX Runtime's integer AveragePool refuses dilations, and counts what a window overhangs as padding. */
static bool has_kernel(const tp_onnx_node *node)
{
    if (!tp_onnx_is(node, " AveragePool "))
        return tp_onnx_is(node, " Add Mul Concat GlobalAveragePool LeakyRelu Sigmoid ");
    return !tp_onnx_attribute(node->proto, "dilations") &&
           !(tp_onnx_attribute_int(node->proto, "ceil_mode", 0) &&
             tp_onnx_attribute_int(node->proto, "count_include_pad", 0));
}

static int describe_step(const finder *f, const tp_onnx_node *node, tp_onnx_step *step)
{
    if (node->scope->parent || !tp_onnx_input(node, 0) || node->outputs.count == 0 || !node->outputs.items[0])
        return 0;
    step->output = step->clamped = node->outputs.items[0]->index;
    if (only_moves(node))
        step->role = TP_STEP_MOVER;
    if (step->role == TP_STEP_MOVER || !has_one_output(node))
        return 0;
    if (has_weights(f, node))
        TP_TRY(add_layer(f, node, step));
    else if (has_kernel(node))
        step->role = TP_STEP_KERNEL;
    return step->role == TP_STEP_FLOAT ? 0 : find_clamp(f, step);
}

static void index_readers(const finder *f, const tp_onnx_node *node)
{
    for (size_t i = 0; i < node->inputs.count; i++)
        if (node->inputs.items[i])
            f->layers->readers[node->inputs.items[i]->index] = node->index;
    if (tp_onnx_is(node, " Gather ") && float_constant(tp_onnx_input(node, 0)))
        f->is_table[node->inputs.items[0]->weight->index] = true;
}

int tp_onnx_find_layers(tp_onnx_job *job, tp_error *err)
{
    const tp_dataflow *flow = &job->flow;
    tp_onnx_layers layers = {TP_NEW_ARRAY(job->arena, tp_onnx_step, flow->nodes.count),
                             .readers = TP_NEW_ARRAY(job->arena, size_t, flow->values.count)};
    tp_worker worker = {0};
    finder f = {job, &layers, TP_NEW_ARRAY(flow->scratch, bool, flow->values.count), &worker, err};
    job->layers = tp_arena_copy(job->arena, &layers, sizeof layers);
    if (!layers.steps || !layers.readers || !f.is_table || !job->layers)
        return tp_fail_memory(err);
    for (size_t i = 0; i < flow->nodes.count; i++)
        index_readers(&f, flow->nodes.items[i]);
    int status = 0;
    for (size_t i = 0; i < flow->nodes.count && status == 0; i++, worker.depth = 0)
        status = describe_step(&f, flow->nodes.items[i], &layers.steps[i]);
    tp_worker_free(&worker);
    return status;
}
