#include "package/delivery.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/access.h"
#include "base/crc.h"
#include "base/path.h"
#include "codec/zip_deflate.h"
#include "package/repository.h"

typedef struct archive {
    tp_arena *arena;
    TP_VECTOR(tp_zip_entry) entries;
    tp_map names;
} archive;

static const char *hidden_path(const tp_delivery *d, const char *suffix)
{
    const char *name = tp_path_name(d->target);
    return suffix ? tp_arena_printf(d->arena, "%.*s.%.100s.%08x.%s", (int)(name - d->target), d->target, name,
                                    tp_crc32(0, name, strlen(name)), suffix)
                  : NULL;
}

static const char *destination_of(const tp_delivery *d, const char *subfolder)
{
    return subfolder ? tp_path_join(d->arena, d->target, subfolder) : d->target;
}

/* The name beside the repository after which the folder to gather in is called. NULL if there is no
 * repository. */
static int find_stand_in(const tp_delivery *d, const char *destination, const char **stand_in, tp_error *err)
{
    char real[PATH_MAX];
    const char *repository = tp_path_parent(d->arena, d->target);
    *stand_in = NULL;
    if (!repository || !destination)
        return tp_fail_memory(err);
    if (!realpath(repository, real))
        return 0;
    const char *below = destination + (tp_path_name(d->target) - d->target);
    *stand_in = tp_arena_printf(d->arena, "%s.%08x", real, tp_crc32(0, below, strlen(below)));
    return *stand_in ? 0 : tp_fail_memory(err);
}

static int clear_claim(tp_arena *arena, const char *path, const char *stand_in, tp_error *err)
{
    tp_claim claim;
    TP_TRY(path ? tp_claim_init(&claim, arena, path, stand_in, err) : tp_fail_memory(err));
    return tp_claim_clear(&claim, err);
}

static int clear_gathering(const tp_delivery *d, const char *subfolder, tp_error *err)
{
    tp_arena *arena = d->arena;
    tp_names claimed;
    const char *destination = destination_of(d, subfolder), *stand_in, *outside;
    TP_TRY(find_stand_in(d, destination, &stand_in, err));
    TP_TRY(clear_claim(arena, destination, NULL, err));
    if (!stand_in)
        return 0;
    TP_TRY(clear_claim(arena, destination, stand_in, err));
    outside = tp_path_parent(arena, stand_in);
    return outside ? tp_claims_sweep(arena, outside, &claimed, err) : tp_fail_memory(err);
}

static int clear_parts(const tp_delivery *d, tp_error *err)
{
    tp_arena *arena = d->arena;
    tp_names claimed;
    const char *repository = tp_path_parent(arena, d->target), *prefix = hidden_path(d, "part");
    TP_TRY(repository && prefix ? tp_claims_sweep(arena, repository, &claimed, err) : tp_fail_memory(err));
    for (size_t i = 0; i < claimed.count; i++)
        if (tp_starts_with(claimed.items[i], tp_path_name(prefix)))
            TP_TRY(clear_claim(arena, tp_path_join(arena, repository, claimed.items[i]), NULL, err));
    TP_TRY(tp_claims_sweep(arena, d->target, &claimed, err));
    return clear_claim(arena, tp_arena_printf(arena, "%s.zip", d->folder), NULL, err);
}

/* The lock is the first thing that a run makes and the last that it removes, so folders are searched only
 * where one is left. */
int tp_delivery_tidy(tp_delivery *d, tp_error *err)
{
    tp_arena *arena = d->arena;
    TP_TRY(tp_path_resolve(arena, d->folder, &d->target, err));
    tp_claim lock;
    const char *path = hidden_path(d, "lock");
    TP_TRY(path ? tp_claim_init(&lock, arena, path, NULL, err) : tp_fail_memory(err));
    if (d->context->dry_run || !tp_path_is_taken(lock.marker) || tp_claim_check_free(&lock, err) < 0)
        return 0;
    TP_TRY(clear_gathering(d, NULL, err));
    TP_TRY(d->subfolder ? clear_gathering(d, d->subfolder, err) : 0);
    TP_TRY(clear_parts(d, err));
    return tp_claim_clear(&lock, err);
}

