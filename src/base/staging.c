#include "base/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/crc.h"
#include "base/path.h"

enum {
    LONGEST_KEPT_NAME = 200, /* leaves room for our suffix within the usual 255 bytes */
    CREATE_ATTEMPTS = 8
};

static const char *hidden_name(tp_arena *arena, const char *path, const char *suffix)
{
    const char *name = tp_path_name(path);
    int folder_length = (int)(name - path);
    if (strlen(name) > LONGEST_KEPT_NAME)
        return tp_arena_printf(arena, "%.*s.%08x.%s", folder_length, path, tp_crc32(0, name, strlen(name)),
                               suffix);
    return tp_arena_printf(arena, "%.*s.%s.%s", folder_length, path, name, suffix);
}

int tp_staged_init(tp_arena *arena, tp_staged *staged, const char *path, bool is_folder, tp_error *err)
{
    *staged = (tp_staged){.path = path, .is_folder = is_folder, .descriptor = -1};
    staged->temporary = hidden_name(arena, path, "tensorpress-new");
    staged->backup = hidden_name(arena, path, "tensorpress-old");
    return staged->temporary && staged->backup ? 0 : tp_fail_memory(err);
}

/* False only if another process holds the lock: some network file systems have no locks at all. */
static bool lock(int descriptor)
{
    return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

static bool still_named(int descriptor, const char *path)
{
    struct stat held, named;
    return fstat(descriptor, &held) == 0 && lstat(path, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

static int fail_busy(const tp_staged *staged, tp_error *err)
{
    return tp_fail(err, TP_ERR_IO, "%s: another job is writing it right now", staged->path);
}

static int clear_leftover(const tp_staged *staged, tp_error *err)
{
    int descriptor = open(staged->temporary, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    int status = 0;
    if (descriptor >= 0 && !lock(descriptor))
        status = fail_busy(staged, err);
    else if ((descriptor < 0 || still_named(descriptor, staged->temporary)) &&
             !tp_path_remove_tree(staged->temporary))
        status = tp_fail_errno(err, "%s: cannot clear what an earlier run left", staged->temporary);
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

static int create_exclusively(const tp_staged *staged)
{
    if (!staged->is_folder)
        return open(staged->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (mkdir(staged->temporary, 0777) != 0)
        return -1;
    int descriptor = open(staged->temporary, O_RDONLY | O_DIRECTORY | O_CLOEXEC), cause = errno;
    if (descriptor < 0)
        rmdir(staged->temporary);
    errno = cause;
    return descriptor;
}

/* A run killed in mid-commit may have left the old destination under its backup name. */
static void settle_backup(const tp_staged *staged)
{
    if (tp_path_exists(staged->path) || rename(staged->backup, staged->path) != 0)
        tp_path_remove_tree(staged->backup);
}

int tp_staged_create(tp_staged *staged, tp_error *err)
{
    for (int attempt = 0; attempt < CREATE_ATTEMPTS; attempt++) {
        int descriptor = create_exclusively(staged);
        if (descriptor < 0 && errno != EEXIST)
            return tp_fail_errno(err, "%s: cannot create", staged->path);
        if (descriptor < 0) {
            TP_TRY(clear_leftover(staged, err));
        } else if (lock(descriptor) && still_named(descriptor, staged->temporary)) {
            staged->descriptor = descriptor;
            settle_backup(staged);
            return 0;
        } else {
            close(descriptor); /* another run took it for a leftover before we had locked it */
        }
    }
    return fail_busy(staged, err);
}

int tp_staged_clear(tp_arena *arena, const char *path, tp_error *err)
{
    tp_staged staged;
    tp_error ignored;
    TP_TRY(tp_staged_init(arena, &staged, path, false, err));
    if (clear_leftover(&staged, &ignored) == 0)
        settle_backup(&staged);
    return 0;
}

/* Replaces a folder with no moment at which it is missing, where the system can. */
static bool exchange_folders(const tp_staged *staged)
{
#if defined(__linux__) && defined(RENAME_EXCHANGE)
    if (rename(staged->temporary, staged->backup) != 0)
        return false;
    if (renameat2(AT_FDCWD, staged->backup, AT_FDCWD, staged->path, RENAME_EXCHANGE) == 0)
        return true;
    (void)rename(staged->backup, staged->temporary);
#else
    (void)staged;
#endif
    return false;
}

int tp_staged_place(tp_staged *staged, bool undoable, tp_error *err)
{
    struct stat old;
    if ((undoable || staged->is_folder) && lstat(staged->path, &old) == 0) {
        if (staged->is_folder && exchange_folders(staged)) {
            staged->has_backup = staged->placed = true;
            return 0;
        }
        bool linked = !staged->is_folder && linkat(AT_FDCWD, staged->path, AT_FDCWD, staged->backup, 0) == 0;
        if (!linked && rename(staged->path, staged->backup) != 0)
            return tp_fail_errno(err, "%s: cannot replace", staged->path);
        staged->has_backup = true;
    }
    if (rename(staged->temporary, staged->path) != 0)
        return tp_fail_errno(err, "%s: cannot move the finished output into place", staged->path);
    staged->placed = true;
    return 0;
}

void tp_staged_undo(tp_staged *staged)
{
    if (staged->placed && (staged->is_folder || !staged->has_backup))
        tp_path_remove_tree(staged->path);
    /* If the old contents cannot go back, they must outlive the release. */
    if (staged->has_backup && rename(staged->backup, staged->path) != 0)
        staged->has_backup = false;
}

void tp_staged_release(tp_staged *staged)
{
    if (staged->descriptor < 0)
        return;
    if (staged->has_backup)
        tp_path_remove_tree(staged->backup);
    if (!staged->placed)
        tp_path_remove_tree(staged->temporary);
    close(staged->descriptor);
    staged->descriptor = -1;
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
