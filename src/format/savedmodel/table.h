/* The sorted table of a checkpoint's .index file, as in LevelDB:
 *
 *   file    blocks of data, a metaindex block, the index block, the footer
 *   footer  metaindex handle, index handle, zeros up to 40 bytes, 8 of magic
 *   block   entries, u32 restart offsets, u32 restart count; then u8 compression, u32 checksum
 *   entry   varint bytes shared with the last key, varint other bytes, varint value size, key, value
 *   handle  varint offset, varint size; the index block's values are the handles of the data blocks */
#ifndef TP_FORMAT_SAVEDMODEL_TABLE_H
#define TP_FORMAT_SAVEDMODEL_TABLE_H

#include "codec/protobuf.h"

typedef struct tp_table_row {
    tp_string key; /* followed by a NUL */
    tp_pb_span value;
} tp_table_row;

typedef struct tp_table {
    const char *bytes;       /* the whole file, decompressed */
    const tp_source *source; /* reads `bytes` */
    TP_VECTOR(tp_table_row) rows;
    TP_VECTOR(tp_pb_span) blocks;
} tp_table;

bool tp_table_has_magic(const tp_source *file);

/* Checks every block's checksum. Blocks may be compressed with Snappy, as TensorFlow 1.x often wrote them. */
int tp_table_read(tp_arena *arena, const tp_source *file, tp_table *table, tp_error *err);

/* A table of one block, in the making. `= {0}` is empty. */
typedef struct tp_table_builder {
    tp_buffer entries, restarts;
    tp_string last_key;
} tp_table_builder;

/* Keys come in order, and are borrowed. */
void tp_table_add(tp_table_builder *builder, tp_string key, tp_string value);

/* Appends the table to the empty `file`, and frees the builder. */
int tp_table_finish(tp_table_builder *builder, tp_buffer *file, tp_error *err);

/* How a CRC-32C is stored, here and in the rows. */
static inline uint32_t tp_table_mask(uint32_t crc)
{
    return (crc >> 15 | crc << 17) + 0xA282EAD8U;
}

static inline uint32_t tp_table_unmask(uint32_t masked)
{
    masked -= 0xA282EAD8U;
    return masked << 15 | masked >> 17;
}

#endif
