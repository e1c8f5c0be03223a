/* A constant becomes int8 for all its readers or for none, so that it is stored once. */
#include "quantize/tflite/hybrid.h"

#include "base/checked.h"
#include "quantize/tflite/weights.h"

enum {
    SMALL = 1024,
    PER_TENSOR = -1,
    NO_OPTION = 0,
};

typedef struct hybrid_kernel {
    int code;
    uint64_t weights; /* a bit for each input that holds some */
    int version, per_channel_version;
    unsigned options_type, slot; /* of the option that rounds the input asymmetrically */
} hybrid_kernel;

#define INPUT(index) (UINT64_C(1) << (index))
#define INPUTS(first, last) (INPUT((last) + 1) - INPUT(first))
#define LSTM_WEIGHTS (INPUTS(1, 11) | INPUT(16))

/* clang-format off */
static const hybrid_kernel kernels[] = {
    {TP_OP_CONV_2D, INPUT(1), 2, 5, NO_OPTION, 0},
    {TP_OP_DEPTHWISE_CONV_2D, INPUT(1), 4, 6, NO_OPTION, 0},
    {TP_OP_TRANSPOSE_CONV, INPUT(1), 2, 2, NO_OPTION, 0},
    {TP_OP_FULLY_CONNECTED, INPUT(1), 9, 12, 8, 3},
    {TP_OP_BATCH_MATMUL, INPUT(1), 4, 0, 101, 2},
    {TP_OP_GATHER, INPUT(0), 2, 0, NO_OPTION, 0}, /* gives int8, for a DEQUANTIZE */
    {TP_OP_EMBEDDING_LOOKUP, INPUT(1), 3, 0, NO_OPTION, 0},
    {TP_OP_LSTM, LSTM_WEIGHTS, 4, 0, 14, 4},
    {TP_OP_UNIDIRECTIONAL_SEQUENCE_LSTM, LSTM_WEIGHTS, 3, 0, 71, 4},
    {TP_OP_BIDIRECTIONAL_SEQUENCE_LSTM, LSTM_WEIGHTS | LSTM_WEIGHTS << 17 | INPUTS(40, 47), 3, 0, 69, 5},
    {TP_OP_RNN, INPUTS(1, 2), 3, 0, 7, 1},
    {TP_OP_UNIDIRECTIONAL_SEQUENCE_RNN, INPUTS(1, 2), 3, 0, 31, 2},
    {TP_OP_BIDIRECTIONAL_SEQUENCE_RNN, INPUTS(1, 2) | INPUTS(5, 6) | INPUTS(10, 11), 3, 0, 70, 3},
    {TP_OP_SVDF, INPUTS(1, 2), 4, 0, 6, 2},
};
/* clang-format on */

/* What the readers of a constant ask of it. */
typedef struct demand {
    bool is_weights;
    int axis;
    const char *refusal;
    tp_affine_grids grids;
} demand;

typedef struct converter {
    tp_edit *edit;
    demand *demands; /* by tensor index */
    tp_error *err;
} converter;

static const hybrid_kernel *find_kernel(const tp_circle_operator *op)
{
    enum {
        LSTM_IS_BASIC_SLOT = 3
    };
    if (!tp_circle_is_float(tp_circle_first_output(op)) ||
        (tp_circle_weighted_of(op) && tp_weights_problem(op)) ||
        (op->code == TP_OP_LSTM && tp_fb_signed(op->options, LSTM_IS_BASIC_SLOT, 0)))
        return NULL;
    for (size_t i = 0; i < TP_COUNT_OF(kernels); i++)
        if (kernels[i].code == op->code)
            return &kernels[i];
    return NULL;
}

/* NULL for an input that holds no weights. */
static tp_circle_tensor *weights_at(const tp_circle_operator *op, const hybrid_kernel *kernel, size_t index)
{
    return kernel && index < 64 && kernel->weights >> index & 1 ? op->inputs.items[index] : NULL;
}

/* 0 unless all are float constants. */
static uint64_t count_weights(const tp_circle_operator *op)
{
    const hybrid_kernel *kernel = find_kernel(op);
    uint64_t count = 0;
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *weights = weights_at(op, kernel, i);
        if (weights && !tp_circle_is_float_constant(weights))
            return 0;
        count += weights ? weights->data->count : 0;
    }
    return count;
}

uint64_t tp_hybrid_threshold(const tp_circle *circle)
{
    for (const tp_circle_graph *graph = circle->graphs; graph < circle->graphs + circle->graph_count; graph++)
        for (size_t i = 0; i < graph->operators.count; i++)
            if (count_weights(graph->operators.items[i]) >= SMALL)
                return SMALL;
    return 1;
}

static int refuse_for(const converter *c, const tp_circle_operator *op, demand *d)
{
    d->refusal = tp_arena_printf(c->edit->arena, "stays float32, as LiteRT's %s cannot take it as int8",
                                 tp_circle_operator_name(op).text);
    return d->refusal ? 0 : tp_fail_memory(c->err);
}

static int note_demands(const converter *c, const tp_circle_operator *op, const char *refusal)
{
    const hybrid_kernel *kernel = count_weights(op) ? find_kernel(op) : NULL;
    const tp_circle_weighted *weighted = tp_circle_weighted_of(op);
    int axis = weighted ? (int)weighted->axis : PER_TENSOR;
    for (size_t i = 0; i < op->inputs.count; i++) {
        if (!tp_circle_is_float_constant(op->inputs.items[i]))
            continue;
        demand *d = &c->demands[op->inputs.items[i]->index];
        if (weights_at(op, kernel, i))
            *d = (demand){true, d->is_weights && d->axis != axis ? PER_TENSOR : axis,
                          d->refusal ? d->refusal : refusal, .grids = {0}};
        else if (!d->refusal)
            TP_TRY(refuse_for(c, op, d));
    }
    return 0;
}

