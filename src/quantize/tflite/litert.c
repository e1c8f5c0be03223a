/* Each operator runs in int8, int16 or float. A tensor has the type and grid that its producer gives it, and
 * a reader that needs another gets a converted copy. Ranges are widened beforehand so that few copies are
 * needed. */
#include "quantize/tflite/litert.h"

#include <math.h>

#include "quantize/tflite/layer_types.h"
#include "quantize/tflite/litert_operators.h"
#include "quantize/tflite/weights.h"

enum {
    MAX_RESCALE = 128, /* kernels refuse to multiply by 256 or more on the way to the output */
    INT16_ACCUMULATOR_BITS = 48,
};

typedef struct copy {
    tp_circle_tensor *tensor;
    struct copy *next;
} copy;

typedef struct quantizer {
    tp_edit *edit;
    const tp_calibration *calibration;
    tp_edge_config *config;
    tp_range *ranges; /* by tensor index, as are the next */
    const bool *saturates;
    const tp_join *joins;
    bool *is_looked_up; /* a table of embeddings */
    bool *is_weights;
    bool *has_8_bits; /* as it is made */
    copy **copies;
    tp_error *err;
} quantizer;

static void note_8_bit_tensors(const quantizer *q)
{
    const tp_circle_graph *graph = q->edit->graph;
    for (size_t i = 0; i < graph->inputs.count; i++)
        q->has_8_bits[graph->inputs.items[i]->index] =
            q->config->inputs[i] == TP_TYPE_I8 || q->config->inputs[i] == TP_TYPE_U8;
    for (size_t i = 0; i < graph->operators.count; i++) {
        const tp_circle_tensors *outputs = &graph->operators.items[i]->outputs;
        for (size_t k = 0; k < outputs->count; k++)
            if (outputs->items[k])
                q->has_8_bits[outputs->items[k]->index] = q->config->layers[i].type == TP_TYPE_I8;
    }
}

static void note_tables(const quantizer *q)
{
    for (size_t i = 0; i < q->edit->graph->operators.count; i++) {
        const tp_circle_operator *op = q->edit->graph->operators.items[i];
        if (q->config->layers[i].type != TP_TYPE_I8)
            continue;
        if (op->code == TP_OP_GATHER || op->code == TP_OP_EMBEDDING_LOOKUP)
            q->is_looked_up[op->inputs.items[op->code == TP_OP_EMBEDDING_LOOKUP]->index] = true;
        else if (tp_circle_weighted_of(op) && !q->config->is_named[i])
            q->is_weights[op->inputs.items[TP_CIRCLE_WEIGHTS]->index] = true;
    }
}

/* A table that is also a layer's weights is stored once, with the one symmetric scale that suits both. */
static bool is_tied(const quantizer *q, const tp_circle_tensor *tensor)
{
    return q->is_looked_up[tensor->index] && q->is_weights[tensor->index];
}

/* Any grid holds a tensor that is always 0, as a recurrent layer's first state is. On a fine one the bias
 * would overflow, and the layer would need a coarser copy of its weights. */
static void coarsen_zero_input(const quantizer *q, const tp_circle_operator *op)
{
    const tp_circle_weighted *weighted = tp_circle_weighted_of(op);
    if (!weighted || !tp_circle_is_activation(op->inputs.items[weighted->data]))
        return;
    tp_range *range = &q->ranges[op->inputs.items[weighted->data]->index];
    if (range->min == 0 && range->max == 0)
        *range = q->ranges[op->outputs.items[0]->index];
}

/* An input that only a join or a move reads is made on the output's grid in the first place, unless it is
 * made with fewer bits. */
static void share_range(const quantizer *q, const tp_circle_operator *op, tp_type type)
{
    tp_litert_rule rule = tp_litert_find(op->code)->rule;
    coarsen_zero_input(q, op);
    if ((rule != TP_LITERT_MOVES && rule != TP_LITERT_JOINS) || op->outputs.count != 1 ||
        !tp_circle_is_activation(op->outputs.items[0]))
        return;
    tp_range *shared = &q->ranges[op->outputs.items[0]->index];
    for (size_t i = 0; i < op->inputs.count; i++)
        if (tp_circle_is_activation(op->inputs.items[i]))
            *shared = tp_range_join(*shared, q->ranges[op->inputs.items[i]->index]);
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        if (tp_circle_is_activation(input) && q->edit->links[input->index].readers == 1 &&
            !(type == TP_TYPE_I16 && q->has_8_bits[input->index]))
            q->ranges[input->index] = *shared;
    }
}

