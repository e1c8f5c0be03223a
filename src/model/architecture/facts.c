/* Variables of a recipe that come from the tensors' names, from lists and from other files. */
#include "model/architecture/mapping.h"

#include "base/path.h"
#include "base/regex.h"

static int set_number(tp_hf_mapping *mapping, const char *name, double number, tp_error *err)
{
    return tp_scope_set(mapping->scope, name,
                        (tp_operand){.kind = TP_OPERAND_NUMBER, .number = number, .text = {"", 0}}, err);
}

/* Whether any tensor's name matches. */
static int detect(tp_hf_mapping *mapping, const char *name, const tp_json *pattern, tp_error *err)
{
    tp_regex *regex;
    bool found = false;
    TP_TRY(tp_regex_compile(mapping->arena, tp_json_string(pattern).data, TP_REGEX_CASED, &regex, err));
    for (size_t i = 0; i < mapping->source->tensors.count && !found; i++)
        found = tp_regex_search(regex, mapping->source->tensors.items[i]->name);
    return set_number(mapping, name, found, err);
}

static bool has_full_attention(const tp_json *layer_types, size_t layer)
{
    return tp_string_is(tp_json_string(tp_json_at(layer_types, layer)), "full_attention");
}

/* N if every Nth layer has full attention and no other does; 0 if there is no such N. */
static int set_full_attention_period(tp_hf_mapping *mapping, tp_error *err)
{
    tp_operand types;
    TP_TRY(tp_scope_evaluate(mapping->scope, "config.layer_types", &types, err));
    size_t layers = tp_json_count(types.json), period = 1;
    if (layers == 0)
        return 0;
    while (period <= layers && !has_full_attention(types.json, period - 1))
        period++;
    for (size_t layer = 0; layer < layers && period; layer++)
        if (has_full_attention(types.json, layer) != ((layer + 1) % period == 0))
            period = 0;
    return set_number(mapping, "full_attention_period", (double)period, err);
}

static int set_pooling(tp_hf_mapping *mapping, const char *folder, tp_error *err)
{
    const char *relative = tp_path_join(mapping->arena, folder, "config.json"), *path;
    const tp_json *pooling;
    if (!relative)
        return tp_fail_memory(err);
    TP_TRY(tp_path_inside(mapping->arena, mapping->source->folder, relative, &path, err));
    TP_TRY(tp_model_side_json(mapping->source, mapping->arena, relative, &pooling, err));
    if (!tp_json_is(pooling, TP_JSON_OBJECT)) {
        tp_warn(mapping->context, "%s is missing, so llama.cpp will need --pooling", path);
        return 0;
    }
    return tp_scope_define(mapping->scope, "pooling", pooling, err);
}

/* The stages that sentence-transformers runs after the model. */
static int read_modules(tp_hf_mapping *mapping, tp_error *err)
{
    const tp_json *modules;
    TP_TRY(tp_model_side_json(mapping->source, mapping->arena, "modules.json", &modules, err));
    for (size_t i = 0; i < tp_json_count(modules); i++) {
        const char *type = tp_json_string(tp_json_get(tp_json_at(modules, i), "type")).data;
        const char *folder = tp_json_string(tp_json_get(tp_json_at(modules, i), "path")).data;
        if (tp_ends_with(type, ".Pooling"))
            TP_TRY(set_pooling(mapping, folder, err));
        else if (tp_ends_with(type, ".Dense"))
            tp_warn(mapping->context,
                    "%s: the layer %s of modules.json is left out, so embeddings will differ",
                    mapping->source->location, folder);
    }
    return 0;
}

int tp_hf_set_facts(tp_hf_mapping *mapping, tp_error *err)
{
    TP_TRY(tp_hf_each_member(mapping, "detect", detect, err));
    TP_TRY(set_full_attention_period(mapping, err));
    return read_modules(mapping, err);
}
