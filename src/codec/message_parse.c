/* From the wire to a message tree, and reading the lists that stayed in the source. */
#include "codec/message.h"

#include "base/limits.h"

enum {
    MOST_FIELDS = 8000000 /* loaded ones, in one tree */
};

typedef struct parser {
    tp_arena *arena;
    tp_reader reader;
    uint64_t field_count;
} parser;

static int parse_into(parser *p, tp_pb_span span, tp_message *message, unsigned depth);

static bool stays_in_source(const tp_schema *known, const tp_pb_field *record)
{
    if (!known || record->wire_type != tp_field_kind_wire_type(known->kind))
        return true;
    return known->label == TP_REPEATED && (known->kind < TP_FIELD_STRING || known->kind == TP_FIELD_PAYLOAD);
}

/* A forest's attributes are millions of unpacked numbers, so neighbours of one number share a field. */
static int keep_record(parser *p, tp_message *message, const tp_pb_field *record)
{
    tp_field *last = message->fields.count ? &message->fields.items[message->fields.count - 1] : NULL;
    uint64_t size = record->payload.end - record->start;
    if (last && last->form == TP_FORM_RECORDS && last->number == record->number &&
        last->offset + last->value == record->start) {
        last->value += size;
        return 0;
    }
    tp_field field = {.number = record->number, .form = TP_FORM_RECORDS, .value = size};
    field.source = p->reader.source;
    field.offset = record->start;
    p->field_count++;
    return tp_message_add(p->arena, message, field, p->reader.err);
}

static void note_padding(tp_reader *reader, const tp_pb_field *record, tp_field *field)
{
    bool is_fixed = record->wire_type == TP_WIRE_FIXED32 || record->wire_type == TP_WIRE_FIXED64;
    size_t key_size = tp_pb_varint_size((uint64_t)record->number << 3);
    size_t value_size = !is_fixed                              ? tp_pb_varint_size(record->value)
                        : record->wire_type == TP_WIRE_FIXED32 ? 4
                                                               : 8;
    uint64_t padding = record->payload.begin - record->start - key_size - value_size;
    if (padding == 0)
        return;
    reader->position = record->start + key_size - 1;
    while (tp_reader_le(reader, 1) & 0x80)
        field->key_padding++;
    field->value_padding = (uint8_t)(padding - field->key_padding);
}

/* `single` remembers a message that may come in several parts. */
static int load_record(parser *p, tp_message *message, const tp_schema *known, const tp_pb_field *record,
                       tp_message **single, unsigned depth)
{
    tp_error *err = p->reader.err;
    tp_field field = {
        .number = record->number, .wire_type = (uint8_t)record->wire_type, .value = record->value};
    note_padding(&p->reader, record, &field);
    if (known->kind == TP_FIELD_MESSAGE) {
        if (*single)
            return parse_into(p, record->payload, *single, depth + 1);
        field.form = TP_FORM_CHILD;
        field.child = tp_message_new(p->arena, known->type);
        TP_TRY(field.child ? parse_into(p, record->payload, field.child, depth + 1) : tp_fail_memory(err));
        *single = known->label == TP_REPEATED ? NULL : field.child;
    } else if (known->kind == TP_FIELD_PAYLOAD) {
        field.form = TP_FORM_STORED;
        field.source = p->reader.source;
        field.offset = record->payload.begin;
    } else if (record->wire_type == TP_WIRE_BYTES) {
        field.form = TP_FORM_TEXT;
        field.text = tp_pb_string(&p->reader, p->arena, record).data;
        TP_TRY(p->reader.status);
    }
    p->field_count++;
    return tp_message_add(p->arena, message, field, err);
}

static int parse_into(parser *p, tp_pb_span span, tp_message *message, unsigned depth)
{
    if (depth > TP_MAX_NESTING)
        return tp_fail(p->reader.err, TP_ERR_UNSUPPORTED,
                       "%s: messages are nested deeper than the limit of %d", p->reader.source->name,
                       TP_MAX_NESTING);
    tp_message *singles[TP_SCHEMA_MOST_FIELDS] = {0};
    for (size_t i = 0; message->fields.count && message->schema && message->schema[i].name; i++)
        if (message->schema[i].kind == TP_FIELD_MESSAGE && message->schema[i].label != TP_REPEATED) {
            singles[i] = tp_message_child(message, message->schema[i].number);
            p->field_count += message->fields.count; /* or endless parts would take quadratic time */
        }
    tp_pb_field record;
    while (p->field_count <= MOST_FIELDS && tp_pb_next(&p->reader, &span, &record)) {
        const tp_schema *known = tp_schema_find(message->schema, record.number);
        TP_TRY(stays_in_source(known, &record)
                   ? keep_record(p, message, &record)
                   : load_record(p, message, known, &record, &singles[known - message->schema], depth));
    }
    if (p->field_count > MOST_FIELDS)
        return tp_fail(p->reader.err, TP_ERR_UNSUPPORTED, "%s: the number of fields is over the limit of %d",
                       p->reader.source->name, MOST_FIELDS);
    return p->reader.status;
}

