#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/checked.h"

void tp_buffer_free(tp_buffer *buffer)
{
    tp_free(buffer->data);
    *buffer = (tp_buffer){0};
}

void tp_buffer_release(void *buffer)
{
    tp_buffer_free(buffer);
}

char *tp_buffer_keep(tp_buffer *buffer, tp_arena *arena)
{
    char *text = buffer->failed ? NULL : tp_arena_copy(arena, buffer->data, buffer->size);
    tp_buffer_free(buffer);
    return text;
}

char *tp_buffer_extend(tp_buffer *buffer, size_t size)
{
    if (!buffer->failed && size >= buffer->capacity - buffer->size) {
        size_t capacity = tp_max(buffer->size + size + 1, tp_max(256, buffer->capacity * 2));
        char *data = size < SIZE_MAX / 4 ? tp_realloc(buffer->data, capacity) : NULL;
        buffer->failed = !data;
        if (data) {
            buffer->data = data;
            buffer->capacity = capacity;
        }
    }
    if (buffer->failed)
        return NULL;
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - size;
}

void tp_buffer_add(tp_buffer *buffer, const void *data, size_t size)
{
    char *room = tp_buffer_extend(buffer, size);
    if (room && size)
        memcpy(room, data, size);
}

void tp_buffer_add_text(tp_buffer *buffer, const char *text)
{
    tp_buffer_add(buffer, text, strlen(text));
}

void tp_buffer_add_le(tp_buffer *buffer, uint64_t value, size_t size)
{
    tp_buffer_add(buffer, &value, size);
}

void tp_buffer_printf(tp_buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *room = tp_buffer_extend(buffer, length);
    if (!room)
        return;
    va_start(args, format);
    (void)vsnprintf(room, length + 1, format, args);
    va_end(args);
}

void tp_buffer_pad(tp_buffer *buffer, size_t alignment, char fill)
{
    size_t size = tp_round_up(buffer->size, alignment) - buffer->size;
    char *room = tp_buffer_extend(buffer, size);
    if (room)
        memset(room, fill, size);
}
