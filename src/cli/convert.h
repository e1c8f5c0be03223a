/* What the two forms of `convert` share. */
#ifndef TP_CLI_CONVERT_H
#define TP_CLI_CONVERT_H

#include "api/convert.h"
#include "cli/command.h"

/* For a call that starts with a tp_convert_call: the summary, and in a dry run the plan. */
int cli_watch_conversion(cli_line *line, tp_error *err);
int cli_print_conversion(cli_line *line, tp_error *err);

#endif
