#include "model/side_files.h"

#include <limits.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/path.h"
#include "format/shard_name.h"
#include "model/config.h"
#include "remote/side_files.h"

#define NAMED_TEMPLATES "additional_chat_templates"

enum {
    NAMES_LISTED = 12
};

typedef struct copier {
    tp_writer *writer;
    const tp_checkpoint *checkpoint;
    const char *to;
    tp_config_changes changes;
    tp_names wanted; /* from the model's folder; grows by what the files name */
    tp_map seen;
    tp_error *err;
} copier;

/* A blob of the hub's cache, or the same file of another model. */
static bool is_plausible_target(const char *relative, const char *target)
{
    const char *name = tp_path_name(target), *blobs = strstr(target, "/blobs/");
    if (blobs && blobs + strlen("/blobs/") == name)
        return true;
    bool is_known = tp_is_side_file(relative) || tp_is_model_document(relative) || tp_ends_with(name, ".py");
    return is_known && strcmp(name, tp_path_name(relative)) == 0;
}

/* A link that leads anywhere else would publish whatever is there. `*path` is then NULL. */
static int find_file(const copier *c, const char *relative, const char **path)
{
    int status = tp_path_inside(c->writer->arena, tp_model_folder_of(c->checkpoint->stored, relative),
                                relative, path, c->err);
    const char *link = *path;
    char target[PATH_MAX];
    if (status != TP_ERR_INPUT || !link || !realpath(link, target))
        return status;
    if (is_plausible_target(relative, target))
        return 0;
    *path = NULL;
    if (tp_is_model_document(relative))
        return 0;
    return tp_mismatch(
        c->writer->context, c->err,
        "%s is a link to %s, which is no part of a model and is not copied; put the file itself there", link,
        target);
}

static int copy_file(copier *c, const char *relative)
{
    tp_arena *arena = c->writer->arena;
    const char *from = NULL, *to = tp_path_join(arena, c->to, relative);
    const tp_source *contents = NULL;
    if (!to)
        return tp_fail_memory(c->err);
    if (tp_map_find(&c->seen, tp_string_of(relative), NULL))
        return 0;
    TP_TRY(find_file(c, relative, &from));
    if (!from || !tp_path_exists(from) || tp_path_is_folder(from))
        return 0;
    TP_TRY(tp_map_put(arena, &c->seen, tp_string_of(relative), 0, c->err));
    TP_TRY(tp_side_file_references(arena, from, relative, &c->wanted, c->err));
    if (tp_path_same_file(from, to))
        return 0;
    if (strcmp(relative, "config.json") == 0)
        TP_TRY(tp_config_rewrite(arena, from, c->changes, &contents, c->err));
    else if (tp_ends_with(relative, "_config.json"))
        TP_TRY(tp_config_rewrite(arena, from, (tp_config_changes){0}, &contents, c->err));
    if (!contents)
        TP_TRY(tp_source_open(arena, from, &contents, c->err));
    return tp_writer_add_side_file(c->writer, contents, to, c->err);
}

/* An adapter's config without its weights would keep transformers from loading the model. */
static int want_if_known(copier *c, const char *home, const char *relative)
{
    bool is_known = tp_is_side_file(relative) || tp_is_model_document(relative);
    bool is_outdated =
        c->changes.dequantized && strstr(relative, "quant") && tp_ends_with(relative, "_config.json");
    if (!is_known || strcmp(relative, "adapter_config.json") == 0 || is_outdated)
        return 0;
    const char *path = tp_path_join(c->writer->arena, home, relative);
    if (!path)
        return tp_fail_memory(c->err);
    if (!tp_path_exists(path) && !tp_is_model_document(relative))
        return tp_fail_input(c->err, "%s is a link to nothing; download or copy the model again", path);
    return TP_PUSH(c->writer->arena, &c->wanted, c->err, relative);
}

static int want_known(copier *c, const char *home, const char *name)
{
    tp_arena *arena = c->writer->arena;
    const char *folder = tp_path_join(arena, home, name);
    bool may_hold_any = tp_is_digit(name[0]) || strcmp(name, NAMED_TEMPLATES) == 0;
    tp_names entries = {0};
    if (!folder)
        return tp_fail_memory(c->err);
    if (may_hold_any && tp_path_is_folder(folder))
        TP_TRY(tp_path_list(arena, folder, &entries, c->err));
    for (size_t i = 0; i < entries.count; i++) {
        const char *relative = tp_path_join(arena, name, entries.items[i]);
        TP_TRY(relative ? want_if_known(c, home, relative) : tp_fail_memory(c->err));
    }
    return want_if_known(c, home, name);
}

