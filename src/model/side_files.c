#include "model/side_files.h"

#include "base/checked.h"
#include "base/path.h"
#include "format/shard_name.h"

typedef struct config_changes {
    tp_type type;
    bool dequantized;
} config_changes;

typedef struct copier {
    tp_writer *writer;
    const char *from;
    const char *to;
    config_changes changes;
    tp_error *err;
} copier;

static bool is_side_file(const char *name)
{
    static const char *const extensions[] = {"json", "txt", "model", "jinja", "py",    "tiktoken",
                                             "spm",  "bpe", "codes", "md",    "vocab", "yaml"};
    for (size_t i = 0; i < TP_COUNT_OF(extensions); i++)
        if (tp_same_name(tp_path_extension(name), extensions[i]))
            return !tp_ends_with_nocase(name, TP_INDEX_SUFFIX);
    return tp_starts_with(name, "LICENSE") || tp_starts_with(name, "NOTICE") ||
           tp_starts_with(name, "tokenizer.model");
}

/* sentence-transformers keeps its modules in folders such as 1_Pooling. */
static bool is_side_folder(const char *name)
{
    return (tp_is_digit(name[0]) && name[1] == '_') || strcmp(name, "additional_chat_templates") == 0;
}

static const char *torch_type_name(tp_type type)
{
    static const char *const names[] = {[TP_TYPE_F64] = "float64",
                                        [TP_TYPE_F32] = "float32",
                                        [TP_TYPE_F16] = "float16",
                                        [TP_TYPE_BF16] = "bfloat16"};
    return type < TP_COUNT_OF(names) ? names[type] : NULL;
}

/* transformers casts to the config's type as it loads, also in each nested config. */
static void put_config(tp_json_writer *json, const tp_json *config, config_changes changes)
{
    tp_json_begin_object(json);
    for (size_t i = 0; i < tp_json_count(config); i++) {
        tp_string key = tp_json_key(config, i);
        const tp_json *value = tp_json_at(config, i);
        if (changes.dequantized && tp_string_is(key, "quantization_config"))
            continue;
        tp_json_put_string_key(json, key);
        if (torch_type_name(changes.type) && (tp_string_is(key, "torch_dtype") || tp_string_is(key, "dtype")))
            tp_json_put_text(json, torch_type_name(changes.type));
        else if (tp_json_is(value, TP_JSON_OBJECT) && tp_ends_with(key.data, "_config"))
            put_config(json, value, changes);
        else
            tp_json_put_value(json, value);
    }
    tp_json_end_object(json);
}

static int rewrite_config(const copier *c, const char *from, const char *to)
{
    const tp_json *config;
    TP_TRY(tp_json_load(c->writer->arena, from, &config, c->err));
    if (!tp_json_is(config, TP_JSON_OBJECT))
        return tp_fail_input(c->err, "%s: holds %s, not an object", from, tp_json_kind_name(config));
    tp_json_writer json = {.indented_levels = TP_MAX_NESTING};
    put_config(&json, config, c->changes);
    tp_buffer_add_text(&json.text, "\n");
    size_t size = json.text.size;
    const char *text = json.text.failed ? NULL : tp_arena_copy(c->writer->arena, json.text.data, size);
    const tp_source *source = text ? tp_source_of_memory(c->writer->arena, from, text, size) : NULL;
    tp_buffer_free(&json.text);
    return source ? tp_writer_add_side_file(c->writer, source, to, c->err) : tp_fail_memory(c->err);
}

static int copy_file(const copier *c, const char *relative)
{
    const char *from, *to = tp_path_join(c->writer->arena, c->to, relative);
    if (!to)
        return tp_fail_memory(c->err);
    int status = tp_path_inside(c->writer->arena, c->from, relative, &from, c->err);
    if (status == TP_ERR_INPUT) {
        tp_warn(c->writer->context, "not copied: %s", c->err->message);
        return 0;
    }
    TP_TRY(status);
    if (tp_path_is_folder(from) || tp_path_same_file(from, to))
        return 0;
    if (strcmp(relative, "config.json") == 0 && (torch_type_name(c->changes.type) || c->changes.dequantized))
        return rewrite_config(c, from, to);
    const tp_source *s;
    TP_TRY(tp_source_open(c->writer->arena, from, &s, c->err));
    return tp_writer_add_side_file(c->writer, s, to, c->err);
}

static int copy_subfolder(const copier *c, const char *name)
{
    const char *folder = tp_path_join(c->writer->arena, c->from, name);
    tp_names entries = {0};
    if (!folder)
        return tp_fail_memory(c->err);
    if (tp_path_is_folder(folder))
        TP_TRY(tp_path_list(c->writer->arena, folder, &entries, c->err));
    for (size_t i = 0; i < entries.count; i++) {
        const char *relative = tp_path_join(c->writer->arena, name, entries.items[i]);
        TP_TRY(relative ? copy_file(c, relative) : tp_fail_memory(c->err));
    }
    return 0;
}

int tp_copy_side_files(tp_writer *writer, const tp_checkpoint *checkpoint, const char *folder, tp_type type,
                       tp_error *err)
{
    const tp_model *source = checkpoint->stored;
    if (!tp_path_is_folder(source->path) && !tp_ends_with_nocase(source->path, TP_INDEX_SUFFIX))
        return 0;
    copier c = {writer, source->folder, folder, {type, checkpoint->dequantized}, err};
    tp_names entries;
    TP_TRY(tp_path_list(writer->arena, source->folder, &entries, err));
    for (size_t i = 0; i < entries.count; i++) {
        if (is_side_file(entries.items[i]))
            TP_TRY(copy_file(&c, entries.items[i]));
        else if (is_side_folder(entries.items[i]))
            TP_TRY(copy_subfolder(&c, entries.items[i]));
    }
    return 0;
}
