/* Triton's config.pbtxt: its schema, reading one by the names of its fields, and writing ours. */
#ifndef TP_PACKAGE_CONFIG_H
#define TP_PACKAGE_CONFIG_H

#include "format/onnx/graph.h"
#include "package/result.h"

#define TP_CONFIG_FILE "config.pbtxt"
#define TP_MODEL_FILE "model.onnx"

extern const tp_schema tp_config_schema[];

/* A data type that Triton and ONNX share. */
typedef struct tp_config_type {
    const char *name;         /* in a config */
    const char *request_name; /* in a request */
    tp_type type;
    unsigned zero_bytes; /* of one zero or one empty string in a request */
} tp_config_type;

/* By ONNX's code, or by the value of `data_type`. NULL if there is none. */
const tp_config_type *tp_config_type_of(int64_t element);
const tp_config_type *tp_config_data_type(const tp_message *entry);

/* The calls of codec/message.h, with a field's name for its number. */
bool tp_config_has(const tp_message *message, const char *field);
int64_t tp_config_int(const tp_message *message, const char *field);
tp_string tp_config_string(const tp_message *message, const char *field);
tp_message *tp_config_child(const tp_message *message, const char *field);
tp_message *tp_config_next(const tp_message *message, const char *field, size_t *at);

typedef struct tp_config_list {
    const int64_t *items;
    size_t count;
} tp_config_list;

/* Running out of memory gives an empty list, and sticks to the remarks. */
tp_config_list tp_config_ints(tp_remarks *remarks, const tp_message *message, const char *field);

/* `config` is NULL if the model's folder has none. */
int tp_config_load(tp_arena *arena, const char *folder, tp_message **config, tp_error *err);

/* The name of the model's file in each version's folder. */
const char *tp_config_model_file(const tp_message *config);

/* Gives each -1 of a whole shape a size that a model is likely to accept. */
void tp_config_choose_sample(int64_t *dims, size_t rank, tp_type type);

#endif
