/* The shapes that loaders take. A model has one group size, as GPTQ and AWQ have no way to say otherwise. */
#include <inttypes.h>

#include "base/checked.h"
#include "quantize/safetensors/job.h"

#define OR_EXCLUDE "keep it float with --exclude"

enum {
    SMALLEST_GROUP = 32,
    OUTPUTS_IN_A_WORD = 8
};

/* The largest group up to `group` that divides the layer's inputs, or 0. */
static unsigned fitting_group(const tp_layer *layer, unsigned group)
{
    while (group >= SMALLEST_GROUP && tp_tensor_row_length(layer->tensor) % group)
        group /= 2;
    return group >= SMALLEST_GROUP ? group : 0;
}

static int check_inputs(const tp_scheme *scheme, const tp_layer *layer, tp_error *err)
{
    const uint64_t inputs = tp_tensor_row_length(layer->tensor);
    const unsigned multiple = !scheme->has_fixed_group        ? SMALLEST_GROUP
                              : scheme->group == TP_WHOLE_ROW ? TP_STRIP_WIDTH
                                                              : scheme->group;
    if (layer->tensor->count && inputs % multiple == 0)
        return 0;
    return tp_tensor_fail(layer->tensor, err, TP_ERR_UNSUPPORTED,
                          "its shape is %s, but %s needs a multiple of %u inputs; %s" OR_EXCLUDE,
                          tp_shape_text(&layer->tensor->shape).text, scheme->name, multiple,
                          scheme->is_square ? "use FP8_DYNAMIC, or " : "");
}

static int check_outputs(const tp_serving_job *job, const tp_layer *layer, tp_error *err)
{
    const tp_scheme *scheme = job->scheme;
    const uint64_t outputs = tp_layer_outputs(layer);
    if (scheme->storage->parts[TP_PART_OFFSETS].packing != TP_PACK_NONE && outputs % OUTPUTS_IN_A_WORD)
        return tp_tensor_fail(layer->tensor, err, TP_ERR_UNSUPPORTED,
                              "has %" PRIu64 " outputs, but zero points are packed by %d; " OR_EXCLUDE,
                              outputs, OUTPUTS_IN_A_WORD);
    if (scheme->is_square && outputs % TP_SQUARE_BLOCK && tp_serving_leads_fusion(layer))
        return tp_tensor_fail(layer->tensor, err, TP_ERR_UNSUPPORTED,
                              "has %" PRIu64 " outputs, but servers join it to the next layer, for which %s "
                              "needs a multiple of %d; use FP8_DYNAMIC",
                              outputs, scheme->name, TP_SQUARE_BLOCK);
    return 0;
}

static int settle_group(tp_serving_job *job, const tp_layer *narrowest, tp_error *err)
{
    const uint64_t inputs = tp_tensor_row_length(narrowest->tensor);
    if (job->options->block_size)
        return tp_tensor_fail(narrowest->tensor, err, TP_ERR_UNSUPPORTED,
                              "groups of %u do not divide its %" PRIu64 " inputs; use --group-size %u",
                              job->options->block_size, inputs, job->group);
    tp_info(job->context, "using groups of %u, as those of %u do not divide the %" PRIu64 " inputs of %s",
            job->group, job->scheme->group, inputs, narrowest->module);
    return 0;
}

/* mlx-lm tells a float layer by its tensors, and its own converter leaves these alone too. */
static int spare_odd_widths(tp_serving_job *job, tp_error *err)
{
    for (tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++)
        if (layer->kind == TP_LAYER_QUANTIZED && !fitting_group(layer, SMALLEST_GROUP)) {
            layer->kind = TP_LAYER_FLOAT;
            layer->note = "stays float, as no group divides its inputs";
        }
    return tp_serving_fuse_floats(job, err);
}

int tp_serving_fit_shapes(tp_serving_job *job, tp_error *err)
{
    const tp_scheme *scheme = job->scheme;
    const tp_layer *narrowest = NULL;
    bool has_any = false;
    job->group = job->options->block_size ? job->options->block_size : scheme->group;
    if (scheme->layout == TP_LAYOUT_MLX)
        TP_TRY(spare_odd_widths(job, err));
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++) {
        if (layer->kind != TP_LAYER_QUANTIZED)
            continue;
        TP_TRY(check_inputs(scheme, layer, err));
        TP_TRY(check_outputs(job, layer, err));
        if (!scheme->has_fixed_group && fitting_group(layer, job->group) < job->group) {
            job->group = fitting_group(layer, job->group);
            narrowest = layer;
        }
        has_any |= !layer->is_table;
    }
    if (!has_any)
        return tp_fail_input(err, "%s: has no linear layer %s", job->checkpoint.stored->location,
                             job->has_exclusions ? "that --exclude leaves" : "that we know by its name");
    return narrowest ? settle_group(job, narrowest, err) : 0;
}
