#include "base/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/access.h"
#include "base/path.h"

int tp_staged_create_file(tp_staged *staged, int *descriptor, tp_error *err)
{
    tp_claim *claim = &staged->claim;
    TP_TRY(tp_claim_take(claim, err));
    /* What replaces a private file is private from its first byte. */
    mode_t mode = tp_path_exists(claim->path) ? 0600 : 0666;
    *descriptor = open(claim->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (*descriptor < 0)
        return tp_fail_errno(err, "%s: cannot create", claim->path);
    return tp_access_keep(claim->path, claim->temporary, true, err);
}

int tp_staged_create_folder(tp_staged *staged, tp_error *err)
{
    tp_claim *claim = &staged->claim;
    TP_TRY(tp_claim_take(claim, err));
    return mkdir(claim->temporary, 0777) == 0 ? 0 : tp_fail_errno(err, "%s: cannot create", claim->path);
}

static void release(void *staged)
{
    tp_staged_release(staged);
}

int tp_staged_folder_new(tp_arena *arena, const char *path, const char *stand_in, tp_staged **staged,
                         tp_error *err)
{
    *staged = TP_NEW(arena, tp_staged);
    if (!*staged)
        return tp_fail_memory(err);
    **staged = (tp_staged){.is_folder = true, .if_taken = TP_IF_TAKEN_FAIL};
    TP_TRY(tp_claim_init(&(*staged)->claim, arena, path, stand_in, err));
    TP_TRY(tp_arena_defer(arena, release, *staged, err));
    return tp_staged_create_folder(*staged, err);
}

/* Replaces a folder with no moment at which it is missing, where the system can. */
static bool exchange_folders(const tp_claim *claim)
{
#if defined(__linux__) && defined(RENAME_EXCHANGE)
    if (rename(claim->temporary, claim->backup) != 0)
        return false;
    if (renameat2(AT_FDCWD, claim->backup, AT_FDCWD, claim->path, RENAME_EXCHANGE) == 0)
        return true;
    (void)rename(claim->backup, claim->temporary);
#else
    (void)claim;
#endif
    return false;
}

static int back_up(tp_staged *staged, tp_error *err)
{
    const tp_claim *claim = &staged->claim;
    bool linked = !staged->is_folder && linkat(AT_FDCWD, claim->path, AT_FDCWD, claim->backup, 0) == 0;
    if (!linked && rename(claim->path, claim->backup) != 0)
        return tp_fail_errno(err, "%s: cannot replace", claim->path);
    staged->has_backup = true;
    return 0;
}

int tp_staged_place(tp_staged *staged, bool undoable, tp_error *err)
{
    const tp_claim *claim = &staged->claim;
    struct stat old;
    if (lstat(claim->path, &old) == 0) {
        if (staged->if_taken == TP_IF_TAKEN_SKIP)
            return 0;
        bool is_alike =
            staged->is_folder ? S_ISDIR(old.st_mode) : S_ISREG(old.st_mode) || S_ISLNK(old.st_mode);
        if (staged->if_taken == TP_IF_TAKEN_FAIL || !is_alike)
            return tp_fail(err, TP_ERR_IO, "%s: appeared while the job ran, and is not ours to replace",
                           claim->path);
        if (staged->is_folder && exchange_folders(claim)) {
            staged->has_backup = staged->placed = true;
            return 0;
        }
        TP_TRY(undoable || staged->is_folder ? back_up(staged, err) : 0);
    }
    if (rename(claim->temporary, claim->path) != 0)
        return tp_fail_errno(err, "%s: cannot move the finished output into place", claim->path);
    staged->placed = true;
    return 0;
}

void tp_staged_undo(tp_staged *staged)
{
    if (staged->placed && (staged->is_folder || !staged->has_backup))
        tp_path_remove_tree(staged->claim.path);
    /* If the old contents cannot go back, they must outlive the release. */
    if (staged->has_backup && rename(staged->claim.backup, staged->claim.path) != 0)
        staged->has_backup = false;
}

void tp_staged_release(tp_staged *staged)
{
    if (!staged->claim.is_taken)
        return;
    if (staged->has_backup)
        tp_path_remove_tree(staged->claim.backup);
    if (!staged->placed)
        tp_path_remove_tree(staged->claim.temporary);
    tp_claim_release(&staged->claim);
}

int tp_sync_folder(const char *folder, tp_error *err)
{
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return 0; /* a folder that we may write to but not list */
    bool synced = fsync(descriptor) == 0 || errno == EINVAL || errno == ENOTSUP;
    int status = synced ? 0 : tp_fail_errno(err, "%s: cannot sync the folder", folder);
    close(descriptor);
    return status;
}
