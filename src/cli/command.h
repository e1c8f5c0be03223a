/* A command is a job of api/ with its words of help and its way to print the result. To add one, define a
 * `const cli_command` in a file of its own, and list it in commands.c. */
#ifndef TP_CLI_COMMAND_H
#define TP_CLI_COMMAND_H

#include "api/job.h"

typedef struct cli_given {
    const char *name;
    const char *value;
} cli_given;

/* One command line. */
typedef struct cli_line {
    tp_arena *arena; /* freed when the program ends */
    const struct cli_command *command;
    tp_names operands;
    TP_VECTOR(cli_given) given;
    tp_call *call; /* the job's, with all of that set */

    /* Options that only concern the printing */
    bool quiet, json, help, version;
    size_t top;
} cli_line;

/* A part of a command's help that `--help WORD` shows, with the options whose `targets` hold the word. */
typedef struct cli_topic {
    const char *word;
    const char *description;
    const char *examples;
} cli_topic;

typedef struct cli_command {
    const char *name;
    const tp_job *job;
    const char *summary;      /* one line */
    const char *usage;        /* what follows the name; a line for each form */
    const char *operands;     /* for errors, as "MODEL and OUT" */
    const char *description;  /* may be NULL */
    const char *examples;     /* whole command lines */
    const cli_topic *topics;  /* ends with {0}; may be NULL */
    const char *topic;        /* the word behind which this whole form is kept, or NULL */
    const char *words;        /* operands for a shell to offer, with spaces between; may be NULL */
    const tp_option *options; /* beside the job's, for fields of the cli_line; may be NULL */
    bool abbreviates;         /* takes a unique prefix of its own long options, as Python's argparse does */
    int failure_status;       /* the exit status after an error; 0 means 1 */

    /* Several descriptors may share a name. One has no `claims` and is the default; each other says whether
     * a line is meant for it. An option that they share must take a value in all of them, or in none. */
    bool (*claims)(const cli_line *line);

    /* All three may be NULL. By default the operands go to the job's operand rows in their order. */
    int (*take_operands)(cli_line *line, tp_error *err);
    int (*watch)(cli_line *line, tp_error *err); /* sets the callbacks that print while the job runs */
    int (*print)(cli_line *line, tp_error *err); /* the result as text */
} cli_command;

/* Ends with NULL. */
extern const cli_command *const cli_commands[];

/* Rows that every command takes, for fields of the cli_line. */
extern const tp_option cli_line_options[];

/* Every option of one form: the job's, the command's, then those. NULL past the end. `command`
 * may be NULL. */
const tp_option *cli_option_at(const cli_command *command, size_t index);

/* Whether the option is one of those that all commands have, or all that write. */
bool cli_is_shared(const tp_option *option);

#define cli_fail_usage(err, ...) tp_fail(err, TP_ERR_ARGUMENT, __VA_ARGS__)

bool cli_is_given(const cli_line *line, const char *name);

int cli_expect_operands(const cli_line *line, size_t least, size_t most, tp_error *err);

#endif
