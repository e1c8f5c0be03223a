#include "package/delivery.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/crc.h"
#include "base/path.h"
#include "base/staging.h"
#include "codec/zip_deflate.h"

typedef struct archive {
    tp_arena *arena;
    TP_VECTOR(tp_zip_entry) entries;
    tp_map names;
} archive;

static const char *hidden_path(const tp_delivery *d, const char *suffix)
{
    const char *name = suffix ? tp_arena_printf(d->writer.arena, ".%.100s.%08x.%s", d->name,
                                                tp_crc32(0, d->name, strlen(d->name)), suffix)
                              : NULL;
    return name ? tp_path_join(d->writer.arena, d->repository, name) : NULL;
}

static void remove_parts(void *object)
{
    const tp_delivery *d = object;
    for (size_t i = 0; d->owns_parts && i < d->parts.count; i++)
        unlink(d->parts.items[i].path);
    if (d->owns_parts && d->zip_part)
        unlink(d->zip_part);
}

int tp_delivery_start(tp_delivery *d, tp_arena *arena, const tp_context *context, tp_error *err)
{
    if (d->zip && tp_path_is_folder(d->zip))
        return tp_fail_input(err, "%s: exists and is a folder; move it, or give --no-zip", d->zip);
    /* An output that is never committed is a lock, and takes away a repository that it made in vain. */
    tp_outputs *guard;
    tp_output *lock;
    d->writer.arena = arena;
    const char *path = hidden_path(d, "lock");
    TP_TRY(path ? tp_outputs_new(arena, context, &guard, err) : tp_fail_memory(err));
    TP_TRY(tp_outputs_add(guard, path, 0, &lock, err));
    TP_TRY(tp_arena_defer(arena, remove_parts, d, err));
    return tp_writer_init(&d->writer, arena, context, err);
}

