/* Each operator runs in int8, int16 or float. A tensor has the type and grid that its producer gives it, and
 * a reader that needs another gets a converted copy. Ranges are widened beforehand so that few copies are
 * needed. */
#include "quantize/tflite/litert.h"

#include <math.h>

#include "base/checked.h"
#include "quantize/tflite/joins.h"
#include "quantize/tflite/litert_operators.h"
#include "quantize/tflite/masks.h"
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
    const tp_join *joins;
    bool *has_8_bits; /* as it is made */
    copy **copies;
    tp_error *err;
} quantizer;

static bool is_activation(const tp_circle_tensor *tensor)
{
    return tensor && !tensor->data && (tensor->type == TP_TYPE_F32 || tp_circle_has_grid(tensor));
}

/* Clears `*finite` if one of them has no usable range. */
static bool has_floats(const quantizer *q, const tp_circle_tensors *tensors, bool *finite)
{
    bool found = false;
    for (size_t i = 0; i < tensors->count; i++) {
        found |= tp_circle_is_float(tensors->items[i]);
        if (is_activation(tensors->items[i]))
            *finite &= tp_range_is_finite(q->ranges[tensors->items[i]->index]);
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
static const tp_join *worst_join(const quantizer *q, const tp_circle_operator *op)
{
    static const tp_join none = {0};
    const tp_join *worst = &none;
    const tp_circle_tensors *sides[] = {&op->inputs, &op->outputs};
    for (size_t side = 0; side < TP_COUNT_OF(sides); side++)
        for (size_t i = 0; i < sides[side]->count; i++)
            if (sides[side]->items[i] && q->joins[sides[side]->items[i]->index].spread > worst->spread)
                worst = &q->joins[sides[side]->items[i]->index];
    return worst;
}

/* A layer that int8 would not serve takes int16. But LiteRT convolves far faster in float32 than in that. */
static void widen_for_joins(const quantizer *q)
{
    for (size_t i = 0; i < q->edit->graph->operators.count; i++) {
        const tp_circle_operator *op = q->edit->graph->operators.items[i];
        const tp_litert_operator *known = tp_litert_find(op->code);
        const tp_join *join = worst_join(q, op);
        bool convolves = tp_circle_weighted_of(op) && op->code != TP_OP_FULLY_CONNECTED;
        if (q->config->layers[i].type != TP_TYPE_I8 || q->config->is_named[i] || convolves || !known ||
            !known->int16_version || !tp_join_is_crushed(join, TP_TYPE_I8) ||
            tp_join_is_crushed(join, TP_TYPE_I16))
            continue;
        q->config->layers[i].type = TP_TYPE_I16;
        if (join->op == op)
            tp_info(q->edit->context,
                    "%s '%s' and its readers take int16, as int8 would leave '%s' too few levels",
                    tp_circle_operator_name(op).text, tp_circle_layer_name(op), join->narrowest->name);
    }
}

static const char *why_float(const quantizer *q, size_t position, bool finite)
{
    const tp_circle_operator *op = q->edit->graph->operators.items[position];
    tp_type type = q->config->layers[position].type;
    const tp_litert_operator *known = tp_litert_find(op->code);
    if (!known || (type == TP_TYPE_I16 && !known->int16_version) || mixes_types(op, known->rule) ||
        tp_circle_fused_activation(op) == TP_FUSED_TANH)
        return "LiteRT has no such kernel";
    if (tp_circle_weighted_of(op) && !tp_weights_are_constant(op))
        return "its weights or its bias are computed";
    if (!finite)
        return "its values reach infinity or hold a mask";
    bool is_crushed = !q->config->is_named[position] && tp_join_is_crushed(worst_join(q, op), type);
    return is_crushed ? "its values join very unequal ranges" : NULL;
}

/* Operators on integers alone get no type. One warning covers all that stay float for the same reason. */
static int choose_types(const quantizer *q)
{
    tp_map warned = {0};
    for (size_t i = 0; i < q->edit->graph->operators.count; i++) {
        const tp_circle_operator *op = q->edit->graph->operators.items[i];
        tp_type *type = &q->config->layers[i].type;
        bool finite = true, reads = has_floats(q, &op->inputs, &finite),
             writes = has_floats(q, &op->outputs, &finite);
        *type = reads || writes ? *type : TP_TYPE_NONE;
        const char *reason = *type == TP_TYPE_I8 || *type == TP_TYPE_I16 ? why_float(q, i, finite) : NULL;
        if (!reason)
            continue;
        const char *text =
            tp_arena_printf(q->edit->arena, "%s stays float32 and not %s, as %s",
                            tp_circle_operator_name(op).text, tp_circle_type_name(*type), reason);
        *type = TP_TYPE_F32;
        if (text && !tp_map_find(&warned, tp_string_of(text), NULL))
            tp_warn(q->edit->context, "%s (first at '%s')", text, tp_circle_layer_name(op));
        TP_TRY(text ? tp_map_put(q->edit->arena, &warned, tp_string_of(text), 0, q->err)
                    : tp_fail_memory(q->err));
    }
    return 0;
}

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

/* An input that only a join or a move reads is made on the output's grid in the first place, unless it is
 * made with fewer bits. */
static void share_range(const quantizer *q, const tp_circle_operator *op, tp_type type)
{
    tp_litert_rule rule = tp_litert_find(op->code)->rule;
    if ((rule != TP_LITERT_MOVES && rule != TP_LITERT_JOINS) || op->outputs.count != 1 ||
        !is_activation(op->outputs.items[0]))
        return;
    tp_range *shared = &q->ranges[op->outputs.items[0]->index];
    for (size_t i = 0; i < op->inputs.count; i++)
        if (is_activation(op->inputs.items[i]))
            *shared = tp_range_join(*shared, q->ranges[op->inputs.items[i]->index]);
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        if (is_activation(input) && q->edit->links[input->index].readers == 1 &&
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

static int provide_inputs(const quantizer *q, tp_circle_operator *op, tp_type type,
                          const tp_affine_grid *grid)
{
    const tp_circle_weighted *weighted = tp_circle_weighted_of(op);
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        tp_range range = {0};
        if (is_activation(input))
            TP_TRY(provide(q, &op->inputs.items[i], type, grid));
        if (type == TP_TYPE_F32 || !tp_circle_is_float_constant(input) || (weighted && i != weighted->data))
            continue;
        if (!grid)
            TP_TRY(tp_measure_ranges(input->data, 0, 1, &range, q->err));
        TP_TRY(tp_edit_encode_whole(q->edit, op, i, type, grid ? *grid : grid_for(range, type, 0),
                                    TP_ENCODE_BORROWED, q->err));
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
        agree = is_activation(op->inputs.items[i]) && serves(op->inputs.items[i], type, &grid);
    return agree ? grid : grid_for(q->ranges[op->outputs.items[0]->index], type, 0);
}

/* Gives the layer a float bias of its own, less the mean error that its rounded weights cause. */
static int correct_bias(const quantizer *q, tp_circle_operator *op, size_t position)
{
    tp_arena *arena = q->edit->arena;
    const tp_circle_weighted *weighted = tp_circle_weighted_of(op);
    const tp_circle_tensor *weights = op->inputs.items[TP_CIRCLE_WEIGHTS],
                           *old = tp_circle_input(op, weighted->bias);
    tp_circle_tensor model = {.name = tp_circle_layer_name(op),
                              .type = TP_TYPE_F32,
                              .shape = {1, {weights->shape.dims[weighted->axis]}}};
    float *values = TP_NEW_ARRAY(arena, float, model.shape.dims[0]);
    const tp_tensor *rounded;
    if (!values)
        return tp_fail_memory(q->err);
    if (old)
        TP_TRY(tp_tensor_get_floats(old->data, 0, old->data->count, values, q->err));
    TP_TRY(tp_circle_dequantize(arena, weights, &rounded, q->err));
    TP_TRY(tp_calibration_correct(q->calibration, position, rounded, values, q->err));

    while (op->inputs.count <= weighted->bias)
        TP_TRY(TP_PUSH(arena, &op->inputs, q->err, NULL));
    tp_circle_tensor **bias = &op->inputs.items[weighted->bias];
    if (!old || q->edit->links[old->index].reads > 1)
        TP_TRY(tp_edit_copy(q->edit, old ? old : &model, old ? "" : "_bias", bias, q->err));
    return tp_tensor_of_memory(arena, (*bias)->name, TP_TYPE_F32, &(*bias)->shape, values, &(*bias)->data,
                               q->err);
}

static int quantize_weights(const quantizer *q, tp_circle_operator *op, size_t position)
{
    tp_precision precision = q->config->layers[position];
    bool is_wide = precision.type == TP_TYPE_I16;
    tp_affine_grids grids;
    TP_TRY(tp_weights_fit(q->edit, op, (tp_precision){TP_TYPE_I8, precision.per_channel},
                          TP_LITERT_SCALE_FLOOR, &grids, q->err));
    TP_TRY(tp_weights_make_room(q->edit, op, is_wide ? INT16_ACCUMULATOR_BITS : 32, grids, q->err));
    TP_TRY(tp_edit_encode_input(q->edit, op, TP_CIRCLE_WEIGHTS, TP_TYPE_I8, grids, TP_ENCODE_OWN, q->err));
    if (q->calibration->means && q->calibration->means[position])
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
        if (!is_activation(input) || type == TP_TYPE_F32)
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
        if (!is_activation(inner))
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
                       tp_error *err)
{
    tp_circle_operators layers = edit->graph->operators;
    size_t count = edit->graph->tensors.count;
    quantizer q = {edit,
                   calibration,
                   config,
                   tp_masks_fit_ranges(edit, calibration),
                   NULL,
                   TP_NEW_ARRAY(edit->arena, bool, count),
                   TP_NEW_ARRAY(edit->arena, copy *, count),
                   err};
    if (!q.ranges || !q.has_8_bits || !q.copies || !(q.joins = tp_joins_trace(edit, q.ranges, config)))
        return tp_fail_memory(err);
    widen_for_joins(&q);
    TP_TRY(choose_types(&q));
    note_8_bit_tensors(&q);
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
