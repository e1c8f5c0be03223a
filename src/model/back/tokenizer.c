#include "model/back/tokenizer.h"

#include <math.h>

#include "base/checked.h"

#define TEMPLATE_KEY "tokenizer.chat_template"

/* transformers would cut an ordinary word out of every text if it were named as special. */
static void put_role(const tp_stored_tokenizer *tokenizer, tp_json_writer *json, const char *key, size_t id)
{
    bool is_marker =
        id != TP_NO_TOKEN && strchr("<[", tokenizer->texts[id].data[0]) && tokenizer->texts[id].size > 2;
    if (is_marker || (id != TP_NO_TOKEN && tokenizer->types[id] != TP_TOKEN_NORMAL))
        tp_json_put_string(tp_json_put_key(json, key), tokenizer->texts[id]);
}

/* The class is the one that takes tokenizer.json as it is. */
static void put_settings(const tp_stored_tokenizer *tokenizer, const tp_json *config, tp_json_writer *json)
{
    static const char *const names[TP_SPECIAL_COUNT] = {"bos_token", "eos_token", "unk_token",
                                                        "sep_token", "pad_token", "mask_token"};
    static const char *const inputs[] = {"input_ids", "attention_mask", "token_type_ids"};
    uint64_t segments;
    bool has_segments = tp_json_u64(tp_json_get(config, "type_vocab_size"), &segments) && segments > 1;
    tp_json_put_text(tp_json_put_key(json, "tokenizer_class"), "PreTrainedTokenizerFast");
    tp_json_put_texts(tp_json_put_key(json, "model_input_names"), inputs, has_segments ? 3 : 2);
    tp_json_put_bool(tp_json_put_key(json, "clean_up_tokenization_spaces"), false);
    for (size_t role = 0; role < TP_SPECIAL_COUNT; role++)
        put_role(tokenizer, json, names[role], tokenizer->roles[role]);
    if (tokenizer->closing != TP_NO_TOKEN)
        put_role(tokenizer, json, "cls_token", tokenizer->opening);
}

/* As in llama.cpp, for which "<|end|>" only ends a part of gpt-oss's answer. */
static bool also_stops(const tp_stored_tokenizer *tokenizer, size_t id)
{
    tp_string text = tokenizer->texts[id];
    if (tp_string_is(text, "<|end|>") && (tp_map_find(&tokenizer->ids, tp_string_of("<|return|>"), NULL) ||
                                          tp_map_find(&tokenizer->ids, tp_string_of("<|calls|>"), NULL)))
        return false;
    return tp_is_stop_id(tokenizer->keys, id) ||
           ((tokenizer->types[id] == TP_TOKEN_CONTROL || tp_string_is(text, "<|tool_response>")) &&
            tp_is_stop_name(text));
}

static void put_sampling(const tp_metadata *keys, tp_json_writer *json)
{
    static const char *const names[][2] = {{"general.sampling.temp", "temperature"},
                                           {"general.sampling.top_k", "top_k"},
                                           {"general.sampling.top_p", "top_p"},
                                           {"general.sampling.min_p", "min_p"}};
    double temperature = 1;
    bool samples = false;
    tp_value_double(tp_metadata_find(keys, names[0][0]), 0, &temperature);
    for (size_t i = 0; i < TP_COUNT_OF(names) && temperature > 0; i++) {
        const tp_value *value = tp_metadata_find(keys, names[i][0]);
        double number;
        if (!tp_value_double(value, 0, &number) || !(number >= 0))
            continue;
        samples = true;
        tp_json_put_key(json, names[i][1]);
        if (value->type == TP_VALUE_F32 && number != floor(number))
            tp_json_put_float(json, (float)number);
        else if (strcmp(names[i][1], "top_k") == 0)
            tp_json_put_double(json, number);
        else
            tp_hf_put_real(json, number);
    }
    tp_json_put_bool(tp_json_put_key(json, "do_sample"), samples);
}

static void put_generation(const tp_stored_tokenizer *tokenizer, const tp_json *config, tp_json_writer *json)
{
    static const char *const copied[] = {"bos_token_id", "pad_token_id", "decoder_start_token_id"};
    size_t eos = tokenizer->roles[TP_SPECIAL_EOS];
    for (size_t i = 0; i < TP_COUNT_OF(copied); i++)
        if (tp_json_get(config, copied[i]))
            tp_json_put_value(tp_json_put_key(json, copied[i]), tp_json_get(config, copied[i]));
    if (eos != TP_NO_TOKEN) {
        tp_json_begin_array(tp_json_put_key(json, "eos_token_id"));
        tp_json_put_u64(json, eos);
        for (size_t id = 0; id < tokenizer->count; id++)
            if (id != eos && also_stops(tokenizer, id))
                tp_json_put_u64(json, id);
        tp_json_end_array(json);
    }
    put_sampling(tokenizer->keys, json);
}

static int add_template(tp_hf_export *export, const char *name, tp_string text, tp_error *err)
{
    enum {
        LONGEST_NAME = 100
    };
    if (!*name)
        return tp_hf_add_file(export->arena, &export->files, "chat_template.jinja", text, err);
    size_t length = strspn(++name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
    if (length == 0 || length > LONGEST_NAME || name[length])
        return tp_fail_input(err, "the chat template '%s' has a name that no file can have", name);
    const char *path = tp_arena_printf(export->arena, "additional_chat_templates/%s.jinja", name);
    return tp_hf_add_file(export->arena, &export->files, path, text, err);
}

static int add_templates(tp_hf_export *export, tp_error *err)
{
    const tp_metadata *keys = &export->gguf->metadata;
    for (const tp_metadata_item *item = keys->items.items; item != TP_END(&keys->items); item++) {
        tp_string text = tp_value_string(&item->value);
        if (text.size &&
            (strcmp(item->key, TEMPLATE_KEY) == 0 || tp_starts_with(item->key, TEMPLATE_KEY ".")))
            TP_TRY(add_template(export, item->key + strlen(TEMPLATE_KEY), text, err));
    }
    return 0;
}

static int begin_file(tp_arena *arena, tp_json_writer **json, tp_error *err)
{
    TP_TRY(tp_hf_new_json(arena, 1, json, err));
    tp_json_begin_object(*json);
    return 0;
}

int tp_back_write_tokenizer(tp_hf_export *export, const tp_json *config, tp_error *err)
{
    tp_arena *arena = export->arena;
    tp_stored_tokenizer tokenizer = {.arena = arena, .keys = &export->gguf->metadata};
    tp_json_writer *json;
    TP_TRY(tp_stored_tokenizer_read(&tokenizer, err));
    TP_TRY(begin_file(arena, &json, err));
    TP_TRY(tp_back_put_pipeline(&tokenizer, json, err));
    TP_TRY(tp_hf_add_json(arena, &export->files, "tokenizer.json", json, err));
    TP_TRY(begin_file(arena, &json, err));
    put_settings(&tokenizer, config, json);
    TP_TRY(tp_hf_add_json(arena, &export->files, "tokenizer_config.json", json, err));
    TP_TRY(add_templates(export, err));

    const char *class = tp_json_string(tp_json_at(tp_json_get(config, "architectures"), 0)).data;
    if (tp_ends_with(class, "Classification") ||
        (tp_ends_with(class, "Model") && !tp_ends_with(class, "HeadModel")))
        return 0;
    TP_TRY(begin_file(arena, &json, err));
    put_generation(&tokenizer, config, json);
    return tp_hf_add_json(arena, &export->files, "generation_config.json", json, err);
}
