#include "codec/protobuf.h"

#include <inttypes.h>

enum {
    LARGEST_FIELD_NUMBER = (1 << 29) - 1
};

static void fail_damaged(tp_reader *reader, uint64_t offset, const char *cause)
{
    if (reader->status == 0)
        reader->status = tp_fail_input(reader->err, "%s: damaged protobuf at offset %" PRIu64 ": %s",
                                       reader->source->name, offset, cause);
}

static uint64_t read_varint(tp_reader *reader)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = tp_reader_le(reader, 1);
        value |= (byte & 0x7F) << shift;
        if (byte < 0x80)
            return value;
    }
    fail_damaged(reader, reader->position, "a number is longer than ten bytes");
    return 0;
}

/* Moves `span` past what was just read. */
static bool consume(tp_reader *reader, tp_pb_span *span)
{
    if (reader->position > span->end)
        fail_damaged(reader, span->begin, "a field runs past the end of its message");
    span->begin = reader->position;
    return reader->status == 0;
}

bool tp_pb_next(tp_reader *reader, tp_pb_span *message, tp_pb_field *field)
{
    if (reader->status < 0 || message->begin >= message->end)
        return false;
    reader->position = message->begin;
    uint64_t key = read_varint(reader);
    *field = (tp_pb_field){.number = (uint32_t)(key >> 3), .wire_type = key & 7, .start = message->begin};
    if (key >> 3 == 0 || key >> 3 > LARGEST_FIELD_NUMBER)
        fail_damaged(reader, field->start, "a field has no valid number");
    else if (field->wire_type == TP_WIRE_VARINT || field->wire_type == TP_WIRE_BYTES)
        field->value = read_varint(reader);
    else if (field->wire_type == TP_WIRE_FIXED64 || field->wire_type == TP_WIRE_FIXED32)
        field->value = tp_reader_le(reader, field->wire_type == TP_WIRE_FIXED64 ? 8 : 4);
    else
        fail_damaged(reader, field->start, "a field has an unknown wire type");

    field->payload.begin = reader->position;
    if (field->wire_type == TP_WIRE_BYTES)
        tp_reader_skip(reader, field->value);
    field->payload.end = reader->position;
    return consume(reader, message);
}

bool tp_pb_next_varint(tp_reader *reader, tp_pb_span *packed, uint64_t *value)
{
    if (reader->status < 0 || packed->begin >= packed->end)
        return false;
    reader->position = packed->begin;
    *value = read_varint(reader);
    return consume(reader, packed);
}

tp_string tp_pb_string(tp_reader *reader, tp_arena *arena, const tp_pb_field *field)
{
    reader->position = field->payload.begin;
    return tp_reader_string(reader, arena, field->payload.end - field->payload.begin);
}

size_t tp_pb_varint_size(uint64_t value)
{
    size_t size = 1;
    while (value >>= 7)
        size++;
    return size;
}

void tp_pb_add_varint(tp_buffer *buffer, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        tp_buffer_add_le(buffer, value | 0x80, 1);
    tp_buffer_add_le(buffer, value, 1);
}

void tp_pb_add_varint_field(tp_buffer *buffer, uint32_t number, uint64_t value)
{
    tp_pb_add_varint(buffer, (uint64_t)number << 3 | TP_WIRE_VARINT);
    tp_pb_add_varint(buffer, value);
}

void tp_pb_add_bytes_header(tp_buffer *buffer, uint32_t number, uint64_t size)
{
    tp_pb_add_varint(buffer, (uint64_t)number << 3 | TP_WIRE_BYTES);
    tp_pb_add_varint(buffer, size);
}

void tp_pb_add_bytes_field(tp_buffer *buffer, uint32_t number, tp_string payload)
{
    tp_pb_add_bytes_header(buffer, number, payload.size);
    tp_buffer_add(buffer, payload.data, payload.size);
}

uint64_t tp_pb_bytes_field_size(uint32_t number, uint64_t size)
{
    return tp_pb_varint_size((uint64_t)number << 3) + tp_pb_varint_size(size) + size;
}
