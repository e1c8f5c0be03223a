/* Writing JSON. Commas and quoting are the writer's business; check `text` for failure at the end. */
#ifndef TP_CODEC_JSON_WRITER_H
#define TP_CODEC_JSON_WRITER_H

#include "base/buffer.h"
#include "codec/json.h"

/* `= {0}` writes compact JSON. Free `text` afterwards. */
typedef struct tp_json_writer {
    tp_buffer text;
    unsigned indented_levels; /* containers nested deeper than this stay on one line */
    bool for_html;            /* also escapes < > and &, for use inside a script element */
    unsigned depth;
    bool has_items;
    bool after_key;
} tp_json_writer;

void tp_json_begin_object(tp_json_writer *writer);
void tp_json_end_object(tp_json_writer *writer);
void tp_json_begin_array(tp_json_writer *writer);
void tp_json_end_array(tp_json_writer *writer);

/* Returns the writer, so that a member is one line: tp_json_put_u64(tp_json_put_key(w, "bytes"), n). */
tp_json_writer *tp_json_put_key(tp_json_writer *writer, const char *key);
tp_json_writer *tp_json_put_string_key(tp_json_writer *writer, tp_string key);

/* Invalid UTF-8 becomes U+FFFD. */
void tp_json_put_string(tp_json_writer *writer, tp_string value);
/* NULL becomes null. */
void tp_json_put_text(tp_json_writer *writer, const char *value);
void tp_json_put_texts(tp_json_writer *writer, const char *const *values, size_t count);
void tp_json_put_u64(tp_json_writer *writer, uint64_t value);
void tp_json_put_u64_array(tp_json_writer *writer, const uint64_t *values, size_t count);
void tp_json_put_i64(tp_json_writer *writer, int64_t value);
/* NaN and infinity become null, which every parser reads. */
void tp_json_put_double(tp_json_writer *writer, double value);
void tp_json_put_float(tp_json_writer *writer, float value);
void tp_json_put_bool(tp_json_writer *writer, bool value);
void tp_json_put_null(tp_json_writer *writer);

/* A parsed value, with its numbers spelt as they were. */
void tp_json_put_value(tp_json_writer *writer, const tp_json *value);

#endif
