#include "base/map.h"

#include "base/buffer.h"
#include "base/checked.h"
#include "base/text.h"

struct tp_map_slot {
    const char *key; /* NULL while free */
    uint32_t size;
    uint32_t value;
};

static uint64_t mix(uint64_t state)
{
    __extension__ unsigned __int128 product = (unsigned __int128)state * 0x9E3779B97F4A7C15ULL;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Seeded by the table's address, so that a file cannot be made in advance to collide. */
static uint64_t hash(const tp_map *map, tp_string key)
{
    uint64_t state = mix((uintptr_t)map->slots + key.size);
    for (size_t at = 0; at < key.size; at += 8)
        state = mix(state ^ tp_load_le(key.data + at, tp_min(8, key.size - at)));
    return mix(state);
}

static struct tp_map_slot *slot_for(const tp_map *map, tp_string key)
{
    for (size_t at = hash(map, key);; at++) {
        struct tp_map_slot *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->key || tp_string_equal((tp_string){slot->key, slot->size}, key))
            return slot;
    }
}

bool tp_map_find(const tp_map *map, tp_string key, size_t *value)
{
    const struct tp_map_slot *slot = map->capacity ? slot_for(map, key) : NULL;
    if (!slot || !slot->key)
        return false;
    if (value)
        *value = slot->value;
    return true;
}

static int grow(tp_arena *arena, tp_map *map, tp_error *err)
{
    tp_map larger = {.capacity = tp_max(16, map->capacity * 2), .count = map->count};
    larger.slots = TP_NEW_ARRAY(arena, struct tp_map_slot, larger.capacity);
    if (!larger.slots)
        return tp_fail_memory(err);
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key)
            *slot_for(&larger, (tp_string){map->slots[i].key, map->slots[i].size}) = map->slots[i];
    *map = larger;
    return 0;
}

int tp_map_put(tp_arena *arena, tp_map *map, tp_string key, size_t value, tp_error *err)
{
    if (key.size > UINT32_MAX || value > UINT32_MAX)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "a name or a table is larger than 4 GiB");
    if (map->count * 4 >= map->capacity * 3)
        TP_TRY(grow(arena, map, err));
    struct tp_map_slot *slot = slot_for(map, key);
    map->count += !slot->key;
    *slot = (struct tp_map_slot){key.data ? key.data : "", (uint32_t)key.size, (uint32_t)value};
    return 0;
}
