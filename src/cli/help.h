#ifndef TP_CLI_HELP_H
#define TP_CLI_HELP_H

#include <stdio.h>

#include "cli/command.h"

/* The line's command, or the topic of it that an operand names. Without a command, the list of them. */
void cli_print_help(FILE *out, const cli_line *line);

#endif
