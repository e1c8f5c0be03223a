/* Setting up a recipe's variables for a job. */
#include "recipe/rule.h"

static int check_setting_name(const tp_recipe *recipe, const tp_scope *scope, const char *name, tp_error *err)
{
    if (tp_scope_has(scope, name))
        return 0;
    tp_suggestion suggestion = {.word = name};
    for (size_t i = 0; i < recipe->rules.count; i++) {
        int axis = tp_rule_find_axis(&recipe->rules.items[i], name);
        if (axis >= 0 && !recipe->rules.items[i].axes.items[axis].length)
            return 0;
    }
    for (size_t level = 0; level < recipe->levels.count; level++) {
        const tp_json *vars = tp_json_get(recipe->levels.items[level], "vars");
        for (size_t i = 0; i < tp_json_count(vars); i++)
            tp_suggest(&suggestion, tp_json_key(vars, i).data);
    }
    return tp_fail(err, TP_ERR_ARGUMENT, "the recipe %s has no variable or axis '%s' to set%s", recipe->name,
                   name, tp_suggestion_text(&suggestion).text);
}

static int apply_setting(const tp_recipe *recipe, tp_scope *scope, const char *setting, tp_error *err)
{
    char *name = tp_arena_strdup(scope->arena, setting);
    if (!name)
        return tp_fail_memory(err);
    char *equals = strchr(name, '=');
    if (!equals || equals == name || !equals[1])
        return tp_fail(err, TP_ERR_ARGUMENT, "the setting '%s' is not of the form NAME=VALUE", setting);
    *equals = '\0';
    TP_TRY(check_setting_name(recipe, scope, name, err));

    tp_operand value = {.kind = TP_OPERAND_NUMBER, .text = tp_string_of(equals + 1)};
    if (tp_same_name(value.text.data, "true") || tp_same_name(value.text.data, "false"))
        value.number = tp_same_name(value.text.data, "true");
    else if (!tp_parse_double(value.text, &value.number))
        value = (tp_operand){.kind = TP_OPERAND_TEXT, .text = value.text};
    return tp_scope_set(scope, name, value, err);
}

int tp_recipe_scope(tp_arena *arena, const tp_recipe *recipe, const tp_json *config,
                    const char *const *settings, size_t setting_count, tp_scope **scope, tp_error *err)
{
    *scope = TP_NEW(arena, tp_scope);
    if (!*scope)
        return tp_fail_memory(err);
    **scope = (tp_scope){.arena = arena, .config = config};
    for (size_t level = recipe->levels.count; level-- > 0;) {
        const tp_json *counts = tp_json_get(recipe->levels.items[level], "counts");
        for (size_t i = 0; i < tp_json_count(counts); i++)
            TP_TRY(tp_scope_define_counter(*scope, tp_json_key(counts, i).data, tp_json_at(counts, i), err));
    }
    for (size_t level = recipe->levels.count; level-- > 0;) {
        const tp_json *vars = tp_json_get(recipe->levels.items[level], "vars");
        for (size_t i = 0; i < tp_json_count(vars); i++)
            TP_TRY(tp_scope_define(*scope, tp_json_key(vars, i).data, tp_json_at(vars, i), err));
    }
    for (size_t i = 0; i < setting_count; i++)
        TP_TRY(apply_setting(recipe, *scope, settings[i], err));
    return 0;
}

int tp_recipe_map_model(tp_arena *arena, const tp_recipe_request *request, tp_model *source,
                        const tp_context *context, tp_model **target, tp_recipe_steps *steps, tp_error *err)
{
    tp_recipe_run run = {.reverse = request->reverse, .context = context};
    const tp_json *config;
    TP_TRY(tp_recipe_load(arena, request->name, &run.recipe, err));
    TP_TRY(tp_model_side_json(source, arena, "config.json", &config, err));
    TP_TRY(tp_recipe_scope(arena, run.recipe, config, request->settings, request->setting_count, &run.scope,
                           err));
    TP_TRY(tp_model_derive(arena, source, target, err));
    TP_TRY(TP_PUSH(arena, (*target)->inputs, err, run.recipe->name));
    TP_TRY(tp_recipe_apply(&run, source, *target, err));
    if (steps)
        *steps = run.steps;
    return tp_metadata_merge(&(*target)->metadata, &source->metadata, err);
}
