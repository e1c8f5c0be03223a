/* How every form of `quantize` ends. */
#ifndef TP_CLI_SUMMARY_H
#define TP_CLI_SUMMARY_H

#include "cli/command.h"

/* Prints sizes, bits per weight, time, notes and the tensors with the largest error; in a dry run, every
 * tensor's type as well. The call starts with a tp_quantize_call. */
int cli_print_summary(cli_line *line, tp_error *err);

#endif
