/* The folder of a release. Files are made one by one in a hidden working folder inside it, where a record
 * keeps track of them, so an interrupted job loses only its current step. They move out when all are made.
 * A file is replaced or removed only if a record has its checksum. */
#ifndef TP_RELEASE_FOLDER_H
#define TP_RELEASE_FOLDER_H

#include "base/claim.h"
#include "base/context.h"
#include "release/record.h"

/* A file that an earlier run left in the folder itself, and that nobody has changed. */
typedef struct tp_earlier_file {
    const tp_released_file *file;
    tp_stamp stamp;
    bool is_of_other_job;
} tp_earlier_file;

typedef struct tp_release_folder {
    tp_arena *arena;
    const tp_context *context;
    const char *path, *work;
    tp_release_record record; /* of this job's files that exist */
    bool resumes;             /* the working folder is this job's */
    TP_VECTOR(tp_earlier_file) earlier;
    tp_names made_folders;
    tp_claim claim;
} tp_release_folder;

typedef struct tp_release_folder_request {
    const char *path;
    const char *job;        /* its fingerprint */
    const tp_names *inputs; /* which are never touched */
    const tp_names *names;  /* of the files that the job is to have; a GGUF may come in shards */
} tp_release_folder_request;

/* Learns what is done, and refuses a file that is in the way or that would be lost. It changes no file, and
 * keeps other jobs out until the arena is freed. */
int tp_release_folder_open(tp_arena *arena, const tp_release_folder_request *request,
                           const tp_context *context, tp_release_folder *folder, tp_error *err);

/* Comes before the first step, and after all that can refuse the job: it clears another job's work. */
int tp_release_folder_begin(const tp_release_folder *folder, tp_error *err);

/* Where a file is to be made. NULL when memory runs out, as in the next. */
const char *tp_release_work_path(const tp_release_folder *folder, const char *name);

/* Where a file of the record is now. */
const char *tp_release_file_path(const tp_release_folder *folder, const char *name);

/* Adds a finished file of the working folder to the record. */
int tp_release_folder_add(tp_release_folder *folder, const char *part, const char *name, tp_error *err);

/* Writes a small file, and adds it as a document. Frees `text`. */
int tp_release_folder_add_text(tp_release_folder *folder, const char *name, tp_buffer *text, tp_error *err);

/* Makes the record last, for the next run. */
int tp_release_folder_save(const tp_release_folder *folder, tp_error *err);

/* Moves the files out, and removes the working folder and what is left of an earlier release. */
int tp_release_folder_publish(tp_release_folder *folder, tp_error *err);

#endif
