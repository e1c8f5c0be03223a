/* What is being released: its name, and where on the hub it comes from. */
#include "base/path.h"
#include "model/architecture/map.h"
#include "quantize/naming.h"
#include "release/job.h"
#include "release/names.h"
#include "remote/hub/hub.h"

/* OWNER/NAME of an hf: location, and else nothing. */
static tp_string repository_of(const char *location)
{
    if (!tp_starts_with(location, TP_HUB_PREFIX))
        return tp_string_of("");
    const char *id = location + strlen(TP_HUB_PREFIX);
    size_t size = strcspn(id, "/@");
    if (id[size] == '/')
        size += 1 + strcspn(id + size + 1, "/@");
    return (tp_string){id, size};
}

/* The last adapter is the fine-tune that is being released. NULL if there is none. */
static const char *last_lora(const tp_release_options *options)
{
    const char *last = NULL;
    for (const char *const *lora = options->loras; lora && *lora; lora++)
        last = *lora;
    return last;
}

tp_release_origin tp_release_origin_of(const tp_release_job *job)
{
    const char *lora = last_lora(job->options);
    if (job->options->base_model)
        return (tp_release_origin){tp_string_of(job->options->base_model),
                                   job->has_adapter ? "finetune" : "quantized"};
    tp_string own = repository_of(lora ? lora : job->model);
    if (tp_is_repository_id(own))
        return (tp_release_origin){own, "quantized"};
    tp_string base = repository_of(job->base);
    return (tp_release_origin){tp_is_repository_id(base) ? base : tp_string_of(""), "finetune"};
}

static int name_of_location(const tp_release_job *job, const tp_model *stored, const char **name,
                            tp_error *err)
{
    const char *lora = last_lora(job->options), *location = lora ? lora : job->model;
    tp_string repository = repository_of(location);
    const char *place;
    if (repository.size) {
        place = tp_arena_copy(job->arena, repository.data, repository.size);
    } else if (lora) {
        place = tp_path_is_folder(lora) ? lora : tp_path_parent(job->arena, lora);
        TP_TRY(place ? tp_path_resolve_fully(job->arena, place, &place, err) : 0);
    } else {
        tp_model named = *stored; /* "." and a snapshot's hash are no names */
        named.location = tp_hf_model_name(job->arena, stored->folder);
        place = named.location ? tp_language_model_name(job->arena, &named) : NULL;
    }
    *name = place ? tp_path_name(place) : NULL;
    return *name ? 0 : tp_fail_memory(err);
}

int tp_release_choose_name(tp_release_job *job, const tp_model *stored, tp_error *err)
{
    const char *found;
    job->name = job->options->name;
    if (job->name)
        return 0;
    TP_TRY(name_of_location(job, stored, &found, err));
    job->name = tp_repository_name_like(job->arena, found);
    return job->name ? 0 : tp_fail_memory(err);
}
