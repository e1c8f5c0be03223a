/* The file system's side of atomic outputs: one hidden file or folder, and its move into place. */
#ifndef TP_BASE_STAGING_H
#define TP_BASE_STAGING_H

#include "base/claim.h"

/* What becomes of something that has the destination's name when the move is due. */
typedef enum tp_if_taken {
    TP_IF_TAKEN_REPLACE,
    TP_IF_TAKEN_FAIL,
    TP_IF_TAKEN_SKIP,
} tp_if_taken;

typedef struct tp_staged {
    tp_claim claim; /* its `temporary` is what moves */
    bool is_folder;
    tp_if_taken if_taken;
    bool placed;
    bool has_backup;
} tp_staged;

/* Both take the claim and make the temporary. A file's descriptor is the caller's to close. */
int tp_staged_create_file(tp_staged *staged, int *descriptor, tp_error *err);
int tp_staged_create_folder(tp_staged *staged, tp_error *err);

/* Moves the temporary into place. With `undoable`, tp_staged_undo() can bring the old destination back. */
int tp_staged_place(tp_staged *staged, bool undoable, tp_error *err);
void tp_staged_undo(tp_staged *staged);

/* Removes whatever is still hidden, and gives up the claim. */
void tp_staged_release(tp_staged *staged);

/* A claimed, hidden folder named after `stand_in`, that goes when the arena is freed unless it was placed at
 * `path`. */
int tp_staged_folder_new(tp_arena *arena, const char *path, const char *stand_in, tp_staged **staged,
                         tp_error *err);

/* Makes the entries of a folder durable. */
int tp_sync_folder(const char *folder, tp_error *err);

#endif
