/* The order of the steps matters, as each overwrites what the earlier ones decided. */
#include "quantize/tflite/one.h"

#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "quantize/tflite/weights.h"

enum {
    CAST_OPTIONS = 37,
    PAD_VALUE = 2,
};

typedef struct stage {
    tp_edit *edit;
    const tp_edge_config *config;
    tp_circle_operators layers; /* the operators without the QUANTIZEs, in the order of the config */
    tp_error *err;
} stage;

static int quantize_activation(const stage *s, tp_circle_tensor *tensor, tp_type type)
{
    if (!tp_circle_is_float(tensor) || tensor->data)
        return 0;
    const tp_circle_quantization *q = &tensor->quantization;
    if (q->min.count != 1 || q->max.count != 1)
        return tp_fail_input(s->err,
                             "tensor '%s' has no recorded range (min and max); run 'tensorpress calibrate' "
                             "before --quantize_with_minmax",
                             tensor->name);
    tp_range range = {q->min.items[0], q->max.items[0]};
    if (!tp_range_is_finite(range))
        return tp_fail_input(s->err,
                             "tensor '%s': its recorded range, %g to %g, is not finite; check the samples, "
                             "and the model for infinite constants",
                             tensor->name, range.min, range.max);
    if (range.min > range.max)
        return tp_fail_input(s->err,
                             "tensor '%s': its recorded range, %g to %g, is inverted; check the percentiles",
                             tensor->name, range.min, range.max);
    return tp_edit_set_grid(s->edit, tensor, type, tp_grid_of_one(range, type), s->err);
}

static int quantize_activations(const stage *s)
{
    const tp_circle_tensors *inputs = &s->edit->graph->inputs;
    for (size_t i = 0; i < inputs->count; i++)
        TP_TRY(quantize_activation(s, inputs->items[i], s->config->usual.type));
    for (size_t i = 0; i < s->layers.count; i++) {
        const tp_circle_operator *op = s->layers.items[i];
        TP_TRY(tp_weights_check(op, s->err));
        for (size_t k = 0; k < op->outputs.count; k++)
            TP_TRY(quantize_activation(s, op->outputs.items[k], s->config->layers[i].type));
    }
    return 0;
}

/* Gives input `index` the grid of `source`, unless it is an activation that others read too. */
static int lend_grid(const stage *s, tp_circle_operator *op, size_t index, const tp_circle_tensor *source)
{
    const tp_circle_tensor *input = tp_circle_input(op, index);
    if (tp_circle_is_float_constant(input))
        TP_TRY(tp_edit_encode_whole(s->edit, op, index, source->type, tp_edit_grid_of(source),
                                    TP_ENCODE_BORROWED, s->err));
    else if (!tp_circle_has_grid(input) || input->data || s->edit->links[input->index].readers > 1)
        return 0;
    op->inputs.items[index]->quantization = source->quantization;
    return 0;
}

/* The lowest float stands for "below everything", and must not stretch the range. */
static int propagate_pad(const stage *s, tp_circle_operator *op, tp_circle_tensor *output)
{
    const tp_circle_tensor *input = tp_circle_input(op, 0), *value = tp_circle_input(op, PAD_VALUE);
    float padding = 0;
    if (tp_circle_is_float_constant(value) && value->data->count)
        TP_TRY(tp_tensor_get_floats(value->data, 0, 1, &padding, s->err));
    if (padding == -FLT_MAX && tp_circle_has_grid(input))
        output->quantization = input->quantization;
    TP_TRY(lend_grid(s, op, 0, output));
    return lend_grid(s, op, PAD_VALUE, output);
}

static bool is_lone_output(const stage *s, const tp_circle_tensor *tensor)
{
    if (!tensor || tensor->data)
        return false;
    const tp_circle_operator *producer = s->edit->links[tensor->index].producer;
    return !producer || (producer->outputs.count == 1 && producer->code != TP_OP_SPLIT &&
                         producer->code != TP_OP_SPLIT_V && producer->code != TP_OP_UNPACK);
}

static int propagate_backward(const stage *s, tp_circle_operator *op)
{
    tp_circle_tensor *output = tp_circle_first_output(op);
    if (!tp_circle_has_grid(output) || tp_circle_fused_activation(op) != TP_FUSED_NONE)
        return 0;
    switch (op->code) {
    case TP_OP_CONCATENATION:
    case TP_OP_PACK:
    case TP_OP_ONE_HOT:
        for (size_t i = 0; i < op->inputs.count; i++)
            TP_TRY(lend_grid(s, op, i, output));
        return 0;
    case TP_OP_PADV2:
        return propagate_pad(s, op, output);
    case TP_OP_RESHAPE:
    case TP_OP_TRANSPOSE:
        return is_lone_output(s, tp_circle_input(op, 0)) ? lend_grid(s, op, 0, output) : 0;
    default:
        return 0;
    }
}

