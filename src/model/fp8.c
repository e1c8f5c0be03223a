#include "model/fp8.h"

#include "base/checked.h"
#include "base/words.h"
#include "tensor/scaled.h"

/* How the name of a scale ends, and that of its weight. Despite its name, weight_scale_inv multiplies too: it
 * is the inverse of what the weight was scaled by. */
static const struct {
    const char *scale;
    const char *weight;
} endings[] = {{"_scale", ""}, {"_scale_inv", ""}, {".scale_weight", ".weight"}, {".scale", ".weight"}};

/* ComfyUI marks a file with this tensor. A weight without a scale then has the scale 1. */
#define COMFY_MARK "scaled_fp8"

/* These only matter to an engine that quantizes activations and caches. */
static const char *const runtime_suffixes[] = {".input_scale",      ".input_scale_ub", "activation_scale",
                                               ".output_scale",     ".q_scale",        ".k_scale",
                                               ".v_scale",          ".kv_scale",       ".prob_scale",
                                               ".scale_input",      ".comfy_quant",    ".input_global_scale",
                                               ".input_zero_point", COMFY_MARK};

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

bool tp_is_runtime_scale(const char *name)
{
    return tp_fits_any(name, tp_ends_with, TP_WORDS(runtime_suffixes));
}

/* As transformers states it, or as compressed-tensors does. */
static const tp_json *stated_block_size(const tp_json *config)
{
    const tp_json *quantization = tp_json_get(config, "quantization_config");
    const tp_json *size = tp_json_get(quantization, "weight_block_size");
    const tp_json *group = tp_json_at(tp_json_get(quantization, "config_groups"), 0);
    return size ? size : tp_json_get(tp_json_get(group, "weights"), "block_structure");
}

typedef struct pairing {
    const tp_model *source;
    const tp_tensor **scales; /* by the index of the weight */
    tp_map names;             /* of those scales */
    bool scales_are_optional;
} pairing;

/* The index of the FP8 tensor whose name is `stem` and then `ending`, or SIZE_MAX. */
static int find_fp8(tp_arena *scratch, const tp_model *source, tp_string stem, const char *ending,
                    size_t *index, tp_error *err)
{
    const char *name = tp_arena_printf(scratch, "%.*s%s", (int)stem.size, stem.data, ending);
    if (!name)
        return tp_fail_memory(err);
    if (!tp_map_find(&source->tensor_index, tp_string_of(name), index) ||
        !is_fp8(source->tensors.items[*index]->type))
        *index = SIZE_MAX;
    return 0;
}

static int pair_scale(tp_arena *scratch, pairing *pairs, const tp_tensor *tensor, tp_error *err)
{
    pairs->scales_are_optional |= tp_ends_with(tensor->name, COMFY_MARK);
    for (size_t i = 0; i < TP_COUNT_OF(endings); i++) {
        size_t weight;
        if (!tp_ends_with(tensor->name, endings[i].scale))
            continue;
        tp_string stem = {tensor->name, strlen(tensor->name) - strlen(endings[i].scale)};
        TP_TRY(find_fp8(scratch, pairs->source, stem, endings[i].weight, &weight, err));
        if (weight == SIZE_MAX || pairs->scales[weight])
            continue;
        pairs->scales[weight] = tensor;
        return tp_map_put(scratch, &pairs->names, tp_string_of(tensor->name), 0, err);
    }
    return 0;
}

/* Beside an FP8 weight that has no scale yet, whatever is called a scale is likely to be its own. */
static int refuse_unknown_scale(tp_arena *scratch, const pairing *pairs, const tp_tensor *tensor,
                                tp_error *err)
{
    const char *dot = strrchr(tensor->name, '.'), *last = dot ? dot + 1 : tensor->name;
    size_t weight;
    if (!strcasestr(last, "scale") || tp_is_runtime_scale(tensor->name))
        return 0;
    TP_TRY(find_fp8(scratch, pairs->source, (tp_string){tensor->name, (size_t)(last - tensor->name)},
                    "weight", &weight, err));
    if (weight == SIZE_MAX || pairs->scales[weight])
        return 0;
    return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                          "it seems to scale the FP8 weight beside it, in a way that is not known; if it "
                          "multiplies, rename it to %s_scale with a recipe first",
                          pairs->source->tensors.items[weight]->name);
}

static int apply(tp_arena *arena, tp_arena *scratch, tp_model *source, tp_model **scaled, tp_error *err)
{
    pairing pairs = {source, .scales = TP_NEW_ARRAY(scratch, const tp_tensor *, source->tensors.count)};
    const tp_json *config;
    if (!pairs.scales)
        return tp_fail_memory(err);
    for (size_t i = 0; i < source->tensors.count; i++)
        TP_TRY(pair_scale(scratch, &pairs, source->tensors.items[i], err));
    for (size_t i = 0; i < source->tensors.count; i++)
        TP_TRY(refuse_unknown_scale(scratch, &pairs, source->tensors.items[i], err));
    TP_TRY(tp_model_side_json(source, scratch, "config.json", &config, err));
    if (pairs.names.count == 0 && !tp_json_get(config, "quantization_config"))
        return 0;
    TP_TRY(tp_model_derive(arena, source, scaled, err));
    TP_TRY(tp_metadata_merge(&(*scaled)->metadata, &source->metadata, err));
    for (size_t i = 0; i < source->tensors.count; i++) {
        const tp_tensor *tensor = source->tensors.items[i];
        if (tp_map_find(&pairs.names, tp_string_of(tensor->name), NULL) || tp_is_runtime_scale(tensor->name))
            continue;
        if (pairs.scales[i])
            TP_TRY(scale_weight(arena, tensor, pairs.scales[i], stated_block_size(config), &tensor, err));
        else if (is_fp8(tensor->type) && tensor->shape.rank > 1 && !pairs.scales_are_optional)
            return tp_tensor_fail(tensor, err, TP_ERR_INPUT,
                                  "its FP8 scale is missing: there is no %s_scale or %s_scale_inv",
                                  tensor->name, tensor->name);
        TP_TRY(tp_model_add(*scaled, tensor, err));
    }
    return 0;
}

bool tp_model_has_fp8(const tp_model *model)
{
    for (size_t i = 0; i < model->tensors.count; i++)
        if (is_fp8(model->tensors.items[i]->type))
            return true;
    return false;
}

int tp_model_apply_fp8_scales(tp_arena *arena, tp_model *source, tp_model **scaled, tp_error *err)
{
    *scaled = source;
    tp_arena scratch = {0};
    int status = tp_model_has_fp8(source) ? apply(arena, &scratch, source, scaled, err) : 0;
    tp_arena_free(&scratch);
    return status;
}