static int gather_demands(const converter *c, const tp_edge_config *config, uint64_t threshold)
{
    const tp_circle_graph *graph = c->edit->graph;
    for (size_t i = 0; i < graph->operators.count; i++) {
        const tp_circle_operator *op = graph->operators.items[i];
        const char *refusal = NULL;
        tp_type type = config ? config->layers[i].type : TP_TYPE_I8;
        if (type != TP_TYPE_I8 && type != TP_TYPE_F32)
            return tp_fail(c->err, TP_ERR_UNSUPPORTED,
                           "in a TFLite model weights alone must be int8, not %s; write a .circle file",
                           tp_circle_type_name(type));
        if (type == TP_TYPE_F32)
            refusal = TP_EDIT_LAYER_STAYS_FLOAT;
        else if (count_weights(op) < threshold && !(config && config->is_named[i]))
            refusal = "stays float32, as it has fewer than 1024 values";
        TP_TRY(note_demands(c, op, refusal));
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        c->demands[graph->outputs.items[i]->index].refusal = "stays float32, as it is an output";
    return 0;
}

/* A recurrent layer's weights have one type. Returns whether that keeps any more of them float. */
static bool spread_refusal(const converter *c, const tp_circle_operator *op)
{
    const hybrid_kernel *kernel = count_weights(op) ? find_kernel(op) : NULL;
    const char *refusal = NULL;
    bool has_spread = false;
    for (size_t i = 0; i < op->inputs.count && !refusal; i++)
        refusal = weights_at(op, kernel, i) ? c->demands[op->inputs.items[i]->index].refusal : NULL;
    for (size_t i = 0; i < op->inputs.count && refusal; i++)
        if (weights_at(op, kernel, i) && !c->demands[op->inputs.items[i]->index].refusal) {
            c->demands[op->inputs.items[i]->index].refusal = refusal;
            has_spread = true;
        }
    return has_spread;
}

static int plan_constant(const converter *c, const tp_circle_tensor *tensor)
{
    demand *d = &c->demands[tensor->index];
    if (!tp_circle_is_float_constant(tensor) || (!d->is_weights && tensor->data->count < SMALL))
        return 0;
    if (d->refusal || !d->is_weights)
        return tp_edit_list_once(c->edit, (tp_edit_change){tensor->data, tensor, d->refusal}, c->err);
    TP_TRY(tp_weights_check_fresh(tensor, c->err));
    d->grids.axis = d->axis == PER_TENSOR ? 0 : (unsigned)d->axis;
    d->grids.count = d->axis == PER_TENSOR ? 1 : tensor->shape.dims[d->axis];
    TP_TRY(tp_check_cancelled(c->edit->context, c->err));
    TP_TRY(tp_grids_fit(c->edit->arena, tensor->data, TP_TYPE_I8, TP_LITERT_SCALE_FLOOR, &d->grids, c->err));
    return tp_grids_refine(tensor->data, d->grids, c->err);
}

static int dequantize_rows(const converter *c, tp_circle_operator *gather)
{
    tp_circle_tensor *rows = gather->outputs.items[0], **codes = &gather->outputs.items[0];
    TP_TRY(tp_edit_copy(c->edit, rows, "_int8", codes, c->err));
    TP_TRY(tp_edit_set_grid(c->edit, *codes, TP_TYPE_I8, tp_edit_grid_of(gather->inputs.items[0]), c->err));
    return tp_edit_append_conversion(c->edit, *codes, rows, c->err);
}

static int convert_operator(const converter *c, tp_circle_operator *op)
{
    const hybrid_kernel *kernel = count_weights(op) ? find_kernel(op) : NULL;
    int version = 0;
    for (size_t i = 0; i < op->inputs.count; i++) {
        const demand *d = weights_at(op, kernel, i) ? &c->demands[op->inputs.items[i]->index] : NULL;
        if (!d || d->refusal)
            continue;
        version = d->axis == PER_TENSOR ? kernel->version : kernel->per_channel_version;
        TP_TRY(tp_edit_encode_input(c->edit, op, i, TP_TYPE_I8, d->grids, TP_ENCODE_OWN, c->err));
    }
    TP_TRY(TP_PUSH(c->edit->arena, &c->edit->graph->operators, c->err, op));
    if (!version)
        return 0;
    op->version = version > op->version ? version : op->version;
    if (kernel->options_type != NO_OPTION)
        return tp_edit_set_option(c->edit, op, kernel->options_type, kernel->slot, tp_fb_scalar(1, true),
                                  c->err);
    return op->code == TP_OP_GATHER ? dequantize_rows(c, op) : 0;
}

int tp_hybrid_quantize(tp_edit *edit, const tp_edge_config *config, uint64_t threshold, tp_error *err)
{
    tp_circle_graph *graph = edit->graph;
    tp_circle_operators layers = graph->operators;
    converter c = {edit, TP_NEW_ARRAY(edit->arena, demand, graph->tensors.count), err};
    TP_TRY(c.demands ? gather_demands(&c, config, threshold) : tp_fail_memory(err));
    for (bool has_spread = true; has_spread;) {
        has_spread = false;
        for (size_t i = 0; i < layers.count; i++)
            has_spread |= spread_refusal(&c, layers.items[i]);
    }
    for (size_t i = 0; i < graph->tensors.count; i++)
        TP_TRY(plan_constant(&c, graph->tensors.items[i]));
    graph->operators = (tp_circle_operators){0};
    for (size_t i = 0; i < layers.count; i++)
        TP_TRY(convert_operator(&c, layers.items[i]));
    return tp_edit_finish(edit, err);
}
