/* The protobuf wire format. Payloads stay in the source, so a message may be of any size. */
#ifndef TP_CODEC_PROTOBUF_H
#define TP_CODEC_PROTOBUF_H

#include "base/buffer.h"
#include "base/reader.h"

typedef enum tp_wire_type {
    TP_WIRE_VARINT = 0,
    TP_WIRE_FIXED64 = 1,
    TP_WIRE_BYTES = 2,
    TP_WIRE_FIXED32 = 5,
} tp_wire_type;

/* The part of a message that is still to be read: offsets in the reader's source. */
typedef struct tp_pb_span {
    uint64_t begin;
    uint64_t end;
} tp_pb_span;

typedef struct tp_pb_field {
    uint32_t number;
    tp_wire_type wire_type;
    uint64_t value;     /* of a varint or a fixed field; the length of a payload */
    uint64_t start;     /* of the field's key */
    tp_pb_span payload; /* ends where the field ends; empty unless the type is TP_WIRE_BYTES */
} tp_pb_field;

/* Takes the next field off `message`. False at its end and on failure, so check the reader's status after
 * the loop. Loops over nested messages can share one reader. */
bool tp_pb_next(tp_reader *reader, tp_pb_span *message, tp_pb_field *field);

/* Takes the next value off a packed payload of varints, in the same way. */
bool tp_pb_next_varint(tp_reader *reader, tp_pb_span *packed, uint64_t *value);

/* A field's payload, copied to the arena with a NUL after it. */
tp_string tp_pb_string(tp_reader *reader, tp_arena *arena, const tp_pb_field *field);

size_t tp_pb_varint_size(uint64_t value);
void tp_pb_add_varint(tp_buffer *buffer, uint64_t value);
void tp_pb_add_varint_field(tp_buffer *buffer, uint32_t number, uint64_t value);
void tp_pb_add_bytes_field(tp_buffer *buffer, uint32_t number, tp_string payload);

/* The key and the length alone, for a payload that is written later. */
void tp_pb_add_bytes_header(tp_buffer *buffer, uint32_t number, uint64_t size);
/* The size of such a field with its payload. */
uint64_t tp_pb_bytes_field_size(uint32_t number, uint64_t size);

#endif
