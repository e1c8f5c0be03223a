/* What a model's folder holds: legacy parts, else an f16 GGUF, else a Hugging Face checkpoint. */
#include "base/path.h"
#include "base/words.h"
#include "format/ggml/ggml.h"
#include "format/gguf/gguf.h"
#include "format/shard_name.h"
#include "quantize/dir/dir.h"

#define LEGACY_NAME BATCH_STEM "f16.bin"
#define GGUF_NAME BATCH_STEM "f16.gguf"

/* Only a plain number makes a part: "ggml-model-f16.bin.bak" and "ggml-model-f16.bin.1.old" are none. */
static bool is_later_part(const char *name)
{
    return tp_starts_with(name, LEGACY_NAME ".") && tp_path_extension(name) == name + sizeof LEGACY_NAME &&
           tp_ggml_part_number(name);
}

static int describe_model(tp_arena *arena, const tp_model *model, batch_source *source, tp_error *err)
{
    source->kind = tp_ggml_is_legacy(model) ? BATCH_LEGACY : BATCH_GGUF;
    if (source->kind == BATCH_GGUF && strcmp(tp_model_format(model), "gguf") != 0)
        return tp_fail_input(err, "%s: is %s, not ggml, ggmf, ggjt or GGUF", source->path,
                             tp_model_format(model));
    tp_map seen = {0};
    for (size_t i = 0; i < model->inputs->count; i++) {
        const char *file = tp_arena_strdup(arena, model->inputs->items[i]);
        if (!file)
            return tp_fail_memory(err);
        if (!tp_map_find(&seen, tp_string_of(file), NULL))
            TP_TRY(TP_PUSH(arena, &source->files, err, file));
        TP_TRY(tp_map_put(arena, &seen, tp_string_of(file), 0, err));
    }
    return 0;
}

static int open_source(tp_arena *arena, const char *folder, const char *name, batch_source *source,
                       tp_error *err)
{
    source->path = tp_path_join(arena, folder, name);
    if (!source->path)
        return tp_fail_memory(err);
    tp_model *model;
    TP_TRY(tp_model_open(&model, source->path, NULL, NULL, err));
    int status = describe_model(arena, model, source, err);
    tp_model_free(model);
    return status;
}

/* A numbered file that the first part does not account for may belong to another model altogether. */
static int refuse_strays(const char *folder, const tp_names *names, size_t parts, tp_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (!is_later_part(name) || tp_ggml_part_number(name) < parts)
            continue;
        if (!parts)
            return tp_fail_input(err, "%s: has %s, but the first part, " LEGACY_NAME ", is missing", folder,
                                 name);
        return tp_fail_input(err,
                             "%s: the parts disagree: " LEGACY_NAME " is of a model in %zu part%s, "
                             "yet there is %s; move that away if it is left over",
                             folder, parts, tp_plural(parts), name);
    }
    return 0;
}

/* A model with 16-bit weights, and not a projector, an adapter or an importance matrix. */
static bool is_f16_model(const tp_model *model)
{
    tp_string type = tp_value_string(tp_metadata_find(&model->metadata, "general.type"));
    tp_string architecture = tp_gguf_architecture(model);
    bool has_halves = false;
    for (size_t i = 0; i < model->tensors.count; i++) {
        tp_type stored = model->tensors.items[i]->type;
        if (tp_type_is_quantized(stored))
            return false;
        has_halves |= stored == TP_TYPE_F16 || stored == TP_TYPE_BF16;
    }
    return has_halves && (!type.size || tp_string_is(type, "model")) && !tp_string_is(architecture, "clip");
}

static int find_f16_ggufs(tp_arena *arena, const char *folder, const tp_names *names, tp_names *found,
                          tp_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i], *path = tp_path_join(arena, folder, name);
        tp_shard_name shard;
        tp_model *model;
        if (!path)
            return tp_fail_memory(err);
        if (!tp_ends_with_nocase(name, ".gguf") || (tp_shard_name_parse(name, &shard) && shard.number > 1))
            continue;
        /* A damaged file matters only if its name says that it is the one we want. */
        int status = tp_model_open(&model, path, NULL, NULL, err);
        if (status < 0 && (strcasestr(name, "f16") || strcasestr(name, "fp16")))
            return status;
        bool wanted = status == 0 && is_f16_model(model);
        tp_model_free(model);
        TP_TRY(wanted ? TP_PUSH(arena, found, err, name) : 0);
    }
    return 0;
}

static int refuse_several(const char *folder, const tp_names *ggufs, tp_error *err)
{
    tp_error_set(err, TP_ERR_INPUT,
                 "%s: holds several f16 models; rename the one to quantize to " GGUF_NAME ":", folder);
    for (size_t i = 0; i < ggufs->count; i++)
        tp_error_add_line(err, "%s", ggufs->items[i]);
    return TP_ERR_INPUT;
}

int batch_find_source(tp_arena *arena, const char *folder, batch_source *source, tp_error *err)
{
    tp_names names = {0}, ggufs = {0};
    TP_TRY(tp_path_list(arena, folder, &names, err));
    bool has_legacy = tp_is_among(LEGACY_NAME, names.items, names.count);
    TP_TRY(has_legacy ? open_source(arena, folder, LEGACY_NAME, source, err) : 0);
    TP_TRY(refuse_strays(folder, &names, source->files.count, err));
    if (has_legacy)
        return 0;

    if (tp_is_among(GGUF_NAME, names.items, names.count))
        return open_source(arena, folder, GGUF_NAME, source, err);
    TP_TRY(find_f16_ggufs(arena, folder, &names, &ggufs, err));
    if (ggufs.count)
        return ggufs.count == 1 ? open_source(arena, folder, ggufs.items[0], source, err)
                                : refuse_several(folder, &ggufs, err);

    *source = (batch_source){.kind = BATCH_CHECKPOINT, .path = folder};
    if (tp_is_among("config.json", names.items, names.count))
        return 0;
    return tp_fail_input(
        err, "%s: " LEGACY_NAME " was not found, nor an f16 GGUF, nor a Hugging Face model's config.json",
        folder);
}
