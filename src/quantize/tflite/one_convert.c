/* Where ONE puts QUANTIZE and DEQUANTIZE operators, and which it takes out again. */
#include "quantize/tflite/one.h"

#include <math.h>

tp_one_kind tp_one_kind_of(const tp_circle_operator *op)
{
    switch (tp_circle_fused_activation(op) == TP_FUSED_TANH ? TP_OP_TANH : op->code) {
    case TP_OP_LOGISTIC:
        return TP_ONE_LOGISTIC;
    case TP_OP_TANH:
        return TP_ONE_TANH;
    case TP_OP_SOFTMAX:
        return TP_ONE_SOFTMAX;
    case TP_OP_FLOOR:
    case TP_OP_CEIL:
    case TP_OP_FLOOR_DIV:
    case TP_OP_FLOOR_MOD:
        return TP_ONE_INTEGRAL;
    default:
        return TP_ONE_RECORDED;
    }
}

tp_affine_grid tp_one_fixed_grid(tp_one_kind kind, tp_type type, tp_affine_grid recorded)
{
    bool is_wide = type == TP_TYPE_I16;
    switch (kind) {
    case TP_ONE_LOGISTIC:
        return (tp_affine_grid){.scale = is_wide ? 1.0F / 32768 : 1.0F / 256};
    case TP_ONE_TANH:
        return (tp_affine_grid){.scale = is_wide ? 1.0F / 32768 : 1.0F / 128, .zero = is_wide ? 0 : 128};
    case TP_ONE_SOFTMAX:
        return (tp_affine_grid){.scale = is_wide ? 1.0F / 32767 : 1.0F / 255};
    case TP_ONE_INTEGRAL:
        return (tp_affine_grid){.scale = fmaxf(roundf(recorded.scale), 1), .zero = recorded.zero};
    default:
        return recorded;
    }
}

const tp_circle_tensor *tp_one_forwarded_input(const tp_circle_operator *op)
{
    switch (op->code) {
    case TP_OP_SPLIT:
        return tp_circle_input(op, 1);
    case TP_OP_RESHAPE:
    case TP_OP_TRANSPOSE:
    case TP_OP_STRIDED_SLICE:
    case TP_OP_GATHER:
    case TP_OP_SPLIT_V:
    case TP_OP_UNPACK:
        return tp_circle_input(op, 0);
    default:
        return NULL;
    }
}

int tp_one_trace_kinds(tp_edit *edit, const tp_one_kind **result, tp_error *err)
{
    tp_one_kind *kinds = TP_NEW_ARRAY(edit->arena, tp_one_kind, edit->graph->tensors.count);
    if (!kinds)
        return tp_fail_memory(err);
    for (size_t i = 0; i < edit->graph->operators.count; i++) {
        const tp_circle_operator *op = edit->graph->operators.items[i];
        const tp_circle_tensor *from =
            op->code == TP_OP_QUANTIZE ? tp_circle_input(op, 0) : tp_one_forwarded_input(op);
        for (size_t k = 0; k < op->outputs.count; k++)
            if (op->outputs.items[k])
                kinds[op->outputs.items[k]->index] = from ? kinds[from->index] : tp_one_kind_of(op);
    }
    *result = kinds;
    return 0;
}

/* Of a tensor that has a range. */
static tp_affine_grid recorded_grid(const tp_circle_tensor *tensor, tp_type type)
{
    const tp_circle_quantization *q = &tensor->quantization;
    if (q->min.count && q->max.count)
        return tp_grid_of_one((tp_range){q->min.items[0], q->max.items[0]}, type);
    tp_affine_grid own = tp_edit_grid_of(tensor); /* it comes from a constant, which has no recorded range */
    float low = tensor->type == TP_TYPE_U8 ? 0 : -INT16_MAX,
          high = tensor->type == TP_TYPE_U8 ? UINT8_MAX : INT16_MAX;
    return tp_grid_of_one(
        (tp_range){(low - (float)own.zero) * own.scale, (high - (float)own.zero) * own.scale}, type);
}

static bool is_activation(const tp_circle_tensor *tensor)
{
    return tp_circle_has_grid(tensor) && !tensor->data;
}

/* Appends the operator that makes a tensor of `type` of `*tensor`, which then points to that one. */
static int convert(tp_edit *edit, tp_circle_tensor **tensor, tp_type type, tp_one_kind kind, tp_error *err)
{
    tp_circle_tensor *from = *tensor;
    TP_TRY(tp_edit_copy(edit, from, type == TP_TYPE_F32 ? "_Dequantize" : "_Quantize", tensor, err));
    (*tensor)->type = type;
    if (type == TP_TYPE_F32)
        (*tensor)->quantization = (tp_circle_quantization){0};
    else
        TP_TRY(tp_edit_set_grid(edit, *tensor, type, tp_one_fixed_grid(kind, type, recorded_grid(from, type)),
                                err));
    return tp_edit_append_conversion(edit, from, *tensor, err);
}

/* For each tensor there is so far, what is read in its place; NULL means itself. */
typedef struct stand_ins {
    tp_circle_tensor **items;
    size_t count;
} stand_ins;

static int new_stand_ins(tp_edit *edit, stand_ins *s, tp_error *err)
{
    s->count = edit->graph->tensors.count;
    s->items = TP_NEW_ARRAY(edit->arena, tp_circle_tensor *, s->count);
    return s->items ? 0 : tp_fail_memory(err);
}

static void redirect(const stand_ins *s, tp_circle_tensors *list)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] && list->items[i]->index < s->count && s->items[list->items[i]->index])
            list->items[i] = s->items[list->items[i]->index];
}

