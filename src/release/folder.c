#include "release/folder.h"

#include <stdio.h>
#include <unistd.h>

#include "base/output.h"
#include "base/path.h"
#include "format/shard_name.h"
#include "release/checksum.h"

#define WORK_NAME ".tensorpress-release"

/* What was found at the start: the record in the folder, and that of a run which did not end. */
typedef struct survey {
    const tp_release_folder_request *request;
    tp_release_record published, pending;
} survey;

const char *tp_release_work_path(const tp_release_folder *folder, const char *name)
{
    return tp_path_join(folder->arena, folder->work, name);
}

static int fail_in_the_way(const char *path, tp_error *err)
{
    return tp_fail_input(err,
                         "%s: this file was changed since 'release' wrote it, or is not from there; move it "
                         "away, or choose another folder",
                         path);
}

static const tp_earlier_file *find_earlier(const tp_release_folder *folder, const char *name)
{
    for (const tp_earlier_file *earlier = folder->earlier.items; earlier < TP_END(&folder->earlier);
         earlier++)
        if (strcmp(earlier->file->name, name) == 0)
            return earlier;
    return NULL;
}

static bool is_published(const tp_release_folder *folder, const tp_released_file *file)
{
    const tp_earlier_file *earlier = find_earlier(folder, file->name);
    return earlier && strcmp(earlier->file->sha256, file->sha256) == 0;
}

const char *tp_release_file_path(const tp_release_folder *folder, const char *name)
{
    bool has_moved = is_published(folder, tp_release_record_file(&folder->record, name));
    return tp_path_join(folder->arena, has_moved ? folder->path : folder->work, name);
}

static bool is_input(const tp_names *inputs, const char *path)
{
    for (size_t i = 0; i < inputs->count; i++)
        if (tp_path_same_file(inputs->items[i], path))
            return true;
    return false;
}

static bool is_wanted(const tp_names *names, const char *name)
{
    tp_shard_name shard;
    bool is_shard = tp_shard_name_parse(name, &shard);
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0 ||
            (is_shard && tp_string_equal(shard.stem, tp_shard_name_for(names->items[i], 1).stem)))
            return true;
    return false;
}

/* Sets `earlier->file` to the entry that has the file's size and checksum, if there is one. */
static int recognize(const tp_release_folder *folder, const survey *found, const char *path,
                     tp_earlier_file *earlier, tp_error *err)
{
    const tp_release_record *const records[] = {&found->published, &found->pending, NULL};
    tp_label sha256 = {""};
    if (!tp_stamp_of_path(path, &earlier->stamp) || is_input(found->request->inputs, path))
        return 0;
    for (const tp_release_record *const *record = records; *record; record++) {
        const tp_released_file *file = tp_release_record_file(*record, tp_path_name(path));
        if (!file || file->bytes != earlier->stamp.size)
            continue;
        TP_TRY(*sha256.text ? 0 : tp_checksum_file(path, folder->context, &sha256, err));
        if (strcmp(file->sha256, sha256.text) != 0)
            continue;
        earlier->file = file;
        earlier->is_of_other_job = strcmp((*record)->job, found->request->job) != 0;
    }
    return 0;
}

