#include "quantize/gguf/overrides.h"

#include "base/text_file.h"
#include "format/gguf/gguf.h"

#define BLANKS " \t\r\n"

static int check_type(tp_type type, tp_error *err)
{
    bool runs =
        tp_type_is_quantized(type) || type == TP_TYPE_F32 || type == TP_TYPE_F16 || type == TP_TYPE_BF16;
    if (type == TP_TYPE_NONE)
        return 0;
    if (!runs || tp_gguf_type_id(type) < 0)
        return tp_fail(err, TP_ERR_ARGUMENT, "llama.cpp cannot run a matrix of the type %s",
                       tp_type_name(type));
    return 0;
}

static int add_rule(tp_arena *arena, const char *text, tp_overrides *overrides, tp_error *err)
{
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "a tensor's type is given as REGEX=TYPE, such as attn_v=Q6_K, not '%s'", text);
    tp_type_rule rule = {.text = text};
    TP_TRY(tp_type_parse(equals + 1, &rule.type, err));
    TP_TRY(check_type(rule.type, err));
    const char *pattern = tp_arena_copy(arena, text, (size_t)(equals - text));
    TP_TRY(pattern ? tp_regex_compile(arena, pattern, TP_REGEX_CASELESS, &rule.pattern, err)
                   : tp_fail_memory(err));
    return TP_PUSH(arena, &overrides->rules, err, rule);
}

static int add_rules_of_file(tp_arena *arena, const char *path, tp_overrides *overrides, tp_error *err)
{
    char *text, *rest;
    TP_TRY(tp_text_load(arena, path, &text, err));
    for (char *word = strtok_r(text, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest)) {
        int status = add_rule(arena, word, overrides, err);
        TP_TRY(tp_error_at(err, status, "%s", path));
    }
    return 0;
}

int tp_overrides_parse(tp_arena *arena, const tp_quantize_options *options, tp_overrides *overrides,
                       tp_error *err)
{
    *overrides = (tp_overrides){.options = options, .keys.arena = arena};
    TP_TRY(check_type(options->output_type, err));
    TP_TRY(check_type(options->embedding_type, err));
    for (const char *const *rule = options->tensor_types; rule && *rule; rule++)
        TP_TRY(add_rule(arena, *rule, overrides, err));
    for (const char *const *path = options->tensor_type_files; path && *path; path++)
        TP_TRY(add_rules_of_file(arena, *path, overrides, err));
    for (const char *const *word = options->override_kv; word && *word; word++) {
        tp_key_edit edit;
        int status = tp_key_edit_parse(arena, *word, &edit, err);
        TP_TRY(tp_error_at(err, status, "--override-kv %s", *word));
        if (!edit.kind)
            return tp_fail(err, TP_ERR_ARGUMENT,
                           "--override-kv takes KEY=TYPE:VALUE with int, float, bool or str, not '%s'",
                           *word);
        TP_TRY(TP_PUSH(arena, &overrides->edits, err, edit));
    }
    return 0;
}

int tp_overrides_set_keys(tp_overrides *overrides, tp_model *gguf, const tp_context *context, tp_error *err)
{
    for (const tp_key_edit *edit = overrides->edits.items; edit != TP_END(&overrides->edits); edit++) {
        int status = tp_key_edit_apply(edit, gguf, context, err);
        TP_TRY(tp_error_at(err, status, "--override-kv"));
        TP_TRY(
            tp_metadata_set(&overrides->keys, edit->key, *tp_metadata_find(&gguf->metadata, edit->key), err));
    }
    return 0;
}

tp_type tp_overrides_type(const tp_overrides *overrides, const tp_network *network, const tp_weight *weight)
{
    const tp_quantize_options *options = overrides->options;
    if (weight->role == TP_ROLE_KEPT || (weight->role == TP_ROLE_OUTPUT && options->leave_output))
        return weight->tensor->type;
    if (weight->role == TP_ROLE_EMBEDDING && options->embedding_type)
        return options->embedding_type;
    if (weight->role == TP_ROLE_OUTPUT && options->output_type)
        return options->output_type;
    for (size_t i = 0; i < overrides->rules.count; i++)
        if (tp_regex_search(overrides->rules.items[i].pattern, weight->tensor->name))
            return overrides->rules.items[i].type;
    if (weight->role == TP_ROLE_UNKNOWN)
        return weight->tensor->type;
    return tp_weight_is_output(network, weight) ? options->output_type : TP_TYPE_NONE;
}

void tp_overrides_warn_unused(const tp_overrides *overrides, const tp_network *network,
                              const tp_context *context)
{
    for (size_t i = 0; i < overrides->rules.count; i++) {
        const tp_type_rule *rule = &overrides->rules.items[i];
        bool used = false;
        for (size_t at = 0; !used && at < network->count; at++)
            used = network->weights[at].role != TP_ROLE_KEPT &&
                   tp_regex_search(rule->pattern, network->weights[at].tensor->name);
        if (!used)
            tp_warn(context, "--tensor-type %s matches no tensor that can be quantized", rule->text);
    }
}
