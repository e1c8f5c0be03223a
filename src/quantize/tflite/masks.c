#include "quantize/tflite/masks.h"

#include <float.h>
#include <math.h>

#define MASK_LEVEL 1e4F  /* a value beyond this is a mask, */
#define MASK_RATIO 100   /* if it is also so many times as large as any of the other sign */
#define NO_DATA 1e30F    /* beyond this it is one in any case */
#define SOFTMAX_REACH 16 /* a score this far below the others weighs 1e-7 of them, which rounds to 0 */

enum {
    PAD_VALUE = 2
};

static bool holds_low_mask(tp_range range)
{
    return range.min <= -MASK_LEVEL && fabsf(range.max) * MASK_RATIO <= -range.min;
}

static bool holds_high_mask(tp_range range)
{
    return holds_low_mask((tp_range){-range.max, -range.min});
}

static bool is_activation(const tp_circle_tensor *tensor)
{
    return tp_circle_is_float(tensor) && !tensor->data;
}

static bool takes_maximum(const tp_circle_operator *op)
{
    return op->code == TP_OP_MAX_POOL_2D || op->code == TP_OP_REDUCE_MAX || op->code == TP_OP_ARG_MAX;
}

/* Whether the operator discards the mask that a tensor of this range holds. */
static bool discards(const tp_circle_operator *op, tp_range range)
{
    switch (op->code) {
    case TP_OP_REDUCE_MIN:
    case TP_OP_ARG_MIN:
    case TP_OP_MINIMUM:
        return holds_high_mask(range);
    case TP_OP_SOFTMAX:
    case TP_OP_LOG_SOFTMAX:
    case TP_OP_EXP:
    case TP_OP_LOGISTIC:
    case TP_OP_MAXIMUM:
    case TP_OP_RELU:
    case TP_OP_RELU6:
        return holds_low_mask(range);
    default:
        return takes_maximum(op) && holds_low_mask(range);
    }
}

/* The tensor that `tensor` is a rearranged copy of, or NULL. */
static const tp_circle_tensor *moved_from(const tp_edit *edit, const tp_circle_tensor *tensor)
{
    const tp_circle_operator *op = edit->links[tensor->index].producer;
    bool moves = op && (op->code == TP_OP_RESHAPE || op->code == TP_OP_TRANSPOSE ||
                        op->code == TP_OP_SQUEEZE || op->code == TP_OP_EXPAND_DIMS);
    return moves ? tp_circle_input(op, 0) : NULL;
}

/* The real values, if the mask is a constant that is put beside or in place of them, for one reader alone. */
static const tp_circle_tensor *unmasked(const tp_edit *edit, const tp_circle_tensor *masked)
{
    while (edit->links[masked->index].readers == 1 && moved_from(edit, masked))
        masked = moved_from(edit, masked);
    const tp_circle_link *link = &edit->links[masked->index];
    const tp_circle_operator *op = link->producer;
    if (link->readers != 1 || !op)
        return NULL;
    if (op->code == TP_OP_PADV2 && tp_circle_is_float_constant(tp_circle_input(op, PAD_VALUE)))
        return tp_circle_input(op, 0);
    for (size_t side = 1; side <= 2 && (op->code == TP_OP_SELECT || op->code == TP_OP_SELECT_V2); side++)
        if (tp_circle_is_float_constant(tp_circle_input(op, side)))
            return tp_circle_input(op, 3 - side);
    return NULL;
}

/* How far below the real values a mask must lie for the operator to discard it; negative if that is unknown.
 */
static float reach_of(const tp_circle_operator *op, tp_range real, const tp_range *ranges)
{
    if (op->code == TP_OP_SOFTMAX)
        return tp_fb_float(op->options, 0) > 0 ? SOFTMAX_REACH / tp_fb_float(op->options, 0) : -1;
    if (op->code == TP_OP_ARG_MAX)
        return (real.max - real.min) / 64; /* it must not tie with the lowest */
    const tp_circle_tensor *output = tp_circle_first_output(op);
    return takes_maximum(op) && output && !holds_low_mask(ranges[output->index]) ? 0 : -1;
}

static bool saturate(const tp_edit *edit, const tp_circle_operator *op, const tp_circle_tensor *masked,
                     tp_range *ranges)
{
    const tp_circle_tensor *real = unmasked(edit, masked);
    if (!is_activation(real) || holds_low_mask(ranges[real->index]))
        return false;
    float reach = reach_of(op, ranges[real->index], ranges);
    for (; reach >= 0 && masked; masked = moved_from(edit, masked))
        ranges[masked->index].min = ranges[real->index].min - reach;
    return reach >= 0;
}

/* Going backward, a mask is followed from where it is discarded to where it meets the real values. */
static void trace_masks(const tp_edit *edit, const tp_circle_operator *op, tp_range *ranges)
{
    const tp_circle_tensor *output = tp_circle_first_output(op);
    bool passes_mask = is_activation(output) && !tp_range_is_finite(ranges[output->index]);
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        if (!is_activation(input))
            continue;
        tp_range *range = &ranges[input->index];
        /* Before that it has only two values, itself and zero, which any grid holds. */
        bool is_mixed =
            (holds_low_mask(*range) && range->max != 0) || (holds_high_mask(*range) && range->min != 0);
        if ((passes_mask && is_mixed) || (discards(op, *range) && !saturate(edit, op, input, ranges)))
            range->min = -INFINITY;
    }
}

static bool is_huge(tp_range range)
{
    return range.min <= -NO_DATA || range.max >= NO_DATA;
}

tp_range *tp_masks_fit_ranges(const tp_edit *edit, const tp_calibration *calibration)
{
    size_t count = edit->graph->tensors.count;
    tp_range *ranges = tp_arena_copy(edit->arena, calibration->ranges, count * sizeof *ranges);
    if (!ranges)
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (calibration->holds_lowest[i])
            ranges[i].min = -FLT_MAX;
    for (size_t i = edit->graph->operators.count; i-- > 0;)
        trace_masks(edit, edit->graph->operators.items[i], ranges);
    for (size_t i = 0; i < count; i++)
        if (is_huge(ranges[i]))
            ranges[i].min = -INFINITY;
    return ranges;
}

int tp_masks_refuse(const tp_edit *edit, const tp_calibration *calibration, tp_error *err)
{
    const tp_range *fitted = tp_masks_fit_ranges(edit, calibration);
    if (!fitted)
        return tp_fail_memory(err);
    for (size_t i = 0; i < edit->graph->operators.count; i++) {
        const tp_circle_operator *op = edit->graph->operators.items[i];
        const tp_circle_tensor *output = tp_circle_first_output(op);
        if (!is_activation(output) || moved_from(edit, output))
            continue;
        tp_range recorded = calibration->ranges[output->index];
        bool is_padded_for_one = op->code == TP_OP_PADV2 && calibration->holds_lowest[output->index];
        if (tp_range_is_finite(recorded) && fitted[output->index].min != recorded.min && !is_padded_for_one)
            return tp_mismatch(
                edit->context, err,
                "%s '%s' holds a mask, which by ONE's rules leaves its other values no levels; use "
                "a mask close to those values, or ask for int8 or --weights-only",
                tp_circle_operator_name(op).text, output->name);
    }
    return 0;
}
