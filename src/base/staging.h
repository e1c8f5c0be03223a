/* The file system's side of atomic outputs: one hidden file or folder, and its move into place. */
#ifndef TP_BASE_STAGING_H
#define TP_BASE_STAGING_H

#include "base/memory.h"

typedef struct tp_staged {
    const char *path;      /* the destination */
    const char *temporary; /* where the new contents grow */
    const char *backup;    /* where the old ones wait until every step of a commit has succeeded */
    bool is_folder;
    int descriptor; /* of `temporary`, locked; -1 if it was never made */
    bool placed;
    bool has_backup;
} tp_staged;

/* Chooses the hidden names, and touches nothing. */
int tp_staged_init(tp_arena *arena, tp_staged *staged, const char *path, bool is_folder, tp_error *err);

/* Makes and locks the temporary, clearing one that a killed run left. */
int tp_staged_create(tp_staged *staged, tp_error *err);

/* Moves the temporary into place. With `undoable`, tp_staged_undo() can bring the old destination back. */
int tp_staged_place(tp_staged *staged, bool undoable, tp_error *err);
void tp_staged_undo(tp_staged *staged);

/* Removes whatever is still hidden, and unlocks. */
void tp_staged_release(tp_staged *staged);

/* Clears what a killed run left beside `path`, unless a living one holds it. */
int tp_staged_clear(tp_arena *arena, const char *path, tp_error *err);

/* Makes the entries of a folder durable. */
int tp_sync_folder(const char *folder, tp_error *err);

#endif
