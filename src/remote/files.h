/* Files that are not on this disk, under the paths that they would have here. */
#ifndef TP_REMOTE_FILES_H
#define TP_REMOTE_FILES_H

#include "base/map.h"
#include "base/source.h"

/* `= {0}` is empty. */
typedef struct tp_remote {
    TP_VECTOR(const tp_source *) files;
    tp_map file_index;
} tp_remote;

/* The file's name is its path. */
int tp_remote_add(tp_arena *arena, tp_remote *remote, const tp_source *file, tp_error *err);

/* NULL if there is no such file. Here and below, `remote` may be NULL. */
const tp_source *tp_remote_find(const tp_remote *remote, const char *path);

/* tp_path_list(), with the remote files of the folder among the names. */
int tp_remote_list(const tp_remote *remote, tp_arena *arena, const char *folder, tp_names *names,
                   tp_error *err);

#endif
