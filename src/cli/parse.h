/* From argv to a command, and to the call of its job. */
#ifndef TP_CLI_PARSE_H
#define TP_CLI_PARSE_H

#include "cli/command.h"

/* `argv` lacks the program's name. The line's command is set once it is known, also on failure. It gets no
 * call if it asks for help or the version, or names no command. */
int cli_parse(const char *const *argv, cli_line *line, tp_error *err);

#endif
