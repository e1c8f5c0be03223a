#include "base/stamp.h"

#include <sys/stat.h>

#if defined(__APPLE__)
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static tp_stamp stamp_of(const struct stat *info)
{
    return (tp_stamp){.device = (uint64_t)info->st_dev,
                      .inode = (uint64_t)info->st_ino,
                      .size = (uint64_t)info->st_size,
                      .modified = nanoseconds(info->st_mtim),
                      .changed = nanoseconds(info->st_ctim),
                      .links = info->st_nlink,
                      .mode = info->st_mode,
                      .owner = info->st_uid,
                      .group = info->st_gid};
}

bool tp_stamp_of_path(const char *path, tp_stamp *stamp)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return false;
    *stamp = stamp_of(&info);
    return true;
}

bool tp_stamp_of_descriptor(int descriptor, tp_stamp *stamp)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0)
        return false;
    *stamp = stamp_of(&info);
    return true;
}

/* A writer can put the mtime back, but not the ctime. That also moves with a new link, mode or owner. */
static bool was_written(const tp_stamp *a, const tp_stamp *b)
{
    bool is_explained =
        a->links != b->links || a->mode != b->mode || a->owner != b->owner || a->group != b->group;
    return a->size != b->size || a->modified != b->modified || (a->changed != b->changed && !is_explained);
}

int tp_stamp_check(const tp_stamp *before, const tp_stamp *now, const char *path, tp_error *err)
{
    if (before->device == now->device && before->inode == now->inode && !was_written(before, now))
        return 0;
    return tp_fail(err, TP_ERR_IO,
                   "%s: the file %s while it was being read; run again once nothing writes to it", path,
                   now->size < before->size ? "shrank" : "changed");
}
