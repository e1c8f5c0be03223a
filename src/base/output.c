#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/checked.h"
#include "base/map.h"
#include "base/path.h"
#include "base/staging.h"
#include "base/text.h"

enum {
    WRITEBACK_BYTES = 16 << 20
};

struct tp_output {
    const tp_outputs *outputs;
    const char *path;
    const char *temporary;
    int descriptor;
    bool in_new_folder; /* moves with that folder, and has no tp_staged of its own */
    atomic_uint_fast64_t size;
    atomic_uint_fast64_t written;
    tp_buffer head;
};

struct tp_outputs {
    tp_arena *arena;
    const tp_context *context;
    tp_names inputs;
    tp_map input_identities;
    tp_map destinations;
    TP_VECTOR(tp_output *) files;
    TP_VECTOR(tp_staged *) moves;
    TP_VECTOR(tp_staged *) folders;
    tp_names made_folders;
    tp_names outdated;
    bool is_plan;
    bool makes_files; /* neither a plan nor a dry run */
    bool committed;
};

static void release(void *object)
{
    tp_outputs *outputs = object;
    for (size_t i = 0; i < outputs->files.count; i++) {
        tp_output *file = outputs->files.items[i];
        if (file->in_new_folder && file->descriptor >= 0)
            close(file->descriptor);
        tp_buffer_free(&file->head);
    }
    for (size_t i = 0; i < outputs->moves.count; i++)
        tp_staged_release(outputs->moves.items[i]);
    for (size_t i = outputs->made_folders.count; i-- > 0 && !outputs->committed;)
        rmdir(outputs->made_folders.items[i]);
}

int tp_outputs_new(tp_arena *arena, const tp_context *context, tp_outputs **outputs, tp_error *err)
{
    *outputs = TP_NEW(arena, tp_outputs);
    if (!*outputs)
        return tp_fail_memory(err);
    **outputs = (tp_outputs){.arena = arena, .context = tp_context_or_default(context)};
    (*outputs)->makes_files = !(*outputs)->context->dry_run;
    return tp_arena_defer(arena, release, *outputs, err);
}

void tp_outputs_only_plan(tp_outputs *outputs)
{
    outputs->is_plan = true;
    outputs->makes_files = false;
}

/* The same for every name of one file. Empty if there is no such file. */
static tp_string identity_of(const char *path, uint64_t storage[2])
{
    struct stat info;
    if (stat(path, &info) != 0)
        return (tp_string){"", 0};
    storage[0] = (uint64_t)info.st_dev;
    storage[1] = (uint64_t)info.st_ino;
    return (tp_string){(const char *)storage, 2 * sizeof *storage};
}

int tp_outputs_protect(tp_outputs *outputs, const char *path, tp_error *err)
{
    uint64_t *storage = TP_NEW_ARRAY(outputs->arena, uint64_t, 2);
    const char *copy = tp_arena_strdup(outputs->arena, path);
    if (!storage || !copy)
        return tp_fail_memory(err);
    tp_string identity = identity_of(path, storage);
    if (identity.size == 0)
        return 0;
    TP_TRY(TP_PUSH(outputs->arena, &outputs->inputs, err, copy));
    return tp_map_put(outputs->arena, &outputs->input_identities, identity, 0, err);
}

static bool is_input(const tp_outputs *outputs, const char *path)
{
    uint64_t storage[2];
    return tp_map_find(&outputs->input_identities, identity_of(path, storage), NULL);
}

static bool is_below(const char *path, const char *folder)
{
    return tp_starts_with(path, folder) && path[strlen(folder)] == '/';
}

static int claim_destination(tp_outputs *outputs, const char *path, tp_error *err)
{
    if (!*path)
        return tp_fail(err, TP_ERR_ARGUMENT, "the output's name is empty");
    if (is_input(outputs, path))
        return tp_fail_input(err, "%s: the output would overwrite an input; choose another name", path);
    if (tp_map_find(&outputs->destinations, tp_string_of(path), NULL))
        return tp_fail_input(err, "%s: two outputs have this name", path);
    return tp_map_put(outputs->arena, &outputs->destinations, tp_string_of(path), 0, err);
}

static int stage(tp_outputs *outputs, const char *path, bool is_folder, tp_staged **result, tp_error *err)
{
    struct stat old;
    if (stat(path, &old) == 0 && (is_folder ? !S_ISDIR(old.st_mode) : !S_ISREG(old.st_mode)))
        return tp_fail_input(err, "%s: exists and is not a %s; choose another name", path,
                             is_folder ? "folder" : "plain file");
    tp_staged *staged = *result = TP_NEW(outputs->arena, tp_staged);
    if (!staged)
        return tp_fail_memory(err);
    TP_TRY(tp_staged_init(outputs->arena, staged, path, is_folder, err));
    TP_TRY(TP_PUSH(outputs->arena, &outputs->moves, err, staged));
    if (!outputs->makes_files)
        return 0;
    TP_TRY(tp_path_make_parents(outputs->arena, path, &outputs->made_folders, err));
    return tp_staged_create(staged, err);
}

