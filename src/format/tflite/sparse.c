/* A sparse constant is a tree with a level for each axis, and one more for each axis that is cut into blocks.
 * A dense level has every child of each node. A compressed one lists them, as CSR does: the children of node
 * n are entries [segments[n], segments[n + 1]) of `indices`. The leaves are the stored values, in order. */
#include "format/tflite/sparse.h"

#include "base/checked.h"

/* clang-format off */
enum { SPARSITY_ORDER, SPARSITY_BLOCKED_AXES, SPARSITY_LEVELS };
enum { LEVEL_IS_COMPRESSED, LEVEL_SIZE, LEVEL_SEGMENTS = 3, LEVEL_INDICES = 5 };
/* clang-format on */

enum {
    MAX_LEVELS = 2 * TP_MAX_RANK,
    MAX_EXPANSION = 4096, /* values for each that is stored, so that a small file is a small job */
    CHUNK = 16384,
};

#define NOT_STORED UINT64_MAX

typedef struct tree_level {
    uint64_t size;
    uint64_t stride; /* in the dense tensor */
    bool is_compressed;
    tp_fb_field segments, indices;
} tree_level;

struct tp_sparsity {
    const tp_fb_table *table;
    tree_level levels[MAX_LEVELS];
    size_t level_count;
    tp_shape shape;
    uint64_t stored;
};

static tp_fb_field vector_of(const tp_fb_table *level, unsigned slot)
{
    const tp_fb_table *holder = tp_fb_get(level, slot, TP_FB_TABLE).table;
    tp_fb_field vector = {0};
    for (const char *kind = "ihb"; *kind && !vector.count; kind++)
        vector = tp_fb_get(holder, 0, *kind);
    return vector;
}

static uint64_t entry_at(const tp_fb_field *vector, uint64_t index)
{
    unsigned width = tp_fb_width(vector->kind);
    return tp_load_le((const char *)vector->data + index * width, width);
}

