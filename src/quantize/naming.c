#include "quantize/naming.h"

#include "base/checked.h"
#include "base/path.h"
#include "format/shard_name.h"
#include "remote/hub/hub.h"

const char *tp_language_model_name(tp_arena *arena, const tp_model *source)
{
    static const char *const precisions[] = {"f16", "bf16", "f32", "fp16", "fp32"};
    bool is_folder = tp_path_is_folder(source->path);
    const char *place = tp_path_trim(arena, is_folder ? source->location : source->path);
    char *name = place ? tp_arena_strdup(arena, tp_path_name(place)) : NULL;
    if (!name)
        return NULL;
    tp_shard_name shard;
    if (!is_folder)
        name[tp_shard_name_parse(name, &shard) ? shard.stem.size : tp_shard_name_for(name, 1).stem.size] = 0;
    name[strcspn(name, "@")] = 0;
    for (size_t i = 0; i < TP_COUNT_OF(precisions); i++) {
        size_t length = strlen(name), tail = strlen(precisions[i]) + 1;
        if (length > tail && tp_ends_with_nocase(name, precisions[i]) && strchr("-_.", name[length - tail]))
            name[length - tail] = 0;
    }
    return *name && *name != '.' ? name : "model";
}

static bool names_file(const char *out)
{
    return out && !tp_ends_with(out, "/") && !tp_path_is_folder(out);
}

static int check_folder_name(const tp_quantize_target *target, const char *out, tp_error *err)
{
    if (!out || !*out)
        return tp_fail(err, TP_ERR_ARGUMENT, "give OUT, the folder for the %s", target->model_noun);
    if (names_file(out) && tp_format_for_extension(tp_path_extension(out)))
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: %s need a config.json beside them, so OUT must be a folder",
                       out, target->model_noun);
    return 0;
}

int tp_quantize_check_output_name(const tp_quantize_job *job, const char *out, tp_error *err)
{
    if (job->target->writes_folder)
        return check_folder_name(job->target, out, err);
    if (!names_file(out))
        return 0;
    const tp_quantize_target *target = job->target;
    const char *extension = tp_path_extension(out);
    const tp_format *format = tp_format_for_extension(extension);
    if (job->outputs.count > 1 && format)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: several types make several files, so OUT must be a folder",
                       out);
    /* Old scripts still call their GGUF files .bin. */
    bool is_old_name = !target->is_graph && tp_same_name(extension, "bin");
    if (format && !tp_target_writes(target, format) && !is_old_name)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: the output is %s, not %s; name it .%s", out,
                       target->model_noun, format->name, target->formats[0]->name);
    return *out ? 0 : tp_fail(err, TP_ERR_ARGUMENT, "the output's name is empty");
}

/* STEM-TAG.EXTENSION, or NULL when memory runs out. */
static const char *default_name(const tp_quantize_job *job, bool is_beside_source, const char *tag)
{
    const tp_quantize_target *target = job->target;
    if (target->is_graph) {
        const char *file = tp_path_name(job->source->inputs->items[0]), *extension = tp_path_extension(file);
        size_t stem = strlen(file) - (*extension ? strlen(extension) + 1 : 0);
        return tp_arena_printf(job->arena, "%.*s-%s.%s", (int)stem, file, tag, job->source->format->name);
    }
    const char *stem =
        is_beside_source ? target->default_stem : tp_language_model_name(job->arena, job->source);
    return stem ? tp_arena_printf(job->arena, "%s-%s.%s", stem, tag, target->formats[0]->name) : NULL;
}

int tp_quantize_output_path(const tp_quantize_job *job, const char *out, const char *tag, const char **path,
                            tp_error *err)
{
    *path = job->target->writes_folder ? tp_path_trim(job->arena, out) : out;
    if (job->target->writes_folder)
        return *path ? 0 : tp_fail_memory(err);
    if (names_file(out) && job->outputs.count == 1)
        return 0;
    /* The download cache is no place for an output. */
    const char *beside = tp_starts_with(job->source->location, TP_HUB_PREFIX) ? "." : job->source->folder;
    const char *name = default_name(job, !out, tag), *folder = tp_path_trim(job->arena, out ? out : beside);
    if (!name || !folder)
        return tp_fail_memory(err);
    *path = strcmp(folder, ".") == 0 ? name : tp_path_join(job->arena, folder, name);
    return *path ? 0 : tp_fail_memory(err);
}
