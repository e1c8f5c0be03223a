/* How every form of `quantize` ends. */
#ifndef TP_CLI_SUMMARY_H
#define TP_CLI_SUMMARY_H

#include "cli/command.h"
#include "tensorpress/result.h"

/* Prints sizes, bits per weight, time, notes and the tensors with the largest error; in a dry run, every
 * tensor's type as well. Frees `result`. */
int cli_print_summary(cli_call *call, tp_quantize_result *result, tp_error *err);

#endif
