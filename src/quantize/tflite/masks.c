/* Going backward, each operator says what it needs of its inputs. A mask that is only picked and moved on its
 * way from a constant can saturate. One that is computed with keeps the operators that see it float. */
#include "quantize/tflite/masks.h"

#include <float.h>
#include <math.h>

#include "quantize/tflite/litert_operators.h"

#define SMALLEST_MASK 99.0F /* Swin adds -100 */
#define SURE_MASK 9000.0F   /* BERT adds -10,000, and no activation gets so far on one side alone */
#define NO_DATA 1e30F
#define LOPSIDED 8 /* times the other side of a range */
#define FAR 100    /* times the values that matter */

static const tp_range everything = {-INFINITY, INFINITY}, nothing = {INFINITY, -INFINITY};

typedef struct fitter {
    const tp_edit *edit;
    const tp_net *net;
    double levels;
    tp_fitted_ranges fitted;
    tp_range *real;  /* by tensor index: the range without masks that constants put there */
    bool *is_sought; /* the same: a reader would look through a mask */
} fitter;

static float size_of(tp_range range)
{
    return fmaxf(-range.min, range.max);
}

static tp_range clamped(tp_range range, tp_range limits)
{
    if (!(limits.min <= limits.max))
        return range;
    return (tp_range){fminf(fmaxf(range.min, limits.min), limits.max),
                      fmaxf(fminf(range.max, limits.max), limits.min)};
}

static bool leans_down(tp_range range, float level, float ratio)
{
    return -range.min >= fmaxf(level, ratio * fabsf(range.max));
}

static bool leans(tp_range range, float level, float ratio)
{
    return leans_down(range, level, ratio) || leans_down((tp_range){-range.max, -range.min}, level, ratio);
}

static bool dwarfs(tp_range range, tp_range other, float level)
{
    return size_of(range) >= fmaxf(level, FAR * size_of(other));
}

/* Each value of its outputs is one of its inputs'. */
static bool picks(const tp_circle_operator *op)
{
    const tp_litert_operator *known = tp_litert_find(op->code);
    return known && (known->rule == TP_LITERT_MOVES || known->rule == TP_LITERT_JOINS) &&
           op->code != TP_OP_AVERAGE_POOL_2D && op->code != TP_OP_RESIZE_BILINEAR &&
           op->code != TP_OP_SHAPE && tp_circle_fused_activation(op) != TP_FUSED_TANH;
}

/* Empty for a constant that is too large to be in memory. */
static tp_range range_of(const fitter *f, const tp_range *ranges, const tp_circle_tensor *tensor)
{
    const tp_net_value *value = &f->net->values[tensor->index];
    return tensor->data ? tp_range_of(value->constant, value->constant ? value->count : 0)
                        : ranges[tensor->index];
}

static void find_real_ranges(const fitter *f, const tp_circle_operator *op)
{
    tp_range real = nothing;
    for (size_t i = 0; picks(op) && i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        tp_range part = tp_circle_is_float(input) ? range_of(f, f->real, input) : nothing;
        if (part.min <= part.max && !(part.max <= -SMALLEST_MASK && f->net->values[input->index].constant))
            real = tp_range_join(real, part);
    }
    for (size_t i = 0; i < op->outputs.count; i++)
        f->real[op->outputs.items[i]->index] = clamped(f->real[op->outputs.items[i]->index], real);
}

/* So far below the real scores, all masks of a row together weigh less than half a step. */
static float softmax_reach(const fitter *f, const tp_circle_operator *op, const tp_circle_tensor *scores)
{
    double length = (double)tp_shape_from_end(&f->net->values[scores->index].shape, 0);
    float beta = tp_fb_float(op->options, 0);
    return beta > 0 ? (float)log(2 * f->levels * fmax(length, 1)) / beta : INFINITY;
}

