/* Checking an entry's CRC-32C in passing. Its bytes are read in any order, by any thread and perhaps more
 * than once, so they are cut into chunks, and the first read that meets a chunk's start adds that chunk's
 * share. */
#include "format/savedmodel/bundle.h"

#include <stdatomic.h>

#include "base/checked.h"
#include "base/crc.h"

enum {
    CHUNK_BYTES = 128 * 1024
};

typedef struct checksum_tally {
    atomic_uint_least32_t crc;
    atomic_uint_fast64_t chunks_left;
    atomic_bool *claimed;
} checksum_tally;

typedef struct checked_source {
    tp_source source;
    const tp_source *shard;
    const tp_bundle_entry *entry;
    checksum_tally *tally;
} checked_source;

static int extend_from_file(const checked_source *c, uint64_t begin, uint64_t end, uint32_t *crc,
                            tp_error *err)
{
    char piece[16384];
    for (uint64_t size; begin < end; begin += size) {
        size = tp_min(end - begin, sizeof piece);
        TP_TRY(tp_source_read(c->shard, c->entry->offset + begin, piece, size, err));
        *crc = tp_crc32c(*crc, piece, size);
    }
    return 0;
}

static int compare(const checked_source *c, uint32_t crc, tp_error *err)
{
    if (tp_table_mask(crc) == c->entry->checksum)
        return 0;
    return tp_fail_input(
        err, "%s: tensor '%s': its bytes do not match their checksum; restore the file from a good copy",
        c->shard->name, c->entry->name);
}

/* Strings start with their lengths as varints, which the checksum takes as u32, or as u64 if need be. */
static int check_strings(const checked_source *c, tp_error *err)
{
    const tp_bundle_entry *entry = c->entry;
    tp_reader reader;
    tp_reader_init(&reader, c->shard, entry->offset, err);
    tp_pb_span rest = {entry->offset, entry->offset + entry->size};
    uint64_t count = tp_shape_product(&entry->shape, 0, entry->shape.rank), length;
    uint32_t crc = 0;
    for (; count && tp_pb_next_varint(&reader, &rest, &length); count--)
        crc = tp_crc32c(crc, &length, length > UINT32_MAX ? 8 : 4);
    TP_TRY(reader.status);
    TP_TRY(extend_from_file(c, rest.begin - entry->offset, entry->size, &crc, err));
    return compare(c, crc, err);
}

/* A variant is a varint length, that many bytes and a u32; the checksum takes the length as u64. */
static int check_variants(const checked_source *c, tp_error *err)
{
    const tp_bundle_entry *entry = c->entry;
    tp_reader reader;
    tp_reader_init(&reader, c->shard, entry->offset, err);
    tp_pb_span rest = {entry->offset, entry->offset + entry->size};
    uint32_t crc = 0;
    for (uint64_t length; tp_pb_next_varint(&reader, &rest, &length);) {
        uint64_t begin = rest.begin - entry->offset,
                 end = tp_min(begin + tp_min(length, entry->size) + 4, entry->size);
        crc = tp_crc32c(crc, &length, sizeof length);
        TP_TRY(extend_from_file(c, begin, end, &crc, err));
        rest.begin = entry->offset + end;
    }
    TP_TRY(reader.status);
    return compare(c, crc, err);
}

static int read_checked(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    const checked_source *c = (const checked_source *)source;
    TP_TRY(tp_source_read(c->shard, c->entry->offset + offset, dst, size, err));
    if (c->entry->dtype == TF_STRING)
        return offset ? 0 : check_strings(c, err);
    if (c->entry->dtype == TF_VARIANT)
        return offset ? 0 : check_variants(c, err);

    for (uint64_t at = tp_round_up(offset, CHUNK_BYTES); at < offset + size; at += CHUNK_BYTES) {
        if (atomic_exchange(&c->tally->claimed[at / CHUNK_BYTES], true))
            continue;
        uint64_t end = tp_min(at + CHUNK_BYTES, source->size), held = tp_min(end, offset + size);
        uint32_t crc = tp_crc32c(0, (const char *)dst + (at - offset), held - at);
        TP_TRY(extend_from_file(c, held, end, &crc, err));
        atomic_fetch_xor(&c->tally->crc, tp_crc32c_shift(crc, source->size - end));
        if (atomic_fetch_sub(&c->tally->chunks_left, 1) == 1)
            return compare(c, atomic_load(&c->tally->crc), err);
    }
    return 0;
}

int tp_bundle_values(tp_arena *arena, const tp_bundle *bundle, const tp_bundle_entry *entry, tp_type type,
                     const tp_shape *shape, const tp_tensor **tensor, tp_error *err)
{
    const tp_source *shard = bundle->shards.items[entry->shard];
    uint64_t chunks = tp_divide_up(entry->size, CHUNK_BYTES);
    checked_source *c = TP_NEW(arena, checked_source);
    checksum_tally *sums = TP_NEW(arena, checksum_tally);
    if (!c || !sums || !(sums->claimed = TP_NEW_ARRAY(arena, atomic_bool, chunks)))
        return tp_fail_memory(err);
    atomic_init(&sums->chunks_left, chunks);
    *c = (checked_source){{shard->name, entry->size, read_checked}, shard, entry, sums};
    TP_TRY(tp_tensor_stored(arena, entry->name, type, shape, &c->source, 0, tensor, err));
    if ((*tensor)->bytes != entry->size)
        return tp_tensor_fail(*tensor, err, TP_ERR_INPUT,
                              "its size does not fit the shape %s; the index is damaged",
                              tp_shape_text(shape).text);
    return 0;
}

typedef struct summed {
    const tp_tensor *input;
    uint32_t *crc;
} summed;

static int read_summed(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const summed *s = tensor->state;
    TP_TRY(tp_tensor_read(s->input, first, count, dst, worker, err));
    uint32_t crc = tp_crc32c(0, dst, tp_type_bytes(tensor->type, count));
    uint64_t after = tp_type_bytes(tensor->type, tensor->count - first - count);
    __atomic_fetch_xor(s->crc, tp_crc32c_shift(crc, after), __ATOMIC_RELAXED);
    return 0;
}

int tp_bundle_summed(tp_arena *arena, const tp_tensor *input, uint32_t *crc, const tp_tensor **tensor,
                     tp_error *err)
{
    summed state = {input, crc};
    return tp_tensor_produce(arena, input, input->type, &input->shape,
                             (tp_producer){read_summed, &state, sizeof state}, tensor, err);
}
