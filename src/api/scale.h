/* The options that take a job past one machine or one disk. */
#ifndef TP_API_SCALE_H
#define TP_API_SCALE_H

#include "api/job.h"

/* Rows for a job's table. `only` is their `targets`. */
/* clang-format off */
#define TP_STREAM_OPTION(only) \
    {"stream", TP_OPTION_FLAG, .field = TP_MEMBER(tp_call, context.stream), NULL, \
     "read an hf: model by ranges, and do not store it", .targets = (only)}
#define TP_PART_OPTIONS(only) \
    {"part", TP_OPTION_TEXT, .field = TP_MEMBER(tp_call, context.part), "K/N|auto", \
     "write only share K of N of the shards; auto asks Slurm or MPI", .targets = (only), .parse = tp_parse_part}, \
    {"resume", TP_OPTION_FLAG, .field = TP_MEMBER(tp_call, context.resume), NULL, \
     "keep the finished shards of this job, and write the rest", .targets = (only)}
/* clang-format on */

/* `field` is the `part` of a tp_context, whose `part_count` is set too. */
int tp_parse_part(tp_arena *arena, const char *text, void *field, tp_error *err);

#endif
