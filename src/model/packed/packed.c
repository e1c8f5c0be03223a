#include "model/packed/packed.h"

#include <inttypes.h>

#include "base/checked.h"
#include "model/fp8.h"
#include "model/packed/blocks.h"
#include "model/packed/families.h"
#include "tensor/layout.h"

#define STACKED_EXPERTS ".switch_mlp."

typedef struct layout {
    const char *name;
    const char *ending;  /* of the tensor that gives a layer away */
    tp_type type;        /* of that tensor, where its name alone does not */
    const char *partner; /* or the ending of another that must be there too */
    int (*read)(tp_packed_layer *layer, const tp_tensor *tensor);
} layout;

static int refuse_fp4_bytes(tp_packed_layer *layer, const tp_tensor *weight)
{
    (void)weight;
    return tp_fail(
        layer->err, TP_ERR_UNSUPPORTED,
        "it is already quantized to U8, as ModelOpt, Quark and ComfyUI store NVFP4 and MXFP4, in a "
        "layout that is not read; start from the original checkpoint");
}

static const layout layouts[] = {
    {"GPTQ or AWQ", ".qweight", .read = tp_read_gptq_or_awq},
    {"compressed-tensors", ".weight_packed", .read = tp_read_compressed_tensors},
    {"compressed-tensors", ".weight", TP_TYPE_I8, ".weight_scale", tp_read_compressed_tensors},
    {"MLX", ".weight", TP_TYPE_U32, ".scales", tp_read_mlx},
    {"bitsandbytes", ".weight.quant_state.bitsandbytes__nf4", .read = tp_read_bitsandbytes_4bit},
    {"bitsandbytes", ".weight.quant_state.bitsandbytes__fp4", .read = tp_read_bitsandbytes_4bit},
    {"bitsandbytes", ".SCB", .read = tp_read_bitsandbytes_8bit},
    {"4-bit floats", ".weight", TP_TYPE_U8, ".weight_scale", refuse_fp4_bytes},
};

static bool has_partner(const tp_model *model, const tp_tensor *tensor, const layout *kind)
{
    tp_arena scratch = {0};
    const char *name = tp_arena_printf(&scratch, "%.*s%s", (int)(strlen(tensor->name) - strlen(kind->ending)),
                                       tensor->name, kind->partner);
    bool found = !name || tp_model_find(model, name);
    tp_arena_free(&scratch);
    return found;
}

static const layout *layout_of(const tp_model *model, const tp_tensor *tensor)
{
    for (const layout *kind = layouts; kind < layouts + TP_COUNT_OF(layouts); kind++)
        if (tp_ends_with(tensor->name, kind->ending) &&
            (!kind->type || (tensor->type == kind->type && has_partner(model, tensor, kind))))
            return kind;
    return NULL;
}

const char *tp_packed_layout(const tp_model *model)
{
    for (size_t i = 0; i < model->tensors.count; i++) {
        const layout *kind = layout_of(model, model->tensors.items[i]);
        if (kind)
            return kind->name;
    }
    return NULL;
}

const tp_json *tp_packed_settings(const tp_json *config)
{
    static const char *const keys[] = {"quantization", "quantization_config", "compression_config"};
    const tp_json *homes[] = {config, tp_json_get(config, "text_config")};
    for (size_t home = 0; home < TP_COUNT_OF(homes); home++)
        for (size_t i = 0; i < TP_COUNT_OF(keys); i++)
            if (tp_json_is(tp_json_get(homes[home], keys[i]), TP_JSON_OBJECT))
                return tp_json_get(homes[home], keys[i]);
    return NULL;
}

const char *tp_packed_method(const tp_json *config)
{
    return tp_json_string(tp_json_get(tp_packed_settings(config), "quant_method")).data;
}

