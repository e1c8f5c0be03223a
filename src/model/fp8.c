#include "model/fp8.h"

#include "base/checked.h"
#include "tensor/scaled.h"

/* Despite its name, weight_scale_inv multiplies too: it is the inverse of what the weight was scaled by. */
static const char *const scale_suffixes[] = {"_scale", "_scale_inv"};

/* These only matter to an engine that quantizes activations and caches. */
static const char *const runtime_suffixes[] = {".input_scale",  ".input_scale_ub", "activation_scale",
                                               ".output_scale", ".q_scale",        ".k_scale",
                                               ".v_scale",      ".kv_scale",       ".prob_scale"};

static bool is_fp8(tp_type type)
{
    return type == TP_TYPE_F8_E4M3 || type == TP_TYPE_F8_E4M3FNUZ || type == TP_TYPE_F8_E5M2 ||
           type == TP_TYPE_F8_E5M2FNUZ;
}

/* The length of each of `blocks` blocks along a dimension, or 0 if they cannot cover it. */
static uint64_t block_length(uint64_t length, uint64_t blocks, const tp_json *stated)
{
    uint64_t size;
    if (blocks == 0)
        return 0;
    if (blocks != 1 && blocks != length && tp_json_u64(stated, &size))
        return size && tp_divide_up(length, size) == blocks ? size : 0;
    return length % blocks == 0 ? length / blocks : 0;
}

/* The scale's dimensions line up with the weight's from the outermost on; those that it lacks are 1. */
static bool fit_group(tp_scaled *scaled, const tp_json *block_size)
{
    const tp_shape *weight = &scaled->codes->shape, *scale = &scaled->scales->shape;
    if (scaled->scales->count == 1)
        return true;
    if (weight->rank < 2 || scale->rank > weight->rank || scale->rank + 2 < weight->rank)
        return false;
    unsigned stacked = weight->rank - 2;
    bool fits = memcmp(weight->dims, scale->dims, stacked * sizeof(uint64_t)) == 0;
    for (unsigned i = 0; i < stacked; i++)
        scaled->group.dims[i] = 1;
    for (unsigned i = stacked; i < weight->rank; i++) {
        uint64_t blocks = i < scale->rank ? scale->dims[i] : 1;
        scaled->group.dims[i] = block_length(weight->dims[i], blocks, tp_json_at(block_size, i - stacked));
        fits &= scaled->group.dims[i] != 0;
    }
    return fits;
}

static int scale_weight(tp_arena *arena, const tp_tensor *weight, const tp_tensor *scale,
                        const tp_json *block_size, const tp_tensor **tensor, tp_error *err)
{
    tp_scaled scaled = {.codes = weight, .scales = scale, .group = weight->shape};
    if (!tp_type_is_float(scale->type))
        return tp_tensor_fail(scale, err, TP_ERR_UNSUPPORTED, "scales of type %s are not supported",
                              tp_type_name(scale->type));
    if (!fit_group(&scaled, block_size))
        return tp_tensor_fail(scale, err, TP_ERR_INPUT,
                              "scales of shape %s do not fit a weight of shape %s; check weight_block_size "
                              "in config.json",
                              tp_shape_text(&scale->shape).text, tp_shape_text(&weight->shape).text);
    TP_TRY(tp_tensor_check_decodable(scale, err));
    return tp_tensor_scaled(arena, &scaled, tensor, err);
}

/* Gives each FP8 weight's scale, by the weight's index, and notes the names of the scales. */
static int pair_scales(tp_arena *arena, const tp_model *source, const tp_tensor **scales, tp_map *names,
                       tp_error *err)
{
    for (size_t i = 0; i < source->tensors.count; i++) {
        const tp_tensor *tensor = source->tensors.items[i];
        for (size_t s = 0; s < TP_COUNT_OF(scale_suffixes); s++) {
            size_t weight;
            if (!tp_ends_with(tensor->name, scale_suffixes[s]))
                continue;
            tp_string stem = {tensor->name, strlen(tensor->name) - strlen(scale_suffixes[s])};
            if (!tp_map_find(&source->tensor_index, stem, &weight) ||
                !is_fp8(source->tensors.items[weight]->type) || scales[weight])
                continue;
            scales[weight] = tensor;
            TP_TRY(tp_map_put(arena, names, tp_string_of(tensor->name), 0, err));
        }
    }
    return 0;
}

static bool is_runtime_scale(const char *name)
{
    for (size_t i = 0; i < TP_COUNT_OF(runtime_suffixes); i++)
        if (tp_ends_with(name, runtime_suffixes[i]))
            return true;
    return false;
}

/* As transformers states it, or as compressed-tensors does. */
static const tp_json *stated_block_size(const tp_json *config)
{
    const tp_json *quantization = tp_json_get(config, "quantization_config");
    const tp_json *size = tp_json_get(quantization, "weight_block_size");
    const tp_json *group = tp_json_at(tp_json_get(quantization, "config_groups"), 0);
    return size ? size : tp_json_get(tp_json_get(group, "weights"), "block_structure");
}

int tp_model_apply_fp8_scales(tp_arena *arena, tp_model *source, tp_model **scaled, tp_error *err)
{
    const tp_tensor **scales = TP_NEW_ARRAY(arena, const tp_tensor *, source->tensors.count);
    const tp_json *config;
    tp_map scale_names = {0};
    bool has_fp8 = false;
    for (size_t i = 0; i < source->tensors.count; i++)
        has_fp8 |= is_fp8(source->tensors.items[i]->type);
    *scaled = source;
    if (!has_fp8)
        return 0;
    TP_TRY(scales ? pair_scales(arena, source, scales, &scale_names, err) : tp_fail_memory(err));
    TP_TRY(tp_model_side_json(source, arena, "config.json", &config, err));
    if (scale_names.count == 0 && !tp_json_get(config, "quantization_config"))
        return 0;
    TP_TRY(tp_model_derive(arena, source, scaled, err));
    TP_TRY(tp_metadata_merge(&(*scaled)->metadata, &source->metadata, err));
    const tp_json *block_size = stated_block_size(config);
    for (size_t i = 0; i < source->tensors.count; i++) {
        const tp_tensor *tensor = source->tensors.items[i];
        if (tp_map_find(&scale_names, tp_string_of(tensor->name), NULL) || is_runtime_scale(tensor->name))
            continue;
        if (scales[i])
            TP_TRY(scale_weight(arena, tensor, scales[i], block_size, &tensor, err));
        else if (is_fp8(tensor->type) && tensor->shape.rank > 1)
            return tp_tensor_fail(tensor, err, TP_ERR_INPUT,
                                  "its FP8 scale is missing: there is no %s_scale or %s_scale_inv",
                                  tensor->name, tensor->name);
        TP_TRY(tp_model_add(*scaled, tensor, err));
    }
    return 0;
}