/* The first entry of [low, high) that is above `value`. */
static uint64_t upper_bound(const tp_fb_field *vector, uint64_t low, uint64_t high, uint64_t value)
{
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (entry_at(vector, middle) <= value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The blocks' levels come last, so going backward each axis is divided before its own level is reached. */
static bool place_levels(const tp_fb_table *table, tp_sparsity *s)
{
    tp_fb_field order = tp_fb_get(table, SPARSITY_ORDER, TP_FB_VECTOR32),
                blocked = tp_fb_get(table, SPARSITY_BLOCKED_AXES, TP_FB_VECTOR32),
                levels = tp_fb_get(table, SPARSITY_LEVELS, TP_FB_TABLES);
    s->level_count = levels.count;
    if (levels.count != order.count || levels.count != s->shape.rank + blocked.count ||
        levels.count > MAX_LEVELS)
        return false;
    tp_shape left = s->shape;
    uint64_t strides[TP_MAX_RANK], covered = 1;
    tp_shape_strides(&s->shape, strides);
    for (size_t i = levels.count; i-- > 0;) {
        const tp_fb_table *given = levels.tables[i];
        uint64_t axis = entry_at(&order, i);
        bool is_block = axis >= left.rank && axis < levels.count;
        axis = is_block ? entry_at(&blocked, axis - left.rank) : axis;
        if (axis >= left.rank)
            return false;
        uint64_t size = is_block ? tp_fb_unsigned(given, LEVEL_SIZE) : left.dims[axis];
        if (size == 0 || left.dims[axis] % size)
            return false;
        s->levels[i] = (tree_level){size, strides[axis], tp_fb_unsigned(given, LEVEL_IS_COMPRESSED),
                                    vector_of(given, LEVEL_SEGMENTS), vector_of(given, LEVEL_INDICES)};
        left.dims[axis] /= size;
        strides[axis] *= size;
        covered *= size;
    }
    return covered == tp_shape_product(&s->shape, 0, s->shape.rank);
}

static bool lists_children_in_order(const tree_level *level, uint64_t parents)
{
    if (level->segments.count != parents + 1 || entry_at(&level->segments, 0) != 0 ||
        entry_at(&level->segments, parents) != level->indices.count)
        return false;
    for (uint64_t parent = 0; parent < parents; parent++) {
        uint64_t first = entry_at(&level->segments, parent), end = entry_at(&level->segments, parent + 1);
        if (first > end || end > level->indices.count)
            return false;
        for (uint64_t i = first; i < end; i++)
            if (entry_at(&level->indices, i) >=
                (i + 1 < end ? entry_at(&level->indices, i + 1) : level->size))
                return false;
    }
    return true;
}

static bool count_leaves(tp_sparsity *s)
{
    s->stored = 1;
    for (const tree_level *level = s->levels; level < s->levels + s->level_count; level++) {
        if (level->is_compressed && !lists_children_in_order(level, s->stored))
            return false;
        s->stored = level->is_compressed ? level->indices.count : s->stored * level->size;
    }
    return true;
}

int tp_sparsity_read(tp_arena *arena, const tp_fb_table *table, const tp_shape *shape,
                     const tp_sparsity **sparsity, tp_error *err)
{
    tp_sparsity *s = TP_NEW(arena, tp_sparsity);
    if (!s)
        return tp_fail_memory(err);
    s->table = table;
    s->shape = *shape;
    bool is_sound = place_levels(table, s) && count_leaves(s) &&
                    tp_shape_product(shape, 0, shape->rank) / MAX_EXPANSION <= s->stored;
    *sparsity = is_sound ? s : NULL;
    return 0;
}

const tp_fb_table *tp_sparsity_table(const tp_sparsity *sparsity)
{
    return sparsity->table;
}

uint64_t tp_sparsity_stored(const tp_sparsity *sparsity)
{
    return sparsity->stored;
}

uint64_t tp_sparsity_bytes(const tp_sparsity *sparsity, tp_type type)
{
    uint64_t bytes = tp_type_bytes(type, sparsity->stored);
    for (const tree_level *level = sparsity->levels; level < sparsity->levels + sparsity->level_count;
         level++)
        bytes += (uint64_t)level->segments.count * tp_fb_width(level->segments.kind) +
                 (uint64_t)level->indices.count * tp_fb_width(level->indices.kind);
    return bytes;
}

static uint64_t leaf_at(const tp_sparsity *s, uint64_t position)
{
    uint64_t node = 0;
    for (const tree_level *level = s->levels; level < s->levels + s->level_count; level++) {
        uint64_t index = position / level->stride % level->size;
        if (!level->is_compressed) {
            node = node * level->size + index;
            continue;
        }
        uint64_t first = entry_at(&level->segments, node);
        node = upper_bound(&level->indices, first, entry_at(&level->segments, node + 1), index);
        if (node == first || entry_at(&level->indices, node - 1) != index)
            return NOT_STORED;
        node--;
    }
    return node;
}

static uint64_t position_of(const tp_sparsity *s, uint64_t node)
{
    uint64_t position = 0;
    for (size_t i = s->level_count; i-- > 0;) {
        const tree_level *level = &s->levels[i];
        position +=
            level->stride * (level->is_compressed ? entry_at(&level->indices, node) : node % level->size);
        node = level->is_compressed ? upper_bound(&level->segments, 0, level->segments.count, node) - 1
                                    : node / level->size;
    }
    return position;
}

/* Value i is value place(i) of the source. */
typedef struct rearrangement {
    const tp_sparsity *sparsity;
    const tp_tensor *source;
    uint64_t (*place)(const tp_sparsity *sparsity, uint64_t index);
} rearrangement;

static int read_chunk(const rearrangement *r, uint64_t first, size_t count, char *dst, tp_worker *worker,
                      tp_error *err)
{
    size_t width = tp_type_block_bytes(r->source->type);
    uint64_t *places = tp_worker_scratch(worker, count * sizeof *places), low = NOT_STORED, high = 0;
    if (!places)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        places[i] = r->place(r->sparsity, first + i);
        low = tp_min(low, places[i]);
        high = places[i] == NOT_STORED ? high : tp_max(high, places[i]);
    }
    memset(dst, 0, count * width);
    if (low == NOT_STORED)
        return 0;
    const void *span;
    TP_TRY(tp_tensor_borrow(r->source, low, high - low + 1, &span, worker, err));
    for (size_t i = 0; i < count; i++)
        if (places[i] != NOT_STORED)
            memcpy(dst + i * width, (const char *)span + (places[i] - low) * width, width);
    return 0;
}

static int read_rearranged(const tp_tensor *tensor, uint64_t first, size_t count, void *dst,
                           tp_worker *worker, tp_error *err)
{
    unsigned depth = worker->depth;
    for (size_t done = 0; done < count; done += CHUNK, worker->depth = depth)
        TP_TRY(read_chunk(tensor->state, first + done, tp_min(CHUNK, count - done),
                          (char *)dst + tp_type_bytes(tensor->type, done), worker, err));
    return 0;
}

static int rearrange(tp_arena *arena, rearrangement r, const tp_shape *shape, const tp_tensor **tensor,
                     tp_error *err)
{
    return tp_tensor_produce(arena, r.source, r.source->type, shape,
                             (tp_producer){read_rearranged, &r, sizeof r}, tensor, err);
}

int tp_sparsity_expand(tp_arena *arena, const tp_sparsity *sparsity, const tp_tensor *stored,
                       const tp_tensor **dense, tp_error *err)
{
    return rearrange(arena, (rearrangement){sparsity, stored, leaf_at}, &sparsity->shape, dense, err);
}

int tp_sparsity_compress(tp_arena *arena, const tp_sparsity *sparsity, const tp_tensor *dense,
                         const tp_tensor **stored, tp_error *err)
{
    return rearrange(arena, (rearrangement){sparsity, dense, position_of}, &(tp_shape){1, {sparsity->stored}},
                     stored, err);
}
