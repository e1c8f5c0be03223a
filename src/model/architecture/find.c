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
    if (!tp_json_text(tp_json_get(mapping->config, "model_type")))
        return tp_fail_input(err, "%s: there is no model_type, so the architecture is unknown",
                             mapping->config_path);
    return 0;
}

/* Sets the recipe if `file` is the one for this model type, and adds the types that it serves to `known`. */
static int try_recipe(tp_hf_mapping *mapping, const tp_embedded_file *file, const char *model_type,
                      tp_names *known, tp_error *err)
{
    tp_arena *arena = mapping->arena;
    const tp_json *json;
    char *text = tp_arena_copy(arena, file->text, file->size);
    char *name = tp_arena_strdup(arena, file->path + strlen(RECIPES));
    TP_TRY(text && name ? tp_json_parse(arena, text, file->size, &json, err) : tp_fail_memory(err));
    name[strlen(name) - strlen(".json")] = '\0';
    const tp_json *types = tp_json_get(tp_json_get(json, "gguf"), "model_types");
    for (size_t i = 0; i < tp_json_count(types); i++) {
        const char *type = tp_json_string(tp_json_at(types, i)).data;
        if (strcmp(type, model_type) == 0)
            return tp_recipe_load(arena, name, &mapping->recipe, err);
        TP_TRY(TP_PUSH(arena, known, err, type));
    }
    return 0;
}

static int fail_unsupported(const tp_hf_mapping *mapping, const char *model_type, const tp_names *known,
                            tp_error *err)
{
    const char *class = tp_json_text(tp_json_at(tp_json_get(mapping->config, "architectures"), 0));
    tp_error_set(err, TP_ERR_UNSUPPORTED, "%s: unsupported architecture '%s'", mapping->config_path,
                 model_type);
    if (class)
        tp_error_append(err, " (%s)", class);
    for (size_t i = 0; i < known->count; i++)
        tp_error_append(err, "%s%s", i ? ", " : "; the model types that convert to GGUF are ",
                        known->items[i]);
    return TP_ERR_UNSUPPORTED;
}

int tp_hf_find_architecture(tp_hf_mapping *mapping, tp_error *err)
{
    tp_names known = {0};
    TP_TRY(load_config(mapping, err));
    const char *model_type = tp_json_text(tp_json_get(mapping->config, "model_type"));
    for (const tp_embedded_file *file = tp_embedded_files; file->path && !mapping->recipe; file++)
        if (tp_starts_with(file->path, ARCHITECTURES))
            TP_TRY(try_recipe(mapping, file, model_type, &known, err));
    if (!mapping->recipe)
        return fail_unsupported(mapping, model_type, &known, err);
    mapping->architecture = tp_json_text(tp_hf_setting(mapping, "architecture"));
    return mapping->architecture
               ? 0
               : tp_fail_input(err, "the recipe for '%s' names no architecture", model_type);
}

static const tp_json *setting_at(const tp_hf_mapping *mapping, size_t level, const char *name)
{
    return tp_json_get(tp_json_get(tp_recipe_json(mapping->recipe, level), "gguf"), name);
}

const tp_json *tp_hf_setting(const tp_hf_mapping *mapping, const char *name)
{
    const tp_json *found = NULL;
    for (size_t level = 0; !found && tp_recipe_json(mapping->recipe, level); level++)
        found = setting_at(mapping, level, name);
    return found;
}

int tp_hf_each_member(tp_hf_mapping *mapping, const char *setting, tp_hf_member_fn visit, tp_error *err)
{
    size_t levels = 0;
    while (tp_recipe_json(mapping->recipe, levels))
        levels++;
    for (size_t level = levels; level-- > 0;) {
        const tp_json *members = setting_at(mapping, level, setting);
        for (size_t i = 0; i < tp_json_count(members); i++) {
            const char *name = tp_json_key(members, i).data;
            bool replaced = false;
            for (size_t nearer = 0; nearer < level; nearer++)
                replaced |= tp_json_get(setting_at(mapping, nearer, setting), name) != NULL;
            if (!replaced)
                TP_TRY(visit(mapping, name, tp_json_at(members, i), err));
        }
    }
    return 0;
}
