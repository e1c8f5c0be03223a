#include "package/discover.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/limits.h"
#include "base/map.h"
#include "base/path.h"
#include "base/stamp.h"
#include "base/text.h"
#include "base/words.h"
#include "package/repository.h"
#include "remote/hub/hub.h"

#define EXTENSION ".onnx"

bool tp_is_model_name(const char *name)
{
    for (const char *at = name; *at; at++)
        if (*at == '/' || (uint8_t)*at < ' ')
            return false;
    return name[strspn(name, " ")] && name[0] != '.' && tp_utf8_valid(tp_string_of(name));
}

/* Version numbers, commit hashes and the folders that every export has say nothing about a model. */
static bool is_telling(const char *name)
{
    static const char *const dull[] = {"onnx",   "model",   "models",    "export",    "exported", "out",
                                       "output", "outputs", "snapshots", "artifacts", "latest"};
    if (tp_fits_any(name, tp_same_name, TP_WORDS(dull)))
        return false;
    const char *number = name + (*name == 'v');
    bool is_hash = strlen(name) == 40 && !name[strspn(name, "0123456789abcdef")];
    return number[strspn(number, "0123456789.")] && !is_hash && tp_is_model_name(name);
}

/* A folder of the Hugging Face cache is called models--OWNER--NAME. */
static const char *without_cache_prefix(const char *name)
{
    const char *owner_end = tp_starts_with(name, "models--") ? strstr(name + strlen("models--"), "--") : NULL;
    return owner_end ? owner_end + 2 : name;
}

static const char *name_of(tp_arena *arena, const char *path)
{
    const char *file = tp_path_name(path), *parent = tp_path_parent(arena, path);
    size_t length = strlen(file) - (tp_ends_with_nocase(file, EXTENSION) ? strlen(EXTENSION) : 0);
    const char *stem = tp_arena_copy(arena, file, length);
    char folder[PATH_MAX];
    if (!stem || !parent || !tp_same_name(stem, "model") || !realpath(parent, folder))
        return stem;
    for (char *slash; (slash = strrchr(folder, '/')); *slash = '\0')
        if (is_telling(slash + 1))
            return tp_arena_strdup(arena, without_cache_prefix(slash + 1));
    return stem;
}

typedef struct search {
    tp_arena *arena;
    const tp_context *context;
    tp_map visited; /* folders, by their identity */
    tp_names links; /* to folders; these wait, so that a model is found under its real name if it has one */
    tp_names paths;
    tp_candidates unreadable;
} search;

static int visit(search *s, const char *folder, bool *is_new, tp_error *err)
{
    tp_stamp *stamp = TP_NEW(s->arena, tp_stamp);
    if (!stamp)
        return tp_fail_memory(err);
    *is_new = !tp_stamp_of_path(folder, stamp) || !tp_map_find(&s->visited, tp_stamp_identity(stamp), NULL);
    return tp_map_put(s->arena, &s->visited, tp_stamp_identity(stamp), 0, err);
}

/* It may hold models, so the run goes on without them but fails. */
static int note_unreadable(search *s, const char *folder, tp_error *err)
{
    tp_candidate failure = {folder, tp_path_name(folder), tp_path_parent(s->arena, folder), NULL,
                            tp_arena_strdup(s->arena, err->message)};
    return failure.repository && failure.problem ? TP_PUSH(s->arena, &s->unreadable, err, failure)
                                                 : tp_fail_memory(err);
}

