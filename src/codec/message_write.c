/* From a message tree to the wire. */
#include "codec/message.h"

#include "base/checked.h"

enum {
    LONGEST_KEY = 5,
    LONGEST_VARINT = 10,
    LARGEST_PENDING = 1 << 20,
    SMALLEST_PIECE = 4096 /* less than this is copied in with the structure around it */
};

typedef struct layout {
    tp_piece_fn take;
    void *user;
    uint64_t position;
    tp_buffer pending;
    tp_reader reader;
    tp_error *err;
} layout;

static size_t padded_size(uint64_t value, size_t padding, size_t longest)
{
    return tp_max(tp_pb_varint_size(value), tp_min(tp_pb_varint_size(value) + padding, longest));
}

static uint64_t key_of(const tp_field *field)
{
    return (uint64_t)field->number << 3 | (field->form == TP_FORM_NUMBER ? field->wire_type : TP_WIRE_BYTES);
}

/* The number itself, or the length of what follows it. */
static uint64_t value_of(const tp_field *field)
{
    return field->form == TP_FORM_CHILD ? tp_message_size(field->child) : field->value;
}

static size_t fixed_size(const tp_field *field)
{
    uint64_t wire_type = key_of(field) & 7;
    return wire_type == TP_WIRE_FIXED32 ? 4 : wire_type == TP_WIRE_FIXED64 ? 8 : 0;
}

static size_t value_size(const tp_field *field, uint64_t value)
{
    return fixed_size(field) ? fixed_size(field) : padded_size(value, field->value_padding, LONGEST_VARINT);
}

uint64_t tp_message_size(const tp_message *message)
{
    uint64_t size = 0;
    for (size_t i = 0; i < message->fields.count; i++) {
        const tp_field *field = &message->fields.items[i];
        uint64_t value = value_of(field);
        if (field->form != TP_FORM_RECORDS)
            size += padded_size(key_of(field), field->key_padding, LONGEST_KEY) + value_size(field, value);
        if (field->form != TP_FORM_NUMBER)
            size += value;
    }
    return size;
}

static void add_padded(tp_buffer *buffer, uint64_t value, size_t size)
{
    for (; size > 0; size--, value >>= 7)
        tp_buffer_add_le(buffer, (value & 0x7F) | (size > 1 ? 0x80 : 0), 1);
}

static int emit(layout *l, tp_piece piece)
{
    piece.position = l->position;
    l->position += piece.size;
    return piece.size ? l->take(l->user, &piece, l->err) : 0;
}

static int flush(layout *l)
{
    TP_TRY(tp_buffer_check(&l->pending, l->err));
    TP_TRY(emit(l, (tp_piece){.size = l->pending.size, .data = l->pending.data}));
    l->pending.size = 0;
    return 0;
}

static int add_payload(layout *l, const tp_field *field)
{
    bool deferred = field->form == TP_FORM_DEFERRED;
    if (field->value == 0)
        return 0;
    if (deferred || field->value >= SMALLEST_PIECE) {
        TP_TRY(flush(l));
        if (deferred)
            return emit(l, (tp_piece){.size = field->value, .producer = field->producer});
        return emit(l, (tp_piece){.size = field->value, .source = field->source, .offset = field->offset});
    }
    if (l->reader.source != field->source)
        tp_reader_init(&l->reader, field->source, 0, l->err);
    l->reader.position = field->offset;
    char *room = tp_buffer_extend(&l->pending, field->value);
    return room ? tp_reader_read(&l->reader, room, field->value) : tp_fail_memory(l->err);
}

static int add_message(layout *l, const tp_message *message)
{
    for (size_t i = 0; i < message->fields.count; i++) {
        const tp_field *field = &message->fields.items[i];
        uint64_t value = value_of(field);
        if (field->number == 0)
            return tp_fail(l->err, TP_ERR_UNSUPPORTED, "an unknown field of a text has no binary form");
        if (field->form != TP_FORM_RECORDS) {
            add_padded(&l->pending, key_of(field),
                       padded_size(key_of(field), field->key_padding, LONGEST_KEY));
            if (fixed_size(field))
                tp_buffer_add_le(&l->pending, value, fixed_size(field));
            else
                add_padded(&l->pending, value, value_size(field, value));
        }
        if (field->form == TP_FORM_TEXT)
            tp_buffer_add(&l->pending, field->text, value);
        else if (field->form == TP_FORM_CHILD)
            TP_TRY(add_message(l, field->child));
        else if (field->form != TP_FORM_NUMBER)
            TP_TRY(add_payload(l, field));
        if (l->pending.size > LARGEST_PENDING)
            TP_TRY(flush(l));
    }
    return 0;
}

int tp_message_encode(const tp_message *message, tp_piece_fn take, void *user, tp_error *err)
{
    layout l = {.take = take, .user = user, .err = err};
    int status = add_message(&l, message);
    if (status == 0)
        status = flush(&l);
    tp_buffer_free(&l.pending);
    return status;
}
