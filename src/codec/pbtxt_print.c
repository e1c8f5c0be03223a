/* From a message tree to protobuf's text format. */
#include "codec/pbtxt.h"

#include <inttypes.h>

#include "base/text.h"
#include "codec/pbtxt_token.h"

static const char *enum_name(const tp_enum_value *values, int64_t number)
{
    while (values->name && values->number != number)
        values++;
    return values->name;
}

static void print_number(tp_buffer *buffer, const tp_schema *known, uint64_t bits)
{
    float narrow;
    double wide;
    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    const char *name = known->kind == TP_FIELD_ENUM ? enum_name(known->type, (int64_t)bits) : NULL;
    if (name)
        tp_buffer_add_text(buffer, name);
    else if (known->kind == TP_FIELD_BOOL)
        tp_buffer_add_text(buffer, bits ? "true" : "false");
    else if (known->kind == TP_FIELD_FLOAT)
        tp_buffer_add_text(buffer, tp_float_text(narrow).text);
    else if (known->kind == TP_FIELD_DOUBLE)
        tp_buffer_add_text(buffer, tp_double_text(wide).text);
    else if (known->kind == TP_FIELD_UINT64)
        tp_buffer_printf(buffer, "%" PRIu64, bits);
    else
        tp_buffer_printf(buffer, "%" PRId64, (int64_t)bits);
}

static int print_fields(tp_buffer *buffer, const tp_message *message, int indent, tp_error *err)
{
    for (size_t i = 0; i < message->fields.count; i++) {
        const tp_field *field = &message->fields.items[i];
        const tp_schema *known = tp_schema_find(message->schema, field->number);
        tp_buffer_printf(buffer, "%*s", indent, "");
        if (field->number == 0 && field->form == TP_FORM_TEXT) {
            tp_buffer_add(buffer, field->text, field->value);
        } else if (known && field->form == TP_FORM_CHILD) {
            tp_buffer_printf(buffer, "%s {\n", known->name);
            TP_TRY(print_fields(buffer, field->child, indent + 2, err));
            tp_buffer_printf(buffer, "%*s}", indent, "");
        } else if (known && field->form == TP_FORM_TEXT) {
            tp_buffer_printf(buffer, "%s: ", known->name);
            tp_pbtxt_add_quoted(buffer, (tp_string){field->text, field->value});
        } else if (known && field->form == TP_FORM_NUMBER) {
            tp_buffer_printf(buffer, "%s: ", known->name);
            print_number(buffer, known, field->value);
        } else {
            return tp_fail(err, TP_ERR_UNSUPPORTED, "field %" PRIu32 " of a binary message has no text form",
                           field->number);
        }
        tp_buffer_add_text(buffer, "\n");
    }
    return tp_buffer_check(buffer, err);
}

int tp_pbtxt_print(tp_buffer *buffer, const tp_message *message, tp_error *err)
{
    return print_fields(buffer, message, 0, err);
}
