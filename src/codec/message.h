/* A protobuf message as a tree that can be edited and written back.
 *
 * Only what the schema names is loaded. Payloads, lists of numbers and unknown fields stay in the source and
 * keep their place, so a tree is small whatever its message holds. An unedited tree gives back the bytes it
 * was read from, except that a single message which came in several parts is written as one.
 *
 * Getters take NULL for an absent message, so they chain. As on the wire, the last of several values wins. */
#ifndef TP_CODEC_MESSAGE_H
#define TP_CODEC_MESSAGE_H

#include "codec/schema.h"

typedef struct tp_message tp_message;

typedef enum tp_field_form {
    TP_FORM_NUMBER,   /* `value`; a float as its bits */
    TP_FORM_TEXT,     /* `value` bytes at `text`, followed by a NUL */
    TP_FORM_CHILD,    /* `child` */
    TP_FORM_STORED,   /* a payload of `value` bytes at `offset` of `source` */
    TP_FORM_RECORDS,  /* the same, but whole records with their keys: a list, or an unknown field */
    TP_FORM_DEFERRED, /* a payload of `value` bytes, which the caller makes from `producer` when it writes */
} tp_field_form;

typedef struct tp_field {
    uint32_t number;
    uint8_t form;          /* a tp_field_form */
    uint8_t wire_type;     /* of a number */
    uint8_t key_padding;   /* bytes by which a writer made the key longer than it need be */
    uint8_t value_padding; /* the same for the number or the length */
    uint64_t value;
    union {
        const char *text;
        tp_message *child;
        const tp_source *source;
        const void *producer;
    };
    uint64_t offset; /* from the text format: the line */
} tp_field;

struct tp_message {
    const tp_schema *schema;
    TP_VECTOR(tp_field) fields;
    const void *user; /* for the format to attach its own view */
};

typedef TP_VECTOR(tp_message *) tp_messages;
typedef TP_VECTOR(uint64_t) tp_numbers;
typedef TP_VECTOR(tp_string) tp_strings;

/* Reads `span` of the source, which must outlive the tree. */
int tp_message_parse(tp_arena *arena, const tp_source *source, tp_pb_span span, const tp_schema *schema,
                     tp_message **message, tp_error *err);

/* NULL when memory runs out. A copy shares texts, payloads and `user`, but no message, with the original. */
tp_message *tp_message_new(tp_arena *arena, const tp_schema *schema);
tp_message *tp_message_copy(tp_arena *arena, const tp_message *message);
/* The same, but it shares the messages inside too. */
tp_message *tp_message_copy_fields(tp_arena *arena, const tp_message *message);

/* Single fields. An absent one is NULL, 0 or "". Each call takes time in proportion to the field count. */
bool tp_message_has(const tp_message *message, uint32_t number);
const tp_field *tp_message_find(const tp_message *message, uint32_t number, tp_field_form form);
int64_t tp_message_int(const tp_message *message, uint32_t number);
tp_string tp_message_string(const tp_message *message, uint32_t number);
tp_message *tp_message_child(const tp_message *message, uint32_t number);

/* Repeated messages and strings: `for (size_t at = 0; (node = tp_message_next(graph, NODE, &at));)`. */
tp_message *tp_message_next(const tp_message *message, uint32_t number, size_t *at);
bool tp_message_next_string(const tp_message *message, uint32_t number, size_t *at, tp_string *text);
/* Item `index` of a short list of strings; "" past its end. */
tp_string tp_message_string_at(const tp_message *message, uint32_t number, size_t index);

/* Whole lists, appended to a vector: numbers packed or not, and strings loaded or not. */
int tp_message_children(tp_arena *arena, const tp_message *message, uint32_t number, tp_messages *children,
                        tp_error *err);
int tp_message_numbers(tp_arena *arena, const tp_message *message, uint32_t number, tp_numbers *numbers,
                       tp_error *err);
int tp_message_strings(tp_arena *arena, const tp_message *message, uint32_t number, tp_strings *strings,
                       tp_error *err);

/* A place in a list of numbers of any length. A copy resumes from the same place. */
typedef struct tp_number_cursor {
    const tp_message *message;
    uint32_t number;
    tp_wire_type wire_type;
    size_t next_field;
    tp_pb_span records;
    tp_pb_span packed;
} tp_number_cursor;

/* The field is one that the message's schema names. */
tp_number_cursor tp_message_cursor(const tp_message *message, uint32_t number);

/* False at the end and on failure. `reader` starts with any source, and holds the status. */
bool tp_number_cursor_next(tp_number_cursor *cursor, tp_reader *reader, uint64_t *value);

/* Editing. `add` appends, and `set` takes the place of every field of that number. Texts are copied. */
int tp_message_add(tp_arena *arena, tp_message *message, tp_field field, tp_error *err);
int tp_message_add_int(tp_arena *arena, tp_message *message, uint32_t number, int64_t value, tp_error *err);
int tp_message_add_string(tp_arena *arena, tp_message *message, uint32_t number, tp_string text,
                          tp_error *err);
/* A new, empty message of the type that the schema gives the field. */
int tp_message_add_child(tp_arena *arena, tp_message *message, uint32_t number, tp_message **child,
                         tp_error *err);
/* The single message that is there, or else a new one. */
int tp_message_need_child(tp_arena *arena, tp_message *message, uint32_t number, tp_message **child,
                          tp_error *err);
int tp_message_set_int(tp_arena *arena, tp_message *message, uint32_t number, int64_t value, tp_error *err);
int tp_message_set_string(tp_arena *arena, tp_message *message, uint32_t number, tp_string text,
                          tp_error *err);
/* Any number of insertions and removals in one linear pass: take the list, build the new one, set it. */
int tp_message_set_children(tp_arena *arena, tp_message *message, uint32_t number,
                            const tp_messages *children, tp_error *err);
int tp_message_set_strings(tp_arena *arena, tp_message *message, uint32_t number, const tp_strings *strings,
                           tp_error *err);
void tp_message_remove(tp_message *message, uint32_t number);

/* Writing. A message becomes pieces that follow one another. Each has just one of the three origins. */
typedef struct tp_piece {
    uint64_t position; /* in the encoded message */
    uint64_t size;
    const void *data;        /* structure and small payloads, which are there only during the call */
    const tp_source *source; /* a stored payload, at `offset` */
    uint64_t offset;
    const void *producer; /* of a deferred payload */
} tp_piece;

typedef int (*tp_piece_fn)(void *user, const tp_piece *piece, tp_error *err);

uint64_t tp_message_size(const tp_message *message);
int tp_message_encode(const tp_message *message, tp_piece_fn take, void *user, tp_error *err);

#endif
