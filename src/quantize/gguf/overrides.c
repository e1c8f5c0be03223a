#include "quantize/gguf/overrides.h"

#include <math.h>

#include "base/text_file.h"
#include "format/gguf/gguf.h"
#include "kernel/kernels.h"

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
    if (!tp_kernels_get()->encode[type])
        return tp_fail(err, TP_ERR_UNSUPPORTED, "encoding to %s is not supported", tp_type_name(type));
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

/* llama.cpp wants counts and ids as u32, and reals as f32. */
static int add_key(const char *text, tp_metadata *keys, tp_error *err)
{
    const char *equals = strchr(text, '='), *colon = equals ? strchr(equals, ':') : NULL;
    if (!colon || equals == text)
        return tp_fail(err, TP_ERR_ARGUMENT, "--override-kv takes KEY=TYPE:VALUE, not '%s'", text);
    const char *key = tp_arena_copy(keys->arena, text, (size_t)(equals - text));
    if (!key)
        return tp_fail_memory(err);
    if (tp_gguf_is_layout_key(key))
        return tp_fail(err, TP_ERR_ARGUMENT, "--override-kv cannot set %s, which describes the file's layout",
                       key);

    tp_string kind = {equals + 1, (size_t)(colon - equals - 1)}, value = tp_string_of(colon + 1);
    int64_t whole;
    double real;
    if (tp_string_is(kind, "str"))
        return tp_metadata_set_string(keys, key, value, err);
    if (tp_string_is(kind, "bool") && (tp_string_is(value, "true") || tp_string_is(value, "false")))
        return tp_metadata_set_bool(keys, key, tp_string_is(value, "true"), err);
    if (tp_string_is(kind, "float") && tp_parse_double(value, &real) && isfinite((float)real))
        return tp_metadata_set_f32(keys, key, (float)real, err);
    if (tp_string_is(kind, "int") && tp_parse_i64(value, &whole) && whole >= INT32_MIN && whole <= UINT32_MAX)
        return tp_metadata_set_scalar(keys, key, whole < 0 ? TP_VALUE_I32 : TP_VALUE_U32, &whole, err);
    return tp_fail(err, TP_ERR_ARGUMENT,
                   "--override-kv %s: expected int:N or float:X that fits 32 bits, bool:true, bool:false or "
                   "str:TEXT",
                   text);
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
    for (const char *const *key = options->override_kv; key && *key; key++)
        TP_TRY(add_key(*key, &overrides->keys, err));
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