static int list_earlier(tp_release_folder *folder, const survey *found, tp_error *err)
{
    tp_names names = {0};
    TP_TRY(tp_path_list_if_possible(folder->arena, folder->path, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = tp_path_join(folder->arena, folder->path, names.items[i]);
        tp_earlier_file earlier = {0};
        TP_TRY(path ? recognize(folder, found, path, &earlier, err) : tp_fail_memory(err));
        if (earlier.file)
            TP_TRY(TP_PUSH(folder->arena, &folder->earlier, err, earlier));
        else if (is_wanted(found->request->names, names.items[i]))
            return fail_in_the_way(path, err);
    }
    return 0;
}

static int check_is_whole(const tp_release_folder *folder, const tp_released_file *file, bool *is_whole,
                          tp_error *err)
{
    const char *path = tp_release_work_path(folder, file->name);
    tp_label sha256;
    if (!path)
        return tp_fail_memory(err);
    *is_whole = is_published(folder, file);
    if (*is_whole || !folder->resumes || !tp_path_exists(path))
        return 0;
    TP_TRY(tp_checksum_file(path, folder->context, &sha256, err));
    *is_whole = strcmp(sha256.text, file->sha256) == 0;
    return 0;
}

/* Takes over the parts of `record` that are whole. Documents are always written again. */
static int adopt(tp_release_folder *folder, const tp_release_record *record, tp_error *err)
{
    folder->record = *record;
    folder->record.files.items = NULL; /* `earlier` points into the original */
    folder->record.files.count = folder->record.files.capacity = 0;
    for (size_t i = 0; i < record->files.count; i++)
        TP_TRY(TP_PUSH(folder->arena, &folder->record.files, err, record->files.items[i]));
    for (const tp_released_file *file = record->files.items; file < TP_END(&record->files); file++) {
        bool is_whole;
        TP_TRY(check_is_whole(folder, file, &is_whole, err));
        if (!is_whole)
            tp_release_record_drop(&folder->record, file->part);
    }
    tp_release_record_drop(&folder->record, TP_PART_DOCUMENT);
    return 0;
}

/* Another job's GGUF took long to make, so it goes only where this job makes it anew. */
static int check_nothing_is_lost(const tp_release_folder *folder, const tp_names *wanted, tp_error *err)
{
    for (const tp_earlier_file *earlier = folder->earlier.items; earlier < TP_END(&folder->earlier);
         earlier++) {
        const tp_released_file *file = earlier->file;
        if (earlier->is_of_other_job && strcmp(file->part, TP_PART_DOCUMENT) != 0 &&
            !is_wanted(wanted, file->name) && !tp_release_record_part(&folder->record, file->part))
            return tp_fail_input(err,
                                 "%s: the release that is there is of other inputs or options, and this job "
                                 "would not make its %s anew; delete that, give its --name and --types, or "
                                 "choose another folder",
                                 folder->path, file->name);
    }
    return 0;
}

static int take_stock(tp_release_folder *folder, const tp_release_folder_request *request, tp_error *err)
{
    survey found = {.request = request};
    const char *pending = tp_release_work_path(folder, TP_RELEASE_RECORD);
    TP_TRY(pending ? tp_release_record_read(folder->arena, pending, &found.pending, err)
                   : tp_fail_memory(err));
    TP_TRY(tp_release_record_read(folder->arena, folder->claim.path, &found.published, err));
    TP_TRY(list_earlier(folder, &found, err));
    folder->resumes = strcmp(found.pending.job, request->job) == 0;
    bool goes_on = folder->resumes || strcmp(found.published.job, request->job) == 0;
    folder->record = (tp_release_record){.job = request->job, .evaluation = "", .engine = "", .backend = ""};
    if (goes_on)
        TP_TRY(adopt(folder, folder->resumes ? &found.pending : &found.published, err));
    TP_TRY(check_nothing_is_lost(folder, request->names, err));
    if (!goes_on && (*found.published.job || *found.pending.job))
        tp_info(folder->context,
                "%s: the release that is there is of other inputs or options, and is replaced", folder->path);
    return 0;
}

static int check_inputs_outside(const tp_release_folder *folder, const tp_names *inputs, tp_error *err)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const char *resolved;
        TP_TRY(tp_path_resolve_fully(folder->arena, inputs->items[i], &resolved, err));
        if (strstr(resolved, "/" WORK_NAME "/"))
            return tp_fail_input(err,
                                 "%s: a working file of 'release' cannot be its input; move it out first",
                                 inputs->items[i]);
    }
    return 0;
}

/* A job that made nothing leaves nothing, and rmdir() spares a folder that is not empty. */
static void close_folder(void *object)
{
    tp_release_folder *folder = object;
    tp_claim_release(&folder->claim);
    for (size_t i = folder->made_folders.count; i-- > 0;)
        (void)rmdir(folder->made_folders.items[i]);
}

int tp_release_folder_open(tp_arena *arena, const tp_release_folder_request *request,
                           const tp_context *context, tp_release_folder *folder, tp_error *err)
{
    const char *record = tp_path_join(arena, request->path, TP_RELEASE_RECORD);
    *folder = (tp_release_folder){arena, context, request->path,
                                  .work = tp_path_join(arena, request->path, WORK_NAME)};
    if (!record || !folder->work)
        return tp_fail_memory(err);
    if (tp_path_is_taken(folder->path) && !tp_path_is_folder(folder->path))
        return tp_fail_input(err, "%s: a release needs a folder, and this is a file", folder->path);
    TP_TRY(check_inputs_outside(folder, request->inputs, err));
    TP_TRY(tp_claim_init(&folder->claim, arena, record, NULL, err));
    if (context->dry_run)
        return take_stock(folder, request, err);
    TP_TRY(tp_arena_defer(arena, close_folder, folder, err));
    TP_TRY(tp_path_make_parents(arena, record, &folder->made_folders, err));
    TP_TRY(tp_claim_take(&folder->claim, err));
    return take_stock(folder, request, err);
}

int tp_release_folder_begin(const tp_release_folder *folder, tp_error *err)
{
    if (folder->resumes) /* the record must not vouch for a file that is about to be made again */
        return tp_release_folder_save(folder, err);
    if (tp_path_is_taken(folder->work) && !tp_path_remove_tree(folder->work))
        return tp_fail_errno(err, "%s: cannot remove", folder->work);
    return 0;
}

