/* Finding and parsing a recipe, and setting up its variables. */
#include "recipe/rule.h"

#include "base/embedded.h"
#include "base/path.h"

#define BUILT_IN_FOLDER "recipes/"
#define BUILT_IN_SUFFIX ".json"

enum {
    LONGEST_CHAIN = 8
};

static const char *built_in_name(tp_arena *arena, const tp_embedded_file *file)
{
    if (!tp_starts_with(file->path, BUILT_IN_FOLDER))
        return NULL;
    const char *name = file->path + strlen(BUILT_IN_FOLDER);
    return tp_arena_copy(arena, name, strlen(name) - strlen(BUILT_IN_SUFFIX));
}

static int parse_built_in(tp_arena *arena, const char *name, const tp_json **json, tp_error *err)
{
    tp_suggestion suggestion = {.word = name};
    tp_error_set(err, TP_ERR_INPUT, "no such file or built-in recipe (built in:");
    for (const tp_embedded_file *file = tp_embedded_files; file->path; file++) {
        const char *known = built_in_name(arena, file);
        if (known && tp_same_name(known, name)) {
            char *text = tp_arena_copy(arena, file->text, file->size);
            return text ? tp_json_parse(arena, text, file->size, json, err) : tp_fail_memory(err);
        }
        if (known && !strchr(known, '/')) {
            tp_error_append(err, "%s %s", tp_ends_with(err->message, ":") ? "" : ",", known);
            tp_suggest(&suggestion, known);
        }
    }
    tp_error_append(err, ")%s", tp_suggestion_text(&suggestion).text);
    return TP_ERR_INPUT;
}

static int check_kind(const tp_json *recipe, const char *key, tp_json_kind kind, tp_error *err)
{
    const tp_json *value = tp_json_get(recipe, key);
    if (!value || value->kind == kind)
        return 0;
    return tp_fail_input(err, "line %u: \"%s\" must be %s, not %s", (unsigned)value->line, key,
                         tp_json_kind_name(&(tp_json){.kind = kind & 7}), tp_json_kind_name(value));
}

static int check_structure(const tp_json *json, tp_error *err)
{
    static const char *const keys[] = {"description", "comment", "extends", "vars", "counts",
                                       "complete",    "checks",  "rules",   "gguf", NULL};
    static const char *const check_keys[] = {"if", "error", "warning", "comment", NULL};
    TP_TRY(tp_check_keys(json, "a recipe", keys, err));
    TP_TRY(check_kind(json, "extends", TP_JSON_STRING, err));
    TP_TRY(check_kind(json, "vars", TP_JSON_OBJECT, err));
    TP_TRY(check_kind(json, "counts", TP_JSON_OBJECT, err));
    TP_TRY(check_kind(json, "complete", TP_JSON_BOOL, err));
    TP_TRY(check_kind(json, "checks", TP_JSON_ARRAY, err));
    TP_TRY(check_kind(json, "rules", TP_JSON_ARRAY, err));
    const tp_json *checks = tp_json_get(json, "checks");
    for (size_t i = 0; i < tp_json_count(checks); i++) {
        const tp_json *check = tp_json_at(checks, i);
        TP_TRY(tp_check_keys(check, "a check", check_keys, err));
        if (!tp_json_get(check, "if") ||
            !(tp_json_text(tp_json_get(check, "error")) || tp_json_text(tp_json_get(check, "warning"))))
            return tp_fail_input(err, "line %u: a check needs \"if\", and a text as \"error\" or \"warning\"",
                                 (unsigned)check->line);
    }
    return 0;
}

/* Adds one level and all below it. Inherited rules come first. */
static int add_level(tp_arena *arena, tp_recipe *recipe, const char *name, const tp_json *json, tp_error *err)
{
    TP_TRY(check_structure(json, err));
    TP_TRY(TP_PUSH(arena, &recipe->levels, err, json));
    const tp_json *extends = tp_json_get(json, "extends");
    if (extends) {
        const tp_json *parent;
        if (recipe->levels.count == LONGEST_CHAIN)
            return tp_fail_input(err, "recipes extend one another more than %d deep", LONGEST_CHAIN);
        int status = parse_built_in(arena, extends->text, &parent, err);
        if (status == 0)
            status = add_level(arena, recipe, extends->text, parent, err);
        TP_TRY(tp_error_at(err, status, "line %u: extends '%s'", (unsigned)extends->line, extends->text));
    }
    const tp_json *rules = tp_json_get(json, "rules");
    for (size_t i = 0; i < tp_json_count(rules); i++) {
        tp_rule rule = {.recipe_name = name};
        TP_TRY(tp_rule_parse(arena, tp_json_at(rules, i), &rule, err));
        TP_TRY(TP_PUSH(arena, &recipe->rules, err, rule));
    }
    return 0;
}

int tp_recipe_load(tp_arena *arena, const char *name, const tp_recipe **recipe, tp_error *err)
{
    tp_recipe *made = TP_NEW(arena, tp_recipe);
    name = tp_arena_strdup(arena, name);
    if (!made || !name)
        return tp_fail_memory(err);
    made->name = name;
    *recipe = made;

    /* A built-in name wins, so that no stray file can change what it means. "./NAME" is the file. */
    const tp_json *json;
    int status = parse_built_in(arena, name, &json, err);
    if (status == TP_ERR_INPUT && tp_path_exists(name))
        status = tp_json_load(arena, name, &json, err);
    if (status == 0)
        status = add_level(arena, made, name, json, err);
    return tp_error_at(err, status, "%s", name);
}

const tp_json *tp_recipe_json(const tp_recipe *recipe, size_t level)
{
    return level < recipe->levels.count ? recipe->levels.items[level] : NULL;
}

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
