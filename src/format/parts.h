/* A sharded job in parts, and resuming one. Every part plans all of the files, with outputs that only take
 * notes, and then writes its own, each as an atomic output of its own. */
#ifndef TP_FORMAT_PARTS_H
#define TP_FORMAT_PARTS_H

#include "format/format.h"

typedef struct tp_planned_file {
    const char *path;
    uint64_t size;
    tp_string head;                 /* the bytes before the first tensor */
    const tp_stream_entry *entries; /* the tensors */
    size_t entry_count;
    bool is_shard; /* and not an index or a side file */
    unsigned part; /* who writes it, from 1 */
    bool is_done;
} tp_planned_file;

/* Writes this part's share of all that was planned in the writer. */
int tp_parts_write(tp_writer *writer, tp_error *err);

/* resume.c: sets `is_done` if the file at the path is what the plan would write, and fails if it is a shard
 * of another job. Samples of each tensor decide, unless the file is older than `inputs_changed`. */
int tp_resume_examine(const tp_context *context, tp_planned_file *file, bool is_ours, double inputs_changed,
                      tp_error *err);

int tp_resume_refuse(const char *path, const char *evidence, tp_error *err);

#endif
