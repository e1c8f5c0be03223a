/* A checkpoint does not say which of its matrices are linear layers. To quantize any other would give a model
 * that loads with random weights in its place, whereas a float layer is always right. So only names that we
 * know are quantized. */
#include "base/regex.h"
#include "base/words.h"
#include "quantize/safetensors/job.h"

typedef enum rule_effect {
    LINEAR,
    TABLE,
    HEAD,    /* is listed by its pattern even if the checkpoint lacks it, as it does a tied one */
    TOWER,   /* is listed by its pattern too, as loaders move it */
    RENAMED, /* stays float and is too, as they rename it */
    FLOAT,
} rule_effect;

typedef enum rule_scope {
    ALWAYS,
    IN_MLX,
    IN_COMPRESSED_TENSORS,
    IN_PACKED_COMPRESSED_TENSORS, /* where a layer has no `weight`, which transformers may look for */
} rule_scope;

#define SPARED RENAMED, "stays float, as transformers cannot load it otherwise"

/* The first whose pattern occurs in a module's name decides. They must suit Python too. */
/* clang-format off */
static const struct rule {
    const char *model_type; /* NULL for all */
    rule_scope scope;
    const char *pattern;
    rule_effect effect;
    const char *note;
} rules[] = {
    {NULL, ALWAYS,
     "(visual|vision_|audio_|image_encoder|speech_|multi_modal_projector|mm_projector|embed_vision|embed_audio|connector)",
     TOWER, "stays float, as all of a vision or audio tower does"},
    {NULL, ALWAYS,
     "(lm_head|embed_out$|proj_out$|output_layer$|output_projection$|predictions\\.decoder$|vocab_projector$)",
     HEAD, "stays float, as the output layer"},
    {NULL, ALWAYS, "(\\.gate|router|shared_expert_gate|\\.gate\\.wg)$|\\.router\\.",
     RENAMED, "stays float, as a router"},
    {NULL, ALWAYS, "linear_attn\\.|\\.(dt_proj|x_proj|weights_proj)$|altup|per_layer_",
     FLOAT, "stays float, as loaders expect of this kind of layer"},
    {NULL, IN_MLX, "\\.kv_b_proj$", FLOAT, "stays float, as mlx-lm takes it apart"},
    {"gpt_bigcode", IN_PACKED_COMPRESSED_TENSORS, "\\.c_proj$", SPARED},
    {"mamba", IN_PACKED_COMPRESSED_TENSORS, "\\.out_proj$", SPARED},
    {"falcon_mamba", IN_PACKED_COMPRESSED_TENSORS, "\\.out_proj$", SPARED},
    {"mamba2", IN_PACKED_COMPRESSED_TENSORS, "\\.out_proj$", SPARED},
    {"nomic_bert", IN_COMPRESSED_TENSORS, "\\.(Wqkv|fc1[12]|([qkv]|up|gate)_proj)$", SPARED},
    {NULL, ALWAYS, "(^|\\.)(embed_tokens|tok_embeddings|word_embeddings|embed_in|wte)$", TABLE, NULL},
    {NULL, ALWAYS,
     "\\.[0-9]+\\.(.*\\.)?([a-z_]+_proj|kv_a_proj_with_mqa|w[123qkvo]|wqkv|wi|wi_[01]|W_pack|Wqkv|fc[12]|fc_in|fc_out|"
     "c_attn|c_fc|dense|dense_h_to_4h|dense_4h_to_h|query_key_value|query|key|value|[qkvo]|"
     "input_linear|output_linear|[qkv]_lin|out_lin|lin[12])$",
     LINEAR, NULL},
};
/* clang-format on */

typedef struct chooser {
    tp_serving_job *job;
    tp_regex *rules[TP_COUNT_OF(rules)]; /* NULL for those that do not apply */
    bool rule_is_used[TP_COUNT_OF(rules)];
    TP_VECTOR(tp_regex *) excluded;
    bool *exclusion_is_used;
} chooser;

static bool applies(const tp_serving_job *job, const struct rule *rule)
{
    const bool is_compressed = job->scheme->layout == TP_LAYOUT_COMPRESSED_TENSORS;
    const bool is_packed = job->scheme->storage->parts[TP_PART_CODES].packing != TP_PACK_NONE;
    const bool in_scope[] = {[ALWAYS] = true,
                             [IN_MLX] = job->scheme->layout == TP_LAYOUT_MLX,
                             [IN_COMPRESSED_TENSORS] = is_compressed,
                             [IN_PACKED_COMPRESSED_TENSORS] = is_compressed && is_packed};
    return in_scope[rule->scope] &&
           (!rule->model_type || tp_string_is(tp_serving_model_type(job), rule->model_type));
}

static int compile(chooser *c, tp_error *err)
{
    tp_arena *arena = c->job->arena;
    for (size_t i = 0; i < TP_COUNT_OF(rules); i++)
        if (applies(c->job, &rules[i]))
            TP_TRY(tp_regex_compile(arena, rules[i].pattern, TP_REGEX_CASED, &c->rules[i], err));
    for (const char *const *pattern = c->job->options->exclude; pattern && *pattern; pattern++) {
        tp_regex *regex;
        TP_TRY(tp_regex_compile(arena, *pattern, TP_REGEX_CASED, &regex, err));
        TP_TRY(TP_PUSH(arena, &c->excluded, err, regex));
    }
    c->exclusion_is_used = TP_NEW_ARRAY(arena, bool, c->excluded.count);
    return c->exclusion_is_used ? 0 : tp_fail_memory(err);
}