int tp_message_parse(tp_arena *arena, const tp_source *source, tp_pb_span span, const tp_schema *schema,
                     tp_message **message, tp_error *err)
{
    parser p = {.arena = arena};
    tp_reader_init(&p.reader, source, span.begin, err);
    *message = tp_message_new(arena, schema);
    return *message ? parse_into(&p, span, *message, 0) : tp_fail_memory(err);
}

tp_number_cursor tp_message_cursor(const tp_message *message, uint32_t number)
{
    const tp_schema *known = message ? tp_schema_find(message->schema, number) : NULL;
    return (tp_number_cursor){.message = message,
                              .number = number,
                              .wire_type = known ? tp_field_kind_wire_type(known->kind) : TP_WIRE_VARINT};
}

static bool next_packed(tp_number_cursor *cursor, tp_reader *reader, uint64_t *value)
{
    if (cursor->wire_type == TP_WIRE_VARINT)
        return tp_pb_next_varint(reader, &cursor->packed, value);
    size_t size = cursor->wire_type == TP_WIRE_FIXED32 ? 4 : 8;
    if (cursor->packed.end - cursor->packed.begin < size && reader->status == 0)
        reader->status = tp_fail_input(
            reader->err, "%s: damaged protobuf: a packed list ends inside a number", reader->source->name);
    reader->position = cursor->packed.begin;
    cursor->packed.begin += size;
    *value = tp_reader_le(reader, size);
    return reader->status == 0;
}

bool tp_number_cursor_next(tp_number_cursor *cursor, tp_reader *reader, uint64_t *value)
{
    while (cursor->message && reader->status == 0) {
        bool in_packed = cursor->packed.begin < cursor->packed.end;
        if (in_packed || cursor->records.begin < cursor->records.end) {
            const tp_source *source = cursor->message->fields.items[cursor->next_field - 1].source;
            if (reader->source != source)
                tp_reader_init(reader, source, 0, reader->err);
            if (in_packed)
                return next_packed(cursor, reader, value);
            tp_pb_field record;
            if (!tp_pb_next(reader, &cursor->records, &record))
                return false;
            cursor->packed = record.payload;
            *value = record.value;
            if (record.wire_type == cursor->wire_type)
                return true;
            continue;
        }
        if (cursor->next_field == cursor->message->fields.count)
            return false;
        const tp_field *field = &cursor->message->fields.items[cursor->next_field++];
        *value = field->value;
        if (field->number == cursor->number && field->form == TP_FORM_NUMBER)
            return true;
        if (field->number == cursor->number && field->form == TP_FORM_RECORDS)
            cursor->records = (tp_pb_span){field->offset, field->offset + field->value};
    }
    return false;
}

int tp_message_numbers(tp_arena *arena, const tp_message *message, uint32_t number, tp_numbers *numbers,
                       tp_error *err)
{
    tp_reader reader;
    tp_reader_init(&reader, NULL, 0, err);
    tp_number_cursor cursor = tp_message_cursor(message, number);
    for (uint64_t value; tp_number_cursor_next(&cursor, &reader, &value);)
        TP_TRY(TP_PUSH(arena, numbers, err, value));
    return reader.status;
}

static int load_strings(tp_arena *arena, const tp_field *field, tp_strings *strings, tp_error *err)
{
    tp_reader reader;
    tp_reader_init(&reader, field->source, field->offset, err);
    tp_pb_span span = {field->offset, field->offset + field->value};
    if (field->form == TP_FORM_STORED)
        TP_TRY(TP_PUSH(arena, strings, err, tp_reader_string(&reader, arena, field->value)));
    for (tp_pb_field record; field->form == TP_FORM_RECORDS && tp_pb_next(&reader, &span, &record);)
        if (record.wire_type == TP_WIRE_BYTES)
            TP_TRY(TP_PUSH(arena, strings, err, tp_pb_string(&reader, arena, &record)));
    return reader.status;
}

int tp_message_strings(tp_arena *arena, const tp_message *message, uint32_t number, tp_strings *strings,
                       tp_error *err)
{
    for (size_t i = 0; message && i < message->fields.count; i++) {
        const tp_field *field = &message->fields.items[i];
        if (field->number == number && field->form == TP_FORM_TEXT)
            TP_TRY(TP_PUSH(arena, strings, err, (tp_string){field->text, field->value}));
        else if (field->number == number && (field->form == TP_FORM_STORED || field->form == TP_FORM_RECORDS))
            TP_TRY(load_strings(arena, field, strings, err));
    }
    return 0;
}
