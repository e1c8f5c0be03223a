/* How Triton reads the folders of a repository. */
#ifndef TP_PACKAGE_REPOSITORY_H
#define TP_PACKAGE_REPOSITORY_H

#include "base/memory.h"

/* The names of all subfolders, hidden ones too, in natural order. */
int tp_list_subfolders(tp_arena *arena, const char *folder, tp_names *names, tp_error *err);

/* The version that a folder of this name holds, or -1. */
int64_t tp_version_of_folder(const char *name);

/* Whether one of Triton's backends looks for its model under this name. */
bool tp_is_model_file(const char *name);

bool tp_folder_has_config(tp_arena *arena, const char *folder);

/* Fails unless the model's folder, or with `version` that one, is missing or holds nothing but a Triton
 * model. */
int tp_repository_check_replaceable(tp_arena *arena, const char *folder, const char *version, tp_error *err);

/* Fails unless `path` is missing or a zip that we packaged. With `any_package`, another tool's will do. */
int tp_repository_check_zip(tp_arena *arena, const char *path, bool any_package, tp_error *err);

#endif