static bool is_excluded(const chooser *c, const char *module, const tp_tensor *tensor)
{
    bool found = false;
    for (size_t i = 0; i < c->excluded.count; i++)
        if (tp_regex_search(c->excluded.items[i], module) ||
            tp_regex_search(c->excluded.items[i], tensor->name))
            found = c->exclusion_is_used[i] = true;
    return found;
}

/* mlx-lm drops the weight of a head that may be tied, but not its scales. */
static bool is_own_head(const tp_serving_job *job, const tp_layer *layer)
{
    return tp_ends_with(layer->module, "lm_head") &&
           !tp_json_bool(tp_serving_setting(job, "tie_word_embeddings"), true);
}

static void apply_rules(chooser *c, tp_layer *layer)
{
    const bool is_mlx = c->job->scheme->layout == TP_LAYOUT_MLX;
    layer->kind = TP_LAYER_FLOAT;
    for (size_t i = 0; i < TP_COUNT_OF(rules); i++) {
        const rule_effect effect = rules[i].effect;
        if (!c->rules[i] || !tp_regex_search(c->rules[i], layer->module))
            continue;
        layer->is_in_tower = effect == TOWER;
        c->job->has_towers |= layer->is_in_tower;
        c->rule_is_used[i] = true;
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

static bool is_mlx_stack(const tp_serving_job *job, const tp_layer *layer)
{
    const tp_tensor *tensor = layer->tensor;
    return job->scheme->layout == TP_LAYOUT_MLX && tensor->shape.rank == 3 &&
           tp_ends_with(tensor->name, "_proj.weight") &&
           (tensor != tp_layer_source(job, layer) || strstr(tensor->name, ".switch_"));
}

/* DBRX has them one below the other, in a matrix. */
static bool holds_experts(const tp_tensor *tensor)
{
    const char *name = tensor->name;
    if (tensor->shape.rank == 2)
        return strstr(name, ".experts.mlp.") && !tp_ends_with(name, ".weight");
    return tensor->shape.rank > 2 &&
           (strstr(name, "experts") || strstr(name, "moe.") || strstr(name, ".switch_"));
}

int tp_serving_keep_experts(tp_serving_job *job, tp_layer *layer, tp_error *err)
{
    const char *name = layer->tensor->name, *block_end = strstr(name, ".experts.");
    if (!block_end && (block_end = strstr(name, "moe.")))
        block_end += strlen("moe");
    layer->module =
        block_end ? tp_arena_printf(job->arena, "%.*s.experts", (int)(block_end - name), name) : name;
    if (!layer->module)
        return tp_fail_memory(err);
    const bool is_listed = tp_map_find(&job->float_experts, tp_string_of(layer->module), NULL);
    layer->kind = is_listed ? TP_LAYER_OTHER : TP_LAYER_FLOAT;
    layer->holds_experts = true;
    return tp_map_put(job->arena, &job->float_experts, tp_string_of(layer->module), 0, err);
}

/* Experts that matrices.c left in one tensor. */
static int choose_for_experts(tp_serving_job *job, tp_layer *layer, tp_error *err)
{
    if (job->scheme->layout == TP_LAYOUT_MLX || strstr(layer->tensor->name, ".switch_") ||
        !tp_type_is_float(layer->tensor->type))
        return tp_tensor_fail(
            layer->tensor, err, TP_ERR_UNSUPPORTED,
            "holds all experts in one tensor, and we do not know how loaders of %s want them; "
            "quantize the original model to GGUF",
            tp_layout_name(job->scheme->layout));
    const char *reason = job->mixture && job->mixture->is_served_whole
                             ? "vLLM and SGLang load no quantized experts of this model from this layout"
                             : "no loader is known to take quantized experts of this model";
    if (!job->float_experts.count)
        tp_warn(job->context, "the experts stay float, as %s; GGUF can hold them quantized", reason);
    layer->note = tp_arena_printf(job->arena, "stays float, as %s", reason);
    return layer->note ? tp_serving_keep_experts(job, layer, err) : tp_fail_memory(err);
}

static int choose(chooser *c, tp_layer *layer, tp_error *err)
{
    const tp_tensor *tensor = layer->tensor;
    const bool is_stack = is_mlx_stack(c->job, layer);
    if (!is_stack && holds_experts(tensor)) {
        (void)is_excluded(c, tensor->name, tensor);
        return choose_for_experts(c->job, layer, err);
    }
    if ((tensor->shape.rank != 2 && !is_stack) || !tp_ends_with(tensor->name, ".weight"))
        return 0;
    layer->module = tp_arena_copy(c->job->arena, tensor->name, strlen(tensor->name) - strlen(".weight"));
    if (!layer->module)
        return tp_fail_memory(err);
    apply_rules(c, layer);
    if (!is_excluded(c, layer->module, tensor) || layer->kind != TP_LAYER_QUANTIZED)
        return 0;
    layer->kind = TP_LAYER_FLOAT;
    layer->note = "stays float, by --exclude";
    c->job->has_exclusions = true;
    return 0;
}

int tp_serving_choose_layers(tp_serving_job *job, tp_error *err)
{
    chooser c = {.job = job};
    TP_TRY(compile(&c, err));
    for (tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++)
        TP_TRY(choose(&c, layer, err));
    for (size_t i = 0; i < TP_COUNT_OF(rules); i++)
        if (rules[i].effect == HEAD ||
            (c.rule_is_used[i] && (rules[i].effect == TOWER || rules[i].effect == RENAMED)))
            TP_TRY(TP_PUSH(job->arena, &job->float_patterns, err, rules[i].pattern));
    for (size_t i = 0; i < c.excluded.count; i++)
        if (!c.exclusion_is_used[i])
            tp_warn(job->context, "--exclude '%s' matches no layer", job->options->exclude[i]);
    return tp_serving_fuse_floats(job, err);
}
