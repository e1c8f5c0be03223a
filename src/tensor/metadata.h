/* A model's typed keys and values, in the order in which they were set. */
#ifndef TP_TENSOR_METADATA_H
#define TP_TENSOR_METADATA_H

#include "base/map.h"
#include "codec/json_writer.h"
#include "tensorpress/model.h"

typedef struct tp_metadata_item {
    const char *key;
    tp_value value;
} tp_metadata_item;

typedef struct tp_metadata {
    tp_arena *arena;
    TP_VECTOR(tp_metadata_item) items;
    tp_map index;
} tp_metadata;

/* Bytes of one element in memory. */
size_t tp_value_size(tp_value_type type);

/* Of two values of one type and count. That count if there is none. */
size_t tp_value_first_difference(const tp_value *a, const tp_value *b);

/* In type and in every element. False if either is NULL. */
bool tp_value_equal(const tp_value *a, const tp_value *b);

/* Element `index` of a number or a bool. False for a string, or if it is not there. */
bool tp_value_double(const tp_value *value, size_t index, double *number);
bool tp_value_u64(const tp_value *value, size_t index, uint64_t *number);

/* A scalar string, else empty. Strings in metadata are followed by a NUL. */
tp_string tp_value_string(const tp_value *value);

void tp_json_put_metadata_element(tp_json_writer *writer, const tp_value *value, size_t index);
void tp_json_put_metadata_value(tp_json_writer *writer, const tp_value *value);

/* Whether this is a key under which trainers save their login to the hub. */
bool tp_names_access_token(const char *key);

/* NULL if absent, which the tp_value functions above accept. */
const tp_value *tp_metadata_find(const tp_metadata *metadata, const char *key);

/* Copies the key and BORROWS the value's data. A key that is there already keeps its place. */
int tp_metadata_set(tp_metadata *metadata, const char *key, tp_value value, tp_error *err);

/* These copy the value. */
int tp_metadata_set_scalar(tp_metadata *metadata, const char *key, tp_value_type type, const void *scalar,
                           tp_error *err);
int tp_metadata_set_string(tp_metadata *metadata, const char *key, tp_string text, tp_error *err);
int tp_metadata_set_text(tp_metadata *metadata, const char *key, const char *text, tp_error *err);
int tp_metadata_set_u32(tp_metadata *metadata, const char *key, uint32_t number, tp_error *err);
int tp_metadata_set_f32(tp_metadata *metadata, const char *key, float number, tp_error *err);
int tp_metadata_set_bool(tp_metadata *metadata, const char *key, bool flag, tp_error *err);

/* Sets every item of `from`, borrowing the values. */
int tp_metadata_merge(tp_metadata *metadata, const tp_metadata *from, tp_error *err);

/* Takes linear time. An absent key is fine. */
int tp_metadata_remove(tp_metadata *metadata, const char *key, tp_error *err);

#endif
