#include "quantize/tflite/layer_types.h"

#include <math.h>

#include "base/checked.h"
#include "quantize/tflite/litert_operators.h"
#include "quantize/tflite/raw.h"
#include "quantize/tflite/weights.h"

enum {
    STATISTICS_SHARE = 8 /* they are at most one in so many of the values */
};

typedef struct chooser {
    const tp_edit *edit;
    const tp_net *net;
    const tp_fitted_ranges *fitted;
    const tp_join *joins;
    const tp_raw_use *raw;
    tp_edge_config *config;
    /* By tensor index: the size of the float-only operator's output that it is or sums up, or 0. */
    size_t *float_sources;
    tp_error *err;
} chooser;

/* Clears `*finite` if one of them has no usable range. */
static bool has_floats(const chooser *c, const tp_circle_tensors *tensors, bool *finite)
{
    bool found = false;
    for (size_t i = 0; i < tensors->count; i++) {
        if (!tp_circle_is_float(tensors->items[i]))
            continue;
        found = true;
        *finite &= tp_range_is_finite(c->fitted->ranges[tensors->items[i]->index]);
    }
    return found;
}

static bool mixes_types(const tp_circle_operator *op, tp_litert_rule rule)
{
    bool computes = rule != TP_LITERT_MOVES && rule != TP_LITERT_JOINS;
    return (computes && !tp_circle_is_float(tp_circle_input(
                            op, tp_circle_weighted_of(op) ? tp_circle_weighted_of(op)->data : 0))) ||
           (op->code == TP_OP_MUL &&
            (!tp_circle_is_float(tp_circle_input(op, 1)) || !tp_circle_is_float(tp_circle_first_output(op))));
}

/* The join that an operator's tensors hold whose parts differ most. */
static const tp_join *worst_join(const chooser *c, const tp_circle_operator *op)
{
    static const tp_join none = {0};
    const tp_join *worst = &none;
    const tp_circle_tensors *sides[] = {&op->inputs, &op->outputs};
    for (size_t side = 0; side < TP_COUNT_OF(sides); side++)
        for (size_t i = 0; i < sides[side]->count; i++)
            if (sides[side]->items[i] && c->joins[sides[side]->items[i]->index].spread > worst->spread)
                worst = &c->joins[sides[side]->items[i]->index];
    return worst;
}

/* A layer that int8 would not serve takes int16. But LiteRT convolves far faster in float32 than in that. */
static void widen_for_joins(const chooser *c)
{
    for (size_t i = 0; i < c->edit->graph->operators.count; i++) {
        const tp_circle_operator *op = c->edit->graph->operators.items[i];
        const tp_litert_operator *known = tp_litert_find(op->code);
        const tp_join *join = worst_join(c, op);
        bool convolves = tp_circle_weighted_of(op) && op->code != TP_OP_FULLY_CONNECTED;
        if (c->config->layers[i].type != TP_TYPE_I8 || c->config->is_named[i] || convolves || !known ||
            !known->int16_version || !tp_join_is_crushed(join, TP_TYPE_I8) ||
            tp_join_is_crushed(join, TP_TYPE_I16))
            continue;
        c->config->layers[i].type = TP_TYPE_I16;
        if (join->op == op)
            tp_info(c->edit->context,
                    "%s '%s' and its readers take int16, as int8 would leave '%s' too few levels",
                    tp_circle_operator_name(op).text, tp_circle_layer_name(op), join->narrowest->name);
    }
}

static bool carries_ids(const chooser *c, const tp_circle_operator *op)
{
    for (size_t i = 0; i < op->outputs.count; i++)
        if (c->raw[op->outputs.items[i]->index].becomes_integer)
            return true;
    return false;
}

