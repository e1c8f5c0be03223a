/* The "gguf" object of a recipe. */
#include "model/architecture/mapping.h"

static int check_members(const tp_json *members, const char *what, const char *const *known, tp_error *err)
{
    for (size_t i = 0; i < tp_json_count(members); i++)
        TP_TRY(tp_check_keys(tp_json_at(members, i), what, known, err));
    return 0;
}

static int check(const tp_json *settings, tp_error *err)
{
    static const char *const names[] = {"architecture", "model_types", "instead", "unwrap", "detect",
                                        "shapes",       "keys",        "tensors", "rows",   "titles",
                                        "only",         "comment",     NULL};
    static const char *const of_key[] = {"count", "u32",    "i32",  "f32",     "bool", "text",
                                         "each",  "length", "when", "comment", NULL};
    static const char *const of_tensor[] = {"length", "list", "steps", "when", "comment", NULL};
    static const char *const of_rows[] = {"of", "tokens", "when", "comment", NULL};
    static const char *const of_variant[] = {"if", "recipe", "comment", NULL};
    TP_TRY(tp_check_keys(settings, "\"gguf\"", names, err));
    TP_TRY(check_members(tp_json_get(settings, "keys"), "a key", of_key, err));
    TP_TRY(check_members(tp_json_get(settings, "tensors"), "a tensor", of_tensor, err));
    TP_TRY(check_members(tp_json_get(settings, "rows"), "an entry of \"rows\"", of_rows, err));
    return check_members(tp_json_get(settings, "instead"), "an entry of \"instead\"", of_variant, err);
}

int tp_hf_check_settings(const tp_recipe *recipe, tp_error *err)
{
    const tp_json *settings = tp_json_get(tp_recipe_json(recipe, 0), "gguf");
    int status = settings ? check(settings, err) : 0;
    return tp_error_at(err, status, "%s", tp_recipe_name(recipe));
}

static const tp_json *setting_at(const tp_hf_mapping *mapping, size_t level, const char *name)
{
    return tp_json_get(tp_json_get(tp_recipe_json(mapping->recipe, level), "gguf"), name);
}

const tp_json *tp_hf_setting(const tp_hf_mapping *mapping, const char *name)
{
    return tp_recipe_member(mapping->recipe, "gguf", name);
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
