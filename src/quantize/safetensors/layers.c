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
/* clang-format on */

/* Their layers are transformers' Conv1D, which is a linear one transposed. */
static const char *const transposed_models[] = {"gpt2", "gpt-sw3", "openai-gpt", "imagegpt",
                                                "decision_transformer"};

typedef struct chooser {
    tp_serving_job *job;
    tp_regex *rules[TP_COUNT_OF(rules)];
    TP_VECTOR(tp_regex *) excluded;
    bool *exclusion_is_used;
} chooser;

static int compile(chooser *c, tp_error *err)
{
    tp_arena *arena = c->job->arena;
    for (size_t i = 0; i < TP_COUNT_OF(rules); i++)
        TP_TRY(tp_regex_compile(arena, rules[i].pattern, TP_REGEX_CASED, &c->rules[i], err));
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

static int choose(const chooser *c, tp_layer *layer, tp_error *err)
{
    const tp_tensor *tensor = layer->tensor;
    if (tensor->shape.rank > 2 && (strstr(tensor->name, "experts") || strstr(tensor->name, "moe.")))
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                              "holds all experts in one tensor, but these layouts need a matrix for each; "
                              "quantize this model to GGUF");
    if (tensor->shape.rank != 2 || !tp_ends_with(tensor->name, ".weight"))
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

static int check_model_type(const tp_serving_job *job, tp_error *err)
{
    tp_string type = tp_json_string(tp_json_get(job->checkpoint.config, "model_type"));
    if (tp_string_is_among(type, TP_WORDS(transposed_models)))
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: a %s model has Conv1D layers, but these layouts are for linear ones; quantize "
                       "it to GGUF",
                       job->checkpoint.stored->location, type.data);
    return 0;
}

int tp_serving_choose_layers(tp_serving_job *job, tp_error *err)
{
    const tp_model *values = job->checkpoint.values;
    chooser c = {.job = job};
    TP_TRY(check_model_type(job, err));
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
    for (size_t i = 0; i < c.excluded.count; i++)
        if (!c.exclusion_is_used[i])
            tp_warn(job->context, "--exclude '%s' matches no layer", job->options->exclude[i]);
    return tp_serving_fuse_floats(job, err);
}