int tp_delivery_part(tp_delivery *d, const char *name, const char **path, tp_error *err)
{
    *path = hidden_path(d, tp_arena_printf(d->writer.arena, "part%zu", d->parts.count));
    return *path && name ? TP_PUSH(d->writer.arena, &d->parts, err, (tp_part){name, *path})
                         : tp_fail_memory(err);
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

/* Drops the parts that were never added, and lists the others for the zip. */
static int settle_parts(tp_delivery *d, archive *zip, tp_error *err)
{
    const tp_outputs *outputs = d->writer.outputs;
    tp_map written = {0};
    size_t kept = 0;
    for (size_t i = 0; i < tp_outputs_count(outputs); i++)
        TP_TRY(tp_map_put(zip->arena, &written, tp_string_of(tp_output_path(tp_outputs_file(outputs, i))), i,
                          err));
    for (size_t i = 0, at; i < d->parts.count; i++) {
        tp_part part = d->parts.items[i];
        if (!tp_map_find(&written, tp_string_of(part.path), &at))
            continue;
        d->parts.items[kept++] = part;
        if (d->zip)
            TP_TRY(archive_add(zip, part.name, tp_output_temporary_path(tp_outputs_file(outputs, at)), err));
    }
    d->parts.count = kept;
    return 0;
}

static int write_parts(tp_delivery *d, tp_error *err)
{
    tp_writer *writer = &d->writer;
    archive zip = {.arena = writer->arena};
    TP_TRY(tp_stream_run(&writer->stream, err));
    if (d->zip && d->subfolder)
        TP_TRY(archive_existing(&zip, d, "", 0, err));
    TP_TRY(settle_parts(d, &zip, err));
    if (d->zip) {
        tp_output *output;
        d->zip_part = hidden_path(d, "zip");
        TP_TRY(d->zip_part ? tp_outputs_add(writer->outputs, d->zip_part, 0, &output, err)
                           : tp_fail_memory(err));
        TP_TRY(
            tp_zip_write(writer->arena, output, zip.entries.items, zip.entries.count, writer->context, err));
    }
    d->owns_parts = true;
    return tp_outputs_commit(writer->outputs, err);
}

static int move_part(const tp_delivery *d, const tp_part *part, const char *folder, tp_error *err)
{
    const char *name = part->name + (d->subfolder ? strlen(d->subfolder) + 1 : 0);
    char *path = tp_path_join(d->writer.arena, folder, name);
    if (!path)
        return tp_fail_memory(err);
    for (char *slash = path + strlen(path) - strlen(name); (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            return tp_fail_errno(err, "%s/%s: cannot create its folder", d->folder, part->name);
    }
    if (tp_path_exists(path))
        return tp_fail_input(err, "%s/%s: two files of the model need this name", d->folder, part->name);
    return rename(part->path, path) == 0 ? 0
                                         : tp_fail_errno(err, "%s/%s: cannot create", d->folder, part->name);
}

static void release_folder(void *staged)
{
    tp_staged_release(staged);
}

/* Makes the folder to gather in, and moves the first part there. Where the repository's parent is read-only
 * or another file system, that folder has to be in the repository for the moment that gathering takes. */
static int open_folder(const tp_delivery *d, const char *destination, tp_staged *staged, tp_error *err)
{
    tp_arena *arena = d->writer.arena;
    char real[PATH_MAX];
    if (realpath(d->repository, real)) {
        const char *below = destination + strlen(d->folder) - strlen(d->name);
        const char *stand_in = tp_arena_printf(arena, "%s.%08x", real, tp_crc32(0, below, strlen(below)));
        TP_TRY(stand_in ? tp_staged_init(arena, staged, stand_in, true, err) : tp_fail_memory(err));
        staged->path = destination;
        if (tp_staged_create(staged, err) == 0 &&
            move_part(d, &d->parts.items[0], staged->temporary, err) == 0)
            return 0;
        tp_staged_release(staged);
    }
    TP_TRY(tp_staged_init(arena, staged, destination, true, err));
    TP_TRY(tp_staged_create(staged, err));
    return move_part(d, &d->parts.items[0], staged->temporary, err);
}

static int sync_folders(const tp_delivery *d, tp_error *err)
{
    tp_map done = {0};
    for (size_t i = 0; i < d->parts.count; i++)
        for (const char *slash = d->parts.items[i].name; (slash = strchr(slash + 1, '/'));) {
            tp_string name = {d->parts.items[i].name, (size_t)(slash - d->parts.items[i].name)};
            if (tp_map_find(&done, name, NULL))
                continue;
            const char *path =
                tp_arena_printf(d->writer.arena, "%s/%.*s", d->folder, (int)name.size, name.data);
            TP_TRY(path ? tp_sync_folder(path, err) : tp_fail_memory(err));
            TP_TRY(tp_map_put(d->writer.arena, &done, name, 0, err));
        }
    TP_TRY(tp_sync_folder(d->folder, err));
    return tp_sync_folder(d->repository, err);
}

int tp_delivery_finish(tp_delivery *d, tp_error *err)
{
    tp_arena *arena = d->writer.arena;
    if (d->writer.context->dry_run)
        return 0;
    TP_TRY(write_parts(d, err));

    const char *destination = d->subfolder ? tp_path_join(arena, d->folder, d->subfolder) : d->folder;
    tp_staged *staged = TP_NEW(arena, tp_staged);
    if (!destination || !staged)
        return tp_fail_memory(err);
    staged->descriptor = -1;
    TP_TRY(tp_arena_defer(arena, release_folder, staged, err));
    TP_TRY(open_folder(d, destination, staged, err));
    for (size_t i = 1; i < d->parts.count; i++)
        TP_TRY(move_part(d, &d->parts.items[i], staged->temporary, err));

    int status = tp_staged_place(staged, true, err);
    if (status == 0 && !d->writer.context->no_sync)
        status = sync_folders(d, err);
    if (status == 0 && d->zip && rename(d->zip_part, d->zip) != 0)
        status = tp_fail_errno(err, "%s: cannot move the finished zip into place", d->zip);
    if (status < 0)
        tp_staged_undo(staged);
    tp_staged_release(staged);
    return status == 0 && d->zip && !d->writer.context->no_sync ? tp_sync_folder(d->repository, err) : status;
}
