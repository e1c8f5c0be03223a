#include "codec/json_writer.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"

static void new_line(tp_json_writer *writer)
{
    tp_buffer_printf(&writer->text, "\n%*s", (int)(2 * writer->depth), "");
}

static void start_value(tp_json_writer *writer)
{
    if (!writer->after_key) {
        bool own_line = writer->depth && writer->depth <= writer->indented_levels;
        if (writer->has_items)
            tp_buffer_add_text(&writer->text, own_line || !writer->indented_levels ? "," : ", ");
        if (own_line)
            new_line(writer);
    }
    writer->after_key = false;
    writer->has_items = true;
}

static void put_raw(tp_json_writer *writer, const char *text)
{
    start_value(writer);
    tp_buffer_add_text(&writer->text, text);
}

static void begin(tp_json_writer *writer, const char *bracket)
{
    put_raw(writer, bracket);
    writer->depth++;
    writer->has_items = false;
}

static void end(tp_json_writer *writer, const char *bracket)
{
    if (writer->depth-- <= writer->indented_levels && writer->has_items)
        new_line(writer);
    tp_buffer_add_text(&writer->text, bracket);
    writer->has_items = true;
}

void tp_json_begin_object(tp_json_writer *writer)
{
    begin(writer, "{");
}

void tp_json_end_object(tp_json_writer *writer)
{
    end(writer, "}");
}

void tp_json_begin_array(tp_json_writer *writer)
{
    begin(writer, "[");
}

void tp_json_end_array(tp_json_writer *writer)
{
    end(writer, "]");
}

/* Beyond what JSON demands: what a terminal would obey, and what would end a script element. */
static bool needs_number_escape(const tp_json_writer *writer, uint32_t c)
{
    return c < 0x20 || (c >= 0x7F && c < 0xA0) || c == 0x2028 || c == 0x2029 ||
           (writer->for_html && (c == '<' || c == '>' || c == '&'));
}

void tp_json_put_string(tp_json_writer *writer, tp_string value)
{
    tp_buffer *out = &writer->text;
    put_raw(writer, "\"");
    for (size_t at = 0; at < value.size;) {
        uint32_t c = 0;
        size_t length = tp_utf8_decode((tp_string){value.data + at, value.size - at}, &c);
        if (length == 0)
            tp_buffer_add_text(out, "\\ufffd");
        else if (c == '"' || c == '\\' || c == '\n')
            tp_buffer_printf(out, "\\%c", c == '\n' ? 'n' : (int)c);
        else if (needs_number_escape(writer, c))
            tp_buffer_printf(out, "\\u%04x", c);
        else
            tp_buffer_add(out, value.data + at, length);
        at += length ? length : 1;
    }
    tp_buffer_add_text(out, "\"");
}

tp_json_writer *tp_json_put_string_key(tp_json_writer *writer, tp_string key)
{
    tp_json_put_string(writer, key);
    tp_buffer_add_text(&writer->text, writer->indented_levels ? ": " : ":");
    writer->after_key = true;
    return writer;
}

tp_json_writer *tp_json_put_key(tp_json_writer *writer, const char *key)
{
    return tp_json_put_string_key(writer, tp_string_of(key));
}

void tp_json_put_text(tp_json_writer *writer, const char *value)
{
    if (value)
        tp_json_put_string(writer, tp_string_of(value));
    else
        tp_json_put_null(writer);
}

void tp_json_put_texts(tp_json_writer *writer, const char *const *values, size_t count)
{
    tp_json_begin_array(writer);
    for (size_t i = 0; i < count; i++)
        tp_json_put_text(writer, values[i]);
    tp_json_end_array(writer);
}

void tp_json_put_u64(tp_json_writer *writer, uint64_t value)
{
    start_value(writer);
    tp_buffer_printf(&writer->text, "%" PRIu64, value);
}

void tp_json_put_u64_array(tp_json_writer *writer, const uint64_t *values, size_t count)
{
    tp_json_begin_array(writer);
    for (size_t i = 0; i < count; i++)
        tp_json_put_u64(writer, values[i]);
    tp_json_end_array(writer);
}

void tp_json_put_i64(tp_json_writer *writer, int64_t value)
{
    start_value(writer);
    tp_buffer_printf(&writer->text, "%" PRId64, value);
}

void tp_json_put_double(tp_json_writer *writer, double value)
{
    put_raw(writer, isfinite(value) ? tp_double_text(value).text : "null");
}

void tp_json_put_float(tp_json_writer *writer, float value)
{
    put_raw(writer, isfinite(value) ? tp_float_text(value).text : "null");
}

void tp_json_put_bool(tp_json_writer *writer, bool value)
{
    put_raw(writer, value ? "true" : "false");
}

void tp_json_put_null(tp_json_writer *writer)
{
    put_raw(writer, "null");
}

static void put_container(tp_json_writer *writer, const tp_json *value)
{
    bool is_object = value->kind == TP_JSON_OBJECT;
    begin(writer, is_object ? "{" : "[");
    for (size_t i = 0; i < value->size; i++) {
        if (is_object)
            tp_json_put_string_key(writer, tp_json_key(value, i));
        tp_json_put_value(writer, tp_json_at(value, i));
    }
    end(writer, is_object ? "}" : "]");
}

void tp_json_put_value(tp_json_writer *writer, const tp_json *value)
{
    if (!value || value->kind == TP_JSON_NULL) {
        tp_json_put_null(writer);
    } else if (value->kind == TP_JSON_BOOL) {
        tp_json_put_bool(writer, value->size);
    } else if (value->kind == TP_JSON_STRING) {
        tp_json_put_string(writer, tp_json_string(value));
    } else if (value->kind == TP_JSON_NUMBER) {
        start_value(writer);
        tp_buffer_add(&writer->text, value->text, value->size);
    } else {
        put_container(writer, value);
    }
}
