#include "package/discover.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/map.h"
#include "base/path.h"
#include "base/text.h"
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
    for (size_t i = 0; i < TP_COUNT_OF(dull); i++)
        if (tp_same_name(name, dull[i]))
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

static bool is_real_folder(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

/* The versions of a packaged model are not searched, nor are links to folders. */
static int search(tp_arena *arena, const char *folder, unsigned depth, const tp_context *context,
                  tp_names *paths, tp_error *err)
{
    tp_names names;
    if (depth > TP_MAX_NESTING)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: folders are nested deeper than the limit of %d", folder,
                       TP_MAX_NESTING);
    TP_TRY(tp_check_cancelled(context, err));
    int status = tp_path_list(arena, folder, &names, err);
    if (status == TP_ERR_IO && depth > 0) {
        tp_warn(context, "%s", err->message);
        return 0;
    }
    TP_TRY(status);
    bool is_packaged = tp_folder_has_config(arena, folder);
    for (size_t i = 0; i < names.count; i++) {
        const char *path = tp_path_join(arena, folder, names.items[i]);
        if (!path)
            return tp_fail_memory(err);
        if (is_real_folder(path) && !(is_packaged && tp_version_of_folder(names.items[i]) >= 0))
            TP_TRY(search(arena, path, depth + 1, context, paths, err));
        else if (tp_ends_with_nocase(path, EXTENSION) && !tp_path_is_folder(path))
            TP_TRY(TP_PUSH(arena, paths, err, path));
    }
    return 0;
}

static int find_paths(tp_arena *arena, const char *location, const tp_context *context, tp_names *paths,
                      tp_error *err)
{
    const char *path = tp_path_trim(arena, location);
    if (!path)
        return tp_fail_memory(err);
    if (tp_starts_with(location, TP_HUB_PREFIX))
        TP_TRY(tp_hub_fetch_format(arena, location, "onnx", context, &path, err));
    if (!tp_path_exists(path))
        return tp_fail_errno(err, "%s: cannot open", path);
    if (!tp_path_is_folder(path))
        return TP_PUSH(arena, paths, err, path);
    TP_TRY(search(arena, path, 0, context, paths, err));
    return paths->count ? 0
                        : tp_fail_input(err,
                                        "%s: no ONNX models were found; they must end in " EXTENSION
                                        ", and not be hidden or packaged already",
                                        location);
}

int tp_discover(tp_arena *arena, const char *location, const tp_package_options *options,
                const tp_context *context, tp_candidates *found, tp_error *err)
{
    tp_names paths = {0};
    tp_map names = {0};
    TP_TRY(find_paths(arena, location, context, &paths, err));
    if (options->name && paths.count > 1)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: --name is for one model, but there are %zu; give the file",
                       location, paths.count);
    const char *common = options->repository                       ? options->repository
                         : tp_starts_with(location, TP_HUB_PREFIX) ? "."
                                                                   : NULL;
    for (size_t i = 0, other; i < paths.count; i++) {
        const char *path = paths.items[i];
        tp_candidate model = {path,
                              options->name ? tp_arena_strdup(arena, options->name) : name_of(arena, path),
                              common ? tp_path_trim(arena, common) : tp_path_parent(arena, path), NULL};
        if (!model.name || !model.repository)
            return tp_fail_memory(err);
        if (tp_map_find(&names, tp_string_of(model.name), &other)) {
            model.twin = paths.items[other];
            found->items[other].twin = path;
        }
        TP_TRY(tp_map_put(arena, &names, tp_string_of(model.name), i, err));
        TP_TRY(TP_PUSH(arena, found, err, model));
    }
    return 0;
}
