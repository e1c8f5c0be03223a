#include "format/savedmodel/table.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/crc.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/snappy.h"

enum {
    FOOTER_BYTES = 48,
    TRAILER_BYTES = 5,
    SNAPPY = 1 /* the one kind of compression */
};

static const char magic[8] = {0x57, (char)0xFB, (char)0x80, (char)0x8B, 0x24, 0x75, 0x47, (char)0xDB};

typedef struct table_parser {
    tp_arena *arena;
    const char *bytes;
    tp_reader reader;
    bool is_compressed; /* any block so far */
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

/* Takes a handle off `span` of the reader. Its block lies at or after `least`. */
static int take_block(table_parser *p, tp_reader *reader, tp_pb_span *span, uint64_t least, tp_pb_span *block)
{
    uint64_t offset, size, room = p->reader.source->size - FOOTER_BYTES;
    if (!tp_pb_next_varint(reader, span, &offset) || !tp_pb_next_varint(reader, span, &size) ||
        offset < least || size > room || !tp_range_fits(offset, size + TRAILER_BYTES, room))
        return fail_damaged(p, span->begin, "a block is out of place");
    *block = (tp_pb_span){offset, offset + size};
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION /* no mutation would get past it */
    if (tp_table_mask(tp_crc32c(0, p->bytes + offset, size + 1)) != tp_load_le(p->bytes + block->end + 1, 4))
        return fail_damaged(p, offset, "a block does not match its checksum");
#endif
    if ((uint8_t)p->bytes[block->end] > SNAPPY)
        return fail_damaged(p, offset, "a block has an unknown compression");
    p->is_compressed |= p->bytes[block->end] == SNAPPY;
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

static int start_parser(tp_arena *arena, const char *name, tp_string bytes, table_parser *p, tp_error *err)
{
    const tp_source *source = tp_source_of_memory(arena, name, bytes.data, bytes.size);
    *p = (table_parser){.arena = arena, .bytes = bytes.data, .err = err};
    tp_reader_init(&p->reader, source, 0, err);
    return source ? 0 : tp_fail_memory(err);
}

static int content_of(const table_parser *p, tp_pb_span block, tp_string *content)
{
    *content = (tp_string){p->bytes + block.begin, block.end - block.begin};
    if (p->bytes[block.end] == SNAPPY)
        TP_TRY(tp_snappy_decompress(p->arena, *content, TP_MAX_TEXT_BYTES, content, p->err));
    return content->size < 4 ? fail_damaged(p, block.begin, "a block is empty") : 0;
}

/* Gives the rows of the index block, whose keys bound the blocks of data, and notes those blocks. */
static int find_blocks(table_parser *p, tp_table *index, tp_table *table)
{
    uint64_t size = p->reader.source->size;
    tp_pb_span footer = {size - FOOTER_BYTES, size - sizeof magic}, block;
    tp_string content;
    table_parser inner;
    TP_TRY(take_block(p, &p->reader, &footer, 0, &block)); /* the metaindex, which is empty */
    TP_TRY(take_block(p, &p->reader, &footer, 0, &block));
    TP_TRY(content_of(p, block, &content));
    TP_TRY(start_parser(p->arena, p->reader.source->name, content, &inner, p->err));
    TP_TRY(read_rows(&inner, (tp_pb_span){0, content.size}, index));
    block.end = 0;
    for (size_t i = 0; i < index->rows.count; i++) {
        TP_TRY(take_block(p, &inner.reader, &index->rows.items[i].value, block.end, &block));
        TP_TRY(TP_PUSH(p->arena, &table->blocks, p->err, block));
    }
    return 0;
}

/* Appends a block with its trailer to the file, and its handle to `handle`. */
static void add_block(tp_buffer *file, tp_string content, tp_buffer *handle)
{
    tp_pb_add_varint(handle, file->size);
    tp_pb_add_varint(handle, content.size);
    tp_buffer_add(file, content.data, content.size);
    tp_buffer_add_le(file, 0, 1);
    tp_buffer_add_le(file, tp_table_mask(tp_crc32c(tp_crc32c(0, content.data, content.size), "", 1)), 4);
}

/* Appends a block of data to the file, and its entry, under a key that bounds it, to the index block. */
static void add_data_block(tp_buffer *file, tp_string content, tp_string key, tp_buffer *index)
{
    tp_pb_add_varint(index, 0);
    tp_pb_add_varint(index, key.size);
    tp_pb_add_varint(index, tp_pb_varint_size(file->size) + tp_pb_varint_size(content.size));
    tp_buffer_add(index, key.data, key.size);
    add_block(file, content, index);
}

/* The index block has one restart, at its start, as has a block without entries. Frees `index`. */
static int add_ending(tp_buffer *file, tp_buffer *index, tp_error *err)
{
    static const char one_restart[] = {0, 0, 0, 0, 1, 0, 0, 0};
    tp_buffer handles = {0};
    tp_buffer_add(index, one_restart, sizeof one_restart);
    add_block(file, (tp_string){one_restart, sizeof one_restart}, &handles);
    add_block(file, (tp_string){index->data, index->size}, &handles);
    tp_buffer_pad(&handles, FOOTER_BYTES - sizeof magic, 0);
    tp_buffer_add(file, handles.data, handles.size);
    tp_buffer_add(file, magic, sizeof magic);
    file->failed |= index->failed || handles.failed;
    tp_buffer_free(index);
    tp_buffer_free(&handles);
    return tp_buffer_check(file, err);
}

static int add_plain_blocks(const table_parser *p, const tp_table *index, const tp_table *table,
                            tp_buffer *file, tp_buffer *entries)
{
    for (size_t i = 0; i < table->blocks.count; i++) {
        tp_string content;
        TP_TRY(content_of(p, table->blocks.items[i], &content));
        if (file->size + content.size > TP_MAX_TEXT_BYTES)
            return tp_fail(p->err, TP_ERR_UNSUPPORTED, "the index is over the limit of %s",
                           tp_size_text(TP_MAX_TEXT_BYTES).text);
        add_data_block(file, content, index->rows.items[i].key, entries);
    }
    return add_ending(file, entries, p->err);
}

static int parse_table(tp_arena *arena, const char *name, const char *bytes, size_t size, tp_table *table,
                       tp_error *err);

/* Rows are spans of the file, so a compressed table is first made into a plain one. */
static int parse_decompressed(const table_parser *p, const tp_table *index, tp_table *table)
{
    tp_buffer file = {0}, entries = {0};
    int status = add_plain_blocks(p, index, table, &file, &entries);
    size_t size = file.size;
    char *bytes = status == 0 ? tp_arena_copy(p->arena, file.data, size) : NULL;
    tp_buffer_free(&file);
    tp_buffer_free(&entries);
    TP_TRY(status);
    return bytes ? parse_table(p->arena, p->reader.source->name, bytes, size, table, p->err)
                 : tp_fail_memory(p->err);
}

static int parse_table(tp_arena *arena, const char *name, const char *bytes, size_t size, tp_table *table,
                       tp_error *err)
{
    table_parser p;
    tp_table index = {0};
    TP_TRY(start_parser(arena, name, (tp_string){bytes, size}, &p, err));
    *table = (tp_table){.bytes = bytes, .source = p.reader.source};
    TP_TRY(find_blocks(&p, &index, table));
    if (p.is_compressed)
        return parse_decompressed(&p, &index, table);
    for (size_t i = 0; i < table->blocks.count; i++)
        TP_TRY(read_rows(&p, table->blocks.items[i], table));
    return 0;
}

int tp_table_read(tp_arena *arena, const tp_source *file, tp_table *table, tp_error *err)
{
    char *bytes;
    if (!tp_table_has_magic(file))
        return tp_fail_input(err,
                             "the index is truncated, or not a checkpoint's; restore it from a good copy");
    TP_TRY(tp_source_load(arena, file, 0, file->size, &bytes, err));
    return parse_table(arena, file->name, bytes, file->size, table, err);
}

/* No key shares bytes with the last, so each entry is a restart. */
void tp_table_add(tp_table_builder *builder, tp_string key, tp_string value)
{
    tp_buffer_add_le(&builder->restarts, builder->entries.size, 4);
    tp_pb_add_varint(&builder->entries, 0);
    tp_pb_add_varint(&builder->entries, key.size);
    tp_pb_add_varint(&builder->entries, value.size);
    tp_buffer_add(&builder->entries, key.data, key.size);
    tp_buffer_add(&builder->entries, value.data, value.size);
    builder->last_key = key;
}

int tp_table_finish(tp_table_builder *builder, tp_buffer *file, tp_error *err)
{
    tp_buffer *block = &builder->entries, index = {0};
    tp_buffer_add(block, builder->restarts.data, builder->restarts.size);
    tp_buffer_add_le(block, builder->restarts.size / 4, 4);
    add_data_block(file, (tp_string){block->data, block->size}, builder->last_key, &index);
    file->failed |= block->failed || builder->restarts.failed;
    tp_buffer_free(block);
    tp_buffer_free(&builder->restarts);
    return add_ending(file, &index, err);
}
