/* Protobuf's text format, read into the same tree as the wire format. */
#ifndef TP_CODEC_PBTXT_H
#define TP_CODEC_PBTXT_H

#include "codec/message.h"

typedef enum tp_pbtxt_unknown {
    TP_PBTXT_REFUSE_UNKNOWN,
    TP_PBTXT_KEEP_UNKNOWN, /* as a text field of number 0 that holds its name and value as they were spelt */
} tp_pbtxt_unknown;

/* As strict as protobuf's own parser. An error starts with the line and the column. Strings of every kind
 * are loaded, and each number of a list is a field of its own. */
int tp_pbtxt_parse(tp_arena *arena, tp_string text, const tp_schema *schema, tp_pbtxt_unknown unknown,
                   tp_message **message, tp_error *err);

/* Appends the text of a tree that tp_pbtxt_parse() made, edited or not. Comments are gone. */
int tp_pbtxt_print(tp_buffer *buffer, const tp_message *message, tp_error *err);

#endif
