#include "codec/flatbuffer.h"

#include "base/checked.h"

unsigned tp_fb_width(char kind)
{
    switch (kind) {
    case TP_FB_VECTOR8:
    case TP_FB_STRING:
    case TP_FB_PAYLOAD:
        return 1;
    case TP_FB_VECTOR16:
        return 2;
    case TP_FB_VECTOR32:
        return 4;
    case TP_FB_VECTOR64:
        return 8;
    default:
        return tp_fb_is_scalar(kind) ? (unsigned)(kind - '0') : 0;
    }
}

tp_fb_table *tp_fb_copy(tp_arena *arena, const tp_fb_table *table, unsigned slot_count)
{
    tp_fb_table *copy = TP_NEW(arena, tp_fb_table);
    if (!copy)
        return NULL;
    copy->slot_count = (unsigned)tp_max(slot_count, table ? table->slot_count : 0);
    copy->fields = TP_NEW_ARRAY(arena, tp_fb_field, copy->slot_count);
    if (copy->fields && table) {
        memcpy(copy->fields, table->fields, table->slot_count * sizeof *table->fields);
        copy->foreign = table->foreign;
    }
    return copy->fields ? copy : NULL;
}

static tp_fb_field field_at(const tp_fb_table *table, unsigned slot)
{
    return table && slot < table->slot_count ? table->fields[slot] : (tp_fb_field){0};
}

tp_fb_field tp_fb_get(const tp_fb_table *table, unsigned slot, char kind)
{
    tp_fb_field field = field_at(table, slot);
    return field.kind == kind ? field : (tp_fb_field){0};
}

int64_t tp_fb_signed(const tp_fb_table *table, unsigned slot, int64_t fallback)
{
    tp_fb_field field = field_at(table, slot);
    if (!tp_fb_is_scalar(field.kind))
        return fallback;
    unsigned unused = 64 - 8 * (unsigned)(field.kind - '0');
    return (int64_t)(field.bits << unused) >> unused;
}

uint64_t tp_fb_unsigned(const tp_fb_table *table, unsigned slot)
{
    tp_fb_field field = field_at(table, slot);
    return tp_fb_is_scalar(field.kind) ? tp_load_le(&field.bits, tp_fb_width(field.kind)) : 0;
}

float tp_fb_float(const tp_fb_table *table, unsigned slot)
{
    uint32_t bits = (uint32_t)tp_fb_unsigned(table, slot);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
