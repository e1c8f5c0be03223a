/* From argv to a command and its call. */
#ifndef TP_CLI_PARSE_H
#define TP_CLI_PARSE_H

#include "cli/command.h"

extern const cli_option cli_common_options[];
extern const cli_option cli_writing_options[];

/* `argv` lacks the program's name. `command` starts as NULL, and is set once it is known, also on failure. */
int cli_parse(const char *const *argv, cli_call *call, const cli_command **command, tp_error *err);

#endif