int tp_delivery_start(tp_delivery *d, tp_error *err)
{
    tp_arena *arena = d->arena;
    const tp_context *context = d->context;
    /* An output that is never committed is a lock, and takes away a repository that it made in vain. */
    tp_outputs *guard;
    tp_output *lock;
    const char *path = hidden_path(d, "lock");
    TP_TRY(path ? tp_outputs_new(arena, context, &guard, err) : tp_fail_memory(err));
    TP_TRY(tp_outputs_add(guard, path, 0, &lock, err));
    TP_TRY(tp_writer_init(&d->writer, arena, context, err));
    if (!d->zip)
        return 0;
    TP_TRY(tp_repository_check_zip(arena, d->zip, d->force || d->subfolder, err));
    TP_TRY(tp_outputs_new(arena, context, &d->zip_outputs, err));
    TP_TRY(tp_outputs_add(d->zip_outputs, d->zip, 0, &d->zip_output, err));
    tp_output_set_if_taken(d->zip_output, tp_path_exists(d->zip) ? TP_IF_TAKEN_REPLACE : TP_IF_TAKEN_FAIL);
    return 0;
}

int tp_delivery_part(tp_delivery *d, const char *name, const char **path, tp_error *err)
{
    *path = hidden_path(d, tp_arena_printf(d->arena, "part%zu", d->parts.count));
    return *path && name ? TP_PUSH(d->arena, &d->parts, err, (tp_part){name, *path}) : tp_fail_memory(err);
}

/* Adds a file after the folders that lead to it. */
static int archive_add(archive *zip, const char *name, const char *path, tp_error *err)
{
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
        tp_string folder = {name, (size_t)(slash + 1 - name)};
        if (tp_map_find(&zip->names, folder, NULL))
            continue;
        tp_zip_entry entry = {tp_arena_copy(zip->arena, folder.data, folder.size), NULL};
        TP_TRY(entry.name ? tp_map_put(zip->arena, &zip->names, folder, 0, err) : tp_fail_memory(err));
        TP_TRY(TP_PUSH(zip->arena, &zip->entries, err, entry));
    }
    tp_zip_entry entry = {name, NULL};
    TP_TRY(tp_source_open(zip->arena, path, &entry.source, err));
    return TP_PUSH(zip->arena, &zip->entries, err, entry);
}

/* What the model's folder holds already: at each level its files, and then its folders. */
static int archive_existing(archive *zip, const tp_delivery *d, const char *relative, unsigned depth,
                            tp_error *err)
{
    tp_names names;
    const char *folder = tp_path_join(zip->arena, d->folder, relative);
    if (depth > TP_MAX_NESTING)
        return tp_fail_input(err, "%s: folders are nested deeper than the limit of %d", d->folder,
                             TP_MAX_NESTING);
    TP_TRY(folder ? tp_path_list(zip->arena, folder, &names, err) : tp_fail_memory(err));
    for (int folders = 0; folders <= 1; folders++)
        for (size_t i = 0; i < names.count; i++) {
            const char *name = tp_path_join(zip->arena, relative, names.items[i]);
            const char *path = tp_path_join(zip->arena, folder, names.items[i]);
            if (!name || !path)
                return tp_fail_memory(err);
            if (tp_path_is_folder(path) == folders && strcmp(name, d->subfolder) != 0)
                TP_TRY(folders ? archive_existing(zip, d, name, depth + 1, err)
                               : archive_add(zip, name, path, err));
        }
    return 0;
}

/* Drops the parts that were never added, and gives the others the paths at which they grow. */
static int settle_parts(tp_delivery *d, tp_error *err)
{
    tp_arena *arena = d->arena;
    const tp_outputs *outputs = d->writer.outputs;
    tp_map written = {0}, names = {0};
    size_t kept = 0;
    for (size_t i = 0; i < tp_outputs_count(outputs); i++)
        TP_TRY(
            tp_map_put(arena, &written, tp_string_of(tp_output_path(tp_outputs_file(outputs, i))), i, err));
    for (size_t i = 0, at; i < d->parts.count; i++) {
        tp_part part = d->parts.items[i];
        if (!tp_map_find(&written, tp_string_of(part.path), &at))
            continue;
        if (tp_map_find(&names, tp_string_of(part.name), NULL))
            return tp_fail_input(err, "%s/%s: two files of the model need this name", d->folder, part.name);
        TP_TRY(tp_map_put(arena, &names, tp_string_of(part.name), 0, err));
        d->parts.items[kept++] = (tp_part){part.name, tp_output_temporary_path(tp_outputs_file(outputs, at))};
    }
    d->parts.count = kept;
    return 0;
}

static int write_zip(const tp_delivery *d, tp_error *err)
{
    archive zip = {.arena = d->arena};
    TP_TRY(d->subfolder ? archive_existing(&zip, d, "", 0, err) : 0);
    for (size_t i = 0; i < d->parts.count; i++)
        TP_TRY(archive_add(&zip, d->parts.items[i].name, d->parts.items[i].path, err));
    TP_TRY(tp_zip_write(zip.arena, d->zip_output, zip.entries.items, zip.entries.count, d->context, err));
    return tp_outputs_finish(d->zip_outputs, err);
}

