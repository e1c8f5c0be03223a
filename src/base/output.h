/* Atomic outputs. All that a job writes forms one tp_outputs: each file grows under a hidden name beside its
 * destination, and only tp_outputs_commit() makes any of it visible.
 *
 * The hidden name is fixed and locked. So a second writer of one destination is refused, and the next run
 * clears whatever a killed one left. In a dry run every check is made and every write is dropped. */
#ifndef TP_BASE_OUTPUT_H
#define TP_BASE_OUTPUT_H

#include "base/context.h"
#include "base/memory.h"

typedef struct tp_outputs tp_outputs;
typedef struct tp_output tp_output;

/* When the arena is freed, everything that was not committed is removed. */
int tp_outputs_new(tp_arena *arena, const tp_context *context, tp_outputs **outputs, tp_error *err);

/* Makes these outputs a plan, for files that the caller then writes by other means. As in a dry run no file
 * is made, but what is written from the start of each is kept, and the commit still removes what is outdated.
 */
void tp_outputs_only_plan(tp_outputs *outputs);

/* Names an input, which no output may replace. Comes before the files are added. */
int tp_outputs_protect(tp_outputs *outputs, const char *path, tp_error *err);

/* Starts a file of `size` zero bytes, and fails at once if the disk lacks the room. Writing may go past
 * `size`, so pass 0 if it is not known. Missing folders are made. */
int tp_outputs_add(tp_outputs *outputs, const char *path, uint64_t size, tp_output **output, tp_error *err);

/* A whole small file. */
int tp_outputs_add_bytes(tp_outputs *outputs, const char *path, const void *data, size_t size, tp_error *err);

/* Starts a folder that appears in one step, with every file that is later added below `path`. A folder that
 * is already there is REPLACED with all that it holds. */
int tp_outputs_add_folder(tp_outputs *outputs, const char *path, tp_error *err);

/* Has the commit remove a file that the new ones outdate, unless that is an input or one of them. */
int tp_outputs_remove(tp_outputs *outputs, const char *path, tp_error *err);

/* One of the files that the commit is going to remove, or NULL. */
const char *tp_outputs_first_outdated(const tp_outputs *outputs);

/* Syncs everything, then renames in the order of adding. If a step fails, the earlier ones are undone. */
int tp_outputs_commit(tp_outputs *outputs, tp_error *err);

/* The files so far. */
size_t tp_outputs_count(const tp_outputs *outputs);
uint64_t tp_outputs_bytes(const tp_outputs *outputs);
const tp_output *tp_outputs_file(const tp_outputs *outputs, size_t index);

/* Any thread may write, each to its own range. */
int tp_output_write(tp_output *output, uint64_t offset, const void *data, size_t size, tp_error *err);

const char *tp_output_path(const tp_output *output);
uint64_t tp_output_size(const tp_output *output);

/* What was written to a file of a plan. */
tp_string tp_output_head(const tp_output *output);

/* Where the bytes are until the commit: for reading them back, or for a library that must open the file by
 * name. NULL in a dry run. */
const char *tp_output_temporary_path(const tp_output *output);

#endif
