/* For an unknown model type, the known one to start a recipe from: that whose rules fit the most tensors. */
#include "model/architecture/mapping.h"

#include "base/regex.h"

typedef struct candidate {
    const tp_hf_model_type *type;
    size_t misfits;
    size_t likeness; /* of the names, which breaks a tie */
} candidate;

/* Many types have Llama's names and differ in what they compute, so it wins over a chance likeness. */
static size_t likeness(const char *model_type, const char *known)
{
    size_t shared = 0;
    while (model_type[shared] && model_type[shared] == known[shared])
        shared++;
    if (shared >= 3)
        return 2 * shared + !known[shared];
    return strcmp(known, "llama") == 0;
}

/* One expert of each layer tells as much as hundreds. */
static int take_sample(tp_hf_mapping *mapping, tp_error *err)
{
    const tp_model *whole = mapping->source;
    tp_regex *later_expert;
    TP_TRY(tp_regex_compile(mapping->arena, "experts\\.[1-9]", TP_REGEX_CASED, &later_expert, err));
    TP_TRY(tp_model_derive(mapping->arena, whole, &mapping->source, err));
    for (size_t i = 0; i < whole->tensors.count; i++)
        if (!tp_regex_search(later_expert, whole->tensors.items[i]->name))
            TP_TRY(tp_model_add(mapping->source, whole->tensors.items[i], err));
    return 0;
}

static int count_misfits(tp_hf_mapping *trial, const char *recipe, size_t *count, tp_error *err)
{
    TP_TRY(tp_recipe_load(trial->arena, recipe, &trial->recipe, err));
    TP_TRY(tp_hf_unwrap(trial, err));
    TP_TRY(tp_hf_make_scope(trial, err));
    tp_recipe_run run = {.recipe = trial->recipe, .scope = trial->scope};
    return tp_recipe_count_misfits(&run, trial->source, count, err);
}

static int find_nearest(tp_hf_mapping mapping, const char *model_type, const tp_hf_model_types *known,
                        candidate *best, tp_error *err)
{
    TP_TRY(take_sample(&mapping, err));
    *best = (candidate){.misfits = mapping.source->tensors.count};
    for (const tp_hf_model_type *type = known->items; type != TP_END(known); type++) {
        tp_arena scratch = {0};
        tp_hf_mapping trial = mapping;
        candidate next = {type, 0, likeness(model_type, type->name)};
        trial.arena = &scratch;
        int status = count_misfits(&trial, type->recipe, &next.misfits, err);
        tp_arena_free(&scratch);
        if (status == TP_ERR_MEMORY)
            return status;
        bool is_nearer = next.misfits == best->misfits ? best->type && next.likeness > best->likeness
                                                       : next.misfits < best->misfits;
        if (status == 0 && is_nearer)
            *best = next;
    }
    return 0;
}

int tp_hf_fail_unknown(const tp_hf_mapping *mapping, const char *model_type, const tp_hf_model_types *known,
                       tp_error *err)
{
    const char *class = tp_json_text(tp_json_at(tp_json_get(mapping->config, "architectures"), 0));
    candidate nearest;
    TP_TRY(find_nearest(*mapping, model_type, known, &nearest, err));
    tp_error_set(err, TP_ERR_UNSUPPORTED, "%s: unsupported architecture '%s'", mapping->config_path,
                 model_type);
    if (class)
        tp_error_append(err, " (%s)", class);
    if (nearest.type)
        tp_error_append(err, "; the nearest known model type is '%s', whose recipe %s fits %s",
                        nearest.type->name, nearest.type->recipe,
                        nearest.misfits ? "some of the tensors' names" : "the names of all tensors");
    tp_error_append(err, "; if llama.cpp runs the model, describe it for 'quantize --recipe FILE', as "
                         "docs/new-architecture.md shows");
    return TP_ERR_UNSUPPORTED;
}