static tp_range need_of(const fitter *f, const tp_circle_operator *op, const tp_circle_tensor *input)
{
    tp_range real = f->real[input->index], picked = nothing;
    switch (op->code) {
    case TP_OP_RELU:
        return (tp_range){0, INFINITY};
    case TP_OP_RELU6:
        return (tp_range){0, 6};
    case TP_OP_RELU_0_TO_1:
        return (tp_range){0, 1};
    case TP_OP_RELU_N1_TO_1:
        return (tp_range){-1, 1};
    case TP_OP_HARD_SWISH:
        return (tp_range){-3, INFINITY};
    case TP_OP_LOGISTIC: /* these four come within 1e-5 of their limits */
        return (tp_range){-12, 12};
    case TP_OP_TANH:
        return (tp_range){-6, 6};
    case TP_OP_ELU:
        return (tp_range){-12, INFINITY};
    case TP_OP_GELU:
        return (tp_range){-5, INFINITY};
    case TP_OP_SOFTMAX:
        return (tp_range){real.min - softmax_reach(f, op, input), INFINITY};
    case TP_OP_ARG_MAX: /* a mask must not tie with the lowest value */
        return (tp_range){real.min - (real.max - real.min) / 64, INFINITY};
    case TP_OP_SHAPE:
        return nothing;
    default:
        for (size_t i = 0; i < op->outputs.count; i++)
            picked = tp_range_join(picked, f->fitted.ranges[op->outputs.items[i]->index]);
        return picks(op) && tp_range_is_finite(picked) ? picked : everything;
    }
}

static bool looks_through_mask(const fitter *f, const tp_circle_operator *op, tp_range seen, tp_range need)
{
    if (op->code == TP_OP_SOFTMAX || op->code == TP_OP_LOG_SOFTMAX || op->code == TP_OP_EXP)
        return leans_down(seen, SMALLEST_MASK, LOPSIDED);
    if (op->code == TP_OP_ARG_MAX || op->code == TP_OP_ARG_MIN)
        return leans(seen, SURE_MASK, FAR);
    /* Until it meets the real values a mask has only two, itself and zero, which any grid holds. */
    bool is_mixed = picks(op) || (seen.min != 0 && seen.max != 0);
    const tp_circle_tensor *output = op->outputs.items[0];
    if (tp_circle_is_activation(output) && !tp_range_is_finite(f->fitted.ranges[output->index]))
        return is_mixed && !tp_circle_weighted_of(op) && leans(seen, SMALLEST_MASK, LOPSIDED);
    return dwarfs(seen, clamped(seen, need), SURE_MASK);
}

/* All its readers have had their say. */
static void settle(const fitter *f, const tp_circle_tensor *tensor, const tp_circle_operator *producer)
{
    size_t at = tensor->index;
    tp_range *range = &f->fitted.ranges[at], kept = clamped(*range, f->fitted.needs[at]);
    bool cuts_mask = dwarfs(*range, kept, SMALLEST_MASK);
    bool can_saturate = producer && (picks(producer) || tp_circle_weighted_of(producer));
    bool keeps_mask = (f->is_sought[at] && leans(kept, SMALLEST_MASK, LOPSIDED)) ||
                      (kept.min < 0 && kept.max > 0 && leans(kept, SURE_MASK, FAR)) ||
                      !(size_of(kept) < NO_DATA);
    if (keeps_mask || (cuts_mask && !can_saturate)) {
        range->min = -INFINITY;
    } else if (producer) {
        *range = kept;
        f->fitted.saturates[at] = cuts_mask;
    }
}

/* A fused activation discards an added mask before any tensor shows it. */
static void find_fused_mask(const fitter *f, const tp_circle_operator *op)
{
    if ((op->code != TP_OP_ADD && op->code != TP_OP_SUB) || !tp_circle_fused_activation(op) ||
        !tp_circle_is_activation(op->outputs.items[0]))
        return;
    tp_range *ranges = f->fitted.ranges;
    for (size_t i = 0; i < 2; i++) {
        const tp_circle_tensor *mask = op->inputs.items[i];
        float level = fmaxf(SMALLEST_MASK, LOPSIDED * size_of(ranges[op->outputs.items[0]->index]));
        if (leans(range_of(f, ranges, mask), level, LOPSIDED))
            ranges[mask->index].min = -INFINITY;
    }
}

