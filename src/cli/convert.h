/* What the two forms of `convert` share. */
#ifndef TP_CLI_CONVERT_H
#define TP_CLI_CONVERT_H

#include "cli/command.h"
#include "tensorpress/convert.h"

/* Adds --dtype, --key, --to, --crc and --max-shard-size to `options`, converts, and prints the summary or,
 * in a dry run, the plan. */
int cli_convert(cli_call *call, const char *source, const char *destination, tp_convert_options options,
                tp_error *err);

#endif
