#include "codec/flatbuffer.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/reader.h"

enum {
    MAX_SLOTS = 256,
    MAX_TABLES = 8000000,
    /* Tables and vectors may be shared, so a small file could otherwise unfold into an enormous tree. */
    MAX_UNFOLDING = 8,
    UNFOLDING_SLACK = 1 << 20,
    MAX_FOREIGN_DEPTH = 32,
    MAX_FOREIGN_STEPS = 1 << 20,
};

typedef struct parser {
    tp_arena *arena;
    const tp_source *source;
    tp_reader data;
    tp_reader vtables; /* they are shared and far away, so they get a window of their own */
    uint64_t budget;
    uint64_t table_count;
    uint64_t foreign_steps;
    tp_error *err;
} parser;

typedef struct table_view {
    uint64_t start, vtable;
    uint16_t size;
    unsigned slot_count;
    uint16_t offsets[MAX_SLOTS];
} table_view;

static int fail_damaged(const parser *p, const char *what, uint64_t position)
{
    TP_TRY(p->data.status);
    TP_TRY(p->vtables.status);
    return tp_fail_input(p->err,
                         "the flatbuffer is damaged or truncated: bad %s at byte %" PRIu64 " of %" PRIu64,
                         what, position, p->source->size);
}

static int spend(parser *p, uint64_t bytes)
{
    if (bytes > p->budget || p->table_count > MAX_TABLES)
        return tp_fail_input(p->err,
                             "the flatbuffer is damaged: it unfolds into too many tables and vectors");
    p->budget -= bytes;
    return 0;
}

static bool load(tp_reader *reader, uint64_t position, unsigned width, uint64_t *value)
{
    if (!tp_range_fits(position, width, reader->source->size))
        return false;
    reader->position = position;
    *value = tp_reader_le(reader, width);
    return reader->status == 0;
}

static bool follow(parser *p, uint64_t position, uint64_t *target)
{
    uint64_t distance;
    if (!load(&p->data, position, 4, &distance) || distance < 4)
        return false;
    *target = position + distance;
    return *target % 4 == 0 && tp_range_fits(*target, 4, p->source->size);
}

static bool view_table(parser *p, uint64_t start, table_view *view)
{
    uint64_t back, sizes;
    if (!load(&p->data, start, 4, &back))
        return false;
    uint64_t vtable = start - (uint64_t)(int64_t)(int32_t)back;
    if (!load(&p->vtables, vtable, 4, &sizes))
        return false;
    uint64_t vtable_size = sizes & 0xffff;
    view->start = start;
    view->vtable = vtable;
    view->size = (uint16_t)(sizes >> 16);
    if (vtable_size < 4 || vtable_size % 2 || vtable_size > 4 + sizeof view->offsets || view->size < 4 ||
        !tp_range_fits(vtable, vtable_size, p->source->size))
        return false;
    view->slot_count = (unsigned)(vtable_size - 4) / 2;
    return tp_reader_read(&p->vtables, view->offsets, vtable_size - 4) == 0;
}

static void cover(parser *p, uint64_t end, tp_fb_foreign *foreign)
{
    foreign->size = tp_max(foreign->size, tp_min(end, p->source->size) - foreign->start);
}

static void cover_target(parser *p, uint64_t position, unsigned depth, tp_fb_foreign *foreign);

/* Builders work from the back, so whatever a table refers to lies after it, vtables included. */
static void cover_as_table(parser *p, uint64_t start, unsigned depth, tp_fb_foreign *foreign)
{
    table_view view;
    if (!view_table(p, start, &view) || view.vtable < foreign->start)
        return;
    for (unsigned slot = 0; slot < view.slot_count; slot++)
        if (view.offsets[slot] >= view.size)
            return;
    cover(p, tp_max(start + view.size, view.vtable + 4 + 2 * (uint64_t)view.slot_count), foreign);
    for (unsigned slot = 0; slot < view.slot_count; slot++)
        if (view.offsets[slot])
            cover_target(p, start + view.offsets[slot], depth + 1, foreign);
}

/* Its elements may be of any width, or references themselves. */
static void cover_as_vector(parser *p, uint64_t start, unsigned depth, tp_fb_foreign *foreign)
{
    uint64_t count, target;
    if (!load(&p->data, start, 4, &count) || !tp_range_fits(start + 4, count, p->source->size))
        return;
    cover(p, start + 4 + count * sizeof(uint64_t) + 1, foreign);
    uint64_t end = start + 4 + 4 * count;
    for (uint64_t at = start + 4; at < end && !foreign->is_tangled && follow(p, at, &target) && target >= end;
         at += 4)
        cover_target(p, at, depth + 1, foreign);
}

/* Widens `foreign` over whatever the field at `position` would refer to if it were a reference. */
static void cover_target(parser *p, uint64_t position, unsigned depth, tp_fb_foreign *foreign)
{
    uint64_t target;
    if (foreign->is_tangled || position % 4 || !follow(p, position, &target))
        return;
    foreign->is_tangled = depth > MAX_FOREIGN_DEPTH || ++p->foreign_steps > MAX_FOREIGN_STEPS;
    cover_as_table(p, target, depth, foreign);
    cover_as_vector(p, target, depth, foreign);
}

