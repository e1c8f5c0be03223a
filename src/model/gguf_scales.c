#include "model/gguf_scales.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/text.h"
#include "format/gguf/gguf.h"
#include "tensor/scaled.h"

enum {
    NAME_BYTES = 128 /* twice what ggml takes */
};

/* For X.weight or the like, the tensor X.`ending`, or NULL. */
static const tp_tensor *sibling(const tp_model *model, const tp_tensor *tensor, const char *ending)
{
    const char *dot = strrchr(tensor->name, '.');
    char name[NAME_BYTES];
    int length = dot ? snprintf(name, sizeof name, "%.*s.%s", (int)(dot - tensor->name), tensor->name, ending)
                     : NAME_BYTES;
    return length < NAME_BYTES ? tp_model_find(model, name) : NULL;
}

/* Gemma 4 has learnt a scale for each expert's output, which its other forms store apart too. */
static bool is_parameter(const tp_model *model, const tp_tensor *scale)
{
    return tp_string_is(tp_gguf_architecture(model), "gemma4") &&
           tp_ends_with(scale->name, ".ffn_down_exps.scale");
}

static const tp_tensor *scale_of(const tp_model *model, const tp_tensor *weight)
{
    if (!weight || weight->shape.rank < 2 || !tp_ends_with(weight->name, ".weight"))
        return NULL;
    const tp_tensor *scale = sibling(model, weight, "scale");
    if (!scale || !tp_type_is_float(scale->type) || is_parameter(model, scale))
        return NULL;
    bool is_by_expert = weight->shape.rank == 3 && scale->count == weight->shape.dims[0];
    return scale->count == 1 || is_by_expert ? scale : NULL;
}

static bool is_left_out(const tp_model *model, const tp_tensor *tensor)
{
    return (tp_ends_with(tensor->name, ".scale") || tp_ends_with(tensor->name, ".input_scale")) &&
           scale_of(model, sibling(model, tensor, "weight"));
}

static int add_scaled(tp_arena *arena, tp_model *model, const tp_tensor *weight, const tp_tensor *scale,
                      tp_error *err)
{
    tp_scaled scaled = {weight, scale,
                        .group = scale->count == 1 ? weight->shape : tp_group_of_channel(&weight->shape, 0)};
    TP_TRY(tp_tensor_scaled(arena, &scaled, &weight, err));
    return tp_model_add(model, weight, err);
}

static bool has_scales(const tp_model *model)
{
    if (model->format != &tp_format_gguf || tp_gguf_architecture(model).size == 0)
        return false;
    for (size_t i = 0; i < model->tensors.count; i++)
        if (scale_of(model, model->tensors.items[i]))
            return true;
    return false;
}

int tp_model_apply_gguf_scales(tp_arena *arena, tp_model *source, tp_model **scaled, tp_error *err)
{
    *scaled = source;
    if (!has_scales(source))
        return 0;
    TP_TRY(tp_model_derive(arena, source, scaled, err));
    TP_TRY(tp_metadata_merge(&(*scaled)->metadata, &source->metadata, err));
    for (size_t i = 0; i < source->tensors.count; i++) {
        const tp_tensor *tensor = source->tensors.items[i], *scale = scale_of(source, tensor);
        if (scale)
            TP_TRY(add_scaled(arena, *scaled, tensor, scale, err));
        else if (!is_left_out(source, tensor))
            TP_TRY(tp_model_add(*scaled, tensor, err));
    }
    return 0;
}
