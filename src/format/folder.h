/* Which files of a folder are the model. */
#ifndef TP_FORMAT_FOLDER_H
#define TP_FORMAT_FOLDER_H

#include "remote/files.h"

/* Gives the paths of one index, one file or one whole set of shards. Fails if the folder holds no model, an
 * incomplete one, or several with nothing to choose by. */
int tp_folder_find_model(tp_arena *arena, const tp_remote *remote, const char *folder, tp_names *paths,
                         tp_error *err);

/* Whether the folder of `file` holds that, or weights under one of the usual names. */
int tp_folder_holds_model(tp_arena *arena, const char *file, bool *holds, tp_error *err);

#endif