static int note_foreign(parser *p, const table_view *view, tp_fb_table *table)
{
    tp_fb_foreign *foreign = TP_NEW(p->arena, tp_fb_foreign);
    if (!foreign)
        return tp_fail_memory(p->err);
    *foreign = (tp_fb_foreign){p->source, view->start, view->size, view->size, false};
    if (!tp_range_fits(view->start, view->size, p->source->size))
        return fail_damaged(p, "table", view->start);
    for (unsigned slot = 0; slot < table->slot_count; slot++) {
        if (table->fields[slot].kind != TP_FB_FOREIGN)
            continue;
        if (view->offsets[slot] >= view->size)
            return fail_damaged(p, "table", view->start);
        cover_target(p, view->start + view->offsets[slot], 0, foreign);
    }
    table->foreign = foreign;
    return 0;
}

static int read_table(parser *p, uint64_t start, const tp_fb_schema *schema, const tp_fb_table **result);

static int read_tables(parser *p, uint64_t first, const tp_fb_schema *schema, tp_fb_field *field)
{
    const tp_fb_table **tables = TP_NEW_ARRAY(p->arena, const tp_fb_table *, field->count);
    if (!tables)
        return tp_fail_memory(p->err);
    field->tables = tables;
    for (uint64_t i = 0, target; i < field->count; i++) {
        if (!follow(p, first + 4 * i, &target))
            return fail_damaged(p, "reference", first + 4 * i);
        TP_TRY(read_table(p, target, schema, &tables[i]));
    }
    return 0;
}

static int read_vector(parser *p, uint64_t start, const tp_fb_child *child, tp_fb_field *field)
{
    uint64_t count, width = field->kind == TP_FB_TABLES ? 4 : tp_fb_width(field->kind);
    if (!load(&p->data, start, 4, &count) || !tp_range_fits(start + 4, count * width, p->source->size))
        return fail_damaged(p, "vector", start);
    field->count = (uint32_t)count;
    if (field->kind == TP_FB_PAYLOAD) {
        field->position = start + 4;
        return 0;
    }
    TP_TRY(spend(p, count * width));
    if (field->kind == TP_FB_TABLES)
        return read_tables(p, start + 4, child->schemas, field);
    field->data = tp_reader_string(&p->data, p->arena, count * width).data;
    return p->data.status;
}

static int read_field(parser *p, uint64_t position, const tp_fb_child *child, tp_fb_table *table,
                      unsigned slot)
{
    static const tp_fb_schema unknown = {0};
    tp_fb_field *field = &table->fields[slot];
    uint64_t target;
    if (tp_fb_is_scalar(field->kind))
        return load(&p->data, position, tp_fb_width(field->kind), &field->bits)
                   ? 0
                   : fail_damaged(p, "field", position);
    if (!follow(p, position, &target))
        return fail_damaged(p, "reference", position);
    if (field->kind == TP_FB_TABLE)
        return read_table(p, target, child->schemas, &field->table);
    if (field->kind != TP_FB_UNION)
        return read_vector(p, target, child, field);
    uint64_t type = tp_fb_unsigned(table, slot - 1);
    field->kind = TP_FB_TABLE;
    return read_table(p, target, type < child->count ? &child->schemas[type] : &unknown, &field->table);
}

static int read_table(parser *p, uint64_t start, const tp_fb_schema *schema, const tp_fb_table **result)
{
    table_view view;
    if (!view_table(p, start, &view))
        return fail_damaged(p, "table", start);
    p->table_count++;
    TP_TRY(spend(p, 4 + view.slot_count));
    tp_fb_table *table = tp_fb_copy(p->arena, NULL, view.slot_count);
    if (!table)
        return tp_fail_memory(p->err);
    *result = table;

    const char *layout = schema->layout ? schema->layout : "";
    const tp_fb_child *child = schema->children;
    bool has_foreign = false;
    for (unsigned slot = 0; slot < view.slot_count; slot++) {
        char kind = *layout ? *layout++ : (char)TP_FB_FOREIGN;
        if (view.offsets[slot] && kind == TP_FB_FOREIGN) {
            table->fields[slot] = (tp_fb_field){.kind = kind, .position = view.offsets[slot]};
            has_foreign = true;
        } else if (view.offsets[slot]) {
            table->fields[slot].kind = kind;
            TP_TRY(read_field(p, start + view.offsets[slot], child, table, slot));
        }
        if (kind == TP_FB_TABLE || kind == TP_FB_TABLES || kind == TP_FB_UNION)
            child++;
    }
    return has_foreign ? note_foreign(p, &view, table) : 0;
}

int tp_fb_read(tp_arena *arena, const tp_source *source, const tp_fb_schema *schema, const tp_fb_table **root,
               tp_error *err)
{
    parser p = {.arena = arena, .source = source, .err = err};
    p.budget = MAX_UNFOLDING * tp_min(source->size, TP_FB_MAX_BYTES) + UNFOLDING_SLACK;
    tp_reader_init(&p.data, source, 0, err);
    tp_reader_init(&p.vtables, source, 0, err);
    uint64_t start;
    if (!follow(&p, 0, &start))
        return fail_damaged(&p, "root", 0);
    TP_TRY(read_table(&p, start, schema, root));
    TP_TRY(p.vtables.status);
    return p.data.status;
}