static int refuse_folder_of_inputs(const tp_outputs *outputs, const char *folder, tp_error *err)
{
    char root[PATH_MAX], input[PATH_MAX];
    if (!realpath(folder, root))
        return 0;
    for (size_t i = 0; i < outputs->inputs.count; i++)
        if (realpath(outputs->inputs.items[i], input) && is_below(input, root))
            return tp_fail_input(err,
                                 "%s: replacing the folder would remove the input %s; choose another name",
                                 folder, outputs->inputs.items[i]);
    return 0;
}

int tp_outputs_add_folder(tp_outputs *outputs, const char *path, tp_error *err)
{
    const char *folder = tp_path_trim(outputs->arena, path);
    if (!folder)
        return tp_fail_memory(err);
    TP_TRY(claim_destination(outputs, folder, err));
    TP_TRY(refuse_folder_of_inputs(outputs, folder, err));
    tp_staged *staged;
    TP_TRY(stage(outputs, folder, true, &staged, err));
    return TP_PUSH(outputs->arena, &outputs->folders, err, staged);
}

static int create_in_folder(tp_outputs *outputs, tp_output *file, const tp_staged *folder, tp_error *err)
{
    file->in_new_folder = true;
    if (!outputs->makes_files)
        return 0;
    file->temporary =
        tp_arena_printf(outputs->arena, "%s%s", folder->temporary, file->path + strlen(folder->path));
    if (!file->temporary)
        return tp_fail_memory(err);
    TP_TRY(tp_path_make_parents(outputs->arena, file->temporary, &outputs->made_folders, err));
    file->descriptor = open(file->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return file->descriptor < 0 ? tp_fail_errno(err, "%s: cannot create", file->path) : 0;
}

static int create_file(tp_outputs *outputs, tp_output *file, tp_error *err)
{
    for (size_t i = 0; i < outputs->folders.count; i++)
        if (is_below(file->path, outputs->folders.items[i]->path))
            return create_in_folder(outputs, file, outputs->folders.items[i], err);
    tp_staged *staged;
    TP_TRY(stage(outputs, file->path, false, &staged, err));
    file->descriptor = staged->descriptor;
    file->temporary = outputs->makes_files ? staged->temporary : NULL;
    return 0;
}

static int reserve(const tp_output *file, uint64_t size, tp_error *err)
{
    /* Asked first, because a reservation that is going to fail fills the disk on its way. */
    struct statvfs disk;
    if (fstatvfs(file->descriptor, &disk) == 0 && disk.f_blocks && size / disk.f_frsize > disk.f_bfree)
        return tp_fail(err, TP_ERR_IO, "%s: no space left on the disk: the file needs %s and %s is free",
                       file->path, tp_size_text(size).text, tp_size_text(disk.f_bavail * disk.f_frsize).text);
#if defined(__linux__)
    if (fallocate(file->descriptor, 0, 0, (off_t)size) == 0)
        return 0;
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
        return tp_fail_errno(err, "%s: cannot write %s", file->path, tp_size_text(size).text);
#endif
    if (ftruncate(file->descriptor, (off_t)size) != 0)
        return tp_fail_errno(err, "%s: cannot write %s", file->path, tp_size_text(size).text);
    return 0;
}

int tp_outputs_add(tp_outputs *outputs, const char *path, uint64_t size, tp_output **output, tp_error *err)
{
    tp_output *file = TP_NEW(outputs->arena, tp_output);
    const char *copy = tp_arena_strdup(outputs->arena, path);
    if (!file || !copy)
        return tp_fail_memory(err);
    *file = (tp_output){.outputs = outputs, .path = copy, .descriptor = -1, .size = size};
    TP_TRY(claim_destination(outputs, copy, err));
    TP_TRY(TP_PUSH(outputs->arena, &outputs->files, err, file));
    TP_TRY(create_file(outputs, file, err));
    *output = file;
    return file->descriptor >= 0 && size ? reserve(file, size, err) : 0;
}

int tp_outputs_add_bytes(tp_outputs *outputs, const char *path, const void *data, size_t size, tp_error *err)
{
    tp_output *file;
    TP_TRY(tp_outputs_add(outputs, path, size, &file, err));
    return tp_output_write(file, 0, data, size, err);
}

int tp_outputs_remove(tp_outputs *outputs, const char *path, tp_error *err)
{
    const char *copy = tp_arena_strdup(outputs->arena, path);
    return copy ? TP_PUSH(outputs->arena, &outputs->outdated, err, copy) : tp_fail_memory(err);
}

/* Lets the disk work while we compute, so that the final sync has little left to wait for. */
static void start_writeback(tp_output *output, size_t size)
{
#if defined(__linux__)
    uint64_t before = atomic_fetch_add(&output->written, size);
    if (!output->outputs->context->no_sync && (before + size) / WRITEBACK_BYTES != before / WRITEBACK_BYTES)
        (void)sync_file_range(output->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
#else
    (void)output, (void)size;
#endif
}

static int add_to_head(tp_output *output, uint64_t offset, const void *data, size_t size, tp_error *err)
{
    if (offset != output->head.size)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: this format cannot be written in parts", output->path);
    tp_buffer_add(&output->head, data, size);
    return tp_buffer_check(&output->head, err);
}

int tp_output_write(tp_output *output, uint64_t offset, const void *data, size_t size, tp_error *err)
{
    uint_fast64_t known = atomic_load(&output->size);
    while (size && known < offset + size &&
           !atomic_compare_exchange_weak(&output->size, &known, offset + size))
        continue;
    if (output->outputs->is_plan)
        return add_to_head(output, offset, data, size, err);
    if (!output->outputs->makes_files)
        return 0;
    for (size_t done = 0; done < size;) {
        ssize_t put =
            pwrite(output->descriptor, (const char *)data + done, size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return tp_fail_errno(err, "%s: cannot write", output->path);
        done += put > 0 ? (size_t)put : 0;
    }
    start_writeback(output, size);
    return 0;
}

static int sync_parent(tp_outputs *outputs, const char *path, tp_error *err)
{
    const char *folder = tp_path_parent(outputs->arena, path);
    return folder ? tp_sync_folder(folder, err) : tp_fail_memory(err);
}

static int sync_contents(tp_outputs *outputs, tp_error *err)
{
    for (size_t i = 0; i < outputs->files.count; i++) {
        const tp_output *file = outputs->files.items[i];
        if (fsync(file->descriptor) != 0)
            return tp_fail_errno(err, "%s: cannot sync", file->path);
        if (file->in_new_folder)
            TP_TRY(sync_parent(outputs, file->temporary, err));
    }
    for (size_t i = 0; i < outputs->made_folders.count; i++)
        TP_TRY(sync_parent(outputs, outputs->made_folders.items[i], err));
    return 0;
}

static int place_all(tp_outputs *outputs, tp_error *err)
{
    bool syncs = !outputs->context->no_sync;
    size_t count = outputs->moves.count;
    for (size_t i = 0; i < count; i++)
        TP_TRY(tp_staged_place(outputs->moves.items[i], syncs || i + 1 < count, err));
    for (size_t i = 0; syncs && i < count; i++)
        TP_TRY(sync_parent(outputs, outputs->moves.items[i]->path, err));
    return 0;
}

static bool is_kept(const tp_outputs *outputs, const char *path)
{
    return is_input(outputs, path) || tp_map_find(&outputs->destinations, tp_string_of(path), NULL);
}

const char *tp_outputs_first_outdated(const tp_outputs *outputs)
{
    for (size_t i = 0; i < outputs->outdated.count; i++)
        if (!is_kept(outputs, outputs->outdated.items[i]))
            return outputs->outdated.items[i];
    return NULL;
}

static void remove_outdated(const tp_outputs *outputs)
{
    for (size_t i = 0; i < outputs->outdated.count; i++) {
        const char *path = outputs->outdated.items[i];
        if (!is_kept(outputs, path) && unlink(path) != 0 && errno != ENOENT)
            tp_warn(outputs->context, "%s: cannot remove this outdated file: %s", path, strerror(errno));
    }
}

static int make_visible(tp_outputs *outputs, tp_error *err)
{
    if (!outputs->context->no_sync)
        TP_TRY(sync_contents(outputs, err));
    TP_TRY(tp_check_cancelled(outputs->context, err));
    int status = place_all(outputs, err);
    for (size_t i = outputs->moves.count; status < 0 && i-- > 0;)
        tp_staged_undo(outputs->moves.items[i]);
    TP_TRY(status);
    outputs->committed = true;
    for (size_t i = 0; i < outputs->moves.count; i++)
        tp_staged_release(outputs->moves.items[i]);
    return 0;
}

int tp_outputs_commit(tp_outputs *outputs, tp_error *err)
{
    TP_TRY(outputs->makes_files ? make_visible(outputs, err) : 0);
    if (!outputs->context->dry_run)
        remove_outdated(outputs);
    return 0;
}

size_t tp_outputs_count(const tp_outputs *outputs)
{
    return outputs->files.count;
}

uint64_t tp_outputs_bytes(const tp_outputs *outputs)
{
    uint64_t total = 0;
    for (size_t i = 0; i < outputs->files.count; i++)
        total += tp_output_size(outputs->files.items[i]);
    return total;
}

const tp_output *tp_outputs_file(const tp_outputs *outputs, size_t index)
{
    return outputs->files.items[index];
}

const char *tp_output_path(const tp_output *output)
{
    return output->path;
}

uint64_t tp_output_size(const tp_output *output)
{
    return atomic_load(&output->size);
}

tp_string tp_output_head(const tp_output *output)
{
    return (tp_string){output->head.data, output->head.size};
}

const char *tp_output_temporary_path(const tp_output *output)
{
    return output->temporary;
}
