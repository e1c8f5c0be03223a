/* Allocation. Everything goes through these few calls, and all but large or short-lived blocks live in an
 * arena, so that an error path is a plain return. */
#ifndef TP_BASE_MEMORY_H
#define TP_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* NULL only on failure, also for a size of 0. */
void *tp_malloc(size_t size);
void *tp_calloc(size_t count, size_t size);
void *tp_realloc(void *block, size_t size);
void tp_free(void *block);

/* `= {0}` is an empty arena. Not for use by two threads at once. */
typedef struct tp_arena {
    struct tp_arena_block *blocks;
    struct tp_arena_cleanup *cleanups;
    char *next;
    size_t room;
} tp_arena;

/* Runs the cleanups, latest first, and releases all memory. The arena is then empty again. */
void tp_arena_free(tp_arena *arena);

/* Zeroed and aligned for any type. NULL on failure or overflow. */
void *tp_arena_alloc(tp_arena *arena, size_t count, size_t size);
#define TP_NEW(arena, type) ((type *)tp_arena_alloc(arena, 1, sizeof(type)))
#define TP_NEW_ARRAY(arena, type, count) ((type *)tp_arena_alloc(arena, count, sizeof(type)))

/* The copy is followed by a NUL. */
void *tp_arena_copy(tp_arena *arena, const void *data, size_t size);
char *tp_arena_strdup(tp_arena *arena, const char *text);
char *tp_arena_printf(tp_arena *arena, const char *format, ...) TP_PRINTF(2);

/* Calls release(object) when the arena is freed; on failure, at once. */
int tp_arena_defer(tp_arena *arena, void (*release)(void *), void *object, tp_error *err);

/* An arena that ends with `arena`, but may be emptied sooner. */
int tp_arena_nest(tp_arena *arena, tp_arena **nested, tp_error *err);

/* A growing array in an arena; `= {0}` is empty. Growth moves the items. */
#define TP_VECTOR(type)  \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* One past the last item. An empty vector's items are NULL, to which not even zero may be added. */
#define TP_END(vector) ((vector)->count ? (vector)->items + (vector)->count : (vector)->items)

/* Appends a value, and evaluates to a status. `vector` is a pointer, evaluated more than once. */
#define TP_PUSH(arena, vector, err, ...)                                                       \
    (tp_arena_make_room(arena, (void *)&(vector)->items, (vector)->count, &(vector)->capacity, \
                        sizeof(__typeof__(*(vector)->items)))                                  \
         ? ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count++, 0)            \
         : tp_fail_memory(err))

bool tp_arena_make_room(tp_arena *arena, void *items_address, size_t count, size_t *capacity, size_t size);

/* Names or paths. */
typedef TP_VECTOR(const char *) tp_names;

#endif
