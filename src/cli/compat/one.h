/* What the command lines of Samsung ONE's tools share. */
#ifndef TP_CLI_COMPAT_ONE_H
#define TP_CLI_COMPAT_ONE_H

#include "cli/command.h"

/* Options that are accepted, and have no effect. */
extern const tp_option cli_one_idle_options[];

#endif