static const char *why_float(const chooser *c, size_t position, bool finite)
{
    const tp_circle_operator *op = c->edit->graph->operators.items[position];
    tp_type type = c->config->layers[position].type;
    const tp_litert_operator *known = tp_litert_find(op->code);
    if (!known || (type == TP_TYPE_I16 && !known->int16_version) || mixes_types(op, known->rule) ||
        tp_circle_fused_activation(op) == TP_FUSED_TANH)
        return "LiteRT has no such kernel";
    if (tp_circle_weighted_of(op) && !tp_weights_are_constant(op))
        return "its weights or its bias are computed";
    if (!finite)
        return "its values reach infinity or hold a mask";
    if (c->config->is_named[position])
        return NULL;
    if (carries_ids(c, op))
        return "its values become integers";
    return tp_join_is_crushed(worst_join(c, op), type) ? "its values join very unequal ranges" : NULL;
}

/* Whether the operator works on a few statistics of a tensor that is float in any case, as the variance of a
 * GroupNormalization is. Rounding those would save nothing, and their error is one of every value. */
static bool keeps_statistics(const chooser *c, size_t position)
{
    const tp_net_node *node = &c->net->nodes[position];
    size_t source = SIZE_MAX;
    for (size_t i = 0; i < node->in_count; i++)
        if (node->in[i] && tp_circle_is_activation(node->in[i]->tensor))
            source = tp_min(source, c->float_sources[node->in[i]->tensor->index]);
    if (source == SIZE_MAX || node->out[0]->count > source / STATISTICS_SHARE || node->out_count > 1 ||
        tp_circle_weighted_of(node->op) || c->config->is_named[position] ||
        (node->op->code != TP_OP_MEAN && node->op->code != TP_OP_SUM && node->in[0]->count >= source))
        return false;
    c->float_sources[node->out[0]->tensor->index] = source;
    return true;
}

/* A float operator passes a mask on as it is, and QUANTIZE overflows on that. */
static void expose_masks(const chooser *c, const tp_circle_operator *op)
{
    for (size_t i = 0; i < op->outputs.count; i++)
        if (c->fitted->saturates[op->outputs.items[i]->index])
            c->fitted->ranges[op->outputs.items[i]->index].min = -INFINITY;
}

/* One warning covers all that stay float for the same reason. */
static int choose_types(const chooser *c)
{
    tp_map warned = {0};
    for (size_t i = 0; i < c->edit->graph->operators.count; i++) {
        const tp_circle_operator *op = c->edit->graph->operators.items[i];
        tp_type *type = &c->config->layers[i].type;
        bool finite = true, reads = has_floats(c, &op->inputs, &finite),
             writes = has_floats(c, &op->outputs, &finite);
        *type = reads || writes ? *type : TP_TYPE_NONE;
        const char *reason = *type == TP_TYPE_I8 || *type == TP_TYPE_I16 ? why_float(c, i, finite) : NULL;
        if (reason && !tp_litert_find(op->code))
            c->float_sources[op->outputs.items[0]->index] = c->net->nodes[i].out[0]->count;
        else if (!reason && *type != TP_TYPE_NONE && keeps_statistics(c, i))
            *type = TP_TYPE_F32;
        if (reason || *type == TP_TYPE_F32)
            expose_masks(c, op);
        if (!reason)
            continue;
        const char *text =
            tp_arena_printf(c->edit->arena, "%s stays float32 and not %s, as %s",
                            tp_circle_operator_name(op).text, tp_circle_type_name(*type), reason);
        *type = TP_TYPE_F32;
        if (text && !tp_map_find(&warned, tp_string_of(text), NULL))
            tp_warn(c->edit->context, "%s (first at '%s')", text, tp_circle_layer_name(op));
        TP_TRY(text ? tp_map_put(c->edit->arena, &warned, tp_string_of(text), 0, c->err)
                    : tp_fail_memory(c->err));
    }
    return 0;
}

int tp_choose_layer_types(const tp_edit *edit, const tp_net *net, const tp_fitted_ranges *fitted,
                          const tp_join *joins, tp_edge_config *config, tp_error *err)
{
    chooser c = {edit,
                 net,
                 fitted,
                 joins,
                 tp_raw_trace(edit),
                 config,
                 TP_NEW_ARRAY(edit->arena, size_t, edit->graph->tensors.count),
                 err};
    if (!c.raw || !c.float_sources)
        return tp_fail_memory(err);
    widen_for_joins(&c);
    return choose_types(&c);
}
