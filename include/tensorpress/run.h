/* Running any job by name, with its options as text: what a binding to another language needs. The names and
 * values are those of the command line. */
#ifndef TENSORPRESS_RUN_H
#define TENSORPRESS_RUN_H

#include "tensorpress/core.h"

typedef enum tp_option_kind {
    TP_OPTION_FLAG,    /* "true" or "false"; NULL is true */
    TP_OPTION_TEXT,    /* a path, a name or any other words */
    TP_OPTION_LIST,    /* each setting adds one text */
    TP_OPTION_INTEGER, /* not negative */
    TP_OPTION_REAL,
    TP_OPTION_SIZE,   /* "4.5GB", "2GiB" or a number of bytes */
    TP_OPTION_TYPE,   /* as for tp_type_from_name() */
    TP_OPTION_CHOICE, /* one of the words that `value` lists, as in "cpu|gpu" */
} tp_option_kind;

typedef struct tp_option_info {
    const char *name;
    tp_option_kind kind;
    const char *value; /* "FILE" and the like; NULL for a flag */
    const char *help;
    bool is_operand; /* the command line takes it by its place */
    bool is_required;
} tp_option_info;

/* NULL past the end. */
TP_API const char *tp_job_name(size_t index);

/* A job's operands in their order, then its options. False past the end, and for an unknown job. */
TP_API bool tp_job_option(const char *job, size_t index, tp_option_info *option);

/* In a name `_` and `-` are the same, and letter case does not matter. */
typedef struct tp_setting {
    const char *name;
    const char *value;
} tp_setting;

/* `settings` ends with a NULL name, and is laid over `context`. `json` gets the object that --json prints,
 * and may be NULL. Models that differ and checks that fail are results, not errors. */
TP_API int tp_run(const char *job, const tp_setting *settings, const tp_context *context, char **json,
                  tp_error *err);
TP_API void tp_run_free(char *json);

#endif