int tp_release_folder_add(tp_release_folder *folder, const char *part, const char *name, tp_error *err)
{
    const char *path = tp_release_work_path(folder, name);
    tp_label sha256;
    tp_stamp stamp;
    TP_TRY(path ? tp_checksum_file(path, folder->context, &sha256, err) : tp_fail_memory(err));
    if (!tp_stamp_of_path(path, &stamp))
        return tp_fail_errno(err, "%s: cannot read", path);
    tp_released_file file = {tp_path_name(path), part, stamp.size,
                             tp_arena_strdup(folder->arena, sha256.text)};
    return file.sha256 ? TP_PUSH(folder->arena, &folder->record.files, err, file) : tp_fail_memory(err);
}

static int write_text(const tp_release_folder *folder, const char *name, tp_buffer *text, tp_error *err)
{
    const char *path = tp_release_work_path(folder, name);
    tp_arena arena = {0};
    tp_outputs *outputs;
    int status =
        path && !text->failed ? tp_outputs_new(&arena, folder->context, &outputs, err) : tp_fail_memory(err);
    if (status == 0)
        status = tp_outputs_add_bytes(outputs, path, text->data, text->size, err);
    if (status == 0)
        status = tp_outputs_commit(outputs, err);
    tp_arena_free(&arena);
    tp_buffer_free(text);
    return status;
}

int tp_release_folder_add_text(tp_release_folder *folder, const char *name, tp_buffer *text, tp_error *err)
{
    TP_TRY(write_text(folder, name, text, err));
    return tp_release_folder_add(folder, TP_PART_DOCUMENT, name, err);
}

int tp_release_folder_save(const tp_release_folder *folder, tp_error *err)
{
    tp_json_writer json = {.indented_levels = 2};
    tp_json_put_release_record(&json, &folder->record);
    tp_buffer_add_text(&json.text, "\n");
    return write_text(folder, TP_RELEASE_RECORD, &json.text, err);
}

/* Hours may have passed since the folder was looked at. */
static bool is_untouched(const tp_earlier_file *earlier, const char *path)
{
    tp_stamp now;
    tp_error ignored;
    return earlier && tp_stamp_of_path(path, &now) &&
           tp_stamp_check(&earlier->stamp, &now, path, &ignored) == 0;
}

static int check_places(const tp_release_folder *folder, tp_error *err)
{
    const tp_release_record *record = &folder->record;
    for (const tp_released_file *file = record->files.items; file < TP_END(&record->files); file++) {
        const char *path = tp_path_join(folder->arena, folder->path, file->name);
        if (!path)
            return tp_fail_memory(err);
        if ((tp_path_is_taken(path) || is_published(folder, file)) &&
            !is_untouched(find_earlier(folder, file->name), path))
            return fail_in_the_way(path, err);
    }
    return tp_claim_check_held(&folder->claim, err);
}

static int move_out(const tp_release_folder *folder, const char *name, tp_error *err)
{
    const char *from = tp_release_work_path(folder, name),
               *to = tp_path_join(folder->arena, folder->path, name);
    if (!from || !to)
        return tp_fail_memory(err);
    return rename(from, to) == 0 ? 0 : tp_fail_errno(err, "%s: cannot move it into place", to);
}

static int remove_outdated(const tp_release_folder *folder, tp_error *err)
{
    for (const tp_earlier_file *earlier = folder->earlier.items; earlier < TP_END(&folder->earlier);
         earlier++) {
        const char *path = tp_path_join(folder->arena, folder->path, earlier->file->name);
        if (!path)
            return tp_fail_memory(err);
        if (!tp_release_record_file(&folder->record, earlier->file->name) && is_untouched(earlier, path) &&
            unlink(path) != 0)
            return tp_fail_errno(err, "%s: cannot remove this file of the earlier release", path);
    }
    return 0;
}

/* The record moves last, so that at any moment one of the two vouches for each file. */
int tp_release_folder_publish(tp_release_folder *folder, tp_error *err)
{
    const tp_release_record *record = &folder->record;
    TP_TRY(tp_release_folder_save(folder, err));
    TP_TRY(check_places(folder, err));
    for (const tp_released_file *file = record->files.items; file < TP_END(&record->files); file++)
        TP_TRY(is_published(folder, file) ? 0 : move_out(folder, file->name, err));
    TP_TRY(remove_outdated(folder, err));
    TP_TRY(move_out(folder, TP_RELEASE_RECORD, err));
    if (!tp_path_remove_tree(folder->work))
        return tp_fail_errno(err, "%s: cannot remove", folder->work);
    return folder->context->no_sync ? 0 : tp_sync_folder(folder->path, err);
}
