/* Which recipe serves a model: each one in recipes/gguf/ lists its own model types. */
#include "model/architecture/mapping.h"

#include "base/embedded.h"

#define RECIPES "recipes/"
#define ARCHITECTURES RECIPES "gguf/"

static int load_config(tp_hf_mapping *mapping, tp_error *err)
{
    TP_TRY(tp_checkpoint_read_config(mapping->checkpoint, err));
    mapping->config = mapping->checkpoint->config;
    mapping->config_path = mapping->checkpoint->config_path;
    if (!mapping->config_path)
        return tp_fail_input(err,
                             "%s: config.json is missing, so the architecture is unknown; put it beside "
                             "the weights",
                             mapping->source->location);
    if (!tp_json_text(tp_json_get(mapping->config, "model_type")) && !mapping->checkpoint->recipe)
        return tp_fail_input(err, "%s: there is no model_type, so the architecture is unknown",
                             mapping->config_path);
    return 0;
}

static int add_model_types(tp_arena *arena, const tp_embedded_file *file, tp_hf_model_types *types,
                           tp_error *err)
{
    const tp_json *json;
    char *text = tp_arena_copy(arena, file->text, file->size);
    char *recipe = tp_arena_strdup(arena, file->path + strlen(RECIPES));
    TP_TRY(text && recipe ? tp_json_parse(arena, text, file->size, &json, err) : tp_fail_memory(err));
    recipe[strlen(recipe) - strlen(".json")] = '\0';
    const tp_json *names = tp_json_get(tp_json_get(json, "gguf"), "model_types");
    for (size_t i = 0; i < tp_json_count(names); i++)
        TP_TRY(TP_PUSH(arena, types, err,
                       (tp_hf_model_type){tp_json_string(tp_json_at(names, i)).data, recipe}));
    return 0;
}

int tp_hf_list_model_types(tp_arena *arena, tp_hf_model_types *types, tp_error *err)
{
    for (const tp_embedded_file *file = tp_embedded_files; file->path; file++)
        if (tp_starts_with(file->path, ARCHITECTURES))
            TP_TRY(add_model_types(arena, file, types, err));
    return 0;
}

/* NULL if there is none. */
static int name_recipe(tp_hf_mapping *mapping, tp_hf_model_types *known, const char **recipe, tp_error *err)
{
    TP_TRY(load_config(mapping, err));
    *recipe = mapping->checkpoint->recipe;
    if (*recipe)
        return 0;
    TP_TRY(tp_hf_list_model_types(mapping->arena, known, err));
    for (size_t i = 0; i < known->count; i++)
        if (tp_string_is(tp_json_string(tp_json_get(mapping->config, "model_type")), known->items[i].name))
            *recipe = known->items[i].recipe;
    return 0;
}

bool tp_hf_has_recipe(tp_hf_mapping *mapping)
{
    tp_hf_model_types known = {0};
    const char *recipe;
    tp_error ignored;
    return name_recipe(mapping, &known, &recipe, &ignored) == 0 && recipe;
}

int tp_hf_load_recipe(tp_hf_mapping *mapping, const char *name, tp_error *err)
{
    TP_TRY(tp_recipe_load(mapping->arena, name, &mapping->recipe, err));
    TP_TRY(tp_hf_check_settings(mapping->recipe, err));
    mapping->architecture = tp_json_text(tp_hf_setting(mapping, "architecture"));
    if (!mapping->architecture)
        return tp_fail_input(err,
                             "%s: the recipe names no architecture of llama.cpp; add \"gguf\": "
                             "{\"architecture\": NAME}",
                             name);
    return 0;
}

/* One model type may stand for several architectures. "instead" is not inherited, and is followed once. */
static int choose_variant(tp_hf_mapping *mapping, tp_error *err)
{
    const tp_json *variants = tp_json_get(tp_json_get(tp_recipe_json(mapping->recipe, 0), "gguf"), "instead");
    if (variants)
        TP_TRY(tp_hf_make_scope(mapping, err));
    for (size_t i = 0; i < tp_json_count(variants); i++) {
        const tp_json *variant = tp_json_at(variants, i);
        tp_operand holds;
        int status = tp_scope_evaluate_bound(mapping->scope, tp_json_get(variant, "if"), &holds, err);
        TP_TRY(tp_error_at(err, status, "%s", mapping->config_path));
        if (tp_operand_is_true(holds))
            return tp_hf_load_recipe(mapping, tp_json_string(tp_json_get(variant, "recipe")).data, err);
    }
    return 0;
}

int tp_hf_find_architecture(tp_hf_mapping *mapping, tp_error *err)
{
    tp_hf_model_types known = {0};
    const char *recipe;
    TP_TRY(name_recipe(mapping, &known, &recipe, err));
    if (!recipe)
        return tp_hf_fail_unknown(mapping, tp_json_text(tp_json_get(mapping->config, "model_type")), &known,
                                  err);
    if (mapping->checkpoint->recipe)
        TP_TRY(TP_PUSH(mapping->source->arena, mapping->source->inputs, err, recipe));
    TP_TRY(tp_hf_load_recipe(mapping, recipe, err));
    return choose_variant(mapping, err);
}
