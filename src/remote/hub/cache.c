/* The cache that we share with huggingface_hub:
 *
 *   models--OWNER--NAME/refs/REVISION            the commit, with no newline
 *                       snapshots/COMMIT/PATH    a relative link to a blob
 *                       blobs/HASH               a file's contents; HASH.incomplete while it downloads
 *   .locks/models--OWNER--NAME/HASH.lock         held by whoever downloads that blob */
#include <sys/stat.h>

#include "base/limits.h"
#include "base/output.h"
#include "base/path.h"
#include "base/source.h"
#include "base/text.h"
#include "remote/hub/repository.h"

int hub_set_commit(hub_repository *repository, const char *commit)
{
    repository->commit = commit;
    repository->files.count = 0;
    repository->file_index = (tp_map){0};
    repository->snapshot = tp_arena_printf(repository->arena, "%s/snapshots/%s", repository->folder, commit);
    return repository->snapshot ? 0 : tp_fail_memory(repository->err);
}

int hub_add_file(hub_repository *repository, hub_file file)
{
    if (!file.path || !hub_is_safe_path(file.path) || hub_find_file(repository, file.path))
        return 0;
    TP_TRY(tp_map_put(repository->arena, &repository->file_index, tp_string_of(file.path),
                      repository->files.count, repository->err));
    return TP_PUSH(repository->arena, &repository->files, repository->err, file);
}

hub_file *hub_find_file(const hub_repository *repository, const char *path)
{
    size_t index;
    bool found = tp_map_find(&repository->file_index, tp_string_of(path), &index);
    return found ? &repository->files.items[index] : NULL;
}

const char *hub_blob_path(const hub_repository *repository, tp_arena *arena, const hub_file *file)
{
    return tp_arena_printf(arena, "%s/blobs/%s", repository->folder, file->hash);
}

bool hub_has_size(const char *path, uint64_t size)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && (uint64_t)info.st_size == size;
}

static const char *reference_path(const hub_repository *repository)
{
    return tp_arena_printf(repository->arena, "%s/refs/%s", repository->folder, repository->revision);
}

/* What refs/ says; a damaged entry is the same as none. */
static const char *recorded_commit(const hub_repository *repository)
{
    if (hub_is_hash(repository->revision, HUB_SHA1_DIGITS))
        return repository->revision;
    const char *path = reference_path(repository);
    const tp_source *source;
    char *commit;
    tp_error ignored;
    if (!path || tp_source_open(repository->arena, path, &source, &ignored) < 0 ||
        tp_source_load(repository->arena, source, 0, HUB_SHA1_DIGITS, &commit, &ignored) < 0)
        return NULL;
    return hub_is_hash(commit, HUB_SHA1_DIGITS) ? commit : NULL;
}

const char *hub_cached_commit(const hub_repository *repository)
{
    const char *commit = recorded_commit(repository);
    const char *snapshot =
        commit ? tp_arena_printf(repository->arena, "%s/snapshots/%s", repository->folder, commit) : NULL;
    return snapshot && tp_path_is_folder(snapshot) ? commit : NULL;
}

/* The model is usable without this, so a cache that is read-only, or a rival writer, is no failure. */
void hub_record_revision(const hub_repository *repository)
{
    const char *recorded = recorded_commit(repository), *path = reference_path(repository);
    if (!path || (recorded && strcmp(recorded, repository->commit) == 0))
        return;
    tp_arena arena = {0};
    tp_outputs *outputs;
    tp_error err;
    if (tp_outputs_new(&arena, NULL, &outputs, &err) < 0 ||
        tp_outputs_add_bytes(outputs, path, repository->commit, HUB_SHA1_DIGITS, &err) < 0 ||
        tp_outputs_commit(outputs, &err) < 0)
        tp_info(repository->context, "the revision was not recorded for offline use: %s", err.message);
    tp_arena_free(&arena);
}

static int list_folder(hub_repository *repository, const char *folder, unsigned depth)
{
    tp_names names = {0};
    TP_TRY(tp_path_list(repository->arena, folder, &names, repository->err));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = tp_path_join(repository->arena, folder, names.items[i]);
        struct stat info;
        if (!path)
            return tp_fail_memory(repository->err);
        if (lstat(path, &info) == 0 && S_ISDIR(info.st_mode) && depth < TP_MAX_NESTING)
            TP_TRY(list_folder(repository, path, depth + 1));
        else if (stat(path, &info) == 0 && S_ISREG(info.st_mode))
            TP_TRY(hub_add_file(repository, (hub_file){.path = path + strlen(repository->snapshot) + 1,
                                                       .size = (uint64_t)info.st_size}));
    }
    return 0;
}

int hub_list_snapshot(hub_repository *repository)
{
    return list_folder(repository, repository->snapshot, 0);
}
