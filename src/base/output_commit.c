/* The one place where outputs become visible, and where outdated files go. */
#include "base/output_state.h"

#include <errno.h>
#include <stdio.h>

#include "base/path.h"
#include "base/text.h"

int tp_outputs_check_inputs(const tp_outputs *outputs, tp_error *err)
{
    for (const tp_input *input = outputs->inputs.items; input != TP_END(&outputs->inputs); input++) {
        tp_stamp now; /* one that is gone was whole at every read, as sources check */
        if (tp_stamp_of_path(input->path, &now))
            TP_TRY(tp_stamp_check(&input->stamp, &now, input->path, err));
    }
    for (size_t i = 0; i < outputs->files.count; i++)
        TP_TRY(tp_outputs_refuse_input(outputs, outputs->files.items[i], err));
    return 0;
}

/* `done` holds the folders that need it no more. */
static int sync_parent(const tp_outputs *outputs, tp_map *done, const char *path, tp_error *err)
{
    if (outputs->context->no_sync)
        return 0;
    const char *folder = tp_path_parent(outputs->arena, path);
    if (!folder)
        return tp_fail_memory(err);
    if (tp_map_find(done, tp_string_of(folder), NULL))
        return 0;
    TP_TRY(tp_map_put(outputs->arena, done, tp_string_of(folder), 0, err));
    return tp_sync_folder(folder, err);
}

static int check_claims(const tp_outputs *outputs, tp_error *err)
{
    for (size_t i = 0; i < outputs->moves.count; i++)
        TP_TRY(tp_claim_check_held(&outputs->moves.items[i]->claim, err));
    return 0;
}

int tp_outputs_finish(tp_outputs *outputs, tp_error *err)
{
    TP_TRY(check_claims(outputs, err));
    tp_map synced = {0};
    for (size_t i = 0; outputs->makes_files && i < outputs->files.count; i++) {
        tp_output *file = outputs->files.items[i];
        TP_TRY(file->is_finished ? 0 : tp_output_finish(file, err));
        TP_TRY(file->new_folder ? sync_parent(outputs, &synced, file->temporary, err) : 0);
    }
    for (size_t i = 0; i < outputs->made_folders.count; i++)
        TP_TRY(sync_parent(outputs, &synced, outputs->made_folders.items[i], err));
    TP_TRY(tp_outputs_check_inputs(outputs, err));
    return outputs->makes_files ? tp_check_cancelled(outputs->context, err) : 0;
}

/* The folder was to be new, but someone has made it since. So its files go there one by one. */
static int unpack_folder(tp_outputs *outputs, tp_staged *folder, tp_error *err)
{
    folder->if_taken = TP_IF_TAKEN_SKIP;
    for (size_t i = 0; i < outputs->files.count; i++) {
        tp_output *file = outputs->files.items[i];
        if (file->new_folder != folder)
            continue;
        TP_TRY(tp_claim_init(&file->staged.claim, outputs->arena, file->target, NULL, err));
        file->staged.claim.temporary = file->temporary;
        TP_TRY(TP_PUSH(outputs->arena, &outputs->moves, err, &file->staged));
        TP_TRY(tp_path_make_parents(outputs->arena, file->target, &outputs->made_folders, err));
        TP_TRY(tp_claim_take(&file->staged.claim, err));
    }
    return 0;
}

static int place_all(tp_outputs *outputs, tp_error *err)
{
    for (size_t i = 0; i < outputs->folders.count; i++) {
        const tp_output_folder *folder = &outputs->folders.items[i];
        if (folder->staged && tp_path_is_folder(folder->target))
            TP_TRY(unpack_folder(outputs, folder->staged, err));
    }
    TP_TRY(check_claims(outputs, err));
    size_t count = outputs->moves.count;
    for (size_t i = 0; i < count; i++)
        TP_TRY(tp_staged_place(outputs->moves.items[i], !outputs->context->no_sync || i + 1 < count, err));
    tp_map synced = {0};
    for (size_t i = 0; i < count; i++)
        TP_TRY(sync_parent(outputs, &synced, outputs->moves.items[i]->claim.path, err));
    return 0;
}

static bool is_to_go(const tp_outputs *outputs, const tp_input *old)
{
    tp_stamp now = old->stamp;
    tp_error changed;
    (void)tp_stamp_of_path(old->path, &now);
    if (!tp_path_is_folder(old->path) && tp_stamp_check(&old->stamp, &now, old->path, &changed) < 0)
        return false;
    return !tp_outputs_is_input(outputs, old->path) && !tp_outputs_has(outputs, old->path);
}

const char *tp_outputs_first_outdated(const tp_outputs *outputs)
{
    for (const tp_input *old = outputs->outdated.items; old != TP_END(&outputs->outdated); old++)
        if (is_to_go(outputs, old))
            return old->path;
    return NULL;
}

static int list_outdated(const tp_outputs *outputs, tp_names *paths, tp_error *err)
{
    for (const tp_input *old = outputs->outdated.items; old != TP_END(&outputs->outdated); old++)
        TP_TRY(is_to_go(outputs, old) ? TP_PUSH(outputs->arena, paths, err, old->path) : 0);
    return 0;
}

static int remove_outdated(const tp_names *paths, tp_error *err)
{
    for (size_t i = 0; i < paths->count; i++)
        if (remove(paths->items[i]) != 0 && errno != ENOENT && errno != ENOTEMPTY && errno != EEXIST)
            return tp_fail_errno(err, "%s: the new files are in place, but this old one cannot be removed",
                                 paths->items[i]);
    return 0;
}

/* Every part of a job comes here, so one that finds another at work leaves it to that. */
static int clear_rivals(const tp_outputs *outputs, tp_error *err)
{
    for (size_t i = 0; i < outputs->rivals.count; i++) {
        tp_claim claim;
        TP_TRY(tp_claim_init(&claim, outputs->arena, outputs->rivals.items[i], NULL, err));
        if (!tp_outputs_has(outputs, claim.path))
            (void)tp_claim_clear(&claim, err);
    }
    return 0;
}

int tp_outputs_commit(tp_outputs *outputs, tp_error *err)
{
    tp_names outdated = {0};
    TP_TRY(tp_outputs_finish(outputs, err));
    if (outputs->context->dry_run)
        return 0;
    TP_TRY(clear_rivals(outputs, err));
    TP_TRY(list_outdated(outputs, &outdated, err));
    int status = place_all(outputs, err);
    for (size_t i = outputs->moves.count; status < 0 && i-- > 0;)
        tp_staged_undo(outputs->moves.items[i]);
    TP_TRY(status);
    outputs->committed = true;
    status = remove_outdated(&outdated, err);
    for (size_t i = 0; i < outputs->moves.count; i++)
        tp_staged_release(outputs->moves.items[i]);
    return status;
}
