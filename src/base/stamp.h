/* What the file system says of a file, by which we tell later that it is still the same. */
#ifndef TP_BASE_STAMP_H
#define TP_BASE_STAMP_H

#include "base/error.h"

typedef struct tp_stamp {
    uint64_t device, inode; /* the same for every name of one file */
    uint64_t size;
    uint64_t modified, changed; /* mtime and ctime, in nanoseconds */
    uint64_t links;
    uint32_t mode, owner, group;
} tp_stamp;

/* False, with errno set, if there is no such file. Links are followed. */
bool tp_stamp_of_path(const char *path, tp_stamp *stamp);
bool tp_stamp_of_descriptor(int descriptor, tp_stamp *stamp);

/* `device` and `inode`, as the key of a map. Points into `stamp`. */
static inline tp_string tp_stamp_identity(const tp_stamp *stamp)
{
    return (tp_string){(const char *)stamp, 2 * sizeof(uint64_t)};
}

/* Fails, naming `path`, if `now` is of another file than `before`, or of one that was written to since. */
int tp_stamp_check(const tp_stamp *before, const tp_stamp *now, const char *path, tp_error *err);

#endif
