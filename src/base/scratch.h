/* Room on disk for working files that belong to no output. */
#ifndef TP_BASE_SCRATCH_H
#define TP_BASE_SCRATCH_H

#include "base/memory.h"

/* $TMPDIR, or else /var/tmp. /tmp is the last choice, as it is often kept in memory. */
const char *tp_scratch_place(void);

/* A new, private folder there, which goes with the arena. Fill it through tp_outputs: their claims are what
 * lets this call clear the folders of runs that were killed. */
int tp_scratch_folder_new(tp_arena *arena, const char **folder, tp_error *err);

#endif
