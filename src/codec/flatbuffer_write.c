/* Writes front to back: a table comes before what it refers to, and its references are patched later. */
#include "codec/flatbuffer.h"

#include "base/checked.h"
#include "base/map.h"

enum {
    BYTES_ALIGNMENT = 16, /* byte vectors may hold anything */
    MAX_FOREIGN_BYTES = 64 << 20,
};

typedef struct builder {
    tp_arena arena;
    tp_buffer *out;
    tp_map vtables;
    uint64_t foreign_bytes;
    tp_error *err;
} builder;

/* Pads until the size is `remainder` more than a multiple of `alignment`. */
static void align(tp_buffer *out, size_t alignment, size_t remainder)
{
    static const char zeros[BYTES_ALIGNMENT];
    tp_buffer_add(out, zeros, (alignment + remainder - out->size % alignment) % alignment);
}

static void store(tp_buffer *out, size_t position, uint64_t value, size_t width)
{
    if (!out->failed)
        memcpy(out->data + position, &value, width);
}

static int reserve(builder *b, size_t size)
{
    if (b->out->size + size > TP_FB_MAX_BYTES)
        return tp_fail(b->err, TP_ERR_UNSUPPORTED, "the graph alone does not fit a flatbuffer's 2 GB");
    char *bytes = tp_buffer_extend(b->out, size);
    if (!bytes)
        return tp_fail_memory(b->err);
    memset(bytes, 0, size);
    return 0;
}

static unsigned inline_width(const tp_fb_field *field)
{
    if (field->kind == TP_FB_ABSENT || field->kind == TP_FB_FOREIGN)
        return 0;
    return tp_fb_is_scalar(field->kind) ? tp_fb_width(field->kind) : 4;
}

typedef struct table_plan {
    uint16_t *vtable;
    size_t alignment; /* of the first field, which follows the table's i32 */
    size_t size;      /* with the foreign bytes */
    size_t foreign_at;
} table_plan;

/* The widest fields come first, so none needs padding. */
static int plan_table(builder *b, const tp_fb_table *table, table_plan *plan)
{
    uint16_t *vtable = TP_NEW_ARRAY(&b->arena, uint16_t, 2 + table->slot_count);
    if (!vtable)
        return tp_fail_memory(b->err);
    *plan = (table_plan){.vtable = vtable, .alignment = 4, .size = 4};
    for (unsigned width = 8; width; width /= 2)
        for (unsigned slot = 0; slot < table->slot_count; slot++)
            if (inline_width(&table->fields[slot]) == width) {
                vtable[2 + slot] = (uint16_t)plan->size;
                plan->size += width;
                plan->alignment = tp_max(plan->alignment, width);
            }
    vtable[1] = (uint16_t)plan->size;

    const tp_fb_foreign *foreign = table->foreign;
    if (foreign) {
        /* The table starts 4 bytes before a multiple of 16, and the old bytes keep their alignment. */
        plan->alignment = BYTES_ALIGNMENT;
        plan->foreign_at =
            tp_round_up(plan->size - 4, BYTES_ALIGNMENT) + 4 + foreign->start % BYTES_ALIGNMENT;
        plan->size = plan->foreign_at + foreign->size;
        b->foreign_bytes += foreign->size;
        if (foreign->is_tangled || b->foreign_bytes > MAX_FOREIGN_BYTES ||
            plan->foreign_at + foreign->table_size > UINT16_MAX)
            return tp_fail(b->err, TP_ERR_UNSUPPORTED,
                           "%s: it has fields of a newer schema that cannot be carried over safely",
                           foreign->source->name);
        vtable[1] = (uint16_t)(plan->foreign_at + foreign->table_size);
    }
    vtable[0] = 4;
    for (unsigned slot = 0; slot < table->slot_count; slot++) {
        if (table->fields[slot].kind == TP_FB_FOREIGN)
            vtable[2 + slot] = (uint16_t)(plan->foreign_at + table->fields[slot].position);
        if (vtable[2 + slot])
            vtable[0] = (uint16_t)(6 + 2 * slot);
    }
    return 0;
}

static int write_vtable(builder *b, const uint16_t *vtable, size_t *position)
{
    tp_string bytes = {(const char *)vtable, vtable[0]};
    if (tp_map_find(&b->vtables, bytes, position))
        return 0;
    align(b->out, 2, 0);
    *position = b->out->size;
    tp_buffer_add(b->out, bytes.data, bytes.size);
    return tp_map_put(&b->arena, &b->vtables, bytes, *position, b->err);
}

static int write_table(builder *b, const tp_fb_table *table, size_t referrer);

static int write_vector(builder *b, const tp_fb_field *field, size_t referrer)
{
    size_t width = tp_fb_width(field->kind);
    size_t alignment = field->kind == TP_FB_VECTOR8 ? BYTES_ALIGNMENT : tp_max(width, 4);
    align(b->out, alignment, alignment - 4);
    store(b->out, referrer, b->out->size - referrer, 4);
    tp_buffer_add_le(b->out, field->count, 4);
    size_t first = b->out->size;
    if (field->kind != TP_FB_TABLES) {
        tp_buffer_add(b->out, field->data, field->count * width);
        return reserve(b, field->kind == TP_FB_STRING);
    }
    TP_TRY(reserve(b, (size_t)field->count * 4));
    for (size_t i = 0; i < field->count; i++)
        TP_TRY(write_table(b, field->tables[i], first + 4 * i));
    return 0;
}

static int write_table(builder *b, const tp_fb_table *table, size_t referrer)
{
    table_plan plan;
    size_t vtable;
    TP_TRY(plan_table(b, table, &plan));
    TP_TRY(write_vtable(b, plan.vtable, &vtable));
    align(b->out, plan.alignment, plan.alignment - 4);
    size_t start = b->out->size;
    TP_TRY(reserve(b, plan.size));
    store(b->out, referrer, start - referrer, 4);
    store(b->out, start, start - vtable, 4);
    if (table->foreign)
        TP_TRY(tp_source_read(table->foreign->source, table->foreign->start,
                              b->out->data + start + plan.foreign_at, table->foreign->size, b->err));

    for (unsigned slot = 0; slot < table->slot_count; slot++) {
        const tp_fb_field *field = &table->fields[slot];
        size_t position = start + plan.vtable[2 + slot];
        if (tp_fb_is_scalar(field->kind))
            store(b->out, position, field->bits, tp_fb_width(field->kind));
        else if (field->kind == TP_FB_PAYLOAD)
            store(b->out, position, field->position - 4 - position, 4);
        else if (field->kind == TP_FB_TABLE)
            TP_TRY(write_table(b, field->table, position));
        else if (inline_width(field))
            TP_TRY(write_vector(b, field, position));
    }
    return 0;
}

int tp_fb_write(const tp_fb_table *root, const char identifier[4], tp_buffer *out, tp_error *err)
{
    builder b = {.out = out, .err = err};
    tp_buffer_add_le(out, 0, 4);
    tp_buffer_add(out, identifier, 4);
    int status = write_table(&b, root, 0);
    tp_arena_free(&b.arena);
    return status < 0 ? status : tp_buffer_check(out, err);
}