static bool is_conversion(const tp_circle_operator *op)
{
    return op && op->code == TP_OP_QUANTIZE && !op->table;
}

/* Of two QUANTIZEs in a row the first is bypassed, and one that changes nothing is dropped. */
static int remove_redundant(tp_edit *edit, tp_error *err)
{
    tp_circle_operators *operators = &edit->graph->operators;
    stand_ins s;
    TP_TRY(new_stand_ins(edit, &s, err));
    TP_TRY(tp_edit_relink(edit, err));
    for (size_t i = 0; i < operators->count; i++) {
        tp_circle_operator *op = operators->items[i];
        redirect(&s, &op->inputs);
        if (!is_conversion(op))
            continue;
        tp_circle_tensor **from = op->inputs.items, *to = op->outputs.items[0];
        if (is_conversion(edit->links[(*from)->index].producer))
            *from = edit->links[(*from)->index].producer->inputs.items[0];
        if ((*from)->type == to->type && tp_edit_same_grid(tp_edit_grid_of(*from), tp_edit_grid_of(to)))
            s.items[to->index] = *from;
    }
    redirect(&s, &edit->graph->outputs);
    TP_TRY(tp_edit_relink(edit, err));
    size_t kept = 0;
    for (size_t i = 0; i < operators->count; i++) {
        tp_circle_operator *op = operators->items[i];
        if (!is_conversion(op) || edit->links[op->outputs.items[0]->index].reads)
            operators->items[kept++] = op;
    }
    operators->count = kept;
    return tp_edit_relink(edit, err);
}

static int convert_inputs(tp_edit *edit, tp_circle_operator *op, tp_type type, const stand_ins *s,
                          const tp_one_kind *kinds, tp_error *err)
{
    for (size_t i = 0; i < op->inputs.count; i++) {
        tp_circle_tensor **input = &op->inputs.items[i];
        if (!is_activation(*input))
            continue;
        tp_one_kind kind = kinds[(*input)->index];
        redirect(s, &(tp_circle_tensors){input, 1, 1});
        TP_TRY(convert(edit, input, type, kind, err));
    }
    return 0;
}

static int convert_outputs(tp_edit *edit, const tp_circle_operator *op, tp_type type, const stand_ins *s,
                           const tp_one_kind *kinds, tp_error *err)
{
    for (size_t i = 0; i < op->outputs.count; i++) {
        tp_circle_tensor *output = op->outputs.items[i];
        if (!is_activation(output))
            continue;
        s->items[output->index] = output;
        TP_TRY(convert(edit, &s->items[output->index], type, kinds[output->index], err));
    }
    return 0;
}

int tp_one_convert_layers(tp_edit *edit, const tp_edge_config *config, tp_error *err)
{
    tp_circle_operators layers = edit->graph->operators;
    const tp_one_kind *kinds;
    stand_ins s;
    TP_TRY(new_stand_ins(edit, &s, err));
    TP_TRY(tp_one_trace_kinds(edit, &kinds, err));
    edit->graph->operators = (tp_circle_operators){0};
    for (size_t i = 0; i < layers.count; i++) {
        tp_circle_operator *op = layers.items[i];
        bool differs = config->layers[i].type != config->usual.type;
        if (differs)
            TP_TRY(convert_inputs(edit, op, config->layers[i].type, &s, kinds, err));
        else
            redirect(&s, &op->inputs);
        TP_TRY(TP_PUSH(edit->arena, &edit->graph->operators, err, op));
        if (differs)
            TP_TRY(convert_outputs(edit, op, config->usual.type, &s, kinds, err));
    }
    redirect(&s, &edit->graph->outputs);
    return remove_redundant(edit, err);
}

/* The input changes its type, and a copy of what it was takes its place inside the graph. */
static int convert_graph_input(tp_edit *edit, tp_circle_tensor *input, tp_type type, const stand_ins *s,
                               tp_error *err)
{
    TP_TRY(tp_edit_copy(edit, input, "_Quantize", &s->items[input->index], err));
    if (type == TP_TYPE_F32)
        input->quantization = (tp_circle_quantization){0};
    else
        TP_TRY(tp_edit_set_grid(edit, input, type, recorded_grid(input, type), err));
    input->type = type;
    return tp_edit_append_conversion(edit, input, s->items[input->index], err);
}

int tp_one_convert_edges(tp_edit *edit, const tp_edge_config *config, tp_error *err)
{
    tp_circle_graph *graph = edit->graph;
    tp_circle_operators layers = graph->operators;
    const tp_one_kind *kinds;
    stand_ins s;
    TP_TRY(new_stand_ins(edit, &s, err));
    graph->operators = (tp_circle_operators){0};
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (is_activation(graph->inputs.items[i]) && graph->inputs.items[i]->type != config->inputs[i])
            TP_TRY(convert_graph_input(edit, graph->inputs.items[i], config->inputs[i], &s, err));
    for (size_t i = 0; i < layers.count; i++) {
        redirect(&s, &layers.items[i]->inputs);
        TP_TRY(TP_PUSH(edit->arena, &graph->operators, err, layers.items[i]));
    }
    redirect(&s, &graph->outputs);
    TP_TRY(tp_one_trace_kinds(edit, &kinds, err));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        tp_circle_tensor **output = &graph->outputs.items[i];
        if (is_activation(*output) && (*output)->type != config->outputs[i])
            TP_TRY(convert(edit, output, config->outputs[i], kinds[(*output)->index], err));
    }
    return remove_redundant(edit, err);
}