/* Each value is its channel's scale, so it is stored exactly. */
static int store_exactly(const stage *s, tp_circle_operator *op, size_t index, tp_type type)
{
    tp_arena *arena = s->edit->arena;
    const tp_tensor *data = op->inputs.items[index]->data, *stored;
    if (tp_tensor_row_length(data) != data->count)
        return tp_fail(s->err, TP_ERR_UNSUPPORTED,
                       "'%s' is %s, but per channel all its dimensions but the last must be 1", data->name,
                       tp_shape_text(&data->shape).text);
    TP_TRY(tp_measure_ranges(data, 0, 1, &(tp_range){0}, s->err));
    size_t width = tp_type_block_bytes(type);
    tp_affine_grids grids = {TP_NEW_ARRAY(arena, tp_affine_grid, data->count), data->count,
                             data->shape.rank ? data->shape.rank - 1 : 0};
    float *values = TP_NEW_ARRAY(arena, float, data->count);
    char *bytes = tp_arena_alloc(arena, data->count, width);
    if (!grids.items || !values || !bytes)
        return tp_fail_memory(s->err);
    TP_TRY(tp_tensor_get_floats(data, 0, data->count, values, s->err));
    for (size_t i = 0; i < data->count; i++) {
        grids.items[i] =
            (tp_affine_grid){.scale = fabsf(values[i]), .zero = values[i] < 0 && type == TP_TYPE_U8};
        int32_t integer = grids.items[i].zero + (values[i] < 0 ? -1 : 1);
        memcpy(bytes + i * width, &integer, width);
    }
    TP_TRY(tp_tensor_of_memory(arena, data->name, type, &data->shape, bytes, &stored, s->err));
    return tp_edit_replace_input(s->edit, op, index, stored, type, grids, s->err);
}

static bool has_rule_for_constants(const tp_circle_operator *op)
{
    /* clang-format off */
    static const int codes[] = {
        TP_OP_ABS, TP_OP_ADD, TP_OP_ADD_N, TP_OP_ARG_MAX, TP_OP_ARG_MIN, TP_OP_BATCH_MATMUL,
        TP_OP_BATCH_TO_SPACE_ND, TP_OP_CONCATENATION, TP_OP_DEPTH_TO_SPACE, TP_OP_DIV, TP_OP_ELU, TP_OP_EQUAL,
        TP_OP_EXP, TP_OP_FLOOR, TP_OP_FLOOR_DIV, TP_OP_FLOOR_MOD, TP_OP_GATHER, TP_OP_GELU, TP_OP_GREATER,
        TP_OP_GREATER_EQUAL, TP_OP_INSTANCE_NORM, TP_OP_LESS, TP_OP_LESS_EQUAL,
        TP_OP_LOCAL_RESPONSE_NORMALIZATION, TP_OP_LOGISTIC, TP_OP_MAXIMUM, TP_OP_MEAN, TP_OP_MINIMUM,
        TP_OP_MIRROR_PAD, TP_OP_MUL, TP_OP_NOT_EQUAL, TP_OP_PAD, TP_OP_POW, TP_OP_PRELU, TP_OP_REDUCE_MAX,
        TP_OP_REDUCE_MIN, TP_OP_REDUCE_PROD, TP_OP_RESIZE_BILINEAR, TP_OP_RESIZE_NEAREST_NEIGHBOR,
        TP_OP_REVERSE_SEQUENCE, TP_OP_RMS_NORM, TP_OP_RSQRT, TP_OP_SELECT_V2, TP_OP_SLICE, TP_OP_SOFTMAX,
        TP_OP_SPACE_TO_BATCH_ND, TP_OP_SPACE_TO_DEPTH, TP_OP_SQRT, TP_OP_SQUARED_DIFFERENCE, TP_OP_SQUEEZE,
        TP_OP_SUB, TP_OP_SUM, TP_OP_TANH, TP_OP_TILE, TP_OP_TOPK_V2,
    };
    /* clang-format on */
    for (size_t i = 0; i < TP_COUNT_OF(codes); i++)
        if (codes[i] == op->code)
            return true;
    return tp_circle_weighted_of(op) || tp_one_forwarded_input(op);
}

