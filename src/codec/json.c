#include "codec/json.h"

#include <math.h>

#include "base/text.h"

size_t tp_json_count(const tp_json *value)
{
    return tp_json_is(value, TP_JSON_ARRAY) || tp_json_is(value, TP_JSON_OBJECT) ? value->size : 0;
}

const tp_json *tp_json_at(const tp_json *value, size_t index)
{
    if (index >= tp_json_count(value))
        return NULL;
    return &value->items[value->kind == TP_JSON_OBJECT ? 2 * index + 1 : index];
}

tp_string tp_json_key(const tp_json *object, size_t index)
{
    bool present = tp_json_is(object, TP_JSON_OBJECT) && index < object->size;
    return tp_json_string(present ? &object->items[2 * index] : NULL);
}

const tp_json *tp_json_get(const tp_json *object, const char *key)
{
    if (!tp_json_is(object, TP_JSON_OBJECT))
        return NULL;
    tp_string wanted = tp_string_of(key);
    for (size_t i = object->size; i-- > 0;)
        if (tp_string_equal(tp_json_key(object, i), wanted))
            return tp_json_is(tp_json_at(object, i), TP_JSON_NULL) ? NULL : tp_json_at(object, i);
    return NULL;
}

const char *tp_json_text(const tp_json *value)
{
    return tp_json_is(value, TP_JSON_STRING) ? value->text : NULL;
}

tp_string tp_json_string(const tp_json *value)
{
    return tp_json_is(value, TP_JSON_STRING) ? (tp_string){value->text, value->size} : (tp_string){"", 0};
}

bool tp_json_bool(const tp_json *value, bool fallback)
{
    return tp_json_is(value, TP_JSON_BOOL) ? value->size != 0 : fallback;
}

bool tp_json_double(const tp_json *value, double *number)
{
    return tp_json_is(value, TP_JSON_NUMBER) &&
           tp_parse_double((tp_string){value->text, value->size}, number);
}

bool tp_json_i64(const tp_json *value, int64_t *number)
{
    if (tp_json_is(value, TP_JSON_NUMBER) && tp_parse_i64((tp_string){value->text, value->size}, number))
        return true;
    double real;
    if (!tp_json_double(value, &real) || real != floor(real) || fabs(real) > 0x1p53)
        return false;
    *number = (int64_t)real;
    return true;
}

bool tp_json_u64(const tp_json *value, uint64_t *number)
{
    if (tp_json_is(value, TP_JSON_NUMBER) && tp_parse_u64((tp_string){value->text, value->size}, number))
        return true;
    int64_t whole;
    if (!tp_json_i64(value, &whole) || whole < 0)
        return false;
    *number = (uint64_t)whole;
    return true;
}

const char *tp_json_kind_name(const tp_json *value)
{
    static const char *const names[] = {"null",     "true or false", "a number",
                                        "a string", "an array",      "an object"};
    return value ? names[value->kind] : "missing";
}