/* Most files that list each column's group have them in order. */
static int drop_ordered_groups(tp_packed_layer *layer)
{
    const tp_tensor *groups = layer->groups;
    uint64_t length = layer->scaled.group.dims[1];
    if (groups->type != TP_TYPE_I32 || groups->count != tp_tensor_row_length(layer->scaled.codes))
        return tp_tensor_fail(groups, layer->err, TP_ERR_INPUT,
                              "must be I32, with one number for each input");
    uint32_t *numbers = tp_malloc(groups->bytes);
    int status = numbers ? tp_tensor_get_raw(groups, 0, groups->count, numbers, layer->err)
                         : tp_fail_memory(layer->err);
    size_t ordered = 0;
    while (status == 0 && ordered < groups->count && numbers[ordered] == ordered / length)
        ordered++;
    tp_free(numbers);
    layer->groups = ordered == groups->count ? NULL : groups;
    return status;
}

static int add_turned(const tp_packed_layer *layer, const char *name, tp_model *turned)
{
    tp_scaled scaled = layer->turned;
    const tp_tensor *weight;
    scaled.group = (tp_shape){2, {layer->scaled.group.dims[1], 1}};
    TP_TRY(tp_tensor_scaled(layer->arena, &scaled, &weight, layer->err));
    TP_TRY(tp_tensor_rename(layer->arena, weight, name, &weight, layer->err));
    return tp_model_add(turned, weight, layer->err);
}

static int make_weight(tp_packed_layer *layer, tp_unpacking *unpacking, const tp_tensor **weight)
{
    const char *name = tp_arena_printf(layer->arena, "%s.weight", layer->name);
    if (!name)
        return tp_fail_memory(layer->err);
    *weight = NULL;
    if (layer->groups)
        TP_TRY(drop_ordered_groups(layer));
    if (layer->wants_turned && layer->turned.codes && !layer->groups)
        TP_TRY(add_turned(layer, name, unpacking->turned));
    if (unpacking->keeps_codes)
        TP_TRY(tp_packed_to_blocks(layer, weight));
    unpacking->has_decoded |= !*weight;
    if (!*weight)
        TP_TRY(layer->groups
                   ? tp_tensor_regrouped(layer->arena, &layer->scaled, layer->groups, weight, layer->err)
                   : tp_tensor_scaled(layer->arena, &layer->scaled, weight, layer->err));
    if (layer->shape.rank)
        TP_TRY(tp_tensor_reshape(layer->arena, *weight, &layer->shape, weight, layer->err));
    return tp_tensor_rename(layer->arena, *weight, name, weight, layer->err);
}

/* MLX stacks the experts, and names Mixtral's as it does the others'. */
static const char *expert_name(tp_arena *arena, const char *stacked, const char *mark, uint64_t expert)
{
    static const char *const mixtral[][2] = {
        {"gate_proj.", "w1."}, {"down_proj.", "w2."}, {"up_proj.", "w3."}};
    const char *part = "", *rest = mark + strlen(STACKED_EXPERTS);
    for (size_t i = 0; strstr(stacked, "block_sparse_moe") && i < TP_COUNT_OF(mixtral); i++)
        if (tp_starts_with(rest, mixtral[i][0])) {
            part = mixtral[i][1];
            rest += strlen(mixtral[i][0]);
        }
    return tp_arena_printf(arena, "%.*s.experts.%" PRIu64 ".%s%s", (int)(mark - stacked), stacked, expert,
                           part, rest);
}

static int add_weight(tp_model *real, const tp_tensor *weight, bool keeps_stacks, tp_error *err)
{
    const char *mark = strstr(weight->name, STACKED_EXPERTS);
    if (!mark || keeps_stacks || weight->shape.rank != 3)
        return tp_model_add(real, weight, err);
    tp_shape shape = {2, {weight->shape.dims[1], weight->shape.dims[2]}};
    uint64_t count = shape.dims[0] * shape.dims[1];
    for (uint64_t expert = 0; expert < weight->shape.dims[0]; expert++) {
        const char *name = expert_name(real->arena, weight->name, mark, expert);
        const tp_tensor *one;
        TP_TRY(name ? tp_tensor_slice(real->arena, weight, expert * count, count, &one, err)
                    : tp_fail_memory(err));
        TP_TRY(tp_tensor_reshape(real->arena, one, &shape, &one, err));
        TP_TRY(tp_tensor_rename(real->arena, one, name, &one, err));
        TP_TRY(tp_model_add(real, one, err));
    }
    return 0;
}