/* The versions of a packaged model are not searched. */
static int search_folder(search *s, const char *folder, unsigned depth, tp_error *err)
{
    tp_names names;
    bool is_new;
    if (depth > TP_MAX_NESTING)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: folders are nested deeper than the limit of %d", folder,
                       TP_MAX_NESTING);
    TP_TRY(tp_check_cancelled(s->context, err));
    TP_TRY(visit(s, folder, &is_new, err));
    if (!is_new)
        return 0;
    int status = access(folder, X_OK) == 0 ? tp_path_list(s->arena, folder, &names, err)
                                           : tp_fail_errno(err, "%s: cannot list the folder", folder);
    if (status < 0)
        return status == TP_ERR_IO && depth > 0 ? note_unreadable(s, folder, err) : status;
    bool is_packaged = tp_folder_has_config(s->arena, folder);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *path = tp_path_join(s->arena, folder, name);
        if (!path)
            return tp_fail_memory(err);
        if (!tp_path_is_folder(path))
            TP_TRY(tp_ends_with_nocase(name, EXTENSION) ? TP_PUSH(s->arena, &s->paths, err, path) : 0);
        else if ((is_packaged && tp_version_of_folder(name) >= 0) || strcmp(name, TP_LOST_AND_FOUND) == 0)
            TP_TRY(visit(s, path, &is_new, err));
        else if (tp_path_is_link(path))
            TP_TRY(TP_PUSH(s->arena, &s->links, err, path));
        else
            TP_TRY(search_folder(s, path, depth + 1, err));
    }
    return 0;
}

/* A link to a folder above the top would have us search everything around it. */
static int search_tree(search *s, const char *top, tp_error *err)
{
    char above[PATH_MAX];
    bool is_new;
    TP_TRY(search_folder(s, top, 0, err));
    for (char *slash = realpath(top, above); slash && (slash = strrchr(above, '/')); *slash = '\0') {
        slash[1] = '\0';
        TP_TRY(visit(s, above, &is_new, err));
    }
    for (size_t i = 0; i < s->links.count; i++)
        TP_TRY(search_folder(s, s->links.items[i], 1, err));
    return 0;
}

static int find_paths(search *s, const char *location, tp_error *err)
{
    const char *path = tp_path_trim(s->arena, location);
    if (!path)
        return tp_fail_memory(err);
    if (tp_starts_with(location, TP_HUB_PREFIX))
        TP_TRY(tp_hub_fetch_format(s->arena, location, "onnx", s->context, &path, err));
    if (!tp_path_exists(path))
        return tp_fail_errno(err, "%s: cannot open", path);
    if (!tp_path_is_folder(path))
        return TP_PUSH(s->arena, &s->paths, err, path);
    TP_TRY(search_tree(s, path, err));
    if (s->paths.count || s->unreadable.count)
        return 0;
    return tp_fail_input(err,
                         "%s: no ONNX models were found; they must end in " EXTENSION
                         ", and not be hidden or packaged already",
                         location);
}

int tp_discover(tp_arena *arena, const char *location, const tp_package_options *options,
                const tp_context *context, tp_candidates *found, tp_error *err)
{
    search s = {.arena = arena, .context = context};
    tp_map names = {0};
    TP_TRY(find_paths(&s, location, err));
    const tp_names paths = s.paths;
    if (options->name && paths.count > 1)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: --name is for one model, but there are %zu; give the file",
                       location, paths.count);
    const char *common = options->repository                       ? options->repository
                         : tp_starts_with(location, TP_HUB_PREFIX) ? "."
                                                                   : NULL;
    if (common && strstr(common, "..") &&
        !tp_path_exists(common)) /* "build/../out" may hold models already */
        TP_TRY(tp_path_resolve(arena, common, &common, err));
    for (size_t i = 0, other; i < paths.count; i++) {
        const char *path = paths.items[i];
        tp_candidate model = {path,
                              options->name ? tp_arena_strdup(arena, options->name) : name_of(arena, path),
                              common ? tp_path_trim(arena, common) : tp_path_parent(arena, path), NULL, NULL};
        if (!model.name || !model.repository)
            return tp_fail_memory(err);
        if (tp_map_find(&names, tp_string_of(model.name), &other)) {
            model.twin = paths.items[other];
            found->items[other].twin = path;
        }
        TP_TRY(tp_map_put(arena, &names, tp_string_of(model.name), i, err));
        TP_TRY(TP_PUSH(arena, found, err, model));
    }
    for (size_t i = 0; i < s.unreadable.count; i++)
        TP_TRY(TP_PUSH(arena, found, err, s.unreadable.items[i]));
    return 0;
}
