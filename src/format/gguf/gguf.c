#include "format/gguf/gguf.h"

#include <stdio.h>

#include "base/checked.h"

/* The gaps are types that were retired, or that exist only while a model runs. */
static const tp_type tensor_types[] = {
    [0] = TP_TYPE_F32,      [1] = TP_TYPE_F16,     [2] = TP_TYPE_Q4_0,     [3] = TP_TYPE_Q4_1,
    [6] = TP_TYPE_Q5_0,     [7] = TP_TYPE_Q5_1,    [8] = TP_TYPE_Q8_0,     [10] = TP_TYPE_Q2_K,
    [11] = TP_TYPE_Q3_K,    [12] = TP_TYPE_Q4_K,   [13] = TP_TYPE_Q5_K,    [14] = TP_TYPE_Q6_K,
    [16] = TP_TYPE_IQ2_XXS, [17] = TP_TYPE_IQ2_XS, [18] = TP_TYPE_IQ3_XXS, [19] = TP_TYPE_IQ1_S,
    [20] = TP_TYPE_IQ4_NL,  [21] = TP_TYPE_IQ3_S,  [22] = TP_TYPE_IQ2_S,   [23] = TP_TYPE_IQ4_XS,
    [24] = TP_TYPE_I8,      [25] = TP_TYPE_I16,    [26] = TP_TYPE_I32,     [27] = TP_TYPE_I64,
    [28] = TP_TYPE_F64,     [29] = TP_TYPE_IQ1_M,  [30] = TP_TYPE_BF16,    [34] = TP_TYPE_TQ1_0,
    [35] = TP_TYPE_TQ2_0,   [39] = TP_TYPE_MXFP4,  [40] = TP_TYPE_NVFP4,   [41] = TP_TYPE_Q1_0,
};

static const uint32_t value_ids[] = {
    [TP_VALUE_U8] = 0,     [TP_VALUE_I8] = 1,   [TP_VALUE_U16] = 2,  [TP_VALUE_I16] = 3,
    [TP_VALUE_U32] = 4,    [TP_VALUE_I32] = 5,  [TP_VALUE_F32] = 6,  [TP_VALUE_BOOL] = 7,
    [TP_VALUE_STRING] = 8, [TP_VALUE_U64] = 10, [TP_VALUE_I64] = 11, [TP_VALUE_F64] = 12,
};

int tp_gguf_type_id(tp_type type)
{
    for (size_t id = 0; type != TP_TYPE_NONE && id < TP_COUNT_OF(tensor_types); id++)
        if (tensor_types[id] == type)
            return (int)id;
    return -1;
}

tp_type tp_gguf_type_of(uint64_t id)
{
    return id < TP_COUNT_OF(tensor_types) ? tensor_types[id] : TP_TYPE_NONE;
}

bool tp_gguf_type_is_newer(uint64_t id)
{
    return id >= TP_COUNT_OF(tensor_types);
}

uint32_t tp_gguf_value_id(tp_value_type type)
{
    return value_ids[type];
}

bool tp_gguf_value_type_of(uint64_t id, tp_value_type *type)
{
    for (*type = TP_VALUE_U8; *type < TP_COUNT_OF(value_ids); ++*type)
        if (value_ids[*type] == id)
            return true;
    return false;
}

bool tp_gguf_is_layout_key(const char *key)
{
    return strcmp(key, TP_GGUF_ALIGNMENT_KEY) == 0 || strcmp(key, TP_GGUF_SPLIT_NUMBER_KEY) == 0 ||
           strcmp(key, TP_GGUF_SPLIT_COUNT_KEY) == 0 || strcmp(key, TP_GGUF_SPLIT_TENSORS_KEY) == 0;
}

tp_string tp_gguf_architecture(const tp_model *model)
{
    return tp_value_string(tp_metadata_find(&model->metadata, "general.architecture"));
}

tp_label tp_gguf_setting_key(const tp_model *model, const char *suffix)
{
    tp_label key;
    (void)snprintf(key.text, sizeof key.text, "%.100s.%s", tp_gguf_architecture(model).data, suffix);
    return key;
}

const tp_value *tp_gguf_setting(const tp_model *model, const char *suffix)
{
    return tp_metadata_find(&model->metadata, tp_gguf_setting_key(model, suffix).text);
}

static int probe(const tp_probe *probe)
{
    return memcmp(probe->head, TP_GGUF_MAGIC, 4) == 0 ? TP_PROBE_CERTAIN : 0;
}

static int write_model(tp_writer *writer, const tp_model *model, const char *path,
                       const tp_save_options *options, tp_error *err)
{
    /* Another format's metadata stays behind: a training checkpoint's may hold tokens and paths. */
    if (model->format && model->format != &tp_format_gguf &&
        !tp_metadata_find(&model->metadata, "general.architecture")) {
        tp_model *bare = tp_arena_copy(writer->arena, model, sizeof *model);
        if (!bare)
            return tp_fail_memory(err);
        bare->metadata = (tp_metadata){.arena = writer->arena};
        model = bare;
    }
    tp_gguf_split split;
    TP_TRY(tp_gguf_split_by_size(writer->arena, model, options->max_shard_size, &split, err));
    return tp_gguf_write_split(writer, model, path, &split, false, err);
}

static int describe(const tp_model *model, tp_json_writer *json, tp_error *err)
{
    (void)err;
    const tp_gguf_files *files = model->native;
    tp_json_begin_object(tp_json_put_key(json, "container"));
    tp_json_put_u64(tp_json_put_key(json, "version"), files->version);
    tp_json_put_u64(tp_json_put_key(json, "files"), files->split.count);
    tp_json_end_object(json);
    return 0;
}

const tp_format tp_format_gguf = {
    .name = "gguf",
    .extensions = "gguf",
    .splits_itself = true,
    .allows_parts = true,
    .probe = probe,
    .read = tp_gguf_read,
    .write = write_model,
    .describe = describe,
};
