/* A sharded job in parts, and resuming one. Every part plans all of the files, with outputs that only take
 * notes, and then writes its own, each as an atomic output of its own. */
#ifndef TP_FORMAT_PARTS_H
#define TP_FORMAT_PARTS_H

#include "format/format.h"

typedef struct tp_planned_file {
    const tp_output *output;
    const char *path;
    uint64_t size;
    tp_string head;                 /* the bytes before the first tensor */
    const tp_stream_entry *entries; /* the tensors */
    size_t entry_count;
    bool is_shard; /* and not an index or a side file */
    unsigned part; /* who writes it, from 1 */
    bool is_done;
    bool was_compared; /* is done, though no record said so */
} tp_planned_file;

/* Writes this part's share of all that was planned in the writer. */
int tp_parts_write(tp_writer *writer, tp_error *err);

/* resume.c: sets `is_done` if the file at the path is what the plan would write, and fails if it is a shard
 * of another job. `job` is the fingerprint that a record must have; 0 trusts none. */
int tp_resume_examine(const tp_context *context, tp_planned_file *file, uint64_t job, tp_error *err);

int tp_resume_refuse(const tp_context *context, const char *path, const char *evidence, tp_error *err);

#endif
