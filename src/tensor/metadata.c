#include "tensor/metadata.h"

#include "base/text.h"
#include "base/words.h"

size_t tp_value_size(tp_value_type type)
{
    static const size_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 1, sizeof(tp_string)};
    return sizes[type];
}

static bool is_signed(tp_value_type type)
{
    return type == TP_VALUE_I8 || type == TP_VALUE_I16 || type == TP_VALUE_I32 || type == TP_VALUE_I64;
}

static bool is_real(tp_value_type type)
{
    return type == TP_VALUE_F32 || type == TP_VALUE_F64;
}

/* An element's bits, with the sign extended if it has one. */
static uint64_t bits_of(const tp_value *value, size_t index)
{
    size_t size = tp_value_size(value->type);
    uint64_t bits = tp_load_le((const char *)value->data + index * size, size);
    uint64_t sign = is_signed(value->type) ? 1ULL << (8 * size - 1) : 0;
    return (bits ^ sign) - sign;
}

size_t tp_value_first_difference(const tp_value *a, const tp_value *b)
{
    size_t size = tp_value_size(a->type), at = 0;
    for (; at < a->count; at++) {
        const void *x = (const char *)a->data + at * size, *y = (const char *)b->data + at * size;
        if (a->type == TP_VALUE_STRING ? !tp_string_equal(*(const tp_string *)x, *(const tp_string *)y)
                                       : memcmp(x, y, size) != 0)
            break;
    }
    return at;
}

bool tp_value_equal(const tp_value *a, const tp_value *b)
{
    return a && b && a->type == b->type && a->is_array == b->is_array && a->count == b->count &&
           tp_value_first_difference(a, b) == a->count;
}

bool tp_value_double(const tp_value *value, size_t index, double *number)
{
    if (!value || index >= value->count || value->type == TP_VALUE_STRING)
        return false;
    uint64_t bits = bits_of(value, index);
    if (value->type == TP_VALUE_F64) {
        memcpy(number, &bits, sizeof *number);
    } else if (value->type == TP_VALUE_F32) {
        float single;
        memcpy(&single, &bits, sizeof single);
        *number = single;
    } else {
        *number = is_signed(value->type) ? (double)(int64_t)bits : (double)bits;
    }
    return true;
}

bool tp_value_u64(const tp_value *value, size_t index, uint64_t *number)
{
    double real;
    if (!tp_value_double(value, index, &real) || is_real(value->type) || real < 0)
        return false;
    *number = bits_of(value, index);
    return true;
}

tp_string tp_value_string(const tp_value *value)
{
    bool is_string = value && value->type == TP_VALUE_STRING && !value->is_array;
    return is_string ? *(const tp_string *)value->data : (tp_string){"", 0};
}

void tp_json_put_metadata_element(tp_json_writer *writer, const tp_value *value, size_t index)
{
    double real = 0;
    if (!tp_value_double(value, index, &real))
        tp_json_put_string(writer, ((const tp_string *)value->data)[index]);
    else if (value->type == TP_VALUE_BOOL)
        tp_json_put_bool(writer, real != 0);
    else if (value->type == TP_VALUE_F32)
        tp_json_put_float(writer, (float)real);
    else if (value->type == TP_VALUE_F64)
        tp_json_put_double(writer, real);
    else if (is_signed(value->type))
        tp_json_put_i64(writer, (int64_t)bits_of(value, index));
    else
        tp_json_put_u64(writer, bits_of(value, index));
}

void tp_json_put_metadata_value(tp_json_writer *writer, const tp_value *value)
{
    if (value->is_array)
        tp_json_begin_array(writer);
    for (size_t i = 0; i < value->count; i++)
        tp_json_put_metadata_element(writer, value, i);
    if (value->is_array)
        tp_json_end_array(writer);
}

bool tp_names_access_token(const char *key)
{
    static const char *const names[] = {"token", "use_auth_token", "hub_token", "hf_token",
                                        "push_to_hub_token"};
    const char *dot = strrchr(key, '.');
    return tp_is_among(dot ? dot + 1 : key, TP_WORDS(names));
}

const tp_value *tp_metadata_find(const tp_metadata *metadata, const char *key)
{
    size_t at;
    return tp_map_find(&metadata->index, tp_string_of(key), &at) ? &metadata->items.items[at].value : NULL;
}

int tp_metadata_set(tp_metadata *metadata, const char *key, tp_value value, tp_error *err)
{
    size_t at;
    if (tp_map_find(&metadata->index, tp_string_of(key), &at)) {
        metadata->items.items[at].value = value;
        return 0;
    }
    const char *copy = tp_arena_strdup(metadata->arena, key);
    if (!copy)
        return tp_fail_memory(err);
    TP_TRY(TP_PUSH(metadata->arena, &metadata->items, err, (tp_metadata_item){copy, value}));
    return tp_map_put(metadata->arena, &metadata->index, tp_string_of(copy), metadata->items.count - 1, err);
}

int tp_metadata_set_scalar(tp_metadata *metadata, const char *key, tp_value_type type, const void *scalar,
                           tp_error *err)
{
    const void *copy = tp_arena_copy(metadata->arena, scalar, tp_value_size(type));
    return copy ? tp_metadata_set(metadata, key, (tp_value){type, false, 1, copy}, err) : tp_fail_memory(err);
}

int tp_metadata_set_string(tp_metadata *metadata, const char *key, tp_string text, tp_error *err)
{
    text.data = tp_arena_copy(metadata->arena, text.data, text.size);
    return text.data ? tp_metadata_set_scalar(metadata, key, TP_VALUE_STRING, &text, err)
                     : tp_fail_memory(err);
}

int tp_metadata_set_text(tp_metadata *metadata, const char *key, const char *text, tp_error *err)
{
    return tp_metadata_set_string(metadata, key, tp_string_of(text), err);
}

int tp_metadata_set_u32(tp_metadata *metadata, const char *key, uint32_t number, tp_error *err)
{
    return tp_metadata_set_scalar(metadata, key, TP_VALUE_U32, &number, err);
}

int tp_metadata_set_f32(tp_metadata *metadata, const char *key, float number, tp_error *err)
{
    return tp_metadata_set_scalar(metadata, key, TP_VALUE_F32, &number, err);
}

int tp_metadata_set_bool(tp_metadata *metadata, const char *key, bool flag, tp_error *err)
{
    return tp_metadata_set_scalar(metadata, key, TP_VALUE_BOOL, &(uint8_t){flag}, err);
}

int tp_metadata_merge(tp_metadata *metadata, const tp_metadata *from, tp_error *err)
{
    for (size_t i = 0; i < from->items.count; i++)
        TP_TRY(tp_metadata_set(metadata, from->items.items[i].key, from->items.items[i].value, err));
    return 0;
}

int tp_metadata_remove(tp_metadata *metadata, const char *key, tp_error *err)
{
    if (!tp_metadata_find(metadata, key))
        return 0;
    tp_metadata kept = {.arena = metadata->arena};
    for (size_t i = 0; i < metadata->items.count; i++) {
        const tp_metadata_item *item = &metadata->items.items[i];
        if (strcmp(item->key, key) != 0)
            TP_TRY(tp_metadata_set(&kept, item->key, item->value, err));
    }
    *metadata = kept;
    return 0;
}
