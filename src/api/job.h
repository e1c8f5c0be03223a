/* A job as data: its option table, and a function that makes the typed call and writes its result as JSON. To
 * add one, write a file like convert.c and list it in run.c. */
#ifndef TP_API_JOB_H
#define TP_API_JOB_H

#include "api/option.h"
#include "codec/json_writer.h"

/* What every call of a job has. The job's own struct starts with it, and goes on with its operands, its typed
 * options and its result. */
typedef struct tp_call {
    const struct tp_job *job;
    tp_arena *arena; /* holds the call and its result */
    tp_context context;
    bool strict;          /* a warning is a failure */
    bool is_quiet;        /* nobody will read the result, so work that serves it alone is left out */
    tp_json_writer *json; /* inside the result's object; NULL if none is wanted */
    int exit_status;      /* not 0 if the job ran, and its answer is no */
    tp_names settings;    /* the name and the value of each of the job's own options that was given */
} tp_call;

typedef struct tp_job {
    const char *name;
    size_t call_size;
    const tp_option *options; /* the operands first; ends with {0} */
    bool writes;              /* takes tp_writing_options */
    int (*run)(tp_call *call, tp_error *err);
    void (*release)(void *call); /* frees the result, if there is one, with the call's arena; may be NULL */
} tp_job;

/* Rows that set the fields of a tp_call. A row of the job's own hides one of the same name. */
extern const tp_option tp_writing_options[], tp_common_options[];

/* The job's own rows, then those. NULL past the end. */
const tp_option *tp_job_option_at(const tp_job *job, size_t index);

/* `context` may be NULL. */
int tp_call_new(tp_arena *arena, const tp_job *job, const tp_context *context, tp_call **call, tp_error *err);
int tp_call_set(tp_call *call, const char *name, const char *value, tp_error *err);
/* The same for a row that was found already. */
int tp_call_apply(tp_call *call, const tp_option *option, const char *value, tp_error *err);

/* `json` gets the result as one object, and may be NULL. */
int tp_call_run(tp_call *call, tp_json_writer *json, tp_error *err);

/* Starts a member of the result. */
static inline tp_json_writer *tp_call_key(const tp_call *call, const char *key)
{
    return tp_json_put_key(call->json, key);
}

#endif
