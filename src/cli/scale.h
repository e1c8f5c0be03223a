/* The options that take a job past one machine or one disk. */
#ifndef TP_CLI_SCALE_H
#define TP_CLI_SCALE_H

#include "cli/command.h"

/* Rows for a command's table of options. */
/* clang-format off */
#define CLI_STREAM_OPTION \
    {"stream", 0, NULL, "read an hf: model by ranges, and do not store it"}
#define CLI_PART_OPTIONS \
    {"part", 0, "K/N|auto", "write only share K of N of the shards; auto asks Slurm or MPI"}, \
    {"resume", 0, NULL, "keep the finished shards of this job, and write the rest"}
/* clang-format on */

/* Puts those that were given into the call's context. */
int cli_read_scale_options(cli_call *call, tp_error *err);

#endif
