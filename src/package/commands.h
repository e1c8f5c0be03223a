/* The shell commands that a user needs next. */
#ifndef TP_PACKAGE_COMMANDS_H
#define TP_PACKAGE_COMMANDS_H

#include "package/config.h"

/* A curl request that fits the config. NULL if that lists no inputs, or no URL can hold the name. */
int tp_request_command(tp_remarks *remarks, const char *name, const tp_message *config, const char **command,
                       tp_error *err);

/* Sets the result's server command. */
int tp_server_command(tp_package_result *result, tp_error *err);

#endif
