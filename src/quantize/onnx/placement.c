/* Which nodes compute in integers.
 *
 * Layers do. A convolution has only a kernel that gives integers, so its output is born rounded; a product
 * can give floats. Another node follows suit only if all that it reads is rounded anyway, and its result is
 * wanted in integers. So residual streams, normalizations and softmaxes with their masks stay float, and no
 * value that was set aside with a huge constant ever decides a range. */
#include <math.h>

#include "quantize/onnx/layers.h"

#define SMALLEST_SCALE 1e-18F
#define LARGEST_SCALE 1e18F /* the product of two scales must be a float */

typedef struct placer {
    tp_onnx_job *job;
    const tp_onnx_layers *layers;
    tp_placement *placement;
    bool *is_rounded; /* for each value: by its maker, or for a layer */
} placer;

tp_byte_grid tp_byte_grid_of(tp_range range)
{
    float low = fminf(range.min, 0), scale = (fmaxf(range.max, 0) - low) / UINT8_MAX;
    if (!(scale >= SMALLEST_SCALE && scale <= LARGEST_SCALE))
        return (tp_byte_grid){0, 0};
    return (tp_byte_grid){scale, rintf(-low / scale)};
}

tp_byte_grid tp_layer_input_grid(const tp_onnx_layers *layers, const tp_onnx_node *node)
{
    const tp_smoothing *smoothing = layers->steps[node->index].layer->smoothing;
    return tp_byte_grid_of(smoothing ? smoothing->range : layers->ranges[node->inputs.items[0]->index]);
}

size_t tp_step_operands(const tp_onnx_step *step, const tp_onnx_node *node)
{
    if (step->layer && step->layer->smoothing)
        return 0;
    return step->role == TP_STEP_KERNEL ? node->inputs.count : 1;
}

static bool has_grid(const placer *p, size_t value)
{
    return !p->layers->ranges || tp_byte_grid_of(p->layers->ranges[value]).scale > 0;
}

static void bear(const placer *p, size_t value)
{
    p->placement->is_born[value] = p->is_rounded[value] = true;
}

static void place_layer(const placer *p, const tp_onnx_node *node, const tp_onnx_step *step)
{
    bool gives_integers = tp_onnx_is(node, " Conv ");
    const char *reason = tp_onnx_patterns_refuse(p->job, node);
    bool has_input_grid = !p->layers->ranges || tp_layer_input_grid(p->layers, node).scale > 0;
    if (!reason && !(has_input_grid && (!gives_integers || has_grid(p, step->clamped))))
        reason = "stays float: on the samples, its input or output is all zero, or infinite";
    tp_onnx_blame_node(p->job, node, reason);
    if (reason)
        return;
    p->placement->is_integer[node->index] = true;
    p->is_rounded[node->inputs.items[0]->index] |= !step->layer->smoothing;
    if (gives_integers)
        bear(p, step->clamped);
}

static void follow(const placer *p, const tp_onnx_node *node, const tp_onnx_step *step)
{
    bool has_born = false;
    for (size_t i = 0; i < tp_step_operands(step, node); i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (!input || !p->is_rounded[input->index])
            return;
        has_born |= p->placement->is_born[input->index];
    }
    if (!has_born || tp_onnx_patterns_refuse(p->job, node) ||
        (step->role == TP_STEP_KERNEL && !has_grid(p, step->clamped)))
        return;
    p->placement->is_integer[node->index] = true;
    bear(p, step->clamped);
    for (size_t i = 1; i < node->outputs.count; i++)
        bear(p, node->outputs.items[i]->index);
}

static void keep_if_wanted(const placer *p, const tp_onnx_node *node, const tp_onnx_step *step)
{
    bool *is_wanted = p->placement->is_wanted, pays = step->role == TP_STEP_LAYER || is_wanted[step->clamped];
    for (size_t i = 1; i < node->outputs.count; i++)
        pays |= is_wanted[node->outputs.items[i]->index];
    p->placement->is_integer[node->index] = pays;
    for (size_t i = 0; pays && i < tp_step_operands(step, node); i++)
        is_wanted[node->inputs.items[i]->index] = true;
}

int tp_onnx_place(tp_onnx_job *job, tp_placement *placement, tp_error *err)
{
    const tp_dataflow *flow = &job->flow;
    const tp_onnx_step *steps = job->layers->steps;
    *placement = (tp_placement){TP_NEW_ARRAY(flow->scratch, bool, flow->nodes.count),
                                TP_NEW_ARRAY(flow->scratch, bool, flow->values.count),
                                TP_NEW_ARRAY(flow->scratch, bool, flow->values.count)};
    placer p = {job, job->layers, placement, TP_NEW_ARRAY(flow->scratch, bool, flow->values.count)};
    if (!placement->is_integer || !placement->is_wanted || !placement->is_born || !p.is_rounded)
        return tp_fail_memory(err);
    for (size_t i = 0; i < flow->nodes.count; i++)
        if (steps[i].role == TP_STEP_LAYER)
            place_layer(&p, flow->nodes.items[i], &steps[i]);
    for (size_t i = 0; i < flow->nodes.count; i++)
        if (steps[i].role == TP_STEP_KERNEL || steps[i].role == TP_STEP_MOVER)
            follow(&p, flow->nodes.items[i], &steps[i]);
    for (size_t i = flow->nodes.count; i-- > 0;)
        if (placement->is_integer[i])
            keep_if_wanted(&p, flow->nodes.items[i], &steps[i]);
    return 0;
}
