#include "quantize/tflite/raw.h"

#include "base/checked.h"

enum {
    MOST_FEATURES = 4096 /* a larger constant is a table, and no list of means or units */
};

static bool may_leave_raw(const tp_circle_operator *op)
{
    /* clang-format off */
    static const int codes[] = {
        TP_OP_ADD, TP_OP_SUB, TP_OP_MUL, TP_OP_DIV, TP_OP_MAXIMUM, TP_OP_MINIMUM, TP_OP_FLOOR, TP_OP_ROUND,
        TP_OP_CAST, TP_OP_RESHAPE, TP_OP_SQUEEZE, TP_OP_EXPAND_DIMS, TP_OP_TRANSPOSE, TP_OP_SLICE,
        TP_OP_STRIDED_SLICE, TP_OP_SPLIT, TP_OP_SPLIT_V, TP_OP_UNPACK, TP_OP_PACK, TP_OP_CONCATENATION,
    };
    /* clang-format on */
    for (size_t i = 0; i < TP_COUNT_OF(codes); i++)
        if (codes[i] == op->code)
            return true;
    return op->code == TP_OP_GATHER && tp_circle_is_activation(tp_circle_input(op, 0));
}

static bool leaves_raw(const tp_raw_use *uses, const tp_circle_operator *op)
{
    bool reads_raw = false;
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        bool is_raw = input && uses[input->index].is_raw;
        if (tp_circle_is_float(input) && (input->data ? input->data->count > MOST_FEATURES : !is_raw))
            return false;
        reads_raw |= is_raw;
    }
    return reads_raw && may_leave_raw(op);
}

static bool makes_integers(const tp_circle_operator *op)
{
    const tp_circle_tensor *output = tp_circle_first_output(op);
    return op->code == TP_OP_CAST && output && tp_type_is_integer(output->type) &&
           output->type != TP_TYPE_BOOL;
}

static void trace_back(tp_raw_use *uses, const tp_circle_operator *op)
{
    bool feeds_layer = tp_circle_weighted_of(op) || op->code == TP_OP_BATCH_MATMUL;
    bool becomes_integer = makes_integers(op);
    for (size_t i = 0; i < op->outputs.count; i++)
        if (op->outputs.items[i]) {
            feeds_layer |= uses[op->outputs.items[i]->index].feeds_layer;
            becomes_integer |= uses[op->outputs.items[i]->index].becomes_integer;
        }
    for (size_t i = 0; i < op->inputs.count; i++)
        if (tp_circle_is_activation(op->inputs.items[i])) {
            tp_raw_use *use = &uses[op->inputs.items[i]->index];
            use->feeds_layer |= feeds_layer;
            use->becomes_integer |= becomes_integer && use->is_raw;
        }
}

tp_raw_use *tp_raw_trace(const tp_edit *edit)
{
    const tp_circle_graph *graph = edit->graph;
    tp_raw_use *uses = TP_NEW_ARRAY(edit->arena, tp_raw_use, graph->tensors.count);
    if (!uses)
        return NULL;
    for (size_t i = 0; i < graph->inputs.count; i++)
        uses[graph->inputs.items[i]->index].is_raw = true;
    for (size_t i = 0; i < graph->operators.count; i++) {
        const tp_circle_operator *op = graph->operators.items[i];
        bool is_raw = leaves_raw(uses, op);
        for (size_t k = 0; k < op->outputs.count; k++)
            if (op->outputs.items[k])
                uses[op->outputs.items[k]->index].is_raw = is_raw;
    }
    for (size_t i = graph->operators.count; i-- > 0;)
        trace_back(uses, graph->operators.items[i]);
    return uses;
}
