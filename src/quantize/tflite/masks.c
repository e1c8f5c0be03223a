/* Attention hides a position by giving it a huge negative score. A grid that covered that score would have no
 * levels left for the real ones. */
#include "quantize/tflite/litert.h"

#include <math.h>

#define MASK_LEVEL 1e4F  /* a score below minus this is a mask, */
#define MASK_RATIO 100   /* if it is also so many times as large as the highest */
#define SOFTMAX_REACH 16 /* a score this far below the others weighs 1e-7 of them, which rounds to 0 */

static bool holds_mask(tp_range range)
{
    return range.min <= -MASK_LEVEL && fabsf(range.max) * MASK_RATIO <= -range.min;
}

/* The tensor that `tensor` is a rearranged copy of, or NULL. */
static const tp_circle_tensor *moved_from(const tp_edit *edit, const tp_circle_tensor *tensor)
{
    const tp_circle_operator *op = edit->links[tensor->index].producer;
    return op && (op->code == TP_OP_RESHAPE || op->code == TP_OP_TRANSPOSE) ? tp_circle_input(op, 0) : NULL;
}

/* The real scores, if the mask is a constant that is chosen in their place and only the softmax sees it. */
static const tp_circle_tensor *selected_scores(const tp_edit *edit, const tp_circle_tensor *masked)
{
    while (edit->links[masked->index].readers == 1 && moved_from(edit, masked))
        masked = moved_from(edit, masked);
    const tp_circle_link *link = &edit->links[masked->index];
    const tp_circle_operator *op = link->producer;
    if (link->readers != 1 || !op || (op->code != TP_OP_SELECT && op->code != TP_OP_SELECT_V2))
        return NULL;
    for (size_t side = 1; side <= 2; side++)
        if (tp_circle_is_float_constant(tp_circle_input(op, side)))
            return tp_circle_input(op, 3 - side);
    return NULL;
}

void tp_litert_fit_masks(const tp_edit *edit, tp_range *ranges)
{
    for (size_t i = 0; i < edit->graph->operators.count; i++) {
        const tp_circle_operator *op = edit->graph->operators.items[i];
        const tp_circle_tensor *masked = tp_circle_input(op, 0);
        if (op->code != TP_OP_SOFTMAX || !holds_mask(ranges[masked->index]))
            continue;
        const tp_circle_tensor *scores = selected_scores(edit, masked);
        float beta = tp_fb_float(op->options, 0), lowest = -INFINITY;
        if (scores && !scores->data && beta > 0 && !holds_mask(ranges[scores->index]))
            lowest = ranges[scores->index].min - SOFTMAX_REACH / beta;
        for (; masked && !masked->data; masked = moved_from(edit, masked))
            ranges[masked->index].min = lowest;
    }
}