static tp_affine_grid grid_for(tp_range range, tp_type type, double floor)
{
    floor = fmax(floor, TP_LITERT_SCALE_FLOOR);
    return type == TP_TYPE_I16 ? tp_grid_symmetric(range, type, floor)
                               : tp_grid_asymmetric(range, type, floor);
}

/* An edge of another 8-bit type has the same grid, shifted. */
static tp_affine_grid converted_grid(const quantizer *q, const tp_circle_tensor *tensor, tp_type type)
{
    if (tensor->type != TP_TYPE_I8 || type != TP_TYPE_U8)
        return grid_for(q->ranges[tensor->index], type, 0);
    tp_affine_grid grid = tp_edit_grid_of(tensor);
    grid.zero -= INT8_MIN;
    return grid;
}

static bool serves(const tp_circle_tensor *tensor, tp_type type, const tp_affine_grid *grid)
{
    return tensor->type == type && (!grid || tp_edit_same_grid(tp_edit_grid_of(tensor), *grid));
}

/* Replaces an activation by one of `type`, and if `grid` is not NULL, on that grid. */
static int provide(const quantizer *q, tp_circle_tensor **slot, tp_type type, const tp_affine_grid *grid)
{
    tp_circle_tensor *original = *slot;
    for (const copy *c = q->copies[original->index]; c && !serves(*slot, type, grid); c = c->next)
        *slot = c->tensor;
    if (serves(*slot, type, grid))
        return 0;
    TP_TRY(tp_edit_copy(q->edit, original, type == TP_TYPE_F32 ? "_Dequantize" : "_Quantize", slot, q->err));
    copy *made = tp_arena_copy(q->edit->arena, &(copy){*slot, q->copies[original->index]}, sizeof *made);
    if (!made)
        return tp_fail_memory(q->err);
    q->copies[original->index] = made;
    (*slot)->type = type;
    (*slot)->quantization = (tp_circle_quantization){0};
    if (type != TP_TYPE_F32)
        TP_TRY(
            tp_edit_set_grid(q->edit, *slot, type, grid ? *grid : converted_grid(q, original, type), q->err));
    return tp_edit_append_conversion(q->edit, original, *slot, q->err);
}

static int encode_constant(const quantizer *q, tp_circle_operator *op, size_t index, tp_type type,
                           const tp_affine_grid *grid)
{
    const tp_circle_tensor *constant = op->inputs.items[index];
    if (grid) {
        TP_TRY(tp_edit_encode_whole(q->edit, op, index, type, *grid, TP_ENCODE_BORROWED, q->err));
        if (q->saturates[op->outputs.items[0]->index])
            tp_edit_note(q->edit, op->inputs.items[index],
                         "is a mask, which saturates just past the real values");
        return 0;
    }
    tp_range range;
    TP_TRY(tp_measure_ranges(constant->data, 0, 1, &range, q->err));
    if (type == TP_TYPE_I8 && is_tied(q, constant))
        return tp_edit_encode_whole(q->edit, op, index, type,
                                    tp_grid_symmetric(range, type, TP_LITERT_SCALE_FLOOR), TP_ENCODE_OWN,
                                    q->err);
    return tp_edit_encode_whole(q->edit, op, index, type, grid_for(range, type, 0), TP_ENCODE_BORROWED,
                                q->err);
}

static int provide_inputs(const quantizer *q, tp_circle_operator *op, tp_type type,
                          const tp_affine_grid *grid)
{
    const tp_circle_weighted *weighted = tp_circle_weighted_of(op);
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        if (tp_circle_is_activation(input))
            TP_TRY(provide(q, &op->inputs.items[i], type, grid));
        else if (type != TP_TYPE_F32 && tp_circle_is_float_constant(input) &&
                 (!weighted || i == weighted->data))
            TP_TRY(encode_constant(q, op, i, type, grid));
    }
    return 0;
}

/* The output's own, unless the inputs have one grid already. */
static tp_affine_grid joined_grid(const quantizer *q, const tp_circle_operator *op, tp_type type)
{
    const tp_circle_tensor *first = op->inputs.items[0];
    bool agree = first->type == type && tp_circle_has_grid(first);
    tp_affine_grid grid = agree ? tp_edit_grid_of(first) : (tp_affine_grid){0};
    for (size_t i = 1; agree && i < op->inputs.count; i++)
        agree = tp_circle_is_activation(op->inputs.items[i]) && serves(op->inputs.items[i], type, &grid);
    return agree ? grid : grid_for(q->ranges[op->outputs.items[0]->index], type, 0);
}

