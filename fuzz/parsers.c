/* Each parser alone, with nothing written: tens of times faster than a job. */
#include "base/checked.h"
#include "format/format.h"
#include "fuzz.h"
#include "model/checkpoint.h"
#include "model/tokenizer/tokenizer.h"
#include "package/rules.h"
#include "quantize/gguf/imatrix.h"
#include "recipe/recipe.h"

enum {
    GLANCED_TENSORS = 4,
    GLANCED_VALUES = 32,
    TOKEN_ROWS = 300
};

static tp_error *const err = &fuzz_error;

/* The last values are the furthest into the file. */
static void glance(const tp_model *model)
{
    float values[GLANCED_VALUES];
    for (size_t i = 0; i < tp_min(model->tensors.count, GLANCED_TENSORS); i++) {
        const tp_tensor *tensor = model->tensors.items[model->tensors.count - 1 - i];
        size_t count = tp_min(tensor->count, GLANCED_VALUES);
        fuzz_succeeded(tp_tensor_get_floats(tensor, tensor->count - count, count, values, err));
    }
}

/* A file of the sound folder, opened once. */
static tp_model *sound_model(tp_model **kept, const char *path)
{
    fuzz_require(*kept || tp_model_open(kept, path, NULL, NULL, err) == 0, "the companions are sound");
    return *kept;
}

/* As if the fuzzed files lay beside that model. */
static tp_model *beside_input(tp_arena *arena, const tp_model *sound)
{
    tp_model *model;
    bool made = tp_model_derive(arena, sound, &model, err) == 0;
    fuzz_require(made, "there is memory");
    model->folder = "in";
    model->tensors = sound->tensors;
    model->tensor_index = sound->tensor_index;
    return model;
}

void fuzz_parse_model(tp_arena *arena, const char *path)
{
    tp_model *model;
    const char *details;
    if (!fuzz_succeeded(tp_model_load(arena, path, NULL, &fuzz_context, &model, err)))
        return;
    fuzz_succeeded(tp_model_details(model, &details, err));
    glance(model);
}

void fuzz_parse_imatrix(tp_arena *arena, const char *path)
{
    tp_imatrix imatrix;
    if (fuzz_succeeded(tp_imatrix_load(arena, path, NULL, NULL, &fuzz_context, &imatrix, err)))
        glance(imatrix.entries);
}

void fuzz_parse_config(tp_arena *arena, const char *path)
{
    static tp_model *weights;
    (void)path;
    tp_checkpoint checkpoint = {.arena = arena, .context = &fuzz_context};
    checkpoint.stored = beside_input(arena, sound_model(&weights, "sound/hf"));
    if (fuzz_succeeded(tp_checkpoint_read_config(&checkpoint, err)))
        fuzz_succeeded(tp_checkpoint_require_values(&checkpoint, err));
}

void fuzz_parse_tokenizer(tp_arena *arena, const char *path)
{
    static tp_model *weights;
    (void)path;
    tp_metadata metadata = {.arena = arena};
    tp_tokenizer_run run = {.rows = TOKEN_ROWS, .context = &fuzz_context};
    run.source = beside_input(arena, sound_model(&weights, "sound/hf"));
    fuzz_succeeded(tp_tokenizer_to_gguf(&run, &metadata, err));
}

void fuzz_parse_recipe(tp_arena *arena, const char *path)
{
    tp_recipe_request request = {.name = "in/recipe.json"};
    tp_model *source, *target;
    (void)path;
    if (tp_model_load(arena, "in/in.safetensors", NULL, &fuzz_context, &source, err) < 0)
        fuzz_require(tp_model_new(arena, &source, err) == 0, "there is memory");
    if (fuzz_succeeded(tp_recipe_map_model(arena, &request, source, &fuzz_context, &target, NULL, err)))
        glance(target);
}

void fuzz_parse_triton(tp_arena *arena, const char *path)
{
    tp_message *config;
    tp_remarks remarks = {.arena = arena};
    (void)path;
    if (!fuzz_succeeded(tp_config_load(arena, "in/m", &config, err)) || !config)
        return;
    tp_inspection inspection = {arena, "in/m", config, &remarks};
    tp_rules_of_core(&inspection);
    tp_rules_of_parameters(&inspection);
}
