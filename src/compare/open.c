/* Bringing two models to the same names and to real values. */
#include "compare/job.h"

#include "format/format.h"
#include "model/architecture/map.h"
#include "model/lora/adapter.h"
#include "model/lora/lora.h"
#include "recipe/recipe.h"

static size_t count_twins(const tp_model *a, const tp_model *b, bool same_type)
{
    size_t twins = 0;
    for (size_t i = 0; i < a->tensors.count; i++) {
        const tp_tensor *twin = tp_model_find(b, a->tensors.items[i]->name);
        twins += twin && (!same_type || twin->type == a->tensors.items[i]->type);
    }
    return twins;
}

/* Integers copied into another format have left their scales behind, and can only be compared as they are. */
static bool is_plain_copy(const tp_model *a, const tp_model *b)
{
    return !a->format->dequantize != !b->format->dequantize && a->tensors.count == b->tensors.count &&
           count_twins(a, b, true) == a->tensors.count;
}

static bool is_gguf(const tp_model *model)
{
    return strcmp(model->format->name, "gguf") == 0;
}

static int make_real(tp_compare_job *job, size_t side, tp_error *err)
{
    tp_model *model = job->stored[side], *other = job->stored[1 - side];
    tp_checkpoint checkpoint = {&job->arena, job->context, .stored = model, .keeps_types = !is_gguf(other)};
    if (!tp_is_adapter(model)) /* the one beside its weights, as convert and quantize do */
        TP_TRY(tp_checkpoint_merge_adapters(&checkpoint, err));
    if (!job->options->recipe && is_gguf(other) && !is_gguf(model) && tp_hf_is_known(&checkpoint) &&
        count_twins(model, other, false) == 0) {
        tp_info(job->context, "%s: comparing under GGUF's names and layouts", model->location);
        return tp_hf_map_tensors(&checkpoint, &job->models[side], err);
    }
    int status = tp_checkpoint_read_values(&checkpoint, err);
    job->models[side] = checkpoint.values;
    return tp_error_at(err, status, "%s", model->location);
}

/* A training checkpoint is usually compared with its flat export, so the key need fit only one side. */
static int load_both(tp_compare_job *job, const char *const locations[2], tp_error *err)
{
    const tp_open_options *open = job->options->open;
    bool may_lack_key = open && (open->key || open->with_optimizer);
    for (size_t side = 0; side < 2; side++) {
        tp_model **model = &job->stored[side];
        tp_error ignored;
        int status = tp_model_load(&job->arena, locations[side], open, job->context, model, err);
        if (status == TP_ERR_INPUT && may_lack_key) {
            may_lack_key = false;
            status =
                tp_model_load(&job->arena, locations[side], NULL, job->context, model, &ignored) ? status : 0;
        }
        TP_TRY(status);
        job->models[side] = *model;
    }
    return 0;
}

int tp_compare_open(tp_compare_job *job, const char *a, const char *b, tp_error *err)
{
    const tp_compare_options *options = job->options;
    TP_TRY(load_both(job, (const char *[]){a, b}, err));
    bool raw = options->raw || is_plain_copy(job->stored[0], job->stored[1]);
    for (size_t side = 0; side < 2 && !raw; side++)
        TP_TRY(make_real(job, side, err));
    if (!options->recipe)
        return 0;
    tp_recipe_request request = {.name = options->recipe,
                                 .settings = options->settings,
                                 .setting_count = options->setting_count,
                                 .reverse = options->reverse};
    return tp_recipe_map_model(&job->arena, &request, job->models[0], job->context, &job->models[0], NULL,
                               err);
}
