#include "model/config.h"

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/json_writer.h"
#include "tensor/metadata.h"

static const char *torch_type_name(tp_type type)
{
    static const char *const names[] = {[TP_TYPE_F64] = "float64",
                                        [TP_TYPE_F32] = "float32",
                                        [TP_TYPE_F16] = "float16",
                                        [TP_TYPE_BF16] = "bfloat16"};
    return type < TP_COUNT_OF(names) ? names[type] : NULL;
}

/* Arguments of from_pretrained() and places on the trainer's disk, which loading replaces. */
static bool is_private(const char *key, const tp_json *value)
{
    const char *text = tp_json_string(value).data;
    if (tp_names_access_token(key))
        return *text;
    bool names_place =
        tp_ends_with(key, "name_or_path") || tp_ends_with(key, "_file") || strcmp(key, "cache_dir") == 0;
    return names_place && (text[0] == '/' || (text[0] && tp_starts_with(text + 1, ":\\")));
}

/* Names the file that transformers is to load. It refuses, and quotes, a text that is no such name. Servers
 * and other loaders do not read it. */
#define WEIGHTS_KEY "transformers_weights"

static bool describes_quantization(tp_string key)
{
    return tp_string_is(key, "quantization_config") || tp_string_is(key, "compression_config") ||
           tp_string_is(key, "quantization") || tp_string_is(key, WEIGHTS_KEY);
}

/* transformers casts to the config's type as it loads, also in each nested config. Returns whether anything
 * changed. */
static bool put_config(tp_json_writer *json, const tp_json *config, tp_config_changes changes)
{
    bool changed = false;
    tp_json_begin_object(json);
    for (size_t i = 0; i < tp_json_count(config); i++) {
        tp_string key = tp_json_key(config, i);
        const tp_json *value = tp_json_at(config, i);
        if (is_private(key.data, value) || (changes.untied && tp_string_is(key, "tie_word_embeddings")) ||
            (changes.dequantized && describes_quantization(key))) {
            changed = true;
            continue;
        }
        tp_json_put_string_key(json, key);
        if (torch_type_name(changes.type) &&
            (tp_string_is(key, "torch_dtype") || tp_string_is(key, "dtype"))) {
            tp_json_put_text(json, torch_type_name(changes.type));
            changed = true;
        } else if (changes.vocab_size && tp_string_is(key, "vocab_size")) {
            tp_json_put_u64(json, changes.vocab_size);
            changed = true;
        } else if (tp_json_is(value, TP_JSON_OBJECT) && tp_ends_with(key.data, "_config")) {
            tp_config_changes of_tower = {changes.type, .dequantized = changes.dequantized},
                              of_text = changes;
            of_text.added = NULL;
            changed |= put_config(json, value, tp_string_is(key, "text_config") ? of_text : of_tower);
        } else {
            tp_json_put_value(json, value);
        }
    }
    if (changes.untied) /* most model types tie by default */
        tp_json_put_bool(tp_json_put_key(json, "tie_word_embeddings"), false);
    if (changes.stops_transformers)
        tp_json_put_text(tp_json_put_key(json, WEIGHTS_KEY), changes.stops_transformers);
    for (size_t i = 0; i < tp_json_count(changes.added); i++)
        tp_json_put_value(tp_json_put_string_key(json, tp_json_key(changes.added, i)),
                          tp_json_at(changes.added, i));
    tp_json_end_object(json);
    return changed || changes.untied || changes.added;
}

int tp_config_rewrite(tp_arena *arena, const char *path, tp_config_changes changes,
                      const tp_source **rewritten, tp_error *err)
{
    const tp_json *config;
    *rewritten = NULL;
    int status = tp_json_load(arena, path, &config, err);
    if (status == 0 && !tp_json_is(config, TP_JSON_OBJECT))
        status = tp_fail_input(err, "%s: holds %s, not an object", path, tp_json_kind_name(config));
    if (status == TP_ERR_INPUT && !torch_type_name(changes.type) && !changes.dequantized)
        return 0; /* no more damaged in the copy than it is here */
    TP_TRY(status);
    tp_json_writer json = {.indented_levels = TP_MAX_NESTING};
    bool changed = put_config(&json, config, changes);
    tp_buffer_add_text(&json.text, "\n");
    const char *text = json.text.failed ? NULL : tp_arena_copy(arena, json.text.data, json.text.size);
    *rewritten = text && changed ? tp_source_of_memory(arena, path, text, json.text.size) : NULL;
    tp_buffer_free(&json.text);
    return !text || (changed && !*rewritten) ? tp_fail_memory(err) : 0;
}