/* Takes the mean error that the layer's rounded weights cause out of its bias. */
static int correct_bias(const quantizer *q, tp_circle_operator *op, size_t position)
{
    tp_arena *arena = q->edit->arena;
    tp_circle_tensor **bias = &op->inputs.items[tp_circle_weighted_of(op)->bias];
    const tp_tensor *old = (*bias)->data, *rounded, *corrected;
    float *values = TP_NEW_ARRAY(arena, float, old->count);
    if (!values)
        return tp_fail_memory(q->err);
    TP_TRY(tp_tensor_get_floats(old, 0, old->count, values, q->err));
    TP_TRY(tp_circle_dequantize(arena, op->inputs.items[TP_CIRCLE_WEIGHTS], &rounded, q->err));
    TP_TRY(tp_calibration_correct(q->calibration, position, rounded, values, q->err));
    TP_TRY(tp_tensor_of_memory(arena, old->name, TP_TYPE_F32, &old->shape, values, &corrected, q->err));
    if (q->edit->links[(*bias)->index].reads > 1)
        TP_TRY(tp_edit_copy(q->edit, *bias, "", bias, q->err));
    tp_circle_set_data(*bias, corrected);
    return 0;
}

static int quantize_weights(const quantizer *q, tp_circle_operator *op, size_t position)
{
    tp_precision precision = q->config->layers[position];
    bool is_wide = precision.type == TP_TYPE_I16;
    tp_affine_grids grids;
    bool per_channel = precision.per_channel &&
                       (q->config->is_named[position] || !is_tied(q, op->inputs.items[TP_CIRCLE_WEIGHTS]));
    TP_TRY(tp_weights_fit(q->edit, op, (tp_precision){TP_TYPE_I8, per_channel}, TP_LITERT_SCALE_FLOOR, &grids,
                          q->err));
    TP_TRY(tp_weights_make_room(q->edit, op, is_wide ? INT16_ACCUMULATOR_BITS : 32, grids, q->err));
    TP_TRY(tp_edit_encode_input(q->edit, op, TP_CIRCLE_WEIGHTS, TP_TYPE_I8, grids, TP_ENCODE_OWN, q->err));
    if (q->calibration->means && q->calibration->means[position] &&
        tp_circle_input(op, tp_circle_weighted_of(op)->bias))
        TP_TRY(correct_bias(q, op, position));
    return tp_weights_encode_bias(q->edit, op, is_wide ? TP_TYPE_I64 : TP_TYPE_I32, q->err);
}

/* The smallest scale that the kernel accepts for the output. It matters for one that is nearly always 0. */
static double output_floor(const tp_circle_operator *op, tp_litert_rule rule)
{
    double step = rule == TP_LITERT_SUMS ? 0 : 1;
    bool multiplies = op->code == TP_OP_MUL || op->code == TP_OP_BATCH_MATMUL || tp_circle_weighted_of(op);
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        if (!tp_circle_has_grid(input) || input->type == TP_TYPE_I32 || input->type == TP_TYPE_I64)
            continue;
        float scale = tp_range_of(input->quantization.scale.items, input->quantization.scale.count).max;
        step = rule == TP_LITERT_SUMS ? fmax(step, scale) : step * scale;
    }
    if (op->code == TP_OP_RELU6 || op->code == TP_OP_RELU_N1_TO_1 || op->code == TP_OP_RELU_0_TO_1)
        return TP_LITERT_CLAMP_FLOOR;
    return multiplies || rule == TP_LITERT_SUMS ? step / MAX_RESCALE : 0;
}

static int quantize_operator(const quantizer *q, tp_circle_operator *op, size_t position)
{
    tp_type type = q->config->layers[position].type;
    tp_litert_rule rule = tp_litert_find(op->code)->rule;
    if (rule == TP_LITERT_MOVES && q->saturates[op->outputs.items[0]->index] && op->outputs.count == 1)
        rule = TP_LITERT_JOINS; /* so that a constant takes the output's grid */
    tp_affine_grid grid =
        rule == TP_LITERT_JOINS ? joined_grid(q, op, type) : tp_litert_fixed_grid(op->code, type);
    TP_TRY(provide_inputs(q, op, type, rule == TP_LITERT_JOINS ? &grid : NULL));
    if (tp_circle_weighted_of(op))
        TP_TRY(quantize_weights(q, op, position));
    for (size_t i = 0; rule == TP_LITERT_MOVES && i < op->inputs.count; i++)
        if (tp_circle_has_grid(op->inputs.items[i]))
            grid = tp_edit_grid_of(op->inputs.items[i]);
    for (size_t i = 0; i < op->outputs.count; i++) {
        tp_circle_tensor *output = op->outputs.items[i];
        if (!tp_circle_is_float(output))
            continue;
        if (rule == TP_LITERT_OWN || rule == TP_LITERT_SUMS)
            grid = grid_for(q->ranges[output->index], type, output_floor(op, rule));
        TP_TRY(tp_edit_set_grid(q->edit, output, type, grid, q->err));
    }
    return tp_litert_select_kernel(q->edit, op, type, q->err);
}

