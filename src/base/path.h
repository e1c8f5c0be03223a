/* File names and folders. Strings come from the arena given, and are NULL when memory runs out. */
#ifndef TP_BASE_PATH_H
#define TP_BASE_PATH_H

#include "base/memory.h"

/* What the top of an ext file system holds even when it is empty. Only root may read it. */
#define TP_LOST_AND_FOUND "lost+found"

char *tp_path_join(tp_arena *arena, const char *folder, const char *name);

/* "." for a bare name. */
char *tp_path_parent(tp_arena *arena, const char *path);

/* Without final slashes, "/" itself excepted. */
char *tp_path_trim(tp_arena *arena, const char *path);

/* Both point into `path`. The extension has no dot, and is "" if there is none. */
const char *tp_path_name(const char *path);
const char *tp_path_extension(const char *path);

/* These follow links. */
bool tp_path_exists(const char *path);
bool tp_path_is_folder(const char *path);
bool tp_path_same_file(const char *a, const char *b);

/* These do not. A link that leads nowhere takes a name too. */
bool tp_path_is_taken(const char *path);
bool tp_path_is_link(const char *path);

/* The path with no link, no "." and no ".." after a name, as it will be read once its missing folders are
 * made. It stays relative unless a link says otherwise. */
int tp_path_resolve(tp_arena *arena, const char *path, const char **resolved, tp_error *err);
/* The same from the root, which gives one text for every spelling. */
int tp_path_resolve_fully(tp_arena *arena, const char *path, const char **resolved, tp_error *err);

/* The name itself, link or not, in its resolved folder. What is there can be seen under this spelling even
 * where the given one, such as "build/../out", leads nowhere yet. */
int tp_path_locate(tp_arena *arena, const char *path, const char **location, tp_error *err);

/* Whether a resolved path is a file of the Hugging Face cache, which its name promises never to change. */
bool tp_path_is_blob(const char *path);

/* Into natural order: "part2" before "part10". */
void tp_path_sort(tp_names *names);

/* The names in a folder, in natural order, hidden ones left out. */
int tp_path_list(tp_arena *arena, const char *folder, tp_names *names, tp_error *err);
/* Hidden ones too, but not "." and "..". */
int tp_path_list_all(tp_arena *arena, const char *folder, tp_names *names, tp_error *err);
/* The same, but a folder that is missing or closed to us is empty. */
int tp_path_list_if_possible(tp_arena *arena, const char *folder, tp_names *names, tp_error *err);

/* Joins a path found inside a model file to the model's folder, and refuses it if it leaves that folder,
 * by its spelling or through a link other than the Hugging Face cache's. The file need not exist. */
int tp_path_inside(tp_arena *arena, const char *folder, const char *relative, const char **path,
                   tp_error *err);

/* Removes a file, or a folder with all that it holds. Links are not followed. */
bool tp_path_remove_tree(const char *path);

/* Makes the missing folders above `path`. They are added to `made`, which may be NULL. */
int tp_path_make_parents(tp_arena *arena, const char *path, tp_names *made, tp_error *err);

#endif