static int move_part(const tp_delivery *d, const tp_part *part, const char *folder, tp_error *err)
{
    const char *name = part->name + (d->subfolder ? strlen(d->subfolder) + 1 : 0);
    const char *old = tp_path_join(d->arena, d->target, part->name);
    char *path = tp_path_join(d->arena, folder, name);
    if (!path || !old)
        return tp_fail_memory(err);
    char *below = path + strlen(path) - strlen(name);
    for (char *slash = strchr(below, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            return tp_fail_errno(err, "%s/%s: cannot create its folder", d->folder, part->name);
        *slash = '/';
    }
    if (tp_path_exists(path))
        return tp_fail_input(err, "%s/%s: two files of the model need this name", d->folder, part->name);
    TP_TRY(tp_access_keep(old, part->path, false, err));
    return rename(part->path, path) == 0 ? 0
                                         : tp_fail_errno(err, "%s/%s: cannot create", d->folder, part->name);
}

/* Makes the folder to gather in, and moves the first part there. */
static int try_folder(const tp_delivery *d, const char *destination, const char *stand_in, tp_staged **staged,
                      tp_error *err)
{
    const char *parent = tp_path_parent(d->arena, destination);
    *staged = NULL;
    TP_TRY(parent ? tp_staged_folder_new(d->arena, destination, stand_in, staged, err) : tp_fail_memory(err));
    const char *folder = (*staged)->claim.temporary;
    tp_access_inherit(parent, folder);
    TP_TRY(tp_access_keep(destination, folder, true, err));
    return move_part(d, &d->parts.items[0], folder, err);
}

/* Where the repository's parent is read-only or another file system, the folder has to be in the repository
 * for the moment that gathering takes. */
static int gather(const tp_delivery *d, const char *destination, tp_staged **staged, tp_error *err)
{
    const char *stand_in;
    *staged = NULL;
    TP_TRY(find_stand_in(d, destination, &stand_in, err));
    if (!stand_in || try_folder(d, destination, stand_in, staged, err) < 0) {
        if (*staged)
            tp_staged_release(*staged);
        TP_TRY(try_folder(d, destination, NULL, staged, err));
    }
    for (size_t i = 1; i < d->parts.count; i++)
        TP_TRY(move_part(d, &d->parts.items[i], (*staged)->claim.temporary, err));
    return tp_claim_check_held(&(*staged)->claim, err);
}

static int sync_folders(const tp_delivery *d, tp_error *err)
{
    tp_map done = {0};
    for (size_t i = 0; i < d->parts.count; i++)
        for (const char *slash = d->parts.items[i].name; (slash = strchr(slash + 1, '/'));) {
            tp_string name = {d->parts.items[i].name, (size_t)(slash - d->parts.items[i].name)};
            if (tp_map_find(&done, name, NULL))
                continue;
            const char *path = tp_arena_printf(d->arena, "%s/%.*s", d->folder, (int)name.size, name.data);
            TP_TRY(path ? tp_sync_folder(path, err) : tp_fail_memory(err));
            TP_TRY(tp_map_put(d->arena, &done, name, 0, err));
        }
    const char *repository = tp_path_parent(d->arena, d->target);
    TP_TRY(tp_sync_folder(d->folder, err));
    return repository ? tp_sync_folder(repository, err) : tp_fail_memory(err);
}

static int place(const tp_delivery *d, tp_staged *staged, tp_error *err)
{
    if (d->force) { /* looked at once more, as the parts may have taken long */
        TP_TRY(tp_repository_check_replaceable(d->arena, d->folder, d->subfolder, err));
        staged->if_taken = TP_IF_TAKEN_REPLACE;
    }
    TP_TRY(tp_staged_place(staged, true, err));
    TP_TRY(d->context->no_sync ? 0 : sync_folders(d, err));
    return d->zip ? tp_outputs_commit(d->zip_outputs, err) : 0;
}

int tp_delivery_finish(tp_delivery *d, tp_error *err)
{
    TP_TRY(settle_parts(d, err));
    TP_TRY(tp_writer_run(&d->writer, err));
    if (d->context->dry_run)
        return tp_outputs_finish(d->writer.outputs, err);
    TP_TRY(d->zip ? write_zip(d, err) : 0);
    TP_TRY(tp_outputs_finish(d->writer.outputs, err));

    tp_staged *staged;
    TP_TRY(gather(d, destination_of(d, d->subfolder), &staged, err));
    int status = place(d, staged, err);
    if (status < 0)
        tp_staged_undo(staged);
    tp_staged_release(staged);
    return status;
}
