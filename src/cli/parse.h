/* From argv to a command and its call. */
#ifndef TP_CLI_PARSE_H
#define TP_CLI_PARSE_H

#include "cli/command.h"

extern const cli_option cli_common_options[];
extern const cli_option cli_writing_options[];

/* Sets `command` as soon as it is known, also on failure. It stays NULL if none was named. */
int cli_parse(int argc, char **argv, cli_call *call, const cli_command **command, tp_error *err);

#endif
