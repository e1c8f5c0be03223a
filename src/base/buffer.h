/* Little-endian bytes: loading them, and building them up in memory. */
#ifndef TP_BASE_BUFFER_H
#define TP_BASE_BUFFER_H

#include <string.h>

#include "base/memory.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tensorpress needs a little-endian processor"
#endif

/* An unsigned integer of 1 to 8 bytes, at any alignment. */
static inline uint64_t tp_load_le(const void *bytes, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

/* `= {0}` is empty. A failed allocation sticks, so write freely and check once at the end. */
typedef struct tp_buffer {
    char *data; /* followed by a NUL once anything is written */
    size_t size;
    size_t capacity;
    bool failed;
} tp_buffer;

void tp_buffer_free(tp_buffer *buffer);

/* The same in the form that tp_arena_defer() takes. */
void tp_buffer_release(void *buffer);

/* Moves the text to the arena, and frees the buffer. NULL if memory ran out, now or before. */
char *tp_buffer_keep(tp_buffer *buffer, tp_arena *arena);

static inline int tp_buffer_check(const tp_buffer *buffer, tp_error *err)
{
    return buffer->failed ? tp_fail_memory(err) : 0;
}

/* Lengthens the buffer and returns the new, unset bytes. NULL on failure. */
char *tp_buffer_extend(tp_buffer *buffer, size_t size);

void tp_buffer_add(tp_buffer *buffer, const void *data, size_t size);
void tp_buffer_add_text(tp_buffer *buffer, const char *text);
void tp_buffer_add_le(tp_buffer *buffer, uint64_t value, size_t size);
void tp_buffer_printf(tp_buffer *buffer, const char *format, ...) TP_PRINTF(2);

/* Appends `fill` until the size is a multiple of `alignment`. */
void tp_buffer_pad(tp_buffer *buffer, size_t alignment, char fill);

#endif
