/* Reporting failure. A message reads "FILE: tensor 'NAME': cause; the way out", with no final full stop. */
#ifndef TP_BASE_ERROR_H
#define TP_BASE_ERROR_H

#include "tensorpress/core.h"

#define TP_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Returns from the calling function if `call` failed. Functions that own memory put it in an arena. */
#define TP_TRY(call)             \
    do {                         \
        int try_status = (call); \
        if (try_status < 0)      \
            return try_status;   \
    } while (0)

/* These fill `err` and evaluate to the status. Control characters in the text are escaped. */
#define tp_fail(err, status, ...) (tp_error_set(err, status, __VA_ARGS__), (int)(status))
#define tp_fail_input(err, ...) tp_fail(err, TP_ERR_INPUT, __VA_ARGS__)
#define tp_fail_memory(err) tp_fail(err, TP_ERR_MEMORY, "out of memory")
/* Appends the system's words for errno. */
#define tp_fail_errno(err, ...) (tp_error_set_errno(err, __VA_ARGS__), (int)TP_ERR_IO)

void tp_error_set(tp_error *err, tp_status status, const char *format, ...) TP_PRINTF(3);
void tp_error_set_errno(tp_error *err, const char *format, ...) TP_PRINTF(2);

/* Puts "PLACE: " before the message, unless it starts so already. */
void tp_error_prefix(tp_error *err, const char *format, ...) TP_PRINTF(2);

/* Evaluates to `status`, a variable, and names the place if it is a failure. */
#define tp_error_at(err, status, ...) \
    ((status) < 0 ? (tp_error_prefix(err, __VA_ARGS__), (status)) : (status))

/* Continues the message, on the same line or as an indented item of a list. */
void tp_error_append(tp_error *err, const char *format, ...) TP_PRINTF(2);
void tp_error_add_line(tp_error *err, const char *format, ...) TP_PRINTF(2);

#endif
