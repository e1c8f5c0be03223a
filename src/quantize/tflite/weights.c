#include "quantize/tflite/weights.h"

#include <math.h>

enum {
    WEIGHTS_FORMAT_SLOT = 1
};

static tp_circle_tensor *weights_of(const tp_circle_operator *op)
{
    return tp_circle_input(op, TP_CIRCLE_WEIGHTS);
}

static tp_circle_tensor *bias_of(const tp_circle_operator *op)
{
    return tp_circle_input(op, tp_circle_weighted_of(op)->bias);
}

static float input_scale(const tp_circle_operator *op)
{
    return tp_edit_grid_of(tp_circle_input(op, tp_circle_weighted_of(op)->data)).scale;
}

const char *tp_weights_problem(const tp_circle_operator *op)
{
    const tp_circle_tensor *weights = weights_of(op);
    if (!tp_circle_is_float_constant(weights))
        return "its weights are computed, but only constant ones can be quantized";
    if (weights->shape.rank != tp_circle_weighted_of(op)->rank || weights->data->count == 0)
        return "its weights have an impossible shape";
    bool is_shuffled = op->code == TP_OP_FULLY_CONNECTED && tp_fb_signed(op->options, WEIGHTS_FORMAT_SLOT, 0);
    return is_shuffled ? "its weights are shuffled" : NULL;
}

static const char *layer_problem(const tp_circle_operator *op)
{
    const tp_circle_tensor *bias = bias_of(op);
    if (tp_weights_problem(op) || !bias)
        return tp_weights_problem(op);
    if (!tp_circle_is_float_constant(bias))
        return "its bias is no float constant";
    uint64_t channels = weights_of(op)->shape.dims[tp_circle_weighted_of(op)->axis];
    bool fits = bias->data->count == channels && tp_tensor_row_length(bias->data) == channels;
    return fits ? NULL : "its bias does not have one value for each channel";
}

bool tp_weights_are_constant(const tp_circle_operator *op)
{
    return tp_circle_weighted_of(op) && !layer_problem(op);
}

int tp_weights_check(const tp_circle_operator *op, tp_error *err)
{
    const char *problem =
        tp_circle_weighted_of(op) && tp_circle_is_float(weights_of(op)) ? layer_problem(op) : NULL;
    return problem ? tp_circle_blame(op, tp_fail(err, TP_ERR_UNSUPPORTED, "%s", problem), err) : 0;
}

int tp_weights_check_fresh(const tp_circle_tensor *weights, tp_error *err)
{
    if (!weights->quantization.scale.count)
        return 0;
    return tp_fail_input(err,
                         "the weights '%s' have been through --quantize_dequantize_weights, which leads to "
                         "--quantize_with_minmax; start from the float model",
                         weights->name);
}

/* Without items. */
static tp_affine_grids layout_of(const tp_circle_operator *op, bool per_channel)
{
    unsigned axis = per_channel ? tp_circle_weighted_of(op)->axis : 0;
    return (tp_affine_grids){NULL, per_channel ? weights_of(op)->shape.dims[axis] : 1, axis};
}

int tp_weights_fit(tp_edit *edit, const tp_circle_operator *op, tp_precision precision, double floor,
                   tp_affine_grids *grids, tp_error *err)
{
    *grids = layout_of(op, precision.per_channel);
    TP_TRY(tp_check_cancelled(edit->context, err));
    return tp_grids_fit(edit->arena, weights_of(op)->data, precision.type, floor, grids, err);
}

static bool is_grid_of(tp_type type, tp_affine_grid grid)
{
    double steps = ((double)grid.nudged.max - grid.nudged.min) / grid.scale;
    return grid.scale > 0 && fabs(steps - (type == TP_TYPE_U8 ? UINT8_MAX : 2 * INT16_MAX)) < 1;
}

int tp_weights_recall(tp_edit *edit, const tp_circle_operator *op, tp_precision precision,
                      tp_affine_grids *grids, tp_error *err)
{
    const tp_circle_quantization *q = &weights_of(op)->quantization;
    if (q->scale.count == 0)
        return tp_weights_fit(edit, op, precision, tp_grid_one_floor(precision.type), grids, err);
    *grids = layout_of(op, precision.per_channel);
    size_t count = grids->count;
    TP_TRY(tp_tensor_check_decodable(weights_of(op)->data, err));
    if (!(grids->items = TP_NEW_ARRAY(edit->arena, tp_affine_grid, count)))
        return tp_fail_memory(err);
    bool fits = q->scale.count == count && q->min.count == count && q->max.count == count &&
                q->zero_point_count == count;
    for (size_t i = 0; fits && i < count; i++) {
        grids->items[i] = (tp_affine_grid){
            q->scale.items[i], (int32_t)q->zero_points[i], {q->min.items[i], q->max.items[i]}};
        fits = is_grid_of(precision.type, grids->items[i]);
    }
    if (fits)
        return 0;
    return tp_fail_input(err,
                         "its weights were not rounded for %s per %s; give --quantize_dequantize_weights and "
                         "--quantize_with_minmax the same type, granularity and config",
                         tp_circle_type_name(precision.type), precision.per_channel ? "channel" : "layer");
}

