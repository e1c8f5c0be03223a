/* Variables of a recipe that come from the tensors' names and shapes, and from what the model is called. */
#include "model/architecture/mapping.h"

#include <stdlib.h>

#include "base/path.h"
#include "base/regex.h"
#include "base/text_file.h"
#include "model/architecture/map.h"

/* The first tensor whose name matches, or NULL. */
static int find_tensor(const tp_hf_mapping *mapping, const tp_json *pattern, const tp_tensor **tensor,
                       tp_error *err)
{
    tp_regex *regex;
    *tensor = NULL;
    TP_TRY(tp_regex_compile(mapping->arena, tp_json_string(pattern).data, TP_REGEX_CASED, &regex, err));
    for (size_t i = 0; i < mapping->source->tensors.count && !*tensor; i++)
        if (tp_regex_search(regex, mapping->source->tensors.items[i]->name))
            *tensor = mapping->source->tensors.items[i];
    return 0;
}

static int detect(tp_hf_mapping *mapping, const char *name, const tp_json *pattern, tp_error *err)
{
    const tp_tensor *tensor;
    TP_TRY(find_tensor(mapping, pattern, &tensor, err));
    return tp_scope_set(mapping->scope, name, tp_operand_number(tensor != NULL), err);
}

static int set_shape(tp_hf_mapping *mapping, const char *name, const tp_json *pattern, tp_error *err)
{
    const tp_tensor *tensor;
    const tp_json *list = NULL;
    TP_TRY(find_tensor(mapping, pattern, &tensor, err));
    if (tensor) {
        char *text = tp_arena_strdup(mapping->arena, tp_shape_text(&tensor->shape).text);
        TP_TRY(text ? tp_json_parse(mapping->arena, text, strlen(text), &list, err) : tp_fail_memory(err));
    }
    return tp_scope_define(mapping->scope, name, list, err);
}

const char *tp_hf_model_name(tp_arena *arena, const char *folder)
{
    char *real = realpath(folder, NULL);
    char *path = tp_arena_strdup(arena, real ? real : folder);
    free(real);
    char *repository = path ? strstr(path, "/models--") : NULL;
    char *end = repository ? strchr(repository + 1, '/') : NULL;
    if (!end || !tp_starts_with(end, "/snapshots/"))
        return path ? tp_path_name(path) : NULL;
    *end = '\0';
    const char *name = repository + strlen("/models--"), *owner_end = strstr(name, "--");
    return owner_end ? owner_end + 2 : name;
}

/* A card that is no text has no title. */
static int search_card(const tp_hf_mapping *mapping, tp_regex *regex, bool *found, tp_error *err)
{
    const char *path;
    char *rest;
    TP_TRY(tp_model_side_file(mapping->source, "README.md", &path, err));
    if (!path)
        return 0;
    int status = tp_text_load(mapping->arena, path, &rest, err);
    if (status < 0)
        return status == TP_ERR_INPUT ? 0 : status;
    const char *line = tp_text_take_line(&rest);
    while (line && !tp_starts_with(line, "# "))
        line = tp_text_take_line(&rest);
    *found = line && tp_regex_search(regex, line);
    return 0;
}

/* For models that nothing but their name tells apart. */
static int match_title(tp_hf_mapping *mapping, const char *name, const tp_json *pattern, tp_error *err)
{
    const char *title = tp_hf_model_name(mapping->arena, mapping->source->folder);
    tp_regex *regex;
    if (!title)
        return tp_fail_memory(err);
    TP_TRY(tp_regex_compile(mapping->arena, tp_json_string(pattern).data, TP_REGEX_CASELESS, &regex, err));
    bool found = tp_regex_search(regex, title);
    if (!found)
        TP_TRY(search_card(mapping, regex, &found, err));
    return tp_scope_set(mapping->scope, name, tp_operand_number(found), err);
}

int tp_hf_flag(const tp_hf_mapping *mapping, const char *name, bool *holds, tp_error *err)
{
    tp_operand value = {0};
    if (tp_scope_has(mapping->scope, name))
        TP_TRY(tp_scope_evaluate(mapping->scope, name, &value, err));
    *holds = tp_operand_is_true(value);
    return 0;
}

int tp_hf_make_scope(tp_hf_mapping *mapping, tp_error *err)
{
    TP_TRY(tp_recipe_scope(mapping->arena, mapping->recipe, mapping->config, NULL, 0, &mapping->scope, err));
    TP_TRY(tp_scope_define(mapping->scope, "outer", mapping->config, err));
    TP_TRY(tp_scope_set(mapping->scope, "writes_projector",
                        tp_operand_number(mapping->checkpoint->writes_projector), err));
    TP_TRY(tp_hf_each_member(mapping, "titles", match_title, err));
    TP_TRY(tp_hf_each_member(mapping, "detect", detect, err));
    return tp_hf_each_member(mapping, "shapes", set_shape, err);
}
