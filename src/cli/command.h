/* A command is a descriptor. To add one, define `const cli_command cli_command_NAME = {...}` in a file of its
 * own; the build lists it. Parsing, --help and the exit status all follow from the descriptor. */
#ifndef TP_CLI_COMMAND_H
#define TP_CLI_COMMAND_H

#include "base/memory.h"

typedef struct cli_option {
    const char *name;  /* without the dashes; `_` and `-` are the same */
    char letter;       /* the short form, or 0 */
    const char *value; /* "FILE" and the like, or its choices as "cpu|gpu"; NULL for a flag */
    const char *help;
} cli_option;

typedef struct cli_given {
    const cli_option *option;
    const char *value;
} cli_given;

typedef struct cli_call {
    tp_arena *arena; /* freed when the program ends */
    tp_names operands;
    TP_VECTOR(cli_given) given;
    tp_context context; /* with the common options, the progress bar and Ctrl-C */
    bool quiet;
    bool has_written; /* the outputs are in place, and only their summary can still fail */
} cli_call;

typedef struct cli_command {
    const char *name;
    const char *summary;       /* one line */
    const char *usage;         /* what follows the name; a line for each form */
    const char *description;   /* may be NULL */
    const char *examples;      /* whole command lines */
    const char *words;         /* operands for a shell to offer, with spaces between; may be NULL */
    const cli_option *options; /* ends with {0}; may be NULL */
    bool writes;               /* takes --dry-run and --no-sync */
    bool abbreviates;          /* takes a unique prefix of its own long options, as Python's argparse does */
    int failure_status;        /* the exit status after an error; 0 means 1 */

    /* Several descriptors may share a name. One has no `claims` and is the default; each other says whether
     * a call is meant for it. An option that they share must take a value in all of them, or in none. */
    bool (*claims)(const cli_call *call);

    /* Returns the exit status, or a negative tp_status with `err` filled. TP_ERR_ARGUMENT exits with 2. */
    int (*run)(cli_call *call, tp_error *err);
} cli_command;

/* Ends with NULL. */
extern const cli_command *const cli_commands[];

#define cli_fail_usage(err, ...) tp_fail(err, TP_ERR_ARGUMENT, __VA_ARGS__)

bool cli_flag(const cli_call *call, const char *name);

/* The last value given, or NULL. */
const char *cli_value(const cli_call *call, const char *name);

/* Every value of a repeatable option. */
int cli_values(const cli_call *call, const char *name, tp_names *values, tp_error *err);

/* The same as a list that ends with NULL. */
int cli_list(const cli_call *call, const char *name, const char *const **list, tp_error *err);

/* The THREADS operand of `quantize`. */
int cli_read_threads(cli_call *call, const char *word, tp_error *err);

/* These leave the result alone if the option is absent. */
int cli_integer(const cli_call *call, const char *name, uint64_t least, uint64_t most, uint64_t *value,
                tp_error *err);
int cli_real(const cli_call *call, const char *name, double *value, tp_error *err);
int cli_size(const cli_call *call, const char *name, uint64_t *bytes, tp_error *err);

/* The index of `word` among `choices`, which end with NULL. `what` names the word in the error. */
int cli_choose(const char *what, const char *word, const char *const *choices, int *index, tp_error *err);

/* `names` describes the operands for the error, as in "MODEL and OUT". */
int cli_expect_operands(const cli_call *call, size_t least, size_t most, const char *names, tp_error *err);

#endif
