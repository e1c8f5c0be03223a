/* A member is cut into chunks that are deflated alone. Each but the last ends on a byte and in no final
 * block, so together they are one deflate stream. */
#include "codec/zip_deflate.h"

#include <isa-l/igzip_lib.h>
#include <pthread.h>

#include "base/checked.h"
#include "base/crc.h"
#include "base/parallel.h"
#include "codec/zip.h"

enum {
    CHUNK_BYTES = 256 << 10,
    ROOM_BYTES = CHUNK_BYTES + 4096, /* for a chunk that does not shrink */
    LEVEL = 1,
    LEVEL_BYTES = ISAL_DEF_LVL1_DEFAULT
};

typedef struct deflation {
    const tp_source *source;
    tp_output *output;
    tp_progress *progress;
    pthread_mutex_t lock;
    pthread_cond_t turn_changed;
    uint64_t turn;   /* the chunk that gets its place next */
    uint64_t offset; /* that place */
    uint32_t crc;
} deflation;

typedef struct chunk {
    uint64_t start;
    size_t size;
    uint8_t *packed;
    size_t packed_size;
    uint32_t crc_share;
} chunk;

/* The first byte is stored, and is the dictionary for the rest. Given no history, ISA-L on x86 hashes the
 * stream's address in place of the third byte, and so finds other matches from run to run. */
static bool compress(struct isal_zstream *stream, uint8_t *tables, uint8_t *plain, chunk *c, bool last)
{
    const uint8_t stored_block[] = {0, 1, 0, 0xfe, 0xff, plain[0]}; /* type, length, its complement, data */
    memcpy(c->packed, stored_block, sizeof stored_block);

    /* Nor must the bytes depend on which chunk this thread had before. */
    memset(stream, 0, sizeof *stream);
    memset(tables, 0, ISAL_DEF_LVL1_REQ);
    isal_deflate_init(stream);
    stream->level = LEVEL;
    stream->level_buf = tables;
    stream->level_buf_size = LEVEL_BYTES;
    stream->flush = last ? NO_FLUSH : FULL_FLUSH;
    stream->end_of_stream = last;
    stream->next_in = plain + 1;
    stream->avail_in = (uint32_t)c->size - 1;
    stream->next_out = c->packed + sizeof stored_block;
    stream->avail_out = ROOM_BYTES - sizeof stored_block;
    if (isal_deflate_set_dict(stream, plain, 1) != COMP_OK || isal_deflate(stream) != COMP_OK)
        return false;
    c->packed_size = ROOM_BYTES - stream->avail_out;
    return stream->avail_in == 0 && stream->avail_out > 0;
}

static int pack(const tp_source *source, chunk *c, tp_worker *worker, tp_error *err)
{
    struct isal_zstream *stream = tp_worker_scratch(worker, sizeof *stream);
    uint8_t *plain = tp_worker_scratch(worker, CHUNK_BYTES), *tables = tp_worker_scratch(worker, LEVEL_BYTES);
    c->packed = tp_worker_scratch(worker, ROOM_BYTES);
    if (!stream || !plain || !tables || !c->packed)
        return tp_fail_memory(err);
    TP_TRY(tp_source_read(source, c->start, plain, c->size, err));
    uint64_t after = source->size - c->start - c->size;
    c->crc_share = tp_crc32_shift(tp_crc32(0, plain, c->size), after);
    return compress(stream, tables, plain, c, after == 0)
               ? 0
               : tp_fail(err, TP_ERR_IO, "%s: deflating failed", source->name);
}

/* Tasks start in order, and a failed one takes its turn too, so every wait ends. */
static int deflate_chunk(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    deflation *d = job;
    chunk c = {.start = index * CHUNK_BYTES,
               .size = tp_min(CHUNK_BYTES, d->source->size - index * CHUNK_BYTES)};
    int status = pack(d->source, &c, worker, err);

    pthread_mutex_lock(&d->lock);
    while (d->turn != index)
        pthread_cond_wait(&d->turn_changed, &d->lock);
    uint64_t offset = d->offset;
    d->offset += c.packed_size;
    d->crc ^= c.crc_share;
    d->turn++;
    pthread_cond_broadcast(&d->turn_changed);
    pthread_mutex_unlock(&d->lock);

    TP_TRY(status);
    TP_TRY(tp_output_write(d->output, offset, c.packed, c.packed_size, err));
    return tp_progress_advance(d->progress, c.size, err);
}

static int write_and_free(tp_output *output, uint64_t offset, tp_buffer *records, tp_error *err)
{
    int status = records->failed ? tp_fail_memory(err)
                                 : tp_output_write(output, offset, records->data, records->size, err);
    tp_buffer_free(records);
    return status;
}

/* Moves `offset` past the member. */
static int write_member(tp_output *output, const tp_zip_entry *entry, tp_zip_member *member, uint64_t *offset,
                        tp_progress *progress, tp_error *err)
{
    if (strlen(entry->name) > TP_ZIP_MAX_NAME_BYTES)
        return tp_fail_input(err, "the name '%.80s...' is too long for a zip", entry->name);
    uint64_t size = entry->source ? entry->source->size : 0;
    *member = (tp_zip_member){.name = entry->name,
                              .size = size,
                              .header_offset = *offset,
                              .method = size ? TP_ZIP_DEFLATED : TP_ZIP_STORED};
    uint64_t start = *offset + tp_zip_local_header_size(member, 1);
    deflation d = {entry->source, output, progress, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0,
                   start,         0};
    int status = tp_parallel_for(progress->context, tp_divide_up(size, CHUNK_BYTES), deflate_chunk, &d, err);
    pthread_cond_destroy(&d.turn_changed);
    pthread_mutex_destroy(&d.lock);
    TP_TRY(status);
    member->crc = d.crc;
    member->compressed_size = d.offset - start;
    *offset = d.offset;

    tp_buffer header = {0};
    tp_zip_add_local_header(&header, member, 1);
    return write_and_free(output, member->header_offset, &header, err);
}

int tp_zip_write(tp_arena *arena, tp_output *output, const tp_zip_entry *entries, size_t count,
                 const tp_context *context, tp_error *err)
{
    tp_zip_member *members = TP_NEW_ARRAY(arena, tp_zip_member, count);
    if (!members)
        return tp_fail_memory(err);
    tp_progress progress = {.context = context, .stage = "zipping"};
    for (size_t i = 0; i < count; i++)
        progress.total += entries[i].source ? entries[i].source->size : 0;
    uint64_t offset = 0;
    for (size_t i = 0; i < count; i++)
        TP_TRY(write_member(output, &entries[i], &members[i], &offset, &progress, err));

    tp_buffer directory = {0};
    tp_zip_add_directory(&directory, members, count, offset);
    return write_and_free(output, offset, &directory, err);
}
