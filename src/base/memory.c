#include "base/memory.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

/* Under AddressSanitizer each allocation is a block of its own, so that overruns are seen. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define ONE_BLOCK_EACH
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(ONE_BLOCK_EACH)
enum {
    BLOCK_BYTES = 0
};
#else
enum {
    BLOCK_BYTES = 64 * 1024
};
#endif

struct tp_arena_block {
    struct tp_arena_block *next;
    alignas(max_align_t) char data[];
};

struct tp_arena_cleanup {
    struct tp_arena_cleanup *next;
    void (*release)(void *);
    void *object;
};

void *tp_malloc(size_t size)
{
    return malloc(size ? size : 1);
}

void *tp_calloc(size_t count, size_t size)
{
    return count && size ? calloc(count, size) : calloc(1, 1);
}

void *tp_realloc(void *block, size_t size)
{
    return realloc(block, size ? size : 1);
}

void tp_free(void *block)
{
    free(block);
}

void tp_arena_free(tp_arena *arena)
{
    for (struct tp_arena_cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->release(cleanup->object);
    /* Copied out first, as an arena may live inside one of its own blocks. */
    struct tp_arena_block *block = arena->blocks;
    *arena = (tp_arena){0};
    while (block) {
        struct tp_arena_block *next = block->next;
        tp_free(block);
        block = next;
    }
}

static char *add_block(tp_arena *arena, size_t bytes)
{
    struct tp_arena_block *block = tp_calloc(1, sizeof *block + bytes);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

void *tp_arena_alloc(tp_arena *arena, size_t count, size_t size)
{
    uint64_t bytes;
    if (!tp_multiply(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes = tp_max(bytes, 1);
    if (bytes > BLOCK_BYTES / 4)
        return add_block(arena, bytes);

    bytes = tp_round_up(bytes, alignof(max_align_t));
    if (bytes > arena->room) {
        char *data = add_block(arena, BLOCK_BYTES);
        if (!data)
            return NULL;
        arena->next = data;
        arena->room = BLOCK_BYTES;
    }
    char *result = arena->next;
    arena->next += bytes;
    arena->room -= bytes;
    return result;
}

void *tp_arena_copy(tp_arena *arena, const void *data, size_t size)
{
    char *copy = size < SIZE_MAX ? tp_arena_alloc(arena, size + 1, 1) : NULL;
    if (copy && size)
        memcpy(copy, data, size);
    return copy;
}

char *tp_arena_strdup(tp_arena *arena, const char *text)
{
    return tp_arena_copy(arena, text, strlen(text));
}

char *tp_arena_printf(tp_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = length < 0 ? NULL : tp_arena_alloc(arena, (size_t)length + 1, 1);
    if (!text)
        return NULL;
    va_start(args, format);
    (void)vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}

int tp_arena_defer(tp_arena *arena, void (*release)(void *), void *object, tp_error *err)
{
    struct tp_arena_cleanup *cleanup = TP_NEW(arena, struct tp_arena_cleanup);
    if (!cleanup) {
        release(object);
        return tp_fail_memory(err);
    }
    *cleanup = (struct tp_arena_cleanup){arena->cleanups, release, object};
    arena->cleanups = cleanup;
    return 0;
}

static void free_nested(void *nested)
{
    tp_arena_free(nested);
}

int tp_arena_nest(tp_arena *arena, tp_arena **nested, tp_error *err)
{
    tp_arena *made = TP_NEW(arena, tp_arena);
    TP_TRY(made ? tp_arena_defer(arena, free_nested, made, err) : tp_fail_memory(err));
    *nested = made;
    return 0;
}

bool tp_arena_make_room(tp_arena *arena, void *items_address, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity)
        return true;
    size_t larger = count < 4 ? 4 : count * 2;
    void *moved = tp_arena_alloc(arena, larger, size);
    if (!moved)
        return false;
    void *items;
    memcpy((void *)&items, items_address, sizeof items);
    if (count)
        memcpy(moved, items, count * size);
    memcpy(items_address, (void *)&moved, sizeof moved);
    *capacity = larger;
    return true;
}
