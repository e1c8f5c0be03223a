/* The manual page and the shell completions, made from the command descriptors as --help is. */
#ifndef TP_CLI_GENERATE_H
#define TP_CLI_GENERATE_H

#include <stdio.h>

#include "cli/command.h"

void cli_print_manual(FILE *out);

typedef enum cli_shell {
    CLI_BASH,
    CLI_ZSH,
    CLI_FISH,
} cli_shell;

int cli_print_completions(FILE *out, tp_arena *arena, cli_shell shell, tp_error *err);

#endif
