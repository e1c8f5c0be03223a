/* The vision tower of a multimodal model, as a second GGUF. Its recipes are in recipes/mmproj/. */
#include "model/architecture/mapping.h"

#include "base/regex.h"

int tp_hf_find_projector(const tp_hf_mapping *text, tp_error *err)
{
    bool *has_projector = &text->checkpoint->has_projector;
    TP_TRY(tp_hf_flag(text, "has_vision_tower", has_projector, err));
    return *has_projector ? tp_hf_flag(text, "projector", has_projector, err) : 0;
}

static int name_recipe(const tp_hf_mapping *text, const char **name, tp_error *err)
{
    tp_operand recipe;
    bool has_tower;
    TP_TRY(tp_hf_flag(text, "has_vision_tower", &has_tower, err));
    if (!has_tower)
        return tp_fail_input(err, "%s: the model has no vision tower, so there is nothing for --mmproj",
                             text->source->location);
    TP_TRY(tp_scope_evaluate(text->scope, "projector", &recipe, err));
    if (recipe.kind != TP_OPERAND_TEXT)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: --mmproj has no recipe for the vision tower of this '%s'; docs/vision.md lists "
                       "the models, and says how to add one",
                       text->config_path, tp_json_string(tp_json_get(text->config, "model_type")).data);
    *name = recipe.text.data;
    return 0;
}

/* Narrows `source` to the tensors that the recipe's "only" matches. */
static int select_tensors(tp_hf_mapping *mapping, tp_error *err)
{
    const tp_model *whole = mapping->source;
    tp_regex *only;
    TP_TRY(tp_regex_compile(mapping->arena, tp_json_string(tp_hf_setting(mapping, "only")).data,
                            TP_REGEX_CASED, &only, err));
    TP_TRY(tp_model_derive(mapping->arena, whole, &mapping->source, err));
    for (size_t i = 0; i < whole->tensors.count; i++)
        if (tp_regex_search(only, whole->tensors.items[i]->name))
            TP_TRY(tp_model_add(mapping->source, whole->tensors.items[i], err));
    return 0;
}

/* transformers looks in the same order. */
static int read_processor(tp_hf_mapping *mapping, tp_error *err)
{
    const tp_json *all, *processor;
    TP_TRY(tp_model_side_json(mapping->source, mapping->arena, "processor_config.json", &all, err));
    processor = tp_json_get(all, "image_processor");
    if (!tp_json_is(processor, TP_JSON_OBJECT))
        TP_TRY(
            tp_model_side_json(mapping->source, mapping->arena, "preprocessor_config.json", &processor, err));
    return tp_scope_define(mapping->scope, "processor", processor, err);
}

int tp_hf_map_projector(const tp_hf_mapping *text, tp_model **projector, tp_error *err)
{
    tp_hf_mapping mapping = *text;
    const char *recipe;
    TP_TRY(name_recipe(text, &recipe, err));
    if (text->checkpoint->recipe) /* it may have named a file */
        TP_TRY(TP_PUSH(mapping.arena, mapping.source->inputs, err, recipe));
    TP_TRY(tp_hf_load_recipe(&mapping, recipe, err));
    TP_TRY(select_tensors(&mapping, err));
    TP_TRY(tp_hf_make_scope(&mapping, err));
    TP_TRY(read_processor(&mapping, err));
    TP_TRY(tp_hf_apply_recipe(&mapping, err));
    mapping.text = text->gguf;
    TP_TRY(tp_hf_add_token_rows(&mapping, err));
    *projector = mapping.gguf;
    const tp_value *name = tp_metadata_find(&text->gguf->metadata, "general.name");
    return tp_metadata_set(&mapping.gguf->metadata, "general.name", *name, err);
}
