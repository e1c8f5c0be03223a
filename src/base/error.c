#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

enum {
    PIECE_BYTES = 4096
};

/* A message that has run out of room ends in dots. */
static void append_raw(tp_error *err, const char *text)
{
    size_t used = strlen(err->message);
    size_t room = sizeof err->message - used;
    if ((size_t)snprintf(err->message + used, room, "%s", text) >= room)
        memcpy(err->message + sizeof err->message - 4, "...", 4);
}

__attribute__((format(printf, 2, 0))) static void append(tp_error *err, const char *format, va_list args)
{
    char raw[PIECE_BYTES];
    char escaped[PIECE_BYTES];
    (void)vsnprintf(raw, sizeof raw, format, args);
    tp_escape_for_terminal(tp_string_of(raw), escaped, sizeof escaped);
    append_raw(err, escaped);
}

#define APPEND_ARGUMENTS(err, format) \
    do {                              \
        va_list args;                 \
        va_start(args, format);       \
        append(err, format, args);    \
        va_end(args);                 \
    } while (0)

void tp_error_set(tp_error *err, tp_status status, const char *format, ...)
{
    err->status = status;
    err->message[0] = '\0';
    APPEND_ARGUMENTS(err, format);
}

void tp_error_set_errno(tp_error *err, const char *format, ...)
{
    int cause = errno;
    err->status = TP_ERR_IO;
    err->message[0] = '\0';
    APPEND_ARGUMENTS(err, format);
    tp_error_append(err, ": %s", strerror(cause));
}

void tp_error_prefix(tp_error *err, const char *format, ...)
{
    if (err->status == TP_ERR_CANCELLED)
        return;
    tp_error longer = {.status = err->status};
    APPEND_ARGUMENTS(&longer, format);
    append_raw(&longer, ": ");
    if (tp_starts_with(err->message, longer.message))
        return;
    append_raw(&longer, err->message);
    *err = longer;
}

void tp_error_append(tp_error *err, const char *format, ...)
{
    APPEND_ARGUMENTS(err, format);
}

void tp_error_add_line(tp_error *err, const char *format, ...)
{
    append_raw(err, "\n  ");
    APPEND_ARGUMENTS(err, format);
}
