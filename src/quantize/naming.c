#include "quantize/naming.h"

#include "base/checked.h"
#include "base/path.h"
#include "format/gguf/gguf.h"
#include "format/shard_name.h"
#include "remote/hub/hub.h"

/* "llama" for llama-F16-00001-of-00002.gguf, and a folder's or a repository's own name. */
static const char *model_name(tp_arena *arena, const tp_model *source)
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

static int check_file_name(const char *out, bool several, tp_error *err)
{
    const char *extension = tp_path_extension(out);
    const tp_format *format = tp_format_for_extension(extension);
    if (several && format)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: several types make several files, so OUT must be a folder",
                       out);
    /* Old scripts still call their GGUF files .bin. */
    if (format && format != &tp_format_gguf && !tp_same_name(extension, "bin"))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "%s: these types are written as GGUF, not %s; name the output .gguf", out,
                       format->name);
    return *out ? 0 : tp_fail(err, TP_ERR_ARGUMENT, "the output's name is empty");
}

int tp_quantize_output_path(tp_arena *arena, const tp_model *source, const char *out, const char *label,
                            bool several, const char **path, tp_error *err)
{
    *path = out;
    if (out && !tp_ends_with(out, "/") && !tp_path_is_folder(out)) {
        TP_TRY(check_file_name(out, several, err));
        if (!several)
            return 0;
    }
    /* The download cache is no place for an output. */
    const char *beside =
        source->folder && !tp_starts_with(source->location, TP_HUB_PREFIX) ? source->folder : ".";
    const char *stem = "ggml-model";
    if (out)
        stem = source->path ? model_name(arena, source) : "model";
    const char *name = stem ? tp_arena_printf(arena, "%s-%s.gguf", stem, label) : NULL;
    const char *folder = tp_path_trim(arena, out ? out : beside);
    if (!name || !folder)
        return tp_fail_memory(err);
    *path = strcmp(folder, ".") == 0 ? name : tp_path_join(arena, folder, name);
    return *path ? 0 : tp_fail_memory(err);
}
