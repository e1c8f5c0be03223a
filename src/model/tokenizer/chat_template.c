/* Chat templates: a default one, and any number with names. Files win over tokenizer_config.json, as they do
 * in transformers. */
#include "model/tokenizer/vocabulary.h"

#include "base/path.h"

#define DEFAULT_KEY "tokenizer.chat_template"
#define NAMED_FOLDER "additional_chat_templates"

typedef struct templates {
    tp_vocabulary *vocabulary;
    TP_VECTOR(tp_string) names;
} templates;

static bool is_alphanumeric(char c)
{
    return tp_is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

/* The first template of each name stays. */
static int store(templates *found, tp_string name, tp_string text, tp_error *err)
{
    tp_metadata *metadata = found->vocabulary->metadata;
    bool is_default = tp_string_is(name, "default");
    char *key = tp_arena_printf(metadata->arena, DEFAULT_KEY ".%.*s", (int)name.size, name.data);
    if (!key)
        return tp_fail_memory(err);
    char *suffix = key + sizeof DEFAULT_KEY;
    for (char *c = suffix; *c; c++)
        *c = (char)(is_alphanumeric(*c) ? *c : '_');
    if (is_default)
        suffix[-1] = '\0';
    if (text.size == 0 || tp_metadata_find(metadata, key))
        return 0;
    if (!is_default)
        TP_TRY(TP_PUSH(metadata->arena, &found->names, err, tp_string_of(suffix)));
    return tp_metadata_set_string(metadata, key, text, err);
}

static int store_file(templates *found, tp_string name, const char *file, tp_error *err)
{
    char *text;
    TP_TRY(file ? tp_vocabulary_load_text(found->vocabulary, file, &text, err) : tp_fail_memory(err));
    return store(found, name, tp_string_of(text), err);
}

static int store_folder(templates *found, tp_error *err)
{
    tp_arena *scratch = found->vocabulary->scratch;
    const char *home = tp_model_folder_of(found->vocabulary->run->source, NAMED_FOLDER "/any.jinja");
    const char *folder = tp_path_join(scratch, home, NAMED_FOLDER);
    tp_names files = {0};
    if (!folder)
        return tp_fail_memory(err);
    if (tp_path_is_folder(folder))
        TP_TRY(tp_path_list(scratch, folder, &files, err));
    for (size_t i = 0; i < files.count; i++) {
        const char *file = files.items[i];
        if (tp_ends_with(file, ".jinja"))
            TP_TRY(store_file(found, (tp_string){file, strlen(file) - strlen(".jinja")},
                              tp_path_join(scratch, NAMED_FOLDER, file), err));
    }
    return 0;
}

/* A text, a list of {name, template}, or an object of texts by name. */
static int store_setting(templates *found, const tp_json *settings, tp_error *err)
{
    const tp_json *setting = tp_json_get(settings, "chat_template");
    TP_TRY(store(found, tp_string_of("default"), tp_json_string(setting), err));
    for (size_t i = 0; i < tp_json_count(setting); i++) {
        const tp_json *item = tp_json_at(setting, i);
        bool is_listed = tp_json_is(setting, TP_JSON_ARRAY);
        tp_string name = is_listed ? tp_json_string(tp_json_get(item, "name")) : tp_json_key(setting, i);
        if (name.size)
            TP_TRY(store(found, name, tp_json_string(is_listed ? tp_json_get(item, "template") : item), err));
    }
    return 0;
}

int tp_store_chat_templates(tp_vocabulary *vocabulary, tp_error *err)
{
    templates found = {.vocabulary = vocabulary};
    const tp_json *processor;
    TP_TRY(store_file(&found, tp_string_of("default"), "chat_template.jinja", err));
    TP_TRY(store_folder(&found, err));
    TP_TRY(store_setting(&found, vocabulary->settings, err));
    TP_TRY(tp_model_side_json(vocabulary->run->source, vocabulary->scratch, "chat_template.json", &processor,
                              err));
    TP_TRY(store_setting(&found, processor, err));
    if (found.names.count == 0)
        return 0;
    return tp_metadata_set(vocabulary->metadata, "tokenizer.chat_templates",
                           (tp_value){TP_VALUE_STRING, true, found.names.count, found.names.items}, err);
}
