/* Collecting what there is to say about each model. */
#ifndef TP_PACKAGE_RESULT_H
#define TP_PACKAGE_RESULT_H

#include "base/buffer.h"
#include "base/memory.h"
#include "tensorpress/package.h"

struct tp_package_result {
    tp_arena arena;
    TP_VECTOR(tp_package_item) items;
    const char *server_command;
};

/* Running out of memory sticks, so that a rule is one statement. */
typedef struct tp_remarks {
    tp_arena *arena;
    tp_names problems;
    tp_names notes;
    bool failed;
} tp_remarks;

void tp_remarks_add(tp_remarks *remarks, tp_names *list, const char *format, ...) TP_PRINTF(3);
#define tp_problem(remarks, ...) tp_remarks_add(remarks, &(remarks)->problems, __VA_ARGS__)
#define tp_note(remarks, ...) tp_remarks_add(remarks, &(remarks)->notes, __VA_ARGS__)

/* Takes the status of the work on one model. Its failure becomes a problem, unless it must end the job. */
int tp_package_result_add(tp_package_result *result, tp_package_item item, tp_remarks *remarks, int status,
                          tp_error *err);

/* Hands a result to the caller, or frees it if `status` is a failure. Returns `status`. */
int tp_package_result_finish(tp_package_result **result, int status);

/* Moves a buffer's text to the arena, and frees the buffer. */
int tp_keep_text(tp_arena *arena, tp_buffer *buffer, tp_string *text, tp_error *err);

#endif
