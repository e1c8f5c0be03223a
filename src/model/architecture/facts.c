/* Variables of a recipe that come from the tensors' names and shapes. */
#include "model/architecture/mapping.h"

#include "base/regex.h"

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

int tp_hf_make_scope(tp_hf_mapping *mapping, tp_error *err)
{
    TP_TRY(tp_recipe_scope(mapping->arena, mapping->recipe, mapping->config, NULL, 0, &mapping->scope, err));
    TP_TRY(tp_scope_define(mapping->scope, "outer", mapping->config, err));
    TP_TRY(tp_hf_each_member(mapping, "detect", detect, err));
    return tp_hf_each_member(mapping, "shapes", set_shape, err);
}