/* All float constants but weights and biases. */
static int quantize_constants(const stage *s, tp_circle_operator *op, tp_precision precision)
{
    const tp_circle_weighted *weighted = tp_circle_weighted_of(op);
    bool has_gains = op->code == TP_OP_PRELU || op->code == TP_OP_INSTANCE_NORM || op->code == TP_OP_RMS_NORM;
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        tp_range range;
        if (!tp_circle_is_float_constant(input) || (weighted && i != weighted->data))
            continue;
        if (!has_rule_for_constants(op))
            return tp_fail(s->err, TP_ERR_UNSUPPORTED,
                           "ONE has no rule for its constant input '%s'; fold the model's "
                           "constants first",
                           input->name);
        if (has_gains && i > 0 && precision.per_channel) {
            TP_TRY(store_exactly(s, op, i, precision.type));
            continue;
        }
        TP_TRY(tp_measure_ranges(input->data, 0, 1, &range, s->err));
        TP_TRY(tp_edit_encode_whole(s->edit, op, i, precision.type, tp_grid_of_one(range, precision.type),
                                    TP_ENCODE_OWN, s->err));
    }
    return 0;
}

static int fix_output(const stage *s, const tp_circle_operator *op, tp_one_kind kind)
{
    tp_circle_tensor *output = tp_circle_first_output(op);
    if (kind == TP_ONE_RECORDED || !tp_circle_has_grid(output))
        return 0;
    return tp_edit_set_grid(s->edit, output, output->type,
                            tp_one_fixed_grid(kind, output->type, tp_edit_grid_of(output)), s->err);
}

/* Fixes the outputs that have fixed grids, and carries grids forward. The order of execution settles it. */
static int propagate_forward(const stage *s, bool tf_style_maxpool)
{
    const tp_one_kind *kinds;
    TP_TRY(tp_one_trace_kinds(s->edit, &kinds, s->err));
    for (size_t i = 0; i < s->edit->graph->operators.count; i++) {
        const tp_circle_operator *op = s->edit->graph->operators.items[i];
        const tp_circle_tensor *first = tp_circle_input(op, 0), *output = tp_circle_first_output(op);
        bool changes_type = op->code == TP_OP_QUANTIZE && first && output && first->type != output->type;
        TP_TRY(fix_output(s, op, changes_type ? kinds[first->index] : tp_one_kind_of(op)));
        const tp_circle_tensor *from =
            tf_style_maxpool && op->code == TP_OP_MAX_POOL_2D ? first : tp_one_forwarded_input(op);
        for (size_t k = 0; tp_circle_has_grid(from) && k < op->outputs.count; k++)
            if (tp_circle_has_grid(op->outputs.items[k]))
                op->outputs.items[k]->quantization = from->quantization;
    }
    return 0;
}

static int update_cast(const stage *s, tp_circle_operator *op)
{
    const tp_circle_tensor *ends[] = {tp_circle_input(op, 0), tp_circle_first_output(op)};
    for (unsigned slot = 0; slot < 2 && ends[0] && ends[1]; slot++)
        TP_TRY(tp_edit_set_option(s->edit, op, CAST_OPTIONS, slot,
                                  tp_fb_scalar(1, tp_circle_shared_type_code(ends[slot]->type)), s->err));
    return 0;
}

static int quantize_weights(const stage *s, tp_circle_operator *op, tp_precision precision)
{
    bool is_wide = precision.type == TP_TYPE_I16;
    tp_affine_grids grids;
    if (!tp_circle_has_grid(tp_circle_input(op, tp_circle_weighted_of(op)->data)))
        return tp_fail_input(s->err, "its input is no float tensor with a recorded range");
    TP_TRY(tp_weights_recall(s->edit, op, precision, &grids, s->err));
    TP_TRY(tp_weights_make_room(s->edit, op, is_wide ? 64 : 32, grids, s->err));
    TP_TRY(tp_weights_encode(s->edit, op, precision.type, grids, TP_ENCODE_OWN, s->err));
    return tp_weights_encode_bias(s->edit, op, is_wide ? TP_TYPE_I64 : TP_TYPE_I32, s->err);
}

int tp_one_quantize(tp_edit *edit, const tp_edge_config *config, bool tf_style_maxpool, tp_error *err)
{
    const stage s = {edit, config, edit->graph->operators, err};
    tp_circle_operator *const *layers = s.layers.items;
    TP_TRY(quantize_activations(&s));
    TP_TRY(tp_one_convert_layers(edit, config, err));
    for (size_t i = s.layers.count; i-- > 0;)
        TP_TRY(tp_circle_blame(layers[i], propagate_backward(&s, layers[i]), err));
    for (size_t i = 0; i < s.layers.count; i++)
        TP_TRY(tp_circle_blame(layers[i], quantize_constants(&s, layers[i], config->layers[i]), err));
    TP_TRY(propagate_forward(&s, tf_style_maxpool));
    for (size_t i = 0; i < s.layers.count; i++)
        if (tp_weights_are_constant(layers[i]))
            TP_TRY(tp_circle_blame(layers[i], quantize_weights(&s, layers[i], config->layers[i]), err));
        else if (layers[i]->code == TP_OP_CAST)
            TP_TRY(update_cast(&s, layers[i]));
    return tp_one_convert_edges(edit, config, err);
}