static size_t count_ending_in(const tp_model *model, const char *ending)
{
    size_t count = 0;
    for (size_t i = 0; i < model->tensors.count; i++)
        count += tp_ends_with(model->tensors.items[i]->name, ending);
    return count;
}

/* AutoGPTQ gives every packed layer a bias, of zeros where the architecture has none. */
static int drop_made_up_bias(const tp_packed_layer *layer, const tp_json *config)
{
    const char *name = tp_arena_printf(layer->arena, "%s.bias", layer->name);
    if (!name)
        return tp_fail_memory(layer->err);
    const tp_tensor *bias = tp_model_find(layer->model, name);
    const char *setting = strstr(name, "attn.") ? "attention_bias" : "mlp_bias";
    if (!bias || tp_json_bool(tp_json_get(config, setting), false))
        return 0;
    float values[256];
    for (uint64_t first = 0; first < bias->count; first += TP_COUNT_OF(values)) {
        size_t count = tp_min(TP_COUNT_OF(values), bias->count - first);
        TP_TRY(tp_tensor_get_floats(bias, first, count, values, layer->err));
        for (size_t i = 0; i < count; i++)
            if (values[i] != 0)
                return 0;
    }
    return tp_packed_find(layer, ".bias", &bias);
}

/* A tensor that is no part of a packed layer. AutoAWQ divides some activations by scales of their own, and
 * the next layer's weights make up for that. */
static int add_other(tp_model *real, const tp_tensor *tensor, bool keeps_stacks, tp_error *err)
{
    if (tp_ends_with(tensor->name, ".act.scales") || tp_ends_with(tensor->name, ".gelu_impl.scales"))
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                              "AWQ scales an activation here, which the plain architecture does not; start "
                              "from the original checkpoint");
    return tp_is_runtime_scale(tensor->name) ? 0 : add_weight(real, tensor, keeps_stacks, err);
}

int tp_model_unpack(tp_arena *arena, const tp_model *packed, tp_unpacking *unpacking, tp_model **real,
                    tp_error *err)
{
    const tp_tensor **weights = TP_NEW_ARRAY(arena, const tp_tensor *, packed->tensors.count);
    const tp_string model_type = tp_json_string(tp_json_get(unpacking->config, "model_type"));
    const tp_mixture *mixture = tp_mixture_of(model_type);
    const bool wants_turned = tp_has_conv1d_layers(model_type) || (mixture && mixture->is_transposed);
    const bool keeps_stacks = mixture && !mixture->is_published_apart; /* restore.c joins those */
    tp_map used = {0};
    bool all_have_biases = count_ending_in(packed, ".bias") == count_ending_in(packed, ".qweight");
    TP_TRY(weights ? tp_model_derive(arena, packed, real, err) : tp_fail_memory(err));
    TP_TRY(tp_model_new(arena, &unpacking->turned, err));
    for (size_t i = 0; i < packed->tensors.count; i++) {
        const tp_tensor *tensor = packed->tensors.items[i];
        const layout *kind = layout_of(packed, tensor);
        if (!kind)
            continue;
        const char *name = tp_arena_copy(arena, tensor->name, strlen(tensor->name) - strlen(kind->ending));
        tp_packed_layer layer = {arena,        packed,    tp_packed_settings(unpacking->config), name, &used,
                                 wants_turned, .err = err};
        int status = name ? kind->read(&layer, tensor) : tp_fail_memory(err);
        TP_TRY(tp_error_at(err, status, "%s: tensor '%s'", packed->location, tensor->name));
        TP_TRY(make_weight(&layer, unpacking, &weights[i]));
        if (all_have_biases)
            TP_TRY(drop_made_up_bias(&layer, unpacking->config));
    }
    for (size_t i = 0; i < packed->tensors.count; i++) {
        const tp_tensor *tensor = packed->tensors.items[i];
        if (weights[i])
            TP_TRY(add_weight(*real, weights[i], keeps_stacks, err));
        else if (!tp_map_find(&used, tp_string_of(tensor->name), NULL))
            TP_TRY(add_other(*real, tensor, keeps_stacks, err));
    }
    return tp_metadata_merge(&(*real)->metadata, &packed->metadata, err);
}
