/* A checkpoint does not say which of its matrices are linear layers. To quantize any other would give a model
 * that loads with random weights in its place, whereas a float layer is always right. So only names that we
 * know are quantized. */
#include "base/regex.h"
#include "base/words.h"
#include "quantize/safetensors/job.h"

typedef enum rule_effect {
    LINEAR,
    TABLE,
    HEAD,   /* is listed even if the checkpoint lacks it, as it does a tied one */
    TOWER,  /* is listed by its pattern too, as loaders move it */
    ROUTER, /* is too, as they rename it */
    FLOAT,
    MLX_FLOAT,
} rule_effect;

/* The first whose pattern occurs in a module's name decides. They must suit Python too. */
/* clang-format off */
static const struct {
    const char *pattern;
    rule_effect effect;
    const char *note;
} rules[] = {
    {"(visual|vision_|audio_|image_encoder|speech_|multi_modal_projector|mm_projector|embed_vision|embed_audio|connector)",
     TOWER, "stays float, as all of a vision or audio tower does"},
    {"(lm_head|embed_out$|proj_out$|output_layer$|output_projection$|predictions\\.decoder$|vocab_projector$)",
     HEAD, "stays float, as the output layer"},
    {"(\\.gate|router|shared_expert_gate|\\.gate\\.wg)$|\\.router\\.", ROUTER, "stays float, as a router"},
    {"linear_attn\\.|\\.(dt_proj|x_proj|weights_proj)$|altup|per_layer_",
     FLOAT, "stays float, as loaders expect of this kind of layer"},
    {"\\.kv_b_proj$", MLX_FLOAT, "stays float, as mlx-lm takes it apart"},
    {"(^|\\.)(embed_tokens|tok_embeddings|word_embeddings|embed_in|wte)$", TABLE, NULL},
    {"\\.[0-9]+\\.(.*\\.)?([a-z_]+_proj|kv_a_proj_with_mqa|w[123qkvo]|wqkv|wi|wi_[01]|W_pack|Wqkv|fc[12]|fc_in|fc_out|"
     "c_attn|c_fc|dense|dense_h_to_4h|dense_4h_to_h|query_key_value|query|key|value|[qkvo]|"
     "input_linear|output_linear|[qkv]_lin|out_lin|lin[12])$",
     LINEAR, NULL},
};

/* Layers of single models that transformers cannot load from compressed-tensors, under both their names. */
static const struct {
    const char *model_type, *pattern;
    bool only_if_packed; /* it looks for their `weight` */
} spared[] = {
    {"gpt_bigcode", "\\.c_proj$", true},
    {"mamba", "\\.out_proj$", true},
    {"falcon_mamba", "\\.out_proj$", true},
    {"mamba2", "\\.out_proj$", true},
    {"nomic_bert", "\\.(Wqkv|fc1[12]|([qkv]|up|gate)_proj)$", false},
};
/* clang-format on */

typedef struct chooser {
    tp_serving_job *job;
    tp_regex *rules[TP_COUNT_OF(rules)];
    tp_regex *spared; /* may be NULL */
    const char *spared_pattern;
    TP_VECTOR(tp_regex *) excluded;
    bool *exclusion_is_used;
} chooser;

static const char *spared_pattern_of(const tp_serving_job *job)
{
    const bool is_packed = job->scheme->storage->parts[TP_PART_CODES].packing != TP_PACK_NONE;
    for (size_t i = 0; i < TP_COUNT_OF(spared) && job->scheme->layout == TP_LAYOUT_COMPRESSED_TENSORS; i++)
        if (tp_string_is(tp_serving_model_type(job), spared[i].model_type) &&
            (is_packed || !spared[i].only_if_packed))
            return spared[i].pattern;
    return NULL;
}

static int compile(chooser *c, tp_error *err)
{
    tp_arena *arena = c->job->arena;
    for (size_t i = 0; i < TP_COUNT_OF(rules); i++)
        TP_TRY(tp_regex_compile(arena, rules[i].pattern, TP_REGEX_CASED, &c->rules[i], err));
    if (c->spared_pattern)
        TP_TRY(tp_regex_compile(arena, c->spared_pattern, TP_REGEX_CASED, &c->spared, err));
    for (const char *const *pattern = c->job->options->exclude; pattern && *pattern; pattern++) {
        tp_regex *regex;
        TP_TRY(tp_regex_compile(arena, *pattern, TP_REGEX_CASED, &regex, err));
        TP_TRY(TP_PUSH(arena, &c->excluded, err, regex));
    }
    c->exclusion_is_used = TP_NEW_ARRAY(arena, bool, c->excluded.count);
    return c->exclusion_is_used ? 0 : tp_fail_memory(err);
}