int tp_weights_encode(tp_edit *edit, tp_circle_operator *op, tp_type type, tp_affine_grids grids,
                      tp_encoding encoding, tp_error *err)
{
    float *ends = TP_NEW_ARRAY(edit->arena, float, 2 * grids.count);
    if (!ends)
        return tp_fail_memory(err);
    for (size_t i = 0; i < grids.count; i++) {
        ends[i] = grids.items[i].nudged.min;
        ends[grids.count + i] = grids.items[i].nudged.max;
    }
    TP_TRY(tp_edit_encode_input(edit, op, TP_CIRCLE_WEIGHTS, type, grids, encoding, err));
    weights_of(op)->quantization.min = (tp_circle_floats){ends, grids.count};
    weights_of(op)->quantization.max = (tp_circle_floats){ends + grids.count, grids.count};
    return 0;
}

static void rescale(tp_affine_grid *grid, float scale)
{
    float top = roundf(grid->nudged.max / grid->scale), bottom = roundf(grid->nudged.min / grid->scale);
    *grid = (tp_affine_grid){scale, grid->zero, {bottom * scale, top * scale}};
}

int tp_weights_make_room(tp_edit *edit, const tp_circle_operator *op, unsigned bits, tp_affine_grids grids,
                         tp_error *err)
{
    const tp_circle_tensor *bias = bias_of(op);
    if (!bias)
        return 0;
    tp_range *ranges = TP_NEW_ARRAY(edit->arena, tp_range, grids.count);
    if (!ranges)
        return tp_fail_memory(err);
    TP_TRY(tp_measure_ranges(bias->data, bias->shape.rank - 1, grids.count, ranges, err));

    /* The products are added to the bias, so they need room too; half of the accumulator is ample. */
    double half = ldexp(1, (int)bits - 2),
           depth = (double)weights_of(op)->data->count / (double)bias->data->count;
    double limit = 2 * half - fmin(depth * UINT8_MAX * UINT8_MAX, half);
    size_t raised = 0;
    for (size_t i = 0; i < grids.count; i++) {
        double size = (double)fmaxf(-ranges[i].min, ranges[i].max) / input_scale(op);
        if (size / grids.items[i].scale > limit) {
            rescale(&grids.items[i], (float)(size / half));
            raised++;
        }
    }
    if (raised)
        tp_info(edit->context, "layer '%s': raised %zu weight scale%s so that the bias does not overflow",
                tp_circle_layer_name(op), raised, tp_plural(raised));
    return 0;
}

int tp_weights_encode_bias(tp_edit *edit, tp_circle_operator *op, tp_type type, tp_error *err)
{
    const tp_circle_tensor *bias = bias_of(op);
    if (!bias)
        return 0;
    tp_circle_floats scales = weights_of(op)->quantization.scale;
    tp_affine_grids grids = {TP_NEW_ARRAY(edit->arena, tp_affine_grid, scales.count), scales.count,
                             bias->shape.rank && scales.count > 1 ? bias->shape.rank - 1 : 0};
    if (!grids.items)
        return tp_fail_memory(err);
    for (size_t i = 0; i < scales.count; i++)
        grids.items[i].scale = input_scale(op) * scales.items[i];
    return tp_edit_encode_input(edit, op, tp_circle_weighted_of(op)->bias, type, grids, TP_ENCODE_OWN, err);
}

int tp_weights_round_all(tp_edit *edit, const tp_precision *layers, tp_precision usual, tp_error *err)
{
    const tp_circle_graph *graph = edit->graph;
    for (size_t i = 0; i < graph->tensors.count; i++)
        graph->tensors.items[i]->quantization = (tp_circle_quantization){0};
    for (size_t i = 0; i < graph->operators.count; i++) {
        tp_circle_operator *op = graph->operators.items[i];
        tp_precision precision = layers ? layers[i] : usual;
        tp_affine_grids grids;
        TP_TRY(tp_weights_check(op, err));
        if (!tp_weights_are_constant(op))
            continue;
        TP_TRY(tp_weights_fit(edit, op, precision, tp_grid_one_floor(precision.type), &grids, err));
        TP_TRY(tp_weights_encode(edit, op, precision.type, grids, TP_ENCODE_DECODED, err));
        weights_of(op)->quantization.axis = 0;
    }
    return tp_edit_finish(edit, err);
}

int tp_weights_quantize_all(tp_edit *edit, const tp_precision *layers, tp_precision usual, tp_error *err)
{
    for (size_t i = 0; i < edit->graph->operators.count; i++) {
        tp_circle_operator *op = edit->graph->operators.items[i];
        tp_type type = (layers ? layers[i] : usual).type;
        tp_affine_grids grids;
        if (!tp_circle_weighted_of(op) || op->code == TP_OP_TRANSPOSE_CONV || tp_weights_problem(op) ||
            type == TP_TYPE_F32)
            continue;
        TP_TRY(tp_circle_blame(op, tp_weights_check_fresh(weights_of(op), err), err));
        TP_TRY(tp_weights_fit(edit, op, (tp_precision){type, true}, tp_grid_one_floor(type), &grids, err));
        TP_TRY(tp_edit_encode_input(edit, op, TP_CIRCLE_WEIGHTS, type, grids, TP_ENCODE_OWN, err));
    }
    return tp_edit_finish(edit, err);
}
