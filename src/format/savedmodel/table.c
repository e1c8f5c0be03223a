#include "format/savedmodel/table.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/crc.h"
#include "base/limits.h"
#include "base/text.h"

enum {
    FOOTER_BYTES = 48,
    TRAILER_BYTES = 5
};

static const char magic[8] = {0x57, (char)0xFB, (char)0x80, (char)0x8B, 0x24, 0x75, 0x47, (char)0xDB};

typedef struct table_parser {
    tp_arena *arena;
    const char *bytes;
    tp_reader reader;
    uint64_t key_bytes; /* so far; shared prefixes could make them quadratic */
    tp_error *err;
} table_parser;

bool tp_table_has_magic(const tp_source *file)
{
    char tail[sizeof magic];
    tp_error ignored;
    return file->size >= FOOTER_BYTES &&
           tp_source_read(file, file->size - sizeof tail, tail, sizeof tail, &ignored) == 0 &&
           memcmp(tail, magic, sizeof tail) == 0;
}

static int fail_damaged(const table_parser *p, uint64_t offset, const char *cause)
{
    return tp_fail_input(
        p->err, "the index is damaged at offset %" PRIu64 ": %s; restore it from a good copy", offset, cause);
}

static uint32_t block_checksum(const char *bytes, tp_pb_span block)
{
    return tp_table_mask(tp_crc32c(0, bytes + block.begin, block.end - block.begin + 1));
}

/* Takes a handle off `span`. Its block lies at or after `least`. */
static int take_block(table_parser *p, tp_pb_span *span, uint64_t least, tp_pb_span *block)
{
    uint64_t offset, size, room = p->reader.source->size - FOOTER_BYTES;
    if (!tp_pb_next_varint(&p->reader, span, &offset) || !tp_pb_next_varint(&p->reader, span, &size) ||
        offset < least || size < 4 || size > room || !tp_range_fits(offset, size + TRAILER_BYTES, room))
        return fail_damaged(p, span->begin, "a block is out of place");
    *block = (tp_pb_span){offset, offset + size};
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION /* no mutation would get past it */
    if (block_checksum(p->bytes, *block) != tp_load_le(p->bytes + block->end + 1, 4))
        return fail_damaged(p, offset, "a block does not match its checksum");
#endif
    if (p->bytes[block->end])
        return tp_fail(p->err, TP_ERR_UNSUPPORTED, "the index is compressed; save it again with TensorFlow");
    return 0;
}

static int read_rows(table_parser *p, tp_pb_span block, tp_table *table)
{
    uint64_t restart_bytes = 4 * (tp_load_le(p->bytes + block.end - 4, 4) + 1);
    if (restart_bytes > block.end - block.begin)
        return fail_damaged(p, block.begin, "a block has more restarts than bytes");
    block.end -= restart_bytes;
    for (tp_string last = {"", 0}; block.begin < block.end;) {
        uint64_t shared, rest, size;
        if (!tp_pb_next_varint(&p->reader, &block, &shared) ||
            !tp_pb_next_varint(&p->reader, &block, &rest) || !tp_pb_next_varint(&p->reader, &block, &size) ||
            shared > last.size || !tp_range_fits(rest, size, block.end - block.begin))
            return fail_damaged(p, block.begin, "an entry runs past its block");
        p->key_bytes += shared + rest;
        if (p->key_bytes > TP_MAX_TEXT_BYTES || table->rows.count > TP_MAX_TENSORS)
            return tp_fail(p->err, TP_ERR_UNSUPPORTED,
                           "the index is over the limit of %d tensors or %s of names", TP_MAX_TENSORS,
                           tp_size_text(TP_MAX_TEXT_BYTES).text);
        char *key = tp_arena_alloc(p->arena, shared + rest + 1, 1);
        if (!key)
            return tp_fail_memory(p->err);
        memcpy(key, last.data, shared);
        memcpy(key + shared, p->bytes + block.begin, rest);
        last = (tp_string){key, shared + rest};
        block.begin += rest + size;
        TP_TRY(
            TP_PUSH(p->arena, &table->rows, p->err, (tp_table_row){last, {block.begin - size, block.begin}}));
    }
    return 0;
}

int tp_table_read(tp_arena *arena, const tp_source *file, tp_table *table, tp_error *err)
{
    if (!tp_table_has_magic(file))
        return tp_fail_input(err,
                             "the index is truncated, or not a checkpoint's; restore it from a good copy");
    TP_TRY(tp_source_load(arena, file, 0, file->size, &table->bytes, err));
    table->source = tp_source_of_memory(arena, file->name, table->bytes, file->size);
    if (!table->source)
        return tp_fail_memory(err);

    table_parser p = {.arena = arena, .bytes = table->bytes, .err = err};
    tp_reader_init(&p.reader, table->source, 0, err);
    tp_pb_span footer = {file->size - FOOTER_BYTES, file->size - sizeof magic}, block;
    tp_table handles = {0};
    TP_TRY(take_block(&p, &footer, 0, &block)); /* the metaindex, which is empty */
    TP_TRY(take_block(&p, &footer, 0, &block));
    TP_TRY(read_rows(&p, block, &handles));
    block.end = 0;
    for (size_t i = 0; i < handles.rows.count; i++) {
        TP_TRY(take_block(&p, &handles.rows.items[i].value, block.end, &block));
        TP_TRY(read_rows(&p, block, table));
        TP_TRY(TP_PUSH(arena, &table->blocks, err, block));
    }
    return 0;
}

void tp_table_seal(tp_table *table)
{
    for (size_t i = 0; i < table->blocks.count; i++) {
        uint32_t checksum = block_checksum(table->bytes, table->blocks.items[i]);
        memcpy(table->bytes + table->blocks.items[i].end + 1, &checksum, sizeof checksum);
    }
}
