/* As much of a protobuf schema as a reader needs, written as constant tables. */
#ifndef TP_CODEC_SCHEMA_H
#define TP_CODEC_SCHEMA_H

#include "codec/protobuf.h"

typedef enum tp_field_kind {
    TP_FIELD_INT32,
    TP_FIELD_INT64,
    TP_FIELD_UINT32,
    TP_FIELD_UINT64,
    TP_FIELD_BOOL,
    TP_FIELD_ENUM,
    TP_FIELD_FLOAT,
    TP_FIELD_DOUBLE,
    TP_FIELD_STRING,  /* loaded with its message; in the text format it must be UTF-8 */
    TP_FIELD_BYTES,   /* loaded with its message */
    TP_FIELD_PAYLOAD, /* bytes that stay in the source, however many they are */
    TP_FIELD_MESSAGE,
} tp_field_kind;

typedef enum tp_field_label {
    TP_SINGLE,
    TP_REPEATED,
    TP_ONE_OF, /* a member of the message's oneof */
} tp_field_label;

typedef struct tp_enum_value {
    const char *name;
    int32_t number;
} tp_enum_value;

/* A message type is an array of at most TP_SCHEMA_MOST_FIELDS of these, closed by {0}. */
typedef struct tp_schema {
    uint32_t number;
    const char *name;
    tp_field_kind kind;
    tp_field_label label;
    const void *type; /* a message's tp_schema array, or an enum's tp_enum_value array, closed by {0} */
} tp_schema;

enum {
    TP_SCHEMA_MOST_FIELDS = 64
};

static inline const tp_schema *tp_schema_find(const tp_schema *schema, uint32_t number)
{
    for (; schema && schema->name; schema++)
        if (schema->number == number)
            return schema;
    return NULL;
}

static inline tp_wire_type tp_field_kind_wire_type(tp_field_kind kind)
{
    if (kind == TP_FIELD_FLOAT || kind == TP_FIELD_DOUBLE)
        return kind == TP_FIELD_FLOAT ? TP_WIRE_FIXED32 : TP_WIRE_FIXED64;
    return kind >= TP_FIELD_STRING ? TP_WIRE_BYTES : TP_WIRE_VARINT;
}

#endif
