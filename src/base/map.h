/* A hash table from bytes to an index, in an arena. It cannot be iterated: order belongs to the array that
 * the indexes point into, which keeps every output deterministic. */
#ifndef TP_BASE_MAP_H
#define TP_BASE_MAP_H

#include "base/memory.h"

/* `= {0}` is empty. */
typedef struct tp_map {
    struct tp_map_slot *slots;
    size_t capacity;
    size_t count;
} tp_map;

/* `value` may be NULL. */
bool tp_map_find(const tp_map *map, tp_string key, size_t *value);

/* Adds or replaces. The key is borrowed, and shorter than 4 GiB; the value is below 2^32. */
int tp_map_put(tp_arena *arena, tp_map *map, tp_string key, size_t value, tp_error *err);

#endif
