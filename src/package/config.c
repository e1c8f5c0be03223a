#include "package/config.h"

#include "base/checked.h"
#include "base/path.h"
#include "codec/pbtxt.h"

enum {
    SAMPLE_IMAGE_SIDE = 224
};

/* In the order of Triton's DataType, which starts at 1. */
static const tp_config_type types[] = {
    {"TYPE_BOOL", "BOOL", TP_TYPE_BOOL, 1},      {"TYPE_UINT8", "UINT8", TP_TYPE_U8, 1},
    {"TYPE_UINT16", "UINT16", TP_TYPE_U16, 2},   {"TYPE_UINT32", "UINT32", TP_TYPE_U32, 4},
    {"TYPE_UINT64", "UINT64", TP_TYPE_U64, 8},   {"TYPE_INT8", "INT8", TP_TYPE_I8, 1},
    {"TYPE_INT16", "INT16", TP_TYPE_I16, 2},     {"TYPE_INT32", "INT32", TP_TYPE_I32, 4},
    {"TYPE_INT64", "INT64", TP_TYPE_I64, 8},     {"TYPE_FP16", "FP16", TP_TYPE_F16, 2},
    {"TYPE_FP32", "FP32", TP_TYPE_F32, 4},       {"TYPE_FP64", "FP64", TP_TYPE_F64, 8},
    {"TYPE_STRING", "BYTES", TP_TYPE_STRING, 4}, {"TYPE_BF16", "BF16", TP_TYPE_BF16, 2},
};

const tp_config_type *tp_config_type_of(int64_t element)
{
    for (size_t i = 0; i < TP_COUNT_OF(types); i++)
        if (types[i].type == tp_onnx_element_of(element)->type)
            return &types[i];
    return NULL;
}

const tp_config_type *tp_config_data_type(const tp_message *entry)
{
    uint64_t index = (uint64_t)tp_config_int(entry, "data_type") - 1;
    return index < TP_COUNT_OF(types) ? &types[index] : NULL;
}

/* 0, which no field has, if the message's type lacks the field. */
static uint32_t number_of(const tp_message *message, const char *field)
{
    for (const tp_schema *known = message ? message->schema : NULL; known && known->name; known++)
        if (strcmp(known->name, field) == 0)
            return known->number;
    return 0;
}

bool tp_config_has(const tp_message *message, const char *field)
{
    return tp_message_has(message, number_of(message, field));
}

int64_t tp_config_int(const tp_message *message, const char *field)
{
    return tp_message_int(message, number_of(message, field));
}

tp_string tp_config_string(const tp_message *message, const char *field)
{
    return tp_message_string(message, number_of(message, field));
}

tp_message *tp_config_child(const tp_message *message, const char *field)
{
    return tp_message_child(message, number_of(message, field));
}

tp_message *tp_config_next(const tp_message *message, const char *field, size_t *at)
{
    return tp_message_next(message, number_of(message, field), at);
}

tp_config_list tp_config_ints(tp_remarks *remarks, const tp_message *message, const char *field)
{
    tp_error ignored;
    tp_numbers numbers = {0};
    remarks->failed |=
        tp_message_numbers(remarks->arena, message, number_of(message, field), &numbers, &ignored) < 0;
    return (tp_config_list){(const int64_t *)numbers.items, numbers.count};
}

int tp_config_load(tp_arena *arena, const char *folder, tp_message **config, tp_error *err)
{
    const char *path = tp_path_join(arena, folder, TP_CONFIG_FILE);
    *config = NULL;
    if (!path || !tp_path_exists(path))
        return path ? 0 : tp_fail_memory(err);
    const tp_source *source;
    char *text;
    TP_TRY(tp_source_open(arena, path, &source, err));
    TP_TRY(tp_source_load(arena, source, 0, source->size, &text, err));
    int status = tp_pbtxt_parse(arena, (tp_string){text, source->size}, tp_config_schema,
                                TP_PBTXT_REFUSE_UNKNOWN, config, err);
    return tp_error_at(err, status, "%s", path);
}

const char *tp_config_model_file(const tp_message *config)
{
    tp_string name = tp_config_string(config, "default_model_filename");
    return name.size ? name.data : TP_MODEL_FILE;
}

/* One pixel would not get through a network's strides. */
void tp_config_choose_sample(int64_t *dims, size_t rank, tp_type type)
{
    bool is_image = rank == 4 && (tp_type_is_float(type) || type == TP_TYPE_U8) && dims[2] < 0 &&
                    (dims[1] < 0 || dims[3] < 0);
    for (size_t i = 0; i < rank; i++)
        if (dims[i] < 0)
            dims[i] = is_image && i > 0 ? SAMPLE_IMAGE_SIDE : 1;
}
