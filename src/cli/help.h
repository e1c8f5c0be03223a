#ifndef TP_CLI_HELP_H
#define TP_CLI_HELP_H

#include <stdio.h>

#include "cli/command.h"

/* Every form of the command, or for NULL the list of commands. */
void cli_print_help(FILE *out, const cli_command *command);

#endif