static bool is_excluded(const chooser *c, const tp_layer *layer)
{
    bool found = false;
    for (size_t i = 0; i < c->excluded.count; i++)
        if (tp_regex_search(c->excluded.items[i], layer->module) ||
            tp_regex_search(c->excluded.items[i], layer->tensor->name))
            found = c->exclusion_is_used[i] = true;
    return found;
}

/* mlx-lm drops the weight of a head that may be tied, but not its scales. */
static bool is_own_head(const tp_serving_job *job, const tp_layer *layer)
{
    return tp_ends_with(layer->module, "lm_head") &&
           !tp_json_bool(tp_serving_setting(job, "tie_word_embeddings"), true);
}

static void apply_rules(const chooser *c, tp_layer *layer)
{
    const bool is_mlx = c->job->scheme->layout == TP_LAYOUT_MLX;
    layer->kind = TP_LAYER_FLOAT;
    if (c->spared && tp_regex_search(c->spared, layer->module)) {
        layer->note = "stays float, as transformers cannot load it otherwise";
        return;
    }
    for (size_t i = 0; i < TP_COUNT_OF(rules); i++) {
        const rule_effect effect = rules[i].effect;
        if ((effect == MLX_FLOAT && !is_mlx) || !tp_regex_search(c->rules[i], layer->module))
            continue;
        layer->is_in_tower = effect == TOWER;
        c->job->has_towers |= layer->is_in_tower;
        c->job->has_routers |= effect == ROUTER;
        layer->is_table = effect == TABLE;
        if (effect == LINEAR ||
            (is_mlx && (effect == TABLE || (effect == HEAD && is_own_head(c->job, layer)))))
            layer->kind = TP_LAYER_QUANTIZED;
        else if (effect == TABLE)
            layer->kind = TP_LAYER_OTHER;
        else
            layer->note = rules[i].note;
        return;
    }
    layer->note = "stays float, as it is not known to be a linear layer";
}

static bool is_mlx_stack(const tp_serving_job *job, const tp_tensor *tensor)
{
    return job->scheme->layout == TP_LAYOUT_MLX && tensor->shape.rank == 3 &&
           tp_ends_with(tensor->name, "_proj.weight") &&
           (job->splits_experts || strstr(tensor->name, ".switch_"));
}

static int choose(const chooser *c, tp_layer *layer, tp_error *err)
{
    const tp_tensor *tensor = layer->tensor;
    const bool is_stack = is_mlx_stack(c->job, tensor);
    if (tensor->shape.rank > 2 && !is_stack &&
        (strstr(tensor->name, "experts") || strstr(tensor->name, "moe.") || strstr(tensor->name, ".switch_")))
        return tp_tensor_fail(
            tensor, err, TP_ERR_UNSUPPORTED,
            "holds all experts in one tensor, and we do not know how loaders of %s want them; "
            "quantize the original model to GGUF",
            tp_layout_name(c->job->scheme->layout));
    if ((tensor->shape.rank != 2 && !is_stack) || !tp_ends_with(tensor->name, ".weight"))
        return 0;
    layer->module = tp_arena_copy(c->job->arena, tensor->name, strlen(tensor->name) - strlen(".weight"));
    if (!layer->module)
        return tp_fail_memory(err);
    apply_rules(c, layer);
    if (!is_excluded(c, layer) || layer->kind != TP_LAYER_QUANTIZED)
        return 0;
    layer->kind = TP_LAYER_FLOAT;
    layer->note = "stays float, by --exclude";
    c->job->has_exclusions = true;
    return 0;
}

int tp_serving_choose_layers(tp_serving_job *job, tp_error *err)
{
    const tp_model *values = job->matrices;
    chooser c = {.job = job, .spared_pattern = spared_pattern_of(job)};
    TP_TRY(compile(&c, err));
    for (size_t i = 0; i < values->tensors.count; i++) {
        tp_layer layer = {.tensor = values->tensors.items[i], .place = i};
        TP_TRY(choose(&c, &layer, err));
        TP_TRY(TP_PUSH(job->arena, &job->layers, err, layer));
    }
    for (size_t i = 0; i < TP_COUNT_OF(rules); i++)
        if ((rules[i].effect == TOWER && job->has_towers) || rules[i].effect == HEAD ||
            (rules[i].effect == ROUTER && job->has_routers))
            TP_TRY(TP_PUSH(job->arena, &job->float_patterns, err, rules[i].pattern));
    if (c.spared_pattern)
        TP_TRY(TP_PUSH(job->arena, &job->float_patterns, err, c.spared_pattern));
    for (size_t i = 0; i < c.excluded.count; i++)
        if (!c.exclusion_is_used[i])
            tp_warn(job->context, "--exclude '%s' matches no layer", job->options->exclude[i]);
    return tp_serving_fuse_floats(job, err);
}