static int want_tuned_tokenizer(copier *c, const char *folder)
{
    tp_names entries;
    TP_TRY(tp_path_list(c->writer->arena, folder, &entries, c->err));
    for (size_t i = 0; i < entries.count; i++)
        if (tp_is_tokenizer_file(entries.items[i]) || strcmp(entries.items[i], NAMED_TEMPLATES) == 0)
            TP_TRY(want_known(c, folder, entries.items[i]));
    return 0;
}

/* Names what is neither weights nor copied, nor a folder from which something is. */
static int list_the_rest(copier *c, const tp_names *entries)
{
    const tp_model *source = c->checkpoint->stored;
    tp_map taken = {0};
    for (size_t i = 0; i < source->inputs->count; i++)
        if (!tp_is_side_file(tp_path_name(source->inputs->items[i])))
            TP_TRY(tp_map_put(c->writer->arena, &taken, tp_string_of(tp_path_name(source->inputs->items[i])),
                              0, c->err));
    for (size_t i = 0; i < c->wanted.count; i++) {
        const char *relative = c->wanted.items[i];
        if (tp_map_find(&c->seen, tp_string_of(relative), NULL))
            TP_TRY(tp_map_put(c->writer->arena, &taken, (tp_string){relative, strcspn(relative, "/")}, 0,
                              c->err));
    }
    tp_buffer list = {0};
    size_t count = 0;
    for (size_t i = 0; i < entries->count; i++)
        if (!tp_map_find(&taken, tp_string_of(entries->items[i]), NULL) && count++ < NAMES_LISTED)
            tp_buffer_printf(&list, "%s%s", list.size ? ", " : "", entries->items[i]);
    if (count > NAMES_LISTED)
        tp_buffer_printf(&list, " and %zu more", count - NAMES_LISTED);
    int status = tp_buffer_check(&list, c->err);
    if (count && status == 0)
        tp_info(c->writer->context, "%s: not copied, as the model does not need them: %s", source->location,
                list.data);
    tp_buffer_free(&list);
    return status;
}

/* We do not delete another model's files, but transformers would let these overrule the ones that we copy. */
static int refuse_if_overruled(const copier *c)
{
    static const struct {
        const char *name, *overrules;
    } pairs[] = {
        {"generation_config.json", "config.json"},       {"adapter_config.json", "config.json"},
        {"tokenizer.json", "tokenizer.model"},           {"tokenizer.json", "tokenizer_config.json"},
        {"added_tokens.json", "tokenizer_config.json"},  {"special_tokens_map.json", "tokenizer_config.json"},
        {"chat_template.jinja", "tokenizer_config.json"}};
    for (size_t i = 0; i < TP_COUNT_OF(pairs); i++) {
        if (tp_map_find(&c->seen, tp_string_of(pairs[i].name), NULL) ||
            !tp_map_find(&c->seen, tp_string_of(pairs[i].overrules), NULL))
            continue;
        const char *path = tp_path_join(c->writer->arena, c->to, pairs[i].name);
        TP_TRY(path ? tp_path_locate(c->writer->arena, path, &path, c->err) : tp_fail_memory(c->err));
        if (tp_path_exists(path))
            TP_TRY(
                tp_mismatch(c->writer->context, c->err,
                            "%s is not this model's, and loaders would let it overrule its %s; remove it, or "
                            "write to another folder",
                            path, pairs[i].overrules));
    }
    return 0;
}

int tp_copy_side_files(tp_writer *writer, const tp_checkpoint *checkpoint, const char *folder, tp_type type,
                       tp_error *err)
{
    const tp_model *source = checkpoint->stored;
    if (!tp_path_is_folder(source->path) && !tp_ends_with_nocase(source->path, TP_INDEX_SUFFIX))
        return 0;
    copier c = {writer, checkpoint, folder, checkpoint->changes, .err = err};
    c.changes.type = type;
    tp_names entries;
    TP_TRY(tp_path_list(writer->arena, source->folder, &entries, err));
    for (size_t i = 0; i < entries.count; i++)
        TP_TRY(want_known(&c, source->folder, entries.items[i]));
    if (source->adapter_folder)
        TP_TRY(want_tuned_tokenizer(&c, source->adapter_folder));
    for (size_t i = 0; i < c.wanted.count; i++)
        TP_TRY(copy_file(&c, c.wanted.items[i]));
    if (tp_path_same_file(source->folder, folder))
        return 0;
    TP_TRY(refuse_if_overruled(&c));
    return list_the_rest(&c, &entries);
}
