/* Atomic outputs. All that a job writes forms one tp_outputs: each file grows under a hidden name beside its
 * destination, and only tp_outputs_commit() makes any of it visible. Nothing is replaced or removed but the
 * files that were named here one by one.
 *
 * A second writer of one destination is refused, and the next run clears whatever a killed one left; claim.h
 * says how. In a dry run every check is made and every write is dropped. */
#ifndef TP_BASE_OUTPUT_H
#define TP_BASE_OUTPUT_H

#include "base/context.h"
#include "base/staging.h"

typedef struct tp_outputs tp_outputs;
typedef struct tp_output tp_output;

typedef struct tp_input {
    const char *path;
    tp_stamp stamp; /* when it was named */
} tp_input;

/* When the arena is freed, everything that was not committed is removed. */
int tp_outputs_new(tp_arena *arena, const tp_context *context, tp_outputs **outputs, tp_error *err);

/* Makes these outputs a plan, for files that tp_outputs_add_planned() then makes. No file is made, but what
 * is written from the start of each is kept, and the commit still removes what is outdated. */
void tp_outputs_only_plan(tp_outputs *outputs);

/* For a dry run within a job, which looks for a format's refusals: the job's own claims would stand in the
 * way of the checks of the file system, so those are left out. */
void tp_outputs_only_try(tp_outputs *outputs);

/* Names an input. The commit fails if an output would replace it, or if it has changed since. */
int tp_outputs_protect(tp_outputs *outputs, const char *path, tp_error *err);

/* Starts a file of `size` zero bytes, and fails at once if the disk lacks the room. Writing may go past
 * `size`, so pass 0 if it is not known. Missing folders are made. A link is written through, and a file that
 * is replaced hands on its mode and group. */
int tp_outputs_add(tp_outputs *outputs, const char *path, uint64_t size, tp_output **output, tp_error *err);

/* A whole small file. */
int tp_outputs_add_bytes(tp_outputs *outputs, const char *path, const void *data, size_t size, tp_error *err);

/* Starts a file of a plan, with its head. */
int tp_outputs_add_planned(tp_outputs *outputs, const tp_output *planned, tp_output **output, tp_error *err);

/* Says that the user named this folder, and that we name the files that are later added below it. A link
 * among those is therefore replaced, and not written through. A new folder appears in one step. One that is
 * there, or that appears meanwhile, gets the files one by one and keeps all else. */
int tp_outputs_add_folder(tp_outputs *outputs, const char *path, tp_error *err);

/* Has the commit remove a file or an empty folder that the new files outdate, unless that is an input or one
 * of them, or has changed by then. The caller must have proof that it is part of the output. */
int tp_outputs_remove(tp_outputs *outputs, const char *path, tp_error *err);

/* One of the files that the commit is going to remove, or NULL. */
const char *tp_outputs_first_outdated(const tp_outputs *outputs);

/* Names another form of the output. A job that is writing it is a rival, and what a killed one left goes. */
int tp_outputs_clear_rival(tp_outputs *outputs, const char *path, tp_error *err);

/* Whether a file of this name was added. */
bool tp_outputs_has(const tp_outputs *outputs, const char *path);

/* Fails if an input has changed, or is among the files. */
int tp_outputs_check_inputs(const tp_outputs *outputs, tp_error *err);

/* Checks the inputs, and syncs and closes the files. Only a caller that moves them itself needs this. */
int tp_outputs_finish(tp_outputs *outputs, tp_error *err);

/* Finishes, then renames in the order of adding. If a step fails, the earlier ones are undone. */
int tp_outputs_commit(tp_outputs *outputs, tp_error *err);

/* The inputs and the files so far. */
const tp_input *tp_outputs_inputs(const tp_outputs *outputs, size_t *count);
size_t tp_outputs_count(const tp_outputs *outputs);
uint64_t tp_outputs_bytes(const tp_outputs *outputs);
const tp_output *tp_outputs_file(const tp_outputs *outputs, size_t index);

/* For a file that the user did not name, and that so must not replace one. */
void tp_output_set_if_taken(tp_output *output, tp_if_taken if_taken);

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
