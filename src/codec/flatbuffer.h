/* Flatbuffers as a tree of tables that can be edited and written back.
 *
 *   file    u32 offset of the root table, 4 identifier bytes
 *   table   i32 distance back to its vtable, then the fields
 *   vtable  u16 own size, u16 table size, a u16 field offset for each slot (0: absent)
 *   vector  u32 count, then the elements; a string adds a NUL
 *
 * A reference is a u32 that counts forward from its own position. */
#ifndef TP_CODEC_FLATBUFFER_H
#define TP_CODEC_FLATBUFFER_H

#include "base/buffer.h"
#include "base/source.h"

#define TP_FB_MAX_BYTES 0x7fffffffU

/* What a slot holds. A schema's layout spells one for each slot. */
enum {
    TP_FB_ABSENT = 0,
    /* '1', '2', '4' and '8' are scalars of so many bytes */
    TP_FB_VECTOR8 = 'b',
    TP_FB_VECTOR16 = 'h',
    TP_FB_VECTOR32 = 'i',
    TP_FB_VECTOR64 = 'l',
    TP_FB_STRING = 's',
    TP_FB_TABLE = 't',
    TP_FB_TABLES = 'T',
    TP_FB_UNION = 'u',   /* only in layouts: a table whose schema the slot before chooses */
    TP_FB_PAYLOAD = 'p', /* a vector of bytes that stays in the file */
    TP_FB_FOREIGN = '?', /* not in the schema */
};

typedef struct tp_fb_schema {
    const char *layout;                 /* NULL if nothing is known */
    const struct tp_fb_child *children; /* one for each table, vector of tables and union, in order */
} tp_fb_schema;

typedef struct tp_fb_child {
    const tp_fb_schema *schemas; /* a union's are indexed by its type */
    size_t count;
} tp_fb_child;

typedef struct tp_fb_table tp_fb_table;

typedef struct tp_fb_field {
    char kind;
    uint32_t count;
    union {
        uint64_t bits;     /* a scalar */
        uint64_t position; /* of a payload's bytes in the file; of a foreign field in its table */
        const void *data;
        const tp_fb_table *table;
        const tp_fb_table *const *tables;
    };
} tp_fb_field;

/* A foreign field may be a number or a reference, and nothing tells which. So its table is carried as it was,
 * together with all the bytes up to the end of anything that it might refer to. */
typedef struct tp_fb_foreign {
    const tp_source *source;
    uint64_t start;
    uint64_t size;
    uint16_t table_size;
    bool is_tangled; /* the search for that end was given up, so the table cannot be carried */
} tp_fb_foreign;

struct tp_fb_table {
    unsigned slot_count;
    tp_fb_field *fields;
    const tp_fb_foreign *foreign; /* NULL for nearly all */
};

/* Checks and loads everything but the payloads. Schemas must not be recursive. */
int tp_fb_read(tp_arena *arena, const tp_source *source, const tp_fb_schema *schema, const tp_fb_table **root,
               tp_error *err);

/* Appends to an empty buffer. Payloads are the caller's to write, each with its count before it. The size
 * does not depend on their positions or on any scalar's value, so a first call can measure it. */
int tp_fb_write(const tp_fb_table *root, const char identifier[4], tp_buffer *out, tp_error *err);

/* A copy with at least `slot_count` slots, whose fields may be assigned; of NULL, an empty table. NULL when
 * memory runs out. */
tp_fb_table *tp_fb_copy(tp_arena *arena, const tp_fb_table *table, unsigned slot_count);

/* Bytes of a scalar, or of one element of a vector or a string. 0 for the other kinds. */
unsigned tp_fb_width(char kind);

static inline bool tp_fb_is_scalar(char kind)
{
    return kind >= '1' && kind <= '8';
}

/* Getters take a NULL table. What is absent or of another kind is empty, NULL or the fallback. */
tp_fb_field tp_fb_get(const tp_fb_table *table, unsigned slot, char kind);
int64_t tp_fb_signed(const tp_fb_table *table, unsigned slot, int64_t fallback);
uint64_t tp_fb_unsigned(const tp_fb_table *table, unsigned slot);
float tp_fb_float(const tp_fb_table *table, unsigned slot);

static inline tp_fb_field tp_fb_scalar(unsigned width, int64_t value)
{
    return (tp_fb_field){.kind = (char)('0' + width), .bits = (uint64_t)value};
}

/* Absent if `data` is NULL. */
static inline tp_fb_field tp_fb_reference(char kind, const void *data, size_t count)
{
    return data ? (tp_fb_field){.kind = kind, .count = (uint32_t)count, .data = data} : (tp_fb_field){0};
}

#endif
