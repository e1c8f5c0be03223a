/* Partitioned variables. The plain key lists the slices, and each slice has a key of its own. */
#include "format/savedmodel/bundle.h"

#include <stdlib.h>

#include "tensor/layout.h"

typedef struct variable_slice {
    uint64_t start[TP_MAX_RANK]; /* zero past the rank */
    const tp_tensor *values;
} variable_slice;

/* So that keys sort as their numbers do: big-endian in the fewest bytes, k, whose top k bits are ones. */
static void add_ordered(tp_buffer *key, int64_t number)
{
    unsigned size = 1;
    while (size < 8 && number >= (int64_t)1 << (7 * size - 1))
        size++;
    uint64_t code = number < 0 ? 0x7F : (uint64_t)number | ((1ULL << size) - 1) << 7 * size;
    while (size--)
        tp_buffer_add_le(key, code >> 8 * size, 1);
}

/* 00, the name, 00 01, the rank, and then each axis's start and length, where -1 is the whole axis. */
static void spell_key(tp_buffer *key, const tp_bundle_entry *whole, const tp_message *extents,
                      variable_slice *part)
{
    tp_buffer_add_le(key, 0, 1);
    for (const char *at = whole->name; *at; at++)
        tp_buffer_add_le(key, (uint8_t)*at, (uint8_t)*at == 0xFF ? 2 : 1);
    tp_buffer_add(key, "\0\1", 2);
    tp_buffer_add_le(key, whole->shape.rank << 8 | (whole->shape.rank > 0), whole->shape.rank ? 2 : 1);
    size_t at = 0;
    for (unsigned axis = 0; axis < whole->shape.rank; axis++) {
        const tp_message *extent = tp_message_next(extents, TF_SLICE_EXTENT, &at);
        part->start[axis] = (uint64_t)tp_message_int(extent, TF_EXTENT_START);
        add_ordered(key, (int64_t)part->start[axis]);
        add_ordered(key,
                    tp_message_has(extent, TF_EXTENT_LENGTH) ? tp_message_int(extent, TF_EXTENT_LENGTH) : -1);
    }
}

static int read_slice(tp_arena *arena, const tp_bundle *bundle, const tp_bundle_entry *whole,
                      const tp_message *extents, variable_slice *part, tp_error *err)
{
    tp_buffer key = {0};
    spell_key(&key, whole, extents, part);
    int status = tp_buffer_check(&key, err);
    const tp_bundle_entry *entry =
        status == 0 ? tp_bundle_find(bundle, (tp_string){key.data, key.size}) : NULL;
    tp_buffer_free(&key);
    TP_TRY(status);
    if (!entry || entry->is_partitioned || entry->dtype != whole->dtype ||
        entry->shape.rank != whole->shape.rank)
        return tp_fail_input(err, "tensor '%s': one of its slices is missing; the index is damaged",
                             whole->name);
    return tp_bundle_values(arena, bundle, entry, tp_tf_type(entry->dtype), &entry->shape, &part->values,
                            err);
}

static int compare_starts(const void *a, const void *b)
{
    const variable_slice *x = a, *y = b;
    for (unsigned axis = 0; axis < TP_MAX_RANK; axis++)
        if (x->start[axis] != y->start[axis])
            return x->start[axis] < y->start[axis] ? -1 : 1;
    return 0;
}

/* Joins sorted slices that start alike before `axis`. The result is NULL unless they form a grid. */
static int join(tp_arena *arena, const variable_slice *parts, size_t count, unsigned axis,
                const tp_tensor **tensor, tp_error *err)
{
    *tensor = count == 1 ? parts->values : NULL;
    if (axis == parts->values->shape.rank)
        return 0;
    TP_VECTOR(const tp_tensor *) bands = {0};
    uint64_t covered = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && parts[end].start[axis] == parts[first].start[axis])
            end++;
        TP_TRY(join(arena, parts + first, end - first, axis + 1, tensor, err));
        if (!*tensor || parts[first].start[axis] != covered) {
            *tensor = NULL;
            return 0;
        }
        covered += (*tensor)->shape.dims[axis];
        TP_TRY(TP_PUSH(arena, &bands, err, *tensor));
    }
    return tp_tensor_concat(arena, bands.items, bands.count, axis, tensor, err);
}

int tp_bundle_join_slices(tp_arena *arena, const tp_bundle *bundle, const tp_bundle_entry *entry,
                          const tp_tensor **tensor, tp_error *err)
{
    TP_VECTOR(variable_slice) parts = {0};
    const tp_message *extents;
    for (size_t at = 0; (extents = tp_message_next(entry->message, TF_ENTRY_SLICE, &at));) {
        variable_slice part = {0};
        TP_TRY(read_slice(arena, bundle, entry, extents, &part, err));
        if (part.values->count)
            TP_TRY(TP_PUSH(arena, &parts, err, part));
    }
    *tensor = NULL;
    if (parts.count) {
        qsort(parts.items, parts.count, sizeof *parts.items, compare_starts);
        TP_TRY(join(arena, parts.items, parts.count, 0, tensor, err));
    }
    if (*tensor && tp_shape_equal(&(*tensor)->shape, &entry->shape))
        return 0;
    return tp_tensor_unreadable(arena, entry->name, tp_tf_type(entry->dtype), &entry->shape,
                                "the checkpoint holds only some of its slices; drop it with a recipe", tensor,
                                err);
}
