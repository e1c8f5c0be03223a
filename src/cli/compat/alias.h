/* The names of the tools that we replace. Called by one, the program takes that tool's command line. */
#ifndef TP_CLI_COMPAT_ALIAS_H
#define TP_CLI_COMPAT_ALIAS_H

#include "base/memory.h"

typedef struct cli_alias {
    const char *name;
    const char *words[4]; /* what goes before the arguments; ends with NULL */
} cli_alias;

/* Ends with {0}. */
extern const cli_alias cli_aliases[];

/* The arguments after the program's name, with an alias spelt out. They end with NULL. */
int cli_expand_alias(tp_arena *arena, char **argv, tp_names *arguments, tp_error *err);

#endif
