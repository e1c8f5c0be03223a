/* Reading JSON as Python writes it: NaN and Infinity, NULs in keys, integers of any length. */
#ifndef TP_CODEC_JSON_H
#define TP_CODEC_JSON_H

#include "base/memory.h"

typedef enum tp_json_kind {
    TP_JSON_NULL,
    TP_JSON_BOOL,
    TP_JSON_NUMBER,
    TP_JSON_STRING,
    TP_JSON_ARRAY,
    TP_JSON_OBJECT,
} tp_json_kind;

/* 16 bytes, as a tokenizer has millions of these. */
typedef struct tp_json {
    unsigned kind : 4;
    unsigned line : 28;
    uint32_t size; /* bytes of text, items or members; for a bool, its value */
    union {
        const char *text;            /* a string, NUL-terminated; or a number as it was spelt */
        const struct tp_json *items; /* an object's alternate between key and value */
    };
} tp_json;

/* Parses in place. `text` has a NUL after its `size` bytes and must outlive the result. An error gives the
 * line and column, and leaves the file to the caller. */
int tp_json_parse(tp_arena *arena, char *text, size_t size, const tp_json **root, tp_error *err);
int tp_json_load(tp_arena *arena, const char *path, const tp_json **root, tp_error *err);

/* Every accessor takes NULL or a value of another kind, and then finds nothing. */
static inline bool tp_json_is(const tp_json *value, tp_json_kind kind)
{
    return value && value->kind == kind;
}

/* Items of an array, or members of an object. */
size_t tp_json_count(const tp_json *value);

/* An array's item, or the value of an object's member. */
const tp_json *tp_json_at(const tp_json *value, size_t index);
tp_string tp_json_key(const tp_json *object, size_t index);

/* NULL for a key that is absent or null. The last of a repeated key wins. Takes linear time. */
const tp_json *tp_json_get(const tp_json *object, const char *key);

/* NULL unless it is a string. */
const char *tp_json_text(const tp_json *value);
/* With any NULs inside. Empty unless it is a string. */
tp_string tp_json_string(const tp_json *value);

bool tp_json_bool(const tp_json *value, bool fallback);
bool tp_json_double(const tp_json *value, double *number);
/* A whole number, which may be spelt as 4096.0 or 1e6. */
bool tp_json_i64(const tp_json *value, int64_t *number);
bool tp_json_u64(const tp_json *value, uint64_t *number);

/* "a string", "an array" and so on, for messages. */
const char *tp_json_kind_name(const tp_json *value);

#endif