static void trace_back(const fitter *f, const tp_circle_operator *op)
{
    for (size_t i = 0; i < op->outputs.count; i++)
        if (tp_circle_is_activation(op->outputs.items[i]))
            settle(f, op->outputs.items[i], op);
    find_fused_mask(f, op);
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *input = op->inputs.items[i];
        if (!tp_circle_is_activation(input))
            continue;
        tp_range need = need_of(f, op, input), *all = &f->fitted.needs[input->index];
        *all = tp_range_join(*all, isnan(need.min) ? everything : need);
        f->is_sought[input->index] |= looks_through_mask(f, op, f->fitted.ranges[input->index], need);
    }
}

static void start(const fitter *f, const tp_calibration *calibration)
{
    const tp_circle_graph *graph = f->edit->graph;
    for (size_t i = 0; i < graph->tensors.count; i++) {
        if (tp_calibration_covers(calibration, i))
            f->fitted.ranges[i] = tp_calibration_range(calibration, i, f->levels);
        if (calibration->holds_lowest[i])
            f->fitted.ranges[i].min = -FLT_MAX;
        f->real[i] = f->fitted.ranges[i];
        f->fitted.needs[i] = f->edit->links[i].readers ? nothing : everything;
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        f->fitted.needs[graph->outputs.items[i]->index] = everything;
}

int tp_masks_fit_ranges(const tp_edit *edit, const tp_calibration *calibration, double levels,
                        tp_fitted_ranges *fitted, tp_error *err)
{
    tp_arena *arena = edit->arena;
    const tp_circle_graph *graph = edit->graph;
    size_t count = graph->tensors.count;
    *fitted = (tp_fitted_ranges){TP_NEW_ARRAY(arena, tp_range, count), TP_NEW_ARRAY(arena, tp_range, count),
                                 TP_NEW_ARRAY(arena, bool, count)};
    fitter f = {edit,
                calibration->net,
                levels,
                *fitted,
                TP_NEW_ARRAY(arena, tp_range, count),
                TP_NEW_ARRAY(arena, bool, count)};
    if (!fitted->ranges || !fitted->needs || !fitted->saturates || !f.real || !f.is_sought)
        return tp_fail_memory(err);
    start(&f, calibration);
    for (size_t i = 0; i < graph->operators.count; i++)
        find_real_ranges(&f, graph->operators.items[i]);
    for (size_t i = graph->operators.count; i-- > 0;)
        trace_back(&f, graph->operators.items[i]);
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (tp_circle_is_activation(graph->inputs.items[i]))
            settle(&f, graph->inputs.items[i], NULL);
    return 0;
}

int tp_masks_refuse(const tp_edit *edit, const tp_calibration *calibration, tp_error *err)
{
    tp_fitted_ranges fitted;
    TP_TRY(tp_masks_fit_ranges(edit, calibration, UINT8_MAX, &fitted, err));
    for (size_t i = 0; i < edit->graph->operators.count; i++) {
        const tp_circle_operator *op = edit->graph->operators.items[i];
        size_t at = op->outputs.items[0]->index;
        bool holds_lowest = calibration->holds_lowest[at],
             is_padding =
                 op->code == TP_OP_PADV2 || (picks(op) && tp_litert_find(op->code)->rule == TP_LITERT_MOVES);
        tp_range recorded = calibration->ranges[at];
        if (tp_range_is_finite(recorded) && (holds_lowest ? !is_padding : size_of(recorded) >= SURE_MASK) &&
            (fitted.saturates[at] || !tp_range_is_finite(fitted.ranges[at])))
            return tp_mismatch(
                edit->context, err,
                "%s '%s' holds a mask, which by ONE's rules leaves its other values no levels; use "
                "a mask close to those values, or ask for int8 or --weights-only",
                tp_circle_operator_name(op).text, tp_circle_layer_name(op));
    }
    return 0;
}