static int check_edge(const quantizer *q, const tp_circle_tensor *edge, tp_type type)
{
    if (type != TP_TYPE_F32 && !tp_range_is_finite(q->ranges[edge->index]))
        return tp_fail_input(q->err, "tensor '%s' reaches infinity or holds a mask, so it cannot be %s",
                             edge->name, tp_circle_type_name(type));
    const tp_join *join = &q->joins[edge->index];
    if (!tp_join_is_crushed(join, type))
        return 0;
    return tp_join_refuse(
        join, type, "give the output another --output_type, or export its parts as outputs of their own",
        q->edit->context, q->err);
}

static int type_inputs(const quantizer *q)
{
    for (size_t i = 0; i < q->edit->graph->inputs.count; i++) {
        tp_circle_tensor *input = q->edit->graph->inputs.items[i];
        tp_type type = q->config->inputs[i];
        if (!tp_circle_is_activation(input) || type == TP_TYPE_F32)
            continue;
        TP_TRY(check_edge(q, input, type));
        TP_TRY(tp_edit_set_grid(q->edit, input, type, grid_for(q->ranges[input->index], type, 0), q->err));
    }
    return 0;
}

/* An output keeps its name, by which programs look for it. */
static int type_outputs(const quantizer *q)
{
    for (size_t i = 0; i < q->edit->graph->outputs.count; i++) {
        tp_circle_tensor **output = &q->edit->graph->outputs.items[i], *inner = *output;
        if (!tp_circle_is_activation(inner))
            continue;
        TP_TRY(check_edge(q, inner, q->config->outputs[i]));
        if (inner->type == TP_TYPE_I16 && q->config->outputs[i] == TP_TYPE_U8)
            return tp_fail_input(q->err,
                                 "output '%s' is computed in int16, which LiteRT cannot turn into uint8; "
                                 "give --output_type int8, int16 or float32",
                                 inner->name);
        TP_TRY(provide(q, output, q->config->outputs[i], NULL));
        if (*output == inner || !q->edit->links[inner->index].producer)
            continue;
        (*output)->name = q->calibration->net->values[inner->index].tensor->name;
        inner->name =
            tp_arena_printf(q->edit->arena, "%s_%s", (*output)->name, tp_circle_type_name(inner->type));
        if (!inner->name)
            return tp_fail_memory(q->err);
    }
    return 0;
}

static bool is_integer(tp_type type)
{
    return type == TP_TYPE_I8 || type == TP_TYPE_I16;
}

int tp_litert_quantize(tp_edit *edit, const tp_calibration *calibration, tp_edge_config *config,
                       const tp_range **needs, tp_error *err)
{
    tp_circle_operators layers = edit->graph->operators;
    size_t count = edit->graph->tensors.count;
    tp_fitted_ranges fitted;
    TP_TRY(tp_masks_fit_ranges(edit, calibration, config->usual.type == TP_TYPE_I16 ? UINT16_MAX : UINT8_MAX,
                               &fitted, err));
    *needs = fitted.needs;
    quantizer q = {edit,
                   calibration,
                   config,
                   fitted.ranges,
                   fitted.saturates,
                   tp_joins_trace(edit, fitted.ranges, config),
                   TP_NEW_ARRAY(edit->arena, bool, count),
                   TP_NEW_ARRAY(edit->arena, bool, count),
                   TP_NEW_ARRAY(edit->arena, bool, count),
                   TP_NEW_ARRAY(edit->arena, copy *, count),
                   err};
    if (!q.joins || !q.is_looked_up || !q.is_weights || !q.has_8_bits || !q.copies)
        return tp_fail_memory(err);
    TP_TRY(tp_choose_layer_types(edit, calibration->net, &fitted, q.joins, config, err));
    note_8_bit_tensors(&q);
    note_tables(&q);
    for (size_t i = layers.count; i-- > 0;)
        if (is_integer(config->layers[i].type))
            share_range(&q, layers.items[i], config->layers[i].type);
    TP_TRY(type_inputs(&q));
    edit->graph->operators = (tp_circle_operators){0};
    for (size_t i = 0; i < layers.count; i++) {
        tp_circle_operator *op = layers.items[i];
        int status = is_integer(config->layers[i].type) ? quantize_operator(&q, op, i)
                                                        : provide_inputs(&q, op, TP_TYPE_F32, NULL);
        TP_TRY(tp_circle_blame(op, status, err));
        TP_TRY(TP_PUSH(edit->arena, &edit->graph->operators, err, op));
    }
    return type_outputs(&q);
}
