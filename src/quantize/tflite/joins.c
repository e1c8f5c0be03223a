#include "quantize/tflite/joins.h"

#include <math.h>

#include "quantize/tflite/litert_operators.h"

enum {
    FEWEST_LEVELS = 16
};

/* It moves or clips values, and so leaves the parts as far apart as they were. */
static bool keeps_parts(const tp_circle_operator *op)
{
    const tp_litert_operator *known = tp_litert_find(op->code);
    return (known && known->rule == TP_LITERT_MOVES) || op->code == TP_OP_PADV2 || op->code == TP_OP_RELU ||
           op->code == TP_OP_LEAKY_RELU || op->code == TP_OP_MEAN;
}

static tp_join narrowest_part(const tp_circle_operator *op, const tp_range *ranges, const tp_join *joins)
{
    bool is_join = op->code == TP_OP_CONCATENATION || op->code == TP_OP_PACK;
    tp_join narrowest = {0};
    for (size_t i = 0; (is_join || keeps_parts(op)) && i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        if (!tp_circle_is_float(input) || input->data)
            continue;
        tp_join part = joins[input->index];
        if (is_join && !part.narrowest)
            part = (tp_join){op, input, tp_range_span(ranges[input->index]), 0};
        if (part.part_width > 0 && (!narrowest.narrowest || part.part_width < narrowest.part_width))
            narrowest = part;
    }
    if (is_join)
        narrowest.op = op;
    return narrowest;
}

tp_join *tp_joins_trace(const tp_edit *edit, const tp_range *ranges, const tp_edge_config *config)
{
    tp_join *joins = TP_NEW_ARRAY(edit->arena, tp_join, edit->graph->tensors.count);
    for (size_t i = 0; joins && i < edit->graph->operators.count; i++) {
        const tp_circle_operator *op = edit->graph->operators.items[i];
        tp_join join = narrowest_part(op, ranges, joins);
        if (!join.narrowest || (config->is_named[i] && config->layers[i].type == config->usual.type))
            continue;
        for (size_t k = 0; k < op->outputs.count; k++) {
            const tp_circle_tensor *output = op->outputs.items[k];
            if (!tp_circle_is_float(output))
                continue;
            join.spread = tp_range_span(ranges[output->index]) / join.part_width;
            joins[output->index] = join;
        }
    }
    return joins;
}

static double levels_of(tp_type type)
{
    return type == TP_TYPE_I16 ? 65536 : 256;
}

bool tp_join_is_crushed(const tp_join *join, tp_type type)
{
    return type != TP_TYPE_F32 && join->spread * FEWEST_LEVELS >= levels_of(type);
}

int tp_join_refuse(const tp_join *join, tp_type type, const char *way_on, const tp_context *context,
                   tp_error *err)
{
    return tp_mismatch(
        context, err,
        "%s '%s' joins very unequal ranges: as %s, '%s' is left with %.0f of the %.0f levels; %s",
        tp_circle_operator_name(join->op).text, tp_circle_layer_name(join->op), tp_circle_type_name(type),
        join->narrowest->name, ceil(levels_of(type) / join->spread), levels_of(type), way_on);
}
